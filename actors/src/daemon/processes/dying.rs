//! Follows the processes that were sent SIGKILL. One that does not die is waited for only so long.

use std::collections::BTreeMap;
use std::time::Duration;

use nix::unistd::Pid;
use rlaunch_core::Time;
use rlaunch_core::text::span;
use rlaunch_os as os;
use rlaunch_os::children::{self, DEATH_WAIT};
use rlaunch_os::process::Process;

/// How often to look whether a killed process has been slow for long enough to be named or given up.
pub const DYING_CHECK_PERIOD: Duration = Duration::from_millis(250);
/// After this long, the user hears which process the job is waiting for.
const NAMED_AFTER: Duration = Duration::from_secs(2);

/// The processes that were killed, and have not been reaped.
#[derive(Default)]
pub struct Dying {
    stages: BTreeMap<Pid, Stage>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// It was killed at this time.
    Since(Time),
    /// The same, and the user has been told of it.
    Named(Time),
    /// Nobody waits for it any more.
    GivenUp,
}

/// What is wrong with a process that was killed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    /// It is still waited for.
    IsSlow,
    /// It has been given up. It runs no more code of its own.
    IsStuck,
    /// It has been given up, and may still be at work.
    Survives,
}

impl Dying {
    pub fn kill(&mut self, pid: Pid) -> Option<Trouble> {
        self.stages.insert(pid, Stage::Since(os::now()));
        let was_killed = children::end(pid);
        if !was_killed && Process::read(pid).is_ok_and(|process| !process.is_zombie()) {
            self.give_up_on(pid);
            return Some(Trouble::Survives);
        }
        None
    }

    /// Each process that has just become slow enough to be named, or to be given up.
    pub fn check(&mut self) -> Vec<(Pid, Trouble)> {
        let now = os::now();
        let mut troubles = Vec::new();
        for (pid, stage) in self.stages.clone() {
            match stage {
                Stage::Since(since) if since + NAMED_AFTER <= now => {
                    self.stages.insert(pid, Stage::Named(since));
                    troubles.push((pid, Trouble::IsSlow));
                }
                Stage::Named(since) if since + DEATH_WAIT <= now => {
                    self.give_up_on(pid);
                    troubles.push((pid, Trouble::IsStuck));
                }
                _ => {}
            }
        }
        troubles
    }

    fn give_up_on(&mut self, pid: Pid) {
        self.stages.insert(pid, Stage::GivenUp);
        children::end_descendants_of(pid);
    }

    /// For a process that has been reaped, whose pid may become another's.
    pub fn forget(&mut self, pid: Pid) {
        self.stages.remove(&pid);
    }

    /// For a caller that does not reap them itself, and knows which are left.
    pub fn forget_all_but(&mut self, left: &[Pid]) {
        self.stages.retain(|pid, _| left.contains(pid));
    }

    pub fn contains(&self, pid: Pid) -> bool {
        self.stages.contains_key(&pid)
    }

    pub fn is_given_up(&self, pid: Pid) -> bool {
        self.stages.get(&pid) == Some(&Stage::GivenUp)
    }

    /// Whether [`Self::check`] may yet have something to say.
    pub fn is_waiting(&self) -> bool {
        self.stages.values().any(|&stage| stage != Stage::GivenUp)
    }

    pub fn has_given_up(&self) -> bool {
        self.stages.values().any(|&stage| stage == Stage::GivenUp)
    }
}

impl Trouble {
    /// What the user is to hear, if anything. `owner` is worded as in "rank 3".
    pub fn describe(self, pid: Pid, owner: Option<String>) -> Option<String> {
        let process = Process::read(pid).ok()?;
        let what = match self {
            Self::IsSlow => {
                let obstacle = obstacle(&process);
                let limit = span(DEATH_WAIT);
                format!("was killed, but {obstacle}; the job waits up to {limit} for it")
            }
            // It was named when it was slow.
            Self::IsStuck => return None,
            Self::Survives => "runs on: it has become another user's, and cannot be killed".into(),
        };
        let name = process.name.escape_debug();
        let of_owner = owner.map_or_else(String::new, |owner| format!(" of {owner}"));
        Some(format!("process {pid} ({name}){of_owner} {what}"))
    }
}

fn obstacle(process: &Process) -> &'static str {
    match process.state {
        'Z' | 't' => "a tracer or a stuck thread holds it",
        'D' => "it is stuck in the kernel, as on a file server that does not answer",
        _ => "it has not gone yet",
    }
}
