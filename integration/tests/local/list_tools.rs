//! Command lines that were written for GNU parallel, xargs and disBatch. Each does what it would do
//! there, or gets a message that says what to write. `hosts/list_tools.rs` asks the tools themselves.

use rlaunch_integration::{Launch, Sandbox};

/// Each line ends with exit code 2 and these words, and runs nothing.
#[track_caller]
fn assert_refused(cases: &[(&str, &str)]) {
    let sandbox = Sandbox::default();
    sandbox.write("list", "ran\n");
    for (line, words) in cases {
        let run = sandbox.shell(&format!("rlaunch {line} <list")).run();
        assert!(run.code == 2 && run.stderr.contains(words), "{line}: {}", run.stderr);
        assert!(!sandbox.path("ran").exists(), "{line}");
    }
}

#[test]
fn a_colon_is_an_argument_of_a_lists_program() {
    let sandbox = Sandbox::default();
    sandbox.write("users", "root:0\n");
    sandbox.write("list", "users\n");
    for line in ["cut -d : -f1 ::: users", "--each list cut -d : -f1"] {
        assert_eq!(sandbox.rlaunch(line).run().ends(0, &[]).stdout, "root\n");
    }
}

#[test]
fn a_shell_command_is_refused_with_one_that_does_the_same() {
    let sandbox = Sandbox::default();
    sandbox.write("it's a.txt", "b\na\n");
    for (command, result, expected) in [
        ("'sort {} >{.}.out'", "it's a.out", "a\nb\n"),
        (r#"'<{} awk '\''{ print $1 NR }'\'' >{#}.out'"#, "1.out", "b1\na2\n"),
        ("'>last tail -n1'", "last", "a\n"),
    ] {
        let refusal = sandbox.shell(&format!("rlaunch {command} ::: *.txt")).run().ends(2, &[]);
        let (_, advice) = refusal.stderr.split_once("for a shell command write ").unwrap();
        let advice = advice.lines().next().unwrap();
        sandbox.shell(&format!("rlaunch {advice} ::: *.txt")).run().ends(0, &[]);
        assert_eq!(sandbox.read(result), expected, "{advice}");
    }
}

#[test]
fn a_newcomers_slips_are_named() {
    assert_refused(&[
        ("", "give --tasks -"),
        ("-N0 touch ran ::: 1 2", "--array 1-10"),
        ("--each - 'touch {}'", "write bash -c 'touch \"$1\"' bash {}"),
        ("'echo \"a {}\" >ran' ::: 1", "write sh -c 'wc <"),
    ]);

    let sandbox = Sandbox::default();
    let warning = "$1 will not have the value";
    for line in ["sh -c 'echo $1' ::: 1", "--array 1-1 sh -c 'echo \"$@\"' {}"] {
        sandbox.rlaunch(line).run().ends(0, &[warning]);
    }
    for line in ["sh -c 'echo $1' sh ::: 1", "sh -c 'echo $0 $1' ::: 1 ::: 2"] {
        assert!(!sandbox.rlaunch(line).run().ends(0, &[]).stderr.contains(warning), "{line}");
    }

    let with_function = |line: &str| {
        sandbox
            .write("script", format!("f() {{ echo got $1; }}; export -f f; rlaunch {line} ::: 1"));
        sandbox.shell("bash script").run()
    };
    let advice = "bash -c 'f \"$@\"' bash";
    with_function("f").ends(127, &[advice]);
    assert_eq!(with_function(advice).ends(0, &[]).stdout, "got 1\n");
}

#[test]
fn separators_give_sources() {
    let sandbox = Sandbox::default();
    sandbox.write("letters", "x\ny\n");
    sandbox.write("digit", "1\n");
    for (line, expected) in [
        ("echo ::: a -k : 'b  c'", "a\n-k\n:\nb  c\n"),
        ("echo {2}{1} ::: a b ::: 1 2", "1a\n2a\n1b\n2b\n"),
        ("echo :::: letters digit", "x 1\ny 1\n"),
        ("--array 7-7 echo ::: a :::: letters", "7 a x\n7 a y\n"),
        ("-a letters echo ::: a", "x a\ny a\n"),
        ("echo :::", ""),
    ] {
        let run = sandbox.rlaunch(&format!("-k {line}")).run().ends(0, &[]);
        assert_eq!(run.stdout, expected, "{line}");
    }
}

#[test]
fn a_separator_may_be_the_programs() {
    let sandbox = Sandbox::default();
    sandbox.script("parallel", "echo $*");
    for line in ["-- echo ::: a", "parallel ::: a", "--as hydra echo ::: a"] {
        assert_eq!(sandbox.rlaunch(line).run().succeeds().stdout, "::: a\n");
    }
}

#[test]
fn options_say_how_the_list_is_read() {
    let sandbox = Sandbox::default();
    sandbox.write("table", "x,y\n1,\"2,3\"\n");
    sandbox.write("items", "a\nb\0c\0");
    for (line, expected) in [
        ("--arg-file table echo {}", "x,y\n1,\"2,3\"\n"),
        ("-a table -d '\\n' -I{} echo {}", "x,y\n1,\"2,3\"\n"),
        ("-a table -C, echo {2}", "y\n2,3\n"),
        ("-a table --col-sep , echo {1}", "x\n1\n"),
        ("-a table --csv --header : echo {y}", "2,3\n"),
        ("-a items '-d\\0' echo {}.", "a\nb.\nc.\n"),
        ("-a items --delimiter='\\0' echo {}.", "a\nb.\nc.\n"),
    ] {
        let run = sandbox.rlaunch(&format!("-k {line}")).run().ends(0, &[]);
        assert_eq!(run.stdout, expected, "{line}");
    }
}

#[test]
fn a_job_count_is_for_each_host() {
    let sandbox = Sandbox::default();
    // No task ends before this many have started, so each of the first has a job slot of its own.
    sandbox.script(
        "meet",
        "touch $1/$3; until [ $(ls $1 | wc -l) -ge $2 ]; do sleep 0.01; done; echo $4",
    );
    let cpus = std::thread::available_parallelism().unwrap().get();
    let cases = [
        ("-j 5", 5),
        ("-j1", 1),
        ("-P3", 3),
        ("--max-procs=3", 3),
        ("--tasksPerNode 3", 3),
        ("-H a,b --jobs 3", 6),
        ("-j 100%", cpus),
        ("-j+0", cpus),
    ];
    for (index, (options, at_once)) in cases.into_iter().enumerate() {
        std::fs::create_dir(sandbox.path(&index.to_string())).unwrap();
        let line = format!("{options} --array 1-{} meet {index} {at_once} {{}} {{%}}", 3 * at_once);
        let run = sandbox.rlaunch(&line).run().ends(0, &[]);
        let mut slots = run.sorted_lines();
        slots.dedup();
        assert_eq!(slots.len(), at_once, "{options}");
    }
}

#[test]
fn the_order_is_kept() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "second-first",
        "if [ $1 = 2 ]; then echo $$ >pid; mv pid second; else
         await second; while kill -0 $(cat second) 2>/dev/null; do sleep 0.01; done; fi; echo $1",
    );
    let run = sandbox.rlaunch("-j2 -k --array 1-2 second-first").run();
    assert_eq!(run.ends(0, &[]).stdout, "1\n2\n");
}

#[test]
fn a_list_halts_soon_or_never() {
    let sandbox = Sandbox::default();
    for (policy, tasks) in [("soon,fail=2", 2), ("1", 1), ("never", 4), ("0", 4)] {
        let line = format!("-j1 --halt {policy} --array 1-4 sh -c 'echo ran; exit 1'");
        let run = sandbox.rlaunch(&line).run().ends(123, &[]);
        assert_eq!(run.stdout.lines().count(), tasks, "{policy}");
    }
}

#[test]
fn failed_tasks_are_resumed_in_the_chosen_directory() {
    let sandbox = Sandbox::default();
    sandbox.write("sub/1", "one\n");
    let line = "--workdir sub --task-log log --resume-failed --array 1-2 cat";
    assert_eq!(sandbox.rlaunch(line).run().ends(123, &[]).stdout, "one\n");
    sandbox.write("sub/2", "two\n");
    assert_eq!(sandbox.rlaunch(line).run().ends(0, &[]).stdout, "two\n");
}

#[test]
fn a_dry_run_shows_the_commands() {
    let sandbox = Sandbox::default();
    let run = sandbox.rlaunch("--dryrun touch ::: a b").run().ends(0, &[]);
    assert_eq!(run.stdout, "touch a\ntouch b\n");
    assert!(!sandbox.path("a").exists());
}

#[test]
fn a_tasks_cpus_and_gpus_have_several_spellings() {
    let sandbox = Sandbox::default();
    for cpus in ["--cpus-per-task", "--cpusPerTask"] {
        let line = format!(
            "{cpus} 1 --use-hwthread-cpus --gpus-per-task 2 -x CUDA_VISIBLE_DEVICES=4,5,6 \
             --array 1-1 sh -c 'echo $(nproc) $CUDA_VISIBLE_DEVICES'"
        );
        assert_eq!(sandbox.rlaunch(&line).run().ends(0, &[]).stdout, "1 4,5\n");
    }
}

#[test]
fn options_that_ask_for_what_a_list_does_anyway_are_taken() {
    let line = "--will-cite --bar --eta --progress --group -r --no-run-if-empty --exit-code \
                --no-retire --array 1-1 echo";
    assert_eq!(Sandbox::default().rlaunch(line).run().ends(0, &[]).stdout, "1\n");
}

#[test]
fn other_options_are_refused_with_what_to_write() {
    let cases = [
        ("-j0", "give the number of tasks"),
        ("-P 0", "give the number of tasks"),
        ("-j 50%", "or 100% for one on each CPU"),
        ("-j+2", "give the number of tasks"),
        ("-j -1", "give the number of tasks"),
        ("-j procfile", "expected a number of tasks"),
        ("-j2 --ranks-per-task 2", "--host and --ppn"),
        ("--halt now,fail=1", "--halt-after N"),
        ("--halt 2", "--halt-after N"),
        ("--halt soon,fail=10%", "--halt-after N"),
        ("--halt soon,success=1", "--halt-after N"),
        ("--halt soon,fail=0", "from 1"),
        ("--joblog log", "--task-log FILE"),
        ("--retry-failed", "--resume"),
        ("--results out", "--output-dir"),
        ("--tag", "--label"),
        ("--tagstring x", "--label-format"),
        ("--line-buffer", "--output-dir"),
        ("-u", "--output-dir"),
        ("-t", "--dry-run"),
        ("-p", "--dry-run"),
        ("-o", "no terminal"),
        ("-d ,", "tr , '\\n'"),
        ("-d:", "tr , '\\n'"),
        ("--colsep ';' --csv", "give only --colsep"),
        ("--link", "paste A B"),
        ("-X", "split -l N"),
        ("-L1", "--colsep"),
        ("--max-args=2", "split -l N"),
        ("-i", "-I {}"),
        ("-i{}", "-I {}"),
        ("-E END", "sed"),
        ("--skip-first-line", "tail -n +2"),
        ("--trim lr", "sed"),
        ("--shuf", "`shuf`"),
        ("--plus", "sh -c"),
        ("--process-slot-var=S", "{%}"),
        ("--pipe", "`split`"),
        ("-S a,b", "--host a:8,b:8"),
        ("--slf hosts", "--hostfile"),
        ("--ssh rsh", "--launch-agent"),
        ("--filter-hosts", "leave it out"),
        ("--nonall", "--ppn 1"),
        ("--transferfile {}", "--preload"),
        ("--return {}.out", "--fetch"),
        ("--trc {}.out", "--preload PATH and --fetch"),
        ("--cleanup", "leave it out"),
        ("--memfree 1G", "--mem-per-task"),
        ("--load 80%", "--cpus-per-task"),
        ("--delay 1", "sleep"),
        ("--nice 5", "put `nice`"),
        ("--termseq INT,1", "--grace"),
        ("--semaphore", "--detach"),
        ("-kj4", "a word of its own"),
        ("-0rn1", "a word of its own"),
        ("-e", "123"),
        ("--fail-fast", "--halt-after 1"),
        ("--resume-from status", "--task-log FILE --resume"),
        ("--ssh-node a:7", "--host a:7"),
        ("--startup-only", "rlaunch dvm start"),
    ];
    let lines = cases.map(|(options, words)| (format!("{options} --each - touch"), words));
    assert_refused(&Vec::from_iter(lines.iter().map(|(line, words)| (line.as_str(), *words))));
}

#[test]
fn a_line_that_expects_its_list_on_standard_input_starts_no_ranks() {
    assert_refused(&[
        ("-j4 touch ran", "-j cannot be used without a task list: add --each -"),
        ("-j4", "--tasks FILE"),
        ("-k touch ran", "add --each -"),
        ("-r touch ran", "add --each -"),
        ("-d '\\n' touch ran", "add --each -"),
        ("--will-cite touch ran", "add --each -"),
        ("-0 touch ran", "--each -"),
        ("-r0 touch ran", "--each - -0"),
        ("-I{} touch ran {}", "--each -"),
        ("--colsep , touch ran {1}", "--each -"),
        ("touch ran {}", "`{}` is not replaced without a task list"),
        ("-n 1 --timeout 9 touch ran x{/.}.out", "`{/.}` is not replaced"),
        ("'touch ran {}'", "`{}` is not replaced"),
        // The one message has all that must change.
        ("-n1 -P4 touch ran", "-n cannot be used with -P"),
        ("-j4 --timeout 9 touch ran", "--task-timeout"),
        ("-j4 --retries 3 touch ran", "up to 4 times"),
    ]);
}

#[test]
fn braces_still_reach_the_ranks_of_a_line_that_is_no_lists() {
    let sandbox = Sandbox::default();
    for (line, expected) in [
        ("rlaunch echo {} </dev/null", "{}\n"),
        (": | rlaunch -- echo {}", "{}\n"),
        (": | rlaunch -np 1 echo {}", "{}\n"),
        (": | rlaunch --as hydra echo {}", "{}\n"),
        (": | rlaunch echo '${#}' '[0-9]{3}'", "${#} [0-9]{3}\n"),
        ("echo a | rlaunch xargs -I{} echo {}.", "a.\n"),
    ] {
        assert_eq!(sandbox.shell(line).run().succeeds().stdout, expected, "{line}");
    }
    let run = sandbox.shell(": | rlaunch -n 2 echo {}").run();
    assert_eq!(run.ends(0, &["`{}` is not replaced"]).stdout, "{}\n{}\n");
}

#[test]
fn letters_that_launchers_have_too_keep_their_meaning() {
    let sandbox = Sandbox::default();
    assert_eq!(sandbox.rlaunch("-d echo a").run().succeeds().stdout, "a\n");
    let run = sandbox.rlaunch("--torch --log-dir logs -r0 -t 1 echo a").run();
    assert_eq!(run.ends(0, &[]).stdout, "[default0]:a\n");
    sandbox.rlaunch("--as hydra -j 2 --array 1-1 true").run().ends(2, &["`-j` is not supported"]);
}

#[test]
fn what_would_mean_something_else_to_gnu_parallel_is_refused() {
    assert_refused(&[
        ("-n 1 touch ::: ran", "--np N"),
        ("-n 1 -P 4 --each list touch", "-n cannot be used with -P"),
        ("-N2 touch ::: ran", "-j N"),
        ("-m touch ::: ran", "each task gets one value"),
        ("-l touch ::: ran", "--label"),
        ("-v touch ::: ran", "--dry-run"),
        ("--env HOME env touch ::: ran", "-x NAME=VALUE"),
        ("--timeout 9 touch :::: list", "--task-timeout"),
        ("--timeout 9 -a list touch {}", "--task-timeout"),
        ("touch {} '>' {}.out ::: ran", "a shell read `>`"),
        ("touch '$HOME/{}' {} ::: ran", "add --quote"),
        ("touch {} '{}{,.bak}' ::: ran", "add --quote"),
        ("'touch {}; true' ::: ran", "write bash -c"),
        ("-I{} touch {} {.}.out ::: ran", "`{.}` would stay text"),
        ("-a list touch", "write --each list"),
        ("-a list touch {name}", "write --each list"),
        ("-a list -I{} touch ran", "write --each list"),
        ("touch ::: ran :::+ b", "paste A B"),
        ("touch ran ::::", "needs a file"),
        ("::: 'touch ran'", "--tasks"),
        ("--tasks list ::: a", "::: cannot be used with --tasks"),
    ]);
}

#[test]
fn quoted_words_and_scripts_are_passed_as_they_are() {
    let sandbox = Sandbox::default();
    for line in
        ["-q echo '>' ::: a", "--quote echo '>' ::: a", r#"sh -c 'echo ">" $1' sh {} ::: a"#]
    {
        assert_eq!(sandbox.rlaunch(line).run().ends(0, &[]).stdout, "> a\n", "{line}");
    }
}

#[test]
fn counts_that_differ_from_the_tools_are_pointed_out() {
    let sandbox = Sandbox::default();
    sandbox.rlaunch("--retries 2 sh -c 'echo >>tries; false' ::: a").run().ends(123, &["3 times"]);
    assert_eq!(sandbox.read("tries").len(), 3);
    sandbox.shell("echo a | rlaunch -n 1 --each - true").run().ends(0, &["one task at a time"]);
}

#[test]
fn a_replacement_string_in_an_option_of_the_whole_list_is_refused() {
    assert_refused(&[
        ("--each list --fetch {.}.out touch", "`{.}` is not replaced in --fetch"),
        ("--each list --fetch {1/}.out touch", "--fetch '*.out'"),
        ("--each list --header --fetch {name}.out touch", "`{name}` is not replaced"),
        ("--each list -I @ --fetch @.out touch", "`@` is not replaced"),
        ("--each list --ranks-per-task 1 --fetch {}.out touch", "--fetch '*.out'"),
        ("--each list --preload {} touch", "name the directory"),
        ("--each list --output-dir out/{} touch", "name one directory"),
        ("--each list --stdout-file {#}.out touch", "%r stands for"),
        ("--each list --workdir {//} touch", "env -C"),
    ]);
}
