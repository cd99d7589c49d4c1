//! How much memory this process and its descendants may use.

use std::fs;
use std::path::Path;

/// The host's memory, or less where a cgroup has a limit, as in a container or a batch job.
pub fn available_bytes() -> u64 {
    let installed = nix::sys::sysinfo::sysinfo().map_or(0, |host| host.ram_total());
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(&groups, "/sys/fs/cgroup".as_ref()).map_or(installed, |limit| limit.min(installed))
}

/// The lowest limit of a process's own groups and their ancestors. `groups` is its `/proc/PID/cgroup`.
fn cgroup_limit(groups: &str, mounts: &Path) -> Option<u64> {
    let mut limits = Vec::new();
    for line in groups.lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (mounts.to_owned(), "memory.max", group),
            [_, "memory", group] => (mounts.join("memory"), "memory.limit_in_bytes", group),
            _ => continue,
        };
        for ancestor in Path::new(group.trim_start_matches('/')).ancestors() {
            let limit = fs::read_to_string(mount.join(ancestor).join(file)).unwrap_or_default();
            // A group without a limit has the word `max`.
            limits.extend(limit.trim().parse::<u64>());
        }
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_up_counts_in_either_version_of_cgroups() {
        let mounts = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("job/memory.max", "4096\n"),
            ("job/step/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/job/memory.limit_in_bytes", "8192\n"),
        ] {
            let path = mounts.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        assert_eq!(cgroup_limit("0::/job/step\n", mounts.path()), Some(4096));
        assert_eq!(cgroup_limit("5:cpu:/job\n4:memory:/job/step\n", mounts.path()), Some(8192));
        assert_eq!(cgroup_limit("0::/other\n", mounts.path()), None);
    }
}
