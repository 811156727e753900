//! Reads the formats that carry their own types, and brings each file's columns to the source's.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use anabranch_pipeline::Diagnostic;
use arrow::array::{Array, RecordBatch, new_null_array};
use arrow::datatypes::{Field, SchemaRef};
use arrow::util::display::array_value_to_string;
use itertools::Itertools;

use super::exact::{convert, may_convert};
use super::files::{InputFile, different_columns};
use super::part::Part;
use super::{Decoded, Decoding, Fault, Format, Inspected, Morsel, Morsels, ReadOptions, Reader, Request};
use crate::Survey;
use crate::columns::{
    self, TEXT, abbreviate, arrow_type, batch_of, canonical, common_type, field, position, schema_of, type_name,
};
use crate::error::{Error, Result};

/// How such a format holds its batches.
pub(super) struct Container {
    /// A file's columns, and about how many rows it has.
    pub describe: fn(&InputFile) -> Result<(SchemaRef, u64)>,
    pub cut: fn(&Arc<InputFile>, &Part, &Request) -> Result<Pieces>,
}

pub(super) type Pieces = Box<dyn Iterator<Item = Result<Piece>> + Send>;
pub(super) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Consecutive rows of a file, with at least the requested columns.
pub(super) struct Piece {
    pub rows_before: u64,
    pub batches: Box<dyn FnOnce() -> Result<Batches> + Send>,
}

struct ColumnarReader {
    container: Container,
    options: ReadOptions,
}

struct ColumnarMorsel {
    reader: Arc<ColumnarReader>,
    request: Request,
    piece: Piece,
}

pub(super) fn unreadable(file: &InputFile, format: Format, cause: impl Display) -> Error {
    Error::user(format!("{} cannot be read as {}: {cause}", file.name, format.name()))
}

/// Reads every file's schema, so that a file that differs is found before the run.
pub(super) fn inspect(
    files: &[Arc<InputFile>],
    format: Format,
    container: Container,
    options: ReadOptions,
) -> Result<Inspected> {
    let (mut fields, mut estimated_rows): (Vec<Field>, _) = (Vec::new(), 0);
    for (index, file) in files.iter().enumerate() {
        let (schema, rows) = (container.describe)(file)?;
        estimated_rows += rows;
        let names = columns::names(&schema);
        if let Some(name) =
            names.clone().duplicates().chain(names.clone().filter(|name| columns::is_hidden(name))).next()
        {
            return Err(unreadable(
                file,
                format,
                format!("the column name `{}` is repeated or starts with a NUL", abbreviate(name)),
            ));
        }
        if index == 0 {
            fields.extend(schema.fields().iter().map(|column| field(column.name(), column.data_type())));
        }
        let theirs: Vec<_> = fields.iter().filter_map(|ours| position(&schema, ours.name())).unique().collect();
        if theirs.len() != fields.len() || theirs.len() != schema.fields().len() {
            return Err(
                different_columns(file, names, &files[0].name, fields.iter().map(|ours| ours.name().as_str())).into()
            );
        }
        for (ours, theirs) in
            fields.iter_mut().zip(theirs.into_iter().map(|index| canonical(schema.field(index).data_type())))
        {
            let declared = options.declared(ours.name(), names.clone()).map(arrow_type);
            let common = declared.or_else(|| common_type(ours.data_type(), &theirs)).ok_or_else(|| {
                let (name, ours, theirs) = (ours.name(), type_name(ours.data_type()), type_name(&theirs));
                Diagnostic::new(format!(
                    "the column `{name}` is {theirs} in {}, and {ours} in the files before it",
                    file.name
                ))
                .help("give its type under `columns`")
            })?;
            ours.set_data_type(common);
        }
    }
    let schema = schema_of(fields);
    Ok(Inspected {
        reader: Arc::new(ColumnarReader { container, options }),
        schema,
        estimated_rows,
        hints: Vec::new(),
        found: Survey::default(),
    })
}

impl Reader for ColumnarReader {
    fn open(self: Arc<Self>, file: &Arc<InputFile>, part: &Part, request: &Request) -> Result<Morsels> {
        let (pieces, request) = ((self.container.cut)(file, part, request)?, request.clone());
        Ok(Box::new(pieces.map_ok(move |piece| {
            Box::new(ColumnarMorsel { reader: self.clone(), request: request.clone(), piece }) as _
        })))
    }
}

impl Morsel for ColumnarMorsel {
    fn decode(self: Box<Self>, _: usize) -> Decoding {
        let Self { reader, request, piece: Piece { rows_before, batches } } = *self;
        let mut first_row = rows_before + 1;
        Box::new(std::iter::once(batches()).flatten_ok().map(move |batch| {
            let batch = batch??;
            first_row += batch.num_rows() as u64;
            reader.convert(&batch, &request.columns, first_row - batch.num_rows() as u64)
        }))
    }
}

impl ColumnarReader {
    /// Brings a file's batch to the source's types.
    fn convert(&self, batch: &RecordBatch, wanted: &SchemaRef, first_row: u64) -> Result<Decoded> {
        let (mut arrays, mut faults) = (Vec::new(), BTreeMap::new());
        for (index, column) in wanted.fields().iter().enumerate() {
            let is_in_place =
                batch.schema_ref().fields().get(index).is_some_and(|stored| stored.name() == column.name());
            let stored = if is_in_place { Some(index) } else { position(batch.schema_ref(), column.name()) };
            let stored = batch.column(stored.ok_or_else(|| Error::user("a file changed while it was being read"))?);
            let stored = columns::cast(stored, &canonical(stored.data_type()))?;
            if stored.data_type() == column.data_type() {
                arrays.push(stored);
                continue;
            }
            let to = column.data_type();
            // Older writers do not say which bytes are text. A nested type is one that all the files have in common.
            let (array, misfits) = match *to == TEXT || to.is_nested() || may_convert(stored.data_type(), to) {
                true => convert(&stored, to, &self.options.notation)?,
                false => {
                    (new_null_array(to, stored.len()), (0..stored.len()).filter(|&row| stored.is_valid(row)).collect())
                }
            };
            for row in misfits {
                let raw = array_value_to_string(&stored, row)?;
                let error = Diagnostic::new(format!("`{}` cannot be read as {}", abbreviate(&raw), type_name(to)));
                let error = error.help(
                    "give the column another type under `columns`, or set bad rows aside with `on_error: reject`",
                );
                faults.entry(row).or_insert(Fault {
                    row,
                    line: first_row + row as u64,
                    column: Some(column.name().clone()),
                    error,
                    raw,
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
