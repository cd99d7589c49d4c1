//! The variables and files that configure other launchers, and `--mca`.

use std::collections::BTreeMap;
use std::ffi::OsString;

use rlaunch_actors::os::find_in_path;

use super::openmpi::mca;
use super::table::{Meaning, Translation, find, is_true};
use super::{hydra, intel, torchrun};
use crate::cli::options::Dialect;
use crate::config::Setting;
use crate::failure::Failure;

/// Takes a translation's words, and says what is wrong with them.
pub type Checker<'a> = &'a mut dyn FnMut(&[OsString]) -> Result<(), Failure>;

#[derive(Debug, Default)]
pub struct Settings {
    /// They go before the command line's own, which therefore win.
    pub words: Vec<OsString>,
    /// From variables and files. rlaunch's own configuration beats these.
    pub inherited: Vec<Setting>,
    /// From the command line, which beats it.
    pub chosen: Vec<Setting>,
    pub mca_keys_in_files: Vec<String>,
    pub warnings: Vec<String>,
}

struct Reader<'a> {
    dialect: Option<Dialect>,
    check: Checker<'a>,
    settings: Settings,
}

/// `options` are the command line's, already in rlaunch's words.
pub fn read(
    dialect: Option<Dialect>,
    options: &[OsString],
    check: Checker,
) -> Result<Settings, Failure> {
    let mut reader = Reader { dialect, check, settings: Settings::default() };
    let reads = |dialects: &[Dialect]| dialect.is_none_or(|dialect| dialects.contains(&dialect));
    let is_mpirun = reads(&[Dialect::Openmpi, Dialect::Openmpi4]);
    let has_torch =
        dialect == Some(Dialect::Torchrun) || options.iter().any(|word| word == "--torch");
    for (key, value, place) in mca::in_files()? {
        let meaning = find(mca::PARAMETERS, &key).filter(|_| is_mpirun);
        reader.take(meaning, &value, format!("{place}: {key}"), false)?;
        reader.settings.mca_keys_in_files.push(key);
    }
    for (name, value) in variables(options) {
        let meaning = match name.split_once("_MCA_") {
            Some(("OMPI", key)) if is_mpirun => find(mca::PARAMETERS, key),
            Some(("PRTE", key)) if reads(&[Dialect::Openmpi]) => find(mca::PARAMETERS, key),
            _ if let Some(option) = name.strip_prefix("PET_").filter(|_| has_torch) => {
                find(torchrun::OPTIONS, &option.to_ascii_lowercase().replace('_', "-"))
            }
            _ => [(Dialect::Hydra, hydra::VARIABLES), (Dialect::Intel, intel::VARIABLES)]
                .into_iter()
                .find_map(|(owner, table)| find(table, &name).filter(|_| reads(&[owner]))),
        };
        reader.take(meaning, &value, name, false)?;
    }
    for (key, value) in pairs(options, &["--mca="]) {
        let meaning = find(mca::PARAMETERS, key);
        reader.take(meaning, value, format!("--mca {key}"), true)?;
        // A script that was written for mpirun is spared the warning, if the key is known to be harmless.
        let is_idle = matches!(meaning, Some(Meaning::Takes(""))) && dialect.is_none();
        if is_idle || (meaning.is_none() && mca::is_for_mpirun(key)) {
            let warning =
                format!("--mca {key} is meant for mpirun's own launcher, and changes nothing here");
            reader.settings.warnings.push(warning);
        }
        if matches!(meaning, None | Some(Meaning::Takes("") | Meaning::Refused(_))) {
            reader.settings.words.push(format!("--genv=OMPI_MCA_{key}={value}").into());
        }
    }
    // In an allocation the other launchers use srun, whatever is set for ssh, unless told which to use.
    let inherited = &mut reader.settings.inherited;
    if std::env::var_os("SLURM_JOB_ID").is_some()
        && !inherited.iter().any(|setting| setting.is_weak)
        && find_in_path("srun".as_ref()).is_some()
    {
        inherited.retain(|setting| !setting.key.starts_with("launch.agent"));
    }
    Ok(reader.settings)
}

/// For the commands that start hosts and run no job.
pub fn inherited_config() -> Result<Vec<Setting>, Failure> {
    Ok(read(None, &[], &mut |_| Ok(()))?.inherited)
}

/// Intel's mpiexec also heeds those of its variables that it is told to set for the ranks.
fn variables(options: &[OsString]) -> BTreeMap<String, String> {
    let own = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let for_ranks =
        pairs(options, &["--genv=", "--env="]).filter(|(name, _)| name.starts_with("I_MPI_"));
    own.chain(for_ranks.map(|(name, value)| (name.into(), value.into()))).collect()
}

fn pairs<'a>(options: &'a [OsString], starts: &[&str]) -> impl Iterator<Item = (&'a str, &'a str)> {
    let pair =
        |word: &'a str| starts.iter().find_map(|start| word.strip_prefix(start)?.split_once('='));
    options.iter().filter_map(move |word| pair(word.to_str()?))
}

impl Reader<'_> {
    fn take(
        &mut self,
        meaning: Option<Meaning>,
        value: &str,
        source: String,
        is_chosen: bool,
    ) -> Result<(), Failure> {
        let Some(meaning) = meaning.filter(|_| !value.is_empty()) else { return Ok(()) };
        if matches!(meaning, Meaning::Flag(_) | Meaning::Refused(_)) && !is_true(value) {
            self.unset(meaning);
            return Ok(());
        }
        let translation = Translation::of(meaning, value.as_ref()).and_then(|translation| {
            (self.check)(&translation.words).map(|()| translation).map_err(Failure::into_message)
        });
        match translation {
            Ok(Translation { words, config }) => {
                let Settings { inherited, chosen, .. } = &mut self.settings;
                let config =
                    config.into_iter().map(|own| Setting { source: source.clone(), ..own });
                if is_chosen { chosen } else { inherited }.extend(config);
                self.settings.words.extend(words);
            }
            // Under its own name, rlaunch has always run with these set.
            Err(why)
                if self.dialect.is_none()
                    && (!is_chosen || !matches!(meaning, Meaning::Checked(_))) =>
            {
                self.settings.warnings.push(format!("{source} is ignored: {why}"));
            }
            Err(why) => return Err(Failure::usage(format!("{source} is not supported: {why}"))),
        }
        Ok(())
    }

    /// A variable or `--mca` can turn off what a file has turned on.
    fn unset(&mut self, meaning: Meaning) {
        if let Meaning::Flag(words) = meaning {
            self.settings.words.retain(|word| words.split_whitespace().all(|off| word != off));
        }
    }
}
