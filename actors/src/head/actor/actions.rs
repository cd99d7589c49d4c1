//! Carries out what the head has decided.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::{Duration, SystemTime};

use actix::prelude::*;
use futures_util::future::join_all;
use rlaunch_core::head::{ClientId, HeadAction, HeadInput};
use rlaunch_wire::policy::Network;
use rlaunch_wire::replica::ReplicaId;
use rlaunch_wire::tree::Contact;
use rlaunch_wire::{JobId, Peer, frame};
use tokio::time::timeout;

use super::{HeadActor, dialled};
use crate::driver::Feed;
use crate::head::agent::{AgentRequest, EndAll};
use crate::head::core::Core;
use crate::head::forwarding::Forwarding;
use crate::head::resources::Charter;
use crate::head::{calls, event_log};
use crate::{os, preload};

/// How long the head's exit waits for a front end, other than its own, that does not read.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a replica that resigns gives its last messages to leave.
const LINGER: Duration = Duration::from_millis(50);

impl HeadActor {
    pub(super) fn perform(&mut self, action: HeadAction, ctx: &mut Context<Self>) {
        match action {
            HeadAction::SendDown(child, message) => self.children.send(child, message),
            HeadAction::StartAgent(host, assignment) => {
                self.event_log.launch(&host, &assignment);
                self.agents.do_send(AgentRequest::Start(host, assignment.into()));
            }
            HeadAction::EndAgent(agent) => self.agents.do_send(AgentRequest::End(agent)),
            HeadAction::Probe(daemon, addresses, transport, roster) => {
                let contact = Contact { peer: Peer::Daemon(daemon.position), addresses };
                let probe = calls::is_refused(self.endpoint.clone(), contact, transport, roster);
                feed_later(ctx, async move { probe.await.then_some(HeadInput::Refused(daemon)) });
            }
            HeadAction::Recruit(replica, daemon) => {
                let (charter, transports) =
                    (frame::encode(&self.charter(replica)), dialled(&self.network));
                let result = calls::recruit(
                    self.endpoint.clone(),
                    daemon,
                    transports,
                    replica,
                    charter.into(),
                );
                feed_later(ctx, async move { Some(HeadInput::Recruited(replica, result.await)) });
            }
            HeadAction::Peer(message) => {
                if let Core::Replicated(replica) = &self.core {
                    let addresses = replica.addresses_of(message.to);
                    self.peers.send(message, addresses);
                }
            }
            HeadAction::Fence(daemon, order) => {
                log::info!("running reconnect.fence for {}", order.host);
                self.agents.do_send(AgentRequest::Fence(daemon, order));
            }
            HeadAction::Reply(event_log::CLIENT, reply) => self.event_log.reply(&reply),
            HeadAction::Reply(client, reply) => {
                if let Some(client) = self.clients.get(&client) {
                    client.replies.send(reply);
                }
            }
            HeadAction::StartOutputWriter(job) => {
                // The head asks again if no output writer turns up.
                if let Err(error) = self.start_output_writer(job, ctx) {
                    log::error!(
                        "cannot start an output writer for job {job}: {}",
                        os::diagnose(&error)
                    );
                }
            }
            HeadAction::ReadPiece(job, request, number) => {
                let piece = preload::read_original(request, number);
                feed_later(ctx, async move { Some(HeadInput::Piece(job, number, piece.await)) });
            }
            HeadAction::StopListening => {
                log::info!("the DVM ends");
                self.is_closing = true;
                if self.settings.is_replicated() {
                    Forwarding::remove(&self.settings.name, self.identity);
                }
                self.give_up_name();
            }
            HeadAction::Exit => self.exit(),
            HeadAction::StepUp => self.follow_events(ctx),
            HeadAction::StepDown => {
                log::warn!("this head no longer leads");
                self.event_log.skip_past(SystemTime::now());
                self.give_up_name();
                std::mem::take(&mut self.clients)
                    .values()
                    .for_each(|client| client.replies.hang_up());
            }
            HeadAction::GiveUp => {
                log::warn!("no head has led for too long, so the DVM is over");
                self.agents.do_send(AgentRequest::EndRemote);
                self.perform(HeadAction::Resign, ctx);
            }
            HeadAction::Resign if std::mem::replace(&mut self.has_resigned, true) => {}
            HeadAction::Resign => {
                log::info!("this head leaves");
                self.give_up_name();
                ctx.run_later(LINGER, |_, _| os::exit(0));
            }
        }
    }

    fn give_up_name(&mut self) {
        if let Some(files) = self.files.take() {
            files.release();
        }
    }

    fn charter(&self, replica: ReplicaId) -> Charter {
        Charter {
            replica,
            identity: self.identity,
            settings: self.settings.clone(),
            agent: self.agent.clone(),
            network: Network { advertised: Vec::new(), ..self.network.clone() },
            authority: self.authority.export(),
        }
    }

    fn start_output_writer(&mut self, job: JobId, ctx: &mut Context<Self>) -> io::Result<()> {
        let (own_end, writers_end) = UnixStream::pair()?;
        self.agents.do_send(AgentRequest::OutputWriter(job, writers_end.into()));
        self.admit(own_end, ctx)
    }

    fn exit(&mut self) {
        let (endpoint, agents_ended) = (self.endpoint.clone(), self.agents.send(EndAll));
        let own_front_end = self.clients.remove(&ClientId::FIRST);
        let others =
            std::mem::take(&mut self.clients).into_values().map(|client| client.replies.flush());
        actix::spawn(async move {
            endpoint.close().await;
            let _ = tokio::join!(agents_ended, timeout(FLUSH_TIMEOUT, join_all(others)));
            if let Some(front_end) = own_front_end {
                front_end.replies.flush().await;
            }
            os::exit(0)
        });
    }
}

fn feed_later(ctx: &Context<HeadActor>, input: impl Future<Output = Option<HeadInput>> + 'static) {
    let me = ctx.address();
    actix::spawn(async move { input.await.map(|input| me.do_send(Feed(input))) });
}
