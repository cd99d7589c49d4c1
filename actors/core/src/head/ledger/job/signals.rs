//! The signals that a job has been sent.

use std::collections::VecDeque;

use rlaunch_wire::job::Signal;
use serde::{Deserialize, Serialize};

/// Far more than anybody sends while one head gives way to the next.
const SIGNALS_KEPT: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signals {
    /// The front end numbers its own signals, and this is the last number.
    from_front_end: u32,
    from_others: u32,
    /// A new head sends these again.
    pub recent: VecDeque<SentSignal>,
    /// By Ctrl-Z. Nothing restarts meanwhile.
    pub is_suspended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SentSignal {
    /// Among all the job's signals, from 1.
    pub number: u32,
    pub signal: Signal,
    pub sender: Sender,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sender {
    FrontEnd { number: u32 },
    Ctl { ticket: u64 },
    Head,
}

impl Signals {
    /// Signals sent to the job so far.
    pub fn count(&self) -> u32 {
        self.from_front_end + self.from_others
    }

    /// Whether this is a repeat, from a sender that could not know if the last head had heard it.
    pub fn has_had(&self, sender: Sender) -> bool {
        match sender {
            Sender::FrontEnd { number } => number <= self.from_front_end,
            Sender::Ctl { .. } => self.recent.iter().any(|sent| sent.sender == sender),
            Sender::Head => false,
        }
    }

    pub(super) fn add(&mut self, signal: Signal, sender: Sender) {
        match sender {
            Sender::FrontEnd { number } => self.from_front_end = number,
            Sender::Ctl { .. } | Sender::Head => self.from_others += 1,
        }
        if matches!(signal, Signal::STOP | Signal::CONT) {
            self.is_suspended = signal == Signal::STOP;
        }
        if self.recent.len() == SIGNALS_KEPT {
            self.recent.pop_front();
        }
        self.recent.push_back(SentSignal { number: self.count(), signal, sender });
    }
}
