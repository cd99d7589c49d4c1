//! Routes what comes up the tree, and what clients ask.

use rlaunch_wire::client::Request;
use rlaunch_wire::stream::{Ack, Parcel, Segment};
use rlaunch_wire::survey::Inquirer;
use rlaunch_wire::tree::{
    CallerMessage, Down, JobReport, Origin, PreloadedPiece, Profile, Renewal, Report, StreamId,
    ToHead, Up, Upward,
};
use rlaunch_wire::{PartId, Position, ProcessId};

use super::Head;
use super::causes::EndCause;
use super::clients::ClientCommand;
use super::interface::ClientId;

impl Head {
    pub(super) fn serve(&mut self, client: ClientId, request: Request) {
        let Self { cx, cluster, replicas, scheduler, jobs, clients, .. } = self;
        let command = ClientCommand { client, cx, cluster, replicas, scheduler, jobs };
        clients.handle_request(command, request);
    }

    pub(super) fn receive(&mut self, child: Position, message: Up) {
        let Self { cx, cluster, .. } = self;
        if cx.links.down.is_shut_down() {
            cx.links.down.send(child, Down::Shutdown);
            return;
        }
        match message {
            Up::Attach => cx.links.down.attach(child),
            Up::Ping(renewal) => {
                cx.links.down.send(child, Down::Pong);
                cluster.renew(cx, child, renewal.into_iter().collect());
            }
            Up::Renewals(renewals) => cluster.renew(cx, child, renewals),
            Up::ToHead { origin, message } => self.receive_from(child, origin, message),
        }
    }

    fn receive_from(&mut self, child: Position, origin: Origin, message: ToHead) {
        self.cx.links.down.learn(origin, child);
        let host = origin.daemon.position;
        match message {
            ToHead::Join { profile, renewal, outlived } => {
                self.receive_join(child, renewal, *profile, outlived);
            }
            // Nothing counts that comes from an incarnation that has been written off.
            _ if !self.cx.links.is_member(origin.daemon) => {}
            ToHead::Segment(segment) => self.receive_segment(host, segment),
            ToHead::Ack { stream, ack } => self.receive_ack(host, stream, ack),
            ToHead::ReportsWait => self.jobs.reset_hang_timers_on(&mut self.cx, host),
            ToHead::OutputWaits { attempt, end } => {
                let part = PartId { attempt, position: host };
                self.jobs.with(&mut self.cx, part.job(), |job, cx| {
                    job.handle_waiting_output(cx, part, end)
                });
            }
        }
    }

    fn receive_join(
        &mut self,
        child: Position,
        renewal: Renewal,
        profile: Profile,
        outlived: Option<ProcessId>,
    ) {
        let daemon = renewal.origin.daemon;
        if self.cx.links.is_member(daemon) {
            self.cluster.renew(&mut self.cx, child, vec![renewal]);
            return;
        }
        let room = self.cluster.make_room_for(&mut self.cx, daemon, outlived);
        // The jobs must hear of the last daemon's end before orders can reach the new one.
        self.dispatch();
        match room {
            Ok(()) => self.cluster.admit(&mut self.cx, child, renewal, profile),
            Err(refusal) => self.cx.links.down.send_to(daemon, refusal),
        }
    }

    /// Gives a segment to the receiving end of its stream.
    fn receive_segment(&mut self, host: Position, segment: Upward) {
        let Self { cx, jobs, .. } = self;
        match segment {
            Upward::Reports(segment) => self.receive_reports(host, segment),
            Upward::Output { attempt, segment } => {
                let part = PartId { attempt, position: host };
                jobs.with(cx, part.job(), |job, cx| job.handle_output(cx, part, segment));
            }
            Upward::PreloadedPieces(segment) => {
                let pieces = cx.links.receive_preloaded_pieces(host, segment);
                for PreloadedPiece { job, number, bytes } in pieces {
                    jobs.with(cx, job, |job, cx| job.handle_piece(cx, number, bytes));
                }
            }
            Upward::Requests { call, segment } => {
                if let Some((client, messages)) = cx.links.receive_requests(host, call, segment) {
                    self.handle_each(messages, |head, message| head.handle_caller(client, message));
                }
            }
        }
    }

    /// Gives an acknowledgement to the sending end of its stream.
    fn receive_ack(&mut self, host: Position, stream: StreamId, ack: Ack) {
        let Self { cx, jobs, .. } = self;
        match stream {
            StreamId::Orders => cx.links.handle_orders_ack(host, ack),
            StreamId::LargeOrder(number) => {
                if let Some(attempt) = cx.links.handle_large_order_ack(number, host, ack) {
                    jobs.with(cx, attempt.job, |job, cx| job.reset_hang_timer(cx));
                }
            }
            StreamId::Stdin(attempt) => {
                let part = PartId { attempt, position: host };
                jobs.with(cx, part.job(), |job, cx| job.handle_stdin_ack(cx, part, ack));
            }
            StreamId::Preload(job) => {
                jobs.with(cx, job, |job, cx| job.handle_preload_ack(cx, host, ack));
            }
            StreamId::Replies(call) => cx.links.handle_replies_ack(host, call, ack),
            // These go up.
            StreamId::Reports
            | StreamId::Output(_)
            | StreamId::PreloadedPieces
            | StreamId::Requests(_) => {}
        }
    }

    /// One segment may release several messages. Each is handled as if it were an input of its own.
    fn handle_each<M>(&mut self, messages: Vec<M>, handle: impl Fn(&mut Self, M)) {
        for (index, message) in messages.into_iter().enumerate() {
            if index > 0 {
                self.advance();
            }
            if self.cx.links.down.is_shut_down() {
                return;
            }
            handle(self, message);
        }
    }

    fn handle_caller(&mut self, client: ClientId, message: CallerMessage) {
        match message {
            CallerMessage::Request(request) => self.serve(client, request),
            CallerMessage::HangUp => {
                self.cx.links.callers.forget(client);
                self.clients.handle_gone(&mut self.cx, &mut self.jobs, client);
            }
        }
    }

    fn receive_reports(&mut self, host: Position, segment: Segment<Parcel<Report>>) {
        let is_fragment = matches!(segment, Segment::Item { item: Parcel::Fragment(_), .. });
        let reports = self.cx.links.receive_reports(host, segment);
        // The signs of life of the host's ranks wait behind a large report.
        if is_fragment || self.cx.links.are_reports_held_up(host) {
            self.jobs.reset_hang_timers_on(&mut self.cx, host);
        }
        self.handle_each(reports, |head, report| head.handle_report(host, report));
    }

    fn handle_report(&mut self, host: Position, report: Report) {
        let Self { cx, cluster, jobs, clients, .. } = self;
        match report {
            Report::Job { attempt, report } => {
                self.handle_job_report(PartId { attempt, position: host }, report);
            }
            Report::CleanedUp { job, warnings } => {
                jobs.with(cx, job, |job, cx| job.handle_cleaned_up(cx, host, warnings));
            }
            Report::Answer { inquirer: Inquirer::Client(client), answer } => {
                clients.handle_answer(cx, ClientId(client), host, answer);
            }
            Report::Answer { inquirer: Inquirer::Job { job, number }, answer } => {
                jobs.with(cx, job, |job, cx| job.handle_answer(cx, number, host, answer));
            }
            Report::Retiring => cluster.retire(cx, host),
            Report::SlurmStepEnds => {
                cx.end_dvm(EndCause::SlurmSigterm);
            }
        }
    }

    fn handle_job_report(&mut self, part: PartId, report: JobReport) {
        let Self { cx, scheduler, jobs, pmi, .. } = self;
        if cx.ledger.jobs.part(part).is_none() {
            return;
        }
        match report {
            JobReport::Put { .. } | JobReport::Barrier(_) | JobReport::Pmix(_) => {
                pmi.handle_report(cx, scheduler.usage(), part, report);
            }
            _ => {
                jobs.with(cx, part.job(), |job, cx| job.handle_report(cx, part, report));
            }
        }
    }
}
