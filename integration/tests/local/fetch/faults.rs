//! What becomes of results when a daemon, a head, a host or the DVM goes away.

use rlaunch_integration::{Dvm, Launch, Signal, wait_until};

use super::{folders_left, read_from_named_folder, with_project};

#[test]
fn a_finished_ranks_file_that_goes_with_its_daemon_fails_the_job_unless_it_is_made_again() {
    let rank =
        "echo $RLAUNCH_ATTEMPT >$RLAUNCH_RANK.out; echo; [ $RLAUNCH_RANK = 0 ] || await ~/go";
    for policy in ["restart-rank", "restart-job"] {
        let sandbox = with_project();
        sandbox.script("rank", rank);
        let dvm = Dvm::start(&sandbox, "-H a:2");
        let job = format!("--on-failure {policy} --preload p/input --fetch '*.out' rank");
        let job = dvm.job(&job).start();
        job.await_lines(2);
        wait_until("the head knows that rank 0 has finished", || {
            let plan = dvm.ctl("drain a --dry-run");
            (plan.stdout + &plan.stderr).contains("1 rank of")
        });
        dvm.daemon("a").signal(Signal::SIGKILL);
        job.await_lines(3);
        sandbox.write("go", "");
        let job = job.finish();
        assert_eq!(read_from_named_folder(&job.stderr, "a", "0.out"), "0\n");
        assert_eq!(sandbox.read("a/1.out"), "1\n");
        if policy == "restart-rank" {
            job.ends(125, &["a: its files were not all fetched"]);
        } else {
            job.ends(0, &[]);
            assert_eq!(sandbox.read("a/0.out"), "1\n");
        }
    }
}

#[test]
fn a_lost_hosts_folder_is_named_and_outlives_its_daemon_and_the_dvm() {
    let sandbox = with_project();
    let dvm = Dvm::start(&sandbox, "-H a:1");
    let job = dvm.job("--preload p/input sh -c 'echo new >input; echo; sleep 600'").start();
    job.await_lines(1);
    wait_until("the head knows the folder", || dvm.status()["jobs"][0]["left_files"].is_array());
    dvm.kill_head();
    dvm.daemon("a").signal(Signal::SIGKILL);
    let job = job.finish().ends(125, &["a was lost"]);
    dvm.await_host("a", "state", "up");
    dvm.stop();
    assert_eq!(read_from_named_folder(&job.stderr, "a", "input"), "new\n");
}

#[test]
fn a_drain_and_a_dvms_end_fetch_what_matches_and_name_the_rest() {
    let sandbox = with_project();
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1");
    sandbox.script("rank", "echo $RLAUNCH_HOST | tee ckpt >log; echo; exec sleep 600");
    let job = dvm.job("-n 1 --on-failure restart-job --preload p/input --fetch ckpt rank").start();
    job.await_lines(1);
    dvm.ctl("drain a --now").ends(0, &[]);
    job.await_lines(2);
    sandbox.rlaunch("dvm stop --force").run().ends(0, &[]);
    let job = job.finish().ends(125, &[]);
    sandbox.await_nothing_left();
    for host in ["a", "b"] {
        assert_eq!(sandbox.read(&format!("{host}/ckpt")), format!("{host}\n"));
        assert_eq!(read_from_named_folder(&job.stderr, host, "log"), format!("{host}\n"));
    }
}

#[test]
fn hosts_keep_their_copies_if_the_disk_here_takes_a_file_and_then_cannot_sync_it() {
    let sandbox = with_project();
    // It refuses to sync any file whose path has `full/0.out` in it.
    sandbox.compile("cc -shared -fPIC", "over_quota");
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1");
    sandbox.script(
        "rank",
        "echo new >out; touch ~/$RLAUNCH_HOST.wrote; await ~/a.wrote; await ~/b.wrote",
    );
    let mut job =
        dvm.job("--unset-env LD_PRELOAD --preload p/input --fetch out --fetch-dir full/0.out rank");
    job.env("LD_PRELOAD", sandbox.path("bin/over_quota"));
    let job = job.run().ends(125, &["cannot fetch out"]);
    dvm.stop();
    for host in ["a", "b"] {
        assert_eq!(read_from_named_folder(&job.stderr, host, "out"), "new\n");
    }
    assert_eq!(sandbox.shell("find full -type f").run().stdout, "");
}

#[test]
fn a_job_whose_front_end_is_killed_fetches_all_the_same_in_a_standing_dvm() {
    let sandbox = with_project();
    let dvm = Dvm::start(&sandbox, "-H a:1");
    sandbox.script("rank", "echo; await ~/go; seq 200000 >out");
    let job = dvm.job("--preload p/input --fetch out rank").start();
    job.await_lines(1);
    job.signal(Signal::SIGKILL);
    wait_until("the job is detached", || !dvm.events("job_detached").is_empty());
    sandbox.write("go", "");
    dvm.ctl("wait 1").succeeds();
    sandbox.shell("seq 200000 | cmp - a/out").run().succeeds();
    assert_eq!(folders_left(&sandbox), 0);
}
