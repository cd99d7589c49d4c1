//! Keeps the head's journal written, and its files and addresses current.

use std::time::Duration;

use actix::prelude::*;
use rlaunch_core::head::{Head, HeadInput};
use rlaunch_core::replicated::ReplicaInput;
use rlaunch_os as os;

use super::HeadActor;
use crate::driver::off_thread;
use crate::head::journal::Journal;
use crate::head::self_check::{self, Findings};

/// How often a journal that could not be written is tried again.
const JOURNAL_RETRY: Duration = Duration::from_secs(1);

impl HeadActor {
    /// Journals what the head has decided since the last call.
    pub(super) fn append_to_journal(&mut self, ctx: &mut Context<Self>) {
        let Some((journal, head)) = self.journal_and_head() else { return };
        if let Err(error) = journal.append(head) {
            self.machine.handle(os::now(), ReplicaInput::Head(HeadInput::Journal(Err(error))));
            ctx.run_later(JOURNAL_RETRY, Self::repair_journal);
        }
    }

    /// Tells the head whether it has a journal with room to grow.
    pub(super) fn check_journal(&mut self, ctx: &mut Context<Self>) {
        if let Some((journal, head)) = self.journal_and_head() {
            let health = journal.check(head);
            self.feed_head(HeadInput::Journal(health), ctx);
        }
    }

    fn repair_journal(&mut self, ctx: &mut Context<Self>) {
        self.check_journal(ctx);
        if self.journal().is_some_and(Journal::is_broken) {
            ctx.run_later(JOURNAL_RETRY, Self::repair_journal);
        }
    }

    fn journal(&self) -> Option<&Journal> {
        self.files.as_ref()?.journal.as_ref()
    }

    fn journal_and_head(&mut self) -> Option<(&mut Journal, &mut Head)> {
        let journal = self.files.as_mut()?.journal.as_mut()?;
        Some((journal, self.machine.sole_head()?))
    }

    /// Runs one self-check on another thread, and schedules the next.
    pub(super) fn check_self(&mut self, ctx: &mut Context<Self>) {
        let registration = self.files.as_ref().map(|files| files.registration.clone());
        let journal_bytes = self.journal().map_or(0, Journal::length);
        let network = self.network.clone();
        let port = self.port;
        let inspection = off_thread(move || {
            self_check::inspect(registration.as_deref(), journal_bytes, &network, port)
        });

        ctx.spawn(fut::wrap_future(inspection).map(|findings, actor: &mut Self, ctx| {
            if let Ok(findings) = findings {
                actor.act_on_findings(findings, ctx);
            }
            ctx.run_later(self_check::PERIOD, Self::check_self);
        }));
    }

    fn act_on_findings(&mut self, findings: Findings, ctx: &mut Context<Self>) {
        if let Some(addresses) = findings.addresses {
            self.feed_head(HeadInput::Addresses(addresses), ctx);
        }
        if let Some(registration) = findings.damaged
            && let Some(files) = &mut self.files
        {
            // If this fails, the next self-check tries again.
            let restored = files.restore(registration);
            if restored.is_ok() {
                self.repair_journal(ctx);
            }
        }
    }
}
