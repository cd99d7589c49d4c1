//! The options that say what goes to a job, and what comes back: variables, files, input and output.

use rlaunch_integration::{Terminal, wait_until};
use serde_json::Value;

use super::rig::Size::Apart;
use super::rig::{Effect, Rig, Work};

pub const EFFECTS: &[Effect] = &[
    Effect {
        options: "--export --env --genv --mca --unset-env --config --wdir --allow-run-as-root \
                  --job-name --result-file --summary",
        check: variables_and_reports,
    },
    Effect {
        options: "--no-forward-env --quiet --label --timestamp-output --merge-stderr-to-stdout",
        check: labels,
    },
    Effect { options: "--as --label-format --output-dir", check: dialect_and_directory },
    Effect { options: "--stdout-file --stderr-file --show-output --show-ranks", check: files },
    Effect { options: "--preload --preload-files --preload-binary --set", check: preload },
    Effect { options: "--fetch --fetch-dir", check: fetch },
    Effect { options: "--verbose", check: events },
    Effect { options: "--stdin", check: input },
    Effect { options: "--pty", check: terminal },
];

fn variables_and_reports(rig: &Rig) {
    rig.write("sub/marker", "in sub");
    rig.write("config", "env.exclude = ['SECOND']");
    let options = "--export A=a --env B b --genv C c --mca key d --unset-env FIRST --config config \
                   --wdir sub --allow-run-as-root --job-name it --result-file result --summary";
    let script = "echo $A$B$C$OMPI_MCA_key $FIRST$SECOND$THIRD $(cat marker)";
    let job = rig.run(Apart(1), options, script).ends(0, &["(it) succeeded"]);
    assert_eq!(job.stdout, "abcd 3 in sub\n");
    let result: Value = serde_json::from_str(&rig.read("result")).unwrap();
    assert_eq!(result["name"], "it");
}

fn labels(rig: &Rig) {
    let options =
        "--no-forward-env --quiet -x UNSET --label --timestamp-output --merge-stderr-to-stdout";
    let job = rig.run(Apart(1), options, "echo ${FIRST-none} >&2").succeeds();
    let (time, line) = job.stdout.split_once(' ').unwrap();
    assert!(time.starts_with("20") && time.ends_with('Z'), "{time}");
    assert_eq!(line, format!("[{}] none\n", rig.mode.first_number()));
}

fn dialect_and_directory(rig: &Rig) {
    // Under rlaunch's own name, -hostfile would give each of these a slot for each core.
    rig.write("hosts", "a\nb\n");
    let options =
        "--as hydra --hostfile hosts -genvlist SECOND --label-format '%h> ' --output-dir out";
    let job = rig.run(Apart(1), options, "echo $FIRST$SECOND $RLAUNCH_HOST").ends(0, &[]);
    assert_eq!(job.stdout, "");
    let line = rig.read(&format!("out/{}.out", rig.mode.first_number()));
    assert!(["a> 2 a\n", "b> 2 b\n"].contains(&&*line), "{line}");
    rig.run(Apart(1), "--as hydra -bynode", "true").ends(2, &["`-bynode` is not supported"]);
}

fn files(rig: &Rig) {
    let first = rig.mode.first_number();
    let options =
        format!("--stdout-file o.%r --stderr-file e.%r --show-output --show-ranks {first}");
    let job = rig.run(Apart(2), &options, "echo out$me; echo err$me >&2").ends(0, &["err0"]);
    assert_eq!(job.stdout, "out0\n");
    assert!(!job.stderr.contains("err1"));
    let second = first + 1;
    assert_eq!(rig.read(&format!("o.{second}")), "out1\n");
    assert_eq!(rig.read(&format!("e.{second}")), "err1\n");
}

fn preload(rig: &Rig) {
    for name in ["one", "two", "three", "scratch/marker"] {
        rig.write(name, name);
    }
    let scratch = rig.path("scratch").canonicalize().unwrap().display().to_string();
    let options = format!(
        "--preload one --preload-files two,three --preload-binary --set preload.directory={scratch}"
    );
    let script = "cd $RLAUNCH_PRELOAD_DIR; cat one two three; readlink /proc/$$/exe";
    let job = rig.run(Apart(1), &options, script).ends(0, &[]);
    assert!(job.stdout.starts_with(&format!("onetwothree{scratch}/")), "{}", job.stdout);
}

fn fetch(rig: &Rig) {
    let script = "echo made >result; echo $RLAUNCH_HOST";
    let job = rig.run(Apart(1), "--fetch result --fetch-dir got", script).ends(0, &[]);
    // The hosts of a list that share a directory have one place, which is named after any of them.
    let places = Vec::from_iter(std::fs::read_dir(rig.path("got")).unwrap().flatten());
    assert_eq!(places.len(), 1, "{places:?}");
    let host = places[0].file_name().into_string().unwrap();
    assert!(rig.mode.work == Work::List || host == job.stdout.trim(), "{host}");
    assert_eq!(rig.read(&format!("got/{host}/result")), "made\n");
}

fn events(rig: &Rig) {
    let job = rig.start(Apart(1), "--verbose --output-dir out", "await go");
    let start = if rig.mode.work == Work::Ranks { ": 1 rank on 1 host" } else { ": a task list" };
    if rig.mode.is_detached {
        wait_until("the log has the start", || rig.read("out/rlaunch.log").contains(start));
    } else {
        job.await_stderr(start);
    }
    rig.write("go", "");
    rig.wait(job).ends(0, &[]);
}

fn input(rig: &Rig) {
    let job = rig.run(Apart(2), "--stdin 1", "echo $me$(cat)");
    assert_eq!(job.succeeds().sorted_lines(), ["0", "1typed"]);
}

fn terminal(rig: &Rig) {
    let script = rig.shell_script(Apart(1), "test -t 0 && exit 7");
    let mut terminal = Terminal::open(&rig.sandbox);
    let arguments = rig.arguments(Apart(1), "--pty", &script);
    terminal.press(&format!("rlaunch {arguments}; echo code $?; exit\n"));
    terminal.await_text("code 7");
}
