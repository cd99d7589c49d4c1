//! Turns a job's settings into the request that a head takes, in one pass (`request.rs`).
//!
//! Planning reads files. It may ask a standing DVM for its hosts, or wait for torchrun's other
//! nodes, but it starts and writes nothing.

pub mod environment;

mod binding;
mod hosts;
mod launch;
mod layout;
mod preload;
mod request;
mod tasks;
mod torch;
mod transcript;

pub use self::hosts::hosts_that_are_up;
pub use self::request::Plan;
pub use self::tasks::TaskDefaults;
