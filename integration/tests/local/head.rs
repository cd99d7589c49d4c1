//! A standing DVM's head dies, and the next takes over from its journal.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{scope, sleep};
use std::time::Duration;

use rlaunch_integration::{Counter, Dvm, Launch, Sandbox, Signal, wait_until};

#[test]
fn a_running_job_and_a_queued_one_ride_out_the_heads_death() {
    let sandbox = Sandbox::default();
    // With no timeouts, only the new head's own word can have brought the daemons back.
    let never = "--set link.timeout=never --set reconnect.lease=never";
    let dvm = Dvm::start(&sandbox, &format!("-H a:1,b:1 --set tree.fanout=1 {never}"));
    let counter = Counter::start(&dvm, "b");
    let queued = dvm.job("-n 2 sh -c 'echo ran >>runs; echo $RLAUNCH_HOST'").start();
    let follower = sandbox.rlaunch("ctl events --follow").start();
    queued.await_stderr("waiting");
    follower.await_text("job_started");
    let daemons = [dvm.daemon("a"), dvm.daemon("b")];

    for _ in 0..3 {
        dvm.kill_head();
        counter.await_progress();
    }
    counter.finish();
    assert_eq!(queued.finish().ends(0, &[]).sorted_lines(), ["a", "b"]);
    assert_eq!(sandbox.read("runs"), "ran\nran\n");
    assert_eq!([dvm.daemon("a"), dvm.daemon("b")], daemons);
    sandbox.rlaunch("dvm stop").run().succeeds();
    let events = follower.finish().succeeds().stdout;
    assert_eq!(["head_restarted", "job_started"].map(|kind| events.matches(kind).count()), [3, 2]);
    sandbox.assert_nothing_left();
}

#[test]
fn input_and_files_are_complete_across_the_heads_death() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b");
    // In rounds, or on a busy machine it would print faster than the test can count.
    sandbox.script(
        "source",
        "for n in $(seq 0 10000 990000); do
            await round$((n / 200000)); seq $((n + 1)) $((n + 10000)); sleep 0.01
        done; await round5",
    );
    dvm.job("--detach --output-dir out -H b source").run().succeeds();
    let piped = sandbox.shell("bin/source | rlaunch --dvm default -H a cat").start();
    for round in 0..5 {
        sandbox.write(&format!("round{round}"), "");
        piped.await_lines(round * 200_000 + 20_000);
        dvm.kill_head();
    }
    sandbox.write("round5", "");
    dvm.ctl("wait 1").succeeds();
    let expected = String::from_iter((1..=1_000_000).map(|n| format!("{n}\n")));
    assert!(piped.finish().succeeds().stdout == expected && sandbox.read("out/0.out") == expected);
}

#[test]
fn the_head_may_die_at_any_moment_of_submissions_and_drains() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H 'n[1-4]:2' --set tree.fanout=2");
    sandbox.script("once", "echo $1 >>runs; pmi barrier_in; seq 3");
    let (keeper, over) = (dvm.head().parent(), AtomicBool::new(false));
    let goes_on = |_: &usize| !over.load(Relaxed);

    let jobs = scope(|scope| {
        let submit = |job| {
            let detach = if job % 2 == 0 { "--detach" } else { "" };
            let run =
                dvm.job(&format!("{detach} -n 3 --map-by node once {job}")).run().ends(0, &[]);
            let run =
                if job % 2 == 0 { dvm.ctl(&format!("attach {job}")).ends(0, &[]) } else { run };
            assert_eq!(run.sorted_lines().concat(), "111222333");
        };
        let submitter = scope.spawn(move || (1..).take_while(goes_on).map(submit).count());
        scope.spawn(|| {
            for host in (1..=4).cycle().take_while(goes_on) {
                dvm.ctl(&format!("drain n{host}")).ends(0, &[]);
                dvm.ctl(&format!("add n{host}")).succeeds();
            }
        });
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            sleep(Duration::from_micros(rng.u64(..100_000)));
            let heads = sandbox.processes_named("rlaunch-head");
            heads.into_iter().for_each(|head| head.signal(Signal::SIGKILL));
        }
        over.store(true, Relaxed);
        submitter.join().unwrap()
    });

    let expected = (1..=jobs).map(|job| format!("{job}\n").repeat(3));
    assert_eq!(sandbox.read("runs"), String::from_iter(expected));
    assert_eq!((dvm.head().parent(), dvm.events("host_lost").len()), (keeper, 0));
    dvm.stop();
}

#[test]
fn the_journal_is_compacted() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a");
    for _ in 0..50 {
        dvm.job("true").env("BALLAST", "x".repeat(100_000)).run().succeeds();
    }
    assert!(sandbox.path("state/default.journal").metadata().unwrap().len() < 1_500_000);
    dvm.kill_head();
    assert_eq!(dvm.ctl("jobs --json").json()[49]["state"], "succeeded");
    dvm.stop();
    assert!(!sandbox.path("state/default.journal").exists());
}

#[test]
fn a_torn_last_entry_is_dropped_and_a_damaged_journal_ends_the_dvm() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a");
    let tamper = |change: fn(&mut Vec<u8>)| {
        let (head, path) = (dvm.head(), sandbox.path("state/default.journal"));
        head.signal(Signal::SIGSTOP);
        wait_until("the head has stopped", || head.is_stopped());
        let mut journal = std::fs::read(&path).unwrap();
        change(&mut journal);
        std::fs::write(path, journal).unwrap();
        head.signal(Signal::SIGKILL);
    };
    for _ in 0..2 {
        tamper(|journal| journal.extend(b"\x40\0\0\0\xbf\xff\xff\xffhalf of an entry"));
        dvm.job("true").run().succeeds();
    }
    let job = dvm.job("sh -c 'echo; sleep 600'").start();
    job.await_lines(1);
    tamper(|journal| journal[40] ^= 1);
    job.finish().ends(125, &["the head of DVM default is gone"]);
    sandbox.await_nothing_left();
    assert!(sandbox.read("state/default.log").contains("damaged at byte 18"));
}
