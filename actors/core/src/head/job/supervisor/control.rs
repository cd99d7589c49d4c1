//! What a job's clients do to it: take its output, feed it, signal it and change it.

use std::time::Duration;

use bytes::Bytes;
use rlaunch_wire::client::{Bookmark, EventKind, JobControl, JobState, Outcome, Reply, Setting};
use rlaunch_wire::job::Signal;
use rlaunch_wire::tree::Order;
use rlaunch_wire::{Peer, Position, exit};

use super::Supervisor;
use crate::head::context::Context;
use crate::head::ledger::Change;

impl Supervisor {
    pub(in crate::head::job) fn release_time(&self) -> Duration {
        self.preparation.release_time()
    }

    pub fn control(&mut self, cx: &mut Context, control: JobControl) {
        match control {
            JobControl::Signal(number, signal) => {
                let job = &cx.ledger.jobs[self.id];
                if number > job.signals - job.ctl_signals {
                    cx.ledger.change_job(self.id, Change::Signalled(number));
                    self.signal(cx, signal, None);
                }
            }
            JobControl::Stop(signal, Outcome { exit_code, message: Some(failure) }) => {
                self.call_off(cx, signal, JobState::Failed, exit_code, failure);
            }
            JobControl::Stop(signal, Outcome { exit_code, .. }) => {
                self.cancel(cx, signal, exit_code, format!("stopped by {signal}"));
            }
            JobControl::Stdin(chunk) => self.stdin.send(cx, self.id, chunk),
            JobControl::StdinLost(why) => self.lose_input(cx, why),
            JobControl::OutputReceived(part) => self.output.handle_receipt(cx, part),
            JobControl::OutputWritten(counts) => self.output.handle_written(cx, counts),
            JobControl::OutputSaved(news) => self.save_output(cx, news),
            JobControl::DiscardOutput => self.output.discard(cx),
            JobControl::FilesReady(directory) => {
                cx.ledger.change_job(self.id, Change::OutputDir(directory));
                self.audience.tell_status(cx);
            }
            JobControl::Recorded => {
                self.audience.set_recorded();
                self.due.finish = true;
            }
            JobControl::Resize(size) => cx
                .links
                .order_parts(&cx.ledger.jobs[self.id].part_ids(), |id| Order::Resize(id, size)),
            JobControl::Batch(part, delivery)
                if cx.ledger.jobs[self.id].parts.contains_key(&part) =>
            {
                cx.links.order([part.position], Order::Batch(part.attempt, delivery))
            }
            JobControl::SetAside(host, exit_code) => self.set_aside(cx, host, exit_code),
            JobControl::Tally(tally) => cx.ledger.change_job(self.id, Change::Tallied(tally)),
            JobControl::Finish(outcome) => self.finish_list(cx, outcome),
            JobControl::Watch | JobControl::Batch(..) => {}
        }
    }

    /// The hosts drop their output only once the next leader is sure to know where it has gone.
    fn save_output(&mut self, cx: &mut Context, news: Bookmark) {
        let (counts, places) = (news.chunks.clone(), cx.ledger.jobs[self.id].output_places.len());
        let host = cx.peer_name(Peer::Head).to_owned();
        cx.ledger.change_job(self.id, Change::OutputSaved(news, host));
        self.output.handle_written(cx, counts);
        if let all @ [.., (old_host, old), (host, new)] = &cx.ledger.jobs[self.id].output_places[..]
            && all.len() > places
        {
            let (old, new) = (old.display(), new.display());
            let message = format!(
                "the output of job {} goes on in {host}:{new}, since {host} cannot see its files\n\
                 what came before is in {old_host}:{old}",
                self.id
            );
            self.audience.announce(cx, EventKind::OutputMoved, None, message);
        }
    }

    pub fn set(&mut self, cx: &mut Context, settings: &[Setting]) {
        let mut recovery = cx.ledger.jobs[self.id].recovery;
        for &setting in settings {
            match setting {
                Setting::OnFailure(policy) => recovery.on_failure = policy,
                Setting::MaxRestarts(budget) => recovery.max_restarts = budget,
            }
        }
        cx.ledger.change_job(self.id, Change::Recovery(recovery));
        let message = format!(
            "on_failure is {}, and max_restarts {}",
            recovery.on_failure, recovery.max_restarts
        );
        cx.log_job(EventKind::JobChanged, self.id, message);
    }

    /// One piece of the files that the job preloads, or why it could not be read.
    pub fn handle_piece(&mut self, cx: &mut Context, number: u64, piece: Result<Bytes, String>) {
        match piece {
            Ok(bytes) => self.preloader.send(cx, &self.audience, number, bytes),
            Err(why) => self.call_off(cx, Signal::TERM, JobState::Failed, exit::FAILED, why),
        }
    }

    pub(in crate::head::job) fn show_progress(&mut self, cx: &mut Context) {
        self.preloader.show_progress(cx, &self.audience);
    }

    pub(in crate::head::job) fn pass_on(&mut self, cx: &mut Context, host: Position, note: &str) {
        self.audience.tell_notes_soon(cx, host, vec![note.to_owned()]);
    }

    pub(super) fn announce_wait(&mut self, cx: &mut Context, awaited: &str) {
        if !std::mem::replace(&mut self.is_wait_announced, true) {
            let note = format!("job {} is waiting for {awaited}", self.id);
            cx.reply(self.audience.output_client(), Reply::Note(note));
        }
    }

    pub fn signal_for_ctl(
        &mut self,
        cx: &mut Context,
        signal: Signal,
        ticket: u64,
    ) -> Result<(), String> {
        let job = &cx.ledger.jobs[self.id];
        if job.recent_signals.iter().any(|sent| sent.ticket == Some(ticket)) {
            return Ok(());
        } else if signal != Signal::CONT && job.parts.values().all(|part| !part.is_busy()) {
            return Err(format!("job {} has no rank that runs just now", self.id));
        }
        cx.log_job(
            EventKind::JobChanged,
            self.id,
            format!("`rlaunch ctl signal` sent it {signal}"),
        );
        self.signal(cx, signal, Some(ticket));
        Ok(())
    }

    /// Only the front end's signals have no ticket.
    pub(super) fn signal(&mut self, cx: &mut Context, signal: Signal, ticket: Option<u64>) {
        cx.ledger.change_job(self.id, Change::SignalSent(signal, ticket));
        if matches!(signal, Signal::STOP | Signal::CONT) {
            cx.ledger.change_job(self.id, Change::Suspended(signal == Signal::STOP));
            (self.due.restart, self.last_life) = (true, cx.now);
        }
        let job = &cx.ledger.jobs[self.id];
        cx.links
            .order_parts(&job.part_ids(), |attempt| Order::Signal(attempt, job.signals, signal));
    }
}
