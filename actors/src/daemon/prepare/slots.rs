//! Claims GPUs and CPUs for each batch of a list's tasks, from among those that ranks claim.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rlaunch_core::binding::Cpus;
use rlaunch_core::executor::LocalSlot;
use rlaunch_os::gpus::VisibleGpus;
use rlaunch_wire::job::{JobSpec, StartError};
use rlaunch_wire::tasks::TaskNeeds;

use super::{Preparer, cpus, gpus};
use crate::daemon::environment;
use crate::daemon::host::HostInfo;

/// What the tasks of one batch have of the host.
#[derive(Clone, PartialEq)]
pub(in crate::daemon) struct Placement {
    pub cpu_count: u32,
    /// `None` leaves them unbound.
    pub cpus: Option<Cpus>,
    /// `None` leaves the variables that list GPUs as they are.
    pub gpus: Option<VisibleGpus>,
}

pub(in crate::daemon) enum SlotError {
    /// Others hold what the batch needs. This says what.
    Taken(String),
    /// The job's pinning does not suit this host.
    Unfit(StartError),
}

/// What one list's running batches hold on this host.
pub(in crate::daemon) struct SlotClaims {
    host: HostInfo,
    spec: Arc<JobSpec>,
    pool: gpus::Pool,
    /// The GPUs that the list may choose from.
    offer: VisibleGpus,
    /// Some of the list's tasks have GPUs, so the others must not find any.
    hides_gpus: bool,
    held: BTreeMap<LocalSlot, Held>,
    /// All that the user has been told, or is about to be.
    said: BTreeSet<String>,
    new_notes: Vec<String>,
}

struct Held {
    placement: Placement,
    _gpus: gpus::GpuClaim,
    _cpus: Option<cpus::Claim>,
}

impl SlotClaims {
    pub fn new(preparer: &Preparer, spec: Arc<JobSpec>) -> Self {
        let env = environment::of_program(&spec, &spec.launch.programs[0], &[]);
        Self {
            host: preparer.host.clone(),
            pool: preparer.gpus.clone(),
            offer: preparer.gpus.offer(&env),
            hides_gpus: spec.has_gpu_tasks,
            held: BTreeMap::new(),
            said: BTreeSet::new(),
            new_notes: Vec::new(),
            spec,
        }
    }

    /// A slot that holds something already keeps that.
    pub fn claim(&mut self, slot: LocalSlot, needs: TaskNeeds) -> Result<&Placement, SlotError> {
        if !self.held.contains_key(&slot) {
            let held = self.claim_anew(slot, needs)?;
            self.held.insert(slot, held);
        }
        Ok(&self.held[&slot].placement)
    }

    fn claim_anew(&mut self, slot: LocalSlot, needs: TaskNeeds) -> Result<Held, SlotError> {
        let (visible, gpus) =
            self.pool.claim(&self.offer, needs.size.gpus).map_err(SlotError::Taken)?;
        // A list that is read as it comes shows this only now.
        self.hides_gpus |= needs.size.gpus > 0;

        let mut bound =
            cpus::bind_slot(&self.host, &self.spec, slot, needs).map_err(SlotError::Unfit)?;
        for note in bound.notes {
            if self.said.insert(note.clone()) {
                self.new_notes.push(note);
            }
        }

        let placement = Placement {
            cpu_count: needs.size.slots,
            cpus: bound.cpus.remove(&slot),
            gpus: self.hides_gpus.then_some(visible),
        };
        Ok(Held { placement, _gpus: gpus, _cpus: bound.claims.remove(&slot) })
    }

    pub fn release(&mut self, slot: LocalSlot) {
        self.held.remove(&slot);
    }

    /// What the user is to hear of the last claims, and has not heard before.
    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.new_notes)
    }
}
