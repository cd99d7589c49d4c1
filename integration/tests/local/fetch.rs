//! Directories that go to the hosts, and files that come back.

use rlaunch_integration::{Dvm, Launch, Sandbox, Signal};

const FOLDERS: &str = "--set preload.directory=$HOME/folders";

fn folders_left(sandbox: &Sandbox) -> usize {
    std::fs::read_dir(sandbox.path("folders")).unwrap().count()
}

#[test]
fn a_directory_keeps_its_layout_modes_and_links_and_leaves_out_what_git_would() {
    let sandbox = Sandbox::default();
    let make = "mkdir -p p/src/empty p/build p/.git; cd p; echo a >src/a; chmod 750 src/a; ln -s src/a link
        ln -s /nowhere dangling; mkfifo pipe; touch build/x src/b.log src/keep.log .git/HEAD
        printf 'build/\\n*.log\\n' >.gitignore; echo '!keep.log' >src/.gitignore; chmod 640 .gitignore src/.gitignore src/keep.log";
    sandbox.shell(make).run().succeeds();
    sandbox.script("list", r"find . -mindepth 1 \( -type f -printf '%P %m\n' -o -printf '%P %y%l\n' \) | LC_ALL=C sort");
    let expected = ".gitignore 640\ndangling l/nowhere\nlink lsrc/a\nsrc d\nsrc/.gitignore 640\nsrc/a 750\nsrc/empty d\nsrc/keep.log 640\n";
    for line in [
        "cd p; rlaunch -H a --preload . list",
        "rlaunch -H a --preload-files p/ sh -c 'cd p; list'",
    ] {
        assert_eq!(sandbox.shell(line).run().succeeds().stdout, expected);
    }
}

#[test]
fn results_come_back_by_host_also_from_a_job_that_fails_is_detached_or_is_a_list() {
    let sandbox = Sandbox::default();
    sandbox.write("input", "");
    sandbox.script("work", "mkdir -p out/deep; seq 300000 >out/deep/big; : >out/empty; echo $RLAUNCH_HOST >a.txt; touch other; exit $CODE");
    let common = format!(
        "rlaunch {FOLDERS} -H a:1,b:1 --preload input --fetch out --fetch './*.txt' --fetch-dir back"
    );
    for (rest, code) in [
        ("work", 0),
        ("--on-failure continue -x CODE=3 work", 3),
        ("--detach work; rlaunch ctl wait 1", 0),
        ("--array 1-2 work", 0),
    ] {
        sandbox.shell(&format!("rm -rf back; {common} {rest}")).run().ends(code, &[]);
        let found = sandbox.shell("cd back; seq 300000 | cmp - b/out/deep/big && find * -type f | sort && cat */a.txt").run();
        let expected =
            ["a", "b"].map(|host| format!("{host}/a.txt\n{host}/out/deep/big\n{host}/out/empty\n"));
        assert_eq!(found.succeeds().stdout, expected.concat() + "a\nb\n", "{rest}");
        sandbox.await_nothing_left();
        assert_eq!(folders_left(&sandbox), 0, "{rest}");
    }
}

#[test]
fn results_stay_on_their_host_if_the_fetch_fails_or_matches_nothing() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:1");
    sandbox.write("input", "");
    sandbox.write("a", "in the way");
    let job = |glob| {
        sandbox
            .shell(&format!(
                "rlaunch --dvm default {FOLDERS} --preload input --fetch {glob} touch result"
            ))
            .run()
    };
    job("result").ends(125, &["cannot fetch result from a", "the results stay in"]);
    let typo = "is kept, since --fetch reslut matches nothing new there, not even result";
    job("reslut").ends(0, &[typo]);
    job("reslut --fetch input --fetch-dir back").ends(0, &[typo]);
    assert_eq!(job("reslut --fetch result --fetch-dir back").succeeds().stderr, "");
    job("../x").ends(2, &["within the directory"]);
    dvm.stop();
    assert_eq!(sandbox.shell("ls folders/*/result | wc -l").run().stdout, "3\n");
}

#[test]
fn a_link_to_a_directory_is_followed_only_where_a_pattern_names_it() {
    let sandbox = Sandbox::default();
    let work = "mkdir step9; touch step9/weights; ln -s . step9/again; ln -s step9 latest";
    sandbox.shell(&format!("rlaunch -H a --fetch latest sh -c '{work}'")).run().succeeds();
    assert_eq!(sandbox.shell("find a -type f").run().stdout, "a/latest/weights\n");
}

#[test]
fn a_list_fails_if_a_host_is_lost_with_files_to_fetch() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1");
    sandbox.script("task", "echo >>begun; await go");
    let list = dvm.job("--array 1-2 --fetch '*.out' task").start();
    sandbox.await_lines("begun", 2);
    dvm.daemon("b").signal(Signal::SIGKILL);
    sandbox.write("go", "");
    list.finish().ends(125, &["2 tasks succeeded", "finished on b were not fetched"]);
}
