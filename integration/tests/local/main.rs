//! Tests that need only this machine and an ordinary user. The `local` agent plays the hosts.

mod allocations;
mod command_line;
mod configuration;
mod credentials;
mod debugging;
mod detached;
mod drain;
mod endings;
mod environment;
mod faults;
mod hangs;
mod head;
mod hostfiles;
mod layout;
mod observing;
mod pmi;
mod preload;
mod restarts;
mod standing;
mod start_up;
mod streams;
mod terminal;
mod torch;
mod trust;
mod zero;
