//! A host's GPUs, and the variables that list those which a process may use.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry};
use std::path::Path;

pub(crate) const CUDA: &str = "CUDA_VISIBLE_DEVICES";
pub(crate) const ROCR: &str = "ROCR_VISIBLE_DEVICES";
pub(crate) const HIP: &str = "HIP_VISIBLE_DEVICES";
const LISTS: [&str; 3] = [CUDA, ROCR, HIP];

/// Their maker's variable, and how many there are.
pub type Installed = Option<(&'static str, usize)>;

/// The GPUs that a process may use.
#[derive(Clone, Debug)]
pub(crate) struct VisibleGpus {
    pub variable: &'static str,
    pub ids: Vec<String>,
}

impl VisibleGpus {
    /// The variables that a process with these GPUs must not have.
    pub fn conflicts(&self) -> &'static [&'static str] {
        // HIP applies these to what is left after the first, so any of them would hide more.
        if self.variable == ROCR { &[CUDA, HIP] } else { &[] }
    }
}

/// Both makers number the GPUs that a process can reach from 0, whatever their devices are called.
pub fn installed() -> Installed {
    if Path::new("/dev/nvidiactl").exists() {
        return Some((CUDA, glob::glob("/dev/nvidia[0-9]*").ok()?.flatten().count()));
    }
    // The nodes that are CPUs have an id of 0.
    let is_gpu = |node: &DirEntry| {
        fs::read_to_string(node.path().join("gpu_id")).is_ok_and(|id| id.trim() != "0")
    };
    let amd =
        fs::read_dir("/sys/class/kfd/kfd/topology/nodes").ok()?.flatten().filter(is_gpu).count();
    (amd > 0).then_some((ROCR, amd))
}

/// As for CUDA, a list ends at an entry that can be no GPU, such as -1 or NoDevFiles.
pub(crate) fn ids(list: &OsStr) -> Vec<String> {
    let is_gpu =
        |id: &&str| id.parse::<u32>().is_ok() || id.starts_with("GPU-") || id.starts_with("MIG-");
    list.to_string_lossy().split(',').map(str::trim).take_while(is_gpu).map(String::from).collect()
}

/// Whether it merely lists all that Slurm has given the caller's node. Other nodes have their own.
pub(crate) fn is_slurms_list(
    (name, list): &(OsString, OsString),
    forwarded: &[(OsString, OsString)],
) -> bool {
    let is_its_length = |(name, count): &(OsString, OsString)| {
        name == "SLURM_GPUS_ON_NODE" && *count == *ids(list).len().to_string()
    };
    LISTS.iter().any(|known| name == known) && forwarded.iter().any(is_its_length)
}

/// Whether it lists GPUs by their UUIDs, which no other host has.
pub(crate) fn names_devices((name, list): &(OsString, OsString)) -> bool {
    LISTS.iter().any(|known| name == known) && ids(list).iter().any(|id| id.parse::<u32>().is_err())
}

/// The length of the shortest list that a program would have.
pub fn listed(forwarded: &[(OsString, OsString)], own: &[(OsString, OsString)]) -> Option<u32> {
    let all = forwarded.iter().filter(|variable| !is_slurms_list(variable, forwarded)).chain(own);
    let lists = LISTS.iter().filter_map(|known| all.clone().rfind(|(name, _)| name == known));
    lists.map(|(_, list)| ids(list).len() as u32).min()
}
