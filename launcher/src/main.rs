//! The `rlaunch` command: what users type, and what they see.

mod agent;
mod connection;
mod ctl;
mod doctor;
mod dvm;
mod failure;
mod front_end;
mod handover;
mod hosts;
mod outcomes;
mod output_writer;
mod plan;
mod proxy;
mod queries;
mod reach;
mod run;
mod settings;
mod tasks;
mod text_file;
mod top;
mod transcript;
mod verbosity;

use std::process::ExitCode;

use rlaunch_actors::daemon::{self, DAEMON_FLAG, REPLICA_FLAG, SLURM_TASK_FLAG};
use rlaunch_actors::head::{self, OUTPUT_WRITER_FLAG, PROXY_FLAG, PROXY_IN_FLAG};
use rlaunch_actors::pmix::{self, PROBE_FLAG, SERVER_FLAG, TOPOLOGY_FLAG};
use rlaunch_os::logger::{self, Role};

use crate::failure::Failure;
use crate::settings::commands::Command;
use crate::settings::{Invocation, manual};

fn main() -> ExitCode {
    rlaunch_os::tune_malloc();
    logger::install(Role::Command);
    let words = Vec::from_iter(std::env::args_os().skip(1));
    // rlaunch starts its own helpers, here and on hosts, as this same binary with a flag that names the role.
    let result = match &words[..] {
        [flag] if flag == DAEMON_FLAG => daemon::run_keeper(),
        [flag] if flag == SLURM_TASK_FLAG => daemon::run_slurm_task(),
        [flag, _] if flag == SLURM_TASK_FLAG => Ok(()),
        [flag] if flag == REPLICA_FLAG => head::run_replica(),
        [flag] if flag == daemon::FORK_SERVER_FLAG => daemon::run_fork_server(),
        [flag, path, name, arguments @ ..] if flag == daemon::EXEC_FLAG => {
            daemon::run_exec(path, name, arguments)
        }
        [flag, dvm @ ..] if flag == PROXY_FLAG => proxy::run(dvm.first()),
        [flag, state_dir, dvm @ ..] if flag == PROXY_IN_FLAG => {
            proxy::run_in(state_dir.as_ref(), dvm.first())
        }
        [flag, directory] if flag == SERVER_FLAG => {
            return pmix::run_server(directory.as_ref()).into();
        }
        [flag, library @ ..] if flag == PROBE_FLAG => {
            return pmix::run_probe(library.first()).into();
        }
        [flag] if flag == TOPOLOGY_FLAG => return pmix::print_topology().into(),
        [flag, dvm, job] if flag == OUTPUT_WRITER_FLAG => output_writer::run(dvm, job),
        _ => settings::parse(words).and_then(execute),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report().into(),
    }
}

fn execute(invocation: Invocation) -> Result<(), Failure> {
    match invocation {
        Invocation::Run(line) => run::run(*line),
        Invocation::Shims(directory, dialect) => settings::make_shims(&directory, dialect),
        Invocation::Manual => Ok(manual::print_man_page()?),
        Invocation::Command(command) => match *command {
            Command::Dvm(command) => dvm::execute(command),
            Command::Ctl(options) => ctl::execute(options),
            Command::Config(options) => settings::show_config(&options),
            Command::Doctor(options) => doctor::run(&options),
            Command::Top(choice) => {
                agent::go_via(&choice.via, None)?;
                top::run(choice.dvm.as_deref())
            }
            Command::Completions { shell } => Ok(manual::print_completions(shell)?),
        },
    }
}
