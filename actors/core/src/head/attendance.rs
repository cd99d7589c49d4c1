//! Who attends each job: its front end or, once it is detached, a scribe that writes its files.

use std::collections::BTreeSet;
use std::time::Duration;

use rlaunch_wire::client::{EventKind, JobControl, JobState, JobStatus, Outcome, Reply};
use rlaunch_wire::job::{JobRequest, Signal};
use rlaunch_wire::tree::Order;
use rlaunch_wire::{JobId, PartId, Position};

use super::clients::{Answer, Client, usage};
use super::input::Input;
use super::ledger::Change;
use super::output::Outputs;
use super::preload::Preloading;
use super::preparation::Preparation;
use super::{Action, ClientId, Head, Timer};
use crate::Time;
use crate::text::{count, fold_messages};

/// How long a scribe has to come, and how long a new head waits for the last one's attendants.
const ARRIVAL_WAIT: Duration = Duration::from_secs(10);
/// Keeps a scribe that dies at once from keeping a core busy.
const REPLACEMENT_DELAY: Duration = Duration::from_millis(100);

/// Long enough for all hosts to say the same thing, and too short for a person to notice.
const NOTE_DELAY: Duration = Duration::from_millis(50);

/// What the head knows of a job beyond the ledger.
#[derive(Debug, Default)]
pub(super) struct Attendance {
    pub attendant: Option<ClientId>,
    waiters: BTreeSet<ClientId>,
    recorded: bool,
    pub outputs: Outputs,
    pub input: Input,
    pub starting: BTreeSet<PartId>,

    pub wait_announced: bool,
    pub stranded_since: Option<Time>,
    /// When a stalled reader, a silent host or a slow link last held some of its ranks up.
    pub held_up: Option<Time>,
    pub preparation: Preparation,
    pub preloading: Preloading,
    /// From hosts, and held for a moment so that those which are alike can be folded.
    pub notes: Vec<(Position, String)>,
}

impl Head {
    pub(super) fn attendance_of(&mut self, id: JobId) -> &mut Attendance {
        self.attendance.get_mut(&id).expect("every unfinished job has one")
    }

    pub(super) fn answer_submit(&mut self, client: ClientId, request: JobRequest) -> Answer {
        let wants_to_stay = !request.detached;
        let id = match (self.ledger.jobs.with_ticket(request.ticket), self.refusal()) {
            (Some(id), _) => id,
            (None, Some(refusal)) => return Err(refusal),
            (None, None) => self.submit(request)?,
        };
        if !wants_to_stay {
            return Ok(Some(Client::Detach(id)));
        } else if self.ledger.jobs.get(id).is_some_and(|job| job.detached) {
            let note = format!(
                "job {id} was detached meanwhile; `rlaunch ctl attach {id}` shows its output"
            );
            self.out.reply(client, Reply::Note(note));
            return self.answer_wait(client, id);
        }
        let answer = self.attend(client, id);
        let ahead = self.ledger.jobs.queued.range(..id).count();
        if ahead > 0 && self.ledger.jobs.queued.contains(&id) {
            self.announce_wait(id, &format!("{} ahead of it", count(ahead, "job")));
        }
        answer
    }

    pub(super) fn answer_scribe(&mut self, client: ClientId, id: JobId) -> Answer {
        if let Some(job) = self.ledger.jobs.open(id) {
            if !job.detached || self.attendance[&id].attendant.is_some() {
                return Ok(None);
            }
            let JobRequest { transcript, launch, .. } = &*job.request;
            let (transcript, umask) = (transcript.clone(), launch.umask);
            let ends_dvm = !self.settings.standing && id == JobId(1);
            self.out.reply(client, Reply::Transcript { transcript, umask, ends_dvm });
        }
        self.attend(client, id)
    }

    fn attend(&mut self, client: ClientId, id: JobId) -> Answer {
        let status = self.show_job(client, id)?;
        self.timers.cancel(Timer::Attendant(id));
        self.attendance_of(id).attendant = Some(client);
        if self.ledger.jobs[id].verdict.as_ref().is_some_and(|v| v.state == JobState::Cancelled) {
            self.out.reply(client, Reply::Cancelled);
        }
        self.rewind_output(id);
        self.request_stdin_afresh(id);
        Ok(Some(Client::Job(status.id)))
    }

    pub(super) fn answer_wait(&mut self, client: ClientId, id: JobId) -> Answer {
        self.show_job(client, id)?;
        self.attendance_of(id).waiters.insert(client);
        Ok(Some(Client::Wait(id)))
    }

    /// Fails with the job's outcome if there is nothing more to wait for.
    fn show_job(&mut self, client: ClientId, id: JobId) -> Result<JobStatus, Outcome> {
        let status = self.find_job(id).map_err(usage)?;
        self.out.reply(client, Reply::Job(status.clone()));
        if self.ledger.jobs.open(id).is_some() { Ok(status) } else { Err(status.outcome()) }
    }

    /// In a DVM of its own, a job keeps its submitter until it has started, so that errors show.
    pub(super) fn release_submitter(&mut self, client: ClientId, id: JobId) -> Option<Outcome> {
        let status = self.find_job(id).ok()?;
        let outcome = match status.attempt {
            None if status.exit_code.is_some() => return Some(status.outcome()),
            None if !self.phase.is_running() => return None,
            _ => Outcome::default(),
        };
        self.out.reply(client, Reply::Job(status));
        Some(outcome)
    }

    pub(super) fn control_job(&mut self, id: JobId, control: JobControl) {
        match control {
            JobControl::Signal(number, signal) => self.signal(id, number, signal),
            JobControl::Stop(signal, Outcome { exit_code, message: Some(failure) }) => {
                self.call_off(id, signal, JobState::Failed, exit_code, failure);
            }
            JobControl::Stop(signal, Outcome { exit_code, .. }) => {
                self.cancel(id, signal, exit_code, format!("stopped by {signal}"));
            }
            JobControl::Stdin(chunk) => self.send_stdin(id, chunk),
            JobControl::OutputWritten(counts) => self.consume_output(id, counts),
            JobControl::DiscardOutput => self.discard_output(id),
            JobControl::FilesReady(directory) => {
                self.ledger.change_job(id, Change::OutputDir(directory));
                self.tell(id, Reply::Job(self.job_status(id)));
            }
            JobControl::Watch => {}
            JobControl::Recorded => {
                self.attendance_of(id).recorded = true;
                self.ending.insert(id);
            }
        }
    }

    fn signal(&mut self, id: JobId, number: u32, signal: Signal) {
        if number > self.ledger.jobs[id].signals {
            self.ledger.change_job(id, Change::Signalled(number));
            if matches!(signal, Signal::STOP | Signal::CONT) {
                self.ledger.change_job(id, Change::Suspended(signal == Signal::STOP));
                self.reconsider();
            }
        }
        let parts =
            self.ledger.jobs[id].parts.iter().filter(|(_, part)| part.signals_before < number);
        let parts = Vec::from_iter(parts.map(|(&part, _)| part));
        self.order_parts(&parts, |attempt| Order::Signal(attempt, number, signal));
    }

    /// To the job's attendant and all who wait for it.
    pub(super) fn tell(&mut self, id: JobId, reply: Reply) {
        let attendance = &self.attendance[&id];
        for &client in attendance.attendant.iter().chain(&attendance.waiters) {
            self.out.reply(client, reply.clone());
        }
    }

    pub(super) fn note(&mut self, id: JobId, host: Position, notes: Vec<String>) {
        self.attendance_of(id).notes.extend(notes.into_iter().map(|note| (host, note)));
        self.timers.set_at_latest(Timer::Notes(id), self.now + NOTE_DELAY);
    }

    pub(super) fn tell_notes(&mut self, id: JobId) {
        self.timers.cancel(Timer::Notes(id));
        let mut notes = std::mem::take(&mut self.attendance_of(id).notes);
        notes.sort_by_key(|&(host, _)| host);
        let notes = notes.iter().map(|(at, text)| (self.ledger.hosts.name(*at), &**text));
        fold_messages(notes).into_iter().for_each(|note| self.tell(id, Reply::Note(note)));
    }

    pub(super) fn announce(
        &mut self,
        id: JobId,
        kind: EventKind,
        host: Option<Position>,
        message: String,
    ) {
        self.tell(id, Reply::Note(message.clone()));
        self.event(kind, host, Some(id), message);
    }

    pub(super) fn handle_start(&mut self, id: JobId) {
        self.attendance_of(id).stranded_since = None;
        self.tell(id, Reply::Job(self.job_status(id)));
        self.summon_scribe(id);
    }

    /// A detached job is not over until its scribe has put all of it on disk.
    pub(super) fn is_recorded(&mut self, id: JobId) -> bool {
        if !self.needs_scribe(id) || self.attendance[&id].recorded {
            return true;
        }
        self.out.reply(self.attendance[&id].attendant, Reply::Job(self.job_status(id)));
        self.summon_scribe(id);
        false
    }

    fn needs_scribe(&self, id: JobId) -> bool {
        let job = &self.ledger.jobs[id];
        let owes_result = job.is_ending && job.request.transcript.result_file.is_some();
        job.detached && !job.is_closed && (job.start.is_some() || owes_result)
    }

    fn summon_scribe(&mut self, id: JobId) {
        let is_served =
            self.attendance[&id].attendant.is_some() || self.timers.is_set(Timer::Attendant(id));
        if self.needs_scribe(id) && !is_served {
            self.out.act(Action::StartScribe(id));
            self.await_attendant(id);
        }
    }

    pub(super) fn await_attendant(&mut self, id: JobId) {
        if self.ledger.jobs.open(id).is_some_and(|job| !job.detached) || self.needs_scribe(id) {
            self.timers.set(Timer::Attendant(id), self.now + ARRIVAL_WAIT);
        }
    }

    /// The job goes on without the attendant that it had.
    pub(super) fn detach(&mut self, id: JobId) {
        if !self.ledger.jobs[id].detached {
            self.ledger.change_job(id, Change::Detached);
            let message = "its front end is gone, so its output goes to files from here on";
            self.event(EventKind::JobDetached, None, Some(id), message.into());
            self.check_replay(id);
            self.close_stdin(id);
            // Nobody is left to type `fg`.
            if self.ledger.jobs[id].is_suspended {
                self.signal(id, self.ledger.jobs[id].signals + 1, Signal::CONT);
            }
        }
        self.summon_scribe(id);
    }

    pub(super) fn leave_audience(&mut self, client: ClientId, id: JobId) {
        let Some(attendance) = self.attendance.get_mut(&id) else { return };
        attendance.waiters.remove(&client);
        if attendance.attendant.take_if(|attendant| *attendant == client).is_none() {
            return;
        }
        if client == ClientId::FIRST && !self.settings.standing {
            self.discard_output(id);
        } else if self.ledger.jobs[id].detached {
            self.timers.set(Timer::Attendant(id), self.now + REPLACEMENT_DELAY);
        } else {
            self.detach(id);
        }
    }

    pub(super) fn dismiss_audience(&mut self, status: &JobStatus) {
        let Attendance { attendant, waiters, .. } = self.attendance_of(status.id);
        for client in attendant.take().into_iter().chain(std::mem::take(waiters)) {
            self.out.reply(client, Reply::Job(status.clone()));
            self.conclude(client, status.outcome());
        }
    }
}
