//! The `rlaunch` command: what users type, and what they see.

mod cli;
mod config;
mod connection;
mod ctl;
mod dvm;
mod failure;
mod front_end;
mod hosts;
mod run;
mod scribe;
mod transcript;

use std::process::ExitCode;

use rlaunch_actors::daemon::{self, DAEMON_FLAG};
use rlaunch_actors::head::SCRIBE_FLAG;
use rlaunch_actors::pmix::{self, SERVER_FLAG};

use crate::cli::Invocation;
use crate::failure::Failure;

fn main() -> ExitCode {
    let words = Vec::from_iter(std::env::args_os().skip(1));
    if words == [DAEMON_FLAG] {
        return daemon::run_keeper().into();
    } else if let [flag, directory] = &words[..]
        && flag == SERVER_FLAG
    {
        return pmix::run_server(directory.as_ref()).into();
    }
    let result = match &words[..] {
        [flag, dvm, job] if flag == SCRIBE_FLAG => scribe::run(dvm, job),
        _ => cli::parse(words).and_then(execute),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report().into(),
    }
}

fn execute(invocation: Invocation) -> Result<(), Failure> {
    match invocation {
        Invocation::Run(options, programs) => run::run(&options, &programs),
        Invocation::Dvm(command) => dvm::execute(command),
        Invocation::Ctl(options) => ctl::execute(options),
        Invocation::Config(options) => config::show(&options),
    }
}
