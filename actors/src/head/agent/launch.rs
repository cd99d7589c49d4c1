//! Brings one daemon up: runs the agent, and copies rlaunch over if the host turns out to lack it.

use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use actix::Recipient;
use rlaunch_core::head::{AgentId, Input, Setback};
use rlaunch_wire::bootstrap::{Assignment, Bootstrap, Credentials, Welcome};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::ExitStatus;
use rlaunch_wire::notice::Notice;
use rlaunch_wire::policy::Network;
use rlaunch_wire::survey::Check;
use rlaunch_wire::{Peer, exit};
use tokio::sync::watch;

use super::slurm::Steps;
use super::{Agent, AgentKind, copy, process};
use crate::driver::Feed;
use crate::head::deposits::Depositor;
use crate::net::addresses;
use crate::net::tls::Authority;
use crate::{os, state_dir};

/// How much of what an agent printed is quoted when it fails.
const LAST_LINES_KEPT: usize = 4;
/// What ssh exits with when it is ssh that has failed, and not the command.
pub(super) const AGENT_FAILED: ExitStatus = ExitStatus::Code(255);

/// What is the same for all of a DVM's launches.
pub(in crate::head) struct Terms {
    pub agent: Agent,
    pub authority: Arc<LazyLock<Authority>>,
    pub network: Network,
    pub dvm: String,
    pub head_port: u16,
    pub keeper: Option<Depositor>,
    pub head: Recipient<Feed<Input>>,
}

impl Terms {
    pub(super) fn bootstrap(
        &self,
        host: &str,
        assignment: Assignment,
        credentials: Credentials,
    ) -> Bootstrap {
        let (network, dvm, state_dir) =
            (self.network.clone(), self.dvm.clone(), state_dir::chosen());
        Bootstrap {
            assignment,
            host: host.into(),
            network,
            credentials,
            dvm,
            state_dir,
            has_agent: true,
        }
    }

    pub(super) fn input_for(&self, welcome: &Welcome) -> process::Input {
        let build = self.agent.cache.as_ref().map(|_| os::build_id());
        process::Input::Welcome(welcome.encode(build).into(), self.keeper.clone())
    }

    /// The line for a host's shell, and its input, for these agents' hosts.
    pub(super) fn copying(
        &self,
        agents: Vec<AgentId>,
    ) -> io::Result<(std::ffi::OsString, process::Input)> {
        let (binary, cache) = (copy::own_binary()?, self.agent.cache.clone().unwrap_or_default());
        let head = self.head.clone();
        let progress = move || agents.iter().for_each(|&id| head.do_send(Feed(Input::Copying(id))));
        Ok((copy::line(&cache, binary.len()), process::Input::File(binary, Box::new(progress))))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Errand {
    Start,
    Copy,
}

pub(super) struct Launcher {
    pub terms: Terms,
    pub steps: Steps,
}

/// What came of one run of the agent.
struct Outcome {
    status: ExitStatus,
    /// The right rlaunch ran, and whatever else it had to say has gone to the head.
    has_started: bool,
    /// Why a wrong one gave up.
    complaint: Option<String>,
    last_lines: Vec<String>,
}

impl Launcher {
    pub fn new(terms: Terms) -> Rc<Self> {
        Rc::new(Self { terms, steps: Steps::default() })
    }

    /// Returns once the agent has ended, and the head has been told.
    pub async fn tend(
        self: Rc<Self>,
        host: HostSpec,
        assignment: Assignment,
        dismissed: watch::Receiver<bool>,
    ) {
        let setback = self.bring_up(&host, &assignment, &dismissed).await.unwrap_or_else(|error| {
            let why = os::diagnose(&error);
            let reason = format!("cannot run {}: {why}", self.terms.agent.name_for(&host));
            Setback { check: Check::Agent, reason, worth_retrying: false }
        });
        self.terms.head.do_send(Feed(Input::AgentEnded(assignment.id.into(), setback)));
    }

    async fn bring_up(
        self: &Rc<Self>,
        host: &HostSpec,
        assignment: &Assignment,
        dismissed: &watch::Receiver<bool>,
    ) -> io::Result<Setback> {
        let (agent, run) =
            (&self.terms.agent, |errand| self.run(errand, host, assignment, dismissed.clone()));
        let first = run(Errand::Start).await?;
        // Shells differ in what they exit with for a program that is missing or does not fit.
        let reached_a_shell =
            matches!(first.status, ExitStatus::Code(1..=254)) || first.complaint.is_some();
        let wants_copy = agent.is_needed_for(host)
            && reached_a_shell
            && !first.has_started
            && !*dismissed.borrow();
        let Some(cache) = agent.cache.as_ref().filter(|_| wants_copy) else {
            return Ok(self.explain(host, first));
        };
        let copied = run(Errand::Copy).await?;
        if copied.status == ExitStatus::Code(0) && !*dismissed.borrow() {
            return Ok(self.explain(host, run(Errand::Start).await?));
        }
        Ok(match copy::explain(&copied.status, &copied.last_lines, cache) {
            Some(reason) => Setback { check: Check::Binary, reason, worth_retrying: false },
            None if first.complaint.is_some() && copied.status != AGENT_FAILED => {
                self.explain(host, first)
            }
            None => self.explain(host, copied),
        })
    }

    async fn run(
        self: &Rc<Self>,
        errand: Errand,
        host: &HostSpec,
        assignment: &Assignment,
        mut dismissed: watch::Receiver<bool>,
    ) -> io::Result<Outcome> {
        let (mut has_started, mut complaint, mut last_lines) = (false, None, VecDeque::new());
        // The keeper's notices come amid whatever the agent and the remote shell print.
        let hear = |line: &str| match Notice::parse(line) {
            Some(Notice::Started) => has_started = true,
            Some(Notice::Failed(reason)) if !has_started => complaint = Some(reason),
            Some(notice) => {
                self.terms.head.do_send(Feed(Input::Notice(assignment.id.into(), notice)))
            }
            None if line.trim().is_empty() => {}
            None => {
                last_lines.drain(..last_lines.len().saturating_sub(LAST_LINES_KEPT - 1));
                last_lines.push_back(line.trim().to_owned());
            }
        };
        let stop = async { drop(dismissed.wait_for(|&dismissed| dismissed).await) };
        let agent = &self.terms.agent;
        let status = if agent.kind == AgentKind::Slurm {
            Steps::join(self, errand, host, assignment, hear, stop).await?
        } else if errand == Errand::Copy {
            let (line, binary) = self.terms.copying(vec![assignment.id.into()])?;
            process::run(agent.reach(host, &line), || Ok(binary), hear, stop).await?
        } else {
            let welcome = || self.welcome(host, assignment.clone());
            process::run(agent.start_daemon(host), welcome, hear, stop).await?
        };
        Ok(Outcome { status, has_started, complaint, last_lines: last_lines.into() })
    }

    fn welcome(&self, host: &HostSpec, mut assignment: Assignment) -> io::Result<process::Input> {
        let terms = &self.terms;
        let has_agent = terms.agent.is_needed_for(host);
        if !has_agent {
            assignment.head = addresses::loopback(terms.head_port);
        }
        let credentials = terms.authority.issue(Peer::Daemon(assignment.id.position))?;
        let bootstrap = terms.bootstrap(&host.name, assignment, credentials);
        Ok(terms.input_for(&Welcome::Personal(Bootstrap { has_agent, ..bootstrap })))
    }

    fn explain(
        &self,
        host: &HostSpec,
        Outcome { status, complaint, last_lines, .. }: Outcome,
    ) -> Setback {
        let agent = &self.terms.agent;
        let no_binary = matches!(status, ExitStatus::Code(exit::CANNOT_RUN | exit::NOT_FOUND));
        let mut lines = vec![format!("{} {status} before a daemon came up", agent.name_for(host))];
        lines.extend(last_lines);
        if no_binary {
            lines.push(format!(
                "install rlaunch at {} there, or set launch.binary",
                agent.binary.display()
            ));
        }
        let check = if no_binary || complaint.is_some() { Check::Binary } else { Check::Agent };
        Setback {
            check,
            reason: complaint.unwrap_or(lines.join("\n")),
            worth_retrying: check == Check::Agent,
        }
    }
}
