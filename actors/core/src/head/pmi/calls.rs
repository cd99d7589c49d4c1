//! Answers the calls of PMIx servers, or keeps them until they can be answered.

use std::collections::BTreeSet;

use bytes::Bytes;
use rlaunch_wire::PartId;
use rlaunch_wire::pmix::{
    Answer, Call, Caller, Collective, EventScope, MAX_DATA_BYTES, PmixEvent, PmixMessage,
    Publication, Refusal, SpawnRequest, WorldRank,
};

use super::collectives::{Collectives, Gathering};
use super::delivery::{post, respond};
use super::directory::RankDirectory;
use super::waiting::{Awaited, Progress, WaitingCalls};
use super::worlds::Introductions;
use super::{launches, names, spawn, tools};
use crate::head::context::Context;
use crate::head::events::{HeadEvent, PmiEvent};
use crate::head::ledger::Ledger;
use crate::head::scheduler::Usage;
use crate::head::timer::HeadTimer;

/// None of this is in the ledger. A new head makes it again by serving the unanswered calls.
#[derive(Debug, Default)]
pub(super) struct Calls {
    directory: RankDirectory,
    collectives: Collectives,
    waiting: WaitingCalls,
    introductions: Introductions,
}

impl Calls {
    /// Answers the call, or notes what it waits for.
    pub fn serve(&mut self, cx: &mut Context, usage: &Usage, caller: Caller) {
        let Some(request) = cx.ledger.exchange.unanswered.get(&caller).cloned() else { return };
        if let Some(timeout) = request.timeout {
            cx.timers.set_at_latest(HeadTimer::Call(caller), cx.now + timeout);
        }

        let progress = match request.call {
            Call::Gather { collective, members, .. } => {
                self.gather(cx, caller, collective, members)
            }
            Call::Fetch(rank) => self.fetch(cx, caller, rank),
            Call::Publish(entries) => self.publish(cx, usage, caller, entries),
            Call::Lookup { keys, wait: true } => names::await_all(cx, caller, &keys),
            Call::Lookup { keys, wait: false } => Progress::Done(names::look_up(cx, caller, &keys)),
            Call::Unpublish { owner, keys } => {
                Progress::Done(names::unpublish(cx, caller, &owner, &keys))
            }
            Call::Spawn(request) => begin_spawn(cx, usage, caller, request),
            Call::Notify { scope, event } => self.notify(cx, caller, &scope, event),
            Call::Release(scope) => self.release(cx, caller, &scope),
            Call::ProcessTable { world, on_this_host } => {
                let host = on_this_host.then_some(caller.part.position);
                tools::process_table(&cx.ledger, world, host)
            }
            Call::Worlds => Progress::Done(tools::list_worlds(&cx.ledger)),
        };
        match progress {
            Progress::Done(answer) => self.answer(cx, caller, answer),
            Progress::Awaits(awaited) => self.waiting.insert(caller, awaited),
            Progress::UnderWay => {}
        }
    }

    pub fn answer(&mut self, cx: &mut Context, caller: Caller, answer: Answer) {
        self.waiting.remove(caller);
        respond(cx, &[caller], answer);
    }

    pub fn time_out(&mut self, cx: &mut Context, caller: Caller) {
        self.collectives.withdraw(caller);
        if let Some(world) = launches::world_for(&cx.ledger, caller) {
            cx.emit(HeadEvent::Pmi(world.job, PmiEvent::SpawnTimedOut(world)));
        }
        self.answer(cx, caller, Answer::Refused(Refusal::TimedOut));
    }

    pub fn handle_part_start(&mut self, cx: &mut Context, usage: &Usage, part: PartId) {
        launches::review(cx, &mut self.introductions, part.attempt);
        self.wake(cx, usage, Awaited::Start(part));
    }

    pub fn handle_part_end(&mut self, cx: &mut Context, usage: &Usage, part: PartId) {
        launches::review(cx, &mut self.introductions, part.attempt);

        self.directory.forget_if_ended(&cx.ledger, part.attempt);
        self.introductions.forget(part);
        self.waiting.forget_calls_of(part);

        self.stop_awaiting(cx, part);
        self.wake(cx, usage, Awaited::Start(part));
        self.wake(cx, usage, Awaited::Data(part));
    }

    /// For a part whose ranks are all gone, since its server will join no more collectives.
    pub fn stop_awaiting(&mut self, cx: &mut Context, part: PartId) {
        for gathering in self.collectives.strike(part) {
            self.complete(cx, gathering);
        }
    }

    pub fn check_invariants(&self, ledger: &Ledger) {
        self.collectives.check_invariants();
        self.waiting.check_invariants(ledger);
    }

    /// Serves again the calls that wait for this.
    fn wake(&mut self, cx: &mut Context, usage: &Usage, awaited: Awaited) {
        for caller in self.waiting.take(&awaited) {
            self.serve(cx, usage, caller);
        }
    }

    fn fetch(&mut self, cx: &mut Context, caller: Caller, wanted: WorldRank) -> Progress {
        let Some(holder) = self.directory.holder(&cx.ledger, wanted) else {
            return Progress::Done(Answer::Refused(Refusal::NotFound));
        };
        self.introductions.introduce(cx, wanted.world, [caller.part]);

        // A whole world's data is its description, which the caller's server now has.
        let Some(rank) = wanted.rank else { return Progress::Done(Answer::Fetched(Bytes::new())) };
        post(cx, [holder], PmixMessage::Fetch { caller, rank });
        Progress::Awaits(Awaited::Data(holder))
    }

    fn publish(
        &mut self,
        cx: &mut Context,
        usage: &Usage,
        caller: Caller,
        entries: Vec<(String, Publication)>,
    ) -> Progress {
        let keys = Vec::from_iter(entries.iter().map(|(key, _)| key.clone()));
        let answer = names::publish(cx, caller, entries);
        for key in keys {
            self.wake(cx, usage, Awaited::Name(key));
        }
        Progress::Done(answer)
    }

    fn notify(
        &mut self,
        cx: &mut Context,
        caller: Caller,
        scope: &EventScope,
        event: PmixEvent,
    ) -> Progress {
        let mut parts = self.directory.parts_in(&cx.ledger, caller.part, scope);
        // The caller's own server has told its ranks.
        parts.retain(|&part| part != caller.part);
        post(cx, parts, PmixMessage::Event(event));
        Progress::Done(Answer::Done)
    }

    fn release(&mut self, cx: &mut Context, caller: Caller, scope: &EventScope) -> Progress {
        if let EventScope::Procs(named) = scope {
            for (part, ranks) in self.directory.holders(&cx.ledger, named) {
                post(cx, [part], PmixMessage::Release(Some(ranks)));
            }
        } else {
            let parts = self.directory.parts_in(&cx.ledger, caller.part, scope);
            post(cx, parts, PmixMessage::Release(None));
        }
        Progress::Done(Answer::Done)
    }

    fn gather(
        &mut self,
        cx: &mut Context,
        caller: Caller,
        kind: Collective,
        members: Vec<WorldRank>,
    ) -> Progress {
        let living_parts = |members: &[WorldRank]| self.directory.living_parts(&cx.ledger, members);
        if let Some(gathering) = self.collectives.join(caller, kind, members, living_parts) {
            self.complete(cx, gathering);
        }
        Progress::UnderWay
    }

    /// Answers a collective that waits for nobody any more.
    fn complete(&mut self, cx: &mut Context, gathering: Gathering) {
        let Gathering { kind, members, mut callers } = gathering;
        callers.retain(|&caller| wants_answer(&cx.ledger, caller));
        let Some(first) = callers.first() else { return };

        let needs_all = match kind {
            // Under ULFM the survivors have been told who is missing.
            Collective::Fence => !cx.ledger.jobs[first.part.job()].request.launch.pmix.ulfm,
            Collective::Connect | Collective::FormGroup(_) => true,
            Collective::Disconnect | Collective::DissolveGroup(_) | Collective::Setup => false,
        };
        let is_running = |&member: &WorldRank| self.directory.is_running(&cx.ledger, member);
        if needs_all && !members.iter().all(is_running) {
            return respond(cx, &callers, Answer::Refused(Refusal::MemberMissing));
        }
        let Some(data) = gathered_data(&cx.ledger, &callers) else {
            return respond(cx, &callers, Answer::Refused(Refusal::NoRoom));
        };

        let worlds = BTreeSet::from_iter(members.iter().map(|member| member.world));
        for world in worlds {
            self.introductions.introduce(cx, world, callers.iter().map(|caller| caller.part));
        }
        let number = cx.ledger.exchange.message_count;
        respond(cx, &callers, Answer::Gathered { data, number });
    }
}

fn begin_spawn(cx: &mut Context, usage: &Usage, caller: Caller, request: SpawnRequest) -> Progress {
    let was_begun_by_last_head = launches::world_for(&cx.ledger, caller).is_some();
    if was_begun_by_last_head {
        return Progress::UnderWay;
    }
    match spawn::begin(cx, usage, caller, request) {
        Ok(()) => Progress::UnderWay,
        Err(refusal) => Progress::Done(Answer::Refused(refusal)),
    }
}

/// Ranks that are being stopped get none: they would only go on to report that their peers are missing.
fn wants_answer(ledger: &Ledger, caller: Caller) -> bool {
    ledger.exchange.unanswered.contains_key(&caller)
        && !ledger.jobs[caller.part.job()].is_stopping()
        && !launches::has_failed(ledger, caller.part.attempt)
}

/// What the callers have brought to a collective, in their order. `None` if that is too much.
fn gathered_data(ledger: &Ledger, callers: &[Caller]) -> Option<Bytes> {
    let mut shares = Vec::new();
    for caller in callers {
        if let Call::Gather { data, .. } = &ledger.exchange.unanswered[caller].call {
            shares.push(&data[..]);
        }
    }
    let total_bytes: usize = shares.iter().map(|share| share.len()).sum();
    (total_bytes <= MAX_DATA_BYTES).then(|| shares.concat().into())
}
