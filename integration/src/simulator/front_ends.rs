//! The users and the output writers: they submit jobs, read output at their own pace, drain and add hosts,
//! and call again when a head dies.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use rlaunch_core::head::{ClientId, HeadInput};
use rlaunch_core::output_client::{ControlReplay, Written, front_end_outcome};
use rlaunch_core::stdin::{Lookup, ReplayBuffer};
use rlaunch_wire::client::{Bookmark, JobControl, JobStatus, Outcome, Reply, Request};
use rlaunch_wire::job::{JobKind, JobRequest, Launch, Program, Signal, Stdin, TaskMode};
use rlaunch_wire::layout::{Demand, HostCount, HostSlots, Layout, MapBy};
use rlaunch_wire::output::OutputItem;
use rlaunch_wire::{JobId, PartId};

use super::lines::Route;
use super::ranks::numbered;
use super::replicas::Writer;
use super::scenario::{JobPlan, name_of};
use super::tasks::TaskRun;
use super::{Event, Pid, World, checks, preload};

const STDIN_CHUNK_BYTES: usize = 4 << 10;
/// Several times the longest that a healthy rank is quiet.
const HANG_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) const KILL_GRACE: Duration = Duration::from_secs(3);

pub(super) type FrontEndId = usize;

#[derive(Default)]
pub(super) struct FrontEnds {
    all: Vec<FrontEnd>,
    /// Whose call each [`ClientId`] is.
    calls: Vec<FrontEndId>,
    /// By ticket.
    pub plans: Vec<JobPlan>,
}

struct FrontEnd {
    request: Request,
    /// Until it has its answer, gives up or dies.
    is_running: bool,
    /// Its call to the head's own socket.
    call: Option<ClientId>,
    head: Pid,
    /// For an output writer under one of several heads.
    writer: Option<Writer>,
    /// The last that it has heard of its job.
    status: Option<JobStatus>,
    /// What the head has sent and it has not heard.
    socket: VecDeque<Reply>,
    unread: Vec<(PartId, u64, OutputItem)>,
    replay: ControlReplay,
    written: Written,
    stdin: ReplayBuffer,
    signals: u32,
    /// For a task list, for as long as its front end is running.
    tasks: Option<TaskRun>,
}

impl FrontEnd {
    fn is_output_writer(&self) -> bool {
        matches!(self.request, Request::Record(_))
    }

    fn job(&self) -> Option<JobId> {
        self.status.as_ref().map(|status| status.id)
    }
}

impl FrontEnds {
    pub fn is_running(&self, id: FrontEndId) -> bool {
        self.all[id].is_running
    }

    /// Whether the front end that has submitted this list is running.
    pub fn is_list_running(&self, ticket: usize) -> bool {
        let mut runs = self.all.iter().filter_map(|front_end| front_end.tasks.as_ref());
        runs.any(|run| run.ticket() == ticket)
    }

    pub fn job_of(&self, id: FrontEndId) -> Option<JobId> {
        self.all[id].job()
    }

    /// What it says on each new line.
    pub fn opening_requests(&self, id: FrontEndId) -> Vec<Request> {
        let front_end = &self.all[id];
        let again = front_end.replay.again().map(Request::Job);
        [front_end.request.clone()].into_iter().chain(again).collect()
    }

    pub fn clear_socket(&mut self, id: FrontEndId) {
        self.all[id].socket.clear();
    }
}

impl World {
    pub(super) fn request(&mut self, request: Request) {
        self.ask(self.leader, request);
    }

    fn ask(&mut self, head: Pid, request: Request) {
        let id = self.add_front_end(head, request);
        self.call(id);
    }

    fn add_front_end(&mut self, head: Pid, request: Request) -> FrontEndId {
        let (socket, unread, replay, written) = Default::default();
        let front_end = FrontEnd {
            request,
            is_running: true,
            call: None,
            head,
            writer: None,
            status: None,
            socket,
            unread,
            replay,
            written,
            stdin: ReplayBuffer::default(),
            signals: 0,
            tasks: None,
        };
        self.front_ends.all.push(front_end);
        self.front_ends.all.len() - 1
    }

    fn call(&mut self, id: FrontEndId) {
        let client = ClientId(self.front_ends.calls.len() as u64);
        self.front_ends.calls.push(id);
        let front_end = &mut self.front_ends.all[id];
        front_end.call = Some(client);
        front_end.socket.clear();
        let head = front_end.head;
        for request in self.front_ends.opening_requests(id) {
            self.tell_head(head, HeadInput::Client(client, request));
        }
    }

    pub(super) fn reconnect_front_ends(&mut self) {
        for id in 0..self.front_ends.all.len() {
            let is_replicated = self.is_replicated();
            let front_end = &mut self.front_ends.all[id];
            let follows = front_end.is_running && front_end.call.is_some();
            if follows && !(is_replicated && front_end.is_output_writer()) {
                front_end.head = self.leader;
                self.call(id);
            }
        }
    }

    /// Whatever they have read and not written is lost.
    pub(super) fn end_writers_of(&mut self, head: Pid) {
        for front_end in self.front_ends.all.iter_mut().filter(|it| it.head == head) {
            if front_end.is_output_writer() {
                front_end.is_running = false;
                front_end.unread.clear();
            }
        }
    }

    pub(super) fn submit(&mut self, plan: JobPlan) {
        let ticket = self.front_ends.plans.len() as u64;
        let launch = Launch {
            // The program's name tells its ranks whose plan to follow.
            programs: vec![Program { argv: vec![ticket.to_string().into()], ..Program::default() }],
            stdin: if plan.stdin_chunks > 0 && !plan.detached { Stdin::All } else { Stdin::None },
            env: vec![("BALLAST".into(), "x".repeat(plan.env_bytes).into())],
            kill_grace: KILL_GRACE,
            hang_timeout: (plan.hangs && !plan.watches_silence).then_some(HANG_TIMEOUT),
            silence_timeout: (plan.hangs && plan.watches_silence).then_some(HANG_TIMEOUT),
            needs: preload::needs(&plan),
            origin: name_of(0),
            kind: if plan.tasks.is_some() {
                JobKind::Tasks(TaskMode::Executors)
            } else {
                JobKind::default()
            },
            ..Launch::default()
        };
        let hosts = plan.hosts.iter().map(|&machine| HostSlots::all_of(name_of(machine))).collect();
        let ranks = match plan.tasks {
            Some(tasks) => tasks.at_once,
            None => plan.min_hosts.is_none().then_some(plan.ranks),
        };
        let demands = vec![Demand { ranks, hosts, turns: Vec::new() }];
        let map_by =
            if plan.hosts.is_empty() && self.rng.bool() { MapBy::Slot } else { MapBy::Node };
        let host_count = plan.min_hosts.map(|min| HostCount { min, max: plan.ranks });
        let ranks_per_host = host_count.map(|_| 1).or(plan.tasks.and_then(|it| it.per_host));
        let layout = Layout {
            demands,
            map_by,
            spares: plan.spares,
            host_count,
            ranks_per_host,
            tasks: plan.tasks.map(|tasks| tasks.layout()).unwrap_or_default(),
            ..Layout::default()
        };
        let JobPlan { recovery, detached, front_end_dies, timeout, tasks, route, .. } = plan;
        self.front_ends.plans.push(plan);
        let job = JobRequest {
            ticket,
            launch,
            layout,
            recovery,
            detached,
            timeout,
            ..JobRequest::default()
        };
        let id = self.add_front_end(self.leader, Request::Submit(job.into()));
        if let Some(tasks) = tasks {
            let run =
                TaskRun::new(ticket as usize, tasks, self.scenario.seed, &mut self.task_truth);
            self.front_ends.all[id].tasks = Some(run);
        }
        if route == Route::Direct {
            self.call(id);
        } else {
            self.start_dialing(id, route);
        }
        if let Some(millis) = front_end_dies {
            let delay = self.up_to(millis);
            self.schedule(delay, Event::FrontEndDies(id));
        }
    }

    pub(super) fn start_output_writer(&mut self, head: Pid, job: JobId) {
        self.ask(head, Request::Record(job));
    }

    pub(super) fn kill_front_end(&mut self, id: FrontEndId) {
        let front_end = &mut self.front_ends.all[id];
        if !front_end.is_running {
            return;
        }
        front_end.unread.clear();
        let head = front_end.head;
        if let Some(client) = front_end.call {
            self.tell_head(head, HeadInput::ClientGone(client));
        }
        self.exit_front_end(id);
    }

    fn exit_front_end(&mut self, id: FrontEndId) {
        self.front_ends.all[id].is_running = false;
        if self.lines.is_remote(id) {
            self.close_lines_of(id);
        }
        if let Some(run) = self.front_ends.all[id].tasks.take() {
            self.front_ends.all[id].unread.clear();
            self.interrupt_list(&run, self.front_ends.job_of(id));
        }
    }

    /// It has been out of touch for too long, and exits with a failure.
    pub(super) fn give_up_on_job(&mut self, id: FrontEndId) {
        self.check_loss_of_front_end(id);
        self.exit_front_end(id);
        self.read_output(id);
    }

    pub(super) fn all_answered(&self) -> bool {
        self.front_ends.all.iter().all(|front_end| !front_end.is_running) && self.all_jobs_ended()
    }

    fn control(
        &mut self,
        id: FrontEndId,
        choose: impl FnOnce(&mut FrontEnd) -> Option<JobControl>,
    ) {
        let front_end = &mut self.front_ends.all[id];
        let Some(control) = choose(front_end).filter(|_| front_end.is_running) else { return };
        let head = front_end.head;
        match front_end.call {
            Some(client) => self.tell_head(head, HeadInput::Client(client, Request::Job(control))),
            None => self.send_on_line(id, Request::Job(control)),
        }
    }

    pub(super) fn send_reply(&mut self, client: ClientId, reply: Reply) {
        let id = self.front_ends.calls[client.0 as usize];
        let front_end = &self.front_ends.all[id];
        if !front_end.is_running || front_end.call == Some(client) {
            self.queue_reply(id, reply);
        }
    }

    pub(super) fn queue_reply(&mut self, id: FrontEndId, reply: Reply) {
        let socket = &mut self.front_ends.all[id].socket;
        socket.push_back(reply);
        if socket.len() == 1 {
            let delay = self.up_to(5);
            self.schedule(delay, Event::Hear(id));
        }
    }

    pub(super) fn hear(&mut self, id: FrontEndId) {
        while self.front_ends.all[id].is_running
            && let Some(reply) = self.front_ends.all[id].socket.pop_front()
        {
            self.receive_reply(id, reply);
        }
    }

    fn plan_for(&self, id: FrontEndId) -> &JobPlan {
        &self.front_ends.plans[self.truth.ticket_of(self.front_ends.job_of(id).unwrap())]
    }

    fn receive_reply(&mut self, id: FrontEndId, reply: Reply) {
        let front_end = &mut self.front_ends.all[id];
        match reply {
            Reply::Job(status) => {
                assert!(
                    front_end.job().is_none_or(|job| job == status.id),
                    "one status: a job was taken twice"
                );
                front_end.status = Some(*status.clone());
                let is_output_writer = front_end.is_output_writer();
                self.truth.observe_job(&status);
                self.control(id, |_| {
                    (is_output_writer && status.exit_code.is_some()).then_some(JobControl::Recorded)
                });
            }
            Reply::Output { part, number, item } => {
                front_end.unread.push((part, number, item));
                checks::unread_output_is_bounded(
                    &front_end.unread,
                    self.journal.epoch + self.replicas.epoch + self.lines.calls_of(id),
                );
                if front_end.unread.len() == 1 {
                    let delay = self.up_to(self.plan_for(id).reader_pace);
                    self.schedule(delay, Event::Read(id));
                }
            }
            Reply::OutputEnds(part) => self.control(id, |_| Some(JobControl::OutputReceived(part))),
            Reply::List(news) => {
                self.read_output(id);
                self.front_ends.all[id].tasks.as_mut().unwrap().handle_news(news);
                self.read_output(id);
            }
            Reply::Transcript { bookmark: Some(bookmark), .. } => {
                front_end.written = Written::up_to(bookmark.chunks.clone());
                front_end.writer.get_or_insert_default().bookmark = bookmark;
            }
            Reply::StdinWanted(number) => {
                assert!(!front_end.is_output_writer(), "stdin: an output writer is asked for it");
                let is_the_end = number == self.plan_for(id).stdin_chunks;
                let read =
                    if is_the_end { Bytes::new() } else { numbered(number, STDIN_CHUNK_BYTES) };
                self.control(id, |FrontEnd { stdin, .. }| match stdin.look_up(number) {
                    Lookup::Kept(chunk) => Some(JobControl::Stdin(chunk)),
                    Lookup::Unread => Some(JobControl::Stdin(stdin.push(read))),
                    Lookup::Dropped => panic!("stdin: the little that was read is not kept"),
                });
            }
            Reply::Done(outcome) => self.conclude(id, outcome),
            _ => {}
        }
    }

    fn conclude(&mut self, id: FrontEndId, outcome: Outcome) {
        self.read_output(id);
        if self.front_ends.all[id].tasks.is_some() {
            return self.conclude_list(id, &outcome);
        }
        self.exit_front_end(id);
        let front_end = &mut self.front_ends.all[id];
        let Some(status) = front_end.status.take() else { return };
        let job = status.id;
        match &front_end.request {
            Request::Record(_) => {
                let writer = front_end.writer.take().unwrap_or_default();
                for (part, chunk) in self.take_files(job, writer) {
                    let plan = &self.front_ends.plans[self.truth.ticket_of(job)];
                    self.truth.observe_output(part, &chunk, plan);
                }
                self.check_outcome(job, &outcome);
            }
            Request::Submit(request) if !request.detached => {
                let outcome = front_end_outcome(&status, outcome);
                if outcome.exit_code == 0 {
                    self.check_front_end_has_all(job);
                    self.summary.jobs_kept += u32::from(self.lines.calls_of(id) > 1);
                }
                if status.detached {
                    self.check_loss_of_front_end(id);
                } else {
                    self.check_outcome(job, &outcome);
                }
            }
            _ => {}
        }
    }

    fn conclude_list(&mut self, id: FrontEndId, outcome: &Outcome) {
        if outcome.message.as_ref().is_some_and(|text| text.contains("its front end is gone")) {
            self.check_loss_of_front_end(id);
        } else if let Some(run) = self.front_ends.all[id].tasks.take() {
            self.check_list_outcome(&run, outcome);
        }
        self.exit_front_end(id);
    }

    /// Signals are sent from here so that they fall anywhere in the run. The last read sends any
    /// that are still owed.
    pub(super) fn read_output(&mut self, id: FrontEndId) {
        if let Some(writer) = self.front_ends.all[id].writer.take() {
            return self.save_output(id, writer);
        } else if self.front_ends.all[id].tasks.is_some() {
            return self.read_tasks(id);
        }
        for (part, number, item) in std::mem::take(&mut self.front_ends.all[id].unread) {
            let plan = &self.front_ends.plans[self.truth.ticket_of(part.job())];
            let is_new = self.front_ends.all[id].written.admit(part, number);
            if is_new && let Some(chunk) = self.truth.files.sift(part, item) {
                let lines = self.truth.observe_output(part, &chunk, plan);
                let due = (u64::from(plan.signals) * lines / plan.lines) as u32;
                while self.front_ends.all[id].signals < due {
                    self.control(id, |front_end| {
                        front_end.signals += 1;
                        Some(front_end.replay.signal(Signal(front_end.signals as u8)))
                    });
                }
            }
        }
        self.control(id, |front_end| front_end.written.news());
    }

    fn read_tasks(&mut self, id: FrontEndId) {
        let FrontEnd { tasks: Some(tasks), unread, written, .. } = &mut self.front_ends.all[id]
        else {
            return;
        };
        for (part, _, item) in
            unread.drain(..).filter(|&(part, number, _)| written.admit(part, number))
        {
            tasks.handle_output(part, item, &mut self.task_truth);
        }
        let mut controls = tasks.advance(self.now, &mut self.task_truth);
        controls.extend(written.news());
        if let Some(alarm) = tasks.new_alarm(self.now) {
            self.schedule(alarm - self.now, Event::Read(id));
        }
        for control in controls {
            self.control(id, |front_end| match control {
                JobControl::Finish(_) => Some(front_end.replay.for_good(control)),
                _ => Some(control),
            });
        }
    }

    fn save_output(&mut self, id: FrontEndId, mut writer: Writer) {
        for (part, number, item) in std::mem::take(&mut self.front_ends.all[id].unread) {
            let is_new = self.front_ends.all[id].written.admit(part, number);
            if is_new && let Some(chunk) = self.truth.files.sift(part, item) {
                self.write_file(&mut writer, part, chunk);
            }
        }
        let chunks = self.front_ends.all[id].written.take_untold();
        let news = Bookmark { chunks, ..writer.bookmark.clone() };
        self.control(id, |_| (!news.chunks.is_empty()).then_some(JobControl::OutputSaved(news)));
        self.front_ends.all[id].writer = Some(writer);
    }
}
