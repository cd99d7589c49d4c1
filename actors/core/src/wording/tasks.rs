//! What the head tells someone who runs a task list.

use super::failures::headline;
use crate::cause::Failure;

pub const STARTED: &str = "a task list";
pub const NO_HOST_IS_LEFT: &str =
    "no host is left for the tasks; they wait for one to return, or for `rlaunch ctl add`";

/// A note from the host where the runners could not start.
pub fn takes_no_tasks(failure: &Failure) -> String {
    format!("it takes no tasks, since {}", headline(failure))
}

pub fn will_run_again(failure: &Failure) -> String {
    format!("{}; its tasks will run again", headline(failure))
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
