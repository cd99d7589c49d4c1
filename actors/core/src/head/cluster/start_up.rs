//! The DVM's start: waits for its first hosts, and fails it if too few come up.

use std::time::Duration;

use rlaunch_wire::client::Reply;

use super::launches::Launches;
use super::tree::{Tree, Unsettled};
use crate::head::context::Context;
use crate::head::events::{DvmEvent, HeadEvent};
use crate::head::interface::ClientId;
use crate::head::ledger::{DvmStage, Record};
use crate::head::timer::ClusterTimer;
use crate::wording;

/// How long a failed start waits for the other agents, so that one message can name every host.
const STRAGGLER_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) enum StartUp {
    Waiting {
        pending: Unsettled,
        /// How many more hosts may be given up before too few are left.
        failures_allowed: usize,
    },
    /// The hosts are up, and some of several heads are not.
    AwaitingHeads,
    /// Too many hosts were given up, and other agents are still running.
    Failing,
    Over,
}

impl StartUp {
    pub fn new(cx: &Context) -> Self {
        let hosts = cx.ledger.hosts.positions();
        let failures_allowed = match cx.settings.launch.min_hosts {
            Some(needed) => hosts.len().saturating_sub(needed as usize),
            None => 0,
        };
        Self::Waiting { pending: Unsettled::new(hosts), failures_allowed }
    }

    /// One more host has been given up.
    pub fn count_failure(&mut self, cx: &mut Context) {
        match self {
            Self::Waiting { failures_allowed: 0, .. } => {
                *self = Self::Failing;
                cx.timers.set(ClusterTimer::StartUp.into(), cx.now + STRAGGLER_WAIT);
            }
            Self::Waiting { failures_allowed, .. } => *failures_allowed -= 1,
            Self::AwaitingHeads | Self::Failing | Self::Over => {}
        }
    }

    /// Returns whether the start has come further.
    pub fn step(
        &mut self,
        cx: &mut Context,
        tree: &Tree,
        launches: &Launches,
        has_all_heads: bool,
    ) -> bool {
        match self {
            Self::Waiting { pending, .. } => {
                if pending.next(cx, tree, launches).is_some() {
                    return false;
                }
                *self = Self::AwaitingHeads;
            }
            Self::AwaitingHeads if has_all_heads => self.succeed(cx, launches),
            Self::Failing if launches.is_idle() => self.fail(cx, launches),
            Self::AwaitingHeads | Self::Failing | Self::Over => return false,
        }
        true
    }

    /// Ends the DVM, unless it has begun to end for another reason meanwhile.
    pub fn fail(&mut self, cx: &mut Context, launches: &Launches) {
        let Self::Failing = self else { return };
        *self = Self::Over;
        let errors = launches.errors_among(cx, &cx.ledger.hosts.positions());
        cx.end_dvm(wording::host_launches::failures(&errors));
    }

    pub fn show_progress(&self, cx: &mut Context, launches: &Launches) {
        let Self::Waiting { .. } = self else { return };
        let hosts = cx.ledger.hosts.listed();
        let total = hosts.len();
        let awaited = hosts.filter(|&(position, _)| launches.is_planned(position));
        let names = awaited.map(|(_, host)| host.spec.name.as_str());
        let progress = wording::host_launches::progress(cx.links.hosts().len(), total, names);
        cx.reply(ClientId::FIRST, Reply::Progress(Some(progress)));
    }

    fn succeed(&mut self, cx: &mut Context, launches: &Launches) {
        *self = Self::Over;
        cx.ledger.commit(Record::Stage(DvmStage::Running));
        cx.emit(HeadEvent::Dvm(DvmEvent::Started));
        cx.reply(ClientId::FIRST, Reply::Progress(None));

        let errors = launches.errors_among(cx, &cx.ledger.hosts.positions());
        for note in wording::host_launches::going_on_without(&errors) {
            cx.reply(ClientId::FIRST, Reply::Note(note));
        }
    }
}
