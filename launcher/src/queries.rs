//! Questions to a DVM that several commands ask.

use std::collections::BTreeMap;

use rlaunch_wire::client::{Reply, Request, Status};
use rlaunch_wire::survey::{Load, Question, SurveyAnswer};

use crate::connection::HeadConnection;
use crate::failure::Failure;

pub fn status_of(dvm: Option<&str>) -> Result<Status, Failure> {
    read_status(HeadConnection::open(dvm, &Request::Status)?)
}

/// For a connection whose request was [`Request::Status`].
pub fn read_status(mut connection: HeadConnection) -> Result<Status, Failure> {
    let mut status = None;
    connection.finish(|reply| {
        if let Reply::Status(found) = reply {
            status = Some(found);
        }
        Ok(())
    })?;
    status.ok_or_else(|| connection.head_gone())
}

/// The answer of each host that gives one in time.
pub fn survey(
    dvm: Option<&str>,
    question: Question,
) -> Result<BTreeMap<String, SurveyAnswer>, Failure> {
    let mut answers = BTreeMap::new();
    HeadConnection::open(dvm, &Request::Survey(question))?.finish(|reply| {
        if let Reply::Answer { host, answer } = reply {
            answers.insert(host, answer);
        }
        Ok(())
    })?;
    Ok(answers)
}

pub fn loads_of(dvm: Option<&str>) -> Result<BTreeMap<String, Load>, Failure> {
    let mut loads = BTreeMap::new();
    for (host, answer) in survey(dvm, Question::Load)? {
        if let SurveyAnswer::Load(load) = answer {
            loads.insert(host, load);
        }
    }
    Ok(loads)
}
