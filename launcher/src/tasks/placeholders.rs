//! GNU parallel's replacement strings, such as `{}` and `{.}`, in the arguments of a list's program.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use memchr::{memchr, memmem, memrchr};

use super::commands::{BOURNE_SHELLS, is_among};
use super::quoting::Quoting;
use crate::failure::{Failure, quote};

/// What GNU parallel replaces too, most of them under `--plus`.
const UNSUPPORTED: [&str; 10] = ["%", "..", "...", "/..", "/...", "+/", "+.", "+..", "+...", "##"];

/// A program's arguments, with the places where each task differs.
#[derive(Debug)]
pub(super) struct Arguments {
    words: Vec<Vec<Piece>>,
    /// The index of the word that a shell runs, as in `sh -c 'gzip {} >{}.gz'`.
    script: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(Vec<u8>),
    Value,
    NoExtension,
    Basename,
    Dirname,
    BasenameNoExtension,
    TaskNumber,
}

impl Arguments {
    /// `only` is the string that `-I` names. It stands for the value, and all braces are then text.
    pub fn parse(argv: &[OsString], only: Option<&OsStr>) -> Result<Self, Failure> {
        let mut words = Vec::new();
        for word in argv {
            words.push(match only {
                Some(string) => split_at_string(word.as_bytes(), string.as_bytes()),
                None => split_at_braces(word.as_bytes())?,
            });
        }

        let program = words.remove(0);
        if program.iter().any(Piece::varies) {
            return Err(Failure::usage(format!(
                "the program {} must be the same for all tasks\n\
                 put `env` before it; for a shell command write sh -c 'wc <\"$1\" >\"$2\"' sh {{}} {{.}}.out",
                quote(&argv[0].to_string_lossy())
            )));
        }
        if !words.iter().flatten().any(Piece::varies) {
            words.push(vec![Piece::Value]);
        }
        // With `-I` the value goes in as it is, as under xargs.
        let script = if only.is_none() { find_script(argv) } else { None };
        Ok(Self { words, script })
    }

    /// For a program that takes the value after all of `words`, which are text.
    pub fn ending_in_value(words: &[OsString]) -> Self {
        let mut pieces = Vec::new();
        for word in words {
            pieces.push(vec![Piece::Text(word.as_bytes().into())]);
        }
        pieces.push(vec![Piece::Value]);
        Self { words: pieces, script: None }
    }

    pub fn have_task_number(&self) -> bool {
        self.words.iter().flatten().any(|piece| *piece == Piece::TaskNumber)
    }

    /// Refuses a value that would become code: in `sh -c 'work >{}'`, the name `my file` empties `my`.
    pub fn check_stays_text(&self, value: &[u8]) -> Result<(), Failure> {
        let Some(pieces) = self.script.map(|index| &self.words[index]) else { return Ok(()) };
        // A script that is nothing but the value is meant to be code.
        if !pieces.iter().any(|piece| matches!(piece, Piece::Text(text) if !text.is_empty())) {
            return Ok(());
        }
        let mut quoting = Quoting::None;
        for piece in pieces {
            if let Piece::Text(text) = piece {
                quoting = quoting.after(text);
            } else if !quoting.keeps_as_text(piece.fill(value, "1")) {
                return Err(Failure::usage(format!(
                    "the shell would take a part of the line {} for code\n\
                     pass it as an argument, as in sh -c 'work \"$1\"' sh {{}}; if it is code, give -I {{}}",
                    quote(&String::from_utf8_lossy(value))
                )));
            }
        }
        Ok(())
    }

    /// The arguments of one task.
    pub fn fill(&self, value: &[u8], task_number: &str) -> Vec<OsString> {
        let fill_word = |pieces: &Vec<Piece>| {
            let mut word = Vec::new();
            for piece in pieces {
                word.extend(piece.fill(value, task_number));
            }
            OsString::from_vec(word)
        };
        self.words.iter().map(fill_word).collect()
    }
}

impl Piece {
    fn varies(&self) -> bool {
        !matches!(self, Self::Text(_))
    }

    fn fill<'a>(&'a self, value: &'a [u8], task_number: &'a str) -> &'a [u8] {
        match self {
            Self::Text(text) => text,
            Self::Value => value,
            Self::NoExtension => without_extension(value),
            Self::Basename => basename(value),
            Self::Dirname => dirname(value),
            Self::BasenameNoExtension => without_extension(basename(value)),
            Self::TaskNumber => task_number.as_bytes(),
        }
    }
}

/// The index, among the program's arguments, of the word after a shell's `-c` or such as `-ec`.
fn find_script(argv: &[OsString]) -> Option<usize> {
    let is_command_flag = |word: &OsString| match word.as_bytes() {
        [b'-', letters @ ..] => {
            letters.iter().all(u8::is_ascii_alphabetic) && letters.contains(&b'c')
        }
        _ => false,
    };
    let shell = argv.iter().position(|word| is_among(word, &BOURNE_SHELLS))?;
    let flag = shell + argv[shell..].iter().position(is_command_flag)?;
    (flag + 1 < argv.len()).then_some(flag)
}

fn split_at_string(mut rest: &[u8], string: &[u8]) -> Vec<Piece> {
    let mut pieces = Vec::new();
    while let Some(at) = memmem::find(rest, string) {
        pieces.extend([Piece::Text(rest[..at].into()), Piece::Value]);
        rest = &rest[at + string.len()..];
    }
    pieces.push(Piece::Text(rest.into()));
    pieces
}

fn split_at_braces(word: &[u8]) -> Result<Vec<Piece>, Failure> {
    let mut pieces = Vec::new();
    let mut text_start = 0;
    for open in memchr::memchr_iter(b'{', word) {
        // Such as `${1}` and `${#}` are a shell's.
        if word[..open].ends_with(b"$") {
            continue;
        }
        let rest = &word[open + 1..];
        let Some(length) = memchr(b'}', rest) else { break };
        let name = &rest[..length];
        let end = open + length + "{}".len();
        if let Some(piece) = piece_named(name) {
            pieces.extend([Piece::Text(word[text_start..open].into()), piece]);
            text_start = end;
        } else if is_unsupported(name) {
            return Err(refuse(&word[open..end]));
        } else if is_perl(rest) {
            return Err(refuse(b"{= =}"));
        }
    }
    pieces.push(Piece::Text(word[text_start..].into()));
    Ok(pieces)
}

fn piece_named(name: &[u8]) -> Option<Piece> {
    match name {
        b"" => Some(Piece::Value),
        b"." => Some(Piece::NoExtension),
        b"/" => Some(Piece::Basename),
        b"//" => Some(Piece::Dirname),
        b"/." => Some(Piece::BasenameNoExtension),
        b"#" => Some(Piece::TaskNumber),
        _ => None,
    }
}

/// Whether GNU parallel would replace this name in braces. That includes any name after
/// the number of a source or column, as in `{1}` and `{2/.}`.
fn is_unsupported(name: &[u8]) -> bool {
    let name = without_position(name);
    piece_named(name).is_some() || UNSUPPORTED.iter().any(|known| known.as_bytes() == name)
}

/// Whether what follows an opening brace is GNU parallel's `{= code =}`.
fn is_perl(rest: &[u8]) -> bool {
    let code = without_position(rest).strip_prefix(b"=");
    code.is_some_and(|code| memmem::find(code, b"=}").is_some())
}

/// Strips the number of a source or column, which may be negative.
fn without_position(name: &[u8]) -> &[u8] {
    let unsigned = name.strip_prefix(b"-").unwrap_or(name);
    match unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count() {
        0 => name,
        digits => &unsigned[digits..],
    }
}

fn refuse(string: &[u8]) -> Failure {
    let string = String::from_utf8_lossy(string);
    let instead = if string == "{%}" { "\na task has its slot in $RLAUNCH_LOCAL_RANK" } else { "" };
    Failure::usage(format!(
        "GNU parallel's {} is not supported; rlaunch replaces {{}} {{.}} {{/}} {{//}} {{/.}} and {{#}}\n\
         if it is meant as text, give -I STRING, and only STRING is replaced{instead}",
        quote(&string)
    ))
}

fn basename(path: &[u8]) -> &[u8] {
    memrchr(b'/', path).map_or(path, |slash| &path[slash + 1..])
}

fn without_extension(path: &[u8]) -> &[u8] {
    let name = basename(path);
    let extension_bytes = memrchr(b'.', name).map_or(0, |dot| name.len() - dot);
    &path[..path.len() - extension_bytes]
}

/// As the `dirname` command has it.
fn dirname(path: &[u8]) -> &[u8] {
    let named = without_last_slashes(path);
    let parent = without_last_slashes(&named[..named.len() - basename(named).len()]);
    if !parent.is_empty() {
        parent
    } else if path.starts_with(b"/") {
        b"/"
    } else {
        b"."
    }
}

fn without_last_slashes(mut path: &[u8]) -> &[u8] {
    while let Some(shorter) = path.strip_suffix(b"/") {
        path = shorter;
    }
    path
}
