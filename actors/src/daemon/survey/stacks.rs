//! Takes the stacks of a job's ranks with the tools that this host has, within a set time.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::thread::available_parallelism;
use std::time::Duration;

use actix::Addr;
use futures_util::future::join_all;
use nix::sys::signal::{Signal, kill};
use rlaunch_core::daemon::Subject;
use rlaunch_core::stacks::StackFolder;
use rlaunch_os::{self as os, process, process::Process};
use rlaunch_wire::inspection::{Place, StackGroup, Stacks};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep, timeout_at};

use super::place::locate;
use super::ranks::{Sessions, state_of, wait_channel};
use super::tools::{Frame, Tool};
use crate::daemon::processes::{ProcessRequest, Processes, helper};
use crate::driver::off_thread;

/// How long a tool that has been killed may take to leave its last system call.
const DETACH_TIME: Duration = Duration::from_millis(100);
/// Bounds on the tools that run at once, one for each CPU. Each gdb can take hundreds of megabytes.
const MIN_TOOLS: usize = 4;
const MAX_TOOLS: usize = 16;
const INSTALL_NATIVE: &str = "for stacks, install eu-stack (from elfutils) or gdb on the hosts";
const INSTALL_PY_SPY: &str = "for Python's own frames, install py-spy";
const CANNOT_ATTACH: &str =
    "some stacks could not be taken: under Yama's ptrace_scope 1, a script must exec its program";
const OUT_OF_TIME: &str =
    "some stacks took too long; eu-stack (from elfutils) is far quicker than gdb";

/// A process to trace.
struct Target {
    process: Process,
    program: PathBuf,
    /// The tools that suit the process, in the order to try them.
    tools: Vec<InstalledTool>,
    is_python: bool,
    wait_channel: Option<String>,
}

#[derive(Clone)]
struct InstalledTool {
    tool: Tool,
    path: PathBuf,
}

/// What has come of tracing one process.
#[derive(Default)]
struct Trace {
    /// Empty if no tool has succeeded.
    frames: Vec<Frame>,
    advice: Vec<&'static str>,
}

pub(super) async fn take(
    subjects: Vec<Subject>,
    time_limit: Duration,
    processes: &Addr<Processes>,
) -> Stacks {
    // A process can have only one tracer.
    static TURN: Mutex<()> = Mutex::const_new(());
    let deadline = Instant::now() + time_limit;
    let turn = timeout_at(deadline, TURN.lock()).await;
    let targets = find_targets_by(deadline + DETACH_TIME, &subjects).await;
    let traces = Tracer::new(deadline, processes).trace_all(&targets).await;
    drop(turn);

    let mut folder = StackFolder::default();
    for ((subject, target), trace) in subjects.iter().zip(&targets).zip(traces) {
        for advice in trace.advice {
            folder.advise(advice.into());
        }
        let mut group = StackGroup {
            place: place_of(subject, target.as_ref(), trace.frames),
            ranks: [subject.rank].into(),
            ..StackGroup::default()
        };
        if subject.is_silent {
            group.silent.insert(subject.rank);
        }
        folder.add(group);
    }
    folder.finish()
}

/// One entry for each subject, which is `None` if it has no process or the time has run out. A process
/// that is stuck in the kernel can hold up whoever reads its files in /proc.
async fn find_targets_by(deadline: Instant, subjects: &[Subject]) -> Vec<Option<Target>> {
    let for_thread = subjects.to_vec();
    match timeout_at(deadline, off_thread(move || find_targets(&for_thread))).await {
        Ok(Ok(targets)) => targets,
        _ => subjects.iter().map(|_| None).collect(),
    }
}

fn find_targets(subjects: &[Subject]) -> Vec<Option<Target>> {
    let sessions = Sessions::read();
    let mut tools = ToolCache::new();
    let workers = subjects.iter().map(|subject| sessions.worker_of(subject));
    workers.map(|worker| Some(Target::of(worker?, &mut tools))).collect()
}

/// The tools that were found for each of the ranks' values of `PATH`.
type ToolCache = BTreeMap<Option<String>, Vec<InstalledTool>>;

impl Target {
    fn of(process: &Process, cache: &mut ToolCache) -> Self {
        let program = fs::read_link(format!("/proc/{}/exe", process.pid)).unwrap_or_default();
        let is_python =
            program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"));

        // To read the variables of a process that is stuck in the kernel might block.
        let own_path =
            if process.state == 'D' { None } else { process::variable(process.pid, "PATH") };
        let installed =
            cache.entry(own_path).or_insert_with_key(|path| find_tools(path.as_deref()));
        let mut tools = installed.clone();
        tools.retain(|installed| is_python || installed.tool != Tool::PySpy);

        let wait_channel = wait_channel(process);
        Self { process: process.clone(), program, tools, is_python, wait_channel }
    }

    fn has_py_spy(&self) -> bool {
        self.tools.iter().any(|installed| installed.tool == Tool::PySpy)
    }

    fn has_native_tool(&self) -> bool {
        self.tools.iter().any(|installed| installed.tool != Tool::PySpy)
    }
}

/// py-spy, and one of the two tools for native code.
fn find_tools(own_path: Option<&str>) -> Vec<InstalledTool> {
    let python = find_tool(Tool::PySpy, own_path);
    let native = find_tool(Tool::EuStack, own_path).or_else(|| find_tool(Tool::Gdb, own_path));
    python.into_iter().chain(native).collect()
}

/// The rank's own `PATH` comes before the daemon's, since py-spy is often in its virtual environment.
fn find_tool(tool: Tool, own_path: Option<&str>) -> Option<InstalledTool> {
    let name = OsStr::new(tool.name());
    let own = own_path.and_then(|path| os::find_in(path.as_ref(), name));
    let path = own.filter(|path| path.is_absolute()).or_else(|| os::find_in_path(name))?;
    Some(InstalledTool { tool, path })
}

fn place_of(subject: &Subject, target: Option<&Target>, frames: Vec<Frame>) -> Place {
    let state = match target {
        Some(target) => state_of(&target.process),
        // A short task has often ended since it was last heard of.
        None if subject.is_task => "exited",
        None if subject.pid.is_some() => "exited, but processes that it started run on",
        None => "starting",
    };
    let known = Place {
        state: state.into(),
        has_joined: target.map(|_| subject.has_joined),
        is_waiting: subject.is_in_barrier,
        ..Place::default()
    };
    let mut place = locate(known, frames);
    if place.function.is_some() {
        return place;
    }

    let wait_channel = target.and_then(|target| target.wait_channel.as_ref());
    if subject.is_in_barrier {
        place.state = "waiting in a PMI barrier".into();
    } else if let Some(channel) = wait_channel
        && matches!(state, "sleeping" | "blocked")
    {
        place.state = format!("{state} in the kernel's {channel}");
    }
    place
}

/// Where more ranks spin than there are CPUs, the tools would never get their turn. Returns the
/// processes that it has stopped.
fn pause_if_crowded(targets: &[Option<Target>]) -> Vec<&Process> {
    let traced = targets.iter().flatten().filter(|target| !target.tools.is_empty());
    let mut running: Vec<&Process> =
        traced.map(|target| &target.process).filter(|process| process.state == 'R').collect();
    let is_crowded = available_parallelism().is_ok_and(|cpus| running.len() > cpus.get());
    if !is_crowded {
        return Vec::new();
    }
    running.retain(|process| kill(process.pid, Signal::SIGSTOP).is_ok());
    running
}

/// Does nothing if the pid is another process's by now.
fn resume(process: &Process) {
    if Process::read(process.pid).is_ok_and(|now| now.started == process.started) {
        let _ = kill(process.pid, Signal::SIGCONT);
    }
}

/// Runs the tools, a few at a time, until a deadline.
struct Tracer<'a> {
    permits: Semaphore,
    deadline: Instant,
    processes: &'a Addr<Processes>,
}

impl<'a> Tracer<'a> {
    fn new(deadline: Instant, processes: &'a Addr<Processes>) -> Self {
        let cpus = available_parallelism().map_or(1, usize::from);
        Self { permits: Semaphore::new(cpus.clamp(MIN_TOOLS, MAX_TOOLS)), deadline, processes }
    }

    /// Returns a trace for each entry, and leaves no process stopped that was not so before.
    async fn trace_all(&self, targets: &[Option<Target>]) -> Vec<Trace> {
        let paused = pause_if_crowded(targets);
        let traces = join_all(targets.iter().map(|target| self.trace(target.as_ref()))).await;

        if Instant::now() < self.deadline {
            for process in paused {
                resume(process);
            }
            return traces;
        }

        // A tool that is killed as it attaches leaves its SIGSTOP behind.
        let _ = self.processes.send(ProcessRequest::EndAbandonedHelpers).await;
        sleep(DETACH_TIME).await;
        for target in targets.iter().flatten() {
            if target.process.state != 'T' {
                resume(&target.process);
            }
        }
        traces
    }

    async fn trace(&self, target: Option<&Target>) -> Trace {
        let mut trace = Trace::default();
        let Some(target) = target else { return trace };
        if target.is_python && !target.has_py_spy() {
            trace.advice.push(INSTALL_PY_SPY);
        }
        // In any other state a tracer would wait for ever, or find another tracer there.
        if !matches!(target.process.state, 'R' | 'S' | 'T') {
            return trace;
        }

        for tool in &target.tools {
            let Some(frames) = self.run(tool, target).await else {
                trace.advice.push(OUT_OF_TIME);
                return trace;
            };
            if !frames.is_empty() {
                trace.frames = frames;
                return trace;
            }
        }

        let is_alive = Process::read(target.process.pid).is_ok_and(|now| !now.is_zombie());
        if is_alive {
            trace.advice.push(if target.has_native_tool() {
                CANNOT_ATTACH
            } else {
                INSTALL_NATIVE
            });
        }
        trace
    }

    /// `None` if the time is up.
    async fn run(&self, installed: &InstalledTool, target: &Target) -> Option<Vec<Frame>> {
        let InstalledTool { tool, path } = installed;
        let _permit = timeout_at(self.deadline, self.permits.acquire()).await.ok()?;
        let time_left = self.deadline.checked_duration_since(Instant::now())?;
        let command = tool.command(path, target.process.pid);
        let result = helper::run(command, time_left, self.processes).await;
        if self.deadline <= Instant::now() {
            return None;
        }
        Some(tool.parse(&String::from_utf8_lossy(&result.stdout), &target.program))
    }
}
