//! The PMI server for one job's ranks on one host. Keys cross the tree at each barrier.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use rlaunch_wire::inspection::Autopsy;
use rlaunch_wire::job::{Debugging, ExitStatus, JobSpec, Share};
use rlaunch_wire::pmi::{PmiReply, PmiRequest};
use rlaunch_wire::pmix::{
    Answer, Call, Caller, Collective, MAX_DATA_BYTES, PmixRequest, Publication, Refusal,
    SpawnRequest, WorldRank,
};
use rlaunch_wire::tree::{JobReport, KeyValues, RankExit};
use rlaunch_wire::{Rank, frame};

use super::calls::{Asker, Calls};
use super::channel::Channel;
use super::{DaemonAction, JobAction};

/// MPICH 5 puts about 7 kB from each rank.
const MAX_PUT_BYTES_PER_RANK: usize = 16 << 20;
/// Keeps a message of the longest entries that PMI can carry to 2 MB.
const ENTRIES_PER_MESSAGE: usize = 256;

#[derive(Debug)]
pub(super) struct PmiServer {
    spec: Arc<JobSpec>,
    pub calls: Calls,
    /// The ranks that have not exited.
    clients: BTreeMap<Rank, Client>,
    store: BTreeMap<Bytes, Bytes>,
    host_store: BTreeMap<Bytes, Bytes>,
    unpublished: KeyValues,
    waiting: BTreeSet<Rank>,
    barriers_reported: u32,
    barriers_released: u32,
}

#[derive(Debug, Default)]
struct Client {
    program: usize,
    barriers: u32,
    put_bytes: usize,
    initialized: bool,
    /// It has spoken PMI or PMIx.
    has_joined: bool,
    has_joined_pmix: bool,
    has_aborted: bool,
    /// Stopped for a debugger, or due to be.
    is_held: bool,
    /// It is served again when what it waits for may have happened.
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
        let mapping = spec.process_mapping.clone();
        let mapping = mapping.map(|value| ("PMI_process_mapping".into(), value.into()));
        let from_parent = spec.launch.programs.iter().flat_map(|program| &program.pmi_keys);
        Self {
            store: from_parent.cloned().chain(mapping).collect(),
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

    pub fn expect(&mut self, share: &Share) {
        let Debugging { stop_in_init, stop_on_exec, .. } = self.spec.launch.debugging;
        let is_held = stop_in_init || stop_on_exec;
        let client = |(rank, program)| (rank, Client { program, is_held, ..Client::default() });
        self.clients.extend(share.ranks().map(client));
    }

    pub fn is_running(&self, rank: Rank) -> bool {
        self.clients.contains_key(&rank)
    }

    /// Each rank that runs, with whether it has joined and whether it waits in a barrier.
    pub fn standings(&self) -> impl Iterator<Item = (Rank, bool, bool)> {
        let clients = self.clients.iter();
        clients.map(|(&rank, client)| (rank, client.has_joined, self.waiting.contains(&rank)))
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

    pub fn note_pmix(&mut self, rank: Rank, is_present: bool) {
        if let Some(client) = self.clients.get_mut(&rank) {
            (client.initialized, client.has_joined_pmix, client.has_joined) =
                (is_present, true, true);
        }
    }

    pub fn let_go(&mut self, ranks: Option<&[Rank]>, channel: &mut Channel) {
        for (rank, client) in &mut self.clients {
            client.is_held &= ranks.is_some_and(|ranks| !ranks.contains(rank));
        }
        self.serve_deferred(channel);
    }

    fn serve_deferred(&mut self, channel: &mut Channel) {
        let deferred =
            self.clients.iter_mut().filter_map(|(&rank, c)| Some((rank, c.deferred.take()?)));
        for (rank, request) in Vec::from_iter(deferred) {
            self.serve(rank, request, channel);
        }
    }

    pub fn serve(&mut self, rank: Rank, request: PmiRequest, channel: &mut Channel) {
        let Some(client) = self.clients.get_mut(&rank) else { return };
        client.has_joined = true;
        let reply = match request {
            PmiRequest::Init { .. }
                if client.is_held && self.spec.launch.debugging.stop_in_init =>
            {
                return client.deferred = Some(request);
            }
            PmiRequest::Init { version } => {
                client.initialized = matches!(version, 1 | 2);
                PmiReply::Init(client.initialized.then_some(version))
            }
            PmiRequest::GetIdentity => {
                let (rank, size) = (rank - self.spec.first_rank, self.spec.size);
                PmiReply::Identity { rank, size, appnum: client.program }
            }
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
                self.host_store.extend(accepted.then_some((key, value)));
                self.serve_deferred(channel);
                PmiReply::Put { accepted }
            }
            PmiRequest::GetOnHost { ref key, wait } => match self.host_store.get(key) {
                None if wait => return client.deferred = Some(request),
                value => PmiReply::Get(value.cloned()),
            },
            PmiRequest::Finalize => {
                client.initialized = false;
                PmiReply::Finalize
            }
            PmiRequest::Unsupported(name) => PmiReply::Unsupported(name),
            PmiRequest::Spawn(programs) => {
                let parent = rank - self.spec.first_rank;
                let call =
                    Call::Spawn(SpawnRequest { parent, programs, ..SpawnRequest::default() });
                return self.call(Asker::Rank(rank, "spawn_result"), call, channel);
            }
            PmiRequest::Publish { service, port: value } => {
                let owner = name_owner();
                let port = Publication { owner, value, is_read_once: false, is_shared: true };
                let call = Call::Publish(vec![(name_key(&service), port)]);
                return self.call(Asker::Rank(rank, "publish_result"), call, channel);
            }
            PmiRequest::Unpublish { service } => {
                let call = Call::Unpublish { owner: name_owner(), keys: vec![name_key(&service)] };
                return self.call(Asker::Rank(rank, "unpublish_result"), call, channel);
            }
            PmiRequest::Lookup { service } => {
                let call = Call::Lookup { keys: vec![name_key(&service)], wait: false };
                return self.call(Asker::Rank(rank, "lookup_result"), call, channel);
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
        channel.act(DaemonAction::Job(self.spec.id, JobAction::Pmi(rank, reply)));
    }

    fn call(&mut self, asker: Asker, call: Call, channel: &mut Channel) {
        self.calls.make(asker, PmixRequest { call, timeout: None }, channel);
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
            Some(Asker::Rank(rank, name)) => {
                let reply = JobAction::Pmi(rank, reply_for(name, answer));
                channel.act(DaemonAction::Job(self.spec.id, reply));
            }
            Some(Asker::Barrier) => {
                let Answer::Gathered(data, _) = answer else {
                    self.open_barrier(&reply_for("barrier_out", answer), channel);
                    return false;
                };
                let mut data = &data[..];
                let hosts = std::iter::from_fn(|| frame::read::<KeyValues>(&mut data).ok());
                self.store.extend(hosts.flatten());
                self.open_barrier(&PmiReply::Barrier, channel);
            }
            None => {}
        }
        false
    }

    pub fn handle_exit(
        &mut self,
        rank: Rank,
        status: ExitStatus,
        autopsy: Autopsy,
        channel: &mut Channel,
    ) {
        let Some(Client { barriers, initialized, has_joined_pmix, .. }) =
            self.clients.remove(&rank)
        else {
            return;
        };
        self.waiting.remove(&rank);
        let exit =
            RankExit { rank, status, barriers, unfinalized: initialized, has_joined_pmix, autopsy };
        channel.report_job(self.spec.id, JobReport::Exited(exit));
        // The head must learn that the others are waiting for a rank that will never come.
        self.report_barrier_once_full(channel);
    }

    fn report_barrier_once_full(&mut self, channel: &mut Channel) {
        let full = !self.waiting.is_empty() && self.waiting.len() == self.clients.len();
        if !full || self.barriers_reported != self.barriers_released {
            return;
        }
        let (id, ordinal) = (self.spec.id, self.barriers_reported);
        let entries = std::mem::take(&mut self.unpublished);
        self.barriers_reported += 1;
        // The head counts barriers for the job's own ranks alone. Any other world has a fence.
        if self.spec.first_rank > 0 {
            let mut data = frame::encode(&entries);
            // The head refuses anything over the limit, and this much still fits in a frame.
            data.truncate(MAX_DATA_BYTES + 1);
            let world = vec![WorldRank { world: id, rank: None }];
            let fence = Call::Gather(Collective::Fence, world, data.into());
            return self.call(Asker::Barrier, fence, channel);
        }
        for entries in entries.chunks(ENTRIES_PER_MESSAGE) {
            channel.report_job(id, JobReport::Put(ordinal, entries.to_vec()));
        }
        channel.report_job(id, JobReport::Barrier(ordinal));
    }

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
            channel.act(DaemonAction::Job(self.spec.id, JobAction::Pmi(rank, reply.clone())));
        }
    }
}

/// PMIx clients could not unpack these values, so they have names of their own.
fn name_key(service: &str) -> String {
    format!("pmi:{service}")
}

/// As under Hydra, any rank of a job may withdraw what another has published.
fn name_owner() -> rlaunch_wire::pmix::Name {
    ("pmi".to_owned(), 0)
}

fn reply_for(name: &'static str, answer: &Answer) -> PmiReply {
    match answer {
        Answer::Found(found) if let Some((_, port)) = found.first() => {
            PmiReply::Port(port.value.clone())
        }
        Answer::Refused(refusal) => {
            let why = match refusal {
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
            PmiReply::Failed(name, why)
        }
        _ => PmiReply::Done(name),
    }
}
