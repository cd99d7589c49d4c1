//! The head's actor for each front end.

use std::io;

use actix::prelude::*;
use rlaunch_core::head::{ClientId, HeadInput};
use rlaunch_wire::client::{Greeting, Outcome, Reply, Request};
use rlaunch_wire::exit;
use tokio::net::UnixStream;

use super::agent::{Agent, DESCRIPTORS_FOR_CTL};
use super::locate;
use crate::control::ReplyWriter;
use crate::driver::{Feed, off_thread};
use crate::frames;
use crate::os::limits;

/// The descriptors that waiting front ends must leave free for agents, output writers and `ctl`.
const RESERVED_DESCRIPTORS: u64 = 64;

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
        let [may_stay, may_record] = [RESERVED_DESCRIPTORS, DESCRIPTORS_FOR_CTL]
            .map(|reserve| limits::spare_descriptors(&stream, reserve).is_ok());
        let (reader, writer) = stream.into_split();
        ClientActor::create(|ctx| {
            ctx.add_stream(frames::read::<Request, _>(reader));
            ClientActor { id, head, agent }
        });
        Self { replies: ReplyWriter::start(writer, greeting), may_stay, may_record }
    }

    /// Refuses a request that would keep `ctl` from getting in. An output writer is started again later.
    pub fn is_turned_away(&self, request: &Request, would_stay: impl FnOnce() -> bool) -> bool {
        let is_refused = match request {
            Request::Record(_) => !self.may_record,
            _ => !self.may_stay && would_stay(),
        };
        if is_refused {
            let message = format!(
                "the head has no room for another command that waits, under its hard limit of {} open files\n\
                 wait for some to end, use --detach, or raise `ulimit -Hn` and start the DVM again",
                limits::open_files()
            );
            self.replies.send(Reply::Done(Outcome::failure(exit::FAILED, message)));
        }
        is_refused
    }
}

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
        let (id, head) = (self.id, self.head.clone());
        match request {
            Ok(Request::Add(hosts)) => {
                let (agent, mut marked) = (self.agent.clone(), hosts.clone());
                let located = off_thread(move || {
                    locate::mark_this_machine(&mut marked, &agent);
                    marked
                });
                // So that the request cannot arrive after the events that its sender has gone.
                ctx.wait(fut::wrap_future(async move {
                    let hosts = located.await.unwrap_or(hosts);
                    head.do_send(Feed(HeadInput::Client(id, Request::Add(hosts))));
                }));
            }
            Ok(request) => head.do_send(Feed(HeadInput::Client(id, request))),
            Err(_) => ctx.stop(),
        }
    }
}
