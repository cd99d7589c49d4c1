//! The inputs that the head has yet to handle. It works on them in slices, and reads its sockets in
//! between, so that no amount of other work keeps a lease from being renewed.

use std::collections::VecDeque;
use std::time::Duration;

use rlaunch_core::replicated::ReplicaInput;

/// Short beside a tick, and long beside a turn of the runtime.
const SLICE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct InputQueue {
    inputs: VecDeque<ReplicaInput>,
    /// How much of the current slice is used.
    worked: Duration,
}

impl InputQueue {
    pub fn push(&mut self, input: ReplicaInput) {
        self.inputs.push_back(input);
    }

    /// `None` also while the slice is used up.
    pub fn pop(&mut self) -> Option<ReplicaInput> {
        if self.is_slice_used_up() { None } else { self.inputs.pop_front() }
    }

    /// Counts the time that an input has taken against the slice.
    pub fn charge(&mut self, time: Duration) {
        self.worked += time;
    }

    pub fn is_slice_used_up(&self) -> bool {
        self.worked >= SLICE
    }

    pub fn begin_slice(&mut self) {
        self.worked = Duration::ZERO;
    }
}
