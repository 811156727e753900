//! Rewrites CSV that has an escape character, as Spark and MySQL write it, as CSV with doubled
//! quotes.

use std::io::{self, BufRead, Write};

use super::records::{Records, Syntax};
use crate::files::chunks::MAX_RECORD_BYTES;
use crate::format::options::ReadOptions;

#[derive(Clone, Copy)]
pub(super) struct Escapes {
    pub escape: u8,
    syntax: Syntax,
    /// Whether it counts outside quotes too. Spark, for which it is guessed, writes it there as it
    /// is.
    is_anywhere: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// In a field that has no quotes, or before a field.
    Bare,
    BareAfterEscape,
    Quoted,
    QuotedAfterEscape,
    /// After a quote that ends the field, unless another follows.
    Closed,
}

struct Rewriter {
    escapes: Escapes,
    state: State,
    /// The field so far, if it has no quotes.
    bare: Vec<u8>,
    needs_quotes: bool,
    out: Vec<u8>,
}

impl Escapes {
    /// The escapes that the user has given, or else backslashes, if they mend the broken quotes in
    /// the file's `head`.
    pub fn of(head: &str, syntax: Syntax, options: &ReadOptions) -> Option<Self> {
        if let Some(given) = options.escape {
            return given
                .filter(|escape| Some(*escape) != syntax.quote)
                .map(|escape| Self {
                    escape,
                    syntax,
                    is_anywhere: true,
                });
        }
        let guess = Self {
            escape: b'\\',
            syntax,
            is_anywhere: false,
        };
        memchr::memmem::find(head.as_bytes(), &[guess.escape, syntax.quote?])?;
        let mut rewritten = Vec::new();
        guess.rewrite(&mut head.as_bytes(), &mut rewritten).ok()?;
        let flaws = |text: &str| {
            let mut records = Records::default();
            records.read(text, 0, usize::MAX, syntax);
            records
                .records
                .iter()
                .filter(|record| record.flaw.is_some())
                .count()
        };
        (flaws(str::from_utf8(&rewritten).ok()?) < flaws(head)).then_some(guess)
    }

    pub fn rewritten_syntax(self) -> Syntax {
        Syntax {
            quote: Some(self.quote()),
            ..self.syntax
        }
    }

    fn quote(self) -> u8 {
        self.syntax
            .quote
            .unwrap_or(if self.syntax.delimiter == b'"' {
                b'\''
            } else {
                b'"'
            })
    }

    pub fn rewrite(self, text: &mut dyn BufRead, out: &mut dyn Write) -> io::Result<()> {
        let mut rewriter = Rewriter {
            escapes: self,
            state: State::Bare,
            bare: Vec::new(),
            needs_quotes: false,
            out: Vec::new(),
        };
        while let block @ [_, ..] = text.fill_buf()? {
            block.iter().for_each(|&byte| rewriter.take(byte));
            let length = block.len();
            text.consume(length);
            // The reader refuses a record of this size.
            if rewriter.bare.len() > MAX_RECORD_BYTES {
                rewriter.end_field();
            }
            out.write_all(&std::mem::take(&mut rewriter.out))?;
        }
        if rewriter.state == State::BareAfterEscape {
            rewriter.bare.push(self.escape);
        }
        rewriter.end_field();
        out.write_all(&rewriter.out)
    }
}

impl Rewriter {
    fn take(&mut self, byte: u8) {
        let Escapes {
            escape,
            syntax,
            is_anywhere,
        } = self.escapes;
        let is_quote = Some(byte) == syntax.quote;
        let ends_field = byte == syntax.delimiter || matches!(byte, b'\n' | b'\r');
        self.state = match self.state {
            State::Quoted if byte == escape => State::QuotedAfterEscape,
            State::Quoted => self.put(
                &[byte],
                if is_quote {
                    State::Closed
                } else {
                    State::Quoted
                },
            ),
            State::QuotedAfterEscape if is_quote => self.put(&[byte, byte], State::Quoted),
            State::QuotedAfterEscape if byte == escape || ends_field && is_anywhere => {
                self.put(&[byte], State::Quoted)
            }
            State::QuotedAfterEscape => self.put(&[escape, byte], State::Quoted),
            State::Closed if is_quote => self.put(&[byte], State::Quoted),
            State::Closed => self.put(
                &[byte],
                if ends_field {
                    State::Bare
                } else {
                    State::Closed
                },
            ),
            State::Bare if is_quote && self.bare.is_empty() => self.put(&[byte], State::Quoted),
            State::Bare if ends_field => {
                self.end_field();
                self.put(&[byte], State::Bare)
            }
            State::Bare if byte == escape && is_anywhere => State::BareAfterEscape,
            State::Bare | State::BareAfterEscape => {
                let is_escaped = self.state == State::BareAfterEscape;
                // `\N` and `C:\data` stay as they are.
                self.bare.extend(
                    (is_escaped && !(ends_field || is_quote || byte == escape)).then_some(escape),
                );
                self.needs_quotes |=
                    ends_field || self.bare.is_empty() && byte == self.escapes.quote();
                self.bare.push(byte);
                State::Bare
            }
        };
    }

    fn put(&mut self, bytes: &[u8], next: State) -> State {
        self.out.extend_from_slice(bytes);
        next
    }

    fn end_field(&mut self) {
        if !std::mem::take(&mut self.needs_quotes) {
            return self.out.append(&mut self.bare);
        }
        let quote = self.escapes.quote();
        self.out.push(quote);
        self.out.extend(
            self.bare
                .drain(..)
                .flat_map(|byte| std::iter::repeat_n(byte, 1 + usize::from(byte == quote))),
        );
        self.out.push(quote);
    }
}
