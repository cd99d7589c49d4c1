//! rlaunch's own options and subcommands, and their values.

pub mod commands;
pub mod cpu_lists;
pub mod manual;
pub mod mapping;
pub mod options;
pub mod pins;
pub mod tasks;
pub mod tool;
