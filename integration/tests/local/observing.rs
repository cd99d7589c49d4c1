//! Seeing what goes on: top, metrics, logs, `-v` and `-q`, and the help that users can install.

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal, Terminal, wait_until};

#[test]
fn top_follows_a_dvm_and_gives_the_terminal_back() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H alpha,beta --set respawn.max_attempts=0");
    sandbox.rlaunch("top").run().ends(2, &["needs a terminal"]);
    let mut terminal = Terminal::open(&sandbox);
    terminal.press("stty rows 24 cols 80; NO_COLOR=1 rlaunch top; echo code $?; stty -a\n");
    ["beta", "GB", "%"].into_iter().for_each(|text| terminal.await_text(text));
    dvm.daemon("beta").signal(Signal::SIGKILL);
    terminal.await_text("quarantined");
    terminal.press("q");
    ["code 0", " icanon "].into_iter().for_each(|text| terminal.await_text(text));
    assert!(!terminal.screen().contains("38;5;"));

    terminal.press("rlaunch top\n");
    terminal.await_text("38;5;");
    sandbox.rlaunch("dvm stop").run().succeeds();
    terminal.await_text("DVM default has ended");
}

#[test]
fn metrics_count_hosts_jobs_and_events_across_heads() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:4,b:1");
    dvm.ctl("cordon b").succeeds();
    dvm.job("-n 3 --detach sleep 600").run().succeeds();
    dvm.kill_head();
    let metrics = || dvm.ctl("metrics").succeeds().stdout;
    wait_until("a has answered", || {
        metrics().contains(r#"rlaunch_host_memory_bytes{dvm="default",host="a"} "#)
    });
    let metrics = metrics();
    for line in [
        r#"rlaunch_hosts{dvm="default",state="cordoned"} 1"#,
        r#"rlaunch_hosts{dvm="default",state="lost"} 0"#,
        r#"rlaunch_jobs{dvm="default",state="running"} 1"#,
        r#"rlaunch_host_slots_used{dvm="default",host="a"} 3"#,
        r#"rlaunch_events_total{dvm="default",kind="host_up"} 2"#,
        "# TYPE rlaunch_events_total counter",
    ] {
        assert!(metrics.lines().any(|own| own == line), "no {line} in {metrics}");
    }
}

#[test]
fn a_log_is_named_when_its_host_is_lost_and_kept_only_then() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1");
    let [a, b] = ["a", "b"].map(|host| dvm.host(host)["log"].as_str().unwrap().to_owned());
    wait_until("a has attached", || sandbox.read(&a).contains("attached to the head"));
    sandbox.write(&a, "x".repeat(1 << 20));
    let job = dvm.job("sh -c 'echo; exec sleep 600'").start();
    wait_until("the job is logged", || sandbox.read(&a).contains("job 1"));
    dvm.daemon("a").signal(Signal::SIGKILL);
    job.finish().ends(125, &[&format!("its daemon's log is {a} there")]);
    dvm.stop();
    let log = sandbox.read(&a);
    assert!(
        log.contains("job 1: starting 1 rank")
            && log.contains("warning: the daemon was killed by SIGKILL"),
        "{log}"
    );
    assert_eq!((log.len() < 4096, sandbox.read(&format!("{a}.1")).len()), (true, 1 << 20));
    assert!(!sandbox.path(&b).exists());
}

#[test]
fn verbose_tells_each_event_once_and_quiet_only_the_failure() {
    let sandbox = Sandbox::default();
    let run = |verbosity| {
        sandbox
            .rlaunch(&format!(
                "{verbosity} -x UNSET -H a --on-failure restart-job --max-restarts 1 false"
            ))
            .run()
    };
    let verbose =
        run("-v").ends(1, &["a: its daemon is up", "job 1: 1 rank on 1 host", "is not set"]);
    assert_eq!(verbose.stderr.matches("restarting the job").count(), 1);
    assert_eq!(run("-q").ends(1, &[]).stderr, "rlaunch: rank 0 on a exited with code 1\n");
    sandbox.rlaunch("dvm start -v -H a").run().ends(0, &["a: its daemon is up"]);
}

#[test]
fn doctor_examines_a_standing_dvm_too() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b,c --set respawn.max_attempts=0");
    dvm.daemon("c").signal(Signal::SIGKILL);
    dvm.await_host("c", "state", "quarantined");
    let report = sandbox.rlaunch("doctor --dvm default --set pmix.library=/no/libpmix.so").run();
    let report = report.ends(1, &[]).stdout;
    for words in [
        "c: it is quarantined",
        "libpmix    failed   a,b: libpmix cannot be loaded",
        "0 of 3 hosts",
    ] {
        assert!(report.contains(words), "{report}");
    }
}

#[test]
fn bash_completes_commands_and_options() {
    let sandbox = Sandbox::default();
    for (typed, expected) in
        [("--hostf", "--hostfile"), ("ctl dr", "drain"), ("doctor --js", "--json")]
    {
        let complete = r#"COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _rlaunch rlaunch "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}""#;
        let line = format!(
            "source <(rlaunch completions bash); COMP_WORDS=(rlaunch {typed}); {complete}; echo ${{COMPREPLY[*]}}"
        );
        assert_eq!(sandbox.shell(&line).run().stdout.trim(), expected);
    }
    for shell in ["zsh", "fish"] {
        assert!(
            sandbox
                .rlaunch(&format!("completions {shell}"))
                .run()
                .succeeds()
                .stdout
                .contains("spares")
        );
    }
}

#[test]
fn the_man_page_has_options_commands_and_exit_codes() {
    let page = Sandbox::default().rlaunch("--man").run().succeeds().stdout;
    for words in [r"\-\-hostfile", "rlaunch ctl drain HOSTS", "EXIT STATUS", "EXAMPLES"] {
        assert!(page.contains(words), "no {words}");
    }
}
