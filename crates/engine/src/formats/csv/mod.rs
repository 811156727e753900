//! Reads CSV and TSV. Each file has its own dialect and its own order of columns.

mod decode;
mod dialect;
#[cfg(test)]
mod fuzz;
mod grid;
mod layout;
mod records;

use std::sync::Arc;

use anabranch_pipeline::{ColumnType, Diagnostic};
use itertools::Itertools;

use super::chunks::{Chunks, SAMPLE_BYTES, estimate_rows};
use super::files::InputFile;
use super::part::Part;
use super::shape::{DecimalComma, Node, Rules, has_decimal_comma, is_number};
use super::values::Spelling;
use super::{Family, Format, Inspected, Morsel, Morsels, ReadOptions, Reader, Request, Shape, header, text_writer};
use crate::error::Result;
use crate::{Survey, columns};
use decode::CsvMorsel;
use dialect::{Dialect, read_header};
use layout::Layout;

pub(crate) const CSV: Format = delimited::<b','>(&["csv"]);
pub(super) const TSV: Format = delimited::<b'\t'>(&["tsv", "tab"]);

const fn delimited<const DELIMITER: u8>(extensions: &'static [&'static str]) -> Format {
    Format {
        extensions,
        family: Family::Delimited(DELIMITER),
        compressions: text_writer::COMPRESSIONS,
        inspect: |files, options, known| inspect(files, DELIMITER, options, known),
        write: |outlet, writing, rows| Box::pin(text_writer::delimited(outlet, writing, rows)),
    }
}

struct CsvReader {
    options: ReadOptions,
    default_delimiter: u8,
    /// The first file that has a header, whose names the others must have too.
    first_file: String,
    decimal_comma: DecimalComma,
    shape: Shape,
    declared: Vec<Option<ColumnType>>,
}

fn inspect(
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
        None => (String::new(), header::of_empty(files, &options)?, default_delimiter),
    };
    let declared = names.iter().map(|name| options.declared(name, names.iter().map(String::as_str))).collect();
    let mut shape = Shape::default();
    shape.columns.extend(names.into_iter().map(|name| (name, Node::default())));
    let decimal_comma = if delimiter == b',' { DecimalComma::Doubtful } else { DecimalComma::Possible };
    let mut reader = CsvReader { options, default_delimiter, first_file, decimal_comma, shape, declared };

    let (mut sampled, mut bytes, mut rows, mut found) = (reader.shape.clone(), 0, 0, Survey::default());
    for file in files {
        let Some((mut chunks, dialect)) = reader.start(file)? else { continue };
        let layout = reader.layout(&dialect, file, reader.shape.columns.keys().map(String::as_str))?;
        // Each of several files may have a dialect of its own.
        found.options.extend(dialect.options().filter(|_| files.len() == 1));
        found.warnings.extend(dialect.warnings);
        if let Some(mut chunk) = chunks.next(SAMPLE_BYTES - bytes, |bytes| layout.cut(bytes))? {
            bytes += chunk.bytes.len();
            let is_last = chunk.is_last;
            found.warnings.extend(layout.trim(&mut chunk, &reader.options));
            rows += layout.observe(&reader, &chunk.into_text()?.text, usize::MAX, &mut sampled, false);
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
    found.options.extend(reader.spellings());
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

    /// The options that name the spellings which were found, where all columns agree.
    fn spellings(&self) -> impl Iterator<Item = (&'static str, String)> {
        let columns = (0..self.declared.len()).map(|column| {
            let guess = self.shape.guess(column);
            (guess.reading(&self.rules(column, false)), guess.example.is_some_and(|example| example.contains('/')))
        });
        let (numbers, others): (Vec<_>, Vec<_>) = columns.partition(|(reading, _)| is_number(reading.column_type));
        let has_comma = !numbers.is_empty() && numbers.iter().all(|(reading, _)| has_decimal_comma(reading));
        let dates = others.into_iter().filter(|(reading, _)| reading.spelling != Spelling::Plain).all_equal_value();
        let dates = dates.ok().filter(|(reading, has_slashes)| *has_slashes && reading.column_type == ColumnType::Date);
        let format = dates.map(|(dates, _)| if dates.spelling == Spelling::European { "%d/%m/%Y" } else { "%m/%d/%Y" });
        let options = [("decimal_mark", has_comma.then_some(",")), ("date_format", format)];
        options.into_iter().filter_map(|(option, value)| Some((option, value?.to_owned())))
    }

    /// Matches a file's header to the source's columns by name, and finds those that are `wanted`.
    fn layout<'a>(&self, dialect: &Dialect, file: &InputFile, wanted: impl Iterator<Item = &'a str>) -> Result<Layout> {
        let by_name = || header::positions(&self.shape, &self.first_file, file, &dialect.names);
        let positions = dialect.positions.clone().map_or_else(by_name, Ok)?;
        let wanted =
            wanted.filter_map(|name| self.shape.columns.get_index_of(name)).map(|column| (column, positions[column]));
        Ok(Layout::new(dialect, wanted.collect(), &self.options))
    }
}

impl Reader for CsvReader {
    fn open(self: Arc<Self>, file: &Arc<InputFile>, part: &Part, request: &Request) -> Result<Morsels> {
        let Some((chunks, dialect)) = self.start(file)? else { return Ok(Box::new(std::iter::empty())) };
        let layout = Arc::new(self.layout(&dialect, file, columns::names(&request.columns))?);
        let framing = layout.clone();
        let mut chunks = match self.options.skip_footer {
            // No worker could tell that its last lines are not the footer.
            Some(1..) => chunks.uncut(part),
            _ => chunks.confined(part, move |bytes| framing.cut(bytes))?,
        };
        let (mut warnings, request) = (dialect.warnings, request.clone());
        let is_comma_inferred = self.decimal_comma == DecimalComma::Seen && self.options.notation.numbers.is_none();
        if is_comma_inferred && dialect.syntax.delimiter == b',' {
            let mixed =
                Diagnostic::new("files with commas between their fields are read with the others' decimal comma");
            warnings.push(mixed.help("read them in a step of their own, or confirm it with `decimal_mark`"));
        }
        Ok(Box::new(std::iter::from_fn(move || {
            let chunk = chunks.next(request.chunk_bytes, |bytes| layout.cut(bytes)).transpose()?;
            Some(chunk.map(|mut chunk| {
                let warnings = warnings.drain(..).chain(layout.trim(&mut chunk, &self.options)).collect();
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
