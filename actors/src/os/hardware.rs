//! The CPUs that this process may use, as sysfs describes them.

use std::fs;
use std::path::Path;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use rlaunch_core::binding::{Cpus, Hardware};
use rlaunch_wire::cpus::Level;

/// Its affinity is all that a cpuset, Slurm or `taskset` has left it.
pub fn discover() -> Hardware {
    let allowed = sched_getaffinity(Pid::this()).unwrap_or_default();
    let allowed = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
    read("/sys/devices/system".as_ref(), &allowed.map(|cpu| cpu as u32).collect())
}

pub(crate) fn mask_of(cpus: &Cpus) -> CpuSet {
    let mut mask = CpuSet::new();
    cpus.iter().for_each(|&cpu| mask.set(cpu as usize).expect("it came from such a mask"));
    mask
}

/// A level that the kernel says nothing of is as wide as the next one up.
fn read(system: &Path, allowed: &Cpus) -> Hardware {
    let nodes = fs::read_dir(system.join("node")).into_iter().flatten().flatten();
    let nodes = nodes.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"node"));
    let mut nodes =
        Vec::from_iter(nodes.filter_map(|node| read_list(&node.path().join("cpulist"))));
    nodes.push(allowed - &nodes.iter().flatten().copied().collect());
    Hardware::discover(allowed, |level, cpu| {
        let list = |file| read_list(&system.join(format!("cpu/cpu{cpu}/{file}")));
        let socket = || list("topology/core_siblings_list").or_else(|| Some(allowed.clone()));
        let siblings = match level {
            Level::HwThread | Level::Core => list("topology/thread_siblings_list"),
            Level::L3Cache => list("cache/index3/shared_cpu_list").or_else(socket),
            Level::Numa => nodes.iter().find(|node| node.contains(&cpu)).cloned(),
            Level::Socket => socket(),
        };
        siblings.unwrap_or_default()
    })
}

/// `0-3,8`.
fn read_list(path: &Path) -> Option<Cpus> {
    let (text, mut cpus) = (fs::read_to_string(path).ok()?, Cpus::new());
    for range in text.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_sysfs_leaves_out_is_filled_in() {
        let (system, allowed) = (tempfile::tempdir().unwrap(), Cpus::from([0, 1, 2, 3, 4, 6]));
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
