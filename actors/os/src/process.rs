//! Any process of this host, as `/proc` shows it.

use std::os::unix::fs::MetadataExt;
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;
use std::{fs, io};

use nix::unistd::{Pid, SysconfVar, sysconf};
use rlaunch_core::Time;
use rlaunch_wire::ProcessId;
use rlaunch_wire::job::Signal;

use crate::ambient::random_seed;
use crate::files::entries_in;

/// `USER_HZ`, which is part of the kernel's interface.
pub const TICKS_PER_SECOND: u32 = 100;

/// What `/proc/PID/stat` said of a process at one moment.
#[derive(Clone, Debug)]
pub struct Process {
    /// Its number in this pid namespace.
    pub pid: Pid,
    /// Up to 15 bytes of its program's name, unless it has renamed itself.
    pub name: String,
    /// The letter that `ps` shows.
    pub state: char,
    /// The process that will reap it.
    pub parent: Pid,
    /// Its process group.
    pub group: Pid,
    /// Its session.
    pub session: Pid,
    /// Its own CPU time, and that of the children which it has waited for.
    pub cpu_time: Duration,
    /// Its resident memory.
    pub rss_bytes: u64,
    /// When it started, in ticks since the machine booted.
    pub started: u64,
    /// A bit for each signal that it has a handler for.
    caught: u64,
    /// A bit for each signal that it ignores.
    ignored: u64,
}

/// The fields of a `stat` file that follow the name.
struct StatFields<'a>(Vec<&'a str>);

impl StatFields<'_> {
    // The fields' numbers in proc_pid_stat(5).
    const STATE: usize = 3;
    const PARENT: usize = 4;
    const GROUP: usize = 5;
    const SESSION: usize = 6;
    /// User and system time, of the process and then of its children.
    const CPU_TIMES: [usize; 4] = [14, 15, 16, 17];
    const START_TIME: usize = 22;
    const RESIDENT_PAGES: usize = 24;
    const IGNORED_SIGNALS: usize = 33;
    const CAUGHT_SIGNALS: usize = 34;

    fn get<T: FromStr>(&self, number: usize) -> Option<T> {
        let Self(fields) = self;
        fields.get(number - Self::STATE)?.parse().ok()
    }

    fn pid(&self, number: usize) -> Option<Pid> {
        self.get(number).map(Pid::from_raw)
    }

    fn number_or_zero(&self, number: usize) -> u64 {
        self.get(number).unwrap_or_default()
    }
}

impl Process {
    /// Fails if the process has gone, or `/proc` hides it.
    pub fn read(pid: Pid) -> io::Result<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat"))?;
        Self::parse(pid, &String::from_utf8_lossy(&stat)).ok_or(io::ErrorKind::InvalidData.into())
    }

    fn parse(pid: Pid, stat: &str) -> Option<Self> {
        // The name is in brackets, and may hold anything.
        let (_, from_name) = stat.split_once('(')?;
        let (name, after_name) = from_name.rsplit_once(')')?;
        let fields = StatFields(after_name.split_whitespace().collect());

        let ticks = StatFields::CPU_TIMES.iter().map(|&time| fields.number_or_zero(time)).sum();
        let page_bytes = sysconf(SysconfVar::PAGE_SIZE).ok()??.cast_unsigned();
        Some(Self {
            pid,
            name: name.into(),
            state: fields.get(StatFields::STATE)?,
            parent: fields.pid(StatFields::PARENT)?,
            group: fields.pid(StatFields::GROUP)?,
            session: fields.pid(StatFields::SESSION)?,
            cpu_time: Duration::from_secs(ticks) / TICKS_PER_SECOND,
            rss_bytes: fields.number_or_zero(StatFields::RESIDENT_PAGES) * page_bytes,
            started: fields.get(StatFields::START_TIME)?,
            caught: fields.number_or_zero(StatFields::CAUGHT_SIGNALS),
            ignored: fields.number_or_zero(StatFields::IGNORED_SIGNALS),
        })
    }

    /// Whether it has a handler for the signal.
    pub fn catches(&self, signal: Signal) -> bool {
        has_bit_for(self.caught, signal)
    }

    pub(crate) fn ignores(&self, signal: Signal) -> bool {
        has_bit_for(self.ignored, signal)
    }

    /// In doubt the answer is yes, since a process's start is known only to the tick.
    pub fn may_have_started_after(&self, time: Time) -> bool {
        let latest_start = Duration::from_secs(self.started + 1) / TICKS_PER_SECOND;
        time <= Time::default() + latest_start
    }

    /// Whether it has ended, and only waits to be reaped.
    pub fn is_zombie(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }
}

/// The lowest bit stands for signal 1.
fn has_bit_for(signals: u64, Signal(number): Signal) -> bool {
    (1..=64).contains(&number) && signals & (1 << (number - 1)) != 0
}

/// Every process of the host, the oldest first unless pids have wrapped round.
pub fn all() -> impl Iterator<Item = Pid> {
    let entries = entries_in("/proc".as_ref());
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}

/// Reads each of [`all`] that is still there.
pub fn read_all() -> impl Iterator<Item = Process> {
    all().filter_map(|pid| Process::read(pid).ok())
}

/// The children of a process's first thread. `None` if the kernel was built without such lists.
pub(crate) fn children_of(pid: Pid) -> Option<Vec<Pid>> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).ok()?;
    list.split_whitespace().map(|pid| pid.parse().ok().map(Pid::from_raw)).collect()
}

/// The value that a variable had when the process last called exec.
pub fn variable(pid: Pid, name: &str) -> Option<String> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let mut entries = environment.split(|&byte| byte == 0);
    let value =
        entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(String::from_utf8_lossy(value).into_owned())
}

/// This process's [`ProcessId::space`]. Where /proc does not say, it is one that no other shares.
pub fn space() -> u64 {
    static SPACE: LazyLock<u64> = LazyLock::new(|| read_space().unwrap_or_else(random_seed));
    *SPACE
}

/// Stands for one boot of one machine, and one pid namespace there.
fn read_space() -> Option<u64> {
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.replace('-', "");
    let boot = u64::from_str_radix(boot_id.get(..16)?, 16).ok()?;
    let namespace = fs::metadata("/proc/self/ns/pid").ok()?.ino();
    Some(boot ^ namespace)
}

/// A process's [`ProcessId::cgroups`].
pub fn cgroups(pid: Pid) -> u32 {
    crc32fast::hash(&fs::read(format!("/proc/{pid}/cgroup")).unwrap_or_default())
}

/// Names this process so that no later one is taken for it.
pub fn own_id() -> io::Result<ProcessId> {
    let me = Process::read(Pid::this())?;
    Ok(ProcessId {
        space: space(),
        pid: std::process::id(),
        started: me.started,
        cgroups: cgroups(me.pid),
    })
}

/// `None` if that cannot be told from here, as on another machine or in another container.
pub fn is_alive(id: ProcessId) -> Option<bool> {
    if id.space != space() {
        return None;
    }
    match Process::read(Pid::from_raw(id.pid.cast_signed())) {
        Ok(process) => Some(process.started == id.started && !process.is_zombie()),
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => {
            Some(false)
        }
        Err(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pid_that_was_used_again_is_dead_and_another_machines_is_unknown() {
        let me = own_id().unwrap();
        assert_eq!(ProcessId::parse(&me.to_string()), Some(me));
        let others = [ProcessId { started: 0, ..me }, ProcessId { space: !me.space, ..me }];
        assert_eq!((is_alive(me), others.map(is_alive)), (Some(true), [Some(false), None]));
    }
}
