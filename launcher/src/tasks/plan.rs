//! All that can be checked of a task list before any host is started.

use rlaunch_wire::job::{JobKind, JobRequest, Stdin};
use rlaunch_wire::policy::{NEVER, OnFailure, Tries};
use rlaunch_wire::tasks::{Task, TaskRules};

use super::list::{List, Tasks};
use super::log::TaskLog;
use super::resume::Successes;
use crate::cli::tasks::TaskOptions;
use crate::failure::Failure;

pub struct TaskList {
    pub(super) list: List,
    /// `None` stands for a task that has succeeded before.
    pub(super) tasks: Box<dyn Iterator<Item = Result<Option<Task>, Failure>> + Send>,
    pub(super) total: Option<u64>,
    pub(super) log: Option<TaskLog>,
    pub(super) rules: TaskRules,
    pub(super) retries: u32,
    pub(super) keeps_order: bool,
    /// For an ensemble: each task's job, but for its arguments.
    pub(super) template: Option<JobRequest>,
}

impl TaskList {
    /// Makes `request` the list's job.
    pub fn plan(options: &TaskOptions, request: &mut JobRequest) -> Result<Self, Failure> {
        let argv = request.launch.programs[0].argv.clone();
        let list = match (&options.tasks, &options.each, options.array) {
            (_, _, Some(numbers)) => List::Numbers(numbers, argv),
            (_, Some(path), _) => List::Values(path.clone(), argv),
            (path, ..) => List::Commands(path.clone().unwrap_or_default()),
        };
        let (mut tasks, mut successes) = (list.tasks()?, Successes::default());
        let mut note_success = |entry: super::log::Entry| {
            if entry.exit_code == 0 {
                successes.add(&entry.command, entry.task);
            }
        };
        let earlier = options.resume.then_some(&mut note_success as _);
        let log = options.task_log.as_ref().map(|path| TaskLog::open(path, earlier)).transpose()?;
        successes.seal();
        let mut total = None;
        if list.can_be_read_twice() {
            total =
                Some(survey(&list, std::mem::replace(&mut tasks, list.tasks()?), &mut successes)?);
        }
        let (reserved, commands) = (successes.take_reserved(), list.clone());
        let mut has_succeeded = move |task: &Task| {
            reserved.binary_search(&task.number).is_ok()
                || (!successes.is_empty() && successes.take(&commands.command(task)))
        };
        let launch = &mut request.launch;
        (launch.stdin, launch.terminal) = (Stdin::None, None);
        let timeout = options.task_timeout.filter(|&timeout| timeout != NEVER);
        let rules =
            TaskRules { timeout, grace: launch.kill_grace, merges_stderr: launch.merge_stderr };
        let template = options.ranks_per_task.map(|ranks| {
            request.layout.demands[0].ranks = Some(ranks);
            template(request, rules)
        });
        request.launch.kind = if template.is_some() { JobKind::Ensemble } else { JobKind::Tasks };
        (request.launch.merge_stderr, request.recovery.on_failure) =
            (false, OnFailure::RestartRank);
        Ok(Self {
            tasks: Box::new(
                tasks.map(move |task| task.map(|it| (!has_succeeded(&it)).then_some(it))),
            ),
            list,
            total,
            log,
            rules,
            retries: options.retries,
            keeps_order: options.keep_order,
            template,
        })
    }
}

/// Counts the tasks, so a bad line is found before any has run.
fn survey(list: &List, tasks: Tasks, successes: &mut Successes) -> Result<u64, Failure> {
    if let (List::Numbers(numbers, _), true) = (list, successes.is_empty()) {
        return Ok(numbers.count());
    }
    tasks.into_iter().try_fold(0, |count, task| {
        let task = task?;
        if !successes.is_empty() {
            successes.reserve(&list.command(&task), task.number);
        }
        Ok(count + 1)
    })
}

/// Only a lost or drained host restarts it, since a failure is the list's to count.
fn template(list: &JobRequest, rules: TaskRules) -> JobRequest {
    let mut job = JobRequest { timeout: rules.timeout, name: None, ..list.clone() };
    (job.recovery.on_failure, job.recovery.max_restarts) =
        (OnFailure::RestartJob, Tries::Limited(0));
    (job.launch.kind, job.transcript) = (JobKind::Task, Default::default());
    job
}
