//! What the head keeps in the state directory of the machine where its DVM was started: the control
//! socket, the log and the journal. It puts them back if they are removed.

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use actix::Recipient;
use tokio::task::JoinHandle;

use super::client::Connected;
use super::fd_store::{FdKind, FdSender};
use super::journal::Journal;
use super::resources::FromKeeper;
use crate::control;
use crate::state_dir::Registration;

pub(super) struct HeadFiles {
    pub registration: Arc<Registration>,
    /// `None` unless it is a standing DVM's only head, as is `keeper`.
    pub journal: Option<Journal>,
    pub keeper: Option<FdSender>,
    acceptor: JoinHandle<()>,
    head: Recipient<Connected>,
}

impl HeadFiles {
    pub fn open(
        registration: Registration,
        listener: UnixListener,
        from_keeper: Option<FromKeeper>,
        head: Recipient<Connected>,
    ) -> io::Result<Self> {
        let (keeper, ledger_length) =
            from_keeper.map(|from| (from.fd_sender, from.ledger_length)).unzip();
        let paths = || registration.journal().ok_or(io::Error::other("another DVM has its name"));
        let journal =
            ledger_length.map(|length| paths().map(|at| Journal::new(at, length))).transpose()?;
        let acceptor = accept(listener, head.clone())?;
        Ok(Self { registration: registration.into(), journal, keeper, acceptor, head })
    }

    /// `current` is where they belong now. The journal is left to be written anew.
    pub fn restore(&mut self, current: Registration) -> io::Result<()> {
        if current.journal().is_none() {
            self.journal.iter_mut().for_each(Journal::let_go);
        }
        if let Some(listener) = current.restore()? {
            self.keeper.iter().for_each(|keeper| keeper.store(FdKind::Listener, &listener));
            std::mem::replace(&mut self.acceptor, accept(listener, self.head.clone())?).abort();
        }
        if !current.is_beside(&self.registration) {
            self.registration.release();
        }
        self.registration = current.into();
        log::warn!("restored its files in the state directory, which were removed or damaged");
        if let Some((journal, paths)) = self.journal.as_mut().zip(self.registration.journal()) {
            journal.start_over(paths);
        }
        Ok(())
    }

    /// Gives up the DVM's name on this machine.
    pub fn release(self) {
        self.registration.release();
        self.acceptor.abort();
    }
}

fn accept(listener: UnixListener, head: Recipient<Connected>) -> io::Result<JoinHandle<()>> {
    control::accept(listener, move |stream| head.do_send(Connected(stream)))
}
