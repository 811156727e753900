//! Reads the formats that carry their own types, and brings each file's columns to the source's.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use anabranch_core::columns::{self, abbreviate, batch_of, position, schema_of, type_name};
use anabranch_core::names::is_hidden;
use anabranch_core::panics::guarded;
use anabranch_core::sieve::Sieve;
use anabranch_core::types::{TEXT, common_type, field, unsupported};
use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, SchemaRef};
use itertools::Itertools;

use crate::files::InputFile;
use crate::files::part::Part;
use crate::files::read_ahead::{Ahead, ReadAhead};
use crate::format::Format;
use crate::format::drift::{Drift, Matched, undiscovered};
use crate::format::options::ReadOptions;
use crate::format::reader::{
    Decoded, Decoding, Fault, Inspected, Morsel, Morsels, Reader, Request,
};
use crate::inference::survey::Survey;
use crate::types::{self, Label, Misfit};

/// How such a format holds its batches.
pub(crate) struct Container {
    pub format: Format,
    /// A file's columns, and about how many rows it has.
    pub describe: fn(&InputFile) -> Result<(SchemaRef, u64)>,
    pub cut: fn(&Arc<InputFile>, &Part, &Request) -> Result<Pieces>,
}

pub(crate) type Pieces = Box<dyn Iterator<Item = Result<Piece>> + Send>;
pub(crate) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Starts to decode, and may leave out the rows that a sieve drops.
pub(crate) type Opening = Box<dyn FnOnce(&Sieve) -> Result<Batches> + Send>;

/// Consecutive rows of a file, with at least those of the requested columns that it has.
pub(crate) struct Piece {
    pub rows_before: u64,
    pub batches: Opening,
}

struct ColumnarReader {
    container: Container,
    options: ReadOptions,
    /// By file, the warning that it lacks columns.
    lacking: BTreeMap<String, Diagnostic>,
}

struct ColumnarMorsel {
    reader: Arc<ColumnarReader>,
    file: Arc<InputFile>,
    request: Request,
    piece: Piece,
    sieve: Sieve,
}

/// A column of the source, as the files so far have it.
struct Column {
    name: String,
    data_type: DataType,
    is_uuid: bool,
}

pub(crate) fn unreadable(file: &InputFile, format: Format, cause: impl Display) -> Error {
    Error::user(format!(
        "{} cannot be read as {}: {cause}",
        file.name,
        format.name()
    ))
}

impl Container {
    /// The libraries panic on some damaged files.
    fn guard<T>(&self, file: &InputFile, read: impl FnOnce() -> Result<T>) -> Result<T> {
        guarded(read).unwrap_or_else(|| Err(unreadable(file, self.format, "it is damaged")))
    }
}

/// Reads every file's schema, so that a file that differs is found before the run.
pub(crate) fn inspect(
    files: &[Arc<InputFile>],
    container: Container,
    options: ReadOptions,
) -> Result<Inspected> {
    let mut all: Vec<Column> = Vec::new();
    let mut schemas: Vec<SchemaRef> = Vec::new();
    let mut estimated_rows = 0_u64;
    for file in ReadAhead::new(files.to_vec(), Ahead::Tail) {
        let file = &file?;
        let (schema, rows) = container.guard(file, || (container.describe)(file))?;
        estimated_rows = estimated_rows.saturating_add(rows);
        if let Some(same) = schemas.last().filter(|last| **last == schema) {
            schemas.push(same.clone());
            continue;
        }
        let theirs = columns::names(&schema).collect_vec();
        if let Some(name) = theirs
            .iter()
            .duplicates()
            .chain(theirs.iter().filter(|name| is_hidden(name)))
            .next()
        {
            let cause = format!(
                "the column name `{}` is repeated or starts with a NUL",
                abbreviate(name)
            );
            return Err(unreadable(file, container.format, cause));
        }
        let matched = Matched::new(names(&all), &theirs);
        if options.drift == Drift::Fail && !schemas.is_empty() {
            matched.require_same(names(&all), &files[0].name, &theirs, &file.name)?;
        }
        all.extend(matched.added.iter().map(|&at| Column {
            name: theirs[at].to_owned(),
            data_type: DataType::Null,
            is_uuid: true,
        }));
        let positions = matched
            .positions
            .into_iter()
            .chain(matched.added.into_iter().map(Some));
        for (ours, stored) in all
            .iter_mut()
            .zip(positions)
            .filter_map(|(ours, at)| Some((ours, schema.field(at?))))
        {
            ours.take_in(
                stored,
                options.declared(stored.name(), theirs.iter().copied()),
                &file.name,
            )?;
        }
        schemas.push(schema);
    }
    for name in undiscovered(&options, files, names(&all))
        .into_iter()
        .filter(|_| options.drift == Drift::Union)
    {
        let data_type = options
            .declared(&name, [name.as_str()].into_iter())
            .cloned()
            .unwrap_or(TEXT);
        all.push(Column {
            name,
            data_type,
            is_uuid: false,
        });
    }
    let lacking = files
        .iter()
        .zip(&schemas)
        .filter(|_| options.drift == Drift::Union)
        .filter_map(|(file, schema)| {
            let matched = Matched::new(names(&all), &columns::names(schema).collect_vec());
            Some((file.name.clone(), matched.warning(names(&all), &file.name)?))
        });
    let lacking = lacking.collect();
    Ok(Inspected {
        reader: Arc::new(ColumnarReader {
            container,
            options,
            lacking,
        }),
        schema: schema_of(
            all.iter()
                .map(|column| field(&column.name, &column.data_type)),
        ),
        estimated_rows,
        hints: Vec::new(),
        found: Survey::default(),
        uuids: all
            .iter()
            .filter(|column| column.is_uuid)
            .map(|column| column.name.clone())
            .collect(),
    })
}

fn names(all: &[Column]) -> impl Iterator<Item = &str> + Clone {
    all.iter().map(|column| column.name.as_str())
}

impl Column {
    /// Widens it to hold the `stored` column of a `file`.
    fn take_in(
        &mut self,
        stored: &Field,
        declared: Option<&DataType>,
        file: &str,
    ) -> Result<(), Diagnostic> {
        self.is_uuid &= Label::of(stored) == Some(Label::Uuid) && declared.is_none();
        // Reading such a column fails, and a pipeline that does not use it runs.
        let theirs = Some(types::of_stored(stored))
            .filter(|theirs| unsupported(theirs).is_none())
            .unwrap_or(TEXT);
        self.data_type = declared
            .cloned()
            .or_else(|| common_type(&self.data_type, &theirs))
            .ok_or_else(|| {
                let name = &self.name;
                let ours = type_name(&self.data_type);
                let theirs = type_name(&theirs);
                Diagnostic::new(format!(
                    "the column `{name}` is {theirs} in {file}, and {ours} in the files before it"
                ))
                .help("give its type under `columns`")
            })?;
        Ok(())
    }
}

impl Reader for ColumnarReader {
    fn open(
        self: Arc<Self>,
        file: &Arc<InputFile>,
        part: &Part,
        request: &Request,
    ) -> Result<Morsels> {
        let mut pieces = self
            .container
            .guard(file, || (self.container.cut)(file, part, request))?;
        let file = file.clone();
        let request = request.clone();
        Ok(Box::new(std::iter::from_fn(move || {
            let piece = self
                .container
                .guard(&file, || pieces.next().transpose())
                .transpose()?;
            let reader = self.clone();
            let file = file.clone();
            let request = request.clone();
            Some(piece.map(|piece| {
                Box::new(ColumnarMorsel {
                    reader,
                    file,
                    request,
                    piece,
                    sieve: Sieve::new(),
                }) as _
            }))
        })))
    }
}

impl Morsel for ColumnarMorsel {
    fn sift(&mut self, sieve: &Sieve) {
        self.sieve = sieve.clone();
    }

    fn decode(self: Box<Self>, _: usize) -> Decoding {
        let Self {
            reader,
            file,
            request,
            piece: Piece {
                mut rows_before,
                batches,
            },
            sieve,
        } = *self;
        let mut batches = match reader.container.guard(&file, || batches(&sieve)) {
            Ok(batches) => batches,
            Err(error) => return Box::new(std::iter::once(Err(error))),
        };
        let mut warning = reader.lacking.get(&file.name).cloned();
        Box::new(std::iter::from_fn(move || {
            let next = || {
                let Some(batch) = batches.next().transpose()? else {
                    return Ok(None);
                };
                let decoded = reader.convert(&batch, &request.columns, &file, rows_before)?;
                rows_before += batch.num_rows() as u64;
                Ok(Some(Decoded {
                    warnings: Vec::from_iter(warning.take()),
                    ..decoded
                }))
            };
            reader.container.guard(&file, next).transpose()
        }))
    }
}

impl ColumnarReader {
    /// Brings a file's batch to the source's types.
    fn convert(
        &self,
        batch: &RecordBatch,
        wanted: &SchemaRef,
        file: &InputFile,
        rows_before: u64,
    ) -> Result<Decoded> {
        let schema = batch.schema_ref();
        let notation = &self.options.notation;
        let mut arrays = Vec::new();
        let mut faults = BTreeMap::new();
        for (index, column) in wanted.fields().iter().enumerate() {
            let name = column.name();
            let to = column.data_type();
            let is_in_place = schema
                .fields()
                .get(index)
                .is_some_and(|stored| stored.name() == name);
            let Some(at) = (if is_in_place {
                Some(index)
            } else {
                position(schema, name)
            }) else {
                arrays.push(new_null_array(to, batch.num_rows()));
                continue;
            };
            let from = schema.field(at);
            let values = batch.column(at);
            if values.data_type() == to && !to.is_nested() {
                arrays.push(values.clone());
                continue;
            }
            if let Some(what) = unsupported(&types::of_stored(from)) {
                let refusal = Diagnostic::new(format!(
                    "{}: the column `{name}` holds {what}, which cannot be read",
                    file.name
                ));
                return Err(refusal.help("leave it out with `drop` or `select`").into());
            }
            let converted = types::convert(values, from, to, notation);
            let (array, misfits) = converted
                .map_err(|error| Error::user(format!("{}, column `{name}`: {error}", file.name)))?;
            for row in misfits {
                let Misfit { value, expected } =
                    Misfit::in_row(&values.slice(row, 1), from, to, notation)?;
                let error = Diagnostic::new(format!("`{value}` cannot be read as {expected}")).help(
                    "give the column another type under `columns`, or set bad rows aside with `on_error: reject`",
                );
                let line = rows_before + row as u64 + 1;
                faults.entry(row).or_insert(Fault {
                    row,
                    line,
                    column: Some(name.clone()),
                    error,
                    raw: value,
                });
            }
            arrays.push(array);
        }
        Ok(Decoded {
            batch: batch_of(wanted, arrays, batch.num_rows())?,
            faults: faults.into_values().collect(),
            warnings: Vec::new(),
        })
    }
}
