//! The help, the man page and the shells' completions, all made from the options themselves.

use std::io::{self, Write};

use clap::{Arg, Command, CommandFactory, ValueHint};
use clap_complete::Shell;
use clap_mangen::Man;

use super::commands::Cli;
use super::options::{Opt, clap_arg};
use super::usage::{EXAMPLES, USAGE};

const ABOUT: &str = "Run a program on many hosts at once, in place of mpirun. Every long option takes one dash or two";

const CLOSING_SECTIONS: &str = r#".SH "EXIT STATUS"
.TP
0
Every rank's last attempt exited 0.
.TP
2
Bad usage, hostfile or configuration, or too few slots.
.TP
123
A task of a list has failed.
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

/// A job's options. clap only shows them: it cannot parse other launchers' command lines.
fn job_command() -> Command {
    let mut command = Command::new("rlaunch")
        .version(env!("CARGO_PKG_VERSION"))
        .about(ABOUT)
        .override_usage(USAGE)
        .after_help(format!("Examples:\n{EXAMPLES}"));
    for &option in Opt::ALL {
        // clap adds these two by itself.
        if option != Opt::Help
            && option != Opt::Version
            && let Some(arg) = clap_arg(option)
        {
            command = command.arg(arg.help_heading(option.declaration().heading));
        }
    }
    command
}

/// A job's options and the subcommands, as the one command that users see.
fn whole_command() -> Command {
    job_command().subcommands(Cli::command().get_subcommands().cloned())
}

pub(super) fn print_help() {
    // A reader that leaves early, as `head` does, is no failure.
    let _ = job_command().print_help();
}

pub fn print_completions(shell: Shell) -> io::Result<()> {
    let program = Arg::new("PROGRAM").num_args(1..).trailing_var_arg(true);
    let mut command = whole_command().arg(program.value_hint(ValueHint::CommandWithArguments));

    // The generator panics if a write fails, as into `head`.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "rlaunch", &mut script);
    io::stdout().write_all(&script)
}

pub fn print_man_page() -> io::Result<()> {
    let command = whole_command();
    let man = Man::new(command.clone());
    let mut page = Vec::new();

    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    write_verbatim_section("SYNOPSIS", USAGE, &mut page)?;
    man.render_options_section(&mut page)?;
    writeln!(page, ".SH COMMANDS")?;
    write_subcommands("rlaunch", &command, &mut page)?;
    write_verbatim_section("EXAMPLES", EXAMPLES, &mut page)?;
    page.extend_from_slice(CLOSING_SECTIONS.as_bytes());

    io::stdout().write_all(&page)
}

fn write_verbatim_section(title: &str, text: &str, page: &mut Vec<u8>) -> io::Result<()> {
    writeln!(page, ".SH {title}\n.nf")?;
    for line in text.lines() {
        writeln!(page, "{}", escape_dashes(line.trim_start()))?;
    }
    writeln!(page, ".fi")
}

fn write_subcommands(parent_name: &str, parent: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    for command in parent.get_subcommands() {
        let name = format!("{parent_name} {}", command.get_name());
        if command.has_subcommands() {
            write_subcommands(&name, command, page)?;
        } else {
            write_subcommand(&name, command, page)?;
        }
    }
    Ok(())
}

fn write_subcommand(name: &str, command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    write!(page, ".TP\n.B {name}")?;
    for operand in command.get_positionals() {
        write!(page, " {}", operand.get_id().as_str().to_uppercase())?;
    }
    writeln!(page, "\n{}", command.get_about().unwrap_or_default())?;

    for option in command.get_arguments() {
        let Some(long) = option.get_long() else { continue };
        let help = option.get_help().unwrap_or_default();
        writeln!(page, ".br\n{}", escape_dashes(&format!(r"\fB--{long}\fR: {help}")))?;
    }
    Ok(())
}

/// roff would print a hyphen, which a shell does not take for a dash.
fn escape_dashes(text: &str) -> String {
    text.replace('-', r"\-")
}
