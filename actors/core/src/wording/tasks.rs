//! What the head tells someone who runs a task list.

use std::time::Duration;

use rlaunch_wire::tasks::{Resources, TaskNumber};

use super::failures::headline;
use crate::cause::Failure;
use crate::text::{count, memory_size, span};

pub const STARTED: &str = "a task list";
pub const NO_HOST_IS_LEFT: &str =
    "no host is left for the tasks; they wait for one to return, or for `rlaunch ctl add`";

/// `8 CPUs, 1 GPU and 32G of memory`.
pub fn describe_size(size: Resources) -> String {
    let mut kinds = vec![count(size.slots, "CPU")];
    if size.gpus > 0 {
        kinds.push(count(size.gpus, "GPU"));
    }
    if size.memory_bytes > 0 {
        kinds.push(format!("{} of memory", memory_size(size.memory_bytes)));
    }
    let last = kinds.pop().unwrap_or_default();
    if kinds.is_empty() { last } else { format!("{} and {last}", kinds.join(", ")) }
}

/// `most` has the most of each kind that any host has.
pub(super) fn too_large(task: Option<TaskNumber>, size: Resources, most: Resources) -> String {
    let who = task.map_or("a task".into(), |number| format!("task {number}"));
    let lack = if size.slots > most.slots {
        format!(
            "no host has more than {}\n\
             a task takes a slot for each CPU: ask for fewer, list more slots, or use --oversubscribe",
            count(most.slots, "slot")
        )
    } else if size.gpus > most.gpus {
        let lack = match most.gpus {
            0 => "no host has a GPU".into(),
            gpus => format!("no host has more than {}", count(gpus, "GPU")),
        };
        format!("{lack}\nask for fewer; a CUDA_VISIBLE_DEVICES that is set limits each host")
    } else if size.memory_bytes > most.memory_bytes {
        let most = memory_size(most.memory_bytes);
        format!("no host has more than {most}\nask for less, or add a larger host")
    } else {
        "no one host has all of that\nask for less, or add a larger host".into()
    };
    format!("{who} needs {}, but {lack}", describe_size(size))
}

pub fn wait_for_larger_host(size: Resources) -> String {
    format!(
        "no host is left for tasks of {}; they wait for one to return, or for `rlaunch ctl add`",
        describe_size(size)
    )
}

pub fn no_larger_host(size: Resources, limit: Duration) -> String {
    format!(
        "there was no host for tasks of {} within {} (job.restart_timeout)",
        describe_size(size),
        span(limit)
    )
}

/// A note from the host where the executor could not start.
pub fn takes_no_tasks(failure: &Failure) -> String {
    format!("it takes no tasks, since {}", headline(failure))
}

pub fn will_run_again(failure: &Failure) -> String {
    format!("{}; its tasks will run again", headline(failure))
}

/// For `rlaunch ctl stacks`.
pub fn out_of_reach(host: &str) -> String {
    format!("{host}: out of reach, so its tasks are not shown")
}

pub fn set_aside(host: &str, exit_code: u8) -> String {
    format!(
        "{host}: set aside, since {}\n\
         once it is mended, `rlaunch ctl drain` and `rlaunch ctl add` bring it back",
        fail_only_there(exit_code)
    )
}

pub(super) fn fail_only_there(exit_code: u8) -> String {
    format!("tasks fail there at once with exit code {exit_code}, and not elsewhere")
}
