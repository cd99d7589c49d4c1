//! The state machine of a head's process, which is one of two kinds.

use std::io;
use std::net::SocketAddr;

use rlaunch_core::Time;
use rlaunch_core::head::{EndCause, Head, HeadInfo, HeadInput, Settings};
use rlaunch_core::replicated::{ReplicaAction, ReplicaInput, ReplicatedHead};
use rlaunch_os as os;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::replica::ReplicaId;

use super::journal::Journal;

/// It has a replica's inputs and actions, which include those of a sole head.
pub(super) enum StateMachine {
    Sole(Box<Head>),
    Replicated(Box<ReplicatedHead>),
}

impl StateMachine {
    /// Only a DVM's first head is given `hosts`. Any other takes over: from the journal if it is the
    /// sole head, and else when it is elected.
    pub fn new(
        settings: Settings,
        info: HeadInfo,
        hosts: Option<Vec<HostSpec>>,
        journal: Option<&mut Journal>,
    ) -> io::Result<Self> {
        if settings.mode.elects_leader() {
            let replica = ReplicatedHead::new(os::now(), settings, info, hosts);
            return Ok(Self::Replicated(Box::new(replica)));
        }

        let head = if let Some(hosts) = hosts {
            let mut head = Head::new(os::now(), settings, info, hosts);
            if let Some(journal) = journal {
                journal.check(&mut head).map_err(io::Error::other)?;
            }
            head
        } else {
            let journal = journal.expect("only a keeper starts another sole head");
            let ledger = journal.resume(info.identity)?;
            Head::resume(os::now(), settings, info, ledger)
        };
        Ok(Self::Sole(Box::new(head)))
    }

    /// `None` while another replica leads.
    pub fn head(&self) -> Option<&Head> {
        match self {
            Self::Sole(head) => Some(head),
            Self::Replicated(replica) => replica.head(),
        }
    }

    /// Only this kind has a journal.
    pub fn sole_head(&mut self) -> Option<&mut Head> {
        match self {
            Self::Sole(head) => Some(head),
            Self::Replicated(_) => None,
        }
    }

    pub fn addresses_of(&self, id: ReplicaId) -> &[SocketAddr] {
        match self {
            Self::Sole(_) => &[],
            Self::Replicated(replica) => replica.addresses_of(id),
        }
    }

    /// A sole head ends the DVM. A replica asks to be replaced.
    pub fn input_for_sigterm(&self) -> ReplicaInput {
        match self {
            Self::Sole(_) => ReplicaInput::Head(HeadInput::End(EndCause::Sigterm)),
            Self::Replicated(_) => ReplicaInput::Sigterm,
        }
    }

    pub fn handle(&mut self, now: Time, input: ReplicaInput) {
        match self {
            Self::Sole(head) => {
                if let ReplicaInput::Head(input) = input {
                    head.handle(now, input);
                }
            }
            Self::Replicated(replica) => replica.handle(now, input),
        }
    }

    pub fn poll_action(&mut self) -> Option<ReplicaAction> {
        match self {
            Self::Sole(head) => head.poll_action().map(ReplicaAction::Head),
            Self::Replicated(replica) => replica.poll_action(),
        }
    }

    pub fn poll_timeout(&self) -> Time {
        match self {
            Self::Sole(head) => head.poll_timeout(),
            Self::Replicated(replica) => replica.poll_timeout(),
        }
    }
}
