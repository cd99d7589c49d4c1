//! Releases the ranks that wait for a debugger in `PMIx_Init`.

use std::ptr::{null, null_mut};

use rlaunch_wire::Rank;
use rlaunch_wire::pmix::{Call, EventScope};

use super::abi::{Info, OnHandled, Proc, Status, Token, range, status};
use super::library::{check, library};
use super::server::server;
use super::values::{Infos, find, slice};
use super::{SERVER_NAME, events};

/// Releases these ranks, or all.
pub fn release(ranks: Option<Vec<Rank>>) {
    let ranks = ranks.unwrap_or_else(|| server().share.ranks().map(|(rank, _)| rank).collect());
    server().state().released.extend(ranks.into_iter().map(|rank| server().own(rank)));
    announce_release();
}

fn announce_release() {
    let released = server().state().released.clone();
    if server().spec.launch.debugging.stop_in_init && !released.is_empty() {
        let mut infos = Infos::default();
        infos.procs("pmix.evrange", &released).flag("pmix.evnondef");
        events::notify(status::DEBUGGER_RELEASE, Proc::new(SERVER_NAME, 0), range::CUSTOM, infos);
    }
}

/// For the two events that libpmix does not always pass to its host.
pub fn watch() -> Result<(), String> {
    for code in &[status::READY_FOR_DEBUG, status::DEBUGGER_RELEASE] {
        // SAFETY: with no callback, it returns when it has copied the code.
        let id =
            unsafe { (library().register_handler)(code, 1, null(), 0, handle, null(), null_mut()) };
        // A negative id is an error.
        check("PMIx_Register_event_handler", id.min(status::SUCCESS))?;
    }
    Ok(())
}

unsafe extern "C" fn handle(
    _: usize,
    code: Status,
    _: *const Proc,
    infos: *const Info,
    count: usize,
    _: *const Info,
    _: usize,
    done: Option<OnHandled>,
    token: Token,
) {
    // SAFETY: libpmix keeps them until `done` is called.
    let infos = unsafe { slice(infos, count) };
    let has_custom_range = find(infos, "pmix.evrange").is_some();
    if code == status::READY_FOR_DEBUG {
        // A rank can miss a release that came before it was waiting.
        announce_release();
    } else if !has_custom_range {
        // Its range is this host, where a debugger's ranks have another server.
        server().ask(Call::Release(EventScope::JobOnThisHost), None, drop);
    }
    if let Some(done) = done {
        // SAFETY: it is called once, with its own token.
        unsafe { done(status::SUCCESS, null(), 0, None, null_mut(), token) };
    }
}
