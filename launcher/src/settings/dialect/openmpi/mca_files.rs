//! The files that hold MCA parameters.

use std::fs::File;
use std::path::{Path, PathBuf};

use rlaunch_os::find_in_path;

use crate::failure::Failure;
use crate::settings::dialect::table::{Rejection, Translation};
use crate::settings::options::Setting;
use crate::settings::values::{McaParameter, Variable};
use crate::text_file::{check_decoded, read_text};

const MAX_FILE_BYTES: u64 = 1 << 20;

pub struct Line {
    pub parameter: McaParameter,
    /// `PATH:LINE`.
    pub place: String,
}

/// The parameters in the installation's files and then in the user's. The later wins.
pub fn read() -> Result<Vec<Line>, Failure> {
    let mut found = Vec::new();
    for path in standard_files() {
        // Open MPI too passes over a file that it cannot open.
        if !path.is_file() || File::open(&path).is_err() {
            continue;
        }
        for (number, line) in lines(&read_text(&path, MAX_FILE_BYTES)?) {
            let place = || format!("{}:{number}", path.display());
            check_decoded(line)
                .map_err(|problem| Failure::usage(format!("{}: {problem}", place())))?;
            if let Some(parameter) = assignment(line) {
                found.push(Line { parameter, place: place() });
            }
        }
    }
    Ok(found)
}

fn standard_files() -> Vec<PathBuf> {
    if let Some(list) = path_variable("OMPI_MCA_mca_base_param_files") {
        // In that list the first wins.
        return list.to_string_lossy().rsplit([',', ':']).map(PathBuf::from).collect();
    }

    let mut files = Vec::new();
    if let Some(directory) = system_directory() {
        files.push(directory.join("prte-mca-params.conf"));
        files.push(directory.join("openmpi-mca-params.conf"));
    }
    if let Some(home) = path_variable("HOME") {
        files.push(home.join(".prte/mca-params.conf"));
        files.push(home.join(".openmpi/mca-params.conf"));
    }
    files
}

fn system_directory() -> Option<PathBuf> {
    let prefix = path_variable("OPAL_PREFIX").or_else(|| {
        let ompi_info = find_in_path("ompi_info".as_ref())?.canonicalize().ok()?;
        let bin = ompi_info.parent()?;
        bin.parent().map(Path::to_owned)
    })?;
    Some(if prefix == Path::new("/usr") { "/etc/openmpi".into() } else { prefix.join("etc") })
}

fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The files of `--tune`, whose lines are `KEY = VALUE`, or options such as `--mca KEY VALUE`.
pub fn tune(paths: &str, out: &mut Translation) -> Result<(), Rejection> {
    for path in paths.split([',', ':']) {
        let text = read_text(path.as_ref(), MAX_FILE_BYTES)
            .map_err(|failure| Rejection::Unsupported(failure.into_message()))?;
        for (number, line) in lines(&text) {
            tune_line(line, out)
                .map_err(|problem| Rejection::Unsupported(format!("{path}:{number}: {problem}")))?;
        }
    }
    Ok(())
}

fn tune_line(line: &str, out: &mut Translation) -> Result<(), &'static str> {
    const EXPECTED: &str = "expected --mca KEY VALUE or -x NAME";
    check_decoded(line)?;
    if !line.starts_with('-') {
        if let Some(parameter) = assignment(line) {
            out.set(Setting::Mca(parameter));
        }
        return Ok(());
    }

    let mut words = shlex::split(line).unwrap_or_default().into_iter();
    while let Some(option) = words.next() {
        let mut value = || words.next().ok_or(EXPECTED);
        match &*option {
            "-mca" | "--mca" => {
                out.set(Setting::Mca(McaParameter { key: value()?, value: value()? }))
            }
            "-x" | "--x" => out.set(Setting::Genv(Variable::parse(value()?.as_ref()))),
            _ => return Err(EXPECTED),
        }
    }
    Ok(())
}

/// Each line with its number, and without its comment.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    (1..).zip(lines)
}

fn assignment(line: &str) -> Option<McaParameter> {
    if line.starts_with('-') {
        return None;
    }
    let (key, value) = line.split_once('=')?;
    Some(McaParameter::new(key.trim(), value.trim().trim_matches('"')))
}
