//! What the head keeps in the state directory of the machine where its DVM was started: the control
//! socket, the log and the journal. It puts them back if they are removed.

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use actix::Recipient;
use rlaunch_os::state_dir::Registration;
use tokio::task::JoinHandle;

use super::client::Connected;
use super::fd_store::{FdKind, FdSender};
use super::journal::Journal;
use super::resources::{FromKeeper, Origin};
use crate::control;

pub(super) struct HeadFiles {
    pub registration: Arc<Registration>,
    /// `None` unless this is a standing DVM's only head. So is `keeper`.
    pub journal: Option<Journal>,
    pub keeper: Option<FdSender>,
    /// The task that accepts calls on the control socket.
    acceptor: JoinHandle<()>,
    head: Recipient<Connected>,
}

impl HeadFiles {
    pub fn open(origin: Origin, head: Recipient<Connected>) -> io::Result<Self> {
        let Origin { registration, listener, from_keeper, .. } = origin;
        let mut journal = None;
        let mut keeper = None;
        if let Some(FromKeeper { fd_sender, ledger_length }) = from_keeper {
            let Some(paths) = registration.journal() else {
                return Err(io::Error::other("another DVM has its name"));
            };
            journal = Some(Journal::new(paths, ledger_length));
            keeper = Some(fd_sender);
        }
        let acceptor = accept(listener, head.clone())?;
        Ok(Self { registration: Arc::new(registration), journal, keeper, acceptor, head })
    }

    /// Puts the files back where `current` says that they belong now. The journal is left to be
    /// written anew.
    pub fn restore(&mut self, current: Registration) -> io::Result<()> {
        if let Some(journal) = &mut self.journal
            && current.journal().is_none()
        {
            journal.let_go();
        }
        if let Some(listener) = current.restore()? {
            self.replace_listener(listener)?;
        }
        if !current.is_beside(&self.registration) {
            self.registration.release();
        }
        self.registration = Arc::new(current);
        log::warn!("restored its files in the state directory, which were removed or damaged");

        if let Some(journal) = &mut self.journal
            && let Some(paths) = self.registration.journal()
        {
            journal.start_over(paths);
        }
        Ok(())
    }

    fn replace_listener(&mut self, listener: UnixListener) -> io::Result<()> {
        if let Some(keeper) = &self.keeper {
            keeper.store(FdKind::Listener, &listener);
        }
        let acceptor = accept(listener, self.head.clone())?;
        self.acceptor.abort();
        self.acceptor = acceptor;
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
