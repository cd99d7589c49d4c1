//! Sets the daemon's process up, and starts its actor.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use actix::prelude::*;
use nix::sys::signal::Signal;
use rlaunch_core::daemon::{Daemon, DaemonInput};
use rlaunch_os::logger::HostLog;
use rlaunch_os::{self as os, hardware};
use rlaunch_wire::bootstrap::Bootstrap;
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::Profile;

use super::head_calls::HeadDialled;
use super::keeper_link::KeeperLink;
use super::uplinks::Uplinks;
use super::{DaemonActor, DvmAddress};
use crate::daemon::agent_pipes::AgentPipes;
use crate::daemon::host::HostInfo;
use crate::daemon::prepare::Preparer;
use crate::daemon::processes::Processes;
use crate::daemon::signals;
use crate::driver::Alarm;
use crate::net::children::Children;
use crate::net::{Endpoint, Port, addresses};

impl DaemonActor {
    /// `slurm_task` leads to the keeper's parent under srun, which tells of Slurm's signals.
    pub(in crate::daemon) fn launch(
        bootstrap: Bootstrap,
        keeper: UnixStream,
        slurm_task: Option<UnixStream>,
    ) -> io::Result<()> {
        let log = HostLog::of(&bootstrap);
        let Bootstrap { assignment, host, network, credentials, has_agent, dvm, origin, state_dir } =
            bootstrap;
        let policy = assignment.policy;
        set_up_process()?;

        let port = Port::bind(&network)?;
        let addresses = addresses::offer(&network, port.number)?;
        let credentials = move || credentials.clone().ok_or(io::ErrorKind::Unsupported.into());
        let endpoint = Endpoint::open(port, policy, credentials)?;

        let mut ctx = Context::new();
        let me = ctx.address();
        signals::watch(me.clone().recipient())?;
        let keeper = KeeperLink::open(keeper, &policy, me.clone().recipient())?;

        let host = HostInfo {
            name: host,
            daemon: os::process::own_id()?,
            hardware: hardware::discover().into(),
            addresses: addresses.clone(),
            is_single_machine: network.loopback_only,
        };
        let processes = Processes::launch(host.clone())?;
        let preparer = Preparer::new(host.clone(), me.clone().recipient(), processes.clone());
        log::info!("a daemon of build {} listens at {addresses:?}", os::build_id());

        let pipe_transport = Transport::pipe_among(&network.transports);
        let profile = Profile {
            addresses,
            pid: std::process::id(),
            has_fabric: os::has_fabric(),
            shape: rlaunch_wire::cpus::Shape {
                memory_bytes: os::memory::available_bytes(),
                ..host.hardware.shape(preparer.gpus.size())
            },
            log: Some(log.path.display().to_string()),
            process: host.daemon,
            transports: network.transports,
        };
        let dvm = DvmAddress { name: dvm, origin, state_dir };
        // If this fails, the head's greeting brings another try, which reports the error.
        let early_listener = if assignment.listens_from_start() { dvm.listen().ok() } else { None };
        let parent = me.clone();
        let on_head_call = move |connection| me.do_send(HeadDialled(connection));
        let mut daemon = Self {
            children: Children::accept(&endpoint, parent, policy.lease, on_head_call),
            core: Daemon::new(os::now(), assignment, profile, os::random_seed()),
            alarm: Alarm::default(),
            dvm,
            log,
            endpoint,
            agent_pipes: AgentPipes { transport: pipe_transport, has_agent, lease: policy.lease },
            pipes_task: None,
            uplinks: Uplinks::default(),
            keeper,
            processes,
            preparer: preparer.into(),
            jobs: BTreeMap::new(),
            executors: BTreeMap::new(),
            callers: None,
            early_listener,
            replica: Rc::default(),
        };

        if let Some(slurm_task) = slurm_task {
            daemon.core.enter_slurm_step();
            signals::watch_slurm_task(slurm_task, ctx.address().recipient())?;
        }
        daemon.serve_agent_pipes(&mut ctx);
        daemon.feed(DaemonInput::Timeout, &mut ctx);
        ctx.run(daemon);
        Ok(())
    }
}

fn set_up_process() -> io::Result<()> {
    nix::sys::prctl::set_name(c"rlaunch-daemon")?;
    // A daemon that was stopped must still notice that its keeper has died.
    nix::sys::prctl::set_pdeathsig(Signal::SIGCONT)?;
    os::children::adopt_orphans()?;
    os::limits::make_room_for_descriptors();
    Ok(())
}
