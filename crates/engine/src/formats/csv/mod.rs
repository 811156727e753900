//! Reads CSV and TSV. Each file has its own dialect and its own order of columns.

mod decode;
mod dialect;
mod records;

use std::sync::Arc;

use anabranch_pipeline::ColumnType;

use super::chunks::{Chunks, SAMPLE_BYTES, chunk_bytes, estimate_rows};
use super::files::InputFile;
use super::part::Part;
use super::shape::{DecimalComma, Node, Rules, has_decimal_comma};
use super::{Inspected, Morsel, Morsels, ReadOptions, Reader, Request, Shape, header};
use crate::columns;
use crate::error::Result;
use decode::{CsvMorsel, Layout};
use dialect::{Dialect, read_header};

struct CsvReader {
    options: ReadOptions,
    default_delimiter: u8,
    /// The first file that has a header, whose names the others must have too.
    first_file: String,
    decimal_comma: DecimalComma,
    shape: Shape,
    declared: Vec<Option<ColumnType>>,
}

pub(super) fn inspect(
    files: &[Arc<InputFile>],
    default_delimiter: u8,
    options: ReadOptions,
    known: Option<&Shape>,
) -> Result<Inspected> {
    let mut first = None;
    for file in files {
        if let Some(dialect) = read_header(&mut Chunks::open(file, options.encoding)?, default_delimiter, &options)? {
            first = Some((file.name.clone(), dialect.names, dialect.syntax.delimiter));
            break;
        }
    }
    let (first_file, names, delimiter) = match first {
        Some(first) => first,
        None => (String::new(), header::of_empty(&files[0], &options)?, default_delimiter),
    };
    let declared = names.iter().map(|name| options.declared(name, names.iter().map(String::as_str))).collect();
    let mut shape = Shape::default();
    shape.columns.extend(names.into_iter().map(|name| (name, Node::default())));
    let decimal_comma = if delimiter == b',' { DecimalComma::Doubtful } else { DecimalComma::Possible };
    let mut reader = CsvReader { options, default_delimiter, first_file, decimal_comma, shape, declared };

    let (mut sampled, mut bytes, mut rows) = (reader.shape.clone(), 0, 0);
    for file in files {
        let Some((mut chunks, dialect)) = reader.start(file)? else { continue };
        let layout = reader.layout(&dialect, file, reader.shape.columns.keys().map(String::as_str))?;
        if let Some(chunk) = chunks.next(SAMPLE_BYTES - bytes, |bytes| layout.cut(bytes))? {
            bytes += chunk.bytes.len();
            let is_last = chunk.is_last;
            rows += layout.observe(&reader, &layout.trim(chunk).0.into_text()?, &mut sampled, false);
            if !is_last || bytes >= SAMPLE_BYTES {
                break;
            }
        }
    }
    reader.shape = sampled;
    if (0..reader.declared.len())
        .any(|column| has_decimal_comma(&reader.shape.guess(column).reading(&reader.rules(column, false))))
    {
        reader.decimal_comma = DecimalComma::Seen;
    }
    if let Some(known) = known.filter(|known| known.columns.keys().eq(reader.shape.columns.keys())) {
        reader.shape = known.clone();
    }

    let (schema, hints) = reader.shape.describe(|column| reader.rules(column, false));
    let mut found =
        vec![("delimiter", if delimiter == b'\t' { "tab".to_owned() } else { char::from(delimiter).into() })];
    found.extend((reader.decimal_comma == DecimalComma::Seen).then(|| ("decimal_mark", ",".to_owned())));
    Ok(Inspected { found, reader: Arc::new(reader), schema, estimated_rows: estimate_rows(files, bytes, rows), hints })
}

impl CsvReader {
    fn start(&self, file: &Arc<InputFile>) -> Result<Option<(Chunks, Dialect)>> {
        let mut chunks = Chunks::open(file, self.options.encoding)?;
        Ok(read_header(&mut chunks, self.default_delimiter, &self.options)?.map(|dialect| (chunks, dialect)))
    }

    fn rules(&self, column: usize, is_past_sample: bool) -> Rules<'_> {
        Rules {
            declared: self.declared[column],
            notation: &self.options.notation,
            decimal_comma: self.decimal_comma,
            keeps_type: is_past_sample && self.options.rejects,
        }
    }

    /// Matches a file's header to the source's columns by name, and finds those that are `wanted`.
    fn layout<'a>(&self, dialect: &Dialect, file: &InputFile, wanted: impl Iterator<Item = &'a str>) -> Result<Layout> {
        let positions = header::positions(&self.shape, &self.first_file, file, &dialect.names)?;
        let wanted =
            wanted.filter_map(|name| self.shape.columns.get_index_of(name)).map(|column| (column, positions[column]));
        Ok(Layout { syntax: dialect.syntax, width: positions.len(), wanted: wanted.collect() })
    }
}

impl Reader for CsvReader {
    fn open(self: Arc<Self>, file: &Arc<InputFile>, part: &Part, request: &Request) -> Result<Morsels> {
        let Some((chunks, dialect)) = self.start(file)? else { return Ok(Box::new(std::iter::empty())) };
        let layout = Arc::new(self.layout(&dialect, file, columns::names(&request.columns))?);
        let framing = layout.clone();
        let mut chunks = chunks.confined(part, move |bytes| framing.cut(bytes))?;
        let (mut warning, request) = (dialect.has_title.then(header::skipped_title), request.clone());
        Ok(Box::new(std::iter::from_fn(move || {
            let chunk = chunks.next(chunk_bytes(request.batch_rows), |bytes| layout.cut(bytes)).transpose()?;
            Some(chunk.map(|chunk| {
                let (chunk, trimmed) = layout.trim(chunk);
                let warnings = warning.take().into_iter().chain(trimmed).collect();
                Box::new(CsvMorsel {
                    reader: self.clone(),
                    layout: layout.clone(),
                    request: request.clone(),
                    chunk,
                    warnings,
                }) as Box<dyn Morsel>
            }))
        })))
    }
}
