//! A real Slurm on test hosts: the controller on host1, and a node of 2 CPUs and 2 made-up GPUs on each of the others.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use crate::{Launch, Testbed, wait_until};

/// They end with their hosts, or after this long if their test is killed.
const BOUNDED: &str = "env -u HOME timeout 600";
/// With cgroup v1, Slurm tracks a step's processes in this hierarchy.
const FREEZER: &str = "/sys/fs/cgroup/freezer";

/// Its partition `shared` runs many jobs at once.
pub struct Cluster {
    /// Dropped first, which empties the cgroups.
    bed: Testbed,
    cgroup: Cgroup,
}

/// Slurm's `ProctrackType`, which decides who gets a signal that is sent to a step.
#[derive(Clone, Copy, PartialEq)]
pub enum Tracking {
    /// The step's tasks alone. This is what sites use.
    Cgroup,
    /// Every process, as also with `Cgroup` where a site sets `SignalChildrenProcesses`.
    LinuxProc,
}

pub fn cluster(hosts: usize) -> Cluster {
    cluster_with(Tracking::Cgroup, hosts)
}

pub fn cluster_with(tracking: Tracking, hosts: usize) -> Cluster {
    // No sshd, so a launch that works has done without.
    let bed = Testbed::with_sshd(hosts, None);
    let cgroup = Cgroup(Path::new(FREEZER).join(bed.home().file_name().unwrap()));
    let cluster = Cluster { bed, cgroup };
    configure(&cluster, tracking, hosts);
    for host in 1..=hosts {
        let daemon = if host == 1 { "slurmctld" } else { "slurmd" };
        let files = "--key-file=/etc/slurm/munge.key --seed-file=/run/munge/seed";
        // Each node takes a cgroup of its own for the root, since all name their steps alike.
        let root = cluster.cgroup.0.join(format!("host{host}"));
        std::fs::create_dir_all(&root).expect("Slurm's tests need the freezer of cgroup v1");
        cluster.on(
            host,
            &format!(
                "mount --bind slurm /etc/slurm; mkdir -p /run/munge /run/slurm /run/cgroup/freezer
                mount --bind {} /run/cgroup/freezer
                exec >slurm/host{host}.log 2>&1
                {BOUNDED} munged --foreground --force {files} &
                until munge -n >/dev/null; do sleep 0.01; done
                {BOUNDED} {daemon} -D &",
                root.display()
            ),
        );
    }
    let idle = || cluster.shell("sinfo -h -N -p all -o %T").run().stdout;
    wait_until("all nodes are idle", || idle() == "idle\n".repeat(hosts - 1));
    cluster
}

fn configure(bed: &Testbed, tracking: Tracking, hosts: usize) {
    let plugin = match tracking {
        Tracking::Cgroup => "cgroup",
        Tracking::LinuxProc => "linuxproc",
    };
    bed.write("slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\nCgroupMountpoint=/run/cgroup\n");
    bed.write("slurm/gres.conf", "Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n");
    bed.write(
        "slurm/slurm.conf",
        format!(
            "ClusterName=test\nSlurmctldHost=host1\nSlurmUser=root\nSlurmdParameters=config_overrides\n\
             ProctrackType=proctrack/{plugin}\nTaskPlugin=task/none\nSelectType=select/cons_tres\n\
             SelectTypeParameters=CR_CPU\nSchedulerParameters=batch_sched_delay=0\nMailProg=/bin/true\n\
             StateSaveLocation=/run/slurm\nSlurmdSpoolDir=/run/slurm\nKillWait=15\n\
             GresTypes=gpu\nNodeName=host[2-{hosts}] CPUs=2 Gres=gpu:2\n\
             PartitionName=all Nodes=ALL Default=YES\nPartitionName=shared Nodes=ALL OverSubscribe=FORCE:64\n"
        ),
    );
    bed.on(1, "umask 077; head -c 64 /dev/urandom >slurm/munge.key");
}

impl Deref for Cluster {
    type Target = Testbed;

    fn deref(&self) -> &Testbed {
        &self.bed
    }
}

/// Dropping it removes it, with all that Slurm has made in it.
struct Cgroup(PathBuf);

impl Drop for Cgroup {
    fn drop(&mut self) {
        // A process that was killed holds its cgroup until it has gone.
        wait_until("the test's cgroups are removed", || remove_cgroup(&self.0));
    }
}

/// Returns whether it is gone.
fn remove_cgroup(path: &Path) -> bool {
    for entry in std::fs::read_dir(path).into_iter().flatten().flatten() {
        if entry.path().is_dir() {
            remove_cgroup(&entry.path());
        }
    }
    std::fs::remove_dir(path).is_ok() || !path.exists()
}
