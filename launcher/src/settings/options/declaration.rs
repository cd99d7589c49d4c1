//! What is known of one option, and the macro that declares them all.

use std::ffi::OsStr;

use crate::settings::usage::with_usage;
use crate::settings::values::BadValue;

/// In place of the names of an option that only a dialect can give.
pub const DIALECT_ONLY: &str = "";

/// The type of an option's field, which says what happens when the option is given again.
pub trait Field {
    type Value;
    const IS_LIST: bool = false;

    fn store(&mut self, value: Self::Value);
}

impl Field for bool {
    type Value = bool;

    fn store(&mut self, value: bool) {
        *self = value;
    }
}

impl Field for u32 {
    type Value = u32;

    fn store(&mut self, value: u32) {
        *self = value;
    }
}

impl<T> Field for Option<T> {
    type Value = T;

    fn store(&mut self, value: T) {
        *self = Some(value);
    }
}

impl<T> Field for Vec<T> {
    type Value = T;
    const IS_LIST: bool = true;

    fn store(&mut self, value: T) {
        self.push(value);
    }
}

/// How an option is written, and how its value becomes a setting of type `S`.
pub struct Declaration<S> {
    /// With their dashes, and spaces between them. The first long one is the option's own.
    pub names: &'static str,
    /// What the help calls its value. `None` for a flag.
    pub value_name: Option<&'static str>,
    pub heading: Option<&'static str>,
    pub help: &'static str,
    pub is_list: bool,
    pub parser: fn(&OsStr) -> Result<S, BadValue>,
}

impl<S> Declaration<S> {
    /// Without their dashes, since any name takes one or two.
    pub fn bare_names(&self) -> impl Iterator<Item = &'static str> + use<S> {
        self.names.split_ascii_whitespace().map(|name| name.trim_start_matches('-'))
    }

    /// `None` if only a dialect can give the option.
    pub fn long_name(&self) -> Option<&'static str> {
        self.bare_names().find(|name| name.len() > 1)
    }

    /// Whether it takes `NAME VALUE` as two words, or `NAME=VALUE` as one.
    pub fn takes_pair(&self) -> bool {
        self.value_name.is_some_and(|name| name.contains(' '))
    }

    /// As in `--wdir <DIR>`.
    pub fn label(&self) -> Option<String> {
        let name = self.long_name()?;
        Some(match self.value_name {
            Some(value_name) => format!("--{name} <{value_name}>"),
            None => format!("--{name}"),
        })
    }

    /// An error calls the option `spelling` if it has no name of its own.
    pub fn parse(&self, value: &OsStr, spelling: &str) -> Result<S, String> {
        (self.parser)(value).map_err(|problem| {
            let label = self.label().unwrap_or_else(|| spelling.to_owned());
            describe_bad_value(problem, &value.to_string_lossy(), &label)
        })
    }
}

/// In the words that clap has for the subcommands' options.
pub fn describe_bad_value(problem: BadValue, value: &str, option: &str) -> String {
    let invalid = format!("invalid value '{value}' for '{option}'");
    let missing = format!("a value is required for '{option}' but none was supplied");
    match problem {
        BadValue::Invalid(reason) => format!("{invalid}: {reason}"),
        BadValue::NotAmong(choices) => {
            let problem = if value.is_empty() { missing } else { invalid };
            format!("{problem}\n[possible values: {choices}]")
        }
        BadValue::Empty => missing,
        BadValue::NotUtf8 => with_usage("invalid UTF-8 was detected in one or more arguments"),
        BadValue::Worded(message) => message,
    }
}

/// Declares groups of options, each with its heading in the help. A row is one of
///
/// ```text
/// field: bool => Variant("--flag");
/// field: bool => Variant("--flag") clears opposite_field;
/// field: Option<T> => Variant("-o --option --alias", "VALUE", parser);
/// field: Vec<T> => Variant("--one", "VALUE", parser), Second("--other", "VALUE", parser);
/// ```
///
/// and the doc comment before an option is its help. Options that share a list fill it in the order
/// in which they are given. This makes a struct for each group, and the enums `Opt` and `Setting`
/// with a variant for each option.
macro_rules! options {
    (@value_name) => { None };
    (@value_name $name:literal) => { Some($name) };
    (@parser $variant:ident) => { |_| Ok(Setting::$variant(true)) };
    (@parser $variant:ident $parser:expr) => { |value| $parser(value).map(Setting::$variant) };
    ($(
        $(#[$attribute:meta])*
        struct $group:ident under $heading:expr => {$(
            #[doc = $help:literal]
            $field:ident: $type:ty => $variant:ident(
                $names:expr $(, $value_name:literal, $parser:expr)?
            ) $(clears $opposite:ident)? $(,
                #[doc = $other_help:literal]
                $other:ident($other_names:expr, $other_value_name:literal, $other_parser:expr)
            )*;
        )*}
    )*) => {
        /// One of a job's options.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Opt {
            $($($variant, $($other,)*)*)*
        }

        /// One of a job's options, with a value.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Setting {
            $($(
                $variant(<$type as Field>::Value),
                $($other(<$type as Field>::Value),)*
            )*)*
        }

        impl Opt {
            pub const ALL: &[Self] = &[$($(Self::$variant, $(Self::$other,)*)*)*];

            pub fn declaration(self) -> &'static Declaration<Setting> {
                static DECLARATIONS: &[Declaration<Setting>] = &[$($(Declaration {
                    names: $names,
                    value_name: options!(@value_name $($value_name)?),
                    heading: $heading,
                    help: $help.trim_ascii(),
                    is_list: <$type as Field>::IS_LIST,
                    parser: options!(@parser $variant $($parser)?),
                }, $(Declaration {
                    names: $other_names,
                    value_name: Some($other_value_name),
                    heading: $heading,
                    help: $other_help.trim_ascii(),
                    is_list: <$type as Field>::IS_LIST,
                    parser: options!(@parser $other $other_parser),
                },)*)*)*];
                &DECLARATIONS[self as usize]
            }
        }

        impl Setting {
            pub fn option(&self) -> Opt {
                match self {
                    $($(
                        Self::$variant(_) => Opt::$variant,
                        $(Self::$other(_) => Opt::$other,)*
                    )*)*
                }
            }
        }

        $(
            $(#[$attribute])*
            #[derive(Debug, Default, PartialEq)]
            pub struct $group {
                $(#[doc = $help] pub $field: $type,)*
            }

            impl Group for $group {
                const OPTIONS: &[Opt] = &[$(Opt::$variant, $(Opt::$other,)*)*];

                fn apply(&mut self, setting: &Setting) {
                    match setting {
                        $(Setting::$variant(value) $(| Setting::$other(value))* => {
                            self.$field.store(Clone::clone(value));
                            $(self.$opposite = false;)?
                        })*
                        _ => {}
                    }
                }
            }
        )*
    };
}
pub(super) use options;
