//! What a rank or task has started is waited for, as under the peers.

use rlaunch_integration::toolchains::{OPEN_MPI_4, open_mpi_5, prefix};
use rlaunch_integration::{Dvm, Launch, Testbed, wait_until};

#[test]
#[ignore = "needs root, MPICH and both Open MPIs"]
fn what_holds_a_ranks_output_finishes_as_under_each_mpirun() {
    let bed = Testbed::with_sshd(1, None);
    bed.script("substitution", "exec bash -c 'seq 1000 > >(sleep 1; cat >out)'");
    bed.script("tracker", "setsid sh -c 'sleep 1.5; seq 1000 >out' &");
    let launchers = [
        "mpiexec.hydra".to_owned(),
        "mpirun.openmpi --allow-run-as-root".to_owned(),
        format!("{}/bin/mpirun --allow-run-as-root", prefix("openmpi5")),
        "rlaunch".to_owned(),
    ];
    for launcher in launchers {
        for program in ["substitution", "tracker"] {
            // The file is read as the launcher exits, and not once its pipes have closed.
            let line = format!("rm -f out; timeout 60 {launcher} -n 1 {program} && wc -l <out");
            assert_eq!(
                bed.shell(&line).run().ends(0, &[]).stdout,
                "1000\n",
                "{launcher} {program}"
            );
        }
    }
}

#[test]
#[ignore = "needs root and GNU parallel"]
fn what_a_task_leaves_finishes_its_work_as_under_gnu_parallel() {
    let bed = Testbed::with_sshd(1, None);
    let tasks = (1..=2).map(|task| format!("{{ sleep 0.5; echo {task} >>out; }} &\n"));
    bed.write("list", String::from_iter(tasks));
    // parallel does not wait for them, and lets them live.
    bed.shell("timeout 60 parallel --will-cite <list").run().ends(0, &[]);
    bed.await_lines("out", 2);
    let theirs = bed.shell("sort out; rm out").run().stdout;
    let ours = bed.shell("timeout 60 rlaunch -q --tasks list && sort out").run();
    assert_eq!(ours.succeeds().stdout, theirs);
}

#[test]
#[ignore = "needs root and both Open MPIs"]
fn the_helper_of_an_mpi_singleton_is_not_waited_out_or_named() {
    let bed = Testbed::with_sshd(1, None);
    for compiler in [OPEN_MPI_4, &open_mpi_5()] {
        bed.compile(compiler, "allreduce");
        // To have waited for 5 s, or to have stopped anything, would show on stderr.
        let list = bed.rlaunch("--array 1-1 allreduce").run().ends(0, &["1 task succeeded"]);
        assert!(!list.stderr.contains("left running"), "{}", list.stderr);
        bed.assert_nothing_left();
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn what_ctl_exec_leaves_lives_on_and_its_late_output_comes_as_under_ssh() {
    let bed = Testbed::new(2);
    let dvm = Dvm::start(&bed, "-H host2");
    bed.script(
        "servers",
        "nohup sleep 600 >/dev/null 2>&1 & setsid -f sleep 600 >/dev/null 2>&1
        { sleep 0.5; echo late; } &",
    );
    let sleepers = || bed.processes_on(2).iter().filter(|it| it.name() == "sleep").count();
    let servers = bed.path("bin/servers");
    let theirs = bed.shell(&format!("timeout 60 ssh host2 {}", servers.display())).run();
    assert_eq!(theirs.ends(0, &[]).stdout, "late\n");
    wait_until("ssh's have started", || sleepers() == 2);
    assert_eq!(dvm.ctl("exec servers").ends(0, &[]).stdout, "== host2 ==\nlate\n");
    wait_until("ours have started", || sleepers() == 4);
    dvm.job("true").run().succeeds();
    bed.rlaunch("dvm stop").run().succeeds();
    wait_until("rlaunch has left host2", || {
        bed.processes_on(2).iter().all(|it| !it.name().starts_with("rlaunch"))
    });
    assert_eq!(sleepers(), 4);
}
