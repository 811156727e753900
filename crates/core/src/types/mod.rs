//! The engine's types.
//!
//! Arrow has many layouts for one kind of value. The engine keeps one of each, at every depth: see
//! [`canonical`]. The fields of a struct are always matched by name.

pub mod nesting;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Fields, Float64Type, IntervalUnit, TimeUnit};
use itertools::Itertools;

use crate::error::Result;
use crate::names::resolve;

const MAX_DECIMAL_DIGITS: u8 = 38;

/// The engine's type for the values of `data_type`. One that [`unsupported`] refuses stays as it
/// is.
pub fn canonical(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Utf8 | LargeUtf8 => TEXT,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Float16 => Float32,
        Date64 => Date32,
        Time32(_) => Time64(TimeUnit::Microsecond),
        Timestamp(unit, zone) => Timestamp(
            *unit.max(&TimeUnit::Microsecond),
            zone.as_ref().map(|_| "UTC".into()),
        ),
        Interval(_) => Interval(IntervalUnit::MonthDayNano),
        Decimal32(digits, scale)
        | Decimal64(digits, scale)
        | Decimal128(digits, scale)
        | Decimal256(digits, scale) => {
            // A negative scale stands for zeros before the point.
            let digits = digits.saturating_add(scale.min(&0).unsigned_abs());
            let decimal = if digits <= MAX_DECIMAL_DIGITS {
                Decimal128
            } else {
                Decimal256
            };
            decimal(digits, *scale.max(&0))
        }
        Dictionary(_, values) => canonical(values),
        RunEndEncoded(_, values) => canonical(values.data_type()),
        List(item)
        | LargeList(item)
        | FixedSizeList(item, _)
        | ListView(item)
        | LargeListView(item) => list_of(item.data_type()),
        Struct(fields) => Struct(
            fields
                .iter()
                .map(|part| field(part.name(), part.data_type()))
                .collect(),
        ),
        Map(..) if let [key, value] = parts(data_type)[..] => {
            map_of(key.data_type(), value.data_type())
        }
        other => other.clone(),
    }
}

pub(crate) fn list_of(item: &DataType) -> DataType {
    DataType::List(Arc::new(field("item", item)))
}

pub(crate) fn map_of(key: &DataType, value: &DataType) -> DataType {
    let entry = Fields::from(vec![
        field("key", key).with_nullable(false),
        field("value", value),
    ]);
    DataType::Map(
        Arc::new(Field::new("entries", DataType::Struct(entry), false)),
        false,
    )
}

/// A list's item, a struct's fields, or a map's key and value.
pub fn parts(data_type: &DataType) -> Vec<&Field> {
    use DataType::*;
    match data_type {
        List(item)
        | LargeList(item)
        | FixedSizeList(item, _)
        | ListView(item)
        | LargeListView(item) => vec![item],
        Struct(fields) => fields.iter().map(AsRef::as_ref).collect(),
        Map(entries, _) => parts(entries.data_type()),
        _ => Vec::new(),
    }
}

/// The same nested type, with other [`parts`].
pub fn with_parts(data_type: &DataType, mut parts: Vec<Field>) -> DataType {
    use DataType::*;
    match data_type {
        Struct(_) => Struct(parts.into()),
        Map(entries, is_sorted) => Map(
            Arc::new(
                entries
                    .as_ref()
                    .clone()
                    .with_data_type(Struct(parts.into())),
            ),
            *is_sorted,
        ),
        _ => match (data_type, parts.pop().map(Arc::new)) {
            (List(_), Some(item)) => List(item),
            (LargeList(_), Some(item)) => LargeList(item),
            (ListView(_), Some(item)) => ListView(item),
            (LargeListView(_), Some(item)) => LargeListView(item),
            (FixedSizeList(_, size), Some(item)) => FixedSizeList(item, *size),
            _ => data_type.clone(),
        },
    }
}

/// What there is in a [`canonical`] type that the engine cannot hold.
pub fn unsupported(data_type: &DataType) -> Option<&'static str> {
    match data_type {
        DataType::Union(..) => Some("a union of several types"),
        DataType::Decimal256(77.., _) => Some("a decimal of more than 76 digits"),
        DataType::Struct(fields) if !fields.iter().map(|part| part.name()).all_unique() => {
            Some("a struct with two fields of one name")
        }
        other => parts(other)
            .into_iter()
            .find_map(|part| unsupported(part.data_type())),
    }
}

/// Casts, and fails where a lenient cast would give null. A struct gets nulls in the fields that it
/// lacks.
pub fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if array.data_type() == to {
        return Ok(array.clone());
    }
    let strictly = |values: &ArrayRef, _: &Field, to: &DataType| {
        Ok((
            cast_with_options(
                values,
                to,
                &CastOptions {
                    safe: false,
                    ..CastOptions::default()
                },
            )?,
            Vec::new(),
        ))
    };
    Ok(nesting::convert_leaves(array, &unlabelled(array), to, &strictly)?.0)
}

pub fn unlabelled(values: &ArrayRef) -> Field {
    Field::new("", values.data_type().clone(), true)
}

/// The position of the field that `name` means: the exact match, or else the only one in another
/// letter case.
fn field_position(fields: &Fields, name: &str) -> Option<usize> {
    let exact = |name: &str| fields.iter().position(|part| part.name() == name);
    exact(name)
        .or_else(|| exact(resolve(name, fields.iter().map(|part| part.name().as_str())).ok()?))
}

/// The field of `from` that supplies the field `name` of `to`.
fn counterpart(from: &Fields, to: &Fields, name: &str) -> Option<usize> {
    field_position(from, name)
        .filter(|&at| from[at].name() == name || to.find(from[at].name()).is_none())
}

fn is_time(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)
    )
}

/// Whether values of one type are of the kind that a column of the other holds. Each must still be
/// tried.
pub fn may_fit(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (&canonical(from), &canonical(to)) {
        (from, to) if from == to => true,
        (Null, _) | (Time64(_), Time64(_)) | (Duration(_), Duration(_)) => true,
        (Struct(from), Struct(to)) => from.iter().all(|part| {
            counterpart(to, from, part.name())
                .is_some_and(|at| may_fit(part.data_type(), to[at].data_type()))
        }),
        (from @ List(_), to @ List(_)) | (from @ Map(..), to @ Map(..)) => parts(from)
            .into_iter()
            .zip(parts(to))
            .all(|(from, to)| may_fit(from.data_type(), to.data_type())),
        (from, to) => from.is_numeric() && to.is_numeric() || is_time(from) && is_time(to),
    }
}

/// As [`may_fit`], and also between text and other values, and between booleans and numbers. Arrow
/// allows more: it takes any number for a date.
pub fn may_convert(from: &DataType, to: &DataType) -> bool {
    let is_plain_number =
        |kind: &DataType| kind.is_integer() || kind.is_floating() || *kind == DataType::Boolean;
    match (from, to) {
        (&TEXT, _) => true,
        (from, &TEXT) => canonical(from) != DataType::Binary,
        _ => may_fit(from, to) || is_plain_number(from) && is_plain_number(to),
    }
}

/// The type that holds the values of both, unless they are of different kinds, as text and numbers
/// are. Two structs give the fields of both.
pub fn common_type(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::*;
    let kind = |data_type: &DataType| {
        (
            data_type.is_numeric(),
            data_type.is_temporal(),
            *data_type == TEXT,
        )
    };
    match (left, right) {
        _ if left == right => Some(left.clone()),
        (Null, other) | (other, Null) => Some(other.clone()),
        (Struct(left), Struct(right)) => {
            let shared = left
                .iter()
                .map(|ours| match counterpart(right, left, ours.name()) {
                    Some(at) => Some(field(
                        ours.name(),
                        &common_type(ours.data_type(), right[at].data_type())?,
                    )),
                    None => Some(ours.as_ref().clone()),
                });
            let added = right
                .iter()
                .filter(|theirs| counterpart(left, right, theirs.name()).is_none());
            Some(Struct(
                shared
                    .chain(added.map(|theirs| Some(theirs.as_ref().clone())))
                    .collect::<Option<_>>()?,
            ))
        }
        (List(_), List(_)) | (Map(..), Map(..)) => {
            let pairs = parts(left).into_iter().zip(parts(right));
            let common = pairs.map(|(ours, theirs)| {
                Some(
                    ours.clone()
                        .with_data_type(common_type(ours.data_type(), theirs.data_type())?),
                )
            });
            Some(with_parts(left, common.collect::<Option<_>>()?))
        }
        _ if left.is_nested() || right.is_nested() || kind(left) != kind(right) => None,
        // DataFusion would take nanoseconds, which end in 2262.
        (Date32, time @ Timestamp(..)) | (time @ Timestamp(..), Date32) => Some(time.clone()),
        (Timestamp(ours, our_zone), Timestamp(theirs, their_zone)) => Some(Timestamp(
            *ours.max(theirs),
            our_zone.clone().or(their_zone.clone()),
        )),
        (Time64(ours), Time64(theirs)) => Some(Time64(*ours.max(theirs))),
        (Duration(ours), Duration(theirs)) => Some(Duration(*ours.max(theirs))),
        _ if left.is_numeric() && (left.is_floating() || right.is_floating()) => Some(Float64),
        _ => datafusion::logical_expr::binary::comparison_coercion(left, right)
            .as_ref()
            .map(canonical),
    }
}

pub const TEXT: DataType = DataType::Utf8View;

pub fn field(name: impl Into<String>, data_type: &DataType) -> Field {
    Field::new(name, canonical(data_type), true)
}

/// Whether it is a floating-point number, or has one at some depth.
pub fn has_floats(data_type: &DataType) -> bool {
    data_type.is_floating()
        || parts(data_type)
            .iter()
            .any(|part| has_floats(part.data_type()))
}

/// Makes floating-point numbers that are equal in SQL equal in their bits, also inside nested values.
pub fn comparable(array: &ArrayRef) -> Result<ArrayRef> {
    let data_type = array.data_type();
    if data_type.is_nested() && has_floats(data_type) {
        let evened = |leaf: &ArrayRef, _: &Field, to: &DataType| {
            let is_float = leaf.data_type().is_floating();
            Ok((
                cast(
                    &if is_float {
                        comparable(leaf)?
                    } else {
                        leaf.clone()
                    },
                    to,
                )?,
                Vec::new(),
            ))
        };
        return Ok(nesting::convert_leaves(array, &unlabelled(array), data_type, &evened)?.0);
    }
    if !data_type.is_floating() {
        return Ok(array.clone());
    }
    let doubles = cast(array, &DataType::Float64)?;
    let canonical = |value: f64| {
        if value.is_nan() {
            f64::NAN
        } else {
            value + 0.0
        }
    };
    Ok(Arc::new(
        doubles
            .as_primitive::<Float64Type>()
            .unary::<_, Float64Type>(canonical),
    ))
}
