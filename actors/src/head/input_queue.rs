//! The inputs that the head has yet to handle. It works on them in slices, and reads its sockets in
//! between, so that no amount of other work keeps a lease from being renewed.

use std::collections::VecDeque;
use std::time::Duration;

use rlaunch_core::head::HeadInput;

/// Short beside a tick, and long beside a turn of the runtime.
const SLICE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct InputQueue {
    inputs: VecDeque<HeadInput>,
    worked: Duration,
}

impl InputQueue {
    pub fn push(&mut self, input: HeadInput) {
        self.inputs.push_back(input);
    }

    /// `None` also while the slice is used up.
    pub fn pop(&mut self) -> Option<HeadInput> {
        self.inputs.pop_front_if(|_| self.worked < SLICE)
    }

    /// Returns whether that has used the slice up.
    pub fn charge(&mut self, time: Duration) -> bool {
        self.worked += time;
        self.worked >= SLICE
    }

    pub fn begin_slice(&mut self) {
        self.worked = Duration::ZERO;
    }
}
