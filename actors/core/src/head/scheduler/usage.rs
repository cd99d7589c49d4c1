//! The slots, cores and GPUs that jobs hold on each host.

use std::collections::BTreeMap;

use rlaunch_wire::{JobId, Position};

use crate::head::ledger::Ledger;
use crate::placement::Use;

#[derive(Debug, Default)]
pub struct Usage(BTreeMap<Position, HostUsage>);

#[derive(Debug, Default)]
struct HostUsage {
    by_job: BTreeMap<JobId, Use>,
    /// Slots, cores and GPUs. These are wider than a job's, so that no sum overflows.
    totals: [u64; 3],
}

impl Usage {
    pub fn by_all(&self, host: Position) -> Use {
        self.0.get(&host).map_or(Use::default(), |usage| narrow(usage.totals))
    }

    pub fn by_job(&self, job: JobId, host: Position) -> Use {
        self.0.get(&host).and_then(|usage| usage.by_job.get(&job)).copied().unwrap_or_default()
    }

    pub fn by_others(&self, job: JobId, host: Position) -> Use {
        let totals = self.0.get(&host).map_or([0; 3], |usage| usage.totals);
        let own = widen(self.by_job(job, host));
        narrow(std::array::from_fn(|kind| totals[kind] - own[kind]))
    }

    /// Reads again what the job holds on the host. Returns whether that has changed.
    pub(super) fn update(&mut self, ledger: &Ledger, job: JobId, host: Position) -> bool {
        let (new, usage) = (held(ledger, job, host), self.0.entry(host).or_default());
        let old = match new == Use::default() {
            true => usage.by_job.remove(&job),
            false => usage.by_job.insert(job, new),
        };
        let [old, new] = [old.unwrap_or_default(), new].map(widen);
        usage.totals = std::array::from_fn(|kind| usage.totals[kind] - old[kind] + new[kind]);
        old != new
    }

    /// A host that comes back may have other cores than it had.
    pub(super) fn update_host(&mut self, ledger: &Ledger, host: Position) {
        let jobs = self.0.get(&host).into_iter().flat_map(|usage| usage.by_job.keys().copied());
        Vec::from_iter(jobs).into_iter().for_each(|job| _ = self.update(ledger, job, host));
    }
}

fn held(ledger: &Ledger, job: JobId, host: Position) -> Use {
    let Some(job) = ledger.jobs.get(job) else { return Use::default() };
    let ((slots, own_slots), layout) = (job.slots_on(host), &job.request.layout);
    let binding = layout.binding.filter(|_| slots > 0);
    Use {
        slots,
        cores: binding
            .map_or(0, |binding| binding.cores_held_by(slots, ledger.hosts[host].shape())),
        gpus: layout.gpus.map_or(0, |gpus| own_slots.saturating_mul(gpus.per_rank)),
    }
}

fn widen(Use { slots, cores, gpus }: Use) -> [u64; 3] {
    [slots, cores, gpus].map(u64::from)
}

fn narrow(totals: [u64; 3]) -> Use {
    let [slots, cores, gpus] = totals.map(|total| total.try_into().unwrap_or(u32::MAX));
    Use { slots, cores, gpus }
}
