//! Lets hosts that are started together share one srun, and ends the DVM when its allocation ends.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::process::Stdio;
use std::rc::Rc;
use std::time::Duration;

use actix::Recipient;
use futures_util::future::join_all;
use rlaunch_core::backoff;
use rlaunch_core::head::{EndCause, HeadInput};
use rlaunch_os as os;
use rlaunch_wire::Position;
use rlaunch_wire::bootstrap::{Assignment, TaskEntry, Welcome};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::ExitStatus;
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::command::Agent;
use super::context::{LaunchContext, Purpose};
use super::process::{self, AGENT_FAILED, AgentInput};
use crate::daemon::{EXIT_MARK, SLURM_TASK_FLAG, environment};
use crate::driver::Feed;

/// One task on each host in the order given, which shares the allocation with the user's own steps,
/// and lives on whatever becomes of the others.
const OPTIONS: [&str; 12] = [
    "--job-name=rlaunch",
    "--distribution=arbitrary",
    "--overlap",
    "--whole",
    "--cpu-bind=none",
    "--mpi=none",
    "--propagate=NONE",
    "--no-kill",
    "--kill-on-bad-exit=0",
    "--wait=0",
    "--label",
    "--chdir=/",
];
/// The variables that srun gets. Others could change the step, or reach ranks past `env.exclude`.
const PASSED_ON: &[&str] = &[
    "SLURM_JOB_ID",
    "SLURM_CONF*",
    "SLURM_CLUSTER_NAME",
    "SLURM_JWT",
    "SLURM_SPANK_*",
    "_SLURM_SPANK_*",
    "LD_LIBRARY_PATH",
];
/// A step starts once no host has asked for this long.
const BATCH_WINDOW: Duration = Duration::from_millis(10);
/// The time between two looks at the allocation doubles from the first of these to the second.
const FIRST_CHECK_DELAY: Duration = Duration::from_secs(1);
const MAX_CHECK_DELAY: Duration = Duration::from_secs(60);
/// The states of a Slurm job that still has its nodes.
const LIVE_STATES: [&[u8]; 4] = [b"RUNNING", b"SUSPENDED", b"STOPPED", b"RESIZING"];

/// The job steps that this head has started, or is about to.
#[derive(Default)]
pub(super) struct Steps {
    /// The tasks of the steps that have not started yet.
    batches: RefCell<BTreeMap<StepKind, Vec<Task>>>,
    running: RefCell<Vec<JoinHandle<()>>>,
}

/// Only hosts that are alike in this can share a step.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct StepKind {
    purpose: Purpose,
    gpus: StepGpus,
}

/// How a step asks for GPUs. The job's own way, such as by task, is wrong for a step with one task
/// on each node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum StepGpus {
    Inherited,
    OnEach(u32),
    /// Slurm refuses a count for each node that is above the fewest on any node of the job, and
    /// shares a total out as it likes. So a node that has more gets a step to itself.
    Alone {
        host: Position,
        gpus: u32,
    },
}

impl StepGpus {
    fn for_host(agent: &Agent, name: &str, host: Position) -> Self {
        let Some(&gpus) = agent.slurm_gpus.get(name) else { return Self::Inherited };
        let has_fewest = agent.slurm_gpus.values().all(|&other| other >= gpus);
        if has_fewest { Self::OnEach(gpus) } else { Self::Alone { host, gpus } }
    }

    fn srun_option(self) -> Option<String> {
        match self {
            Self::Inherited => None,
            Self::OnEach(0) => Some("--gres=none".into()),
            Self::OnEach(gpus) => Some(format!("--gres=gpu:{gpus}")),
            Self::Alone { gpus, .. } => Some(format!("--gpus={gpus}")),
        }
    }
}

/// One host's share of a step.
struct Task {
    host: String,
    assignment: Assignment,
    /// Closed when the host's launch has no more use for the task.
    events: mpsc::UnboundedSender<TaskEvent>,
}

enum TaskEvent {
    Line(String),
    End(io::Result<ExitStatus>),
}

impl Task {
    /// Passes on a line that the task has printed. A marked one has its exit code.
    fn hear(&self, line: &str) {
        let exit_code = line.strip_prefix(EXIT_MARK).and_then(|code| code.parse().ok());
        let event = match exit_code {
            Some(code) => TaskEvent::End(Ok(ExitStatus::Code(code))),
            None => TaskEvent::Line(line.to_owned()),
        };
        let _ = self.events.send(event);
    }
}

impl Steps {
    /// As [`process::run`], for one task of a step. The step ends when none is wanted any more.
    pub async fn join(
        self: &Rc<Self>,
        context: &Rc<LaunchContext>,
        purpose: Purpose,
        host: &HostSpec,
        assignment: &Assignment,
        mut hear: impl FnMut(&str),
        stop: impl Future,
    ) -> io::Result<ExitStatus> {
        let (events, mut heard) = mpsc::unbounded_channel();
        let gpus = StepGpus::for_host(&context.agent, &host.name, assignment.id.position);
        let task = Task { host: host.name.clone(), assignment: assignment.clone(), events };
        self.add_to_batch(context, StepKind { purpose, gpus }, task);

        let listened = async {
            loop {
                match heard.recv().await {
                    Some(TaskEvent::Line(line)) => hear(&line),
                    Some(TaskEvent::End(status)) => return status,
                    None => return Ok(AGENT_FAILED),
                }
            }
        };
        tokio::select! {
            status = listened => status,
            _ = stop => Ok(AGENT_FAILED),
        }
    }

    pub async fn all_ended(&self) {
        join_all(self.running.take()).await;
    }

    fn add_to_batch(self: &Rc<Self>, context: &Rc<LaunchContext>, kind: StepKind, task: Task) {
        let mut batches = self.batches.borrow_mut();
        if !batches.contains_key(&kind) {
            let mut running = self.running.borrow_mut();
            running.retain(|step| !step.is_finished());
            running.push(actix::spawn(self.clone().run_batch(context.clone(), kind)));
        }
        batches.entry(kind).or_default().push(task);
    }

    async fn run_batch(self: Rc<Self>, context: Rc<LaunchContext>, kind: StepKind) {
        let tasks = self.await_whole_batch(kind).await;
        let status = run_step(&context, kind, &tasks).await.map_err(|error| os::describe(&error));
        for task in tasks {
            let _ = task.events.send(TaskEvent::End(status.clone().map_err(io::Error::other)));
        }
    }

    async fn await_whole_batch(&self, kind: StepKind) -> Vec<Task> {
        let size = || self.batches.borrow()[&kind].len();
        loop {
            let size_before = size();
            tokio::time::sleep(BATCH_WINDOW).await;
            if size() == size_before {
                return self.batches.borrow_mut().remove(&kind).unwrap_or_default();
            }
        }
    }
}

async fn run_step(
    context: &LaunchContext,
    kind: StepKind,
    tasks: &[Task],
) -> io::Result<ExitStatus> {
    let (script, input) = match kind.purpose {
        Purpose::Start => (start_script(&context.agent), shared_welcome(context, tasks)?),
        Purpose::Copy => {
            let agents = tasks.iter().map(|task| task.assignment.id.into());
            let (line, input) = context.copying(agents.collect())?;
            (with_exit_mark(&line), input)
        }
    };
    let srun = srun_command(&context.agent, kind.gpus, tasks, &script);
    let hear = |line: &str| route_line(tasks, line);
    let unwanted = async {
        join_all(tasks.iter().map(|task| task.events.closed())).await;
        // Left to end by itself, the step is recorded as completed.
        tokio::time::sleep(process::END_GRACE).await;
    };
    process::run(&context.spawner, srun, || Ok(input), hear, unwanted).await
}

fn shared_welcome(context: &LaunchContext, tasks: &[Task]) -> io::Result<AgentInput> {
    let common = Assignment { ancestors: Vec::new(), ..tasks[0].assignment.clone() };
    let mut bootstrap = context.bootstrap("", common);
    bootstrap.credentials = Some(context.authority.delegate()?);
    let entries = tasks.iter().map(|task| TaskEntry::new(task.host.clone(), &task.assignment));
    Ok(context.input_for(&Welcome::Shared { bootstrap, entries: entries.collect() }))
}

fn srun_command(agent: &Agent, gpus: StepGpus, tasks: &[Task], script: &OsStr) -> Command {
    let hosts = Vec::from_iter(tasks.iter().map(|task| task.host.as_str()));
    let mut srun = slurm_command(&agent.command[0]);
    srun.args(OPTIONS);
    srun.arg(format!("--ntasks={}", tasks.len()));
    srun.arg(format!("--nodelist={}", hosts.join(",")));
    if let Some(option) = gpus.srun_option() {
        srun.arg(option);
    }
    srun.args(&agent.command[1..]);
    srun.args(["/bin/sh", "-c"]).arg(script);
    srun
}

/// srun labels a task's lines with the task's number. Its own lines concern all tasks.
fn route_line(tasks: &[Task], line: &str) {
    if let Some((label, text)) = line.split_once(':')
        && let Ok(number) = label.trim().parse::<usize>()
    {
        if let Some(task) = tasks.get(number) {
            task.hear(text.trim());
        }
    } else {
        for task in tasks {
            task.hear(line);
        }
    }
}

/// rlaunch takes the shell's place as the step's task, which Slurm's signals would kill. Where that
/// rlaunch is missing or too old, the shell stays, to report how the usual line fails.
fn start_script(agent: &Agent) -> OsString {
    let mut script = OsString::from("if (");
    script.push(agent.line(&[SLURM_TASK_FLAG, "probe"]));
    script.push(") </dev/null >/dev/null 2>&1; then ");
    script.push(agent.line(&[SLURM_TASK_FLAG]));
    script.push("; fi; ");
    script.push(with_exit_mark(&agent.daemon_line()));
    script
}

/// srun reports only one exit code for the whole step, so each task prints its own.
fn with_exit_mark(line: &OsStr) -> OsString {
    let mut script = OsString::from("(");
    script.push(line);
    script.push(format!("); echo {EXIT_MARK}$?"));
    script
}

fn slurm_command(program: &str) -> Command {
    let mut command = Command::new(program);
    let passed_on = std::env::vars_os().filter(|(name, _)| environment::is_among(name, PASSED_ON));
    command.env_clear().envs(environment::as_at_login().chain(passed_on)).env_remove("HOSTNAME");
    command
}

/// A head that is not in the allocation's own processes would otherwise outlive it.
pub(super) async fn end_with_allocation(head: Recipient<Feed<HeadInput>>) {
    for checks in 1.. {
        if has_allocation_ended().await {
            head.do_send(Feed(HeadInput::End(EndCause::AllocationEnded)));
            return;
        }
        tokio::time::sleep(backoff::steady_delay(FIRST_CHECK_DELAY, MAX_CHECK_DELAY, checks)).await;
    }
}

async fn has_allocation_ended() -> bool {
    let job = std::env::var("SLURM_JOB_ID").unwrap_or_default();
    let mut squeue = slurm_command("squeue");
    squeue.arg(format!("--jobs={job}")).args(["--noheader", "--format=%T"]);
    squeue.stdin(Stdio::null()).kill_on_drop(true);

    let Ok(output) = squeue.output().await else { return false };
    if output.status.success() {
        return !LIVE_STATES.contains(&output.stdout.trim_ascii());
    }
    // Any other failure may be that of a controller which is restarting.
    String::from_utf8_lossy(&output.stderr).contains("Invalid job id")
}
