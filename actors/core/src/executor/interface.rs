//! What an executor's driver tells it, and is told to do.

use std::time::SystemTime;

use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::{Signal, StartError};
use rlaunch_wire::leftovers::LeftoverNews;
use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::{ExecutorOrder, Task, TaskNeeds, TaskReport};

/// The number of a running batch on its host: the lowest from 0 that was free when it started.
pub type LocalSlot = u32;

/// Something that has happened to an executor. Any but [`Self::Try`] may come at any time.
#[derive(Debug)]
pub enum ExecutorInput {
    /// The host is ready for tasks. None starts before this.
    Prepared,
    Order(ExecutorOrder),
    Retire,
    /// No more tasks can be started here. The executor retires, and ends with this error.
    Failed(StartError),
    /// A signal that is no order to stop.
    Signal(Signal),
    /// Start no more tasks, and signal those that run. Whoever orders it also orders the SIGKILL.
    Stop(Signal),
    /// As [`Self::Stop`], for tasks that have had this signal already.
    BeginGrace(Signal),
    /// Whether the part's output window is full. The driver reads no running task's output meanwhile.
    Throttle(bool),
    Try(LocalSlot, TryEvent),
    Timeout,
}

/// What the driver tells of a try: either [`Self::Short`] alone, or [`Self::Began`] first and
/// [`Self::Ended`] last.
#[derive(Debug)]
pub enum TryEvent {
    /// Nothing was started, for want of something that another batch's end may free. This says what.
    Short(String),
    Began {
        started: SystemTime,
        /// `None` if the program could not be run.
        pid: Option<u32>,
    },
    Output {
        stream: Stream,
        bytes: Vec<u8>,
    },
    Leftovers(LeftoverNews),
    /// The try's result is known, and what it has left is being stopped. It can no longer time out.
    Settled,
    /// One of its processes cannot be killed, and is no longer waited for.
    Survivor,
    /// Nothing of the try runs any more, and all its output has been handed over.
    Ended {
        /// As a shell gives it.
        exit_code: u8,
        consumption: Consumption,
    },
}

/// Something that the driver must do.
#[derive(Debug, PartialEq)]
pub enum ExecutorAction {
    /// Start a try. The first in a slot claims what `needs` asks for, which the next ones use too.
    Start {
        slot: LocalSlot,
        needs: TaskNeeds,
        task: Task,
    },
    /// Free what the slot has claimed. It comes before the report that lets others ask for that.
    Release(LocalSlot),
    /// For the slot's try, as soon as it has a process.
    Signal {
        slot: LocalSlot,
        signal: Signal,
    },
    /// As [`Self::Signal`], and wait for none of the try's leftovers. SIGKILL ends all of it at once.
    Stop {
        slot: LocalSlot,
        signal: Signal,
    },
    /// As [`Self::Stop`], for a try that has had this signal already.
    BeginGrace {
        slot: LocalSlot,
        signal: Signal,
    },
    Report(TaskReport),
    /// For the user.
    Warn(String),
    /// The last action: no task runs, and none will.
    End {
        error: Option<StartError>,
        consumption: Consumption,
    },
}
