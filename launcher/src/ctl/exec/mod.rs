//! `rlaunch ctl exec`: an administrator's command, which runs once on each host.

mod answers;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use rlaunch_core::leftovers;
use rlaunch_core::output_client::Written;
use rlaunch_core::text::fold;
use rlaunch_os as os;
use rlaunch_wire::client::{HostState, JobControl, JobStatus, Outcome, Reply, Request};
use rlaunch_wire::exit;
use rlaunch_wire::job::{JobKind, JobRequest, Launch, Program, Purpose, Signal, Stdin};
use rlaunch_wire::layout::{Demand, HostSlots, Layout};
use rlaunch_wire::needs::{FolderUse, When};
use rlaunch_wire::output::OutputItem;
use rlaunch_wire::policy::{NEVER, OnFailure, Recovery};
use rlaunch_wire::transcript::Transcript;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag::register_conditional_default;
use signal_hook::iterator::Signals;

use self::answers::{Answers, describe_failures};
use crate::connection::{Control, HeadConnection};
use crate::failure::{Failure, say, start_thread};
use crate::front_end::stdin::StdinForwarder;
use crate::hosts;
use crate::plan::environment::{forwarded, working_directory};
use crate::queries::status_of;
use crate::settings;
use crate::settings::commands::ExecOptions;

pub(super) fn exec(dvm: Option<&str>, options: ExecOptions) -> Result<(), Failure> {
    let Targets { reachable, away } = choose_targets(dvm, &options.host)?;
    let result = if reachable.is_empty() { Ok(()) } else { run(dvm, options, reachable) };
    if away.is_empty() {
        return result;
    }
    let mut messages = Vec::new();
    for (state, hosts) in &away {
        let hosts = fold(hosts.iter().map(String::as_str));
        messages.push(format!("{hosts}: {state}, so the command did not run there"));
    }
    let mut exit_code = exit::FAILED;
    if let Err(Failure(outcome)) = result {
        exit_code = outcome.exit_code;
        messages.extend(outcome.message);
    }
    Err(Failure(Outcome::failure(exit_code, messages.join("\n\n"))))
}

/// The hosts that the command is meant for.
#[derive(Default)]
struct Targets {
    reachable: Vec<String>,
    /// Those that can run nothing now, by their state.
    away: BTreeMap<String, Vec<String>>,
}

fn choose_targets(dvm: Option<&str>, lists: &[String]) -> Result<Targets, Failure> {
    let named = hosts::from_lists(lists)?.hosts;
    let mut unmatched: HashSet<_> = named.iter().map(|host| host.name.to_lowercase()).collect();
    let mut targets = Targets::default();
    for host in status_of(dvm)?.hosts {
        let is_named = unmatched.remove(&host.name.to_lowercase());
        let is_meant = is_named || (named.is_empty() && host.state != HostState::Drained);
        if !is_meant {
            continue;
        }
        match host.state {
            HostState::Up | HostState::Cordoned => targets.reachable.push(host.name),
            state => targets.away.entry(state.to_string()).or_default().push(host.name),
        }
    }
    // The head may know these by another name, and otherwise refuses the command.
    targets.reachable.extend(unmatched);
    if targets.reachable.is_empty() && targets.away.is_empty() {
        return Err(Failure::internal(
            "every host has been drained; add one with `rlaunch ctl add`",
        ));
    }
    Ok(targets)
}

fn run(dvm: Option<&str>, options: ExecOptions, hosts: Vec<String>) -> Result<(), Failure> {
    let request = Request::Submit(request(options, hosts)?.into());
    let stop_signals = [SIGINT, SIGTERM, SIGHUP].into_iter();
    let signals = Signals::new(stop_signals.filter(|&signal| !os::is_ignored(signal)))?;
    let mut connection = HeadConnection::open(dvm, &request)?;
    stop_on_signal(signals, connection.control())?;

    let mut answers = Answers::default();
    let ending = collect(&mut connection, &mut answers);
    // One stuck host must not cost the others' answers.
    answers.show()?;
    let (outcome, status) = ending?;
    let Some(status) = status.filter(|status| !status.history.failures.is_empty()) else {
        return Failure::check(outcome);
    };
    let mut messages = describe_failures(&status.history);
    // A timeout or an interruption is no host's failure, so the history does not have it.
    if status.cause.is_some_and(|cause| cause.host.is_none()) {
        messages.extend(outcome.message);
    }
    Err(Failure(Outcome::failure(outcome.exit_code, messages.join("\n\n"))))
}

/// A second signal ends this process at once.
fn stop_on_signal(mut signals: Signals, control: Control) -> Result<(), Failure> {
    start_thread(move || {
        let Some(number) = signals.forever().next() else { return };
        let _ = register_conditional_default(number, Arc::new(true.into()));
        stop(&control, Outcome::failure(exit::by_signal(Signal(number as u8)), "interrupted"));
    })
}

fn stop(control: &Control, reason: Outcome) {
    control.send_for_good(JobControl::Stop { signal: Signal::KILL, outcome: reason });
}

/// Gives each host the input and gathers its output, until the head says how it all ended.
fn collect(
    connection: &mut HeadConnection,
    answers: &mut Answers,
) -> Result<(Outcome, Option<JobStatus>), Failure> {
    let control = connection.control();
    let stdin = StdinForwarder::start(control.clone())?;
    let mut written = Written::default();
    let mut host = String::new();
    let mut status = None;
    loop {
        let mut handled = Ok(());
        match connection.receive()? {
            Reply::Host(name) => host = name,
            Reply::Output { part, number, item: OutputItem::Printed(chunk) }
                if written.admit(part, number) =>
            {
                handled = answers.add(&host, &chunk);
            }
            Reply::StdinWanted(number) => handled = stdin.send(number),
            Reply::StdinConsumed(chunks) => stdin.consume(chunks),
            Reply::Leftovers(notice) => say(&leftovers::describe(&notice)),
            Reply::Job(job) => status = Some(*job),
            Reply::Done(outcome) => return Ok((outcome, status)),
            _ => {}
        }
        handled.inspect_err(|Failure(reason)| stop(&control, reason.clone()))?;
        if let Some(news) = written.news() {
            control.send(news);
        }
    }
}

fn request(options: ExecOptions, hosts: Vec<String>) -> Result<JobRequest, Failure> {
    let config = settings::load_own_config()?;
    let program = Program {
        argv: options.command,
        directory: working_directory(None)?.into(),
        folder: FolderUse { binary: None, as_directory: When::IfItsOwnIsMissing },
        ..Program::default()
    };
    let hosts = hosts.into_iter().map(HostSlots::all_of).collect();
    let demands = vec![Demand { hosts, ..Demand::default() }];
    Ok(JobRequest {
        ticket: os::random_seed(),
        launch: Launch {
            kind: JobKind::Ranks(Purpose::Exec),
            programs: vec![program],
            env: forwarded(&config.excluded_variables),
            umask: os::current_umask(),
            stdin: Stdin::All,
            kill_grace: config.kill_grace,
            origin: os::host_name(),
            ..Launch::default()
        },
        layout: Layout {
            demands,
            ranks_per_host: Some(1),
            oversubscribe: true,
            ..Layout::default()
        },
        timeout: options.timeout.filter(|&timeout| timeout != NEVER),
        recovery: Recovery { on_failure: OnFailure::Continue, ..config.recovery },
        // This has the head name the host of each chunk.
        transcript: Transcript { label_format: Some("%h".into()), ..Transcript::default() },
        ..JobRequest::default()
    })
}
