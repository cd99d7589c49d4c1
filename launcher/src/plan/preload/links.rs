//! What a link in a preloaded directory becomes on the hosts, so that it means there what it does here.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

use rlaunch_wire::needs::FileKind;

use super::listing::Listing;

pub(super) struct Links<'a> {
    listing: &'a Listing,
    /// The path in the job's folder of each file and directory that is sent, by its real path here.
    copies: HashMap<PathBuf, &'a Path>,
}

impl<'a> Links<'a> {
    pub fn new(listing: &'a Listing) -> Self {
        let mut copies = HashMap::new();
        for (name, source) in &listing.sources {
            let is_copied = source.is_named || !source.path.is_symlink();
            if is_copied && let Ok(real) = fs::canonicalize(&source.path) {
                copies.insert(real, name.as_path());
            }
        }
        Self { listing, copies }
    }

    /// [`FileKind::Plain`] if the file that it leads to is sent in its place.
    pub fn kind_of(&self, name: &Path, link: &Path) -> io::Result<FileKind> {
        let written = fs::read_link(link)?;
        let Ok(real) = fs::canonicalize(link) else {
            return Ok(FileKind::Link { target: written.into(), dangles: true });
        };
        let parent = name.parent().unwrap_or(name);
        let target = if self.leads_to_copy(parent, &written, link, &real) {
            written
        } else if let Some(copy) = self.copies.get(&real) {
            let up_to_folder: PathBuf = parent.iter().map(|_| "..").collect();
            up_to_folder.join(copy)
        } else if written.is_absolute() {
            // Such as a venv's Python, or a data set on a shared file system. Each host checks it.
            written
        } else if real.is_file() {
            return Ok(FileKind::Plain);
        } else {
            real
        };
        Ok(FileKind::Link { target: target.into(), dangles: false })
    }

    /// Whether the link, as it is written, leads to the right entry of the job's folder.
    fn leads_to_copy(&self, parent: &Path, written: &Path, link: &Path, real: &Path) -> bool {
        let mut name = parent.to_owned();
        for step in written.components() {
            match step {
                Component::Normal(step) => name.push(step),
                Component::CurDir => {}
                Component::ParentDir => {
                    if !name.pop() {
                        return false;
                    }
                }
                Component::RootDir | Component::Prefix(_) => return false,
            }
        }

        let is_real = |path: &Path| fs::canonicalize(path).is_ok_and(|path| path == real);
        match self.listing.sources.get(&name) {
            Some(source) => source.path != link && is_real(&source.path),
            None => name.as_os_str().is_empty() && self.listing.is_spread(real),
        }
    }
}
