//! `--ranks-per-task`: each try of a task is a job of its own, which a thread follows.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use rlaunch_actors::daemon::environment::TASK;
use rlaunch_core::farm::Farm;
use rlaunch_core::output_client::time_to_return;
use rlaunch_os as os;
use rlaunch_wire::client::{JobControl, Outcome, Request};
use rlaunch_wire::exit;
use rlaunch_wire::job::{JobRequest, Signal};
use rlaunch_wire::results::Fetched;
use rlaunch_wire::tasks::{Task, TaskNeeds, TaskNumber};

use super::fetching::Fetching;
use super::results::Results;
use super::steering::Start;
use super::task_job::{JobNews, TaskJob};
use crate::connection::{Control, HeadConnection};
use crate::failure::{Failure, start_thread};
use crate::front_end::sink::Waker;
use crate::reach::{GREETING_WAIT, Obstacle};

/// A thread waits once this much news is unread, and its job's output then waits on the hosts.
const NEWS_IN_TRANSIT: usize = 64;
/// The least time between two calls to a DVM that cannot be reached. Each may be a login.
const CALL_PERIOD: Duration = Duration::from_millis(400);

pub(super) struct Ensemble {
    dvm: String,
    /// Each task's job, but for its arguments.
    template: JobRequest,
    /// How many jobs the hosts have slots for.
    room: usize,
    /// The line of each task's job.
    running: BTreeMap<TaskNumber, Control>,
    /// Under `--fetch`: for each directory that jobs run in, the tasks that may be writing there.
    writers: BTreeMap<u64, BTreeSet<TaskNumber>>,
    /// The tries that have begun since this was last emptied.
    pub starts: Vec<Start>,
    outage: Option<Outage>,
    has_warned: bool,
    is_stopping: bool,
    sender: SyncSender<(TaskNumber, JobNews)>,
    news: Receiver<(TaskNumber, JobNews)>,
    waker: Waker,
}

/// The DVM cannot be reached, and this task waits to be submitted.
struct Outage {
    task: Task,
    needs: TaskNeeds,
    began: Instant,
    last_call: Instant,
}

impl Ensemble {
    pub fn new(dvm: String, template: JobRequest, waker: Waker) -> Self {
        let (sender, news) = mpsc::sync_channel(NEWS_IN_TRANSIT);
        Self {
            dvm,
            template,
            room: 0,
            running: BTreeMap::new(),
            writers: BTreeMap::new(),
            starts: Vec::new(),
            outage: None,
            has_warned: false,
            is_stopping: false,
            sender,
            news,
            waker,
        }
    }

    pub fn set_slots(&mut self, slots: u64) {
        let jobs = (slots / u64::from(self.ranks_per_task())) as usize;
        // With too few slots one job is still submitted, and the head decides what becomes of it.
        self.room = if slots == 0 { 0 } else { jobs.max(1) };
    }

    /// Takes all the news that its jobs have sent.
    pub fn advance(
        &mut self,
        farm: &mut Farm,
        results: &mut Results,
        fetching: &mut Option<Fetching>,
    ) -> io::Result<()> {
        while let Ok((task, news)) = self.news.try_recv() {
            self.handle(task, news, farm, results, fetching)?;
        }
        Ok(())
    }

    /// Submits jobs as long as there is room and the farm has tasks.
    pub fn submit_jobs(&mut self, farm: &mut Farm) -> Result<(), Failure> {
        while !self.is_stopping && self.running.len() < self.room {
            let outage_began = match &self.outage {
                Some(outage) if outage.last_call.elapsed() < CALL_PERIOD => break,
                outage => outage.as_ref().map(|outage| outage.began),
            };
            let waiting = self.outage.take().map(|outage| (outage.task, outage.needs));
            let Some((task, needs)) = waiting.or_else(|| farm.lend(os::now())) else { break };
            let request = Request::Submit(self.job_for(&task, needs).into());
            match HeadConnection::try_open(&self.dvm, &request, GREETING_WAIT) {
                Ok(connection) => self.follow(task.number, connection)?,
                Err(obstacle) => {
                    let last_call = Instant::now();
                    let began = outage_began.unwrap_or(last_call);
                    self.outage = Some(Outage { task, needs, began, last_call });
                    self.bear(obstacle, began.elapsed())?;
                }
            }
        }
        Ok(())
    }

    pub fn stop(&mut self) {
        self.is_stopping = true;
        for control in self.running.values() {
            let outcome = Outcome { exit_code: exit::FAILED, message: None };
            control.send_for_good(JobControl::Stop { signal: Signal::TERM, outcome });
        }
    }

    pub fn ranks_per_task(&self) -> u32 {
        self.template.layout.demands[0].ranks.unwrap_or(1)
    }

    /// Ends one task's job, which then fails as if the signal had killed it.
    pub fn kill(&self, task: TaskNumber, signal: Signal) {
        if let Some(control) = self.running.get(&task) {
            let outcome = Outcome { exit_code: exit::by_signal(signal), message: None };
            control.send_for_good(JobControl::Stop { signal, outcome });
        }
    }

    /// Passes the signal on to all its jobs' ranks.
    pub fn signal(&self, signal: Signal) {
        for control in self.running.values() {
            control.send_signal(signal);
        }
    }

    /// Stops the jobs and waits for their ends, so that a resume finds none of them running.
    pub fn await_jobs(
        &mut self,
        farm: &mut Farm,
        results: &mut Results,
        fetching: &mut Option<Fetching>,
    ) -> io::Result<()> {
        self.stop();
        while !self.running.is_empty()
            && let Ok((task, news)) = self.news.recv()
        {
            self.handle(task, news, farm, results, fetching)?;
        }
        Ok(())
    }

    fn follow(&mut self, task: TaskNumber, connection: HeadConnection) -> Result<(), Failure> {
        self.running.insert(task, connection.control());
        let job = TaskJob::new(task, self.sender.clone(), self.waker.clone());
        start_thread(move || job.follow(connection))
    }

    /// The daemon on this host may be being replaced, or may lack a lease for a while. If the DVM has
    /// ended, the list's own line is about to say so, and the task stays unfinished.
    fn bear(&mut self, obstacle: Obstacle, outage: Duration) -> Result<(), Failure> {
        let failure = match obstacle {
            Obstacle::Absent(failure) | Obstacle::Failure(failure) => failure,
            Obstacle::Refused(refusal) => refusal.into(),
            Obstacle::Silence | Obstacle::OtherRelease => return Ok(()),
        };
        // By then the list's own line has given up too, unless that alone still works.
        if outage >= time_to_return(Duration::MAX) {
            return Err(failure);
        }
        if outage >= GREETING_WAIT && !std::mem::replace(&mut self.has_warned, true) {
            log::warn!("cannot start the next task yet: {}", failure.into_message());
        }
        Ok(())
    }

    fn job_for(&self, task: &Task, needs: TaskNeeds) -> JobRequest {
        let mut job = JobRequest {
            ticket: os::random_seed(),
            timeout: needs.timeout,
            ..self.template.clone()
        };
        let program = &mut job.launch.programs[0];
        program.argv.truncate(1);
        program.argv.extend_from_slice(&task.arguments);
        program.env.push((TASK.into(), task.number.to_string().into()));
        job
    }

    fn handle(
        &mut self,
        task: TaskNumber,
        news: JobNews,
        farm: &mut Farm,
        results: &mut Results,
        fetching: &mut Option<Fetching>,
    ) -> io::Result<()> {
        match news {
            JobNews::Began { first_host, job } => {
                self.starts.push(Start::now(task, first_host.clone(), job));
                // An earlier attempt of the job was interrupted.
                if let Some(fetching) = fetching {
                    fetching.discard_try(task)?;
                }
                results.begin_try(task, &first_host)?
            }
            JobNews::Fetched { part, host, mut fetched, stored } => {
                // A job sends what its neighbours in the directory have written, too.
                if let Fetched::Round(round) = &mut *fetched {
                    let writers = self.writers.entry(round.place).or_default();
                    writers.insert(task);
                    round.writers = Vec::from_iter(writers.iter().copied());
                }
                if let Some(fetching) = fetching {
                    fetching.receive(part, &host, &fetched)?;
                }
                if let Some(stored) = stored {
                    let _ = stored.send(());
                }
            }
            JobNews::Output { stream, bytes } => results.append(task, stream, &bytes)?,
            JobNews::Leftovers(notice) => farm.tell_of_leftovers(task, notice.hosts, notice.news),
            JobNews::DvmEnds => self.is_stopping = true,
            JobNews::Ended { first_host, end } => {
                self.writers.retain(|_, writers| {
                    writers.remove(&task);
                    !writers.is_empty()
                });
                // A job that was stopped has not failed by itself, and stays unfinished.
                let counts = end.is_success() || !self.is_stopping;
                if self.running.remove(&task).is_some() && counts {
                    farm.settle(task, first_host, end);
                }
            }
        }
        Ok(())
    }
}
