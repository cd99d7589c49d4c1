//! Takes the stacks of a job's ranks with the tools that this host has, within a set time.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::thread::available_parallelism;
use std::time::Duration;

use actix::Addr;
use futures_util::future::join_all;
use nix::sys::signal::{Signal, kill};
use rlaunch_core::daemon::Subject;
use rlaunch_core::stacks::StackFolder;
use rlaunch_wire::inspection::{Place, StackGroup, Stacks};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep, timeout_at};

use super::place::locate;
use super::ranks::{Sessions, state_of, wait_channel};
use super::tools::{Frame, Tool};
use crate::daemon::processes::{ProcessRequest, Processes, helper};
use crate::driver::off_thread;
use crate::os::{self, process, process::Process};

/// For a tool that has been killed to leave its last system call.
const DETACH_TIME: Duration = Duration::from_millis(100);
/// At once. Each gdb can take hundreds of megabytes.
const MAX_TOOLS: usize = 16;
const INSTALL_NATIVE: &str = "for stacks, install eu-stack (from elfutils) or gdb on the hosts";
const INSTALL_PY_SPY: &str = "for Python's own frames, install py-spy";
const CANNOT_ATTACH: &str =
    "some ranks could not be traced: under Yama's ptrace_scope 1, a script must exec its program";
const OUT_OF_TIME: &str =
    "some stacks took too long; eu-stack (from elfutils) is far quicker than gdb";

/// A process to trace.
struct Target {
    process: Process,
    program: PathBuf,
    /// In the order to try them.
    tools: Vec<(Tool, PathBuf)>,
    is_python: bool,
    wait_channel: Option<String>,
}

pub(super) async fn take(
    subjects: Vec<Subject>,
    time: Duration,
    processes: &Addr<Processes>,
) -> Stacks {
    // A process can have only one tracer.
    static TURN: Mutex<()> = Mutex::const_new(());
    let deadline = Instant::now() + time;
    let turn = timeout_at(deadline, TURN.lock()).await;
    let asked = subjects.clone();
    // A process that is stuck in the kernel can hold up whoever reads its files in /proc.
    let targets =
        timeout_at(deadline + DETACH_TIME, off_thread(move || find_targets(&asked))).await;
    let mut targets = targets.ok().and_then(Result::ok).unwrap_or_default();
    targets.resize_with(subjects.len(), || None);

    let permits =
        Semaphore::new(available_parallelism().map_or(1, usize::from).clamp(4, MAX_TOOLS));
    let tracer = Tracer { permits, deadline, processes };
    let paused = pause_if_crowded(&targets);
    let traces = targets.iter().map(async |target| Some(tracer.trace(target.as_ref()?).await));
    let traces = join_all(traces).await;
    if Instant::now() < deadline {
        resume(paused.into_iter());
    } else {
        // A tool that is killed as it attaches leaves its SIGSTOP behind.
        let _ = processes.send(ProcessRequest::EndAbandonedHelpers).await;
        sleep(DETACH_TIME).await;
        resume(
            targets
                .iter()
                .flatten()
                .map(|target| &target.process)
                .filter(|process| process.state != 'T'),
        );
    }
    drop(turn);

    let mut folder = StackFolder::default();
    for ((subject, target), trace) in subjects.iter().zip(&targets).zip(traces) {
        let (frames, advice) = trace.unwrap_or_default();
        advice.into_iter().for_each(|advice| folder.advise(advice.into()));
        let silent = subject.is_silent.then_some(subject.rank).into_iter().collect();
        let place = place_of(subject, target.as_ref(), frames);
        folder.add(StackGroup {
            place,
            ranks: [subject.rank].into(),
            silent,
            ..StackGroup::default()
        });
    }
    folder.finish()
}

/// Where more ranks spin than there are CPUs, the tools would never get their turn.
fn pause_if_crowded(targets: &[Option<Target>]) -> Vec<&Process> {
    let traced = targets.iter().flatten().filter(|target| !target.tools.is_empty());
    let mut running =
        Vec::from_iter(traced.map(|target| &target.process).filter(|process| process.state == 'R'));
    let is_crowded = available_parallelism().is_ok_and(|cpus| running.len() > cpus.get());
    running.retain(|process| is_crowded && kill(process.pid, Signal::SIGSTOP).is_ok());
    running
}

fn resume<'a>(processes: impl Iterator<Item = &'a Process>) {
    let is_same = |before: &&Process| {
        Process::read(before.pid).is_ok_and(|now| now.started == before.started)
    };
    processes.filter(is_same).for_each(|process| _ = kill(process.pid, Signal::SIGCONT));
}

fn find_targets(subjects: &[Subject]) -> Vec<Option<Target>> {
    let (sessions, mut found) = (Sessions::read(), BTreeMap::new());
    let targets = subjects.iter().map(|subject| {
        let process = sessions.worker_of(subject)?.clone();
        let program = fs::read_link(format!("/proc/{}/exe", process.pid)).unwrap_or_default();
        let is_python =
            program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"));
        // The rank's own PATH comes first, since py-spy is often in its virtual environment.
        let own_path =
            (process.state != 'D').then(|| process::variable(process.pid, "PATH")).flatten();
        let tools = found
            .entry(own_path)
            .or_insert_with_key(|path| find_tools(path.clone().map(OsString::from)));
        let tools =
            tools.iter().filter(|(tool, _)| is_python || *tool != Tool::PySpy).cloned().collect();
        Some(Target { wait_channel: wait_channel(&process), process, program, tools, is_python })
    });
    targets.collect()
}

/// py-spy, and one of the other two.
fn find_tools(own_path: Option<OsString>) -> Vec<(Tool, PathBuf)> {
    let find = |tool: Tool| {
        let own = own_path.as_ref().and_then(|path| os::find_in(path, tool.name().as_ref()));
        Some((
            tool,
            own.filter(|path| path.is_absolute())
                .or_else(|| os::find_in_path(tool.name().as_ref()))?,
        ))
    };
    find(Tool::PySpy).into_iter().chain(find(Tool::EuStack).or_else(|| find(Tool::Gdb))).collect()
}

fn place_of(subject: &Subject, target: Option<&Target>, frames: Vec<Frame>) -> Place {
    let state = match target {
        Some(target) => state_of(&target.process),
        None if subject.pid.is_some() => "exited, but processes that it started run on",
        None => "starting",
    };
    let (has_joined, is_waiting) = (target.map(|_| subject.has_joined), subject.is_in_barrier);
    let mut place =
        locate(Place { state: state.into(), has_joined, is_waiting, ..Place::default() }, frames);
    match target.and_then(|target| target.wait_channel.as_ref()) {
        _ if place.function.is_some() => {}
        _ if is_waiting => place.state = "waiting in a PMI barrier".into(),
        Some(channel) if matches!(state, "sleeping" | "blocked") => {
            place.state = format!("{state} in the kernel's {channel}")
        }
        _ => {}
    }
    place
}

struct Tracer<'a> {
    permits: Semaphore,
    deadline: Instant,
    processes: &'a Addr<Processes>,
}

impl Tracer<'_> {
    /// Also returns advice.
    async fn trace(&self, target: &Target) -> (Vec<Frame>, Vec<&'static str>) {
        let has = |wanted: fn(Tool) -> bool| target.tools.iter().any(|(tool, _)| wanted(*tool));
        let mut advice = Vec::from_iter(
            (target.is_python && !has(|tool| tool == Tool::PySpy)).then_some(INSTALL_PY_SPY),
        );
        // A tracer would wait for ever, or find another there.
        if !matches!(target.process.state, 'R' | 'S' | 'T') {
            return (Vec::new(), advice);
        }
        for (tool, path) in &target.tools {
            match self.run(*tool, path, target).await {
                None => return (Vec::new(), [advice, vec![OUT_OF_TIME]].concat()),
                Some(frames) if frames.is_empty() => {}
                Some(frames) => return (frames, advice),
            }
        }
        let is_alive = Process::read(target.process.pid).is_ok_and(|now| !now.is_zombie());
        let lack = if has(|tool| tool != Tool::PySpy) { CANNOT_ATTACH } else { INSTALL_NATIVE };
        advice.extend(is_alive.then_some(lack));
        (Vec::new(), advice)
    }

    /// `None` if the time is up.
    async fn run(&self, tool: Tool, path: &Path, target: &Target) -> Option<Vec<Frame>> {
        let _permit = timeout_at(self.deadline, self.permits.acquire()).await.ok()?;
        let time = self.deadline.checked_duration_since(Instant::now())?;
        let result =
            helper::run(tool.command(path, target.process.pid), time, self.processes).await;
        let output = String::from_utf8_lossy(&result.stdout);
        (Instant::now() < self.deadline).then(|| tool.parse(&output, &target.program))
    }
}
