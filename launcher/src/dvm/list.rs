//! `rlaunch dvm list`. It works from each DVM's JSON, which is what all releases have in common.

use std::io::{self, Write};

use rlaunch_wire::client::Request;
use serde_json::Value;

use crate::connection::{HeadConnection, explain_silence};
use crate::ctl::{json, table};
use crate::failure::{Failure, say};
use crate::handover;
use crate::queries::read_status;
use crate::reach::{self, GREETING_WAIT, Obstacle};

pub(super) fn list(as_json: bool) -> Result<(), Failure> {
    let names = reach::all_dvms()?;
    let dvms = Vec::from_iter(names.iter().filter_map(|name| status_of(name)));
    let text = if as_json {
        format!("{}\n", Value::Array(dvms))
    } else {
        table::render(["NAME", "HEAD PID", "HOSTS UP", "JOBS", "VERSION"], dvms.iter().map(row))
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

fn status_of(name: &str) -> Option<Value> {
    match HeadConnection::try_open(name, &Request::Status, GREETING_WAIT) {
        Ok(connection) => {
            let status = read_status(connection.impatient()).ok()?;
            Some(json::status(&status))
        }
        Err(Obstacle::OtherRelease) => match handover::status_json(name) {
            Ok(status) => Some(status),
            Err(failure) => {
                failure.report();
                None
            }
        },
        Err(Obstacle::Silence) => {
            say(&explain_silence(name));
            None
        }
        Err(Obstacle::Refused(refusal)) => {
            say(&format!("DVM {name} is not listed: {}", refusal.why));
            None
        }
        // A DVM that ends while it is being asked is not worth an error.
        Err(Obstacle::Absent(_) | Obstacle::Failure(_)) => None,
    }
}

fn row(dvm: &Value) -> [String; 5] {
    let items = |key| dvm[key].as_array().map(Vec::as_slice).unwrap_or_default();
    let text = |key| dvm[key].as_str().unwrap_or_default().to_owned();
    let hosts = items("hosts");
    let up = hosts.iter().filter(|host| host["state"] == "up").count();
    let jobs = items("jobs").iter().filter(|job| job["exit_code"].is_null()).count();
    let head_pid = dvm["head"]["pid"].to_string();
    [text("dvm"), head_pid, format!("{up}/{}", hosts.len()), jobs.to_string(), text("version")]
}
