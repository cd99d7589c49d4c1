//! The host's topology as hwloc's XML, which is found once for all the ranks that ever ask.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use actix::Addr;
use rlaunch_os as os;
use tokio::sync::OnceCell;

use crate::daemon::processes::{Processes, helper};
use crate::pmix::TOPOLOGY_FLAG;

/// A host with many GPUs takes a second or two.
const DISCOVERY_WAIT: Duration = Duration::from_secs(10);

pub(in crate::daemon) struct TopologyFile {
    processes: Addr<Processes>,
    file: OnceCell<Option<File>>,
}

impl TopologyFile {
    pub fn new(processes: Addr<Processes>) -> Self {
        Self { processes, file: OnceCell::new() }
    }

    /// `None` on a host without libhwloc, where each rank looks for itself.
    pub async fn path(&self) -> Option<String> {
        let file = self.file.get_or_init(|| self.discover()).await;
        file.as_ref().map(os::path_to_descriptor)
    }

    async fn discover(&self) -> Option<File> {
        let mut command = Command::new(os::OWN_BINARY);
        command.arg0("rlaunch").arg(TOPOLOGY_FLAG).process_group(0);
        let result = helper::run(command, DISCOVERY_WAIT, &self.processes).await;
        if result.failure.is_some() {
            return None;
        }
        let mut file = os::memory_file(c"topology").ok()?;
        file.write_all(&result.stdout).ok()?;
        Some(file)
    }
}
