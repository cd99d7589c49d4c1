//! Carries out what a client asks for. Only this and `host_commands` give other components commands.

use rlaunch_wire::client::{Call, Outcome, Reply, Request};
use rlaunch_wire::job::{JobRequest, Signal};
use rlaunch_wire::survey::Question;
use rlaunch_wire::tasks::ListQuestion;
use rlaunch_wire::{JobId, exit};

use super::causes::{Refusal, refuse};
use super::host_commands;
use super::list_question::OpenQuestion;
use super::pending::Pending;
use super::status::dvm_status;
use super::survey::Survey;
use crate::head::causes::EndCause;
use crate::head::cluster::Cluster;
use crate::head::context::Context;
use crate::head::interface::ClientId;
use crate::head::job::{Jobs, find_status};
use crate::head::pmi::{processes_of, release_job};
use crate::head::replicas::Replicas;
use crate::head::scheduler::Scheduler;
use crate::output_client::time_to_return;
use crate::wording::requests;

/// One client's command, with all that it may act on.
pub struct ClientCommand<'a> {
    pub client: ClientId,
    pub cx: &'a mut Context,
    pub cluster: &'a mut Cluster,
    pub replicas: &'a mut Replicas,
    pub scheduler: &'a Scheduler,
    pub jobs: &'a mut Jobs,
}

/// A command leaves its client waiting, succeeds at once with `None`, or ends with another outcome.
type CommandResult = Result<Option<Pending>, Outcome>;

impl ClientCommand<'_> {
    pub(super) fn run(&mut self, request: Request, call: Call) -> CommandResult {
        match request {
            Request::Submit(request) => self.submit(*request, call),
            Request::Record(job) => self.attach_writer(job),
            Request::Wait(job) => self.wait(job),
            Request::Kill { job, signal } => self.kill(job, signal),
            Request::Signal { job, signal, ticket } => self.signal(job, signal, ticket),
            Request::Set { job, settings } => {
                self.require_open(job)?;
                if self.cx.ledger.jobs[job].kind().is_task_list() {
                    return Err(refuse(Refusal::ListHasNoPolicy(job)));
                }
                self.jobs.with(self.cx, job, |job, cx| job.set(cx, &settings));
                Ok(None)
            }
            Request::Release(job) => self.release(job),

            Request::Add(hosts) => {
                self.require_dvm_goes_on()?;
                host_commands::add(self.cx, self.cluster, hosts).map(Some)
            }
            Request::Cordon(names) => {
                host_commands::cordon(self.cx, self.cluster, &names)?;
                Ok(None)
            }
            Request::Uncordon(names) => {
                host_commands::uncordon(self.cx, self.cluster, &names)?;
                Ok(None)
            }
            Request::Drain { hosts, mode, deadline } => {
                let drain = host_commands::Drain { client: self.client, mode, deadline };
                drain.run(self.cx, self.cluster, self.replicas, &hosts)
            }

            Request::Status => {
                let usage = self.scheduler.usage();
                self.reply(Reply::Status(dvm_status(self.cx, self.cluster, self.replicas, usage)));
                Ok(None)
            }
            Request::Processes(job) => self.list_processes(job),
            Request::Survey(question) => self.survey(question),
            Request::AskList { job, ticket, question } => self.ask_list(job, ticket, question),
            Request::Events { follow: true } => Ok(Some(Pending::DvmEnd(Outcome::default()))),

            Request::AwaitStart => {
                self.require_dvm_goes_on()?;
                Ok(Some(Pending::DvmStart))
            }
            Request::Shutdown { force: true } => self.shut_down(),
            Request::Shutdown { force: false } => {
                self.require_no_jobs()?;
                self.shut_down()
            }

            // `Clients` has done all that these ask for.
            Request::Events { follow: false } | Request::Call(_) | Request::Job(_) => Ok(None),
        }
    }

    /// A front end submits its job again on each call, and the job is then found by its ticket.
    fn submit(&mut self, request: JobRequest, call: Call) -> CommandResult {
        let starts_with_writer = request.starts_with_writer();
        // The ledger forgets a ticket some time after its job's end. The call still names the job.
        let known = self.cx.ledger.jobs.with_ticket(request.ticket).or(call.job);
        let id = match known {
            Some(id) => id,
            None => self.add_job(request)?,
        };
        if starts_with_writer {
            return Ok(Some(Pending::Submit(id)));
        }

        if self.cx.ledger.jobs.get(id).is_some_and(|job| job.output.is_detached) {
            self.reply(Reply::Note(requests::detached_meanwhile(id)));
            return self.wait(id);
        }
        let is_admitted = self.jobs.with(self.cx, id, |job, _| job.admit_call(call));
        if is_admitted == Some(false) {
            return self.wait(id);
        }
        self.scheduler.tell_place_in_queue(self.cx, id);
        self.attach(id)
    }

    fn add_job(&mut self, request: JobRequest) -> Result<JobId, Outcome> {
        self.require_dvm_goes_on()?;
        let id = self.scheduler.submit(self.cx, request)?;
        self.jobs.add(self.cx, id);
        Ok(id)
    }

    /// Makes the client a detached job's output writer, unless the job needs none.
    fn attach_writer(&mut self, id: JobId) -> CommandResult {
        let has_client = self.jobs.output_client_of(id).is_some();
        if let Some(job) = self.cx.ledger.jobs.open(id) {
            if !job.output.is_detached || has_client {
                return Ok(None);
            }
            let keeps_bookmark = self.cx.settings.mode.writers_end_with_head();
            self.reply(Reply::Transcript {
                bookmark: keeps_bookmark.then(|| job.output.bookmark.clone()),
                transcript: job.request.transcript.clone(),
                umask: job.request.launch.umask,
                ends_dvm: self.cx.own_job() == Some(id),
            });
        }
        self.attach(id)
    }

    /// Makes the client the one that takes the job's output.
    fn attach(&mut self, id: JobId) -> CommandResult {
        self.show_job(id)?;
        self.jobs.with(self.cx, id, |job, cx| job.attach(cx, self.client));
        Ok(Some(Pending::Output(id)))
    }

    fn wait(&mut self, id: JobId) -> CommandResult {
        self.show_job(id)?;
        Ok(Some(Pending::Wait(id)))
    }

    /// Fails with the job's outcome if there is nothing more to wait for.
    fn show_job(&mut self, id: JobId) -> Result<(), Outcome> {
        let status = find_status(&self.cx.ledger, id).map_err(refuse)?;
        self.reply(Reply::Job(status.clone().into()));
        self.reply(Reply::TimeToReturn(time_to_return(self.cx.settings.policy.lease)));
        match self.cx.ledger.jobs.open(id) {
            Some(_) => Ok(()),
            None => Err(status.outcome()),
        }
    }

    fn kill(&mut self, id: JobId, signal: Signal) -> CommandResult {
        self.require_known(id)?;
        self.jobs.with(self.cx, id, |job, cx| job.kill(cx, signal));
        Ok(Some(Pending::Kill(id)))
    }

    fn signal(&mut self, id: JobId, signal: Signal, ticket: u64) -> CommandResult {
        // Only an ensemble's front end knows which jobs are its tasks.
        if self.cx.ledger.jobs.open(id).is_some_and(|job| job.kind().is_ensemble()) {
            return self.ask_list(id, ticket, ListQuestion::Signal(signal));
        }
        match self.jobs.with(self.cx, id, |job, cx| job.signal_for_ctl(cx, signal, ticket)) {
            Some(Ok(())) => Ok(None),
            Some(Err(cause)) => Err(refuse(cause)),
            None => Err(self.refuse_past_job(id)),
        }
    }

    /// Lets ranks go on that are held for a debugger.
    fn release(&mut self, id: JobId) -> CommandResult {
        if self.cx.ledger.jobs.get(id).is_none() {
            return Err(self.refuse_past_job(id));
        }
        release_job(self.cx, id);
        Ok(None)
    }

    /// Sends one page for each part, of all jobs or of `only` one.
    fn list_processes(&mut self, only: Option<JobId>) -> CommandResult {
        if let Some(id) = only {
            self.require_known(id)?;
        }
        let mut parts = Vec::new();
        for (id, job) in self.cx.ledger.jobs.unfinished() {
            if only.is_none_or(|only| only == id) {
                parts.extend(job.part_ids());
            }
        }
        for part in parts {
            let running = processes_of(&self.cx.ledger, part).filter(|process| process.is_running);
            self.reply(Reply::Processes(running.collect()));
        }
        Ok(None)
    }

    fn survey(&mut self, question: Question) -> CommandResult {
        if let Question::Stacks { job, .. } = question {
            self.require_open(job)?;
        }
        Ok(Some(Pending::Survey(Survey::new(self.client, question))))
    }

    fn ask_list(&mut self, id: JobId, ticket: u64, question: ListQuestion) -> CommandResult {
        self.require_open(id)?;
        if !self.cx.ledger.jobs[id].kind().is_task_list() {
            return Err(refuse(Refusal::NoList(id)));
        }
        let question = OpenQuestion::new(self.cx, self.client, id, ticket, question);
        if let Some(front_end) = self.jobs.output_client_of(id) {
            question.put_to(self.cx, front_end);
        }
        Ok(Some(Pending::ListAnswer(question)))
    }

    fn shut_down(&mut self) -> CommandResult {
        self.cx.end_dvm(EndCause::Stopped);
        Ok(Some(Pending::DvmEnd(Outcome::default())))
    }

    /// Fails unless the DVM has or remembers this job.
    fn require_known(&self, id: JobId) -> Result<(), Outcome> {
        find_status(&self.cx.ledger, id).map_err(refuse)?;
        Ok(())
    }

    fn require_open(&self, id: JobId) -> Result<(), Outcome> {
        match self.cx.ledger.jobs.open(id) {
            Some(_) => Ok(()),
            None => Err(self.refuse_past_job(id)),
        }
    }

    /// Says that the job has ended, or that there has been no such job.
    fn refuse_past_job(&self, id: JobId) -> Outcome {
        match find_status(&self.cx.ledger, id) {
            Ok(_) => refuse(Refusal::JobHasEnded(id)),
            Err(unknown) => refuse(unknown),
        }
    }

    fn require_no_jobs(&self) -> Result<(), Outcome> {
        match self.cx.ledger.jobs.all_open().count() {
            0 => Ok(()),
            jobs => Err(refuse(Refusal::DvmHasJobs { dvm: self.cx.settings.name.clone(), jobs })),
        }
    }

    fn require_dvm_goes_on(&self) -> Result<(), Outcome> {
        match self.cx.end_reason() {
            Some(reason) => Err(Outcome::failure(exit::FAILED, reason)),
            None => Ok(()),
        }
    }

    fn reply(&mut self, reply: Reply) {
        self.cx.reply(self.client, reply);
    }
}
