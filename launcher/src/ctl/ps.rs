//! `rlaunch ctl ps`.

use std::collections::BTreeMap;
use std::time::Duration;

use rlaunch_core::text::{rough_span, size};
use rlaunch_wire::client::{Reply, Request};
use rlaunch_wire::inspection::Vitals;
use rlaunch_wire::pmix::ProcessEntry;
use rlaunch_wire::survey::{Question, SurveyAnswer};
use rlaunch_wire::tasks::{TaskNumber, TaskStatus};
use rlaunch_wire::{JobId, Rank};
use serde_json::Value;

use super::list_line::ListLine;
use super::tasks::command_of;
use super::{job_choice, json, table};
use crate::connection::HeadConnection;
use crate::failure::{Failure, say};
use crate::queries::survey;

/// By job, and by rank or task.
type ByNumber<T> = BTreeMap<(JobId, Rank), T>;

/// What a host has said of one of its ranks or tasks.
struct Measured {
    host: String,
    vitals: Vitals,
}

/// A rank, or a task that is no job of its own.
pub(super) struct ProcessRow<'a> {
    pub job: JobId,
    pub task: Option<TaskNumber>,
    pub rank: Option<&'a ProcessEntry>,
    pub host: &'a str,
    pub pid: Option<u32>,
    /// `None` if its host has not answered.
    pub vitals: Option<&'a Vitals>,
    /// A rank's program, or a task's command. `None` if its list has not answered.
    pub program: Option<String>,
}

pub(super) fn processes(
    dvm: Option<&str>,
    job: Option<JobId>,
    as_json: bool,
) -> Result<String, Failure> {
    let lists = job_choice::running_lists(dvm, job)?;
    let tasks = ask_lists(dvm, &lists);
    let task_of_job =
        BTreeMap::from_iter(tasks.values().filter_map(|task| Some((task.job?, task))));

    // An ensemble's ranks are those of other jobs.
    let asked = job.filter(|_| task_of_job.is_empty());
    let mut ranks = list_ranks(dvm, asked)?;
    ranks.retain(|(id, _), _| job.is_none_or(|job| job == *id) || task_of_job.contains_key(id));
    let has_any = !ranks.is_empty() || !lists.is_empty();
    let measured = if has_any { survey_vitals(dvm, asked) } else { BTreeMap::new() };

    let mut rows = BTreeMap::new();
    for (key, rank) in &ranks {
        let task = task_of_job.get(&rank.world.job);
        let program = rank.program.replace(char::is_control, " ");
        let row = ProcessRow {
            job: rank.world.job,
            task: task.map(|task| task.number),
            rank: Some(rank),
            host: &rank.host,
            pid: rank.pid,
            vitals: measured.get(key).map(|measured| &measured.vitals),
            program: Some(task.map_or(program, |task| command_of(task))),
        };
        rows.insert(*key, row);
    }
    // A task is shown if either its list or its host knows of it.
    for (&key, task) in tasks.iter().filter(|(_, task)| task.job.is_none()) {
        rows.insert(key, ProcessRow::of_task(key, &task.host, None, Some(task)));
    }
    for (&key, Measured { host, vitals }) in &measured {
        if lists.contains(&vitals.job) {
            rows.insert(key, ProcessRow::of_task(key, host, Some(vitals), tasks.get(&key)));
        }
    }

    let rows = Vec::from_iter(rows.into_values());
    if as_json {
        return Ok(format!("{}\n", Value::from_iter(rows.iter().map(json::process))));
    }
    Ok(render(&rows, !lists.is_empty()))
}

impl<'a> ProcessRow<'a> {
    fn of_task(
        (job, task): (JobId, TaskNumber),
        host: &'a str,
        vitals: Option<&'a Vitals>,
        status: Option<&TaskStatus>,
    ) -> Self {
        let pid = vitals.map(|vitals| vitals.pid);
        let program = status.map(command_of);
        Self { job, task: Some(task), rank: None, host, pid, vitals, program }
    }
}

/// The hosts can tell of a list's tasks even if the list itself does not answer.
fn ask_lists(dvm: Option<&str>, lists: &[JobId]) -> ByNumber<TaskStatus> {
    let mut all = BTreeMap::new();
    for &list in lists {
        match ListLine::new(dvm, list).running_tasks() {
            Ok(tasks) => all.extend(tasks.into_iter().map(|task| ((list, task.number), task))),
            Err(failure) => say(&failure.into_message()),
        }
    }
    all
}

/// Keying by job and rank also drops what a new head repeats.
fn list_ranks(dvm: Option<&str>, job: Option<JobId>) -> Result<ByNumber<ProcessEntry>, Failure> {
    let mut processes = BTreeMap::new();
    HeadConnection::open(dvm, &Request::Processes(job))?.finish(|reply| {
        if let Reply::Processes(page) = reply {
            for process in page {
                processes.insert((process.world.job, process.rank), process);
            }
        }
        Ok(())
    })?;
    Ok(processes)
}

/// A DVM that is ending answers no survey, and its ranks are listed all the same.
fn survey_vitals(dvm: Option<&str>, job: Option<JobId>) -> ByNumber<Measured> {
    let mut all = BTreeMap::new();
    for (host, answer) in survey(dvm, Question::Vitals(job)).unwrap_or_default() {
        let SurveyAnswer::Vitals(of_host) = answer else { continue };
        for vitals in of_host {
            all.insert((vitals.job, vitals.rank), Measured { host: host.clone(), vitals });
        }
    }
    all
}

/// The columns TASK and RANK are there only if they can have anything.
fn render(rows: &[ProcessRow], has_tasks: bool) -> String {
    let has_ranks = !has_tasks || rows.iter().any(|row| row.rank.is_some());
    let last = if has_tasks { "COMMAND" } else { "PROGRAM" };
    let header = ["JOB", "TASK", "RANK", "HOST", "PID", "STATE", "CPU", "MEMORY", "SILENT", last];
    let is_shown = |column: &str| match column {
        "TASK" => has_tasks,
        "RANK" => has_ranks,
        _ => true,
    };
    table::render_some(header, is_shown, rows.iter().map(cells))
}

fn cells(row: &ProcessRow) -> [String; 10] {
    let number = |number: Option<u32>| number.map_or("-".into(), |number| number.to_string());
    let cell = |show: fn(&Vitals) -> String| row.vitals.map_or("-".into(), show);
    [
        row.job.to_string(),
        number(row.task),
        number(row.rank.map(|process| process.rank)),
        row.host.to_owned(),
        number(row.pid),
        cell(|vitals| vitals.state.clone()),
        cell(|vitals| rough_span(vitals.cpu_time)),
        cell(|vitals| size(vitals.rss_bytes).replace(' ', "")),
        cell(|vitals| rough_span(Duration::from_secs(vitals.since_output.as_secs()))),
        row.program.clone().unwrap_or("-".into()),
    ]
}
