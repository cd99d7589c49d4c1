//! Takes the calls of front ends on this host, for the core to pass on to the head.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixListener;
use std::rc::Rc;
use std::time::Duration;

use actix::Recipient;
use futures_util::StreamExt;
use futures_util::future::join_all;
use rlaunch_core::daemon::DaemonInput;
use rlaunch_wire::client::{CallerId, Greeting, Reply};
use tokio::net::UnixStream;

use crate::control::{self, ReplyWriter};
use crate::driver::Feed;
use crate::frames;

/// How long the daemon's exit waits for a front end that does not read.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct CallerSockets(Rc<RefCell<State>>);

struct State {
    greeting: Greeting,
    calls: BTreeMap<CallerId, ReplyWriter>,
    calls_taken: u64,
    daemon: Recipient<Feed<DaemonInput>>,
}

impl CallerSockets {
    pub fn accept(
        listener: UnixListener,
        greeting: Greeting,
        daemon: Recipient<Feed<DaemonInput>>,
    ) -> io::Result<Self> {
        let callers = Self(Rc::new(
            State { greeting, calls: BTreeMap::new(), calls_taken: 0, daemon }.into(),
        ));
        let me = callers.clone();
        control::accept(listener, move |stream| drop(actix::spawn(me.clone().serve(stream))))?;
        Ok(callers)
    }

    async fn serve(self, stream: UnixStream) {
        let (reader, writer) = stream.into_split();
        let (id, daemon) = {
            let State { greeting, calls, calls_taken, daemon } = &mut *self.0.borrow_mut();
            *calls_taken += 1;
            let id = CallerId { epoch: greeting.epoch, number: *calls_taken };
            calls.insert(id, ReplyWriter::start(writer, *greeting));
            (id, daemon.clone())
        };
        let mut requests = frames::read(reader);
        while let Some(Ok(request)) = requests.next().await {
            daemon.do_send(Feed(DaemonInput::Caller(id, Some(request))));
        }
        self.0.borrow_mut().calls.remove(&id);
        daemon.do_send(Feed(DaemonInput::Caller(id, None)));
    }

    /// For a new head, to which those that have called must call again.
    pub fn greet(&self, greeting: Greeting) {
        let state = &mut *self.0.borrow_mut();
        state.greeting = greeting;
        std::mem::take(&mut state.calls).values().for_each(ReplyWriter::hang_up);
    }

    pub fn send(&self, caller: CallerId, reply: Reply) {
        if let Some(call) = self.0.borrow().calls.get(&caller) {
            call.send(reply);
        }
    }

    pub async fn flush(self) {
        let calls = std::mem::take(&mut self.0.borrow_mut().calls);
        let _ = tokio::time::timeout(
            FLUSH_TIMEOUT,
            join_all(calls.into_values().map(ReplyWriter::flush)),
        )
        .await;
    }
}
