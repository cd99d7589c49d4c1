//! Whether systemd-logind kills what a user's session leaves, by the rules of logind.conf(5).

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rlaunch_os::entries_in;

/// A file in a later directory takes the place of one with the same name in an earlier.
const DIRECTORIES: [&str; 4] =
    ["/usr/lib/systemd", "/usr/local/lib/systemd", "/run/systemd", "/etc/systemd"];

/// The text of all logind's files, in the order that it reads them.
pub(super) fn configuration() -> String {
    let files = main_file().into_iter().chain(drop_ins());
    let texts: Vec<String> = files.filter_map(|path| fs::read_to_string(path).ok()).collect();
    texts.join("\n")
}

fn main_file() -> Option<PathBuf> {
    let candidates = DIRECTORIES.map(|directory| Path::new(directory).join("logind.conf"));
    candidates.into_iter().rfind(|path| path.exists())
}

/// Sorted by name, whichever directory each is in.
fn drop_ins() -> impl Iterator<Item = PathBuf> {
    let mut by_name = BTreeMap::new();
    for directory in DIRECTORIES {
        for entry in entries_in(&Path::new(directory).join("logind.conf.d")) {
            by_name.insert(entry.file_name(), entry.path());
        }
    }
    by_name.into_values().filter(|path| path.extension() == Some("conf".as_ref()))
}

/// The setting that has logind kill this user's processes.
pub(super) fn killer_of(user: &str, configuration: &str) -> Option<&'static str> {
    let excluded = list(configuration, "KillExcludeUsers").unwrap_or(vec!["root"]);
    if excluded.contains(&user) {
        return None;
    }

    let only = list(configuration, "KillOnlyUsers").unwrap_or_default();
    if !only.is_empty() {
        return only.contains(&user).then_some("KillOnlyUsers");
    }

    let switch = values(configuration, "KillUserProcesses").pop()?.to_lowercase();
    let is_on = ["1", "yes", "y", "true", "t", "on"].contains(&switch.as_str());
    is_on.then_some("KillUserProcesses")
}

/// All that a key is set to, in order.
fn values<'a>(configuration: &'a str, key: &str) -> Vec<&'a str> {
    let settings = configuration.lines().filter_map(|line| line.split_once('='));
    settings.filter(|(name, _)| name.trim() == key).map(|(_, value)| value.trim()).collect()
}

/// An empty value empties a list, and any other adds to it. `None` if the key is never set.
fn list<'a>(configuration: &'a str, key: &str) -> Option<Vec<&'a str>> {
    let mut list = None;
    for value in values(configuration, key) {
        let words = list.get_or_insert_with(Vec::new);
        if value.is_empty() {
            words.clear();
        }
        words.extend(value.split_whitespace());
    }
    list
}

#[cfg(test)]
mod tests {
    use super::killer_of;

    #[test]
    fn exclusion_beats_the_list_and_the_list_beats_the_switch() {
        for (user, configuration, expected) in [
            ("u", "#KillUserProcesses=yes", None),
            ("u", "KillUserProcesses=no\nKillUserProcesses = Yes", Some("KillUserProcesses")),
            ("root", "KillUserProcesses=yes", None),
            ("root", "KillUserProcesses=yes\nKillExcludeUsers=", Some("KillUserProcesses")),
            ("u", "KillUserProcesses=yes\nKillOnlyUsers=v", None),
            ("u", "KillOnlyUsers=u\nKillOnlyUsers=v", Some("KillOnlyUsers")),
            ("u", "KillOnlyUsers=u\nKillExcludeUsers=v u", None),
        ] {
            assert_eq!(killer_of(user, configuration), expected, "{configuration}");
        }
    }
}
