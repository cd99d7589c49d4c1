//! Which files go with a path that is named to be preloaded.
//!
//! A directory is sent whole. Only a project is sent as git would have it, without `.git` and what
//! its own `.gitignore` files name: that is `.`, or a directory with a `.git` in it. No ignore file
//! outside the directory has a say.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use rlaunch_core::text::count;

use super::products::Products;
use crate::failure::Failure;

/// The list goes to every host, and into the journal.
const MAX_FILES: usize = 10_000;
const NAMES_SHOWN: usize = 5;

pub(super) struct Source {
    /// Its path on this machine.
    pub path: PathBuf,
    /// The user has named it, so it is followed if it is a link.
    pub is_named: bool,
}

/// A directory that is sent.
struct Directory {
    /// Its path in the job's folder, which is empty for that folder itself.
    name: PathBuf,
    /// Its real path on this machine.
    path: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Whole,
    /// As git would have it.
    Project,
}

pub(super) struct Listing {
    /// By their paths in the job's folder.
    pub sources: BTreeMap<PathBuf, Source>,
    directories: Vec<Directory>,
    products: Products,
}

impl Listing {
    pub fn new(products: Products) -> Self {
        Self { sources: BTreeMap::new(), directories: Vec::new(), products }
    }

    /// The file or directory goes into the job's folder under its own name.
    pub fn add(&mut self, path: &Path) -> Result<(), Failure> {
        let name = Path::new(path.file_name().unwrap_or_default());
        self.insert(name.to_owned(), Source { path: path.to_owned(), is_named: true })?;
        if path.is_dir() {
            let extent = if path.join(".git").exists() { Extent::Project } else { Extent::Whole };
            self.add_entries(path, name, extent)?;
        }
        Ok(())
    }

    /// The directory's contents go into the job's folder itself.
    pub fn add_contents(&mut self, directory: &Path) -> Result<(), Failure> {
        self.add_entries(directory, Path::new(""), Extent::Project)
    }

    /// Whether the job's folder itself stands for the directory with this real path.
    pub fn is_spread(&self, real: &Path) -> bool {
        let mut tops = self.directories.iter().filter(|it| it.name.as_os_str().is_empty());
        tops.any(|top| is_same_file(&top.path, real))
    }

    fn add_entries(&mut self, root: &Path, top: &Path, extent: Extent) -> Result<(), Failure> {
        let is_project = extent == Extent::Project;
        let mut walk = WalkBuilder::new(root);
        walk.standard_filters(false).git_ignore(is_project).require_git(false);
        let real_path = {
            let root = root.to_owned();
            let real_root = root.canonicalize().unwrap_or_else(|_| root.clone());
            move |path: &Path| real_root.join(path.strip_prefix(&root).unwrap_or(path))
        };
        walk.filter_entry({
            let products = self.products.clone();
            let real_path = real_path.clone();
            move |entry| {
                let is_gits = is_project && entry.file_name() == ".git";
                !is_gits && !products.has(&real_path(entry.path()))
            }
        });

        for entry in walk.build() {
            let entry = entry.map_err(|error| Failure::usage(format!("cannot preload {error}")))?;
            let name = top.join(entry.path().strip_prefix(root).unwrap_or(entry.path()));
            let Some(kind) = entry.file_type() else { continue };
            if kind.is_dir() || entry.depth() == 0 {
                self.directories
                    .push(Directory { name: name.clone(), path: real_path(entry.path()) });
            }
            // A socket or a pipe means nothing on another host.
            if entry.depth() > 0 && (kind.is_file() || kind.is_dir() || kind.is_symlink()) {
                self.insert(name, Source { path: entry.into_path(), is_named: false })?;
            }
        }
        Ok(())
    }

    fn insert(&mut self, name: PathBuf, source: Source) -> Result<(), Failure> {
        match self.sources.entry(name) {
            Entry::Vacant(free) => {
                free.insert(source);
            }
            Entry::Occupied(mut first) if is_same_file(&first.get().path, &source.path) => {
                first.get_mut().is_named |= source.is_named;
            }
            Entry::Occupied(first) => {
                return Err(Failure::usage(format!(
                    "cannot preload both {} and {} into one folder; rename one",
                    first.get().path.display(),
                    source.path.display()
                )));
            }
        }
        if self.sources.len() > MAX_FILES {
            return Err(Failure::usage(format!(
                "that is over the limit of {MAX_FILES} files to preload; name fewer, or pack them into one"
            )));
        }
        Ok(())
    }

    /// One line about what the directories hold and is not sent. `None` if there is no such thing.
    pub fn describe_omissions(&self) -> Option<String> {
        let mut folders = BTreeSet::new();
        let mut files = BTreeSet::new();
        for directory in &self.directories {
            let Ok(entries) = fs::read_dir(&directory.path) else { continue };
            for entry in entries.flatten() {
                let name = directory.name.join(entry.file_name());
                if self.sources.contains_key(&name) || self.products.has(&entry.path()) {
                    continue;
                }
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.insert(format!("{}/", name.display()));
                } else {
                    files.insert(name.display().to_string());
                }
            }
        }

        let amount = match (folders.len(), files.len()) {
            (0, 0) => return None,
            (0, files) => count(files, "file"),
            (folders, 0) => count(folders, "folder"),
            (folders, files) => {
                format!("{} and {}", count(folders, "folder"), count(files, "file"))
            }
        };
        let mut names: Vec<_> = folders.into_iter().chain(files).collect();
        if names.len() > NAMES_SHOWN {
            names.truncate(NAMES_SHOWN);
            names.push("...".to_owned());
        }
        Some(format!(
            "--preload leaves out {amount} ({}); what .gitignore names is sent only if --preload names it too",
            names.join(", ")
        ))
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    if one == other {
        return true;
    }
    match (fs::canonicalize(one), fs::canonicalize(other)) {
        (Ok(one), Ok(other)) => one == other,
        _ => false,
    }
}
