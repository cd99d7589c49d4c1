//! What happens around a DVM that lives for months, or shares its directory.

use rlaunch_integration::{Counter, Dvm, Launch, Sandbox, Signal, Testbed, wait_until};

#[test]
#[ignore = "needs root and sshd"]
fn hosts_follow_a_head_whose_address_changes() {
    let bed = Testbed::new(4);
    let dvm = Dvm::start(&bed, "-H host2,host3 --set tree.fanout=1");
    let counter = Counter::start(&dvm, "host3");
    bed.on(1, "ip address flush dev eth0; ip address add 10.77.9.9/16 dev eth0");
    wait_until("the head has noticed", || !dvm.events("head_moved").is_empty());
    counter.await_progress();
    dvm.assert_nobody_was_lost();

    dvm.ctl("add host4").succeeds();
    dvm.daemon("host2").signal(Signal::SIGKILL);
    dvm.await_host("host2", "incarnation", 2);
    bed.kill_everything_on(&[4]);
    dvm.await_host("host4", "incarnation", 2);
    counter.finish();
}

#[test]
#[ignore = "needs root and systemd-tmpfiles"]
fn systemd_tmpfiles_spares_the_files_of_a_live_dvm_and_its_jobs() {
    let sandbox = Sandbox::default();
    ["tmp/litter", "data"].into_iter().for_each(|file| sandbox.write(file, "x"));
    sandbox.write("rules.conf", format!("d {} - - - 0\n", sandbox.path("tmp").display()));
    sandbox.script("clean", r#"touch ~/tmp/litter; systemd-tmpfiles --clean ~/rules.conf; cat data; ls ~/tmp ~/tmp/state"#);
    let script = "export TMPDIR=~/tmp RLAUNCH_STATE_DIR=~/tmp/state
        rlaunch dvm start -H a && rlaunch --dvm default --preload data clean && rlaunch dvm stop";
    let left = sandbox.shell(script).run().succeeds().stdout;
    assert!(left.starts_with('x') && !left.contains("litter"), "{left}");
    assert!(left.contains("default.sock") && left.contains("default.journal"), "{left}");
}

#[test]
#[ignore = "needs root"]
fn machines_that_share_a_state_directory_each_have_their_own() {
    let bed = Testbed::with_sshd(2, None);
    let dvm = Dvm::start(&bed, "-H host1");
    // On a file server, another machine's socket refuses every call.
    let script = r#"perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(Local => "dead")'
        mount --bind dead state/default.sock
        rlaunch dvm list --json && rlaunch dvm start && rlaunch --dvm default -n 1 hostname"#;
    assert_eq!(bed.shell_on(2, script).run().succeeds().stdout, "[]\nhost2\n");
    bed.shell_on(2, "rlaunch dvm stop").run().succeeds();
    dvm.kill_head();
    assert_eq!(dvm.job("hostname").run().succeeds().stdout, "host1\n");
    dvm.stop();
}

#[test]
#[ignore = "needs root"]
fn a_dvm_keeps_its_controls_when_its_machine_is_renamed() {
    let bed = Testbed::with_sshd(1, None);
    let dvm = Dvm::start(&bed, "-H host1");
    bed.on(1, "hostname renamed");
    wait_until("it is found again", || dvm.ctl("status").code == 0);
    dvm.kill_head();
    dvm.job("true").run().succeeds();
    dvm.stop();
}

#[test]
#[ignore = "needs root"]
fn two_containers_that_share_a_directory_can_each_run_rlaunch_as_pid_1() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "echo; await go");
    let jobs = [(); 2].map(|()| {
        let job = sandbox.shell("unshare --pid --fork --mount-proc rlaunch task").start();
        job.await_lines(1);
        job
    });
    let dvms = sandbox.rlaunch("dvm list --json").run().json();
    assert_eq!([&dvms[0]["dvm"], &dvms[1]["dvm"]], ["job-1", "job-1-2"]);
    sandbox.write("go", "");
    jobs.into_iter().for_each(|job| drop(job.finish().succeeds()));
}

#[test]
#[ignore = "needs root"]
fn with_a_read_only_tmp_the_state_directory_is_in_tmpdir() {
    let bed = Testbed::with_sshd(1, None);
    let script = "mount --bind /tmp /tmp; mount -o remount,bind,ro /tmp
        export TMPDIR=/run; unset RLAUNCH_STATE_DIR
        rlaunch dvm start && rlaunch --dvm default -n 1 ls /run/rlaunch-0/default.sock && rlaunch dvm stop";
    assert_eq!(bed.shell(script).run().succeeds().stdout, "/run/rlaunch-0/default.sock\n");
}

#[test]
#[ignore = "needs root and gdb"]
fn a_forced_stop_kills_a_head_that_sigcont_does_not_wake() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a --set reconnect.lease=never");
    dvm.job("sh -c 'echo; sleep 600'").start().await_lines(1);
    sandbox.script("hold", "echo held; await go");
    let debugger =
        sandbox.shell(&format!("gdb -batch -p {} -ex 'shell hold'", dvm.head().0)).start();
    debugger.await_text("held");
    sandbox.rlaunch("dvm stop --force").run().ends(0, &["its head was killed"]);
    sandbox.write("go", "");
    sandbox.await_nothing_left();
}
