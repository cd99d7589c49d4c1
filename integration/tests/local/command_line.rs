//! Command lines that were written for mpirun and mpiexec.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rlaunch_integration::{Launch, Sandbox};

#[test]
fn horovods_mpirun_line_runs() {
    let mut sandbox = Sandbox::default();
    sandbox.fake_ssh("");
    let line = "-np 4 -H a:2,b:2 -bind-to none -map-by slot -x NCCL_DEBUG=INFO \
                -mca plm_rsh_args '-p 2222' -mca pml ob1 sh -c 'echo $RLAUNCH_HOST $NCCL_DEBUG $OMPI_MCA_pml'";
    let ranks = sandbox.rlaunch(line).run().succeeds();
    assert_eq!(ranks.sorted_lines(), ["a INFO ob1", "a INFO ob1", "b INFO ob1", "b INFO ob1"]);
    let log = sandbox.read("ssh.log");
    assert!(
        log.lines().all(|line| line.starts_with("-p 2222 ") && line.contains("BatchMode=yes")),
        "{log}"
    );
}

#[test]
fn hydras_line_runs() {
    let line = "-hosts a,b -ppn 8 -n 16 -genv K=V -genv L W sh -c 'echo $RLAUNCH_HOST $K $L'";
    let ranks = Sandbox::default().rlaunch(line).run().succeeds();
    assert_eq!(ranks.sorted_lines(), [["a V W"; 8], ["b V W"; 8]].concat());
}

#[test]
fn what_follows_the_program_is_the_programs() {
    let sandbox = Sandbox::default();
    sandbox.script("args", r#"printf '%s\n' "$@""#);
    let words = sandbox.rlaunch("-n 1 ./bin/args -- --hostfile z -n 9").run().succeeds();
    assert_eq!(words.stdout, "--\n--hostfile\nz\n-n\n9\n");
    assert_eq!(sandbox.rlaunch("run -- args a : b").run().succeeds().stdout, "a\n:\nb\n");
}

#[test]
fn any_bytes_arrive_as_arguments_and_values() {
    let mut sandbox = Sandbox::default();
    sandbox.fake_ssh("");
    sandbox.script("show", r#"printf '<%s>' "$1" "$SET" "$FORWARDED" >"$RLAUNCH_HOST.seen""#);
    for text in [&b"3(x2)"[..], br#"{"k":"p q"}"#, b"", b"two\nlines", b"\xff\xfe", b"$(id) `id` *"]
    {
        let set = [b"SET=", text].concat();
        let mut command = sandbox.rlaunch("-H a,b -x");
        command.arg(OsStr::from_bytes(&set)).arg("show").arg(OsStr::from_bytes(text));
        command.env("FORWARDED", OsStr::from_bytes(text)).run().succeeds();
        for seen in ["a.seen", "b.seen"] {
            assert_eq!(
                std::fs::read(sandbox.path(seen)).unwrap(),
                [b"<", text, b">"].concat().repeat(3)
            );
        }
    }
}

#[test]
fn each_program_has_its_own_count_hosts_variables_and_directory() {
    let sandbox = Sandbox::default();
    sandbox
        .script("show", r#"echo $RLAUNCH_RANK/$RLAUNCH_SIZE $RLAUNCH_HOST ${V-unset} $G "$(pwd)""#);
    let line = "-H a -x V=1 --wdir / show : -H b:2 -genv G all --wdir /usr show";
    let ranks = sandbox.rlaunch(line).run().succeeds();
    assert_eq!(
        ranks.sorted_lines(),
        ["0/3 a 1 all /", "1/3 b unset all /usr", "2/3 b unset all /usr"]
    );
}

#[test]
fn what_is_not_supported_is_named() {
    let sandbox = Sandbox::default();
    for (line, words) in [
        ("-xterm 1 true", "`-xterm` is not supported"),
        ("--hostfil hf true", "did you mean --hostfile?"),
        ("--bind-to rack true", "expected none, hwthread"),
        ("--map-by socket:far true", "the modifiers are"),
        ("--map-by core:PE=2 --cpus-per-rank 3 true", "give only one"),
        ("--map-by ppr:2:socket --ppn 3 true", "give only one"),
        ("--cpus-per-rank 1024 true", "not enough cores"),
        ("--gpus-per-rank 0 true", "from 1"),
        ("-n 0 true", "from 1"),
        ("--array 1-2 --halt-after 0 true", "from 1"),
        ("--array 1-2 --mem-per-task 4096 true", "add K, M, G or T"),
        ("--array 1-2 --mem-per-task 2000T true", "over the limit"),
        ("--timeout 0 true", "more than zero"),
        ("-n", "`-n` needs a value"),
        ("-n 2", "program to run is missing"),
        ("true :", "program to run is missing"),
        ("--stdin 2 -n 2 true", "--stdin 2 names no rank"),
    ] {
        sandbox.rlaunch(line).run().ends(2, &["rlaunch: ", words]);
    }
    sandbox.rlaunch("-mca plm_rsh_no_tree_spawn 1 true").run().ends(0, &["plm_rsh_no_tree_spawn"]);
}
