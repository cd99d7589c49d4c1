//! Task lists beside GNU parallel.

use rlaunch_integration::{Launch, Sandbox};

#[test]
#[ignore = "needs GNU parallel"]
fn replacement_strings_give_what_gnu_parallel_gives() {
    let sandbox = Sandbox::default();
    let mut random = fastrand::Rng::with_seed(1);
    let mut names = Vec::new();
    for _ in 0..150 {
        let length = random.usize(1..8);
        names.extend((0..length).map(|_| random.choice(b"ab...///'\"$\\*\xe9").unwrap()));
        names.extend(random.choice([&b"\n"[..], b" c\n"]).unwrap());
    }
    sandbox.write("names", names);
    for arguments in ["{} x{.}x x{/} {//} x{/.} {#}", "none", "{#}"] {
        let command = format!(r"printf '<%s>\n' {arguments}");
        let ours = sandbox.rlaunch(&format!("--keep-order --each names {command}")).run();
        let theirs = sandbox.shell(&format!("parallel --keep-order -q -a names {command}")).run();
        assert_eq!(
            ours.ends(0, &[]).raw_stdout.escape_ascii().to_string(),
            theirs.ends(0, &[]).raw_stdout.escape_ascii().to_string()
        );
    }
}

#[test]
#[ignore = "needs GNU parallel"]
fn lines_of_bash_give_what_gnu_parallel_gives() {
    let sandbox = Sandbox::default();
    sandbox.script("work", "sleep 0.5; echo worked $X; echo loudly >&2");
    sandbox.write("vars", "export X=sourced\n");
    sandbox
        .write("list", "work &> log\nsource vars; work\necho {1..3}\n[[ -n a ]] && cat <<<here\n");
    let results =
        ["rlaunch --keep-order --tasks list", "parallel --keep-order -a list"].map(|tool| {
            let line = format!("PARALLEL_SHELL=bash {tool} && cat log && rm log");
            sandbox.shell(&line).run().ends(0, &["loudly"]).stdout
        });
    assert_eq!(results, ["worked sourced\n1 2 3\nhere\nworked\nloudly\n"; 2]);
}

#[test]
#[ignore = "needs root"]
fn a_host_that_has_no_bash_takes_sh() {
    let mut sandbox = Sandbox::default();
    sandbox.fake_ssh(
        r#"[ $host = a ] || exec unshare --mount sh -c '
            for bash in /usr/bin/bash /bin/bash; do [ ! -f $bash ] || mount --bind /dev/null $bash; done
            exec sh -c "$0"' "$command""#,
    );
    sandbox.script("meet", "touch on-$RLAUNCH_HOST; await on-a; await on-b");
    let task = "meet; echo $RLAUNCH_HOST $0\n";
    for (rest, tasks) in [("", 2), ("--ranks-per-task 2", 1)] {
        sandbox.write("list", task.repeat(tasks));
        let run =
            sandbox.shell(&format!("rm -f on-*; rlaunch -H a:1,b:1 --tasks list {rest}")).run();
        assert_eq!(run.ends(0, &[]).sorted_lines(), ["a bash", "b /bin/sh"]);
    }
}
