//! `rlaunch ctl exec`: runs a command once on each host, and folds what is alike.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use rlaunch_actors::os;
use rlaunch_core::output_client::Written;
use rlaunch_core::text::fold;
use rlaunch_wire::client::{HostState, JobControl, Outcome, Reply, Request};
use rlaunch_wire::exit;
use rlaunch_wire::job::{JobKind, JobRequest, Launch, Program, Signal};
use rlaunch_wire::layout::{Demand, Layout};
use rlaunch_wire::needs::{FolderUse, When};
use rlaunch_wire::policy::{OnFailure, Recovery};
use rlaunch_wire::transcript::Transcript;
use signal_hook::consts::SIGINT;
use signal_hook::flag::register_conditional_default;
use signal_hook::iterator::Signals;

use crate::cli::commands::ExecOptions;
use crate::cli::options::ConfigOptions;
use crate::config::Layers;
use crate::connection::HeadConnection;
use crate::failure::{Failure, say, start_thread};
use crate::hosts;
use crate::queries::status_of;
use crate::run::environment::{forwarded, working_directory};

/// All of it is held until the end, though hosts that are alike share theirs only then.
const MAX_OUTPUT_BYTES: usize = 256 << 20;

pub(super) fn exec(dvm: Option<&str>, options: ExecOptions) -> Result<(), Failure> {
    if options.host.is_empty() {
        let hosts = status_of(dvm)?.hosts;
        let away = hosts.iter().filter(|it| {
            ![HostState::Up, HostState::Cordoned, HostState::Drained].contains(&it.state)
        });
        if let away @ [_, ..] = &Vec::from_iter(away.map(|host| &*host.name))[..] {
            say(&format!("{}: not up, so left out", fold(away.iter().copied())));
        }
    }
    let mut connection = HeadConnection::open(dvm, &Request::Submit(request(options)?.into()))?;
    let (control, mut written) = (connection.control(), Written::default());
    let (mut outputs, mut host, mut bytes) =
        (BTreeMap::<String, [Vec<u8>; 2]>::new(), String::new(), 0);
    let (mut status, mut interrupts) = (None, Signals::new([SIGINT])?);
    let interrupter = control.clone();
    // One stuck host must not cost the others' answers.
    start_thread(move || {
        interrupts.forever().next();
        let _ = register_conditional_default(SIGINT, Arc::new(true.into()));
        let outcome =
            Outcome::failure(128 + SIGINT as u8, "interrupted before every host had finished");
        interrupter.say(|_| JobControl::Stop(Signal::KILL, outcome));
    })?;
    let outcome = loop {
        match connection.receive()? {
            Reply::Host(name) => host = name,
            Reply::Output(part, number, chunk) if written.admit(part, number) => {
                outputs.entry(host.clone()).or_default()[chunk.stream as usize]
                    .extend(&chunk.bytes);
                bytes += chunk.bytes.len();
            }
            Reply::Job(job) => status = Some(job),
            Reply::Done(outcome) => break outcome,
            _ => {}
        }
        control.say(|_| written.news());
        if bytes > MAX_OUTPUT_BYTES {
            let limit = MAX_OUTPUT_BYTES >> 20;
            return Err(Failure::internal(format!(
                "the output is over the limit of {limit} MiB; run it as a job, with --ppn 1"
            )));
        }
    };
    show(&outputs, 0, &mut io::stdout())?;
    show(&outputs, 1, &mut io::stderr())?;
    let failures = status.map(|job| job.history.failures).unwrap_or_default();
    if failures.is_empty() || [exit::NOT_FOUND, 128 + SIGINT as u8].contains(&outcome.exit_code) {
        return Failure::check(outcome);
    }
    let mut by_fate = BTreeMap::<_, Vec<_>>::new();
    for failure in &failures {
        let (host, headline) = (
            failure.host.as_deref().unwrap_or_default(),
            failure.message.lines().next().unwrap_or_default(),
        );
        let fate = headline.split_once(&format!("{host} ")).map_or(headline, |(_, fate)| fate);
        by_fate.entry(fate).or_default().push(host);
    }
    let lines =
        Vec::from_iter(by_fate.into_iter().map(|(fate, hosts)| format!("{}: {fate}", fold(hosts))));
    Err(Failure(Outcome::failure(outcome.exit_code, lines.join("\n\n"))))
}

fn request(ExecOptions { host, command }: ExecOptions) -> Result<JobRequest, Failure> {
    let config = Layers::load(&ConfigOptions::default(), &[])?.finish()?;
    let program = Program {
        argv: command,
        directory: working_directory(None)?.into(),
        folder: FolderUse { binary: None, as_directory: When::IfItsOwnIsMissing },
        ..Program::default()
    };
    let hosts = hosts::from_lists(&host)?.hosts.into_iter().map(|host| (host.name, None)).collect();
    let demands = vec![Demand { hosts, ..Demand::default() }];
    Ok(JobRequest {
        ticket: os::random_seed(),
        launch: Launch {
            kind: JobKind::Exec,
            programs: vec![program],
            env: forwarded(&config.excluded_variables),
            umask: os::current_umask(),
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
        recovery: Recovery { on_failure: OnFailure::Continue, ..config.recovery },
        // This has the head name the host of each chunk.
        transcript: Transcript { label_format: Some("%h".into()), ..Transcript::default() },
        ..JobRequest::default()
    })
}

/// The largest group comes first, so that the odd ones stay in view.
fn show(
    outputs: &BTreeMap<String, [Vec<u8>; 2]>,
    stream: usize,
    sink: &mut impl Write,
) -> io::Result<()> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (host, both) in outputs.iter().filter(|(_, both)| !both[stream].is_empty()) {
        alike.entry(&both[stream]).or_default().push(&**host);
    }
    let mut alike = Vec::from_iter(alike);
    alike.sort_by_key(|(_, hosts)| (std::cmp::Reverse(hosts.len()), hosts[0]));
    alike.into_iter().try_for_each(|(bytes, hosts)| {
        let ending = if bytes.ends_with(b"\n") { "" } else { "\n" };
        sink.write_all(
            &[format!("== {} ==\n", fold(hosts)).as_bytes(), bytes, ending.as_bytes()].concat(),
        )
    })
}
