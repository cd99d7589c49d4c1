//! `rlaunch PROGRAM`: from options to a job on a DVM.

mod binding;
mod dry_run;
pub mod environment;
mod mca;
mod preload;
mod torch;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use nix::unistd::{AccessFlags, access};
use rlaunch_actors::os;
use rlaunch_core::placement::{self, Offer, Use};
use rlaunch_wire::client::Request;
use rlaunch_wire::cpus::{GpuDemand, Shape};
use rlaunch_wire::host::{HostSpec, Slots};
use rlaunch_wire::job::{
    Debugging, Demand, Environment, JobRequest, Launch, Layout, PmixOptions, Program, Stdin,
    Transcript,
};
use rlaunch_wire::needs::Needs;
use rlaunch_wire::policy::{NEVER, OnFailure};

use crate::cli::ProgramLine;
use crate::cli::options::{DebuggingOptions, HostfileOptions, RunOptions};
use crate::config::{Config, Layers, values};
use crate::connection::Connection;
use crate::dvm::Name;
use crate::failure::{Failure, quote};
use crate::transcript::directory::naming;
use crate::transcript::result_file;
use crate::verbosity::warn;
use crate::{dvm, front_end, hosts};

pub fn run(options: &RunOptions, programs: &[ProgramLine]) -> Result<(), Failure> {
    options.verbosity.apply();
    if options.placement.json && !options.placement.dry_run {
        return Err(Failure::usage("--json goes with --dry-run"));
    }
    let HostfileOptions { hostfile, hydra_hostfile } = &options.hostfile;
    let mut files = options.config.config.iter().chain(hostfile).chain(hydra_hostfile);
    if let Some(dvm) = &options.job.dvm
        && files.any(|path| !path.is_file())
    {
        // Another release must take over before a pipe such as `<(...)` has been read.
        Connection::open(Some(dvm), &Request::AwaitStart)?;
    }
    let mut layers = Layers::load(&options.config)?;
    let mca = mca::translate(&options.job.mca, &mut layers)?;
    if wants_ulfm(options) {
        layers.set("job.on_failure", "continue".into(), "--with-ft")?;
    } else if options.torch.torch && options.faults.max_restarts.is_some() {
        layers.set("job.on_failure", "restart-job".into(), "--torch --max-restarts")?;
    }
    if let Some(policy) = &options.faults.on_failure {
        layers.set("job.on_failure", policy.as_str().into(), "--on-failure")?;
    }
    if let Some(budget) = &options.faults.max_restarts {
        layers.set("job.max_restarts", values::from_text(budget), "--max-restarts")?;
    }
    let config = layers.finish()?;
    if wants_ulfm(options) && config.recovery.on_failure != OnFailure::Continue {
        return Err(Failure::usage("--with-ft ulfm means --on-failure continue; give only one"));
    }
    if options.faults.max_restarts.is_some()
        && matches!(config.recovery.on_failure, OnFailure::Abort | OnFailure::Continue)
    {
        warn("--max-restarts does nothing without --on-failure restart-job or restart-rank");
    }
    let mapping = options.placement.map_by.unwrap_or_default();
    let ranks_per_host =
        mapping.ranks_per_object.filter(|_| mapping.object.is_none()).or(options.placement.ppn);
    if mapping.object.and(mapping.ranks_per_object).and(ranks_per_host).is_some() {
        return Err(Failure::usage(
            "--ppn and --map-by ppr both say how many ranks a host gets; give only one",
        ));
    }
    let (hosts, demands) = choose_hosts(
        options,
        programs,
        &config,
        ranks_per_host.or(mapping.ranks_per_object).is_some(),
    )?;
    let oversubscribe =
        options.placement.oversubscribe || mapping.oversubscribe || mca.oversubscribe;
    let (spares, binding) =
        (options.faults.spares, binding::resolve(&options.preparation, &mapping, oversubscribe)?);
    let launch = launch(options, programs, &config, &mca)?;
    let gpus = options.preparation.gpus_per_rank.map(|per_rank| {
        let lists = launch
            .programs
            .iter()
            .filter_map(|program| os::gpus::listed(&launch.env, &program.env));
        GpuDemand { per_rank, listed: lists.min() }
    });
    let mut request = JobRequest {
        ticket: os::random_seed(),
        launch,
        layout: Layout {
            demands,
            map_by: mapping.by,
            ranks_per_host,
            oversubscribe,
            spares,
            binding,
            gpus,
        },
        timeout: timeout(options)?,
        recovery: config.recovery,
        detached: options.job.detach,
        transcript: transcript(options)?,
    };
    torch::adapt(&options.torch, &mut request)?;
    if options.placement.dry_run {
        return dry_run::show(&request, hosts, options.job.dvm.as_deref(), options.placement.json);
    }
    if options.job.dvm.is_none() && binding.is_none() && gpus.is_none() {
        refuse_early(&request, &hosts)?;
    }
    prepare_files(&request)?;
    let (transcript, request) = (request.transcript.clone(), Request::Submit(request.into()));
    let (connection, own_head) = match &options.job.dvm {
        Some(dvm) => (Connection::open(Some(dvm), &request)?, None),
        None => {
            let name = options.job.name.as_deref().map_or(Name::AfterPid("job"), Name::Chosen);
            dvm::create(name, hosts, config, request)
                .map(|(connection, head)| (connection, Some(head)))?
        }
    };
    if !options.job.detach {
        return front_end::follow(connection, &transcript, own_head);
    }
    let job = dvm::await_start(connection, own_head)?;
    Ok(job.map_or(Ok(()), |job| writeln!(io::stdout(), "{}", job.id))?)
}

fn transcript(options: &RunOptions) -> Result<Transcript, Failure> {
    let absolute = |path: &Option<PathBuf>| {
        let path = path.as_deref().map(|path| environment::working_directory(Some(path)));
        path.map(|path| path.map(OsString::from)).transpose()
    };
    Ok(Transcript {
        label: options.streams.label,
        timestamp: options.streams.timestamp_output,
        output_dir: absolute(&options.streams.output_dir)?,
        // Only a job that is detached needs it, so a directory that was deleted is no error yet.
        submit_dir: environment::working_directory(None).unwrap_or_default().into(),
        result_file: absolute(&options.job.result_file)?,
    })
}

/// So that a job does not run for hours only to find that it has nowhere to write.
fn prepare_files(JobRequest { transcript, detached, .. }: &JobRequest) -> Result<(), Failure> {
    if let Some(path) = &transcript.output_dir {
        std::fs::create_dir_all(path).map_err(|error| {
            Failure::usage(format!("--output-dir: cannot create {}", naming(path.as_ref(), &error)))
        })?;
    } else if *detached
        && let Err(error) = access(transcript.submit_dir.as_os_str(), AccessFlags::W_OK)
    {
        let error = naming(transcript.submit_dir.as_ref(), &error.into());
        return Err(Failure::usage(format!(
            "--detach: cannot write to {error}; give --output-dir"
        )));
    }
    transcript
        .result_file
        .as_ref()
        .map_or(Ok(()), |path| result_file::prepare(path.as_ref(), *detached))
}

/// The hosts of a DVM made for this job, and what each program asks of them.
fn choose_hosts(
    options: &RunOptions,
    programs: &[ProgramLine],
    config: &Config,
    has_ranks_per_host: bool,
) -> Result<(Vec<HostSpec>, Vec<Demand>), Failure> {
    let lists = programs.iter().map(|program| &program.options.host);
    let named = hosts::from_lists(lists.clone().flatten())?;
    let in_dvm = options.job.dvm.is_some();
    let unlisted = lists.clone().all(Vec::is_empty);
    let file = hosts::from_file(&options.hostfile, config, unlisted && !in_dvm)?;
    let alone = unlisted && file.is_none() && !in_dvm;
    // One program's list is the whole DVM, which then needs no selecting from.
    let selects = file.is_some() || in_dvm || programs.len() > 1;

    let mut demands = Vec::new();
    for ProgramLine { options, .. } in programs {
        let own = hosts::from_lists(&options.host)?;
        if own.is_empty() && !options.host.is_empty() {
            return Err(Failure::usage(
                "the host list only excludes; name the hosts to use as well",
            ));
        }
        let candidates = file.as_ref().filter(|_| own.is_empty() && in_dvm).unwrap_or(&own);
        let hosts = candidates.iter().filter(|_| selects).map(|host| match host.slots {
            Slots::Declared(slots) => (host.name.clone(), Some(slots)),
            Slots::PerCore | Slots::One => (host.name.clone(), None),
        });
        let ranks = options.ranks.or((alone && !has_ranks_per_host).then_some(1));
        demands.push(Demand { ranks, hosts: hosts.collect() });
    }
    let hosts = match file {
        Some(file) if lists.clone().any(Vec::is_empty) => file,
        Some(file) => hosts::select(file, &named)?,
        None if alone => vec![hosts::this_machine()],
        None => named,
    };
    Ok((hosts, demands))
}

/// Without binding or GPUs only declared slots can be too few, so the hosts' real cores cannot change this answer.
fn refuse_early(request: &JobRequest, hosts: &[HostSpec]) -> Result<(), Failure> {
    let offers =
        Vec::from_iter(hosts.iter().map(|host| Offer::new(host, Shape::plain(1), Use::default())));
    match placement::place_job(request, &offers) {
        Err(placement::PlacementError::NoReader { .. }) | Ok(_) => Ok(()),
        Err(error) => Err(Failure::usage(error)),
    }
}

fn launch(
    options: &RunOptions,
    lines: &[ProgramLine],
    config: &Config,
    mca: &mca::Translated,
) -> Result<Launch, Failure> {
    let for_all = environment::exports(mca.exports.iter().chain(&options.job.genv))?;
    let programs = lines.iter().map(|ProgramLine { options, argv }| {
        let own = environment::exports(options.export.iter().chain(&options.env))?;
        let directory = environment::working_directory(options.wdir.as_deref())?.into();
        let (argv, env) = (argv.clone(), [for_all.clone(), own].concat());
        Ok(Program { argv, env, directory, ..Program::default() })
    });
    let mut programs = programs.collect::<Result<Vec<_>, Failure>>()?;
    let (preparation, streams) = (&options.preparation, &options.streams);
    let preload =
        preload::plan(preparation, lines, &mut programs, config.preload_directory.as_deref())?;
    Ok(Launch {
        programs,
        env: match options.job.no_forward_env {
            true => Vec::new(),
            false => environment::forwarded(&config.excluded_variables),
        },
        needs: Needs {
            fabric: config.fabric.clone(),
            gpus_per_rank: preparation.gpus_per_rank,
            preload,
            torch: None,
        },
        umask: os::current_umask(),
        limits: os::limits::soft_limits(),
        stdin: if options.job.detach { Stdin::None } else { streams.stdin },
        terminal: os::terminal_size(io::stdout())
            .filter(|_| streams.output_dir.is_none() && !options.job.detach),
        merge_stderr: streams.merge_stderr_to_stdout,
        kill_grace: config.kill_grace,
        hang_timeout: options.faults.hang_timeout.filter(|&timeout| timeout != NEVER),
        pmix: PmixOptions {
            library: config.pmix_library.clone().map(OsString::from),
            setup: config.pmix_setup,
            ulfm: wants_ulfm(options),
        },
        debugging: debugging(options, for_all)?,
    })
}

/// mpirun's "mpi" is another word for it.
fn wants_ulfm(options: &RunOptions) -> bool {
    options.faults.with_ft.as_ref().is_some_and(|kind| !kind.eq_ignore_ascii_case("no"))
}

fn debugging(options: &RunOptions, env: Environment) -> Result<Debugging, Failure> {
    let &DebuggingOptions { stop_in_init, stop_on_exec, ref debugger } = &options.debugging;
    let debugger = debugger.as_ref().map(|line| -> Result<_, Failure> {
        let words = shlex::split(line).filter(|words| !words.is_empty()).ok_or_else(|| {
            Failure::usage(format!(
                "--debugger {}: expected a command, with its quotes closed",
                quote(line)
            ))
        })?;
        let directory = environment::working_directory(options.program.wdir.as_deref())?.into();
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
