//! The PMI server for one job's ranks on one host. Keys cross the tree at each barrier.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use rlaunch_wire::inspection::ExitDetails;
use rlaunch_wire::job::{Debugging, ExitStatus, JobSpec, Share};
use rlaunch_wire::pmi::{PmiReply, PmiRequest};
use rlaunch_wire::pmix::{
    Answer, Call, Caller, Collective, MAX_DATA_BYTES, Name, PmixRequest, Publication, Refusal,
    SpawnRequest, WorldRank,
};
use rlaunch_wire::tree::{JobReport, KeyValues, RankExit};
use rlaunch_wire::{Rank, frame};

use super::calls::{Asker, Calls};
use super::channel::Channel;
use super::{DaemonAction, JobAction};

/// Stops a rank that puts in a loop. MPICH 5 puts about 7 kB from each rank.
const MAX_PUT_BYTES_PER_RANK: usize = 16 << 20;
/// Keeps a message of the longest entries that PMI can carry to 2 MB.
const ENTRIES_PER_MESSAGE: usize = 256;

#[derive(Debug)]
pub(super) struct PmiServer {
    spec: Arc<JobSpec>,
    pub calls: Calls,
    /// The ranks that have not exited.
    clients: BTreeMap<Rank, Client>,
    /// What this host's ranks have put, and what all others had put by the last barrier.
    store: BTreeMap<Bytes, Bytes>,
    /// PMI-2's node attributes, which never leave the host.
    host_store: BTreeMap<Bytes, Bytes>,
    /// What has been put here since the last barrier.
    unpublished: KeyValues,
    /// The ranks that are in the current barrier.
    waiting: BTreeSet<Rank>,
    barriers_reported: u32,
    barriers_released: u32,
}

#[derive(Debug, Default)]
struct Client {
    program: usize,
    barriers: u32,
    put_bytes: usize,
    /// It has initialized PMI or PMIx, and has not finalized.
    initialized: bool,
    /// It has spoken PMI or PMIx.
    has_joined: bool,
    has_joined_pmix: bool,
    has_aborted: bool,
    /// Stopped for a debugger, or due to be.
    is_held: bool,
    /// A request that is served again when what it waits for may have happened.
    deferred: Option<PmiRequest>,
}

impl Client {
    /// Returns whether it may put that much.
    fn charge(&mut self, key: &Bytes, value: &Bytes) -> bool {
        self.put_bytes += size_of::<(Bytes, Bytes)>() + key.len() + value.len();
        self.put_bytes <= MAX_PUT_BYTES_PER_RANK
    }
}

impl PmiServer {
    pub fn new(spec: Arc<JobSpec>) -> Self {
        let from_parent = spec.launch.programs.iter().flat_map(|program| &program.pmi_keys);
        let mut store = BTreeMap::from_iter(from_parent.cloned());
        if let Some(mapping) = &spec.process_mapping {
            store.insert("PMI_process_mapping".into(), mapping.clone().into());
        }
        Self {
            store,
            calls: Calls::new(spec.id),
            spec,
            clients: BTreeMap::new(),
            host_store: BTreeMap::new(),
            unpublished: Vec::new(),
            waiting: BTreeSet::new(),
            barriers_reported: 0,
            barriers_released: 0,
        }
    }

    /// These ranks are about to start.
    pub fn expect(&mut self, share: &Share) {
        let Debugging { stop_in_init, stop_on_exec, .. } = self.spec.launch.debugging;
        let is_held = stop_in_init || stop_on_exec;
        for (rank, program) in share.ranks() {
            self.clients.insert(rank, Client { program, is_held, ..Client::default() });
        }
    }

    pub fn is_running(&self, rank: Rank) -> bool {
        self.clients.contains_key(&rank)
    }

    /// The ranks that have not exited.
    pub fn running(&self) -> impl Iterator<Item = Rank> {
        self.clients.keys().copied()
    }

    /// Whether the rank has spoken PMI or PMIx.
    pub fn has_joined(&self, rank: Rank) -> bool {
        self.clients.get(&rank).is_some_and(|client| client.has_joined)
    }

    pub fn is_in_barrier(&self, rank: Rank) -> bool {
        self.waiting.contains(&rank)
    }

    /// Whether a rank waits for a debugger.
    pub fn holds_any(&self) -> bool {
        self.clients.values().any(|client| client.is_held)
    }

    /// Whether it has begun to speak PMI or PMIx, and has not said that it is done.
    pub fn is_unfinalized(&self, rank: Rank) -> bool {
        self.clients.get(&rank).is_some_and(|client| client.initialized)
    }

    pub fn has_aborted(&self, rank: Rank) -> bool {
        self.clients.get(&rank).is_some_and(|client| client.has_aborted)
    }

    /// The ranks that run, and are waiting for neither a barrier nor a debugger.
    pub fn unhindered(&self) -> impl Iterator<Item = Rank> {
        let unheld = self.clients.iter().filter(|(_, client)| !client.is_held);
        unheld.map(|(&rank, _)| rank).filter(|rank| !self.waiting.contains(rank))
    }

    /// The rank has connected to its PMIx server, or has finalized there.
    pub fn note_pmix(&mut self, rank: Rank, is_present: bool) {
        if let Some(client) = self.clients.get_mut(&rank) {
            client.initialized = is_present;
            client.has_joined = true;
            client.has_joined_pmix = true;
        }
    }

    /// These ranks, or all, need wait no longer for a debugger.
    pub fn let_go(&mut self, ranks: Option<&[Rank]>, channel: &mut Channel) {
        for (rank, client) in &mut self.clients {
            if ranks.is_none_or(|ranks| ranks.contains(rank)) {
                client.is_held = false;
            }
        }
        self.serve_deferred(channel);
    }

    fn serve_deferred(&mut self, channel: &mut Channel) {
        let mut deferred = Vec::new();
        for (&rank, client) in &mut self.clients {
            if let Some(request) = client.deferred.take() {
                deferred.push((rank, request));
            }
        }
        for (rank, request) in deferred {
            self.serve(rank, request, channel);
        }
    }

    pub fn serve(&mut self, rank: Rank, request: PmiRequest, channel: &mut Channel) {
        let Some(client) = self.clients.get_mut(&rank) else { return };
        client.has_joined = true;
        let must_wait = match &request {
            PmiRequest::Init { .. } => client.is_held && self.spec.launch.debugging.stop_in_init,
            PmiRequest::GetOnHost { key, wait } => *wait && !self.host_store.contains_key(key),
            _ => false,
        };
        if must_wait {
            client.deferred = Some(request);
            return;
        }

        let rank_in_world = rank - self.spec.first_rank;
        let reply = match request {
            PmiRequest::Init { version } => {
                client.initialized = matches!(version, 1 | 2);
                PmiReply::Init(client.initialized.then_some(version))
            }
            PmiRequest::GetIdentity => PmiReply::Identity {
                rank: rank_in_world,
                size: self.spec.size,
                appnum: client.program,
            },
            PmiRequest::GetMaxes => PmiReply::Maxes,
            PmiRequest::GetAppnum => PmiReply::Appnum(client.program),
            PmiRequest::GetUniverseSize => PmiReply::UniverseSize(self.spec.universe_size),
            PmiRequest::GetNamespace => PmiReply::Namespace(self.spec.namespace()),
            PmiRequest::Put { key, value } => {
                let accepted = client.charge(&key, &value);
                if accepted {
                    self.store.insert(key.clone(), value.clone());
                    self.unpublished.push((key, value));
                }
                PmiReply::Put { accepted }
            }
            PmiRequest::Get { key } => PmiReply::Get(self.store.get(&key).cloned()),
            PmiRequest::PutOnHost { key, value } => {
                let accepted = client.charge(&key, &value);
                if accepted {
                    self.host_store.insert(key, value);
                }
                self.serve_deferred(channel);
                PmiReply::Put { accepted }
            }
            PmiRequest::GetOnHost { key, .. } => PmiReply::Get(self.host_store.get(&key).cloned()),
            PmiRequest::Finalize => {
                client.initialized = false;
                PmiReply::Finalize
            }
            PmiRequest::Unsupported(name) => PmiReply::Unsupported(name),
            PmiRequest::Spawn(programs) => {
                let request =
                    SpawnRequest { parent: rank_in_world, programs, ..Default::default() };
                return self.call_for(rank, "spawn_result", Call::Spawn(request), channel);
            }
            PmiRequest::Publish { service, port } => {
                return self.call_for(rank, "publish_result", publish(&service, port), channel);
            }
            PmiRequest::Unpublish { service } => {
                let call = Call::Unpublish { owner: name_owner(), keys: vec![name_key(&service)] };
                return self.call_for(rank, "unpublish_result", call, channel);
            }
            PmiRequest::Lookup { service } => {
                let call = Call::Lookup { keys: vec![name_key(&service)], wait: false };
                return self.call_for(rank, "lookup_result", call, channel);
            }
            PmiRequest::Barrier => {
                client.barriers += 1;
                self.waiting.insert(rank);
                return self.report_barrier_once_full(channel);
            }
            PmiRequest::Abort { code } => {
                client.has_aborted = true;
                return channel.report_job(self.spec.id, JobReport::Aborted { rank, code });
            }
        };
        self.reply(rank, reply, channel);
    }

    fn reply(&self, rank: Rank, reply: PmiReply, channel: &mut Channel) {
        channel.act(DaemonAction::Job(self.spec.id, JobAction::Pmi { rank, reply }));
    }

    /// Asks the head on the rank's behalf. The answer becomes the PMI reply of this name.
    fn call_for(
        &mut self,
        rank: Rank,
        reply_name: &'static str,
        call: Call,
        channel: &mut Channel,
    ) {
        let request = PmixRequest { call, timeout: None };
        self.calls.make(Asker::Rank { rank, reply_name }, request, channel);
    }

    /// Returns whether the answer is for the PMIx server, whose own number the caller then has.
    pub fn route_answer(
        &mut self,
        caller: &mut Caller,
        answer: &Answer,
        channel: &mut Channel,
    ) -> bool {
        match self.calls.close(caller.number) {
            Some(Asker::PmixServer(number)) => {
                caller.number = number;
                return true;
            }
            Some(Asker::Rank { rank, reply_name }) => {
                self.reply(rank, reply_for(reply_name, answer), channel);
            }
            Some(Asker::Barrier) => self.end_fence(answer, channel),
            None => {}
        }
        false
    }

    pub fn handle_exit(
        &mut self,
        rank: Rank,
        status: ExitStatus,
        details: ExitDetails,
        channel: &mut Channel,
    ) {
        let Some(client) = self.clients.remove(&rank) else { return };
        self.waiting.remove(&rank);
        let exit = RankExit {
            rank,
            status,
            barriers: client.barriers,
            unfinalized: client.initialized,
            has_joined_pmix: client.has_joined_pmix,
            details,
        };
        channel.report_job(self.spec.id, JobReport::Exited(exit));
        // The head must learn that the others are waiting for a rank that will never come.
        self.report_barrier_once_full(channel);
    }

    fn report_barrier_once_full(&mut self, channel: &mut Channel) {
        let is_full = !self.waiting.is_empty() && self.waiting.len() == self.clients.len();
        let is_reported = self.barriers_reported != self.barriers_released;
        if !is_full || is_reported {
            return;
        }
        let barrier = self.barriers_reported;
        self.barriers_reported += 1;
        let entries = std::mem::take(&mut self.unpublished);

        // The head counts barriers for the job's own ranks alone. Any other world has a fence.
        if self.spec.first_rank > 0 {
            return self.begin_fence(&entries, channel);
        }
        for keys in entries.chunks(ENTRIES_PER_MESSAGE) {
            channel.report_job(self.spec.id, JobReport::Put { barrier, keys: keys.to_vec() });
        }
        channel.report_job(self.spec.id, JobReport::Barrier(barrier));
    }

    fn begin_fence(&mut self, entries: &KeyValues, channel: &mut Channel) {
        let mut data = frame::encode(entries);
        // The head refuses anything over the limit, and this much still fits in a frame.
        data.truncate(MAX_DATA_BYTES + 1);
        let members = vec![WorldRank { world: self.spec.id, rank: None }];
        let call = Call::Gather { collective: Collective::Fence, members, data: data.into() };
        self.calls.make(Asker::Barrier, PmixRequest { call, timeout: None }, channel);
    }

    fn end_fence(&mut self, answer: &Answer, channel: &mut Channel) {
        let Answer::Gathered { data, .. } = answer else {
            return self.open_barrier(&reply_for("barrier_out", answer), channel);
        };
        // It has one frame from each host.
        let mut frames = &data[..];
        while let Ok(entries) = frame::read::<KeyValues>(&mut frames) {
            self.store.extend(entries);
        }
        self.open_barrier(&PmiReply::Barrier, channel);
    }

    /// Takes in keys that were put before this barrier. A new head repeats the last barrier's.
    pub fn publish(&mut self, ordinal: u32, entries: KeyValues) {
        if ordinal == self.barriers_released {
            self.store.extend(entries);
        }
    }

    pub fn release(&mut self, ordinal: u32, channel: &mut Channel) {
        if ordinal == self.barriers_released {
            self.open_barrier(&PmiReply::Barrier, channel);
        }
    }

    fn open_barrier(&mut self, reply: &PmiReply, channel: &mut Channel) {
        self.barriers_released += 1;
        for rank in std::mem::take(&mut self.waiting) {
            self.reply(rank, reply.clone(), channel);
        }
    }
}

fn publish(service: &str, port: Bytes) -> Call {
    let owner = name_owner();
    let publication = Publication { owner, value: port, is_read_once: false, is_shared: true };
    Call::Publish(vec![(name_key(service), publication)])
}

/// PMIx clients could not unpack these values, so they have names of their own.
fn name_key(service: &str) -> String {
    format!("pmi:{service}")
}

/// As under Hydra, any rank of a job may withdraw what another has published.
fn name_owner() -> Name {
    ("pmi".to_owned(), 0)
}

fn reply_for(name: &'static str, answer: &Answer) -> PmiReply {
    match answer {
        Answer::Found(found) if let Some((_, port)) = found.first() => {
            PmiReply::Port(port.value.clone())
        }
        Answer::Refused(refusal) => {
            let reason = match refusal {
                Refusal::NotFound => "service_not_found",
                Refusal::Duplicate => "key_already_present",
                Refusal::TimedOut => "timed_out",
                Refusal::NoRoom => "no_room",
                Refusal::MemberMissing => "a_rank_has_exited",
                Refusal::UnknownHost => "unknown_host",
                Refusal::NoProgram => "program_not_found",
                Refusal::NotExecutable => "program_not_executable",
                Refusal::NotStarted => "not_started",
            };
            PmiReply::Failed { command: name, reason }
        }
        _ => PmiReply::Done(name),
    }
}
