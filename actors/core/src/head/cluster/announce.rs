//! How the cluster makes known what has happened to a host.

use rlaunch_wire::Position;

use super::causes::HostLogEntry;
use crate::head::context::Context;
use crate::head::events::{HeadEvent, HostEvent};

/// Tells users.
pub(super) fn log(cx: &mut Context, host: Position, entry: HostLogEntry) {
    cx.log_host(entry.kind(), host, entry.to_string());
}

/// Tells the head's other components.
pub(super) fn emit(cx: &mut Context, host: Position, event: HostEvent) {
    cx.emit(HeadEvent::Host(host, event));
}

/// Tells both that the host's state has changed.
pub(super) fn announce_change(cx: &mut Context, host: Position, entry: HostLogEntry) {
    log(cx, host, entry);
    emit(cx, host, HostEvent::Changed);
}
