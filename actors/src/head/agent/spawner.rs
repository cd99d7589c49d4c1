//! Starts processes on a thread of its own, so that a slow exec never delays a lease.

use std::cell::RefCell;
use std::io;
use std::sync::mpsc;

use tokio::process::{Child, Command};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::os;

type Request = (Command, oneshot::Sender<io::Result<Child>>);

/// The thread begins with the first process that needs it.
#[derive(Default)]
pub(in crate::head) struct AgentSpawner(RefCell<Option<mpsc::Sender<Request>>>);

impl AgentSpawner {
    /// The work begins at once.
    pub fn spawn(&self, command: Command) -> impl Future<Output = io::Result<Child>> + use<> {
        let (answer, answered) = oneshot::channel();
        let sent = self.send((command, answer));
        async move {
            sent?;
            answered.await.expect("a panic ends the process")
        }
    }

    fn send(&self, request: Request) -> io::Result<()> {
        let requests = &mut *self.0.borrow_mut();
        match requests {
            Some(requests) => drop(requests.send(request)),
            // It is in memory already, so its exec cannot be slow.
            None if request.0.as_std().get_program() == os::OWN_BINARY => serve(request),
            None => drop(requests.insert(start_thread()?).send(request)),
        }
        Ok(())
    }
}

fn start_thread() -> io::Result<mpsc::Sender<Request>> {
    let ((requests, received), runtime) = (mpsc::channel(), Handle::current());
    std::thread::Builder::new().name("rlaunch-spawn".into()).spawn(move || {
        let _entered = runtime.enter();
        received.into_iter().for_each(serve);
    })?;
    Ok(requests)
}

fn serve((mut command, answer): Request) {
    let _ = answer.send(command.spawn());
}
