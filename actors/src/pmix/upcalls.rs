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
use rlaunch_wire::pmix::{
    self, Answer, Call, Collective, EventScope, FromServer, PmixEvent, ProcessEntry, Publication,
    Refusal,
};

use super::SERVER_NAME;
use super::abi::{self, App, Info, OnData, OnDone, OnFound, OnInfos, OnNamed, OnSpawned};
use super::abi::{Proc, ProcInfo, Published, Query, Slot, Status, Token, range, status};
use super::server::{on_library_thread, server};
use super::values::{
    Infos, c_string, find, find_text, os_string, os_strings, pack, slice, to_field,
};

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
    match answer {
        Answer::Refused(Refusal::NotFound) => status::NOT_FOUND,
        Answer::Refused(Refusal::Duplicate) => status::DUPLICATE_KEY,
        Answer::Refused(Refusal::TimedOut) => status::TIMEOUT,
        Answer::Refused(Refusal::NoRoom) => status::OUT_OF_RESOURCE,
        _ => status::SUCCESS,
    }
}

fn timeout(infos: &[Info]) -> Option<Duration> {
    Some(Duration::from_secs(find(infos, "pmix.timeout")?.number()))
        .filter(|timeout| !timeout.is_zero())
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

/// The rank gets no answer but the end of its job.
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
    let wait = find(infos, "pmix.wait").is_some();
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
    if server().number_of(parent).is_none() {
        return status::NOT_SUPPORTED;
    }
    let token = SendToken(token);
    let then = move |answer| {
        let name = match answer {
            Answer::Spawned(world) => server().to_native(pmix::WorldRank { world, rank: None }),
            _ => Proc::new("", 0),
        };
        unsafe { done(status_of(&answer), name.namespace.as_ptr(), token.get()) }
    };
    let call =
        unsafe { super::spawn::read(parent.rank, slice(infos, count), slice(apps, app_count)) };
    call.map_or_else(|refusal| refusal, |call| server().ask(call, None, then))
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
            _ => EventScope::Job,
        };
        let event = PmixEvent { code, source: source.name(), range, details: pack(infos) };
        let call = if code == status::DEBUGGER_RELEASE {
            Call::Release(audience)
        } else {
            Call::Notify(audience, event)
        };
        server().ask(call, None, drop);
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
    let [query] = (unsafe { slice(queries, count) }) else { return status::NOT_SUPPORTED };
    let (keys, qualifiers) =
        unsafe { (keys_from(query.keys), slice(query.qualifiers, query.qualifier_count)) };
    let Ok([key]) = <[String; 1]>::try_from(keys) else { return status::NOT_SUPPORTED };
    let spec = &server().spec;
    let world = find_text(qualifiers, "pmix.nspace")
        .map_or(Some(spec.id), |name| pmix::world_named(spec.dvm_identity, &name));
    let call = match (&*key, world) {
        ("pmix.qry.ns", _) => Call::Worlds,
        ("pmix.qry.ptable", Some(world)) => Call::ProcessTable { world, on_this_host: false },
        ("pmix.qry.lptable", Some(world)) => Call::ProcessTable { world, on_this_host: true },
        ("pmix.qry.ptable" | "pmix.qry.lptable", None) => return status::NOT_FOUND,
        _ => return status::NOT_SUPPORTED,
    };
    let then = then_infos(done, token, move |results, answer| match answer {
        Answer::Worlds(worlds) => {
            let names = worlds.into_iter().map(|world| pmix::namespace(spec.dvm_identity, world));
            results.text(&key, Vec::from_iter(names).join(","));
        }
        Answer::Processes(processes) => add_table(results, &key, &processes),
        _ => {}
    });
    server().ask(call, None, then)
}

fn add_table(results: &mut Infos, key: &str, processes: &[ProcessEntry]) {
    let texts = Vec::from_iter(
        processes.iter().map(|process| (c_string(&process.host), c_string(&process.program))),
    );
    let rows = processes.iter().zip(&texts).map(|(process, (host, program))| ProcInfo {
        proc: Proc::new(&process.namespace, process.rank_in_world),
        host: host.as_ptr(),
        executable: program.as_ptr(),
        pid: process.pid.unwrap_or_default().cast_signed(),
        exit_code: 0,
        state: if process.is_running {
            abi::PROC_STATE_RUNNING
        } else {
            abi::PROC_STATE_TERMINATED
        },
    });
    results.table(key, &Vec::from_iter(rows));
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
    let shown = ["pmix.log.stderr", "pmix.log.stdout", "pmix.log.msg"];
    let texts = unsafe { slice(infos, count) }.iter().filter(|info| shown.contains(&&*info.key()));
    for text in texts.filter_map(Info::text) {
        server().tell(FromServer::Logged(rank, text.into_encoded_bytes().into()));
    }
    let then = then_done(done, token);
    on_library_thread(|| then(Answer::Done));
}

/// With this in the table, libpmix itself serves the requests to delete files after a rank.
extern "C" fn job_control() -> Status {
    status::NOT_SUPPORTED
}
