//! Conversions between any two plain types. Where one is text, a mask says how it is written.

use anabranch_core::columns::{abbreviate, type_name};
use anabranch_core::types::TEXT;
use anabranch_masks::{Digits, NumberMask, TimeMask};
use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array,
    StringViewArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{DataType, Decimal128Type, DecimalType, TimeUnit};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};

use super::numbers::{decimals, rounding};
use super::value::{Value, whole};
use super::{Arguments, Function, Kind};

const PRECISION: u8 = 38;
const SCALE: i8 = 12;
const DECIMAL: DataType = DataType::Decimal128(PRECISION, SCALE);
const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

const VALUE: (&str, Kind) = ("value", Kind::Plain);
const MASK: (&str, Kind) = ("mask", Kind::Text);
const SYMBOLS: (&str, Kind) = ("symbols", Kind::Text);
const TO_NUMBER: &[(&str, Kind)] = &[VALUE, MASK, SYMBOLS];
const TO_TIME: &[(&str, Kind)] = &[VALUE, MASK];
const TO_MODEL: &[(&str, Kind)] = &[("model", Kind::Plain), VALUE, MASK, SYMBOLS];

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "as_text",
        &[VALUE, MASK, SYMBOLS, ("rounding", Kind::Text)],
        |_| TEXT,
        text,
    )
    .requiring(1),
    Function::new(
        "as_bigint",
        TO_NUMBER,
        |_| DataType::Int64,
        bigint::<FAIL, STRICT>,
    )
    .requiring(1),
    Function::new(
        "as_double",
        TO_NUMBER,
        |_| DataType::Float64,
        double::<FAIL, STRICT>,
    )
    .requiring(1),
    Function::new(
        "as_decimal",
        TO_NUMBER,
        |_| DECIMAL,
        decimal::<FAIL, STRICT>,
    )
    .requiring(1),
    Function::new(
        "as_timestamp",
        TO_TIME,
        |_| TIMESTAMP,
        timestamp::<FAIL, STRICT>,
    )
    .requiring(1),
    Function::new(
        "as_boolean",
        &[VALUE],
        |_| DataType::Boolean,
        boolean::<STRICT>,
    ),
    Function::new("as_binary", &[VALUE], |_| DataType::Binary, binary),
    Function::new(
        "as_type_of",
        TO_MODEL,
        |given| given[0].clone(),
        like_model::<STRICT>,
    )
    .requiring(2),
    Function::new(
        "try_as_bigint",
        TO_NUMBER,
        |_| DataType::Int64,
        bigint::<TRY, STRICT>,
    )
    .requiring(1),
    Function::new(
        "try_as_double",
        TO_NUMBER,
        |_| DataType::Float64,
        double::<TRY, STRICT>,
    )
    .requiring(1),
    Function::new(
        "try_as_decimal",
        TO_NUMBER,
        |_| DECIMAL,
        decimal::<TRY, STRICT>,
    )
    .requiring(1),
    Function::new(
        "try_as_timestamp",
        TO_TIME,
        |_| TIMESTAMP,
        timestamp::<TRY, STRICT>,
    )
    .requiring(1),
    Function::new(
        "java_as_bigint",
        TO_NUMBER,
        |_| DataType::Int64,
        bigint::<FAIL, JAVA>,
    )
    .requiring(1),
    Function::new(
        "java_as_double",
        TO_NUMBER,
        |_| DataType::Float64,
        double::<FAIL, JAVA>,
    )
    .requiring(1),
    Function::new(
        "java_as_decimal",
        TO_NUMBER,
        |_| DECIMAL,
        decimal::<FAIL, JAVA>,
    )
    .requiring(1),
    Function::new(
        "java_as_timestamp",
        TO_TIME,
        |_| TIMESTAMP,
        timestamp::<FAIL, JAVA>,
    )
    .requiring(1),
    Function::new(
        "java_as_boolean",
        &[VALUE],
        |_| DataType::Boolean,
        boolean::<JAVA>,
    ),
    Function::new(
        "java_as_type_of",
        TO_MODEL,
        |given| given[0].clone(),
        like_model::<JAVA>,
    )
    .requiring(2),
    Function::new(
        "try_java_as_bigint",
        TO_NUMBER,
        |_| DataType::Int64,
        bigint::<TRY, JAVA>,
    )
    .requiring(1),
    Function::new(
        "try_java_as_double",
        TO_NUMBER,
        |_| DataType::Float64,
        double::<TRY, JAVA>,
    )
    .requiring(1),
    Function::new(
        "try_java_as_decimal",
        TO_NUMBER,
        |_| DECIMAL,
        decimal::<TRY, JAVA>,
    )
    .requiring(1),
    Function::new(
        "try_java_as_timestamp",
        TO_TIME,
        |_| TIMESTAMP,
        timestamp::<TRY, JAVA>,
    )
    .requiring(1),
];

/// Whether a value that does not convert gives null. A faulty mask is an error either way.
const TRY: bool = true;
const FAIL: bool = false;
/// Whether text is read as leniently as Kettle reads it.
const JAVA: bool = true;
const STRICT: bool = false;

fn number_mask([mask, symbols]: [&str; 2]) -> Result<NumberMask> {
    NumberMask::new(mask, symbols)
        .map_err(|why| exec_datafusion_err!("`{}` is no number mask: {why}", abbreviate(mask)))
}

fn time_mask([mask]: [&str; 1]) -> Result<TimeMask> {
    TimeMask::new(mask)
        .map_err(|why| exec_datafusion_err!("`{}` is no time mask: {why}", abbreviate(mask)))
}

fn describe_mask(mask: &str) -> String {
    if mask.is_empty() {
        "the default mask".to_owned()
    } else {
        format!("the mask `{}`", abbreviate(mask))
    }
}

fn cannot_convert(value: Value<'_>, to: &DataType) -> DataFusionError {
    exec_datafusion_err!("cannot convert {value} to {}", type_name(to))
}

fn text(arguments: &Arguments) -> Result<ArrayRef> {
    let values = arguments.array(0);
    let mut mode = arguments.setting([3], rounding)?;
    if values.data_type().is_numeric() {
        let mut masks = arguments.setting([1, 2], number_mask)?;
        return arguments.each::<StringViewArray, _>(|row| {
            let value = Value::at(values, row);
            let mask = masks.at(row)?;
            let mode = *mode.at(row)?;
            let text = match value {
                Value::Double(value) => mask.format_double(value, mode),
                Value::Decimal(unscaled, scale) => mask.format_decimal(unscaled, scale, mode),
                _ => value
                    .bigint()
                    .and_then(|value| mask.format_integer(value.into(), mode)),
            };
            let mask = masks.texts(row)[0];
            text.map(Some).ok_or_else(|| {
                exec_datafusion_err!("{value} needs rounding to fit {}", describe_mask(mask))
            })
        });
    }
    match values.data_type() {
        &TEXT => arguments.unchanged(),
        DataType::Timestamp(..) => {
            let mut masks = arguments.setting([1], time_mask)?;
            arguments.each::<StringViewArray, _>(|row| {
                let value = Value::at(values, row);
                Ok(Some(masks.at(row)?.format(
                    value.time().ok_or_else(|| cannot_convert(value, &TEXT))?,
                )))
            })
        }
        _ => arguments.each::<StringViewArray, _>(|row| match Value::at(values, row) {
            Value::Boolean(value) => Ok(Some(if value { "Y" } else { "N" })),
            Value::Binary(bytes) if let Ok(text) = str::from_utf8(bytes) => {
                Ok(Some(text).filter(|_| !bytes.is_empty()))
            }
            other => Err(exec_datafusion_err!(
                "cannot convert {other} to text: it is not UTF-8"
            )),
        }),
    }
}

/// How values become one type.
struct Target<T, M, const N: usize> {
    data_type: DataType,
    tries: bool,
    /// From the arguments after the value.
    mask: fn([&str; N]) -> Result<M>,
    from_text: fn(&M, &str) -> Option<T>,
    from_other: fn(Value<'_>) -> Option<T>,
}

impl<T, M, const N: usize> Target<T, M, N> {
    fn convert<A: Array + FromIterator<Option<T>> + 'static>(
        &self,
        arguments: &Arguments,
    ) -> Result<ArrayRef> {
        let values = arguments.array(0);
        if *values.data_type() == self.data_type {
            return arguments.unchanged();
        }
        if *values.data_type() != TEXT {
            return arguments.each::<A, T>(|row| match (self.from_other)(Value::at(values, row)) {
                None if !self.tries => Err(cannot_convert(Value::at(values, row), &self.data_type)),
                converted => Ok(converted),
            });
        }
        let texts = arguments.texts(0);
        let mut masks = arguments.setting(std::array::from_fn(|at| at + 1), self.mask)?;
        arguments.each::<A, T>(|row| {
            let text = texts.value(row);
            match (self.from_text)(masks.at(row)?, text) {
                None if !self.tries && text.bytes().any(|byte| byte != b' ') => {
                    Err(exec_datafusion_err!(
                        "cannot read {} as {} by {}",
                        Value::Text(text),
                        type_name(&self.data_type),
                        describe_mask(masks.texts(row)[0])
                    ))
                }
                read => Ok(read),
            }
        })
    }
}

fn bigint<const TRIES: bool, const IS_JAVA: bool>(arguments: &Arguments) -> Result<ArrayRef> {
    let target = Target {
        data_type: DataType::Int64,
        tries: TRIES,
        mask: |given| Ok(number_mask(given)?.strict(!IS_JAVA)),
        from_text: |mask, text| whole(&mask.parse_exact(text)?),
        from_other: |value| value.bigint(),
    };
    target.convert::<Int64Array>(arguments)
}

fn double<const TRIES: bool, const IS_JAVA: bool>(arguments: &Arguments) -> Result<ArrayRef> {
    let target = Target {
        data_type: DataType::Float64,
        tries: TRIES,
        mask: |given| Ok(number_mask(given)?.strict(!IS_JAVA)),
        from_text: NumberMask::parse_double,
        from_other: |value| value.double(),
    };
    target.convert::<Float64Array>(arguments)
}

fn decimal<const TRIES: bool, const IS_JAVA: bool>(arguments: &Arguments) -> Result<ArrayRef> {
    fn fits(unscaled: &i128) -> bool {
        Decimal128Type::is_valid_decimal_precision(*unscaled, PRECISION)
    }
    let target = Target {
        data_type: DECIMAL,
        tries: TRIES,
        mask: |given| Ok(number_mask(given)?.strict(!IS_JAVA)),
        from_text: |mask, text| {
            let number = mask.parse_exact(text).or_else(|| Digits::parse(text))?;
            number
                .to_decimal(SCALE)
                .filter(|_| number.places() <= SCALE.into())
                .filter(fits)
        },
        from_other: |value| value.decimal(SCALE).filter(fits),
    };
    Ok(decimals(
        &target.convert::<Decimal128Array>(arguments)?,
        &DECIMAL,
    ))
}

fn timestamp<const TRIES: bool, const IS_JAVA: bool>(arguments: &Arguments) -> Result<ArrayRef> {
    let target = Target {
        data_type: TIMESTAMP,
        tries: TRIES,
        mask: |given| Ok(time_mask(given)?.strict(!IS_JAVA)),
        from_text: |mask, text| Some(mask.parse(text)?.and_utc().timestamp_micros()),
        from_other: |value| Some(value.time()?.and_utc().timestamp_micros()),
    };
    target.convert::<TimestampMicrosecondArray>(arguments)
}

fn boolean<const IS_JAVA: bool>(arguments: &Arguments) -> Result<ArrayRef> {
    arguments.each::<BooleanArray, _>(|row| match Value::at(arguments.array(0), row) {
        Value::Text("") => Ok(None),
        value @ Value::Text(text) if !IS_JAVA && !anabranch_masks::is_boolean(text) => {
            Err(exec_datafusion_err!("cannot read {value} as boolean"))
        }
        value => value
            .boolean()
            .map(Some)
            .ok_or_else(|| cannot_convert(value, &DataType::Boolean)),
    })
}

fn binary(arguments: &Arguments) -> Result<ArrayRef> {
    arguments.each::<BinaryArray, _>(|row| match Value::at(arguments.array(0), row) {
        Value::Text("") => Ok(None),
        Value::Text(text) => Ok(Some(text.as_bytes())),
        Value::Binary(bytes) => Ok(Some(bytes)),
        other => Err(cannot_convert(other, &DataType::Binary)),
    })
}

/// Only the type of the first argument counts.
fn like_model<const IS_JAVA: bool>(arguments: &Arguments) -> Result<ArrayRef> {
    let convert = match arguments.array(0).data_type() {
        DataType::Int64 => bigint::<FAIL, IS_JAVA>,
        DataType::Float64 => double::<FAIL, IS_JAVA>,
        DataType::Decimal128(..) => decimal::<FAIL, IS_JAVA>,
        DataType::Timestamp(..) => timestamp::<FAIL, IS_JAVA>,
        DataType::Boolean => boolean::<IS_JAVA>,
        DataType::Binary => binary,
        _ => text,
    };
    convert(&arguments.after_first())
}
