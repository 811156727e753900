//! Turns a key's column into integers that are equal where its values are, and back.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::cast;
use anabranch_core::types::{TEXT, comparable};
use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, BooleanArray, Int64Array, make_array,
};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::take;
use arrow::datatypes::{ArrowNativeType, DataType, Decimal128Type, Schema};
use arrow::row::{RowConverter, SortField};

use super::recent::RecentViews;
use super::texts::TextIds;

/// An integer for each row, or `None` if all are zero.
pub(super) type Part = Option<ScalarBuffer<i64>>;

/// A value's low half, its high half if it needs one, and whether it is null.
pub(super) const PARTS: usize = 3;

pub(super) struct KeyColumn {
    data_type: DataType,
    coding: Coding,
}

enum Coding {
    Boolean,
    /// The bits of a value of up to eight bytes.
    Bits,
    Decimal,
    Text(TextIds),
    /// Any other value is numbered by its bytes as one of Arrow's rows.
    Row(TextIds, RowConverter),
}

impl KeyColumn {
    pub fn all(schema: &Schema, keys: &[String]) -> Result<Vec<Self>> {
        let column = |key: &String| Self::new(schema.field_with_name(key)?.data_type());
        keys.iter().map(column).collect()
    }

    fn new(data_type: &DataType) -> Result<Self> {
        let coding = match (data_type, data_type.primitive_width()) {
            (DataType::Boolean, _) => Coding::Boolean,
            (DataType::Decimal128(..), _) => Coding::Decimal,
            (DataType::Interval(_), _) | (_, None | Some(9..)) if *data_type != TEXT => {
                let converter = RowConverter::new(vec![SortField::new(data_type.clone())])?;
                Coding::Row(TextIds::default(), converter)
            }
            (&TEXT, _) => Coding::Text(TextIds::default()),
            _ => Coding::Bits,
        };
        Ok(Self {
            data_type: data_type.clone(),
            coding,
        })
    }

    /// Gives each new text a number.
    pub fn parts(&mut self, values: &ArrayRef) -> Result<[Part; PARTS]> {
        let values = comparable(values)?;
        let ids = match (self.as_bytes(&values)?, &mut self.coding) {
            (Some(texts), Coding::Text(ids) | Coding::Row(ids, _)) => Some(ids.number(&texts)),
            _ => None,
        };
        Ok(self.parts_with(&values, ids))
    }

    /// A new text gets a number that no known one has.
    pub fn known_parts(
        &self,
        values: &ArrayRef,
        recent: &mut RecentViews,
    ) -> Result<[Part; PARTS]> {
        let values = comparable(values)?;
        let ids = match (self.as_bytes(&values)?, &self.coding) {
            (Some(texts), Coding::Text(ids) | Coding::Row(ids, _)) => {
                Some(ids.find(&texts, recent))
            }
            _ => None,
        };
        Ok(self.parts_with(&values, ids))
    }

    pub fn bytes(&self) -> usize {
        match &self.coding {
            Coding::Text(ids) | Coding::Row(ids, _) => ids.bytes(),
            _ => 0,
        }
    }

    fn as_bytes(&self, values: &ArrayRef) -> Result<Option<BinaryViewArray>> {
        Ok(match &self.coding {
            Coding::Text(_) => Some(values.as_string_view().clone().to_binary_view()),
            Coding::Row(_, converter) => {
                let rows = converter.convert_columns(std::slice::from_ref(values))?;
                Some(BinaryViewArray::from(&rows.try_into_binary()?))
            }
            _ => None,
        })
    }

    fn parts_with(&self, values: &ArrayRef, ids: Option<Vec<i64>>) -> [Part; PARTS] {
        let (low, high) = match (&self.coding, ids) {
            (Coding::Row(..), ids) => return [ids.map(Into::into), None, None],
            (Coding::Text(_), ids) => (ids.map(Into::into), None),
            (Coding::Boolean, _) => {
                let bits = values.as_boolean().values();
                (Some(bits.iter().map(i64::from).collect()), None)
            }
            (Coding::Bits, _) => (Some(widened(&values.to_data())), None),
            (Coding::Decimal, _) => halves(values.as_primitive::<Decimal128Type>().values()),
        };
        let Some(nulls) = values.nulls().filter(|nulls| nulls.null_count() > 0) else {
            return [low, high, None];
        };
        let null_rows = !nulls.inner();
        let set = |mut part: Vec<i64>, value| {
            null_rows.set_indices().for_each(|row| part[row] = value);
            part.into()
        };
        let [low, high] = [low, high].map(|part| part.map(|part| set(part.into(), 0)));
        [low, high, Some(set(vec![0; values.len()], 1))]
    }

    /// The values of so many `rows` that have these parts.
    pub fn into_values(self, [low, high, nulls]: [Part; PARTS], rows: usize) -> Result<ArrayRef> {
        let low = low.unwrap_or_else(|| vec![0; rows].into());
        let nulls: Option<NullBuffer> = nulls.map(|part| part.iter().map(|it| *it == 0).collect());
        let (data_type, numbers) = match self.coding {
            Coding::Boolean => {
                let bits = low.iter().map(|it| *it != 0).collect();
                return Ok(Arc::new(BooleanArray::new(bits, nulls)));
            }
            Coding::Text(ids) => {
                let texts = ids.into_array()?.to_string_view()?;
                return Ok(take(&texts, &Int64Array::new(low, nulls), None)?);
            }
            Coding::Row(ids, converter) => {
                let encoded = ids.into_array()?;
                let parser = converter.parser();
                let rows = low
                    .iter()
                    .map(|&id| parser.parse(encoded.value(id as usize)));
                return cast(&converter.convert_rows(rows)?[0], &self.data_type);
            }
            Coding::Decimal => (&self.data_type, joined(&low, high.as_deref())),
            Coding::Bits if self.data_type.is_floating() => (&DataType::Float64, low.into_inner()),
            Coding::Bits => (&self.data_type, narrowed(low, &self.data_type)),
        };
        let data = ArrayData::builder(data_type.clone()).len(rows).nulls(nulls);
        cast(
            &make_array(data.add_buffer(numbers).build()?),
            &self.data_type,
        )
    }
}

fn widened(data: &ArrayData) -> ScalarBuffer<i64> {
    fn each<T: ArrowNativeType + Into<i64>>(data: &ArrayData) -> ScalarBuffer<i64> {
        let values = &data.buffer::<T>(0)[..data.len()];
        values
            .iter()
            .map(|&value| value.into())
            .collect::<Vec<_>>()
            .into()
    }
    match data.data_type().primitive_width() {
        Some(1) => each::<i8>(data),
        Some(2) => each::<i16>(data),
        Some(4) => each::<i32>(data),
        _ => ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len()),
    }
}

fn narrowed(numbers: ScalarBuffer<i64>, to: &DataType) -> Buffer {
    match to.primitive_width() {
        Some(1) => numbers.iter().map(|&it| it as i8).collect(),
        Some(2) => numbers.iter().map(|&it| it as i16).collect(),
        Some(4) => numbers.iter().map(|&it| it as i32).collect(),
        _ => numbers.into_inner(),
    }
}

/// The high half is what the low one, taken with its sign, falls short by. So it is mostly zero.
fn halves(values: &[i128]) -> (Part, Part) {
    let high = |&value: &i128| (value.wrapping_sub((value as i64).into()) >> 64) as i64;
    let has_high = values.iter().fold(0, |any, value| any | high(value)) != 0;
    let low: Vec<_> = values.iter().map(|&value| value as i64).collect();
    (
        Some(low.into()),
        has_high.then(|| values.iter().map(high).collect()),
    )
}

fn joined(low: &[i64], high: Option<&[i64]>) -> Buffer {
    let high = |row: usize| i128::from(high.map_or(0, |high| high[row])) << 64;
    let values = low
        .iter()
        .enumerate()
        .map(|(row, &low)| high(row).wrapping_add(low.into()));
    Buffer::from_vec(values.collect())
}
