//! What ranks have written among the preloaded files, and whether it may go with them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use rlaunch_wire::needs::{FileKind, Preload};

pub fn matches(directory: &Path, pattern: &str) -> Vec<PathBuf> {
    let base = glob::Pattern::escape(&directory.to_string_lossy());
    let paths = glob::glob(&format!("{base}/{pattern}")).into_iter().flatten();
    paths.map(|path| path.unwrap_or_else(|error| error.path().into())).collect()
}

/// At the job's end. Returns a warning. If the job fetches, nobody else removes the folder.
pub(super) fn settle(
    folder: &Path,
    preload: &Preload,
    patterns: &[String],
    is_fetched: bool,
) -> Option<String> {
    let results = find(folder, preload);
    if patterns.is_empty() {
        return results.first().map(|result| explain_loss(result));
    }
    let why = match is_fetched {
        true => suspect_typo(folder, patterns, &results),
        false => Some("the fetch has not finished".into()),
    };
    if why.is_none() {
        let _ = fs::remove_dir_all(folder);
    }
    Some(format!("{} is kept, since {}", folder.display(), why?))
}

/// Ranks that start in the folder may take it for a place to keep their results.
fn find(folder: &Path, preload: &Preload) -> BTreeSet<PathBuf> {
    let known = BTreeSet::from_iter(preload.files.iter().map(|file| Path::new(&file.name)));
    let directories = preload.files.iter().filter(|file| file.kind == FileKind::Directory);
    let directories = directories.map(|it| Path::new(&it.name)).chain([Path::new("")]);
    let paths = directories.flat_map(|directory| {
        let entries = fs::read_dir(folder.join(directory)).into_iter().flatten().flatten();
        entries.map(|entry| directory.join(entry.file_name()))
    });
    paths.filter(|path| !known.contains(&**path) && !path.ends_with("__pycache__")).collect()
}

/// A pattern that brings back no result may have been meant for one that no other brings back.
fn suspect_typo(folder: &Path, patterns: &[String], results: &BTreeSet<PathBuf>) -> Option<String> {
    let (mut missed, mut barren) = (BTreeSet::from_iter(results), None);
    for pattern in patterns {
        let found = matches(folder, pattern);
        let found = BTreeSet::from_iter(found.iter().flat_map(|it| it.strip_prefix(folder)));
        let around = BTreeSet::from_iter(found.iter().flat_map(|path| path.ancestors()));
        let is_met = |result: &Path| {
            around.contains(result) || result.ancestors().any(|outer| found.contains(outer))
        };
        missed.retain(|result| !is_met(result));
        if !results.iter().any(|result| is_met(result)) {
            barren.get_or_insert(pattern);
        }
    }
    Some(format!(
        "--fetch {} matches nothing new there, not even {}",
        barren?,
        missed.first()?.display()
    ))
}

fn explain_loss(result: &Path) -> String {
    format!(
        "{} was removed with the job's preloaded files\n\
         to keep what ranks write, use --fetch, or give --wdir and find the files in $RLAUNCH_PRELOAD_DIR",
        result.display()
    )
}
