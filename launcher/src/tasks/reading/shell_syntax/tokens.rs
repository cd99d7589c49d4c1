//! Cuts a shell's text into tokens. A word may hold quotations, and whole commands.

use super::{HereDocument, Parser, Token, ends_word};
use crate::failure::Failure;

/// In both lists, an operator comes before any shorter one that it begins with.
const OPERATORS: [&str; 11] = [";;&", ";;", ";&", ";", "&&", "&", "||", "|&", "|", "(", ")"];
const REDIRECTIONS: [&str; 12] =
    ["<<<", "<<-", "<<", "<&", "<>", "<", ">>", ">&", ">|", ">", "&>>", "&>"];

/// Tokens.
impl Parser<'_> {
    pub(super) fn token(&mut self) -> Result<Token, Failure> {
        self.skip_blanks()?;
        if self.rest().starts_with(b"#") {
            if self.rest().starts_with(b"#RLAUNCH ") {
                let problem = "#RLAUNCH has no effect inside a command, or after one\n\
                               put it on a line of its own, above the command";
                return Err(self.lines.refuse(self.lines.number(), problem));
            }
            // A comment runs up to the newline, which is the last byte so far.
            self.at = self.text.len() - 1;
        }
        if self.take("\n") {
            for document in std::mem::take(&mut self.here_documents) {
                self.within("a here-document", |parser| parser.skip_body(&document))?;
            }
            return Ok(Token::Newline);
        }

        // A redirection may begin with a descriptor's number.
        let digits = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        if matches!(self.rest()[digits], b'<' | b'>') {
            self.at += digits;
        }
        if !self.is_at_process_substitution()
            && let Some(redirection) = self.take_any(&REDIRECTIONS)
        {
            self.skip_blanks()?;
            let target = self.word()?;
            if matches!(redirection, "<<" | "<<-") && !target.is_empty() {
                let strips_tabs = redirection == "<<-";
                self.here_documents.push(HereDocument { delimiter: unquote(&target), strips_tabs });
            }
            return Ok(Token::Redirection);
        }
        match self.take_any(&OPERATORS) {
            Some(operator) => Ok(Token::Operator(operator)),
            None => Ok(Token::Word(self.word()?)),
        }
    }

    pub(super) fn token_after_newlines(&mut self) -> Result<Token, Failure> {
        loop {
            let token = self.token()?;
            if !matches!(token, Token::Newline) {
                return Ok(token);
            }
        }
    }

    pub(super) fn skip_tokens_to_parenthesis(&mut self) -> Result<(), Failure> {
        while !matches!(self.token()?, Token::Operator(")")) {}
        Ok(())
    }

    pub(super) fn skip_blanks(&mut self) -> Result<(), Failure> {
        while matches!(self.peek()?, b' ' | b'\t') || self.rest() == b"\\\n" {
            self.piece()?;
        }
        Ok(())
    }

    fn skip_body(&mut self, document: &HereDocument) -> Result<(), Failure> {
        loop {
            self.peek()?;
            let mut line = &self.text[self.at..self.text.len() - 1];
            self.at = self.text.len();
            while document.strips_tabs && line.starts_with(b"\t") {
                line = &line[1..];
            }
            if line == document.delimiter {
                return Ok(());
            }
        }
    }

    fn is_at_process_substitution(&self) -> bool {
        matches!(self.rest(), [b'<' | b'>', b'(', ..])
    }
}

/// Words.
impl Parser<'_> {
    fn word(&mut self) -> Result<Vec<u8>, Failure> {
        let start = self.at;
        loop {
            let byte = self.peek()?;
            let last = self.text[start..self.at].last();
            if self.is_at_process_substitution() {
                self.at += 2;
                self.block("a `(`", ")")?;
            } else if byte == b'(' && last == Some(&b'=') {
                self.at += 1;
                self.within("an array's `(`", Self::skip_tokens_to_parenthesis)?;
            } else if byte == b'(' && last.is_some_and(|last| b"?*+@!".contains(last)) {
                self.at += 1;
                self.parentheses()?;
            } else if ends_word(byte) {
                return Ok(self.text[start..self.at].to_vec());
            } else {
                self.piece()?;
            }
        }
    }

    /// Skips one byte, or the whole quotation or substitution that begins with it.
    pub(super) fn piece(&mut self) -> Result<(), Failure> {
        if self.take("'") {
            self.within("a quote (')", |parser| parser.skip_to("'", Self::byte))
        } else if self.take("$'") {
            self.within("a quote (')", |parser| parser.skip_to("'", Self::escaped_byte))
        } else if self.take("\"") {
            self.within("a quote (\")", |parser| parser.skip_to("\"", Self::piece_in_quotes))
        } else {
            self.piece_in_quotes()
        }
    }

    fn piece_in_quotes(&mut self) -> Result<(), Failure> {
        if self.take("$$") {
            Ok(())
        } else if self.take("`") {
            self.within("a backquote", |parser| parser.skip_to("`", Self::escaped_byte))
        } else if self.take("${") {
            self.within("a `${`", |parser| parser.skip_to("}", Self::piece))
        } else if self.take("$[") {
            self.within("a `$[`", |parser| parser.skip_to("]", Self::piece))
        } else if self.rest().starts_with(b"$((") {
            self.at += 2;
            self.parentheses()
        } else if self.take("$(") {
            self.block("a `$(`", ")")
        } else {
            self.escaped_byte()
        }
    }

    /// After the `(` of arithmetic or of a pattern, where `<<` and `#` begin nothing.
    pub(super) fn parentheses(&mut self) -> Result<(), Failure> {
        self.within("a `(`", |parser| {
            parser.skip_to(")", |parser| {
                if parser.take("(") { parser.parentheses() } else { parser.piece() }
            })
        })
    }

    /// Calls `skip` until `closer` comes next, and takes that.
    fn skip_to(
        &mut self,
        closer: &str,
        skip: fn(&mut Self) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        loop {
            self.peek()?;
            if self.take(closer) {
                return Ok(());
            }
            skip(self)?;
        }
    }

    fn escaped_byte(&mut self) -> Result<(), Failure> {
        self.take("\\");
        self.byte()
    }

    fn byte(&mut self) -> Result<(), Failure> {
        self.peek()?;
        self.at += 1;
        Ok(())
    }
}

fn unquote(word: &[u8]) -> Vec<u8> {
    word.iter().copied().filter(|byte| !b"'\"\\".contains(byte)).collect()
}
