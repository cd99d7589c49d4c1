//! Questions to a DVM that several commands ask.

use std::collections::BTreeMap;

use rlaunch_wire::client::{Reply, Request, Status};
use rlaunch_wire::survey::{Load, Question, SurveyAnswer};

use crate::connection::Connection;
use crate::failure::Failure;

pub fn status_of(dvm: Option<&str>) -> Result<Status, Failure> {
    read_status(Connection::open(dvm, &Request::Status)?)
}

/// For a connection that has asked for it.
pub fn read_status(mut connection: Connection) -> Result<Status, Failure> {
    match connection.receive()? {
        Reply::Status(status) => Ok(status),
        _ => Err(connection.head_gone()),
    }
}

/// Each host's that answers in time.
pub fn loads_of(dvm: Option<&str>) -> Result<BTreeMap<String, Load>, Failure> {
    let mut loads = BTreeMap::new();
    Connection::open(dvm, &Request::Survey(Question::Load))?.finish(|reply| {
        if let Reply::Answer(host, SurveyAnswer::Load(load)) = reply {
            loads.insert(host, load);
        }
        Ok(())
    })?;
    Ok(loads)
}
