//! Asks the site's commands for fabric credentials, once for each scope, and gives them back.
//!
//! No message made here may quote what such a command has printed on its standard output.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared, join_all, try_join_all};
use rlaunch_core::text::last_lines;
use rlaunch_wire::JobId;
use rlaunch_wire::job::{Environment, JobSpec};
use rlaunch_wire::needs::{CredentialSource, Scope};
use serde_json::Value;
use tokio::task::JoinHandle;

use super::site_command::CommandContext;
use crate::daemon::processes::{Processes, helper};

/// How long a release waits for a fetch that is still under way. Ctrl-C must not take much longer.
const FETCH_PATIENCE: Duration = Duration::from_secs(3);

/// The job is `None` for the daemon's scope.
type Key = (Option<JobId>, CredentialSource);

pub(super) struct CredentialCache {
    host: String,
    processes: Addr<Processes>,
    fetches: RefCell<BTreeMap<Key, Fetch>>,
}

/// It runs on if the ranks that asked are stopped, since the site may have granted something by then.
struct Fetch {
    outcome: Shared<LocalBoxFuture<'static, Result<Rc<Grant>, String>>>,
    task: JoinHandle<()>,
}

impl Drop for Fetch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Grant {
    variables: Environment,
    /// The release command gets the same variables and directory as the fetch.
    context: CommandContext,
}

impl CredentialCache {
    pub fn new(host: String, processes: Addr<Processes>) -> Self {
        Self { host, processes, fetches: RefCell::default() }
    }

    pub async fn fetch_all(self: &Rc<Self>, spec: &Arc<JobSpec>) -> Result<Environment, String> {
        let outcomes = spec.launch.needs.fabric.credentials.iter().map(|source| {
            let key = ((source.scope == Scope::Job).then_some(spec.id.job), source.clone());
            let mut fetches = self.fetches.borrow_mut();
            fetches.retain(|_, fetch| !matches!(fetch.outcome.peek(), Some(Err(_))));
            let start = |(job, source): &Key| {
                let (cache, source, spec, job) = (self.clone(), source.clone(), spec.clone(), *job);
                let outcome = async move { cache.fetch(&source, &spec, job).await.map(Rc::new) };
                let outcome = outcome.boxed_local().shared();
                Fetch { task: actix::spawn(outcome.clone().map(drop)), outcome }
            };
            fetches.entry(key).or_insert_with_key(start).outcome.clone()
        });
        let grants = try_join_all(outcomes).await?;
        Ok(grants.iter().flat_map(|grant| grant.variables.clone()).collect())
    }

    async fn fetch(
        &self,
        source: &CredentialSource,
        spec: &JobSpec,
        job: Option<JobId>,
    ) -> Result<Grant, String> {
        let context = CommandContext::new(&self.host, spec, job);
        let command = context.command(&source.command).await;
        let outcome = helper::run(command, source.timeout, &self.processes).await;
        match outcome.failure.map_or_else(|| variables(source, &outcome.stdout), Err) {
            Ok(variables) => Ok(Grant { variables, context }),
            Err(how) => {
                let (name, stderr) = (&source.command[0], last_lines(&outcome.stderr));
                Err(format!("the credentials command {name} {how}\n{stderr}").trim_end().into())
            }
        }
    }

    /// Gives back one job's credentials, or all. Resolves to warnings.
    pub fn release(&self, job: Option<JobId>) -> impl Future<Output = Vec<String>> + use<> {
        let mut fetches = self.fetches.borrow_mut();
        let fetches = fetches.extract_if(.., |(owner, _), _| job.is_none() || *owner == job);
        let releases = Vec::from_iter(fetches.map(|((_, source), fetch)| {
            let processes = self.processes.clone();
            async move {
                let name = source.release.first()?;
                let grant =
                    tokio::time::timeout(FETCH_PATIENCE, fetch.outcome.clone()).await.ok()?.ok()?;
                let mut command = grant.context.command(&source.release).await;
                command.envs(grant.variables.iter().cloned());
                // It has been given the values, so what it prints is not safe to show.
                let how = helper::run(command, source.timeout, &processes).await.failure?;
                Some(format!("the command {name}, which releases credentials, {how}"))
            }
        }));
        async { join_all(releases).await.into_iter().flatten().collect() }
    }
}

/// An error is worded to follow the command's name.
fn variables(source: &CredentialSource, stdout: &[u8]) -> Result<Environment, String> {
    const EXPECTED: &str = "expected a JSON array with one object for each NIC";
    let nics = match serde_json::from_slice(stdout) {
        _ if stdout.len() >= helper::MAX_OUTPUT_BYTES => {
            return Err(format!(
                "printed more than the limit of {} MiB",
                helper::MAX_OUTPUT_BYTES >> 20
            ));
        }
        Ok(Value::Array(nics)) if nics.is_empty() => return Err("listed no NIC".into()),
        Ok(Value::Array(nics)) => nics,
        Ok(_) => return Err(format!("printed other JSON; {EXPECTED}")),
        Err(error) => {
            let (line, column) = (error.line(), error.column());
            return Err(format!("printed no JSON at line {line}, column {column}; {EXPECTED}"));
        }
    };
    let lists = source.fields.iter().map(|(variable, field)| {
        let entries = (1..).zip(&nics).map(|(number, nic)| {
            entry(nic.get(field), &source.separator).map_err(|problem| {
                let all = nics.len();
                format!("gave NIC {number} of {all} {problem} `{field}`, which {variable} lists")
            })
        });
        let entries: Vec<_> = entries.collect::<Result<_, _>>()?;
        Ok((variable.into(), entries.join(&source.separator).into()))
    });
    lists.collect()
}

fn entry(value: Option<&Value>, separator: &str) -> Result<String, &'static str> {
    let text = match value {
        None | Some(Value::Null) => return Err("no field"),
        Some(Value::String(text)) => text.clone(),
        Some(Value::Number(number)) => number.to_string(),
        Some(_) => return Err("neither a string nor a number as its field"),
    };
    match text.is_empty() || text.contains(separator) || text.contains('\0') {
        true => Err("an empty value, or one with the separator or a NUL in it, as its field"),
        false => Ok(text),
    }
}
