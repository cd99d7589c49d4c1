//! A host as the user listed it.

use serde::{Deserialize, Serialize};

/// The most hosts in one DVM.
pub const MAX_HOSTS: usize = 100_000;

/// A DVM with several heads stores these in a file by the fields' names, which must therefore stay.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostSpec {
    pub name: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub slots: Slots,
    pub max_slots: Option<u32>,
    /// The name stands for the head's own machine, which needs no agent.
    pub is_here: bool,
}

impl HostSpec {
    pub fn new(name: impl Into<String>, slots: Slots) -> Self {
        Self { name: name.into(), user: None, port: None, slots, max_slots: None, is_here: false }
    }

    /// The most ranks that the host may take, even when it is oversubscribed.
    pub fn slot_limit(&self) -> u32 {
        self.max_slots.unwrap_or(u32::MAX)
    }
}

/// Only declared slots are a limit; the others say where ranks go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Slots {
    Declared(u32),
    PerCore,
    One,
}

impl Slots {
    pub fn count(self, cores: u32) -> u32 {
        match self {
            Self::Declared(slots) => slots,
            Self::PerCore => cores,
            Self::One => 1,
        }
    }
}
