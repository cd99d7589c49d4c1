//! The front ends on this host. Each call is a stream of requests and a stream of replies, so it
//! rides out any rewiring. It ends with the head that it was made to, and with this daemon's lease.

use std::collections::BTreeMap;
use std::time::Duration;

use rlaunch_wire::client::{CallerId, Greeting, Opening, Outcome, Refusal, Reply, Request};
use rlaunch_wire::exit;
use rlaunch_wire::stream::{Ack, Parcel, Segment};
use rlaunch_wire::tree::{CallId, CallerMessage, StreamId, Upward};

use super::DaemonAction;
use super::channel::Channel;
use crate::stream::{MessageReceiver, MessageSender};
use crate::text::fold;

#[derive(Debug, Default)]
pub(super) struct LocalCallers {
    /// That of the last head whose orders have come.
    epoch: u32,
    /// That head's. `None` until this incarnation has had one, and no call is taken without.
    greeting: Option<Greeting>,
    /// A call stays until the head has heard that its front end has hung up.
    calls: BTreeMap<CallId, Call>,
    /// The calls whose front ends have not hung up.
    connected: BTreeMap<CallerId, CallId>,
    /// How many calls this incarnation has passed on to that head.
    calls_made: u64,
}

#[derive(Debug)]
struct Call {
    id: CallId,
    /// `None` once the front end has hung up.
    caller: Option<CallerId>,
    requests: MessageSender<CallerMessage>,
    replies: MessageReceiver<Box<Reply>>,
    /// The front end has been told that the head is out of reach.
    is_warned: bool,
    /// The DVM's end is what the front end waits for.
    awaits_end: bool,
}

impl Call {
    fn say(&mut self, message: CallerMessage, channel: &mut Channel) {
        let segments = self.requests.push(message);
        self.send(segments, channel);
    }

    fn send(&self, segments: Vec<Segment<Parcel<CallerMessage>>>, channel: &mut Channel) {
        channel.send_segments(segments, |segment| Upward::Requests { call: self.id, segment });
    }
}

impl LocalCallers {
    pub fn are_any(&self) -> bool {
        !self.connected.is_empty()
    }

    /// That of the last head whose orders have come.
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    pub fn kept_bytes(&self) -> usize {
        self.calls.values().map(|call| call.requests.kept_bytes()).sum()
    }

    /// A new head's greeting ends the calls to the last one. The driver hangs up on them.
    pub fn greet(&mut self, greeting: Greeting, channel: &mut Channel) {
        if self.greeting != Some(greeting) {
            *self = Self { epoch: greeting.epoch, greeting: Some(greeting), ..Self::default() };
            channel.act(DaemonAction::OpenCallsWith(Opening::Greeting(greeting)));
        }
    }

    /// `None` says that the front end has hung up.
    pub fn pass_up(&mut self, caller: CallerId, request: Option<Request>, channel: &mut Channel) {
        let Some(request) = request else {
            self.hang_up(caller, channel);
            return;
        };
        if !self.connected.contains_key(&caller) {
            let is_for_this_head = self.greeting.is_some_and(|head| head.epoch == caller.epoch);
            let is_rest_of_ended_call = matches!(request, Request::Job(_));
            if !is_for_this_head || is_rest_of_ended_call {
                return;
            }
            self.open(caller);
        }

        let Some(call) = self.calls.get_mut(&self.connected[&caller]) else { return };
        if matches!(request, Request::Shutdown { .. } | Request::Events { follow: true }) {
            call.awaits_end = true;
        }
        call.say(CallerMessage::Request(request), channel);
    }

    pub fn pass_down(
        &mut self,
        id: CallId,
        segment: Segment<Parcel<Box<Reply>>>,
        channel: &mut Channel,
    ) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        let Some(caller) = call.caller else { return };
        let pulse = pulse_in(&segment);
        let receipt = call.replies.accept(segment);
        // On a slow link a pulse would wait long for the output before it. The front end would take
        // the leader for lost and call again, and that has all the output sent anew.
        if call.replies.is_held_up()
            && let Some(patience) = pulse
        {
            answer(caller, Reply::Pulse(patience), channel);
        }
        if let Some(ack) = receipt.ack {
            channel.acknowledge(StreamId::Replies(id), ack);
        }
        for reply in receipt.messages {
            channel.act(DaemonAction::Reply { caller, reply });
        }
    }

    pub fn handle_ack(&mut self, id: CallId, ack: Ack, channel: &mut Channel) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        let segments = call.requests.handle_ack(ack);
        call.send(segments, channel);
        if call.caller.is_none() && call.requests.is_idle() {
            self.calls.remove(&id);
        }
    }

    pub fn follow_up(&mut self, is_rerouted: bool, channel: &mut Channel) {
        for call in self.calls.values_mut() {
            let segments = call.requests.follow_up(is_rerouted);
            call.send(segments, channel);
        }
    }

    /// Tells each front end why it is waiting, once for each time that the head is away.
    pub fn warn_if(&mut self, is_head_away: bool, channel: &mut Channel) {
        for call in self.calls.values_mut() {
            if let Some(caller) = call.caller
                && is_head_away
                && !call.is_warned
            {
                let note = format!("this host hears from no head: {}", explain_silence(channel));
                answer(caller, Reply::Note(note), channel);
            }
            call.is_warned = is_head_away;
        }
    }

    /// The daemon has lost its lease. Its front ends call again: by another host, or by this one
    /// once it has rejoined.
    pub fn turn_all_away(&mut self, channel: &mut Channel) {
        if let Some(Greeting { identity, .. }) = self.greeting {
            let why = format!("this host has lost its lease: {}", explain_silence(channel));
            channel.act(DaemonAction::OpenCallsWith(Opening::Refusal(Refusal { identity, why })));
        }
        *self = Self { epoch: self.epoch, ..Self::default() };
    }

    /// The DVM has ended.
    pub fn dismiss_all(&mut self, channel: &mut Channel) {
        self.connected.clear();
        for call in std::mem::take(&mut self.calls).into_values() {
            let Some(caller) = call.caller else { continue };
            let outcome = if call.awaits_end {
                Outcome::default()
            } else {
                Outcome::failure(exit::FAILED, "the DVM has ended before it answered")
            };
            answer(caller, Reply::Done(outcome), channel);
        }
    }

    pub fn check_invariants(&self) {
        let mut connected = 0;
        for call in self.calls.values() {
            call.requests.check_invariants();
            call.replies.check_invariants();
            assert!(call.id.serial < self.calls_made, "invariant: a call's number is not used up");
            match call.caller {
                Some(caller) => {
                    let indexed = self.connected.get(&caller);
                    assert_eq!(indexed, Some(&call.id), "invariant: a call is not in its index");
                    connected += 1;
                }
                None => assert!(!call.requests.is_idle(), "invariant: an ended call is kept"),
            }
        }
        assert_eq!(self.connected.len(), connected, "invariant: a caller has no call");
    }

    fn open(&mut self, caller: CallerId) {
        let id = CallId { epoch: caller.epoch, serial: self.calls_made };
        self.calls_made += 1;
        let call = Call {
            id,
            caller: Some(caller),
            requests: MessageSender::default(),
            replies: MessageReceiver::default(),
            is_warned: false,
            awaits_end: false,
        };
        self.calls.insert(id, call);
        self.connected.insert(caller, id);
    }

    fn hang_up(&mut self, caller: CallerId, channel: &mut Channel) {
        if let Some(id) = self.connected.remove(&caller)
            && let Some(call) = self.calls.get_mut(&id)
        {
            call.caller = None;
            call.say(CallerMessage::HangUp, channel);
        }
    }
}

fn pulse_in(segment: &Segment<Parcel<Box<Reply>>>) -> Option<Duration> {
    let Segment::Item { item: Parcel::Whole(reply), .. } = segment else { return None };
    let Reply::Pulse(patience) = **reply else { return None };
    Some(patience)
}

fn answer(caller: CallerId, reply: Reply, channel: &mut Channel) {
    channel.act(DaemonAction::Reply { caller, reply: reply.into() });
}

fn explain_silence(channel: &Channel) -> String {
    let replicas = channel.uplink.replicas();
    if replicas.is_empty() {
        return "it is cut off, or the head is stopped or gone".into();
    }
    let majority = replicas.len() / 2 + 1;
    let hosts = fold(replicas.iter().map(|replica| replica.host.as_str()));
    format!(
        "it is cut off, or the heads have no majority\n\
         nothing is decided until {majority} of {hosts} are in touch, and ranks end when their leases run out"
    )
}
