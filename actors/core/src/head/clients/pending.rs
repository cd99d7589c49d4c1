//! A request that has not had its last answer, and what would bring that about.

use rlaunch_wire::client::{HostState, Outcome, Reply};
use rlaunch_wire::{JobId, Position, exit};

use super::survey::Survey;
use crate::head::cluster::{Cluster, Unsettled, is_told_to_leave};
use crate::head::context::Context;
use crate::head::interface::ClientId;
use crate::head::job::find_status;
use crate::head::ledger::{Host, ReplicaStage};

#[derive(Debug)]
pub(super) enum Pending {
    /// It takes the job's output until the job ends.
    Output(JobId),
    /// It hears the job's news until the job ends.
    Wait(JobId),
    /// It has submitted a job that is detached from the start.
    Submit(JobId),
    Kill(JobId),
    DvmStart,
    Add {
        added: Vec<Position>,
        unsettled: Unsettled,
    },
    Drain(Vec<Position>),
    Survey(Survey),
    /// With what to tell it then.
    DvmEnd(Outcome),
}

/// What a client is to be woken for. The DVM's start and end wake all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    Job(JobId),
    Host(Position),
}

impl Pending {
    /// Fails with what it still waits for.
    pub fn outcome(
        &mut self,
        cx: &mut Context,
        cluster: &Cluster,
        client: ClientId,
    ) -> Result<Outcome, Option<Topic>> {
        let failure = match self {
            Self::Kill(job) if cx.ledger.jobs.open(*job).is_none() => None,
            Self::Submit(job) => {
                return release_submitter(cx, client, *job).ok_or(Some(Topic::Job(*job)));
            }
            Self::Output(job) | Self::Wait(job) | Self::Kill(job) => {
                return Err(Some(Topic::Job(*job)));
            }
            Self::DvmStart if cx.is_running() => None,
            Self::DvmStart | Self::DvmEnd(_) => return Err(None),
            Self::Survey(survey) => {
                return survey.advance(cx, cluster.launches()).then(Outcome::default).ok_or(None);
            }
            Self::Add { added, unsettled } => {
                if let Some(host) = unsettled.next(cx, cluster.tree(), cluster.launches()) {
                    return Err(Some(Topic::Host(host)));
                }
                let errors = cluster.launches().describe_errors(cx, added);
                (!errors.is_empty()).then(|| errors.join("\n\n"))
            }
            Self::Drain(hosts) => {
                // Once a caller's own daemon has left, nothing could pass the answer on.
                let own = cx.links.callers.host_of(client);
                let is_done = |host| {
                    has_left(cx, cluster, host) || (Some(host) == own && is_told_to_leave(cx, host))
                };
                while hosts.pop_if(|&mut host| is_done(host)).is_some() {}
                match hosts.last() {
                    Some(&host) if is_leaving(cx, host) => {
                        return Err(Some(Topic::Host(host)));
                    }
                    Some(&host) => {
                        Some(format!("the drain of {} was called off", cx.machine_name(host)))
                    }
                    None => None,
                }
            }
        };
        Ok(failure.map(|message| Outcome::failure(exit::FAILED, message)).unwrap_or_default())
    }

    /// Whether it fails when the DVM begins to end. The others are answered by a job's end, or the DVM's.
    pub fn needs_running_dvm(&self) -> bool {
        matches!(self, Self::DvmStart | Self::Add { .. } | Self::Drain(_) | Self::Survey(_))
    }
}

/// In a DVM of its own, a job keeps its submitter until it has started, so that errors show.
fn release_submitter(cx: &mut Context, client: ClientId, id: JobId) -> Option<Outcome> {
    let status = find_status(&cx.ledger, id).ok()?;
    match status.attempt {
        None if status.exit_code.is_some() => Some(status.outcome()),
        None if !cx.is_running() => None,
        _ => {
            cx.reply(client, Reply::Job(status.into()));
            Some(Outcome::default())
        }
    }
}

fn is_leaving(cx: &Context, machine: Position) -> bool {
    let replicas = &cx.ledger.replicas;
    let is_retiring =
        || replicas.on(machine).any(|id| replicas.stage_of(id) != ReplicaStage::Serving);
    cx.ledger.hosts.get(machine).map_or_else(is_retiring, Host::is_leaving)
}

/// A keeper's last word comes a moment before its exit, which only its agent's end shows.
fn has_left(cx: &Context, cluster: &Cluster, host: Position) -> bool {
    match cx.ledger.hosts.get(host) {
        Some(_) => {
            cx.host_state(host) == HostState::Drained
                && cluster.launches().agents_on(host).next().is_none()
        }
        None => cx.ledger.replicas.on(host).next().is_none(),
    }
}
