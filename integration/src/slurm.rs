//! A real Slurm on test hosts: the controller on host1, and a node of 2 CPUs and 2 made-up GPUs on each of the others.

use crate::{Launch, Testbed, wait_until};

/// They end with their hosts, or after this long if their test is killed.
const BOUNDED: &str = "env -u HOME timeout 600";

pub fn cluster(hosts: usize) -> Testbed {
    // No sshd, so a launch that works has done without.
    let bed = Testbed::with_sshd(hosts, None);
    bed.write("slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n");
    bed.write("slurm/gres.conf", "Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n");
    bed.write(
        "slurm/slurm.conf",
        format!(
            "ClusterName=test\nSlurmctldHost=host1\nSlurmUser=root\nSlurmdParameters=config_overrides\n\
             ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nSelectType=select/cons_tres\n\
             SelectTypeParameters=CR_CPU\nSchedulerParameters=batch_sched_delay=0\nMailProg=/bin/true\n\
             StateSaveLocation=/run/slurm\nSlurmdSpoolDir=/run/slurm\n\
             GresTypes=gpu\nNodeName=host[2-{hosts}] CPUs=2 Gres=gpu:2\nPartitionName=all Nodes=ALL Default=YES\n"
        ),
    );
    bed.on(1, "umask 077; head -c 64 /dev/urandom >slurm/munge.key");
    for host in 1..=hosts {
        let daemon = if host == 1 { "slurmctld" } else { "slurmd" };
        let files = "--key-file=/etc/slurm/munge.key --seed-file=/run/munge/seed";
        bed.on(
            host,
            &format!(
                "mount --bind slurm /etc/slurm; mkdir /run/munge /run/slurm
                exec >slurm/host{host}.log 2>&1
                {BOUNDED} munged --foreground --force {files} &
                until munge -n >/dev/null; do sleep 0.01; done
                {BOUNDED} {daemon} -D &"
            ),
        );
    }
    let idle = || bed.shell("sinfo -h -N -o %T").run().stdout;
    wait_until("all nodes are idle", || idle() == "idle\n".repeat(hosts - 1));
    bed
}
