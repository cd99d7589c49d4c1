//! PMI-1, spoken by shell scripts.

mod spawn;
mod ulfm;

use rlaunch_integration::{Launch, Sandbox};

const INIT: &str = "pmi init pmi_version=1 pmi_subversion=1";

#[test]
fn every_rank_sees_every_put_after_each_barrier() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "exchange",
        &format!(
            r#"{INIT}
        for round in 1 2 3; do
            pmi put kvsname=k key=$round-$PMI_RANK value=v=$PMI_RANK
            pmi barrier_in
            for other in $(seq 0 9); do
                pmi get kvsname=k key=$round-$other
                [ "$reply" = "cmd=get_result rc=0 value=v=$other" ] || exit 1
            done
        done
        pmi get kvsname=k key=PMI_process_mapping; echo "$reply"; pmi finalize"#
        ),
    );
    let job = sandbox.rlaunch("-H 'n[1-5]:2' --set tree.fanout=2 exchange").run().succeeds();
    assert_eq!(job.stdout, "cmd=get_result rc=0 value=(vector,(0,5,2))\n".repeat(10));
}

#[test]
fn each_request_has_its_reply() {
    let sandbox = Sandbox::default();
    sandbox.script("ask", r#"for request; do pmi "$request"; echo "$reply"; done"#);
    let line = "-H a:5 -n 1 true : -n 1 ask get_appnum get_universe_size get_maxes 'get key=no' 'lookup_name service=s' nonsense";
    let expected = "cmd=appnum rc=0 appnum=1\ncmd=universe_size rc=0 size=5\n\
        cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024\ncmd=get_result rc=-1 msg=not_found\n\
        cmd=lookup_result rc=1 info=service_not_found msg=service_not_found\ncmd=error rc=-1 msg=not_supported_by_rlaunch\n";
    assert_eq!(sandbox.rlaunch(line).run().succeeds().stdout, expected);
    let namespace = || sandbox.rlaunch("ask get_my_kvsname").run().succeeds().stdout;
    assert_ne!(namespace(), namespace());
}

#[test]
fn ranks_that_start_pmi_and_exit_7_always_give_7() {
    let sandbox = Sandbox::default();
    sandbox.script("quit", &format!("{INIT}; exit 7"));
    for _ in 0..200 {
        sandbox.rlaunch("-n 2 quit").run().ends(7, &["exited with code 7"]);
    }
}

#[test]
fn an_abort_gives_its_code_even_if_the_rank_then_exits_0() {
    let sandbox = Sandbox::default();
    sandbox.script("abort", "echo cmd=abort exitcode=$1 >&$PMI_FD");
    for _ in 0..20 {
        sandbox.rlaunch("-H a sleep 600 : -H b abort 7").run().ends(7, &["rank 1 on b aborted"]);
    }
    sandbox.rlaunch("abort 256").run().ends(1, &["code 256"]);
}

#[test]
fn a_rank_that_leaves_the_others_in_a_barrier_ends_the_job() {
    let sandbox = Sandbox::default();
    sandbox.script("barrier", "pmi barrier_in");
    for hosts in ["a:2", "a,b"] {
        let job = sandbox.rlaunch(&format!("-H {hosts} -n 1 barrier : -n 1 true")).run();
        job.ends(125, &["rank 1 on", "PMI barrier"]);
    }
}

#[test]
fn skipping_finalize_matters_only_if_others_run_on() {
    let sandbox = Sandbox::default();
    sandbox.script("careless", INIT);
    sandbox.rlaunch("-n 2 careless").run().succeeds();
    sandbox.rlaunch("careless : sleep 600").run().ends(125, &["rank 0", "MPI_Finalize"]);
}

#[test]
fn a_spawned_world_has_its_parents_keys_its_own_barriers_and_the_jobs_names() {
    let sandbox = Sandbox::default();
    let block = "nprocs=3\\nexecname=child\\narg1=a b\\npreput_key_0=port\\npreput_val_0=7";
    sandbox.script(
        "parent",
        &format!(
            r#"pmi publish_name service=s port=8
            pmi publish_name service=s port=9; echo "$reply"
            printf 'mcmd=spawn\n{block}\ntotspawns=1\nspawnssofar=1\nendcmd\n' >&$PMI_FD
            read -r reply <&$PMI_FD; echo "$reply""#
        ),
    );
    sandbox.script(
        "child",
        r#"pmi put key=k$PMI_RANK value=v$PMI_RANK; pmi barrier_in; pmi barrier_in
        for key in port k0 k2; do pmi get key=$key; seen="$seen ${reply##*=}"; done
        pmi lookup_name service=s; echo "$1 $PMI_SPAWNED $PMI_SIZE$seen ${reply##*=}""#,
    );
    let job = sandbox.rlaunch("-H a:2,b:2 -n 1 parent").run().succeeds();
    let child = "a b 1 3 7 v0 v2 8";
    let refusal = "cmd=publish_result rc=1 info=key_already_present msg=key_already_present";
    assert_eq!(job.sorted_lines(), [child, child, child, refusal, "cmd=spawn_result rc=0 info=ok"]);
}
