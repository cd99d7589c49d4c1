//! A front end's line to a DVM. If the head dies, it asks the next one the same.

use std::io::{self, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rlaunch_core::output_client::ControlReplay;
use rlaunch_wire::client::{Greeting, JobControl, Reply, Request};
use rlaunch_wire::frame;

use crate::failure::{Failure, say};
use crate::handover::hand_over;
use crate::reach::{self, GREETING_WAIT, Line, Obstacle, choose_dvm};
use crate::verbosity::{Narrator, is_verbose, warn};

/// Between two looks for a DVM that is changing its leader, or a daemon that is being replaced.
const REDIAL_DELAY: Duration = Duration::from_millis(50);

pub struct HeadConnection {
    dvm: String,
    request: Vec<u8>,
    replies: BufReader<UnixStream>,
    control: Control,
    /// That of the head that has the request.
    greeting: Option<Greeting>,
    last_event: u64,
    /// A line that is given up stays open until the next one works, or the head would detach the job.
    abandoned: Option<UnixStream>,
    /// The last note, while nothing else has come. A daemon with no head repeats it to each call.
    last_note: Option<String>,
    /// The head has said that it is one of several.
    has_pulse: bool,
    may_redial: bool,
}

/// The sending half of a connection, which several threads can share.
#[derive(Clone)]
pub struct Control(Arc<Mutex<Sending>>);

struct Sending {
    stream: UnixStream,
    replay: ControlReplay,
    /// It leads straight to a head on this machine.
    is_direct: bool,
}

impl Control {
    /// Under `-v`, this also asks the head for its events.
    pub fn narrator(&self) -> Narrator {
        if is_verbose() {
            self.say(|replay| replay.for_good(JobControl::Watch));
        }
        Narrator::default()
    }

    /// What is said through [`ControlReplay`] is said again to a new head.
    pub fn say<C: Into<Option<JobControl>>>(&self, choose: impl FnOnce(&mut ControlReplay) -> C) {
        let Sending { stream, replay, .. } = &mut *self.lock();
        if let Some(control) = choose(replay).into() {
            // If the head is gone, the thread that reads from it finds out. Nothing may follow half a frame.
            if frame::write(stream, &Request::Job(control))
                .is_err_and(|it| it.kind() == ErrorKind::WouldBlock)
            {
                let _ = stream.shutdown(Shutdown::Read);
            }
        }
    }

    pub fn is_direct(&self) -> bool {
        self.lock().is_direct
    }

    fn lock(&self) -> MutexGuard<'_, Sending> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl HeadConnection {
    /// For a head that has been given the request already.
    pub fn adopt(dvm: &str, stream: UnixStream, request: Vec<u8>) -> io::Result<Self> {
        let sending = Sending {
            stream: stream.try_clone()?,
            replay: ControlReplay::default(),
            is_direct: true,
        };
        Ok(Self {
            dvm: dvm.to_owned(),
            request,
            replies: BufReader::new(stream),
            control: Control(Arc::new(sending.into())),
            greeting: None,
            last_event: 0,
            abandoned: None,
            last_note: None,
            has_pulse: false,
            may_redial: true,
        })
    }

    /// If the DVM is another release's, that release takes this process over.
    pub fn open(dvm: Option<&str>, request: &Request) -> Result<Self, Failure> {
        let dvm = choose_dvm(dvm)?;
        Self::open_own(&dvm, request)?.ok_or_else(|| hand_over(&dvm))
    }

    /// `None` if the DVM is another release's.
    pub fn open_own(dvm: &str, request: &Request) -> Result<Option<Self>, Failure> {
        let mut has_warned = false;
        loop {
            match Self::try_open(dvm, request, GREETING_WAIT) {
                Ok(connection) => return Ok(Some(connection)),
                Err(Obstacle::Silence) if std::mem::replace(&mut has_warned, true) => {}
                Err(Obstacle::Silence) => warn(&(explain_silence(dvm) + "; waiting for it")),
                Err(Obstacle::OtherRelease) => return Ok(None),
                Err(Obstacle::Absent(failure) | Obstacle::Failure(failure)) => return Err(failure),
            }
        }
    }

    pub fn try_open(dvm: &str, request: &Request, patience: Duration) -> Result<Self, Obstacle> {
        let line = reach::dial(dvm, patience, None)?;
        let mut connection =
            Self::adopt(&line.dvm, line.replies.get_ref().try_clone()?, frame::encode(request))?;
        connection.ask(line)?;
        Ok(connection)
    }

    /// It fails where it would wait long, or call again.
    pub fn impatient(mut self) -> Self {
        let _ = self.replies.get_ref().set_read_timeout(Some(GREETING_WAIT));
        self.stay_with_head();
        self
    }

    /// It does not follow the DVM to another head.
    pub fn stay_with_head(&mut self) {
        self.may_redial = false;
    }

    pub fn is_direct(&self) -> bool {
        self.control.is_direct()
    }

    pub fn dvm(&self) -> &str {
        &self.dvm
    }

    pub fn identity(&self) -> Option<u64> {
        self.greeting.map(|greeting| greeting.identity)
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Whether [`Self::receive_frame`] may have to wait long.
    pub fn is_idle(&self) -> bool {
        self.replies.buffer().is_empty()
    }

    pub fn receive(&mut self) -> Result<Reply, Failure> {
        loop {
            if let Some(reply) = self.receive_frame()? {
                return Ok(reply);
            }
        }
    }

    /// `None` after a pulse, a repeat or a change of head.
    pub fn receive_frame(&mut self) -> Result<Option<Reply>, Failure> {
        if self.greeting.is_none() {
            self.greeting = reach::read_greeting(&mut self.replies).ok().flatten();
        }
        let reply = match frame::read_message(&mut self.replies) {
            Ok(reply) => reply,
            Err(error) => return self.redial(error.kind() == ErrorKind::WouldBlock).map(|()| None),
        };
        match reply {
            Reply::Note(note)
                if self.last_note.as_ref() == Some(&note) && self.abandoned.is_some() =>
            {
                return Ok(None);
            }
            Reply::Note(ref note) => self.last_note = Some(note.clone()),
            _ => (self.abandoned, self.last_note) = (None, None),
        }
        Ok(match reply {
            Reply::Pulse(patience) if !std::mem::replace(&mut self.has_pulse, true) => {
                self.replies.get_ref().set_read_timeout(Some(patience))?;
                // A thread that is stuck writing to a stopped head would hold the lock for ever.
                self.replies.get_ref().set_write_timeout(Some(patience))?;
                None
            }
            Reply::Pulse(_) => None,
            // A new head begins again with the oldest.
            Reply::Event(number, _) if number <= self.last_event => None,
            Reply::Event(number, _) => {
                self.last_event = number;
                Some(reply)
            }
            reply => Some(reply),
        })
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

    /// A sole head's socket takes calls even between two heads, so there a refusal is final.
    fn redial(&mut self, is_silent: bool) -> Result<(), Failure> {
        let (began, old, was_direct) = (Instant::now(), self.greeting, self.is_direct());
        let patience = if was_direct && !self.has_pulse { Duration::ZERO } else { GREETING_WAIT };
        while self.may_redial {
            match reach::dial(&self.dvm, GREETING_WAIT, self.identity()) {
                // The same head has hung up on purpose.
                Ok(line)
                    if line.is_direct && was_direct && !is_silent && old == Some(line.greeting) =>
                {
                    break;
                }
                Ok(line) => return Ok(self.ask(line)?),
                Err(Obstacle::Failure(failure)) => {
                    return Err(failure.followed_by(&self.explain_loss()));
                }
                Err(Obstacle::Silence) => {}
                Err(Obstacle::Absent(_)) if began.elapsed() < patience => {
                    std::thread::sleep(REDIAL_DELAY)
                }
                Err(Obstacle::Absent(_) | Obstacle::OtherRelease) => break,
            }
        }
        Err(self.head_gone())
    }

    fn ask(&mut self, Line { replies, greeting, is_direct, .. }: Line) -> io::Result<()> {
        let (stream, old) =
            (replies.get_ref().try_clone()?, std::mem::replace(&mut self.replies, replies));
        let old = old.into_inner();
        let patience = old.read_timeout()?.filter(|_| self.has_pulse);
        stream.set_read_timeout(patience).and(stream.set_write_timeout(patience))?;
        if self.greeting.replace(greeting).is_some() {
            self.abandoned = Some(old);
        }
        let sending = &mut *self.control.lock();
        (sending.stream, sending.is_direct) = (stream, is_direct);
        let Sending { stream, replay, .. } = sending;
        // If this head is gone too, the next read finds out.
        let _ = stream.write_all(&self.request);
        let _ = replay.again().try_for_each(|control| frame::write(stream, &Request::Job(control)));
        Ok(())
    }

    pub fn head_gone(&self) -> Failure {
        Failure::internal(self.explain_loss())
    }

    fn explain_loss(&self) -> String {
        let dvm = &self.dvm;
        match self.is_direct() && !self.has_pulse {
            true => format!("the head of DVM {dvm} is gone; each host ends its ranks"),
            false => format!(
                "this machine has lost touch with DVM {dvm}\n\
                 if that still runs, its jobs go on, and `rlaunch ctl --via HOST status` shows them"
            ),
        }
    }
}

pub fn explain_silence(dvm: &str) -> String {
    format!(
        "DVM {dvm} does not answer: its head is stopped, or stuck\n\
         `rlaunch dvm stop --force {dvm}` ends it"
    )
}
