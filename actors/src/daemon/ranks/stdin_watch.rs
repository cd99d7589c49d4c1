//! Finds out when a rank waits for standard input that will never come.
//!
//! A pipe does not tell its writer that somebody reads, so this looks in `/proc` for a thread that is
//! blocked in a read. It does not see one that waits in `poll` or `epoll`.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::time::Duration;

use nix::sys::stat::fstat;
use nix::unistd::Pid;
use rlaunch_core::daemon::JobInput;
use rlaunch_os as os;

use crate::daemon::reporter::Reporter;
use crate::driver::off_thread;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// A job may run for days without reading, and each look costs a `stat` for every process of the host.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// The calls that wait for data on the descriptor in their first argument.
const READING_CALLS: [libc::c_long; 4] =
    [libc::SYS_read, libc::SYS_readv, libc::SYS_splice, libc::SYS_tee];

/// What both ends of a pipe have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PipeId {
    device: u64,
    inode: u64,
}

/// The pipes on which one part's ranks get their standard input.
#[derive(Clone, Default)]
pub(super) struct StdinWatch(Rc<RefCell<BTreeSet<PipeId>>>);

impl StdinWatch {
    pub fn add(&self, pipe: &OwnedFd) {
        if let Ok(stat) = fstat(pipe) {
            self.0.borrow_mut().insert(PipeId { device: stat.st_dev, inode: stat.st_ino });
        }
    }

    /// Reports the first wait, on pipes that are added later too.
    pub async fn run(self, reporter: Reporter) {
        let mut pause = FIRST_PAUSE;
        loop {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            let pipes = self.0.borrow().clone();
            let look = move || os::process::all().any(|pid| is_waiting(pid, &pipes));
            if let Ok(true) = off_thread(look).await {
                reporter.tell(JobInput::WaitsForStdin);
                return;
            }
        }
    }
}

fn is_waiting(pid: Pid, pipes: &BTreeSet<PipeId>) -> bool {
    let is_watched = |descriptor: u64| {
        fs::metadata(format!("/proc/{pid}/fd/{descriptor}"))
            .is_ok_and(|file| pipes.contains(&PipeId { device: file.dev(), inode: file.ino() }))
    };
    if !is_watched(0) {
        return false;
    }
    let Ok(threads) = fs::read_dir(format!("/proc/{pid}/task")) else { return false };
    threads.flatten().any(|thread| {
        let call = fs::read_to_string(thread.path().join("syscall")).unwrap_or_default();
        descriptor_being_read(&call).is_some_and(is_watched)
    })
}

/// proc_pid_syscall(5): a blocked call's number, and then its arguments in hexadecimal.
fn descriptor_being_read(call: &str) -> Option<u64> {
    let mut words = call.split_whitespace();
    let number = words.next()?.parse().ok()?;
    let descriptor = u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
    READING_CALLS.contains(&number).then_some(descriptor)
}
