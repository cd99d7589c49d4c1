//! A front end's line to a DVM. If the line breaks or the head dies, it calls again and asks the same.

mod control;

use std::collections::VecDeque;
use std::io::{self, BufReader, ErrorKind};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rlaunch_core::output_client::{PulseWait, time_to_return};
use rlaunch_core::stream::Joiner;
use rlaunch_core::text::span;
use rlaunch_wire::client::{Call, Greeting, JobControl, Reply, Request};
use rlaunch_wire::{JobId, frame};

pub use self::control::Control;
use crate::failure::{Failure, say};
use crate::handover::hand_over;
use crate::reach::{self, GREETING_WAIT, Line, Obstacle, choose_dvm};

/// Between two looks for a DVM that is changing its leader, or a daemon that is being replaced.
const REDIAL_DELAY: Duration = Duration::from_millis(50);
/// Between two logins, which cost the host more than a look does.
const LOGIN_DELAY: Duration = Duration::from_millis(500);
/// The default lease. It sets how long to go on calling, until a head has named its own time.
const USUAL_LEASE: Duration = Duration::from_secs(30);
/// More lines than a front end gives up within the default lease.
const ABANDONED_LINES_KEPT: usize = 16;

/// One request to a DVM, and the replies to it from whichever head leads.
pub struct HeadConnection {
    dvm: String,
    /// The request's frame, which each call begins with.
    request: Vec<u8>,
    replies: BufReader<UnixStream>,
    control: Control,
    /// The greeting of the head that has the request.
    greeting: Option<Greeting>,
    /// The number of the last event that was passed on.
    last_event: u64,
    /// Lines that are given up stay open until one works, or the head would take this process for dead.
    abandoned: VecDeque<UnixStream>,
    /// How many calls have been made since [`Self::adopt`].
    calls: u64,
    /// The job that a head has told this front end about.
    job: Option<JobId>,
    /// The request submits a job, which a head may have though none has said so.
    is_submission: bool,
    /// It has given up calling a DVM that may still run.
    is_cut_off: bool,
    time_to_return: Duration,
    /// The last note, while nothing else has come. A daemon with no head repeats it to each call.
    last_note: Option<String>,
    pulse_wait: PulseWait,
    may_redial: bool,
    /// Replies that were put back, which come before any new one.
    unread: VecDeque<Reply>,
}

impl HeadConnection {
    /// For a head that has been given the request already.
    pub fn adopt(dvm: &str, stream: UnixStream, request: Vec<u8>) -> io::Result<Self> {
        let control = Control::direct(stream.try_clone()?);
        Ok(Self {
            dvm: dvm.to_owned(),
            request,
            replies: BufReader::new(stream),
            control,
            greeting: None,
            last_event: 0,
            abandoned: VecDeque::new(),
            calls: 0,
            job: None,
            is_submission: false,
            is_cut_off: false,
            time_to_return: time_to_return(USUAL_LEASE),
            last_note: None,
            pulse_wait: PulseWait::default(),
            may_redial: true,
            unread: VecDeque::new(),
        })
    }

    /// If the DVM is another release's, that release takes this process over.
    pub fn open(dvm: Option<&str>, request: &Request) -> Result<Self, Failure> {
        Ok(Self::open_on(await_line(dvm)?, request)?)
    }

    pub fn try_open(dvm: &str, request: &Request, patience: Duration) -> Result<Self, Obstacle> {
        Ok(Self::open_on(reach::dial(dvm, patience, None)?, request)?)
    }

    pub fn open_on(line: Line, request: &Request) -> io::Result<Self> {
        let stream = line.replies.get_ref().try_clone()?;
        let mut connection = Self::adopt(&line.dvm, stream, frame::encode(request))?;
        connection.is_submission = matches!(request, Request::Submit(_));
        connection.ask(line)?;
        Ok(connection)
    }

    /// Makes the connection fail where it would wait long, or call again.
    pub fn impatient(mut self) -> Self {
        let _ = self.replies.get_ref().set_read_timeout(Some(GREETING_WAIT));
        self.stay_with_head();
        self
    }

    /// Makes the connection fail where it would follow the DVM to another head.
    pub fn stay_with_head(&mut self) {
        self.may_redial = false;
    }

    pub fn is_direct(&self) -> bool {
        self.control.is_direct()
    }

    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off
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

    /// Makes another request on the same line, once the last one is done.
    pub fn ask_next(&mut self, request: &Request) {
        self.request = frame::encode(request);
        self.control.send_request(&self.request);
    }

    /// [`Self::receive`] gives these again, in this order.
    pub fn put_back(&mut self, replies: Vec<Reply>) {
        self.unread.extend(replies);
    }

    pub fn receive(&mut self) -> Result<Reply, Failure> {
        if let Some(reply) = self.unread.pop_front() {
            return Ok(reply);
        }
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
        let reply = match self.read_reply() {
            Ok(reply) => reply,
            Err(error) => {
                self.redial(&error)?;
                return Ok(None);
            }
        };
        if self.is_repeated_note(&reply) {
            return Ok(None);
        }
        if let Reply::Note(note) = &reply {
            self.last_note = Some(note.clone());
        } else {
            self.abandoned.clear();
            self.last_note = None;
        }
        Ok(self.admit(reply)?)
    }

    /// Reads one reply, in however many fragments it comes.
    fn read_reply(&mut self) -> io::Result<Reply> {
        let mut joiner = Joiner::default();
        loop {
            let reply = frame::read_message(&mut self.replies)?;
            let Reply::Fragment(fragment) = reply else { return Ok(reply) };
            if let Some(bytes) = joiner.join(fragment) {
                return frame::from_bytes(&bytes);
            }
        }
    }

    fn is_repeated_note(&self, reply: &Reply) -> bool {
        let Reply::Note(note) = reply else { return false };
        self.last_note.as_ref() == Some(note) && !self.abandoned.is_empty()
    }

    /// Acts on what concerns the line, and returns the reply if the caller should see it.
    fn admit(&mut self, reply: Reply) -> io::Result<Option<Reply>> {
        match reply {
            Reply::Pulse(patience) => self.expect_pulses(patience)?,
            Reply::TimeToReturn(time) => self.time_to_return = time,
            Reply::OutputEnds(part) => self.control.send(JobControl::OutputReceived(part)),
            Reply::Job(ref status) => {
                self.job = Some(status.id);
                return Ok(Some(reply));
            }
            // A new head begins again with the oldest event.
            Reply::Event { number, .. } if number <= self.last_event => {}
            Reply::Event { number, .. } => {
                self.last_event = number;
                return Ok(Some(reply));
            }
            reply => return Ok(Some(reply)),
        }
        Ok(None)
    }

    fn expect_pulses(&mut self, patience: Duration) -> io::Result<()> {
        if self.pulse_wait.limit().is_some() {
            return Ok(());
        }
        self.pulse_wait.hear_pulse(patience);
        self.limit_silence()
    }

    fn limit_silence(&self) -> io::Result<()> {
        let stream = self.replies.get_ref();
        stream.set_read_timeout(self.pulse_wait.limit())?;
        // A thread that is stuck writing to a stopped head would hold the lock for ever.
        stream.set_write_timeout(self.pulse_wait.limit())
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

    /// Calls the DVM until a head has the request again. `loss` is how the last line ended.
    fn redial(&mut self, loss: &io::Error) -> Result<(), Failure> {
        let was_silent = loss.kind() == ErrorKind::WouldBlock || self.control.is_stalled();
        let began = Instant::now();
        let was_direct = self.is_direct();
        let mut has_warned = false;
        while self.may_redial {
            let obstacle = match reach::dial(&self.dvm, GREETING_WAIT, self.identity()) {
                Ok(line) => {
                    let is_same_head = self.greeting == Some(line.greeting);
                    // A head that still lives has hung up on purpose.
                    if is_same_head && was_direct && line.is_direct && !was_silent {
                        break;
                    }
                    if is_same_head && was_silent {
                        self.pulse_wait.back_off(self.time_to_return);
                    } else {
                        self.pulse_wait.reset();
                    }
                    return Ok(self.ask(line)?);
                }
                Err(Obstacle::Silence) => continue,
                Err(obstacle) => obstacle,
            };
            let patience = self.patience_with(&obstacle);
            if began.elapsed() >= patience {
                let failure = match obstacle {
                    Obstacle::Refused(refusal) => refusal.into(),
                    Obstacle::Failure(failure) => failure,
                    _ => break,
                };
                self.is_cut_off = true;
                return Err(failure.followed_by(&self.explain_loss()));
            }
            if began.elapsed() >= GREETING_WAIT && !has_warned {
                has_warned = true;
                let dvm = &self.dvm;
                log::warn!("DVM {dvm} is out of reach; trying for {} in all", span(patience));
            }
            let may_log_in =
                reach::is_via() || matches!(obstacle, Obstacle::Refused(_) | Obstacle::Failure(_));
            std::thread::sleep(if may_log_in { LOGIN_DELAY } else { REDIAL_DELAY });
        }
        Err(self.head_gone())
    }

    /// How long after the line's loss this obstacle may still go away.
    fn patience_with(&self, obstacle: &Obstacle) -> Duration {
        match obstacle {
            Obstacle::OtherRelease => Duration::ZERO,
            // A sole head's socket takes calls even between two heads, so there its absence is final.
            Obstacle::Absent(_) if self.is_with_sole_head() => Duration::ZERO,
            // The head may be bringing the host's daemon back, which only a job is worth waiting for.
            Obstacle::Absent(_) if self.is_direct() || self.job.is_none() => GREETING_WAIT,
            Obstacle::Refused(_) if self.job.is_none() && !self.is_submission => Duration::ZERO,
            _ => self.time_to_return,
        }
    }

    /// Gives up the last line, and makes the request on this one.
    fn ask(&mut self, line: Line) -> io::Result<()> {
        let Line { replies, greeting, is_direct, is_relayed, .. } = line;
        let stream = replies.get_ref().try_clone()?;
        let old = std::mem::replace(&mut self.replies, replies).into_inner();
        self.limit_silence()?;

        if self.greeting.is_some() {
            self.abandoned.push_back(old);
        }
        self.greeting = Some(greeting);
        if self.abandoned.len() > ABANDONED_LINES_KEPT {
            self.abandoned.pop_front();
        }

        self.calls += 1;
        let call = Call { number: self.calls, is_relayed, job: self.job };
        let mut opening = frame::encode(&Request::Call(call));
        opening.extend(&self.request);
        self.control.move_to(stream, is_direct, opening);
        Ok(())
    }

    pub fn head_gone(&self) -> Failure {
        Failure::internal(self.explain_loss())
    }

    fn explain_loss(&self) -> String {
        let dvm = &self.dvm;
        if self.is_with_sole_head() {
            return format!("the head of DVM {dvm} is gone; each host ends its ranks");
        }
        format!(
            "this machine has lost touch with DVM {dvm}\n\
             if that still runs, its jobs go on, and `rlaunch ctl --via HOST status` shows them"
        )
    }

    /// Whether the line leads straight to a DVM's only head.
    fn is_with_sole_head(&self) -> bool {
        self.is_direct() && self.pulse_wait.limit().is_none()
    }
}

/// Waits for a DVM's greeting. If the DVM is another release's, that release takes this process over.
pub fn await_line(dvm: Option<&str>) -> Result<Line, Failure> {
    let dvm = choose_dvm(dvm)?;
    let mut has_warned = false;
    loop {
        match reach::dial(&dvm, GREETING_WAIT, None) {
            Ok(line) => return Ok(line),
            Err(Obstacle::Silence) if has_warned => {}
            Err(Obstacle::Silence) => {
                has_warned = true;
                log::warn!("{}; waiting for it", explain_silence(&dvm));
            }
            Err(Obstacle::OtherRelease) => return Err(hand_over(&dvm)),
            Err(Obstacle::Refused(refusal)) => return Err(refusal.into()),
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
