//! Fences and the other collectives. A new head makes them again from the unanswered requests.

use std::collections::BTreeSet;

use rlaunch_wire::PartId;
use rlaunch_wire::pmix::{Answer, Call, Caller, Collective, MAX_DATA_BYTES, Proc, Refusal};

use crate::head::Head;

#[derive(Debug)]
pub(in crate::head) struct Gathering {
    collective: Collective,
    procs: Vec<Proc>,
    /// Parts by name rather than a count, so that one that dies can be struck off.
    awaited: BTreeSet<PartId>,
    callers: Vec<Caller>,
}

impl Head {
    pub(super) fn gather(&mut self, caller: Caller, collective: Collective, mut procs: Vec<Proc>) {
        procs.sort_unstable();
        let is_it = |known: &Gathering| {
            known.awaited.contains(&caller.part)
                && known.collective == collective
                && known.procs == procs
        };
        let at = self.gatherings.iter().position(is_it).unwrap_or(self.gatherings.len());
        if at == self.gatherings.len() {
            let living = self.holders(&procs).into_iter().filter(|(id, ranks)| {
                let part = &self.ledger.jobs[id.job()].parts[id];
                ranks.iter().any(|rank| !part.fates.contains_key(rank))
            });
            let awaited = living.map(|(part, _)| part).collect();
            self.gatherings.push(Gathering { collective, procs, awaited, callers: Vec::new() });
        }
        self.gatherings[at].awaited.remove(&caller.part);
        self.gatherings[at].callers.push(caller);
        self.complete_gatherings();
    }

    /// A host whose ranks are all gone never calls.
    pub(in crate::head) fn leave_gatherings_if_done(&mut self, part: PartId) {
        let is_done = || self.ledger.jobs[part.job()].parts[&part].running().next().is_none();
        if !self.gatherings.is_empty() && is_done() {
            self.leave_gatherings(part);
        }
    }

    pub(super) fn leave_gatherings(&mut self, part: PartId) {
        self.gatherings.iter_mut().for_each(|gathering| _ = gathering.awaited.remove(&part));
        self.complete_gatherings();
    }

    pub(super) fn withdraw_from_gathering(&mut self, caller: Caller) {
        self.gatherings.retain_mut(|gathering| {
            let withdrawn = gathering.callers.extract_if(.., |known| *known == caller);
            gathering.awaited.extend(withdrawn.map(|caller| caller.part));
            !gathering.callers.is_empty()
        });
    }

    fn complete_gatherings(&mut self) {
        for gathering in
            Vec::from_iter(self.gatherings.extract_if(.., |known| known.awaited.is_empty()))
        {
            self.complete(gathering);
        }
    }

    fn complete(&mut self, Gathering { procs, mut callers, .. }: Gathering) {
        let unanswered = &self.ledger.exchange.unanswered;
        // Ranks that are being stopped would only go on to report that their peers are missing.
        callers.retain(|c| {
            unanswered.contains_key(c) && !self.ledger.jobs[c.part.job()].is_stopping()
        });
        let data =
            Vec::from_iter(callers.iter().filter_map(|caller| match &unanswered[caller].call {
                Call::Gather(.., data) => Some(&data[..]),
                _ => None,
            }));
        if data.iter().map(|data| data.len()).sum::<usize>() > MAX_DATA_BYTES {
            return self.respond(&callers, Answer::Refused(Refusal::NoRoom));
        }
        let data = data.concat();
        for world in BTreeSet::from_iter(procs.iter().map(|proc| proc.world)) {
            self.introduce(world, callers.iter().map(|caller| caller.part));
        }
        self.respond(&callers, Answer::Gathered(data.into(), self.ledger.exchange.mail_count));
    }
}
