//! All that can be checked of a task list before any host is started.

use std::sync::Arc;

use rlaunch_actors::daemon::environment::THREADS;
use rlaunch_core::farm::FarmRules;
use rlaunch_os::describe;
use rlaunch_wire::job::{JobKind, JobRequest, Purpose};
use rlaunch_wire::needs::When;
use rlaunch_wire::policy::{OnFailure, Tries};
use rlaunch_wire::tasks::SizedTask;
use rlaunch_wire::transcript::Transcript;

use super::fetching::{Fetching, LogFacts};
use super::list::{CheckedList, List, Steps};
use super::log::TaskLog;
use super::reading::NeedsRules;
use super::resume::History;
use crate::failure::Failure;
use crate::plan::TaskDefaults;
use crate::settings::TaskOptions;
use crate::transcript::task_index::IndexWriter;

/// A list that has been checked, and is ready to run.
pub struct TaskList {
    pub(super) list: Arc<List>,
    pub(super) steps: Steps,
    /// `None` for a list that is read as it comes.
    pub(super) total: Option<u64>,
    pub(super) log: Option<TaskLog>,
    /// Whether the log has any task of an earlier run.
    pub(super) is_resumed: bool,
    /// The sizes that no other contains, among the tasks that are known to run.
    pub largest: Vec<SizedTask>,
    pub(super) fetching: Option<Fetching>,
    pub(super) rules: FarmRules,
    pub(super) keeps_order: bool,
    /// Its tasks start in folders of preloaded files, which no two hosts or runs share.
    pub(super) runs_in_folders: bool,
    /// For an ensemble: each task's job, but for its arguments.
    pub(super) template: Option<JobRequest>,
    /// For a detached list.
    pub(super) index: Option<IndexWriter>,
}

impl TaskList {
    pub fn plan(
        options: &TaskOptions,
        defaults: TaskDefaults,
        request: &JobRequest,
    ) -> Result<Self, Failure> {
        let mut checked = open_list(options, defaults, request)?;
        if request.detached {
            checked = checked.read_to_end()?;
        }
        let mut history = History::default();
        let log = open_log(options, &mut history)?;
        let is_resumed = !history.is_empty();
        let fetching = open_fetching(request, log.as_ref(), &history)?;
        let list = checked.list.clone();
        let total = checked.total;
        let (steps, largest) = checked.into_steps(history)?;

        let launch = &request.launch;
        let has_executors = launch.kind.has_executors();
        let rules = FarmRules {
            retries: options.retries,
            halt_after: options.halt_after,
            at_once: request.layout.demands[0].ranks.filter(|_| has_executors),
            awaits_files: launch.needs.fetches(),
        };
        let template = (!has_executors).then(|| job_of_a_task(request));
        Ok(Self {
            is_resumed,
            largest,
            steps,
            list,
            total,
            log,
            fetching,
            rules,
            keeps_order: options.keep_order,
            runs_in_folders: launch.programs[0].folder.as_directory == When::Always,
            template,
            index: None,
        })
    }

    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    /// Has each task's start and end noted there.
    pub fn keep_index(&mut self, index: IndexWriter) {
        self.index = Some(index);
    }
}

pub(super) fn open_list(
    options: &TaskOptions,
    defaults: TaskDefaults,
    request: &JobRequest,
) -> Result<CheckedList, Failure> {
    let is_ensemble = options.ranks_per_task.is_some();
    let rules = NeedsRules { defaults: defaults.needs, may_bind: defaults.may_bind, is_ensemble };
    CheckedList::open(options, &request.launch.programs[0].argv, rules)
}

/// Under `--resume`, this fills `history` from the log.
fn open_log(options: &TaskOptions, history: &mut History) -> Result<Option<TaskLog>, Failure> {
    let Some(path) = &options.task_log else { return Ok(None) };
    if !options.resume {
        return TaskLog::open(path, None).map(Some);
    }
    TaskLog::open(path, Some(&mut |entry| history.add_entry(entry))).map(Some)
}

fn open_fetching(
    request: &JobRequest,
    log: Option<&TaskLog>,
    history: &History,
) -> Result<Option<Fetching>, Failure> {
    let Some(root) = &request.transcript.fetch_dir else { return Ok(None) };
    let has_succeeded = |task| history.has_succeeded(task);
    let log = log.map(|log| LogFacts {
        path: &log.path,
        is_continued: log.is_continued,
        has_successes: history.has_successes(),
        has_succeeded: &has_succeeded,
    });
    let opened = Fetching::open(root.into(), request.launch.needs.fetch.clone(), log);
    opened.map(Some).map_err(|error| Failure::usage(format!("--fetch-dir: {}", describe(&error))))
}

/// Only a lost or drained host restarts such a job, since a failure is the list's to count.
fn job_of_a_task(list: &JobRequest) -> JobRequest {
    let mut job = list.clone();
    job.name = None;
    job.detached = false;
    job.commands_file = None;
    job.transcript =
        Transcript { fetch_dir: list.transcript.fetch_dir.clone(), ..Transcript::default() };
    job.launch.kind = JobKind::Ranks(Purpose::Task);
    job.recovery.on_failure = OnFailure::RestartJob;
    job.recovery.max_restarts = Tries::Limited(0);

    let mut variables = job.launch.env.iter().chain(&job.launch.programs[0].env);
    if !variables.any(|(name, _)| name == THREADS) {
        let cpus = job.layout.binding.map_or(1, |binding| binding.cpus_per_rank);
        job.launch.programs[0].env.push((THREADS.into(), cpus.to_string().into()));
    }
    job
}
