//! What a job's result says: its first cause, all its failures, its name, times and usage.

use rlaunch_integration::{Dvm, Launch, Sandbox, Terminal};
use serde_json::{Value, json};

/// Rank 1 closes its connections, and says why only once its peer has died of that.
const SLOW_TO_DIE: &str = r#"[ $RLAUNCH_ATTEMPT = 0 ] || exit 0
if [ $RLAUNCH_RANK = 0 ]; then echo "RuntimeError: Connection closed by peer" >&2; touch echoed; exit 1; fi
[ $RLAUNCH_RANK = 1 ] || exec sleep 600
await echoed; sleep 1; echo "ValueError: bad batch" >&2; exit 5"#;

fn result(sandbox: &Sandbox) -> Value {
    serde_json::from_str(&sandbox.read("result")).unwrap()
}

fn column(result: &Value, field: &str) -> Value {
    result["failures"].as_array().unwrap().iter().map(|failure| failure[field].clone()).collect()
}

#[test]
fn the_first_cause_is_blamed_though_its_echo_ends_first() {
    for (policy, code, words) in [
        ("abort", 5, "ValueError: bad batch"),
        ("restart-job", 0, "rank 1 on b exited with code 5; restarting"),
    ] {
        let sandbox = Sandbox::default();
        sandbox.script("app", SLOW_TO_DIE);
        let line = format!("-H a,b,c -n 3 --on-failure {policy} --result-file result app");
        sandbox.rlaunch(&line).run().ends(code, &["rank 1 on b exited with code 5", words]);
        let result = result(&sandbox);
        assert_eq!(
            (column(&result, "rank"), column(&result, "echo")),
            (json!([0, 1]), json!([true, false]))
        );
    }
}

#[test]
fn an_echo_whose_cause_never_shows_is_the_failure() {
    let sandbox = Sandbox::default();
    sandbox.script("echoes", "echo Connection reset by peer >&2; exit 4");
    for other in ["true", "sleep 600"] {
        let job = sandbox.rlaunch(&format!("-H a,b -n 1 echoes : -n 1 {other}")).run();
        job.ends(
            4,
            &["rank 0 on a exited with code 4", "ended with:\n           Connection reset"],
        );
    }
}

#[test]
fn a_timeout_during_the_wait_for_a_cause_does_not_hide_the_failure() {
    let sandbox = Sandbox::default();
    sandbox.script("echoes", "echo Connection reset by peer >&2; exit 4");
    let job = sandbox.rlaunch("--timeout 3 --summary -H a,b -n 1 echoes : -n 1 sleep 600").run();
    job.ends(4, &["it seems to have lost a peer", "attempt 0: rank 0 on a exited with code 4"]);
}

/// A child keeps the pipe open, and the line has no end, so the exit is known before the words are.
#[test]
fn an_echo_is_known_though_its_words_were_still_unread_at_the_exit() {
    let sandbox = Sandbox::default();
    sandbox.script("echoes", "sleep 600 & printf 'Connection reset by peer' >&2; exit 4");
    let job = sandbox.rlaunch("--result-file result echoes").run();
    job.ends(4, &["exited with code 4"]);
    assert_eq!(column(&result(&sandbox), "echo"), json!([true]));
}

#[test]
fn pytorchs_error_file_names_the_exception_of_a_rank_that_had_yet_to_exit() {
    let sandbox = Sandbox::default();
    let error = r#"{"message": {"message": "ValueError: bad batch\nat step 3", "extraInfo": {}}}"#;
    sandbox.write("error.json", error);
    sandbox.script(
        "raises",
        "cp error.json $TORCHELASTIC_ERROR_FILE; sleep 1; touch raised; exec sleep $1",
    );
    sandbox.script("follows", "await raised; exit 9");
    let job = sandbox.rlaunch("--torch -H a,b -n 1 follows : -n 1 raises 600").run();
    job.ends(1, &["rank 1 on b raised ValueError: bad batch\n"]);
    let job = sandbox
        .rlaunch("--torch -H a sh -c 'cp error.json $TORCHELASTIC_ERROR_FILE; exit 1'")
        .run();
    job.ends(1, &["exited with code 1: ValueError: bad batch"]);
    sandbox.rlaunch("--torch sh -c 'mkfifo $TORCHELASTIC_ERROR_FILE; exit 3'").run().ends(3, &[]);
}

#[test]
fn every_failure_is_kept_up_to_a_limit() {
    let sandbox = Sandbox::default();
    let run = |ranks| {
        let line = format!("-H a -n {ranks} --on-failure continue --result-file result");
        sandbox.rlaunch(&format!("{line} sh -c '[ $RLAUNCH_RANK -lt 2 ]'")).run().ends(1, &[]);
        result(&sandbox)
    };
    let mut failures = run(6)["failures"].as_array().unwrap().clone();
    failures.sort_by_key(|failure| failure["rank"].as_u64());
    let expected = (2..6).map(|rank| {
        let message = format!("rank {rank} on a exited with code 1");
        json!({ "rank": rank, "host": "a", "attempt": 0, "message": message, "echo": false })
    });
    assert_eq!(failures, Vec::from_iter(expected));
    let many = run(122);
    assert_eq!(
        (many["failures"].as_array().unwrap().len(), &many["failure_count"]),
        (100, &json!(120))
    );
}

#[test]
fn a_trace_is_shown_once_on_a_terminal_unless_it_has_scrolled_away() {
    for (other, times) in
        [("true", 1), ("sh -c 'until [ -e traced ]; do sleep 0.01; done; seq 9000'", 2)]
    {
        let sandbox = Sandbox::default();
        sandbox.script("crash", "echo Traceback >&2; sleep 0.5; touch traced; exit 1");
        let mut terminal = Terminal::open(&sandbox);
        terminal.press(&format!(
            "rlaunch --on-failure continue -H a:2 -n 1 crash : -n 1 {other}; echo code $?\n"
        ));
        terminal.await_text("code 1\r\nready>");
        assert_eq!(terminal.screen().matches("Traceback").count(), times);
    }
}

#[test]
fn the_result_and_the_summary_have_times_and_usage() {
    let sandbox = Sandbox::default();
    let work =
        "[ $RLAUNCH_ATTEMPT = 1 ] || exit 3; dd if=/dev/urandom of=/dev/null bs=50M count=1 2>&-";
    let line = format!(
        "--summary --job-name 'my run' --result-file result -H a --on-failure restart-job sh -c '{work}; :'"
    );
    let said = [
        "job 1 (my run) succeeded after",
        "1 rank, 2 attempts",
        "attempt 0: rank 0 on a exited with code 3",
    ];
    sandbox.rlaunch(&line).run().ends(0, &said);
    let result = result(&sandbox);
    let dates = ["submitted", "started", "ended"].map(|field| result[field].as_str().unwrap());
    assert!(dates.is_sorted() && dates[1] < dates[2] && dates[0].ends_with('Z'), "{dates:?}");
    assert!(
        result["cpu_seconds"].as_f64() > Some(0.01)
            && result["max_rss_bytes"].as_u64() > Some(50 << 20)
    );
}

#[test]
fn ctl_takes_a_name_for_an_id() {
    let sandbox = Sandbox::default();
    sandbox.rlaunch("--job-name 12 true").run().ends(2, &["not just a number"]);
    sandbox.rlaunch("--detach --job-name alone sh -c 'exit 6'").run().succeeds();
    sandbox.await_nothing_left();
    sandbox.rlaunch("ctl wait alone").run().ends(6, &[]);
    let dvm = Dvm::start(&sandbox, "-H a:2");
    (0..2).for_each(|_| _ = dvm.job("--detach -n 1 --job-name train sleep 600").run().succeeds());
    dvm.ctl("kill train").ends(2, &["jobs 1, 2 are all named `train`"]);
    dvm.ctl("kill trian").ends(2, &["did you mean train?"]);
    dvm.ctl("kill 2").succeeds();
    assert_eq!(dvm.ctl("jobs --json").json()[0]["ended"], Value::Null);
    dvm.ctl("kill train --signal INT").succeeds();
    dvm.ctl("wait train").ends(143, &["job 2"]);
}
