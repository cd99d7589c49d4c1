//! Gives each rank, and each batch of tasks, GPUs of its own. The head has seen to it that enough are free.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::sync::{Arc, Mutex, MutexGuard};

use rlaunch_core::text::count;
use rlaunch_os::gpus::{self, CUDA, HIP, Installed, ROCR, VisibleGpus};
use rlaunch_wire::Rank;
use rlaunch_wire::job::{JobSpec, Share};

use crate::daemon::environment;

/// The ids of the GPUs that this daemon's ranks and tasks hold.
#[derive(Clone, Default)]
struct Taken(Arc<Mutex<BTreeSet<String>>>);

impl Taken {
    fn lock(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.0.lock().expect("a panic ends the process")
    }
}

/// This host's GPUs. A clone hands out the same ones.
#[derive(Clone)]
pub(in crate::daemon) struct Pool {
    installed: Option<Installed>,
    taken: Taken,
}

/// One rank's or batch's hold on its GPUs. Dropping it frees them.
pub(super) struct GpuClaim {
    ids: Vec<String>,
    taken: Taken,
}

impl Drop for GpuClaim {
    fn drop(&mut self) {
        self.taken.lock().retain(|id| !self.ids.contains(id));
    }
}

/// The GPUs of one job's ranks here.
#[derive(Default)]
pub(super) struct Assigned {
    pub visible: BTreeMap<Rank, VisibleGpus>,
    pub claims: BTreeMap<Rank, GpuClaim>,
}

impl Assigned {
    /// Lets each rank see the GPUs of all, since torchrun's scripts pick their own by their local rank.
    pub fn show_all_to_each(&mut self) {
        let all: Vec<String> = self.visible.values().flat_map(|own| own.ids.clone()).collect();
        for own in self.visible.values_mut() {
            own.ids.clone_from(&all);
        }
    }
}

impl Pool {
    pub fn discover() -> Self {
        Self { installed: gpus::installed(), taken: Taken::default() }
    }

    /// How many GPUs a job may use that brings no list of its own.
    pub fn size(&self) -> u32 {
        let env = environment::of_this_host().collect();
        self.offer(&env).ids.len() as u32
    }

    pub(super) fn assign(&self, spec: &JobSpec, share: &Share) -> Result<Assigned, String> {
        let mut assigned = Assigned::default();
        let Some(per_rank) = spec.launch.needs.gpus_per_rank else { return Ok(assigned) };

        let mut offers = Vec::new();
        for program in &spec.launch.programs {
            offers.push(self.offer(&environment::of_program(spec, program, &[])));
        }

        for (rank, program) in share.ranks() {
            let (visible, claim) = self.claim(&offers[program], per_rank)?;
            assigned.visible.insert(rank, visible);
            assigned.claims.insert(rank, claim);
        }
        Ok(assigned)
    }

    /// Takes this many of the offered GPUs, unless too few are free.
    pub(super) fn claim(
        &self,
        offer: &VisibleGpus,
        wanted: u32,
    ) -> Result<(VisibleGpus, GpuClaim), String> {
        let VisibleGpus { variable, ids: offered } = offer;
        let mut claim = GpuClaim { ids: Vec::new(), taken: self.taken.clone() };
        for id in offered {
            if claim.ids.len() < wanted as usize && self.taken.lock().insert(id.clone()) {
                claim.ids.push(id.clone());
            }
        }
        if claim.ids.len() < wanted as usize {
            let gpus = count(offered.len(), "GPU");
            return Err(format!(
                "too few of its {gpus} are free\nlook at {variable}, there and here"
            ));
        }
        Ok((VisibleGpus { variable, ids: claim.ids.clone() }, claim))
    }

    /// The GPUs that a program with these variables may use: those that it lists, or else all.
    pub(super) fn offer(&self, env: &BTreeMap<OsString, OsString>) -> VisibleGpus {
        // Slurm sets all of these, whoever made the GPUs.
        let variables: &[&'static str] = match self.installed {
            Some(Installed { variable: CUDA, .. }) => &[CUDA],
            Some(_) => &[ROCR, HIP, CUDA],
            None => &[CUDA, ROCR, HIP],
        };
        for &name in variables {
            if let Some(list) = env.get(OsStr::new(name)) {
                let variable = self.installed.map_or(name, |installed| installed.variable);
                return VisibleGpus { variable, ids: gpus::ids(list) };
            }
        }

        let all = self.installed.unwrap_or(Installed { variable: CUDA, count: 0 });
        let ids = (0..all.count).map(|id| id.to_string()).collect();
        VisibleGpus { variable: all.variable, ids }
    }
}
