//! All that can be checked of a task list before any host is started.

use std::sync::Arc;

use rlaunch_wire::job::{JobKind, JobRequest, Launch, Purpose, Stdin, TaskMode};
use rlaunch_wire::policy::{NEVER, OnFailure, Tries};
use rlaunch_wire::tasks::{Resources, TaskNeeds, TaskRules};
use rlaunch_wire::transcript::Transcript;

use super::list::{CheckedList, List, Steps};
use super::log::TaskLog;
use super::reading::NeedsRules;
use super::resume::History;
use crate::failure::Failure;
use crate::settings::{Options, TaskOptions};

/// A list that has been checked, and is ready to run.
pub struct TaskList {
    pub(super) list: Arc<List>,
    pub(super) steps: Steps,
    /// `None` for a list that is read as it comes.
    pub(super) total: Option<u64>,
    pub(super) log: Option<TaskLog>,
    /// Whether the log has any task of an earlier run.
    pub(super) is_resumed: bool,
    pub(super) fetches: bool,
    pub(super) rules: TaskRules,
    pub(super) retries: u32,
    pub(super) keeps_order: bool,
    /// For an ensemble: each task's job, but for its arguments.
    pub(super) template: Option<JobRequest>,
}

impl TaskList {
    /// Makes `request` the list's job.
    pub fn plan(options: &Options, request: &mut JobRequest) -> Result<Self, Failure> {
        let checked = open_list(options, request)?;
        let options = &options.tasks;
        let mut history = History::default();
        let log = open_log(options, &mut history)?;
        let is_resumed = !history.is_empty();
        let list = checked.list.clone();
        let total = checked.total;
        let (steps, _) = checked.into_steps(history)?;

        let launch = &mut request.launch;
        if !options.tasks.is_empty() {
            prepare_shell(options, launch);
        }
        launch.stdin = Stdin::None;
        launch.terminal = None;
        let rules = TaskRules {
            timeout: options.task_timeout.filter(|&timeout| timeout != NEVER),
            grace: launch.kill_grace,
            linger: launch.linger,
            merges_stderr: launch.merge_stderr,
        };

        let mut template = None;
        if let Some(ranks) = options.ranks_per_task {
            request.layout.demands[0].ranks = Some(ranks);
            template = Some(job_of_a_task(request, rules));
            request.launch.kind = JobKind::Tasks(TaskMode::Jobs);
        } else {
            request.launch.kind = JobKind::Tasks(TaskMode::Runners);
        }
        // That option is for the tasks. A runner's own messages stay on stderr.
        request.launch.merge_stderr = false;
        Ok(Self {
            is_resumed,
            steps,
            list,
            total,
            log,
            fetches: request.launch.needs.fetches(),
            rules,
            retries: options.retries,
            keeps_order: options.keep_order,
            template,
        })
    }
}

pub(super) fn open_list(options: &Options, request: &JobRequest) -> Result<CheckedList, Failure> {
    let is_ensemble = options.tasks.ranks_per_task.is_some();
    let size = Resources {
        slots: options.preparation.cpus_per_rank.unwrap_or(1),
        gpus: options.preparation.gpus_per_rank.unwrap_or(0),
        memory_bytes: options.tasks.mem_per_task.unwrap_or(0),
    };
    let timeout = options.tasks.task_timeout.filter(|&timeout| timeout != NEVER);
    let defaults = TaskNeeds { size, timeout, prefers_own_cores: false };
    let rules = NeedsRules { defaults, may_bind: false, is_ensemble };
    CheckedList::open(&options.tasks, &request.launch.programs[0].argv, rules)
}

/// Under `--resume`, this fills `history` from the log.
fn open_log(options: &TaskOptions, history: &mut History) -> Result<Option<TaskLog>, Failure> {
    let Some(path) = &options.task_log else { return Ok(None) };
    if !options.resume {
        return TaskLog::open(path, None).map(Some);
    }
    TaskLog::open(path, Some(&mut |entry| history.add_entry(entry))).map(Some)
}

fn prepare_shell(options: &TaskOptions, launch: &mut Launch) {
    let shell = &mut launch.programs[0];
    if options.shell.is_none() && shell.argv.len() == 1 {
        shell.fallbacks = vec!["/bin/bash".into(), "/bin/sh".into()];
    }

    // A bash that is the outermost shell and sees sshd's variables reads ~/.bashrc, even under -c.
    let variable = launch.env.iter().find(|(name, _)| name == "SHLVL");
    let level = variable.and_then(|(_, level)| level.to_str()?.parse::<u32>().ok());
    if level.unwrap_or(0) == 0 {
        shell.env.insert(0, ("SHLVL".into(), "1".into()));
    }
}

/// Only a lost or drained host restarts such a job, since a failure is the list's to count.
fn job_of_a_task(list: &JobRequest, rules: TaskRules) -> JobRequest {
    let mut job = list.clone();
    job.name = None;
    job.timeout = rules.timeout;
    job.transcript = Transcript::default();
    job.launch.kind = JobKind::Ranks(Purpose::Task);
    job.recovery.on_failure = OnFailure::RestartJob;
    job.recovery.max_restarts = Tries::Limited(0);
    job
}
