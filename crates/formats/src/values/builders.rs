//! Gathers cells into an array of each type.

use std::sync::Arc;

use anabranch_core::columns::arrow_type;
use anabranch_core::texts::TextBuilder;
use anabranch_pipeline::ColumnType;
use arrow::array::{
    ArrayRef, ArrowPrimitiveType, BinaryBuilder, BooleanBuilder, NullBufferBuilder, PrimitiveArray,
};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float64Type, Int32Type, Int64Type,
    TimestampMicrosecondType,
};

use super::{Mark, Notation, Reading, hexadecimal};
use crate::values::{numbers, times};

/// Gathers one column.
pub trait Builder {
    /// Appends the cells. A misfit becomes null, and its position in `cells` is added to `misfits`.
    fn extend(&mut self, cells: &[Option<&str>], misfits: &mut Vec<usize>);

    fn finish(self: Box<Self>) -> ArrayRef;
}

impl Reading {
    pub fn builder<'a>(self, notation: &'a Notation, rows: usize) -> Box<dyn Builder + 'a> {
        let data_type = arrow_type(self.column_type);
        let has_points = matches!(
            self.spelling.mark,
            Mark::Plain | Mark::Json | Mark::Point | Mark::LikelyPoint
        );
        match self.column_type {
            ColumnType::Text => Box::new(TextBuilder::with_capacity(rows)),
            ColumnType::Binary => Box::new(BinaryBuilder::new()),
            ColumnType::Boolean => Box::new((self, BooleanBuilder::with_capacity(rows))),
            ColumnType::Int => {
                let quick = |bytes: &[u8]| numbers::short_integer(bytes).map(|value| value as i32);
                primitive::<Int32Type>(data_type, rows, quick, move |text| {
                    self.integer(text)?.try_into().ok()
                })
            }
            ColumnType::BigInt => {
                primitive::<Int64Type>(data_type, rows, numbers::short_integer, move |text| {
                    self.integer(text)
                })
            }
            ColumnType::Double => {
                primitive::<Float64Type>(data_type, rows, |_| None, move |text| self.double(text))
            }
            ColumnType::Decimal(precision, scale) => {
                let limit = 10_u128.pow(precision.into());
                let quick = move |bytes: &[u8]| {
                    numbers::short_decimal(bytes, scale)
                        .filter(|&value| has_points && !self.is_inferred && (value as u128) < limit)
                        .map(i128::from)
                };
                primitive::<Decimal128Type>(data_type, rows, quick, move |text| {
                    self.decimal(text, limit, scale)
                })
            }
            ColumnType::Date => {
                let quick = |bytes: &[u8]| {
                    times::iso_date(bytes).filter(|_| notation.date_format.is_none())
                };
                primitive::<Date32Type>(data_type, rows, quick, move |text| {
                    self.date(text, notation)
                })
            }
            ColumnType::Timestamp | ColumnType::TimestampTz => {
                primitive::<TimestampMicrosecondType>(
                    data_type,
                    rows,
                    |_| None,
                    move |text| self.timestamp(text, notation),
                )
            }
        }
    }
}

/// Parses a cell that is not text. Spaces around it mean nothing, and a blank one is null.
#[inline(never)]
fn typed<T>(
    cell: Option<&str>,
    parse: impl Fn(&str) -> Option<T>,
    on_misfit: impl FnOnce(),
) -> Option<T> {
    let text = cell?;
    parse(text).or_else(|| trimmed(text, parse, on_misfit))
}

#[cold]
fn trimmed<T>(
    text: &str,
    parse: impl Fn(&str) -> Option<T>,
    on_misfit: impl FnOnce(),
) -> Option<T> {
    let value = parse(Some(text.trim()).filter(|trimmed| !trimmed.is_empty())?);
    if value.is_none() {
        on_misfit();
    }
    value
}

struct Primitive<T: ArrowPrimitiveType, Q, F> {
    data_type: DataType,
    values: Vec<T::Native>,
    nulls: NullBufferBuilder,
    quick: Q,
    parse: F,
}

/// `quick` reads the commonest spelling as `parse` would, and is small enough to be part of the
/// loop.
fn primitive<'a, T: ArrowPrimitiveType>(
    data_type: DataType,
    rows: usize,
    quick: impl Fn(&[u8]) -> Option<T::Native> + 'a,
    parse: impl Fn(&str) -> Option<T::Native> + 'a,
) -> Box<dyn Builder + 'a> {
    let values = Vec::with_capacity(rows);
    let nulls = NullBufferBuilder::new(rows);
    Box::new(Primitive::<T, _, _> {
        data_type,
        values,
        nulls,
        quick,
        parse,
    })
}

impl<T, Q, F> Builder for Primitive<T, Q, F>
where
    T: ArrowPrimitiveType,
    Q: Fn(&[u8]) -> Option<T::Native>,
    F: Fn(&str) -> Option<T::Native>,
{
    fn extend(&mut self, cells: &[Option<&str>], misfits: &mut Vec<usize>) {
        let start = self.values.len();
        let mut marked = 0;
        self.values
            .resize(start + cells.len(), T::Native::default());
        for (position, (value, cell)) in self.values[start..].iter_mut().zip(cells).enumerate() {
            if let Some(found) = (self.quick)(cell.unwrap_or_default().as_bytes()) {
                *value = found;
            } else if let Some(found) = typed(*cell, &self.parse, || misfits.push(position)) {
                *value = found;
            } else {
                self.nulls.append_n_non_nulls(position - marked);
                self.nulls.append_null();
                marked = position + 1;
            }
        }
        self.nulls.append_n_non_nulls(cells.len() - marked);
    }

    fn finish(mut self: Box<Self>) -> ArrayRef {
        self.values.shrink_to_fit();
        Arc::new(
            PrimitiveArray::<T>::new(self.values.into(), self.nulls.finish())
                .with_data_type(self.data_type),
        )
    }
}

impl Builder for TextBuilder {
    fn extend(&mut self, cells: &[Option<&str>], _: &mut Vec<usize>) {
        self.append(cells);
    }

    fn finish(self: Box<Self>) -> ArrayRef {
        Arc::new(self.into_array())
    }
}

impl Builder for (Reading, BooleanBuilder) {
    fn extend(&mut self, cells: &[Option<&str>], misfits: &mut Vec<usize>) {
        for (position, cell) in cells.iter().enumerate() {
            self.1.append_option(typed(
                *cell,
                |text| self.0.boolean(text),
                || misfits.push(position),
            ));
        }
    }

    fn finish(mut self: Box<Self>) -> ArrayRef {
        Arc::new(self.1.finish())
    }
}

impl Builder for BinaryBuilder {
    fn extend(&mut self, cells: &[Option<&str>], misfits: &mut Vec<usize>) {
        for (position, cell) in cells.iter().enumerate() {
            self.append_option(typed(*cell, hexadecimal, || misfits.push(position)));
        }
    }

    fn finish(mut self: Box<Self>) -> ArrayRef {
        Arc::new(BinaryBuilder::finish(&mut self))
    }
}
