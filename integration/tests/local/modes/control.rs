//! The options that say which DVM has a job, when the job starts and ends, and what follows a failure.

use rlaunch_integration::{Process, wait_until};

use super::rig::Size::{Apart, Together};
use super::rig::{Effect, Rig, Work};

pub const EFFECTS: &[Effect] = &[
    Effect { options: "--name --heads", check: dvm },
    Effect { options: "--dvm", check: dvm },
    Effect { options: "--detach", check: detach },
    Effect { options: "--launch-agent", check: agent },
    Effect { options: "--via", check: via },
    Effect { options: "--timeout", check: timeout },
    Effect { options: "--grace", check: grace },
    Effect { options: "--linger", check: linger },
    Effect { options: "--on-failure --max-restarts", check: restarts },
    Effect { options: "--hang-timeout", check: hang },
    Effect { options: "--silence-timeout", check: silence },
    Effect { options: "--with-ft", check: fault_tolerance },
    Effect { options: "--stop-on-exec --debugger", check: stop_on_exec },
    Effect { options: "--stop-in-init", check: stop_in_init },
];

fn await_file(rig: &Rig, name: &str) {
    wait_until(&format!("there is a file {name}"), || rig.path(name).exists());
}

fn dvm(rig: &Rig) {
    let job = rig.start(Apart(1), "", "touch ready; await go");
    await_file(rig, "ready");
    assert!(rig.ctl("jobs").succeeds().stdout.contains("running"));
    wait_until("the DVM has its heads", || {
        rig.ctl("status --json").json()["heads"].as_array().unwrap().len() == rig.mode.heads
    });
    rig.write("go", "");
    rig.wait(job).ends(0, &[]);
}

fn detach(rig: &Rig) {
    let id = rig.start(Apart(1), "", "await go; exit 7").finish().succeeds().stdout;
    rig.write("go", "");
    let code = if rig.mode.work == Work::Ranks { 7 } else { 123 };
    rig.ctl(&format!("wait {id}")).ends(code, &[]);
}

/// An agent that plays each host on this machine, and notes its name.
fn write_agent(rig: &Rig) {
    let log = rig.path("agent.log");
    rig.sandbox.script("agent", &format!("echo $1 >>{}; exec sh -c \"$2\"", log.display()));
}

fn agent(rig: &Rig) {
    write_agent(rig);
    rig.run(Apart(1), "--launch-agent agent", "true").ends(0, &[]);
    assert!(rig.read("agent.log").lines().any(|host| host == "a"));
}

fn via(rig: &Rig) {
    write_agent(rig);
    let job = rig.run(Apart(1), "--via b --launch-agent agent", "echo ran");
    assert_eq!(job.ends(0, &[]).stdout, "ran\n");
    assert!(rig.read("agent.log").starts_with("b\n"));
}

fn timeout(rig: &Rig) {
    rig.run(Apart(1), "--timeout 0.1", "exec sleep 600").ends(124, &["--timeout"]);
}

fn grace(rig: &Rig) {
    let options = "--job-name stubborn --set job.kill_grace=1h --grace 0";
    let job =
        rig.start(Apart(1), options, "trap '' TERM; echo $$ >pid; mv pid ready; exec sleep 600");
    await_file(rig, "ready");
    rig.ctl("kill stubborn").succeeds();
    rig.wait(job).ends(143, &[]);
    assert!(!Process(rig.read("ready").trim().parse().unwrap()).is_alive());
}

fn linger(rig: &Rig) {
    let job = rig.run(Apart(1), "--set job.linger=never --linger 0", "sleep 600 & echo $!");
    let child = Process(job.ends(0, &["left running"]).stdout.trim().parse().unwrap());
    assert!(!child.is_alive());
}

fn restarts(rig: &Rig) {
    let options = "--on-failure restart-job --max-restarts 1";
    let job = rig.run(Apart(1), options, "echo $RLAUNCH_ATTEMPT; exit 7");
    assert_eq!(job.ends(7, &[]).stdout, "0\n1\n");
}

fn hang(rig: &Rig) {
    rig.run(Apart(1), "--hang-timeout 0.1", "exec sleep 600").ends(124, &["--hang-timeout"]);
}

fn silence(rig: &Rig) {
    rig.run(Apart(1), "--silence-timeout 0.1", "exec sleep 600").ends(124, &["--silence-timeout"]);
}

fn fault_tolerance(rig: &Rig) {
    let job = rig.run(Together(1), "--with-ft ulfm", "echo $OMPI_MCA_mpi_ft_enable");
    assert_eq!(job.succeeds().stdout, "1\n");
}

fn stop_on_exec(rig: &Rig) {
    let options = "--job-name held --stop-on-exec --debugger 'touch debugged'";
    let job = rig.start(Apart(1), options, "touch ran");
    await_file(rig, "debugged");
    wait_until("the rank has stopped", || rig.ctl("ps held").stdout.contains("stopped"));
    assert!(!rig.path("ran").exists());
    rig.ctl("release held").succeeds();
    rig.wait(job).ends(0, &[]);
    assert!(rig.path("ran").exists());
}

fn stop_in_init(rig: &Rig) {
    let script = "pmi() { echo cmd=$* >&$PMI_FD; read -r reply <&$PMI_FD; }
        touch ready; pmi init pmi_version=1; test -e released && pmi finalize";
    let job = rig.start(Apart(1), "--job-name in-init --stop-in-init", script);
    await_file(rig, "ready");
    rig.ctl("ps in-init").succeeds();
    rig.write("released", "");
    rig.ctl("release in-init").succeeds();
    rig.wait(job).succeeds();
}
