//! `--dry-run` on a list: shows the tasks that would run, and starts and writes nothing.

use std::io::Write;
use std::sync::Arc;

use rlaunch_core::farm::ListedTask;
use rlaunch_wire::job::JobRequest;
use serde_json::json;

use super::list::{List, Step, Steps};
use super::log;
use super::plan::open_list;
use super::resume::History;
use crate::failure::Failure;
use crate::plan::TaskDefaults;
use crate::settings::Options;

/// Any slot would do, and a list that runs at all has this one.
const JOB_SLOT: u32 = 1;

pub struct DryRun {
    list: Arc<List>,
    steps: Steps,
    is_piped: bool,
}

impl DryRun {
    /// Refuses the lists and logs that a real run would.
    pub fn new(
        options: &Options,
        defaults: TaskDefaults,
        request: &JobRequest,
    ) -> Result<Self, Failure> {
        let checked = open_list(&options.tasks, defaults, request)?;
        let mut history = History::default();
        if let Some(path) = &options.tasks.task_log {
            let mut remember = |entry| history.add_entry(entry);
            log::look_at(path, options.tasks.resume.then_some(&mut remember))?;
        }

        let list = checked.list.clone();
        let is_piped = checked.total.is_none();
        let (steps, _) = checked.into_steps(history)?;
        Ok(Self { list, steps, is_piped })
    }

    /// Each as a shell would take it, with its bytes as they are.
    pub fn write_commands(self, out: &mut impl Write) -> Result<(), Failure> {
        for step in self.steps {
            let Step::Run { task, .. } = step? else { continue };
            out.write_all(&self.list.shell_text(&task.in_job_slot(JOB_SLOT).arguments))?;
            out.write_all(b"\n")?;
            if self.is_piped {
                out.flush()?;
            }
        }
        Ok(())
    }

    /// A JSON array, task by task, since a long list would not fit in memory as one value.
    pub fn write_json(self, out: &mut impl Write) -> Result<(), Failure> {
        write!(out, "[")?;
        let mut separator = "";
        let mut barriers_above = 0;
        for step in self.steps {
            match step? {
                Step::Skip => {}
                Step::Barrier => barriers_above += 1,
                Step::Run { task, .. } => {
                    write!(out, "{separator}{}", describe(&self.list, &task, barriers_above))?;
                    separator = ",";
                }
            }
        }
        Ok(write!(out, "]")?)
    }
}

fn describe(list: &List, task: &ListedTask, barriers_above: u64) -> serde_json::Value {
    let size = task.needs.size;
    json!({
        "task": task.number,
        "command": list.command(&task.in_job_slot(JOB_SLOT).arguments),
        "cpus": size.slots,
        "gpus": size.gpus,
        "memory_bytes": size.memory_bytes,
        "timeout_seconds": task.needs.timeout.map(|timeout| timeout.as_secs_f64()),
        "barriers_above": barriers_above,
    })
}
