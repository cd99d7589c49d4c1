//! Whether systemd-logind kills what a user's session leaves, by the rules of logind.conf(5).

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// The later overrides the earlier.
const DIRECTORIES: [&str; 4] =
    ["/usr/lib/systemd", "/usr/local/lib/systemd", "/run/systemd", "/etc/systemd"];

/// All its files, in the order that it reads them.
pub(super) fn configuration() -> String {
    let directories = DIRECTORIES.map(Path::new);
    let main = directories
        .iter()
        .map(|directory| directory.join("logind.conf"))
        .rfind(|path| path.exists());
    let drop_ins =
        directories.iter().flat_map(|d| fs::read_dir(d.join("logind.conf.d"))).flatten().flatten();
    let drop_ins = BTreeMap::from_iter(drop_ins.map(|entry| (entry.file_name(), entry.path())));
    let drop_ins = drop_ins.into_values().filter(|path| path.extension() == Some("conf".as_ref()));
    Vec::from_iter(main.into_iter().chain(drop_ins).flat_map(fs::read_to_string)).join("\n")
}

/// The setting that has it kill this user's processes.
pub(super) fn killer_of(user: &str, configuration: &str) -> Option<&'static str> {
    let values = |key: &str| {
        let settings = configuration.lines().filter_map(|line| line.split_once('='));
        Vec::from_iter(
            settings.filter(|(name, _)| name.trim() == key).map(|(_, value)| value.trim()),
        )
    };
    // An empty value empties a list, and any other adds to it.
    let users = |values: Vec<&str>| -> Vec<String> {
        let live = values.into_iter().rev().take_while(|value| !value.is_empty());
        live.flat_map(str::split_whitespace).map(String::from).collect()
    };
    let (excluded, only) = (values("KillExcludeUsers"), users(values("KillOnlyUsers")));
    let excluded = if excluded.is_empty() { vec!["root".into()] } else { users(excluded) };
    let is_on =
        |value: &&str| ["1", "yes", "y", "true", "t", "on"].contains(&&*value.to_lowercase());
    match only[..] {
        _ if excluded.iter().any(|name| name == user) => None,
        [] => values("KillUserProcesses").last().is_some_and(is_on).then_some("KillUserProcesses"),
        _ => only.iter().any(|name| name == user).then_some("KillOnlyUsers"),
    }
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
