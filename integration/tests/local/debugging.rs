//! Holding ranks for a debugger, where that needs no libpmix.

use rlaunch_integration::{Dvm, Launch, Process, Sandbox, wait_until};

fn ranks(dvm: &Dvm) -> Vec<Process> {
    let list = dvm.ctl("ps --json").json();
    let pids = list.as_array().unwrap().iter().filter_map(|process| process["pid"].as_i64());
    pids.map(|pid| Process(pid as i32)).collect()
}

#[test]
fn ranks_stop_on_exec_until_they_are_released() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:2,b:1");
    let job = dvm.job("--stop-on-exec --hang-timeout 1h echo ran").start();
    wait_until("all three have stopped", || {
        ranks(&dvm).iter().filter(|rank| rank.is_stopped()).count() == 3
    });
    assert!(ranks(&dvm).iter().all(|rank| rank.name() == "echo") && job.stdout().is_empty());
    let last_row = ["1", "2", "b", &ranks(&dvm)[2].0.to_string(), "stopped"].join(" ");
    let table = dvm.ctl("ps 1").succeeds().stdout;
    let words = Vec::from_iter(table.lines().last().unwrap().split_whitespace()).join(" ");
    assert!(words.starts_with(&last_row) && words.ends_with(" echo"), "{table}");

    dvm.kill_head();
    dvm.ctl("release 1").succeeds();
    assert_eq!(job.finish().succeeds().stdout, "ran\n".repeat(3));
    dvm.ctl("release 1").ends(2, &["has ended"]);
    dvm.ctl("ps 2").ends(2, &["no job 2"]);
}

#[test]
fn a_release_holds_for_ranks_that_have_not_started_yet() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:100");
    for job in [1, 2] {
        dvm.job("--detach --stop-on-exec true").run().succeeds();
        assert_eq!(dvm.status()["jobs"][job - 1]["exit_code"], serde_json::Value::Null);
    }
    for line in ["release 2", "release 1", "wait 1", "wait 2"] {
        dvm.ctl(line).succeeds();
    }
}

#[test]
fn a_pmi_rank_is_held_in_its_init() {
    let sandbox = Sandbox::default();
    sandbox.script("rank", "echo before; pmi init pmi_version=1; [ -e released ] && pmi finalize");
    let job = sandbox.rlaunch("--stop-in-init rank").start();
    job.await_lines(1);
    sandbox.rlaunch("ctl status").run().succeeds();
    sandbox.write("released", "");
    sandbox.rlaunch("ctl release 1").run().succeeds();
    job.finish().succeeds();
}

#[test]
fn a_debugger_runs_once_on_each_host_and_does_not_outlive_the_ranks() {
    let sandbox = Sandbox::default();
    sandbox.script("watcher", r#"echo "$1" on $RLAUNCH_HOST; touch $RLAUNCH_HOST; sleep 600"#);
    sandbox.script("rank", "pmi barrier_in; await $RLAUNCH_HOST");
    let options = r#"-H a:2,b:2 --label --set job.kill_grace=0 --debugger 'watcher "two words"'"#;
    let job = sandbox.rlaunch(&format!("{options} rank")).run().succeeds();
    assert_eq!(job.sorted_lines(), ["[4] two words on a", "[5] two words on b"]);

    sandbox
        .rlaunch("--debugger nowhere --on-failure continue sleep 600")
        .run()
        .ends(127, &["nowhere"]);
    sandbox.rlaunch("-H a --debugger false sleep 600").run().ends(1, &["the debugger on a exited"]);
    sandbox.rlaunch("--debugger '\"' true").run().ends(2, &["quotes"]);
}
