//! Runs a command of `ctl exec` so that what it leaves behind lives on, as under ssh.
//!
//! The daemon and its keeper inherit every orphan, and end them all sooner or later. So the command
//! runs under a holder, which inherits its orphans first, and which those two spare by its name.
//!
//! ```text
//! daemon ── stand-in ── holder ── command
//! ```
//!
//! The stand-in is the rank that the daemon knows: it leads the command's process group, and ends
//! as the command did. The holder stays until it has no child, or until the keeper leaves.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, setpgid};
use rlaunch_os::{self as os, children};
use rlaunch_wire::{exit, job};

use super::environment::{DAEMON, NAMESPACE};

/// Makes rlaunch a command's stand-in. The program's path, its name and its arguments follow.
pub const EXEC_FLAG: &str = "--exec-command";

/// Runs the program at `path` under the name `name`, and exits as that has.
pub fn run_exec(path: &OsStr, name: &OsStr, arguments: &[OsString]) -> ! {
    let mut command = Command::new(path);
    command.arg0(name).args(arguments);
    // By these, a later daemon or keeper would take the command's orphans for a rank's.
    command.env_remove(DAEMON).env_remove(NAMESPACE);
    let Err(error) = start(command);
    eprintln!("rlaunch: cannot run {}: {}", path.display(), os::diagnose(&error));
    os::exit(exit::CANNOT_RUN)
}

/// Returns only an error, in whichever of the three processes has met it.
fn start(command: Command) -> io::Result<Infallible> {
    os::close_descriptors_except(&[])?;
    // Signals to the group are for the command alone.
    SigSet::all().thread_block()?;
    prctl::set_name(c"rlaunch-exec")?;

    let stand_in = Pid::this();
    let (status_reader, status_writer) = io::pipe()?;
    if os::fork()?.is_none() {
        drop(status_reader);
        return become_holder(command, stand_in, status_writer);
    }
    drop(status_writer);
    close_streams()?;
    end_as_command(status_reader)
}

fn become_holder(
    mut command: Command,
    stand_in: Pid,
    status_writer: PipeWriter,
) -> io::Result<Infallible> {
    prctl::set_name(&CString::new(children::HOLDER_NAME)?)?;
    // The holder waits only for SIGCHLD, so the stand-in's death sends it one too.
    prctl::set_pdeathsig(Signal::SIGCHLD)?;
    children::adopt_orphans()?;

    let Some(command_pid) = os::fork()? else {
        SigSet::empty().thread_set_mask()?;
        return Err(command.exec());
    };
    // The holder must outlive a SIGKILL to the command's group.
    setpgid(Pid::this(), Pid::this())?;
    close_streams()?;
    hold(command_pid, stand_in, status_writer)
}

/// The daemon learns from its pipes when the command's processes have let go of them.
fn close_streams() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null)?;
    dup2_stdout(&null)?;
    Ok(dup2_stderr(&null)?)
}

/// Waits for the holder to send the command's status, and then exits or dies in the same way.
fn end_as_command(mut status_reader: PipeReader) -> ! {
    let mut raw = [0; 4];
    if status_reader.read_exact(&mut raw).is_err() {
        os::exit(exit::CANNOT_RUN);
    }
    let status = ExitStatus::from_raw(i32::from_ne_bytes(raw));
    let Some(number) = status.signal() else {
        let code = status.code().unwrap_or_default();
        os::exit(code as u8)
    };

    if let Ok(signal) = Signal::try_from(number) {
        // A core file of ours would replace the command's.
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        let _ = os::reset_signals();
        let _ = raise(signal);
    }
    os::exit(exit::by_signal(job::Signal(number as u8)))
}

/// Reaps until no child is left, and sends the command's status to the stand-in.
fn hold(command: Pid, stand_in: Pid, mut status_writer: PipeWriter) -> ! {
    let mut is_running = true;
    loop {
        // The daemon has died or is leaving, and nobody else could stop the command.
        if is_running && Pid::parent() != stand_in {
            os::signal_group(stand_in, job::Signal::KILL);
        }
        while let Some((pid, status)) = children::reap_raw() {
            if pid == command {
                is_running = false;
                let _ = status_writer.write_all(&status.into_raw().to_ne_bytes());
            }
        }
        if !children::any() {
            os::exit(0);
        }
        let _ = SigSet::from(Signal::SIGCHLD).wait();
    }
}
