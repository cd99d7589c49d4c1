//! Standard input across restarts.

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal, Terminal, wait_until};

/// Prints its attempt and the checksum of its input, and fails the first time.
fn sandbox_with_reader() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.script("reader", r#"echo "$RLAUNCH_ATTEMPT $(cksum)"; [ $RLAUNCH_ATTEMPT = 1 ]"#);
    sandbox
}

fn twice(sandbox: &Sandbox, source: &str) -> String {
    let sum = sandbox.shell(&format!("{source} | cksum")).run().stdout;
    format!("0 {sum}1 {sum}")
}

#[test]
fn a_pipe_is_replayed_after_a_restart() {
    let sandbox = sandbox_with_reader();
    for (source, policy) in [("echo hello", "restart-job"), ("seq 1000000", "restart-rank")] {
        let line =
            format!("{source} | rlaunch -H a,b --on-failure {policy} -n 1 reader : -n 1 true");
        assert_eq!(sandbox.shell(&line).run().ends(0, &[]).stdout, twice(&sandbox, source));
    }
}

#[test]
fn a_file_of_any_size_is_read_again_from_where_it_began_unless_it_has_changed() {
    let sandbox = sandbox_with_reader();
    sandbox.shell("seq 5000000 >input").run().succeeds();
    let job =
        sandbox.shell("{ read first; rlaunch --on-failure restart-job reader; } <input").run();
    assert_eq!(job.ends(0, &[]).stdout, twice(&sandbox, "tail -n +2 input"));

    sandbox.script("vandal", "cat >/dev/null; echo x 1<>input; [ $RLAUNCH_ATTEMPT = 1 ]");
    let job = sandbox.shell("rlaunch --on-failure restart-job vandal <input").run();
    job.ends(125, &["standard input", "the file has changed"]);
}

#[test]
fn a_pipe_past_the_limit_fails_the_restart_and_says_why() {
    let sandbox = sandbox_with_reader();
    let job = sandbox.shell("seq 5000000 | rlaunch --on-failure restart-job reader").run();
    assert_eq!(
        job.ends(125, &["standard input", "32 MiB", "a file"]).stdout.matches("0 ").count(),
        1
    );
}

#[test]
fn a_rank_that_restarts_alone_catches_up_with_the_others_under_a_new_head() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "flaky",
        "[ $RLAUNCH_RANK$RLAUNCH_ATTEMPT != 10 ] || { head -n 1; await go; exit 1; }; cksum",
    );
    let dvm = Dvm::start(&sandbox, "-H a,b");
    let line = "seq 1000000 | rlaunch --dvm default --stdin all --on-failure restart-rank flaky";
    let job = sandbox.shell(line).start();
    job.await_lines(1);
    dvm.kill_head();
    sandbox.write("go", "");
    let sum = sandbox.shell("seq 1000000 | cksum").run().stdout;
    assert_eq!(job.finish().ends(0, &[]).stdout, format!("1\n{sum}{sum}"));
}

#[test]
fn a_terminal_just_goes_on() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "asker",
        r#"echo "try $RLAUNCH_ATTEMPT"; read word; echo "got $word"; [ $word = two ]"#,
    );
    let mut terminal = Terminal::open(&sandbox);
    terminal.press("rlaunch --on-failure restart-job asker; echo code $?\n");
    for (attempt, word) in [(0, "one"), (1, "two")] {
        terminal.await_text(&format!("try {attempt}"));
        terminal.press(&format!("{word}\n"));
    }
    terminal.await_text("code 0");
    assert_eq!(terminal.screen().matches("got ").count(), 2);
}

#[test]
fn a_restart_does_not_succeed_on_input_that_went_with_its_front_end() {
    let sandbox = Sandbox::default();
    sandbox.shell("seq 1000000 >input").run().succeeds();
    // The front end dies before the restart, or during its replay.
    sandbox.script("before", "cat >/dev/null; echo; await go; [ $RLAUNCH_ATTEMPT = 1 ]");
    sandbox.script(
        "during",
        "[ $RLAUNCH_ATTEMPT = 1 ] || { read line; exit 1; }; echo; await go; cat >/dev/null",
    );
    let dvm = Dvm::start(&sandbox, "-H a");
    for (id, program) in [(1, "before"), (2, "during")] {
        let _ = std::fs::remove_file(sandbox.path("go"));
        let line = format!("exec rlaunch --dvm default --on-failure restart-job {program} <input");
        let job = sandbox.shell(&line).start();
        job.await_lines(1);
        job.signal(Signal::SIGKILL);
        wait_until("it is detached", || dvm.events("job_detached").len() == id);
        sandbox.write("go", "");
        dvm.ctl(&format!("wait {id}")).ends(125, &["standard input went with its front end"]);
    }
}

#[test]
fn a_hung_reader_takes_no_more_input_while_it_waits_to_restart() {
    let sandbox = Sandbox::default();
    sandbox.script("reader", r#"[ $RLAUNCH_ATTEMPT = 1 ] || exec sleep 600; head -n 1; touch go"#);
    sandbox.script("neighbour", "until [ -e go ]; do touch $RLAUNCH_HEARTBEAT; sleep 0.05; done");
    let options = "--on-failure restart-rank --hang-timeout 2 --set job.restart_delay=3s";
    let job = sandbox.shell(&format!("rlaunch {options} reader : neighbour < <(yes)")).run();
    assert_eq!(job.ends(0, &["no sign of life"]).stdout, "y\n");
}
