//! A job's options as clap knows them: for the help, and for the subcommands that share some.

use std::ffi::OsString;

use clap::builder::PossibleValuesParser;
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueHint, value_parser};

use super::table::{ConfigOptions, Group, HostfileOptions, Opt};
use crate::settings::values::Dialect;

/// `None` for an option that only a dialect can give. The id is the option's long name.
pub fn clap_arg(option: Opt) -> Option<Arg> {
    let declaration = option.declaration();
    let long = declaration.long_name()?;
    let mut arg = Arg::new(long).long(long).help(declaration.help);

    for name in declaration.bare_names().filter(|&name| name != long) {
        arg = match name.parse::<char>() {
            Ok(letter) if arg.get_short().is_none() => arg.short(letter),
            Ok(letter) => arg.visible_short_alias(letter),
            Err(_) => arg.visible_alias(name),
        };
    }

    let Some(value_name) = declaration.value_name else {
        return Some(arg.action(ArgAction::SetTrue));
    };
    let action = if declaration.is_list { ArgAction::Append } else { ArgAction::Set };
    arg = arg.value_name(value_name).action(action).value_parser(value_parser!(OsString));
    if ["FILE", "DIR", "PATH", "PATH,..."].contains(&value_name) {
        arg = arg.value_hint(ValueHint::AnyPath);
    }

    // What the help and the completions say of these, beyond their declarations.
    Some(match option {
        Opt::As => arg.value_parser(value_parser!(Dialect)),
        Opt::StdinReader | Opt::Retries => arg.default_value("0"),
        Opt::WithFt => {
            let choices = PossibleValuesParser::new(["ulfm", "mpi", "no"]);
            arg.value_parser(choices).hide_possible_values(true)
        }
        _ => arg,
    })
}

fn read_matches<G: Group>(group: &mut G, matches: &ArgMatches) -> Result<(), clap::Error> {
    for option in G::OPTIONS {
        let declaration = option.declaration();
        let Some(name) = declaration.long_name() else { continue };
        for value in matches.get_raw(name).unwrap_or_default() {
            let setting = declaration
                .parse(value, name)
                .map_err(|problem| clap::Error::raw(ErrorKind::ValueValidation, problem))?;
            group.apply(&setting);
        }
    }
    Ok(())
}

/// Lets a subcommand `#[command(flatten)]` a group of options that all take values.
macro_rules! share_with_subcommands {
    ($group:ty) => {
        impl Args for $group {
            fn augment_args(command: Command) -> Command {
                command.args(Self::OPTIONS.iter().copied().filter_map(clap_arg))
            }

            fn augment_args_for_update(command: Command) -> Command {
                Self::augment_args(command)
            }
        }

        impl FromArgMatches for $group {
            fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
                let mut group = Self::default();
                group.update_from_arg_matches(matches)?;
                Ok(group)
            }

            fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
                read_matches(self, matches)
            }
        }
    };
}

share_with_subcommands!(HostfileOptions);
share_with_subcommands!(ConfigOptions);
