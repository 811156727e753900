//! JavaScript's values as those of a column. A value that the column cannot hold exactly is refused.

use std::ops::RangeInclusive;

use anabranch_core::columns::abbreviate;
use anabranch_core::types::parts;
use anabranch_pipeline::moment;
use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Fields, IntervalMonthDayNano, TimeUnit, i256};
use chrono::{NaiveTime, Timelike, Utc};
use rquickjs::convert::List;
use rquickjs::{Array, Coerced, Value};

use super::exact::{units_of_number, units_of_text};
use super::{Bridge, Datum, MAX_SAFE_INTEGER, NANOS_PER_DAY, NANOS_PER_MILLI, nanos_in, scale_of};

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// Why a value does not go into its column.
pub(crate) enum Misfit {
    Value {
        shown: String,
        help: &'static str,
    },
    /// The rows that one row has given take more than the memory limit.
    TooLarge,
    Thrown(rquickjs::Error),
}

impl From<rquickjs::Error> for Misfit {
    fn from(error: rquickjs::Error) -> Self {
        Self::Thrown(error)
    }
}

type Result<T> = std::result::Result<T, Misfit>;

/// Reads all that a script has given for one row.
pub(crate) struct Reader<'a, 'js> {
    bridge: &'a Bridge<'js>,
    bytes_read: usize,
    most_bytes: usize,
}

impl<'a, 'js> Reader<'a, 'js> {
    pub fn new(bridge: &'a Bridge<'js>, most_bytes: usize) -> Self {
        Self {
            bridge,
            bytes_read: 0,
            most_bytes,
        }
    }

    pub fn bytes_read(&self) -> usize {
        self.bytes_read
    }

    /// Reads `value`, unless it is still the `original` that was made from `row` of `array`.
    pub fn change(
        &mut self,
        value: &Value<'js>,
        original: &Value<'js>,
        array: &ArrayRef,
        row: usize,
    ) -> Result<Option<Datum>> {
        if !value.is_object() && value.same_value(original) {
            return Ok(None);
        }
        // The script may have changed the original in place.
        let bridge = self.bridge;
        let is_same = || {
            bridge
                .is_same
                .call::<_, bool>((value.clone(), bridge.value_at(array, row)?))
        };
        if array.data_type().is_nested() && is_same()? {
            return Ok(None);
        }
        match self.read(value, array.data_type()) {
            // A time can be too far off for a Date.
            Err(Misfit::Value { .. }) if is_same()? => Ok(None),
            datum => datum.map(Some),
        }
    }

    pub fn read(&mut self, value: &Value<'js>, data_type: &DataType) -> Result<Datum> {
        self.spend(size_of::<Datum>())?;
        if value.is_null() {
            return Ok(Datum::Null);
        }
        if value.is_undefined() {
            return Err(self.refuse(value, "for no value, give null, as in `value ?? null`"));
        }
        Ok(match data_type {
            DataType::Boolean => {
                let refusal = || self.refuse(value, "give true or false");
                Datum::Boolean(value.as_bool().ok_or_else(refusal)?)
            }
            DataType::Float32 | DataType::Float64 => Datum::Float(self.float(value)?),
            DataType::Utf8View => Datum::Text(self.text(value)?),
            DataType::Binary => Datum::Bytes(self.bytes(value)?),
            DataType::Decimal128(digits, scale) | DataType::Decimal256(digits, scale) => {
                Datum::Count(self.decimal(value, *digits, scale.unsigned_abs())?)
            }
            DataType::Date32 => {
                let days = self.instant(value, NANOS_PER_DAY)?;
                Datum::Count(self.within(value, i256::from_i128(days), signed(32))?)
            }
            DataType::Timestamp(unit, _) => {
                let count = self.instant(value, nanos_in(*unit))?;
                Datum::Count(self.within(value, i256::from_i128(count), signed(64))?)
            }
            DataType::Duration(unit) => {
                Datum::Count(self.within(value, self.units(value, scale_of(*unit))?, signed(64))?)
            }
            DataType::Time64(unit) => Datum::Count(self.time(value, *unit)?),
            DataType::Interval(_) => Datum::Interval(self.interval(value)?),
            DataType::List(item) => Datum::Parts(self.items(value, item.data_type())?),
            DataType::Struct(fields) => Datum::Parts(self.fields(value, fields)?),
            DataType::Map(..) if let [key, item] = parts(data_type)[..] => {
                Datum::Parts(self.entries(value, key.data_type(), item.data_type())?)
            }
            integer if integer.is_integer() => {
                let bits = 8 * integer.primitive_width().unwrap_or(8);
                let range = match integer.is_signed_integer() {
                    true => signed(bits),
                    false => 0..=(1 << bits) - 1,
                };
                Datum::Count(self.within(value, self.integer(value)?, range)?)
            }
            _ => return Err(self.refuse(value, "give the column a type under `columns`")),
        })
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.bytes_read = self.bytes_read.saturating_add(bytes);
        match self.bytes_read > self.most_bytes {
            true => Err(Misfit::TooLarge),
            false => Ok(()),
        }
    }

    fn refuse(&self, value: &Value<'js>, help: &'static str) -> Misfit {
        let shown = match value.as_string() {
            Some(text) => text
                .to_string_lossy()
                .map(|it| format!("\"{}\"", abbreviate(&it))),
            None => self
                .bridge
                .show
                .call((value.clone(),))
                .map(|it: String| abbreviate(&it)),
        };
        shown.map_or_else(Misfit::Thrown, |shown| Misfit::Value { shown, help })
    }

    fn within(&self, value: &Value<'js>, count: i256, range: RangeInclusive<i128>) -> Result<i256> {
        match count.to_i128().is_some_and(|it| range.contains(&it)) {
            true => Ok(count),
            false => Err(self.refuse(value, "give the column a wider type under `columns`")),
        }
    }

    /// The text of a string, a BigInt or a Decimal.
    fn digits(&self, value: &Value<'js>) -> Result<String> {
        let digits: Option<rquickjs::String<'js>> = self.bridge.digits_of.call((value.clone(),))?;
        let digits = digits.ok_or_else(|| self.refuse(value, "give a number"))?;
        Ok(digits.to_string_lossy()?)
    }

    /// Refuses a Number that is none, or that may have been rounded.
    fn safe(&self, value: &Value<'js>, number: f64) -> Result<f64> {
        if !number.is_finite() {
            let help = "look for a division by zero, or for arithmetic on what is no number";
            return Err(self.refuse(value, help));
        }
        if number.abs() > MAX_SAFE_INTEGER as f64 {
            let help =
                "beyond 2^53 a Number is rounded, so calculate with BigInt(...) or Decimal(...)";
            return Err(self.refuse(value, help));
        }
        Ok(number)
    }

    fn integer(&self, value: &Value<'js>) -> Result<i256> {
        let units = match value.as_number() {
            Some(number) if self.safe(value, number)?.fract() == 0.0 => {
                Some((number as i64).into())
            }
            Some(_) => None,
            None => units_of_text(&self.digits(value)?, 0),
        };
        let help = "give a whole number, as with Math.round(...), or give the column another type";
        units.ok_or_else(|| self.refuse(value, help))
    }

    fn units(&self, value: &Value<'js>, scale: u8) -> Result<i256> {
        let units = match value.as_number() {
            Some(number) => units_of_number(self.safe(value, number)?, scale),
            None => units_of_text(&self.digits(value)?, scale),
        };
        let help = "calculate and round exactly, as in Decimal(row.a).times(row.b).round(2)";
        units.ok_or_else(|| self.refuse(value, help))
    }

    fn decimal(&self, value: &Value<'js>, digits: u8, scale: u8) -> Result<i256> {
        let units = self.units(value, scale)?;
        let fits = match (units.to_i128(), 10_u128.checked_pow(digits.into())) {
            (Some(units), Some(bound)) => units.unsigned_abs() < bound,
            _ => units.wrapping_abs() < i256::from(10).wrapping_pow(digits.into()),
        };
        let refusal = || self.refuse(value, "give the column more digits under `columns`");
        fits.then_some(units).ok_or_else(refusal)
    }

    fn float(&self, value: &Value<'js>) -> Result<f64> {
        if let Some(number) = value.as_number() {
            return Ok(number);
        }
        let digits = self.digits(value)?;
        let number: f64 = digits
            .parse()
            .map_err(|_| self.refuse(value, "give a number"))?;
        if value.is_big_int() && format!("{number:.0}") != digits {
            return Err(self.refuse(value, "to round it, write Number(...)"));
        }
        Ok(number)
    }

    fn text(&mut self, value: &Value<'js>) -> Result<String> {
        let text = if let Some(text) = value.as_string() {
            text.to_string().map_err(|error| match error {
                rquickjs::Error::Utf8(_) => self.refuse(
                    value,
                    "the text holds half of a surrogate pair; cut it between characters, as [...text] does",
                ),
                other => other.into(),
            })?
        } else if value.is_number() || value.is_bool() {
            value
                .as_number()
                .map(|it| self.safe(value, it))
                .transpose()?;
            value.get::<Coerced<String>>()?.0
        } else {
            self.digits(value).map_err(|misfit| match misfit {
                Misfit::Value { shown, .. } => Misfit::Value {
                    shown,
                    help: "make text of it, as with JSON.stringify(...) or toISOString()",
                },
                other => other,
            })?
        };
        self.spend(text.len())?;
        Ok(text)
    }

    fn bytes(&mut self, value: &Value<'js>) -> Result<Vec<u8>> {
        let Some(bytes) = value.as_object().filter(|it| it.is_typed_array::<u8>()) else {
            return Err(self.refuse(value, "give a Uint8Array"));
        };
        let length: u32 = bytes.get("length")?;
        self.spend(length as usize)?;
        (0..length).map(|index| Ok(bytes.get(index)?)).collect()
    }

    /// A Date, or the text of one, in units of so many `nanos` since 1970.
    fn instant(&self, value: &Value<'js>, nanos: i128) -> Result<i128> {
        let since_1970 = match value.as_string() {
            Some(text) => moment(&text.to_string_lossy()?, &Utc).ok().map(|time| {
                i128::from(time.timestamp()) * NANOS_PER_SECOND + i128::from(time.nanosecond())
            }),
            None => {
                let time: Option<List<(f64, i32)>> = self.bridge.time_of.call((value.clone(),))?;
                time.map(|List((millis, rest))| {
                    i128::from(millis as i64) * NANOS_PER_MILLI + i128::from(rest)
                })
            }
        };
        let help = "give a valid Date, or text such as 2026-03-01 or 2026-03-01T06:00:00Z";
        match since_1970.ok_or_else(|| self.refuse(value, help))? {
            whole if whole % nanos == 0 => Ok(whole / nanos),
            _ if nanos == NANOS_PER_DAY => Err(self.refuse(
                value,
                "a date has no time of day; clear that with setHours(0, 0, 0, 0)",
            )),
            _ => Err(self.refuse(value, "the column holds no part of a microsecond")),
        }
    }

    fn time(&self, value: &Value<'js>, unit: TimeUnit) -> Result<i256> {
        let text = value
            .as_string()
            .map(|it| it.to_string_lossy())
            .transpose()?;
        let time = text.and_then(|it| it.parse::<NaiveTime>().ok());
        let nanos = time.map(|it| {
            i128::from(it.num_seconds_from_midnight()) * NANOS_PER_SECOND
                + i128::from(it.nanosecond())
        });
        let nanos = nanos.filter(|it| it % nanos_in(unit) == 0 && *it < NANOS_PER_DAY);
        let nanos = nanos.ok_or_else(|| self.refuse(value, "give text such as 06:30:00.25"))?;
        Ok(i256::from_i128(nanos / nanos_in(unit)))
    }

    fn interval(&self, value: &Value<'js>) -> Result<IntervalMonthDayNano> {
        let refusal = || self.refuse(value, "give an object with `months`, `days` and `seconds`");
        let record = value.as_object().ok_or_else(refusal)?;
        let count = |name: &str, scale: u8, bits: usize| -> Result<i128> {
            let part: Value<'js> = record.get(name)?;
            if part.is_undefined() {
                return Err(refusal());
            }
            Ok(self
                .within(&part, self.units(&part, scale)?, signed(bits))?
                .as_i128())
        };
        Ok(IntervalMonthDayNano::new(
            count("months", 0, 32)? as i32,
            count("days", 0, 32)? as i32,
            count("seconds", 9, 64)? as i64,
        ))
    }

    fn items(&mut self, value: &Value<'js>, item_type: &DataType) -> Result<Vec<Datum>> {
        let list = value
            .as_array()
            .ok_or_else(|| self.refuse(value, "give an array"))?;
        (0..list.len())
            .map(|index| self.read(&list.get(index)?, item_type))
            .collect()
    }

    /// The keys and the values of an object or a Map.
    fn pairs(&self, value: &Value<'js>) -> Result<Vec<List<(Value<'js>, Value<'js>)>>> {
        let pairs: Option<Array<'js>> = self.bridge.entries_of.call((value.clone(),))?;
        let pairs = pairs.ok_or_else(|| self.refuse(value, "give an object or a Map"))?;
        Ok(pairs.iter().collect::<rquickjs::Result<_>>()?)
    }

    /// A field that the object lacks is null.
    fn fields(&mut self, value: &Value<'js>, fields: &Fields) -> Result<Vec<Datum>> {
        self.spend(fields.len() * size_of::<Datum>())?;
        let mut parts: Vec<_> = fields.iter().map(|_| Datum::Null).collect();
        for List((key, part)) in self.pairs(value)? {
            let Some((index, field)) = fields.find(&self.text(&key)?) else {
                return Err(self.refuse(&key, "the struct has no field of that name"));
            };
            parts[index] = self.read(&part, field.data_type())?;
        }
        Ok(parts)
    }

    fn entries(
        &mut self,
        value: &Value<'js>,
        key_type: &DataType,
        item_type: &DataType,
    ) -> Result<Vec<Datum>> {
        let mut entries = Vec::new();
        for List((key, item)) in self.pairs(value)? {
            if key.is_null() {
                return Err(self.refuse(&key, "each key of a map must have a value"));
            }
            entries.push(Datum::Parts(vec![
                self.read(&key, key_type)?,
                self.read(&item, item_type)?,
            ]));
        }
        Ok(entries)
    }
}

/// The integers of so many `bits`.
fn signed(bits: usize) -> RangeInclusive<i128> {
    -(1 << (bits - 1))..=(1 << (bits - 1)) - 1
}
