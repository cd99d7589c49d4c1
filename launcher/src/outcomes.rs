//! How a detached job ended whose DVM ended with it, kept in the state directory for `ctl wait`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rlaunch_actors::state_dir::StateDir;
use rlaunch_core::text::fold;
use rlaunch_wire::JobId;
use rlaunch_wire::client::{JobStatus, Reply, Request};
use rlaunch_wire::journal;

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
    let asked = choose_dvm(dvm).and_then(|name| {
        let mut connection = HeadConnection::open(Some(&name), &Request::Wait(job))?;
        match connection.receive()? {
            Reply::Done(outcome) => Err(Failure(outcome)),
            first => Ok((name, first, connection)),
        }
    });
    let (name, first, mut connection) = match asked {
        Ok(asked) => asked,
        Err(failure) => {
            let status = recall(dvm, job)?.ok_or(failure)?;
            let done = Reply::Done(status.outcome());
            return Ok(Box::new([Reply::Job(status.into()), done].into_iter()));
        }
    };
    let mut is_over = false;
    let next = move || {
        if is_over {
            return None;
        }
        let reply = connection.receive().unwrap_or_else(|Failure(outcome)| Reply::Done(outcome));
        is_over = matches!(reply, Reply::Done(_));
        if is_over && let Ok(state_dir) = StateDir::open() {
            claim(&file(&state_dir, &name, UNCLAIMED));
        }
        Some(reply)
    };
    Ok(Box::new([first].into_iter().chain(std::iter::from_fn(next))))
}

/// The id of the job with this name, if its DVM has ended with it.
pub fn find_named(dvm: Option<&str>, name: &str) -> Result<Option<JobId>, Failure> {
    let state_dir = StateDir::open()?;
    let status = own_files(&state_dir, dvm).iter().find_map(|path| read(path));
    Ok(status.filter(|status| status.name.as_deref() == Some(name)).map(|status| status.id))
}

/// The job's folder has its outcome too, so a failure here is not the job's.
pub fn keep(dvm: &str, status: &JobStatus) {
    let Ok(state_dir) = StateDir::open() else { return };
    // The last of several heads may be on a machine that has started no DVM.
    let _ = std::os::unix::fs::symlink(dvm, state_dir.path().join(LATEST));
    let is_old = |path: &PathBuf| age(path) > KEPT_FOR;
    [UNCLAIMED, CLAIMED]
        .into_iter()
        .flat_map(|kind| all(&state_dir, kind))
        .filter(is_old)
        .for_each(|path| drop(fs::remove_file(path)));
    let _ = fs::write(
        file(&state_dir, dvm, UNCLAIMED),
        [journal::HEADER, &journal::encode(status)].concat(),
    );
}

/// For a new DVM that will hand out job ids.
pub fn begin(state_dir: &StateDir, dvm: &str) {
    let latest = state_dir.path().join(LATEST);
    let _ = fs::remove_file(&latest);
    let _ = std::os::unix::fs::symlink(dvm, latest);
    [UNCLAIMED, CLAIMED]
        .into_iter()
        .for_each(|kind| drop(fs::remove_file(file(state_dir, dvm, kind))));
}

/// All such jobs have the same id. Without a name it is the latest DVM's, unless the user may mean an
/// earlier one, which nobody has waited for and which ended otherwise.
fn recall(dvm: Option<&str>, job: JobId) -> Result<Option<JobStatus>, Failure> {
    let state_dir = StateDir::open()?;
    if state_dir.live_dvms()?.iter().any(|live| dvm.is_none_or(|dvm| dvm == live)) {
        return Ok(None);
    }
    let read = |path: &Path| read(path).filter(|status| status.id == job);
    let [unclaimed, claimed] = own_files(&state_dir, dvm);
    let name = name_of(&unclaimed);
    let Some(status) = read(&unclaimed).or_else(|| read(&claimed)) else { return Ok(None) };
    let differs =
        |path: &PathBuf| read(path).is_some_and(|other| other.exit_code != status.exit_code);
    let others = Vec::from_iter(all(&state_dir, UNCLAIMED).filter(|p| dvm.is_none() && differs(p)));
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
    journal::decode(&fs::read(path).ok()?).ok()?.0.pop()
}

fn claim(path: &Path) {
    let _ = fs::rename(path, path.with_extension(CLAIMED));
}

fn file(state_dir: &StateDir, dvm: &str, kind: &str) -> PathBuf {
    state_dir.path().join(format!("{dvm}.{kind}"))
}

fn all(state_dir: &StateDir, kind: &str) -> impl Iterator<Item = PathBuf> {
    let paths = fs::read_dir(state_dir.path()).into_iter().flatten().flatten().map(|e| e.path());
    paths.filter(move |path| path.extension().is_some_and(|ending| ending == kind))
}

fn name_of(path: &Path) -> &str {
    path.file_stem().and_then(|name| name.to_str()).unwrap_or_default()
}

fn age(path: &Path) -> Duration {
    let modified = path.metadata().and_then(|file| file.modified());
    modified.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}
