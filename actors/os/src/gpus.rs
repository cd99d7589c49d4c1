//! A host's GPUs, and the variables that list those which a process may use.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry};
use std::path::Path;

/// NVIDIA's list, which AMD's HIP reads too.
pub const CUDA: &str = "CUDA_VISIBLE_DEVICES";
/// The list of AMD's lowest layer.
pub const ROCR: &str = "ROCR_VISIBLE_DEVICES";
/// HIP's list, which chooses among those that [`ROCR`] leaves.
pub const HIP: &str = "HIP_VISIBLE_DEVICES";
const LISTS: [&str; 3] = [CUDA, ROCR, HIP];

/// A name and its value.
type Variable = (OsString, OsString);

/// The GPUs that this host's driver shows.
#[derive(Clone, Copy, Debug)]
pub struct Installed {
    /// Their maker's list.
    pub variable: &'static str,
    /// Both makers number the GPUs that a process can reach from 0, whatever their devices are called.
    pub count: usize,
}

/// The GPUs that a process may use.
#[derive(Clone, Debug, PartialEq)]
pub struct VisibleGpus {
    /// The variable that is to list them.
    pub variable: &'static str,
    /// Their numbers or UUIDs.
    pub ids: Vec<String>,
}

impl VisibleGpus {
    /// The variables that a process with these GPUs must not have.
    pub fn conflicts(&self) -> &'static [&'static str] {
        // HIP applies these to what is left after ROCR's list, so either would hide more.
        if self.variable == ROCR { &[CUDA, HIP] } else { &[] }
    }
}

/// `None` if the host has neither NVIDIA's driver nor one of AMD's GPUs.
pub fn installed() -> Option<Installed> {
    if Path::new("/dev/nvidiactl").exists() {
        let devices = glob::glob("/dev/nvidia[0-9]*").ok()?.flatten();
        return Some(Installed { variable: CUDA, count: devices.count() });
    }

    let nodes = fs::read_dir("/sys/class/kfd/kfd/topology/nodes").ok()?.flatten();
    let count = nodes.filter(is_amd_gpu).count();
    (count > 0).then_some(Installed { variable: ROCR, count })
}

/// The nodes of AMD's topology that are CPUs have an id of 0.
fn is_amd_gpu(node: &DirEntry) -> bool {
    fs::read_to_string(node.path().join("gpu_id")).is_ok_and(|id| id.trim() != "0")
}

/// A list's entries. As for CUDA, it ends at one that can be no GPU, such as -1 or NoDevFiles.
pub fn ids(list: &OsStr) -> Vec<String> {
    let list = list.to_string_lossy();
    let entries = list.split(',').map(str::trim);
    entries.take_while(|id| is_number(id) || is_uuid(id)).map(String::from).collect()
}

fn is_number(id: &str) -> bool {
    id.parse::<u32>().is_ok()
}

fn is_uuid(id: &str) -> bool {
    id.starts_with("GPU-") || id.starts_with("MIG-")
}

fn is_list(name: &OsStr) -> bool {
    LISTS.iter().any(|list| name == *list)
}

/// Whether the variable merely lists all the GPUs that Slurm has given the caller's node. Other nodes
/// have their own.
pub fn is_slurms_list((name, list): &Variable, forwarded: &[Variable]) -> bool {
    if !is_list(name) {
        return false;
    }
    let length = ids(list).len().to_string();
    forwarded.iter().any(|(name, count)| name == "SLURM_GPUS_ON_NODE" && *count == *length)
}

/// Whether the variable lists GPUs by their UUIDs, which no other host has.
pub fn names_devices((name, list): &Variable) -> bool {
    is_list(name) && ids(list).iter().any(|id| is_uuid(id))
}

/// The length of the shortest list of GPUs that a program would have. Its `own` variables override
/// those that are `forwarded` from the caller.
pub fn listed(forwarded: &[Variable], own: &[Variable]) -> Option<u32> {
    let chosen = forwarded.iter().filter(|variable| !is_slurms_list(variable, forwarded));
    let variables = chosen.chain(own);
    let lists = LISTS.iter().filter_map(|list| variables.clone().rfind(|(name, _)| name == list));
    lists.map(|(_, list)| ids(list).len() as u32).min()
}
