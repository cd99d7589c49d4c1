//! Other processes, as `/proc` shows them.

use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::time::Duration;
use std::{fs, io};

use nix::unistd::{Pid, SysconfVar, sysconf};
use rlaunch_core::Time;
use rlaunch_wire::ProcessId;
use rlaunch_wire::job::Signal;

/// `USER_HZ`, which is part of the kernel's interface.
pub(crate) const TICKS_PER_SECOND: u32 = 100;

#[derive(Clone, Debug)]
pub(crate) struct Process {
    pub pid: Pid,
    pub name: String,
    /// As `ps` shows it.
    pub state: char,
    pub parent: Pid,
    pub group: Pid,
    pub session: Pid,
    /// With that of the children which it has waited for.
    pub cpu_time: Duration,
    pub rss_bytes: u64,
    pub started: u64,
    /// A bit for each signal that it has a handler for.
    caught: u64,
    /// A bit for each signal that it ignores.
    ignored: u64,
}

impl Process {
    pub fn read(pid: Pid) -> io::Result<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat"))?;
        Self::parse(pid, &String::from_utf8_lossy(&stat)).ok_or(io::ErrorKind::InvalidData.into())
    }

    /// The name in brackets may hold anything. proc_pid_stat(5) has the fields that follow it.
    fn parse(pid: Pid, stat: &str) -> Option<Self> {
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let fields = Vec::from_iter(rest.split_whitespace());
        // By the manual's numbers.
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let id = |number: usize| fields.get(number - 3)?.parse().ok().map(Pid::from_raw);
        let ticks = (14..=17).filter_map(field).sum();
        let page_bytes = sysconf(SysconfVar::PAGE_SIZE).ok()??.cast_unsigned();
        Some(Self {
            pid,
            name: name.into(),
            state: fields.first()?.chars().next()?,
            parent: id(4)?,
            group: id(5)?,
            session: id(6)?,
            cpu_time: Duration::from_secs(ticks) / TICKS_PER_SECOND,
            rss_bytes: field(24).unwrap_or_default() * page_bytes,
            started: field(22)?,
            caught: field(34).unwrap_or_default(),
            ignored: field(33).unwrap_or_default(),
        })
    }

    pub fn catches(&self, signal: Signal) -> bool {
        has_bit_for(self.caught, signal)
    }

    pub fn ignores(&self, signal: Signal) -> bool {
        has_bit_for(self.ignored, signal)
    }

    /// Its start is known only to the tick.
    pub fn may_have_started_after(&self, time: Time) -> bool {
        time <= Time::default() + Duration::from_secs(self.started + 1) / TICKS_PER_SECOND
    }

    pub fn is_zombie(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }
}

fn has_bit_for(signals: u64, Signal(number): Signal) -> bool {
    signals.checked_shr(u32::from(number).wrapping_sub(1)).is_some_and(|bits| bits & 1 == 1)
}

/// Every process of the host, the oldest first unless pids have wrapped round.
pub(crate) fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}

/// Those of its first thread. `None` if the kernel was built without such lists.
pub(crate) fn children_of(pid: Pid) -> Option<Vec<Pid>> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).ok()?;
    list.split_whitespace().map(|pid| pid.parse().ok().map(Pid::from_raw)).collect()
}

/// The value that a variable had when the process last called exec.
pub(crate) fn variable(pid: Pid, name: &str) -> Option<String> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let mut entries = environment.split(|&byte| byte == 0);
    let value = entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
    Some(String::from_utf8_lossy(value?).into())
}

/// [`ProcessId::space`] here. Where /proc does not say, no other process shares it.
pub(crate) fn space() -> u64 {
    static SPACE: LazyLock<u64> = LazyLock::new(|| {
        let read = || {
            let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.replace('-', "");
            let namespace = fs::metadata("/proc/self/ns/pid").ok()?.ino();
            Some(u64::from_str_radix(boot.get(..16)?, 16).ok()? ^ namespace)
        };
        read().unwrap_or_else(super::random_seed)
    });
    *SPACE
}

/// As [`ProcessId::cgroups`].
pub(crate) fn cgroups(pid: Pid) -> u32 {
    crc32fast::hash(&fs::read(format!("/proc/{pid}/cgroup")).unwrap_or_default())
}

pub(crate) fn own_id() -> io::Result<ProcessId> {
    let started = Process::read(Pid::this())?.started;
    Ok(ProcessId {
        space: space(),
        pid: std::process::id(),
        started,
        cgroups: cgroups(Pid::this()),
    })
}

/// `None` if that cannot be told from here, as on another machine or in another container.
pub fn is_alive(id: ProcessId) -> Option<bool> {
    match (id.space == space()).then(|| Process::read(Pid::from_raw(id.pid.cast_signed())))? {
        Ok(process) => Some(process.started == id.started && !process.is_zombie()),
        Err(error) => {
            matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)).then_some(false)
        }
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
