//! The job request, put together from its parts.

use rlaunch_os as os;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::JobRequest;
use rlaunch_wire::layout::Layout;

use super::layout::{self, Placing};
use super::tasks::{self, TaskDefaults};
use super::torch::TorchPlan;
use super::{launch, transcript};
use crate::failure::Failure;
use crate::settings::{JobSettings, Options};

pub struct Plan {
    pub request: JobRequest,
    /// The hosts of a DVM that is made for this job.
    pub hosts: Vec<HostSpec>,
    /// How many of them must be up before the job starts. `None` means all.
    pub min_hosts: Option<u32>,
    /// `None` unless the job is a task list.
    pub task_defaults: Option<TaskDefaults>,
}

impl Plan {
    pub fn new(settings: &JobSettings) -> Result<Self, Failure> {
        let JobSettings { options, config, .. } = settings;

        let torch = TorchPlan::new(options, config)?;
        let Placing { hosts, layout, pinning, has_binding_options } =
            layout::plan(options, config)?;
        let launch = launch::plan(settings, torch.as_ref(), pinning)?;
        let layout = layout::with_gpus(layout, &launch)?;
        let transcript = transcript::plan(options, torch.as_ref())?;
        let min_hosts = config.launch.min_hosts.or(hosts_needed(options, &layout, &hosts));

        let mut request = JobRequest {
            ticket: os::random_seed(),
            launch,
            layout,
            timeout: settings.timeout,
            recovery: config.recovery,
            detached: options.job.detach,
            transcript,
            name: options.job.job_name.clone(),
            commands_file: options.tasks.tasks.first().map(|file| file.into()),
        };
        let is_list = options.tasks.has_list();
        let task_defaults =
            is_list.then(|| tasks::plan(options, &mut request, has_binding_options));
        Ok(Self { request, hosts, min_hosts, task_defaults })
    }
}

/// A task list can start on one host, and any other job with as many down as it has to spare.
fn hosts_needed(options: &Options, layout: &Layout, hosts: &[HostSpec]) -> Option<u32> {
    let listed = hosts.len() as u32;
    let needed = if options.tasks.has_list() {
        1
    } else if let Some(count) = layout.host_count {
        count.min
    } else {
        listed.saturating_sub(layout.spares)
    };
    (needed < listed).then_some(needed)
}
