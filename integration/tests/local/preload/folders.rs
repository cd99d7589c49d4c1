//! What the user names is what the hosts get.

use rlaunch_integration::Launch;

use super::sandbox;

#[test]
fn a_named_folder_is_sent_whole_whatever_ignore_files_say() {
    let sandbox = sandbox();
    for file in [".gitignore", ".config/git/ignore", "p/.git/info/exclude", "p/.gitignore"] {
        sandbox.write(file, "*.npy\n");
    }
    sandbox.write("p/data/.gitignore", "*\n");
    sandbox.write("p/data/x.npy", "x\n");
    sandbox.write("p/sub/y.npy", "y\n");
    let run = |line| sandbox.shell(line).run();
    assert_eq!(run("cd p; rlaunch -H a --preload data cat data/x.npy").succeeds().stdout, "x\n");
    assert_eq!(run("cd p/sub; rlaunch -H a --preload . cat y.npy").succeeds().stdout, "y\n");
    let both = run("cd p; rlaunch -H a --preload . --preload data cat data/x.npy");
    assert_eq!(both.ends(0, &["leaves out 1 folder and 1 file (.git/, sub/y.npy)"]).stdout, "x\n");
}

#[test]
fn a_program_that_is_left_out_is_run_by_a_name_that_leads_to_it() {
    let sandbox = sandbox();
    // Like Python, it looks for its venv beside the name that it was started by.
    let make = "mkdir -p in/.venv/bin; cd in; echo .venv >.gitignore; echo venv >.venv/pyvenv.cfg
        ln -s /bin/sh .venv/bin/python";
    sandbox.shell(make).run().succeeds();
    let script =
        r#"name=$(tr '\0' '\n' </proc/$$/cmdline | head -1); cat "${name%/*}/../pyvenv.cfg""#;
    sandbox.write("in/t.py", script);
    let run =
        |rest| sandbox.shell(&format!("cd in; rlaunch -H a {rest} .venv/bin/python t.py")).run();
    for options in ["--preload .", "--preload . --preload .venv", "--preload t.py"] {
        assert_eq!(run(options).ends(0, &[]).stdout, "venv\n", "{options}");
    }
    run("--preload . --preload-binary").ends(2, &["out of its venv", "--preload"]);
}

#[test]
fn a_link_means_on_the_host_what_it_means_here() {
    let sandbox = sandbox();
    let make = "mkdir -p in/sub outside; echo out >outside/file; cd in; echo secret >.gitignore; echo s >secret
        ln -s ../outside/file to_file; ln -s ../outside to_folder; ln -s $PWD/data sub/absolute
        ln -s ../in/data round; ln -s to_file chain; ln -s secret to_ignored; ln -s to_folder/file through
        ln -s .. sub/up";
    sandbox.shell(make).run().succeeds();
    sandbox.script(
        "read_all",
        "cat to_file to_folder/file sub/absolute round chain to_ignored through sub/up/data",
    );
    let expected = sandbox.shell("cd in; read_all").run().succeeds().stdout;
    let check = r#"read_all; [ sub/absolute -ef data ] && [ round -ef data ] && [ ! -L to_file ] && [ sub/up -ef . ]"#;
    let job = sandbox.shell(&format!("cd in; rlaunch -H a --preload . sh -c '{check}'")).run();
    assert_eq!(job.ends(0, &[]).stdout, expected);
}

#[test]
fn times_are_kept_both_ways() {
    let sandbox = sandbox();
    let make = "cd in; touch -d '2001-02-03 04:05:06.789' z.c; touch -d 2002-01-01 data; mkdir sub; touch sub/x; touch -d 2003-01-01 sub";
    sandbox.shell(make).run().succeeds();
    sandbox.script("dates", "stat -c '%n %y' data z.c sub sub/x");
    let expected = sandbox.shell("cd in; dates").run().succeeds().stdout;
    let job = "cd in; rlaunch -H a --preload . --fetch . --fetch-dir ../back dates";
    assert_eq!(sandbox.shell(job).run().succeeds().stdout, expected);
    assert_eq!(sandbox.shell("cd back/a; dates").run().succeeds().stdout, expected);
}
