//! What a daemon is told about an attempt before it starts any of its ranks.

use rlaunch_wire::PartId;
use rlaunch_wire::cpus::Binding;
use rlaunch_wire::job::{Debugging, JobKind, JobSpec, Launch, Stdin};
use rlaunch_wire::pmix::Role;

use crate::head::ledger::Ledger;

/// The output that one job may have on its way is shared among its parts, within these bounds.
/// One host needs about a megabyte to keep a fast link busy.
const JOB_WINDOW_BYTES: u32 = 16 << 20;
const PART_WINDOW_BYTES: (u32, u32) = (4 << 10, 1 << 20);

pub(super) fn spec_of(ledger: &Ledger, part: PartId) -> Option<JobSpec> {
    let (id, job) = (part.attempt, &ledger.jobs[part.job()]);
    let (start, host_count) = (job.start.as_ref()?, job.homes_of(id).len() as u32);
    let (size, sharers) = match job.kind() {
        JobKind::Tasks => (job.next_rank(), job.parts.len() as u32),
        _ if job.worlds.contains_key(&id) => (start.size, host_count),
        _ => (start.size, start.size),
    };
    let added = job.added_world(id);
    Some(JobSpec {
        id,
        attempt: job.parts[&part].attempt,
        dvm_identity: ledger.head.identity,
        launch: launch_of(ledger, part),
        binding: match job.role_of(id) {
            Role::Main => job.request.layout.binding,
            Role::Spawned { .. } if added.is_some_and(|world| world.is_unbound) => None,
            Role::Spawned { .. } => job.request.layout.binding.map(Binding::for_any_number),
            Role::Debugger { .. } => None,
        },
        first_rank: job.first_rank_of(id),
        size: added.map_or(size, |world| world.homes.iter().map(|home| home.1.size()).sum()),
        universe_size: start.universe_size,
        host_count,
        process_mapping: added
            .map_or(&start.process_mapping, |world| &world.process_mapping)
            .clone(),
        confirms_output: job.outlives_finished_ranks(),
        output_window_bytes: (JOB_WINDOW_BYTES / sharers)
            .clamp(PART_WINDOW_BYTES.0, PART_WINDOW_BYTES.1),
    })
}

/// The job's own, less what does not apply to this part.
fn launch_of(ledger: &Ledger, part: PartId) -> Launch {
    let (id, job) = (part.attempt, &ledger.jobs[part.job()]);
    let mut launch =
        Launch { programs: job.programs_of(id).to_vec(), ..job.request.launch.clone() };
    let is_added = job.added_world(id).is_some();
    if (job.detached && job.is_input_empty) || is_added {
        launch.stdin = Stdin::None;
    }
    // It was written for the job's own ranks.
    launch.pinning.take_if(|_| is_added);
    if job.is_released || is_added {
        launch.debugging = Debugging::default();
    }
    launch.pmix.setup = job.setup_of(id, &ledger.hosts);
    launch.needs = job.needs_of(id).into_owned();
    if job.is_debugger(id) {
        (launch.hang_timeout, launch.silence_timeout) = (None, None);
    }
    launch
}
