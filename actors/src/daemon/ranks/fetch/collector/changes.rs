//! Finds the files that someone has finished with since the last round.
//!
//! inotify tells of each file that is closed after writing, so a round costs what has changed. A
//! walk stands in where it cannot tell: in a new directory until that is watched, after its queue
//! has overflowed, and past the limit on watches. `/proc` then says which files are still open.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::mem;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use nix::sys::statfs::statfs;

use super::super::selection::is_absence;
use super::open_files::{OpenFiles, Writing};
use super::tree::{Kind, Reach, Tree, Visit};

const WATCHED: AddWatchFlags = AddWatchFlags::IN_CLOSE_WRITE
    .union(AddWatchFlags::IN_CREATE)
    .union(AddWatchFlags::IN_MOVE)
    .union(AddWatchFlags::IN_DELETE)
    .union(AddWatchFlags::IN_ATTRIB)
    .union(AddWatchFlags::IN_ONLYDIR);

/// What `statfs` says of file systems that other hosts write to as well: NFS, Lustre, GPFS,
/// BeeGFS, Ceph, CIFS, SMB2, PanFS, WekaFS, AFS, 9P and FUSE.
const NETWORK_FILE_SYSTEMS: [u32; 12] = [
    0x6969, 0x0bd00bd0, 0x47504653, 0x19830326, 0x00c36400, 0xff534d42, 0xfe534d42, 0xaad7aaea,
    0x18031977, 0x5346414f, 0x01021997, 0x65735546,
];

/// What is known of a path since the last round. Of the last three, each outweighs those above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sign {
    Removed,
    /// A directory has been given another name.
    MovedAway,
    /// It is new or has changed, and nobody has closed it.
    Touched,
    /// It was not watched, so somebody may have written to it and closed it.
    Found,
    Closed,
}

pub(super) struct Changes {
    pub tree: Tree,
    watches: Watches,
    signs: Signs,
    /// Another host may make a directory, and inotify does not tell of that.
    is_on_network: bool,
    has_overflowed: bool,
}

#[derive(Default)]
struct Watches {
    /// `None` if this user may have no more.
    inotify: Option<Inotify>,
    /// Links may give a directory several paths.
    directories: HashMap<WatchDescriptor, Vec<(PathBuf, Reach)>>,
    /// Some directory could not be watched.
    has_gaps: bool,
}

#[derive(Default)]
struct Signs {
    by_path: BTreeMap<PathBuf, Sign>,
    /// No event tells when what these lead to changes.
    links: BTreeSet<PathBuf>,
    /// The last walk has met one, or an event has since. No event tells when it comes to lead somewhere.
    has_dangling_link: bool,
    errors: BTreeMap<PathBuf, io::Error>,
    matched: BTreeSet<u32>,
}

/// What a round is to see to.
pub(super) struct Cut {
    /// A directory comes after all that is in it.
    pub paths: Vec<(PathBuf, Sign)>,
    /// What could not be looked into.
    pub errors: BTreeMap<PathBuf, io::Error>,
}

impl Changes {
    pub fn new(tree: Tree) -> Self {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
        let file_system = statfs(&tree.top).map(|it| it.filesystem_type().0 as u32);
        Self {
            tree,
            watches: Watches { inotify, ..Watches::default() },
            signs: Signs::default(),
            is_on_network: file_system.is_ok_and(|it| NETWORK_FILE_SYSTEMS.contains(&it)),
            has_overflowed: false,
        }
    }

    #[cfg(test)]
    pub fn without_inotify(tree: Tree) -> Self {
        Self { watches: Watches::default(), ..Self::new(tree) }
    }

    /// A number for the top directory, which is the same on all the hosts that share it.
    pub fn place(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.tree.top.hash(&mut hasher);
        if let Ok(top) = self.tree.top.metadata() {
            top.ino().hash(&mut hasher);
            // Hosts that were made from one image have the same inodes on disks of their own.
            if !self.is_on_network {
                let boot = fs::read("/proc/sys/kernel/random/boot_id");
                let boot = boot.unwrap_or_else(|_| rlaunch_os::host_name().into_bytes());
                (boot, top.dev(), top.created().ok()).hash(&mut hasher);
            }
        }
        hasher.finish()
    }

    /// The indexes of the patterns that have matched so far.
    pub fn matched(&self) -> Vec<u32> {
        Vec::from_iter(self.signs.matched.iter().copied())
    }

    /// Begins to watch, and shows `existing` all that matches already.
    pub fn begin(&mut self, mut existing: impl FnMut(&Path)) {
        self.tree.walk(&mut |visit| match visit {
            Visit::Enters { path, reach } => drop(self.watches.add(&self.tree.top, path, reach)),
            Visit::Match { path, kind } => {
                self.signs.note_if_link(path, kind);
                existing(path);
            }
            Visit::Pattern(index) => drop(self.signs.matched.insert(index)),
            Visit::DanglingLink => self.signs.has_dangling_link = true,
            // No task is to blame for it.
            Visit::Error { path, .. } => existing(path),
        });
    }

    /// Takes the events that wait. Call it often, so that a new directory is soon watched.
    pub fn read_events(&mut self) {
        while let Some(Ok(events)) = self.watches.inotify.as_ref().map(Inotify::read_events) {
            for event in events {
                self.handle(event);
            }
        }
    }

    /// Returns all that was finished with before this call. `is_known` says whether a path is as it
    /// was last seen.
    pub fn cut(&mut self, is_known: &dyn Fn(&Path, &Metadata) -> bool) -> Cut {
        self.read_events();
        let has_missed_events = mem::take(&mut self.has_overflowed);
        let has_dangling_link = mem::take(&mut self.signs.has_dangling_link);
        if has_missed_events || has_dangling_link || self.watches.has_gaps || self.is_on_network {
            self.walk_again(has_missed_events, is_known);
        }
        let top = &self.tree.top;
        self.signs.links.retain(|link| top.join(link).is_symlink());
        for link in self.signs.links.clone() {
            self.signs.note_if_changed(top, &link, is_known);
        }

        let mut signs = mem::take(&mut self.signs.by_path);
        self.hold_back_open_files(&mut signs);
        signs.retain(|path, _| !self.tree.is_fetched_copy(path));
        Cut { paths: signs.into_iter().rev().collect(), errors: mem::take(&mut self.signs.errors) }
    }

    /// Makes the next cut look at every file, as it must to see a change that has no event.
    pub fn distrust_events(&mut self) {
        self.has_overflowed = true;
    }

    /// Whether a pattern goes through this path, should it be a link to a directory.
    pub fn is_followed(&self, path: &Path) -> bool {
        !self.signs.links.contains(path)
    }

    /// The next cut is to look at the path again.
    pub fn put_off(&mut self, path: &Path) {
        self.signs.note(path, Sign::Touched);
    }

    fn walk_again(&mut self, has_missed_events: bool, is_known: &dyn Fn(&Path, &Metadata) -> bool) {
        let top = &self.tree.top;
        let mut was_watched = false;
        self.tree.walk(&mut |visit| match visit {
            Visit::Enters { path, reach } => {
                was_watched = self.watches.add(top, path, reach) && !has_missed_events;
            }
            Visit::Match { .. } if was_watched => {}
            Visit::Match { path, kind } => {
                self.signs.note_if_link(path, kind);
                self.signs.note_if_changed(top, path, is_known);
            }
            visit => self.signs.follow(top, visit, Sign::Found),
        });
    }

    /// A file that is still open waits for its close. But one that may have been closed unseen is
    /// not held back if it is being appended to, since a task that has ended may have lines in it.
    fn hold_back_open_files(&mut self, signs: &mut BTreeMap<PathBuf, Sign>) {
        let mut doubtful = Vec::new();
        for (path, &sign) in signs.iter() {
            let full_path = self.tree.top.join(path);
            if let Ok(file) = full_path.metadata()
                && file.is_file()
                && (sign != Sign::Closed || file.len() == 0)
                && let Ok(real_path) = full_path.canonicalize()
            {
                doubtful.push((path.clone(), sign, file, real_path));
            }
        }
        if doubtful.is_empty() {
            return;
        }
        let real_paths: HashSet<&Path> = doubtful.iter().map(|(.., path)| path.as_path()).collect();
        let open = OpenFiles::find(&|path| real_paths.contains(path));
        for (path, sign, file, _) in &doubtful {
            let is_held = match open.writing(file) {
                Some(Writing::Appending) => *sign != Sign::Found,
                Some(Writing::Anywhere) => true,
                None => false,
            };
            if is_held {
                signs.remove(path);
                self.put_off(path);
            }
        }
    }

    fn handle(&mut self, event: InotifyEvent) {
        if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
            self.has_overflowed = true;
        }
        if event.mask.contains(AddWatchFlags::IN_IGNORED) {
            self.watches.directories.remove(&event.wd);
        }
        let Some(name) = &event.name else { return };
        let is_directory = event.mask.contains(AddWatchFlags::IN_ISDIR);
        let has = |flag| event.mask.contains(flag);
        let top = &self.tree.top;

        let parents = self.watches.directories.get(&event.wd).cloned();
        for (parent, reach) in parents.unwrap_or_default() {
            let path = parent.join(name);
            let is_wanted = self.tree.wants_file(&reach, name);
            if has(AddWatchFlags::IN_MOVED_FROM) && is_directory {
                self.signs.note(&path, Sign::MovedAway);
            } else if has(AddWatchFlags::IN_MOVED_FROM) || has(AddWatchFlags::IN_DELETE) {
                if is_wanted {
                    self.signs.note(&path, Sign::Removed);
                }
            } else if has(AddWatchFlags::IN_CLOSE_WRITE) {
                if is_wanted {
                    self.signs.note(&path, Sign::Closed);
                }
            } else if has(AddWatchFlags::IN_ATTRIB)
                && (!is_directory || self.watches.has(top, &path))
            {
                if is_wanted {
                    self.signs.note(&path, Sign::Touched);
                }
            } else {
                // It is new, or is a directory that may only now be readable.
                let is_watched_from_birth = has(AddWatchFlags::IN_CREATE);
                let mut sign = if is_watched_from_birth { Sign::Touched } else { Sign::Found };
                self.tree.walk_entry(&path, &reach, &mut |visit| match visit {
                    Visit::Enters { path, reach } => {
                        self.watches.add(top, path, reach);
                        sign = Sign::Found;
                    }
                    visit => self.signs.follow(top, visit, sign),
                });
            }
        }
    }
}

impl Watches {
    /// Returns whether the directory was watched under this path already.
    fn add(&mut self, top: &Path, path: &Path, reach: &Reach) -> bool {
        let added = self.inotify.as_ref().map(|it| it.add_watch(&top.join(path), WATCHED));
        let watch = match added {
            Some(Ok(watch)) => watch,
            // It cannot be listed either, and its parent's watch tells when that changes.
            Some(Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES)) => return false,
            Some(Err(_)) | None => {
                self.has_gaps = true;
                return false;
            }
        };
        let paths = self.directories.entry(watch).or_default();
        let was_watched = paths.iter().any(|(known, _)| known == path);
        if !was_watched {
            paths.retain(|(known, _)| top.join(known).is_dir());
            paths.push((path.to_owned(), reach.clone()));
        }
        was_watched
    }

    fn has(&self, top: &Path, path: &Path) -> bool {
        // To add a watch again gives its descriptor.
        let added = self.inotify.as_ref().map(|it| it.add_watch(&top.join(path), WATCHED));
        matches!(added, Some(Ok(watch)) if self.directories.contains_key(&watch))
    }
}

impl Signs {
    fn note(&mut self, path: &Path, sign: Sign) {
        let known = self.by_path.entry(path.to_owned()).or_insert(sign);
        *known = if sign < Sign::Touched { sign } else { sign.max(*known) };
    }

    fn note_if_link(&mut self, path: &Path, kind: Kind) {
        if kind == Kind::Link {
            self.links.insert(path.to_owned());
        }
    }

    fn note_if_changed(
        &mut self,
        top: &Path,
        path: &Path,
        is_known: &dyn Fn(&Path, &Metadata) -> bool,
    ) {
        if look_at(&top.join(path)).is_ok_and(|file| !is_known(path, &file)) {
            self.note_found(top, path);
        }
    }

    fn note_found(&mut self, top: &Path, path: &Path) {
        // Whoever may have closed an empty file has left nothing in it.
        let is_empty = top.join(path).metadata().is_ok_and(|file| file.len() == 0);
        self.note(path, if is_empty { Sign::Touched } else { Sign::Found });
    }

    fn follow(&mut self, top: &Path, visit: Visit, sign: Sign) {
        match visit {
            Visit::Match { path, kind } => {
                self.note_if_link(path, kind);
                match sign {
                    Sign::Found => self.note_found(top, path),
                    sign => self.note(path, sign),
                }
            }
            Visit::Pattern(index) => drop(self.matched.insert(index)),
            Visit::DanglingLink => self.has_dangling_link = true,
            Visit::Error { path, error } if !is_absence(&error) => {
                self.errors.insert(path.to_owned(), error);
            }
            Visit::Enters { .. } | Visit::Error { .. } => {}
        }
    }
}

/// What a path leads to, or else the link that it is.
pub(super) fn look_at(path: &Path) -> io::Result<Metadata> {
    path.metadata().or_else(|_| path.symlink_metadata())
}
