//! What makes a job a task list, and what the options say of each of its tasks.

use rlaunch_os as os;
use rlaunch_wire::cpus::Binding;
use rlaunch_wire::job::{JobKind, JobRequest, Launch, Stdin, TaskMode};
use rlaunch_wire::policy::NEVER;
use rlaunch_wire::tasks::{Resources, TaskNeeds};

use crate::settings::{Options, TaskOptions};

/// What holds for the tasks that no `#RLAUNCH` line is about.
#[derive(Clone, Copy, Debug, Default)]
pub struct TaskDefaults {
    pub needs: TaskNeeds,
    /// The user has not said how tasks are to be bound, so one whose CPUs are counted gets its own.
    pub may_bind: bool,
}

/// Turns a request that was planned as for ranks into a list's. What it has asked for each rank
/// becomes each task's, except in an ensemble, whose tasks have ranks.
pub(super) fn plan(
    options: &Options,
    request: &mut JobRequest,
    has_binding_options: bool,
) -> TaskDefaults {
    let JobRequest { launch, layout, .. } = request;
    launch.stdin = Stdin::None;
    launch.terminal = None;
    if !options.tasks.tasks.is_empty() {
        prepare_shell(&options.tasks, launch);
    }
    let log = options.tasks.task_log.as_ref().and_then(|log| std::path::absolute(log).ok());
    layout.tasks.log = log.map(Into::into);
    let timeout = options.tasks.task_timeout.filter(|&timeout| timeout != NEVER);
    let mut needs = TaskNeeds { timeout, ..TaskNeeds::default() };

    if let Some(ranks) = options.tasks.ranks_per_task {
        launch.kind = JobKind::Tasks(TaskMode::Jobs);
        layout.demands[0].ranks = Some(ranks);
        return TaskDefaults { needs, may_bind: false };
    }

    launch.kind = JobKind::Tasks(TaskMode::Executors);
    needs.size = Resources {
        slots: layout.binding.map_or(1, |binding| binding.cpus_per_rank),
        gpus: launch.needs.gpus_per_rank.take().unwrap_or(0),
        memory_bytes: options.tasks.mem_per_task.unwrap_or(0),
    };
    layout.gpus = None;
    layout.tasks.listed_gpus = os::gpus::listed(&launch.env, &launch.programs[0].env);

    let may_bind = !has_binding_options;
    if may_bind {
        // Only a number of CPUs has implied the binding. Slots may outnumber cores, so it must give way.
        needs.prefers_own_cores = layout.binding.is_some_and(|binding| binding.bind_to.is_some());
        layout.binding = layout.binding.map(|binding| Binding { bind_to: None, ..binding });
    }
    layout.binding = layout.binding.map(|binding| Binding { cpus_per_rank: 1, ..binding });
    TaskDefaults { needs, may_bind }
}

fn prepare_shell(options: &TaskOptions, launch: &mut Launch) {
    let shell = &mut launch.programs[0];
    if options.shell.is_none() && shell.argv.len() == 1 {
        shell.fallbacks = vec!["/bin/bash".into(), "/bin/sh".into()];
    }

    // A bash that is the outermost shell and sees sshd's variables reads ~/.bashrc, even under -c.
    let variable = launch.env.iter().find(|(name, _)| name == "SHLVL");
    let level = variable.and_then(|(_, level)| level.to_str()?.parse::<u32>().ok());
    if level.unwrap_or(0) == 0 {
        shell.env.insert(0, ("SHLVL".into(), "1".into()));
    }
}
