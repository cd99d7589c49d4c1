//! The state that libpmix's thread shares with the thread that reads from the daemon.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::ptr::null;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use rlaunch_wire::job::{JobSpec, Share};
use rlaunch_wire::pmix::{self, Answer, Call, FromServer, PmixReport, PmixRequest, WorldLayout};
use rlaunch_wire::{AttemptId, Rank, frame};

use super::abi::{Proc, RANK_WILDCARD, Status, Token, status};
use super::library::{check, library};
use super::values::{Infos, os_strings};
use super::{BoundCpus, ServerConfig};

static SERVER: OnceLock<Server> = OnceLock::new();

/// What to do with the answer to a request.
pub type Completion = Box<dyn FnOnce(Answer) + Send>;

pub struct Server {
    pub host: String,
    pub spec: Arc<JobSpec>,
    pub share: Share,
    pub cpus: BTreeMap<Rank, BoundCpus>,
    pub directory: PathBuf,
    state: Mutex<ServerState>,
}

pub struct ServerState {
    daemon: UnixStream,
    requests_made: u64,
    pub unanswered: BTreeMap<u64, Completion>,
    /// The worlds that libpmix has been told of.
    pub worlds: BTreeMap<AttemptId, Arc<WorldLayout>>,
    /// The ranks that wait in `PMIx_Finalize` until the daemon has noted it, oldest first.
    pub finalizing: VecDeque<Completion>,
    /// The ranks that have been released, to be told again as each is ready to hear it.
    pub released: Vec<Proc>,
    /// Boxed, since libpmix has pointers into them.
    pub unsent: BTreeMap<usize, Box<UnsentEvent>>,
}

/// An event that libpmix is still reading.
pub struct UnsentEvent {
    pub source: Proc,
    pub details: Infos,
}

pub fn server() -> &'static Server {
    SERVER.get().expect("libpmix is started after this is set")
}

pub fn init(config: ServerConfig, directory: &Path, daemon: UnixStream) {
    let ServerConfig { host, spec, share, cpus } = config;
    let state = Mutex::new(ServerState {
        daemon,
        requests_made: 0,
        unanswered: BTreeMap::new(),
        worlds: BTreeMap::new(),
        finalizing: VecDeque::new(),
        released: Vec::new(),
        unsent: BTreeMap::new(),
    });
    SERVER.get_or_init(|| Server { host, spec, share, cpus, directory: directory.into(), state });
}

/// What libpmix would have in the environment of this rank, as `NAME=VALUE`.
pub fn variables_for(rank: Rank) -> Result<Vec<OsString>, String> {
    let mut variables = null();
    // SAFETY: the name is copied, and the list is made anew.
    let status = unsafe { (library().setup_fork)(&server().own(rank), &mut variables) };
    check("PMIx_server_setup_fork", status)?;
    // SAFETY: it has made a list of C strings.
    Ok(unsafe { os_strings(variables) })
}

impl Server {
    pub fn state(&self) -> MutexGuard<'_, ServerState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn tell(&self, message: FromServer) {
        self.state().tell(&message);
    }

    pub fn report(&self, report: PmixReport) {
        self.tell(FromServer::Report(report));
    }

    /// Sends a request to the head. `SUCCESS` tells libpmix that `then` will be called.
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
        let request = PmixRequest { call, timeout };
        state.tell(&FromServer::Report(PmixReport::Request { number, request }));
        status::SUCCESS
    }

    pub fn to_native(&self, proc: pmix::WorldRank) -> Proc {
        let namespace = pmix::namespace(self.spec.dvm_identity, proc.world);
        Proc::new(&namespace, proc.rank.unwrap_or(RANK_WILDCARD))
    }

    /// libpmix's name for all the ranks of a world.
    pub fn whole(&self, world: AttemptId) -> Proc {
        self.to_native(pmix::WorldRank { world, rank: None })
    }

    /// `None` for a process that is of no world of this DVM.
    pub fn to_wire(&self, proc: &Proc) -> Option<pmix::WorldRank> {
        let (namespace, rank) = proc.name();
        let world = pmix::world_named(self.spec.dvm_identity, &namespace)?;
        Some(pmix::WorldRank { world, rank: (rank < RANK_WILDCARD).then_some(rank) })
    }

    /// libpmix's name for one of this world's ranks, given its number in the job.
    pub fn own(&self, rank: Rank) -> Proc {
        let rank_in_world = rank - self.spec.first_rank;
        self.to_native(pmix::WorldRank { world: self.spec.id, rank: Some(rank_in_world) })
    }

    /// The job's number for the first rank of this host.
    pub fn first_own_rank(&self) -> Rank {
        self.share.runs[0].ranks.start
    }

    /// The rank's number in the job. `None` for a tool, or a rank of another world.
    pub fn number_of(&self, proc: &Proc) -> Option<Rank> {
        let proc = self.to_wire(proc).filter(|proc| proc.world == self.spec.id)?;
        proc.rank?.checked_add(self.spec.first_rank)
    }
}

impl ServerState {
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

    // The outer box makes a pointer that is thin enough for a token.
    let work: Box<Box<dyn FnOnce()>> = Box::new(Box::new(work));
    let token = Box::into_raw(work).cast();
    let nobody = Proc::new("nobody", 0);
    // SAFETY: the name is copied.
    unsafe { (library().deregister_client)(&nobody, Some(run), token) }
}
