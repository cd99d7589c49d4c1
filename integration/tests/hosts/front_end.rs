//! Front ends whose ssh is killed, or whose machine is cut off.

use std::thread::sleep;
use std::time::Duration;

use rlaunch_integration::{Dvm, Launch, Signal, Testbed, wait_until};

fn numbers(last: u32) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

fn kill_on(bed: &Testbed, host: usize, name: &str) {
    for process in bed.processes_on(host) {
        if process.name() == name {
            process.signal(Signal::SIGKILL);
        }
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn a_killed_ssh_fails_plain_ssh_and_costs_rlaunch_no_input() {
    let bed = Testbed::new(3);
    let dvm = Dvm::start(&bed, "-H host2");
    bed.script("producer", "seq 3; await $1; seq 4 50");
    wait_until("host2 takes calls", || bed.dvm_from(2).ctl("status").code == 0);

    let plain = bed.shell_on(3, "producer go | ssh host2 'cat >~/plain'").start();
    bed.await_lines("plain", 3);
    kill_on(&bed, 3, "ssh");
    bed.write("go", "");
    assert_ne!(plain.finish().code, 0);
    assert_eq!(bed.read("plain"), numbers(3));

    let line = "producer again | rlaunch --dvm default --via host2 -n 1 tee got";
    let job = bed.shell_on(3, line).start();
    job.await_lines(3);
    kill_on(&bed, 3, "ssh");
    bed.write("again", "");
    assert_eq!(job.finish().ends(0, &[]).stdout, numbers(50));
    assert_eq!(bed.read("got"), numbers(50));
    assert!(dvm.events("job_detached").is_empty());
}

#[test]
#[ignore = "needs root and sshd"]
fn a_front_end_keeps_its_job_when_the_daemon_that_it_calls_is_killed() {
    let bed = Testbed::new(4);
    let dvm = Dvm::start(&bed, "-H host2,host3");
    bed.script("producer", "seq 3; await go; seq 4 50");
    wait_until("host3 takes calls", || bed.dvm_from(3).ctl("status").code == 0);
    let jobs = [(3, ""), (4, "--via host3")].map(|(host, via)| {
        bed.shell_on(host, &format!("producer | rlaunch --dvm default {via} -H host2 cat")).start()
    });
    for job in &jobs {
        job.await_lines(3);
    }
    dvm.daemon("host3").signal(Signal::SIGKILL);
    bed.write("go", "");
    for job in jobs {
        assert_eq!(job.finish().ends(0, &[]).stdout, numbers(50));
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn a_front_end_keeps_its_job_when_the_host_that_it_calls_loses_its_lease_and_rejoins() {
    let bed = Testbed::new(4);
    let dvm = Dvm::start(&bed, "-H host2,host3 --set link.timeout=1s --set reconnect.lease=4s");
    bed.script("producer", "seq 3; await go; seq 4 50");
    wait_until("host3 takes calls", || bed.dvm_from(3).ctl("status").code == 0);
    let jobs = [(3, ""), (4, "--via host3")].map(|(host, via)| {
        bed.shell_on(host, &format!("producer | rlaunch --dvm default {via} -H host2 cat")).start()
    });
    for job in &jobs {
        job.await_lines(3);
    }

    bed.cut(3);
    bed.write("go", "");
    let late = bed.shell_on(3, "rlaunch --dvm default -H host2 -n 1 echo late").start();
    // The first is under way as the lease ends, and the second comes after that.
    for _ in 0..2 {
        bed.dvm_from(3).ctl("status").ends(125, &["this host has lost its lease"]);
    }
    let list = bed.shell_on(3, "rlaunch dvm list").run();
    list.ends(0, &["lost its lease", "DVM default is not listed"]);
    bed.heal(3);

    for job in jobs {
        assert_eq!(job.finish().ends(0, &[]).stdout, numbers(50));
    }
    assert_eq!(late.finish().ends(0, &[]).stdout, "late\n");
    assert!(dvm.events("job_detached").is_empty());
}

/// The first machine has a daemon in one DVM, and reaches the other by ssh. Plain ssh rides the cut out too.
#[test]
#[ignore = "needs root and sshd"]
fn nothing_happens_to_pipes_and_lists_when_the_first_of_three_heads_is_cut_off_for_14_s() {
    let bed = Testbed::new(4);
    bed.script("producer", "seq 3; await ~/go; seq 4 180");
    bed.script("task", "echo >>~/begun; await ~/go; echo $1");
    let mut jobs = vec![bed.shell("producer | ssh host4 cat").start()];
    let mut lists = Vec::new();
    for (name, hosts) in [("with", "host[1-4]"), ("without", "host[2-4]")] {
        bed.rlaunch(&format!("dvm start --name {name} -H '{hosts}' --heads 3")).run().succeeds();
        jobs.push(bed.shell(&format!("producer | rlaunch --dvm {name} -H host4 cat")).start());
        let list = format!("--dvm {name} -H host3 -n 1 --array 1-20 task {{}}");
        lists.push(bed.rlaunch(&list).start());
    }
    // Its DVM ends with it, during the cut.
    let quiet = bed.rlaunch("-H 'host[2-4]' -n 1 --heads 3 sh -c 'task 1 >/dev/null'").start();
    for job in &jobs {
        job.await_lines(3);
    }
    bed.await_lines("begun", 3);

    bed.cut(1);
    bed.write("go", "");
    sleep(Duration::from_secs(14));
    bed.heal(1);
    for job in jobs {
        assert_eq!(job.finish().ends(0, &[]).stdout, numbers(180));
    }
    for list in lists {
        assert_eq!(list.finish().ends(0, &[]).stdout, numbers(20));
    }
    quiet.finish().ends(0, &[]);
    assert_eq!(bed.read("begun").len(), 41);
}
