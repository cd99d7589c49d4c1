//! How a detached job ended whose DVM ended with it, kept in the state directory for `ctl wait`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rlaunch_core::text::fold;
use rlaunch_os::state_dir::StateDir;
use rlaunch_wire::JobId;
use rlaunch_wire::client::{JobStatus, Reply, Request};
use rlaunch_wire::stored;

use crate::connection::HeadConnection;
use crate::failure::Failure;
use crate::reach::choose_dvm;

const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
/// The ending of an outcome's file, until somebody has waited for it, and afterwards.
const UNCLAIMED: &str = "ended";
const CLAIMED: &str = "waited";
/// A link to the name of the DVM in which the last job id was most likely handed out.
const LATEST: &str = "latest";

/// A job's replies to [`Request::Wait`], of which the last is [`Reply::Done`].
pub fn wait(
    dvm: Option<&str>,
    job: JobId,
) -> Result<Box<dyn Iterator<Item = Reply> + Send>, Failure> {
    let mut live = match LiveWait::begin(dvm, job) {
        Ok(live) => live,
        Err(failure) => {
            let status = recall(dvm, job)?.ok_or(failure)?;
            let done = Reply::Done(status.outcome());
            return Ok(Box::new([Reply::Job(status.into()), done].into_iter()));
        }
    };
    Ok(Box::new(std::iter::from_fn(move || live.next_reply())))
}

/// A wait for a job whose DVM still runs.
struct LiveWait {
    dvm: String,
    connection: HeadConnection,
    /// It was read to see whether the head knows the job.
    first_reply: Option<Reply>,
    is_over: bool,
}

impl LiveWait {
    fn begin(dvm: Option<&str>, job: JobId) -> Result<Self, Failure> {
        let dvm = choose_dvm(dvm)?;
        let mut connection = HeadConnection::open(Some(&dvm), &Request::Wait(job))?;
        match connection.receive()? {
            Reply::Done(outcome) => Err(Failure(outcome)),
            first => Ok(Self { dvm, connection, first_reply: Some(first), is_over: false }),
        }
    }

    fn next_reply(&mut self) -> Option<Reply> {
        if self.is_over {
            return None;
        }
        if let Some(first) = self.first_reply.take() {
            return Some(first);
        }
        match self.connection.receive() {
            Ok(Reply::Done(outcome)) | Err(Failure(outcome)) => {
                self.is_over = true;
                if let Ok(state_dir) = StateDir::open() {
                    claim(&file(&state_dir, &self.dvm, UNCLAIMED));
                }
                Some(Reply::Done(outcome))
            }
            Ok(reply) => Some(reply),
        }
    }
}

/// The id of the job with this name, if its DVM has ended with it.
pub fn find_named(dvm: Option<&str>, name: &str) -> Result<Option<JobId>, Failure> {
    let state_dir = StateDir::open()?;
    let status = own_files(&state_dir, dvm).iter().find_map(|path| read(path));
    Ok(status.filter(|status| status.name.as_deref() == Some(name)).map(|status| status.id))
}

/// Stores how the job has ended. The job's folder has its outcome too, so
/// a failure here is not the job's.
pub fn keep(dvm: &str, status: &JobStatus) {
    let Ok(state_dir) = StateDir::open() else { return };
    // The last of several heads may be on a machine that has started no DVM.
    let _ = std::os::unix::fs::symlink(dvm, state_dir.path().join(LATEST));
    for kind in [UNCLAIMED, CLAIMED] {
        for old in all(&state_dir, kind).filter(|path| age(path) > KEPT_FOR) {
            let _ = fs::remove_file(old);
        }
    }
    let _ = fs::write(file(&state_dir, dvm, UNCLAIMED), stored::encode(status));
}

/// Makes a new DVM the latest, and forgets the outcome of an earlier one with its name.
pub fn begin(state_dir: &StateDir, dvm: &str) {
    let latest = state_dir.path().join(LATEST);
    let _ = fs::remove_file(&latest);
    let _ = std::os::unix::fs::symlink(dvm, latest);
    for kind in [UNCLAIMED, CLAIMED] {
        let _ = fs::remove_file(file(state_dir, dvm, kind));
    }
}

/// The stored outcome of a job. All jobs that end with their DVMs have the same id, so without a DVM's
/// name the latest DVM is taken. That is refused if the user may mean an earlier one,
/// which nobody has waited for and which ended otherwise.
fn recall(dvm: Option<&str>, job: JobId) -> Result<Option<JobStatus>, Failure> {
    let state_dir = StateDir::open()?;
    if state_dir.live_dvms()?.iter().any(|live| dvm.is_none_or(|dvm| dvm == live)) {
        return Ok(None);
    }

    let read = |path: &Path| read(path).filter(|status| status.id == job);
    let [unclaimed, claimed] = own_files(&state_dir, dvm);
    let name = name_of(&unclaimed);
    let Some(status) = read(&unclaimed).or_else(|| read(&claimed)) else { return Ok(None) };

    let mut others = Vec::new();
    if dvm.is_none() {
        let differs = |other: JobStatus| other.exit_code != status.exit_code;
        others.extend(all(&state_dir, UNCLAIMED).filter(|path| read(path).is_some_and(differs)));
    }
    if !others.is_empty() {
        let others = fold(others.iter().map(|path| name_of(path)));
        return Err(Failure::usage(format!(
            "job {job} has ended with different exit codes in the latest DVM, {name}, and in {others}\n\
             name one with --dvm"
        )));
    }
    claim(&unclaimed);
    Ok(Some(status))
}

/// Where the outcome of this DVM's job, or of the latest DVM's, may be.
fn own_files(state_dir: &StateDir, dvm: Option<&str>) -> [PathBuf; 2] {
    let latest = fs::read_link(state_dir.path().join(LATEST)).unwrap_or_default();
    let name = dvm.or(latest.to_str()).unwrap_or_default();
    [UNCLAIMED, CLAIMED].map(|kind| file(state_dir, name, kind))
}

fn read(path: &Path) -> Option<JobStatus> {
    stored::decode(&fs::read(path).ok()?)
}

fn claim(path: &Path) {
    let _ = fs::rename(path, path.with_extension(CLAIMED));
}

fn file(state_dir: &StateDir, dvm: &str, kind: &str) -> PathBuf {
    state_dir.path().join(format!("{dvm}.{kind}"))
}

fn all(state_dir: &StateDir, kind: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(state_dir.path()).into_iter().flatten();
    let paths = entries.flatten().map(|entry| entry.path());
    paths.filter(move |path| path.extension().is_some_and(|ending| ending == kind))
}

/// The name of the DVM whose outcome this file has.
fn name_of(path: &Path) -> &str {
    path.file_stem().and_then(|name| name.to_str()).unwrap_or_default()
}

fn age(path: &Path) -> Duration {
    let modified = path.metadata().and_then(|file| file.modified());
    modified.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}
