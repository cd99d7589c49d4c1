//! Answers a head that has dialled this daemon: to probe it, or to put another head on its host.

use actix::prelude::*;
use rlaunch_core::daemon::DaemonInput;
use rlaunch_wire::replica::{Call, Recruited};

use super::DaemonActor;
use crate::daemon::replica::HostedReplica;
use crate::driver::Feed;
use crate::net::call;
use crate::net::connection::Connection;

#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct HeadDialled(pub Connection);

impl Handler<HeadDialled> for DaemonActor {
    type Result = ();

    fn handle(&mut self, HeadDialled(connection): HeadDialled, ctx: &mut Context<Self>) {
        let me = ctx.address();
        let head_address = connection.address;
        let slot = self.replica.clone();
        let log = self.log.clone();
        let state_dir = self.dvm.state_dir.clone();
        let processes = self.processes.clone();

        let recruit = async move |id, input: &[u8]| {
            slot.borrow_mut().vacate_for(id)?;
            let started = HostedReplica::start(input, &log, state_dir.as_ref(), &processes);
            let (replica, addresses) = started.await?;
            slot.borrow_mut().fill(id, replica);
            Ok(addresses)
        };
        let respond = async move |call| match call {
            Call::Probe(roster) => {
                let has_one_head = roster.replicas.is_empty();
                let input = if has_one_head {
                    DaemonInput::HeadAt(head_address?)
                } else {
                    DaemonInput::Replicas(roster)
                };
                me.do_send(Feed(input));
                None
            }
            Call::Recruit { replica, input } => Some(Recruited(recruit(replica, &input).await)),
        };
        actix::spawn(call::answer(connection, respond));
    }
}
