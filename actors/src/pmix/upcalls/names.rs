//! Publish, lookup and unpublish. The head keeps the names.

use std::ffi::c_char;

use rlaunch_wire::pmix::{Answer, Call, Publication};

use super::callbacks::{SendToken, status_of, then_done};
use crate::pmix::abi::{self, Info, OnDone, OnFound, Proc, Published, Status, Token, range};
use crate::pmix::server::{on_library_thread, server};
use crate::pmix::values::{Infos, find, find_timeout, keys_from, pack, slice, to_field};

pub unsafe extern "C" fn publish(
    owner: &Proc,
    infos: *const Info,
    count: usize,
    done: Option<OnDone>,
    token: Token,
) -> Status {
    let infos = unsafe { slice(infos, count) };
    let persistence = find(infos, "pmix.persist").map(Info::number);
    let is_read_once = persistence == Some(abi::PERSIST_FIRST_READ);
    let range = find(infos, "pmix.range").map(|range| range.number() as u8);
    let is_shared = !matches!(range, Some(range::LOCAL | range::NAMESPACE | range::PROC_LOCAL));

    // PMIx's own keys say how to publish, and all others are what to publish.
    let mut entries = Vec::new();
    for info in infos.iter().filter(|info| !info.key().starts_with("pmix.")) {
        let value = pack([info]);
        let publication = Publication { owner: owner.name(), value, is_read_once, is_shared };
        entries.push((info.key(), publication));
    }
    server().ask(Call::Publish(entries), None, then_done(done, token))
}

pub unsafe extern "C" fn lookup(
    _: &Proc,
    keys: *const *const c_char,
    infos: *const Info,
    count: usize,
    done: OnFound,
    token: Token,
) -> Status {
    let keys = unsafe { keys_from(keys) };
    let infos = unsafe { slice(infos, count) };
    let wait = find(infos, "pmix.wait").is_some_and(|wait| !wait.is_false());
    server().ask(Call::Lookup { keys, wait }, find_timeout(infos), then_found(done, token))
}

fn then_found(done: OnFound, token: Token) -> impl FnOnce(Answer) + Send {
    let token = SendToken(token);
    move |answer| {
        let status = status_of(&answer);
        let found = if let Answer::Found(found) = answer { found } else { Vec::new() };

        // Each entry points into one of the values.
        let mut entries = Vec::new();
        let mut values = Vec::new();
        for (key, publication) in found {
            let unpacked = Infos::unpack(&publication.value);
            let Some(info) = unpacked.first() else { continue };
            let owner = Proc::named(&publication.owner);
            entries.push(Published { owner, key: to_field(&key), value: info.value });
            values.push(unpacked);
        }

        unsafe { done(status, entries.as_ptr(), entries.len(), token.get()) };
        // This callback takes no release function, and may leave its work for the next turn.
        on_library_thread(move || drop((entries, values)));
    }
}

pub unsafe extern "C" fn unpublish(
    owner: &Proc,
    keys: *const *const c_char,
    _: *const Info,
    _: usize,
    done: Option<OnDone>,
    token: Token,
) -> Status {
    let keys = unsafe { keys_from(keys) };
    server().ask(Call::Unpublish { owner: owner.name(), keys }, None, then_done(done, token))
}
