//! The types of files for which Arrow has none. Each is held as bytes of a fixed length, in a field
//! with a label.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::types::TEXT;
use anabranch_core::types::nesting::Converted;
use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryArray, IntervalMonthDayNanoArray, StringViewArray,
    TimestampMicrosecondArray,
};
use arrow::datatypes::{
    DataType, Field, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use chrono::DateTime;
use itertools::Itertools;
use uuid::Uuid;

const KEY: &str = "ARROW:extension:name";
const NAMES: [(Label, &str); 4] = [
    (Label::Uuid, "arrow.uuid"),
    (Label::Interval, "anabranch.interval"),
    (Label::Int96 { is_utc: false }, "anabranch.int96"),
    (Label::Int96 { is_utc: true }, "anabranch.int96_utc"),
];
const JULIAN_DAY_OF_1970: i64 = 2_440_588;
const DAY_MICROS: i64 = 86_400_000_000;
const MILLISECOND_NANOS: i64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Label {
    /// The engine holds it as text.
    Uuid,
    /// Parquet's months, days and milliseconds.
    Interval,
    /// The timestamp of Spark and Hive: the nanoseconds of a day, and its Julian number.
    Int96 { is_utc: bool },
}

impl Label {
    pub fn of(field: &Field) -> Option<Self> {
        let name = field.metadata().get(KEY)?;
        let label = NAMES.iter().find(|(_, known)| known == name)?.0;
        (*field.data_type() == label.bytes()).then_some(label)
    }

    /// `field`, as one that holds the bytes of this type.
    pub fn put_on(self, field: &Field) -> Field {
        let mut metadata: HashMap<_, _> = field.metadata().clone();
        metadata.extend(
            NAMES
                .iter()
                .filter(|(label, _)| *label == self)
                .map(|(_, name)| (KEY.into(), (*name).into())),
        );
        field
            .clone()
            .with_data_type(self.bytes())
            .with_metadata(metadata)
    }

    pub fn bytes(self) -> DataType {
        DataType::FixedSizeBinary(if self == Self::Uuid { 16 } else { 12 })
    }

    /// The engine's type for it.
    pub fn data_type(self) -> DataType {
        match self {
            Self::Uuid => TEXT,
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::Int96 { is_utc } => {
                DataType::Timestamp(TimeUnit::Microsecond, is_utc.then(|| "UTC".into()))
            }
        }
    }

    /// The values in [`Self::data_type`].
    pub(super) fn decode(self, values: &ArrayRef) -> Result<Converted> {
        let bytes = values.as_fixed_size_binary().iter();
        Ok(match self {
            Self::Uuid => {
                let texts = bytes.map(|bytes| Some(Uuid::from_slice(bytes?).ok()?.to_string()));
                (Arc::new(texts.collect::<StringViewArray>()), Vec::new())
            }
            Self::Interval => {
                let intervals = bytes.map(|bytes| {
                    let [months, days, millis] = bytes?.as_chunks::<4>().0 else {
                        return None;
                    };
                    let nanos = i64::from(u32::from_le_bytes(*millis)) * MILLISECOND_NANOS;
                    Some(IntervalMonthDayNano::new(
                        i32::from_le_bytes(*months),
                        i32::from_le_bytes(*days),
                        nanos,
                    ))
                });
                (
                    Arc::new(intervals.collect::<IntervalMonthDayNanoArray>()),
                    Vec::new(),
                )
            }
            Self::Int96 { .. } => {
                let times = bytes.map(|bytes| bytes.and_then(int96)).collect_vec();
                let finer = times
                    .iter()
                    .positions(|time| time.is_some_and(|(_, nanos)| nanos != 0))
                    .collect();
                let micros: TimestampMicrosecondArray =
                    times.iter().map(|time| Some((*time)?.0)).collect();
                (Arc::new(micros.with_data_type(self.data_type())), finer)
            }
        })
    }

    /// The values as text, with every digit.
    pub(super) fn as_text(self, values: &ArrayRef) -> Result<ArrayRef> {
        if !matches!(self, Self::Int96 { .. }) {
            return anabranch_core::types::cast(&self.decode(values)?.0, &TEXT);
        }
        let texts = values.as_fixed_size_binary().iter().map(|bytes| {
            let (micros, nanos) = int96(bytes?)?;
            let time = DateTime::from_timestamp_micros(micros)
                .map(|time| time + chrono::TimeDelta::nanoseconds(nanos));
            Some(time.map_or_else(
                || micros.to_string(),
                |time| format!("{:?}", time.naive_utc()),
            ))
        });
        Ok(Arc::new(texts.collect::<StringViewArray>()))
    }
}

/// The microseconds since 1970, and the nanoseconds that are left over. Spark's sum wraps as this
/// one does.
fn int96(bytes: &[u8]) -> Option<(i64, i64)> {
    let (nanos, day) = bytes.split_first_chunk::<8>()?;
    let nanos = i64::from_le_bytes(*nanos);
    let days = i64::from(i32::from_le_bytes(day.try_into().ok()?)) - JULIAN_DAY_OF_1970;
    Some((
        days.wrapping_mul(DAY_MICROS)
            .wrapping_add(nanos.div_euclid(1000)),
        nanos.rem_euclid(1000),
    ))
}

/// Texts as the bytes of [`Label::Uuid`], or intervals as those of [`Label::Interval`].
pub(super) fn encode(values: &ArrayRef) -> Result<Converted> {
    let (encoded, size): (Vec<Option<Vec<u8>>>, _) = match values.as_string_view_opt() {
        Some(texts) => (
            texts
                .iter()
                .map(|text| Some(Uuid::try_parse(text?).ok()?.as_bytes().to_vec()))
                .collect(),
            16,
        ),
        None => (
            values
                .as_primitive::<IntervalMonthDayNanoType>()
                .iter()
                .map(|one| interval(one?))
                .collect(),
            12,
        ),
    };
    let misfits = (0..values.len())
        .filter(|&row| values.is_valid(row) && encoded[row].is_none())
        .collect();
    Ok((
        Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(
            encoded.into_iter(),
            size,
        )?),
        misfits,
    ))
}

/// Parquet has no negative interval, and nothing finer than a millisecond.
fn interval(
    IntervalMonthDayNano {
        months,
        days,
        nanoseconds,
    }: IntervalMonthDayNano,
) -> Option<Vec<u8>> {
    let millis =
        (nanoseconds % MILLISECOND_NANOS == 0).then_some(nanoseconds / MILLISECOND_NANOS)?;
    let parts = [months.into(), days.into(), millis]
        .map(|part| u32::try_from(part).ok().map(u32::to_le_bytes));
    parts
        .into_iter()
        .collect::<Option<Vec<_>>>()
        .map(|parts| parts.concat())
}
