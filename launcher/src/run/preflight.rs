//! What is checked before any host is started, so that a job does not fail for it hours later.

use std::fs;
use std::io;
use std::path::Path;

use nix::unistd::{AccessFlags, access};
use rlaunch_core::placement::{self, Offer, PlacementError, Use};
use rlaunch_wire::cpus::Shape;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::JobRequest;
use rlaunch_wire::layout::MapBy;

use crate::failure::Failure;
use crate::transcript::files::naming;
use crate::transcript::result_file;

/// Refuses a job that cannot fit on these hosts, whatever cores and GPUs they turn out to have.
pub(super) fn check_fit(request: &JobRequest, hosts: &[HostSpec]) -> Result<(), Failure> {
    let layout = &request.layout;
    // This shape stands for a host that has not been heard from.
    let offers: Vec<_> =
        hosts.iter().map(|host| Offer::new(host, Shape::plain(1), Use::default())).collect();
    if request.launch.kind.has_executors() {
        return placement::check_tasks(layout, &offers).map_err(Failure::usage);
    }

    let depends_on_hardware = layout.binding.is_some()
        || layout.gpus.is_some()
        || layout.one_rank_per.is_some()
        || layout.slots_are_limits
        || layout.map_by == MapBy::Cycle;
    if depends_on_hardware {
        return Ok(());
    }
    match placement::place_job(layout, request.launch.stdin, &offers) {
        // With the hosts' real cores, there may be such a rank to read the input.
        Ok(_) | Err(PlacementError::NoReader { .. }) => Ok(()),
        Err(error) => Err(Failure::usage(error)),
    }
}

/// Makes sure that the job has somewhere to write.
pub(super) fn prepare_files(request: &JobRequest) -> Result<(), Failure> {
    let transcript = &request.transcript;
    if let Some(path) = transcript.fetch_dir.as_ref().map(Path::new)
        && let Err(error) = fs::create_dir_all(path).and_then(|()| check_writable(path))
    {
        let problem = naming(path, &error);
        return Err(Failure::usage(format!("--fetch-dir: cannot write to {problem}")));
    }

    let submit_dir = Path::new(&transcript.submit_dir);
    if let Some(path) = transcript.output_dir.as_ref().map(Path::new) {
        fs::create_dir_all(path).map_err(|error| {
            Failure::usage(format!("--output-dir: cannot create {}", naming(path, &error)))
        })?;
    } else if request.detached
        && let Err(error) = check_writable(submit_dir)
    {
        let problem = naming(submit_dir, &error);
        return Err(Failure::usage(format!(
            "--detach: cannot write to {problem}; give --output-dir"
        )));
    }

    if let Some(path) = &transcript.result_file {
        result_file::prepare(path.as_ref(), request.detached)?;
    }
    Ok(())
}

fn check_writable(directory: &Path) -> io::Result<()> {
    Ok(access(directory, AccessFlags::W_OK)?)
}
