//! Rewrites a command that GNU parallel would give to a shell, so that no shell sees a value.

use super::replacements::{braces_in, is_replacement_string};

/// For a command in which a value stands between quotes, where no rewriting is safe.
const EXAMPLE: &str = "sh -c 'wc <\"$1\" >\"$2\"' sh {} {.}.out";

/// What to write in place of `command`, as in `bash -c 'gzip <"$2" >"$1".gz' bash {.} {}`.
pub fn with_values_as_arguments(command: &str) -> String {
    let mut strings = Vec::from_iter(braces_in(command).filter(|it| is_replacement_string(it)));
    // With several sources `{}` is several arguments, which must not shift the others.
    strings.sort_by_key(|&string| (string == "{}", string));
    strings.dedup();

    let mut script = command.to_owned();
    for (number, string) in (1..).zip(&strings) {
        let mut places = command.match_indices(string);
        if number > 9 || places.any(|(place, _)| may_be_quoted(&command[..place])) {
            return EXAMPLE.to_owned();
        }
        script = script.replace(string, &format!("\"${number}\""));
    }
    if strings.is_empty() {
        script += " \"$@\"";
        strings.push("{}");
    }
    format!("bash -c '{}' bash {}", script.replace('\'', r"'\''"), strings.join(" "))
}

/// Whether what follows this text may be inside quotes, or be a part of a shell's `${...}`.
fn may_be_quoted(before: &str) -> bool {
    let is_open = |mark: char| before.matches(mark).count() % 2 == 1;
    is_open('\'') || is_open('"') || before.ends_with(['$', '\\'])
}
