//! One part's calls to the head. Its PMIx server and its PMI ranks share one sequence of numbers.

use std::collections::BTreeMap;

use rlaunch_wire::pmix::{PmixReport, PmixRequest};
use rlaunch_wire::tree::JobReport;
use rlaunch_wire::{AttemptId, Rank};

use super::channel::Channel;

/// Who waits for the answer.
#[derive(Debug)]
pub(super) enum Asker {
    /// With its own number for the call.
    PmixServer(u64),
    /// With the name of the PMI reply.
    Rank { rank: Rank, reply_name: &'static str },
    /// All of the ranks, in a PMI barrier that is carried out as a fence.
    Barrier,
}

#[derive(Debug)]
pub(super) struct Calls {
    attempt: AttemptId,
    made: u64,
    open: BTreeMap<u64, Asker>,
}

impl Calls {
    pub fn new(attempt: AttemptId) -> Self {
        Self { attempt, made: 0, open: BTreeMap::new() }
    }

    pub fn make(&mut self, asker: Asker, request: PmixRequest, channel: &mut Channel) {
        let number = self.made;
        self.made += 1;
        self.open.insert(number, asker);
        channel.report_job(self.attempt, JobReport::Pmix(PmixReport::Request { number, request }));
    }

    /// For a call that has been answered. `None` if it was answered before.
    pub fn close(&mut self, number: u64) -> Option<Asker> {
        self.open.remove(&number)
    }
}
