//! Keeps track of lines while a document is rewritten as a series of JSON records, so that errors
//! name the file's own.

use std::cell::Cell;
use std::io::{self, BufRead, Read, Write};

use memchr::memchr_iter;

use crate::files::chunks::MAX_RECORD_BYTES;

/// How far a [`Counted`] text has been read.
pub(crate) struct TextPosition {
    pub line: Cell<u64>,
    /// The bytes that the parser may be holding, unless it is passing over what it reads.
    held: Cell<Option<usize>>,
}

pub(crate) struct Counted<'a> {
    pub text: &'a mut dyn BufRead,
    pub progress: &'a TextPosition,
}

/// Writes each record on the line where the document has it.
pub(crate) struct RecordWriter<'a> {
    pub out: &'a mut dyn Write,
    pub line: u64,
}

impl TextPosition {
    pub fn at(line: u64) -> Self {
        Self {
            line: Cell::new(line),
            held: Cell::new(None),
        }
    }

    /// Limits what is read from here on to the size of a record.
    pub fn start_record(&self) {
        self.held.set(Some(0));
    }

    pub fn end_record(&self) {
        self.held.set(None);
    }
}

pub(crate) fn line_feeds(bytes: &[u8]) -> u64 {
    memchr_iter(b'\n', bytes).count() as u64
}

impl BufRead for Counted<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self
            .progress
            .held
            .get()
            .is_some_and(|held| held > MAX_RECORD_BYTES)
        {
            return Err(io::Error::other(format!(
                "a record is longer than {} MiB",
                MAX_RECORD_BYTES >> 20
            )));
        }
        self.text.fill_buf()
    }

    fn consume(&mut self, length: usize) {
        let TextPosition { line, held } = self.progress;
        // The bytes are in the buffer already, so this reads nothing.
        if length > 0
            && let Ok(bytes) = self.text.fill_buf()
        {
            line.set(
                line.get()
                    + bytes[..length]
                        .iter()
                        .filter(|byte| **byte == b'\n')
                        .count() as u64,
            );
        }
        held.set(held.get().map(|held| held + length));
        self.text.consume(length);
    }
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

impl RecordWriter<'_> {
    pub fn write(&mut self, record: &str, line: u64) -> io::Result<()> {
        io::copy(
            &mut io::repeat(b'\n').take(line.saturating_sub(self.line)),
            self.out,
        )?;
        self.line = self.line.max(line) + line_feeds(record.as_bytes());
        self.out.write_all(record.as_bytes())?;
        self.out.write_all(b" ")
    }
}
