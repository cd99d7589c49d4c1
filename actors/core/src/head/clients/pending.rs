//! A request that has not had its last answer, and what would bring that about.

use rlaunch_wire::client::{HostState, Outcome, Reply};
use rlaunch_wire::{JobId, Position, exit};

use super::list_question::OpenQuestion;
use super::survey::Survey;
use crate::head::cluster::{Cluster, Unsettled};
use crate::head::context::Context;
use crate::head::interface::ClientId;
use crate::head::job::find_status;
use crate::head::ledger::{Host, ReplicaStage};
use crate::wording::{host_launches, requests};

/// What a client waits for.
#[derive(Debug)]
pub(super) enum Pending {
    /// The job's end. The client takes the job's output until then.
    Output(JobId),
    /// The job's end. The client hears the job's news until then.
    Wait(JobId),
    /// The start of a job that was submitted as a detached one.
    Submit(JobId),
    /// The end of a job that the client has killed.
    Kill(JobId),
    DvmStart,
    /// New hosts' daemons, and the tree's new shape.
    Add {
        added: Vec<Position>,
        unsettled: Unsettled,
    },
    /// The departure of these machines.
    Drain(Vec<Position>),
    Survey(Survey),
    /// The answer of a task list's front end.
    ListAnswer(OpenQuestion),
    /// The DVM's end, when the client is given this outcome.
    DvmEnd(Outcome),
}

/// What a client is woken for. The DVM's start and end wake all clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    /// Nothing else, unless it is addressed to the client itself, as a survey's answers are.
    Dvm,
    Job(JobId),
    Host(Position),
}

pub(super) enum Progress {
    Done(Outcome),
    Awaits(Topic),
}

impl Progress {
    fn success() -> Self {
        Self::Done(Outcome::default())
    }

    fn failure(message: String) -> Self {
        Self::Done(Outcome::failure(exit::FAILED, message))
    }
}

impl Pending {
    /// Looks whether the client's wait is over.
    pub fn advance(&mut self, cx: &mut Context, cluster: &Cluster, client: ClientId) -> Progress {
        match self {
            Self::Kill(job) if cx.ledger.jobs.open(*job).is_none() => Progress::success(),
            Self::Output(job) | Self::Wait(job) | Self::Kill(job) => {
                Progress::Awaits(Topic::Job(*job))
            }
            Self::Submit(job) => advance_submit(cx, client, *job),
            Self::DvmStart if cx.is_running() => Progress::success(),
            Self::DvmStart | Self::DvmEnd(_) => Progress::Awaits(Topic::Dvm),
            Self::Survey(survey) => {
                let is_over = survey.advance(cx, cluster.launches());
                if is_over { Progress::success() } else { Progress::Awaits(Topic::Dvm) }
            }
            Self::ListAnswer(question) => question.advance(cx),
            Self::Add { added, unsettled } => advance_add(cx, cluster, added, unsettled),
            Self::Drain(machines) => advance_drain(cx, cluster, client, machines),
        }
    }

    /// The job that the client may control, and whose result it gets.
    pub fn followed_job(&self) -> Option<JobId> {
        match *self {
            Self::Output(job) | Self::Wait(job) => Some(job),
            _ => None,
        }
    }

    /// Whether the request fails when the DVM begins to end. The others are answered by a job's
    /// end, or the DVM's.
    pub fn needs_running_dvm(&self) -> bool {
        matches!(self, Self::DvmStart | Self::Add { .. } | Self::Drain(_) | Self::Survey(_))
    }
}

/// In a DVM of its own, a job keeps its submitter until it has started, so that errors show.
fn advance_submit(cx: &mut Context, client: ClientId, id: JobId) -> Progress {
    let Ok(status) = find_status(&cx.ledger, id) else { return Progress::Awaits(Topic::Job(id)) };
    let has_started = status.attempt.is_some();
    if !has_started && status.exit_code.is_some() {
        return Progress::Done(status.outcome());
    }
    if !has_started && !cx.is_running() {
        return Progress::Awaits(Topic::Job(id));
    }
    cx.reply(client, Reply::Job(status.into()));
    Progress::success()
}

fn advance_add(
    cx: &Context,
    cluster: &Cluster,
    added: &[Position],
    unsettled: &mut Unsettled,
) -> Progress {
    if let Some(host) = unsettled.next(cx, cluster.tree(), cluster.launches()) {
        return Progress::Awaits(Topic::Host(host));
    }
    let errors = cluster.launches().errors_among(cx, added);
    if errors.is_empty() {
        Progress::success()
    } else {
        Progress::failure(host_launches::failures(&errors))
    }
}

/// Takes the `machines` that have left off the list.
fn advance_drain(
    cx: &Context,
    cluster: &Cluster,
    client: ClientId,
    machines: &mut Vec<Position>,
) -> Progress {
    let clients_host = cx.links.callers.host_of(client);
    while let Some(&machine) = machines.last() {
        // Once the client's own daemon has left, nothing could pass the answer on.
        let is_last_chance = Some(machine) == clients_host
            && cx.ledger.hosts.get(machine).is_some_and(Host::is_told_to_leave);
        if is_last_chance || has_left(cx, cluster, machine) {
            machines.pop();
        } else if is_leaving(cx, machine) {
            return Progress::Awaits(Topic::Host(machine));
        } else {
            return Progress::failure(requests::drain_called_off(cx.machine_name(machine)));
        }
    }
    Progress::success()
}

fn is_leaving(cx: &Context, machine: Position) -> bool {
    if let Some(host) = cx.ledger.hosts.get(machine) {
        return host.is_leaving();
    }
    let replicas = &cx.ledger.replicas;
    replicas.on(machine).any(|id| replicas.stage_of(id) != ReplicaStage::Serving)
}

fn has_left(cx: &Context, cluster: &Cluster, machine: Position) -> bool {
    if cx.ledger.hosts.get(machine).is_none() {
        return cx.ledger.replicas.on(machine).next().is_none();
    }
    // A keeper's last notice comes a moment before its exit, which only its agent's end shows.
    let has_agent = cluster.launches().agents_on(machine).next().is_some();
    cx.host_state(machine) == HostState::Drained && !has_agent
}
