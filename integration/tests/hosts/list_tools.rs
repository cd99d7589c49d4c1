//! The same words after `rlaunch`, and after `parallel` or `xargs`.

use rlaunch_integration::{Launch, Sandbox};

fn sandbox_with_lists() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write("names", "a.txt\nd/b c.tar.gz\n");
    sandbox.write("items", "one\ntwo\0it's three\0");
    sandbox.write("table", "x,y\n1,2\n3,4\n");
    sandbox.write("empty", "");
    sandbox.write("sub/a", "in sub\n");
    sandbox
}

#[track_caller]
fn assert_same(sandbox: &Sandbox, tool: &str, words: &str) {
    let theirs = sandbox.shell(&format!("{tool} {words}")).run();
    let ours = sandbox.rlaunch(words).run();
    assert_eq!(ours.stdout, theirs.stdout, "{words}: {}", ours.stderr);
    assert_eq!(ours.code == 0, theirs.code == 0, "{words}: {}", ours.stderr);
}

#[test]
#[ignore = "needs GNU parallel"]
fn a_line_of_gnu_parallels_gives_what_it_gives_there() {
    let sandbox = sandbox_with_lists();
    for words in [
        "-k echo ::: a 'b  c' : '$HOME' '*' ''",
        "-k -j+0 echo {2}-{1} {#} ::: a b ::: 1 2 3",
        "-k -j 100% echo {1/.} {2} :::: names table",
        "-k -P2 -a names echo ::: x y",
        "-k --will-cite --group -r echo {/} :::: names",
        "-k -0 echo {}. :::: items",
        "-k -d '\\0' echo {}. :::: items",
        "-k -d '\\n' echo {}. :::: names",
        "-k -C, echo {2} {1} :::: table",
        "-k --colsep , --header : echo {y} {x} :::: table",
        "-k --header : echo {b}{a} ::: a 1 2 ::: b 3",
        "-k -I @ echo @-@ {} ::: a b",
        "-k -q printf '<%s>\\n' '$HOME  *' ::: a",
        "--workdir sub cat ::: a",
        "-j1 echo {%} ::: a b",
        "-j1 --halt soon,fail=2 -q sh -c 'echo $0; exit $0' ::: 0 1 0 1 0",
        "-j1 --halt 1 -q sh -c 'echo $0; exit $0' ::: 0 1 0",
        "-j1 --halt never -q sh -c 'echo $0; exit $0' ::: 1 0",
        "-k --dryrun echo ::: a b",
        "echo :::",
    ] {
        assert_same(&sandbox, "parallel", words);
    }
}

#[test]
#[ignore = "needs GNU xargs"]
fn a_line_of_xargss_gives_what_it_gives_there() {
    let sandbox = sandbox_with_lists();
    for words in [
        "-P1 -a names -I{} echo {}-{}",
        "--max-procs=1 --arg-file=names -d '\\n' --replace=@ echo @ {}",
        "-P 1 -a items -0 -I {} echo {}.",
        "-r -a empty -I{} echo ran {}",
        "-P1 -a names -I{} false",
    ] {
        assert_same(&sandbox, "xargs", words);
    }
}

#[test]
#[ignore = "needs GNU parallel"]
fn gnu_parallel_counts_the_first_try_among_its_retries() {
    let sandbox = Sandbox::default();
    for (tool, retries) in [("parallel", 3), ("rlaunch", 2)] {
        let line = format!("{tool} --retries {retries} -q sh -c 'echo >>$0; false' ::: {tool}");
        sandbox.shell(&line).run();
        assert_eq!(sandbox.read(tool).len(), 3, "{tool}");
    }
}
