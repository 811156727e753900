//! Finds the records in JSON text without parsing them.

use std::ops::Range;

use anabranch_core::columns::abbreviate;
use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use memchr::{memchr_iter, memchr2, memrchr};

use crate::files::chunks::{Text, TextChunks};

/// What sets a file's records apart.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Framing {
    Lines,
    Array,
    /// The records follow each other, with nothing but white space between them.
    Sequence,
}

pub(super) fn invalid(error: &serde_json::Error) -> Diagnostic {
    let cause = error.to_string();
    let cause = cause
        .rsplit_once(" at line ")
        .map_or(cause.as_str(), |(cause, _)| cause);
    Diagnostic::new(format!("invalid JSON: {}", abbreviate(cause)))
}

impl Framing {
    /// The framing of a file which is not JSON Lines. Takes all that stands before its first
    /// record.
    pub fn open(chunks: &mut TextChunks) -> Result<Self> {
        let first_value = |bytes: &[u8]| {
            bytes
                .iter()
                .position(|byte| !byte.is_ascii_whitespace())
                .map(|at| at + 1)
        };
        let head = chunks
            .preview(1024, first_value)?
            .map(|head| head.bytes)
            .unwrap_or_default();
        let Some(end) = first_value(&head).filter(|end| head[end - 1] == b'[') else {
            return Ok(Self::Sequence);
        };
        chunks.take(end);
        match chunks.preview(1, |_| Some(1))? {
            Some(_) => Ok(Self::Array),
            None => Err(Error::user(format!(
                "{}: the file ends before its array does",
                chunks.file.name
            ))),
        }
    }

    /// Where a chunk may end: after a line, or just before a value.
    pub fn cut(self, bytes: &[u8]) -> Option<usize> {
        match self {
            Self::Lines => memrchr(b'\n', bytes).map(|at| at + 1),
            _ => values(bytes).last().map(|last| last.start),
        }
    }

    /// Where the records of `text` are, if it is valid.
    pub fn split(self, text: &str) -> Vec<Range<usize>> {
        if self == Self::Lines {
            lines(text)
        } else {
            values(text.as_bytes()).collect()
        }
    }

    /// The records of a chunk. Outside JSON Lines, nothing says where the next one starts after
    /// broken syntax. So that is an error here if it is between them, or if the reader `rejects`
    /// and would set it aside.
    pub fn records(self, text: &Text, rejects: bool) -> Result<Vec<Range<usize>>> {
        let records = self.split(&text.text);
        if self == Self::Lines {
            return Ok(records);
        }
        let stray = self.stray_separator(text, &records);
        let suspects = records
            .iter()
            .take_while(|record| stray.as_ref().map_or(rejects, |(at, _)| record.start < *at));
        for record in suspects {
            let is_valid =
                serde_json::from_str::<serde::de::IgnoredAny>(&text.text[record.clone()]);
            is_valid.map_err(|error| {
                Error::user(format!("{}: {}", text.place(record.start), invalid(&error)))
            })?;
        }
        stray.map_or(Ok(records), |(at, problem)| {
            Err(Error::user(format!("{}: {problem}", text.place(at))))
        })
    }

    /// Where the first gap between `records` starts that holds something else than it should, and
    /// what is wrong.
    fn stray_separator(self, text: &Text, records: &[Range<usize>]) -> Option<(usize, String)> {
        let starts = std::iter::once(0).chain(records.iter().map(|record| record.end));
        let ends = records
            .iter()
            .map(|record| record.start)
            .chain([text.text.len()]);
        starts
            .zip(ends)
            .enumerate()
            .find_map(|(index, (start, end))| {
                let expected = match self {
                    Self::Array if text.is_last && index == records.len() => "]",
                    Self::Array if index > 0 => ",",
                    _ => "",
                };
                let problem = match text.text[start..end].trim_ascii() {
                    found if found == expected => return None,
                    "" | "," if expected == "]" => "the file ends before its array does".to_owned(),
                    "" => "invalid JSON: a comma is missing between two records".to_owned(),
                    found => format!(
                        "invalid JSON: a stray `{}` stands beside a record",
                        abbreviate(found)
                    ),
                };
                Some((start, problem))
            })
    }
}

/// Each line that is not blank.
fn lines(text: &str) -> Vec<Range<usize>> {
    let mut start = 0;
    let all = memchr_iter(b'\n', text.as_bytes())
        .map(|at| at + 1)
        .chain([text.len()])
        .map(|end| {
            let start = std::mem::replace(&mut start, end);
            start..start + text[start..end].trim_end().len()
        });
    all.filter(|line| !line.is_empty()).collect()
}

/// The values of one array, or of none, as they follow each other. The brackets of that array are
/// passed over. The last value may be incomplete.
fn values(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        at += bytes[at..]
            .iter()
            .position(|byte| !byte.is_ascii_whitespace() && !b",]".contains(byte))?;
        let start = at;
        at = end_of_value(bytes, start);
        Some(start..at)
    })
}

fn end_of_value(bytes: &[u8], mut at: usize) -> usize {
    let mut depth = 0_usize;
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => at = closing_quote(bytes, at + 1),
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return at + 1,
            b',' | b']' | b'\n' if depth == 0 => return at,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        at += 1;
    }
    bytes.len()
}

fn closing_quote(bytes: &[u8], mut at: usize) -> usize {
    while let Some(found) = bytes.get(at..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
        at += found;
        if bytes[at] == b'"' {
            return at;
        }
        at += 2;
    }
    bytes.len()
}
