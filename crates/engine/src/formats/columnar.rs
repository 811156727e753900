//! Reads the formats that carry their own types: Parquet by row groups, and Arrow by batches.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{BufReader, Read, Seek};
use std::sync::Arc;

use anabranch_pipeline::Diagnostic;
use arrow::array::{Array, RecordBatch, RecordBatchReader};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::ipc::reader::{FileReader, StreamReader};
use arrow::util::display::array_value_to_string;
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::metadata::PageIndexPolicy;

use super::exact::convert;
use super::files::{InputFile, different_columns};
use super::part::Part;
use super::{Compression, Decoded, Decoding, Fault, Format, Inspected, Morsel, Morsels, ReadOptions, Reader, Request};
use crate::Survey;
use crate::columns::{
    self, TEXT, abbreviate, arrow_type, batch_of, canonical, common_type, field, schema_of, type_name,
};
use crate::error::{AtPath, Error, Result};
use crate::operators::slices;
use crate::storage::Blob;

/// A guess, for the number of rows in an Arrow file.
const VALUE_BYTES: u64 = 8;
/// Nested values are walked by recursion. Arrow's own reader has such a limit.
const MAX_PARQUET_LEVELS: usize = 100;

struct ColumnarReader {
    format: Format,
    options: ReadOptions,
}

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

struct ColumnarMorsel {
    reader: Arc<ColumnarReader>,
    request: Request,
    /// The number of its first row in the file.
    first_row: u64,
    batches: Box<dyn FnOnce() -> Result<Batches> + Send>,
}

fn unreadable(file: &InputFile, format: Format, cause: impl Display) -> Error {
    Error::user(format!("{} cannot be read as {}: {cause}", file.name, format.name()))
}

/// Reads every file's schema, so that a file that differs is found before the run.
pub(super) fn inspect(files: &[Arc<InputFile>], format: Format, options: ReadOptions) -> Result<Inspected> {
    let (mut fields, mut estimated_rows): (Vec<Field>, _) = (Vec::new(), 0);
    for (index, file) in files.iter().enumerate() {
        if Compression::of(file.name.as_ref()).is_some() {
            return Err(unreadable(file, format, "the format has its own compression; unpack the file first"));
        }
        let schema = if format == Format::Parquet {
            let metadata = parquet_metadata(file)?;
            if metadata.parquet_schema().columns().iter().any(|leaf| leaf.path().parts().len() > MAX_PARQUET_LEVELS) {
                return Err(unreadable(
                    file,
                    format,
                    format!("a column is nested more than {MAX_PARQUET_LEVELS} deep"),
                ));
            }
            estimated_rows += metadata.metadata().file_metadata().num_rows().max(0) as u64;
            metadata.schema().clone()
        } else {
            let schema = arrow_reader(file)?.schema();
            estimated_rows += file.stamp.bytes / VALUE_BYTES / schema.fields().len().max(1) as u64;
            schema
        };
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
        reader: Arc::new(ColumnarReader { format, options }),
        schema,
        estimated_rows,
        hints: Vec::new(),
        found: Survey::default(),
    })
}

fn position(schema: &Schema, name: &str) -> Option<usize> {
    schema.index_of(columns::resolve(name, columns::names(schema)).ok()?).ok()
}

fn parquet_metadata(file: &InputFile) -> Result<ArrowReaderMetadata> {
    parquet_footer(&file.open()?, PageIndexPolicy::Skip).map_err(|cause| unreadable(file, Format::Parquet, cause))
}

/// A file's footer, set to decode text straight into views.
pub fn parquet_footer(file: &Blob, pages: PageIndexPolicy) -> Result<ArrowReaderMetadata, ParquetError> {
    let stored = ArrowReaderMetadata::load(file, ArrowReaderOptions::new().with_page_index_policy(pages))?;
    let roots = stored.parquet_schema().root_schema().get_fields();
    let fields = stored.schema().fields().iter().zip(roots).map(|(column, root)| {
        let data_type = match canonical(column.data_type()) {
            TEXT => TEXT,
            // Spark's old timestamps reach beyond the years that nanoseconds can hold.
            DataType::Timestamp(_, zone) if root.is_primitive() && root.get_physical_type() == PhysicalType::INT96 => {
                DataType::Timestamp(TimeUnit::Microsecond, zone)
            }
            _ => column.data_type().clone(),
        };
        (**column).clone().with_data_type(data_type)
    });
    ArrowReaderMetadata::try_new(stored.metadata().clone(), ArrowReaderOptions::new().with_schema(schema_of(fields)))
}

/// A reader of some `columns` of one row group.
pub fn row_group(
    mut file: Blob,
    footer: ArrowReaderMetadata,
    group: usize,
    columns: ProjectionMask,
) -> Result<ParquetRecordBatchReaderBuilder<Blob>> {
    let chunks = footer.metadata().row_group(group).columns().iter().enumerate();
    file.prefetch(chunks.filter(|(leaf, _)| columns.leaf_included(*leaf)).map(|(_, chunk)| {
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()).unsigned_abs();
        start..start.saturating_add(chunk.compressed_size().unsigned_abs())
    }))?;
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer);
    Ok(builder.with_row_groups(vec![group]).with_projection(columns))
}

/// Arrow has a file format and a stream format, and both are saved as `.arrow`.
fn arrow_reader(file: &InputFile) -> Result<Box<dyn RecordBatchReader + Send>> {
    let (mut opened, mut magic) = (file.open()?, Vec::new());
    opened.by_ref().take(6).read_to_end(&mut magic).and_then(|_| opened.rewind()).at_path(&file.name)?;
    let invalid = |cause| unreadable(file, Format::Arrow, cause);
    match &magic[..] {
        b"ARROW1" => Ok(Box::new(FileReader::try_new(BufReader::new(opened), None).map_err(invalid)?)),
        [0xFF, 0xFF, 0xFF, 0xFF, ..] => {
            Ok(Box::new(StreamReader::try_new(BufReader::new(opened), None).map_err(invalid)?))
        }
        _ => Err(unreadable(file, Format::Arrow, "it does not start as an Arrow file does")),
    }
}

impl Reader for ColumnarReader {
    fn open(self: Arc<Self>, file: &Arc<InputFile>, part: &Part, request: &Request) -> Result<Morsels> {
        let (file, request, format) = (file.clone(), request.clone(), self.format);
        let (batch_rows, wanted) = (request.batch_rows, request.columns.clone());
        let morsel = move |rows_before: u64, batches| {
            let first_row = rows_before + 1;
            Box::new(ColumnarMorsel { reader: self.clone(), request: request.clone(), first_row, batches })
                as Box<dyn Morsel>
        };
        if format == Format::Arrow {
            let (mut rows, batches) = (0, part.has_start().then(|| arrow_reader(&file)).transpose()?);
            return Ok(Box::new(batches.into_iter().flatten().map(move |batch| {
                let batch = batch.map_err(|cause| unreadable(&file, format, cause))?;
                rows += batch.num_rows() as u64;
                Ok(morsel(
                    rows - batch.num_rows() as u64,
                    Box::new(move || Ok(Box::new(slices(batch, batch_rows).map(Ok)) as Batches)),
                ))
            })));
        }
        let metadata = parquet_metadata(&file)?;
        let roots = columns::names(&wanted).filter_map(|name| position(metadata.schema(), name));
        let mask = ProjectionMask::roots(metadata.parquet_schema(), roots);
        let sizes = metadata.metadata().row_groups().iter().map(|group| group.num_rows().max(0) as u64);
        let rows = sizes.clone().sum();
        let spans = sizes.scan(0, |end, size| Some((std::mem::replace(end, *end + size), *end)));
        let groups = spans.enumerate().filter(|(_, (start, end))| part.has(start.midpoint(*end), rows)).collect_vec();
        Ok(Box::new(groups.into_iter().map(move |(group, (rows_before, _))| {
            let (file, metadata, mask) = (file.clone(), metadata.clone(), mask.clone());
            Ok(morsel(
                rows_before,
                Box::new(move || {
                    let batches = row_group(file.open()?, metadata, group, mask)?.with_batch_size(batch_rows).build();
                    let batches = batches.map_err(|cause| unreadable(&file, format, cause))?;
                    Ok(Box::new(batches.map(move |batch| batch.map_err(|cause| unreadable(&file, format, cause))))
                        as Batches)
                }),
            ))
        })))
    }
}

impl Morsel for ColumnarMorsel {
    fn decode(self: Box<Self>, _: usize) -> Decoding {
        let Self { reader, request, mut first_row, batches } = *self;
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
            let (array, misfits) = convert(&stored, column.data_type(), &self.options.notation)?;
            for row in misfits {
                let raw = array_value_to_string(&stored, row)?;
                let error = Diagnostic::new(format!(
                    "`{}` cannot be read as {}",
                    abbreviate(&raw),
                    type_name(column.data_type())
                ));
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
