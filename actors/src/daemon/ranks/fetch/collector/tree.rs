//! Which paths below a directory the patterns name, told one name at a time.
//!
//! It selects what `selection` does. But a list must also judge a single new name, and must walk a
//! million files without holding them.

use std::ffi::OsStr;
use std::fs::{self, FileType};
use std::io;
use std::path::{Path, PathBuf};

use rlaunch_wire::results::{INCOMING_DIRECTORY, is_bookkeeping};

use super::super::selection::{ANY_DEPTH, NamePattern};

pub(super) struct Tree {
    pub top: PathBuf,
    patterns: Vec<Vec<Component>>,
}

enum Component {
    AnyDepth,
    Name(NamePattern),
}

/// What the patterns ask of one directory's entries.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Reach {
    next: Vec<Position>,
    /// The directory comes whole.
    is_whole: bool,
}

/// A component of a pattern, by their indexes.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Position {
    pattern: u32,
    component: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    File,
    /// It comes back as the file that it leads to, or else as a link.
    Link,
    Directory,
}

/// What a walk meets. Paths are relative to the top.
pub(super) enum Visit<'a> {
    /// This directory is about to be listed. Its files follow, before any other is entered.
    Enters {
        path: &'a Path,
        reach: &'a Reach,
    },
    /// Something that is to be fetched.
    Match {
        path: &'a Path,
        kind: Kind,
    },
    /// The pattern with this index has matched.
    Pattern(u32),
    /// A link that a pattern will lead through, should a directory be made where it points.
    DanglingLink,
    Error {
        path: &'a Path,
        error: io::Error,
    },
}

/// What the patterns make of one name.
struct Step {
    /// The patterns that end in it.
    named_by: Vec<u32>,
    /// If it is a directory.
    below: Reach,
    /// If it is a link to one. Only a pattern's own names lead through that, so no walk goes in circles.
    through_link: Reach,
}

impl Reach {
    fn is_empty(&self) -> bool {
        self.next.is_empty() && !self.is_whole
    }
}

impl Tree {
    pub fn new(top: PathBuf, patterns: &[String]) -> Self {
        let mut parsed = Vec::new();
        for pattern in patterns {
            let mut components = Vec::new();
            let mut names = pattern.split('/').peekable();
            while let Some(name) = names.next() {
                components.push(match name {
                    ANY_DEPTH if names.peek().is_some() => Component::AnyDepth,
                    // Since a directory comes whole, a final `**` is a `*`.
                    ANY_DEPTH => Component::Name(NamePattern::new("*")),
                    name => Component::Name(NamePattern::new(name)),
                });
            }
            parsed.push(components);
        }
        Self { top, patterns: parsed }
    }

    pub fn walk(&self, visit: &mut dyn FnMut(Visit)) {
        let mut reach = Reach::default();
        for pattern in 0..self.patterns.len() as u32 {
            self.advance(&mut reach, Position { pattern, component: 0 });
        }
        self.walk_from(vec![(PathBuf::new(), reach)], visit);
    }

    /// Visits one entry of a directory that has this reach, and all below it.
    pub fn walk_entry(&self, path: &Path, reach: &Reach, visit: &mut dyn FnMut(Visit)) {
        if let Ok(metadata) = self.top.join(path).symlink_metadata() {
            let below = self.visit_entry(path, reach, metadata.file_type(), visit);
            self.walk_from(Vec::from_iter(below), visit);
        }
    }

    /// Whether a file of this name would be fetched.
    pub fn wants_file(&self, reach: &Reach, name: &OsStr) -> bool {
        !is_bookkeeping(name) && (reach.is_whole || !self.step(reach, name).named_by.is_empty())
    }

    /// Whether this is where a list's front end stores the files of some host, or is inside that.
    pub fn is_fetched_copy(&self, path: &Path) -> bool {
        let mut below_top = path.ancestors().filter(|path| path.file_name().is_some());
        below_top.any(|path| self.top.join(path).join(INCOMING_DIRECTORY).is_dir())
    }

    fn walk_from(&self, mut pending: Vec<(PathBuf, Reach)>, visit: &mut dyn FnMut(Visit)) {
        while let Some((path, reach)) = pending.pop() {
            visit(Visit::Enters { path: &path, reach: &reach });
            if let Err(error) = self.list(&path, &reach, &mut pending, visit) {
                visit(Visit::Error { path: &path, error });
            }
        }
    }

    fn list(
        &self,
        directory: &Path,
        reach: &Reach,
        pending: &mut Vec<(PathBuf, Reach)>,
        visit: &mut dyn FnMut(Visit),
    ) -> io::Result<()> {
        for entry in fs::read_dir(self.top.join(directory))? {
            let entry = entry?;
            let path = directory.join(entry.file_name());
            match entry.file_type() {
                Ok(file_type) => pending.extend(self.visit_entry(&path, reach, file_type, visit)),
                Err(error) => visit(Visit::Error { path: &path, error }),
            }
        }
        Ok(())
    }

    /// Returns the entry with its own reach, if it is to be entered.
    fn visit_entry(
        &self,
        path: &Path,
        reach: &Reach,
        file_type: FileType,
        visit: &mut dyn FnMut(Visit),
    ) -> Option<(PathBuf, Reach)> {
        let name = path.file_name().filter(|name| !is_bookkeeping(name))?;
        let Step { named_by, below, through_link } = self.step(reach, name);
        if below.is_empty() {
            return None;
        }
        let is_wanted = reach.is_whole || !named_by.is_empty();
        let full_path = self.top.join(path);

        let mut inner = None;
        if file_type.is_dir() {
            inner = Some(below);
        } else if file_type.is_symlink() && !through_link.is_empty() {
            if full_path.is_dir() {
                inner = Some(Reach { is_whole: is_wanted, ..through_link });
            } else if !full_path.exists() {
                visit(Visit::DanglingLink);
            }
        }
        let kind = match inner {
            Some(_) if full_path.join(INCOMING_DIRECTORY).is_dir() => return None,
            Some(_) => Kind::Directory,
            None if file_type.is_symlink() => Kind::Link,
            None if file_type.is_file() => Kind::File,
            None => return None,
        };
        if is_wanted {
            visit(Visit::Match { path, kind });
        }
        // A link that leads nowhere is not the result that was asked for.
        if kind != Kind::Link || full_path.is_file() {
            for pattern in named_by {
                visit(Visit::Pattern(pattern));
            }
        }
        Some((path.to_owned(), inner?))
    }

    fn step(&self, reach: &Reach, name: &OsStr) -> Step {
        let mut step =
            Step { named_by: Vec::new(), below: Reach::default(), through_link: Reach::default() };
        for &position in &reach.next {
            let components = &self.patterns[position.pattern as usize];
            let following = Position { component: position.component + 1, ..position };
            match &components[position.component as usize] {
                Component::AnyDepth => self.advance(&mut step.below, position),
                Component::Name(pattern) if !pattern.matches(name) => {}
                Component::Name(_) if following.component as usize == components.len() => {
                    step.named_by.push(position.pattern);
                }
                Component::Name(_) => {
                    self.advance(&mut step.below, following);
                    self.advance(&mut step.through_link, following);
                }
            }
        }
        step.through_link.is_whole = !step.named_by.is_empty();
        step.below.is_whole = step.through_link.is_whole || reach.is_whole;
        step
    }

    fn advance(&self, reach: &mut Reach, position: Position) {
        if reach.next.contains(&position) {
            return;
        }
        reach.next.push(position);
        // It also stands for no directory at all.
        let component = &self.patterns[position.pattern as usize][position.component as usize];
        if let Component::AnyDepth = component {
            self.advance(reach, Position { component: position.component + 1, ..position });
        }
    }
}
