//! The slots, cores, GPUs and memory that jobs hold on each host.

use std::collections::BTreeMap;

use rlaunch_wire::tasks::Resources;
use rlaunch_wire::{JobId, Position};

use crate::head::ledger::Ledger;
use crate::placement::Use;

/// An index of the ledger, which the scheduler keeps up as it hears of claims.
#[derive(Debug, Default)]
pub struct Usage {
    by_host: BTreeMap<Position, HostUsage>,
}

#[derive(Debug, Default)]
struct HostUsage {
    /// Has no entry for a job that holds nothing.
    by_job: BTreeMap<JobId, Use>,
    total: Total,
}

/// A sum of [`Use`]s. It is wider than one job's, so that it cannot overflow.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Total {
    slots: u64,
    cores: u64,
    gpus: u64,
    memory_bytes: u64,
}

impl Usage {
    pub fn by_all(&self, host: Position) -> Use {
        self.total_on(host).as_use()
    }

    pub fn by_job(&self, job: JobId, host: Position) -> Use {
        self.by_host
            .get(&host)
            .and_then(|usage| usage.by_job.get(&job))
            .copied()
            .unwrap_or_default()
    }

    pub fn by_others(&self, job: JobId, host: Position) -> Use {
        self.total_on(host).minus(self.by_job(job, host)).as_use()
    }

    /// Reads again what the job holds on the host. Returns whether that has changed.
    pub(super) fn update(&mut self, ledger: &Ledger, job: JobId, host: Position) -> bool {
        let new = held(ledger, job, host);
        let usage = self.by_host.entry(host).or_default();
        let old = usage.by_job.remove(&job).unwrap_or_default();
        if new != Use::default() {
            usage.by_job.insert(job, new);
        }
        usage.total = usage.total.minus(old).plus(new);
        old != new
    }

    /// A host that comes back may have other cores than it had.
    pub(super) fn update_host(&mut self, ledger: &Ledger, host: Position) {
        let Some(usage) = self.by_host.get(&host) else { return };
        for job in Vec::from_iter(usage.by_job.keys().copied()) {
            self.update(ledger, job, host);
        }
    }

    pub(super) fn check_invariants(&self, ledger: &Ledger) {
        for (&host, usage) in &self.by_host {
            let mut total = Total::default();
            for (&job, &known) in &usage.by_job {
                let held = held(ledger, job, host);
                assert_eq!(known, held, "invariant: what job {job} uses on {host:?}");
                total = total.plus(known);
            }
            assert_eq!(usage.total, total, "invariant: the total use on {host:?}");
        }
        for &id in &ledger.jobs.started {
            let job = &ledger.jobs[id];
            for host in job.claimed_hosts() {
                let known = self.by_job(id, host).slots;
                assert_eq!(
                    known,
                    job.slots_on(host).all,
                    "invariant: job {id}'s slots on {host:?}"
                );
            }
        }
    }

    fn total_on(&self, host: Position) -> Total {
        self.by_host.get(&host).map_or(Total::default(), |usage| usage.total)
    }
}

impl Total {
    fn plus(self, other: Use) -> Self {
        Self {
            slots: self.slots + u64::from(other.slots),
            cores: self.cores + u64::from(other.cores),
            gpus: self.gpus + u64::from(other.gpus),
            memory_bytes: self.memory_bytes + other.memory_bytes,
        }
    }

    fn minus(self, other: Use) -> Self {
        Self {
            slots: self.slots - u64::from(other.slots),
            cores: self.cores - u64::from(other.cores),
            gpus: self.gpus - u64::from(other.gpus),
            memory_bytes: self.memory_bytes - other.memory_bytes,
        }
    }

    fn as_use(self) -> Use {
        let narrow = |total: u64| total.try_into().unwrap_or(u32::MAX);
        Use {
            slots: narrow(self.slots),
            cores: narrow(self.cores),
            gpus: narrow(self.gpus),
            memory_bytes: self.memory_bytes,
        }
    }
}

fn held(ledger: &Ledger, id: JobId, host: Position) -> Use {
    let Some(job) = ledger.jobs.get(id) else { return Use::default() };
    let slots = job.slots_on(host);
    let layout = &job.request.layout;
    let cores = match layout.binding {
        Some(binding) if slots.all > 0 => {
            binding.cores_held_by(slots.all, ledger.hosts[host].shape())
        }
        _ => 0,
    };
    if job.kind().has_executors()
        && let Some((_, holding)) = ledger.jobs.executor_on(id, host)
    {
        let Resources { slots, gpus, memory_bytes } = holding.resources;
        return Use { slots, cores, gpus, memory_bytes };
    }
    let gpus = layout.gpus.map_or(0, |gpus| slots.own.saturating_mul(gpus.per_rank));
    Use { slots: slots.all, cores, gpus, memory_bytes: 0 }
}
