//! `rlaunch ctl stacks`.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_core::stacks::{self, StackFolder, TOOL_TIME};
use rlaunch_wire::JobId;
use rlaunch_wire::inspection::Stacks;
use rlaunch_wire::survey::{Question, SurveyAnswer};
use rlaunch_wire::tasks::TaskStatus;
use serde_json::Value;

use super::list_line::ListLine;
use super::tasks::command_of;
use super::{job_choice, json};
use crate::failure::{Failure, say};
use crate::queries::survey;

pub(super) fn stacks(dvm: Option<&str>, job: JobId, as_json: bool) -> Result<String, Failure> {
    if job_choice::running_lists(dvm, Some(job))?.is_empty() {
        let stacks = take(dvm, job)?;
        if as_json {
            return Ok(render_json(json::stacks(&stacks.groups), &stacks.advice));
        }
        return Ok(format!("{}\n", stacks::render(&stacks)));
    }

    // The hosts can take the stacks of a list that does not answer.
    let tasks = ListLine::new(dvm, job).running_tasks().unwrap_or_else(|failure| {
        say(&failure.into_message());
        Vec::new()
    });
    if tasks.iter().any(|task| task.job.is_some()) {
        return of_ensemble(dvm, &tasks, as_json);
    }
    let stacks = take(dvm, job)?;
    if as_json {
        let groups = stacks.groups.iter().map(json::group_of_tasks).collect();
        return Ok(render_json(groups, &stacks.advice));
    }
    let commands = BTreeMap::from_iter(tasks.iter().map(|task| (task.number, command_of(task))));
    Ok(format!("{}\n", stacks::render_tasks(&stacks, &commands)))
}

/// Each task's ranks wait only for each other, so each task has a report of its own.
fn of_ensemble(dvm: Option<&str>, tasks: &[TaskStatus], as_json: bool) -> Result<String, Failure> {
    let mut reports = Vec::new();
    let mut groups = Vec::new();
    let mut advice = BTreeSet::new();
    for task in tasks {
        let Some(job) = task.job else { continue };
        let mut stacks = match take(dvm, job) {
            Ok(stacks) => stacks,
            // It may have ended while an earlier task's stacks were taken.
            Err(failure) => {
                advice.insert(format!("task {}: {}", task.number, failure.into_message()));
                continue;
            }
        };
        advice.append(&mut stacks.advice);
        groups.extend(stacks.groups.iter().map(|group| json::group_in_task(task.number, group)));
        let heading = format!("== task {} (job {job}): {} ==", task.number, command_of(task));
        reports.push(format!("{heading}\n{}\n", stacks::render(&stacks)));
    }
    if as_json {
        return Ok(render_json(groups.into(), &advice));
    }
    reports.extend(advice.iter().map(|advice| format!("{advice}\n")));
    Ok(reports.concat())
}

fn take(dvm: Option<&str>, job: JobId) -> Result<Stacks, Failure> {
    let mut folder = StackFolder::default();
    for (host, answer) in survey(dvm, Question::Stacks { job, time_limit: TOOL_TIME })? {
        if let SurveyAnswer::Stacks(stacks) = answer {
            folder.merge(&host, stacks);
        }
    }
    Ok(folder.finish())
}

/// The advice goes to stderr.
fn render_json(groups: Value, advice: &BTreeSet<String>) -> String {
    for advice in advice {
        say(advice);
    }
    format!("{groups}\n")
}
