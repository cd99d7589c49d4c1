//! A daemon's standard streams, which lead through the agent to the head.

use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use rlaunch_core::daemon::Hangup;
use rlaunch_os::has_reader;
use rlaunch_wire::packet::MAX_LINE_BYTES;
use rlaunch_wire::transport::Transport;
use tokio::sync::watch;

use crate::async_fd::Source;
use crate::net::Endpoint;
use crate::net::pipe::Pipe;

/// How long a dying agent may take to close its second pipe after its first.
const HANGUP_DELAY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub(super) struct AgentPipes {
    /// `None` if the pipes may carry no link.
    pub transport: Option<Transport>,
    /// Otherwise the pipes lead straight to the head.
    pub has_agent: bool,
    pub lease: Duration,
}

impl AgentPipes {
    /// Lets the endpoint dial through the pipes, until standard input ends.
    pub fn serve(self, endpoint: &Endpoint) -> impl Future<Output = Hangup> + use<> {
        let (pipe, mut lines) = Pipe::new(self.transport.unwrap_or(Transport::Agent), self.lease);
        let pipe = Rc::new(pipe);
        endpoint.set_pipe(pipe.clone());

        async move {
            let never_gone = watch::Sender::new(false);
            let read = async {
                // A plain file cannot be waited on, and has ended already.
                let Ok(mut input) = open(io::stdin(), &never_gone) else { return };
                while let Some(line) = input.read_line(MAX_LINE_BYTES).await {
                    pipe.receive(&line);
                }
            };
            let write = async {
                if self.transport.is_some()
                    && let Ok(mut output) = open(io::stdout(), &never_gone)
                {
                    while let Some(line) = lines.recv().await {
                        output.write(&line).await;
                    }
                }
                // A line that is sent from now on fails at once. Only the input's end is a hang-up.
                drop(lines);
                std::future::pending().await
            };
            tokio::select! {
                () = read => {}
                () = write => {}
            }
            pipe.close();
            self.explain_hangup().await
        }
    }

    /// If the head closed standard input, ssh still reads our output. If ssh died, nobody does.
    async fn explain_hangup(self) -> Hangup {
        if !self.has_agent {
            return Hangup::ByHead;
        }
        tokio::time::sleep(HANGUP_DELAY).await;
        if has_reader(io::stdout()) { Hangup::ByHead } else { Hangup::ByAgent }
    }
}

fn open(stream: impl AsFd, is_gone: &watch::Sender<bool>) -> io::Result<Source> {
    Source::new(stream.as_fd().try_clone_to_owned()?, is_gone.subscribe())
}
