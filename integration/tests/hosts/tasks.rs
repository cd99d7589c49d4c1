//! Task lists and shipped code, on hosts that fail and share no files.

use std::collections::BTreeSet;

use rlaunch_integration::toolchains::MPICH_4;
use rlaunch_integration::{Dvm, Launch, Signal, Testbed};
use serde_json::Value;

/// The lock shows a task that runs twice at once. One task keeps the list from ending before it is interrupted.
const TASK: &str = r#"exec 9>>locks/$1; flock -n 9 || echo $1 >>twice
    [ $1 != 4999 ] || await go
    echo $1 >>ran; sleep 0.01; echo $1; [ $(($1 % 100)) != 0 ]"#;

fn succeeded(bed: &Testbed) -> BTreeSet<u64> {
    let log = bed.read("log");
    let entries = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let entries = entries.inspect(|entry| assert_eq!(entry["tries"], 1));
    entries.filter(|it| it["exit_code"] == 0).map(|it| it["task"].as_u64().unwrap()).collect()
}

fn run_through_faults_and_resume(options: &str, lose_head: fn(&Testbed, &Dvm)) {
    let bed = Testbed::new(7);
    let lease = "--set link.timeout=1s --set reconnect.lease=5s";
    Dvm::start(&bed, &format!("-H 'host[2-6]:2' {lease} {options}"));
    let dvm = bed.dvm_from(6);
    bed.script("task", TASK);
    std::fs::create_dir(bed.path("locks")).unwrap();
    let line = "exec rlaunch --dvm default --array 1-5000 --task-log log --resume task";
    let list = bed.shell_on(6, line).start();
    let faults: [&dyn Fn(); 6] = [
        &|| lose_head(&bed, &dvm),
        &|| dvm.daemon("host5").signal(Signal::SIGKILL),
        &|| drop(dvm.ctl("add host7:2").succeeds()),
        &|| drop(dvm.ctl("drain host4").ends(0, &[])),
        &|| bed.cut(5),
        &|| dvm.await_host("host5", "state", "lost"),
    ];
    for (at, fault) in (1..).zip(faults) {
        bed.await_lines("log", at * 200);
        fault();
    }
    list.signal(Signal::SIGINT);
    let first = list.finish().ends(130, &["did not finish"]);
    let (before, ran_before) = (succeeded(&bed), bed.read("ran").lines().count());

    bed.write("go", "");
    let second = bed.shell_on(6, line).run().ends(123, &["50 failed"]);
    let ran = Vec::from_iter(bed.read("ran").lines().map(|line| line.parse::<u64>().unwrap()));
    assert_eq!(BTreeSet::from_iter(&ran).len(), 5000);
    assert!(ran[ran_before..].iter().all(|task| !before.contains(task)));
    assert!(!bed.path("twice").exists() && bed.read("log").contains("host7"));
    let printed =
        first.stdout.lines().chain(second.stdout.lines()).filter(|it| !it.ends_with("00"));
    assert_eq!((printed.count(), succeeded(&bed).len()), (4950, 4950));
}

#[test]
#[ignore = "needs root and sshd"]
fn every_task_runs_and_none_twice_at_once_while_hosts_are_killed_drained_and_added() {
    run_through_faults_and_resume("", |bed, _| Dvm::of(bed).kill_head());
}

#[test]
#[ignore = "needs root and sshd"]
fn the_same_holds_when_the_leader_of_three_heads_loses_power() {
    run_through_faults_and_resume("--heads 3", |bed, dvm| {
        bed.lose_power(&[1]);
        dvm.await_heads(3, &["host1"]);
    });
}

#[test]
#[ignore = "needs root, sshd and Debian's MPICH"]
fn an_ensemble_of_mpi_jobs_spans_hosts() {
    let bed = Testbed::new(4);
    bed.compile(MPICH_4, "../../examples/heat");
    bed.script("task", "mkdir -p $1; cd $1; exec heat 20");
    let alone = bed.rlaunch("-n 2 task 0").run().succeeds().stdout;
    let list = bed.rlaunch("-H 'host[1-4]:1' --array 1-5 --ranks-per-task 2 task").run();
    assert_eq!(
        list.ends(0, &["5 tasks succeeded"])
            .stdout
            .lines()
            .filter(|&it| Some(it) == alone.lines().last())
            .count(),
        5
    );
    bed.await_nothing_left();
}

#[test]
#[ignore = "needs root, sshd and python3"]
fn a_package_that_only_the_first_host_has_trains_on_two_others_and_its_checkpoint_comes_back() {
    let bed = Testbed::new(3);
    std::fs::create_dir(bed.path("own")).unwrap();
    (1..=3).for_each(|host| bed.on(host, "mount -t tmpfs none ~/own"));
    bed.write(
        "model.py",
        "def fit(slope, weight=0.0):\n    for x in range(200):\n        weight += 0.1 * (slope - weight)\n    return round(weight, 3)\n",
    );
    bed.write(
        "main.py",
        "import os\nfrom .model import fit\nos.mkdir('ckpt')\nopen('ckpt/weight', 'w').write(str(fit(2 + int(os.environ['RANK']))))\n",
    );
    bed.on(1, "cd ~; mkdir own/pkg; mv model.py own/pkg; mv main.py own/pkg/__main__.py");
    let job = "cd own; rlaunch -H host2,host3 --torch --preload pkg --fetch ckpt -m pkg && cat host[23]/ckpt/weight";
    assert_eq!(bed.shell(job).run().succeeds().stdout, "2.03.0");
    bed.await_nothing_left();
}
