//! `rlaunch ctl ps` and `rlaunch ctl stacks`.

use std::collections::BTreeMap;
use std::time::Duration;

use rlaunch_core::stacks::{self, StackFolder, TOOL_TIME};
use rlaunch_core::text::{rough_span, size};
use rlaunch_wire::client::{Reply, Request};
use rlaunch_wire::inspection::Vitals;
use rlaunch_wire::pmix::ProcessEntry;
use rlaunch_wire::survey::{Question, SurveyAnswer};
use rlaunch_wire::{JobId, Rank};
use serde_json::Value;

use super::{json, table};
use crate::connection::HeadConnection;
use crate::failure::{Failure, say};
use crate::queries::survey;

type ByRank<T> = BTreeMap<(JobId, Rank), T>;

pub(super) fn processes(
    dvm: Option<&str>,
    job: Option<JobId>,
    as_json: bool,
) -> Result<String, Failure> {
    let processes = list_processes(dvm, job)?;
    let vitals = if processes.is_empty() { BTreeMap::new() } else { survey_vitals(dvm, job) };
    let rows = processes.iter().map(|(key, process)| (process, vitals.get(key)));
    if as_json {
        let objects = rows.map(|(process, vitals)| json::process(process, vitals));
        return Ok(format!("{}\n", Value::from_iter(objects)));
    }
    let header = ["JOB", "RANK", "HOST", "PID", "STATE", "CPU", "MEMORY", "SILENT", "PROGRAM"];
    Ok(table::render(header, rows.map(|(process, vitals)| row(process, vitals))))
}

/// Keying by job and rank also drops what a new head repeats.
fn list_processes(dvm: Option<&str>, job: Option<JobId>) -> Result<ByRank<ProcessEntry>, Failure> {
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
fn survey_vitals(dvm: Option<&str>, job: Option<JobId>) -> ByRank<Vitals> {
    let answers = survey(dvm, Question::Vitals(job)).unwrap_or_default();
    let mut all = BTreeMap::new();
    for answer in answers.into_values() {
        let SurveyAnswer::Vitals(of_host) = answer else { continue };
        for vitals in of_host {
            all.insert((vitals.job, vitals.rank), vitals);
        }
    }
    all
}

fn row(process: &ProcessEntry, vitals: Option<&Vitals>) -> [String; 9] {
    let cell = |show: fn(&Vitals) -> String| vitals.map_or("-".into(), show);
    [
        process.world.job.to_string(),
        process.rank.to_string(),
        process.host.clone(),
        process.pid.map_or("-".into(), |pid| pid.to_string()),
        cell(|vitals| vitals.state.clone()),
        cell(|vitals| rough_span(vitals.cpu_time)),
        cell(|vitals| size(vitals.rss_bytes).replace(' ', "")),
        cell(|vitals| rough_span(Duration::from_secs(vitals.since_output.as_secs()))),
        process.program.replace(char::is_control, " "),
    ]
}

pub(super) fn stacks(dvm: Option<&str>, job: JobId, as_json: bool) -> Result<String, Failure> {
    let mut folder = StackFolder::default();
    for (host, answer) in survey(dvm, Question::Stacks { job, time_limit: TOOL_TIME })? {
        if let SurveyAnswer::Stacks(stacks) = answer {
            folder.merge(&host, stacks);
        }
    }
    let stacks = folder.finish();
    if as_json {
        for advice in &stacks.advice {
            say(advice);
        }
        return Ok(format!("{}\n", json::stacks(&stacks.groups)));
    }
    Ok(format!("{}\n", stacks::render(&stacks)))
}
