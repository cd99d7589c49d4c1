//! What debuggers ask for, through PMIx or `rlaunch ctl`: process tables, and the release of ranks.

use rlaunch_wire::pmix::{self, Answer, PmixMessage, ProcessEntry, Refusal};
use rlaunch_wire::{AttemptId, JobId, PartId, Position};

use super::delivery::post;
use super::directory::job_with;
use super::waiting::{Awaited, Progress};
use crate::head::context::Context;
use crate::head::ledger::{Change, Ledger, WorldChange};

/// The job's ranks need wait no longer for a debugger, now or at a later start.
pub fn release_job(cx: &mut Context, id: JobId) {
    post(cx, cx.ledger.jobs[id].part_ids(), PmixMessage::Release(None));
    cx.ledger.change_job(id, Change::Worlds(WorldChange::ReleasedByUser));
}

/// The world's processes on one host, or on all, once they have started.
pub(super) fn process_table(ledger: &Ledger, world: AttemptId, host: Option<Position>) -> Progress {
    let Some(job) = job_with(ledger, world) else {
        return Progress::Done(Answer::Refused(Refusal::NotFound));
    };
    let is_wanted = |part: &PartId| host.is_none_or(|host| part.position == host);
    let parts = || job.parts_of(world).filter(|(id, _)| is_wanted(id));

    // The last in order is most likely the last to start, so the call is seldom woken in vain.
    let last_unstarted = parts().filter(|(_, part)| !part.has_started).last();
    if let Some((part, _)) = last_unstarted {
        return Progress::Awaits(Awaited::Start(part));
    }

    let mut table = Vec::from_iter(parts().flat_map(|(part, _)| processes_of(ledger, part)));
    table.sort_by_key(|process| process.rank);
    Progress::Done(Answer::Processes(table))
}

pub(super) fn list_worlds(ledger: &Ledger) -> Answer {
    let jobs = ledger.jobs.started.iter().map(|&id| &ledger.jobs[id]);
    Answer::Worlds(jobs.flat_map(|job| job.worlds.keys().copied()).collect())
}

/// One entry for each of the part's ranks, whether it runs or not.
pub fn processes_of(ledger: &Ledger, id: PartId) -> impl Iterator<Item = ProcessEntry> {
    let world = id.attempt;
    let job = &ledger.jobs[id.job()];
    let part = &job.parts[&id];
    part.share.ranks().enumerate().map(move |(local_rank, (rank, program))| ProcessEntry {
        world,
        namespace: pmix::namespace(ledger.head.identity, world),
        rank,
        rank_in_world: rank - job.first_rank_of(world),
        host: ledger.hosts.name(id.position).to_owned(),
        program: job.programs_of(world)[program].argv[0].to_string_lossy().into(),
        pid: part.pids.get(local_rank).copied(),
        is_running: !part.fates.contains_key(&rank),
        server: part.server.clone(),
    })
}
