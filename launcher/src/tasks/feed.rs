//! Reads the list on a thread of its own, so that a slow pipe holds no result up.

use std::sync::mpsc::{self, Receiver, TryRecvError};

use super::list::{Step, Steps};
use crate::failure::{Failure, start_thread};
use crate::front_end::sink::Waker;

/// How far the thread reads ahead of the farm.
const STEPS_IN_TRANSIT: usize = 256;

pub(super) struct Feed {
    /// `None` after the list's end.
    steps: Option<Receiver<Result<Step, Failure>>>,
    /// How many tasks have been taken, with those that are skipped.
    count: u64,
    /// Why the list has ended early.
    pub bad_line: Option<Failure>,
}

impl Feed {
    /// `waker` is woken for each step, and at the end.
    pub fn start(steps: Steps, waker: Waker) -> Result<Self, Failure> {
        let (sender, receiver) = mpsc::sync_channel(STEPS_IN_TRANSIT);
        start_thread(move || {
            for step in steps {
                let is_last = step.is_err();
                if sender.send(step).is_err() || waker.wake().is_none() || is_last {
                    break;
                }
            }
            drop(sender);
            waker.wake();
        })?;
        Ok(Self { steps: Some(receiver), count: 0, bad_line: None })
    }

    /// `None` if no step is ready.
    pub fn take(&mut self) -> Option<Step> {
        match self.steps.as_ref()?.try_recv() {
            Ok(Ok(step)) => {
                if !matches!(step, Step::Barrier) {
                    self.count += 1;
                }
                return Some(step);
            }
            Ok(Err(failure)) => {
                self.bad_line = Some(failure);
                self.steps = None;
            }
            Err(TryRecvError::Disconnected) => self.steps = None,
            Err(TryRecvError::Empty) => {}
        }
        None
    }

    pub fn has_ended(&self) -> bool {
        self.steps.is_none()
    }

    /// How many tasks the list has, once all of it has been read.
    pub fn total(&self) -> Option<u64> {
        (self.has_ended() && self.bad_line.is_none()).then_some(self.count)
    }
}
