//! `--via` a host of the DVM, or the machine that the head is on. The test hosts' commands have
//! `RLAUNCH_STATE_DIR` set, and a login by ssh does not.

use rlaunch_integration::{Dvm, Launch, Signal, Testbed, wait_until};

#[test]
#[ignore = "needs root and sshd"]
fn the_heads_machine_leads_to_a_dvm_in_the_callers_state_directory_though_it_has_no_daemon() {
    let bed = Testbed::new(3);
    Dvm::start(&bed, "-H host2");
    for caller in [1, 3] {
        let status = bed.dvm_from(caller).ctl("--via host1 status --json").json();
        assert_eq!(status["hosts"][0]["name"], "host2");
    }
    let job = bed.shell_on(3, "rlaunch --dvm default --via host1 -n 1 echo reached").run();
    assert_eq!(job.succeeds().stdout, "reached\n");
    bed.shell_on(3, "rlaunch dvm stop --via host1").run().succeeds();
    bed.await_nothing_left();
}

#[test]
#[ignore = "needs root and sshd"]
fn the_callers_state_directory_hides_no_dvm_and_is_not_made_on_the_host() {
    let bed = Testbed::new(3);
    let dvm = Dvm::start(&bed, "-H host1,host2");
    let elsewhere = bed.path("only-on-a-laptop");
    let line = format!("RLAUNCH_STATE_DIR={} rlaunch ctl --via host2 status", elsewhere.display());
    assert!(bed.shell_on(3, &line).run().succeeds().stdout.contains("head on host1"));
    assert!(!elsewhere.exists());

    // A shared home has the directory, with no DVM in it.
    std::fs::create_dir(&elsewhere).unwrap();
    assert!(bed.shell_on(3, &line).run().succeeds().stdout.contains("head on host1"));
    dvm.stop();
}

#[test]
#[ignore = "needs root and sshd"]
fn two_dvms_of_one_name_are_told_apart_by_their_state_directories_or_refused() {
    let bed = Testbed::new(3);
    let first = Dvm::start(&bed, "-H host2");
    let other = format!("RLAUNCH_STATE_DIR={} rlaunch", bed.path("other").display());
    bed.shell(&format!("{other} dvm start -H host1,host2")).run().succeeds();

    let unsure = bed.shell_on(3, "rlaunch dvm stop --via host2").run();
    unsure.ends(2, &["several DVMs named default", "RLAUNCH_STATE_DIR"]);
    let status = bed.shell_on(3, &format!("{other} ctl --via host1 status --json")).run().json();
    assert_eq!(status["hosts"].as_array().unwrap().len(), 2);

    bed.shell_on(3, &format!("{other} dvm stop --via host1")).run().succeeds();
    assert_eq!(first.status()["hosts"].as_array().unwrap().len(), 1);
    first.stop();
}

#[test]
#[ignore = "needs root and sshd"]
fn a_host_that_has_lost_its_lease_says_so_until_it_has_rejoined() {
    let bed = Testbed::new(3);
    let dvm = Dvm::start(&bed, "-H host2 --set link.timeout=1s --set reconnect.lease=4s");
    let status = || bed.dvm_from(3).ctl("--via host2 status");
    wait_until("host2 takes calls", || status().code == 0);

    let head = dvm.head();
    head.signal(Signal::SIGSTOP);
    // The first is under way as the lease ends, and the second comes after that.
    for _ in 0..2 {
        let refused = status().ends(125, &["host2: this host has lost its lease"]);
        assert!(!refused.stderr.contains("trying for"), "{}", refused.stderr);
    }
    head.signal(Signal::SIGCONT);
    wait_until("host2 takes calls again", || status().code == 0);
    dvm.stop();
}
