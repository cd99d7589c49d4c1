//! `rlaunch PROGRAM`: carries out a job's plan, on a standing DVM or on one that is made for it.

mod background;
mod detached_list;
mod dry_run;
mod preflight;

use std::io::{self, Write};

use clap::CommandFactory;
use nix::unistd::Pid;
use rlaunch_wire::client::Request;
use rlaunch_wire::exit;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::{JobRequest, Stdin};

use crate::connection::{HeadConnection, await_line};
use crate::dvm::Name;
use crate::failure::Failure;
use crate::plan::Plan;
use crate::settings::commands::Cli;
use crate::settings::{Config, JobLine, JobSettings, Options};
use crate::tasks::{ListRun, TaskList};
use crate::{agent, dvm, front_end};

/// The DVM that a job is to run in.
enum Target<'a> {
    Standing(&'a str),
    Own { name: Name<'a>, hosts: Vec<HostSpec>, config: Box<Config> },
}

pub fn run(line: JobLine) -> Result<(), Failure> {
    line.options.verbosity().apply();
    hand_over_before_reading_pipes(&line)?;
    let settings = line.into_settings()?;
    let options = &settings.options;
    agent::go_via(&options.job.via, Some(&settings.config))?;

    let plan = Plan::new(&settings)?;
    if options.placement.dry_run {
        return dry_run::show(&plan, options);
    }

    let result = carry_out(plan, &settings);
    if let Err(Failure(outcome)) = &result
        && outcome.exit_code == exit::NOT_FOUND
    {
        hint_at_ctl(options);
        hint_at_function(options);
    }
    result
}

/// A DVM of another release has its own binary take this command line over, which could not read a
/// pipe such as `<(...)` again. Calling the DVM first lets that happen in time.
fn hand_over_before_reading_pipes(line: &JobLine) -> Result<(), Failure> {
    let job = &line.options.job;
    if let Some(dvm) = &job.dvm
        && job.via.is_none()
        && line.names_a_pipe()
    {
        HeadConnection::open(Some(dvm), &Request::AwaitStart)?;
    }
    Ok(())
}

fn carry_out(plan: Plan, settings: &JobSettings) -> Result<(), Failure> {
    let options = &settings.options;
    let Plan { mut request, hosts, min_hosts, task_defaults } = plan;
    let mut tasks = None;
    if let Some(defaults) = task_defaults {
        let list = TaskList::plan(&options.tasks, defaults, &request)?;
        request.layout.tasks.largest = list.largest.clone();
        tasks = Some(list);
    }

    let target = match &options.job.dvm {
        Some(dvm) => Target::Standing(dvm),
        None => {
            let mut config = Box::new(settings.config.clone());
            config.launch.min_hosts = min_hosts;
            dvm::fit_replicas(&mut config, &options.config, &hosts)?;
            preflight::check_fit(&request, &hosts)?;
            let name = options.job.name.as_deref().map_or(Name::AfterPid("job"), Name::Chosen);
            Target::Own { name, hosts, config }
        }
    };
    preflight::prepare_files(&request)?;

    match tasks {
        Some(tasks) if request.detached => detached_list::run(request, target, tasks),
        None if request.detached => detach(request, target),
        tasks => follow(request, target, tasks),
    }
}

/// Prints the job's id once the job is on its way.
fn detach(request: JobRequest, target: Target) -> Result<(), Failure> {
    let Submitted { connection, own_head } = submit(request, target)?;
    if let Some(job) = dvm::await_start(connection, own_head)? {
        writeln!(io::stdout(), "{}", job.id)?;
    }
    Ok(())
}

/// Stays with the job until it has ended.
fn follow(request: JobRequest, target: Target, tasks: Option<TaskList>) -> Result<(), Failure> {
    let transcript = request.transcript.clone();
    let terminal_rank = match request.launch.stdin {
        Stdin::Rank(rank) if request.launch.is_interactive => Some(rank),
        _ => None,
    };

    let Submitted { connection, own_head } = submit(request, target)?;
    let dvm = connection.dvm().to_owned();
    let control = connection.control();
    front_end::follow(connection, &transcript, terminal_rank, own_head, |output, waker| match tasks
    {
        Some(tasks) => Ok(Box::new(ListRun::start(tasks, dvm, output, control, waker)?)),
        None => Ok(Box::new(output)),
    })
}

struct Submitted {
    connection: HeadConnection,
    /// The first process of a DVM that was made for the job.
    own_head: Option<Pid>,
}

fn submit(request: JobRequest, target: Target) -> Result<Submitted, Failure> {
    // Once the job may exist, a signal is the job's and must not end this process.
    let is_followed = !request.detached;
    let hold_signals = || if is_followed { front_end::signals::hold() } else { Ok(()) };

    let request = Request::Submit(request.into());
    match target {
        Target::Standing(dvm) => {
            let line = await_line(Some(dvm))?;
            hold_signals()?;
            Ok(Submitted { connection: HeadConnection::open_on(line, &request)?, own_head: None })
        }
        Target::Own { name, hosts, config } => {
            hold_signals()?;
            let (connection, head) = dvm::create(name, hosts, *config, request)?;
            Ok(Submitted { connection, own_head: Some(head) })
        }
    }
}

/// GNU parallel runs a function that bash has exported.
fn hint_at_function(options: &Options) {
    let Some(name) = options.programs[0].argv.first().and_then(|it| it.to_str()) else { return };
    if std::env::var_os(format!("BASH_FUNC_{name}%%")).is_some() {
        log::warn!("{name} is a function of bash's: write bash -c '{name} \"$@\"' bash ARGS");
    }
}

/// No subcommand of `ctl` can be a first word, which would shadow a program of that name.
fn hint_at_ctl(options: &Options) {
    let Some(program) = options.programs[0].argv.first() else { return };
    let cli = Cli::command();
    if let Some(ctl) = cli.find_subcommand("ctl")
        && let Some(command) = ctl.find_subcommand(program)
    {
        log::warn!("did you mean `rlaunch ctl {}`?", command.get_name());
    }
}
