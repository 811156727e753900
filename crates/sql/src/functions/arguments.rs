//! The kinds of argument that functions take, and a batch of them.

use std::fmt;
use std::sync::Arc;

use anabranch_core::texts::TextBuilder;
use anabranch_core::types::{TEXT, field};
use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, OffsetBufferBuilder, PrimitiveArray,
    StringViewArray, make_array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::{CastOptions, cast_with_options, nullif};
use arrow::datatypes::{ArrowPrimitiveType, DataType, IntervalUnit, TimeUnit};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::ColumnarValue;

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Text,
    Bytes,
    Integer,
    Double,
    /// A `bigint`, a `double` or a decimal, whichever holds it.
    Number,
    /// In microseconds and without a zone, so in UTC.
    Time,
    Interval,
    /// A list of doubles.
    Numbers,
    /// Any that can be a [`Value`](super::value::Value).
    Plain,
    /// A list, a struct or a map.
    Nested,
    Anything,
}

impl Kind {
    /// The type that an argument is cast to, if it is of this kind. A bare `null` is of all.
    pub fn accept(self, given: &DataType) -> Option<DataType> {
        use DataType::{
            Binary, Boolean, Date32, Date64, Decimal128, Float64, Int64, Null, Timestamp, UInt64,
        };
        let is_number = |given: &DataType| given.is_numeric() || given.is_null();
        Some(match (self, given) {
            (Self::Anything, _)
            | (Self::Number, Decimal128(..))
            | (Self::Plain, Boolean | Binary) => given.clone(),
            (Self::Nested, _) if given.is_nested() => given.clone(),
            (Self::Text | Self::Plain, &TEXT | Null) => TEXT,
            (Self::Bytes, &TEXT | Binary | DataType::FixedSizeBinary(_) | Null) => Binary,
            (Self::Number, UInt64) => Decimal128(20, 0),
            (Self::Number, DataType::Decimal256(_, scale)) => Decimal128(38, (*scale).min(38)),
            (Self::Integer | Self::Number, _) if given.is_integer() || given.is_null() => Int64,
            (Self::Double | Self::Number, _) if is_number(given) => Float64,
            (Self::Time, Date32 | Date64 | Timestamp(..) | Null) => {
                Timestamp(TimeUnit::Microsecond, None)
            }
            (Self::Numbers, DataType::List(item) | DataType::LargeList(item))
                if is_number(item.data_type()) =>
            {
                DataType::new_list(Float64, true)
            }
            (Self::Interval, DataType::Interval(_) | Null) => {
                DataType::Interval(IntervalUnit::MonthDayNano)
            }
            (Self::Numbers, Null) => DataType::new_list(Float64, true),
            (Self::Plain, _) => {
                return [Self::Number, Self::Time, Self::Bytes]
                    .iter()
                    .find_map(|kind| kind.accept(given));
            }
            _ => return None,
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "text",
            Self::Bytes => "text or binary",
            Self::Integer => "an integer",
            Self::Double | Self::Number => "a number",
            Self::Time => "a date or a timestamp",
            Self::Interval => "an interval",
            Self::Numbers => "a list of numbers",
            Self::Nested => "a list, a struct or a map",
            Self::Plain | Self::Anything => {
                "text, a number, a boolean, a date, a timestamp or binary"
            }
        })
    }
}

/// Whether a cast only says that times are in UTC.
pub(crate) fn is_relabelling(from: &DataType, to: &DataType) -> bool {
    matches!((from, to), (DataType::Timestamp(ours, None), DataType::Timestamp(theirs, Some(zone)))
        if ours == theirs && &**zone == "UTC")
}

/// Casts, and fails where a lenient cast would give null.
pub(crate) fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if is_relabelling(array.data_type(), to) {
        let data = array.to_data().into_builder().data_type(to.clone());
        return Ok(make_array(data.build()?));
    }
    Ok(cast_with_options(
        array,
        to,
        &CastOptions {
            safe: false,
            ..CastOptions::default()
        },
    )?)
}

pub(super) fn list_of_text(_: &[DataType]) -> DataType {
    DataType::new_list(TEXT, true)
}

/// The arguments of one call for a batch of rows. A row in which any is null gives null.
pub(super) struct Arguments {
    arrays: Vec<ArrayRef>,
    /// The value of each that is the same in all rows.
    constants: Vec<Option<ScalarValue>>,
    nulls: Option<NullBuffer>,
    rows: usize,
}

impl Arguments {
    pub fn new(values: &[ColumnarValue], types: &[DataType], rows: usize) -> Result<Self> {
        let mut arguments = Self {
            arrays: Vec::new(),
            constants: Vec::new(),
            nulls: None,
            rows,
        };
        for (value, data_type) in values.iter().zip(types) {
            let (array, constant) = match value {
                ColumnarValue::Array(array) => (cast(array, data_type)?, None),
                ColumnarValue::Scalar(constant) => {
                    let constant =
                        ScalarValue::try_from_array(&cast(&constant.to_array()?, data_type)?, 0)?;
                    (constant.to_array_of_size(rows)?, Some(constant))
                }
            };
            arguments.nulls =
                NullBuffer::union(arguments.nulls.as_ref(), array.logical_nulls().as_ref());
            arguments.arrays.push(array);
            arguments.constants.push(constant);
        }
        Ok(arguments)
    }

    /// All but the first, whose nulls then no longer count.
    pub fn after_first(&self) -> Self {
        let arrays = self.arrays[1..].to_vec();
        let nulls = arrays.iter().fold(None, |all, array| {
            NullBuffer::union(all.as_ref(), array.logical_nulls().as_ref())
        });
        Self {
            arrays,
            constants: self.constants[1..].to_vec(),
            nulls,
            rows: self.rows,
        }
    }

    pub fn count(&self) -> usize {
        self.arrays.len()
    }

    pub fn array(&self, index: usize) -> &ArrayRef {
        &self.arrays[index]
    }

    pub fn texts(&self, index: usize) -> &StringViewArray {
        self.arrays[index].as_string_view()
    }

    pub fn primitives<T: ArrowPrimitiveType>(&self, index: usize) -> &PrimitiveArray<T> {
        self.arrays[index].as_primitive()
    }

    /// The value of an argument that is the same in all rows.
    pub fn constant(&self, index: usize) -> Option<&ScalarValue> {
        self.constants[index].as_ref()
    }

    /// An array of the type `T`, with what `value` makes of the same row of the argument at `index`.
    /// It also gets the rows that give null, so it must take any value.
    pub fn map<S: ArrowPrimitiveType, T: ArrowPrimitiveType>(
        &self,
        index: usize,
        value: impl Fn(S::Native) -> T::Native,
    ) -> ArrayRef {
        let values = self.primitives::<S>(index).values().iter();
        let values: Vec<_> = values.map(|&it| value(it)).collect();
        Arc::new(PrimitiveArray::<T>::new(values.into(), self.nulls.clone()))
    }

    /// The first argument as the result.
    pub fn unchanged(&self) -> Result<ArrayRef> {
        match &self.nulls {
            Some(nulls) if nulls.null_count() > self.arrays[0].logical_null_count() => Ok(nullif(
                &self.arrays[0],
                &BooleanArray::new(!nulls.inner(), None),
            )?),
            _ => Ok(self.arrays[0].clone()),
        }
    }

    fn is_complete(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    /// A value for each row.
    pub fn values<T>(
        &self,
        mut value: impl FnMut(usize) -> Result<Option<T>>,
    ) -> Result<Vec<Option<T>>> {
        let mut values = Vec::with_capacity(self.rows);
        for row in 0..self.rows {
            values.push(if self.is_complete(row) {
                value(row)?
            } else {
                None
            });
        }
        Ok(values)
    }

    /// An array of the type `A`, with a value for each row.
    pub fn each<A, T>(&self, value: impl FnMut(usize) -> Result<Option<T>>) -> Result<ArrayRef>
    where
        A: Array + FromIterator<Option<T>> + 'static,
    {
        // Arrow's arrays want to know their length, which an iterator that may fail does not tell.
        Ok(Arc::new(self.values(value)?.into_iter().collect::<A>()))
    }

    /// A list of texts for each row.
    pub fn each_list(
        &self,
        mut fill: impl FnMut(usize, &mut TextBuilder) -> Result<()>,
    ) -> Result<ArrayRef> {
        let mut items = TextBuilder::with_capacity(self.rows);
        let mut offsets = OffsetBufferBuilder::new(self.rows);
        for row in 0..self.rows {
            let before = items.count();
            if self.is_complete(row) {
                fill(row, &mut items)?;
            }
            offsets.push_length(items.count() - before);
        }
        let too_many = |_| exec_datafusion_err!("a batch's lists have more than two billion items");
        let offsets = i32::try_from(items.count())
            .map(|_| offsets.finish())
            .map_err(too_many)?;
        let item = Arc::new(field("item", &TEXT));
        let lists = ListArray::try_new(
            item,
            offsets,
            Arc::new(items.into_array()),
            self.nulls.clone(),
        )?;
        Ok(Arc::new(lists))
    }

    /// What the text arguments at `indices` compile to. One that was left out is empty. Constants
    /// are compiled at once, even if there are no rows.
    pub fn setting<'a, T, const N: usize>(
        &'a self,
        indices: [usize; N],
        compile: fn([&'a str; N]) -> Result<T>,
    ) -> Result<Setting<'a, T, N>> {
        let constant = |index: &usize| match self.constants.get(*index) {
            Some(constant) => constant.as_ref()?.try_as_str()?,
            None => Some(""),
        };
        let constants = indices.iter().map(constant).collect::<Option<Vec<_>>>();
        let last = constants
            .and_then(|texts| texts.try_into().ok())
            .map(|texts| compile(texts).map(|to| (texts, to)));
        let columns =
            indices.map(|index| self.arrays.get(index).map(|array| array.as_string_view()));
        Ok(Setting {
            columns,
            compile,
            is_constant: last.is_some(),
            last: last.transpose()?,
        })
    }
}

/// A mask, a pattern or a mode. It is compiled again only where it differs from the row before.
pub(super) struct Setting<'a, T, const N: usize> {
    columns: [Option<&'a StringViewArray>; N],
    compile: fn([&'a str; N]) -> Result<T>,
    is_constant: bool,
    last: Option<([&'a str; N], T)>,
}

impl<'a, T, const N: usize> Setting<'a, T, N> {
    pub fn texts(&self, row: usize) -> [&'a str; N] {
        self.columns
            .map(|column| column.map_or("", |column| column.value(row)))
    }

    /// What the constants compile to, if all are constants.
    pub fn fixed(&self) -> Option<&T> {
        self.last
            .as_ref()
            .filter(|_| self.is_constant)
            .map(|(_, compiled)| compiled)
    }

    pub fn at(&mut self, row: usize) -> Result<&T> {
        if !self.is_constant {
            let texts = self.texts(row);
            self.last.take_if(|(last, _)| *last != texts);
        }
        let texts = self
            .last
            .as_ref()
            .map_or_else(|| self.texts(row), |(texts, _)| *texts);
        match &mut self.last {
            Some((_, compiled)) => Ok(compiled),
            stale => Ok(&stale.insert((texts, (self.compile)(texts)?)).1),
        }
    }
}
