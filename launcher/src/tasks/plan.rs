//! All that can be checked of a task list before any host is started.

use std::sync::Arc;

use rlaunch_wire::job::{JobKind, JobRequest, Program, Stdin};
use rlaunch_wire::policy::{NEVER, OnFailure, Tries};
use rlaunch_wire::tasks::TaskRules;

use super::list::{List, Step};
use super::log::{Entry, TaskLog};
use super::resume::History;
use super::source::Source;
use crate::cli::tasks::TaskOptions;
use crate::failure::Failure;

pub struct TaskList {
    pub(super) list: Arc<List>,
    pub(super) steps: Box<dyn Iterator<Item = Result<Step, Failure>> + Send>,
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
    pub fn plan(options: &TaskOptions, request: &mut JobRequest) -> Result<Self, Failure> {
        let (list, Source { items, total }) =
            List::open(options, &request.launch.programs[0].argv)?;
        let list = Arc::new(list);
        let mut history = History::default();
        let mut remember = |entry: Entry| {
            let command = entry.pattern.unwrap_or(entry.command);
            history.add(&command, entry.task, entry.exit_code == 0);
        };
        let earlier = options.resume.then_some(&mut remember as _);
        let log = options.task_log.as_ref().map(|path| TaskLog::open(path, earlier)).transpose()?;
        let is_resumed = !history.is_empty();
        let steps = {
            let list = list.clone();
            (1..).zip(items).map(move |(position, item)| list.step(&item?, position, &mut history))
        };
        if !options.tasks.is_empty() {
            prepare_shell(options, request);
        }
        let launch = &mut request.launch;
        (launch.stdin, launch.terminal) = (Stdin::None, None);
        let timeout = options.task_timeout.filter(|&timeout| timeout != NEVER);
        let rules = TaskRules {
            timeout,
            grace: launch.kill_grace,
            linger: launch.linger,
            merges_stderr: launch.merge_stderr,
        };
        let template = options.ranks_per_task.map(|ranks| {
            request.layout.demands[0].ranks = Some(ranks);
            template(request, rules)
        });
        request.launch.kind = if template.is_some() { JobKind::Ensemble } else { JobKind::Tasks };
        (request.launch.merge_stderr, request.recovery.on_failure) =
            (false, OnFailure::RestartRank);
        Ok(Self {
            steps: Box::new(steps),
            list,
            total,
            log,
            is_resumed,
            fetches: request.launch.needs.fetches(),
            rules,
            retries: options.retries,
            keeps_order: options.keep_order,
            template,
        })
    }
}

fn prepare_shell(options: &TaskOptions, request: &mut JobRequest) {
    let Program { argv, env, fallbacks, .. } = &mut request.launch.programs[0];
    if options.shell.is_none() && argv.len() == 1 {
        *fallbacks = vec!["/bin/bash".into(), "/bin/sh".into()];
    }
    // A bash that is the outermost shell and sees sshd's variables reads ~/.bashrc, even under -c.
    let level = request.launch.env.iter().find(|(name, _)| name == "SHLVL");
    let level = level.and_then(|(_, level)| level.to_str()?.parse::<u32>().ok());
    if level.unwrap_or(0) == 0 {
        env.insert(0, ("SHLVL".into(), "1".into()));
    }
}

/// Only a lost or drained host restarts it, since a failure is the list's to count.
fn template(list: &JobRequest, rules: TaskRules) -> JobRequest {
    let mut job = JobRequest { timeout: rules.timeout, name: None, ..list.clone() };
    (job.recovery.on_failure, job.recovery.max_restarts) =
        (OnFailure::RestartJob, Tries::Limited(0));
    (job.launch.kind, job.transcript) = (JobKind::Task, Default::default());
    job
}
