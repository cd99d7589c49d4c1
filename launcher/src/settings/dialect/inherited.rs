//! The variables and files that configure other launchers, and `--mca`.

use std::collections::BTreeMap;

use rlaunch_os::find_in_path;

use super::openmpi::{mca, mca_files};
use super::table::{DialectConfig, Meaning, Rejection, Translation, find};
use super::{hydra, intel, torchrun};
use crate::failure::Failure;
use crate::settings::config::Key;
use crate::settings::given::{Given, settings_of};
use crate::settings::options::{Group, JobOptions, Opt, Setting};
use crate::settings::values::{Dialect, McaParameter, Variable, is_true};

#[derive(Debug, Default)]
pub struct Inherited {
    /// From the files, then the variables, then `--mca`.
    pub given: Vec<Given>,
    /// From the files and the variables.
    pub config: DialectConfig,
    /// From `--mca`, which is on the command line and as strong as the rest of that.
    pub mca_config: DialectConfig,
    pub mca_keys_in_files: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    FileOrVariable,
    CommandLine,
}

struct Reader {
    dialect: Option<Dialect>,
    /// Whether torchrun's variables count.
    has_torch: bool,
    inherited: Inherited,
}

/// Reads what the dialect's launcher would. Without a dialect, that is what any of them would.
pub fn inherit(dialect: Option<Dialect>, line: &[Given]) -> Result<Inherited, Failure> {
    let has_torch = dialect == Some(Dialect::Torchrun)
        || line.iter().any(|given| given.is_among(&[Opt::Torch]));
    let mut reader = Reader { dialect, has_torch, inherited: Inherited::default() };

    reader.read_mca_files()?;
    for (name, value) in variables(line) {
        if let Some(meaning) = reader.meaning_of_variable(&name) {
            reader.take(meaning, &value, &name, Origin::FileOrVariable)?;
        }
    }
    for parameter in JobOptions::collect(settings_of(line)).mca {
        reader.take_mca_option(&parameter)?;
    }

    let mut inherited = reader.inherited;
    forget_agent_under_slurm(&mut inherited.config);
    Ok(inherited)
}

/// The caller's variables. Intel's mpiexec also heeds those of its own that it is told to set for
/// the ranks.
fn variables(line: &[Given]) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    for (name, value) in std::env::vars_os() {
        if let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) {
            variables.insert(name, value);
        }
    }
    for setting in settings_of(line) {
        if let Setting::Genv(variable) | Setting::Env(variable) = setting
            && let Some((name, value)) = variable.as_text()
            && name.starts_with("I_MPI_")
        {
            variables.insert(name.to_owned(), value.to_owned());
        }
    }
    variables
}

/// In an allocation the other launchers use srun, whatever is set for ssh, unless they are told
/// which to use.
fn forget_agent_under_slurm(config: &mut DialectConfig) {
    let names_launcher = !config.preferred.is_empty();
    if std::env::var_os("SLURM_JOB_ID").is_some()
        && !names_launcher
        && find_in_path("srun".as_ref()).is_some()
    {
        config.set.retain(|entry| !matches!(entry.key, Key::Agent | Key::AgentArgs));
    }
}

impl Reader {
    fn heeds(&self, dialect: Dialect) -> bool {
        self.dialect.is_none_or(|chosen| chosen == dialect)
    }

    fn heeds_mpirun(&self) -> bool {
        self.heeds(Dialect::Openmpi) || self.heeds(Dialect::Openmpi4)
    }

    fn read_mca_files(&mut self) -> Result<(), Failure> {
        for line in mca_files::read()? {
            let McaParameter { key, value } = line.parameter;
            if self.heeds_mpirun()
                && let Some(meaning) = find(mca::PARAMETERS, &key)
            {
                let source = format!("{}: {key}", line.place);
                self.take(meaning, &value, &source, Origin::FileOrVariable)?;
            }
            self.inherited.mca_keys_in_files.push(key);
        }
        Ok(())
    }

    fn meaning_of_variable(&self, name: &str) -> Option<Meaning> {
        if let Some(key) = name.strip_prefix("OMPI_MCA_")
            && self.heeds_mpirun()
        {
            find(mca::PARAMETERS, key)
        } else if let Some(key) = name.strip_prefix("PRTE_MCA_")
            && self.heeds(Dialect::Openmpi)
        {
            find(mca::PARAMETERS, key)
        } else if let Some(option) = name.strip_prefix("PET_")
            && self.has_torch
        {
            find(torchrun::OPTIONS, &option.to_ascii_lowercase().replace('_', "-"))
        } else if name.starts_with("I_MPI_") && self.heeds(Dialect::Intel) {
            find(intel::VARIABLES, name)
        } else if self.heeds(Dialect::Hydra) {
            find(hydra::VARIABLES, name)
        } else {
            None
        }
    }

    fn take_mca_option(&mut self, parameter: &McaParameter) -> Result<(), Failure> {
        let McaParameter { key, value } = parameter;
        let source = format!("--mca {key}");
        let meaning = find(mca::PARAMETERS, key);
        if let Some(meaning) = meaning {
            self.take(meaning, value, &source, Origin::CommandLine)?;
        }

        let changes_nothing = match meaning {
            // A script that was written for mpirun is spared the warning for a harmless key.
            Some(Meaning::IdleValue) => self.dialect.is_none(),
            Some(_) => false,
            None => mca::is_for_mpirun(key),
        };
        if changes_nothing {
            let warning =
                format!("{source} is meant for mpirun's own launcher, and changes nothing here");
            self.inherited.warnings.push(warning);
        }

        // A parameter that rlaunch has no use for may still mean something to the library.
        if matches!(meaning, None | Some(Meaning::IdleValue | Meaning::Refused(_))) {
            let variable = Variable::new(format!("OMPI_MCA_{key}"), value);
            self.add(Setting::Genv(variable), value, &source);
        }
        Ok(())
    }

    fn take(
        &mut self,
        meaning: Meaning,
        value: &str,
        source: &str,
        origin: Origin,
    ) -> Result<(), Failure> {
        if value.is_empty() {
            return Ok(());
        }
        let translation = Translation::of(meaning, value.as_ref(), source);

        // A variable or `--mca` can turn off what a file has turned on.
        if !meaning.takes_value() && !is_true(value) {
            if let Ok(Translation { settings, .. }) = translation {
                self.inherited.given.retain(|given| !settings.contains(&given.setting));
            }
            return Ok(());
        }

        let translation = match translation {
            Ok(translation) => translation,
            Err(rejection) => return self.reject(rejection, meaning, source, origin),
        };
        for setting in translation.settings {
            self.add(setting, value, source);
        }
        match origin {
            Origin::FileOrVariable => self.inherited.config.append(translation.config),
            Origin::CommandLine => self.inherited.mca_config.append(translation.config),
        }
        Ok(())
    }

    fn add(&mut self, setting: Setting, text: &str, source: &str) {
        let given =
            Given { setting, spelling: source.to_owned(), text: text.to_owned(), program: 0 };
        self.inherited.given.push(given);
    }

    /// Under rlaunch's own name, a setting that was left for another launcher bars no job. The
    /// exception is an `--mca` that rlaunch knows, with a value that it cannot honour.
    fn reject(
        &mut self,
        rejection: Rejection,
        meaning: Meaning,
        source: &str,
        origin: Origin,
    ) -> Result<(), Failure> {
        let is_exception = origin == Origin::CommandLine
            && matches!(meaning, Meaning::Checks(_))
            && matches!(rejection, Rejection::Unsupported(_));
        let (Rejection::BadValue(reason) | Rejection::Unsupported(reason)) = rejection;
        if self.dialect.is_some() || is_exception {
            return Err(Failure::usage(format!("{source} is not supported: {reason}")));
        }
        self.inherited.warnings.push(format!("{source} is ignored: {reason}"));
        Ok(())
    }
}
