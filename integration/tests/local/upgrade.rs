//! A newer rlaunch, and a DVM that an older release has started.

use rlaunch_integration::{Launch, Sandbox};

#[test]
fn commands_for_another_releases_dvm_go_to_its_heads_own_binary_even_if_that_was_removed() {
    let sandbox = Sandbox::default();
    sandbox.compile("cc", "old_release");
    sandbox.shell("mkdir -m 700 state").run().succeeds();
    sandbox.shell("exec old_release serve state/old.sock").start().await_lines(1);
    std::fs::remove_file(sandbox.path("bin/old_release")).unwrap();

    let handed_over = |line: &str| sandbox.shell(line).run().ends(42, &[]).stdout;
    assert_eq!(
        handed_over("echo in | rlaunch --dvm old echo 'a b'"),
        "[--dvm][old][echo][a b]in\n"
    );
    assert!(handed_over("echo a | rlaunch --dvm old --hostfile /dev/stdin true").ends_with("]a\n"));
    assert_eq!(handed_over("rlaunch ctl wait 1"), "[ctl][wait][1]");
    assert_eq!(handed_over("rlaunch dvm stop --force"), "[dvm][stop][--force]");

    let output = |arguments| sandbox.rlaunch(arguments).run().succeeds();
    assert_eq!(output("ctl status").stdout, "DVM old (rlaunch 0.1.0), head on a\n");
    assert_eq!(output("ctl status --json").json()["version"], "0.1.0");
    output("dvm start --name new -H a");
    let listed = output("dvm list").stdout;
    let versions = listed.lines().skip(1).filter_map(|line| line.split(' ').next_back());
    assert_eq!(Vec::from_iter(versions), [env!("CARGO_PKG_VERSION"), "0.1.0"]);
}

/// The fixture is what release 0.2.0 stored, and is never rewritten.
#[test]
fn a_detached_jobs_outcome_in_format_1_opens() {
    let sandbox = Sandbox::default();
    sandbox.write("state/kept.ended", include_bytes!("../../fixtures/outcome-1"));
    let wait = sandbox.rlaunch("ctl --dvm kept wait 1").run();
    wait.ends(3, &["rank 0 on a exited with code 3", "out of luck"]);
}
