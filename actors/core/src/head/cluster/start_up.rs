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
use crate::text::fold;

/// How long a failed start waits for the other agents, so that one message can name every host.
const STRAGGLER_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) enum StartUp {
    Waiting { pending: Unsettled, failures_allowed: usize },
    AwaitingHeads,
    Failing,
    Over,
}

impl StartUp {
    pub fn new(cx: &Context) -> Self {
        let hosts = cx.ledger.hosts.positions();
        let needed = cx.settings.launch.min_hosts.map_or(usize::MAX, |hosts| hosts as usize);
        let failures_allowed = hosts.len().saturating_sub(needed);
        Self::Waiting { pending: Unsettled::new(hosts), failures_allowed }
    }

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

    /// Returns whether it has come further.
    pub fn step(
        &mut self,
        cx: &mut Context,
        tree: &Tree,
        launches: &Launches,
        has_all_heads: bool,
    ) -> bool {
        if let Self::Waiting { pending, .. } = self
            && pending.next(cx, tree, launches).is_none()
        {
            *self = Self::AwaitingHeads;
        } else if matches!(self, Self::AwaitingHeads) && has_all_heads {
            self.succeed(cx, launches);
        } else if matches!(self, Self::Failing) && launches.is_idle() {
            self.fail(cx, launches);
        } else {
            return false;
        }
        true
    }

    pub fn fail(&mut self, cx: &mut Context, launches: &Launches) {
        if let Self::Failing = std::mem::replace(self, Self::Over) {
            cx.end_dvm(&launches.describe_errors(cx, &cx.ledger.hosts.positions()).join("\n\n"));
        }
    }

    pub fn show_progress(&self, cx: &mut Context, launches: &Launches) {
        let Self::Waiting { .. } = self else { return };
        let hosts = cx.ledger.hosts.listed();
        let mut progress = format!("{} of {} hosts are up", cx.links.hosts().len(), hosts.len());
        let awaited = hosts.filter(|&(position, _)| launches.is_planned(position));
        let awaited = fold(awaited.map(|(_, host)| &*host.spec.name));
        if !awaited.is_empty() {
            progress += &format!("; waiting for {awaited}");
        }
        cx.reply(ClientId::FIRST, Reply::Progress(Some(progress)));
    }

    fn succeed(&mut self, cx: &mut Context, launches: &Launches) {
        *self = Self::Over;
        cx.ledger.commit(Record::Stage(DvmStage::Running));
        cx.emit(HeadEvent::Dvm(DvmEvent::Started));
        cx.reply(ClientId::FIRST, Reply::Progress(None));
        for failure in launches.describe_errors(cx, &cx.ledger.hosts.positions()) {
            cx.reply(ClientId::FIRST, Reply::Note(format!("going on without {failure}")));
        }
    }
}
