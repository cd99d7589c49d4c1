//! What libpmix calls, on its own thread, when it needs its host.
//!
//! Each function's arguments are valid until it returns. One that returns `SUCCESS` calls its
//! callback once, later, and whatever it passes to that lives until libpmix has released it.

#![expect(clippy::undocumented_unsafe_blocks, reason = "the rules above are the reason for each")]

use std::ffi::{c_char, c_int};
use std::ptr::null;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use rlaunch_wire::output::{Chunk, Stream};
use rlaunch_wire::pmix::{
    self, Answer, Call, Collective, EventScope, FromServer, PmixEvent, PmixReport, Publication,
    Refusal,
};

use super::SERVER_NAME;
use super::abi::{self, App, Info, OnData, OnDone, OnFound, OnInfos, OnNamed, OnSpawned};
use super::abi::{Proc, Published, Query, Slot, Status, Token, range, status};
use super::queries::Question;
use super::server::{on_library_thread, server};
use super::spawn::{Rejection, Spawn};
use super::values::{Infos, find, os_string, os_strings, pack, slice, to_field};

const GROUP_DATA: &str = "pmix.grp.endpt";

/// libpmix refuses whatever has no function here.
pub fn table() -> &'static [*const ()] {
    let mut table = vec![null(); abi::SLOTS];
    for (slot, function) in [
        (Slot::ClientConnected, client_connected as *const ()),
        (Slot::ClientFinalized, client_finalized as _),
        (Slot::Abort, abort as _),
        (Slot::Fence, fence as _),
        (Slot::DirectModex, direct_modex as _),
        (Slot::Publish, publish as _),
        (Slot::Lookup, lookup as _),
        (Slot::Unpublish, unpublish as _),
        (Slot::Spawn, spawn as _),
        (Slot::Connect, connect as _),
        (Slot::Disconnect, disconnect as _),
        (Slot::RegisterEvents, register_events as _),
        (Slot::NotifyEvent, notify_event as _),
        (Slot::Query, query as _),
        (Slot::ToolConnected, tool_connected as _),
        (Slot::Log, log as _),
        (Slot::JobControl, job_control as _),
        (Slot::Group, group as _),
    ] {
        table[slot as usize] = function;
    }
    table.leak()
}

/// A token that may pass through other threads, since only libpmix's own will use it.
struct SendToken(Token);

unsafe impl Send for SendToken {}

impl SendToken {
    fn get(self) -> Token {
        self.0
    }
}

fn status_of(answer: &Answer) -> Status {
    let Answer::Refused(refusal) = answer else { return status::SUCCESS };
    match refusal {
        Refusal::NotFound => status::NOT_FOUND,
        Refusal::Duplicate => status::DUPLICATE_KEY,
        Refusal::TimedOut => status::TIMEOUT,
        Refusal::NoRoom => status::OUT_OF_RESOURCE,
        Refusal::MemberMissing => status::UNREACHABLE,
        Refusal::UnknownHost => status::FAILED_TO_MAP,
        Refusal::NoProgram => status::EXE_NOT_FOUND,
        Refusal::NotExecutable => status::APP_NOT_EXECUTABLE,
        Refusal::NotStarted => status::FAILED_TO_LAUNCH,
    }
}

fn timeout(infos: &[Info]) -> Option<Duration> {
    find(infos, "pmix.timeout")?.seconds()
}

fn then_done(done: Option<OnDone>, token: Token) -> impl FnOnce(Answer) + Send {
    let token = SendToken(token);
    move |answer| _ = done.map(|done| unsafe { done(status_of(&answer), token.get()) })
}

unsafe extern "C" fn free<T>(boxed: Token) {
    drop(unsafe { Box::from_raw(boxed.cast::<T>()) });
}

fn then_data(done: OnData, token: Token) -> impl FnOnce(Answer) + Send {
    let token = SendToken(token);
    move |answer| {
        let status = status_of(&answer);
        let data = Box::new(match answer {
            Answer::Gathered(data, _) | Answer::Fetched(data) => data,
            _ => Bytes::new(),
        });
        let (start, length) = (if data.is_empty() { null() } else { data.as_ptr() }, data.len());
        unsafe {
            done(
                status,
                start,
                length,
                token.get(),
                Some(free::<Bytes>),
                Box::into_raw(data).cast(),
            )
        }
    }
}

fn then_infos(
    done: OnInfos,
    token: Token,
    fill: impl FnOnce(&mut Infos, Answer) + Send,
) -> impl FnOnce(Answer) + Send {
    let token = SendToken(token);
    move |answer| {
        let (status, mut infos) = (status_of(&answer), Box::<Infos>::default());
        fill(&mut infos, answer);
        let (start, count) = (if infos.is_empty() { null() } else { infos.as_ptr() }, infos.len());
        unsafe {
            done(
                status,
                start,
                count,
                token.get(),
                Some(free::<Infos>),
                Box::into_raw(infos).cast(),
            )
        }
    }
}

fn gather(
    collective: Collective,
    procs: &[Proc],
    infos: &[Info],
    data: &[u8],
    then: impl FnOnce(Answer) + Send + 'static,
) -> Status {
    match procs.iter().map(|proc| server().to_wire(proc)).collect() {
        Some(procs) => server().ask(
            Call::Gather(collective, procs, Bytes::copy_from_slice(data)),
            timeout(infos),
            then,
        ),
        // Such as a process of another DVM.
        None => status::NOT_FOUND,
    }
}

extern "C" fn client_connected(proc: &Proc) -> Status {
    server().number_of(proc).inspect(|&rank| server().tell(FromServer::Joined(rank)));
    status::DONE_AT_ONCE
}

extern "C" fn client_finalized(
    proc: &Proc,
    _: Token,
    done: Option<OnDone>,
    token: Token,
) -> Status {
    let Some(rank) = server().number_of(proc) else { return status::DONE_AT_ONCE };
    let mut state = server().state();
    state.finalizing.push_back(Box::new(then_done(done, token)));
    state.tell(&FromServer::Finalized(rank));
    status::SUCCESS
}

/// The rank gets no answer but the end of its job, even if it has named only other ranks. libpmix
/// would report a refusal to it as success.
extern "C" fn abort(proc: &Proc, _: Token, code: c_int) -> Status {
    let Some(rank) = server().number_of(proc) else { return status::NOT_SUPPORTED };
    server().tell(FromServer::Aborted(rank, code));
    status::SUCCESS
}

unsafe extern "C" fn fence(
    procs: *const Proc,
    count: usize,
    infos: *const Info,
    info_count: usize,
    data: *const u8,
    length: usize,
    done: OnData,
    token: Token,
) -> Status {
    let (procs, infos, data) =
        unsafe { (slice(procs, count), slice(infos, info_count), slice(data, length)) };
    gather(Collective::Fence, procs, infos, data, then_data(done, token))
}

unsafe extern "C" fn connect(
    procs: *const Proc,
    count: usize,
    infos: *const Info,
    info_count: usize,
    done: Option<OnDone>,
    token: Token,
) -> Status {
    let (procs, infos) = unsafe { (slice(procs, count), slice(infos, info_count)) };
    gather(Collective::Connect, procs, infos, &[], then_done(done, token))
}

unsafe extern "C" fn disconnect(
    procs: *const Proc,
    count: usize,
    infos: *const Info,
    info_count: usize,
    done: Option<OnDone>,
    token: Token,
) -> Status {
    let (procs, infos) = unsafe { (slice(procs, count), slice(infos, info_count)) };
    gather(Collective::Disconnect, procs, infos, &[], then_done(done, token))
}

unsafe extern "C" fn group(
    operation: c_int,
    name: *const c_char,
    procs: *const Proc,
    count: usize,
    infos: *const Info,
    info_count: usize,
    done: OnInfos,
    token: Token,
) -> Status {
    let (name, procs, infos) =
        unsafe { (os_string(name), slice(procs, count), slice(infos, info_count)) };
    let (name, members) = (name.to_string_lossy().into(), procs.to_vec());
    if operation != abi::GROUP_CONSTRUCT {
        // libpmix 5.0.8 asks twice for a group within one host, unless it is answered at once.
        if find(infos, "pmix.grp.lcl").is_some() {
            return status::DONE_AT_ONCE;
        }
        return gather(
            Collective::DissolveGroup(name),
            procs,
            infos,
            &[],
            then_infos(done, token, |_, _| ()),
        );
    }
    if find(infos, "pmix.grp.add").is_some() {
        return status::NOT_SUPPORTED;
    }
    let then = then_infos(done, token, move |results, answer| {
        let Answer::Gathered(data, number) = answer else { return };
        results.size("pmix.grp.ctxid", number as usize).procs("pmix.grp.mbrs", &members);
        if !data.is_empty() {
            results.bytes(GROUP_DATA, &data);
        }
    });
    gather(
        Collective::FormGroup(name),
        procs,
        infos,
        find(infos, GROUP_DATA).map_or(&[], Info::bytes),
        then,
    )
}

unsafe extern "C" fn direct_modex(
    proc: &Proc,
    infos: *const Info,
    count: usize,
    done: OnData,
    token: Token,
) -> Status {
    let Some(proc) = server().to_wire(proc) else { return status::NOT_FOUND };
    server().ask(Call::Fetch(proc), timeout(unsafe { slice(infos, count) }), then_data(done, token))
}

unsafe extern "C" fn publish(
    owner: &Proc,
    infos: *const Info,
    count: usize,
    done: Option<OnDone>,
    token: Token,
) -> Status {
    let infos = unsafe { slice(infos, count) };
    let is_read_once =
        find(infos, "pmix.persist").map(Info::number) == Some(abi::PERSIST_FIRST_READ);
    let range = find(infos, "pmix.range").map(|range| range.number() as u8);
    let is_shared = !matches!(range, Some(range::LOCAL | range::NAMESPACE | range::PROC_LOCAL));
    let entries = infos.iter().filter(|info| !info.key().starts_with("pmix."));
    let entries = entries.map(|info| {
        (
            info.key(),
            Publication { owner: owner.name(), value: pack([info]), is_read_once, is_shared },
        )
    });
    server().ask(Call::Publish(entries.collect()), None, then_done(done, token))
}

unsafe fn keys_from(keys: *const *const c_char) -> Vec<String> {
    unsafe { os_strings(keys) }.iter().map(|key| key.to_string_lossy().into()).collect()
}

unsafe extern "C" fn lookup(
    _: &Proc,
    keys: *const *const c_char,
    infos: *const Info,
    count: usize,
    done: OnFound,
    token: Token,
) -> Status {
    let (keys, infos, token) = unsafe { (keys_from(keys), slice(infos, count), SendToken(token)) };
    let wait = find(infos, "pmix.wait").is_some_and(|wait| !wait.is_false());
    server().ask(Call::Lookup { keys, wait }, timeout(infos), move |answer| {
        let found = if let Answer::Found(found) = &answer { &found[..] } else { &[] };
        let values = Vec::from_iter(found.iter().map(|(_, found)| Infos::unpack(&found.value)));
        let entries =
            Vec::from_iter(found.iter().zip(&values).filter_map(|((key, found), value)| {
                let owner = Proc::new(&found.owner.0, found.owner.1);
                Some(Published { owner, key: to_field(key), value: value.first()?.value })
            }));
        unsafe { done(status_of(&answer), entries.as_ptr(), entries.len(), token.get()) };
        // This callback takes no release function, and may leave its work for the next turn.
        on_library_thread(move || drop((entries, values)));
    })
}

unsafe extern "C" fn unpublish(
    owner: &Proc,
    keys: *const *const c_char,
    _: *const Info,
    _: usize,
    done: Option<OnDone>,
    token: Token,
) -> Status {
    let call = Call::Unpublish { owner: owner.name(), keys: unsafe { keys_from(keys) } };
    server().ask(call, None, then_done(done, token))
}

unsafe extern "C" fn spawn(
    parent: &Proc,
    infos: *const Info,
    count: usize,
    apps: *const App,
    app_count: usize,
    done: OnSpawned,
    token: Token,
) -> Status {
    let Some(rank) = server().number_of(parent) else { return status::NOT_SUPPORTED };
    let token = SendToken(token);
    let then = move |answer| {
        let name = match answer {
            Answer::Spawned(world) => server().to_native(pmix::WorldRank { world, rank: None }),
            _ => Proc::new("", 0),
        };
        unsafe { done(status_of(&answer), name.namespace.as_ptr(), token.get()) }
    };
    match unsafe { super::spawn::read(parent.rank, slice(infos, count), slice(apps, app_count)) } {
        Ok(Spawn { request, timeout }) => server().ask(Call::Spawn(request), timeout, then),
        Err(Rejection { status, why }) => {
            let message = format!("rank {rank} could not spawn: {why}");
            server().tell(FromServer::Report(PmixReport::SpawnRefused(message)));
            status
        }
    }
}

/// Every event that concerns a rank here is passed to libpmix anyway.
extern "C" fn register_events() -> Status {
    status::DONE_AT_ONCE
}

unsafe extern "C" fn notify_event(
    code: Status,
    source: &Proc,
    range: u8,
    infos: *const Info,
    count: usize,
) -> Status {
    let infos = unsafe { slice(infos, count) };
    if source.name().0 != SERVER_NAME && range != range::RESOURCE_MANAGER {
        let named = find(infos, "pmix.evrange").map_or(&[][..], Info::procs);
        let audience = match range {
            range::CUSTOM => {
                EventScope::Procs(named.iter().filter_map(|proc| server().to_wire(proc)).collect())
            }
            range::NAMESPACE => {
                EventScope::Procs(vec![pmix::WorldRank { world: server().spec.id, rank: None }])
            }
            range::LOCAL => EventScope::JobOnThisHost,
            _ => EventScope::Job,
        };
        let event = PmixEvent { code, source: source.name(), range, details: pack(infos) };
        let call = if code == status::DEBUGGER_RELEASE {
            Call::Release(audience)
        } else {
            Call::Notify(audience, event)
        };
        let status = server().ask(call, None, drop);
        if status != status::SUCCESS {
            return status;
        }
    }
    status::DONE_AT_ONCE
}

unsafe extern "C" fn query(
    _: *const Proc,
    queries: *const Query,
    count: usize,
    done: OnInfos,
    token: Token,
) -> Status {
    let mut questions = Vec::new();
    for query in unsafe { slice(queries, count) } {
        let qualifiers = unsafe { slice(query.qualifiers, query.qualifier_count) };
        for key in unsafe { keys_from(query.keys) } {
            match Question::read(&key, qualifiers) {
                Ok(question) => questions.push((key, question)),
                Err(status) => return status,
            }
        }
    }
    let mut calls = Vec::from_iter(questions.iter().filter_map(|(_, question)| question.call()));
    let call = calls.pop();
    if questions.is_empty() || !calls.is_empty() {
        return status::NOT_SUPPORTED;
    }
    let then = then_infos(done, token, move |results, answer| {
        for (key, question) in questions {
            question.add_result(results, &key, &answer);
        }
    });
    match call {
        Some(call) => server().ask(call, None, then),
        None => {
            on_library_thread(|| then(Answer::Done));
            status::SUCCESS
        }
    }
}

unsafe extern "C" fn tool_connected(_: *const Info, _: usize, done: OnNamed, token: Token) {
    static TOOLS: AtomicU32 = AtomicU32::new(0);
    let name =
        format!("rlaunch-tool-{}-{}", server().share.host_index, TOOLS.fetch_add(1, Relaxed));
    unsafe { done(status::SUCCESS, &Proc::new(&name, 0), token) }
}

/// Open MPI's help messages come this way.
unsafe extern "C" fn log(
    source: &Proc,
    infos: *const Info,
    count: usize,
    _: *const Info,
    _: usize,
    done: Option<OnDone>,
    token: Token,
) {
    let rank = server().number_of(source).unwrap_or(server().share.runs[0].ranks.start);
    let mut status = status::NOT_SUPPORTED;
    for info in unsafe { slice(infos, count) } {
        let stream = match &*info.key() {
            "pmix.log.stdout" => Stream::Stdout,
            "pmix.log.stderr" | "pmix.log.msg" => Stream::Stderr,
            _ => continue,
        };
        let Some(text) = info.text() else { continue };
        let bytes = text.into_encoded_bytes().into();
        server().tell(FromServer::Logged(Chunk { rank, stream, bytes }));
        status = status::SUCCESS;
    }
    let token = SendToken(token);
    if let Some(done) = done {
        on_library_thread(move || unsafe { done(status, token.get()) });
    }
}

/// With this in the table, libpmix itself serves the requests to delete files after a rank.
extern "C" fn job_control() -> Status {
    status::NOT_SUPPORTED
}
