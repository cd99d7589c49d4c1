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

/// The credentials that this daemon holds, or has asked for.
pub(super) struct CredentialCache {
    host: String,
    processes: Addr<Processes>,
    fetches: RefCell<BTreeMap<Key, Fetch>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// `None` for credentials that serve all of the daemon's jobs.
    job: Option<JobId>,
    source: CredentialSource,
}

type Outcome = Shared<LocalBoxFuture<'static, Result<Rc<Grant>, String>>>;

/// A fetch runs on if the ranks that asked are stopped, since the site may have granted something by then.
struct Fetch {
    outcome: Outcome,
    /// Drives the fetch while no job waits for it.
    task: JoinHandle<()>,
}

impl Fetch {
    fn has_failed(&self) -> bool {
        matches!(self.outcome.peek(), Some(Err(_)))
    }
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

    /// The variables of all the job's credentials.
    pub async fn fetch_all(self: &Rc<Self>, spec: &Arc<JobSpec>) -> Result<Environment, String> {
        let sources = &spec.launch.needs.fabric.credentials;
        let grants =
            try_join_all(sources.iter().map(|source| self.outcome_of(source, spec))).await?;
        Ok(grants.iter().flat_map(|grant| grant.variables.clone()).collect())
    }

    /// Starts a fetch, unless one for the same scope has succeeded or is under way.
    fn outcome_of(self: &Rc<Self>, source: &CredentialSource, spec: &Arc<JobSpec>) -> Outcome {
        let job = (source.scope == Scope::Job).then_some(spec.id.job);
        let key = Key { job, source: source.clone() };
        let mut fetches = self.fetches.borrow_mut();
        fetches.retain(|_, fetch| !fetch.has_failed());
        let fetch = fetches.entry(key).or_insert_with_key(|key| {
            let outcome = self.clone().fetch(key.clone(), spec.clone()).boxed_local().shared();
            Fetch { task: actix::spawn(outcome.clone().map(drop)), outcome }
        });
        fetch.outcome.clone()
    }

    async fn fetch(self: Rc<Self>, key: Key, spec: Arc<JobSpec>) -> Result<Rc<Grant>, String> {
        let Key { job, source } = key;
        let context = CommandContext::new(&self.host, &spec, job);
        let command = context.command(&source.command).await;
        let result = helper::run(command, source.timeout, &self.processes).await;

        let variables = match result.failure {
            Some(how) => Err(how),
            None => variables(&source, &result.stdout),
        };
        match variables {
            Ok(variables) => Ok(Rc::new(Grant { variables, context })),
            Err(how) => {
                let name = &source.command[0];
                let stderr = last_lines(&result.stderr);
                Err(format!("the credentials command {name} {how}\n{stderr}").trim_end().into())
            }
        }
    }

    /// Gives back one job's credentials, or with `None` all. Resolves to warnings.
    pub fn release(&self, job: Option<JobId>) -> impl Future<Output = Vec<String>> + use<> {
        let mut fetches = self.fetches.borrow_mut();
        let mut releases = Vec::new();
        for (key, fetch) in fetches.extract_if(.., |key, _| job.is_none() || key.job == job) {
            releases.push(give_back(key.source, fetch, self.processes.clone()));
        }
        async { join_all(releases).await.into_iter().flatten().collect() }
    }
}

/// Runs the release command, if there is one and something was granted. Returns a warning if that fails.
async fn give_back(
    source: CredentialSource,
    fetch: Fetch,
    processes: Addr<Processes>,
) -> Option<String> {
    let name = source.release.first()?;
    let Ok(Ok(grant)) = tokio::time::timeout(FETCH_PATIENCE, fetch.outcome.clone()).await else {
        return None;
    };
    let mut command = grant.context.command(&source.release).await;
    command.envs(grant.variables.iter().cloned());
    // The command has been given the values, so what it prints is not safe to show.
    let how = helper::run(command, source.timeout, &processes).await.failure?;
    Some(format!("the command {name}, which releases credentials, {how}"))
}

/// Each of the source's variables lists one field of all NICs. An error is worded to follow the
/// command's name.
fn variables(source: &CredentialSource, stdout: &[u8]) -> Result<Environment, String> {
    let nics = parse_nics(stdout)?;
    let mut variables = Environment::new();
    for (variable, field) in &source.fields {
        let mut entries = Vec::new();
        for (number, nic) in (1..).zip(&nics) {
            let entry = entry(nic.get(field), &source.separator).map_err(|problem| {
                let all = nics.len();
                format!("gave NIC {number} of {all} {problem} `{field}`, which {variable} lists")
            })?;
            entries.push(entry);
        }
        variables.push((variable.into(), entries.join(&source.separator).into()));
    }
    Ok(variables)
}

fn parse_nics(stdout: &[u8]) -> Result<Vec<Value>, String> {
    const EXPECTED: &str = "expected a JSON array with one object for each NIC";
    if stdout.len() >= helper::MAX_OUTPUT_BYTES {
        let limit = helper::MAX_OUTPUT_BYTES >> 20;
        return Err(format!("printed more than the limit of {limit} MiB"));
    }
    match serde_json::from_slice(stdout) {
        Ok(Value::Array(nics)) if nics.is_empty() => Err("listed no NIC".into()),
        Ok(Value::Array(nics)) => Ok(nics),
        Ok(_) => Err(format!("printed other JSON; {EXPECTED}")),
        Err(error) => {
            let line = error.line();
            let column = error.column();
            Err(format!("printed no JSON at line {line}, column {column}; {EXPECTED}"))
        }
    }
}

/// One NIC's entry in a list. An error is worded to stand before the field's name.
fn entry(value: Option<&Value>, separator: &str) -> Result<String, &'static str> {
    let text = match value {
        None | Some(Value::Null) => return Err("no field"),
        Some(Value::String(text)) => text.clone(),
        Some(Value::Number(number)) => number.to_string(),
        Some(_) => return Err("neither a string nor a number as its field"),
    };
    if text.is_empty() || text.contains(separator) || text.contains('\0') {
        return Err("an empty value, or one with the separator or a NUL in it, as its field");
    }
    Ok(text)
}
