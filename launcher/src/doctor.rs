//! `rlaunch doctor`: starts a DVM as a job would, and has each host checked.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rlaunch_actors::os;
use rlaunch_core::text::{count, fold, fold_messages};
use rlaunch_wire::client::{Reply, Request};
use rlaunch_wire::policy::Tries;
use rlaunch_wire::survey::{Checkup, Finding, Question, SurveyAnswer, Verdict};
use serde_json::{Value, json};

use crate::cli::commands::DoctorOptions;
use crate::config::Layers;
use crate::connection::HeadConnection;
use crate::dialect::settings;
use crate::failure::Failure;
use crate::front_end::progress;
use crate::run::environment;
use crate::{dvm, hosts};

type Findings = BTreeMap<String, Vec<Finding>>;

pub fn run(options: &DoctorOptions) -> Result<(), Failure> {
    let findings = examine(options)?;
    let has_failed =
        |findings: &&Vec<Finding>| findings.iter().any(|f| f.verdict == Verdict::Failed);
    let failed = findings.values().filter(has_failed).count();
    let text = match options.format.json {
        true => format!("{}\n", json!({ "ok": failed == 0, "hosts": to_json(&findings) })),
        false => format!(
            "{}\n{} of {} passed\n",
            render(&findings),
            findings.len() - failed,
            count(findings.len(), "host")
        ),
    };
    io::stdout().write_all(text.as_bytes())?;
    if failed == 0 { Ok(()) } else { Err(Failure::silent(1)) }
}

fn examine(options: &DoctorOptions) -> Result<Findings, Failure> {
    let mut config =
        Layers::load(&options.hosts.config, &settings::inherited_config()?)?.finish()?;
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
        if let Reply::Answer(host, SurveyAnswer::Findings(found)) = reply
            && !found.is_empty()
        {
            findings.insert(host, found);
        }
        None
    });
    own_head.map(|head| nix::sys::wait::waitpid(head, None));
    outcome.map(|()| findings)
}

fn to_json(findings: &Findings) -> Value {
    let check = |Finding { check, verdict, message }: &Finding| json!({ "check": check.to_string(), "result": verdict.to_string(), "message": message });
    findings.iter().map(|(host, all)| json!({ "name": host, "checks": Value::from_iter(all.iter().map(check)) })).collect()
}

fn render(findings: &Findings) -> String {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (host, Finding { check, verdict, message }) in
        findings.iter().flat_map(|(host, all)| all.iter().map(move |f| (host, f)))
    {
        alike.entry((*check, *verdict)).or_default().push((host.as_str(), message.as_str()));
    }
    let lines = alike.into_iter().flat_map(|((check, verdict), found)| {
        let texts = match found.iter().all(|(_, message)| message.is_empty()) {
            true => vec![fold(found.iter().map(|&(host, _)| host))],
            false => fold_messages(found),
        };
        texts.into_iter().map(move |text| {
            let lead = format!("{check:11}{verdict:9}");
            let text =
                text.trim_end_matches(": ").replace('\n', &format!("\n{:1$}", "", lead.len()));
            format!("{lead}{text}\n")
        })
    });
    lines.collect()
}
