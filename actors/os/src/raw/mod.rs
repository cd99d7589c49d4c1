//! Safe forms of the system calls that no crate offers safely. All of this crate's `unsafe` is here.
//!
//! Releases run on glibc 2.17, so a function that is newer needs a raw system call.

#![allow(unsafe_code)]

pub(crate) mod affinity;
pub(crate) mod descriptors;
pub(crate) mod exec;
pub(crate) mod fork;
pub(crate) mod malloc;
pub(crate) mod scheduling;
pub(crate) mod signals;
pub(crate) mod terminal;
pub(crate) mod wait;

// Loading libgcc_s, only for backtraces, would be a tenth of the work of starting a daemon's process.
#[cfg(target_env = "gnu")]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}
