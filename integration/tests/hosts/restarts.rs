//! Jobs that outlive their own hosts.

use std::thread::sleep;
use std::time::Duration;

use rlaunch_integration::toolchains::{MPICH_4, OPEN_MPI_4, open_mpi_5};
use rlaunch_integration::{Dvm, Launch, Signal, Testbed};

const SHORT_LEASE: &str = "--set link.timeout=1s --set reconnect.lease=3s";

#[test]
#[ignore = "needs root and sshd"]
fn no_line_of_an_old_attempt_follows_one_of_a_new_attempt() {
    let faults: [fn(&Testbed, &Dvm); 4] = [
        |bed, _| bed.cut(2),
        |_, dvm| dvm.daemon("host2").signal(Signal::SIGSTOP),
        |_, dvm| dvm.daemon("host2").signal(Signal::SIGKILL),
        |_, dvm| dvm.daemon("host2").parent().signal(Signal::SIGKILL),
    ];
    for (fault, policy) in faults.iter().flat_map(|f| [(f, "restart-job"), (f, "restart-rank")]) {
        let bed = Testbed::new(4);
        // The writer ignores SIGTERM and leaves the rank's session, and the restart has no delay.
        bed.script(
            "write",
            "trap '' TERM; until [ -e go ]; do echo $RLAUNCH_ATTEMPT >>$1; sleep 0.002; done",
        );
        bed.script("rank", "setsid write $1 & echo $RLAUNCH_ATTEMPT; wait");
        let dvm = Dvm::start(&bed, &format!("-H 'host[2-4]:1' {SHORT_LEASE}"));
        let other = if policy == "restart-job" { "attempts" } else { "other" };
        let options = format!("--on-failure {policy} --set job.restart_delay=0");
        let job = dvm.job(&format!("{options} -n 1 rank attempts : -n 1 rank {other}")).start();
        job.await_lines(2);
        bed.await_lines("attempts", 10);
        fault(&bed, &dvm);
        job.await_text("1\n");
        bed.heal(2);
        bed.await_lines("attempts", bed.read("attempts").lines().count() + 200);
        bed.write("go", "");
        job.finish().ends(0, &["host2 was lost", "attempt 1"]);
        let attempts = bed.read("attempts");
        assert!(attempts.lines().is_sorted() && attempts.ends_with("1\n"), "{policy}");
    }
}

#[test]
#[ignore = "needs root, sshd, Debian's MPICH and both Open MPIs"]
fn a_checkpointing_mpi_program_gets_the_same_answer_when_a_host_loses_power() {
    [MPICH_4, OPEN_MPI_4, &open_mpi_5()].into_iter().for_each(lose_a_host_under_heat);
}

fn lose_a_host_under_heat(compiler: &str) {
    let bed = Testbed::new(5);
    bed.compile(compiler, "../../examples/heat");
    bed.write("hf", "host[2-5] slots=1\n");
    let line = format!("--hostfile hf {SHORT_LEASE} --on-failure restart-job --spares 1");
    let undisturbed = bed.rlaunch(&format!("{line} heat 1000")).run().succeeds().stdout;
    std::fs::remove_file(bed.path("heat.checkpoint")).unwrap();

    // The first attempt cannot end before the fault, however fast the machine.
    bed.script("held", "heat 1000 || exit; [ $RLAUNCH_ATTEMPT != 0 ] || await never");
    let job = bed.rlaunch(&format!("{line} held")).start();
    job.await_text("saved step 50\n");
    bed.lose_power(&[3]);
    let output = job.finish().ends(0, &["host3 was lost", "attempt 1"]).stdout;
    let starts = Vec::from_iter(output.lines().filter(|line| line.starts_with("starting")));
    assert!(starts.len() == 2 && starts[1] != "starting at step 0", "{output}");
    assert_eq!(output.lines().last(), undisturbed.lines().last());
}

#[test]
#[ignore = "needs root and sshd"]
fn each_of_64_tasks_finishes_while_hosts_are_killed_and_drained() {
    let bed = Testbed::new(7);
    // The lock is held for as long as any process of the attempt lives.
    bed.script(
        "task",
        r#"exec 9>lock$RLAUNCH_RANK; flock -n 9 || echo $RLAUNCH_RANK >>twice
           until [ -e go ]; do sleep 0.5; done; echo done $RLAUNCH_RANK"#,
    );
    let options = "--set tree.fanout=2 --set respawn.max_attempts=-1";
    let dvm = Dvm::start(&bed, &format!("-H 'host[2-7]:16' {options} {SHORT_LEASE}"));
    let options = "--on-failure restart-rank --max-restarts -1 --set job.max_restart_delay=200ms";
    let job = dvm.job(&format!("-n 64 {options} task")).start();
    dvm.await_job(1, "state", "running");

    let mut rng = fastrand::Rng::with_seed(4);
    for round in 0..16 {
        let host = rng.usize(2..=7);
        let name = format!("host{host}");
        dvm.await_host(&name, "state", "up");
        let incarnation = dvm.host(&name)["incarnation"].as_u64().unwrap();
        match round % 4 {
            0 => dvm.daemon(&name).signal(Signal::SIGKILL),
            1 => bed.kill_everything_on(&[host]),
            2 => {
                bed.lose_power(&[host]);
                dvm.await_host(&name, "state", "lost");
                bed.heal(host);
            }
            _ => {
                dvm.ctl(&format!("drain {name} --now")).ends(0, &[]);
                dvm.ctl(&format!("add {name}")).succeeds();
            }
        }
        dvm.await_host(&name, "incarnation", incarnation + 1);
        sleep(Duration::from_millis(rng.u64(..300)));
    }
    bed.write("go", "");

    let job = job.finish().ends(0, &["was lost", "was drained"]);
    let mut expected = Vec::from_iter((0..64).map(|rank| format!("done {rank}")));
    expected.sort();
    assert_eq!(job.sorted_lines(), expected);
    assert_eq!(bed.read("twice"), "");
    dvm.stop();
}
