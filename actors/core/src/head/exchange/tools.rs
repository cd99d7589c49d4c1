//! What debuggers ask for, through PMIx or `rlaunch ctl`: process tables, and the release of ranks.

use rlaunch_wire::client::Reply;
use rlaunch_wire::pmix::{self, Answer, Audience, Call, Mail, Process, Refusal};
use rlaunch_wire::{AttemptId, JobId, PartId};

use crate::head::ledger::Change;
use crate::head::{ClientId, Head};

impl Head {
    pub(super) fn release_for(&mut self, caller: PartId, audience: &Audience) -> Answer {
        match audience {
            Audience::Procs(procs) => {
                for (part, ranks) in self.holders(procs) {
                    self.post([part], Mail::Release(Some(ranks)));
                }
            }
            _ => self.post(self.parts_in(caller, audience), Mail::Release(None)),
        }
        Answer::Done
    }

    pub(in crate::head) fn let_go(&mut self, id: JobId) -> Result<(), String> {
        self.find_job(id)?;
        let job = self.ledger.jobs.get(id).ok_or(format!("job {id} has ended"))?;
        self.post(Vec::from_iter(job.parts.keys().copied()), Mail::Release(None));
        self.ledger.change_job(id, Change::LetGo);
        Ok(())
    }

    pub(in crate::head) fn record_pids(&mut self, part: PartId, pids: Vec<u32>) {
        self.ledger.change_job(part.job(), Change::Pids(part, pids));
        self.take_up_again(|call| matches!(call, Call::ProcessTable { .. }));
    }

    /// `None` until all that are asked for have started.
    pub(super) fn process_table(
        &self,
        caller: PartId,
        world: AttemptId,
        on_this_host: bool,
    ) -> Option<Answer> {
        let Some(job) =
            self.ledger.jobs.get(world.job).filter(|job| job.worlds.contains_key(&world))
        else {
            return Some(Answer::Refused(Refusal::NotFound));
        };
        let parts =
            job.parts_of(world).filter(|(id, _)| !on_this_host || id.position == caller.position);
        let started: Option<Vec<_>> =
            parts.map(|(id, part)| part.has_started.then_some(id)).collect();
        let mut table =
            Vec::from_iter(started?.into_iter().flat_map(|part| self.processes_of(part)));
        table.sort_by_key(|process| process.rank);
        Some(Answer::Processes(table))
    }

    pub(super) fn list_worlds(&self) -> Answer {
        let jobs = self.ledger.jobs.started.iter().map(|&id| &self.ledger.jobs[id]);
        Answer::Worlds(jobs.flat_map(|job| job.worlds.keys().copied()).collect())
    }

    pub(in crate::head) fn send_processes(
        &mut self,
        client: ClientId,
        job: Option<JobId>,
    ) -> Result<(), String> {
        job.map(|id| self.find_job(id)).transpose()?;
        let jobs = self.ledger.jobs.unfinished().filter(|&(id, _)| job.is_none_or(|job| job == id));
        for part in Vec::from_iter(jobs.flat_map(|(_, job)| job.parts.keys().copied())) {
            let running = self.processes_of(part).filter(|process| process.is_running).collect();
            self.out.reply(client, Reply::Processes(running));
        }
        Ok(())
    }

    fn processes_of(&self, id: PartId) -> impl Iterator<Item = Process> {
        let (world, job) = (id.attempt, &self.ledger.jobs[id.job()]);
        let part = &job.parts[&id];
        part.share.ranks().enumerate().map(move |(local_rank, (rank, program))| Process {
            world,
            namespace: pmix::namespace(self.ledger.head.identity, world),
            rank,
            rank_in_world: rank - job.first_rank_of(world),
            host: self.ledger.hosts.name(id.position).to_owned(),
            program: job.programs_of(world)[program].argv[0].to_string_lossy().into(),
            pid: part.pids.get(local_rank).copied(),
            is_running: !part.fates.contains_key(&rank),
            server: part.server.clone(),
        })
    }
}
