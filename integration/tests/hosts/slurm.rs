//! Inside a real Slurm allocation.

mod signals;

use rlaunch_integration::slurm::cluster;
use rlaunch_integration::toolchains::{MPICH_4, OPEN_MPI_4, open_mpi_5};
use rlaunch_integration::{Counter, Dvm, Launch, Signal, Testbed, wait_until};

/// Returns once it runs, with a standing DVM whose head is outside it, as after `salloc`.
fn allocate<'a>(bed: &'a Testbed, request: &str) -> Dvm<'a> {
    let script = "export -p | grep SLURM >draft; mv draft variables; sleep 600";
    bed.shell(&format!("sbatch -Q {request} --no-kill --wrap '{script}'")).run().succeeds();
    bed.await_lines("variables", 1);
    bed.shell(". ./variables; rlaunch dvm start").run().succeeds();
    Dvm::of(bed)
}

#[test]
#[ignore = "needs root, Slurm, MPICH and both Open MPIs"]
fn mpi_programs_run_on_the_allocations_slots() {
    let bed = cluster(4);
    for (number, compiler) in [MPICH_4, OPEN_MPI_4, &open_mpi_5()].into_iter().enumerate() {
        bed.compile(compiler, "allreduce");
        bed.shell(&format!("mv bin/allreduce bin/allreduce{number}")).run().succeeds();
    }
    bed.script("batch", "for n in 0 1 2; do rlaunch allreduce$n 5 || exit; done");
    bed.shell("sbatch -Q -N3 -n5 -o out bin/batch").run().succeeds();
    wait_until("the batch job ends", || bed.shell("squeue -h").run().stdout.is_empty());
    assert_eq!(bed.read("out").lines().count(), 15, "{}", bed.read("out"));
    assert!(bed.shell("scontrol show job").run().stdout.contains("JobState=COMPLETED"));
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_rank_has_the_jobs_variables_and_none_of_its_daemons() {
    let bed = cluster(3);
    bed.script("rank", "echo $(hostname) $SLURMD_NODENAME $SLURM_NTASKS ${SLURM_PROCID-no} ${SLURM_STEP_ID-no} ${MINE-no}");
    let options = "--set 'env.exclude=[\"MINE\"]'";
    let job =
        bed.shell(&format!("MINE=1 SLURM_PROCID=0 salloc -Q -N2 -n3 rlaunch {options} rank")).run();
    let line = |host| format!("host{host} host{host} 3 no no no");
    assert_eq!(job.succeeds().sorted_lines(), [2, 2, 3].map(line));
    bed.assert_nothing_left();
}

#[test]
#[ignore = "needs root and Slurm"]
fn one_step_holds_all_daemons_and_outlives_a_node_and_the_head() {
    let bed = cluster(4);
    let dvm = allocate(&bed, "-N3 -n6");
    assert_eq!(
        bed.shell("squeue -h -s -o '%j %N' | grep rlaunch").run().stdout,
        "rlaunch host[2-4]\n"
    );
    let counters = Counter::start(&dvm, "host4");
    dvm.daemon("host3").signal(Signal::SIGKILL);
    dvm.await_host("host3", "incarnation", 2);
    let daemon = dvm.daemon("host3");
    [daemon.parent(), daemon].into_iter().for_each(|process| process.signal(Signal::SIGKILL));
    dvm.await_host("host3", "incarnation", 3);
    bed.lose_power(&[3]);
    bed.shell("scontrol update nodename=host3 state=down reason=test").run().succeeds();
    counters.await_progress();
    dvm.kill_head();
    dvm.daemon("host2").signal(Signal::SIGKILL);
    dvm.await_host("host2", "incarnation", 2);
    counters.finish();
}

#[test]
#[ignore = "needs root and Slurm"]
fn scancel_leaves_nothing() {
    let bed = cluster(4);
    bed.script("rank", "setsid sleep 600 & echo; wait");
    bed.shell("sbatch -Q -N3 -n3 -o out --wrap 'rlaunch rank'").run().succeeds();
    bed.await_lines("out", 3);
    bed.shell("scancel 1").run().succeeds();
    bed.await_nothing_left();

    let dvm = allocate(&bed, "-N3 -n6");
    let job = dvm.job("rank").start();
    job.await_lines(6);
    bed.shell("scancel 2").run().succeeds();
    job.finish().ends(125, &[]);
    bed.await_nothing_left();
}

#[test]
#[ignore = "needs root and Slurm"]
fn nodes_without_rlaunch_get_it_through_srun() {
    let bed = cluster(4);
    [3, 4].into_iter().for_each(|host| bed.uninstall_rlaunch(host));
    let job = bed.shell("salloc -Q -N3 -n3 rlaunch hostname").run();
    assert_eq!(job.succeeds().sorted_lines(), ["host2", "host3", "host4"]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn the_step_has_all_the_jobs_gpus_however_they_were_asked_for() {
    let bed = cluster(3);
    bed.script("rank", "echo $(hostname) $CUDA_VISIBLE_DEVICES");
    let all = ["host2 0,1", "host3 0,1"];
    for (request, options, expected) in [
        ("-N2 --ntasks-per-node=2 --gpus-per-task=1", "--ppn 1", &all[..]),
        ("-N2 --gpus-per-node=2", "--ppn 1", &all),
        ("-N2 --gres=gpu:2", "--ppn 1", &all),
        ("-N2 --gpus=4", "-H host3", &all[1..]),
        ("-N2 -n3 --gpus-per-task=1", "--ppn 1", &["host2 0,1", "host3 0"]),
        ("-N2 --gpus=3", "--ppn 1", &["host2 0,1", "host3 0"]),
    ] {
        let job = bed.shell(&format!("salloc -Q {request} rlaunch {options} rank")).run();
        assert_eq!(job.succeeds().sorted_lines(), expected, "{request}");
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_host_that_is_started_again_has_its_gpus_again() {
    let bed = cluster(3);
    let dvm = allocate(&bed, "-N2 --gpus=4");
    let first = dvm.daemon("host3");
    first.parent().signal(Signal::SIGKILL);
    dvm.await_host("host3", "incarnation", 2);
    dvm.await_host("host3", "state", "up");
    let job = dvm.job("-H host3 -n 1 sh -c 'echo $CUDA_VISIBLE_DEVICES'").run();
    assert_eq!(job.succeeds().stdout, "0,1\n");
}
