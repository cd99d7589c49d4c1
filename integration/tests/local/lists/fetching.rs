//! The log calls a task done only when its files have come, so a resume ends with every result.

use rlaunch_integration::{Dvm, Launch, Running, Sandbox, Signal, wait_until};

const LIST: &str = "--preload input --array 1-4 --task-log log --resume --fetch-dir back";
const LOGGED: &str = "--task-log log --resume --fetch-dir back";

/// Tasks 3 and 4 wait for the file `go`. Each task adds its number to `runs` as it begins.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write("input", "");
    let work =
        r#"echo $1 >>~/runs; [ $1 -le 2 ] || await ~/go; echo $1 >"$RLAUNCH_PRELOAD_DIR/$1.res""#;
    sandbox.script("task", work);
    sandbox
}

fn options(sandbox: &Sandbox, pattern: &str) -> String {
    let directory = sandbox.path("hosts");
    std::fs::create_dir_all(&directory).unwrap();
    format!("{LIST} --set preload.directory={} --fetch '{pattern}' task", directory.display())
}

/// Options for tasks that run in a folder of each host's own, with `body` as their script.
fn in_folders(sandbox: &Sandbox, body: &str) -> String {
    sandbox.write("input", "");
    sandbox.script("task", body);
    let directory = sandbox.path("hosts");
    std::fs::create_dir_all(&directory).unwrap();
    format!("--preload input --set preload.directory={} {LOGGED}", directory.display())
}

/// All that is in the fetch directory, hidden files too, each as `PATH=CONTENTS`.
fn fetched(sandbox: &Sandbox) -> String {
    let list = r#"cd back; find * .[!.]* ! -type d 2>/dev/null | sort | while read -r it; do
        echo "$it=$(sort "$it" | paste -sd,)"; done"#;
    sandbox.shell(list).run().stdout.trim_end().replace('\n', " ")
}

fn kill(sandbox: &Sandbox, list: Running) {
    list.signal(Signal::SIGKILL);
    sandbox.await_nothing_left();
}

fn results(sandbox: &Sandbox) -> String {
    sandbox.shell("cat back/*/*.res | sort").run().succeeds().stdout
}

#[test]
fn after_kill_9() {
    let sandbox = sandbox();
    let line = format!("-H a:1 {}", options(&sandbox, "*.res"));
    let list = sandbox.rlaunch(&line).start();
    sandbox.await_lines("runs", 3);
    list.signal(Signal::SIGKILL);
    sandbox.await_nothing_left();
    sandbox.write("go", "");
    sandbox.rlaunch(&line).run().ends(0, &[]);
    assert_eq!(results(&sandbox), "1\n2\n3\n4\n");
}

#[test]
fn after_a_mistyped_pattern() {
    let sandbox = sandbox();
    sandbox.write("go", "");
    let run = |pattern| sandbox.rlaunch(&format!("-H a:1 {}", options(&sandbox, pattern))).run();
    run("*.ress").ends(125, &["no host has a file for --fetch *.ress"]);
    run("*.res").ends(0, &["4 tasks succeeded"]);
    assert_eq!(results(&sandbox), "1\n2\n3\n4\n");
    run("*.res").ends(0, &[]);
    assert_eq!(sandbox.read("runs").lines().count(), 8);
}

#[test]
fn after_a_lost_host() {
    let sandbox = sandbox();
    let dvm = Dvm::start(&sandbox, "-H a:1");
    let line = options(&sandbox, "*.res");
    let list = dvm.job(&line).start();
    sandbox.await_lines("runs", 3);
    dvm.daemon("a").signal(Signal::SIGKILL);
    sandbox.await_lines("runs", 4);
    sandbox.write("go", "");
    let list = list.finish().ends(0, &["4 tasks succeeded"]);
    assert!(!list.stderr.contains("not fetched"), "{}", list.stderr);
    assert_eq!(results(&sandbox), "1\n2\n3\n4\n");
}

#[test]
fn kill_9_halfway_and_a_resume_on_another_host_give_all_twelve_results_once() {
    let sandbox = Sandbox::default();
    // Task 1 has closed a first version of its file when the others end beside it.
    let work = r#"[ $1 != 1 ] || { echo "early on $RLAUNCH_HOST" >1.res; touch ~/began; await ~/go; }
        await ~/began; [ $1 -le 7 ] || await ~/go
        echo $1 >$1.res; echo $1 >>all.csv"#;
    let line =
        format!("{} --array 1-12 --fetch '*.res' --fetch all.csv task", in_folders(&sandbox, work));
    let list = sandbox.rlaunch(&format!("-H a:2 {line}")).start();
    sandbox.await_lines("log", 6);
    kill(&sandbox, list);
    assert_eq!(sandbox.read("back/a/all.csv"), "2\n3\n4\n5\n6\n7\n");

    sandbox.write("go", "");
    sandbox.rlaunch(&format!("-H b:2 {line}")).run().ends(0, &["6 tasks succeeded"]);
    let expected = "a/2.res=2 a/3.res=3 a/4.res=4 a/5.res=5 a/6.res=6 a/7.res=7 a/all.csv=2,3,4,5,6,7 \
        b/1.res=1 b/10.res=10 b/11.res=11 b/12.res=12 b/8.res=8 b/9.res=9 b/all.csv=1,10,11,12,8,9";
    assert_eq!(fetched(&sandbox), expected);
}

#[test]
fn a_file_that_is_still_open_comes_only_when_its_task_has_closed_it() {
    let sandbox = Sandbox::default();
    let work = r#"mkdir -p out/$1; exec >out/$1/res; echo first
        [ $1 != 1 ] || { touch ~/began; await ~/go; }; await ~/began; echo second"#;
    let line = format!("-H a:2 {} --array 1-3 --fetch out task", in_folders(&sandbox, work));
    let list = sandbox.rlaunch(&line).start();
    sandbox.await_lines("log", 2);
    assert_eq!(sandbox.read("back/a/out/3/res"), "first\nsecond\n");
    assert!(!sandbox.path("back/a/out/1/res").exists());
    sandbox.write("go", "");
    list.finish().ends(0, &[]);
    assert_eq!(sandbox.read("back/a/out/1/res"), "first\nsecond\n");
    assert_eq!(
        sandbox.shell("ls -A hosts back back/a").run().stdout,
        "back:\na\n\nback/a:\nout\n\nhosts:\n"
    );
}

#[test]
fn ctrl_c_brings_no_file_that_is_cut_short_and_names_where_it_is() {
    let sandbox = Sandbox::default();
    let work = "exec >$1.res; echo first; [ $1 = 1 ] || { touch ~/began; await ~/go; }";
    let line = format!("-H a:2 {} --array 1-2 --fetch '*.res' task", in_folders(&sandbox, work));
    let list = sandbox.rlaunch(&line).start();
    sandbox.await_lines("log", 1);
    wait_until("task 2 has begun", || sandbox.path("began").exists());
    list.signal(Signal::SIGINT);
    list.finish().ends(130, &["stays in", "(2.res)"]);
    assert_eq!(sandbox.shell("ls -A back/a").run().stdout, "1.res\n");
}

#[test]
fn a_failed_trys_file_makes_way_for_that_of_the_retry() {
    let sandbox = Sandbox::default();
    let work = "if mkdir ~/tried; then echo bad >out; exit 1; fi 2>/dev/null; echo good >out";
    let line = format!(
        "-H a:1,b:1 {} --array 1-1 --retries 1 --fetch out task",
        in_folders(&sandbox, work)
    );
    sandbox.rlaunch(&line).run().ends(0, &[]);
    assert!(["a/out=good", "b/out=good"].contains(&&*fetched(&sandbox)), "{}", fetched(&sandbox));
}

#[test]
fn a_large_file_that_tasks_append_to_has_each_logged_tasks_lines() {
    let sandbox = Sandbox::default();
    let work = r#"[ $1 -le 4 ] || await ~/go; seq -f "$1 %g" 60000 >>all; cp all ~/original"#;
    let line = format!("-H a:1 {} --array 1-6 --fetch all task", in_folders(&sandbox, work));
    let list = sandbox.rlaunch(&line).start();
    sandbox.await_lines("log", 4);
    assert_eq!(sandbox.read("back/a/all").lines().count(), 4 * 60000);
    sandbox.write("go", "");
    list.finish().ends(0, &[]);
    sandbox.shell("cmp original back/a/all && [ $(ls -A back/a) = all ]").run().succeeds();
}

#[test]
fn the_tasks_below_a_barrier_find_the_files_of_those_above_it_here() {
    let sandbox = Sandbox::default();
    sandbox.write("list", "echo 1 >1.res\necho 2 >2.res\n#RLAUNCH barrier\ncat ~/back/*/*.res\n");
    let line = format!("-H a:1,b:1 {} --tasks list --fetch '*.res'", in_folders(&sandbox, ""));
    let list = sandbox.rlaunch(&line).run().ends(0, &["written on their own host"]);
    assert_eq!(list.sorted_lines(), ["1", "2"]);
}

#[test]
fn a_file_that_cannot_be_read_fails_its_task_and_no_later_one() {
    let sandbox = Sandbox::default();
    let work = "echo $1 >$1.res; [ $1 != 1 ] || chmod 0 1.res";
    let options = in_folders(&sandbox, work);
    let plain_user =
        r#"[ "$(id -u)" = 0 ] && as="setpriv --bounding-set -dac_override,-dac_read_search""#;
    // The next tasks are given only when the first has failed.
    let items = "echo 1; until [ -s log ]; do sleep 0.01; done; seq 2 3";
    let line = format!(
        "{plain_user}; ({items}) | $as rlaunch -H a:1 {options} --each - --fetch '*.res' task"
    );
    let told = ["cannot fetch 1.res: Permission denied", "2 tasks succeeded", "(1.res)"];
    sandbox.shell(&line).run().ends(123, &told);
    assert_eq!(results(&sandbox), "2\n3\n");
}

#[test]
fn a_mistyped_pattern_is_told_of_while_the_list_runs() {
    let sandbox = sandbox();
    let list = sandbox.rlaunch(&format!("-H a:1 {}", options(&sandbox, "*.ress"))).start();
    list.await_stderr("no file yet for --fetch *.ress");
    assert_eq!(sandbox.read("log"), "");
    list.signal(Signal::SIGINT);
    list.finish().ends(130, &["no success was logged"]);
    assert_eq!(sandbox.read("log"), "");
}

#[test]
fn hosts_that_share_a_directory_with_the_fetched_files_bring_each_result_once() {
    for fetch_dir in ["back", "."] {
        let sandbox = Sandbox::default();
        sandbox.write("old.res", "old\n");
        sandbox.script("task", "echo $1 >$1.res; echo $1 >>all.res");
        let line =
            format!("-H a:2,b:2 --array 1-30 --fetch '**/*.res' --fetch-dir {fetch_dir} task");
        sandbox.rlaunch(&line).run().ends(0, &[]);
        let check = format!(
            "cd {fetch_dir}; find [ab] -type f | wc -l; cat [ab]/[0-9]*.res | sort -n | uniq | wc -l; cmp [ab]/all.res ~/all.res"
        );
        assert_eq!(sandbox.shell(&check).run().succeeds().stdout, "32\n30\n");
    }
}

#[test]
fn a_later_run_does_not_fetch_the_files_that_an_earlier_one_has_fetched() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "echo $1 >$1.res");
    for last in 1..=3 {
        let line = format!("-H a:1 {LOGGED} --array 1-{last} --fetch '**/*.res' task");
        sandbox.rlaunch(&line).run().ends(0, &[]);
    }
    assert_eq!(fetched(&sandbox), "a/1.res=1 a/2.res=2 a/3.res=3");
}

#[test]
fn a_resume_does_not_preload_the_lists_own_log_output_and_results() {
    for fetch_dir in ["back", "."] {
        let sandbox = Sandbox::default();
        sandbox.write("project/out/notes", "");
        sandbox.script("task", "find . -type f | sort; echo $1 >$1.res; [ $1 = 1 ] || [ -e ~/go ]");
        let line = format!(
            "cd project; rlaunch -H a:1 --preload . --set preload.directory=$HOME --array 1-2 \
             --fetch '*.res' --fetch-dir {fetch_dir} --output-dir out --task-log log --resume task"
        );
        sandbox.shell(&line).run().ends(123, &[]);
        sandbox.write("go", "");
        let resume = sandbox.shell(&line).run().ends(0, &["1 task succeeded"]);
        assert!(!resume.stderr.contains("leaves out"), "{}", resume.stderr);
        assert_eq!(sandbox.read("project/out/2.out"), "./out/notes\n");
    }
}

#[test]
fn the_files_of_a_directory_that_has_taken_anothers_name_come() {
    let sandbox = Sandbox::default();
    let work = "[ $1 = 1 ] || until [ -s ~/log ]; do sleep 0.01; done
        mkdir -p out new; echo $1 >new/x; mv out old; mv new out; rm -r old";
    let line = format!("-H a:1 {} --array 1-2 --fetch out task", in_folders(&sandbox, work));
    sandbox.rlaunch(&line).run().ends(0, &[]);
    assert_eq!(sandbox.read("back/a/out/x"), "2\n");
}

#[test]
fn the_last_write_through_a_mapping_comes() {
    let sandbox = Sandbox::default();
    sandbox.compile("cc", "mapped");
    // The file has been sent, and is older than any file system's tick, when it changes for the last time.
    let work = "case $1 in
        1) (await ~/go) | mapped out ~/began;;
        2) await ~/began; sleep 2.1;;
        3) until [ -s ~/log ]; do sleep 0.01; done;;
        esac";
    let line = format!("-H a:3 {} --array 1-3 --fetch out task", in_folders(&sandbox, work));
    let list = sandbox.rlaunch(&line).start();
    sandbox.await_lines("log", 2);
    sandbox.write("go", "");
    list.finish().ends(0, &[]);
    assert_eq!(sandbox.read("back/a/out"), "late\n");
}

#[test]
fn a_resume_takes_from_a_host_that_has_kept_its_directory_only_what_is_missing() {
    let sandbox = Sandbox::default();
    // Tasks 2 and 3 have their files open when the list is killed. Then 2 fails on `b`, and is
    // content with what it finds on `a`.
    let work = r#"[ $1 != 2 ] || { [ ! -e 2.res ] || exit 0; [ $RLAUNCH_HOST = a ] || exit 1; }
        exec >$1.res; echo $1 on $RLAUNCH_HOST; [ $1 = 1 ] || { echo >>~/began; await ~/go; }"#;
    sandbox.script("task", work);
    sandbox.shell("mkdir on-a on-b").run().succeeds();
    let run = |host: &str| {
        sandbox.rlaunch(&format!(
            "-H {host}:3 --wdir on-{host} {LOGGED} --array 1-3 --fetch '*.res' task"
        ))
    };
    let list = run("a").start();
    sandbox.await_lines("log", 1);
    sandbox.await_lines("began", 2);
    kill(&sandbox, list);

    sandbox.write("go", "");
    run("b").run().ends(123, &[]);
    run("a").run().ends(0, &[]);
    assert_eq!(fetched(&sandbox), "a/1.res=1 on a a/2.res=2 on a b/3.res=3 on b");
}

#[test]
fn an_ensemble_fetches_each_tasks_files_before_it_is_logged() {
    let sandbox = Sandbox::default();
    let work = "[ $1 -le 2 ] || await ~/go; echo $OMP_NUM_THREADS >$1-$RLAUNCH_RANK.res";
    let options = in_folders(&sandbox, work);
    let line = format!("-H a:1,b:1 {options} --array 1-3 --ranks-per-task 2 --fetch '*.res' task");
    let list = sandbox.rlaunch(&line).start();
    sandbox.await_lines("log", 2);
    kill(&sandbox, list);
    assert_eq!(sandbox.read("back/b/2-1.res"), "1\n");

    sandbox.write("go", "");
    sandbox.rlaunch(&format!("-x OMP_NUM_THREADS=5 {line}")).run().ends(0, &[]);
    let expected = "a/1-0.res=1 a/2-0.res=1 a/3-0.res=5 b/1-1.res=1 b/2-1.res=1 b/3-1.res=5";
    assert_eq!(fetched(&sandbox), expected);
    assert_eq!(sandbox.shell("ls hosts").run().stdout, "");
}

#[test]
fn an_ensemble_in_one_directory_brings_each_result_once_and_minds_a_mistyped_pattern() {
    let sandbox = Sandbox::default();
    sandbox.script("task", "[ $1 = 1 ] || [ $RLAUNCH_RANK = 1 ] || echo $1 >$1.res");
    let run = |pattern| {
        let list = "-H a:2,b:2 --array 1-5 --ranks-per-task 2 --map-by node";
        sandbox.rlaunch(&format!("{list} {LOGGED} --fetch '{pattern}' task")).run()
    };
    run("*.ress").ends(125, &["no host has a file for --fetch *.ress"]);
    run("*.res").ends(0, &["5 tasks succeeded"]);
    assert_eq!(results(&sandbox), "2\n3\n4\n5\n");
}

#[test]
fn a_failed_trys_file_makes_way_though_its_neighbour_in_an_ensemble_has_sent_it() {
    let sandbox = Sandbox::default();
    // Task 2 has closed an early file when task 1 ends, and never gets to send it itself.
    let work = r#"case $1$RLAUNCH_HOST in
        1a) await ~/began; echo 1 >1.res;;
        2a) echo early >2.res; echo >~/began; await ~/go;;
        *) echo 2 >2.res;;
        esac"#;
    sandbox.script("task", work);
    sandbox.shell("mkdir on-a on-b").run().succeeds();
    let run = |host: &str| {
        let list = "--array 1-2 --ranks-per-task 1 --fetch '*.res' task";
        sandbox.rlaunch(&format!("-H {host}:2 --wdir on-{host} {LOGGED} {list}"))
    };
    let list = run("a").start();
    sandbox.await_lines("log", 1);
    kill(&sandbox, list);
    run("b").run().ends(0, &[]);
    assert_eq!(fetched(&sandbox), "a/1.res=1 b/2.res=2");
}

#[test]
fn the_ranks_of_an_ensembles_task_are_told_their_cpus() {
    let line = "-H a:2 --array 1-1 --ranks-per-task 1 --cpus-per-task 2 --oversubscribe";
    let sandbox = Sandbox::default();
    let list = sandbox.rlaunch(&format!("{line} sh -c 'echo $OMP_NUM_THREADS'")).run();
    assert_eq!(list.ends(0, &[]).stdout, "2\n");
}
