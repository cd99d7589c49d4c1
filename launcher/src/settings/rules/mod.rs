//! Settings that cannot go together. Nothing that the user has asked for is dropped in silence.

pub mod conflicts;
pub mod failure_policy;
pub mod foreign_lines;
pub mod programs;
pub mod refusals;
pub mod repeats;
pub mod replacements;
pub mod shell_command;
