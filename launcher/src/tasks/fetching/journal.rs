//! What a resume must know of the files that have come: lines of JSON in the fetch directory.
//!
//! A line is on the disk before its file gets a name. Only the task log says which tries have counted.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};

use rlaunch_wire::results::is_journal;
use rlaunch_wire::tasks::TaskNumber;
use serde::{Deserialize, Serialize};

use super::copies::{Copies, Event};
use crate::transcript::files::{naming, sync_directory};

#[derive(Serialize, Deserialize)]
enum Line {
    /// The list has run on this host, in the directory that has this number.
    Host { name: String, place: u64 },
    #[serde(untagged)]
    Event(Event),
}

#[derive(Default)]
pub(super) struct Journal {
    pub copies: Copies,
    /// Where the list has run.
    pub hosts: BTreeSet<String>,
    /// For each directory that tasks have run in, the host under whose name its files are stored.
    places: BTreeMap<u64, String>,
    /// `None` for a list without a log, which cannot be resumed.
    path: Option<PathBuf>,
    /// `None` until there is something to write.
    file: Option<File>,
    unwritten: Vec<u8>,
}

impl Journal {
    pub fn start(path: PathBuf) -> io::Result<Self> {
        let mut journal = Self { path: Some(path), ..Self::default() };
        journal.remove()?;
        Ok(journal)
    }

    /// Goes on from what earlier runs have written, and writes down only what still matters of that.
    pub fn resume(path: PathBuf, has_succeeded: &dyn Fn(TaskNumber) -> bool) -> io::Result<Self> {
        let mut earlier = Self::default();
        match File::open(&path) {
            Ok(file) => {
                earlier.replay(file, has_succeeded).map_err(|error| naming(&path, &error))?
            }
            Err(error) if error.kind() == ErrorKind::NotFound => return Self::start(path),
            Err(error) => return Err(naming(&path, &error)),
        }

        let draft = path.with_added_extension("new");
        let mut journal = Self::start(draft.clone())?;
        for (place, name) in &earlier.places {
            journal.note_host(name, *place);
        }
        if let Some(&place) = earlier.places.keys().next() {
            for name in &earlier.hosts {
                journal.note_host(name, place);
            }
        }
        for event in earlier.copies.summary() {
            journal.record(event);
        }
        journal.sync()?;
        if journal.file.is_some() {
            fs::rename(draft, &path).map_err(|error| naming(&path, &error))?;
            sync_directory(&path.with_file_name(""));
        }
        journal.path = Some(path);
        Ok(journal)
    }

    /// Returns the name under which the host's files are stored. Hosts that share a directory have one.
    pub fn note_host(&mut self, name: &str, place: u64) -> String {
        let is_new_host = self.hosts.insert(name.to_owned());
        if is_new_host || !self.places.contains_key(&place) {
            self.append(&Line::Host { name: name.to_owned(), place });
        }
        self.places.entry(place).or_insert_with(|| name.to_owned()).clone()
    }

    pub fn record(&mut self, event: Event) {
        if self.path.is_some() {
            self.append(&Line::Event(event.clone()));
        }
        self.copies.apply(event);
    }

    pub fn sync(&mut self) -> io::Result<()> {
        let Some(path) = self.path.as_ref().filter(|_| !self.unwritten.is_empty()) else {
            return Ok(());
        };
        let named = |error| naming(path, &error);
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                let file = File::create(path).map_err(named)?;
                sync_directory(&path.with_file_name(""));
                self.file.insert(file)
            }
        };
        file.write_all(&std::mem::take(&mut self.unwritten)).map_err(named)?;
        file.sync_data().map_err(named)
    }

    /// For a list that has nothing left to resume.
    pub fn remove(&mut self) -> io::Result<()> {
        self.unwritten.clear();
        let Some(path) = &self.path else { return Ok(()) };
        match fs::remove_file(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(naming(path, &error)),
            _ => Ok(()),
        }
    }

    fn append(&mut self, line: &Line) {
        if self.path.is_some() {
            serde_json::to_writer(&mut self.unwritten, line).expect("all keys are strings");
            self.unwritten.push(b'\n');
        }
    }

    fn replay(&mut self, file: File, has_succeeded: &dyn Fn(TaskNumber) -> bool) -> io::Result<()> {
        for line in BufReader::new(file).split(b'\n') {
            match serde_json::from_slice(&line?) {
                Ok(Line::Host { name, place }) => drop(self.note_host(&name, place)),
                Ok(Line::Event(Event::Ended { task, has_succeeded: was_to_be_logged })) => {
                    let has_succeeded = was_to_be_logged && has_succeeded(task);
                    self.copies.apply(Event::Ended { task, has_succeeded });
                }
                Ok(Line::Event(event)) => self.copies.apply(event),
                // A crash has torn it, so no file has had a name by it or by any later line.
                Err(_) => break,
            }
        }
        for task in self.copies.running() {
            self.copies.apply(Event::Ended { task, has_succeeded: has_succeeded(task) });
        }
        Ok(())
    }
}

/// The hosts' directories in this fetch directory that the journals there name.
pub fn places_of_unfinished_lists(root: &Path) -> Vec<PathBuf> {
    let mut places = Vec::new();
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        if is_journal(&entry.file_name())
            && let Ok(file) = File::open(entry.path())
        {
            for line in BufReader::new(file).lines().map_while(Result::ok) {
                if let Ok(Line::Host { name, .. }) = serde_json::from_str(&line) {
                    places.push(root.join(name));
                }
            }
        }
    }
    places
}

/// JSON's strings are UTF-8, and a path need not be.
pub(super) mod any_path {
    use std::ffi::OsString;
    use std::os::unix::ffi::OsStringExt;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Written {
        Text(String),
        Bytes(Vec<u8>),
    }

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        match path.to_str() {
            Some(text) => text.serialize(serializer),
            None => path.as_os_str().as_encoded_bytes().serialize(serializer),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        Ok(match Written::deserialize(deserializer)? {
            Written::Text(text) => text.into(),
            Written::Bytes(bytes) => OsString::from_vec(bytes).into(),
        })
    }
}
