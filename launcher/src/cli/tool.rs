//! Intel's `-gtool "TOOL ARGS:RANKS"`, which runs some ranks under a profiler.

use std::ffi::OsString;

use super::cpu_lists::numbers;

/// The words to put before the program.
#[derive(Clone, Debug)]
pub struct Tool(pub Vec<OsString>);

pub(super) fn tool(text: &str) -> Result<Tool, String> {
    let (command, ranks) = text.rsplit_once(':').unwrap_or((text, "all"));
    let is_simple = !text.contains(';') && !ranks.contains(['=', '@']);
    let words = shlex::split(command).filter(|words| !words.is_empty() && is_simple);
    let mut words =
        words.ok_or("expected one `TOOL ARGS:RANKS`; for more, put each before its program")?;
    if ranks != "all" {
        // The shell sees only numbers, and passes the user's words on untouched.
        let ranks = Vec::from_iter(numbers(ranks)?.each().map(|rank| rank.to_string())).join("|");
        let script = format!(
            r#"case $RLAUNCH_RANK in {ranks}) ;; *) shift {};; esac; exec "$@""#,
            words.len()
        );
        words.splice(..0, ["/bin/sh".into(), "-c".into(), script, "gtool".into()]);
    }
    Ok(Tool(words.into_iter().map(OsString::from).collect()))
}
