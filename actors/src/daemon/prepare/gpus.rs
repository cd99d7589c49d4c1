//! Gives each rank GPUs of its own. The head has seen to it that enough are free.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::rc::Rc;

use rlaunch_core::text::count;
use rlaunch_wire::Rank;
use rlaunch_wire::job::{JobSpec, Share};

use crate::daemon::environment;
use crate::os::gpus::{self, CUDA, HIP, Installed, ROCR, VisibleGpus};

pub(in crate::daemon) struct Pool {
    installed: Installed,
    taken: Rc<RefCell<BTreeSet<String>>>,
}

pub(super) struct GpuClaim {
    ids: Vec<String>,
    taken: Rc<RefCell<BTreeSet<String>>>,
}

impl Drop for GpuClaim {
    fn drop(&mut self) {
        self.taken.borrow_mut().retain(|id| !self.ids.contains(id));
    }
}

type Assigned = BTreeMap<Rank, VisibleGpus>;

impl Pool {
    pub fn discover() -> Self {
        Self { installed: gpus::installed(), taken: Rc::default() }
    }

    /// How many GPUs a job may use that brings no list of its own.
    pub fn size(&self) -> u32 {
        self.offer(&environment::of_this_host().collect()).ids.len() as u32
    }

    pub(super) fn claim(
        &self,
        spec: &JobSpec,
        share: &Share,
    ) -> Result<(Assigned, BTreeMap<Rank, GpuClaim>), String> {
        let Some(each) = spec.launch.needs.gpus_per_rank else { return Ok(Default::default()) };
        let programs = spec.launch.programs.iter();
        let offers =
            Vec::from_iter(programs.map(|p| self.offer(&environment::of_program(spec, p, &[]))));
        let (mut assigned, mut claims) = (Assigned::new(), BTreeMap::new());
        for (rank, program) in share.ranks() {
            let VisibleGpus { variable, ids: offered } = &offers[program];
            let free = offered.iter().filter(|&id| self.taken.borrow_mut().insert(id.clone()));
            let ids = Vec::from_iter(free.take(each as usize).cloned());
            claims.insert(rank, GpuClaim { ids: ids.clone(), taken: self.taken.clone() });
            if ids.len() < each as usize {
                let gpus = count(offered.len(), "GPU");
                return Err(format!(
                    "too few of its {gpus} are free\nlook at {variable}, there and here"
                ));
            }
            assigned.insert(rank, VisibleGpus { variable, ids });
        }
        Ok((assigned, claims))
    }

    fn offer(&self, env: &BTreeMap<OsString, OsString>) -> VisibleGpus {
        // Slurm sets all of these, whoever made the GPUs.
        let lists = match self.installed {
            Some((CUDA, _)) => &[CUDA][..],
            Some(_) => &[ROCR, HIP, CUDA],
            None => &[CUDA, ROCR, HIP],
        };
        let listed =
            lists.iter().find_map(|&name| Some((name, gpus::ids(env.get(OsStr::new(name))?))));
        let (variable, all) =
            self.installed.unwrap_or((listed.as_ref().map_or(CUDA, |(name, _)| name), 0));
        let ids =
            listed.map_or_else(|| (0..all).map(|id| id.to_string()).collect(), |(_, ids)| ids);
        VisibleGpus { variable, ids }
    }
}

/// torchrun's scripts pick their own among all, by their local rank.
pub(super) fn share_all(assigned: &mut Assigned) {
    let all = Vec::from_iter(assigned.values().flat_map(|own| own.ids.clone()));
    assigned.values_mut().for_each(|own| own.ids.clone_from(&all));
}
