//! PostgreSQL's binary form of values, as queries give it and `COPY` takes it. All numbers are
//! big-endian.

use anabranch_core::Result;
use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, RecordBatch};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type,
    Int64Type, TimestampMicrosecondType,
};

use super::arrays::as_literals;
use super::types::ANY_NUMERIC;
use crate::batches::Cell;
use crate::column::Column;

/// The signature, the flags and the length of an extension.
pub(super) const COPY_START: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(super) const COPY_END: &[u8] = &(-1_i16).to_be_bytes();

/// PostgreSQL counts from the year 2000.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROSECONDS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;
/// A `numeric` is a count of digits, the power of the first, a sign, the scale to show, and digits
/// in this base.
const BASE: u16 = 10_000;
const NEGATIVE: u16 = 0x4000;

/// Appends a row's value. `None` if the column cannot hold it.
pub(super) type Encoder<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Option<()> + 'a>;

/// `values` are of the column's type.
pub(super) fn encoder<'a>(column: &Column, values: &'a ArrayRef) -> Encoder<'a> {
    fn fixed<T: ArrowPrimitiveType, const N: usize>(
        values: &ArrayRef,
        bytes: impl Fn(T::Native) -> Option<[u8; N]> + 'static,
    ) -> Encoder<'_> {
        let values = values.as_primitive::<T>();
        Box::new(move |row, out| {
            bytes(values.value(row)).map(|bytes| out.extend_from_slice(&bytes))
        })
    }
    fn each<'a>(write: impl Fn(usize, &mut Vec<u8>) + 'a) -> Encoder<'a> {
        Box::new(move |row, out| {
            write(row, out);
            Some(())
        })
    }
    match column.data_type {
        DataType::Boolean => each(|row, out| out.push(values.as_boolean().value(row).into())),
        DataType::Int16 => fixed::<Int16Type, _>(values, |number| Some(number.to_be_bytes())),
        DataType::Int32 => fixed::<Int32Type, _>(values, |number| Some(number.to_be_bytes())),
        DataType::Int64 => fixed::<Int64Type, _>(values, |number| Some(number.to_be_bytes())),
        DataType::Float32 => fixed::<Float32Type, _>(values, |number| Some(number.to_be_bytes())),
        DataType::Float64 => fixed::<Float64Type, _>(values, |number| Some(number.to_be_bytes())),
        // The least value stands for minus infinity.
        DataType::Date32 => fixed::<Date32Type, _>(values, |day| {
            day.checked_sub(EPOCH_DAYS)
                .filter(|day| *day > i32::MIN)
                .map(i32::to_be_bytes)
        }),
        DataType::Timestamp(..) => fixed::<TimestampMicrosecondType, _>(values, |time| {
            time.checked_sub(EPOCH_MICROSECONDS)
                .filter(|time| *time > i64::MIN)
                .map(i64::to_be_bytes)
        }),
        DataType::Decimal128(_, scale) => {
            let values = values.as_primitive::<Decimal128Type>();
            let is_padded = column.data_type == ANY_NUMERIC;
            each(move |row, out| {
                let mut value = values.value(row);
                let mut scale = scale.unsigned_abs().into();
                // A `numeric` with no scale of its own would keep the zeros that reading one has
                // added.
                while is_padded && scale > 0 && value % 10 == 0 {
                    (value, scale) = (value / 10, scale - 1);
                }
                write_numeric(value, scale, out);
            })
        }
        DataType::Binary => {
            each(|row, out| out.extend_from_slice(values.as_binary::<i32>().value(row)))
        }
        _ => {
            let texts = values.as_string_view();
            match column.declared.as_str() {
                "uuid" => Box::new(|row, out| {
                    uuid::Uuid::try_parse(texts.value(row))
                        .ok()
                        .map(|id| out.extend(id.as_bytes()))
                }),
                declared => {
                    let version: &[u8] = if declared == "jsonb" { &[1] } else { &[] };
                    Box::new(move |row, out| {
                        let text = texts.value(row).as_bytes();
                        out.extend_from_slice(version);
                        (!text.contains(&0)).then(|| out.extend_from_slice(text))
                    })
                }
            }
        }
    }
}

fn write_numeric(value: i128, scale: u32, out: &mut Vec<u8>) {
    let mut rest = value.unsigned_abs();
    let mut digits = [0_u16; 12];
    let mut count = 0;
    // The point must fall between two digits, so the last one may be padded with zeros.
    let padding = 10_u16.pow(scale.next_multiple_of(4) - scale);
    let mut divisor = BASE / padding;
    let mut factor = padding;
    while rest > 0 {
        let digit;
        (rest, digit) = match u64::try_from(rest) {
            Ok(small) => (
                (small / u64::from(divisor)).into(),
                (small % u64::from(divisor)) as u16,
            ),
            Err(_) => (
                rest / u128::from(divisor),
                (rest % u128::from(divisor)) as u16,
            ),
        };
        digits[count] = digit * factor;
        (count, divisor, factor) = (count + 1, BASE, 1);
    }
    let weight = count as i16 - 1 - scale.div_ceil(4) as i16;
    let header = [
        count as u16,
        weight.cast_unsigned(),
        if value < 0 { NEGATIVE } else { 0 },
        scale as u16,
    ];
    header
        .iter()
        .chain(digits[..count].iter().rev())
        .for_each(|word| out.extend_from_slice(&word.to_be_bytes()));
}

/// The rows of `batch`, for `COPY`.
pub(super) fn copy_rows(columns: &[Column], batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let values: Vec<_> = columns
        .iter()
        .zip(batch.columns())
        .map(|(column, values)| as_literals(column, values))
        .collect();
    let parts = columns.iter().zip(&values);
    let parts: Vec<_> = parts
        .map(|(column, values)| (column, values, values.nulls(), encoder(column, values)))
        .collect();
    for row in 0..batch.num_rows() {
        out.extend_from_slice(&(parts.len() as u16).to_be_bytes());
        for (column, values, nulls, encode) in &parts {
            out.extend_from_slice(&(-1_i32).to_be_bytes());
            if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                let start = out.len();
                let length = encode(row, out).and_then(|()| i32::try_from(out.len() - start).ok());
                let length = length.ok_or_else(|| column.cannot_hold(values, row))?;
                out[start - 4..start].copy_from_slice(&length.to_be_bytes());
            }
        }
    }
    Ok(())
}

pub(super) fn decode<'a>(column: &Column, bytes: &'a [u8]) -> Result<Cell<'a>> {
    let whole = || {
        bytes.iter().skip(1).fold(
            bytes.first().map_or(0, |first| first.cast_signed().into()),
            |high: i64, low| high << 8 | i64::from(*low),
        )
    };
    let infinite = || column.unreadable("infinity, or a time too far from now");
    Ok(match column.data_type {
        _ if column.is_printed => Cell::Text(bytes),
        DataType::Utf8View => Cell::Text(bytes),
        DataType::Binary => Cell::Bytes(bytes),
        DataType::Float32 => Cell::Float(f32::from_bits(whole() as u32).into()),
        DataType::Float64 => Cell::Float(f64::from_bits(whole().cast_unsigned())),
        DataType::Date32 => {
            let day = Some(whole() as i32)
                .filter(|day| *day > i32::MIN)
                .and_then(|day| day.checked_add(EPOCH_DAYS));
            Cell::Whole(day.ok_or_else(infinite)?.into())
        }
        DataType::Timestamp(..) => {
            let time = Some(whole())
                .filter(|time| *time > i64::MIN)
                .and_then(|time| time.checked_add(EPOCH_MICROSECONDS));
            Cell::Whole(time.ok_or_else(infinite)?)
        }
        DataType::Decimal128(precision, scale) => {
            let number = read_numeric(bytes, scale.into())
                .filter(|number| number.abs() < 10_i128.pow(precision.into()));
            Cell::Decimal(
                number.ok_or_else(|| {
                    column.unreadable("NaN, infinity or a number with more digits")
                })?,
            )
        }
        _ => Cell::Whole(whole()),
    })
}

/// `None` unless it is a number that `scale` and 128 bits hold exactly.
fn read_numeric(bytes: &[u8], scale: i32) -> Option<i128> {
    let mut words = bytes
        .as_chunks()
        .0
        .iter()
        .map(|word| u16::from_be_bytes(*word));
    let _count = words.next()?;
    let weight = words.next()?.cast_signed();
    let sign = words.next()?;
    let _shown = words.next()?;
    let mut value = 0_i128;
    let mut power = 4 * i32::from(weight) + scale;
    for digit in words.map(i128::from) {
        let unit = 10_i128.checked_pow(power.unsigned_abs());
        value = value.checked_add(match power {
            _ if digit == 0 => 0,
            0.. => digit.checked_mul(unit?)?,
            _ => unit
                .filter(|unit| digit % unit == 0)
                .map(|unit| digit / unit)?,
        })?;
        power -= 4;
    }
    match sign {
        0 => Some(value),
        NEGATIVE => Some(-value),
        _ => None,
    }
}
