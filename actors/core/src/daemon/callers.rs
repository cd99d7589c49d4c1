//! The front ends on this host. Their requests go up as reports, and the replies come down as orders, so
//! a call rides out any rewiring. It ends with the head that it was made to.

use std::collections::BTreeMap;
use std::time::Duration;

use rlaunch_wire::client::{CallerId, Greeting, Outcome, Reply, Request};
use rlaunch_wire::tree::Report;
use rlaunch_wire::{exit, frame};

use super::DaemonAction;
use super::channel::Channel;
use crate::Time;
use crate::text::fold;

#[derive(Debug, Default)]
pub(super) struct LocalCallers {
    greeting: Option<Greeting>,
    calls: BTreeMap<CallerId, Call>,
    /// When it asked for the last lease that it has got.
    granted: Time,
}

#[derive(Debug, Default)]
struct Call {
    /// The start of a reply's frame.
    partial: Vec<u8>,
    /// It knows that the head is out of reach.
    is_warned: bool,
    /// The DVM's end is what it waits for.
    awaits_end: bool,
}

impl LocalCallers {
    pub fn are_any(&self) -> bool {
        !self.calls.is_empty()
    }

    /// That of the last head whose orders have come.
    pub fn epoch(&self) -> u32 {
        self.greeting.map_or(0, |greeting| greeting.epoch)
    }

    pub fn greet(&mut self, greeting: Greeting, channel: &mut Channel) {
        if self.greeting.replace(greeting) != Some(greeting) {
            self.calls.clear();
            channel.act(DaemonAction::Greet(greeting));
        }
    }

    pub fn pass_up(&mut self, caller: CallerId, request: Option<Request>, channel: &mut Channel) {
        let is_current = self.greeting.is_some_and(|greeting| greeting.epoch == caller.epoch);
        match request {
            // The rest of a call that was turned away.
            Some(Request::Job(_)) if !self.calls.contains_key(&caller) => return,
            Some(ref request) if is_current => {
                self.calls.entry(caller).or_default().awaits_end |=
                    matches!(request, Request::Shutdown { .. } | Request::Events { follow: true });
            }
            None if self.calls.remove(&caller).is_some() => {}
            _ => return,
        }
        channel.report(Report::Request(caller, request));
    }

    pub fn pass_down(
        &mut self,
        caller: CallerId,
        bytes: &[u8],
        is_last: bool,
        channel: &mut Channel,
    ) {
        let Some(Call { partial, .. }) = self.calls.get_mut(&caller) else { return };
        partial.extend(bytes);
        if is_last && let Ok(reply) = frame::read(&mut &std::mem::take(partial)[..]) {
            answer(caller, reply, channel);
        }
    }

    pub fn note_grant(&mut self, asked: Time) {
        self.granted = self.granted.max(asked);
    }

    /// Tells callers why they are waiting, once that has lasted longer than a change of leader does.
    pub fn tick(&mut self, now: Time, link_timeout: Duration, channel: &mut Channel) {
        let is_overdue = self.granted + link_timeout.saturating_mul(3) <= now;
        for (&caller, call) in &mut self.calls {
            if !std::mem::replace(&mut call.is_warned, is_overdue) && is_overdue {
                let note = format!("this host hears from no head: {}", explain_silence(channel));
                answer(caller, Reply::Note(note), channel);
            }
        }
    }

    /// The daemon has lost its lease, so the head has written them off.
    pub fn turn_all_away(&mut self, channel: &mut Channel) {
        std::mem::take(&mut self.calls).into_keys().for_each(|caller| turn_away(caller, channel));
    }

    /// The DVM has ended.
    pub fn dismiss_all(&mut self, channel: &mut Channel) {
        for (caller, call) in std::mem::take(&mut self.calls) {
            let outcome = match call.awaits_end {
                true => Outcome::default(),
                false => Outcome::failure(exit::FAILED, "the DVM has ended before it answered"),
            };
            answer(caller, Reply::Done(outcome), channel);
        }
    }
}

pub(super) fn turn_away(caller: CallerId, channel: &mut Channel) {
    let message = format!("this host has lost its lease: {}", explain_silence(channel));
    answer(caller, Reply::Done(Outcome::failure(exit::FAILED, message)), channel);
}

fn answer(caller: CallerId, reply: Reply, channel: &mut Channel) {
    channel.act(DaemonAction::Reply(caller, reply.into()));
}

fn explain_silence(channel: &Channel) -> String {
    match channel.uplink.replicas() {
        [] => "it is cut off, or the head is stopped or gone".into(),
        replicas => format!(
            "it is cut off, or the heads have no majority\n\
             nothing is decided until {} of {} are in touch, and ranks end when their leases run out",
            replicas.len() / 2 + 1,
            fold(replicas.iter().map(|replica| &*replica.host)),
        ),
    }
}
