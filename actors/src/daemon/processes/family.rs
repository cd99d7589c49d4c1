//! One job's processes on this host: its ranks, and its PMIx server.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use actix::Addr;
use nix::unistd::Pid;
use rlaunch_wire::Rank;
use rlaunch_wire::job::{ExitStatus, JobSpec, Share, StartError};

use super::{Processes, Scope};
use crate::daemon::environment::{self, Conditions};
use crate::daemon::gateway::{Gateway, GatewayMessage};
use crate::daemon::job::{Job, JobMessage};
use crate::daemon::scratch::Scratch;
use crate::daemon::spawn::Spawner;
use crate::daemon::{program, server};
use crate::os;

pub(super) struct Family {
    pub actor: Addr<Job>,
    pub spec: Arc<JobSpec>,
    pub scratch: io::Result<Scratch>,
    server: Option<(Pid, Addr<Gateway>)>,
    pub spawner: Option<Spawner>,
    /// Each rank leads a session, which its descendants stay in unless they leave.
    pub sessions: BTreeMap<Pid, Rank>,
    pub sweeping: BTreeSet<Scope>,
    /// The processes that were killed for it and have yet to go, each with its rank.
    pub awaited: BTreeMap<Pid, Rank>,
}

impl Processes {
    pub(super) fn found_family(
        &mut self,
        spec: Arc<JobSpec>,
        share: Share,
        port: io::Result<u16>,
        actor: Addr<Job>,
    ) {
        let (is_alone, scratch) = (self.site.is_alone, Scratch::new(&spec.namespace()));
        let ranks = self.ranks.len() as u32 + if is_alone { spec.size } else { share.size() };
        let conditions = Conditions {
            pmix_port: *port.as_ref().unwrap_or(&0),
            scratch: scratch.as_ref().ok().map(|scratch| &*scratch.path),
            is_crowded: ranks > self.site.hardware.cores(),
            is_alone,
        };
        let defaults = environment::for_mpi(&spec, &conditions);
        let spawner = Some(Spawner::new(spec.clone(), share, defaults));
        let (sessions, sweeping, awaited, server) = Default::default();
        let mut family =
            Family { actor, spec, scratch, server, spawner, sessions, sweeping, awaited };
        if let Err(error) = port {
            family.give_up(program::failure("cannot listen on 127.0.0.1 for PMIx", &error));
        }
        self.jobs.insert(family.spec.id, family);
    }
}

impl Family {
    pub fn is_sweeping(&self, rank: Rank) -> bool {
        self.sweeping.contains(&Scope::Job) || self.sweeping.contains(&Scope::Rank(rank))
    }

    pub fn start_server(&mut self, socket: OwnedFd, gateway: Addr<Gateway>) {
        let started = match &self.scratch {
            Ok(scratch) => server::start(&self.spec, &scratch.path, socket)
                .map_err(|error| format!("its server cannot be started: {}", os::diagnose(&error))),
            Err(error) => Err(format!(
                "its server cannot have a directory in /dev/shm: {}",
                os::describe(error)
            )),
        };
        match started {
            Ok(pid) => self.server = Some((pid, gateway)),
            Err(why) => gateway.do_send(GatewayMessage::Failed(why)),
        }
    }

    pub fn check_server(&mut self, reaped: Pid, status: &ExitStatus) {
        if let Some((_, gateway)) = self.server.take_if(|(pid, _)| *pid == reaped)
            && let (Ok(scratch), false) = (&self.scratch, self.sweeping.contains(&Scope::Job))
        {
            gateway
                .do_send(GatewayMessage::ServerExited(server::explain_end(&scratch.path, status)));
        }
    }

    pub fn give_up(&mut self, error: StartError) {
        self.stop_spawning(&ExitStatus::NotStarted(error));
    }

    /// The ranks that have not been started end with this status.
    pub fn stop_spawning(&mut self, status: &ExitStatus) {
        let Some(spawner) = self.spawner.take() else { return };
        let (started, unstarted) = spawner.finish();
        self.actor.do_send(JobMessage::Tell(started));
        unstarted.for_each(|rank| self.actor.do_send(JobMessage::Reaped(rank, status.clone())));
    }
}
