//! The head's actor for each front end.

use std::io;

use actix::prelude::*;
use rlaunch_core::head::{ClientId, HeadInput};
use rlaunch_wire::client::{Greeting, Outcome, Reply, Request};
use rlaunch_wire::{PROTOCOL, exit, frame};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinHandle;

use super::agent::{Agent, DESCRIPTORS_FOR_CTL};
use super::locate;
use crate::driver::{Feed, off_thread};
use crate::frames::{self, FrameQueue};
use crate::os::limits;

/// Output is bounded by its acknowledgements. Events are not, so a follower that falls this far
/// behind is dropped.
const MAX_EVENT_BACKLOG_BYTES: usize = 32 << 20;
/// The descriptors that waiting front ends must leave free for agents, output writers and `ctl`.
const RESERVED_DESCRIPTORS: u64 = 64;

#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Connected(pub UnixStream);

pub(super) fn accept(
    listener: std::os::unix::net::UnixListener,
    head: Recipient<Connected>,
) -> io::Result<JoinHandle<()>> {
    listener.set_nonblocking(true)?;
    Ok(actix::spawn(accept_clients(listener.try_into()?, head)))
}

async fn accept_clients(listener: UnixListener, head: Recipient<Connected>) {
    let me = nix::unistd::geteuid().as_raw();
    loop {
        match listener.accept().await {
            // The directory keeps others out already; this holds even if it has been opened up.
            Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| peer.uid() == me) => {
                head.do_send(Connected(stream));
            }
            Ok(_) => {}
            // Out of descriptors, until some client leaves.
            Err(_) => tokio::time::sleep(limits::SHORTAGE_WAIT).await,
        }
    }
}

/// The head's handle on a front end. The socket closes when the front end closes it, or with the
/// head's process, which is how `dvm stop` knows that the head is gone.
pub(super) struct ClientHandle {
    replies: FrameQueue,
    written: JoinHandle<()>,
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
        let (reader, mut writer) = stream.into_split();
        ClientActor::create(|ctx| {
            ctx.add_stream(frames::read::<Request, _>(reader));
            ClientActor { id, head, agent }
        });
        let (replies, backlog) = frames::queue();
        let greeting = [frame::encode(&PROTOCOL), frame::encode(&greeting)].concat();
        let written = actix::spawn(async move {
            // A failed write means that the front end is gone, which its reader finds too.
            if writer.write_all(&greeting).await.is_ok() {
                let _ = backlog.write_to(&mut writer).await;
            }
            writer.forget();
        });
        Self { replies, written, may_stay, may_record }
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
            self.send(Reply::Done(Outcome::failure(exit::FAILED, message)));
        }
        is_refused
    }

    pub fn send(&self, reply: Reply) {
        if matches!(reply, Reply::Event(..)) && self.replies.bytes() > MAX_EVENT_BACKLOG_BYTES {
            return self.written.abort();
        }
        self.replies.push(reply);
    }

    pub async fn flush(self) {
        drop(self.replies);
        let _ = self.written.await;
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
