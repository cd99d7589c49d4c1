//! What a daemon is told about an attempt before it starts any of its ranks.

use rlaunch_wire::cpus::Binding;
use rlaunch_wire::job::{Debugging, JobSpec, Launch, Stdin};
use rlaunch_wire::pmix::Role;
use rlaunch_wire::{AttemptId, PartId};

use crate::head::ledger::{Job, Ledger};

/// The output that one job may have on its way, which is shared among its parts.
const JOB_WINDOW_BYTES: u32 = 16 << 20;
const MIN_PART_WINDOW_BYTES: u32 = 4 << 10;
/// One host needs about this much to keep a fast link busy.
const MAX_PART_WINDOW_BYTES: u32 = 1 << 20;

/// `None` for a job that has not started.
pub(super) fn spec_of(ledger: &Ledger, part: PartId) -> Option<JobSpec> {
    let id = part.attempt;
    let job = &ledger.jobs[part.job()];
    let start = job.start.as_ref()?;
    let host_count = job.homes_of(id).len() as u32;

    let (size, process_mapping) = match job.added_world(id) {
        Some(world) => {
            let size = world.homes.iter().map(|(_, share)| share.size()).sum();
            (size, &world.process_mapping)
        }
        None => (start.size, &start.process_mapping),
    };
    let parts_at_most = if job.kind().has_executors() {
        job.parts.len() as u32
    } else if job.worlds.contains_key(&id) {
        host_count
    } else {
        // This rank restarts alone, and so may each of the others.
        start.size
    };
    let window_bytes = JOB_WINDOW_BYTES / parts_at_most;

    Some(JobSpec {
        id,
        attempt: job.parts[&part].attempt,
        dvm_identity: ledger.head.identity,
        launch: launch_of(ledger, id),
        binding: binding_of(job, id),
        first_rank: job.first_rank_of(id),
        size,
        universe_size: start.universe_size,
        host_count,
        process_mapping: process_mapping.clone(),
        has_gpu_tasks: job.request.layout.tasks.largest.iter().any(|task| task.size.gpus > 0),
        confirms_output: job.restarts_ranks_alone(),
        output_window_bytes: window_bytes.clamp(MIN_PART_WINDOW_BYTES, MAX_PART_WINDOW_BYTES),
    })
}

fn binding_of(job: &Job, id: AttemptId) -> Option<Binding> {
    let binding = job.request.layout.binding;
    let Some(world) = job.added_world(id) else { return binding };
    match world.role {
        Role::Spawned { .. } if !world.is_unbound => binding.map(Binding::for_any_number),
        _ => None,
    }
}

/// The job's own, less what does not apply to this attempt.
fn launch_of(ledger: &Ledger, id: AttemptId) -> Launch {
    let job = &ledger.jobs[id.job];
    let mut launch = job.request.launch.clone();
    launch.pmix.setup = job.setup_of(id, &ledger.hosts);

    if let Some(world) = job.added_world(id) {
        launch.programs.clone_from(&world.programs);
        launch.needs = job.needs_of(id).into_owned();
        // These are meant for the job's own ranks.
        launch.stdin = Stdin::None;
        launch.pinning = None;
        launch.debugging = Debugging::default();
    }
    if job.output.is_detached && job.input.is_empty {
        launch.stdin = Stdin::None;
    }
    if job.worlds.is_released {
        launch.debugging = Debugging::default();
    }
    if job.is_debugger(id) {
        launch.hang_timeout = None;
        launch.silence_timeout = None;
    }
    launch
}
