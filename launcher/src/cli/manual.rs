//! The man page and the shells' completions, both made from the options themselves.

use std::io::{self, Write};

use clap::{Arg, Command, CommandFactory, ValueHint};
use clap_complete::Shell;
use clap_mangen::Man;

use super::commands::Cli;
use super::options::RunOptions;

const CLOSING_SECTIONS: &str = r#".SH "EXIT STATUS"
.TP
0
Every rank's last attempt exited 0.
.TP
2
Bad usage, hostfile or configuration, or too few slots.
.TP
124
The job ran out of time, or a rank hung with no restart left.
.TP
125
A host was lost, a directory or device is missing, or rlaunch itself failed.
.TP
126, 127
PROGRAM cannot be run, or was not found.
.PP
Otherwise it is the code of the first rank that failed for good, or 128 plus a signal.
.SH ENVIRONMENT
.TP
RLAUNCH_DVM
The DVM that ctl and top mean.
.TP
RLAUNCH_STATE_DIR
Where sockets, logs and journals are, in place of /tmp/rlaunch\-UID.
.TP
RLAUNCH_CONFIG_SECTION_KEY
Sets a key of those that \fBrlaunch config\fR lists.
.TP
NO_COLOR
Turns colour off.
.SH FILES
/etc/rlaunch/config.toml, ~/.config/rlaunch/config.toml
"#;

/// The two halves that are parsed apart, as the one command that users see.
fn whole() -> Command {
    RunOptions::command().subcommands(Cli::command().get_subcommands().cloned())
}

pub fn print_completions(shell: Shell) -> io::Result<()> {
    let program = Arg::new("PROGRAM").num_args(1..).trailing_var_arg(true);
    let mut command = whole().arg(program.value_hint(ValueHint::CommandWithArguments));
    // It panics if a write fails, as into `head`.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "rlaunch", &mut script);
    io::stdout().write_all(&script)
}

pub fn print_man_page() -> io::Result<()> {
    let (command, mut page) = (whole(), Vec::new());
    let man = Man::new(command.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    verbatim("SYNOPSIS", super::options::USAGE, &mut page)?;
    man.render_options_section(&mut page)?;
    writeln!(page, ".SH COMMANDS")?;
    command.get_subcommands().try_for_each(|command| describe("rlaunch", command, &mut page))?;
    verbatim("EXAMPLES", super::options::EXAMPLES, &mut page)?;
    io::stdout().write_all(&[&page, CLOSING_SECTIONS.as_bytes()].concat())
}

fn verbatim(title: &str, text: &str, page: &mut Vec<u8>) -> io::Result<()> {
    let lines = Vec::from_iter(text.lines().map(|line| line.trim_start().replace('-', r"\-")));
    writeln!(page, ".SH {title}\n.nf\n{}\n.fi", lines.join("\n"))
}

fn describe(parent: &str, command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let name = format!("{parent} {}", command.get_name());
    if command.has_subcommands() {
        return command.get_subcommands().try_for_each(|command| describe(&name, command, page));
    }
    let (operands, options): (Vec<_>, Vec<_>) =
        command.get_arguments().partition(|arg| arg.is_positional());
    let operands =
        operands.iter().map(|operand| format!(" {}", operand.get_id().as_str().to_uppercase()));
    writeln!(
        page,
        ".TP\n.B {name}{}\n{}",
        String::from_iter(operands),
        command.get_about().unwrap_or_default()
    )?;
    for option in options {
        let (long, help) =
            (option.get_long().unwrap_or_default(), option.get_help().unwrap_or_default());
        writeln!(page, ".br\n{}", format!(r"\fB--{long}\fR: {help}").replace('-', r"\-"))?;
    }
    Ok(())
}
