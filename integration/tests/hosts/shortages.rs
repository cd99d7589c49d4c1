//! Limits that bind only an ordinary user, and a machine that is too small or partly stuck.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal, Testbed, binary, wait_until};

/// One that an ordinary user can work in.
fn open_sandbox() -> Sandbox {
    let sandbox = Sandbox::default();
    std::fs::remove_file(sandbox.path("bin/rlaunch")).unwrap();
    sandbox.command("install").arg(binary()).arg("bin/rlaunch").run().succeeds();
    sandbox.shell("chmod 777 .").run().succeeds();
    sandbox
}

/// As a user whose processes are this test's alone.
fn as_user(sandbox: &Sandbox, line: &str) -> Command {
    let user =
        1_000_000 + std::fs::metadata(sandbox.home()).map(|home| home.ino()).unwrap() % 1_000_000;
    let mut shell = sandbox.shell(line);
    shell.uid(user as u32).gid(user as u32);
    shell
}

#[test]
#[ignore = "needs root"]
fn a_job_that_uses_up_all_processes_fails_an_add_and_harms_nothing() {
    let sandbox = open_sandbox();
    // The user's own commands are under no limit, as in another login session.
    let rlaunch = |arguments: &str| as_user(&sandbox, &format!("exec rlaunch {arguments}"));
    as_user(&sandbox, "ulimit -u 80; rlaunch dvm start -H a,b").run().succeeds();
    sandbox.shell("mkfifo -m 666 pipe").run().succeeds();
    let bystander = rlaunch("--dvm default -H a sh -c 'echo; read word <pipe; echo $word'").start();
    bystander.await_lines(1);
    let greed = r#"$| = 1; for (1..60000) { $p = fork; sleep 600 if defined $p && !$p;
        print "full\n" unless defined $p or $told++; select undef, undef, undef, 0.001 }"#;
    sandbox.write("greed.pl", greed);
    let greedy = rlaunch("--dvm default -H b perl greed.pl").start();
    greedy.await_text("full");

    rlaunch("ctl add c").run().ends(125, &["ulimit -u"]);
    rlaunch("--dvm default -H a true").run().ends(125, &["ulimit -u"]);
    rlaunch("--dvm default -H a --preload greed.pl true").run().ends(125, &["ulimit -u"]);
    let patient =
        rlaunch("--dvm default -H a --on-failure restart-job --max-restarts -1 echo ran").start();
    patient.await_stderr("did not start: cannot start all ranks");
    // The next head must wait until it can have a process and a thread.
    sandbox.processes_named("rlaunch-head")[0].signal(Signal::SIGKILL);
    sandbox.processes_named("perl").into_iter().for_each(|perl| perl.signal(Signal::SIGSTOP));
    greedy.signal(Signal::SIGTERM);
    sandbox.processes_named("perl").into_iter().for_each(|perl| perl.signal(Signal::SIGKILL));
    greedy.finish();
    assert_eq!(patient.finish().ends(0, &[]).stdout, "ran\n");
    sandbox.write("pipe", "alive\n");
    assert_eq!(bystander.finish().ends(0, &[]).stdout, "\nalive\n");
    rlaunch("ctl add c").run().succeeds();
}

#[test]
#[ignore = "needs root"]
fn a_rank_or_task_that_has_become_another_user_is_named_and_never_runs_twice() {
    let sandbox = open_sandbox();
    sandbox.compile("cc", "escape");
    sandbox.shell("chown 65534 bin/escape; chmod 4755 bin/escape").run().succeeds();
    let rlaunch = |arguments: &str| {
        as_user(&sandbox, &format!("rlaunch --set job.kill_grace=1s {arguments}"))
    };
    rlaunch("--timeout 2 escape").run().ends(124, &["(escape) of rank 0 runs on", "another user"]);

    sandbox.script("wrapper", "escape >up & until [ -s up ]; do sleep 0.01; done; exit 3");
    let job = rlaunch("--on-failure restart-job wrapper").run();
    job.ends(125, &["cannot restart", "a process of rank 0", "cannot be killed"]);
    wait_until("only the two that escaped are left", || sandbox.processes().len() == 2);
    assert_eq!(sandbox.processes_named("escape").len(), 2);

    let list = rlaunch("--array 1-1 --retries 2 --task-timeout 2 escape").run();
    list.ends(123, &["(escape) of task 1 runs on", "1 failed"]);
    wait_until("only the three that escaped are left", || sandbox.processes().len() == 3);
    assert_eq!(sandbox.processes_named("escape").len(), 3);
}

#[test]
#[ignore = "needs root and FUSE"]
fn a_program_on_a_file_server_that_does_not_answer_holds_up_only_its_own_job() {
    let bed = Testbed::with_sshd(1, None);
    let server = "mkdir dead; exec 3<>/dev/fuse
        mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 none dead && echo && exec sleep 600";
    let server = bed.shell(server).start();
    server.await_lines(1);
    let dvm = Dvm::start(&bed, "-H host1");
    let stuck = ["dead/program", "--wdir dead true"].map(|line| dvm.job(line).start());
    dvm.await_job(2, "state", "running");
    assert_eq!(dvm.job("echo fine").run().succeeds().stdout, "fine\n");
    for job in stuck {
        job.signal(Signal::SIGTERM);
        assert_eq!(job.finish().ends(143, &[]).stderr, "");
    }
    server.signal(Signal::SIGKILL);
    dvm.stop();
}

#[test]
#[ignore = "needs root and a memory cgroup"]
fn the_out_of_memory_killer_is_named() {
    let sandbox = Sandbox::default();
    // The rank gets a cgroup of its own, of either version.
    let script = r#"
        if [ -d /sys/fs/cgroup/memory ]; then
            group=/sys/fs/cgroup/memory$(sed -n 's/.*:memory://p' /proc/self/cgroup)/rlaunch-$$ limit=limit_in_bytes
        else
            group=/sys/fs/cgroup/rlaunch-$$ limit=max
        fi
        mkdir $group && echo 20M >$group/memory.$limit || exit
        rlaunch -H a sh -c "echo \$\$ >$group/cgroup.procs; exec tail /dev/zero"
        code=$?; rmdir $group; exit $code"#;
    sandbox
        .shell(script)
        .run()
        .ends(137, &["rank 0 on a was killed by SIGKILL, most likely by the out-of-memory killer"]);
}

#[test]
#[ignore = "needs root"]
fn tasks_take_turns_on_a_host_that_has_too_few_processes() {
    let sandbox = open_sandbox();
    let run = as_user(&sandbox, "ulimit -u 60; rlaunch -n 100 --array 101-400 sleep 0.{}").run();
    let run = run.ends(0, &["300 tasks succeeded", "ulimit -u"]);
    assert_eq!(run.stderr.matches("fewer tasks run at once").count(), 1, "{}", run.stderr);
}
