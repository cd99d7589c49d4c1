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
use rlaunch_wire::client::{CallerId, Opening, Reply};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;

use crate::control::{self, ReplyWriter};
use crate::driver::Feed;
use crate::frames;

/// How long the daemon's exit waits for a front end that does not read.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

/// The sockets of the front ends that are calling. Its clones share them.
#[derive(Clone)]
pub(super) struct CallerSockets {
    state: Rc<RefCell<State>>,
    daemon: Recipient<Feed<DaemonInput>>,
}

struct State {
    opening: Opening,
    calls: BTreeMap<CallerId, ReplyWriter>,
    calls_taken: u64,
}

impl State {
    /// Greets a new caller for the head of this epoch.
    fn add(&mut self, writer: OwnedWriteHalf, epoch: u32) -> CallerId {
        self.calls_taken += 1;
        let caller = CallerId { epoch, number: self.calls_taken };
        self.calls.insert(caller, ReplyWriter::start(writer, &self.opening));
        caller
    }
}

impl CallerSockets {
    pub fn accept(
        listener: UnixListener,
        opening: Opening,
        daemon: Recipient<Feed<DaemonInput>>,
    ) -> io::Result<Self> {
        let state = State { opening, calls: BTreeMap::new(), calls_taken: 0 };
        let callers = Self { state: Rc::new(RefCell::new(state)), daemon };
        let me = callers.clone();
        control::accept(listener, move |stream| {
            actix::spawn(me.clone().serve(stream));
        })?;
        Ok(callers)
    }

    async fn serve(self, mut stream: UnixStream) {
        let opening = self.state.borrow().opening.clone();
        let Opening::Greeting(greeting) = opening else {
            // A failed write means that the front end has stopped waiting.
            let _ = stream.write_all(&opening.encode()).await;
            return;
        };
        let (reader, writer) = stream.into_split();
        let caller = self.state.borrow_mut().add(writer, greeting.epoch);

        let mut requests = frames::read(reader);
        while let Some(Ok(request)) = requests.next().await {
            self.daemon.do_send(Feed(DaemonInput::Caller { caller, request: Some(request) }));
        }

        self.state.borrow_mut().calls.remove(&caller);
        self.daemon.do_send(Feed(DaemonInput::Caller { caller, request: None }));
    }

    /// Those that have had the last opening must call again.
    pub fn open_with(&self, opening: Opening) {
        let state = &mut *self.state.borrow_mut();
        state.opening = opening;
        for call in std::mem::take(&mut state.calls).values() {
            call.hang_up();
        }
    }

    pub fn send(&self, caller: CallerId, reply: Reply) {
        if let Some(call) = self.state.borrow().calls.get(&caller) {
            call.send(reply);
        }
    }

    /// Writes out the last replies before the daemon exits.
    pub async fn flush(self) {
        let calls = std::mem::take(&mut self.state.borrow_mut().calls);
        let all_flushed = join_all(calls.into_values().map(ReplyWriter::flush));
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, all_flushed).await;
    }
}
