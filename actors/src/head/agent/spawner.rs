//! Starts processes on a thread of its own, so that a slow exec never delays a lease.

use std::cell::RefCell;
use std::io;
use std::sync::mpsc;

use rlaunch_os as os;
use tokio::process::{Child, Command};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// The thread begins with the first process that needs it.
#[derive(Default)]
pub(in crate::head) struct AgentSpawner {
    thread: RefCell<Option<mpsc::Sender<Request>>>,
}

struct Request {
    command: Command,
    answer: oneshot::Sender<io::Result<Child>>,
}

impl Request {
    fn serve(mut self) {
        let _ = self.answer.send(self.command.spawn());
    }
}

impl AgentSpawner {
    /// The work begins at once, and not when the result is awaited.
    pub fn spawn(&self, command: Command) -> impl Future<Output = io::Result<Child>> + use<> {
        let (answer, answered) = oneshot::channel();
        let sent = self.send(Request { command, answer });
        async move {
            sent?;
            answered.await.expect("a panic ends the process")
        }
    }

    fn send(&self, request: Request) -> io::Result<()> {
        let mut thread = self.thread.borrow_mut();
        let requests = match &*thread {
            Some(requests) => requests,
            // rlaunch itself is in memory already, so its exec cannot be slow.
            None if request.command.as_std().get_program() == os::OWN_BINARY => {
                request.serve();
                return Ok(());
            }
            None => thread.insert(start_thread()?),
        };
        let _ = requests.send(request);
        Ok(())
    }
}

fn start_thread() -> io::Result<mpsc::Sender<Request>> {
    let (requests, received) = mpsc::channel::<Request>();
    let runtime = Handle::current();
    std::thread::Builder::new().name("rlaunch-spawn".into()).spawn(move || {
        let _entered = runtime.enter();
        for request in received {
            request.serve();
        }
    })?;
    Ok(requests)
}
