//! Carries a job's output to its front end, and its input the other way.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use rlaunch_wire::client::Reply;
use rlaunch_wire::job::{Chunk, Share, Stdin};
use rlaunch_wire::tree::{Ack, Segment, ToDaemon};
use rlaunch_wire::{DaemonId, JobId, Position};

use super::Head;
use super::job::Part;
use super::outlet::Outlet;
use super::scheduler::Jobs;
use crate::delivery::{Arrival, Inbox, Outbox};

/// How far the front end may read ahead of the slowest rank.
const STDIN_WINDOW_BYTES: usize = 512 << 10;

#[derive(Debug, Default)]
pub(super) struct JobStreams {
    /// Where each chunk came from that the front end has yet to write.
    unwritten: VecDeque<DaemonId>,
    discarding: bool,
    /// The hosts that still take input, and those of them whose window is full.
    readers: BTreeSet<Position>,
    full: BTreeSet<Position>,
    stdin_requested: bool,
}

#[derive(Debug)]
pub(super) struct PartStreams {
    output: Inbox,
    pub output_end: Option<u64>,
    stdin: Option<Outbox<Bytes>>,
}

impl JobStreams {
    pub fn expect_readers(&mut self, parts: &BTreeMap<Position, Part>) {
        let readers = parts.iter().filter(|(_, part)| part.streams.stdin.is_some());
        self.readers = readers.map(|(&position, _)| position).collect();
    }

    pub fn forget_reader(&mut self, position: Position) {
        self.readers.remove(&position);
        self.full.remove(&position);
    }

    pub fn close_stdin(&mut self) {
        self.readers.clear();
    }
}

impl PartStreams {
    pub fn new(share: &Share, stdin: Stdin) -> Self {
        let reads = share.ranks().any(|(rank, _)| stdin.reaches(rank));
        Self { output: Inbox::default(), output_end: None, stdin: reads.then(Outbox::default) }
    }

    pub fn is_complete(&self) -> bool {
        self.output_end == Some(self.output.received())
    }
}

impl Jobs {
    fn streams_of(&mut self, id: JobId, daemon: DaemonId) -> Option<&mut PartStreams> {
        Some(&mut self.get_mut(id)?.parts.get_mut(&daemon.position)?.streams)
    }

    pub fn follow_up_stdin(
        &mut self,
        id: JobId,
        daemon: DaemonId,
        rerouted: bool,
        out: &mut Outlet,
    ) {
        if let Some(PartStreams { stdin: Some(stdin), .. }) = self.streams_of(id, daemon) {
            stdin
                .follow_up(rerouted)
                .into_iter()
                .for_each(|s| out.send(daemon, ToDaemon::Stdin(id, s)));
        }
    }
}

impl Head {
    pub(super) fn receive_output(&mut self, daemon: DaemonId, id: JobId, segment: Segment<Chunk>) {
        let Some(streams) = self.jobs.streams_of(id, daemon) else {
            return self.out.send(daemon, ToDaemon::OutputAck(id, Inbox::ACK_ALL));
        };
        match streams.output.accept(segment) {
            Arrival::Next(chunk) => {
                let job = &mut self.jobs[id];
                job.streams.unwritten.push_back(daemon);
                if job.streams.discarding {
                    self.consume_output(id, 1);
                } else {
                    self.out.reply(job.client, Reply::Output(chunk));
                }
                self.end_part_once_complete(id, daemon.position);
            }
            Arrival::Probed(ack) => self.out.send(daemon, ToDaemon::OutputAck(id, ack)),
            Arrival::OutOfTurn => {}
        }
    }

    pub(super) fn consume_output(&mut self, id: JobId, chunks: usize) {
        let job = &mut self.jobs[id];
        let unwritten = &mut job.streams.unwritten;
        let mut acks = BTreeMap::new();
        for daemon in unwritten.drain(..chunks.min(unwritten.len())) {
            if let Some(part) = job.parts.get_mut(&daemon.position) {
                part.streams.output.consume();
                acks.insert(daemon, part.streams.output.ack());
            }
        }
        for (daemon, ack) in acks {
            self.out.send(daemon, ToDaemon::OutputAck(id, ack));
        }
    }

    pub(super) fn discard_output(&mut self, id: JobId) {
        self.jobs[id].streams.discarding = true;
        self.consume_output(id, usize::MAX);
    }

    /// The job goes on without its front end.
    pub(super) fn detach(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(id) else { return };
        job.client = None;
        self.discard_output(id);
        self.request_stdin(id);
    }

    /// Input waits until every host has started, since its lane could overtake the order to.
    pub(super) fn request_stdin(&mut self, id: JobId) {
        let job = &mut self.jobs[id];
        let streams = &mut job.streams;
        if !job.starting.is_empty() || streams.readers.is_empty() {
            return;
        }
        if job.client.is_none() {
            self.send_stdin(id, Bytes::new());
        } else if streams.full.is_empty() && !std::mem::replace(&mut streams.stdin_requested, true)
        {
            self.out.reply(job.client, Reply::StdinWanted);
        }
    }

    pub(super) fn send_stdin(&mut self, id: JobId, bytes: Bytes) {
        let job = &mut self.jobs[id];
        job.streams.stdin_requested = false;
        for &position in &job.streams.readers {
            let stdin = job.parts.get_mut(&position).and_then(|part| part.streams.stdin.as_mut());
            let (Some(stdin), Some(session)) = (stdin, &self.hosts[position].session) else {
                continue;
            };
            let number = stdin.push(bytes.clone(), bytes.len());
            self.out.send(session.id, ToDaemon::Stdin(id, Segment::Item(number, bytes.clone())));
            if stdin.kept_bytes() >= STDIN_WINDOW_BYTES {
                job.streams.full.insert(position);
            }
        }
        if bytes.is_empty() {
            job.streams.close_stdin();
        }
        self.request_stdin(id);
    }

    pub(super) fn handle_stdin_ack(&mut self, daemon: DaemonId, id: JobId, ack: Ack) {
        let Some(PartStreams { stdin: Some(stdin), .. }) = self.jobs.streams_of(id, daemon) else {
            return;
        };
        for segment in stdin.handle_ack(ack) {
            self.out.send(daemon, ToDaemon::Stdin(id, segment));
        }
        if stdin.kept_bytes() < STDIN_WINDOW_BYTES {
            self.jobs[id].streams.full.remove(&daemon.position);
            self.request_stdin(id);
        }
    }
}
