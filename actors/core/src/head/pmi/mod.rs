//! The exchange among ranks: PMI barriers, and the requests of the hosts' PMIx servers. A request
//! is in the ledger until it is answered, so it counts once however often a link or a head is replaced.

mod barrier;
mod collectives;
mod delivery;
mod directory;
mod launches;
mod layout;
mod names;
mod spawn;
#[cfg(test)]
mod tests;
mod tools;
mod waiting;
mod worlds;

use std::collections::BTreeSet;

use rlaunch_wire::PartId;
use rlaunch_wire::job::Setup;
use rlaunch_wire::pmix::{
    Answer, Call, Caller, Collective, EventScope, MAX_DATA_BYTES, PmixMessage, PmixReport,
    PmixRequest, Refusal, WorldRank,
};
use rlaunch_wire::tree::JobReport;

use self::collectives::{Collectives, Complete};
use self::delivery::{post, respond};
use self::directory::RankDirectory;
pub use self::tools::{processes_of, release_job};
use self::waiting::{Awaited, WaitingCalls};
use self::worlds::Introductions;
use super::context::Context;
use super::events::{HeadEvent, JobEvent, PmiEvent};
use super::ledger::{Change, ExchangeStep};
use super::scheduler::Usage;
use super::timer::HeadTimer;

#[derive(Debug, Default)]
pub struct Pmi {
    directory: RankDirectory,
    collectives: Collectives,
    waiting: WaitingCalls,
    introductions: Introductions,
}

impl Pmi {
    /// For a new head, once the jobs have been sent out again.
    pub fn resume(&mut self, cx: &mut Context, usage: &Usage) {
        cx.ledger.jobs.ids().into_iter().for_each(|job| barrier::send_release(cx, job));
        delivery::repeat_all(cx);
        for caller in Vec::from_iter(cx.ledger.exchange.unanswered.keys().copied()) {
            self.serve(cx, usage, caller);
        }
    }

    /// For a part that the ledger has.
    pub fn handle_report(
        &mut self,
        cx: &mut Context,
        usage: &Usage,
        part: PartId,
        report: JobReport,
    ) {
        let report = match report {
            JobReport::Pmix(report) => report,
            JobReport::Put(ordinal, entries) => return barrier::put(cx, part, ordinal, entries),
            JobReport::Barrier(ordinal) => return barrier::enter(cx, part, ordinal),
            _ => return,
        };
        match report {
            PmixReport::Wanted => worlds::serve(cx, part),
            PmixReport::Serving(server) => {
                cx.ledger.change_job(part.job(), Change::Serving(part, server))
            }
            PmixReport::Failed(why) => {
                worlds::blame_part(cx, part, &format!("needs PMIx, but {why}"))
            }
            PmixReport::Request(number, request)
                if cx.ledger.exchange.heard.get(&part) <= Some(&number) =>
            {
                cx.ledger.take_step(ExchangeStep::Asked(Caller { part, number }, request));
                self.serve(cx, usage, Caller { part, number });
            }
            PmixReport::Request(..) => {}
            PmixReport::SpawnRefused(message) => {
                cx.emit(HeadEvent::Pmi(part.job(), PmiEvent::SpawnRefused(message)))
            }
            PmixReport::Fetched(caller, data) => {
                self.answer(
                    cx,
                    caller,
                    data.map_or(Answer::Refused(Refusal::NotFound), Answer::Fetched),
                );
            }
            PmixReport::Received(number) => {
                cx.ledger.take_step(ExchangeStep::Received(part, number))
            }
        }
    }

    pub fn time_out(&mut self, cx: &mut Context, caller: Caller) {
        self.collectives.withdraw(caller);
        if let Some(world) = launches::world_for(&cx.ledger, caller) {
            cx.emit(HeadEvent::Pmi(world.job, PmiEvent::SpawnTimedOut(world)));
        }
        self.answer(cx, caller, Answer::Refused(Refusal::TimedOut));
    }

    pub fn handle_event(&mut self, cx: &mut Context, usage: &Usage, event: &HeadEvent) {
        let &HeadEvent::Job(job, ref event) = event else { return };
        match *event {
            JobEvent::WorldLaunched(world)
                if cx.ledger.jobs[job].setup_of(world, &cx.ledger.hosts) != Setup::Never =>
            {
                worlds::describe_to_itself(cx, world)
            }
            JobEvent::PartStarted(part) => {
                launches::review(cx, &mut self.introductions, part.attempt);
                self.wake(cx, usage, Awaited::Start(part));
            }
            JobEvent::RankLeft(culprit, barriers) => barrier::leave(cx, culprit, barriers),
            JobEvent::RanksFailed(ref procs) => {
                post(cx, cx.ledger.jobs[job].part_ids(), PmixMessage::Lost(procs.clone()));
            }
            JobEvent::PartIdle(part) => self.stop_awaiting(cx, part),
            JobEvent::PartEnded(part) => {
                barrier::advance(cx, job);
                launches::review(cx, &mut self.introductions, part.attempt);
                self.directory.forget_if_ended(&cx.ledger, part.attempt);
                self.introductions.forget(part);
                self.waiting.forget_calls_of(part);
                self.stop_awaiting(cx, part);
                self.wake(cx, usage, Awaited::Start(part));
                self.wake(cx, usage, Awaited::Data(part));
            }
            _ => {}
        }
    }

    /// Answers the call, or notes what it waits for.
    fn serve(&mut self, cx: &mut Context, usage: &Usage, caller: Caller) {
        let Some(PmixRequest { call, timeout }) =
            cx.ledger.exchange.unanswered.get(&caller).cloned()
        else {
            return;
        };
        if let Some(timeout) = timeout {
            cx.timers.set_at_latest(HeadTimer::Call(caller), cx.now + timeout);
        }
        let answer = match call {
            Call::Gather(kind, procs, _) => {
                let living = |procs: &[WorldRank]| self.directory.living_parts(&cx.ledger, procs);
                let complete = self.collectives.join(caller, kind, procs, living);
                return complete.into_iter().for_each(|complete| self.complete(cx, complete));
            }
            Call::Fetch(proc) => self.fetch(cx, caller, proc),
            Call::Publish(entries) => {
                let keys = Vec::from_iter(entries.iter().map(|(key, _)| key.clone()));
                let answer = names::publish(cx, caller, entries);
                keys.into_iter().for_each(|key| self.wake(cx, usage, Awaited::Name(key)));
                Ok(answer)
            }
            Call::Lookup { keys, wait } => {
                names::look_up(cx, caller, &keys, wait).map_err(Awaited::Name)
            }
            Call::Unpublish { owner, keys } => Ok(names::unpublish(cx, caller, &owner, &keys)),
            // The last head has begun it.
            Call::Spawn(_) if launches::world_for(&cx.ledger, caller).is_some() => return,
            Call::Spawn(request) => match spawn::begin(cx, usage, caller, request) {
                Ok(()) => return,
                Err(refusal) => Ok(Answer::Refused(refusal)),
            },
            Call::Notify(audience, event) => {
                // The caller's own server has told its ranks.
                let parts = self.directory.parts_in(&cx.ledger, caller.part, &audience).into_iter();
                post(cx, parts.filter(|&part| part != caller.part), PmixMessage::Event(event));
                Ok(Answer::Done)
            }
            Call::Release(EventScope::Procs(procs)) => {
                for (part, ranks) in self.directory.holders(&cx.ledger, &procs) {
                    post(cx, [part], PmixMessage::Release(Some(ranks)));
                }
                Ok(Answer::Done)
            }
            Call::Release(audience) => {
                let parts = self.directory.parts_in(&cx.ledger, caller.part, &audience);
                post(cx, parts, PmixMessage::Release(None));
                Ok(Answer::Done)
            }
            Call::ProcessTable { world, on_this_host } => {
                let host = on_this_host.then_some(caller.part.position);
                tools::process_table(&cx.ledger, world, host).map_err(Awaited::Start)
            }
            Call::Worlds => Ok(tools::list_worlds(&cx.ledger)),
        };
        match answer {
            Ok(answer) => self.answer(cx, caller, answer),
            Err(awaited) => self.waiting.insert(caller, awaited),
        }
    }

    fn answer(&mut self, cx: &mut Context, caller: Caller, answer: Answer) {
        self.waiting.remove(caller);
        respond(cx, &[caller], answer);
    }

    fn wake(&mut self, cx: &mut Context, usage: &Usage, awaited: Awaited) {
        self.waiting.take(&awaited).into_iter().for_each(|caller| self.serve(cx, usage, caller));
    }

    fn fetch(
        &mut self,
        cx: &mut Context,
        caller: Caller,
        proc: WorldRank,
    ) -> Result<Answer, Awaited> {
        let Some(holder) = self.directory.holder(&cx.ledger, proc) else {
            return Ok(Answer::Refused(Refusal::NotFound));
        };
        self.introductions.introduce(cx, proc.world, [caller.part]);
        let Some(rank) = proc.rank else { return Ok(Answer::Fetched(Default::default())) };
        post(cx, [holder], PmixMessage::Fetch(caller, rank));
        Err(Awaited::Data(holder))
    }

    /// A host whose ranks are all gone never calls.
    fn stop_awaiting(&mut self, cx: &mut Context, part: PartId) {
        self.collectives.strike(part).into_iter().for_each(|complete| self.complete(cx, complete));
    }

    fn complete(&mut self, cx: &mut Context, Complete { kind, procs, mut callers }: Complete) {
        let unanswered = &cx.ledger.exchange.unanswered;
        // Ranks that are being stopped would only go on to report that their peers are missing.
        callers.retain(|caller| {
            unanswered.contains_key(caller)
                && !cx.ledger.jobs[caller.part.job()].is_stopping()
                && !launches::has_failed(&cx.ledger, caller.part.attempt)
        });
        let Some(first) = callers.first() else { return };
        let needs_all = match kind {
            // Under ULFM the survivors have been told who is missing.
            Collective::Fence => !cx.ledger.jobs[first.part.job()].request.launch.pmix.ulfm,
            Collective::Connect | Collective::FormGroup(_) => true,
            Collective::Disconnect | Collective::DissolveGroup(_) | Collective::Setup => false,
        };
        if needs_all && !procs.iter().all(|&proc| self.directory.is_running(&cx.ledger, proc)) {
            return respond(cx, &callers, Answer::Refused(Refusal::MemberMissing));
        }
        let data =
            Vec::from_iter(callers.iter().filter_map(|caller| match &unanswered[caller].call {
                Call::Gather(.., data) => Some(&data[..]),
                _ => None,
            }));
        if data.iter().map(|data| data.len()).sum::<usize>() > MAX_DATA_BYTES {
            return respond(cx, &callers, Answer::Refused(Refusal::NoRoom));
        }
        let data = data.concat();
        for world in BTreeSet::from_iter(procs.iter().map(|proc| proc.world)) {
            self.introductions.introduce(cx, world, callers.iter().map(|caller| caller.part));
        }
        respond(cx, &callers, Answer::Gathered(data.into(), cx.ledger.exchange.message_count));
    }
}
