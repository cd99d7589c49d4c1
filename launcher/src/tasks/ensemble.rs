//! `--ranks-per-task`: each try of a task is a job of its own, which a thread follows.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Instant, SystemTime};

use bytes::Bytes;
use rlaunch_actors::daemon::environment::TASK;
use rlaunch_actors::os;
use rlaunch_core::farm::{Farm, Try};
use rlaunch_core::output_client::Written;
use rlaunch_wire::client::{JobControl, JobStatus, Outcome, Reply, Request};
use rlaunch_wire::job::{JobRequest, Signal};
use rlaunch_wire::leftovers::LeftoverNotice;
use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::TaskEnd;

use super::spools::Spools;
use crate::connection::{Control, HeadConnection};
use crate::failure::{Failure, format_message, start_thread};
use crate::front_end::sink::Waker;
use crate::transcript::left_files;
use crate::verbosity;

pub(super) struct Ensemble {
    dvm: String,
    template: JobRequest,
    /// How many jobs the hosts have slots for.
    room: usize,
    running: BTreeMap<u32, (Try, Control)>,
    is_stopping: bool,
    sender: SyncSender<(u32, JobNews)>,
    news: Receiver<(u32, JobNews)>,
    waker: Waker,
}

enum JobNews {
    Output(Stream, Bytes),
    Leftovers(LeftoverNotice),
    Restarted,
    /// With rank 0's host.
    Ended(String, TaskEnd),
}

impl Ensemble {
    pub fn new(dvm: String, template: JobRequest, waker: Waker) -> Self {
        let (sender, news) = mpsc::sync_channel(64);
        Self {
            dvm,
            template,
            room: 0,
            running: BTreeMap::new(),
            is_stopping: false,
            sender,
            news,
            waker,
        }
    }

    pub fn set_slots(&mut self, slots: u64) {
        let ranks = self.template.layout.demands[0].ranks.unwrap_or(1);
        self.room = slots.min(1).max(slots / u64::from(ranks)) as usize;
    }

    pub fn advance(&mut self, farm: &mut Farm, spools: &mut Spools) -> io::Result<()> {
        while let Ok(news) = self.news.try_recv() {
            self.handle(news, farm, spools)?;
        }
        Ok(())
    }

    /// Returns false once there is no room, or no task.
    pub fn submit_next(&mut self, farm: &mut Farm) -> Result<bool, Failure> {
        let has_room = !self.is_stopping && self.running.len() < self.room;
        let Some(next) = has_room.then(|| farm.lend()).flatten() else { return Ok(false) };
        let (mut job, number) =
            (JobRequest { ticket: os::random_seed(), ..self.template.clone() }, next.task.number);
        let program = &mut job.launch.programs[0];
        program.argv.splice(1.., next.task.arguments.iter().cloned());
        program.env.push((TASK.into(), number.to_string().into()));
        let connection = HeadConnection::open(Some(&self.dvm), &Request::Submit(job.into()))?;
        self.running.insert(number, (next, connection.control()));
        let (sender, waker) = (self.sender.clone(), self.waker.clone());
        start_thread(move || {
            follow(connection, |news| sender.send((number, news)).ok().and(waker.wake()))
        })?;
        Ok(true)
    }

    pub fn stop(&mut self) {
        self.is_stopping = true;
        let stop = JobControl::Stop(Signal::TERM, Failure::silent(rlaunch_wire::exit::FAILED).0);
        self.running
            .values()
            .for_each(|(_, control)| control.say(|replay| replay.for_good(stop.clone())));
    }

    /// So that a resume finds none of them running.
    pub fn await_jobs(&mut self, farm: &mut Farm, spools: &mut Spools) -> io::Result<()> {
        self.stop();
        while !self.running.is_empty()
            && let Ok(news) = self.news.recv()
        {
            self.handle(news, farm, spools)?;
        }
        Ok(())
    }

    fn handle(
        &mut self,
        (task, news): (u32, JobNews),
        farm: &mut Farm,
        spools: &mut Spools,
    ) -> io::Result<()> {
        match news {
            JobNews::Output(stream, bytes) => spools.append(task, stream, &bytes)?,
            JobNews::Leftovers(notice) => farm.tell_of_leftovers(task, notice.hosts, notice.news),
            JobNews::Restarted => spools.void(task),
            JobNews::Ended(host, end) => {
                let ended =
                    self.running.remove(&task).filter(|_| !self.is_stopping || end.exit_code == 0);
                ended.into_iter().for_each(|(ended, _)| farm.settle(ended, host.clone(), end));
            }
        }
        Ok(())
    }
}

fn follow(mut connection: HeadConnection, tell: impl Fn(JobNews) -> Option<()>) -> Option<()> {
    let (mut written, control) = (Written::default(), connection.control());
    let (mut status, mut began) = (None::<JobStatus>, (SystemTime::now(), Instant::now()));
    loop {
        match connection.receive().unwrap_or_else(|Failure(outcome)| Reply::Done(outcome)) {
            Reply::Output(part, number, chunk) => {
                if written.admit(part, number) {
                    tell(JobNews::Output(chunk.stream, chunk.bytes))?;
                }
                control.say(|_| written.news());
            }
            Reply::Note(note) if !verbosity::is_quiet() => {
                tell(JobNews::Output(Stream::Stderr, format_message(&note).into()))?;
            }
            Reply::Leftovers(notice) => tell(JobNews::Leftovers(notice))?,
            Reply::Job(new) => {
                let last_attempt = status.as_ref().and_then(|old| old.attempt);
                if new.attempt > last_attempt {
                    began = (SystemTime::now(), Instant::now());
                    if last_attempt.is_some() {
                        tell(JobNews::Restarted)?;
                    }
                }
                status = Some(*new);
            }
            Reply::Done(Outcome { exit_code, message }) => {
                if let Some(places) = status.as_ref().and_then(left_files::render) {
                    tell(JobNews::Output(Stream::Stderr, format_message(&places).into()))?;
                }
                let (cause, host) = status.map(|it| (it.cause, it.first_host)).unwrap_or_default();
                if let Some(why) = cause.map(|cause| cause.message).or(message) {
                    tell(JobNews::Output(Stream::Stderr, format_message(&why).into()))?;
                }
                let end = TaskEnd { exit_code, started: began.0, time: began.1.elapsed() };
                return tell(JobNews::Ended(host.unwrap_or_default(), end));
            }
            _ => {}
        }
    }
}
