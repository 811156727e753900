//! A pass over a source's files.
//!
//! The lanes share one queue. Each takes the next morsel from it and decodes that on its own, so a
//! slow lane takes fewer, and a row's ordinal, which is its morsel's number and its place there,
//! does not depend on the lanes. On a cluster, each worker has a queue of its own, over a
//! consecutive share of the bytes.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anabranch_core::columns::{self, ORDINAL, assemble, column, schema_of};
use anabranch_core::condition::{Bounds, Condition};
use anabranch_core::names::{is_hidden, shown};
use anabranch_core::types::{TEXT, field};
use anabranch_core::{Error, Result};
use anabranch_engine::operators::{Lane, Source};
use anabranch_engine::plan::Demand;
use anabranch_engine::runtime::{Share, SourceMetrics, Task};
use anabranch_formats::catalog::format_of;
use anabranch_formats::files::InputFile;
use anabranch_formats::files::chunks::chunk_bytes;
use anabranch_formats::files::part::Part;
use anabranch_formats::{
    Decoded, Decoding, FAULT_COLUMNS, Fault, Format, Inspected, Morsel, Morsels, ReadOptions,
    Reader, Request, Shape, Survey, partition_keys, partition_values,
};
use anabranch_pipeline::Diagnostic;
use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray, UInt32Array, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, SchemaRef};
use itertools::Itertools;
use parking_lot::Mutex;

/// A smaller text file is read by one worker.
const MIN_CHUNKS_TO_CUT: usize = 4;
#[derive(Clone)]
pub(crate) struct FileSource {
    pattern: String,
    format: Format,
    files: Arc<[Arc<InputFile>]>,
    reader: Arc<dyn Reader>,
    /// The columns that are inside the files.
    stored: SchemaRef,
    /// The columns that have one value for each file.
    per_file: Vec<(String, ArrayRef)>,
    /// How many rows may be rejected; `None` if the first fault fails the run.
    max_errors: Option<u64>,
    found: Survey,
    /// The names of those that are read, if not all are.
    pub only: Option<Arc<HashSet<String>>>,
    /// Whether a text file may be cut between workers.
    pub cuts_text: bool,
}

impl FileSource {
    pub fn new(
        pattern: &str,
        format: Format,
        files: Vec<Arc<InputFile>>,
        inspected: &Inspected,
        options: &ReadOptions,
        max_errors: Option<u64>,
    ) -> Result<Self> {
        let keys = partition_keys(&files)
            .into_iter()
            .filter(|key| inspected.schema.column_with_name(key).is_none());
        let per_file = keys.clone().map(|key| {
            let declared = options
                .declared(key, keys.clone())
                .and_then(columns::column_type);
            Ok((
                key.to_owned(),
                partition_values(&files, key, options, declared)?,
            ))
        });
        let per_file = per_file.collect::<Result<_>>()?;
        let reader = inspected.reader.clone();
        let stored = inspected.schema.clone();
        let pattern = pattern.to_owned();
        let files = files.into();
        let found = inspected.found.clone();
        Ok(Self {
            pattern,
            format,
            files,
            reader,
            stored,
            per_file,
            max_errors,
            found,
            only: None,
            cuts_text: true,
        })
    }

    /// How much of the pass each file counts for, if it is read.
    fn weights(&self, condition: &Condition) -> Result<Vec<Option<u64>>> {
        let values = |name: &str| {
            self.per_file
                .iter()
                .find(|(key, _)| key == name)
                .map(|(_, values)| values)
        };
        let condition = condition.over(&|name| values(name).map(|_| name));
        // Only its folders or its name rule a file out. `anabranch init` parses every value behind
        // `filter: false`.
        let condition = if condition.columns().is_empty() {
            Condition::ALWAYS
        } else {
            condition
        };
        let bounds = |column: &Field| Ok(values(column.name()).map(Bounds::constant));
        let may_match = condition.may_match(&self.schema(), self.files.len(), bounds)?;
        let weights = self.files.iter().zip(may_match).map(|(file, may_match)| {
            let is_wanted = may_match
                && self
                    .only
                    .as_ref()
                    .is_none_or(|names| names.contains(file.outer_name()));
            is_wanted.then(|| Part::weight(file))
        });
        Ok(weights.collect())
    }

    pub fn add_file_name(&mut self, column: &str) {
        let names = StringViewArray::from_iter_values(self.files.iter().map(|file| &file.name));
        self.per_file.push((column.to_owned(), Arc::new(names)));
    }

    /// As [`Self::add_file_name`], with the name of the zip for a file that is inside one.
    pub fn add_outer_name(&mut self, column: &str) {
        let names =
            StringViewArray::from_iter_values(self.files.iter().map(|file| file.outer_name()));
        self.per_file.push((column.to_owned(), Arc::new(names)));
    }

    pub fn schema(&self) -> SchemaRef {
        let stored = self.stored.fields().iter().map(|field| (**field).clone());
        let per_file = self
            .per_file
            .iter()
            .map(|(name, values)| field(name, values.data_type()));
        let faults = FAULT_COLUMNS.iter().filter(|_| self.max_errors.is_some());
        let faults = faults.map(|(hidden, name)| {
            field(
                *hidden,
                if *name == "line" {
                    &DataType::Int64
                } else {
                    &TEXT
                },
            )
        });
        schema_of(stored.chain(per_file).chain(faults))
    }
}

impl Source for FileSource {
    fn describe(&self) -> String {
        format!("read {} as {}", self.pattern, self.format.name())
    }

    fn files(&self) -> Option<usize> {
        Some(self.files.len())
    }

    fn survey(&self) -> Survey {
        Survey {
            is_inferred: self.format.is_inferred(),
            ..self.found.clone()
        }
    }

    fn scan(
        &self,
        task: &Task,
        columns: &SchemaRef,
        share: &Share,
        metrics: Arc<SourceMetrics>,
    ) -> Vec<Lane> {
        // Whether a row is rejected must not depend on which of its columns are used, nor on the
        // filters below.
        let wanted = Demand::of(columns::names(columns)).columns;
        let rejects = self.max_errors.is_some();
        let stored = columns::retain(&self.stored, |name| rejects || wanted.contains(name));
        let condition = if rejects {
            Arc::new(Condition::ALWAYS)
        } else {
            task.condition.clone()
        };
        let weights = match self.weights(&condition) {
            Ok(weights) => weights,
            Err(error) => return vec![Box::new(std::iter::once(Err(error)))],
        };
        // Rows and errors are counted against a limit in one place.
        let is_divisible =
            task.rows_wanted.is_none() && self.max_errors.is_none_or(|most| most == u64::MAX);
        let batch_rows = task.run.settings.batch_rows;
        let pass = Arc::new(Pass {
            share: share.part(weights.iter().flatten().sum(), is_divisible),
            weights,
            source: self.clone(),
            task: task.clone(),
            request: Request {
                columns: stored,
                condition,
                batch_rows,
                chunk_bytes: chunk_bytes(batch_rows),
            },
            columns: columns.clone(),
            queue: Mutex::new(MorselQueue {
                morsels: share.first_morsel(),
                ..MorselQueue::default()
            }),
            rejected: AtomicU64::new(0),
            metrics,
        });
        let lane = |left| {
            Box::new(LaneReader {
                pass: pass.clone(),
                current: None,
                left,
            }) as Lane
        };
        share.limits(task.rows_wanted).map(lane).collect()
    }
}

struct Pass {
    source: FileSource,
    weights: Vec<Option<u64>>,
    /// What this worker reads, by the weight of the files.
    share: Range<u64>,
    task: Task,
    request: Request,
    columns: SchemaRef,
    queue: Mutex<MorselQueue>,
    rejected: AtomicU64,
    metrics: Arc<SourceMetrics>,
}

#[derive(Default)]
struct MorselQueue {
    /// How many files have been come to, and their weight.
    files: usize,
    weight: u64,
    /// How many of the files start in this worker's share.
    files_read: u64,
    morsels: u64,
    open: Option<Morsels>,
}

/// A morsel that is being decoded.
struct Current {
    file: usize,
    next_ordinal: u64,
    decoding: Decoding,
}

struct LaneReader {
    pass: Arc<Pass>,
    current: Option<Current>,
    /// The rows that are still wanted.
    left: u64,
}

impl Iterator for LaneReader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch()
            .map_err(|error| self.pass.finish_widening(error))
            .transpose()
    }
}

impl LaneReader {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.left > 0 {
            if let Some(current) = &mut self.current
                && let Some(decoded) = current.decoding.next()
            {
                let mut decoded = decoded?;
                let rows = self.left.min(decoded.batch.num_rows() as u64);
                decoded.batch = decoded.batch.slice(0, rows as usize);
                decoded.faults.retain(|fault| (fault.row as u64) < rows);
                self.left -= rows;
                current.next_ordinal += rows;
                return self
                    .pass
                    .complete(decoded, current.file, current.next_ordinal - rows)
                    .map(Some);
            }
            let mut queue = self.pass.queue.lock();
            let Some(morsel) = self.pass.next_morsel(&mut queue)? else {
                break;
            };
            let file = queue.files - 1;
            let next_ordinal = queue.morsels << 32;
            drop(queue);
            self.current = Some(Current {
                file,
                next_ordinal,
                decoding: morsel.decode(self.left as usize),
            });
        }
        Ok(None)
    }
}

impl Pass {
    fn next_morsel(&self, queue: &mut MorselQueue) -> Result<Option<Box<dyn Morsel>>> {
        loop {
            if let Some(morsel) = queue.open.as_mut().and_then(Iterator::next) {
                queue.morsels += 1;
                return morsel.map(Some);
            }
            queue.open = None;
            let Some(file) = self.source.files.get(queue.files) else {
                return Ok(None);
            };
            queue.files += 1;
            let Some(weight) = self.weights[queue.files - 1] else {
                continue;
            };
            let cuts_text = self.source.cuts_text
                && file.bytes() > (MIN_CHUNKS_TO_CUT * self.request.chunk_bytes) as u64;
            let part = Part::new(
                file,
                queue.weight,
                &self.share,
                cuts_text,
                self.task.run.monitor.clone(),
            );
            queue.weight += weight;
            let Some(part) = part else { continue };
            queue.files_read += u64::from(part.has_start());
            self.metrics.files_read.fetch_max(queue.files_read, Relaxed);
            queue.open = Some(
                self.source
                    .reader
                    .clone()
                    .open(file, &part, &self.request)?,
            );
            self.task
                .run
                .guesses
                .lock()
                .extend(part.into_guess_check(&self.task.step));
        }
    }

    /// If the pass must start again with wider types, first looks at the rest, so that once is
    /// likely to be enough.
    fn finish_widening(&self, error: Error) -> Error {
        let Some(mut shape) = Shape::asked_for_by(&error) else {
            return error;
        };
        let mut queue = self.queue.lock();
        while !self.task.run.monitor.is_cancelled() && self.task.rows_wanted.is_none() {
            match self
                .next_morsel(&mut queue)
                .and_then(|morsel| morsel.map(|morsel| morsel.observe(&mut shape)).transpose())
            {
                Ok(Some(())) => {}
                Ok(None) => break,
                Err(error) => return error,
            }
        }
        shape.into_restart(&self.task.step)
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
