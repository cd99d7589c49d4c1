//! Keeps a value from becoming code, where it stands in the script of `sh -c`.
//!
//! In `sh -c 'work >{}'`, the name `my file` would empty `my`.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use bytes::Bytes;

use super::commands::{BOURNE_SHELLS, is_among};
use super::placeholders::{Part, Piece};
use crate::failure::quote;

/// The index in `argv` of the script that follows a shell's `-c`, or such as `-ec`.
pub(super) fn find_script(argv: &[OsString]) -> Option<usize> {
    let is_command_flag = |word: &OsString| match word.as_bytes() {
        [b'-', letters @ ..] => {
            letters.iter().all(u8::is_ascii_alphabetic) && letters.contains(&b'c')
        }
        _ => false,
    };
    let shell = argv.iter().position(|word| is_among(word, &BOURNE_SHELLS))?;
    let flag = shell + argv[shell..].iter().position(is_command_flag)?;
    // More options may follow, and `-o` takes a name.
    (flag + 1..argv.len()).find(|&index| {
        let is_name = matches!(argv[index - 1].as_bytes(), [b'-', .., b'o' | b'O']);
        !argv[index].as_bytes().starts_with(b"-") && !is_name
    })
}

/// The places where values stand in a script.
#[derive(Default)]
pub(super) struct ScriptGuard {
    places: Vec<Place>,
}

#[derive(Clone, Copy)]
struct Place {
    column: usize,
    part: Part,
    quoting: Quoting,
}

impl ScriptGuard {
    /// If the script has `{}`, each task must have only one value.
    pub fn new(script: &[Piece]) -> Self {
        // A script that is nothing but a value is meant to be code.
        if !script.iter().any(|piece| matches!(piece, Piece::Text(text) if !text.is_empty())) {
            return Self::default();
        }
        let mut scanner = Scanner::default();
        let mut places = Vec::new();
        for piece in script {
            let quoting = scanner.quoting();
            match *piece {
                Piece::Text(ref text) => scanner.read(text),
                Piece::Values(part) => places.push(Place { column: 0, part, quoting }),
                Piece::Value { column, part } => places.push(Place { column, part, quoting }),
                Piece::TaskNumber | Piece::JobSlot => {}
            }
        }
        Self { places }
    }

    /// The guard for the rows of the source that has these columns.
    pub fn for_columns(&self, columns: Range<usize>) -> Self {
        let places = self.places.iter().filter(|place| columns.contains(&place.column));
        let places = places.map(|&place| Place { column: place.column - columns.start, ..place });
        Self { places: places.collect() }
    }

    pub fn check(&self, values: &[Bytes]) -> Result<(), String> {
        for place in &self.places {
            let value = &values[place.column];
            if !place.quoting.keeps_as_text(place.part.of(value)) {
                return Err(format!(
                    "the shell would take a part of {} for code\n\
                     pass it as an argument, as in sh -c 'work \"$1\"' sh {{}}; if it is code, give -I {{}}",
                    quote(&String::from_utf8_lossy(value))
                ));
            }
        }
        Ok(())
    }
}

/// The kind of quotes that are open at some point of a script.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Quoting {
    None,
    Single,
    Double,
}

impl Quoting {
    /// Whether a shell would take all of this value for text, if it stood here.
    fn keeps_as_text(self, value: &[u8]) -> bool {
        let special: &[u8] = match self {
            Self::None => b" \t\n|&;<>()$`\\\"'*?[{#~",
            Self::Single => b"'",
            Self::Double => b"$`\\\"",
        };
        !value.iter().any(|byte| special.contains(byte))
    }
}

/// Follows the quotes of a script.
#[derive(Default)]
struct Scanner {
    /// The innermost is last.
    open: Vec<Opening>,
    /// After a here-document or `$'`, quotes may not mean what they seem to.
    is_lost: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Opening {
    SingleQuote,
    DoubleQuote,
    Backquote,
    /// Also that of `$(`, inside which the quotes round it do not count.
    Parenthesis,
    Comment,
}

impl Scanner {
    fn quoting(&self) -> Quoting {
        // Between backquotes, a backslash or a backquote acts even inside single quotes.
        if self.is_lost || self.open.contains(&Opening::Backquote) {
            return Quoting::None;
        }
        match self.open.last() {
            Some(Opening::SingleQuote) => Quoting::Single,
            Some(Opening::DoubleQuote) => Quoting::Double,
            _ => Quoting::None,
        }
    }

    fn read(&mut self, text: &[u8]) {
        let mut at = 0;
        while at < text.len() {
            let begins_word = text[..at].last().is_none_or(|last| b" \t\n;&|(".contains(last));
            at += self.step(&text[at..], begins_word);
        }
    }

    /// Returns how many bytes of `rest` it has taken.
    fn step(&mut self, rest: &[u8], begins_word: bool) -> usize {
        use Opening::{Backquote, Comment, DoubleQuote, Parenthesis, SingleQuote};
        match (self.open.last(), rest) {
            (Some(SingleQuote), [b'\'', ..])
            | (Some(DoubleQuote), [b'"', ..])
            | (Some(Backquote), [b'`', ..])
            | (Some(Parenthesis), [b')', ..])
            | (Some(Comment), [b'\n', ..]) => {
                self.open.pop();
            }
            (Some(SingleQuote | Comment), _) => {}
            (_, [b'\\', ..]) => return 2,
            (_, [b'$', b'(', ..]) => {
                self.open.push(Parenthesis);
                return 2;
            }
            (_, [b'`', ..]) => self.open.push(Backquote),
            (Some(DoubleQuote), _) => {}
            (_, [b'<', b'<', b'<', ..]) => return 3,
            (_, [b'<', b'<', ..]) => self.is_lost = true,
            (_, [b'$', b'\'', quoted @ ..]) => match length_with_escapes(quoted) {
                Some(length) => return "$'".len() + length,
                None => self.is_lost = true,
            },
            (_, [b'\'', ..]) => self.open.push(SingleQuote),
            (_, [b'"', ..]) => self.open.push(DoubleQuote),
            (_, [b'(', ..]) => self.open.push(Parenthesis),
            (_, [b'#', ..]) if begins_word => self.open.push(Comment),
            _ => {}
        }
        1
    }
}

/// Of what follows `$'`, with its closing quote. `None` if a value comes before that.
fn length_with_escapes(quoted: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        match quoted.get(at)? {
            b'\'' => return Some(at + 1),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_judged_by_the_quotes_that_count_where_it_stands() {
        for (before, expected) in [
            ("echo \\\" ", Quoting::None),
            ("echo \"it's ", Quoting::Double),
            ("echo '\"$(", Quoting::Single),
            ("echo \"$(cat ", Quoting::None),
            ("echo \"$(cat \"", Quoting::Double),
            ("echo \"$( (date) ) `date` ", Quoting::Double),
            ("echo \"`cat '", Quoting::None),
            ("true # it's\necho ", Quoting::None),
            ("echo $# a#b '", Quoting::Single),
            ("cat <<END\n'", Quoting::None),
            ("cat <<<'", Quoting::Single),
            ("echo $'", Quoting::None),
            ("sort -t $'\\t\\'' \"", Quoting::Double),
        ] {
            let mut scanner = Scanner::default();
            scanner.read(before.as_bytes());
            assert_eq!(scanner.quoting(), expected, "{before}");
        }
    }

    #[test]
    fn the_script_is_found_among_a_shells_options() {
        for line in
            ["sh -c X a", "env bash -ec -- X", "bash -o pipefail -c X", "bash -co errexit X"]
        {
            let argv = Vec::from_iter(line.split(' ').map(OsString::from));
            assert_eq!(argv[find_script(&argv).unwrap()], "X", "{line}");
        }
    }
}
