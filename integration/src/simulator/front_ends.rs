//! The users: they submit jobs, read output at their own pace, and drain and add hosts.

use std::collections::BTreeMap;

use bytes::Bytes;
use rlaunch_core::head::{ClientId, Input};
use rlaunch_wire::Rank;
use rlaunch_wire::client::{JobControl, Reply, Request};
use rlaunch_wire::job::{Demand, JobRequest, Launch, Layout, MapBy, Program, Signal, Stdin};

use super::ranks::{number_of, numbered};
use super::scenario::{JobPlan, name_of};
use super::{Event, World, checks};

const STDIN_CHUNK_BYTES: usize = 128 << 10;

#[derive(Default)]
pub(super) struct FrontEnd {
    pub plan: Option<JobPlan>,
    pub is_waiting: bool,
    pub lines: BTreeMap<Rank, u64>,
    unread_chunks: u32,
    unread_bytes: usize,
    stdin_chunks: u64,
    signals: u32,
}

impl World {
    pub(super) fn request(&mut self, request: Request, plan: Option<JobPlan>) {
        let client = ClientId(self.clients_seen);
        self.clients_seen += 1;
        let is_waiting = !matches!(request, Request::Events { .. });
        self.front_ends.insert(client, FrontEnd { plan, is_waiting, ..FrontEnd::default() });
        self.tell_head(Input::Client(client, request));
    }

    pub(super) fn submit(&mut self, plan: JobPlan) {
        let launch = Launch {
            // The program's name tells its ranks whose plan to follow.
            programs: vec![Program {
                argv: vec![self.clients_seen.to_string().into()],
                ..Program::default()
            }],
            stdin: if plan.stdin_chunks > 0 { Stdin::All } else { Stdin::None },
            kill_grace: std::time::Duration::from_secs(3),
            ..Launch::default()
        };
        let hosts = plan.hosts.iter().map(|&machine| (name_of(machine), None)).collect();
        let demands = vec![Demand { ranks: Some(plan.ranks), hosts }];
        let map_by =
            if plan.hosts.is_empty() && self.rng.bool() { MapBy::Slot } else { MapBy::Node };
        let layout = Layout { demands, map_by, ..Layout::default() };
        self.request(
            Request::Submit(JobRequest { launch, layout, timeout: None }.into()),
            Some(plan),
        );
    }

    pub(super) fn plan_of(&self, launch: &Launch) -> JobPlan {
        let client = ClientId(launch.programs[0].argv[0].to_str().unwrap().parse().unwrap());
        JobPlan { hosts: Vec::new(), ..*self.front_ends[&client].plan.as_ref().unwrap() }
    }

    pub(super) fn all_answered(&self) -> bool {
        self.front_ends.values().all(|front_end| !front_end.is_waiting)
    }

    fn control(&mut self, client: ClientId, control: JobControl) {
        self.tell_head(Input::Client(client, Request::Job(control)));
    }

    pub(super) fn receive_reply(&mut self, client: ClientId, reply: Reply) {
        let front_end = self.front_ends.get_mut(&client).unwrap();
        match (reply, &front_end.plan) {
            (Reply::Output(chunk), Some(plan)) => {
                let (lines, reader_pace) =
                    (front_end.lines.entry(chunk.rank).or_default(), plan.reader_pace);
                assert_eq!(number_of(&chunk.bytes), *lines, "output: a duplicate or a hole");
                *lines += 1;
                front_end.unread_chunks += 1;
                front_end.unread_bytes += chunk.bytes.len();
                checks::unread_output_is_bounded(front_end.unread_bytes, plan);
                if front_end.unread_chunks == 1 {
                    let delay = self.up_to(reader_pace);
                    self.schedule(delay, Event::Read(client));
                }
            }
            (Reply::StdinWanted, Some(plan)) => {
                let number = front_end.stdin_chunks;
                front_end.stdin_chunks += 1;
                let bytes = if number < plan.stdin_chunks {
                    numbered(number, STDIN_CHUNK_BYTES)
                } else {
                    Bytes::new()
                };
                self.control(client, JobControl::Stdin(bytes));
            }
            (Reply::Event(event), _) => self.check_event(&event),
            (Reply::Done(outcome), _) => self.check_outcome(client, &outcome),
            _ => {}
        }
    }

    /// Signals are sent from here so that they fall anywhere in the run. The last read sends any
    /// that are still owed.
    pub(super) fn read_output(&mut self, client: ClientId) {
        let front_end = self.front_ends.get_mut(&client).unwrap();
        let chunks = std::mem::take(&mut front_end.unread_chunks);
        front_end.unread_bytes = 0;
        let plan = front_end.plan.as_ref().unwrap();
        let furthest = front_end.lines.first_key_value().map_or(0, |(_, &lines)| lines);
        let due = (u64::from(plan.signals) * furthest / plan.lines) as u32;
        let signals = front_end.signals + 1..=due;
        front_end.signals = front_end.signals.max(due);
        self.control(client, JobControl::OutputWritten(chunks));
        signals.for_each(|number| self.control(client, JobControl::Signal(Signal(number as u8))));
    }
}
