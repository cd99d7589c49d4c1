//! Serves the front ends: jobs and `rlaunch ctl`.

use std::time::Duration;

use rlaunch_wire::client::{
    DrainMode, EventKind, Eviction, HostState, JobControl, Outcome, Reply, Request, Setting,
};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::Signal;
use rlaunch_wire::{JobId, Position, exit};

use super::drain::name_jobs;
use super::ledger::Change;
use super::life_cycle::Unsettled;
use super::survey::Survey;
use super::{AgentId, ClientId, Head};
use crate::text::{count, fold, fold_messages};

/// What a front end is waiting for.
#[derive(Debug)]
pub(super) enum Client {
    /// The job that it attends.
    Job(JobId),
    Wait(JobId),
    /// The word that its job is on its way.
    Detach(JobId),
    /// A job that it asked to have killed.
    Kill(JobId),
    Start,
    Add {
        added: Vec<Position>,
        pending: Unsettled,
    },
    Drain(Vec<Position>),
    Survey(Survey),
    /// The DVM's end, with what to tell it then.
    End(Outcome),
}

/// A request is answered at once, or leaves its client waiting.
pub(super) type Answer = Result<Option<Client>, Outcome>;

pub(super) fn usage(message: String) -> Outcome {
    Outcome::failure(exit::USAGE, message)
}

impl Head {
    /// Whether the request would tie up a connection for long, and can be turned away with no harm.
    pub fn can_turn_away(&self, request: &Request) -> bool {
        match request {
            Request::Submit(job) => {
                !job.detached && self.ledger.jobs.with_ticket(job.ticket).is_none()
            }
            Request::Wait(job) => self.ledger.jobs.open(*job).is_some(),
            Request::Events { follow } => *follow,
            Request::Drain(_, mode, _) => *mode == DrainMode::Wait,
            Request::Add(_) => true,
            _ => false,
        }
    }

    pub(super) fn handle_request(&mut self, client: ClientId, request: Request) {
        if request == Request::Job(JobControl::Watch) && self.clients.contains_key(&client) {
            // The DVM's first front end may have missed its first moments.
            if client == ClientId::FIRST {
                self.send_events(client, true)
            } else {
                self.followers.insert(client);
            }
        } else if let Request::Job(control) = request {
            if let Some(&(Client::Job(job) | Client::Wait(job))) = self.clients.get(&client) {
                self.control_job(job, control);
            }
        } else if !self.clients.contains_key(&client) {
            match self.answer(client, request) {
                Ok(Some(waiting)) => drop(self.clients.insert(client, waiting)),
                Ok(None) => self.conclude(client, Outcome::default()),
                Err(outcome) => self.conclude(client, outcome),
            }
        }
    }

    fn answer(&mut self, client: ClientId, request: Request) -> Answer {
        if let Some(refusal) = self.refusal()
            && matches!(request, Request::AwaitStart | Request::Add(_))
        {
            return Err(refusal);
        }
        match request {
            Request::Submit(request) => return self.answer_submit(client, *request),
            Request::Record(job) => return self.answer_scribe(client, job),
            Request::Wait(job) => return self.answer_wait(client, job),
            Request::Set(job, settings) => self.set(job, &settings).map_err(usage)?,
            Request::Processes(job) => self.send_processes(client, job).map_err(usage)?,
            Request::Release(job) => self.let_go(job).map_err(usage)?,
            Request::AwaitStart => return Ok(Some(Client::Start)),
            Request::Status => self.out.reply(client, Reply::Status(self.status())),
            Request::Events { follow } => {
                self.send_events(client, follow);
                return Ok(follow.then(|| Client::End(Outcome::default())));
            }
            Request::Cordon(names) => {
                self.ledger
                    .hosts
                    .find_all(&names)
                    .map_err(usage)?
                    .into_iter()
                    .for_each(|at| self.cordon(at, None));
            }
            Request::Uncordon(names) => {
                let positions = self.ledger.hosts.find_all(&names).map_err(usage)?;
                positions.into_iter().try_for_each(|at| self.uncordon(at)).map_err(usage)?;
            }
            Request::Drain(names, mode, eviction) => {
                return self.answer_drain(client, &names, mode, eviction);
            }
            Request::Add(hosts) => return self.answer_add(hosts),
            Request::Kill(job, signal) => return self.answer_kill(job, signal),
            Request::Shutdown { force } => return self.answer_shutdown(force),
            Request::Survey(question) => return Ok(Some(Client::Survey(Survey::new(question)))),
            Request::Job(_) => {}
        }
        Ok(None)
    }

    fn answer_drain(
        &mut self,
        client: ClientId,
        names: &[String],
        mode: DrainMode,
        eviction: Option<(Duration, Eviction)>,
    ) -> Answer {
        let mut positions = self.ledger.hosts.find_all(names).map_err(usage)?;
        if eviction.is_some_and(|(_, eviction)| !eviction.force)
            && let doomed @ [first, ..] = &self.doomed_by_eviction(&positions)[..]
        {
            return Err(usage(format!(
                "that would end {}, so nothing was drained\n\
                 add --force, or first say `rlaunch ctl set {first} on_failure=restart-job`",
                name_jobs(doomed.iter().copied()),
            )));
        }
        let after = eviction.map(|(after, _)| after);
        let notes = Vec::from_iter(positions.iter().filter_map(|&position| {
            let note = match mode {
                _ if position == Position::ROOT => {
                    "this is the head's machine, so a drain leaves it cordoned".to_owned()
                }
                DrainMode::DryRun => self.drain_plan(position, after),
                _ if after == Some(Duration::ZERO) => {
                    format!("stopping {}", self.drain_obstacles(position)?)
                }
                _ => format!("waiting for {}", self.drain_obstacles(position)?),
            };
            Some((self.ledger.hosts.name(position), note))
        }));
        for note in fold_messages(notes.iter().map(|(host, note)| (*host, note.as_str()))) {
            self.out.reply(client, Reply::Note(note));
        }
        if mode == DrainMode::DryRun {
            return Ok(None);
        }
        for &position in &positions {
            if let Some((after, eviction)) = eviction {
                self.plan_eviction(position, after, eviction);
            }
            if position == Position::ROOT {
                self.cordon(position, None)
            } else {
                self.drain(position)
            }
        }
        positions.retain(|&position| position != Position::ROOT);
        Ok((mode == DrainMode::Wait).then_some(Client::Drain(positions)))
    }

    fn answer_add(&mut self, hosts: Vec<HostSpec>) -> Answer {
        let added = self.add(hosts).map_err(usage)?;
        let (topology, end) = (self.topology(), self.ledger.hosts.end());
        let returning = added.iter().flat_map(|&position| topology.children(position, end));
        let returning = returning.filter(|&child| self.sessions.contains_key(&child));
        let pending = Unsettled::new(returning.chain(added.clone()).collect());
        Ok(Some(Client::Add { added, pending }))
    }

    fn answer_kill(&mut self, job: JobId, signal: Signal) -> Answer {
        self.find_job(job).map_err(usage)?;
        let message = format!("job {job} was ended by `rlaunch ctl kill`, with {signal}");
        self.cancel(job, signal, exit::by_signal(signal), message);
        Ok(Some(Client::Kill(job)))
    }

    fn set(&mut self, id: JobId, settings: &[Setting]) -> Result<(), String> {
        self.find_job(id)?;
        let mut recovery = self.ledger.jobs.open(id).ok_or(format!("job {id} has ended"))?.recovery;
        for &setting in settings {
            match setting {
                Setting::OnFailure(policy) => recovery.on_failure = policy,
                Setting::MaxRestarts(budget) => recovery.max_restarts = budget,
            }
        }
        self.ledger.change_job(id, Change::Recovery(recovery));
        let message = format!(
            "on_failure is {}, and max_restarts {}",
            recovery.on_failure, recovery.max_restarts
        );
        self.event(EventKind::JobChanged, None, Some(id), message);
        self.reconsider();
        Ok(())
    }

    fn answer_shutdown(&mut self, force: bool) -> Answer {
        let unfinished = self.ledger.jobs.all_open().count();
        if !force && unfinished > 0 {
            let (name, jobs) = (&self.settings.name, count(unfinished, "job"));
            return Err(usage(format!(
                "DVM {name} still has {jobs}; wait, or stop it with --force"
            )));
        }
        self.wind_down("the DVM was stopped");
        Ok(Some(Client::End(Outcome::default())))
    }

    /// The front end that made a DVM for itself returns only when all of that DVM is gone.
    pub(super) fn conclude(&mut self, client: ClientId, outcome: Outcome) {
        let leaves_it_running = self.phase.is_running()
            && (self.settings.standing || self.ledger.jobs.open(JobId(1)).is_some());
        if client == ClientId::FIRST && !leaves_it_running {
            self.clients.insert(client, Client::End(outcome));
            self.wind_down("the job that this DVM was made for has ended");
        } else {
            self.clients.remove(&client);
            self.followers.remove(&client);
            self.out.reply(client, Reply::Done(outcome));
        }
    }

    pub(super) fn answer_waiting_clients(&mut self) {
        for id in self.clients_that_watch() {
            let Some(mut client) = self.clients.remove(&id) else { continue };
            match self.outcome_for(id, &mut client) {
                Some(outcome) => self.conclude(id, outcome),
                None => drop(self.clients.insert(id, client)),
            }
        }
    }

    /// The clients that wait for a condition, rather than for their job's or the DVM's end.
    fn clients_that_watch(&self) -> Vec<ClientId> {
        let watching = self
            .clients
            .iter()
            .filter(|(_, c)| !matches!(c, Client::Job(_) | Client::Wait(_) | Client::End(_)));
        watching.map(|(&id, _)| id).collect()
    }

    fn outcome_for(&mut self, id: ClientId, client: &mut Client) -> Option<Outcome> {
        let failure = match client {
            Client::Start if self.phase.is_running() => None,
            Client::Detach(job) => return self.release_submitter(id, *job),
            Client::Kill(job) if self.ledger.jobs.open(*job).is_none() => None,
            Client::Survey(survey) => {
                return self.advance_survey(id, survey).then(Outcome::default);
            }
            Client::Add { added, pending } => {
                let errors = pending.all_settled(self).then(|| self.launch_errors(added))?;
                (!errors.is_empty()).then(|| errors.join("\n\n"))
            }
            Client::Drain(positions) => {
                while positions.pop_if(|&mut position| self.has_left(position)).is_some() {}
                match positions.last() {
                    Some(&at) if self.ledger.hosts[at].is_leaving() => return None,
                    Some(&position) => Some(format!(
                        "the drain of {} was called off",
                        self.ledger.hosts.name(position)
                    )),
                    None => None,
                }
            }
            _ => return None,
        };
        Some(failure.map(|message| Outcome::failure(exit::FAILED, message)).unwrap_or_default())
    }

    /// A keeper's last word comes a moment before its exit, which only its agent's end shows.
    fn has_left(&self, position: Position) -> bool {
        self.host_state(position) == HostState::Drained
            && self.agents.range(AgentId::all_of(position)).next().is_none()
    }

    pub(super) fn fail_waiting_clients(&mut self, outcome: &Outcome) {
        for id in self.clients_that_watch() {
            // These are answered by their job's end.
            if !matches!(self.clients.get(&id), Some(Client::Kill(_) | Client::Detach(_))) {
                self.conclude(id, outcome.clone());
            }
        }
    }

    pub(super) fn dismiss_clients(&mut self) {
        let silent = self.sessions.iter().filter(|(_, session)| session.unreachable);
        let silent = fold(silent.map(|(&position, _)| self.ledger.hosts.name(position)));
        for (id, client) in std::mem::take(&mut self.clients) {
            if !silent.is_empty() && id != ClientId::FIRST {
                let note = format!("{silent}: unreachable, so its daemon is left to end by itself");
                self.out.reply(id, Reply::Note(note));
            }
            let outcome =
                if let Client::End(outcome) = client { outcome } else { Outcome::default() };
            self.out.reply(id, Reply::Done(outcome));
        }
    }

    pub(super) fn forget_client(&mut self, client: ClientId) {
        self.followers.remove(&client);
        let Some(waiting) = self.clients.remove(&client) else { return };
        if let Client::Job(job) | Client::Wait(job) = waiting {
            self.leave_audience(client, job);
        }
        if client == ClientId::FIRST {
            let reason = "the front end died";
            for job in self.ledger.jobs.ids() {
                self.cancel(job, Signal::KILL, exit::FAILED, reason.to_owned());
            }
            self.wind_down(reason);
        }
    }
}
