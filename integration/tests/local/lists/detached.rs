//! `--detach` for task lists and ensembles.

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal, wait_until};
use serde_json::{Value, json};

const WORK: &str = "echo begun $1; echo err $1 >&2; await go; echo done $1; [ $1 != 2 ]";

fn json_in(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_str(&sandbox.read(name)).unwrap_or_else(|_| panic!("{name} has no JSON"))
}

#[test]
fn a_detached_list_writes_to_files_and_can_be_waited_for_and_attached_to() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:2");
    sandbox.script("work", WORK);
    let submitted = dvm.job("--detach --result-file result --array 1-3 work {}").run().succeeds();
    assert_eq!(submitted.stdout, "1\n");

    let attached = sandbox.rlaunch("ctl attach 1").start();
    let followed = sandbox.rlaunch("ctl logs 1 --task 3 --follow").start();
    attached.await_lines(2);
    assert_eq!(dvm.ctl("logs 1").ends(0, &["err 1\n"]).sorted_lines(), ["begun 1", "begun 2"]);
    assert_eq!(dvm.ctl("logs 1 --task 2").ends(0, &["err 2\n"]).stdout, "begun 2\n");
    dvm.ctl("logs 1 --task 3").ends(2, &["task 3 of job 1 is not running"]);
    assert_eq!(dvm.status()["jobs"][0]["detached"], true);
    assert!(dvm.ctl("jobs").stdout.contains("(detached)"));
    dvm.kill_head();
    sandbox.write("go", "");

    dvm.ctl("wait 1").ends(123, &["2 tasks succeeded", "task 2 on a exited with code 1"]);
    let file = |name| sandbox.read(&format!("rlaunch-default-1/{name}"));
    assert_eq!([file("3.out"), file("3.err")], ["begun 3\ndone 3\n", "err 3\n"]);
    assert_eq!(file("rlaunch.log").matches("2 tasks succeeded").count(), 1);
    let mut result = json_in(&sandbox, "result");
    assert_eq!(result, json_in(&sandbox, "rlaunch-default-1/rlaunch.json"));
    assert_eq!(result.as_object_mut().unwrap().remove("task_usage").unwrap()["tries"], 3);
    // The file has the most slots that the list has had, and by now it has none.
    assert_eq!(std::mem::replace(&mut result["size"], json!(0)), 2);
    assert_eq!(result, dvm.ctl("jobs --json").json()[0]);
    assert_eq!(result["tasks"], json!({"total": 3, "succeeded": 2, "failed": 1, "skipped": 0}));

    assert_eq!(followed.finish().ends(0, &["err 3\n"]).stdout, "begun 3\ndone 3\n");
    for attached in [attached.finish(), dvm.ctl("attach 1")] {
        let lines = ["begun 1", "begun 2", "begun 3", "done 1", "done 2", "done 3"];
        assert_eq!(attached.ends(123, &["err 3\n"]).sorted_lines(), lines);
    }
    assert_eq!(dvm.ctl("logs 1 --task 1 --tail 1").ends(0, &[]).stdout, "done 1\n");
    wait_until("its front end has left", || sandbox.processes_named("rlaunch-list").is_empty());
    dvm.stop();
}

#[test]
fn a_piped_list_outlives_its_shell_and_its_own_dvm_and_keeps_no_pipe_open() {
    let sandbox = Sandbox::default();
    sandbox.script("work", WORK);
    sandbox.script(
        "session",
        "(echo work 1; echo work 3) | rlaunch --detach --output-dir out --tasks - 7>&1 | cat; kill -HUP 0",
    );
    assert_eq!(sandbox.command("setsid").args(["-w", "session"]).run().stdout, "1\n");
    sandbox.await_lines("out/1.out", 1);
    sandbox.write("go", "");
    sandbox.await_nothing_left();

    sandbox.rlaunch("ctl wait 1").run().succeeds();
    let attached = sandbox.rlaunch("ctl attach 1").run().ends(0, &[]);
    assert_eq!(attached.sorted_lines(), ["begun 1", "begun 3", "done 1", "done 3"]);
    assert_eq!(sandbox.rlaunch("ctl logs 1 --task 2").run().stdout, "begun 3\ndone 3\n");
    assert_eq!(json_in(&sandbox, "out/rlaunch.json")["state"], "succeeded");
    assert!(sandbox.read("out/rlaunch.log").contains("2 tasks succeeded"));
}

#[test]
fn what_refuses_a_list_is_said_before_the_command_returns() {
    let sandbox = Sandbox::default();
    sandbox.write("list", "touch ran\n#RLAUNCH --mem-per-task 900T\ntouch ran\n");
    let refuse = |dvm| {
        let line = format!("cat list | rlaunch {dvm} --detach --tasks -");
        assert_eq!(sandbox.shell(&line).run().ends(2, &["task 2 needs"]).stdout, "");
    };
    refuse("");
    sandbox.assert_nothing_left();
    sandbox.rlaunch("--detach --dvm none --array 1-2 true").run().ends(2, &["no DVM named none"]);

    let dvm = Dvm::start(&sandbox, "-H a:2");
    refuse("--dvm default");
    dvm.job("--detach --ranks-per-task 3 --array 1-2 touch ran").run().ends(2, &["slots"]);
    assert!(!sandbox.path("ran").exists() && !sandbox.path("rlaunch-default-1").exists());
    dvm.stop();
}

#[test]
fn a_list_whose_process_dies_says_what_to_do_and_is_resumed() {
    for is_standing in [false, true] {
        let sandbox = Sandbox::default();
        let dvm = is_standing.then(|| Dvm::start(&sandbox, "-H a:1"));
        let place = if is_standing { "--dvm default" } else { "-H a:1" };
        sandbox.script("work", "echo $1; echo $1 >>runs; [ $1 = 1 ] || await go");
        let line = format!(
            "{place} --detach --output-dir out --result-file result --task-log log --resume --array 1-3 work {{}}"
        );
        sandbox.rlaunch(&line).run().succeeds();
        sandbox.await_lines("log", 1);
        sandbox.await_lines("runs", 2);
        sandbox.processes_named("rlaunch-list")[0].signal(Signal::SIGKILL);

        wait_until("there is a result", || sandbox.path("result").exists());
        if !is_standing {
            sandbox.await_nothing_left();
        }
        sandbox.rlaunch("ctl wait 1").run().ends(125, &["held the list", "--resume"]);
        assert!(sandbox.read("out/rlaunch.log").contains("--resume"));
        assert_eq!(json_in(&sandbox, "out/rlaunch.json")["exit_code"], 125);
        assert!(!sandbox.path("out/0.out").exists());

        sandbox.write("go", "");
        let job = sandbox.rlaunch(&line).run().succeeds().stdout;
        assert_eq!(
            sandbox.rlaunch(&format!("ctl attach {job}")).run().ends(0, &[]).stdout,
            "2\n3\n"
        );
        assert_eq!(sandbox.read("runs"), "1\n2\n2\n3\n");
        assert_eq!(
            [1, 2, 3].map(|task| sandbox.read(&format!("out/{task}.out"))).concat(),
            "1\n2\n3\n"
        );
        assert!(sandbox.read("out/rlaunch.log").contains("held the list"));
        drop(dvm);
    }
}

#[test]
fn a_resume_keeps_the_default_directory_of_the_run_before() {
    let sandbox = Sandbox::default();
    sandbox.script("work", "echo $1; [ $1 = 1 ] || [ -e mended ]");
    for code in [123, 0] {
        let line = "--name d --detach --task-log log --resume --array 1-2 work {}";
        sandbox.rlaunch(line).run().succeeds();
        sandbox.await_nothing_left();
        sandbox.rlaunch("ctl wait 1").run().ends(code, &[]);
        sandbox.write("mended", "");
    }
    assert_eq!(sandbox.read("rlaunch-d-1.1/1.out"), "1\n");
    assert_eq!(sandbox.read("rlaunch-d-1/2.out"), "2\n");
    assert!(sandbox.read("rlaunch-d-1/rlaunch.log").contains("the same --output-dir"));
}

#[test]
fn a_detached_ensemble_runs_and_a_kill_ends_all_its_jobs() {
    let sandbox = Sandbox::default();
    sandbox.script("work", "echo $1; [ $1 = 1 ] || exec sleep 600");
    let line = "-H a:4 --detach --output-dir out --ranks-per-task 2 --array 1-4 work {}";
    assert_eq!(sandbox.rlaunch(line).run().succeeds().stdout, "1\n");
    wait_until("tasks 2 and 3 run", || sandbox.processes_named("sleep").len() == 4);
    sandbox.await_lines("out/3.out", 2);
    assert_eq!(sandbox.rlaunch("ctl logs 1 --task 1").run().succeeds().stdout, "1\n1\n");

    sandbox.rlaunch("ctl kill 1").run().succeeds();
    assert_eq!(json_in(&sandbox, "out/rlaunch.json")["state"], "cancelled");
    sandbox.await_nothing_left();
    sandbox.rlaunch("ctl wait 1").run().ends(143, &[]);
    assert!(sandbox.read("out/rlaunch.log").contains("3 did not finish"));
}

#[test]
fn a_list_that_was_detached_from_another_machine_calls_again_when_its_ssh_dies() {
    let mut sandbox = Sandbox::default();
    sandbox.rlaunch("dvm start -H a:1").run().succeeds();
    sandbox.fake_ssh("");
    sandbox.script("work", "echo $1; await go");
    let dvm = Dvm::of(&sandbox);
    assert_eq!(dvm.job("--via a --detach --array 1-2 work {}").run().succeeds().stdout, "1\n");
    sandbox.await_lines("rlaunch-default-1/1.out", 1);
    for process in sandbox.processes() {
        if String::from_utf8_lossy(&process.read("cmdline")).contains("--proxy") {
            process.signal(Signal::SIGKILL);
        }
    }
    sandbox.write("go", "");
    assert_eq!(dvm.ctl("attach 1").ends(0, &[]).stdout, "1\n2\n");
    assert_eq!(json_in(&sandbox, "rlaunch-default-1/rlaunch.json")["state"], "succeeded");
}
