//! `--ranks-per-task`: each try of a task is a job of its own, which a thread follows.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc::{self, Receiver, SyncSender};

use rlaunch_actors::daemon::environment::TASK;
use rlaunch_core::farm::Farm;
use rlaunch_os as os;
use rlaunch_wire::client::{JobControl, Outcome, Request};
use rlaunch_wire::exit;
use rlaunch_wire::job::{JobRequest, Signal};
use rlaunch_wire::tasks::{Task, TaskNeeds, TaskNumber};

use super::results::Results;
use super::steering::Start;
use super::task_job::{JobNews, TaskJob};
use crate::connection::{Control, HeadConnection};
use crate::failure::{Failure, start_thread};
use crate::front_end::sink::Waker;
use crate::reach::{self, GREETING_WAIT, Obstacle};

/// A thread waits once this much news is unread, and its job's output then waits on the hosts.
const NEWS_IN_TRANSIT: usize = 64;

pub(super) struct Ensemble {
    dvm: String,
    /// Each task's job, but for its arguments.
    template: JobRequest,
    /// The list's own line to the DVM.
    list_control: Control,
    /// How many jobs the hosts have slots for.
    room: usize,
    /// The line of each task's job.
    running: BTreeMap<TaskNumber, Control>,
    /// The tries that have begun since this was last emptied.
    pub starts: Vec<Start>,
    is_stopping: bool,
    sender: SyncSender<(TaskNumber, JobNews)>,
    news: Receiver<(TaskNumber, JobNews)>,
    waker: Waker,
}

impl Ensemble {
    pub fn new(dvm: String, template: JobRequest, list_control: Control, waker: Waker) -> Self {
        let (sender, news) = mpsc::sync_channel(NEWS_IN_TRANSIT);
        Self {
            dvm,
            template,
            list_control,
            room: 0,
            running: BTreeMap::new(),
            starts: Vec::new(),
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
    pub fn advance(&mut self, farm: &mut Farm, results: &mut Results) -> io::Result<()> {
        while let Ok((task, news)) = self.news.try_recv() {
            self.handle(task, news, farm, results)?;
        }
        Ok(())
    }

    /// Submits jobs as long as there is room and the farm has tasks.
    pub fn submit_jobs(&mut self, farm: &mut Farm) -> Result<(), Failure> {
        while !self.is_stopping
            && self.running.len() < self.room
            && let Some((task, needs)) = farm.lend(os::now())
        {
            self.submit(&task, needs)?;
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
    pub fn await_jobs(&mut self, farm: &mut Farm, results: &mut Results) -> io::Result<()> {
        self.stop();
        while !self.running.is_empty()
            && let Ok((task, news)) = self.news.recv()
        {
            self.handle(task, news, farm, results)?;
        }
        Ok(())
    }

    fn submit(&mut self, task: &Task, needs: TaskNeeds) -> Result<(), Failure> {
        let number = task.number;
        let request = Request::Submit(self.job_for(task, needs).into());
        let connection = match HeadConnection::open(Some(&self.dvm), &request) {
            Ok(connection) => connection,
            // The list's own line is about to say why, and this task stays unfinished.
            Err(_) if self.has_dvm_ended() => {
                self.is_stopping = true;
                return Ok(());
            }
            Err(failure) => return Err(failure),
        };
        self.running.insert(number, connection.control());

        let job = TaskJob::new(number, self.sender.clone(), self.waker.clone());
        start_thread(move || job.follow(connection))
    }

    /// On another host, a DVM is also absent while the daemon there is being replaced.
    fn has_dvm_ended(&self) -> bool {
        self.list_control.is_direct()
            && matches!(reach::dial(&self.dvm, GREETING_WAIT, None), Err(Obstacle::Absent(_)))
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
    ) -> io::Result<()> {
        match news {
            JobNews::Began { first_host, job } => {
                self.starts.push(Start::now(task, first_host.clone(), job));
                results.begin_try(task, &first_host)?
            }
            JobNews::Output { stream, bytes } => results.append(task, stream, &bytes)?,
            JobNews::Leftovers(notice) => farm.tell_of_leftovers(task, notice.hosts, notice.news),
            JobNews::Ended { first_host, end } => {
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
