//! All the options of one job, and what follows from several of them together.

use std::ffi::OsString;
use std::path::Path;

use super::table::*;
use crate::settings::values::Dialect;
use crate::verbosity::Verbosity;

#[derive(Debug)]
pub struct Options {
    /// `None` under rlaunch's own name.
    pub dialect: Option<Dialect>,
    pub programs: Vec<ProgramLine>,
    pub general: GeneralOptions,
    pub hostfile: HostfileOptions,
    pub placement: PlacementOptions,
    pub preparation: PreparationOptions,
    pub pins: PinOptions,
    pub streams: StreamOptions,
    pub job: JobOptions,
    pub faults: FaultOptions,
    pub tasks: TaskOptions,
    pub torch: TorchOptions,
    pub debugging: DebuggingOptions,
    pub config: ConfigOptions,
}

/// One program's part of the command line.
#[derive(Debug)]
pub struct ProgramLine {
    pub options: ProgramOptions,
    pub argv: Vec<OsString>,
}

impl Options {
    /// `settings` go from the weakest to the strongest.
    pub fn new(
        dialect: Option<Dialect>,
        programs: Vec<ProgramLine>,
        settings: &[&Setting],
    ) -> Self {
        let all = || settings.iter().copied();
        Self {
            dialect,
            programs,
            general: Group::collect(all()),
            hostfile: Group::collect(all()),
            placement: Group::collect(all()),
            preparation: Group::collect(all()),
            pins: Group::collect(all()),
            streams: Group::collect(all()),
            job: Group::collect(all()),
            faults: Group::collect(all()),
            tasks: Group::collect(all()),
            torch: Group::collect(all()),
            debugging: Group::collect(all()),
            config: Group::collect(all()),
        }
    }

    pub fn verbosity(&self) -> Verbosity {
        Verbosity {
            verbose: self.general.verbose,
            quiet: self.general.quiet,
            expect_failures: self.general.expects_failures,
        }
    }

    pub fn of_each_program(&self) -> impl DoubleEndedIterator<Item = &ProgramOptions> + Clone {
        self.programs.iter().map(|program| &program.options)
    }

    /// The working directory that the user has chosen for a program, if any.
    pub fn wdir_of<'a>(&'a self, program: &'a ProgramOptions) -> Option<&'a Path> {
        program.wdir.as_deref().or(self.job.default_wdir.as_deref())
    }

    pub fn forwards_environment(&self) -> bool {
        !self.job.no_forward_env && !self.of_each_program().all(|program| program.envnone)
    }

    pub fn may_oversubscribe(&self) -> bool {
        let mapping = self.placement.map_by.as_ref();
        self.placement.oversubscribe || mapping.is_some_and(|it| it.oversubscribe == Some(true))
    }

    /// Whether no rank may run on this machine.
    pub fn is_nolocal(&self) -> bool {
        self.placement.nolocal || self.placement.map_by.as_ref().is_some_and(|it| it.nolocal)
    }

    pub fn has_host_list(&self) -> bool {
        self.of_each_program().any(|program| !program.host.is_empty())
    }

    /// Whether the user has said which hosts to use, in any way.
    pub fn names_hosts(&self) -> bool {
        self.has_host_list()
            || self.hostfile.hostfile.is_some()
            || self.hostfile.hydra_hostfile.is_some()
            || self.job.dvm.is_some()
    }

    /// Whether this command starts only this machine's ranks of a PyTorch job.
    pub fn is_one_torch_node(&self) -> bool {
        let is_as_torchrun = self.dialect == Some(Dialect::Torchrun) && !self.names_hosts();
        self.torch.standalone || self.torch.node_rank.is_some() || is_as_torchrun
    }

    /// Whether each attempt may take another number of hosts.
    pub fn is_elastic(&self) -> bool {
        let has_range = self.placement.nnodes.is_some_and(|count| count.min < count.max);
        has_range && !self.is_one_torch_node()
    }
}
