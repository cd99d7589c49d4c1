//! `[[credentials]]`: what can go wrong with the site's command, and what must stay secret.

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal, wait_until};

fn with_command(body: &str, more_keys: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    let table = "[[credentials]]\ncommand = ['fetch']\nenv = { KEY = 'key', TAG = 'tag' }";
    sandbox.write(".config/rlaunch/config.toml", format!("{table}\n{more_keys}"));
    sandbox.script("fetch", body);
    sandbox
}

const ONE_NIC: &str = r#"echo '[{"key": "hush", "tag": 1}]'"#;

#[test]
fn a_bad_answer_is_explained_and_never_quoted() {
    for (body, words) in [
        ("echo '[]'", "listed no NIC"),
        ("echo hush", "no JSON at line 1"),
        (r#"echo '{"key": "hush"}'"#, "a JSON array"),
        (r#"echo '[{"key": "hush", "tag": 1}, {"key": "hush"}]'"#, "NIC 2 of 2 no field `tag`"),
        (r#"echo '[{"key": ["hush"], "tag": 1}]'"#, "neither a string nor a number"),
        (r#"echo '[{"key": "hush:hush", "tag": 1}]'"#, "the separator"),
        ("yes hush | head -c 20000000", "limit of 16 MiB"),
        ("echo hush; echo no lease for you >&2; exit 3", "code 3\n         no lease for you"),
    ] {
        let job = with_command(body, "").rlaunch("-H a echo started").run();
        let job = job.ends(125, &["a: the credentials command fetch", words]);
        assert!(!job.stderr.contains("hush") && job.stdout.is_empty(), "{}", job.stderr);
    }
}

#[test]
fn a_command_that_hangs_is_ended_by_its_timeout_or_with_its_job() {
    let sandbox = with_command("sleep 600", "timeout = '50ms'");
    sandbox.rlaunch("true").run().ends(125, &["did not end within its timeout of 0.05s"]);
    sandbox.assert_nothing_left();

    let sandbox = with_command("sleep 600", "timeout = 'never'\nscope = 'job'");
    let dvm = Dvm::start(&sandbox, "-H a");
    let job = dvm.job("true").start();
    wait_until("the command runs", || !sandbox.processes_named("sleep").is_empty());
    job.signal(Signal::SIGTERM);
    job.finish().ends(143, &[]);
    wait_until("the command is gone", || sandbox.processes_named("sleep").is_empty());
    dvm.stop();
}

#[test]
fn a_failure_is_not_cached() {
    let sandbox = with_command(&format!("[ -e mended ] && {ONE_NIC}"), "");
    let dvm = Dvm::start(&sandbox, "-H a:1");
    dvm.job("true").run().ends(125, &["exited with code 1"]);
    sandbox.write("mended", "");
    assert_eq!(dvm.job("printenv KEY").run().succeeds().stdout, "hush\n");
}

#[test]
fn only_what_the_user_has_set_by_name_is_kept() {
    let sandbox = with_command(ONE_NIC, "");
    for (options, expected) in
        [("", "hush"), ("-x KEY", "mine"), ("-x KEY=", ""), ("-genv KEY k", "k")]
    {
        let job = sandbox.rlaunch(&format!("{options} printenv KEY TAG")).env("KEY", "mine").run();
        assert_eq!(job.succeeds().stdout, format!("{expected}\n1\n"));
    }
}

#[test]
fn the_values_reach_no_record_even_if_a_rank_or_the_release_prints_them() {
    let sandbox = with_command(ONE_NIC, "scope = 'job'\nrelease = ['blurt']");
    sandbox.script("blurt", "echo $KEY >&2; exit 1");
    let dvm = Dvm::start(&sandbox, "-H a:1");
    let job =
        dvm.job("--result-file result blurt").run().ends(1, &["blurt, which releases credentials"]);
    assert_eq!(job.stderr.matches("hush").count(), 1);
    let records =
        "rlaunch ctl status --json; rlaunch ctl events; cat result state/*.journal state/*.log";
    let records = sandbox.shell(records).run().succeeds().stdout;
    assert!(records.contains("blurt") && !records.contains("hush"));
}

#[test]
fn a_fetch_outlives_the_job_that_asked_and_a_slow_release_is_waited_for() {
    let sandbox =
        with_command(&format!("echo asked >>log; await go; {ONE_NIC}"), "release = ['slowly']");
    sandbox.script("slowly", "sleep 3.5; echo released >>log");
    let dvm = Dvm::start(&sandbox, "-H a:1");
    let job = dvm.job("true").start();
    sandbox.await_lines("log", 1);
    job.signal(Signal::SIGTERM);
    job.finish().ends(143, &[]);
    sandbox.write("go", "");
    dvm.job("printenv KEY").run().succeeds();
    dvm.stop();
    assert_eq!(sandbox.read("log"), "asked\nreleased\n");
}
