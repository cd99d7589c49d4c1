//! The head's actor for each front end.

use std::io;

use actix::prelude::*;
use rlaunch_core::head::{ClientId, Input};
use rlaunch_wire::PROTOCOL;
use rlaunch_wire::client::{Greeting, Reply, Request};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinHandle;

use super::actor::HeadActor;
use super::{Agent, locate};
use crate::driver::Feed;
use crate::frames::{self, Queue};

/// Output is bounded by its acknowledgements. Events are not, so a follower that falls this far
/// behind is dropped.
const MAX_EVENT_BACKLOG_BYTES: usize = 32 << 20;

#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Connected(pub UnixStream);

pub(super) async fn accept(listener: UnixListener, head: Addr<HeadActor>) {
    let me = nix::unistd::geteuid().as_raw();
    loop {
        match listener.accept().await {
            // The directory keeps others out already; this holds even if it has been opened up.
            Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| peer.uid() == me) => {
                head.do_send(Connected(stream));
            }
            Ok(_) => {}
            // Out of descriptors, until some client leaves.
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
        }
    }
}

/// The head's handle on a front end. The socket closes when the front end closes it, or with the
/// head's process, which is how `dvm stop` knows that the head is gone.
pub(super) struct ClientHandle {
    replies: Queue,
    written: JoinHandle<()>,
}

impl ClientHandle {
    pub fn start(
        id: ClientId,
        stream: UnixStream,
        greeting: Greeting,
        head: Addr<HeadActor>,
        agent: Agent,
    ) -> Self {
        let (reader, mut writer) = stream.into_split();
        Client::create(|ctx| {
            ctx.add_stream(frames::read::<Request, _>(reader));
            Client { id, head, agent }
        });
        let (replies, backlog) = frames::queue();
        replies.push(&PROTOCOL);
        replies.push(&greeting);
        let written = actix::spawn(async move {
            // A failed write means that the front end is gone, which its reader finds too.
            let _ = backlog.write_to(&mut writer).await;
            writer.forget();
        });
        Self { replies, written }
    }

    pub fn send(&self, reply: &Reply) {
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

struct Client {
    id: ClientId,
    head: Addr<HeadActor>,
    agent: Agent,
}

impl Actor for Client {
    type Context = Context<Self>;

    fn stopped(&mut self, _: &mut Context<Self>) {
        self.head.do_send(Feed(Input::ClientGone(self.id)));
    }
}

impl StreamHandler<io::Result<Request>> for Client {
    fn handle(&mut self, request: io::Result<Request>, ctx: &mut Context<Self>) {
        let (id, head) = (self.id, self.head.clone());
        match request {
            Ok(Request::Add(mut hosts)) => {
                let agent = self.agent.clone();
                let located = tokio::task::spawn_blocking(move || {
                    locate::mark_this_machine(&mut hosts, &agent);
                    head.do_send(Feed(Input::Client(id, Request::Add(hosts))));
                });
                // So that the request cannot arrive after the news that its sender has gone.
                ctx.wait(located.into_actor(self).map(|_, _, _| ()));
            }
            Ok(request) => head.do_send(Feed(Input::Client(id, request))),
            Err(_) => ctx.stop(),
        }
    }
}
