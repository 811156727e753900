//! The part of a file that one worker reads.
//!
//! A line break in a text file may be inside quotes, and only reading from the top can tell. So a
//! worker guesses that a record starts after the first line break in its part. The worker before it
//! reads up to that very byte, and fails with [`Restart::WholeFiles`] unless a record ends there.
//! As the first part starts right, all do if no worker fails.
//!
//! A wrong guess may show first as a bad row, so a task that fails reads its file from the top
//! before it says why.

use std::cell::OnceCell;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use anabranch_core::{AtPath, Error, Monitor, Restart, Result};

use crate::files::InputFile;

pub struct Part {
    /// Within `0..=bytes`, so that an empty file has a reader too.
    range: Range<u64>,
    bytes: u64,
    /// Whether a text file is worth cutting, and has not yet refuted a guess.
    pub cuts_text: bool,
    pub monitor: Arc<Monitor>,
    /// Set by the reader, if it has guessed.
    pub(crate) guess: OnceCell<Arc<Guess>>,
}

/// The line on which a guessed part starts, or `None` if no record starts there. Finding out means
/// reading up to it.
pub(crate) type Guess = LazyLock<Option<u64>, Box<dyn FnOnce() -> Option<u64> + Send>>;

/// Finds out whether a source was right to start reading where it did. It is told whether the rows
/// have failed the run.
pub type GuessCheck = Box<dyn FnOnce(bool) -> Result<()> + Send>;

impl Part {
    /// How much of its source a file counts for.
    pub fn weight(file: &InputFile) -> u64 {
        file.bytes() + 1
    }

    /// What a worker whose `share` of the source is given has of the file at `offset` in it.
    pub fn new(
        file: &InputFile,
        offset: u64,
        share: &Range<u64>,
        cuts_text: bool,
        monitor: Arc<Monitor>,
    ) -> Option<Self> {
        let within = |at: u64| at.saturating_sub(offset).min(Self::weight(file));
        let range = within(share.start)..within(share.end);
        (!range.is_empty()).then(|| Self {
            range,
            bytes: file.bytes(),
            cuts_text,
            monitor,
            guess: OnceCell::new(),
        })
    }

    /// The same part, for a reader that will not guess.
    pub(crate) fn without_guess(&self) -> Self {
        Self {
            range: self.range.clone(),
            monitor: self.monitor.clone(),
            guess: OnceCell::new(),
            cuts_text: false,
            ..*self
        }
    }

    /// What checks the reader's guess when the task of `step` ends, if the reader has guessed.
    pub fn into_guess_check(self, step: &str) -> Option<GuessCheck> {
        let guess = self.guess.into_inner()?;
        let step = step.to_owned();
        Some(Box::new(move |has_failed| {
            match if has_failed {
                Some(LazyLock::force(&guess))
            } else {
                LazyLock::get(&guess)
            } {
                Some(None) => Err(Restart::WholeFiles(Some(step)).into()),
                _ => Ok(()),
            }
        }))
    }

    /// A file that cannot be cut is read by the worker that has its start.
    pub fn has_start(&self) -> bool {
        self.range.start == 0
    }

    pub fn is_whole(&self) -> bool {
        self.has_start() && self.range.end > self.bytes
    }

    /// Whether it has what lies `at` so far through something that is `length` long.
    pub fn has(&self, at: u64, length: u64) -> bool {
        self.range.contains(
            &((u128::from(self.bytes) * u128::from(at) / u128::from(length.max(1))) as u64),
        )
    }

    /// The part's lines, in a text file whose records begin at `first_record`. `None` stands for
    /// the end of the file.
    pub fn lines(&self, file: &InputFile, first_record: u64) -> Result<[Option<u64>; 2]> {
        let mut text = BufReader::new(file.open()?);
        let mut next_line = |at: u64| {
            if at == 0 {
                return Ok(Some(first_record));
            }
            let from = text
                .seek(SeekFrom::Start(at.max(first_record)))
                .at_path(&file.name)?;
            let next = from + text.skip_until(b'\n').at_path(&file.name)? as u64;
            Ok::<_, Error>(Some(next).filter(|next| *next < self.bytes))
        };
        Ok([next_line(self.range.start)?, next_line(self.range.end)?])
    }
}
