//! The head's actor for each front end.

use std::io;

use actix::prelude::*;
use rlaunch_core::head::{ClientId, Head, HeadInput};
use rlaunch_os::limits;
use rlaunch_wire::client::{Greeting, Opening, Outcome, Reply, Request};
use rlaunch_wire::exit;
use rlaunch_wire::host::HostSpec;
use tokio::net::UnixStream;

use super::agent::{Agent, DESCRIPTORS_FOR_CTL};
use super::locate;
use crate::control::ReplyWriter;
use crate::driver::{Feed, off_thread};
use crate::frames;

/// The descriptors that waiting front ends must leave free for agents, output writers and `ctl`.
const RESERVED_DESCRIPTORS: u64 = 64;

/// A front end has called the control socket.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Connected(pub UnixStream);

/// The head's handle on a front end.
pub(super) struct ClientHandle {
    pub replies: ReplyWriter,
    /// Whether enough descriptors are free for it to stay connected as a waiting front end.
    may_stay: bool,
    /// Whether enough are free for it to stay as an output writer.
    may_record: bool,
}

impl ClientHandle {
    pub fn start(
        id: ClientId,
        stream: UnixStream,
        greeting: Greeting,
        head: Recipient<Feed<HeadInput>>,
        agent: Agent,
    ) -> Self {
        let may_stay = limits::spare_descriptors(&stream, RESERVED_DESCRIPTORS).is_ok();
        let may_record = limits::spare_descriptors(&stream, DESCRIPTORS_FOR_CTL).is_ok();

        let (reader, writer) = stream.into_split();
        ClientActor::create(|ctx| {
            ctx.add_stream(frames::read::<Request, _>(reader));
            ClientActor { id, head, agent }
        });
        let replies = ReplyWriter::start(writer, &Opening::Greeting(greeting));
        Self { replies, may_stay, may_record }
    }

    /// Whether `ctl` could still get in, with this client connected for as long as the request takes.
    pub fn has_room_for(&self, request: &Request, head: Option<&Head>) -> bool {
        if let Request::Record(_) = request {
            // An output writer that is refused is started again later.
            return self.may_record;
        }
        self.may_stay || !head.is_some_and(|head| head.can_turn_away(request))
    }

    /// Answers a request for which there is no room.
    pub fn refuse(&self) {
        let limit = limits::open_files();
        let message = format!(
            "the head has no room for another command that waits, under its hard limit of {limit} open files\n\
             wait for some to end, use --detach, or raise `ulimit -Hn` and start the DVM again"
        );
        self.replies.send(Reply::Done(Outcome::failure(exit::FAILED, message)));
    }
}

/// Reads one client's requests.
struct ClientActor {
    id: ClientId,
    head: Recipient<Feed<HeadInput>>,
    agent: Agent,
}

impl Actor for ClientActor {
    type Context = Context<Self>;

    fn stopped(&mut self, _: &mut Context<Self>) {
        self.head.do_send(Feed(HeadInput::ClientGone(self.id)));
    }
}

impl StreamHandler<io::Result<Request>> for ClientActor {
    fn handle(&mut self, request: io::Result<Request>, ctx: &mut Context<Self>) {
        match request {
            Ok(Request::Add(hosts)) => self.locate_and_add(hosts, ctx),
            Ok(request) => self.pass_on(request),
            Err(_) => ctx.stop(),
        }
    }
}

impl ClientActor {
    fn pass_on(&self, request: Request) {
        self.head.do_send(Feed(HeadInput::Client(self.id, request)));
    }

    /// Finds out which of the hosts are this machine, which may block, before the head hears of them.
    fn locate_and_add(&self, hosts: Vec<HostSpec>, ctx: &mut Context<Self>) {
        let agent = self.agent.clone();
        let mut marked = hosts.clone();
        let locating = off_thread(move || {
            locate::mark_this_machine(&mut marked, &agent);
            marked
        });

        // The actor waits, so that the head cannot hear of the client's end before its request.
        ctx.wait(fut::wrap_future(locating).map(|located, client: &mut Self, _| {
            client.pass_on(Request::Add(located.unwrap_or(hosts)));
        }));
    }
}
