//! A DVM that stays up for many jobs, and `rlaunch ctl`.

use rlaunch_integration::{Counter, Dvm, Launch, Process, Running, Sandbox, Signal, wait_until};
use serde_json::json;

#[test]
fn jobs_run_side_by_side_each_with_its_submitters_environment_and_directory() {
    let sandbox = Sandbox::default();
    sandbox.rlaunch("dvm start -H a:2").env("WHO", "starter").run().succeeds();
    let dvm = Dvm::of(&sandbox);
    sandbox.script("meet", "touch ~/$1; await ~/$2; echo ${WHO-nobody} $(pwd)");
    let one = dvm.job("-n 1 meet one two").env("WHO", "me").current_dir("/usr").start();
    let two = dvm.job("-n 1 meet two one").current_dir("/").start();
    assert_eq!(one.finish().succeeds().stdout, "me /usr\n");
    assert_eq!(two.finish().succeeds().stdout, "nobody /\n");
    dvm.stop();
}

#[test]
fn a_job_waits_for_slots_unless_it_can_never_have_them() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1");
    let counter = Counter::start(&dvm, "a");
    dvm.job("-n 3 true").run().ends(2, &["not enough slots"]);
    dvm.job("-H bb true").run().ends(2, &["nearest name is b"]);
    let waiting = dvm.job("-n 2 printenv RLAUNCH_HOST").start();
    waiting.await_stderr("job 2 is waiting for free slots");
    assert_eq!(dvm.status()["jobs"][1]["state"], "queued");
    counter.finish();
    assert_eq!(waiting.finish().ends(0, &[]).sorted_lines(), ["a", "b"]);
}

#[test]
fn status_and_jobs_have_the_promised_fields() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H localhost:1,a:3");
    dvm.await_host("a", "transport", "quic");
    dvm.job("-H a -n 1 sh -c 'exit 4'").run().ends(4, &[]);
    let (root, a) = (dvm.daemon("localhost"), dvm.daemon("a"));
    assert_eq!([dvm.head().name(), a.name()], ["rlaunch-head", "rlaunch-daemon"]);
    let (measured, message) = (&dvm.status()["jobs"][0], "rank 0 on a exited with code 4");
    let jobs = json!([{
        "id": 1, "state": "failed", "command": "sh -c exit 4", "size": 1, "attempt": 0, "exit_code": 4,
        "cause": { "message": message, "rank": 0, "host": "a", "stderr": null, "stacks": [] },
        "on_failure": "abort", "detached": false, "output_dir": null, "output_places": [], "tasks": null, "name": null,
        "failures": [{ "rank": 0, "host": "a", "attempt": 0, "message": message, "echo": false }], "failure_count": 1,
        "submitted": measured["submitted"], "started": measured["started"], "ended": measured["ended"],
        "cpu_seconds": measured["cpu_seconds"], "max_rss_bytes": measured["max_rss_bytes"],
    }]);
    let log = |host| sandbox.path(&format!("state/default@{host}.log"));
    let hosts = json!([
        { "name": "localhost", "state": "up", "parent": null, "slots": 1, "used": 0, "pid": root.0, "incarnation": 1, "reason": null, "log": log("localhost"), "link_drops": 0, "transport": "local" },
        { "name": "a", "state": "up", "parent": "localhost", "slots": 3, "used": 0, "pid": a.0, "incarnation": 1, "reason": null, "log": log("a"), "link_drops": 0, "transport": "quic" },
    ]);
    let head = json!({ "host": "localhost", "pid": dvm.head().0 });
    assert_eq!(
        dvm.status(),
        json!({ "dvm": "default", "version": env!("CARGO_PKG_VERSION"), "head": head, "heads": ["localhost"], "hosts": hosts, "jobs": jobs })
    );
    assert_eq!(dvm.ctl("jobs --json").json(), jobs);
    assert!(dvm.ctl("status").succeeds().stdout.contains("└─ a"));
}

#[test]
fn ctl_finds_its_dvm_by_option_variable_or_being_the_only_one() {
    let sandbox = Sandbox::default();
    sandbox.rlaunch("ctl status").run().ends(2, &["no DVM is running"]);
    Dvm::start(&sandbox, "--name one");
    sandbox.rlaunch("dvm start --name one").run().ends(2, &["already running"]);
    let job = sandbox.rlaunch("--name two sh -c 'echo; sleep 600'").start();
    job.await_lines(1);
    sandbox.rlaunch("ctl status").run().ends(2, &["one, two"]);
    sandbox.rlaunch("ctl --dvm twoo status").run().ends(2, &["nearest name is two"]);
    let name = |line| sandbox.rlaunch(line).env("RLAUNCH_DVM", "one").run().json()["dvm"].clone();
    assert_eq!([name("ctl status --json"), name("ctl status -json -dvm two")], ["one", "two"]);
    assert_eq!(sandbox.rlaunch("dvm list --json").run().json()[1]["dvm"], "two");

    sandbox.rlaunch("ctl --dvm two kill 1 --signal int").run().succeeds();
    job.finish().ends(130, &["ctl kill"]);
    Dvm::of(&sandbox).stop();
}

#[test]
fn stop_refuses_while_jobs_run_unless_forced() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:1");
    let job = dvm.job("sh -c 'echo; sleep 600'").start();
    job.await_lines(1);
    let (queued, follower) =
        (dvm.job("true").start(), sandbox.rlaunch("ctl events --follow").start());
    queued.await_stderr("waiting");
    follower.await_text("job_started");
    sandbox.rlaunch("dvm stop").run().ends(2, &["2 jobs", "--force"]);
    sandbox.rlaunch("dvm stop default --force").run().succeeds();
    for job in [job, queued] {
        job.finish().ends(125, &["the DVM was stopped"]);
    }
    assert!(follower.finish().succeeds().stdout.contains("job 1: cancelled"));
    sandbox.assert_nothing_left();
}

#[test]
fn a_dead_dvm_cleans_up_and_is_not_in_the_way() {
    let sandbox = Sandbox::default();
    Dvm::start(&sandbox, "-H a,b --set tree.fanout=1").kill_head_and_keeper();
    sandbox.await_nothing_left();
    let dvm = Dvm::start(&sandbox, "-H a");
    dvm.job("true").run().succeeds();
    dvm.kill_head_and_keeper();
    sandbox.await_nothing_left();
    assert_eq!(sandbox.rlaunch("dvm list --json").run().json(), json!([]));
}

#[test]
fn one_jobs_stalled_reader_and_orphans_are_not_anothers() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b --set tree.fanout=1");
    let stalled = Running::unread(&mut dvm.job("-H b yes"));
    let orphans = "(sleep 600 & echo $!; setsid sleep 600 & echo $!; env -i sleep 600 & echo $!)";
    sandbox.script("litter", &format!("{orphans} | cat >$1.pids & until [ $(wc -l <$1.pids) = 3 ]; do :; done 2>/dev/null; echo; await $1"));
    let alive = |job: &str| {
        let pids = sandbox.read(&format!("{job}.pids"));
        pids.lines().filter(|pid| Process(pid.parse().unwrap()).is_alive()).count()
    };
    let [one, two] =
        ["one", "two"].map(|name| dvm.job(&format!("-H b --linger 0 litter {name}")).start());
    for (job, name, expected) in [(one, "one", [0, 3]), (two, "two", [0, 0])] {
        wait_until("both have littered", || {
            ["one.pids", "two.pids"].iter().all(|f| sandbox.read(f).lines().count() == 3)
        });
        sandbox.write(name, "");
        job.finish().ends(0, &["stopped", "left running"]);
        assert_eq!([alive("one"), alive("two")], expected);
    }
    stalled.signal(Signal::SIGTERM);
    stalled.finish().ends(143, &[]);
    dvm.stop();
}
