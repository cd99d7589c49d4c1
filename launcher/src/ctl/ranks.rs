//! `rlaunch ctl ps` and `rlaunch ctl stacks`.

use std::collections::BTreeMap;
use std::time::Duration;

use rlaunch_core::stacks::{self, StackFolder, TOOL_TIME};
use rlaunch_core::text::{rough_span, size};
use rlaunch_wire::JobId;
use rlaunch_wire::client::{Reply, Request};
use rlaunch_wire::inspection::Vitals;
use rlaunch_wire::pmix::ProcessEntry;
use rlaunch_wire::survey::{Question, SurveyAnswer};
use serde_json::Value;

use super::{json, table};
use crate::connection::HeadConnection;
use crate::failure::{Failure, say};
use crate::queries::survey;

pub(super) fn processes(
    dvm: Option<&str>,
    job: Option<JobId>,
    as_json: bool,
) -> Result<String, Failure> {
    // By job and rank, which also drops what a new head repeats.
    let (mut all, mut vitals) = (BTreeMap::new(), BTreeMap::new());
    HeadConnection::open(dvm, &Request::Processes(job))?.finish(|reply| {
        if let Reply::Processes(some) = reply {
            all.extend(
                some.into_iter().map(|process| ((process.world.job, process.rank), process)),
            );
        }
        Ok(())
    })?;
    // A DVM that is ending answers no survey, and its ranks are listed all the same.
    let answers = (!all.is_empty()).then(|| survey(dvm, Question::Vitals(job)).ok()).flatten();
    for answer in answers.unwrap_or_default().into_values() {
        if let SurveyAnswer::Vitals(some) = answer {
            vitals.extend(some.into_iter().map(|vitals| ((vitals.job, vitals.rank), vitals)));
        }
    }
    let rows = all.iter().map(|(key, process)| (process, vitals.get(key)));
    let header = ["JOB", "RANK", "HOST", "PID", "STATE", "CPU", "MEMORY", "SILENT", "PROGRAM"];
    Ok(match as_json {
        true => format!(
            "{}\n",
            Value::from_iter(rows.map(|(process, vitals)| json::process(process, vitals)))
        ),
        false => table::render(header, rows.map(|(process, vitals)| row(process, vitals))),
    })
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
    for (host, answer) in survey(dvm, Question::Stacks(job, TOOL_TIME))? {
        if let SurveyAnswer::Stacks(stacks) = answer {
            folder.merge(&host, stacks);
        }
    }
    let stacks = folder.finish();
    if as_json {
        stacks.advice.iter().for_each(|advice| say(advice));
        return Ok(format!("{}\n", json::stacks(&stacks.groups)));
    }
    Ok(format!("{}\n", stacks::render(&stacks)))
}
