//! `rlaunch doctor`: starts a DVM as a job would, and has each host checked.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rlaunch_core::text::{count, fold, fold_messages};
use rlaunch_os as os;
use rlaunch_wire::client::{Reply, Request};
use rlaunch_wire::policy::Tries;
use rlaunch_wire::survey::{Checkup, Finding, Question, SurveyAnswer, Verdict};
use serde_json::{Value, json};

use crate::connection::HeadConnection;
use crate::failure::Failure;
use crate::front_end::progress;
use crate::plan::environment;
use crate::settings;
use crate::settings::commands::DoctorOptions;
use crate::{dvm, hosts};

/// By host.
type Findings = BTreeMap<String, Vec<Finding>>;

pub fn run(options: &DoctorOptions) -> Result<(), Failure> {
    let findings = examine(options)?;
    let failed = findings.values().filter(|of_host| has_failure(of_host)).count();
    let text = if options.format.json {
        format!("{}\n", json!({ "ok": failed == 0, "hosts": to_json(&findings) }))
    } else {
        let passed = findings.len() - failed;
        let hosts = count(findings.len(), "host");
        format!("{}\n{passed} of {hosts} passed\n", render(&findings))
    };
    io::stdout().write_all(text.as_bytes())?;
    if failed == 0 { Ok(()) } else { Err(Failure::silent(1)) }
}

fn has_failure(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| finding.verdict == Verdict::Failed)
}

fn examine(options: &DoctorOptions) -> Result<Findings, Failure> {
    let mut config = settings::load_config(&options.hosts.config)?;
    let request = Request::Survey(Question::Checkup(Box::new(Checkup {
        directory: environment::working_directory(options.wdir.as_deref())?.into(),
        env: environment::forwarded(&config.excluded_variables),
        limits: os::limits::soft_limits(),
        pmix_library: config.pmix_library.clone().map(Into::into),
        devices: config.fabric.devices.clone(),
    })));
    let (mut connection, own_head) = match &options.dvm {
        Some(dvm) => (HeadConnection::open(Some(dvm), &request)?, None),
        None => {
            let hosts = hosts::of_dvm(&options.hosts, &config)?;
            // A host that fails is a finding, and one that is tried without end would never be.
            (config.launch.min_hosts, config.replicas) = (Some(0), 1);
            if config.launch.attempts == Tries::Endless {
                config.launch.attempts = Tries::Limited(3);
            }
            let (connection, head) =
                dvm::create(dvm::Name::AfterPid("doctor"), hosts, config, request)?;
            (connection, Some(head))
        }
    };
    let mut findings = Findings::new();
    let outcome = progress::follow(&mut connection, |reply| {
        if let Reply::Answer { host, answer: SurveyAnswer::Findings(found) } = reply
            && !found.is_empty()
        {
            findings.insert(host, found);
        }
        None
    });
    if let Some(head) = own_head {
        let _ = nix::sys::wait::waitpid(head, None);
    }
    outcome?;
    Ok(findings)
}

fn to_json(findings: &Findings) -> Value {
    let mut hosts = Vec::new();
    for (host, of_host) in findings {
        let checks = Value::from_iter(of_host.iter().map(finding_to_json));
        hosts.push(json!({ "name": host, "checks": checks }));
    }
    hosts.into()
}

fn finding_to_json(finding: &Finding) -> Value {
    json!({
        "check": finding.check.to_string(),
        "result": finding.verdict.to_string(),
        "message": finding.message,
    })
}

/// Hosts with the same finding share a line.
fn render(findings: &Findings) -> String {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (host, of_host) in findings {
        for Finding { check, verdict, message } in of_host {
            alike.entry((*check, *verdict)).or_default().push((host.as_str(), message.as_str()));
        }
    }

    let mut text = String::new();
    for ((check, verdict), found) in alike {
        let has_messages = found.iter().any(|(_, message)| !message.is_empty());
        let entries = if has_messages {
            fold_messages(found)
        } else {
            vec![fold(found.iter().map(|&(host, _)| host))]
        };
        let lead = format!("{check:11}{verdict:9}");
        let hanging = format!("\n{}", " ".repeat(lead.len()));
        for entry in entries {
            let entry = entry.trim_end_matches(": ").replace('\n', &hanging);
            text += &format!("{lead}{entry}\n");
        }
    }
    text
}
