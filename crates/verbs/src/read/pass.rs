//! A pass over a source's files.
//!
//! The lanes share one queue. Each takes the next morsel from it and decodes that on its own, so a
//! slow lane takes fewer, and a row's ordinal, which is its morsel's number and its place there,
//! does not depend on the lanes. While enough files are left, a lane takes a small one whole, so
//! that files are opened and unpacked side by side. On a cluster, each worker has a queue of its
//! own, over a consecutive share of the bytes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anabranch_core::columns::{ORDINAL, assemble, column};
use anabranch_core::names::{is_hidden, shown};
use anabranch_core::sieve::Sieve;
use anabranch_core::{Error, Result};
use anabranch_engine::operators::Lane;
use anabranch_engine::runtime::{Share, SourceMetrics, Task};
use anabranch_formats::catalog::format_of;
use anabranch_formats::files::InputFile;
use anabranch_formats::files::part::Part;
use anabranch_formats::files::read_ahead::{Ahead, ReadAhead};
use anabranch_formats::{Decoded, Decoding, Fault, Morsel, Morsels, Request, Shape};
use anabranch_pipeline::Diagnostic;
use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray, UInt32Array, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::{Field, SchemaRef};
use itertools::Itertools;
use parking_lot::Mutex;

use super::source::FileSource;

/// The rows of files up to these sizes can wait in a queue while those before them go first.
const SMALL_TEXT_BYTES: u64 = 16 << 20;
const SMALL_TYPED_BYTES: u64 = 2 << 20;
/// The lower half of an ordinal counts the rows of a morsel, or of a file that is taken whole.
const ROW_BITS: u32 = 32;

pub(super) struct Pass {
    pub source: FileSource,
    pub task: Task,
    pub request: Request,
    pub columns: SchemaRef,
    pub rejected: AtomicU64,
    pub metrics: Arc<SourceMetrics>,
}

struct MorselQueue {
    /// The index of each file that is still to come, and what this worker has of it.
    parts: VecDeque<(usize, Part)>,
    /// The same files.
    files: ReadAhead,
    bytes_left: u64,
    lanes: u64,
    /// How many of the files so far start in this worker's share.
    files_read: u64,
    morsels: u64,
    /// The file that the lanes share, by its index.
    open: Option<(usize, Morsels)>,
}

/// What a lane has taken from the queue.
struct Portion {
    file: usize,
    next_ordinal: u64,
    morsels: Morsels,
}

struct LaneReader {
    pass: Arc<Pass>,
    queue: Arc<Mutex<MorselQueue>>,
    sieve: Sieve,
    portion: Option<Portion>,
    decoding: Option<Decoding>,
    /// The rows that are still wanted.
    left: u64,
}

impl Iterator for LaneReader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.next_batch();
        batch
            .map_err(|error| self.finish_widening(error))
            .transpose()
    }
}

impl LaneReader {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.left > 0 {
            if let Some((portion, decoding)) = self.portion.as_mut().zip(self.decoding.as_mut())
                && let Some(decoded) = decoding.next()
            {
                let mut decoded = decoded?;
                let rows = self.left.min(decoded.batch.num_rows() as u64);
                decoded.batch = decoded.batch.slice(0, rows as usize);
                decoded.faults.retain(|fault| (fault.row as u64) < rows);
                self.left -= rows;
                let first = portion.next_ordinal;
                portion.next_ordinal += rows;
                if first >> ROW_BITS != portion.next_ordinal >> ROW_BITS && self.pass.is_ordered() {
                    let name = &self.pass.source.files[portion.file].name;
                    let message = format!("{name} has more than 4,294,967,295 rows in one piece");
                    return Err(Error::user(message));
                }
                return self.pass.complete(decoded, portion.file, first).map(Some);
            }
            self.decoding = None;
            let Some(mut morsel) = self.next_morsel()? else {
                break;
            };
            morsel.sift(&self.sieve);
            self.decoding = Some(morsel.decode(self.left as usize));
        }
        Ok(None)
    }

    fn next_morsel(&mut self) -> Result<Option<Box<dyn Morsel>>> {
        loop {
            if let Some(morsel) = self.portion.as_mut().and_then(|it| it.morsels.next()) {
                return morsel.map(Some);
            }
            self.portion = self.queue.lock().next_portion(&self.pass)?;
            if self.portion.is_none() {
                return Ok(None);
            }
        }
    }

    /// If the pass must start again with wider types, first looks at the rest, so that once is
    /// likely to be enough.
    fn finish_widening(&mut self, error: Error) -> Error {
        let Some(mut shape) = Shape::asked_for_by(&error) else {
            return error;
        };
        let task = self.pass.task.clone();
        // The other lanes must not take what this one is to look at.
        let rest = self.queue.lock().take_rest();
        self.queue = Arc::new(Mutex::new(rest));
        while !task.run.monitor.is_cancelled() && task.rows_wanted.is_none() {
            let morsel = self.next_morsel();
            match morsel.and_then(|it| it.map(|it| it.observe(&mut shape)).transpose()) {
                Ok(Some(())) => {}
                Ok(None) => break,
                Err(error) => return error,
            }
        }
        shape.into_restart(&task.step)
    }
}

impl MorselQueue {
    fn next_portion(&mut self, pass: &Arc<Pass>) -> Result<Option<Portion>> {
        loop {
            if let Some((file, morsels)) = &mut self.open
                && let Some(morsel) = morsels.next()
            {
                let file = *file;
                return Ok(Some(self.portion(file, Box::new(std::iter::once(morsel)))));
            }
            self.open = None;
            let Some(((index, part), file)) = self.parts.pop_front().zip(self.files.next()) else {
                return Ok(None);
            };
            let file = file?;
            self.files_read += u64::from(part.has_start());
            pass.metrics.files_read.fetch_max(self.files_read, Relaxed);
            self.bytes_left -= file.bytes();
            let leaves_enough = file.bytes() * (self.lanes - 1) <= self.bytes_left;
            if !(leaves_enough && part.is_whole() && pass.suits_one_lane(&file)) {
                self.open = Some((index, pass.open(&file, part)?));
                continue;
            }
            let pass = pass.clone();
            let opened = std::iter::once_with(move || pass.open(&file, part));
            let morsels = opened.flatten_ok().map(|morsel| morsel?);
            return Ok(Some(self.portion(index, Box::new(morsels))));
        }
    }

    fn portion(&mut self, file: usize, morsels: Morsels) -> Portion {
        self.morsels += 1;
        Portion {
            file,
            next_ordinal: self.morsels << ROW_BITS,
            morsels,
        }
    }

    /// Leaves this queue empty.
    fn take_rest(&mut self) -> Self {
        let no_files = ReadAhead::new(Vec::new(), Ahead::Small);
        Self {
            parts: std::mem::take(&mut self.parts),
            files: std::mem::replace(&mut self.files, no_files),
            open: self.open.take(),
            ..*self
        }
    }
}

impl Pass {
    /// A lane for each copy in `share`, which between them read `parts`.
    pub fn into_lanes(self, parts: Vec<(usize, Part)>, share: &Share) -> Vec<Lane> {
        let files = parts
            .iter()
            .map(|(index, _)| self.source.files[*index].clone());
        let files = files.collect_vec();
        let ahead = match self.source.format.is_inferred() {
            true => Ahead::Small,
            false => Ahead::SmallOrTail,
        };
        let queue = Arc::new(Mutex::new(MorselQueue {
            parts: parts.into(),
            bytes_left: files.iter().map(|file| file.bytes()).sum(),
            files: ReadAhead::new(files, ahead),
            lanes: share.copies.len() as u64,
            files_read: 0,
            morsels: share.first_morsel(),
            open: None,
        }));
        let pass = Arc::new(self);
        let lanes = share.limits(pass.task.rows_wanted).zip(&share.sieves);
        let lanes = lanes.map(|(left, sieve)| {
            Box::new(LaneReader {
                pass: pass.clone(),
                queue: queue.clone(),
                sieve: sieve.clone(),
                portion: None,
                decoding: None,
                left,
            }) as Lane
        });
        lanes.collect()
    }

    fn is_ordered(&self) -> bool {
        self.columns.column_with_name(ORDINAL).is_some()
    }

    /// Only one thread can unpack a file, so a large one is shared only to keep its rows in order.
    fn suits_one_lane(&self, file: &InputFile) -> bool {
        match self.source.format.is_text() {
            true => {
                file.unpacked_bytes() <= SMALL_TEXT_BYTES || file.is_packed() && !self.is_ordered()
            }
            false => file.bytes() <= SMALL_TYPED_BYTES,
        }
    }

    fn open(&self, file: &Arc<InputFile>, part: Part) -> Result<Morsels> {
        let morsels = self
            .source
            .reader
            .clone()
            .open(file, &part, &self.request)?;
        let check = part.into_guess_check(&self.task.step);
        self.task.run.guesses.lock().extend(check);
        Ok(morsels)
    }

    /// Adds the columns that are not in the file, and deals with the faults.
    fn complete(
        &self,
        Decoded {
            batch,
            faults,
            warnings,
        }: Decoded,
        file: usize,
        first_ordinal: u64,
    ) -> Result<RecordBatch> {
        let source = &self.source;
        let rows = batch.num_rows();
        let name = &source.files[file].name;
        for warning in warnings {
            self.task.warn(Diagnostic {
                message: format!("{}: {}", source.pattern, warning.message),
                ..warning
            });
        }
        let before = self.rejected.fetch_add(faults.len() as u64, Relaxed);
        let room = source
            .max_errors
            .map_or(0, |most| most.saturating_sub(before));
        if let Some(Fault {
            line,
            column,
            error,
            ..
        }) = faults.get(usize::try_from(room).unwrap_or(usize::MAX))
        {
            let unit = if format_of(name.as_ref()).unwrap_or(source.format).is_text() {
                "line"
            } else {
                "row"
            };
            let column = column
                .iter()
                .map(|column| format!(", column `{column}`"))
                .join("");
            let message = format!("{name}, {unit} {line}{column}: {}", error.message);
            return Err(match source.max_errors {
                None => Diagnostic {
                    message,
                    ..error.clone()
                }
                .into(),
                Some(most) => Error::user(format!(
                    "more rows are bad than `max_errors: {most}` allows; the last: {message}"
                )),
            });
        }
        self.metrics
            .rejected
            .fetch_max(before + faults.len() as u64, Relaxed);

        let mut stored = batch
            .schema_ref()
            .fields()
            .iter()
            .zip(batch.columns())
            .peekable();
        assemble(&self.columns, rows, |wanted| {
            if let Some((_, values)) = stored.next_if(|(field, _)| field.name() == wanted.name()) {
                return Ok(values.clone());
            }
            if wanted.name() == ORDINAL {
                return Ok(Arc::new(UInt64Array::from_iter_values(
                    first_ordinal..first_ordinal + rows as u64,
                )));
            }
            match source
                .per_file
                .iter()
                .find(|(name, _)| name == wanted.name())
            {
                Some((_, values)) => Ok(take(
                    values,
                    &UInt32Array::from_value(file as u32, rows),
                    None,
                )?),
                None if is_hidden(wanted.name()) => Ok(fault_column(wanted, name, &faults, rows)),
                None => column(&batch, wanted.name()).cloned(),
            }
        })
    }
}

fn fault_column(wanted: &Field, file: &str, faults: &[Fault], rows: usize) -> ArrayRef {
    let mut faults = faults.iter().peekable();
    let by_row = (0..rows).map(|row| faults.next_if(|fault| fault.row == row));
    match shown(wanted.name()) {
        "line" => Arc::new(
            by_row
                .map(|fault| Some(fault?.line as i64))
                .collect::<Int64Array>(),
        ),
        "file" => Arc::new(
            by_row
                .map(|fault| fault.map(|_| file))
                .collect::<StringViewArray>(),
        ),
        "column" => Arc::new(
            by_row
                .map(|fault| fault?.column.as_deref())
                .collect::<StringViewArray>(),
        ),
        "error" => Arc::new(
            by_row
                .map(|fault| Some(&fault?.error.message))
                .collect::<StringViewArray>(),
        ),
        _ => Arc::new(
            by_row
                .map(|fault| Some(&fault?.raw))
                .collect::<StringViewArray>(),
        ),
    }
}
