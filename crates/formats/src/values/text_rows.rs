//! Rows as CSV and as JSON.

use std::sync::{Arc, LazyLock};

use anabranch_core::Error;
use anabranch_core::types::{TEXT, field};
use arrow::array::{Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN, RecordBatch, StringViewArray};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowNativeType, DataType, Field, FieldRef, Float32Type, Float64Type, Schema,
};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use itertools::Itertools;
use wide::u8x16;

use super::printing::Plain;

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
    pub fn header(self, schema: &Schema, text: &mut Vec<u8>) {
        for (index, name) in anabranch_core::columns::names(schema).enumerate() {
            text.extend((index > 0).then_some(self.delimiter));
            // A reader may take any of these for the delimiter.
            self.field(name, name.contains([',', ';', '\t', '|']), text);
        }
        text.extend(self.line_end.as_bytes());
    }

    /// Appends a line for each row.
    pub fn rows(self, batch: &RecordBatch, text: &mut Vec<u8>) -> Result<(), ArrowError> {
        let columns: Vec<_> = batch.columns().iter().map(flattened).try_collect()?;
        let options = FormatOptions::new();
        let cells = columns.iter().map(|column| {
            let is_plain = |_: &Plain<'_>| !Plain::may_hold(self.delimiter);
            let cells = match (
                Plain::of(column).filter(is_plain),
                column.as_string_view_opt(),
            ) {
                (Some(plain), _) => Cells::Plain(plain),
                (_, Some(texts)) => Cells::Texts(texts),
                _ => Cells::Other(ArrayFormatter::try_new(column, &options)?),
            };
            Ok::<_, ArrowError>((column.logical_nulls(), cells))
        });
        let cells: Vec<_> = cells.try_collect()?;
        let mut other = String::new();
        for row in 0..batch.num_rows() {
            for (index, (nulls, cells)) in cells.iter().enumerate() {
                match cells {
                    _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => {}
                    Cells::Plain(plain) => plain.write(row, text),
                    Cells::Texts(texts) => {
                        if !write_plain_text(texts, row, |bytes| self.specials_in(bytes), text) {
                            self.field(texts.value(row), false, text);
                        }
                    }
                    Cells::Other(formatter) => {
                        other.clear();
                        let written = formatter.value(row).write(&mut other);
                        written.map_err(|_| unprintable(batch.schema_ref().field(index)))?;
                        self.field(&other, false, text);
                    }
                }
                text.push(self.delimiter);
            }
            text.truncate(text.len() - usize::from(!cells.is_empty()));
            self.line_end.bytes().for_each(|byte| text.push(byte));
        }
        Ok(())
    }

    fn specials_in(self, bytes: u8x16) -> u8x16 {
        let specials =
            [self.delimiter, b'"', b'\n', b'\r'].map(|it| bytes.simd_eq(u8x16::splat(it)));
        specials[0] | specials[1] | specials[2] | specials[3]
    }

    /// Appends `value`, in quotes if it needs them.
    fn field(self, value: &str, is_forced: bool, text: &mut Vec<u8>) {
        let is_special = |byte: u8| byte == self.delimiter || matches!(byte, b'"' | b'\n' | b'\r');
        if !self.has_quotes || !(is_forced || value.is_empty() || value.bytes().any(is_special)) {
            return text.extend(value.as_bytes());
        }
        for part in value.split('"') {
            text.push(b'"');
            text.extend(part.as_bytes());
            text.push(b'"');
        }
    }
}

/// How the values of one column are written.
enum Cells<'a, T> {
    Plain(Plain<'a>),
    Texts(&'a StringViewArray),
    Other(T),
}

/// Appends a text as it is, unless it is empty or `specials_in` marks one of its bytes.
#[inline]
fn write_plain_text(
    texts: &StringViewArray,
    row: usize,
    specials_in: impl Fn(u8x16) -> u8x16,
    text: &mut Vec<u8>,
) -> bool {
    let marks = |bytes: [u8; 16]| specials_in(bytes.into()).to_bitmask();
    let view = texts.views()[row];
    let length = view as u32 as usize;
    if length <= MAX_INLINE_VIEW_LEN as usize {
        let bytes = (view >> 32).to_le_bytes();
        let is_plain = length > 0 && marks(bytes) & ((1 << length) - 1) == 0;
        // A copy of a constant length needs no call.
        text.extend_from_slice(&bytes);
        text.truncate(text.len() - bytes.len() + if is_plain { length } else { 0 });
        return is_plain;
    }
    let bytes = texts.value(row).as_bytes();
    let last = bytes.last_chunk().copied().unwrap_or_else(|| {
        std::array::from_fn(|at| {
            if at < 8 {
                bytes[at]
            } else {
                bytes[length + at - 16]
            }
        })
    });
    let is_plain = bytes
        .as_chunks()
        .0
        .iter()
        .fold(marks(last), |all, chunk| all | marks(*chunk))
        == 0;
    if is_plain {
        text.extend_from_slice(bytes);
    }
    is_plain
}

impl JsonRows {
    /// Appends each row, followed by `separator`.
    pub fn rows(
        self,
        batch: &RecordBatch,
        separator: &str,
        text: &mut Vec<u8>,
    ) -> Result<(), ArrowError> {
        let fields = batch.schema_ref().fields().iter().zip(batch.columns());
        let members = fields.enumerate().map(|(index, (field, column))| {
            let cells = match (Plain::of(column), column.as_string_view_opt()) {
                (Some(plain), _) => Cells::Plain(plain),
                (_, Some(texts)) => Cells::Texts(texts),
                _ => Cells::Other(make_encoder(field, column, &JSON)?),
            };
            let comma = if index > 0 { "," } else { "" };
            let key = format!("{comma}{}:", serde_json::Value::from(field.name().as_str()));
            Ok::<_, ArrowError>((key, column.logical_nulls(), cells))
        });
        let mut members: Vec<_> = members.try_collect()?;
        for row in 0..batch.num_rows() {
            text.push(b'{');
            for (key, nulls, cells) in &mut members {
                text.extend_from_slice(key.as_bytes());
                match cells {
                    _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => {
                        text.extend(b"null")
                    }
                    Cells::Plain(plain) => {
                        let quote = plain.is_string(row).then_some(b'"');
                        text.extend(quote);
                        plain.write(row, text);
                        text.extend(quote);
                    }
                    Cells::Texts(texts) => write_json_string(texts, row, text)?,
                    Cells::Other(encoder) => encoder.encode(row, text),
                }
            }
            text.push(b'}');
            text.extend(separator.as_bytes());
        }
        Ok(())
    }
}

fn write_json_string(
    texts: &StringViewArray,
    row: usize,
    json: &mut Vec<u8>,
) -> Result<(), ArrowError> {
    let escaped_in = |bytes: u8x16| {
        let is_control = bytes.min(u8x16::splat(0x1f)).simd_eq(bytes);
        is_control | bytes.simd_eq(u8x16::splat(b'"')) | bytes.simd_eq(u8x16::splat(b'\\'))
    };
    json.push(b'"');
    if write_plain_text(texts, row, escaped_in, json) {
        json.push(b'"');
        return Ok(());
    }
    json.pop();
    serde_json::to_writer(json, texts.value(row))
        .map_err(|error| ArrowError::JsonError(error.to_string()))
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
