//! A list's results, from hosts that share no files and that fail.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_integration::{Dvm, Launch, Signal, Testbed, wait_until};

const TASKS: u32 = 2000;
const SLOTS: u32 = 8;
/// A task's memory is counted in fifths of its host's.
const MEMORY_SHARES: u32 = 5;

/// Only the records and the locks are shared. Each try's result has a text of its own, and some are
/// there in part long before their task ends.
const TASK: &str = r#"exec 9>>~/locks/$1; flock -n 9 || echo $1 >>~/twice
    try="$RLAUNCH_HOST $RLAUNCH_NAMESPACE/$RLAUNCH_DAEMON $1 $2 $3 $$"
    echo "+ $try" >>~/records
    [ $1 != 2000 ] || await ~/go
    case $1 in
        *7) echo begun $$ >out/$1.res; sleep 0.2; echo "$try" >out/$1.res;;
        *3) { printf %s "${try% *}"; sleep 0.1; echo " $$"; } >out/$1.res;;
        *) echo "$try" >out/$1.res;;
    esac
    echo $1 >>out/all.csv
    echo "- $try" >>~/records"#;

fn list() -> String {
    let memory = std::fs::read_to_string("/proc/meminfo").unwrap();
    let total_kib: u64 = memory.split_whitespace().nth(1).unwrap().parse().unwrap();
    // A little less than a fifth, so that five fit and six do not.
    let share_kib = total_kib * 18 / 100;
    let mut random = fastrand::Rng::with_seed(1);
    let mut list = String::new();
    for task in 1..=TASKS {
        let cpus = random.choice([1, 1, 1, 1, 2, 2, 3, 8]).unwrap();
        let shares = random.choice([0, 0, 1, 1, 2, 3]).unwrap();
        list += &format!("#RLAUNCH --cpus-per-task {cpus}");
        if shares > 0 {
            list += &format!(" --mem-per-task {}K", shares * share_kib);
        }
        list += &format!("\ntask {task} {cpus} {shares}\n");
    }
    list
}

/// Returns the tries that have run to their ends. A try that was killed keeps its room for as long
/// as its host goes on with the same daemon and list.
fn check_that_no_host_was_overfilled(records: &str) -> BTreeSet<&str> {
    let lines = || records.lines().map(|line| line.split_once(' ').unwrap());
    let ended = BTreeSet::from_iter(lines().filter(|(sign, _)| *sign == "-").map(|(_, it)| it));
    let mut running = BTreeMap::new();
    let mut most_cpus = 0;
    for (sign, record) in lines() {
        if sign == "-" {
            running.remove(record);
            continue;
        }
        let [host, run, _, cpus, shares, _] = record.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{record}");
        };
        let size = [cpus, shares].map(|number| number.parse::<u32>().unwrap());
        running.retain(|it, &mut (on, of, _)| on != host || of == run || ended.contains(it));
        running.insert(record, (host, run, size));
        let here = Vec::from_iter(running.values().filter(|it| it.0 == host).map(|it| it.2));
        let [cpus, shares] = [0, 1].map(|kind| here.iter().map(|size| size[kind]).sum::<u32>());
        assert!(cpus <= SLOTS && shares <= MEMORY_SHARES, "{host} is overfilled: {running:?}");
        most_cpus = most_cpus.max(if here.len() > 1 { cpus } else { 0 });
    }
    assert_eq!(most_cpus, SLOTS, "no host was ever filled by several tasks");
    ended
}

#[test]
#[ignore = "needs root and sshd"]
fn each_result_of_a_mixed_list_is_here_once_though_hosts_and_the_front_end_are_killed() {
    let bed = Testbed::new(5);
    bed.shell("mkdir own locks").run().succeeds();
    for host in 1..=5 {
        bed.on(host, "mount -t tmpfs none ~/own; mkdir ~/own/out");
    }
    bed.script("task", TASK);
    bed.write("list", list());
    let lease = "--set link.timeout=2s --set reconnect.lease=6s";
    let dvm = Dvm::start(&bed, &format!("-H 'host[2-5]:{SLOTS}' {lease}"));
    let line =
        "--tasks list --shell sh --wdir own --fetch out --fetch-dir back --task-log log --resume";

    let list = dvm.job(line).start();
    bed.await_lines("log", 200);
    dvm.daemon("host2").signal(Signal::SIGKILL);
    bed.await_lines("log", 400);
    bed.lose_power(&[3]);
    bed.await_lines("log", 700);
    list.signal(Signal::SIGKILL);
    dvm.await_host("host3", "state", "lost");
    wait_until("the killed list is over", || !dvm.status()["jobs"][0]["exit_code"].is_null());

    let list = dvm.job(line).start();
    bed.await_lines("log", 1000);
    dvm.daemon("host4").signal(Signal::SIGKILL);
    bed.await_lines("log", 1200);
    list.signal(Signal::SIGKILL);
    wait_until("the killed list is over", || !dvm.status()["jobs"][1]["exit_code"].is_null());

    let list = dvm.job(line).start();
    bed.await_lines("log", 1500);
    bed.lose_power(&[5]);
    bed.write("go", "");
    let list = list.finish().ends(0, &[]);

    assert_eq!(bed.read("twice"), "");
    let records = bed.read("records");
    let ended = check_that_no_host_was_overfilled(&records);
    assert!(records.matches('+').count() > TASKS as usize, "no task has had to run again");
    let last_tries = records.lines().filter_map(|line| line.strip_prefix("+ "));
    let last_tries = BTreeMap::from_iter(last_tries.map(|it| (it.split(' ').nth(2).unwrap(), it)));
    assert_eq!(last_tries.len(), TASKS as usize);

    let mut expected = BTreeSet::new();
    for (task, record) in last_tries {
        let host = record.split(' ').next().unwrap();
        let path = format!("back/{host}/out/{task}.res");
        assert!(ended.contains(record), "{record}");
        assert_eq!(bed.read(&path), format!("{record}\n"), "{}", list.stderr);
        let shared = bed.read(&format!("back/{host}/out/all.csv"));
        assert!(shared.lines().any(|line| line == task), "{host}'s all.csv lacks {task}");
        expected.insert(path);
    }
    let found = bed.shell("find back ! -type d ! -name all.csv").run().succeeds().stdout;
    let extra = Vec::from_iter(found.lines().filter(|path| !expected.contains(*path)));
    assert_eq!(extra, [""; 0], "{}", list.stderr);
}

#[test]
#[ignore = "needs root and sshd"]
fn an_ensemble_waits_while_the_daemon_of_its_own_host_is_away() {
    let bed = Testbed::new(3);
    let dvm = Dvm::start(&bed, "-H host2:1,host3:2");
    bed.script("task", "echo >>began; await go; echo $1");
    let line = "{ echo 1; until [ -e go ]; do sleep 0.01; done; echo 2; } |
        rlaunch --dvm default -H host3 --each - --ranks-per-task 1 task";
    let list = bed.shell_on(2, line).start();
    bed.await_lines("began", 1);

    // Its keeper would bring it back at once.
    let daemon = dvm.daemon("host2");
    let keeper = daemon.parent();
    keeper.signal(Signal::SIGSTOP);
    daemon.signal(Signal::SIGKILL);
    bed.write("go", "");
    list.await_stderr("cannot start the next task yet");
    keeper.signal(Signal::SIGCONT);
    assert_eq!(list.finish().ends(0, &["2 tasks succeeded"]).sorted_lines(), ["1", "2"]);
}
