//! Serves the hosts' PMIx servers. Requests and mail are in the ledger until they are answered or
//! confirmed, so each counts once however often a link or a head is replaced.

mod gather;
mod names;
mod tools;

use std::collections::BTreeSet;
use std::sync::Arc;

use rlaunch_wire::pmix::{Answer, Audience, Call, Caller, Mail, Proc, Refusal, Report, Request};
use rlaunch_wire::tree::Order;
use rlaunch_wire::{AttemptId, PartId, Rank, exit};

pub(super) use self::gather::Gathering;
use super::failure::Kind;
use super::ledger::{Change, Step};
use super::{Head, Timer};

impl Head {
    pub(super) fn handle_pmix_report(&mut self, part: PartId, report: Report) {
        let exchange = &self.ledger.exchange;
        match report {
            Report::Wanted => self.serve_world(part),
            Report::Serving(server) => {
                self.ledger.change_job(part.job(), Change::Serving(part, server))
            }
            Report::Failed(why) => {
                self.blame_part(
                    part,
                    Kind::Collective,
                    exit::FAILED,
                    &format!("needs PMIx, but {why}"),
                );
            }
            Report::Request(number, request) if exchange.heard.get(&part) <= Some(&number) => {
                self.ledger.take_step(Step::Asked(Caller { part, number }, request));
                self.take_up(Caller { part, number });
            }
            Report::Request(..) => {}
            Report::Fetched(caller, data) => {
                self.respond(
                    &[caller],
                    data.map_or(Answer::Refused(Refusal::NotFound), Answer::Fetched),
                );
            }
            Report::Received(number) => self.ledger.take_step(Step::Received(part, number)),
        }
    }

    pub(super) fn resume_exchange(&mut self) {
        Vec::from_iter(self.ledger.exchange.mail.keys().copied())
            .into_iter()
            .for_each(|n| self.deliver(n));
        for caller in Vec::from_iter(self.ledger.exchange.unanswered.keys().copied()) {
            self.take_up(caller);
        }
    }

    fn take_up(&mut self, caller: Caller) {
        let Some(Request { call, timeout }) = self.ledger.exchange.unanswered.get(&caller).cloned()
        else {
            return;
        };
        if let Some(timeout) = timeout {
            self.timers.set_at_latest(Timer::Call(caller), self.now + timeout);
        }
        let answer = match call {
            Call::Gather(collective, procs, _) => return self.gather(caller, collective, procs),
            Call::Fetch(proc) => self.fetch(caller, proc),
            Call::Publish(entries) => Some(self.publish(caller, entries)),
            Call::Lookup { keys, wait } => self.look_up(caller, &keys, wait),
            Call::Unpublish { owner, keys } => Some(self.unpublish(caller, &owner, &keys)),
            Call::Spawn { parent, programs, map_by, oversubscribe } => {
                Some(self.spawn(caller.part, parent, programs, map_by, oversubscribe))
            }
            Call::Notify(audience, event) => {
                // The caller's own server has told its ranks.
                let parts = self.parts_in(caller.part, &audience).into_iter();
                self.post(parts.filter(|&part| part != caller.part), Mail::Event(event));
                Some(Answer::Done)
            }
            Call::Release(audience) => Some(self.release_for(caller.part, &audience)),
            Call::ProcessTable { world, on_this_host } => {
                self.process_table(caller.part, world, on_this_host)
            }
            Call::Worlds => Some(self.list_worlds()),
        };
        answer.into_iter().for_each(|answer| self.respond(&[caller], answer));
    }

    /// For when what these calls wait for may have happened.
    fn take_up_again(&mut self, is_concerned: impl Fn(&Call) -> bool) {
        let waiting = self
            .ledger
            .exchange
            .unanswered
            .iter()
            .filter(|(_, request)| is_concerned(&request.call));
        Vec::from_iter(waiting.map(|(&caller, _)| caller))
            .into_iter()
            .for_each(|caller| self.take_up(caller));
    }

    /// Nobody need wait for it any more.
    pub(super) fn leave_exchange(&mut self, part: PartId) {
        self.leave_gatherings(part);
        self.take_up_again(|call| match call {
            Call::Fetch(Proc { world, .. }) | Call::ProcessTable { world, .. } => {
                *world == part.attempt
            }
            _ => false,
        });
    }

    pub(super) fn time_out_call(&mut self, caller: Caller) {
        self.withdraw_from_gathering(caller);
        self.respond(&[caller], Answer::Refused(Refusal::TimedOut));
    }

    fn respond(&mut self, callers: &[Caller], answer: Answer) {
        let waiting =
            callers.iter().filter(|caller| self.ledger.exchange.unanswered.contains_key(caller));
        let callers = Vec::from_iter(waiting.copied());
        callers.iter().for_each(|&caller| self.timers.cancel(Timer::Call(caller)));
        self.post(
            Vec::from_iter(callers.iter().map(|caller| caller.part)),
            Mail::Answer(callers, answer),
        );
    }

    pub(super) fn post(&mut self, parts: impl IntoIterator<Item = PartId>, mail: Mail) {
        let parts = BTreeSet::from_iter(parts);
        if !parts.is_empty() {
            self.ledger.take_step(Step::Posted(parts, Arc::new(mail)));
            self.deliver(self.ledger.exchange.mail_count);
        }
    }

    fn deliver(&mut self, number: u64) {
        let (parts, mail) = self.ledger.exchange.mail[&number].clone();
        self.order_parts(&Vec::from_iter(parts), |attempt| {
            Order::Mail(attempt, number, mail.clone())
        });
    }

    /// Describes a world to those of the parts that are not its own.
    pub(super) fn introduce(&mut self, world: AttemptId, parts: impl IntoIterator<Item = PartId>) {
        let strangers = Vec::from_iter(parts.into_iter().filter(|part| part.attempt != world));
        if !strangers.is_empty()
            && let Some(world) = self.describe(world)
        {
            self.post(strangers, Mail::World(world));
        }
    }

    fn fetch(&mut self, caller: Caller, proc: Proc) -> Option<Answer> {
        let Some(&(holder, _)) = self.holders(&[proc]).first() else {
            return Some(Answer::Refused(Refusal::NotFound));
        };
        self.introduce(proc.world, [caller.part]);
        let Some(rank) = proc.rank else { return Some(Answer::Fetched(Default::default())) };
        self.post([holder], Mail::Fetch(caller, rank));
        None
    }

    /// The parts that have any of these, each with the job's numbers for those that it has.
    fn holders(&self, procs: &[Proc]) -> Vec<(PartId, Vec<Rank>)> {
        let (wanted, mut holders) = (BTreeSet::from_iter(procs.iter().copied()), Vec::new());
        for world in BTreeSet::from_iter(procs.iter().map(|proc| proc.world)) {
            let Some(job) = self.ledger.jobs.get(world.job) else { continue };
            let first = job.first_rank_of(world);
            let is_wanted = |&rank: &Rank| {
                [None, Some(rank - first)]
                    .iter()
                    .any(|&rank| wanted.contains(&Proc { world, rank }))
            };
            for (id, part) in job.parts_of(world) {
                let ranks =
                    Vec::from_iter(part.share.ranks().map(|(rank, _)| rank).filter(is_wanted));
                holders.extend((!ranks.is_empty()).then_some((id, ranks)));
            }
        }
        holders
    }

    fn parts_in(&self, caller: PartId, audience: &Audience) -> Vec<PartId> {
        let of_job = self.ledger.jobs[caller.job()].parts.keys().copied();
        match audience {
            Audience::Procs(procs) => {
                self.holders(procs).into_iter().map(|(part, _)| part).collect()
            }
            Audience::Job => of_job.collect(),
            Audience::JobOnThisHost => {
                of_job.filter(|part| part.position == caller.position).collect()
            }
        }
    }
}
