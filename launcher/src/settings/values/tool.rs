//! Intel's `-gtool "TOOL ARGS:RANKS"`, which runs some ranks under a profiler.

use std::ffi::OsString;

use super::cpu_lists::numbers;

#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    /// The words to put before the program.
    pub words: Vec<OsString>,
}

pub fn tool(text: &str) -> Result<Tool, String> {
    let (command, ranks) = text.rsplit_once(':').unwrap_or((text, "all"));
    let command = shlex::split(command).unwrap_or_default();
    if command.is_empty() || text.contains(';') || ranks.contains(['=', '@']) {
        return Err("expected one `TOOL ARGS:RANKS`; for more, put each before its program".into());
    }

    let mut words = Vec::new();
    if ranks != "all" {
        // The other ranks skip the tool's words. The shell sees only numbers, and passes the
        // user's words on untouched.
        let ranks: Vec<_> = numbers(ranks)?.each().map(|rank| rank.to_string()).collect();
        let script = format!(
            r#"case $RLAUNCH_RANK in {}) ;; *) shift {};; esac; exec "$@""#,
            ranks.join("|"),
            command.len()
        );
        words.extend(["/bin/sh", "-c", &script, "gtool"].map(OsString::from));
    }
    words.extend(command.into_iter().map(OsString::from));
    Ok(Tool { words })
}
