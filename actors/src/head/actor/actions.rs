//! Carries out what the head has decided.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::{Duration, SystemTime};

use actix::prelude::*;
use futures_util::future::join_all;
use rlaunch_core::head::{ClientId, HeadAction, HeadInput};
use rlaunch_core::replicated::ReplicaAction;
use rlaunch_os as os;
use rlaunch_wire::client::Reply;
use rlaunch_wire::policy::Network;
use rlaunch_wire::replica::ReplicaId;
use rlaunch_wire::tree::Contact;
use rlaunch_wire::{JobId, Peer, frame};
use tokio::time::timeout;

use super::{HeadActor, dialled_transports};
use crate::driver::Feed;
use crate::head::agent::{AgentRequest, EndAll};
use crate::head::forwarding::Forwarding;
use crate::head::resources::ReplicaSetup;
use crate::head::{calls, event_log};
use crate::preload;

/// How long the head's exit waits for a front end, other than its own, that does not read.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a replica that resigns gives its last messages to leave.
const RESIGN_DELAY: Duration = Duration::from_millis(50);

impl HeadActor {
    pub(super) fn perform(&mut self, action: ReplicaAction, ctx: &mut Context<Self>) {
        match action {
            ReplicaAction::Head(action) => self.perform_for_head(action, ctx),
            ReplicaAction::Send(message) => {
                let addresses = self.machine.addresses_of(message.to);
                self.peers.send(message, addresses);
            }
            ReplicaAction::StepUp => self.follow_events(ctx),
            ReplicaAction::StepDown => self.step_down(),
            ReplicaAction::Resign => self.resign(ctx),
            ReplicaAction::GiveUp => {
                log::warn!("no head has led for too long, so the DVM is over");
                self.agents.do_send(AgentRequest::EndRemote);
                self.resign(ctx);
            }
        }
    }

    fn perform_for_head(&mut self, action: HeadAction, ctx: &mut Context<Self>) {
        match action {
            HeadAction::SendDown(child, message) => self.children.send(child, message),
            HeadAction::StartAgent { host, assignment } => {
                self.event_log.log_launch(&host, &assignment);
                self.agents.do_send(AgentRequest::Start { host, assignment: assignment.into() });
            }
            HeadAction::EndAgent(agent) => self.agents.do_send(AgentRequest::End(agent)),
            HeadAction::Probe { daemon, addresses, transport, roster } => {
                let contact = Contact { peer: Peer::Daemon(daemon.position), addresses };
                let probe = calls::is_refused(self.endpoint.clone(), contact, transport, roster);
                let me = ctx.address();
                actix::spawn(async move {
                    if probe.await {
                        me.do_send(Feed(HeadInput::Refused(daemon)));
                    }
                });
            }
            HeadAction::Recruit { replica, contact } => self.recruit(replica, contact, ctx),
            HeadAction::Fence { daemon, order } => {
                log::info!("running reconnect.fence for {}", order.host);
                self.agents.do_send(AgentRequest::Fence { daemon, order });
            }
            HeadAction::Reply(client, reply) => self.reply(client, reply),
            HeadAction::StartOutputWriter(job) => {
                // The head asks again if no output writer turns up.
                if let Err(error) = self.start_output_writer(job, ctx) {
                    let why = os::diagnose(&error);
                    log::error!("cannot start an output writer for job {job}: {why}");
                }
            }
            HeadAction::ReadPiece { job, request, number } => {
                let reading = preload::read_original(request, number);
                let me = ctx.address();
                actix::spawn(async move {
                    let piece = reading.await;
                    me.do_send(Feed(HeadInput::Piece { job, number, piece }));
                });
            }
            HeadAction::StopListening => self.stop_listening(),
            HeadAction::Exit => self.exit(),
        }
    }

    fn reply(&mut self, client: ClientId, reply: Reply) {
        if client == event_log::CLIENT {
            self.event_log.log_reply(&reply);
        } else if let Some(client) = self.clients.get(&client) {
            client.replies.send(reply);
        }
    }

    fn recruit(&self, replica: ReplicaId, daemon: Contact, ctx: &Context<Self>) {
        let setup = ReplicaSetup {
            replica,
            identity: self.identity,
            settings: self.settings.clone(),
            agent: self.agent.clone(),
            // The advertised addresses are this machine's.
            network: Network { advertised: Vec::new(), ..self.network.clone() },
            authority: self.authority.export(),
        };
        let input = frame::encode(&setup).into();
        let transports = dialled_transports(&self.network);
        let call = calls::recruit(self.endpoint.clone(), daemon, transports, replica, input);

        let me = ctx.address();
        actix::spawn(async move {
            let result = call.await;
            me.do_send(Feed(HeadInput::Recruited { replica, result }));
        });
    }

    fn start_output_writer(&mut self, job: JobId, ctx: &mut Context<Self>) -> io::Result<()> {
        let (own_end, writers_end) = UnixStream::pair()?;
        self.agents.do_send(AgentRequest::OutputWriter { job, line: writers_end.into() });
        self.admit(own_end, ctx)
    }

    fn step_down(&mut self) {
        log::warn!("this head no longer leads");
        self.event_log.skip_past(SystemTime::now());
        self.give_up_name();
        for client in std::mem::take(&mut self.clients).values() {
            client.replies.hang_up();
        }
    }

    fn resign(&mut self, ctx: &mut Context<Self>) {
        if self.has_resigned {
            return;
        }
        self.has_resigned = true;
        log::info!("this head leaves");
        self.give_up_name();
        ctx.run_later(RESIGN_DELAY, |_, _| os::exit(0));
    }

    fn stop_listening(&mut self) {
        log::info!("the DVM ends");
        self.is_closing = true;
        if self.settings.mode.head_can_move() {
            Forwarding::remove(&self.settings.name, self.identity);
        }
        self.give_up_name();
    }

    fn give_up_name(&mut self) {
        if let Some(files) = self.files.take() {
            files.release();
        }
    }

    /// Exits once the agents have ended and the clients have their last replies.
    fn exit(&mut self) {
        let endpoint = self.endpoint.clone();
        let agents_ended = self.agents.send(EndAll);
        let own_front_end = self.clients.remove(&ClientId::FIRST);
        let others = std::mem::take(&mut self.clients).into_values();

        actix::spawn(async move {
            endpoint.close().await;
            let others_flushed = join_all(others.map(|client| client.replies.flush()));
            let _ = tokio::join!(agents_ended, timeout(FLUSH_TIMEOUT, others_flushed));
            if let Some(front_end) = own_front_end {
                front_end.replies.flush().await;
            }
            os::exit(0)
        });
    }
}
