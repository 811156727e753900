//! A text file's last line may have no line end because it is still being written, or because that
//! is how the file ends.
//!
//! Such a line is left for a later run while the file is fresh. It is read once the file has been
//! quiet, or once the cursor has seen that this source's files do end that way. A line that was
//! read and then grows stops the run.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{AtPath, Result};
use anabranch_engine::plan::StepPlanner;
use anabranch_formats::files::InputFile;
use anabranch_pipeline::Diagnostic;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::advice::Commands;
use crate::column::Mark;
use crate::reading::{reading_of, text_at};
use crate::start::Start;

/// How long a file must have been unchanged to count as finished.
const QUIET: Duration = Duration::from_secs(60);
/// How long a file must be at rest if its writer has been seen to stop in the middle of a line.
const LONG_QUIET: Duration = Duration::from_secs(24 * 3600);
/// A longer line is taken to be whole.
const LONGEST_LINE: u64 = 1 << 20;

/// The lines with no end that a run has found. Part of a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LastLines {
    /// By the name of its file, without the folder.
    lines: BTreeMap<String, Line>,
    habit: Habit,
}

/// What such a line has turned out to be in this source.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Habit {
    #[default]
    Unknown,
    Whole,
    Unfinished,
}

#[derive(Clone, Serialize, Deserialize)]
struct Line {
    start: u64,
    length: u64,
    hash: u64,
    was_read: bool,
}

/// Cuts from `files` the last lines that may be unfinished, and returns what each start's next mark
/// is to keep of them.
pub fn whole_lines(
    step: &mut StepPlanner<'_, '_>,
    starts: &[Start],
    files: &mut [Arc<InputFile>],
) -> Result<Vec<LastLines>> {
    let commands = reading_of(step)?.commands.clone();
    // A path with parameters may be another in the next run, which would then never come back for
    // the line.
    let spans = reading_of(step)?.origin.spans.clone();
    let is_read_again = spans
        .iter()
        .all(|span| !text_at(step, *span).contains("${"));
    let (cuts, of_starts) = step.pinned("the last lines", |_| {
        let mut habit = Habit::Unknown;
        let mut olds = Vec::new();
        for start in starts {
            let mark = start.position.as_ref().map(Mark::at).transpose()?.flatten();
            let old = mark.map(|mark| mark.last_lines).unwrap_or_default();
            let learnt = old.learn(files, start.is_accepted, &commands)?;
            habit = if learnt > habit { learnt } else { habit };
            olds.push((start.position.is_some(), old));
        }
        let mut cuts = Vec::new();
        let mut lines = BTreeMap::new();
        for (index, file) in files.iter().enumerate() {
            let Some(mut line) = unended_line(file)? else {
                continue;
            };
            let was_read = olds.iter().any(|(_, old)| {
                old.lines
                    .get(&key(file))
                    .is_some_and(|old| old.was_read && old.hash == line.hash)
            });
            let has_cursor = olds.iter().any(|(has_position, _)| *has_position);
            line.was_read = was_read
                || match habit {
                    Habit::Whole => true,
                    Habit::Unknown => !is_read_again && !has_cursor || is_quiet(file, QUIET),
                    Habit::Unfinished => is_quiet(file, LONG_QUIET),
                };
            cuts.extend((!line.was_read).then_some((index, line.start)));
            lines.insert(key(file), line);
        }
        Ok((cuts, vec![LastLines { lines, habit }; starts.len()]))
    })?;
    for (index, length) in cuts {
        let message = format!(
            "the last line of {} has no line end and may be unfinished, so a later run reads it",
            files[index].name
        );
        let warning = step
            .step
            .name
            .error(message)
            .help("end the file with a line end");
        step.warnings.push(warning);
        files[index] = Arc::new(files[index].up_to(length));
    }
    Ok(of_starts)
}

impl LastLines {
    /// What the fate of these lines in `files` says of the source. Fails if a target has a wrong
    /// row, or lacks one.
    fn learn(
        &self,
        files: &[Arc<InputFile>],
        is_accepted: bool,
        commands: &Commands,
    ) -> Result<Habit> {
        let mut habit = self.habit;
        for (name, line) in &self.lines {
            let file = files.iter().find(|file| key(file) == *name);
            let has_grown = file
                .map(|file| line.has_grown_in(file))
                .transpose()?
                .unwrap_or(false);
            if has_grown && line.was_read && !is_accepted {
                let cut = Diagnostic::new(format!(
                    "the last line of {name} was loaded before it was finished"
                ));
                return Err(cut
                    .help(commands.to_reload_or_accept("mending that row"))
                    .into());
            }
            if !has_grown && !line.was_read && !is_accepted && !line.is_in_any(files)? {
                let lost = Diagnostic::new(format!(
                    "the last line of {name} had no line end, and has gone before it was read"
                ));
                return Err(lost.help(commands.to_reload_or_accept("that row")).into());
            }
            let learnt = if has_grown {
                Habit::Unfinished
            } else {
                Habit::Whole
            };
            habit = if learnt > habit { learnt } else { habit };
        }
        Ok(habit)
    }
}

impl Line {
    /// Whether `file` still has it where it was, with more after it on the same line.
    fn has_grown_in(&self, file: &InputFile) -> Result<bool> {
        // A line end in UTF-16 takes two bytes.
        let bytes = bytes_of(file, self.start, self.length + 2)?;
        let Some((line, after)) = bytes.split_at_checked(self.length as usize) else {
            return Ok(false);
        };
        let next = after.iter().find(|byte| **byte != 0);
        Ok(hash_of(line) == self.hash && next.is_some_and(|next| !is_line_end(next)))
    }

    fn is_in_any(&self, files: &[Arc<InputFile>]) -> Result<bool> {
        for file in files {
            for line in BufReader::new(file.open()?).split(b'\n') {
                if line
                    .at_path(&file.name)?
                    .split(is_line_end)
                    .any(|part| hash_of(part) == self.hash)
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

/// The last line of `file`, if it has no line end and is not the only one.
fn unended_line(file: &InputFile) -> Result<Option<Line>> {
    let start = file.whole_lines()?;
    let length = file.stamp.bytes - start;
    if start == 0 || !(1..=LONGEST_LINE).contains(&length) {
        return Ok(None);
    }
    Ok(Some(Line {
        start,
        length,
        hash: hash_of(&bytes_of(file, start, length)?),
        was_read: false,
    }))
}

/// The hash leaves out zero bytes, so that it does not matter on which side of a line end UTF-16
/// has them.
fn hash_of(line: &[u8]) -> u64 {
    XxHash3_64::oneshot(
        &line
            .iter()
            .copied()
            .filter(|byte| *byte != 0)
            .collect::<Vec<_>>(),
    )
}

fn bytes_of(file: &InputFile, start: u64, length: u64) -> Result<Vec<u8>> {
    let mut opened = file.open()?;
    let mut bytes = Vec::new();
    opened
        .seek(SeekFrom::Start(start))
        .and_then(|_| opened.take(length).read_to_end(&mut bytes))
        .at_path(&file.name)?;
    Ok(bytes)
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn is_quiet(file: &InputFile, time: Duration) -> bool {
    let changed = std::fs::metadata(&file.path).and_then(|found| found.modified());
    changed.is_ok_and(|changed| changed.elapsed().is_ok_and(|age| age >= time))
}

/// A file's key stays when the file is moved. Its `key=value` folders tell it from others of its
/// name.
fn key(file: &InputFile) -> String {
    let folders = file
        .partition_values
        .iter()
        .map(|(key, value)| format!("{key}={}/", value.as_deref().unwrap_or_default()));
    folders
        .chain([file.name.rsplit('/').next().unwrap_or_default().to_owned()])
        .collect()
}
