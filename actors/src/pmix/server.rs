//! Starts libpmix, and keeps what its thread and the daemon's mail have in common.

use std::collections::{BTreeMap, VecDeque};
use std::error::Error;
use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use nix::unistd::{getegid, geteuid};
use rlaunch_wire::job::{JobSpec, Share};
use rlaunch_wire::pmix::{self, Answer, Call, FromServer, Report, Request};
use rlaunch_wire::{Rank, frame};

use super::abi::{Proc, RANK_WILDCARD, Status, Token, status};
use super::library::{self, check, library};
use super::mail::Mailbox;
use super::values::{Infos, os_strings};
use super::{Briefing, SERVER_NAME, debugging, describe, doorman, setup, upcalls};
use crate::os;

static SERVER: OnceLock<Server> = OnceLock::new();

pub type Completion = Box<dyn FnOnce(Answer) + Send>;

pub struct Server {
    pub host: String,
    pub spec: Arc<JobSpec>,
    pub share: Share,
    pub directory: PathBuf,
    state: Mutex<State>,
}

pub struct State {
    daemon: UnixStream,
    requests_made: u64,
    pub unanswered: BTreeMap<u64, Completion>,
    pub finalizing: VecDeque<Completion>,
    /// The ranks that have been released, to be told again as each is ready to hear it.
    pub released: Vec<Proc>,
    /// The source and the details of each event that libpmix is still reading.
    pub unsent: BTreeMap<usize, Box<(Proc, Infos)>>,
}

pub fn server() -> &'static Server {
    SERVER.get().expect("libpmix is started after this is set")
}

/// Returns when the daemon has gone.
pub fn serve(
    briefing: Briefing,
    directory: &Path,
    daemon: UnixStream,
) -> Result<(), Box<dyn Error>> {
    let Briefing { host, spec, share } = briefing;
    let (unanswered, finalizing, released, unsent) = Default::default();
    let state = State {
        daemon: daemon.try_clone()?,
        requests_made: 0,
        unanswered,
        finalizing,
        released,
        unsent,
    };
    SERVER.get_or_init(|| Server {
        host,
        spec,
        share,
        directory: directory.into(),
        state: state.into(),
    });

    let started = start_library();
    let mut mailbox = Mailbox::new(daemon);
    let world = mailbox.await_own_world()?;
    let registered =
        started.and_then(|()| describe::register(&world)).and_then(|()| register_clients());
    setup::prepare(&world, registered, &mut mailbox)?;

    server().tell(FromServer::Listening { port: port()? });
    let (pid, directory) = (std::process::id(), directory.to_string_lossy().into());
    server().tell(FromServer::Report(Report::Serving(pmix::Server { pid, directory })));
    Ok(mailbox.serve()?)
}

fn start_library() -> Result<(), String> {
    let Server { host, spec, directory, .. } = server();
    doorman::check_on_duty()?;
    library::load(spec)?;
    let mut infos = Infos::default();
    infos.text("pmix.srv.nspace", SERVER_NAME).rank("pmix.srv.rank", 0).flag("pmix.srvr.tool");
    infos.text("pmix.hname", host).flag("pmix.fqdn");
    infos.text("pmix.srvr.tmpdir", directory).text("pmix.sys.tmpdir", directory);
    // SAFETY: the table is never freed, and the rest is copied.
    check("PMIx_server_init", unsafe {
        (library().init)(upcalls::table().as_ptr(), infos.as_ptr(), infos.len())
    })?;
    // A tool looks for this file under the name that the host has for itself.
    let rendezvous = |host: &str| format!("pmix.{host}.tool.{}", std::process::id());
    let _ =
        std::os::unix::fs::symlink(rendezvous(host), directory.join(rendezvous(&os::host_name())));
    debugging::watch()
}

fn register_clients() -> Result<(), String> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    server().share.ranks().try_for_each(|(rank, _)| {
        // SAFETY: with no callback, it returns when it is done with its arguments.
        check("PMIx_server_register_client", unsafe {
            (library().register_client)(
                &server().own(rank),
                user,
                group,
                null_mut(),
                None,
                null_mut(),
            )
        })
    })
}

/// What libpmix would have in the environment of this rank, as `NAME=VALUE`.
pub fn variables_for(rank: Rank) -> Result<Vec<OsString>, String> {
    let mut variables = null();
    // SAFETY: it makes a list of C strings.
    unsafe {
        check(
            "PMIx_server_setup_fork",
            (library().setup_fork)(&server().own(rank), &mut variables),
        )?;
        Ok(os_strings(variables))
    }
}

fn port() -> Result<u16, String> {
    let variables = variables_for(server().share.runs[0].ranks.start)?;
    let mut addresses =
        variables.iter().filter_map(|entry| entry.to_str()?.strip_prefix("PMIX_SERVER_URI"));
    let port =
        addresses.find_map(|address| address.rsplit_once("tcp4://127.0.0.1:")?.1.parse().ok());
    port.ok_or("libpmix does not listen on 127.0.0.1".into())
}

impl Server {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn tell(&self, message: FromServer) {
        self.state().tell(&message);
    }

    /// Returns what tells libpmix that its callback will follow.
    pub fn ask(
        &self,
        call: Call,
        timeout: Option<Duration>,
        then: impl FnOnce(Answer) + Send + 'static,
    ) -> Status {
        if frame::size(&call) > pmix::MAX_DATA_BYTES {
            return status::OUT_OF_RESOURCE;
        }
        let mut state = self.state();
        let number = state.requests_made;
        state.requests_made += 1;
        state.unanswered.insert(number, Box::new(then));
        state.tell(&FromServer::Report(Report::Request(number, Request { call, timeout })));
        status::SUCCESS
    }

    pub fn to_native(&self, proc: pmix::Proc) -> Proc {
        Proc::new(
            &pmix::namespace(self.spec.dvm_identity, proc.world),
            proc.rank.unwrap_or(RANK_WILDCARD),
        )
    }

    pub fn to_wire(&self, proc: &Proc) -> Option<pmix::Proc> {
        let (namespace, rank) = proc.name();
        let world = pmix::world_named(self.spec.dvm_identity, &namespace)?;
        Some(pmix::Proc { world, rank: (rank < RANK_WILDCARD).then_some(rank) })
    }

    /// From the job's number for one of our ranks.
    pub fn own(&self, rank: Rank) -> Proc {
        self.to_native(pmix::Proc { world: self.spec.id, rank: Some(rank - self.spec.first_rank) })
    }

    /// The job's number for it, unless it is a tool.
    pub fn number_of(&self, proc: &Proc) -> Option<Rank> {
        let proc = self.to_wire(proc).filter(|proc| proc.world == self.spec.id)?;
        proc.rank?.checked_add(self.spec.first_rank)
    }
}

impl State {
    pub fn tell(&mut self, message: &FromServer) {
        // If the daemon is gone, the thread that reads from it finds out.
        let _ = frame::write(&mut self.daemon, message);
    }
}

/// Some of libpmix's callbacks touch its queues with no lock, so they belong on its own thread.
/// It has no call for that, but runs the callback for a client that it does not know there.
pub fn on_library_thread(work: impl FnOnce() + Send + 'static) {
    unsafe extern "C" fn run(_: Status, work: Token) {
        // SAFETY: it is the box from below, and this is called once.
        unsafe { Box::from_raw(work.cast::<Box<dyn FnOnce()>>())() }
    }
    let work: Box<Box<dyn FnOnce()>> = Box::new(Box::new(work));
    // SAFETY: the name is copied.
    unsafe {
        (library().deregister_client)(
            &Proc::new("nobody", 0),
            Some(run),
            Box::into_raw(work).cast(),
        )
    }
}
