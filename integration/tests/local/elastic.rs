//! `--nnodes MIN:MAX`.

use rlaunch_integration::{Dvm, Launch, Sandbox};

const APP: &str = "echo $RLAUNCH_ATTEMPT $RLAUNCH_RANK/$RLAUNCH_SIZE $RLAUNCH_HOST; await go";
const SOON: &str = "--set job.grow_delay=100ms";

fn attempt(lines: &[String], number: u32) -> Vec<&str> {
    let mut own =
        Vec::from_iter(lines.iter().filter_map(|line| line.strip_prefix(&format!("{number} "))));
    own.sort_unstable();
    own
}

#[test]
fn a_job_shrinks_and_grows_with_its_hosts_at_no_cost_to_its_budget() {
    for hosts in ["", "-H a,b,c"] {
        let sandbox = Sandbox::default();
        sandbox.script("app", APP);
        let dvm = Dvm::start(&sandbox, "-H a:1,b:1,c:1");
        let job = dvm.job(&format!("{hosts} --nnodes 2:4 --max-restarts 0 {SOON} app")).start();
        job.await_lines(3);
        dvm.ctl("drain b --now").ends(0, &[]);
        assert_eq!(attempt(&job.await_lines(5), 1), ["0/2 a", "1/2 c"]);
        dvm.ctl("add b").succeeds();
        assert_eq!(attempt(&job.await_lines(8), 2), ["0/3 a", "1/3 c", "2/3 b"]);
        dvm.kill_head();
        dvm.ctl("add d:1").succeeds();
        assert_eq!(attempt(&job.await_lines(12), 3), ["0/4 a", "1/4 c", "2/4 b", "3/4 d"]);
        sandbox.write("go", "");
        let said = [
            "shrinks from 3 ranks on 3 hosts to 2 ranks on 2 hosts",
            "grows from 2 ranks",
            "to 4 ranks on 4 hosts",
        ];
        job.finish().ends(0, &said);
        assert_eq!(dvm.events("job_resized").len(), 3);
    }
}

#[test]
fn below_its_minimum_a_job_waits_and_its_files_keep_what_each_size_wrote() {
    let sandbox = Sandbox::default();
    sandbox.script("app", APP);
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1,c:1");
    let job = dvm.job(&format!("--nnodes 2:3 {SOON} --output-dir out app")).start();
    ["out/1.out", "out/2.out"].into_iter().for_each(|file| sandbox.await_lines(file, 1));
    dvm.ctl("drain b c --now").ends(0, &[]);
    job.await_stderr("waiting for room");
    dvm.ctl("add b").succeeds();
    sandbox.await_lines("out/1.out", 2);
    dvm.ctl("add c").succeeds();
    sandbox.await_lines("out/2.out", 2);
    assert_eq!(sandbox.read("out/2.out"), "0 2/3 c\n2 2/3 c\n");
}

#[test]
fn a_job_takes_the_hosts_that_are_free_and_more_when_another_job_ends() {
    let sandbox = Sandbox::default();
    sandbox.script("app", APP);
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1,c:1");
    let rival = dvm.job("-H a sh -c 'echo; exec sleep 600'").start();
    rival.await_lines(1);
    let job = dvm.job(&format!("--nnodes 1:3 {SOON} app")).start();
    assert_eq!(attempt(&job.await_lines(2), 0), ["0/2 b", "1/2 c"]);
    dvm.ctl("kill 1").succeeds();
    assert_eq!(attempt(&job.await_lines(5), 1), ["0/3 b", "1/3 c", "2/3 a"]);
}

#[test]
fn a_size_never_changes_without_a_range() {
    let sandbox = Sandbox::default();
    sandbox.script("app", APP);
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1,c:1");
    let job = dvm.job("--nnodes 2 --on-failure restart-job app").start();
    job.await_lines(2);
    dvm.ctl("drain a --now").ends(0, &[]);
    assert_eq!(attempt(&job.await_lines(4), 1), ["0/2 c", "1/2 b"]);
    dvm.ctl("drain b --now").ends(0, &[]);
    job.await_stderr("waiting for room to restart 1 rank");
    dvm.job("--nnodes 1:2 --on-failure abort true")
        .run()
        .ends(2, &["means --on-failure restart-job"]);
}
