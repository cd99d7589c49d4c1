//! Sends signals and sets their actions. Unlike nix, these take the real-time signals too.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::SigSet;
use nix::unistd::Pid;
use rlaunch_wire::job::Signal;

/// `kill`. A process that has just ended is no error.
pub fn signal_process(pid: Pid, signal: Signal) {
    // SAFETY: it takes two integers.
    unsafe { libc::kill(pid.as_raw(), signal.0.into()) };
}

/// `killpg`. A group that has just ended is no error.
pub fn signal_group(leader: Pid, signal: Signal) {
    // SAFETY: it takes two integers.
    unsafe { libc::killpg(leader.as_raw(), signal.0.into()) };
}

/// Undoes what `nohup` or a shell ignored or blocked.
pub fn reset_signals() -> io::Result<()> {
    restore_default_actions();
    Ok(SigSet::empty().thread_set_mask()?)
}

/// Undoes what was ignored. SIGPIPE stays as Rust wants it, and `Command` restores that one in each child.
pub fn restore_default_actions() {
    for signal in 1..=libc::SIGRTMAX() {
        if signal != libc::SIGPIPE {
            restore_default_action(signal);
        }
    }
}

/// Not through libc, which refuses to touch the two signals that its `posix_spawn` ignores.
fn restore_default_action(signal: libc::c_int) {
    let default = [0u64; 4];
    let no_old_action = std::ptr::null_mut::<u64>();
    let mask_bytes = size_of::<u64>();
    // SAFETY: all zeroes is the kernel's `sigaction` for the default, which runs none of our code.
    // Signals that cannot be set just fail.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &default, no_old_action, mask_bytes) };
}

/// Programs that this process runs inherit the setting.
pub fn ignore_signal(signal: libc::c_int) {
    // SAFETY: ignoring a signal runs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

/// Unlike ignoring the signal, this is undone by an exec.
pub(crate) fn catch_and_do_nothing(signal: libc::c_int) {
    extern "C" fn do_nothing(_: libc::c_int) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(signal, do_nothing as *const () as libc::sighandler_t) };
}

/// Whether this process ignores the signal, as it does SIGHUP under `nohup`.
pub fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    // SAFETY: with a null new action, it only writes the current one.
    let result = unsafe { libc::sigaction(signal, std::ptr::null(), &mut action) };
    result == 0 && action.sa_sigaction == libc::SIG_IGN
}

/// The command's process starts with no signal blocked, whichever its parent has.
pub fn unblock_signals_in(command: &mut Command) {
    // SAFETY: it makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
}
