//! Directories that go to the hosts, and files that come back.

mod faults;
mod kept;

use std::path::PathBuf;

use rlaunch_integration::{Dvm, Launch, Sandbox};

const FOLDERS: &str = "--set preload.directory=$HOME/folders";

fn folders_left(sandbox: &Sandbox) -> usize {
    std::fs::read_dir(sandbox.path("folders")).unwrap().count()
}

/// With a project in `p`, and the hosts' folders in `folders`.
fn with_project() -> Sandbox {
    let sandbox = Sandbox::default();
    let directory = sandbox.path("folders");
    sandbox.write(".config/rlaunch/config.toml", format!("preload.directory = {directory:?}"));
    sandbox.write("p/input", "old\n");
    sandbox
}

/// The folders that a command has named as holding results on this host.
fn named_folders(stderr: &str, host: &str) -> Vec<PathBuf> {
    let prefix = format!("{host}:/");
    let places = stderr.split_whitespace().filter_map(|word| word.strip_prefix(&prefix));
    places.map(|path| PathBuf::from("/").join(path)).collect()
}

#[track_caller]
fn read_from_named_folder(stderr: &str, host: &str, name: &str) -> String {
    let folders = named_folders(stderr, host);
    assert_eq!(folders.len(), 1, "{stderr}");
    std::fs::read_to_string(folders[0].join(name)).unwrap()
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
        let job =
            sandbox.shell(line).run().ends(0, &["leaves out 2 folders and 2 files", "build/"]);
        assert_eq!(job.stdout, expected);
        assert_eq!(job.stderr.lines().count(), 1);
    }
}

#[test]
fn results_come_back_by_host_also_from_a_job_that_fails_is_detached_or_is_a_list() {
    let sandbox = Sandbox::default();
    sandbox.write("input", "");
    sandbox.script("work", "mkdir -p out/deep; seq 300000 >out/deep/big; : >out/empty; echo $RLAUNCH_HOST >a.txt; exit $CODE");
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
    let typo = "no host has a file for --fetch reslut";
    job("reslut").ends(125, &[typo, "stays in", "(result)"]);
    job("reslut --fetch input --fetch-dir back").ends(125, &[typo, "stays in", "(result)"]);
    job("reslut --fetch result --fetch-dir back").ends(125, &[typo]);
    assert!(sandbox.path("back/a/result").exists());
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
