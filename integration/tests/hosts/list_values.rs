//! The arguments that tasks get from several sources, columns and headers, beside GNU parallel.

use fastrand::Rng;
use rlaunch_integration::{Launch, Sandbox};

const NAME_BYTES: &[u8] = b"ab...///  -'\"$\\*;{}\xe9\xff";
/// Both tools run this, which shows where each argument and each task ends.
const SHOW: &str = r#"printf '<%s>' "$@"; echo"#;
const EVERY_PART: [&str; 5] = ["", ".", "/", "//", "/."];

/// It is never blank, since rlaunch skips such a line. Nor does it begin with a quote, which rlaunch
/// reads in a column as spreadsheets mean it.
fn name(random: &mut Rng, more_bytes: &[u8]) -> Vec<u8> {
    let alphabet = [NAME_BYTES, more_bytes].concat();
    let mut name = vec![*random.choice(b"a./-'\xe9").unwrap()];
    name.extend((0..random.usize(..8)).map(|_| random.choice(&alphabet).unwrap()));

    // GNU parallel's `{/}` leaves a part of a directory that has a newline in its name.
    let directory_bytes = name.iter().rposition(|&byte| byte == b'/').unwrap_or(0);
    let basename = name.split_off(directory_bytes);
    name.retain(|&byte| byte != b'\n');
    [name, basename].concat()
}

/// `ending` follows each row.
fn table(random: &mut Rng, rows: usize, columns: usize, separator: u8, ending: u8) -> Vec<u8> {
    let more_bytes: &[u8] = if ending == 0 { b"\n\r" } else { b"" };
    let mut text = Vec::new();
    for _ in 0..rows {
        let values = Vec::from_iter((0..columns).map(|_| name(random, more_bytes)));
        text.extend(values.join(&separator));
        text.push(ending);
    }
    text
}

/// Each of these subjects with each part, such as `x{2/.}y`.
fn strings(subjects: &[&str]) -> String {
    let mut words = Vec::new();
    for subject in subjects {
        words.extend(EVERY_PART.map(|part| format!("x{{{subject}{part}}}y")));
    }
    words.join(" ")
}

/// `sources` is in rlaunch's words.
#[track_caller]
fn compare(sandbox: &Sandbox, sources: &str, arguments: &str, tasks: usize) {
    sandbox.script("show", SHOW);
    let in_their_words = sources
        .replace("--each", "-a")
        .replace("--header", "--header :")
        .replace("--array 08-10", "-a <(seq -w 8 10)");
    let theirs = format!("parallel -j1 --keep-order -q {in_their_words} show {arguments}");
    let theirs = sandbox.shell(&theirs).run().ends(0, &[]);
    let ours =
        sandbox.shell(&format!("rlaunch -n 1 --keep-order {sources} show {arguments}")).run();
    let ours = ours.ends(0, &[&format!("{tasks} tasks succeeded")]);
    assert_eq!(
        ours.raw_stdout.escape_ascii().to_string(),
        theirs.raw_stdout.escape_ascii().to_string(),
        "{sources} {arguments}"
    );
}

#[test]
#[ignore = "needs GNU parallel"]
fn several_sources_give_what_gnu_parallel_gives() {
    let sandbox = Sandbox::default();
    let mut random = Rng::with_seed(2);
    sandbox.write("a", table(&mut random, 5, 1, b',', b'\n'));
    sandbox.write("b", table(&mut random, 4, 1, b',', b'\n'));
    let every_string = strings(&["", "1", "2", "3", "-1", "-3"]) + " {#}-{%}";
    compare(&sandbox, "--each a --array 08-10 --each b", &every_string, 60);
    for arguments in ["none", "{%}", "{2}"] {
        compare(&sandbox, "--each b --each a", arguments, 20);
    }
    compare(&sandbox, "--each b --each a -I ,,", "x,,y ,,", 20);
}

#[test]
#[ignore = "needs GNU parallel"]
fn columns_give_what_gnu_parallel_gives() {
    let sandbox = Sandbox::default();
    let mut random = Rng::with_seed(3);
    for (separator, option) in [(b',', ","), (b'\t', r"\t"), (b'|', r"\|")] {
        sandbox.write("a", table(&mut random, 8, 3, separator, b'\n'));
        sandbox.write("b", table(&mut random, 2, 2, separator, b'\n'));
        let sources = format!("--colsep '{option}' --each a --each b");
        compare(&sandbox, &sources, &strings(&["", "1", "3", "4", "5", "-1", "-4"]), 16);
        compare(&sandbox, &sources, "none", 16);
    }
}

#[test]
#[ignore = "needs GNU parallel"]
fn headers_give_what_gnu_parallel_gives() {
    let sandbox = Sandbox::default();
    let mut random = Rng::with_seed(4);
    sandbox.write("a", [&b"in,Out_2\n"[..], &table(&mut random, 10, 2, b',', b'\n')].concat());
    sandbox.write("b", [&b"seed,rate\n"[..], &table(&mut random, 3, 2, b',', b'\n')].concat());
    let every_string = strings(&["", "in", "Out_2", "rate", "3"]);
    compare(&sandbox, "--colsep , --header --each a --each b", &every_string, 30);
    sandbox.write("c", [&b"file\n"[..], &table(&mut random, 10, 1, b',', b'\n')].concat());
    compare(&sandbox, "--header --each c", &strings(&["file"]), 10);
    compare(&sandbox, "--header --each c", "none", 10);
}

#[test]
#[ignore = "needs GNU parallel"]
fn items_that_end_in_nul_give_what_gnu_parallel_gives() {
    let sandbox = Sandbox::default();
    let mut random = Rng::with_seed(5);
    sandbox.write("a", table(&mut random, 40, 1, b',', 0));
    sandbox.write("b", table(&mut random, 2, 1, b',', 0));
    compare(&sandbox, "-0 --each a --each b", &strings(&["", "1", "2"]), 80);
    sandbox.write("c", table(&mut random, 20, 2, b',', 0));
    compare(&sandbox, "-0 --colsep , --each c", &strings(&["", "2"]), 20);
}
