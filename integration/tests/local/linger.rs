//! What a rank or task has started is its work too.

mod exec;
mod stops;

use rlaunch_integration::{Dvm, Launch, Process, Sandbox, wait_until};

/// Options that run a program once as a rank, as a task, and as the rank of a task.
const MODES: [(&str, &str); 3] = [
    ("-H a -n 1", "rank 0 on a"),
    ("-H a:1 --array 1-1", "task 1 on a"),
    ("-H a:1 --array 1-1 --ranks-per-task 1", "task 1 on a"),
];

/// Waits for the process whose pid a script has written to this file to be gone.
fn await_exit(sandbox: &Sandbox, file: &str) {
    sandbox.await_lines(file, 1);
    let process = Process(sandbox.read(file).trim().parse().unwrap());
    wait_until("it has exited", || !process.is_alive());
}

#[test]
fn a_process_substitution_gets_to_write_its_file() {
    for (mode, _) in MODES {
        let sandbox = Sandbox::default();
        sandbox.script("work", "exec bash -c 'seq 1000 > >(sleep 0.6; cat >out; echo late)'");
        let job = sandbox.rlaunch(&format!("-q {mode} work")).run().succeeds();
        assert_eq!((sandbox.read("out").lines().count(), &*job.stdout), (1000, "late\n"), "{mode}");
        sandbox.assert_nothing_left();
    }
}

#[test]
fn children_that_have_left_the_session_the_output_and_the_variables_finish() {
    for (mode, _) in MODES {
        for detach in ["setsid", "setsid -f", "setsid env -i"] {
            let sandbox = Sandbox::default();
            let flush = "sh -c 'sleep 0.4; echo flushed >out'";
            sandbox.script("work", &format!("{detach} {flush} >/dev/null 2>&1 &"));
            sandbox.rlaunch(&format!("-q {mode} work")).run().succeeds();
            assert_eq!(sandbox.read("out"), "flushed\n", "{mode} {detach}");
        }
    }
}

#[test]
fn by_default_the_output_is_waited_for_and_the_rest_is_stopped_after_ten_seconds() {
    let mut jobs = Vec::new();
    for (mode, owner) in MODES {
        for script in ["{ await go; echo late; } &", "setsid sleep 600 >/dev/null 2>&1 &"] {
            let sandbox = Sandbox::default();
            sandbox.script("work", script);
            let job = sandbox.rlaunch(&format!("{mode} work")).start();
            // The next starts later, so this one has waited for longer when that one's limit is up.
            if script.contains("await") {
                wait_until("it has begun", || !sandbox.processes_named("work").is_empty());
            }
            jobs.push((sandbox, job, owner));
        }
    }
    while let (Some((quiet, stopped, owner)), Some((holding, awaited, _))) =
        (jobs.pop(), jobs.pop())
    {
        let left = format!("which {owner} left running");
        stopped.finish().ends(0, &["waiting for sleep (pid ", "stopped sleep (pid ", &left, "10s"]);
        quiet.assert_nothing_left();
        awaited.await_stderr(&format!("{left} with its output open"));
        holding.write("go", "");
        let awaited = awaited.finish().ends(0, &[]);
        assert_eq!(awaited.stdout, "late\n");
        assert!(!awaited.stderr.contains("stopped"), "{}", awaited.stderr);
    }
}

#[test]
fn at_the_limit_come_term_and_kill_and_even_a_quiet_run_names_what_it_stopped() {
    for (mode, owner) in MODES {
        let sandbox = Sandbox::default();
        sandbox.script("saver", "exec 2>&-; trap 'echo saved; exit' TERM; touch up; await never");
        sandbox.script("work", "setsid saver & await up");
        let job = sandbox.rlaunch(&format!("-q {mode} --linger 0.1s --grace never work")).run();
        let job = job.ends(0, &["stopped saver (pid ", owner, "waited for 0.1s", "--linger"]);
        assert_eq!((&*job.stdout, job.stderr.lines().count()), ("saved\n", 2), "{}", job.stderr);
        sandbox.assert_nothing_left();

        sandbox.script("work", "trap '' TERM; setsid sh -c 'setsid sleep 600 & wait' &");
        let job = sandbox.rlaunch(&format!("-q {mode} --linger 0 --grace 0.1s work")).run();
        job.ends(0, &["stopped ", owner]);
        sandbox.assert_nothing_left();
    }
}

#[test]
fn what_many_ranks_have_left_is_one_message_and_an_event() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H 'n[1-2]:2'");
    sandbox.script(
        "work",
        "sleep 600 & until grep -qx sleep /proc/$!/comm; do :; done; pmi barrier_in",
    );
    let job = dvm.job("--set job.linger=0 work").run().ends(0, &["stopped sleep"]);
    let events = dvm.events("leftovers_stopped");
    // A busy machine may spread the ranks' ends over more than one message.
    assert_eq!(events.len(), job.stderr.matches("stopped sleep").count());
    assert!(events.len() > 1 || job.stderr.contains("ranks 0-3 on n[1-2]"), "{}", job.stderr);
    dvm.stop();
}

#[test]
fn a_lingering_rank_keeps_its_slot_is_not_hung_and_has_its_files_fetched_afterwards() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:1");
    sandbox.write("project/input", "");
    sandbox.script(
        "work",
        "echo $$ >~/pid; { await ~/go; sleep 2.5; echo whole >model; touch ~/done; } &",
    );
    let options = "--hang-timeout 2s --silence-timeout 2s --preload project --fetch model";
    let job = dvm.job(&format!("{options} --fetch-dir got work")).start();
    await_exit(&sandbox, "pid");
    let next = dvm.job("sh -c 'ls ~/done'").start();
    dvm.await_job(2, "state", "queued");
    assert_eq!(dvm.status()["jobs"][0]["state"], "running");
    sandbox.write("go", "");
    job.finish().ends(0, &[]);
    next.finish().ends(0, &[]);
    let fetched = sandbox.shell("find got -name model -exec cat {} +").run();
    assert_eq!(fetched.succeeds().stdout, "whole\n");
    dvm.stop();
}

#[test]
fn a_task_is_logged_and_the_next_begins_only_after_its_leftovers() {
    for ensemble in ["", "--ranks-per-task 1"] {
        let sandbox = Sandbox::default();
        sandbox.script(
            "work",
            "echo begun $1 >>order; echo $$ >pid$1
            { await go; echo ended $1 >>order; } >/dev/null 2>&1 &",
        );
        let line = format!("-H a:1 --array 1-2 --linger never --task-log log {ensemble} work");
        let list = sandbox.rlaunch(&line).start();
        await_exit(&sandbox, "pid1");
        assert_eq!(sandbox.read("log").matches("exit_code").count(), 0);
        sandbox.write("go", "");
        list.finish().ends(0, &["2 tasks succeeded"]);
        assert_eq!(sandbox.read("order"), "begun 1\nended 1\nbegun 2\nended 2\n");
    }
}

#[test]
fn a_job_waits_for_its_own_leftovers_and_not_for_anothers() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:2");
    // Only its output shows whose this is.
    sandbox.script(
        "work",
        "echo $$ >$1.pid; setsid env -i sh -c \"until [ -e $1 ]; do sleep 0.01; done; echo $1\" &",
    );
    let [one, two] = ["one", "two"].map(|name| dvm.job(&format!("-q -n 1 work {name}")).start());
    for (job, name) in [(one, "one"), (two, "two")] {
        await_exit(&sandbox, "one.pid");
        await_exit(&sandbox, "two.pid");
        sandbox.write(name, "");
        assert_eq!(job.finish().succeeds().stdout, format!("{name}\n"));
    }
    dvm.stop();
}

#[test]
fn a_process_with_no_mark_of_its_rank_is_waited_for_though_another_job_runs() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:2");
    sandbox.script("other", "echo; await end");
    let other = dvm.job("-n 1 --linger 0 other").start();
    other.await_lines(1);
    sandbox.script("work", "setsid env -i sh -c 'sleep 1; echo flushed >out' >/dev/null 2>&1 &");
    dvm.job("-q -n 1 work").run().succeeds();
    assert_eq!(sandbox.read("out"), "flushed\n");

    sandbox.script("bare", "echo $$ >pid; exec sleep 60");
    sandbox.script("work", "setsid env -i bin/bare >/dev/null 2>&1 & await pid");
    dvm.job("-n 1 --linger 0 work").run().succeeds();
    sandbox.write("end", "");
    other.finish().ends(0, &["stopped "]);
    await_exit(&sandbox, "pid");
    dvm.stop();
}
