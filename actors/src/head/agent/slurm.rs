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
use rlaunch_core::head::HeadInput;
use rlaunch_wire::Position;
use rlaunch_wire::bootstrap::{Assignment, Welcome};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::ExitStatus;
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::command::Agent;
use super::context::{LaunchContext, Purpose};
use super::process::{self, AGENT_FAILED};
use crate::daemon::{EXIT_MARK, SLURM_TASK_FLAG, environment};
use crate::driver::Feed;
use crate::os;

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
const ALLOCATION_CHECKS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

#[derive(Default)]
pub(super) struct Steps {
    batches: RefCell<BTreeMap<StepKind, Vec<Task>>>,
    running: RefCell<Vec<JoinHandle<()>>>,
}

/// Only hosts that are alike in this can share a step.
type StepKind = (Purpose, StepGpus);

/// The job's own way of asking, such as by task, is wrong for a step with one task on each node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum StepGpus {
    Inherited,
    OnEach(u32),
    /// Slurm refuses a count for each node that is above the fewest on any node of the job, and
    /// shares a total out as it likes. So a node that has more gets a step to itself.
    Alone(Position, u32),
}

struct Task {
    host: String,
    assignment: Assignment,
    events: mpsc::UnboundedSender<TaskEvent>,
}

enum TaskEvent {
    Line(String),
    End(io::Result<ExitStatus>),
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
        let of_job = &context.agent.slurm_gpus;
        let gpus = match of_job.get(&host.name) {
            None => StepGpus::Inherited,
            Some(&gpus) if of_job.values().all(|&other| other >= gpus) => StepGpus::OnEach(gpus),
            Some(&gpus) => StepGpus::Alone(assignment.id.position, gpus),
        };
        self.enlist(
            context,
            (purpose, gpus),
            Task { host: host.name.clone(), assignment: assignment.clone(), events },
        );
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

    fn enlist(self: &Rc<Self>, context: &Rc<LaunchContext>, kind: StepKind, task: Task) {
        let Self { batches, running } = &**self;
        if !batches.borrow().contains_key(&kind) {
            running.borrow_mut().retain(|step| !step.is_finished());
            running.borrow_mut().push(actix::spawn(batch_and_run(
                self.clone(),
                context.clone(),
                kind,
            )));
        }
        batches.borrow_mut().entry(kind).or_default().push(task);
    }

    pub async fn all_ended(&self) {
        join_all(self.running.take()).await;
    }
}

async fn batch_and_run(steps: Rc<Steps>, context: Rc<LaunchContext>, kind: StepKind) {
    let (batches, mut count) = (&steps.batches, 0);
    while std::mem::replace(&mut count, batches.borrow()[&kind].len()) < count {
        tokio::time::sleep(BATCH_WINDOW).await;
    }
    let tasks = batches.borrow_mut().remove(&kind).unwrap_or_default();
    let status = run_step(&context, kind, &tasks).await.map_err(|error| os::describe(&error));
    for task in tasks {
        let _ = task.events.send(TaskEvent::End(status.clone().map_err(io::Error::other)));
    }
}

async fn run_step(
    context: &LaunchContext,
    (purpose, gpus): StepKind,
    tasks: &[Task],
) -> io::Result<ExitStatus> {
    let (script, input) = match purpose {
        Purpose::Copy => {
            let agents = tasks.iter().map(|task| task.assignment.id.into());
            let (line, input) = context.copying(agents.collect())?;
            (with_exit_mark(&line), input)
        }
        Purpose::Start => {
            let first = Assignment { ancestors: Vec::new(), ..tasks[0].assignment.clone() };
            let mut model = context.bootstrap("", first);
            model.credentials = Some(context.authority.delegate()?);
            let roster = tasks.iter().map(|Task { host, assignment: own, .. }| {
                (host.clone(), own.id, own.respawns, own.predecessor)
            });
            (
                start_script(&context.agent),
                context.input_for(&Welcome::Shared(model, roster.collect())),
            )
        }
    };
    let hosts = Vec::from_iter(tasks.iter().map(|task| &*task.host)).join(",");
    let mut srun = slurm_command(&context.agent.command[0]);
    srun.args(OPTIONS).arg(format!("--ntasks={}", tasks.len())).arg(format!("--nodelist={hosts}"));
    srun.args(match gpus {
        StepGpus::Inherited => None,
        StepGpus::OnEach(0) => Some("--gres=none".into()),
        StepGpus::OnEach(gpus) => Some(format!("--gres=gpu:{gpus}")),
        StepGpus::Alone(_, gpus) => Some(format!("--gpus={gpus}")),
    });
    srun.args(&context.agent.command[1..]).args(["/bin/sh", "-c"]).arg(script);
    let hear = |line: &str| {
        let labelled = line
            .split_once(':')
            .and_then(|(label, rest)| Some((label.trim().parse::<usize>().ok()?, rest.trim())));
        let (listeners, text) = match labelled {
            Some((task, text)) => (tasks.get(task..=task).unwrap_or_default(), text),
            None => (tasks, line),
        };
        let code = text.strip_prefix(EXIT_MARK).and_then(|code| code.parse().ok());
        let events = || {
            code.map_or_else(
                || TaskEvent::Line(text.into()),
                |code| TaskEvent::End(Ok(ExitStatus::Code(code))),
            )
        };
        listeners.iter().for_each(|task| drop(task.events.send(events())));
    };
    let unwanted = async {
        join_all(tasks.iter().map(|task| task.events.closed())).await;
        // Left to end by itself, the step is recorded as completed.
        tokio::time::sleep(process::END_GRACE).await;
    };
    process::run(&context.spawner, srun, || Ok(input), hear, unwanted).await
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
    let job = format!("--jobs={}", std::env::var("SLURM_JOB_ID").unwrap_or_default());
    for checks in 1.. {
        let mut squeue = slurm_command("squeue");
        squeue.args([&job, "--noheader", "--format=%T"]).stdin(Stdio::null()).kill_on_drop(true);
        let has_ended = squeue.output().await.is_ok_and(|output| match output.status.success() {
            true => !matches!(
                output.stdout.trim_ascii(),
                b"RUNNING" | b"SUSPENDED" | b"STOPPED" | b"RESIZING"
            ),
            // Any other failure may be that of a controller which is restarting.
            false => String::from_utf8_lossy(&output.stderr).contains("Invalid job id"),
        });
        if has_ended {
            return head.do_send(Feed(HeadInput::End("its Slurm allocation has ended")));
        }
        let (first, longest) = ALLOCATION_CHECKS;
        tokio::time::sleep(rlaunch_core::backoff::steady_delay(first, longest, checks)).await;
    }
}
