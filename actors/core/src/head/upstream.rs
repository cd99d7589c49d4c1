//! Routes what comes up the tree, and what clients ask.

use rlaunch_wire::client::Request;
use rlaunch_wire::survey::Inquirer;
use rlaunch_wire::tree::{Down, JobReport, Origin, Payload, Report, Segment, ToHead, Up};
use rlaunch_wire::{PartId, Position};

use super::Head;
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
        match message {
            _ if cx.links.down.is_shut_down() => cx.links.down.send(child, Down::Shutdown),
            Up::Attach => cx.links.down.attach(child),
            Up::Ping(renewal) => {
                cx.links.down.send(child, Down::Pong);
                cluster.renew(cx, child, renewal.into_iter().collect());
            }
            Up::Renewals(renewals) => cluster.renew(cx, child, renewals),
            Up::ToHead(origin, message) => self.receive_from(child, origin, message),
        }
    }

    fn receive_from(&mut self, child: Position, origin: Origin, message: ToHead) {
        let Self { cx, cluster, jobs, .. } = self;
        cx.links.down.learn(origin, child);
        let (host, is_member) = (origin.daemon.position, cx.links.is_member(origin.daemon));
        let part = |attempt| PartId { attempt, position: host };
        match message {
            ToHead::Join { renewal, .. } if cx.links.is_member(renewal.origin.daemon) => {
                cluster.renew(cx, child, vec![renewal]);
            }
            ToHead::Join { profile, renewal, outlived } => {
                let room = cluster.make_room_for(cx, renewal.origin.daemon, outlived);
                // The jobs must hear of the last daemon's end before orders can reach the new one.
                self.dispatch();
                match room {
                    Ok(()) => self.cluster.admit(&mut self.cx, child, renewal, *profile),
                    Err(refusal) => self.cx.links.down.send_to(renewal.origin.daemon, refusal),
                }
            }
            // Nothing counts that comes from an incarnation that has been written off.
            _ if !is_member => {}
            ToHead::OrdersAck(ack) => cx.links.handle_orders_ack(host, ack),
            ToHead::Report(segment) => self.receive_report(host, segment),
            ToHead::Output(attempt, segment) => {
                jobs.with(cx, attempt.job, |job, cx| job.handle_output(cx, part(attempt), segment));
            }
            ToHead::OutputWaits { attempt, end } => {
                jobs.with(cx, attempt.job, |job, cx| {
                    job.handle_waiting_output(cx, part(attempt), end)
                });
            }
            ToHead::StdinAck(attempt, ack) => {
                jobs.with(cx, attempt.job, |job, cx| job.handle_stdin_ack(cx, part(attempt), ack));
            }
            ToHead::PiecesAck(Payload::Files(id), ack) => {
                jobs.with(cx, id, |job, cx| job.handle_preload_ack(cx, host, ack));
            }
            ToHead::PiecesAck(Payload::Order(number), ack) => {
                if let Some(attempt) = cx.links.handle_large_order_ack(number, host, ack) {
                    jobs.with(cx, attempt.job, |job, cx| job.excuse(cx));
                }
            }
        }
    }

    fn receive_report(&mut self, host: Position, segment: Segment<Report>) {
        let Self { cx, cluster, scheduler, jobs, pmi, clients, .. } = self;
        if let Segment::Item(_, Report::Piece { .. }) = segment {
            jobs.excuse_ranks_on(cx, host);
        }
        match cx.links.receive_report(host, segment) {
            Some(Report::Job(attempt, report)) => {
                match (PartId { attempt, position: host }, report) {
                    (part, _) if cx.ledger.jobs.part(part).is_none() => {}
                    (
                        part,
                        report @ (JobReport::Put(..) | JobReport::Barrier(_) | JobReport::Pmix(_)),
                    ) => {
                        pmi.handle_report(cx, scheduler.usage(), part, report);
                    }
                    (part, report) => {
                        _ = jobs
                            .with(cx, attempt.job, |job, cx| job.handle_report(cx, part, report))
                    }
                }
            }
            Some(Report::CleanedUp(id, warnings)) => {
                jobs.with(cx, id, |job, cx| job.handle_cleaned_up(cx, host, warnings));
            }
            Some(Report::Answer(Inquirer::Client(client), answer)) => {
                clients.handle_answer(cx, ClientId(client), host, answer)
            }
            Some(Report::Answer(Inquirer::Job(id, number), answer)) => {
                jobs.with(cx, id, |job, cx| job.handle_answer(cx, number, host, answer));
            }
            Some(Report::Preloaded(id, number, piece)) => {
                jobs.with(cx, id, |job, cx| job.handle_piece(cx, number, piece));
            }
            Some(Report::Request(caller, _)) if caller.epoch != cx.ledger.head.epoch => {}
            Some(Report::Request(caller, Some(request))) => {
                let client = cx.links.callers.admit(host, caller);
                self.serve(client, request);
            }
            Some(Report::Request(caller, None)) => {
                for client in cx.links.callers.forget(host, caller..=caller) {
                    clients.handle_gone(cx, jobs, client);
                }
            }
            Some(Report::Retiring) => cluster.retire(cx, host),
            Some(Report::SlurmStepEnds) => {
                cx.end_dvm("stopped by Slurm's SIGTERM, as on scancel or at the time limit")
            }
            Some(Report::Piece { .. }) | None => {}
        }
    }
}
