//! Gives each rank GPUs of its own, out of those that its host has or its environment lists.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::process::Command;

use rlaunch_core::daemon::JobInput;
use rlaunch_core::text::count;
use rlaunch_wire::Rank;
use rlaunch_wire::job::{JobSpec, Share};
use tokio::sync::{Mutex, watch};

use crate::daemon::environment;
use crate::daemon::job::JobContext;
use crate::driver::off_thread;

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";

/// The GPUs that a process may use.
#[derive(Clone, Debug)]
pub(in crate::daemon) struct Visibility {
    variable: &'static str,
    ids: Vec<String>,
}

impl Visibility {
    pub fn apply_to(&self, command: &mut Command) {
        if self.variable == ROCR {
            // HIP applies these to what is left after the first, so any of them would hide more.
            command.env_remove(CUDA).env_remove(HIP);
        }
        command.env(self.variable, self.ids.join(","));
    }
}

#[derive(Default)]
pub(super) struct Pool {
    queue: Mutex<()>,
    taken: watch::Sender<BTreeSet<String>>,
}

pub(super) struct Claim {
    ids: Vec<String>,
    taken: watch::Sender<BTreeSet<String>>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.taken.send_modify(|taken| taken.retain(|id| !self.ids.contains(id)));
    }
}

type Dealt = BTreeMap<Rank, Visibility>;

impl Pool {
    /// Waits for as long as earlier jobs have them.
    pub async fn claim(
        &self,
        spec: &JobSpec,
        share: &Share,
        context: &JobContext,
    ) -> Result<(Dealt, BTreeMap<Rank, Claim>), String> {
        let Some(each) = spec.launch.needs.gpus_per_rank else { return Ok(Default::default()) };
        let _turn = self.queue.lock().await;
        let installed = off_thread(installed).await;
        let programs = spec.launch.programs.iter();
        let offers = Vec::from_iter(
            programs.map(|p| offer(&environment::of_program(spec, p, &[]), installed)),
        );
        deal(&offers, share, each, BTreeSet::new()).map_err(
            |(Visibility { ids, .. }, source)| {
                let (ranks, gpus) = (count(share.size(), "rank"), count(ids.len(), "GPU"));
                format!(
                    "too few GPUs for {ranks} with {each} each: {source} {gpus}\n\
                 put fewer ranks on it with --ppn, or lower --gpus-per-rank"
                )
            },
        )?;
        let (mut changes, mut has_said) = (self.taken.subscribe(), false);
        let dealt = loop {
            if let Ok(dealt) = deal(&offers, share, each, changes.borrow_and_update().clone()) {
                break dealt;
            } else if !std::mem::replace(&mut has_said, true) {
                context
                    .tell(JobInput::Notes(vec!["waiting for GPUs that other ranks hold".into()]));
            }
            let _ = changes.changed().await;
        };
        let claims = dealt.iter().map(|(&rank, Visibility { ids, .. })| {
            self.taken.send_modify(|taken| taken.extend(ids.iter().cloned()));
            (rank, Claim { ids: ids.clone(), taken: self.taken.clone() })
        });
        let claims = claims.collect();
        Ok((dealt, claims))
    }
}

/// torchrun's scripts pick their own among all, by their local rank.
pub(super) fn share_all(dealt: &mut Dealt) {
    let all = Vec::from_iter(dealt.values().flat_map(|own| own.ids.clone()));
    dealt.values_mut().for_each(|own| own.ids.clone_from(&all));
}

/// What a program may choose from, and words for who says so.
type Offer = (Visibility, String);

/// Fails with the offer that was too small.
fn deal<'a>(
    offers: &'a [Offer],
    share: &Share,
    each: u32,
    mut taken: BTreeSet<String>,
) -> Result<Dealt, &'a Offer> {
    let dealt = share.ranks().map(|(rank, program)| {
        let (Visibility { variable, ids }, _) = &offers[program];
        let free = ids.iter().filter(|&id| taken.insert(id.clone())).take(each as usize);
        let own = Visibility { variable, ids: free.cloned().collect() };
        if own.ids.len() == each as usize { Ok((rank, own)) } else { Err(&offers[program]) }
    });
    dealt.collect()
}

fn offer(env: &BTreeMap<OsString, OsString>, installed: Option<(&'static str, usize)>) -> Offer {
    // Slurm sets all of these, whoever made the GPUs.
    let lists = match installed {
        Some((CUDA, _)) => &[CUDA][..],
        Some(_) => &[ROCR, HIP, CUDA],
        None => &[CUDA, ROCR],
    };
    match lists.iter().find_map(|&name| Some((name, env.get(OsStr::new(name))?.to_string_lossy())))
    {
        Some((name, list)) => {
            // As for CUDA, the list ends at an entry that can be no GPU, such as -1 or NoDevFiles.
            let is_gpu = |id: &&str| {
                id.parse::<u32>().is_ok() || id.starts_with("GPU-") || id.starts_with("MIG-")
            };
            let ids = list.split(',').map(str::trim).take_while(is_gpu).map(String::from).collect();
            let variable = installed.map_or(name, |(variable, _)| variable);
            (Visibility { variable, ids }, format!("{name} lists"))
        }
        None => {
            let (variable, gpus) = installed.unwrap_or((CUDA, 0));
            (
                Visibility { variable, ids: (0..gpus).map(|id| id.to_string()).collect() },
                "it has".into(),
            )
        }
    }
}

/// Both makers number the GPUs that a process can reach from 0, whatever their devices are called.
fn installed() -> Option<(&'static str, usize)> {
    let paths = |pattern| glob::glob(pattern).into_iter().flatten().flatten();
    let nvidia = || paths("/dev/nvidia[0-9]*").count();
    // The nodes that are CPUs have an id of 0.
    let is_gpu =
        |id: &std::path::PathBuf| std::fs::read_to_string(id).is_ok_and(|id| id.trim() != "0");
    let amd = || paths("/sys/class/kfd/kfd/topology/nodes/*/gpu_id").filter(is_gpu).count();
    [(CUDA, nvidia()), (ROCR, amd())].into_iter().find(|&(_, gpus)| gpus > 0)
}
