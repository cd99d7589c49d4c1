//! A front end's line to a DVM. If the line breaks or the head dies, it calls again and asks the same.

use std::collections::VecDeque;
use std::io::{self, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rlaunch_core::output_client::ControlReplay;
use rlaunch_core::text::span;
use rlaunch_wire::client::{Call, Greeting, JobControl, Reply, Request};
use rlaunch_wire::{JobId, frame};

use crate::failure::{Failure, say};
use crate::handover::hand_over;
use crate::reach::{self, GREETING_WAIT, Line, Obstacle, choose_dvm};
use crate::verbosity::{Narrator, is_verbose, warn};

/// Between two looks for a DVM that is changing its leader, or a daemon that is being replaced.
const REDIAL_DELAY: Duration = Duration::from_millis(50);
/// Between two logins, which cost the host more than a look does.
const LOGIN_DELAY: Duration = Duration::from_millis(500);
/// Until a head has named its own. It is that of the default lease.
const USUAL_TIME_TO_RETURN: Duration = Duration::from_secs(40);
/// More than a front end gives up within the default lease.
const ABANDONED_LINES_KEPT: usize = 16;

pub struct HeadConnection {
    dvm: String,
    request: Vec<u8>,
    replies: BufReader<UnixStream>,
    control: Control,
    /// That of the head that has the request.
    greeting: Option<Greeting>,
    last_event: u64,
    /// Lines that are given up stay open until one works, or the head would take this process for dead.
    abandoned: VecDeque<UnixStream>,
    /// How many calls have been made since [`Self::adopt`].
    calls: u64,
    /// The one that a head has told it about.
    job: Option<JobId>,
    time_to_return: Duration,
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
    /// `None` once a write has failed, since nothing may follow half a frame.
    stream: Option<UnixStream>,
    /// A write has timed out, and has ended the reading of this line.
    is_stalled: bool,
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
        let mut sending = self.lock();
        if let Some(control) = choose(&mut sending.replay).into() {
            sending.write(|stream| frame::write(stream, &Request::Job(control)));
        }
    }

    pub fn is_direct(&self) -> bool {
        self.lock().is_direct
    }

    fn lock(&self) -> MutexGuard<'_, Sending> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sending {
    /// If this fails, the thread that reads finds out, and calls again.
    fn write(&mut self, write: impl FnOnce(&mut UnixStream) -> io::Result<()>) {
        let Some(stream) = &mut self.stream else { return };
        let Err(error) = write(stream) else { return };
        if error.kind() == ErrorKind::WouldBlock {
            self.is_stalled = true;
            let _ = stream.shutdown(Shutdown::Read);
        }
        self.stream = None;
    }
}

impl HeadConnection {
    /// For a head that has been given the request already.
    pub fn adopt(dvm: &str, stream: UnixStream, request: Vec<u8>) -> io::Result<Self> {
        let sending = Sending {
            stream: Some(stream.try_clone()?),
            is_stalled: false,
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
            abandoned: VecDeque::new(),
            calls: 0,
            job: None,
            time_to_return: USUAL_TIME_TO_RETURN,
            last_note: None,
            has_pulse: false,
            may_redial: true,
        })
    }

    /// If the DVM is another release's, that release takes this process over.
    pub fn open(dvm: Option<&str>, request: &Request) -> Result<Self, Failure> {
        Ok(Self::open_on(await_line(dvm)?, request)?)
    }

    /// `None` if the DVM is another release's.
    pub fn open_own(dvm: &str, request: &Request) -> Result<Option<Self>, Failure> {
        let Some(line) = await_own_line(dvm)? else { return Ok(None) };
        Ok(Some(Self::open_on(line, request)?))
    }

    pub fn try_open(dvm: &str, request: &Request, patience: Duration) -> Result<Self, Obstacle> {
        Ok(Self::open_on(reach::dial(dvm, patience, None)?, request)?)
    }

    pub fn open_on(line: Line, request: &Request) -> io::Result<Self> {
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

    /// `None` after a repeat, a new call, or a reply that only concerns the line.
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
                if self.last_note.as_ref() == Some(&note) && !self.abandoned.is_empty() =>
            {
                return Ok(None);
            }
            Reply::Note(ref note) => self.last_note = Some(note.clone()),
            _ => {
                self.abandoned.clear();
                self.last_note = None;
            }
        }
        Ok(match reply {
            Reply::Pulse(patience) if !std::mem::replace(&mut self.has_pulse, true) => {
                self.replies.get_ref().set_read_timeout(Some(patience))?;
                // A thread that is stuck writing to a stopped head would hold the lock for ever.
                self.replies.get_ref().set_write_timeout(Some(patience))?;
                None
            }
            Reply::Pulse(_) => None,
            Reply::TimeToReturn(time) => {
                self.time_to_return = time;
                None
            }
            Reply::OutputEnds(part) => {
                self.control.say(|_| JobControl::OutputReceived(part));
                None
            }
            Reply::Job(ref status) => {
                self.job = Some(status.id);
                Some(reply)
            }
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

    fn redial(&mut self, is_silent: bool) -> Result<(), Failure> {
        let began = Instant::now();
        let was_direct = self.is_direct();
        let mut has_warned = false;
        while self.may_redial {
            let obstacle = match reach::dial(&self.dvm, GREETING_WAIT, self.identity()) {
                Ok(line) => {
                    let is_same_head =
                        line.is_direct && was_direct && self.greeting == Some(line.greeting);
                    // It has hung up on purpose.
                    if is_same_head && !is_silent && !self.control.lock().is_stalled {
                        break;
                    }
                    return Ok(self.ask(line)?);
                }
                Err(Obstacle::Silence) => continue,
                Err(obstacle) => obstacle,
            };
            let patience = self.patience_with(&obstacle);
            if began.elapsed() >= patience {
                if let Obstacle::Failure(failure) = obstacle {
                    return Err(failure.followed_by(&self.explain_loss()));
                }
                break;
            }
            if began.elapsed() >= GREETING_WAIT && !has_warned {
                has_warned = true;
                let dvm = &self.dvm;
                warn(&format!("DVM {dvm} is out of reach; trying for {} in all", span(patience)));
            }
            let logs_in = reach::is_via() || matches!(obstacle, Obstacle::Failure(_));
            std::thread::sleep(if logs_in { LOGIN_DELAY } else { REDIAL_DELAY });
        }
        Err(self.head_gone())
    }

    /// How long after the line's loss this obstacle may still go away.
    fn patience_with(&self, obstacle: &Obstacle) -> Duration {
        match obstacle {
            Obstacle::OtherRelease => Duration::ZERO,
            // A sole head's socket takes calls even between two heads, so there a refusal is final.
            Obstacle::Absent(_) if self.is_direct() && !self.has_pulse => Duration::ZERO,
            // The head may be bringing the host's daemon back, which only a job is worth waiting for.
            Obstacle::Absent(_) if self.is_direct() || self.job.is_none() => GREETING_WAIT,
            _ => self.time_to_return,
        }
    }

    fn ask(&mut self, line: Line) -> io::Result<()> {
        let Line { replies, greeting, is_direct, is_relayed, .. } = line;
        let stream = replies.get_ref().try_clone()?;
        let old = std::mem::replace(&mut self.replies, replies).into_inner();
        let patience = old.read_timeout()?.filter(|_| self.has_pulse);
        stream.set_read_timeout(patience)?;
        stream.set_write_timeout(patience)?;
        if self.greeting.replace(greeting).is_some() {
            self.abandoned.push_back(old);
        }
        if self.abandoned.len() > ABANDONED_LINES_KEPT {
            self.abandoned.pop_front();
        }
        self.calls += 1;
        let call = Call { number: self.calls, is_relayed, job: self.job };
        let mut frames = frame::encode(&Request::Call(call));
        frames.extend(&self.request);
        let mut sending = self.control.lock();
        for control in sending.replay.again() {
            frames.extend(frame::encode(&Request::Job(control)));
        }
        sending.stream = Some(stream);
        sending.is_stalled = false;
        sending.is_direct = is_direct;
        sending.write(|stream| stream.write_all(&frames));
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

/// Waits for a DVM's greeting. If the DVM is another release's, that release takes this process over.
pub fn await_line(dvm: Option<&str>) -> Result<Line, Failure> {
    let dvm = choose_dvm(dvm)?;
    await_own_line(&dvm)?.ok_or_else(|| hand_over(&dvm))
}

/// `None` if the DVM is another release's.
fn await_own_line(dvm: &str) -> Result<Option<Line>, Failure> {
    let mut has_warned = false;
    loop {
        match reach::dial(dvm, GREETING_WAIT, None) {
            Ok(line) => return Ok(Some(line)),
            Err(Obstacle::Silence) if has_warned => {}
            Err(Obstacle::Silence) => {
                has_warned = true;
                warn(&(explain_silence(dvm) + "; waiting for it"));
            }
            Err(Obstacle::OtherRelease) => return Ok(None),
            Err(Obstacle::Absent(failure) | Obstacle::Failure(failure)) => return Err(failure),
        }
    }
}

pub fn explain_silence(dvm: &str) -> String {
    format!(
        "DVM {dvm} does not answer: its head is stopped, or stuck\n\
         `rlaunch dvm stop --force {dvm}` ends it"
    )
}
