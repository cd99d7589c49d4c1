//! Acts on what comes from the daemon.

use std::collections::VecDeque;
use std::io::BufReader;
use std::os::unix::net::UnixStream;

use bytes::Bytes;
use rlaunch_wire::pmix::{
    self, Answer, Caller, PmixEvent, PmixMessage, PmixReport, ToServer, WorldLayout,
};
use rlaunch_wire::{Rank, frame};

use super::abi::{Proc, Status, Token, status};
use super::events::{announce_loss, notify};
use super::library::{check, library};
use super::server::{Completion, on_library_thread, server};
use super::values::{Infos, slice};
use super::{debugging, describe};

pub struct DaemonReader {
    daemon: BufReader<UnixStream>,
    /// What came while the server was not ready for it.
    deferred: VecDeque<ToServer>,
}

impl DaemonReader {
    pub fn new(daemon: UnixStream) -> Self {
        Self { daemon: BufReader::new(daemon), deferred: VecDeque::new() }
    }

    pub fn await_own_world(&mut self) -> Result<WorldLayout, String> {
        self.await_message(|message| match message {
            PmixMessage::World(world) if world.id == server().spec.id => Some(world.clone()),
            _ => None,
        })
    }

    /// For the one request that is made before any rank can make one.
    pub fn await_answer(&mut self) -> Result<Answer, String> {
        self.await_message(|message| match message {
            PmixMessage::Answer { answer, .. } => Some(answer.clone()),
            _ => None,
        })
    }

    /// Reads until `pick` takes a message, and defers all others.
    fn await_message<T>(&mut self, pick: impl Fn(&PmixMessage) -> Option<T>) -> Result<T, String> {
        loop {
            match frame::read(&mut self.daemon).map_err(|_| "its daemon has gone")? {
                ToServer::Message(message) if let Some(picked) = pick(&message) => {
                    return Ok(picked);
                }
                other => self.deferred.push_back(other),
            }
        }
    }

    /// Returns when the daemon has gone.
    pub fn serve(mut self) -> Result<(), String> {
        while let Some(message) = self.next_message() {
            match message {
                ToServer::Message(message) => act_on(message)?,
                ToServer::Noted => {
                    let finalized = server().state().finalizing.pop_front();
                    complete(finalized, Answer::Done);
                }
            }
        }
        Ok(())
    }

    fn next_message(&mut self) -> Option<ToServer> {
        self.deferred.pop_front().or_else(|| frame::read(&mut self.daemon).ok())
    }
}

fn act_on(message: PmixMessage) -> Result<(), String> {
    match message {
        PmixMessage::World(world) => {
            let is_known = server().state().worlds.contains_key(&world.id);
            if !is_known {
                describe::register(&world)?;
            }
        }
        PmixMessage::Answer { callers, answer } => {
            for caller in callers {
                let completion = server().state().unanswered.remove(&caller.number);
                complete(completion, answer.clone());
            }
        }
        PmixMessage::Fetch { caller, rank } => fetch(caller, rank)?,
        PmixMessage::Event(PmixEvent { code, source, range, details }) => {
            notify(code, Proc::named(&source), range, Infos::unpack(&details));
        }
        PmixMessage::Lost(ranks) => {
            for rank in ranks {
                announce_loss(rank);
            }
        }
        PmixMessage::Release(ranks) => debugging::release(ranks),
    }
    Ok(())
}

fn complete(completion: Option<Completion>, answer: Answer) {
    if let Some(completion) = completion {
        on_library_thread(|| completion(answer));
    }
}

/// Has libpmix hand over what the rank has committed, for another host's server.
fn fetch(caller: Caller, rank: Rank) -> Result<(), String> {
    unsafe extern "C" fn fetched(status: Status, data: *const u8, length: usize, caller: Token) {
        // SAFETY: the token is the box from below.
        let caller = *unsafe { Box::from_raw(caller.cast::<Caller>()) };
        // SAFETY: libpmix keeps the data until we return.
        let data = unsafe { slice(data, length) };
        let data = (status == status::SUCCESS).then(|| Bytes::copy_from_slice(data));
        server().report(PmixReport::Fetched { caller, data });
    }

    let proc = server().to_native(pmix::WorldRank { world: server().spec.id, rank: Some(rank) });
    let token = Box::into_raw(Box::new(caller)).cast();
    // SAFETY: the name is copied.
    let status = unsafe { (library().fetch)(&proc, fetched, token) };
    check("PMIx_server_dmodex_request", status)
}
