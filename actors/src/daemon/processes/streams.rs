//! Makes a rank's standard streams.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;

use nix::fcntl::OFlag;
use nix::sys::termios::{InputFlags, OutputFlags, SetArg, Termios, tcgetattr, tcsetattr};
use rlaunch_wire::Rank;
use rlaunch_wire::job::{JobKind, Launch, TerminalSize};
use rlaunch_wire::output::Stream;

use crate::os;

/// The daemon's end of its input, those of its outputs, and the rank's own three.
type Streams = (Option<OwnedFd>, Vec<(Stream, OwnedFd)>, [OwnedFd; 3]);

pub(super) fn on_pipes(launch: &Launch, rank: Rank) -> io::Result<Streams> {
    let is_runner = launch.kind == JobKind::Tasks;
    let (rank_stdin, stdin) =
        (is_runner || launch.stdin.reaches(rank)).then(pipe).transpose()?.unzip();
    let rank_stdin = rank_stdin.map_or_else(|| File::open("/dev/null").map(OwnedFd::from), Ok)?;

    let keep_bytes = |modes: &mut Termios| modes.output_flags.remove(OutputFlags::OPOST);
    // A host has only so many pseudo-terminals. Past that, ranks merely buffer more.
    let terminal = launch.terminal.and_then(|size| pseudo_terminal(size, keep_bytes).ok());
    let (stdout, rank_stdout) = terminal.map_or_else(pipe, Ok)?;
    let (stderr, rank_stderr) = (!launch.merge_stderr).then(pipe).transpose()?.unzip();
    let rank_stderr = rank_stderr.map_or_else(|| rank_stdout.try_clone(), Ok)?;
    let outputs =
        [(Stream::Stdout, stdout)].into_iter().chain(stderr.map(|fd| (Stream::Stderr, fd)));
    Ok((stdin, outputs.collect(), [rank_stdin, rank_stdout, rank_stderr]))
}

pub(super) fn on_terminal(size: TerminalSize) -> io::Result<Streams> {
    let (master, terminal) =
        pseudo_terminal(size, |modes| modes.input_flags.insert(InputFlags::IUTF8))?;
    let own = [terminal.try_clone()?, terminal.try_clone()?, terminal];
    Ok((Some(master.try_clone()?), vec![(Stream::Stdout, master)], own))
}

/// The reading end, then the writing end.
fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))
}

/// The master, then the terminal.
fn pseudo_terminal(
    size: TerminalSize,
    adjust: impl Fn(&mut Termios),
) -> io::Result<(OwnedFd, OwnedFd)> {
    let master = nix::pty::posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)?;
    nix::pty::unlockpt(&master)?;
    let path = nix::pty::ptsname_r(&master)?;
    let terminal =
        File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(path)?;
    let mut modes = tcgetattr(&terminal)?;
    adjust(&mut modes);
    tcsetattr(&terminal, SetArg::TCSANOW, &modes)?;
    os::set_terminal_size(&terminal, size);
    Ok((master.into(), terminal.into()))
}
