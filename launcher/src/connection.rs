//! A front end's line to a DVM. If the head dies, it asks the next one the same.

use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rlaunch_actors::state_dir::StateDir;
use rlaunch_core::attendant::Said;
use rlaunch_core::text::nearest;
use rlaunch_wire::client::{Greeting, JobControl, Reply, Request};
use rlaunch_wire::{PROTOCOL, frame};

use crate::failure::{Failure, say};

/// How many heads in a row may die between taking a call and answering it.
const MAX_REDIALS: usize = 20;

pub struct Connection {
    dvm: String,
    request: Vec<u8>,
    replies: BufReader<UnixStream>,
    control: Control,
    /// That of the head that has the request.
    greeting: Option<Greeting>,
    last_event: u64,
}

/// The sending half of a connection, which several threads can share.
#[derive(Clone)]
pub struct Control(Arc<Mutex<(UnixStream, Said)>>);

impl Control {
    /// What is said through [`Said`] is said again to a new head.
    pub fn say<C: Into<Option<JobControl>>>(&self, choose: impl FnOnce(&mut Said) -> C) {
        let (stream, said) = &mut *self.lock();
        if let Some(control) = choose(said).into() {
            // If the head is gone, the thread that reads from it finds out.
            let _ = frame::write(stream, &Request::Job(control));
        }
    }

    /// Returns whether there may be more to read.
    pub fn forget_stdin(&self, consumed: u64) -> bool {
        self.lock().1.forget_stdin(consumed)
    }

    fn lock(&self) -> MutexGuard<'_, (UnixStream, Said)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Connection {
    /// For a head that has been given the request already.
    pub fn new(dvm: &str, stream: UnixStream, request: Vec<u8>) -> io::Result<Self> {
        let control = Control(Arc::new(Mutex::new((stream.try_clone()?, Said::default()))));
        Ok(Self {
            dvm: dvm.to_owned(),
            request,
            replies: BufReader::new(stream),
            control,
            greeting: None,
            last_event: 0,
        })
    }

    pub fn open(dvm: Option<&str>, request: &Request) -> Result<Self, Failure> {
        let (dvm, state_dir) = (choose_dvm(dvm)?, StateDir::open()?);
        let Ok(stream) = state_dir.connect(&dvm) else {
            let live = state_dir.live_dvms()?;
            let advice = match nearest(&dvm, live.iter().map(String::as_str)) {
                Some(nearest) => format!("the nearest name is {nearest}"),
                None => format!("`rlaunch dvm start --name {dvm}` starts one"),
            };
            return Err(Failure::usage(format!("no DVM named {dvm} is running here; {advice}")));
        };
        let mut connection = Self::new(&dvm, stream, frame::encode(request))?;
        match connection.read_greeting()? {
            Some(greeting) => connection.ask(greeting)?,
            None => connection.redial()?,
        }
        Ok(connection)
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Whether the next reply may be long in coming.
    pub fn is_idle(&self) -> bool {
        self.replies.buffer().is_empty()
    }

    pub fn receive(&mut self) -> Result<Reply, Failure> {
        if self.greeting.is_none() {
            self.greeting = self.read_greeting()?;
        }
        loop {
            match frame::read(&mut self.replies) {
                // A new head begins again with the oldest.
                Ok(Reply::Event(number, _)) if number <= self.last_event => {}
                Ok(reply @ Reply::Event(number, _)) => {
                    self.last_event = number;
                    return Ok(reply);
                }
                Ok(reply) => return Ok(reply),
                Err(_) => self.redial()?,
            }
        }
    }

    /// Shows the head's notes and hands over its other replies, until it is done.
    pub fn finish(
        &mut self,
        mut handle: impl FnMut(Reply) -> io::Result<()>,
    ) -> Result<(), Failure> {
        loop {
            match self.receive()? {
                Reply::Done(outcome) => return Failure::check(outcome),
                Reply::Note(note) => say(&note),
                reply => handle(reply)?,
            }
        }
    }

    /// The head's end closes only with its process.
    pub fn await_exit_of_head(mut self) {
        let _ = io::copy(&mut self.replies, &mut io::sink());
    }

    /// A standing DVM's socket takes calls even between two heads, so a refusal is final.
    fn redial(&mut self) -> Result<(), Failure> {
        for _ in 0..MAX_REDIALS {
            let Ok(stream) = StateDir::open()?.connect(&self.dvm) else { break };
            self.replies = BufReader::new(stream);
            let Some(new) = self.read_greeting()? else { continue };
            // Anything else is another DVM, or the same head, which hung up on purpose.
            if self.greeting.is_none_or(|old| old.identity == new.identity && old.epoch < new.epoch)
            {
                return Ok(self.ask(new)?);
            }
            break;
        }
        Err(self.head_gone())
    }

    fn ask(&mut self, greeting: Greeting) -> io::Result<()> {
        self.greeting = Some(greeting);
        let (stream, said) = &mut *self.control.lock();
        *stream = self.replies.get_ref().try_clone()?;
        // If this head is gone too, the next read finds out.
        let _ = stream.write_all(&self.request);
        let _ = said.again().try_for_each(|control| frame::write(stream, &Request::Job(control)));
        Ok(())
    }

    fn read_greeting(&mut self) -> Result<Option<Greeting>, Failure> {
        match frame::read(&mut self.replies) {
            Ok(PROTOCOL) => Ok(frame::read(&mut self.replies).ok()),
            Err(_) => Ok(None),
            Ok(other) => Err(Failure::internal(format!(
                "DVM {} speaks protocol {other}, and this rlaunch speaks protocol {PROTOCOL}\n\
                 use the rlaunch that started it",
                self.dvm
            ))),
        }
    }

    pub fn head_gone(&self) -> Failure {
        Failure::internal(format!("the head of DVM {} is gone; each host ends its ranks", self.dvm))
    }
}

/// The DVM with this name, or else the user's only one.
pub fn choose_dvm(name: Option<&str>) -> Result<String, Failure> {
    if let Some(name) = name {
        return Ok(name.to_owned());
    }
    match &StateDir::open()?.live_dvms()?[..] {
        [only] => Ok(only.clone()),
        [] => Err(Failure::usage("no DVM is running here; `rlaunch dvm start` starts one")),
        several => Err(Failure::usage(format!(
            "several DVMs are running here: {}\nname one, or set RLAUNCH_DVM",
            several.join(", ")
        ))),
    }
}
