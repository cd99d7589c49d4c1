//! Who hears about a job. Its output client also takes its output: that is its front end or, once
//! the job is detached, a writer process that puts it in files.

use std::time::Duration;

use rlaunch_wire::client::{EventKind, Reply};
use rlaunch_wire::{JobId, Position};

use super::leftovers::LeftoverNotices;
use super::status::status_of;
use crate::cause::Awaited;
use crate::head::context::Context;
use crate::head::events::{HeadEvent, JobEvent};
use crate::head::interface::{ClientId, HeadAction};
use crate::head::timer::{HeadTimer, JobTimer};
use crate::output_client::time_to_return;
use crate::text::fold_messages;
use crate::wording;

/// How long a writer has to come.
const ARRIVAL_WAIT: Duration = Duration::from_secs(10);
/// Keeps a writer that dies at once from keeping a core busy.
const REPLACEMENT_DELAY: Duration = Duration::from_millis(100);
/// Long enough for all hosts to say the same thing, and too short for a person to notice.
const NOTE_DELAY: Duration = Duration::from_millis(50);
/// A writer comes within moments, so only a job that keeps failing has more to say until then.
const MAX_NOTES_FOR_WRITER: usize = 256;

#[derive(Debug)]
pub(super) struct Audience {
    job: JobId,
    output_client: Option<ClientId>,
    /// The number of the front end's latest call that this head has had.
    newest_call: u64,
    /// The output client has put all of the detached job on disk.
    is_recorded: bool,
    /// From hosts, and held for a moment so that those which are alike can be folded.
    notes: Vec<(Position, String)>,
    /// What was told while the job was detached and had no writer.
    notes_for_writer: Vec<Reply>,
    /// The user knows that the job waits for slots, be it to start or to restart.
    is_wait_announced: bool,
    /// Told along with the hosts' notes.
    pub leftovers: LeftoverNotices,
}

impl Audience {
    pub fn new(job: JobId) -> Self {
        Self {
            job,
            output_client: None,
            newest_call: 0,
            is_recorded: false,
            notes: Vec::new(),
            notes_for_writer: Vec::new(),
            is_wait_announced: false,
            leftovers: LeftoverNotices::new(job),
        }
    }

    pub fn output_client(&self) -> Option<ClientId> {
        self.output_client
    }

    /// Returns whether no later call has come before this one.
    pub fn admit_call(&mut self, number: u64) -> bool {
        self.newest_call = self.newest_call.max(number);
        number == self.newest_call
    }

    pub fn seat(&mut self, cx: &mut Context, client: ClientId) {
        cx.timers.cancel(self.arrival_timer());
        self.output_client = Some(client);
        for note in self.notes_for_writer.drain(..) {
            cx.reply(client, note);
        }
    }

    pub fn keep_for_writer(&mut self, note: Reply) {
        if self.output_client.is_none() && self.notes_for_writer.len() < MAX_NOTES_FOR_WRITER {
            self.notes_for_writer.push(note);
        }
    }

    pub fn unseat(&mut self) {
        self.output_client = None;
    }

    /// To the output client and all who wait for the job.
    pub fn tell(&self, cx: &mut Context, reply: Reply) {
        cx.reply(self.output_client, reply.clone());
        cx.emit(HeadEvent::Job(self.job, JobEvent::News(reply.into())));
    }

    pub fn tell_status(&self, cx: &mut Context) {
        self.tell(cx, Reply::Job(status_of(&cx.ledger, self.job).into()));
    }

    /// Returns whether the user has yet to hear that the job waits.
    pub fn begin_wait(&mut self) -> bool {
        let is_news = !self.is_wait_announced;
        self.is_wait_announced = true;
        is_news
    }

    /// The next wait will be news again.
    pub fn end_wait(&mut self) {
        self.is_wait_announced = false;
    }

    /// Tells the output client once, and nobody else.
    pub fn tell_of_wait(&mut self, cx: &mut Context, awaited: Awaited) {
        if self.begin_wait() {
            cx.reply(self.output_client, Reply::Note(wording::jobs::waiting(self.job, awaited)));
        }
    }

    /// Tells the message as a note, and adds it to the DVM's events.
    pub fn announce(
        &self,
        cx: &mut Context,
        kind: EventKind,
        host: Option<Position>,
        message: String,
    ) {
        self.tell(cx, Reply::Note(message.clone()));
        cx.log(kind, host, Some(self.job), message);
    }

    /// The notes are told with the next [`Self::tell_notes`].
    pub fn hold_notes(&mut self, host: Position, notes: Vec<String>) {
        self.notes.extend(notes.into_iter().map(|note| (host, note)));
    }

    pub fn tell_notes_soon(&mut self, cx: &mut Context, host: Position, notes: Vec<String>) {
        self.hold_notes(host, notes);
        cx.timers.set_at_latest(HeadTimer::Job(self.job, JobTimer::Notes), cx.now + NOTE_DELAY);
    }

    pub fn tell_notes(&mut self, cx: &mut Context) {
        cx.timers.cancel(HeadTimer::Job(self.job, JobTimer::Notes));
        for notice in self.leftovers.take(cx) {
            self.tell(cx, Reply::Leftovers(notice.clone()));
            self.leftovers.log(cx, &notice);
        }

        let mut notes = std::mem::take(&mut self.notes);
        notes.sort_by_key(|&(host, _)| host);
        let notes = notes.iter().map(|(host, text)| (cx.ledger.hosts.name(*host), text.as_str()));
        for note in fold_messages(notes) {
            self.tell(cx, Reply::Note(note));
        }
    }

    pub fn set_recorded(&mut self) {
        self.is_recorded = true;
    }

    /// A detached job is not over until all of it is on disk. Returns whether that is done, and
    /// asks for it if not.
    pub fn ensure_recorded(&self, cx: &mut Context) -> bool {
        if self.is_recorded || !self.needs_record(cx) {
            return true;
        }
        cx.reply(self.output_client, Reply::Job(status_of(&cx.ledger, self.job).into()));
        self.start_writer(cx);
        false
    }

    /// Does nothing unless the job needs a writer, and has none on its way.
    pub fn start_writer(&self, cx: &mut Context) {
        let is_served = self.output_client.is_some() || cx.timers.is_set(self.arrival_timer());
        if self.needs_writer(cx) && !is_served {
            cx.act(HeadAction::StartOutputWriter(self.job));
            self.await_output_client(cx);
        }
    }

    pub fn replace_writer(&self, cx: &mut Context) {
        cx.timers.set(self.arrival_timer(), cx.now + REPLACEMENT_DELAY);
    }

    pub fn await_output_client(&self, cx: &mut Context) {
        if cx.ledger.jobs.open(self.job).is_some_and(|job| !job.output.is_detached) {
            cx.timers.set(self.arrival_timer(), cx.now + time_to_return(cx.settings.policy.lease));
        } else if self.needs_writer(cx) {
            cx.timers.set(self.arrival_timer(), cx.now + ARRIVAL_WAIT);
        }
    }

    /// A detached list's own front end makes the record, for as long as it lives.
    fn needs_record(&self, cx: &Context) -> bool {
        let job = &cx.ledger.jobs[self.job];
        let has_begun = job.start.is_some() || job.output.directory.is_some();
        let is_for_list = job.request.is_detached_list() && has_begun && !job.phase.is_closed();
        if job.output.is_detached { self.needs_writer(cx) } else { is_for_list }
    }

    fn needs_writer(&self, cx: &Context) -> bool {
        let job = &cx.ledger.jobs[self.job];
        let owes_result = job.phase.is_ending() && job.request.transcript.result_file.is_some();
        job.output.is_detached && !job.phase.is_closed() && (job.start.is_some() || owes_result)
    }

    fn arrival_timer(&self) -> HeadTimer {
        HeadTimer::Job(self.job, JobTimer::OutputClient)
    }
}
