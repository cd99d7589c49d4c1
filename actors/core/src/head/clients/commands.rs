//! Carries out what a client asks for. This is the one place that gives other components commands.

use std::time::Duration;

use rlaunch_wire::client::{Call, DrainMode, Eviction, Outcome, Reply, Request};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::{JobRequest, Signal};
use rlaunch_wire::survey::Question;
use rlaunch_wire::{JobId, Position, exit};

use super::pending::Pending;
use super::status::dvm_status;
use super::survey::Survey;
use crate::head::cluster::{Cluster, Unsettled, children_at_home};
use crate::head::context::Context;
use crate::head::interface::ClientId;
use crate::head::job::{Jobs, doomed_by_eviction, find_status};
use crate::head::pmi::{processes_of, release_job};
use crate::head::replicas::Replicas;
use crate::head::scheduler::Scheduler;
use crate::output_client::time_to_return;
use crate::text::{count, fold_messages, name_jobs};

/// One client's command, with all that it may act on.
pub struct ClientCommand<'a> {
    pub client: ClientId,
    pub cx: &'a mut Context,
    pub cluster: &'a mut Cluster,
    pub replicas: &'a mut Replicas,
    pub scheduler: &'a Scheduler,
    pub jobs: &'a mut Jobs,
}

/// A request succeeds at once, leaves its client waiting, or ends with another outcome.
type Progress = Result<Option<Pending>, Outcome>;

impl ClientCommand<'_> {
    pub(super) fn run(&mut self, request: Request, call: Call) -> Progress {
        match request {
            Request::Submit(request) => return self.submit(*request, call),
            Request::Record(job) => return self.seat_writer(job),
            Request::Wait(job) => return self.wait(job),
            Request::Kill(job, signal) => return self.kill(job, signal),
            Request::Drain(names, mode, eviction) => return self.drain(&names, mode, eviction),
            Request::Add(hosts) => return self.add(hosts),
            Request::Shutdown { force } => return self.shut_down(force),
            Request::AwaitStart => {
                return self.refuse_if_ending().map(|()| Some(Pending::DvmStart));
            }
            Request::Survey(question) => {
                if let Question::Stacks(job, _) = question {
                    self.require(job, self.cx.ledger.jobs.open(job).is_some())?;
                }
                return Ok(Some(Pending::Survey(Survey::new(self.client, question))));
            }
            Request::Events { follow } => {
                return Ok(follow.then(|| Pending::DvmEnd(Outcome::default())));
            }
            Request::Status => {
                let usage = self.scheduler.usage();
                self.reply(Reply::Status(dvm_status(self.cx, self.cluster, self.replicas, usage)))
            }
            Request::Processes(job) => self.list_processes(job)?,
            Request::Set(job, settings) => {
                self.require(job, self.cx.ledger.jobs.open(job).is_some())?;
                self.jobs.with(self.cx, job, |job, cx| job.set(cx, &settings));
            }
            Request::Signal(job, signal, ticket) => {
                let sent =
                    self.jobs.with(self.cx, job, |job, cx| job.signal_for_ctl(cx, signal, ticket));
                self.require(job, sent.is_some())?;
                sent.transpose().map_err(misuse)?;
            }
            Request::Release(job) => {
                self.require(job, self.cx.ledger.jobs.get(job).is_some())?;
                release_job(self.cx, job);
            }
            Request::Cordon(names) => {
                self.find_hosts(&names)?
                    .into_iter()
                    .for_each(|host| self.cluster.cordon(self.cx, host, None));
            }
            Request::Uncordon(names) => {
                let mut hosts = self.find_hosts(&names)?.into_iter();
                hosts.try_for_each(|host| self.cluster.uncordon(self.cx, host)).map_err(misuse)?;
            }
            Request::Call(_) | Request::Job(_) => {}
        }
        Ok(None)
    }

    fn submit(&mut self, request: JobRequest, call: Call) -> Progress {
        let is_detached = request.detached;
        // The ledger forgets a ticket some time after its job's end, and the job must not run again then.
        let id = match self.cx.ledger.jobs.with_ticket(request.ticket).or(call.job) {
            Some(id) => id,
            None => {
                self.refuse_if_ending()?;
                let id = self.scheduler.submit(self.cx, request)?;
                self.jobs.add(self.cx, id);
                id
            }
        };
        if is_detached {
            return Ok(Some(Pending::Submit(id)));
        } else if self.cx.ledger.jobs.get(id).is_some_and(|job| job.detached) {
            let note = format!(
                "job {id} was detached meanwhile; `rlaunch ctl attach {id}` shows its output"
            );
            self.reply(Reply::Note(note));
            return self.wait(id);
        } else if self.jobs.with(self.cx, id, |job, _| job.admit_call(call)) == Some(false) {
            return self.wait(id);
        }
        self.scheduler.tell_place_in_queue(self.cx, id);
        self.attach(id)
    }

    fn seat_writer(&mut self, id: JobId) -> Progress {
        let is_served = self.jobs.with(self.cx, id, |job, _| job.has_output_client());
        if let Some(job) = self.cx.ledger.jobs.open(id) {
            if !job.detached || is_served == Some(true) {
                return Ok(None);
            }
            let (transcript, umask) = (job.request.transcript.clone(), job.request.launch.umask);
            let bookmark = self.cx.settings.is_replicated().then(|| job.bookmark.clone());
            self.reply(Reply::Transcript {
                bookmark,
                transcript,
                umask,
                ends_dvm: self.cx.own_job() == Some(id),
            });
        }
        self.attach(id)
    }

    fn attach(&mut self, id: JobId) -> Progress {
        self.show_job(id)?;
        self.jobs.with(self.cx, id, |job, cx| job.attach(cx, self.client));
        Ok(Some(Pending::Output(id)))
    }

    fn wait(&mut self, id: JobId) -> Progress {
        self.show_job(id).map(|()| Some(Pending::Wait(id)))
    }

    /// Fails with the job's outcome if there is nothing more to wait for.
    fn show_job(&mut self, id: JobId) -> Result<(), Outcome> {
        let status = find_status(&self.cx.ledger, id).map_err(misuse)?;
        self.reply(Reply::Job(status.clone().into()));
        self.reply(Reply::TimeToReturn(time_to_return(self.cx.settings.policy.lease)));
        self.cx.ledger.jobs.open(id).map(drop).ok_or_else(|| status.outcome())
    }

    fn kill(&mut self, id: JobId, signal: Signal) -> Progress {
        self.require(id, true)?;
        let message = format!("job {id} was ended by `rlaunch ctl kill`, with {signal}");
        self.jobs
            .with(self.cx, id, |job, cx| job.cancel(cx, signal, exit::by_signal(signal), message));
        Ok(Some(Pending::Kill(id)))
    }

    fn list_processes(&mut self, only: Option<JobId>) -> Result<(), Outcome> {
        only.map(|id| self.require(id, true)).transpose()?;
        let jobs =
            self.cx.ledger.jobs.unfinished().filter(|&(id, _)| only.is_none_or(|only| only == id));
        for part in Vec::from_iter(jobs.flat_map(|(_, job)| job.part_ids())) {
            let running = processes_of(&self.cx.ledger, part).filter(|process| process.is_running);
            self.reply(Reply::Processes(running.collect()));
        }
        Ok(())
    }

    fn drain(
        &mut self,
        names: &[String],
        mode: DrainMode,
        eviction: Option<(Duration, Eviction)>,
    ) -> Progress {
        // The first machine has a head to give up, even if it is no host.
        let is_origin = |name: &String| {
            self.cx.settings.is_replicated()
                && self.cx.ledger.hosts.find(name).is_none()
                && name.eq_ignore_ascii_case(&self.cx.settings.origin)
        };
        let (origin, names): (Vec<_>, Vec<_>) = names.iter().cloned().partition(is_origin);
        let hosts = self.find_hosts(&names)?;
        let mut machines = [&hosts[..], &[Position::ROOT][..origin.len().min(1)]].concat();
        let stays = (!self.replicas.can_spare(self.cx, self.cluster, &machines))
            .then(|| self.cx.own_host());
        if eviction.is_some_and(|(_, eviction)| !eviction.force)
            && let doomed @ [first, ..] = &doomed_by_eviction(&self.cx.ledger, &hosts)[..]
        {
            return Err(misuse(format!(
                "that would end {}, so nothing was drained\n\
                 add --force, or first say `rlaunch ctl set {first} on_failure=restart-job`",
                name_jobs(doomed.iter().copied()),
            )));
        }
        self.describe_drain(&machines, stays, mode, eviction.map(|(after, _)| after));
        if mode == DrainMode::DryRun {
            return Ok(None);
        }
        for &host in &hosts {
            if let Some((after, eviction)) = eviction {
                self.cluster.plan_eviction(self.cx, host, after, eviction);
            }
            match Some(host) == stays {
                true => self.cluster.cordon(self.cx, host, None),
                false => self.cluster.drain(self.cx, host),
            }
        }
        machines.retain(|&host| Some(host) != stays);
        machines.iter().for_each(|&host| self.replicas.retire_on(self.cx, host));
        Ok((mode == DrainMode::Wait).then_some(Pending::Drain(machines)))
    }

    /// The machine that `stays` has a head that no other can stand in for.
    fn describe_drain(
        &mut self,
        machines: &[Position],
        stays: Option<Position>,
        mode: DrainMode,
        after: Option<Duration>,
    ) {
        let (cx, cluster) = (&*self.cx, &*self.cluster);
        let notes = Vec::from_iter(machines.iter().filter_map(|&host| {
            let note = match mode {
                _ if Some(host) == stays && cx.settings.is_replicated() => {
                    "no other host can take over its head, so a drain leaves it cordoned".to_owned()
                }
                _ if Some(host) == stays => {
                    "this is the head's machine, so a drain leaves it cordoned".to_owned()
                }
                DrainMode::DryRun => cluster.drain_plan(cx, host, after),
                _ if after == Some(Duration::ZERO) => {
                    format!("stopping {}", cluster.drain_obstacles(cx, host)?)
                }
                _ => format!("waiting for {}", cluster.drain_obstacles(cx, host)?),
            };
            Some((cx.machine_name(host), note))
        }));
        for note in fold_messages(notes.iter().map(|(host, note)| (*host, note.as_str()))) {
            self.reply(Reply::Note(note));
        }
    }

    fn add(&mut self, hosts: Vec<HostSpec>) -> Progress {
        self.refuse_if_ending()?;
        let added = self.cluster.add(self.cx, hosts).map_err(misuse)?;
        let children = added.iter().flat_map(|&host| children_at_home(self.cx, host));
        let returning = children.filter(|&child| self.cx.links.daemon_on(child).is_some());
        let unsettled = Unsettled::new(returning.chain(added.clone()).collect());
        Ok(Some(Pending::Add { added, unsettled }))
    }

    fn shut_down(&mut self, force: bool) -> Progress {
        let unfinished = self.cx.ledger.jobs.all_open().count();
        if !force && unfinished > 0 {
            let (name, jobs) = (&self.cx.settings.name, count(unfinished, "job"));
            return Err(misuse(format!(
                "DVM {name} still has {jobs}; wait, or stop it with --force"
            )));
        }
        self.cx.end_dvm("the DVM was stopped");
        Ok(Some(Pending::DvmEnd(Outcome::default())))
    }

    /// Fails unless there has been such a job, and it `is_current` enough for the command.
    fn require(&self, id: JobId, is_current: bool) -> Result<(), Outcome> {
        find_status(&self.cx.ledger, id).map_err(misuse)?;
        if is_current { Ok(()) } else { Err(misuse(format!("job {id} has ended"))) }
    }

    fn find_hosts(&self, names: &[String]) -> Result<Vec<Position>, Outcome> {
        self.cx.ledger.hosts.find_all(names).map_err(misuse)
    }

    fn refuse_if_ending(&self) -> Result<(), Outcome> {
        self.cx.end_reason().map_or(Ok(()), |reason| Err(Outcome::failure(exit::FAILED, reason)))
    }

    fn reply(&mut self, reply: Reply) {
        self.cx.reply(self.client, reply);
    }
}

fn misuse(message: String) -> Outcome {
    Outcome::failure(exit::USAGE, message)
}
