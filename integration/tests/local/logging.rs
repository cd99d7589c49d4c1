//! The head's log.

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal, wait_until};

const LOG: &str = "state/default.log";

#[track_caller]
fn await_entry(sandbox: &Sandbox, words: &[&str]) {
    wait_until(&format!("the log has a line with {words:?}"), || {
        sandbox.read(LOG).lines().any(|line| words.iter().all(|word| line.contains(word)))
    });
}

#[test]
fn a_standing_dvm_logs_each_event_once_and_says_why_a_link_dropped() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b");
    dvm.job("-n 1 true").run().succeeds();
    await_entry(&sandbox, &[" info job_ended job=1: "]);
    let (daemon, keeper) = (dvm.daemon("a"), dvm.daemon("a").parent());
    // A live keeper's next daemon could replace the link before it is seen to drop.
    keeper.signal(Signal::SIGSTOP);
    [daemon, keeper].into_iter().for_each(|process| process.signal(Signal::SIGKILL));
    await_entry(&sandbox, &[" warn link host=a ", "link down: its port refuses packets"]);
    await_entry(&sandbox, &[" warn host_lost host=a: "]);
    dvm.kill_head();
    await_entry(&sandbox, &[" warn head_restarted: "]);
    dvm.ctl("drain b").succeeds();
    await_entry(&sandbox, &[" info drained host=b: "]);
    dvm.stop();

    let log = sandbox.read(LOG);
    assert_eq!(log.matches(" info job_started job=1: ").count(), 1, "{log}");
    assert!(log.contains(" info host_up host=b: ") && !log.contains(" debug "), "{log}");
}

#[test]
fn a_terminal_gets_only_the_level_that_is_asked_for() {
    let sandbox = Sandbox::default();
    let stderr = |level| sandbox.rlaunch("-H a true").env("RLAUNCH_LOG", level).run().stderr;
    assert_eq!(stderr(""), "");
    let info = stderr("info");
    assert!(
        info.contains("rlaunch: info: job_started job=1: ") && !info.contains("debug"),
        "{info}"
    );
    assert!(stderr("debug").contains("rlaunch: debug: agent host=a: "));
    assert!(stderr("loud").contains("RLAUNCH_LOG=loud is ignored"));
}

#[test]
fn a_full_log_becomes_the_older_of_two_files() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a");
    for job in 1..=2 {
        sandbox.shell(&format!("truncate --size=4M {LOG}")).run().succeeds();
        dvm.job("true").run().succeeds();
        await_entry(&sandbox, &[&format!("job_ended job={job}")]);
    }
    dvm.stop();
    let length = |suffix| sandbox.path(&format!("{LOG}{suffix}")).metadata().map(|file| file.len());
    assert!(
        length("").unwrap() < 4096 && length(".1").unwrap() == 4 << 20 && length(".2").is_err()
    );
}
