//! The CPUs that this process may use, as sysfs describes them.

use std::fs;
use std::path::Path;

use rlaunch_core::binding::{Cpus, Hardware};
use rlaunch_wire::cpus::Level;

use crate::files::entries_in;
use crate::raw::affinity::CpuMask;

/// Only the CPUs of this process's affinity count: those that a cpuset, Slurm or `taskset` has left it.
pub fn discover() -> Hardware {
    let allowed = CpuMask::of_this_process().map(|mask| mask.cpus()).unwrap_or_default();
    read("/sys/devices/system".as_ref(), &allowed)
}

/// A level that the kernel says nothing of is as wide as the next one up.
fn read(system: &Path, allowed: &Cpus) -> Hardware {
    let nodes = numa_nodes(system, allowed);
    Hardware::discover(allowed, |level, cpu| {
        let list = |file| read_list(&system.join(format!("cpu/cpu{cpu}/{file}")));
        let socket = || list("topology/core_siblings_list").unwrap_or_else(|| allowed.clone());
        match level {
            Level::HwThread | Level::Core => {
                list("topology/thread_siblings_list").unwrap_or_default()
            }
            Level::L3Cache => list("cache/index3/shared_cpu_list").unwrap_or_else(socket),
            Level::Numa => {
                nodes.iter().find(|node| node.contains(&cpu)).cloned().unwrap_or_default()
            }
            Level::Socket => socket(),
        }
    })
}

/// The CPUs of each NUMA node. Those that belong to none make up one more.
fn numa_nodes(system: &Path, allowed: &Cpus) -> Vec<Cpus> {
    let mut nodes = Vec::new();
    let mut without_node = allowed.clone();
    for entry in entries_in(&system.join("node")) {
        if entry.file_name().as_encoded_bytes().starts_with(b"node")
            && let Some(node) = read_list(&entry.path().join("cpulist"))
        {
            without_node.retain(|cpu| !node.contains(cpu));
            nodes.push(node);
        }
    }
    nodes.push(without_node);
    nodes
}

/// Reads a file that lists CPUs as in `0-3,8`.
fn read_list(path: &Path) -> Option<Cpus> {
    let text = fs::read_to_string(path).ok()?;
    let mut cpus = Cpus::new();
    for range in text.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first: u32 = first.parse().ok()?;
        let last: u32 = last.parse().ok()?;
        cpus.extend(first..=last);
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_sysfs_leaves_out_is_filled_in() {
        let system = tempfile::tempdir().unwrap();
        let allowed = Cpus::from([0, 1, 2, 3, 4, 6]);
        assert_eq!(read(system.path(), &allowed).shape(0).objects, [6, 6, 1, 1, 1]);
        let write = |file: String, list: String| {
            let path = system.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, list + "\n").unwrap();
        };
        for (cpu, core) in (0..8).map(|cpu| (cpu, cpu % 4)) {
            let socket = ["0-1,4-5", "2-3,6-7"][core / 2];
            write(
                format!("cpu/cpu{cpu}/topology/thread_siblings_list"),
                format!("{core},{}", core + 4),
            );
            write(format!("cpu/cpu{cpu}/topology/core_siblings_list"), socket.into());
        }
        // One node has only memory, and the first socket belongs to none.
        write("node/node0/cpulist".into(), String::new());
        write("node/node2/cpulist".into(), "2-3,6-7".into());
        assert_eq!(read(system.path(), &allowed).shape(0).objects, [6, 4, 2, 2, 2]);
    }
}
