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
        ("--each a --each a touch ran", "--each can be given only once"),
        ("--array 1-2 --array 5-6 touch ran", "--array can be given only once"),
        ("--each a --array 5-6 touch ran", "--array"),
        ("--each a touch ran {%}", "`{%}` is not supported"),
        ("--each a touch ran x{1}", "`{1}` is not supported"),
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
