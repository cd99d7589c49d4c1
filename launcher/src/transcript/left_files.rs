//! Says where results stay on the hosts.

use rlaunch_wire::client::JobStatus;
use rlaunch_wire::results::{FileSample, LeftFiles};

use crate::failure::say;

/// Says where results stay at a job's end, and not again if the head tells of that end more than once.
#[derive(Default)]
pub struct Announcer {
    said: Option<String>,
}

impl Announcer {
    pub fn hear(&mut self, status: &JobStatus) {
        if status.exit_code.is_some()
            && let Some(message) = render(status)
            && self.said.as_ref() != Some(&message)
        {
            say(&message);
            self.said = Some(message);
        }
    }
}

/// The message. `None` if nothing stays.
pub fn render(status: &JobStatus) -> Option<String> {
    if status.left_files.is_empty() {
        return None;
    }
    // A list succeeds only with all the files that it was to fetch.
    let is_whole_list = status.tasks.is_some() && status.exit_code == Some(0);
    let are_all_lost = status.left_files.iter().all(|left| left.files.is_none());
    let mut message = if is_whole_list && are_all_lost {
        "a host that was lost may still have its folder, with files that you did not ask for"
            .to_owned()
    } else {
        "whatever the job wrote that was not fetched stays in".to_owned()
    };
    for LeftFiles { host, directory, files } in &status.left_files {
        message += &format!("\n{host}:{}", directory.display());
        match files {
            Some(FileSample { first, others: 0 }) => message += &format!(" ({})", first.display()),
            Some(FileSample { first, others }) => {
                message += &format!(" ({} and {others} more)", first.display());
            }
            None => {}
        }
    }
    Some(message)
}
