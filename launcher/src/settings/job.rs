//! From the words of a job's command line to its settings.

use std::path::PathBuf;
use std::time::Duration;

use super::config::Config;
use super::dialect::{self, DialectConfig, Inherited};
use super::given::{Given, settings_of};
use super::options::{Group, Options, ProgramLine, Setting};
use super::precedence::{self, OptionSources};
use super::rules::{conflicts, failure_policy, foreign_lines, refusals, repeats, replacements};
use super::values::Dialect;
use super::words::{CommandLine, ProgramWords};
use crate::failure::Failure;

/// All that the user has said about a job, in whichever words and places. Nothing changes it.
pub struct JobSettings {
    pub options: Options,
    /// With the options that stand for its keys, such as `--grace`.
    pub config: Config,
    pub timeout: Option<Duration>,
    /// The MCA parameters that the user's files set.
    pub mca_keys_in_files: Vec<String>,
}

/// A job whose options are known, and whose configuration files have not been read yet.
pub struct JobLine {
    pub options: Options,
    inherited: Inherited,
    /// What other launchers' options on the command line configure.
    chosen_config: DialectConfig,
    warnings: Vec<String>,
}

impl JobLine {
    pub(super) fn new(dialect: Option<Dialect>, line: CommandLine) -> Result<Self, Failure> {
        let typed = line.given();
        let mut warnings = Vec::new();
        if dialect.is_none() {
            warnings = foreign_lines::check(&line, &typed)?;
        }
        refusals::check(&with_dialect(&typed, dialect))?;
        repeats::check_job(&typed)?;

        let mut inherited = dialect::inherit(dialect, &typed)?;
        warnings.append(&mut inherited.warnings);
        warnings.extend(refusals::drop_inherited(&typed, &mut inherited.given));

        let sources = OptionSources {
            dialect_defaults: &dialect::defaults(dialect),
            inherited: &inherited.given,
            command_line: &typed,
        };
        let settings = sources.in_order();
        conflicts::check(&settings)?;

        let programs = line.programs.into_iter().map(program_line).collect();
        let options = Options::new(dialect, programs, &settings);
        replacements::check(&typed, &options.tasks)?;

        let mut chosen_config = std::mem::take(&mut inherited.mca_config);
        chosen_config.append(line.config);
        Ok(Self { options, inherited, chosen_config, warnings })
    }

    /// Whether a file of hosts or of configuration can be read only once, as `<(...)` can.
    pub fn names_a_pipe(&self) -> bool {
        let Options { config, hostfile, .. } = &self.options;
        let mut files: Vec<&PathBuf> = config.files.iter().collect();
        files.extend(hostfile.hostfile.iter().chain(&hostfile.hydra_hostfile));
        files.iter().any(|path| !path.is_file())
    }

    /// Reads the configuration, and warns of what has no effect.
    pub fn into_settings(self) -> Result<JobSettings, Failure> {
        let Self { options, inherited, chosen_config, warnings } = self;
        for warning in &warnings {
            log::warn!("{warning}");
        }

        let config = precedence::config_of_job(&options, &inherited.config, &chosen_config)?;
        failure_policy::check(&options, config.recovery.on_failure)?;
        let timeout = precedence::timeout(&options)?;
        Ok(JobSettings { options, config, timeout, mca_keys_in_files: inherited.mca_keys_in_files })
    }
}

/// A mode may refuse a whole dialect, as it does any option.
fn with_dialect(typed: &[Given], dialect: Option<Dialect>) -> Vec<Given> {
    let mut all = typed.to_vec();
    if let Some(dialect) = dialect {
        let setting = Setting::As(dialect);
        all.push(Given { setting, spelling: "--as".into(), text: dialect.name(), program: 0 });
    }
    all
}

fn program_line(words: ProgramWords) -> ProgramLine {
    ProgramLine { options: Group::collect(settings_of(&words.given)), argv: words.argv }
}
