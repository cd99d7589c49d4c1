//! Nothing that a program has made is deleted or overwritten, on the hosts or here.

use rlaunch_integration::{Dvm, Launch};

use super::{folders_left, named_folders, read_from_named_folder, with_project};

#[test]
fn what_ranks_wrote_stays_without_a_fetch_and_its_folder_is_named() {
    let sandbox = with_project();
    let run = |rest: &str| sandbox.shell(&format!("cd p; rlaunch -H a --preload . {rest}")).run();
    for (rest, code, name) in [
        ("sh -c 'echo new >model.pt'", 0, "model.pt"),
        ("-q sh -c 'echo new >model.pt; exit 3'", 3, "model.pt"),
        ("sh -c 'mkdir -p x/y; echo new >x/y/z'", 0, "x/y/z"),
        ("sh -c 'echo new >input'", 0, "input"),
        ("sh -c 'echo new >x; touch -r input x; mv x input'", 0, "input"),
        (r#"--wdir ~ sh -c 'echo new >"$RLAUNCH_PRELOAD_DIR/out"'"#, 0, "out"),
        ("--array 1-1 sh -c 'echo new >out'", 0, "out"),
        ("--array 1-1 --ranks-per-task 1 sh -c 'echo new >out'", 0, "out"),
        ("--fetch out sh -c 'touch out; echo new >other'", 0, "other"),
    ] {
        let job = run(rest).ends(code, &[&format!("({name})")]);
        assert_eq!(read_from_named_folder(&job.stderr, "a", name), "new\n", "{rest}");
        sandbox.shell("rm -r folders/*").run().succeeds();
    }
    for rest in ["cat input", "rm input", "sh -c 'mkdir __pycache__; touch __pycache__/m.pyc'"] {
        run(rest).succeeds();
        assert_eq!(folders_left(&sandbox), 0, "{rest}");
    }
}

#[test]
fn a_detached_job_names_its_folder_in_its_log_in_its_outcome_and_to_whoever_waits() {
    let sandbox = with_project();
    let job = "-H a --detach --output-dir o --preload p/input sh -c 'echo new >model.pt'";
    sandbox.rlaunch(job).run().succeeds();
    let waited = sandbox.rlaunch("ctl wait 1").run().ends(0, &[]);
    sandbox.await_nothing_left();
    let later = sandbox.rlaunch("ctl wait 1").run().ends(0, &[]);
    for text in [&waited.stderr, &later.stderr, &sandbox.read("o/rlaunch.log")] {
        assert_eq!(read_from_named_folder(text, "a", "model.pt"), "new\n");
    }
    let outcome = sandbox.shell("cat o/*.json").run().json();
    let folder = &named_folders(&later.stderr, "a")[0];
    assert_eq!(outcome["left_files"], serde_json::json!([{ "host": "a", "directory": folder }]));
}

#[test]
fn a_folder_comes_back_whole_by_any_pattern_with_its_links_and_times() {
    let sandbox = with_project();
    let work = r"mkdir -p out/sub out/empty; echo w >out/model.pt; echo l >out/sub/log; echo >out/.hidden
        echo >$(printf 'out/caf\351'); ln -s sub out/sub/dangling; ln -s .. out/sub/up
        touch -d '1969-07-20 20:17:40.5' out/model.pt out/.hidden out/caf* out/sub/log out/sub out/empty";
    sandbox.script("work", work);
    let list =
        r"find out -mindepth 1 \( -type l -printf '%P %l\n' -o -printf '%P %y %m %s %T@\n' \)";
    sandbox.script("list", &format!("{list} | LC_ALL=C sort | cat -v"));
    let expected = sandbox.shell("work; list").run().succeeds().stdout;
    for pattern in ["out/**", "out", "out/", "out/*", "**"] {
        let job = format!("rm -rf a; rlaunch -H a --preload p/input --fetch '{pattern}' work");
        sandbox.shell(&job).run().succeeds();
        assert_eq!(sandbox.shell("cd a; list").run().succeeds().stdout, expected, "{pattern}");
        assert_eq!(folders_left(&sandbox), 0, "{pattern}");
    }
}

#[test]
fn hosts_that_write_one_name_each_keep_theirs_and_one_host_is_enough_for_a_pattern() {
    let sandbox = with_project();
    sandbox.script("work", "echo $RLAUNCH_HOST >log; [ $RLAUNCH_HOST = b ] || echo w >model.pt");
    let job = "-H a,b --preload p/input --fetch log --fetch model.pt work";
    sandbox.rlaunch(job).run().succeeds();
    assert_eq!(["a/log", "b/log", "a/model.pt"].map(|it| sandbox.read(it)), ["a\n", "b\n", "w\n"]);
}

#[test]
fn each_programs_directory_is_fetched_from() {
    let sandbox = with_project();
    sandbox.write("q/input", "");
    let job = "-H a:2 --fetch '*.out' -n 1 --wdir p touch p.out : -n 1 --wdir q touch q.out";
    sandbox.rlaunch(job).run().succeeds();
    assert_eq!(sandbox.shell("ls a").run().stdout, "p.out\nq.out\n");
}

#[test]
fn a_fetched_file_replaces_only_its_own_earlier_copy() {
    let sandbox = with_project();
    let dvm = Dvm::start(&sandbox, "-H a:1");
    let job = |rest: &str| dvm.job(&format!("--preload p/input --fetch out {rest}"));
    let files = || sandbox.shell("cd a; grep '' /dev/null *").run().stdout;
    job("sh -c 'echo first >out'").run().succeeds();
    job("sh -c 'echo first >out'").run().succeeds();
    job("sh -c 'echo other >out'").run().ends(0, &["is now", "a/out.~1~"]);
    assert_eq!(files(), "out:other\nout.~1~:first\n");

    sandbox.shell("rm -r a").run().succeeds();
    let rank = "echo $RLAUNCH_ATTEMPT >out; [ $RLAUNCH_ATTEMPT = 2 ] || exit 1; echo; await ~/go";
    sandbox.script("rank", rank);
    let restarted = job("--on-failure restart-job --max-restarts 2 rank").start();
    restarted.await_lines(1);
    assert_eq!(files(), "out:1\n");
    sandbox.write("a/out", "edited meanwhile\n");
    sandbox.write("go", "");
    restarted.finish().ends(0, &["a/out.~1~"]);
    assert_eq!(files(), "out:2\nout.~1~:edited meanwhile\n");
    assert_eq!(folders_left(&sandbox), 0);
}

#[test]
fn a_file_that_cannot_be_read_fails_the_job_and_holds_no_other_back() {
    let sandbox = with_project();
    sandbox.script("work", "mkdir out; echo 1 >out/a; echo 2 >out/b; chmod 0 out/a");
    // Root reads any file, unless it gives that right up.
    let plain_user =
        r#"[ "$(id -u)" = 0 ] && as="setpriv --bounding-set -dac_override,-dac_read_search""#;
    let line = format!("{plain_user}; $as rlaunch -H a,b --preload p/input --fetch out work");
    let job = sandbox.shell(&line).run().ends(125, &["cannot fetch out/a: Permission denied"]);
    for host in ["a", "b"] {
        assert_eq!(sandbox.read(&format!("{host}/out/b")), "2\n");
        assert!(named_folders(&job.stderr, host)[0].join("out/a").exists());
    }
}

#[test]
fn a_resumed_list_with_nothing_left_to_do_has_nothing_to_fetch() {
    let sandbox = with_project();
    let list =
        "-H a --preload p/input --fetch '*.out' --array 1-2 --task-log l --resume touch {}.out";
    for _ in 0..2 {
        sandbox.rlaunch(list).run().ends(0, &[]);
        assert_eq!(sandbox.shell("ls a").run().stdout, "1.out\n2.out\n");
    }
}
