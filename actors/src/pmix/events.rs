//! Passes events to libpmix, for its clients.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rlaunch_wire::pmix;

use super::SERVER_NAME;
use super::abi::{Proc, Status, Token, range, status};
use super::library::library;
use super::server::{UnsentEvent, server};
use super::values::Infos;

/// Tells this host's ranks, under ULFM, that one has failed.
pub fn announce_loss(proc: pmix::WorldRank) {
    let mut infos = Infos::default();
    infos.proc("pmix.evproc", &server().to_native(proc));
    notify(status::PROC_TERM_WO_SYNC, Proc::new(SERVER_NAME, 0), range::LOCAL, infos);
}

pub fn notify(code: Status, source: Proc, range: u8, infos: Infos) {
    static EVENTS: AtomicUsize = AtomicUsize::new(0);
    // The token is a number rather than a box, since libpmix may call this twice.
    extern "C" fn sent(_: Status, number: Token) {
        server().state().unsent.remove(&number.addr());
    }

    let number = EVENTS.fetch_add(1, Relaxed);
    let event = Box::new(UnsentEvent { source, details: infos });
    let source = &raw const event.source;
    let infos = event.details.as_ptr();
    let count = event.details.len();
    server().state().unsent.insert(number, event);

    let token = std::ptr::without_provenance_mut(number);
    // SAFETY: the name and the details stay until the callback. With one, it does not block.
    let status =
        unsafe { (library().notify)(code, source, range, infos, count, Some(sent), token) };
    if status != status::SUCCESS {
        sent(status, token);
    }
}
