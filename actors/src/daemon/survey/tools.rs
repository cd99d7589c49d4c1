//! The programs that can take a stack, and what they print.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::unistd::Pid;

/// C++ names can run to pages.
const MAX_NAME_CHARS: usize = 160;
/// With these gdb loads no scripts or separate symbols, writes nothing, and prints one line a frame.
const GDB_SETTINGS: [&str; 6] = [
    "auto-load off",
    "debug-file-directory",
    "may-write-memory off",
    "may-insert-breakpoints off",
    "print frame-arguments none",
    "width 0",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Tool {
    PySpy,
    EuStack,
    Gdb,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Frame {
    /// `None` where the binary has no symbols.
    pub function: Option<String>,
    /// Python's file and line.
    pub source: Option<String>,
    /// It is the program's, and no library's.
    pub is_own: bool,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::PySpy => "py-spy",
            Self::EuStack => "eu-stack",
            Self::Gdb => "gdb",
        }
    }

    /// It reads the first thread's stack, writes nothing to the process, and asks no server for symbols.
    pub fn command(self, path: &Path, pid: Pid) -> Command {
        let mut command = Command::new(path);
        match self {
            Self::PySpy => command.args(["dump", "--nonblocking", "--pid"]),
            Self::EuStack => command.args(["-1", "--module", "--debuginfo-path=", "--pid"]),
            Self::Gdb => command
                .args(GDB_SETTINGS.map(|setting| format!("-iex=set {setting}")))
                .args(["-nx", "-batch", "-ex=backtrace 256", "-p"]),
        };
        command.arg(pid.to_string());
        command.env_remove("DEBUGINFOD_URLS").current_dir("/").process_group(0);
        command
    }

    /// Innermost first. `program` is the process's executable.
    pub fn parse(self, output: &str, program: &Path) -> Vec<Frame> {
        match self {
            Self::PySpy => parse_python(output),
            Self::EuStack => {
                native_frames(output).map(|line| parse_eu_stack(line, program)).collect()
            }
            Self::Gdb => native_frames(output).map(parse_gdb).collect(),
        }
    }
}

/// The rest of each line that begins with a frame's number and perhaps its address: `#3  0x5504 `.
fn native_frames(output: &str) -> impl Iterator<Item = &str> {
    output.lines().filter_map(|line| {
        let (_number, frame) = line.strip_prefix('#')?.split_once(' ')?;
        let frame = frame.trim_start();
        match frame.split_once(' ') {
            Some((address, rest)) if address.starts_with("0x") => Some(rest),
            _ => Some(frame),
        }
    })
}

/// `poll@@GLIBC_2.2.5 - /lib/libc.so.6`.
fn parse_eu_stack(line: &str, program: &Path) -> Frame {
    let (name, module) = line.split_once("- ").unwrap_or((line, ""));
    Frame { function: tidy(name), source: None, is_own: Path::new(module) == program }
}

/// `in poll () from /lib/libc.so.6`, or `solve (n=...) at app.c:9`.
fn parse_gdb(line: &str) -> Frame {
    let (call, is_own) = match line.rsplit_once(") from ") {
        Some((call, _library)) => (call, false),
        None => (line, true),
    };
    let call = call.trim_start_matches("in ");
    let name = call.rsplit_once(" (").map_or(call, |(name, _arguments)| name);
    Frame { function: tidy(name), source: None, is_own }
}

/// py-spy prints the main thread first.
fn parse_python(output: &str) -> Vec<Frame> {
    let after_heading = output.lines().skip_while(|line| !line.starts_with("Thread ")).skip(1);
    after_heading.map_while(parse_python_frame).collect()
}

/// `    solve (a.py:2)`.
fn parse_python_frame(line: &str) -> Option<Frame> {
    let (name, source) = line.strip_prefix("    ")?.strip_suffix(')')?.split_once(" (")?;
    Some(Frame { function: tidy(name), source: tidy(source), is_own: true })
}

/// A name without its symbol's version, and as programs write it if it is an MPI function's.
fn tidy(name: &str) -> Option<String> {
    let mut name = name.split('@').next()?.trim();
    if name.starts_with("PMPI_") {
        name = &name[1..];
    }
    if name.is_empty() || name == "??" {
        return None;
    }
    Some(name.chars().filter(|c| !c.is_control()).take(MAX_NAME_CHARS).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(tool: Tool, output: &str) -> Vec<(String, bool)> {
        let frames = tool.parse(output, "/my app".as_ref()).into_iter();
        frames.map(|frame| (frame.function.unwrap_or_default(), frame.is_own)).collect()
    }

    #[test]
    fn the_native_tools_give_the_same_frames() {
        let expected = [("poll", false), ("MPI_Wait", false), ("", true), ("solve", true)];
        let expected = expected.map(|(name, is_own)| (name.to_owned(), is_own));
        let eu_stack = "TID 7:\n#0  0x00007f01 poll@@GLIBC_2.2.5 - /lib/libc.so.6\n\
                        #1  0x00007f02 PMPI_Wait - /lib/libmpi.so\n#2  0x00005503 - /my app\n\
                        #3  0x00005504 solve - /my app\n";
        let gdb = "0x7f01 in poll () from /lib/libc.so.6\n#0  0x00007f01 in poll () from /lib/libc.so.6\n\
                   #1  0x00007f02 in PMPI_Wait () from /lib/libmpi.so\n#2  0x00005503 in ?? ()\n\
                   #3  solve (n=...) at app.c:9\n[Inferior 1 (process 7) detached]\n";
        assert_eq!(parse(Tool::EuStack, eu_stack), expected);
        assert_eq!(parse(Tool::Gdb, gdb), expected);
    }

    #[test]
    fn of_python_only_the_main_thread_counts() {
        let dump = "Process 7: python a.py\nPython v3.13.1\n\nThread 7 (idle): \"MainThread\"\n    \
                    solve (a.py:2)\n    <module> (a.py:3)\nThread 8 (idle)\n    wait (threading.py:9)\n";
        assert_eq!(parse(Tool::PySpy, dump), [("solve".into(), true), ("<module>".into(), true)]);
    }

    #[test]
    fn no_output_makes_a_frame_too_long_to_show() {
        let pieces = [
            "#", "1 ", "0x1 ", "in ", "- ", " (", ") from ", ")", "\n", "Thread ", "    ", "@",
            "é", "\x1b",
        ];
        for seed in 0..500 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let output = String::from_iter((0..400).map(|_| pieces[rng.usize(..pieces.len())]));
            for tool in [Tool::PySpy, Tool::EuStack, Tool::Gdb] {
                let is_tidy =
                    |name: &str| name.chars().count() <= MAX_NAME_CHARS && !name.contains('\x1b');
                assert!(parse(tool, &output).iter().all(|(name, _)| is_tidy(name)), "{seed}");
            }
        }
    }
}
