//! The options of task lists and of PyTorch, which say what runs.

use std::fs;

use super::rig::Size::{Apart, Together, Unsaid};
use super::rig::{Effect, Rig};

pub const EFFECTS: &[Effect] = &[
    Effect { options: "--tasks --shell", check: commands },
    Effect { options: "--each --replace --keep-order", check: values_in_order },
    Effect { options: "--array --retries --task-log --resume", check: retry_and_resume },
    Effect { options: "--colsep --header", check: columns },
    Effect { options: "--null", check: items_that_end_in_nul },
    Effect { options: "--mem-per-task", check: memory },
    Effect { options: "--halt-after", check: halt },
    Effect { options: "--task-timeout", check: task_timeout },
    Effect { options: "--ranks-per-task", check: ranks_per_task },
    Effect { options: "--torch --module", check: module },
    Effect { options: "--no-python --log-dir --redirects --tee", check: torch_logs },
    Effect { options: "--master-addr --master-port", check: master },
    Effect { options: "--standalone", check: standalone },
    Effect { options: "--node-rank", check: node_rank },
];

fn commands(rig: &Rig) {
    rig.write("list", "one\ntwo\n");
    let list = rig.run_program(Unsaid, "--tasks list --shell echo", "");
    assert_eq!(list.ends(0, &[]).sorted_lines(), ["-c one", "-c two"]);
}

fn values_in_order(rig: &Rig) {
    rig.write("list", "slow\nquick\n");
    // The first task ends once the second one's process is gone.
    let script = "if [ $1 = quick ]; then echo $$ >pid; mv pid quick; else
        await quick; while kill -0 $(cat quick) 2>/dev/null; do sleep 0.01; done; fi; echo $*";
    let program = rig.shell_script(Unsaid, script) + " @ {}";
    let list = rig.run_program(Unsaid, "--each list --replace @ --keep-order", &program);
    assert_eq!(list.ends(0, &[]).stdout, "slow {}\nquick {}\n");
}

fn retry_and_resume(rig: &Rig) {
    let program = rig.shell_script(Apart(2), "echo >>tries.$1; [ $1 = 1 ]");
    let options = "--retries 1 --task-log log --resume";
    rig.run_program(Apart(2), options, &program).ends(123, &[]);
    assert_eq!(rig.read("log").lines().count(), 2);
    rig.run_program(Apart(2), options, &program).ends(123, &[]);
    assert_eq!([rig.read("tries.1").len(), rig.read("tries.2").len()], [1, 4]);
}

fn columns(rig: &Rig) {
    rig.write("table", "x;y\n1;2\n");
    let options = "--each table --array 3-4 --colsep ';' --header";
    let list = rig.run_program(Unsaid, options, "echo {y} {x} {3}");
    assert_eq!(list.ends(0, &[]).sorted_lines(), ["2 1 3", "2 1 4"]);
}

fn items_that_end_in_nul(rig: &Rig) {
    rig.write("list", "a\nb\0");
    let list = rig.run_program(Unsaid, "--each list --null", "echo <{}>");
    assert_eq!(list.ends(0, &[]).stdout, "<a\nb>\n");
}

fn memory(rig: &Rig) {
    rig.run(Apart(1), "--mem-per-task 1000T", "touch ran").ends(2, &["memory"]);
    assert!(!rig.path("ran").exists());
    rig.run(Apart(1), "--mem-per-task 1M", "true").ends(0, &[]);
}

fn halt(rig: &Rig) {
    rig.run(Apart(100), "--halt-after 1", "echo >>ran; false").ends(123, &["--halt-after"]);
    assert!(rig.read("ran").len() < 100);
}

fn task_timeout(rig: &Rig) {
    rig.run(Apart(1), "--task-timeout 0.1", "exec sleep 600").ends(123, &["timed out"]);
}

fn ranks_per_task(rig: &Rig) {
    let list = rig.run(Together(2), "", "echo $RLAUNCH_RANK/$RLAUNCH_SIZE");
    assert_eq!(list.ends(0, &[]).sorted_lines(), ["0/2", "1/2"]);
}

fn module(rig: &Rig) {
    rig.sandbox.script("python3", "echo $RANK/$WORLD_SIZE $1 $2 $3");
    let job = rig.run_program(Together(2), "--torch --module", "train");
    assert_eq!(job.ends(0, &[]).sorted_lines(), ["0/2 -u -m train", "1/2 -u -m train"]);
}

fn torch_logs(rig: &Rig) {
    rig.sandbox.script("train.py", "echo out; echo err >&2");
    let options = "--torch --no-python --log-dir logs --redirects 2 --tee 1";
    let job = rig.run_program(Apart(1), options, "train.py").ends(0, &[]);
    let number = rig.mode.first_number();
    assert_eq!(job.stdout, format!("[default{number}]:out\n"));
    assert!(!job.stderr.contains("err\n"));
    let run = fs::read_dir(rig.path("logs")).unwrap().next().unwrap().unwrap().path();
    let read = |stream| fs::read_to_string(run.join(format!("attempt_0/{number}/{stream}.log")));
    assert_eq!([read("stdout").unwrap(), read("stderr").unwrap()], ["out\n", "err\n"]);
}

fn master(rig: &Rig) {
    let options = "--torch --master-addr there --master-port 77";
    let job = rig.run(Apart(1), options, "echo $MASTER_ADDR:$MASTER_PORT");
    assert_eq!(job.succeeds().stdout, "there:77\n");
}

fn standalone(rig: &Rig) {
    rig.write("hosts", "a\nb\n");
    let options = "--torch --standalone --set launch.hostfile=hosts";
    on_this_machine(rig, options, "$MASTER_ADDR $RANK/$WORLD_SIZE", "localhost 0/1\n");
}

fn node_rank(rig: &Rig) {
    on_this_machine(rig, "--torch --nnodes 2 --node-rank 1", "$RANK/$WORLD_SIZE", "1/2\n");
}

/// One machine cannot have three heads.
fn on_this_machine(rig: &Rig, options: &str, words: &str, expected: &str) {
    let job = rig.run(Apart(1), options, &format!("echo {words}"));
    if rig.mode.heads == 1 {
        assert_eq!(job.ends(0, &[]).stdout, expected);
    } else {
        job.ends(2, &["--heads 3 needs 3 machines"]);
    }
}
