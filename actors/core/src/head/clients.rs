//! Serves the front ends: jobs and `rlaunch ctl`.

use rlaunch_wire::client::{DrainMode, HostState, Outcome, Reply, Request};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::Signal;
use rlaunch_wire::{JobId, Position, exit};

use super::host::Intent;
use super::life_cycle::Unsettled;
use super::{AgentId, ClientId, Head};
use crate::text::{count, fold_messages};

/// What a front end is waiting for.
#[derive(Debug)]
pub(super) enum Client {
    /// Its own job.
    Job(JobId),
    /// A job that it asked to have killed.
    Kill(JobId),
    Start,
    Add {
        added: Vec<Position>,
        pending: Unsettled,
    },
    Drain(Vec<Position>),
    /// The DVM's end, with what to tell it then.
    End(Outcome),
}

/// A request is answered at once, or leaves its client waiting.
type Answer = Result<Option<Client>, Outcome>;

fn usage(message: String) -> Outcome {
    Outcome::failure(exit::USAGE, message)
}

impl Head {
    pub(super) fn handle_request(&mut self, client: ClientId, request: Request) {
        if let Request::Job(control) = request {
            if let Some(&Client::Job(job)) = self.clients.get(&client) {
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
        if let Some(refusal) = &self.jobs.refusal
            && matches!(request, Request::Submit(_) | Request::AwaitStart | Request::Add(_))
        {
            return Err(refusal.clone());
        }
        match request {
            Request::Submit(request) => {
                return Ok(Some(Client::Job(self.submit(client, *request)?)));
            }
            Request::AwaitStart => return Ok(Some(Client::Start)),
            Request::Status => self.out.reply(client, Reply::Status(self.status())),
            Request::Events { follow } => {
                self.send_events(client, follow);
                return Ok(follow.then(|| Client::End(Outcome::default())));
            }
            Request::Cordon(names) => {
                self.hosts
                    .find_all(&names)
                    .map_err(usage)?
                    .into_iter()
                    .for_each(|at| self.cordon(at));
            }
            Request::Uncordon(names) => {
                let positions = self.hosts.find_all(&names).map_err(usage)?;
                positions.into_iter().try_for_each(|at| self.uncordon(at)).map_err(usage)?;
            }
            Request::Drain(names, mode) => return self.answer_drain(client, &names, mode),
            Request::Add(hosts) => return self.answer_add(hosts),
            Request::Kill(job, signal) => return self.answer_kill(job, signal),
            Request::Shutdown { force } => return self.answer_shutdown(force),
            Request::Job(_) => {}
        }
        Ok(None)
    }

    fn answer_drain(&mut self, client: ClientId, names: &[String], mode: DrainMode) -> Answer {
        let mut positions = self.hosts.find_all(names).map_err(usage)?;
        let notes = Vec::from_iter(positions.iter().filter_map(|&position| {
            let note = match mode {
                _ if position == Position::ROOT => {
                    "this is the head's machine, so a drain only cordons it".to_owned()
                }
                DrainMode::DryRun => self.drain_plan(position),
                _ => format!("waiting for {}", self.drain_obstacles(position)?),
            };
            Some((self.hosts.name(position), note))
        }));
        for note in fold_messages(notes.iter().map(|(host, note)| (*host, note.as_str()))) {
            self.out.reply(client, Reply::Note(note));
        }
        if mode == DrainMode::DryRun {
            return Ok(None);
        }
        if positions.contains(&Position::ROOT) {
            self.cordon(Position::ROOT);
        }
        positions.retain(|&position| position != Position::ROOT);
        positions.iter().for_each(|&position| self.drain(position));
        Ok((mode == DrainMode::Wait).then_some(Client::Drain(positions)))
    }

    fn answer_add(&mut self, hosts: Vec<HostSpec>) -> Answer {
        let added = self.add(hosts).map_err(usage)?;
        let (topology, end) = (self.topology(), self.hosts.end());
        let returning = added.iter().flat_map(|&position| topology.children(position, end));
        let returning = returning.filter(|&child| self.hosts[child].session.is_some());
        let pending = Unsettled::new(returning.chain(added.clone()).collect());
        Ok(Some(Client::Add { added, pending }))
    }

    fn answer_kill(&mut self, job: JobId, signal: Signal) -> Answer {
        if !self.jobs.has_seen(job) {
            return Err(usage(format!("this DVM has no job {job}; `rlaunch ctl jobs` lists them")));
        }
        let message = format!("job {job} was ended by `rlaunch ctl kill`, with {signal}");
        self.cancel(job, signal, exit::by_signal(signal), message);
        Ok(Some(Client::Kill(job)))
    }

    fn answer_shutdown(&mut self, force: bool) -> Answer {
        if !force && !self.jobs.is_empty() {
            let (name, jobs) = (&self.settings.name, count(self.jobs.unfinished().len(), "job"));
            return Err(usage(format!(
                "DVM {name} still has {jobs}; wait, or stop it with --force"
            )));
        }
        self.wind_down("the DVM was stopped");
        Ok(Some(Client::End(Outcome::default())))
    }

    /// The front end that made a DVM for itself returns only when all of that DVM is gone.
    pub(super) fn conclude(&mut self, client: ClientId, outcome: Outcome) {
        if client == ClientId::FIRST && !(self.settings.standing && self.phase.is_running()) {
            self.clients.insert(client, Client::End(outcome));
            self.wind_down("the job that this DVM was made for has ended");
        } else {
            self.clients.remove(&client);
            self.out.reply(client, Reply::Done(outcome));
        }
    }

    pub(super) fn answer_waiting_clients(&mut self) {
        for id in self.clients_that_watch() {
            let Some(mut client) = self.clients.remove(&id) else { continue };
            match self.outcome_for(&mut client) {
                Some(outcome) => self.conclude(id, outcome),
                None => drop(self.clients.insert(id, client)),
            }
        }
    }

    /// The clients that wait for a condition, rather than for their job's or the DVM's end.
    fn clients_that_watch(&self) -> Vec<ClientId> {
        let watching =
            self.clients.iter().filter(|(_, c)| !matches!(c, Client::Job(_) | Client::End(_)));
        watching.map(|(&id, _)| id).collect()
    }

    fn outcome_for(&self, client: &mut Client) -> Option<Outcome> {
        let failure = match client {
            Client::Start if self.phase.is_running() => None,
            Client::Kill(job) if self.jobs.get(*job).is_none() => None,
            Client::Add { added, pending } => {
                let errors = pending.all_settled(self).then(|| self.launch_errors(added))?;
                (!errors.is_empty()).then(|| errors.join("\n\n"))
            }
            Client::Drain(positions) => {
                while positions.pop_if(|&mut position| self.has_left(position)).is_some() {}
                match positions.last() {
                    Some(&at) if matches!(self.hosts[at].intent, Intent::Drain(_)) => return None,
                    Some(&position) => {
                        Some(format!("the drain of {} was called off", self.hosts.name(position)))
                    }
                    None => None,
                }
            }
            _ => return None,
        };
        Some(failure.map(|message| Outcome::failure(exit::FAILED, message)).unwrap_or_default())
    }

    /// A keeper's last word comes a moment before its exit, which only its agent's end shows.
    fn has_left(&self, position: Position) -> bool {
        self.hosts[position].state() == HostState::Drained
            && self.agents.range(AgentId::all_of(position)).next().is_none()
    }

    pub(super) fn fail_waiting_clients(&mut self, outcome: &Outcome) {
        for id in self.clients_that_watch() {
            // A kill is served by the DVM's end as well as by anything.
            if !matches!(self.clients.get(&id), Some(Client::Kill(_))) {
                self.conclude(id, outcome.clone());
            }
        }
    }

    pub(super) fn dismiss_clients(&mut self) {
        for (id, client) in std::mem::take(&mut self.clients) {
            let outcome =
                if let Client::End(outcome) = client { outcome } else { Outcome::default() };
            self.out.reply(id, Reply::Done(outcome));
        }
    }

    pub(super) fn forget_client(&mut self, client: ClientId) {
        self.events.followers.remove(&client);
        let waiting = self.clients.remove(&client);
        if let Some(Client::Job(job)) = waiting {
            self.detach(job);
        }
        let abandoned = !self.settings.standing || !self.phase.is_running();
        if client == ClientId::FIRST && abandoned {
            let reason = "the front end died";
            for job in self.jobs.unfinished() {
                self.cancel(job, Signal::KILL, exit::FAILED, reason.to_owned());
            }
            self.wind_down(reason);
        }
    }
}
