//! Files to preload, and the hosts that store them before their ranks may start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rlaunch_core::daemon::{DaemonInput, JobAction, JobInput, ResourceAction, ResourceInput};
use rlaunch_core::head;
use rlaunch_wire::job::{ExitStatus, JobSpec, Share, StartError};
use rlaunch_wire::needs::{Fabric, HealthCheck, Needs, Preload, PreloadedFile};
use rlaunch_wire::{AttemptId, JobId, exit};

use super::ranks::{number_of, numbered};
use super::scenario::{JobPlan, name_of};
use super::{Event, Pid, Role, Work, World};

#[derive(Default)]
pub(super) struct Folder {
    pieces: u64,
    received: u64,
    stored: u64,
    /// The parts that have yet to start.
    waiting: BTreeSet<AttemptId>,
    /// The ranks of those that have any.
    shares: BTreeMap<AttemptId, (Arc<JobSpec>, Share)>,
}

pub(super) enum Readiness {
    /// The daemon has heard that the host is prepared, or will once the files are stored.
    Fit,
    /// The daemon has heard this reason.
    Unfit(String),
}

pub(super) fn needs(&JobPlan { pieces, file_chunks, unfit_host, tasks, .. }: &JobPlan) -> Needs {
    let fetches = file_chunks > 0 || tasks.is_some_and(|tasks| tasks.writes_files);
    let check = |machine| HealthCheck { command: vec![name_of(machine)], timeout: Duration::MAX };
    let fabric = Fabric { health: Vec::from_iter(unfit_host.map(check)), ..Fabric::default() };
    let (source, name, mode, crc32) = Default::default();
    let files = vec![PreloadedFile {
        source,
        name,
        bytes: pieces * Preload::PIECE_BYTES,
        mode,
        modified: Default::default(),
        crc32,
        kind: Default::default(),
    }];
    Needs {
        preload: (pieces > 0).then_some(Preload { files, directory: None }),
        fabric,
        fetch: if fetches { vec!["results".into()] } else { Vec::new() },
        ..Needs::default()
    }
}

impl World {
    pub(super) fn read_piece(&mut self, head: Pid, job: JobId, number: u64) {
        let piece = head::HeadInput::Piece { job, number, piece: Ok(numbered(number, 8)) };
        let delay = self.up_to(20);
        self.schedule(delay, Event::In(head, Work::Head(self.journal.epoch, piece)));
    }

    /// Checks the host's health, and waits for the files that the job preloads.
    pub(super) fn prepare(&mut self, pid: Pid, spec: &JobSpec) -> Readiness {
        let needs = &spec.launch.needs;
        let Some(preload) = &needs.preload else {
            self.tell_job(pid, spec.id, JobInput::Prepared(None));
            return Readiness::Fit;
        };
        let machine = self.processes[pid].machine;
        let host = name_of(machine);
        let is_unfit = !self.machines[machine].is_repaired
            && needs.fabric.health.iter().any(|check| check.command == [&*host]);

        let folder = self.daemon(pid).unwrap().folders.entry(spec.id.job).or_default();
        folder.pieces = preload.pieces();
        if is_unfit {
            let reason = "the health command failed".to_owned();
            self.tell_job(pid, spec.id, JobInput::Unfit(reason.clone()));
            return Readiness::Unfit(reason);
        }
        folder.waiting.insert(spec.id);
        if folder.stored == folder.pieces {
            self.tell_job(pid, spec.id, JobInput::Prepared(None));
        }
        Readiness::Fit
    }

    /// For a part that is about to start.
    pub(super) fn check_files_are_stored(&mut self, pid: Pid, id: AttemptId) {
        if let Some(folder) = self.folder(pid, id.job) {
            assert_eq!(folder.stored, folder.pieces, "preload: a part starts without its files");
        }
    }

    /// For a part that starts, or never will. Returns the ranks that were held back, if it has any.
    pub(super) fn stop_preparing(
        &mut self,
        pid: Pid,
        id: AttemptId,
    ) -> Option<(Arc<JobSpec>, Share)> {
        let folder = self.folder(pid, id.job)?;
        folder.waiting.remove(&id);
        folder.shares.remove(&id)
    }

    /// Hands the action back, unless it is about ranks that have not started.
    pub(super) fn hold_back(
        &mut self,
        pid: Pid,
        id: AttemptId,
        action: JobAction,
    ) -> Option<JobAction> {
        if let JobAction::Spawn { spec, share } = &action
            && spec.launch.needs.preload.is_some()
        {
            if let Readiness::Unfit(reason) = self.prepare(pid, spec) {
                let status = ExitStatus::NotStarted(StartError::lasting(exit::FAILED, reason));
                self.end_unstarted(pid, id, share, &status);
            } else {
                self.folder(pid, id.job)?.shares.insert(id, (spec.clone(), share.clone()));
            }
            return None;
        }
        if !self.folder(pid, id.job).is_some_and(|folder| folder.waiting.contains(&id)) {
            return Some(action);
        }
        match action {
            JobAction::Go(_) => {
                self.check_files_are_stored(pid, id);
                self.stop_preparing(pid, id).map(|(spec, share)| JobAction::Spawn { spec, share })
            }
            JobAction::Stop(signal) => {
                let (_, share) = self.stop_preparing(pid, id)?;
                self.end_unstarted(pid, id, &share, &ExitStatus::Signal(signal));
                None
            }
            _ => None,
        }
    }

    fn folder(&mut self, pid: Pid, job: JobId) -> Option<&mut Folder> {
        self.daemon(pid)?.folders.get_mut(&job)
    }

    fn end_unstarted(&mut self, pid: Pid, id: AttemptId, share: &Share, status: &ExitStatus) {
        self.tell_job(pid, id, JobInput::Started { warnings: Vec::new(), pids: Vec::new() });
        for (rank, _) in share.ranks() {
            self.tell_job(pid, id, JobInput::Exited { rank, status: status.clone() });
        }
        self.tell_job(pid, id, JobInput::Finished);
    }

    pub(super) fn perform_for_resources(&mut self, pid: Pid, job: JobId, action: ResourceAction) {
        let folders = &mut self.daemon(pid).unwrap().folders;
        match action {
            ResourceAction::Store(piece) => {
                let folder = folders.get_mut(&job).unwrap();
                assert_eq!(number_of(&piece), folder.received, "preload: a duplicate or a hole");
                folder.received += 1;
                let delay = self.up_to(300);
                self.schedule(delay, Event::In(pid, Work::Stored(job)));
            }
            ResourceAction::Read(number) => {
                let Folder { stored, pieces, .. } = folders[&job];
                assert_eq!(stored, pieces, "preload: a host is asked for what it lacks");
                let piece = ResourceInput::Read { number, piece: Ok(numbered(number, 8)) };
                self.tell_daemon(pid, DaemonInput::Resources(job, piece));
            }
            ResourceAction::Fetched(_) => {}
            ResourceAction::CleanUp => {
                folders.remove(&job);
                self.tell_daemon(
                    pid,
                    DaemonInput::Resources(job, ResourceInput::CleanedUp(Vec::new())),
                );
            }
        }
    }

    pub(super) fn finish_storing(&mut self, pid: Pid, job: JobId) {
        let folder = self.daemon(pid).unwrap().folders.get_mut(&job);
        let Some(folder) = folder.filter(|folder| folder.stored < folder.received) else { return };
        folder.stored += 1;
        let prepared = folder.waiting.iter().filter(|_| folder.stored == folder.pieces);
        let prepared = Vec::from_iter(prepared.copied());
        self.tell_daemon(pid, DaemonInput::Resources(job, ResourceInput::Stored));
        prepared.into_iter().for_each(|id| self.tell_job(pid, id, JobInput::Prepared(None)));
    }

    pub(super) fn is_cleaned_up(&self) -> bool {
        self.processes.iter().all(|process| match &process.role {
            Role::Daemon(daemon) => daemon.folders.is_empty(),
            _ => true,
        })
    }
}
