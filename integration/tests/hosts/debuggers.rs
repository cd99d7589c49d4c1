//! Debuggers: co-launched, attached through PMIx, and gdb.

use rlaunch_integration::toolchains::{PMIX_CLIENT, pmix_libraries};
use rlaunch_integration::{Dvm, Launch, Testbed, wait_until};
use serde_json::Value;

fn testbed() -> Testbed {
    let bed = Testbed::new(2);
    bed.compile(PMIX_CLIENT, "debugger_daemon");
    bed.compile(PMIX_CLIENT, "stop_in_init_target");
    bed
}

fn await_processes(dvm: &Dvm, has: &str) -> Vec<Value> {
    let list = || dvm.ctl("ps --json").json().as_array().unwrap().clone();
    wait_until(&format!("each rank has its {has}"), || {
        let list = list();
        !list.is_empty() && list.iter().all(|process| !process[has].is_null())
    });
    list()
}

#[test]
#[ignore = "needs root, sshd and three libpmix"]
fn co_launched_daemons_see_their_own_hosts_ranks_and_release_them() {
    let bed = testbed();
    for (library, range) in
        pmix_libraries().iter().flat_map(|l| [(l, ""), (l, "--genv DBG_LOCAL=1")])
    {
        // With no slot to spare, and with the daemons slow enough to show that ranks wait for them.
        let line = format!(
            "{library} {range} -H host1:2,host2:1 --debugger 'debugger_daemon 1500' stop_in_init_target 200"
        );
        let output = bed.rlaunch(&line).run().succeeds().stdout;
        let counts =
            ["OK rank", "host=host1", "host=host2"].map(|text| output.matches(text).count());
        assert_eq!(counts, [3, 2, 1], "{line}\n{output}");
    }
}

#[test]
#[ignore = "needs root, sshd and three libpmix"]
fn a_release_that_comes_before_the_ranks_is_not_lost() {
    let bed = testbed();
    bed.script("debugger", "debugger_daemon 0; touch released$RLAUNCH_HOST_INDEX");
    bed.script(
        "late",
        "await released$RLAUNCH_HOST_INDEX; sleep 0.$((RLAUNCH_LOCAL_RANK * 3)); exec stop_in_init_target",
    );
    for (library, range) in
        pmix_libraries().iter().flat_map(|l| [(l, ""), (l, "--genv DBG_LOCAL=1")])
    {
        let job = bed
            .rlaunch(&format!("{library} {range} -H host1:2,host2:2 --debugger debugger late"))
            .run();
        assert_eq!(job.succeeds().stdout.matches("OK rank").count(), 4);
        bed.shell("rm released?").run().succeeds();
    }
}

#[test]
#[ignore = "needs root, sshd and Debian's libpmix"]
fn a_local_release_leaves_the_other_hosts_ranks_held() {
    let bed = testbed();
    bed.script("debugger", "[ $RLAUNCH_HOST = host1 ] || DBG_LOCAL=1 debugger_daemon 0");
    let dvm = Dvm::start(&bed, "-H host1,host2");
    let job = dvm.job("--debugger debugger stop_in_init_target").start();
    job.await_text("OK rank=1");
    wait_until("only rank 0 is left", || dvm.ctl("ps 1").stdout.lines().count() == 2);
    assert!(!job.stdout().contains("OK rank=0"));
    dvm.ctl("release 1").succeeds();
    assert!(job.finish().succeeds().stdout.contains("OK rank=0"));
}

#[test]
#[ignore = "needs root, sshd and three libpmix"]
fn a_tool_that_rlaunch_did_not_start_gets_the_full_table() {
    let bed = testbed();
    let dvm = Dvm::start(&bed, "-H host1:1,host2:2");
    for library in pmix_libraries() {
        let job = dvm.job(&format!("{library} --stop-in-init stop_in_init_target")).start();
        let processes = await_processes(&dvm, "pmix_server");
        let (server, mut tool) = (&processes[0]["pmix_server"], bed.command("debugger_daemon"));
        tool.env("DBG_SERVER_PID", server["pid"].to_string());
        tool.env("PMIX_SYSTEM_TMPDIR", server["directory"].as_str().unwrap());
        let output = tool
            .env("DBG_TARGET", processes[0]["namespace"].as_str().unwrap())
            .run()
            .ends(0, &[])
            .stdout;
        for process in &processes {
            let row = format!(
                "rank={} pid={} host={}",
                process["rank"],
                process["pid"],
                process["host"].as_str().unwrap()
            );
            assert!(output.contains(&row), "no {row} in {output}");
        }
        assert_eq!(job.finish().succeeds().stdout.matches("OK rank").count(), 3);
    }
}

#[test]
#[ignore = "needs root, sshd and gdb"]
fn gdb_attaches_to_a_pid_from_ps() {
    let bed = testbed();
    let dvm = Dvm::start(&bed, "-H host2");
    for (option, waits_in) in [("--stop-in-init", "PMIx_Init"), ("--stop-on-exec", "_start")] {
        let job = dvm.job(&format!("{option} stop_in_init_target")).start();
        let has = if waits_in == "_start" { "pid" } else { "pmix_server" };
        let process = &await_processes(&dvm, has)[0];
        let gdb = format!("ssh {} gdb -batch -p {} -ex backtrace", process["host"], process["pid"]);
        let backtrace = bed.shell(&gdb).run().ends(0, &[]).stdout;
        assert!(backtrace.contains(waits_in), "{backtrace}");
        assert_eq!(job.stdout(), "");
        dvm.ctl(&format!("release {}", process["job"])).succeeds();
        job.finish().succeeds();
    }
}
