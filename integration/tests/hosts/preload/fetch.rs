//! Files that come back over a slow link or onto a full disk, and real programs in the folder.

use rlaunch_integration::{Dvm, Launch, Running, Signal, Testbed, wait_until};

use super::bed;

/// At 8 Mbit/s the file takes 12 s, which is longer than any job's end waits for anything else.
fn slow_fetch(bed: &Testbed, dvm: &Dvm, options: &str) -> Running {
    bed.throttle(2, Some("8mbit"));
    bed.on(2, "cp ~/big /run/ckpt");
    dvm.job(&format!("--grace 2 --wdir /run --fetch ckpt {options}")).start()
}

fn await_partial_file(bed: &Testbed) {
    wait_until("the fetch has begun", || {
        std::fs::read_dir(bed.path("host2")).is_ok_and(|mut entries| entries.next().is_some())
    });
}

#[track_caller]
fn assert_fetched(bed: &Testbed) {
    assert_eq!(bed.shell("cmp big host2/ckpt && ls -A host2").run().succeeds().stdout, "ckpt\n");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_slow_fetch_is_finished_after_a_timeout() {
    let (bed, _) = bed(2);
    let dvm = Dvm::start(&bed, "-H host2");
    let job = slow_fetch(&bed, &dvm, "--timeout 3 sleep 600");
    job.finish().ends(124, &["still fetching files from host2"]);
    assert_fetched(&bed);
}

#[test]
#[ignore = "needs root and sshd"]
fn a_slow_fetch_is_finished_before_the_dvm_stops() {
    let (bed, _) = bed(2);
    let dvm = Dvm::start(&bed, "-H host2");
    let job = slow_fetch(&bed, &dvm, "sh -c 'echo; exec sleep 600'");
    job.await_lines(1);
    bed.rlaunch("dvm stop --force").run().ends(0, &[]);
    job.finish().ends(125, &[]);
    assert_fetched(&bed);
}

#[test]
#[ignore = "needs root and sshd"]
fn a_second_ctrl_c_gives_a_fetch_up_names_the_folder_and_leaves_no_partial_file() {
    let (bed, _) = bed(2);
    bed.throttle(2, Some("2mbit"));
    let job = "-H host2 --grace 0.1 --preload .config --fetch ckpt sh -c 'cp ~/big ckpt; pwd'";
    let job = bed.rlaunch(job).start();
    let folder = job.await_lines(1).remove(0);
    await_partial_file(&bed);
    job.signal(Signal::SIGINT);
    job.await_stderr("still fetching");
    job.signal(Signal::SIGINT);
    job.finish().ends(130, &[&format!("host2:{folder}")]);
    assert_eq!(bed.shell("ls -A host2").run().succeeds().stdout, "");
    bed.on(2, &format!("cmp ~/big {folder}/ckpt"));
}

#[test]
#[ignore = "needs root and sshd"]
fn a_full_disk_here_leaves_the_results_on_their_host_and_nothing_partial_here() {
    let (bed, _) = bed(2);
    bed.on(1, "mkdir /run/back; mount -t tmpfs -o size=1m none /run/back");
    let job =
        "-H host2 --preload .config --fetch ckpt --fetch-dir /run/back sh -c 'pwd; cp ~/big ckpt'";
    let job = bed.rlaunch(job).run().ends(125, &["cannot fetch ckpt from host2: No space left"]);
    let folder = job.stdout.trim();
    assert!(job.stderr.contains(&format!("host2:{folder}")), "{}", job.stderr);
    bed.on(2, &format!("cmp ~/big {folder}/ckpt"));
    bed.on(1, r#"[ -z "$(find /run/back -type f)" ]"#);
}

#[test]
#[ignore = "needs root, sshd and Python"]
fn a_venv_or_a_linked_folder_that_a_host_lacks_is_an_error() {
    let (bed, _) = bed(2);
    let make = "mkdir /run/p /run/data; cd /run/p; python3 -m venv --without-pip .venv
        echo .venv >.gitignore; echo 'import sys; print(sys.prefix.endswith(\".venv\"))' >t.py";
    bed.on(1, make);
    let run = |rest| bed.shell(&format!("cd /run/p; rlaunch --preload . {rest}")).run();
    assert_eq!(run("-H host1 .venv/bin/python -B t.py").ends(0, &[]).stdout, "True\n");
    run("-H host2 .venv/bin/python t.py").ends(127, &["leaves out 1 folder (.venv/)", "not found"]);
    assert_eq!(run("-H host2 --preload .venv .venv/bin/python t.py").succeeds().stdout, "True\n");

    bed.on(1, "ln -s ../data /run/p/data");
    run("-H host2 true").ends(125, &["link data leads to /run/data, which this host lacks"]);
    run("-H host2 --preload ../data test -d data").ends(0, &[]);
}

#[test]
#[ignore = "needs root, sshd and make"]
fn make_has_nothing_to_do_on_a_host_or_with_what_comes_back() {
    let (bed, _) = bed(2);
    // The product sorts first, and so is written first.
    bed.write("p/Makefile", "app: source\n\tcp source app\n");
    bed.shell("cd p; touch -d 2020-01-01 source; make").run().succeeds();
    let job = "cd p; rlaunch -H host2 --preload . --fetch . --fetch-dir ../back make";
    assert!(bed.shell(job).run().succeeds().stdout.contains("is up to date"));
    bed.shell("cd back/host2; make -q").run().succeeds();
}
