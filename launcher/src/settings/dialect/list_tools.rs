//! The options of GNU parallel, xargs and disBatch. They count under rlaunch's own name, and only
//! with a task list.
//!
//! Those that rlaunch has with another meaning are in `rules/foreign_lines.rs`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rlaunch_wire::job::MAX_RANKS;
use rlaunch_wire::layout::Processor;

use super::table::Meaning::{self, *};
use super::table::{Rejection, Table, Translation, find};
use crate::settings::options::{Opt, Setting};
use crate::settings::values::{PerHost, rank_count};

/// These letters may have their value in the same word, as in `-j+0` and `-C,`.
pub const LETTERS_WITH_VALUE: &[u8] = b"jPCadi";

const ONE_VALUE_EACH: &str = "each task gets one line, as one argument unless --colsep splits it\n\
    for N lines each, cut the list with `split -l N`, and run `xargs -a {} PROGRAM` for each part";
/// What to write for `--link`, `:::+` and `::::+`.
pub const LINKED_SOURCES: &str =
    "join the files with `paste A B`, and give --each - --colsep '\\t'";

/// GNU parallel's, many of which xargs has too.
const PARALLEL: Table = &[
    ("j jobs P max-procs maxprocs", Checks(tasks_per_host)),
    ("a arg-file argfile", Alias(Opt::Each)),
    ("C col-sep", Alias(Opt::Colsep)),
    ("csv", Flag(|out| out.set(Setting::Colsep(",".into())))),
    ("delimiter", Checks(delimiter)),
    ("k keeporder", Alias(Opt::KeepOrder)),
    ("halt halt-on-error haltonerror", Checks(halt)),
    ("resume-failed resumefailed", Alias(Opt::Resume)),
    ("workdir work-dir", Alias(Opt::Wdir)),
    ("dryrun dr", Alias(Opt::DryRun)),
    ("quote group no-run-if-empty norunifempty", IdleFlag),
    // On a terminal, a list shows its progress anyway.
    ("bar eta progress", IdleFlag),
    ("will-cite willcite no-notice nonotice nn gnu", IdleFlag),
    ("joblog jl", Refused("use --task-log FILE, which has a line of JSON for each task")),
    ("retry-failed retryfailed", Refused("give the same list again, with --task-log and --resume")),
    ("results result res files output-as-files", Refused("use --output-dir DIR")),
    ("tag ctag", Refused("--label puts the task's number before each line")),
    ("tagstring tag-string ctagstring ctag-string", Refused("use --label-format")),
    (
        "u ungroup line-buffer line-buffered linebuffer lb latest-line ll tmux",
        Refused("a task's output is shown when it ends; the files of --output-dir grow as it runs"),
    ),
    ("link xapply", Refused(LINKED_SOURCES)),
    ("X xargs L max-args max-lines max-replace-args max-chars", Refused(ONE_VALUE_EACH)),
    ("i", Refused("write -I {}")),
    ("E eof", Refused("cut the list before rlaunch reads it, as with `sed '/^END$/Q'`")),
    ("skip-first-line", Refused("use --header, or pipe the list through `tail -n +2`")),
    ("trim filter", Refused("pipe the list through sed or grep, and give --each -")),
    ("shuf", Refused("pipe the list through `shuf`, and give --each -")),
    ("plus rpl parens", Refused("cut the value in a shell, as in sh -c 'work \"${1%%.*}\"' sh {}")),
    ("process-slot-var", Refused("pass the slot as {%}, as in `env SLOT={%} PROGRAM {}`")),
    (
        "pipe spreadstdin pipepart pipe-part block block-size round-robin recstart recend cat fifo",
        Refused("tasks have no input; cut it into files with `split`, and list those for --each"),
    ),
    ("S sshlogin", Refused("use --host, with each host's slots, as in --host a:8,b:8")),
    ("slf sshloginfile", Refused("use --hostfile FILE, with lines such as `a slots=8`")),
    ("ssh", Refused("use --launch-agent")),
    ("filter-hosts", Refused("leave it out; a list goes on without the hosts that are down")),
    ("onall nonall", Refused("run a job with --ppn 1, which has one process on each host")),
    (
        "transferfile transfer-file tf transfer basefile bf",
        Refused("use --preload PATH, which copies a file or a directory to every host"),
    ),
    ("return", Refused("use --fetch GLOB, as in --fetch '*.out'")),
    ("trc", Refused("use --preload PATH and --fetch GLOB")),
    ("cleanup", Refused("leave it out; the files of --preload and --fetch are removed")),
    ("memfree memsuspend noswap", Refused("say what a task needs, as in --mem-per-task 4G")),
    ("load", Refused("say what a task needs with --cpus-per-task, or run fewer with -j")),
    ("delay", Refused("tasks start as slots fall free; let each task sleep first, or lower -j")),
    ("nice", Refused("put `nice` before the program")),
    ("term-seq termseq", Refused("a task gets SIGTERM, and SIGKILL after --grace")),
    ("semaphore fg bg", Refused("submit each command with --detach to a standing DVM")),
    ("tty o open-tty interactive", Refused("tasks have no terminal; --dry-run shows the commands")),
    ("p", Refused("--dry-run shows the commands, and --task-log FILE names the log")),
];

const DISBATCH: Table = &[
    ("cpusPerTask", Alias(Opt::CpusPerRank)),
    ("tasksPerNode", Checks(tasks_per_host)),
    ("exit-code no-retire", IdleFlag),
    ("e", Refused("leave it out; a list is read to its end, and exits with 123 if a task fails")),
    ("fail-fast", Refused("use --halt-after 1, which lets the running tasks finish")),
    (
        "resume-from R retry force-resume",
        Refused("use --task-log FILE --resume, which runs the failed tasks again too"),
    ),
    ("ssh-node", Refused("use --host, as in --host a:7,b:3")),
    ("startup-only", Refused("use `rlaunch dvm start`, and add hosts with `rlaunch ctl add`")),
];

/// `name` has no dashes before it.
pub fn meaning(name: &str) -> Option<Meaning> {
    find(PARALLEL, name).or_else(|| find(DISBATCH, name))
}

/// mpirun has `-d` and `-N` too, and torchrun `-r` and `-t`. What follows the letter tells whose it is.
pub fn meaning_of_shared_letter(name: &str, following: &OsStr) -> Option<Meaning> {
    let following = following.as_bytes();
    let is_delimiter = match following {
        [only] => !only.is_ascii_alphanumeric(),
        _ => following.starts_with(b"\\"),
    };
    let names_streams = following.first().is_some_and(u8::is_ascii_digit);
    match name {
        "d" if is_delimiter => Some(Checks(delimiter)),
        "N" if following == b"0" => {
            Some(Refused("to run a command 10 times, write --array 1-10 sh -c 'COMMAND'"))
        }
        "r" if !names_streams => Some(IdleFlag),
        "t" if !names_streams => {
            Some(Refused("--dry-run shows the commands, and --task-log FILE records them"))
        }
        _ => None,
    }
}

fn tasks_per_host(count: &str, out: &mut Translation) -> Result<(), Rejection> {
    let is_relative = count.starts_with(['+', '-']) || count.ends_with('%');
    match count {
        "100%" | "+0" | "-0" => out.set(Setting::Ppn(PerHost::OnePer(Processor::Cpu))),
        "0" => {
            return Err(Rejection::unsupported(
                "0 would set no limit; give the number of tasks that each host runs at once",
            ));
        }
        _ if is_relative => {
            return Err(Rejection::unsupported(
                "give the number of tasks that each host runs at once, or 100% for one on each CPU",
            ));
        }
        _ => out.set(Setting::Ppn(PerHost::Ranks(out.parse(count, tasks_at_once)?))),
    }
    Ok(())
}

fn tasks_at_once(text: &str) -> Result<u32, String> {
    rank_count(text).map_err(|_| format!("expected a number of tasks from 1 to {MAX_RANKS}"))
}

fn delimiter(character: &str, out: &mut Translation) -> Result<(), Rejection> {
    match character {
        "\n" | "\\n" => {}
        "\\0" => out.set(Setting::Null(true)),
        _ => {
            return Err(Rejection::unsupported(
                "items end in a newline, or with -0 in NUL; convert the list, as with `tr , '\\n'`",
            ));
        }
    }
    Ok(())
}

fn halt(policy: &str, out: &mut Translation) -> Result<(), Rejection> {
    let failures = match policy {
        "never" | "0" => return Ok(()),
        "1" => Some("1"),
        _ => policy.strip_prefix("soon,fail=").filter(|count| !count.ends_with('%')),
    };
    match failures {
        Some(count) => out.read(Opt::HaltAfter, count),
        None => Err(Rejection::unsupported(
            "only never and soon,fail=N are supported; \
             write --halt-after N, which lets the running tasks finish once N have failed",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::dialect;

    #[test]
    fn no_name_is_hidden_by_another_option() {
        let rows = PARALLEL.iter().chain(DISBATCH);
        let names: Vec<_> = rows.flat_map(|(names, _)| names.split_whitespace()).collect();
        for (index, name) in names.iter().enumerate() {
            assert!(dialect::meaning(None, name).is_none(), "{name}");
            assert!(!names[..index].contains(name), "{name}");
        }
    }
}
