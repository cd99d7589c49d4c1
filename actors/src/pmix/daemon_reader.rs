//! Acts on what comes from the daemon.

use std::collections::VecDeque;
use std::io::BufReader;
use std::os::unix::net::UnixStream;

use bytes::Bytes;
use rlaunch_wire::pmix::{
    self, Answer, Caller, FromServer, PmixEvent, PmixMessage, PmixReport, ToServer, WorldLayout,
};
use rlaunch_wire::{Rank, frame};

use super::abi::{Proc, Status, Token, status};
use super::events::{announce_loss, notify};
use super::library::{check, library};
use super::server::{on_library_thread, server};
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
        self.await_message(|message| {
            if let PmixMessage::Answer(_, answer) = message { Some(answer.clone()) } else { None }
        })
    }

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

    pub fn serve(mut self) -> Result<(), String> {
        while let Some(message) =
            self.deferred.pop_front().or_else(|| frame::read(&mut self.daemon).ok())
        {
            match message {
                ToServer::Message(message) => self.act_on(message)?,
                ToServer::Noted => {
                    let finalized = server().state().finalizing.pop_front();
                    finalized.into_iter().for_each(|then| on_library_thread(|| then(Answer::Done)));
                }
            }
        }
        Ok(())
    }

    fn act_on(&mut self, message: PmixMessage) -> Result<(), String> {
        match message {
            PmixMessage::World(world) => {
                let is_known = server().state().worlds.contains_key(&world.id);
                if !is_known {
                    describe::register(&world)?;
                }
            }
            PmixMessage::Answer(callers, answer) => {
                for caller in callers {
                    let (then, answer) =
                        (server().state().unanswered.remove(&caller.number), answer.clone());
                    if let Some(then) = then {
                        on_library_thread(|| then(answer));
                    }
                }
            }
            PmixMessage::Fetch(caller, rank) => fetch(caller, rank)?,
            PmixMessage::Event(PmixEvent { code, source, range, details }) => {
                notify(code, Proc::new(&source.0, source.1), range, Infos::unpack(&details));
            }
            PmixMessage::Lost(procs) => procs.into_iter().for_each(announce_loss),
            PmixMessage::Release(ranks) => debugging::release(ranks),
        }
        Ok(())
    }
}

fn fetch(caller: Caller, rank: Rank) -> Result<(), String> {
    unsafe extern "C" fn fetched(status: Status, data: *const u8, length: usize, caller: Token) {
        // SAFETY: the data is libpmix's until we return, and the token is the box from below.
        let (data, caller) =
            unsafe { (slice(data, length), Box::from_raw(caller.cast::<Caller>())) };
        let data = (status == status::SUCCESS).then(|| Bytes::copy_from_slice(data));
        server().tell(FromServer::Report(PmixReport::Fetched(*caller, data)));
    }
    let proc = server().to_native(pmix::WorldRank { world: server().spec.id, rank: Some(rank) });
    // SAFETY: the name is copied.
    check("PMIx_server_dmodex_request", unsafe {
        (library().fetch)(&proc, fetched, Box::into_raw(caller.into()).cast())
    })
}
