//! Finds where a command of a Bourne shell ends, which may be many lines after it has begun.
//!
//! It judges no syntax: what is wrong in other ways is left for the shell to report.

mod tokens;

use super::lines::{Lines, MAX_TASK_BYTES};
use crate::failure::Failure;

/// Keeps the recursion within any thread's stack.
const MAX_NESTING: usize = 100;

/// What a shell reads before it runs anything: whole lines, with nothing left open.
pub(super) struct Statement {
    pub text: Vec<u8>,
    /// The commands at its top level, in order.
    pub commands: Vec<Command>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Command {
    /// Its words as they were written, without redirections.
    Simple(Vec<Vec<u8>>),
    FunctionDefinition,
    /// Not a command, but the `||` between two.
    OrElse,
    /// A loop, a condition, a group, or something that is put in the background.
    Other,
}

/// `first` is the line that `lines` gave last. More are read only while something is open.
pub(super) fn read_statement(mut first: Vec<u8>, lines: &mut Lines) -> Result<Statement, Failure> {
    first.push(b'\n');
    let mut parser = Parser {
        first_line: lines.number(),
        lines,
        text: first,
        at: 0,
        open: Vec::new(),
        here_documents: Vec::new(),
    };
    let (commands, _) = parser.list(&[])?;
    parser.text.pop();
    Ok(Statement { text: parser.text, commands })
}

struct Parser<'a> {
    lines: &'a mut Lines,
    first_line: u64,
    /// The lines so far, each with its newline.
    text: Vec<u8>,
    at: usize,
    /// What messages call each thing that has yet to be closed, the innermost last.
    open: Vec<&'static str>,
    /// The here-documents whose bodies begin after the next newline.
    here_documents: Vec<HereDocument>,
}

struct HereDocument {
    delimiter: Vec<u8>,
    strips_tabs: bool,
}

enum Token {
    Word(Vec<u8>),
    Operator(&'static str),
    /// An operator such as `>`, together with its target.
    Redirection,
    Newline,
}

/// Where a list of commands stands.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    BeforeCommand,
    /// As after `&&`, where a newline ends nothing.
    BeforeRequiredCommand,
    BeforeFunctionBody,
    InArguments,
}

/// Commands.
impl Parser<'_> {
    /// Reads commands up to one of `closers`, and returns that too. With no closers, it stops at the
    /// end of a line.
    fn list(&mut self, closers: &[&'static str]) -> Result<(Vec<Command>, &'static str), Failure> {
        let mut commands = Vec::new();
        let mut place = Place::BeforeCommand;
        loop {
            let token = self.token()?;
            let name = match &token {
                Token::Operator(operator) => operator.as_bytes(),
                Token::Word(word) if place != Place::InArguments => word,
                _ => b"",
            };
            if let Some(closer) = closers.iter().find(|closer| closer.as_bytes() == name) {
                return Ok((commands, closer));
            }
            place = match token {
                Token::Newline => match place {
                    Place::BeforeRequiredCommand | Place::BeforeFunctionBody => place,
                    _ if closers.is_empty() => return Ok((commands, "\n")),
                    _ => Place::BeforeCommand,
                },
                Token::Redirection if place == Place::InArguments => place,
                Token::Redirection => Place::BeforeCommand,
                Token::Operator("||") => {
                    commands.push(Command::OrElse);
                    Place::BeforeRequiredCommand
                }
                Token::Operator("&&" | "|" | "|&") => Place::BeforeRequiredCommand,
                Token::Operator("(") => self.after_parenthesis(place, &mut commands)?,
                Token::Operator(operator) => {
                    if operator == "&" {
                        commands.push(Command::Other);
                    }
                    Place::BeforeCommand
                }
                Token::Word(word) if place == Place::InArguments => {
                    if let Some(Command::Simple(words)) = commands.last_mut() {
                        words.push(word);
                    }
                    place
                }
                Token::Word(word) => self.after_first_word(word, place, &mut commands)?,
            };
        }
    }

    fn after_first_word(
        &mut self,
        word: Vec<u8>,
        place: Place,
        commands: &mut Vec<Command>,
    ) -> Result<Place, Failure> {
        match &word[..] {
            b"then" | b"elif" | b"else" | b"do" | b"!" | b"time" => {
                return Ok(Place::BeforeCommand);
            }
            b"function" => {
                self.token()?;
                commands.push(Command::FunctionDefinition);
                return Ok(Place::BeforeFunctionBody);
            }
            b"if" => self.block("an `if`", "fi")?,
            b"for" | b"select" | b"while" | b"until" => self.block("a loop", "done")?,
            b"{" => self.block("a `{`", "}")?,
            b"case" => self.within("a `case`", Self::case)?,
            b"[[" => self.within("a `[[`", Self::condition)?,
            _ => {
                commands.push(Command::Simple(vec![word]));
                return Ok(Place::InArguments);
            }
        }
        Ok(after_compound(place, commands))
    }

    fn after_parenthesis(
        &mut self,
        place: Place,
        commands: &mut Vec<Command>,
    ) -> Result<Place, Failure> {
        let is_doubled = self.rest().starts_with(b"(");
        self.skip_blanks()?;
        if self.take(")") {
            if place == Place::InArguments {
                // That was the function's name.
                commands.pop();
                commands.push(Command::FunctionDefinition);
            }
            return Ok(Place::BeforeFunctionBody);
        }
        if place == Place::InArguments {
            self.parentheses()?;
            return Ok(place);
        }
        if is_doubled {
            self.parentheses()?;
        } else {
            self.block("a `(`", ")")?;
        }
        Ok(after_compound(place, commands))
    }

    fn block(&mut self, name: &'static str, closer: &'static str) -> Result<(), Failure> {
        self.within(name, |parser| {
            parser.list(&[closer])?;
            Ok(())
        })
    }

    fn case(&mut self) -> Result<(), Failure> {
        // The subject, and then `in`.
        self.token()?;
        self.token_after_newlines()?;
        loop {
            if matches!(self.token_after_newlines()?, Token::Word(word) if word == b"esac") {
                return Ok(());
            }
            self.skip_tokens_to_parenthesis()?;
            let (_, closer) = self.list(&[";;", ";&", ";;&", "esac"])?;
            if closer == "esac" {
                return Ok(());
            }
        }
    }

    /// Between `[[` and `]]`, operators and `#` may be those of a pattern.
    fn condition(&mut self) -> Result<(), Failure> {
        loop {
            let byte = self.peek()?;
            self.piece()?;
            if b" \t\n)".contains(&byte)
                && let [b']', b']', next, ..] = self.rest()
                && ends_word(*next)
            {
                self.at += 2;
                return Ok(());
            }
        }
    }
}

/// Input.
impl Parser<'_> {
    /// The next byte, from a further line if this one is used up.
    fn peek(&mut self) -> Result<u8, Failure> {
        if self.at == self.text.len() {
            let Some(line) = self.lines.read()? else {
                return Err(self.refuse("the list ends", "finish the command, or remove it"));
            };
            if self.text.len() + line.len() > MAX_TASK_BYTES {
                let limit = format!("it is over the limit of {MAX_TASK_BYTES} bytes");
                return Err(self.refuse(&limit, "finish it sooner, or put it in a script"));
            }
            self.text.extend(line);
            self.text.push(b'\n');
        }
        Ok(self.text[self.at])
    }

    /// What is left of the current line.
    fn rest(&self) -> &[u8] {
        &self.text[self.at..]
    }

    fn take(&mut self, expected: &str) -> bool {
        let is_there = self.rest().starts_with(expected.as_bytes());
        if is_there {
            self.at += expected.len();
        }
        is_there
    }

    /// Takes the first of these that comes next.
    fn take_any(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|choice| self.take(choice))
    }

    /// Runs `read` with one more thing open, which messages call `name`.
    fn within(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&mut Self) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        if self.open.len() == MAX_NESTING {
            let problem = format!("it nests over {MAX_NESTING} levels deep; put it in a script");
            return Err(self.lines.refuse(self.first_line, problem));
        }
        self.open.push(name);
        read(self)?;
        self.open.pop();
        Ok(())
    }

    fn refuse(&self, but: &str, remedy: &str) -> Failure {
        let state = match self.open.last() {
            Some(name) => format!("has {name} that is not closed"),
            None => "goes on in the next line".into(),
        };
        self.lines.refuse(self.first_line, format!("this command {state}, and {but}; {remedy}"))
    }
}

/// A function's body is part of its definition.
fn after_compound(place: Place, commands: &mut Vec<Command>) -> Place {
    if place != Place::BeforeFunctionBody {
        commands.push(Command::Other);
    }
    // A reserved word may follow at once, as in `{ (a) }`.
    Place::BeforeCommand
}

fn ends_word(byte: u8) -> bool {
    b" \t\n;&|()<>".contains(&byte)
}
