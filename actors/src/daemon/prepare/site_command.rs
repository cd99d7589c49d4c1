//! How the commands in a site's configuration are run: in the job's environment and directory.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rlaunch_wire::JobId;
use rlaunch_wire::job::JobSpec;

use crate::daemon::environment;
use crate::driver::off_thread;

pub(super) struct CommandContext {
    env: BTreeMap<OsString, OsString>,
    directory: PathBuf,
}

impl CommandContext {
    /// `job` is `None` for what outlasts this job.
    pub fn new(host: &str, spec: &JobSpec, job: Option<JobId>) -> Self {
        let program = &spec.launch.programs[0];
        let mut env = environment::of_program(spec, program, &[]);
        env.insert("RLAUNCH_HOST".into(), host.into());
        env.insert("RLAUNCH_DVM_ID".into(), format!("{:016x}", spec.dvm_identity).into());
        if let Some(job) = job {
            env.insert("RLAUNCH_JOB".into(), job.to_string().into());
        }
        Self { env, directory: program.directory.clone().into() }
    }

    /// The command runs in `/` if this host lacks the job's directory.
    pub async fn command(&self, words: &[String]) -> Command {
        let directory = self.directory.clone();
        let is_missing = matches!(off_thread(move || directory.is_dir()).await, Ok(false));
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env_clear().envs(&self.env).process_group(0);
        command.current_dir(if is_missing { Path::new("/") } else { &self.directory });
        command
    }
}
