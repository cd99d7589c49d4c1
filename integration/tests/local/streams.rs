//! Output and input.

use rlaunch_integration::{Launch, Process, Running, Sandbox, Signal, wait_until};

const DEEP_TREE: &str = "-H 'n[1-4]' --set tree.fanout=1";

#[track_caller]
fn assert_memory_is_bounded(sandbox: &Sandbox) {
    for process in sandbox.processes() {
        assert!(process.kilobytes("VmHWM") < 64_000, "{process:?} has grown");
    }
}

/// Waits until back-pressure has reached all the ranks of `yes`.
fn await_stall(sandbox: &Sandbox, ranks: usize) {
    let written = || {
        Vec::from_iter(sandbox.processes_named("yes").iter().map(|yes: &Process| yes.read("io")))
    };
    let mut history = Vec::new();
    wait_until("the ranks stop writing", || {
        history.push(written());
        history.rchunks(20).next().is_some_and(|recent| {
            recent.len() == 20 && recent.iter().all(|io| io.len() == ranks && *io == recent[0])
        })
    });
}

#[test]
fn no_line_is_missing_from_ranks_that_exit_at_once() {
    let sandbox = Sandbox::default();
    for _ in 0..100 {
        let job = sandbox.rlaunch("-H a:2,b:2 --set tree.fanout=1 printenv RLAUNCH_RANK").run();
        assert_eq!(job.succeeds().sorted_lines(), ["0", "1", "2", "3"]);
    }
}

#[test]
fn long_lines_from_many_ranks_stay_whole() {
    let sandbox = Sandbox::default();
    let lines = ["0", "1", "2", "3"].map(|rank| rank.repeat((1 << 20) - 1) + "\n");
    (0..4).for_each(|rank| sandbox.write(&rank.to_string(), lines[rank].repeat(3)));
    let job =
        sandbox.rlaunch(&format!("{DEEP_TREE} sh -c 'exec cat $RLAUNCH_RANK'")).run().succeeds();
    let expected = lines.iter().flat_map(|line| [line.trim_end(); 3]);
    assert!(job.sorted_lines().into_iter().eq(expected));
}

#[test]
fn a_line_that_pauses_gets_one_label() {
    let sandbox = Sandbox::default();
    sandbox.script("pause", "printf le; await go; echo ft");
    let job = sandbox.rlaunch("--label pause").start();
    job.await_text("[0] le");
    sandbox.write("go", "");
    assert_eq!(job.finish().succeeds().stdout, "[0] left\n");
}

#[test]
fn a_labelled_line_that_is_interrupted_is_labelled_again() {
    let sandbox = Sandbox::default();
    sandbox.script("first", "printf le; await second; echo ft");
    sandbox.script("second", "await go; echo other");
    let job = sandbox.rlaunch("--label first : second").start();
    job.await_text("[0] le");
    sandbox.write("go", "");
    job.await_text("other\n");
    sandbox.write("second", "");
    assert_eq!(job.finish().succeeds().stdout, "[0] le\n[1] other\n[0] ft\n");
}

#[test]
fn prompts_and_progress_bars_show_while_the_rank_runs() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "bar",
        r"printf 'name? '; await go; until [ -e stop ]; do printf '\r50%%'; sleep 0.01; done",
    );
    let job = sandbox.rlaunch("bar").start();
    job.await_text("name? ");
    sandbox.write("go", "");
    job.await_text("\r50%");
    sandbox.write("stop", "");
    assert!(job.finish().succeeds().stdout.ends_with("50%"));
}

#[test]
fn a_huge_line_and_binary_output_arrive_byte_for_byte() {
    let sandbox = Sandbox::default();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut bytes = vec![b'x'; 12_000_000];
    bytes.extend((0..3_000_000).map(|_| rng.u8(..)));
    sandbox.write("data", &bytes);
    sandbox.script("last", "[ $RLAUNCH_RANK != 3 ] || { cat data; touch written; await go; }");
    let job = sandbox.rlaunch(&format!("{DEEP_TREE} last")).start();
    wait_until("it is all written", || sandbox.path("written").exists());
    assert_memory_is_bounded(&sandbox);
    sandbox.write("go", "");
    assert!(job.finish().succeeds().raw_stdout == bytes);
}

#[test]
fn a_stalled_reader_bounds_memory_and_does_not_hold_up_ctrl_c() {
    let sandbox = Sandbox::default();
    let job = Running::unread(&mut sandbox.rlaunch(&format!("{DEEP_TREE} yes")));
    await_stall(&sandbox, 4);
    assert_memory_is_bounded(&sandbox);
    job.signal(Signal::SIGINT);
    assert_eq!(job.finish().ends(130, &[]).stderr, "");
    sandbox.assert_nothing_left();
}

#[test]
fn a_stalled_reader_does_not_hold_up_a_timeout() {
    let sandbox = Sandbox::default();
    Running::unread(&mut sandbox.rlaunch("-n 2 --timeout 0.2 yes"))
        .finish()
        .ends(124, &["--timeout"]);
    sandbox.assert_nothing_left();
}

#[test]
fn a_reader_that_leaves_ends_the_job_quietly() {
    let sandbox = Sandbox::default();
    let job = sandbox.shell("rlaunch -n 4 yes | head -1").run().ends(141, &[]);
    assert_eq!((&*job.stdout, &*job.stderr), ("y\n", ""));
    sandbox.assert_nothing_left();
}

#[test]
fn a_job_that_has_ended_waits_for_its_reader() {
    let sandbox = Sandbox::default();
    let mut job = Running::unread(&mut sandbox.rlaunch("sh -c 'seq 50000; touch done'"));
    wait_until("only the front end is left", || {
        sandbox.path("done").exists() && sandbox.processes().len() == 1
    });
    job.read_stdout();
    assert_eq!(job.finish().succeeds().stdout.lines().count(), 50000);
}

#[test]
fn a_full_disk_is_an_error() {
    Sandbox::default().shell("rlaunch yes >/dev/full").run().ends(125, &["No space left"]);
}

#[test]
fn input_reaches_ranks_that_start_reading_late() {
    let sandbox = Sandbox::default();
    sandbox.script("late", "echo; await go; cat >$RLAUNCH_RANK.in");
    let input = String::from_iter((1..=200_000).map(|n| format!("{n}\n")));
    for (option, readers) in [("", &[0][..]), ("--stdin 3", &[3]), ("--stdin all", &[0, 1, 2, 3])] {
        let job = sandbox
            .shell(&format!(
                "rm -f go; seq 200000 | rlaunch -H a:2,b:2 --set tree.fanout=1 {option} late"
            ))
            .start();
        job.await_lines(4);
        sandbox.write("go", "");
        job.finish().succeeds();
        for rank in 0..4 {
            let expected = if readers.contains(&rank) { &input[..] } else { "" };
            assert!(sandbox.read(&format!("{rank}.in")) == expected, "{option}: rank {rank}");
        }
    }
}

#[test]
fn endless_input_is_held_back_and_a_rank_that_leaves_does_not_block_the_rest() {
    let sandbox = Sandbox::default();
    sandbox.script("some", "[ $RLAUNCH_RANK = 0 ] || { await go; head -c 3000000 | wc -c; }");
    let job = sandbox.shell("{ yes || :; } | rlaunch -n 2 --stdin all some").start();
    await_stall(&sandbox, 1);
    assert_memory_is_bounded(&sandbox);
    sandbox.write("go", "");
    assert_eq!(job.finish().succeeds().stdout, "3000000\n");
}

#[test]
fn stdin_none_leaves_the_input_unread() {
    let job = Sandbox::default().shell("echo kept | { rlaunch --stdin none wc -c; cat; }").run();
    assert_eq!(job.succeeds().stdout, "0\nkept\n");
}

#[test]
fn stderr_is_apart_merged_stamped_or_filed() {
    let sandbox = Sandbox::default();
    sandbox.script("both", "echo out; echo err >&2");
    let apart = sandbox.rlaunch("both").run();
    assert_eq!((&*apart.stdout, &*apart.stderr), ("out\n", "err\n"));
    assert_eq!(
        sandbox.rlaunch("--merge-stderr-to-stdout both").run().succeeds().stdout,
        "out\nerr\n"
    );
    let stamped = sandbox.rlaunch("--timestamp-output -l both").run().stdout;
    assert!(stamped.starts_with("20") && stamped.ends_with("Z [0] out\n"), "{stamped}");

    sandbox.write("logs/40.out", "from an earlier job");
    assert_eq!(sandbox.rlaunch("--output-dir logs -n 40 both : true").run().succeeds().stdout, "");
    let files = ["0.out", "39.err", "40.out"].map(|file| sandbox.read(&format!("logs/{file}")));
    assert_eq!(files, ["out\n", "err\n", ""]);
}
