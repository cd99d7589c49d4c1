//! A job's options, in typed fields.

mod clap_args;
mod declaration;
mod job;
mod table;
mod task_list;

pub use self::clap_args::clap_arg;
pub use self::declaration::describe_bad_value;
pub use self::job::{Options, ProgramLine};
pub use self::table::{
    ConfigOptions, GeneralOptions, Group, HostfileOptions, JobOptions, Opt, ProgramOptions,
    Setting, TaskOptions, TorchOptions,
};
pub use self::task_list::ListKind;
