//! What the user has asked for, as one typed value: [`JobSettings`].
//!
//! | Step | Where |
//! |---|---|
//! | Each option, variable or line of a file becomes typed settings | `words.rs`, `dialect/` |
//! | Settings that cannot go together are refused | `rules/` |
//! | The rest fill the fields, and the strongest source of each wins | `precedence.rs` |
//!
//! `options/table.rs` declares every option of a job, and `config/keys.rs` every configuration key.

pub mod commands;
pub mod manual;
pub mod values;

mod config;
mod configure;
mod dialect;
mod given;
mod invocation;
mod job;
mod options;
mod precedence;
mod rules;
mod usage;
mod words;

pub use self::config::Config;
pub use self::config::values::{AgentChoice, timeout_from_text};
pub use self::configure::{load_config, load_own_config, show_config};
pub use self::dialect::shims::make as make_shims;
pub use self::dialect::{JobSize, Policies, policies};
pub use self::invocation::{Invocation, parse};
pub use self::job::{JobLine, JobSettings};
pub use self::options::{
    ConfigOptions, HostfileOptions, ListKind, Options, ProgramLine, TaskOptions, TorchOptions,
};
pub use self::rules::shell_command::with_values_as_arguments;
pub use self::values::Dialect;
