//! Makes a rank's standard streams.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;

use nix::fcntl::OFlag;
use nix::sys::termios::{InputFlags, OutputFlags, SetArg, Termios, tcgetattr, tcsetattr};
use rlaunch_os as os;
use rlaunch_wire::Rank;
use rlaunch_wire::job::{Launch, TerminalSize};
use rlaunch_wire::output::Stream;

/// Both ends of one rank's standard streams.
pub(super) struct Streams {
    /// Where the daemon writes the rank's input, if it is to have any.
    pub input: Option<OwnedFd>,
    /// Where the daemon reads the rank's output.
    pub outputs: Vec<(Stream, OwnedFd)>,
    pub rank_stdin: OwnedFd,
    pub rank_stdout: OwnedFd,
    pub rank_stderr: OwnedFd,
}

/// Both ends of the standard output and error of a rank or a task.
pub struct Outputs {
    /// The daemon's ends.
    pub readers: Vec<(Stream, OwnedFd)>,
    pub stdout: OwnedFd,
    /// The last descriptor to be opened.
    pub stderr: OwnedFd,
}

impl Outputs {
    pub fn new(terminal: Option<TerminalSize>, merges_stderr: bool) -> io::Result<Self> {
        let stdout = standard_output(terminal)?;
        let mut readers = vec![(Stream::Stdout, stdout.daemon)];
        let stderr = if merges_stderr {
            stdout.rank.try_clone()?
        } else {
            let stderr = output_pipe()?;
            readers.push((Stream::Stderr, stderr.daemon));
            stderr.rank
        };
        Ok(Self { readers, stdout: stdout.rank, stderr })
    }
}

/// The ends of one pipe or pseudo-terminal.
struct Ends {
    daemon: OwnedFd,
    rank: OwnedFd,
}

impl Streams {
    pub fn on_pipes(launch: &Launch, rank: Rank) -> io::Result<Self> {
        let (input, rank_stdin) = if launch.stdin.reaches(rank) {
            let (reader, writer) = io::pipe()?;
            (Some(writer.into()), reader.into())
        } else {
            (None, File::open("/dev/null")?.into())
        };

        let Outputs { readers, stdout, stderr } =
            Outputs::new(launch.terminal, launch.merge_stderr)?;
        Ok(Self { input, outputs: readers, rank_stdin, rank_stdout: stdout, rank_stderr: stderr })
    }

    /// For an interactive rank, whose three streams are one terminal.
    pub fn on_terminal(size: TerminalSize) -> io::Result<Self> {
        let ends = pseudo_terminal(size, |modes| modes.input_flags.insert(InputFlags::IUTF8))?;
        Ok(Self {
            rank_stdin: ends.rank.try_clone()?,
            rank_stdout: ends.rank.try_clone()?,
            rank_stderr: ends.rank,
            input: Some(ends.daemon.try_clone()?),
            outputs: vec![(Stream::Stdout, ends.daemon)],
        })
    }
}

/// A terminal makes a rank flush each line. A host has only so many, and past that ranks merely buffer more.
fn standard_output(terminal: Option<TerminalSize>) -> io::Result<Ends> {
    let keep_bytes = |modes: &mut Termios| modes.output_flags.remove(OutputFlags::OPOST);
    if let Some(size) = terminal
        && let Ok(ends) = pseudo_terminal(size, keep_bytes)
    {
        return Ok(ends);
    }
    output_pipe()
}

fn output_pipe() -> io::Result<Ends> {
    let (reader, writer) = io::pipe()?;
    Ok(Ends { daemon: reader.into(), rank: writer.into() })
}

fn pseudo_terminal(size: TerminalSize, adjust: impl Fn(&mut Termios)) -> io::Result<Ends> {
    let master = nix::pty::posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)?;
    nix::pty::unlockpt(&master)?;
    let path = nix::pty::ptsname_r(&master)?;
    let terminal =
        File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(path)?;

    let mut modes = tcgetattr(&terminal)?;
    adjust(&mut modes);
    tcsetattr(&terminal, SetArg::TCSANOW, &modes)?;
    os::set_terminal_size(&terminal, size);
    Ok(Ends { daemon: master.into(), rank: terminal.into() })
}
