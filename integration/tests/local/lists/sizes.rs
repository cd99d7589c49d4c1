//! Tasks of several sizes, barriers, and the slots that a list holds.

use rlaunch_integration::{Dvm, Launch, Sandbox, wait_until};

/// `task CPUS MEMORY` adds a line to its host's file as it begins, and another as it ends.
const RECORDS_ITS_SIZE: &str = r#"echo "$1 $2" >>$RLAUNCH_HOST.use; sleep 0.0$(($RLAUNCH_TASK % 4)); echo "-$1 -$2" >>$RLAUNCH_HOST.use"#;

/// The most CPUs and the most memory that tasks have had at once on the host.
fn peak_use(sandbox: &Sandbox, host: &str) -> [i64; 2] {
    let mut used = [0; 2];
    let mut peak = [0; 2];
    for line in sandbox.read(&format!("{host}.use")).lines() {
        for (kind, change) in line.split(' ').enumerate() {
            used[kind] += change.parse::<i64>().unwrap();
            peak[kind] = peak[kind].max(used[kind]);
        }
    }
    assert_eq!(used, [0; 2]);
    peak
}

#[test]
fn no_host_is_overfilled_and_a_wide_task_goes_where_it_fits() {
    let sandbox = Sandbox::default();
    sandbox.script("task", RECORDS_ITS_SIZE);
    let mut rng = fastrand::Rng::with_seed(1);
    let line = |_| {
        let cpus = [1, 1, 1, 2, 3, 8][rng.usize(..6)];
        format!("#RLAUNCH --cpus-per-task {cpus}\ntask {cpus} 0\n")
    };
    sandbox.write("list", String::from_iter((0..150).map(line)));
    sandbox.rlaunch("-H a:8,b:3 --tasks list").run().ends(0, &["150 tasks succeeded"]);
    assert_eq!([peak_use(&sandbox, "a")[0], peak_use(&sandbox, "b")[0]], [8, 3]);
}

#[test]
fn memory_is_reserved_across_the_lists_of_a_host() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:8");
    let refusal = dvm.job("--array 1-1 --mem-per-task 1000T true").run();
    let refusal = refusal.ends(2, &["task 1 needs 1 CPU and 1000T of memory"]).stderr;
    let (_, most) = refusal.lines().next().unwrap().rsplit_once(' ').unwrap();
    let (amount, unit) = most.split_at(most.len() - 1);
    let two_fifths = format!("{:.2}{unit}", amount.parse::<f64>().unwrap() * 0.4);

    sandbox.script("task", RECORDS_ITS_SIZE);
    let start = || {
        dvm.job(&format!("--array 1-12 --mem-per-task {two_fifths} -I @ sh -c 'task 1 1' sh @"))
            .start()
    };
    for list in [start(), start()] {
        list.finish().ends(0, &["12 tasks succeeded"]);
    }
    assert_eq!(peak_use(&sandbox, "a"), [2, 2]);
    dvm.stop();
}

#[test]
fn each_task_has_gpus_of_its_own_and_tasks_without_any_run_beside_them() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "task",
        r#"for gpu in $(echo $CUDA_VISIBLE_DEVICES | tr , ' '); do mkdir gpu$gpu || exit 1; done
        await beside; echo $CUDA_VISIBLE_DEVICES
        for gpu in $(echo $CUDA_VISIBLE_DEVICES | tr , ' '); do rmdir gpu$gpu; done"#,
    );
    let list = "#RLAUNCH --gpus-per-task 1\ntask\ntask\ntask\n#RLAUNCH --gpus-per-task 2\ntask\n\
                #RLAUNCH --cpus-per-task 1\ntouch beside\n";
    sandbox.write("list", list);
    let run = sandbox.rlaunch("-H a:4 -x CUDA_VISIBLE_DEVICES=5,7 --keep-order --tasks list").run();
    let shown = run.ends(0, &["5 tasks succeeded"]).stdout;
    let shown = Vec::from_iter(shown.lines());
    assert!(shown[..3].iter().all(|gpus| ["5", "7"].contains(gpus)), "{shown:?}");
    assert_eq!(shown[3..], ["5,7"]);
}

#[test]
fn a_task_that_no_host_could_take_is_refused_before_any_runs() {
    let sandbox = Sandbox::default();
    for (hosts, needs, words) in [
        (
            "-H a:4,b:8",
            "--cpus-per-task 9",
            "task 2 needs 9 CPUs, but no host has more than 8 slots",
        ),
        ("-H a,b", "--cpus-per-task 8000", "task 2 needs 8000 CPUs"),
        ("-H a,b -x CUDA_VISIBLE_DEVICES=0", "--gpus-per-task 2", "no host has more than 1 GPU"),
        ("-H a,b", "--mem-per-task 999T", "task 2 needs 1 CPU and 999T of memory"),
    ] {
        sandbox.write("list", format!("touch ran\n#RLAUNCH {needs}\ntouch ran\n"));
        sandbox.rlaunch(&format!("{hosts} --tasks list")).run().ends(2, &[words]);
        assert!(!sandbox.path("ran").exists(), "{needs}");
    }
    sandbox.assert_nothing_left();
}

#[test]
fn in_a_pipe_such_a_task_is_left_out_and_fails_the_list() {
    let sandbox = Sandbox::default();
    sandbox.write(
        "list",
        "echo 1\n#RLAUNCH --cpus-per-task 3\necho 2\n#RLAUNCH --cpus-per-task 2\necho 3\n",
    );
    let run = sandbox.shell("cat list | rlaunch -H a:2 --keep-order --tasks -").run();
    let run = run
        .ends(2, &["a task needs 3 CPUs, but no host has more than 2 slots", "2 tasks succeeded"]);
    assert_eq!(run.stdout, "1\n3\n");
}

#[test]
fn a_task_that_is_left_out_does_not_hold_back_the_output_of_those_after_it() {
    let sandbox = Sandbox::default();
    sandbox.write(
        "list",
        "#RLAUNCH --cpus-per-task 3\necho 1\n#RLAUNCH --cpus-per-task 1\necho 2\nlast\n",
    );
    sandbox.script("last", "await go");
    let list = sandbox.shell("cat list | rlaunch -H a:2 --keep-order --tasks -").start();
    list.await_lines(1);
    sandbox.write("go", "");
    assert_eq!(list.finish().ends(2, &["2 tasks succeeded"]).stdout, "2\n");
}

#[test]
fn tasks_that_only_a_drained_host_could_take_wait_for_another() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H small:1,large:4");
    sandbox.write("list", "echo >ready; until [ -e go ]; do sleep 0.01; done\n#RLAUNCH barrier\n#RLAUNCH --cpus-per-task 4\necho $RLAUNCH_HOST\n");
    let list = dvm.job("--tasks list").start();
    sandbox.await_lines("ready", 1);
    dvm.ctl("cordon large").succeeds();
    sandbox.write("go", "");
    list.await_stderr("no host is left for tasks of 4 CPUs");
    dvm.ctl("add other:4").succeeds();
    assert_eq!(list.finish().ends(0, &["2 tasks succeeded"]).stdout, "other\n");
    dvm.stop();
}

#[test]
fn a_wide_task_is_not_left_until_the_small_ones_are_done() {
    let sandbox = Sandbox::default();
    // None of the last small tasks can end before the wide one has run.
    sandbox
        .script("small", "[ $RLAUNCH_TASK -le 40 ] || await wide; sleep 0.1$(($RLAUNCH_TASK % 7))");
    let list = format!(
        "small\nsmall\n#RLAUNCH --cpus-per-task 4\ntouch wide\n#RLAUNCH --cpus-per-task 1\n{}",
        "small\n".repeat(45)
    );
    sandbox.write("list", list);
    sandbox.rlaunch("-H a:4 --tasks list").run().ends(0, &["48 tasks succeeded"]);
}

#[test]
fn a_barrier_holds_the_lines_below_until_all_above_have_succeeded_in_any_run() {
    let sandbox = Sandbox::default();
    sandbox.write("list", "sleep 0.2; echo a >a\ncp mended b\n#RLAUNCH barrier\ncat a b\n");
    let run = || sandbox.rlaunch("-H a:2,b:2 --tasks list --task-log log --resume").run();
    assert_eq!(run().ends(123, &["barrier", "1 task succeeded", "1 failed"]).stdout, "");
    sandbox.write("mended", "b\n");
    assert_eq!(run().ends(0, &["2 tasks succeeded", "1 had succeeded before"]).stdout, "a\nb\n");
}

#[test]
fn halt_after_starts_no_more_and_lets_those_that_run_finish() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "echo $1 >>ran; case $1 in 1) await go;; 30 | 60) exit 1;; esac");
    let list = sandbox.rlaunch("-H a:2 --array 1-500 --halt-after 2 --task-log log task").start();
    sandbox.await_lines("log", 59);
    sandbox.write("go", "");
    list.finish().ends(123, &["--halt-after", "58 tasks succeeded", "2 failed"]);
    assert_eq!(sandbox.read("ran").lines().count(), 60);
}

#[test]
fn a_list_gives_back_the_slots_that_it_has_no_more_work_for() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:2,b:2");
    sandbox.script("task", "echo >>ready; [ $1 != 1 ] || await go");
    let list = dvm.job("--array 1-8 task").start();
    sandbox.await_lines("ready", 8);
    dvm.job("-n 3 touch go").run().ends(0, &[]);
    list.finish().ends(0, &["8 tasks succeeded"]);
    dvm.stop();
}

#[test]
fn two_lists_that_share_a_host_both_get_all_of_it_for_their_wide_tasks() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:2");
    sandbox.script("meet", "echo >>ready; await go");
    sandbox.write("list", "meet\n#RLAUNCH barrier\n#RLAUNCH --cpus-per-task 2\necho wide\n");
    let lists = [dvm.job("--tasks list").start(), dvm.job("--tasks list").start()];
    sandbox.await_lines("ready", 2);
    sandbox.write("go", "");
    for list in lists {
        assert_eq!(list.finish().ends(0, &["2 tasks succeeded"]).stdout, "wide\n");
    }
    dvm.stop();
}

#[test]
fn a_host_that_is_put_in_use_again_takes_tasks_beside_the_one_that_still_runs() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:2");
    sandbox.script(
        "task",
        "echo >>ready; case $1 in 1) await third;; 2) await cordoned;; 3) touch third;; esac",
    );
    let list = dvm.job("--array 1-3 task").start();
    sandbox.await_lines("ready", 2);
    dvm.ctl("cordon a").succeeds();
    sandbox.write("cordoned", "");
    wait_until("one slot is given back", || dvm.status()["jobs"][0]["size"] == 1);
    assert!(!sandbox.path("third").exists());
    dvm.ctl("uncordon a").succeeds();
    list.finish().ends(0, &["3 tasks succeeded"]);
    dvm.stop();
}
