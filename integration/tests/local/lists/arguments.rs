//! No option or replacement string of a list is dropped or misread.

use rlaunch_integration::{Launch, Sandbox};

#[test]
fn each_task_makes_its_own_output_name() {
    let sandbox = Sandbox::default();
    sandbox.write("a.txt", "a");
    sandbox.write("d.1/b c.tar.gz", "b");
    sandbox.write("l", "a.txt\nd.1/b c.tar.gz\n");
    sandbox.rlaunch("--each l cp {} {.}.bak").run().ends(0, &[]);
    assert_eq!([sandbox.read("a.bak"), sandbox.read("d.1/b c.tar.bak")], ["a", "b"]);
}

#[test]
fn replacement_strings_are_filled_and_other_braces_stay() {
    let sandbox = Sandbox::default();
    sandbox.write("l", "d/{.}.c\n");
    for (line, expected) in [
        ("--each l echo {} {.} {/} {//} {/.} {#}", "d/{.}.c d/{.} {.}.c d {.} 1\n"),
        ("--each l echo '${1}' '${#}' '{print}' {a,b} '{'", "${1} ${#} {print} {a,b} { d/{.}.c\n"),
        (r#"--array 7-7 echo '{"n":{}}'"#, "{\"n\":7}\n"),
        ("--array 7-7 -I @ echo @-@ {} {%} '[0-9]{3}'", "7-7 {} {%} [0-9]{3}\n"),
        ("--array 7-7 -I{} echo {} {.}", "7 {.}\n"),
        ("--array 1,3,05-07 echo", "1\n3\n05\n06\n07\n"),
        (
            "--array 1-2 --each l --array 8,9 echo {#} {-1} {2/} {1}",
            "1 8 {.}.c 1\n2 9 {.}.c 1\n3 8 {.}.c 2\n4 9 {.}.c 2\n",
        ),
        ("--array 1 --array 2 printf '<%s>'", "<1><2>"),
        ("--array 1 --array 2 printf '<%s>' a{}b", "<a1><2b>"),
        ("--array 1 --array 2 -I @ printf '<%s>' @ {1}", "<1><2><{1}>"),
        ("-n 1 --array 1-2 echo slot{%}", "slot1\nslot1\n"),
        ("--array 1 echo '>' {} -t '|'", "> 1 -t |\n"),
        ("--array 1 -I {} echo {} '|' wc", "1 | wc\n"),
        ("--array 008-10 echo", "008\n009\n010\n"),
        ("--array 1-10 --show-ranks 9 --label-format %R: echo", "09:9\n"),
    ] {
        let run = sandbox.rlaunch(&format!("--keep-order {line}")).run();
        assert_eq!(run.ends(0, &[]).stdout, expected, "{line}");
    }
}

#[test]
fn what_a_list_cannot_honour_is_refused_by_name() {
    let sandbox = Sandbox::default();
    sandbox.write("a", "touch ran\n");
    for (line, words) in [
        ("--tasks a --tasks a", "--tasks can be given only once"),
        ("--each - --each - touch ran", "only one of the sources"),
        ("--array 1-70000 --array 1-70000 touch ran", "over the limit of 4294967295 tasks"),
        ("--array 1-9%2 touch ran", "-n N limits"),
        ("--each a --array 5-6 touch ran {3}", "`{3}` names no source or column"),
        ("--each a touch ran {-2}", "`{-2}` names no source or column"),
        ("--each a touch ran {0}", "`{0}` names no source or column"),
        ("--each a touch ran {1%}", "`{1%}` is not supported"),
        ("--each a --array 5-6 sh -c 'touch ran {}'", "cut the shell's script apart"),
        ("--each a touch ran {} '|' wc", "`|` would reach the program as an argument"),
        ("--each a touch ran {} '>' {}.out", "give -I {}"),
        ("--array 1-2 --colsep , touch ran", "--each"),
        ("--tasks a --header", "--each"),
        ("--tasks a -0", "--each"),
        ("--each a --colsep ' +' touch ran", "it is no pattern"),
        ("--each a -0 touch ran", "a:1: the list has lines, and no NUL"),
        ("--each a touch ran {2/.}", "give -I STRING"),
        ("--each a touch ran {..}", "`{..}` is not supported"),
        ("--each a touch ran '{= s/a{2}/b/ =}'", "`{= =}` is not supported"),
        ("--each a 'touch ran {}'", "must be the same for all tasks"),
        ("--each a -I '' touch ran", "-I needs a string"),
        ("--each a --shell sh touch ran", "--shell"),
        ("--tasks a -I @", "goes with --each"),
    ] {
        sandbox.rlaunch(line).run().ends(2, &[words]);
    }
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn an_ensemble_runs_out_of_time_as_any_list_does() {
    let sandbox = Sandbox::default();
    let run = sandbox.rlaunch("-H a:2 --timeout 1 --array 600-602 --ranks-per-task 2 sleep").run();
    run.ends(124, &["ran out of time"]);
    sandbox.assert_nothing_left();
}

#[test]
fn what_rlaunch_says_of_an_ensembles_task_comes_with_its_output() {
    let sandbox = Sandbox::default();
    let line = "-H a:2 --array 1-1 --ranks-per-task 2 --display-map --output-dir out true";
    sandbox.rlaunch(line).run().ends(0, &[]);
    assert!(sandbox.read("out/1.err").contains("a: ranks 0-1"));
}

#[test]
fn a_line_never_becomes_code_in_a_shells_script_unless_that_was_asked_for() {
    let sandbox = Sandbox::default();
    sandbox.write("my", "precious");
    sandbox.write("l", "my file.txt\n");
    sandbox.write("dollar", "$HOME\n");
    let run = |list, words: &[&str]| sandbox.rlaunch(&format!("--each {list}")).args(words).run();
    run("l", &["sh", "-c", "echo done >{.}"]).ends(2, &["`my file.txt`", "-I {}"]);
    run("l", &["env", "bash", "-ec", "echo \\\" >{.}"]).ends(2, &["`my file.txt`"]);
    run("dollar", &["sh", "-c", "echo \"{}\""]).ends(2, &["`$HOME`"]);
    assert_eq!(sandbox.read("my"), "precious");

    assert_eq!(run("l", &["sh", "-c", "echo \"{}\""]).ends(0, &[]).stdout, "my file.txt\n");
    assert_eq!(run("dollar", &["sh", "-c", "echo '{}'"]).ends(0, &[]).stdout, "$HOME\n");
    assert_eq!(run("dollar", &["sh", "-c", "echo $1", "sh", "{}"]).ends(0, &[]).stdout, "$HOME\n");
    assert_eq!(run("l -I {}", &["sh", "-c", "printf %s, {}"]).ends(0, &[]).stdout, "my,file.txt,");
    sandbox.write("commands", "echo a | tr a b\n");
    assert_eq!(run("commands", &["sh", "-c", "{}"]).ends(0, &[]).stdout, "b\n");
}

#[test]
fn every_value_in_a_script_is_checked_before_any_task_runs() {
    let sandbox = Sandbox::default();
    sandbox.write("plain", "a\nb\n");
    sandbox.write("spaced", "a\n\nb c\n");
    sandbox.write("table", "in,out\na,b\nc,d;e\n");
    for (line, words) in [
        ("--each spaced sh -c 'touch ran {}'", "spaced:3: "),
        ("--each plain --each spaced sh -c 'touch ran {1} {2}'", "spaced:3: "),
        ("--array 1 --each table --colsep , --header sh -c 'touch ran {out}'", "table:3: "),
        (r#"--each table sh -c 'touch ran "$(echo {})"'"#, "table:3: "),
    ] {
        sandbox.rlaunch(line).run().ends(2, &[words, "for code"]);
    }
    assert!(!sandbox.path("ran").exists());

    let line = r#"--keep-order --each spaced --array 7 sh -c 'echo {2} "$1"' sh {1}"#;
    assert_eq!(sandbox.rlaunch(line).run().ends(0, &[]).stdout, "7 a\n7 b c\n");
}

#[test]
fn items_that_end_in_nul_keep_every_other_byte() {
    let sandbox = Sandbox::default();
    sandbox.write("l", b"\xff\xfea\nb\r\0\0 \0last");
    let run = sandbox.rlaunch("--keep-order -0 --each l printf '<%s>'").run();
    assert_eq!(run.ends(0, &[]).raw_stdout, b"<\xff\xfea\nb\r>< ><last>");
    sandbox.write("l", "a\nb/c.d\0");
    let run = sandbox.rlaunch("-0 --each l printf '<%s>' {/} {//} {/.}").run();
    assert_eq!(run.ends(0, &[]).stdout, "<c.d><a\nb><c>");
    sandbox.write("l", "a\0b\0");
    sandbox.rlaunch("--each l true").run().ends(2, &["l:1: it has a NUL", "give -0"]);
}

#[test]
fn a_pipe_that_is_the_first_source_is_read_as_it_comes() {
    let sandbox = Sandbox::default();
    sandbox.script("rows", r#"echo name,n; echo 'a,"1"'; await a1x; await a1y; echo b,2"#);
    let line = r"rows | rlaunch --colsep , --header --each - --each <(printf 'z\nx\ny') \
                 touch {name}{n}{z}";
    sandbox.shell(line).run().ends(0, &["4 tasks succeeded"]);
    assert!(sandbox.path("b2y").exists());
}

#[test]
fn an_empty_source_leaves_no_combination() {
    let sandbox = Sandbox::default();
    sandbox.write("empty", "\n");
    for rest in ["touch ran", "--colsep , --header touch ran {name} {5}"] {
        let run = sandbox.rlaunch(&format!("--array 1-4000000000 --each empty {rest}")).run();
        run.ends(0, &["the list has no task"]);
    }
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_resume_knows_a_task_whatever_its_job_slot_was() {
    let sandbox = Sandbox::default();
    // Each waits for the other, so they run at once.
    sandbox.script("work", "touch on$1; await on1; await on2; echo $2");
    let run = |options: &str| {
        sandbox.rlaunch(&format!("-H a:2 {options} --task-log log --resume work {{}} {{%}}")).run()
    };
    assert_eq!(run("--array 1-2").ends(0, &[]).sorted_lines(), ["1", "2"]);
    assert_eq!(run("-n 1 --array 3,2,1").ends(0, &["2 had succeeded before"]).stdout, "1\n");
}
