//! A daemon's standard streams, which lead through the agent to the head.

use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use rlaunch_core::daemon::Hangup;
use rlaunch_wire::packet::MAX_LINE_BYTES;
use rlaunch_wire::transport::Transport;
use tokio::sync::watch;

use crate::net::Endpoint;
use crate::net::pipe::Pipe;
use crate::os::pipe::{Source, has_reader};

/// How long a dying agent may take to close its second pipe after its first.
const HANGUP_DELAY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub(super) struct AgentPipes {
    /// `None` if they may carry no link.
    pub transport: Option<Transport>,
    pub has_agent: bool,
    pub lease: Duration,
}

impl AgentPipes {
    /// Lets the endpoint dial through them, until standard input ends.
    pub fn serve(self, endpoint: &Endpoint) -> impl Future<Output = Hangup> + use<> {
        let (pipe, mut lines) = Pipe::new(self.transport.unwrap_or(Transport::Agent), self.lease);
        let pipe = Rc::new(pipe);
        endpoint.set_pipe(pipe.clone());
        async move {
            let never_gone = watch::Sender::new(false);
            let open = |stream: &dyn AsFd| {
                Source::new(stream.as_fd().try_clone_to_owned().ok()?, never_gone.subscribe()).ok()
            };
            // A plain file cannot be waited on, and has ended already.
            let read = async {
                let mut input = open(&io::stdin())?;
                loop {
                    pipe.receive(&input.read_line(MAX_LINE_BYTES).await?);
                }
            };
            let write = async move {
                let mut output = self.transport.and_then(|_| open(&io::stdout()))?;
                loop {
                    output.write(&lines.recv().await?).await;
                }
            };
            let _: Option<()> = tokio::select! {
                ended = read => ended,
                Some(()) = write => None,
            };
            pipe.close();
            self.explain_hangup().await
        }
    }

    /// If the head closed standard input, ssh still reads our output. If ssh died, nobody does.
    async fn explain_hangup(self) -> Hangup {
        if self.has_agent {
            tokio::time::sleep(HANGUP_DELAY).await;
        }
        if !self.has_agent || has_reader(io::stdout()) { Hangup::ByHead } else { Hangup::ByAgent }
    }
}
