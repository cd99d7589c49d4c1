//! Output that goes to files, to the terminal or to both, as each launcher has it.

use rlaunch_integration::{Launch, Sandbox};

const BOTH: &str = "sh -c 'echo out$RLAUNCH_RANK; echo err$RLAUNCH_RANK >&2'";

#[test]
fn mpirun_writes_files_and_shows_their_lines_too() {
    let sandbox = Sandbox::default();
    sandbox.write("100%r/1/rank.03/stdout", "an earlier job's, which is longer\n");
    let job =
        sandbox.rlaunch(&format!("--as openmpi4 -H a:10 --output-filename 100%r {BOTH}")).run();
    assert_eq!((job.stdout.lines().count(), job.stderr.lines().count()), (10, 10));
    assert_eq!(
        sandbox.read("100%r/1/rank.03/stdout") + &sandbox.read("100%r/1/rank.09/stderr"),
        "out3\nerr9\n"
    );

    let job = sandbox.rlaunch("--as openmpi -H a:2 --output tag,file=log:nocopy echo hi").run();
    assert_eq!(job.succeeds().stdout, "");
    assert_eq!(sandbox.read("log.1.1.out"), "[1,1]<stdout>: hi\n");
    assert!(sandbox.path("log.1.0.err").exists());
}

#[test]
fn hydras_patterns_name_files_and_label_lines() {
    let sandbox = Sandbox::default();
    let options = "--as hydra -hosts a:2,b -outfile-pattern out.%h -prepend-pattern '%r@%h '";
    let job = sandbox.shell(&format!("rlaunch {options} {BOTH} 2>&1; sort out.a out.b")).run();
    let expected = ["0@a err0", "0@a out0", "1@a err1", "1@a out1", "2@b err2", "2@b out2"];
    assert_eq!(job.succeeds().sorted_lines(), expected);
    let job = sandbox.rlaunch(&format!("--as hydra -n 3 -output-from 1 {BOTH}")).run();
    assert_eq!((&*job.stdout, &*job.stderr), ("out1\n", "err1\n"));
}

#[test]
fn torchrun_keeps_a_log_for_each_attempt_and_shows_what_is_teed() {
    let sandbox = Sandbox::default();
    let options =
        "--as torchrun --nproc_per_node 2 --log_dir logs --rdzv-id x -r 3 -t 1:1 --no-python";
    let job = sandbox.rlaunch(&format!("{options} {BOTH}")).run().succeeds();
    assert_eq!(job.stdout, "[default1]:out1\n");
    let logs = sandbox.shell("cd logs/x_*/attempt_0; cat {0,1}/std{out,err}.log").run().succeeds();
    assert_eq!(logs.stdout, "out0\nerr0\nout1\nerr1\n");
}

#[test]
fn a_file_that_cannot_be_written_ends_the_job() {
    let sandbox = Sandbox::default();
    sandbox.write("file", "");
    sandbox.rlaunch("--stdout-file file/%r sleep 600").run().ends(125, &["file/0"]);
    sandbox.await_nothing_left();
}

#[test]
fn the_map_is_shown_on_request() {
    let job = Sandbox::default().rlaunch("-H a:2,b:1 --map-by node --display map true").run();
    job.ends(0, &["rlaunch: a: ranks 0,2\nrlaunch: b: rank 1\n"]);
}
