//! DVMs with several heads, whose leader's machine fails, and front ends away from the first machine.

use std::thread::sleep;
use std::time::Duration;

use rlaunch_integration::toolchains::MPICH_4;
use rlaunch_integration::{
    Counter, DetachedCounter, Dvm, Firewall, Launch, Signal, Testbed, wait_until,
};

const SHORT_LEASE: &str = "--set link.timeout=1s --set reconnect.lease=4s";

fn number(host: &str) -> usize {
    host.trim_start_matches("host").parse().unwrap()
}

#[test]
#[ignore = "needs root and sshd"]
fn output_is_whole_and_a_queued_job_runs_once_when_one_leader_after_another_loses_power() {
    let bed = Testbed::new(7);
    Dvm::start(&bed, "-H 'host[1-7]:1' --heads 3 --set tree.fanout=2");
    let dvm = bed.dvm_from(7);
    let counter = DetachedCounter::start(&dvm, "host7");
    dvm.job("--detach -H host7 sh -c 'echo ran >>runs'").run().succeeds();
    let mut gone = Vec::new();
    for _ in 0..3 {
        let leader = dvm.await_heads(3, &Vec::from_iter(gone.iter().map(String::as_str))).remove(0);
        // A replacement goes to whichever host is first in touch, so the third leader may be any.
        if leader == "host7" {
            assert_eq!(gone.len(), 2);
            break;
        }
        bed.lose_power(&[number(&leader)]);
        gone.push(leader);
        counter.await_progress();
    }
    assert_eq!(dvm.status()["jobs"][1]["state"], "queued");
    counter.finish();
    dvm.ctl("wait 2").succeeds();
    assert_eq!(bed.read("runs"), "ran\n");
    assert_eq!(dvm.job("--detach -H host7 true").run().succeeds().stdout, "3\n");
    assert_eq!(dvm.hosts_with_event("head_elected").len(), gone.len());
    dvm.ctl("wait 3").succeeds();
    bed.shell_on(7, "rlaunch dvm stop").run().succeeds();
    bed.await_nothing_left();
}

#[test]
#[ignore = "needs root and sshd"]
fn no_line_of_an_old_attempt_follows_a_new_one_when_the_leader_is_cut_off_with_a_ranks_host() {
    let bed = Testbed::new(5);
    Dvm::start(&bed, &format!("-H 'host[2-5]' --heads 3 {SHORT_LEASE}"));
    let dvm = bed.dvm_from(2);
    bed.script(
        "rank",
        "until [ -e stop ]; do echo $RLAUNCH_ATTEMPT | tee -a attempts; sleep 0.01; done",
    );
    let job = "--detach --output-dir out -H host4,host5 -n 1 --on-failure restart-job rank";
    dvm.job(job).run().succeeds();
    bed.await_lines("out/0.out", 10);
    let small_side = format!("{{ {}, {} }}", Testbed::address(1), Testbed::address(4));
    for host in 1..=5 {
        let others = if [1, 4].contains(&host) { "!=" } else { "" };
        bed.drop_packets(host, &format!("ip saddr {others} {small_side}"));
    }
    wait_until("the rank runs again", || bed.read("out/0.out").ends_with("1\n"));
    (1..=5).for_each(|host| bed.on(host, "nft delete table inet test"));
    dvm.await_host("host4", "state", "up");
    wait_until("the deposed leader has gone", || bed.processes_named("rlaunch-head").len() == 3);
    bed.write("stop", "");
    dvm.ctl("wait 1").succeeds();
    for file in ["attempts", "out/0.out"] {
        assert!(bed.read(file).lines().is_sorted(), "{file}");
    }
}

#[test]
#[ignore = "needs root, sshd and Debian's MPICH"]
fn an_mpi_job_whose_rank_0_loses_power_with_the_leader_gets_the_same_answer() {
    let bed = Testbed::new(4);
    bed.compile(MPICH_4, "../../examples/heat");
    let line =
        format!("-H 'host[1-4]:1' --heads 3 {SHORT_LEASE} --on-failure restart-job --spares 1");
    let undisturbed = bed.rlaunch(&format!("{line} heat 1000")).run().succeeds().stdout;
    bed.await_nothing_left();
    std::fs::remove_file(bed.path("heat.checkpoint")).unwrap();

    // The first attempt cannot end before the fault, however fast the machine.
    bed.script("held", "heat 1000 || exit; [ $RLAUNCH_ATTEMPT != 0 ] || await never");
    let job = bed.rlaunch(&format!("{line} --name heat held")).start();
    job.await_text("saved step 50\n");
    bed.lose_power(&[1]);
    bed.dvm_from(3).ctl("wait 1").ends(0, &["host1 was lost", "attempt 1"]);
    assert_eq!(bed.read("rlaunch-heat-1/0.out").lines().last(), undisturbed.lines().last());
    bed.await_nothing_left();
}

#[test]
#[ignore = "needs root and sshd"]
fn the_first_machine_can_be_drained_and_its_front_end_goes_on() {
    for hosts in ["host[1-4]", "host[2-4]"] {
        let bed = Testbed::new(4);
        let dvm = Dvm::start(&bed, &format!("-H '{hosts}' --heads 3"));
        let counter = Counter::start(&dvm, "host4");
        dvm.ctl("drain host1").succeeds();
        dvm.await_heads(3, &["host1"]);
        let own = |name| bed.processes_on(1).iter().any(|process| process.name() == name);
        wait_until("the first head has gone", || !own("rlaunch-head") && !own("rlaunch-daemon"));
        counter.finish();
        dvm.assert_nobody_was_lost();
        bed.rlaunch("dvm start").run().ends(2, &["already running"]);
        bed.rlaunch("dvm stop").run().succeeds();
        bed.await_nothing_left();
        dvm.ctl("status").ends(2, &["no DVM is running"]);
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn a_front_end_rides_out_a_leader_that_is_killed_stopped_terminated_or_cut_off() {
    for signal in [Some(Signal::SIGKILL), Some(Signal::SIGSTOP), Some(Signal::SIGTERM), None] {
        let bed = Testbed::new(5);
        let dvm = Dvm::start(&bed, "-H 'host[2-5]' --heads 3");
        let (counter, head) = (Counter::start(&dvm, "host5"), dvm.head());
        match signal {
            Some(signal) => head.signal(signal),
            None => bed.cut(1),
        }
        bed.dvm_from(5).await_heads(3, &["host1"]);
        bed.heal(1);
        counter.await_progress();
        head.signal(Signal::SIGCONT);
        wait_until("the first head has gone", || !head.is_alive());
        counter.finish();
        dvm.assert_nobody_was_lost();
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn without_a_majority_nothing_is_decided_ranks_end_and_users_hear_why() {
    let bed = Testbed::new(4);
    Dvm::start(
        &bed,
        &format!(
            "-H 'host[1-4]' --heads 3 {SHORT_LEASE} --set reconnect.lease=6s --set reconnect.max_attempts=6"
        ),
    );
    let dvm = bed.dvm_from(4);
    let job = dvm.job("-H host4 sh -c 'echo; sleep 600'").start();
    job.await_lines(1);
    bed.lose_power(&[2, 3]);
    let late = dvm.job("-H host1 touch decided").start();
    for front_end in [job, late] {
        front_end.finish().ends(125, &["no majority", "2 of host[1-3]"]);
    }
    bed.await_nothing_left();
    assert!(!bed.path("decided").exists());
}

#[test]
#[ignore = "needs root and sshd"]
fn without_a_shared_file_system_each_part_of_the_output_is_named_and_a_host_passes_files_on() {
    let bed = Testbed::new(5);
    std::fs::create_dir(bed.path("own")).unwrap();
    (1..=5).for_each(|host| bed.on(host, "mount -t tmpfs none ~/own"));
    Dvm::start(&bed, &format!("-H 'host[2-5]:1' --heads 3 {SHORT_LEASE}"));
    bed.on(1, "seq 200000 >~/own/data");
    let rank = r#"cmp -s "$RLAUNCH_PRELOAD_DIR/data" ~/data && echo $RLAUNCH_ATTEMPT; await ~/go"#;
    bed.script("rank", rank);
    bed.shell("cp ~/own/data .").run().succeeds();
    let job = "--dvm default --detach --output-dir $HOME/own/out --preload $HOME/own/data -H host3,host4,host5 -n 2";
    bed.shell(&format!("rlaunch {job} --on-failure restart-job rank")).run().succeeds();
    wait_until("it has printed", || bed.shell("cat ~/own/out/*.out").run().stdout == "0\n0\n");
    bed.lose_power(&[1]);
    let dvm = bed.dvm_from(5);
    let leader = dvm.await_heads(3, &["host1"]).remove(0);
    dvm.ctl("drain host4 --now").ends(0, &[]);
    wait_until("it has printed again", || {
        // Lines that the last leader wrote, but had no time to acknowledge, are here too.
        bed.shell_on(number(&leader), "tail -qn 1 ~/own/out/*.out").run().stdout == "1\n1\n"
    });
    let places = [format!("host1:{}", bed.path("own/out").display()), format!("{leader}:")];
    let moved = dvm.events("output_moved").remove(0);
    assert!(
        places.iter().all(|place| moved["message"].as_str().unwrap().contains(place)),
        "{moved}"
    );
    bed.write("go", "");
    dvm.ctl("wait 1").succeeds();
    dvm.ctl("attach 1").ends(2, &[&places[0], &places[1]]);

    bed.on(5, "echo >~/own/late");
    dvm.job(&format!("--preload {} true", bed.path("own/late").display()))
        .run()
        .ends(125, &["the job came from host5", "no host has a copy"]);
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn one_head_is_reached_from_any_host_and_from_outside() {
    let bed = Testbed::new(5);
    bed.set_firewall(4, Firewall::SshOnly);
    let first = Dvm::start(&bed, "-H 'host[2-4]' --set tree.fanout=1");
    bed.shell("head -c 3M /dev/urandom >data").run().succeeds();
    for (host, via) in [(3, ""), (4, ""), (5, "--via host3")] {
        let line = format!(
            "cat data | rlaunch --dvm default {via} -H host2 cat | cmp - data && rlaunch ctl {via} status"
        );
        assert!(bed.shell_on(host, &line).run().succeeds().stdout.contains("head on host1"));
    }
    let counter = Counter::start(&bed.dvm_from(3), "host2");
    first.kill_head();
    counter.await_progress();
    bed.cut(3);
    sleep(Duration::from_secs(3));
    bed.heal(3);
    counter.finish();

    let outside = bed.dvm_from(5);
    outside.ctl("status").ends(2, &["no DVM is running here"]);
    outside.ctl("--via host3 --dvm other status").ends(2, &["host3: no DVM named other"]);
    outside.ctl("--via host9 status").ends(125, &["host9: ssh"]);
    bed.dvm_from(3).ctl("drain host3").succeeds();
    bed.shell_on(5, "rlaunch dvm stop --via host2").run().succeeds();
    bed.await_nothing_left();
}

#[test]
#[ignore = "needs root, sshd and nftables"]
fn heads_link_by_tcp_where_they_must_and_say_so_where_they_cannot() {
    let bed = Testbed::behind(Firewall::NoUdp, 4);
    let dvm = Dvm::start(&bed, "-H 'host[1-4]' --heads 3");
    wait_until("host4 takes calls", || bed.dvm_from(4).ctl("status").code == 0);
    let counter = Counter::start(&bed.dvm_from(4), "host4");
    bed.lose_power(&[1]);
    bed.dvm_from(4).await_heads(3, &["host1"]);
    counter.finish();
    drop(dvm);

    let bed = Testbed::behind(Firewall::SshOnly, 3);
    let refused = bed.rlaunch("-H host2,host3 --heads 3 true").run();
    refused.ends(125, &["1 of 3 heads", "host[2-3]", "quic or tcp"]);
    bed.await_nothing_left();
}

#[test]
#[ignore = "needs root and sshd"]
fn the_first_machine_forgets_dvms_that_have_ended_elsewhere() {
    let bed = Testbed::new(4);
    for name in ["one", "two", "three"] {
        bed.rlaunch(&format!("dvm start --name {name} -H 'host[2-4]' --heads 3")).run().succeeds();
        bed.rlaunch(&format!("ctl --dvm {name} drain host1")).run().succeeds();
    }
    bed.shell_on(4, "rlaunch dvm stop one && rlaunch dvm stop two").run().succeeds();
    assert_eq!(bed.rlaunch("ctl status --json").run().json()["dvm"], "three");
    bed.lose_power(&[2, 3, 4]);
    bed.rlaunch("ctl status").run().ends(125, &["may still run", "dvm stop --force three"]);
    bed.rlaunch("dvm stop --force").run().ends(125, &["has forgotten it"]);
    bed.rlaunch("ctl status").run().ends(2, &["no DVM is running"]);
}
