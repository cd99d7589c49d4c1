//! Routes what comes down the tree for this daemon.

use std::sync::Arc;

use rlaunch_wire::AttemptId;
use rlaunch_wire::stream::{Ack, Segment};
use rlaunch_wire::tree::{Down, Downward, Order, StreamId, ToDaemon};

use super::channel::Channel;
use super::membership::Phase;
use super::part::Part;
use super::relay::OwnMessage;
use super::{Daemon, DaemonAction, Departure, Inquiry};
use crate::Time;

impl Daemon {
    pub(super) fn receive(&mut self, now: Time, message: Down) {
        let Some(message) = self.relay.down(message, &mut self.channel) else { return };
        match message {
            OwnMessage::Grant { stamp } => self.receive_grant(Time::from_micros(stamp)),
            OwnMessage::Order(segment) => self.receive_order(now, segment),
            OwnMessage::Segment(segment) => self.receive_segment(now, segment),
            OwnMessage::Direct(ToDaemon::Ack { stream, ack }) => self.receive_ack(stream, ack),
            OwnMessage::Direct(ToDaemon::Evict) => self.fence(now, "the head has written it off"),
            OwnMessage::Direct(ToDaemon::Dismiss) => self.leave(Departure::Done),
        }
    }

    /// Gives a segment to the receiving end of its stream.
    fn receive_segment(&mut self, now: Time, segment: Downward) {
        let channel = &mut self.channel;
        match segment {
            Downward::Orders(probe) => self.receive_order(now, Segment::Probe(probe)),
            Downward::LargeOrder { number, segment } => {
                self.orders.receive_fragment(number, segment, channel);
                self.obey_ready_orders(now);
            }
            Downward::Stdin { attempt, segment } => {
                self.with_part(attempt, |part, channel| part.input.receive_stdin(segment, channel));
            }
            Downward::Preload { job, segment } => self.resources.receive(job, segment, channel),
            Downward::Replies { call, segment } => self.callers.pass_down(call, segment, channel),
        }
    }

    /// Gives an acknowledgement to the sending end of its stream.
    fn receive_ack(&mut self, stream: StreamId, ack: Ack) {
        match stream {
            StreamId::Reports => self.channel.handle_reports_ack(ack),
            StreamId::Output(attempt) => {
                self.with_part(attempt, |part, channel| part.output.handle_ack(ack, channel));
            }
            StreamId::PreloadedPieces => self.channel.handle_preloaded_pieces_ack(ack),
            StreamId::Requests(call) => self.callers.handle_ack(call, ack, &mut self.channel),
            // These come down.
            StreamId::Orders
            | StreamId::LargeOrder(_)
            | StreamId::Stdin(_)
            | StreamId::Preload(_)
            | StreamId::Replies(_) => {}
        }
    }

    fn receive_order(&mut self, now: Time, segment: Segment<Arc<Order>>) {
        // No rank may start without a lease. The order will come again.
        if self.phase == Phase::Member {
            self.orders.receive(segment, &mut self.channel);
            self.obey_ready_orders(now);
        }
    }

    fn obey_ready_orders(&mut self, now: Time) {
        while self.phase == Phase::Member
            && let Some(order) = self.orders.next()
        {
            self.obey_in_turn(now, order);
        }
    }

    pub(super) fn obey(&mut self, now: Time, order: Order) {
        let Self { channel, parts, resources, .. } = self;
        match order {
            Order::Ancestors(ancestors) => {
                channel.uplink.set_ancestors(now, ancestors, &mut channel.actions);
            }
            Order::Respawns(respawns) => self.lease.set_respawns(respawns, channel),
            Order::Heads { greeting, replicas } => {
                channel.learn_replicas(now, replicas);
                self.callers.greet(greeting, channel);
            }
            Order::Leave => self.leave_when_drained(now),

            Order::Ask { inquirer, question, parents } => {
                let subjects = parts.begin_inquiry(now, &question, channel);
                let transports = self.profile.transports.clone();
                let inquiry = Inquiry { question, parents, transports, subjects };
                channel.act(DaemonAction::Ask { inquirer, inquiry });
            }
            Order::ReadPiece { job, number } => resources.read_piece(job, number, channel),
            Order::CleanUp(job) => resources.clean_up(job, channel),

            Order::Define(spec) => parts.define(spec),
            Order::Run { attempt, share } => {
                if let Some(part) = parts.get_mut(attempt) {
                    resources.open(&part.spec, channel);
                    part.run(now, share, channel);
                }
            }
            Order::RunExecutor(attempt) => {
                if let Some(part) = parts.get_mut(attempt) {
                    resources.open(&part.spec, channel);
                    part.run_executor(channel);
                }
            }
            order => {
                if let Some(attempt) = order.attempt() {
                    self.with_part(attempt, |part, channel| part.obey(now, order, channel));
                }
            }
        }
    }

    /// Does nothing if the part has ended. Afterwards it reports whatever `act` has brought to an end.
    pub(super) fn with_part(
        &mut self,
        attempt: AttemptId,
        act: impl FnOnce(&mut Part, &mut Channel),
    ) {
        let Some(part) = self.parts.get_mut(attempt) else { return };
        act(part, &mut self.channel);

        part.report_ended_ranks(&mut self.channel);
        if part.is_over() {
            self.parts.finish(attempt, &mut self.channel);
            self.orders.forget(attempt);
        }
    }
}
