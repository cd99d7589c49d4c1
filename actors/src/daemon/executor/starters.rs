//! The executor's side of its starters: it has them forked, tells them what to run, and keeps them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use nix::unistd::Pid;
use rlaunch_core::executor::LocalSlot;
use rlaunch_os::{self as os, limits};
use rlaunch_wire::job::JobSpec;
use rlaunch_wire::tasks::Task;

use super::channel::{Channel, StarterRequest, TaskSetup};
use crate::daemon::environment::{self, HEARTBEAT, THREADS, Variables};
use crate::daemon::host::HostInfo;
use crate::daemon::prepare::Placement;
use crate::daemon::processes::{Outputs, RESERVED_DESCRIPTORS, ResolvedProgram, overlay};

/// Stands for a starter's socket among those that the driver waits for. It is never used again.
pub(super) type StarterId = u64;

pub(super) struct Starter {
    pub channel: Channel,
    /// Where it runs a try. `None` while it is idle.
    pub slot: Option<LocalSlot>,
    /// What it has last been set up for.
    placement: Option<Placement>,
    /// `None` until it has said.
    pub family: Option<Family>,
}

#[derive(Clone, Copy)]
pub(super) struct Family {
    pub starter: Pid,
    pub fork_server: Pid,
}

/// What all of a list's tasks run on this host.
pub(super) struct TaskProgram {
    spec: Arc<JobSpec>,
    pub resolved: ResolvedProgram,
    /// These override any of the user's.
    own_variables: Variables,
}

impl TaskProgram {
    pub fn new(spec: Arc<JobSpec>, resolved: ResolvedProgram, host: &HostInfo) -> Self {
        let mut own_variables = environment::of_part(&spec, host);
        // A program that touches it as a rank must be able to as a task.
        own_variables.push((HEARTBEAT, "/dev/null".into()));
        Self { spec, resolved, own_variables }
    }

    fn setup_for(&self, placement: &Placement) -> TaskSetup {
        let mut own = self.own_variables.clone();
        if !environment::is_set_by_user(&self.spec, THREADS) {
            own.push((THREADS, placement.cpu_count.to_string()));
        }
        let of_program = self.resolved.env.iter().map(|(name, value)| (&**name, &**value));
        let own = own.iter().map(|(name, value)| (OsStr::new(name), OsStr::new(value)));
        let mut env =
            overlay(of_program.chain(own), placement.gpus.as_ref(), placement.cpus.is_some());
        // The starter adds these for each task.
        for name in [environment::TASK, environment::LOCAL_RANK] {
            env.remove(OsStr::new(name));
        }

        TaskSetup {
            path: self.resolved.path.clone().into(),
            name: self.resolved.argv[0].clone(),
            directory: self.resolved.directory.clone().into(),
            env: env.into_iter().map(|(name, value)| (name.into(), value.into_owned())).collect(),
            umask: self.spec.launch.umask,
            limits: self.spec.launch.limits.clone(),
            cpus: placement.cpus.clone(),
            daemon: Pid::this().as_raw(),
        }
    }
}

/// A starter exits when its socket is closed.
pub(super) struct Starters {
    fork_server: UnixStream,
    /// Where each starter's socket is registered, under its id.
    epoll: Arc<Epoll>,
    all: BTreeMap<StarterId, Starter>,
    /// The last to have run a try is the last here.
    idle: Vec<StarterId>,
    next_id: StarterId,
}

impl Starters {
    pub fn new(fork_server: UnixStream, epoll: Arc<Epoll>) -> Self {
        Self { fork_server, epoll, all: BTreeMap::new(), idle: Vec::new(), next_id: 0 }
    }

    pub fn get_mut(&mut self, id: StarterId) -> Option<&mut Starter> {
        self.all.get_mut(&id)
    }

    /// Hands the task to an idle starter or a new one. Its news says what comes of that.
    pub fn spawn(
        &mut self,
        slot: LocalSlot,
        task: Task,
        program: &TaskProgram,
        placement: &Placement,
        outputs: &Outputs,
    ) -> io::Result<StarterId> {
        let id = match self.idle.pop() {
            Some(id) => id,
            None => self.fork()?,
        };
        let starter = self.all.get_mut(&id).expect("a starter that is dismissed is not idle");
        starter.slot = Some(slot);
        if starter.placement.as_ref() != Some(placement) {
            starter.placement = Some(placement.clone());
            starter.channel.add(&StarterRequest::SetUp(program.setup_for(placement).into()));
        }
        starter.channel.add(&StarterRequest::Spawn { task, slot });

        // After any other error the starter has gone, and the socket has the reason or its end.
        if let Err(error) = starter.channel.flush(&[outputs.stdout.as_fd(), outputs.stderr.as_fd()])
            && limits::is_shortage(&error)
        {
            self.dismiss(id);
            return Err(error);
        }
        Ok(id)
    }

    /// The socket takes requests before the starter is there.
    fn fork(&mut self) -> io::Result<StarterId> {
        let (socket, starters_end) = UnixStream::pair()?;
        limits::spare_descriptors(&starters_end, RESERVED_DESCRIPTORS)?;
        os::send_descriptor(&self.fork_server, 0, starters_end)?;

        let id = self.next_id;
        self.next_id += 1;
        self.epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, id))?;
        let channel = Channel::new(socket);
        self.all.insert(id, Starter { channel, slot: None, placement: None, family: None });
        Ok(id)
    }

    /// For a starter that has no child left.
    pub fn keep(&mut self, id: StarterId) {
        if let Some(starter) = self.all.get_mut(&id) {
            starter.slot = None;
            self.idle.push(id);
        }
    }

    pub fn dismiss(&mut self, id: StarterId) {
        self.idle.retain(|&idle| idle != id);
        if let Some(starter) = self.all.remove(&id) {
            // To close it would not do while a child that another thread spawns has a copy.
            let _ = self.epoll.delete(&starter.channel);
        }
    }

    /// Frees a process and a descriptor for each.
    pub fn dismiss_idle(&mut self) {
        for id in std::mem::take(&mut self.idle) {
            self.dismiss(id);
        }
    }
}
