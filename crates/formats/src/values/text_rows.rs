//! Rows as CSV and as JSON.

use std::sync::{Arc, LazyLock};

use anabranch_core::Error;
use anabranch_core::types::{TEXT, field};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewArray, StructArray};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowNativeType, DataType, Field, FieldRef, Float32Type, Float64Type, Schema,
};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};

static JSON: LazyLock<EncoderOptions> = LazyLock::new(|| {
    EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(Exact))
});

/// Writes CSV in which NULL is an empty field and `''` is `""`.
#[derive(Clone, Copy, Debug)]
pub struct CsvRows {
    /// What stands between two fields.
    pub delimiter: u8,
    /// What ends a row.
    pub line_end: &'static str,
    /// Whether a field that needs quotes gets them.
    pub has_quotes: bool,
}

/// Writes each row as a JSON object that has every column.
#[derive(Clone, Copy, Debug)]
pub struct JsonRows;

impl CsvRows {
    /// With commas, line feeds and quotes.
    pub const PLAIN: Self = Self {
        delimiter: b',',
        line_end: "\n",
        has_quotes: true,
    };

    /// Appends the line of column names.
    pub fn header(self, schema: &Schema, text: &mut String) {
        for (index, name) in anabranch_core::columns::names(schema).enumerate() {
            text.extend((index > 0).then_some(char::from(self.delimiter)));
            let start = text.len();
            text.push_str(name);
            // A reader may take any of these for the delimiter.
            self.quote_from(start, text, name.contains([',', ';', '\t', '|']));
        }
        text.push_str(self.line_end);
    }

    /// Appends a line for each row.
    pub fn rows(self, batch: &RecordBatch, text: &mut String) -> Result<(), ArrowError> {
        let columns = batch
            .columns()
            .iter()
            .map(flattened)
            .collect::<Result<Vec<_>, _>>()?;
        let options = FormatOptions::new();
        let formatters = columns.iter().map(|column| {
            Ok((
                column.logical_nulls(),
                ArrayFormatter::try_new(column, &options)?,
            ))
        });
        let formatters = formatters.collect::<Result<Vec<_>, ArrowError>>()?;
        for row in 0..batch.num_rows() {
            for (index, (nulls, formatter)) in formatters.iter().enumerate() {
                if index > 0 {
                    text.push(char::from(self.delimiter));
                }
                if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                    let start = text.len();
                    formatter
                        .value(row)
                        .write(text)
                        .map_err(|_| unprintable(batch.schema_ref().field(index)))?;
                    self.quote_from(start, text, false);
                }
            }
            text.push_str(self.line_end);
        }
        Ok(())
    }

    /// Puts the field that starts at `start` in quotes, if it needs them.
    fn quote_from(self, start: usize, text: &mut String, is_forced: bool) {
        let is_special = |byte: u8| byte == self.delimiter || matches!(byte, b'"' | b'\n' | b'\r');
        let has_special = || {
            text.as_bytes()[start..]
                .iter()
                .fold(false, |found, byte| found | is_special(*byte))
        };
        if self.has_quotes && (is_forced || start == text.len() || has_special()) {
            let field = text.split_off(start).replace('"', "\"\"");
            text.extend(["\"", &field, "\""]);
        }
    }
}

impl JsonRows {
    /// Appends each row, followed by `separator`.
    pub fn rows(
        self,
        batch: &RecordBatch,
        separator: &str,
        text: &mut Vec<u8>,
    ) -> Result<(), ArrowError> {
        let rows = StructArray::from(batch.clone());
        let root = Arc::new(field("", rows.data_type()));
        let mut encoder = make_encoder(&root, &rows, &JSON)?;
        for row in 0..batch.num_rows() {
            encoder.encode(row, text);
            text.extend(separator.as_bytes());
        }
        Ok(())
    }
}

/// A nested column as JSON text, and any other as it is.
pub fn flattened(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if !column.data_type().is_nested() {
        return Ok(column.clone());
    }
    let root = Arc::new(field("", column.data_type()));
    let mut encoder = make_encoder(&root, column, &JSON)?;
    let values = (0..column.len()).map(|row| {
        let mut json = Vec::new();
        column
            .is_valid(row)
            .then(|| encoder.encode(row, &mut json))?;
        String::from_utf8(json).ok()
    });
    Ok(Arc::new(values.collect::<StringViewArray>()))
}

fn unprintable(column: &Field) -> ArrowError {
    let message = format!(
        "the column `{}` holds a date or a time beyond the calendar",
        column.name()
    );
    ArrowError::ExternalError(Box::new(Error::user(message)))
}

/// Encodes the values that Arrow would change. It writes null for NaN and infinity, which get their
/// names as strings here, and for a time beyond the calendar it writes the text of an error.
#[derive(Debug)]
struct Exact;

struct FloatEncoder<T: ArrowNativeType>(ScalarBuffer<T>);

struct TimeEncoder(StringViewArray);

/// Writes a map as an object, whatever type its keys have.
struct MapEncoder<'a> {
    offsets: &'a [i32],
    keys: NullableEncoder<'a>,
    values: NullableEncoder<'a>,
}

impl EncoderFactory for Exact {
    fn make_default_encoder<'a>(
        &self,
        column: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        if array.data_type().is_temporal() {
            let texts = cast(array, &TEXT).map_err(|_| unprintable(column))?;
            let encoder = Box::new(TimeEncoder(texts.as_string_view().clone()));
            return Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())));
        }
        let encoder: Box<dyn Encoder> = match array.data_type() {
            DataType::Float64 => Box::new(FloatEncoder(
                array.as_primitive::<Float64Type>().values().clone(),
            )),
            DataType::Float32 => Box::new(FloatEncoder(
                array.as_primitive::<Float32Type>().values().clone(),
            )),
            DataType::Map(..) => {
                let maps = array.as_map();
                let part = |at: usize| {
                    make_encoder(
                        &maps.entries().fields()[at],
                        maps.entries().column(at),
                        options,
                    )
                };
                Box::new(MapEncoder {
                    offsets: maps.value_offsets(),
                    keys: part(0)?,
                    values: part(1)?,
                })
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

impl<T: ArrowNativeType + ryu::Float + Into<f64>> Encoder for FloatEncoder<T> {
    fn encode(&mut self, row: usize, json: &mut Vec<u8>) {
        let value = self.0[row];
        let quote = if value.into().is_finite() { "" } else { "\"" };
        [quote, ryu::Buffer::new().format(value), quote]
            .iter()
            .for_each(|part| json.extend(part.as_bytes()));
    }
}

impl Encoder for MapEncoder<'_> {
    fn encode(&mut self, row: usize, json: &mut Vec<u8>) {
        let first = self.offsets[row] as usize;
        json.push(b'{');
        for entry in first..self.offsets[row + 1] as usize {
            json.extend((entry > first).then_some(b','));
            let start = json.len();
            self.keys.encode(entry, json);
            if json.get(start) != Some(&b'"') {
                let key = json.split_off(start);
                json.extend(
                    serde_json::json!(String::from_utf8_lossy(&key))
                        .to_string()
                        .as_bytes(),
                );
            }
            json.push(b':');
            if self.values.is_null(entry) {
                json.extend(b"null")
            } else {
                self.values.encode(entry, json)
            }
        }
        json.push(b'}');
    }
}

impl Encoder for TimeEncoder {
    fn encode(&mut self, row: usize, json: &mut Vec<u8>) {
        ["\"", self.0.value(row), "\""]
            .iter()
            .for_each(|part| json.extend(part.as_bytes()));
    }
}
