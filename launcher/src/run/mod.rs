//! `rlaunch PROGRAM`: from options to a job on a DVM.

mod binding;
mod dry_run;
pub mod environment;
mod hosts;
mod layout;
mod preload;
mod rendezvous;
mod torch;
mod torch_label;
mod transcript;

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

use clap::CommandFactory;
use rlaunch_actors::os;
use rlaunch_core::placement::{self, Offer, Use};
use rlaunch_wire::client::{Outcome, Request};
use rlaunch_wire::cpus::{GpuDemand, Shape};
use rlaunch_wire::exit;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::{
    Debugging, Environment, JobKind, JobRequest, Launch, PmixOptions, Program, Stdin,
};
use rlaunch_wire::layout::{Layout, MapBy};
use rlaunch_wire::needs::Needs;
use rlaunch_wire::policy::{NEVER, OnFailure};

use self::environment::End;
use self::layout::Whereabouts;
use crate::cli::commands::Cli;
use crate::cli::options::{DebuggingOptions, HostfileOptions, RunOptions};
use crate::config::{Config, Layers, values};
use crate::connection::{HeadConnection, await_line};
use crate::dialect::settings::Settings;
use crate::dvm::Name;
use crate::failure::{Failure, quote};
use crate::front_end::stdin::may_hold_input;
use crate::invocation::{JobLine, ProgramLine};
use crate::tasks::{ListRun, TaskList};
use crate::verbosity::warn;
use crate::{agent, dvm, front_end};

pub fn run(JobLine { mut options, programs, settings }: JobLine) -> Result<(), Failure> {
    options.verbosity.apply();
    if options.placement.json && !options.placement.dry_run {
        return Err(Failure::usage("--json goes with --dry-run"));
    }
    let HostfileOptions { hostfile, hydra_hostfile, .. } = &options.hostfile;
    let mut files = options.config.config.iter().chain(hostfile).chain(hydra_hostfile);
    if let Some(dvm) = &options.job.dvm
        && options.job.via.is_none()
        && files.any(|path| !path.is_file())
    {
        // Another release must take over before a pipe such as `<(...)` has been read.
        HeadConnection::open(Some(dvm), &Request::AwaitStart)?;
    }
    settings.warnings.iter().for_each(|warning| warn(warning));
    let mut config = configure(&options, &settings)?;
    agent::go_via(&options.job.via, Some(&config))?;
    let torch = torch::settle(&mut options, &config)?;
    let use_default = !options.torch.standalone && !options.placement.no_allocation;
    let Whereabouts { hosts, layout, pinning } =
        layout::resolve(&mut options, &programs, &config, use_default)?;
    let mut request = JobRequest {
        ticket: os::random_seed(),
        launch: Launch { pinning, ..launch(&options, &programs, &config, settings)? },
        layout,
        timeout: timeout(&options)?,
        recovery: config.recovery,
        detached: options.job.detach,
        transcript: transcript::plan(&options, torch.as_ref())?,
        name: options.job.job_name.clone(),
    };
    request.layout.gpus = options
        .preparation
        .gpus_per_rank
        .map(|per_rank| GpuDemand { per_rank, listed: listed_gpus(&request.launch) });
    torch::count_gpus(listed_gpus(&request.launch), &mut request.layout)?;
    torch.map(|torch| torch::adapt(&options, torch, &mut request.launch)).transpose()?;
    if options.placement.dry_run {
        return dry_run::show(&request, hosts, options.job.dvm.as_deref(), options.placement.json);
    }
    let needed = if options.tasks.has_list() {
        Some(1).filter(|_| hosts.len() > 1)
    } else {
        hosts_needed(&request.layout, &hosts)
    };
    config.launch.min_hosts = config.launch.min_hosts.or(needed);
    let tasks = options
        .tasks
        .has_list()
        .then(|| TaskList::plan(&options.tasks, &mut request))
        .transpose()?;
    submit(&options, request, tasks, hosts, config)
        .inspect_err(|failure| hint_at_ctl(failure, &programs[0]))
}

fn submit(
    options: &RunOptions,
    request: JobRequest,
    tasks: Option<TaskList>,
    hosts: Vec<HostSpec>,
    mut config: Config,
) -> Result<(), Failure> {
    if options.job.dvm.is_none() {
        dvm::fit_replicas(&mut config, &options.config, &hosts)?;
        refuse_early(&request, &hosts)?;
    }
    transcript::prepare_files(&request)?;
    let terminal_rank = match request.launch.stdin {
        Stdin::Rank(rank) if request.launch.is_interactive => Some(rank),
        _ => None,
    };
    let (transcript, request) = (request.transcript.clone(), Request::Submit(request.into()));
    let line = options.job.dvm.as_deref().map(|dvm| await_line(Some(dvm))).transpose()?;
    if !options.job.detach {
        front_end::signals::hold()?;
    }
    let (connection, own_head) = match line {
        Some(line) => (HeadConnection::open_on(line, &request)?, None),
        None => {
            let name = options.job.name.as_deref().map_or(Name::AfterPid("job"), Name::Chosen);
            dvm::create(name, hosts, config, request)
                .map(|(connection, head)| (connection, Some(head)))?
        }
    };
    if !options.job.detach {
        let (dvm, control) = (connection.dvm().to_owned(), connection.control());
        return front_end::follow(
            connection,
            &transcript,
            terminal_rank,
            own_head,
            |output, waker| match tasks {
                Some(tasks) => Ok(Box::new(ListRun::start(tasks, dvm, output, control, waker)?)),
                None => Ok(Box::new(output)),
            },
        );
    }
    let job = dvm::await_start(connection, own_head)?;
    Ok(job.map_or(Ok(()), |job| writeln!(io::stdout(), "{}", job.id))?)
}

/// A job can start with as many hosts down as it has to spare.
fn hosts_needed(layout: &Layout, hosts: &[HostSpec]) -> Option<u32> {
    let listed = hosts.len() as u32;
    let needed = layout.host_count.map_or(listed.saturating_sub(layout.spares), |count| count.min);
    (needed < listed).then_some(needed)
}

fn listed_gpus(launch: &Launch) -> Option<u32> {
    launch.programs.iter().filter_map(|program| os::gpus::listed(&launch.env, &program.env)).min()
}

/// No subcommand of `ctl` can be a first word, which would shadow a program of that name.
fn hint_at_ctl(Failure(Outcome { exit_code, .. }): &Failure, program: &ProgramLine) {
    let cli = Cli::command();
    let command = cli.find_subcommand("ctl").and_then(|ctl| ctl.find_subcommand(&program.argv[0]));
    if let Some(command) = command.filter(|_| *exit_code == exit::NOT_FOUND) {
        warn(&format!("did you mean `rlaunch ctl {}`?", command.get_name()));
    }
}

fn configure(options: &RunOptions, settings: &Settings) -> Result<Config, Failure> {
    let mut layers = Layers::load(&options.config, &settings.inherited)?;
    layers.set_all(&settings.chosen)?;
    let is_elastic = options.placement.nnodes.is_some_and(|count| count.min < count.max)
        && !torch::is_one_node(options);
    if wants_ulfm(options) {
        layers.set("job.on_failure", "continue".into(), "--with-ft")?;
    } else if is_elastic {
        layers.set("job.on_failure", "restart-job".into(), "--nnodes")?;
    } else if options.torch.torch && options.faults.max_restarts.is_some() {
        layers.set("job.on_failure", "restart-job".into(), "--torch --max-restarts")?;
    }
    if let Some(policy) = &options.faults.on_failure {
        layers.set("job.on_failure", policy.as_str().into(), "--on-failure")?;
    }
    if let Some(budget) = &options.faults.max_restarts {
        layers.set("job.max_restarts", values::from_text(budget), "--max-restarts")?;
    }
    if let Some(grace) = &options.faults.grace {
        layers.set("job.kill_grace", values::from_text(grace), "--grace")?;
    }
    if let Some(linger) = &options.faults.linger {
        layers.set("job.linger", values::from_text(linger), "--linger")?;
    }
    let config = layers.finish()?;
    if is_elastic && config.recovery.on_failure != OnFailure::RestartJob {
        return Err(Failure::usage(
            "--nnodes MIN:MAX means --on-failure restart-job; give one number, or no other policy",
        ));
    }
    if wants_ulfm(options) && config.recovery.on_failure != OnFailure::Continue {
        return Err(Failure::usage("--with-ft ulfm means --on-failure continue; give only one"));
    }
    if is_elastic && options.program.ranks.is_some() {
        warn(
            "-n fixes the number of ranks, however many hosts there are; with --ppn it follows them",
        );
    }
    if matches!(config.recovery.on_failure, OnFailure::Abort | OnFailure::Continue) {
        let remedy = "without --on-failure restart-job or restart-rank";
        if options.faults.max_restarts.is_some() {
            warn(&format!("--max-restarts does nothing {remedy}"));
        }
        if options.faults.spares > 0 {
            warn(&format!("--spares replaces no host once the job has started, {remedy}"));
        }
    }
    Ok(config)
}

/// Unless the hosts' real cores or GPUs could change the answer.
fn refuse_early(request: &JobRequest, hosts: &[HostSpec]) -> Result<(), Failure> {
    let layout = &request.layout;
    if layout.binding.is_some()
        || layout.gpus.is_some()
        || layout.one_rank_per.is_some()
        || layout.slots_are_limits
        || layout.map_by == MapBy::Cycle
    {
        return Ok(());
    }
    let offers =
        Vec::from_iter(hosts.iter().map(|host| Offer::new(host, Shape::plain(1), Use::default())));
    match placement::place_job(layout, request.launch.stdin, &offers) {
        Err(placement::PlacementError::NoReader { .. }) | Ok(_) => Ok(()),
        Err(error) => Err(Failure::usage(error)),
    }
}

fn launch(
    options: &RunOptions,
    lines: &[ProgramLine],
    config: &Config,
    settings: Settings,
) -> Result<Launch, Failure> {
    let for_all = environment::exports(options.job.genv.iter())?;
    let tool = options.debugging.gtool.clone().map(|tool| tool.0).unwrap_or_default();
    let mut programs = Vec::new();
    for line in lines {
        let own = environment::exports(line.options.export.iter().chain(&line.options.env))?;
        let mut env = [for_all.clone(), own].concat();
        environment::extend_lists(&mut env, &options.job.prepend_genv, End::Front);
        environment::extend_lists(&mut env, &line.options.prepend_env, End::Front);
        environment::extend_lists(&mut env, &line.options.append_env, End::Back);
        let directory = environment::working_directory(line.options.wdir.as_deref())?.into();
        let argv = [&tool[..], &line.argv].concat();
        programs.push(Program { argv, env, directory, ..Program::default() });
    }
    let (preparation, streams) = (&options.preparation, &options.streams);
    let preload =
        preload::plan(preparation, lines, &mut programs, config.preload_directory.as_deref())?;
    let interactive_size = os::terminal_size(io::stdin()).filter(|_| streams.pty);
    if streams.pty && !matches!(streams.stdin, Stdin::Rank(_)) {
        return Err(Failure::usage("--pty gives the terminal to one rank; name that with --stdin"));
    } else if streams.pty && interactive_size.is_none() {
        warn("--pty does nothing, since standard input is not a terminal");
    }
    Ok(Launch {
        programs,
        env: match options.job.no_forward_env {
            true => Vec::new(),
            false => environment::forwarded(
                &[&config.excluded_variables[..], &options.job.unset_env].concat(),
            ),
        },
        needs: Needs {
            fabric: config.fabric.clone(),
            gpus_per_rank: preparation.gpus_per_rank,
            preload,
            torch: None,
            fetch: preparation.fetch.clone(),
        },
        umask: os::current_umask(),
        limits: os::limits::soft_limits(),
        // A detached job is given none of it, and fails if a rank waits for some.
        stdin: if options.job.detach && !may_hold_input() { Stdin::None } else { streams.stdin },
        terminal: interactive_size
            .or(os::terminal_size(io::stdout()))
            .filter(|_| streams.output_dir.is_none() && !options.job.detach),
        is_interactive: interactive_size.is_some(),
        kind: JobKind::Ranks,
        merge_stderr: streams.merge_stderr_to_stdout,
        kill_grace: config.kill_grace,
        has_default_grace: config.has_default_grace,
        linger: config.linger,
        hang_timeout: options.faults.hang_timeout.filter(|&timeout| timeout != NEVER),
        pmix: PmixOptions {
            library: config.pmix_library.clone().map(OsString::from),
            setup: config.pmix_setup,
            ulfm: wants_ulfm(options),
        },
        debugging: debugging(options, for_all)?,
        pinning: None,
        origin: os::host_name(),
        silence_timeout: options.faults.silence_timeout.filter(|&timeout| timeout != NEVER),
        mca_keys_in_files: settings.mca_keys_in_files,
    })
}

/// mpirun's "mpi" is another word for it.
fn wants_ulfm(options: &RunOptions) -> bool {
    options.faults.with_ft.as_ref().is_some_and(|kind| !kind.eq_ignore_ascii_case("no"))
}

fn debugging(options: &RunOptions, mut env: Environment) -> Result<Debugging, Failure> {
    environment::extend_lists(&mut env, &options.job.prepend_genv, End::Front);
    let &DebuggingOptions { stop_in_init, stop_on_exec, ref debugger, .. } = &options.debugging;
    let wdir = options.program.wdir.as_deref().or(options.job.gwdir.as_deref());
    let debugger = debugger.as_ref().map(|line| -> Result<_, Failure> {
        let words = shlex::split(line).filter(|words| !words.is_empty()).ok_or_else(|| {
            Failure::usage(format!(
                "--debugger {}: expected a command, with its quotes closed",
                quote(line)
            ))
        })?;
        let directory = environment::working_directory(wdir)?.into();
        Ok(Program {
            argv: words.into_iter().map(OsString::from).collect(),
            env,
            directory,
            ..Program::default()
        })
    });
    let debugger = debugger.transpose()?;
    Ok(Debugging { stop_in_init: stop_in_init || debugger.is_some(), stop_on_exec, debugger })
}

fn timeout(options: &RunOptions) -> Result<Option<Duration>, Failure> {
    let inherited = std::env::var("MPIEXEC_TIMEOUT").ok().filter(|text| !text.is_empty());
    match (options.job.timeout, inherited) {
        (None, Some(text)) => values::timeout_from_text(&text).map(Some).map_err(|expected| {
            Failure::usage(format!("MPIEXEC_TIMEOUT cannot be {}: {expected}", quote(&text)))
        }),
        (timeout, _) => Ok(timeout),
    }
}
