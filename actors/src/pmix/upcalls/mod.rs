//! What libpmix calls, on its own thread, when it needs its host.
//!
//! Each function's arguments are valid until it returns. One that returns `SUCCESS` calls its
//! callback once, later, and whatever it passes to that lives until libpmix has released it.

#![expect(clippy::undocumented_unsafe_blocks, reason = "the rules above are the reason for each")]

mod callbacks;
mod collectives;
mod names;

use std::ffi::c_int;
use std::ptr::null;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rlaunch_wire::output::{Chunk, Stream};
use rlaunch_wire::pmix::{self, Answer, Call, EventScope, FromServer, PmixEvent, PmixReport};

use self::callbacks::{SendToken, status_of, then_data, then_done, then_infos};
use super::SERVER_NAME;
use super::abi::{self, App, Info, OnData, OnDone, OnInfos, OnNamed, OnSpawned};
use super::abi::{Proc, Query, Slot, Status, Token, range, status};
use super::queries::Question;
use super::server::{on_library_thread, server};
use super::spawn::{Rejection, Spawn};
use super::values::{find, find_timeout, keys_from, pack, slice};

/// libpmix refuses whatever has no function here.
pub fn table() -> &'static [*const ()] {
    let mut table = vec![null(); abi::SLOTS];
    for (slot, function) in [
        (Slot::ClientConnected, client_connected as *const ()),
        (Slot::ClientFinalized, client_finalized as _),
        (Slot::Abort, abort as _),
        (Slot::Fence, collectives::fence as _),
        (Slot::DirectModex, direct_modex as _),
        (Slot::Publish, names::publish as _),
        (Slot::Lookup, names::lookup as _),
        (Slot::Unpublish, names::unpublish as _),
        (Slot::Spawn, spawn as _),
        (Slot::Connect, collectives::connect as _),
        (Slot::Disconnect, collectives::disconnect as _),
        (Slot::RegisterEvents, register_events as _),
        (Slot::NotifyEvent, notify_event as _),
        (Slot::Query, query as _),
        (Slot::ToolConnected, tool_connected as _),
        (Slot::Log, log as _),
        (Slot::JobControl, job_control as _),
        (Slot::Group, collectives::group as _),
    ] {
        table[slot as usize] = function;
    }
    table.leak()
}

extern "C" fn client_connected(proc: &Proc) -> Status {
    if let Some(rank) = server().number_of(proc) {
        server().tell(FromServer::Joined(rank));
    }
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
    server().tell(FromServer::Aborted { rank, code });
    status::SUCCESS
}

unsafe extern "C" fn direct_modex(
    proc: &Proc,
    infos: *const Info,
    count: usize,
    done: OnData,
    token: Token,
) -> Status {
    let Some(proc) = server().to_wire(proc) else { return status::NOT_FOUND };
    let infos = unsafe { slice(infos, count) };
    server().ask(Call::Fetch(proc), find_timeout(infos), then_data(done, token))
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
            Answer::Spawned(world) => server().whole(world),
            _ => Proc::new("", 0),
        };
        unsafe { done(status_of(&answer), name.namespace.as_ptr(), token.get()) }
    };

    let infos = unsafe { slice(infos, count) };
    let apps = unsafe { slice(apps, app_count) };
    match unsafe { super::spawn::read(parent.rank, infos, apps) } {
        Ok(Spawn { request, timeout }) => server().ask(Call::Spawn(request), timeout, then),
        Err(Rejection { status, why }) => {
            let message = rlaunch_core::spawn_refused(rank, why);
            server().report(PmixReport::SpawnRefused(message));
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
    let is_for_other_hosts = source.namespace() != SERVER_NAME && range != range::RESOURCE_MANAGER;
    if !is_for_other_hosts {
        return status::DONE_AT_ONCE;
    }

    let infos = unsafe { slice(infos, count) };
    let scope = scope_of(range, infos);
    let call = if code == status::DEBUGGER_RELEASE {
        Call::Release(scope)
    } else {
        let event = PmixEvent { code, source: source.name(), range, details: pack(infos) };
        Call::Notify { scope, event }
    };
    match server().ask(call, None, drop) {
        status::SUCCESS => status::DONE_AT_ONCE,
        failure => failure,
    }
}

/// Whom an event of this range is for.
fn scope_of(range: u8, infos: &[Info]) -> EventScope {
    match range {
        range::CUSTOM => {
            let named = find(infos, "pmix.evrange").map(Info::procs).unwrap_or_default();
            EventScope::Procs(named.iter().filter_map(|proc| server().to_wire(proc)).collect())
        }
        range::NAMESPACE => {
            EventScope::Procs(vec![pmix::WorldRank { world: server().spec.id, rank: None }])
        }
        range::LOCAL => EventScope::JobOnThisHost,
        _ => EventScope::Job,
    }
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

    // One query gets one answer from the head.
    let mut calls = Vec::from_iter(questions.iter().filter_map(|(_, question)| question.call()));
    if questions.is_empty() || calls.len() > 1 {
        return status::NOT_SUPPORTED;
    }
    let then = then_infos(done, token, move |results, answer| {
        for (key, question) in questions {
            question.add_result(results, &key, &answer);
        }
    });
    match calls.pop() {
        Some(call) => server().ask(call, None, then),
        None => {
            on_library_thread(|| then(Answer::Done));
            status::SUCCESS
        }
    }
}

unsafe extern "C" fn tool_connected(_: *const Info, _: usize, done: OnNamed, token: Token) {
    static TOOLS: AtomicU32 = AtomicU32::new(0);
    let number = TOOLS.fetch_add(1, Relaxed);
    let name = format!("rlaunch-tool-{}-{number}", server().share.host_index);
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
    let rank = server().number_of(source).unwrap_or(server().first_own_rank());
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
