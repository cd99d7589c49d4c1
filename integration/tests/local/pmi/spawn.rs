//! A spawn that fails is an error of the call, and its job goes on.

use rlaunch_integration::{Dvm, Launch, Running, Sandbox, Signal, wait_until};

/// `block COUNT PROGRAM PLACE TOTAL [KEY VALUE]` asks for one program of a spawn.
const FUNCTIONS: &str = r#"
block() {
    printf 'mcmd=spawn\nnprocs=%s\nexecname=%s\nspawnssofar=%s\ntotspawns=%s\n' "$1" "$2" "$3" "$4"
    [ -z "$5" ] || printf 'info_key_0=%s\ninfo_val_0=%s\n' "$5" "$6"
    echo endcmd
} >&$PMI_FD
result() { read -r reply <&$PMI_FD; echo "${reply##*=}"; }
spawn() { block "$1" "$2" 1 1 "$3" "$4"; result; }
"#;

fn with_parent(body: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.script("parent", &format!("{FUNCTIONS}{body}"));
    sandbox.script("child", r#"echo "$RLAUNCH_HOST ${PWD##*/} $COLOUR" >>~/children"#);
    sandbox
}

fn sorted_children(sandbox: &Sandbox) -> Vec<String> {
    let mut lines = Vec::from_iter(sandbox.read("children").lines().map(String::from));
    lines.sort();
    lines
}

#[test]
fn each_failure_has_its_error_and_leaves_the_slots_free_under_any_policy() {
    let sandbox = with_parent(
        "spawn 3 ./nosuch; spawn 3 ./plain; spawn 3 child wdir nowhere; spawn 4 child
        spawn 1 child host c; spawn 2 child host b:1; spawn 1 child hostfile hf
        spawn 3 child wdir sub",
    );
    sandbox.write("plain", "");
    sandbox.write("sub/file", "");
    for policy in ["abort", "continue", "restart-job"] {
        sandbox.write("children", "");
        let job = sandbox.rlaunch(&format!("-H a:2,b:2 -n 1 --on-failure {policy} parent")).run();
        let job = job.ends(0, &["rank 0 could not spawn", "./nosuch was not found", "nowhere"]);
        assert_eq!(
            job.stdout,
            "program_not_found\nprogram_not_executable\nnot_started\nno_room\n\
             unknown_host\nno_room\nnot_supported_by_rlaunch\nok\n"
        );
        assert_eq!(job.stderr.matches("nosuch").count(), 1, "{}", job.stderr);
        assert_eq!(sorted_children(&sandbox), ["a sub ", "b sub ", "b sub "]);
    }
}

#[test]
fn a_spawn_sets_the_variable_that_its_env_key_names() {
    let sandbox =
        with_parent("mkdir sub; block 1 child 1 2 env COLOUR=a=b; block 1 child 2 2; result");
    assert_eq!(sandbox.rlaunch("-H a:3 -n 1 parent").run().succeeds().stdout, "ok\n");
    let children = sorted_children(&sandbox);
    assert!(children[0].ends_with(' ') && children[1].ends_with(" a=b"), "{children:?}");
}

/// Returns once a spawn has a rank that runs on `a`, and waits for `b`, whose daemon is stopped.
fn start_halfway(dvm: &Dvm) -> Running {
    dvm.sandbox.script("sleeper", "echo $$ >sleeper.pid; exec sleep 600");
    dvm.await_host("b", "state", "up");
    dvm.daemon("b").signal(Signal::SIGSTOP);
    let job = dvm.job("-H a -n 1 parent").start();
    dvm.sandbox.await_lines("sleeper.pid", 1);
    job
}

const HALF: &str = "block 1 sleeper 1 2 host a; block 1 $(cat second) 2 2 host b; result
    kill -0 $(cat sleeper.pid) 2>/dev/null || echo gone";

#[test]
fn what_has_started_on_one_host_is_stopped_if_another_fails_even_under_a_new_head() {
    let sandbox = with_parent(&format!("{HALF}; spawn 2 child host a,b"));
    sandbox.write("second", "nosuch");
    let dvm = Dvm::start(&sandbox, "-H a:2,b:1");
    let daemon = dvm.daemon("b");
    let job = start_halfway(&dvm);
    dvm.kill_head();
    daemon.signal(Signal::SIGCONT);
    let job = job.finish().ends(0, &["could not spawn: b: the program nosuch was not found"]);
    assert_eq!(job.stdout, "program_not_found\ngone\nok\n");
    assert_eq!(sorted_children(&sandbox).len(), 2);
    dvm.stop();
}

#[test]
fn a_host_that_is_lost_before_its_ranks_have_started_fails_only_the_spawn() {
    let sandbox = with_parent(HALF);
    sandbox.write("second", "child");
    let dvm = Dvm::start(&sandbox, "-H a:2,b:1");
    let job = start_halfway(&dvm);
    dvm.daemon("b").signal(Signal::SIGKILL);
    let job = job.finish().ends(0, &["could not spawn: b was lost"]);
    assert_eq!(job.stdout, "not_started\ngone\n");
    wait_until("b is back", || {
        let host = dvm.host("b");
        host["incarnation"] == 2 && host["state"] == "up"
    });
    dvm.stop();
}

#[test]
fn a_failure_that_no_parent_is_left_to_hear_of_fails_the_job() {
    let sandbox =
        with_parent("block 1 sleeper 1 2 host a; block 1 nosuch 2 2 host b; await sleeper.pid");
    let dvm = Dvm::start(&sandbox, "-H a:2,b:1");
    let job = start_halfway(&dvm);
    wait_until("the parent has ended", || dvm.host("a")["used"] == 1);
    dvm.daemon("b").signal(Signal::SIGCONT);
    job.finish().ends(127, &["nosuch was not found"]);
    dvm.stop();
}

#[test]
fn a_spawned_worlds_barrier_fails_if_a_rank_has_gone_without_it() {
    let sandbox = with_parent("spawn 2 careless >/dev/null");
    sandbox.script("careless", r#"[ $PMI_RANK = 0 ] || { pmi barrier_in; echo "$reply"; }"#);
    for hosts in ["a:3", "a:2,b:1"] {
        let job = sandbox.rlaunch(&format!("-H {hosts} -n 1 parent")).run().succeeds();
        assert_eq!(
            job.stdout,
            "cmd=barrier_out rc=1 info=a_rank_has_exited msg=a_rank_has_exited\n"
        );
    }
}
