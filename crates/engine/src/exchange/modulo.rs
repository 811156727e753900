//! The `mod` method: Kettle's remainder of division, `abs(v) % n`, where `v` is an integer key
//! itself and Java's `hashCode` of any other.

use anabranch_core::{BoxError, columns};
use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, TimeUnit};

use super::KeyMethod;

/// Kettle takes it for null.
const EMPTY_TEXT: i64 = 8;

pub(super) const MOD: KeyMethod = KeyMethod {
    name: "mod",
    description: "By Kettle's remainder of division.",
    takes_one_column: true,
    accepts: has_remainder,
    unites_zeros: false,
    partition,
};

/// Whether Kettle has a type like this one.
fn has_remainder(key: &DataType) -> bool {
    use DataType::{Boolean, Date32, Decimal128, Null, Timestamp, Utf8View};
    key.is_integer()
        || key.is_floating()
        || matches!(
            key,
            Null | Boolean | Utf8View | Date32 | Timestamp(..) | Decimal128(..)
        )
}

fn partition(keys: &[ArrayRef], partitions: usize) -> Result<Vec<u32>, BoxError> {
    let key = &keys[0];
    Ok(match key.data_type() {
        DataType::Utf8View | DataType::Null => {
            let text = cast(key, &DataType::Utf8View)?;
            let codes = text
                .as_string_view()
                .bytes_iter()
                .map(string_code)
                .collect();
            remainders(
                Int64Array::new(codes, text.nulls().cloned()).iter(),
                EMPTY_TEXT,
                partitions,
            )
        }
        DataType::Boolean => remainders(
            key.as_boolean()
                .iter()
                .map(|value| value.map(|value| if value { 1231 } else { 1237 })),
            1,
            partitions,
        ),
        DataType::Decimal128(_, scale) => {
            let values = key.as_primitive::<Decimal128Type>().iter();
            remainders(
                values.map(|value| value.map(|unscaled| decimal_code(unscaled, *scale))),
                32,
                partitions,
            )
        }
        DataType::Date32 | DataType::Timestamp(..) => {
            let millis = epoch_milliseconds(key)?;
            remainders(
                millis
                    .into_iter()
                    .map(|value| value.map(|millis| long_code(millis as u64))),
                2,
                partitions,
            )
        }
        floating if floating.is_floating() => {
            let doubles = cast(key, &DataType::Float64)?;
            let bits = |value: f64| {
                if value.is_nan() {
                    0x7FF8 << 48
                } else {
                    value.to_bits()
                }
            };
            let values = doubles.as_primitive::<Float64Type>().iter();
            remainders(
                values.map(|value| value.map(|value| long_code(bits(value)))),
                4,
                partitions,
            )
        }
        _ => {
            let integers = columns::cast(key, &DataType::Int64)?;
            remainders(integers.as_primitive::<Int64Type>().iter(), 16, partitions)
        }
    })
}

fn remainders(
    values: impl Iterator<Item = Option<i64>>,
    for_null: i64,
    partitions: usize,
) -> Vec<u32> {
    // Dividing 32 bits is several times quicker.
    let remainder = |value: u64| {
        u32::try_from(value).map_or_else(
            |_| (value % partitions as u64) as u32,
            |small| small % partitions as u32,
        )
    };
    values
        .map(|value| remainder(value.unwrap_or(for_null).unsigned_abs()))
        .collect()
}

/// Rounded down, as Java's are; a cast would round times before 1970 up.
fn epoch_milliseconds(key: &ArrayRef) -> Result<Vec<Option<i64>>, BoxError> {
    let (multiplier, divisor) = match key.data_type() {
        DataType::Timestamp(TimeUnit::Second, _) => (1000, 1),
        DataType::Timestamp(TimeUnit::Millisecond, _) => (1, 1),
        DataType::Timestamp(TimeUnit::Microsecond, _) => (1, 1000),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => (1, 1_000_000),
        _ => (86_400_000, 1),
    };
    let ticks = cast(key, &DataType::Int64)?;
    let millis = |ticks: i64| ticks.wrapping_mul(multiplier).div_euclid(divisor);
    Ok(ticks
        .as_primitive::<Int64Type>()
        .iter()
        .map(|ticks| ticks.map(millis))
        .collect())
}

fn polynomial(units: impl Iterator<Item = i32>) -> i32 {
    units.fold(0, |code, unit| code.wrapping_mul(31).wrapping_add(unit))
}

/// `String.hashCode`.
fn string_code(text: &[u8]) -> i64 {
    let mut all_bits = 0_u8;
    let if_ascii = polynomial(
        text.iter()
            .inspect(|byte| all_bits |= **byte)
            .map(|byte| i32::from(*byte)),
    );
    match text {
        [] => EMPTY_TEXT,
        _ if all_bits.is_ascii() => if_ascii.into(),
        _ => polynomial(String::from_utf8_lossy(text).encode_utf16().map(i32::from)).into(),
    }
}

/// `Long.hashCode`.
fn long_code(bits: u64) -> i64 {
    ((bits ^ (bits >> 32)) as i32).into()
}

/// `BigDecimal.hashCode`.
fn decimal_code(unscaled: i128, scale: i8) -> i64 {
    let magnitude = polynomial(
        (0..4)
            .rev()
            .map(|word| (unscaled.unsigned_abs() >> (32 * word)) as i32),
    );
    polynomial(
        [
            magnitude.wrapping_mul(unscaled.signum() as i32),
            scale.into(),
        ]
        .into_iter(),
    )
    .into()
}
