//! Picks values out of a page or a dictionary, straight into an array of the column's type.

use std::sync::Arc;

use anabranch_core::texts::length_prefixed;
use arrow::array::{Array, ArrayData, ArrayRef, NullBufferBuilder, StringViewArray, UInt32Array};
use arrow::array::{make_array, new_empty_array, new_null_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::{concat, take};
use arrow::datatypes::{ArrowNativeType, DataType};
use bytes::{Buf, Bytes};
use itertools::Itertools;
use parquet::basic::Type as PhysicalType;
use parquet::errors::{ParquetError, Result};

use super::damaged;

/// How a stored value becomes one of the column's type.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    FourBytes,
    EightBytes,
    DecimalInFour,
    DecimalInEight,
    Text,
}

/// Values that follow one another, with no nulls between them.
#[derive(Clone)]
pub(super) enum Values {
    Fixed(Bytes),
    Texts(StringViewArray),
}

/// Rows of one page.
pub(super) struct Picks {
    pub values: Values,
    /// The position of each row's value, or `None` for all values in turn.
    pub positions: Option<Vec<u32>>,
    pub nulls: Option<NullBuffer>,
    pub rows: usize,
}

impl Picks {
    /// If so, there may be no value to point at.
    fn is_all_null(&self) -> bool {
        self.nulls.as_ref().map_or(0, NullBuffer::null_count) == self.rows
    }

    fn check_positions(&self, values: usize) -> Result<()> {
        let positions = self.positions.as_deref().unwrap_or_default();
        let last = positions.iter().copied().fold(0, u32::max);
        ((last as usize) < values).then_some(()).ok_or_else(damaged)
    }
}

impl Kind {
    pub fn of(stored: PhysicalType, decoded: &DataType) -> Option<Self> {
        use DataType::{Date32, Decimal128, Float32, Float64, Int32, Int64, Timestamp, Utf8View};
        use PhysicalType::{BYTE_ARRAY, DOUBLE, FLOAT, INT32, INT64};
        Some(match (stored, decoded) {
            (INT32, Int32 | Date32) | (FLOAT, Float32) => Self::FourBytes,
            (INT64, Int64 | Timestamp(..)) | (DOUBLE, Float64) => Self::EightBytes,
            (INT32, Decimal128(..)) => Self::DecimalInFour,
            (INT64, Decimal128(..)) => Self::DecimalInEight,
            (BYTE_ARRAY, Utf8View) => Self::Text,
            _ => return None,
        })
    }

    /// Takes `count` values in the plain encoding from the start of `bytes`.
    pub fn split_off(self, bytes: &mut Bytes, count: usize) -> Result<Values> {
        let length = match self {
            Self::FourBytes | Self::DecimalInFour => 4 * count,
            Self::EightBytes | Self::DecimalInEight => 8 * count,
            Self::Text => {
                let (texts, length) = length_prefixed(bytes, count).ok_or_else(|| {
                    ParquetError::General("a text is cut short, or is not valid UTF-8".to_owned())
                })?;
                bytes.advance(length);
                return Ok(Values::Texts(texts));
            }
        };
        if length > bytes.len() {
            return Err(damaged());
        }
        Ok(Values::Fixed(bytes.split_to(length)))
    }

    pub fn array(self, pages: Vec<Picks>, data_type: &DataType) -> Result<ArrayRef> {
        let numbers = match self {
            Self::FourBytes => numbers(&pages, u32::from_le_bytes),
            Self::EightBytes => numbers(&pages, u64::from_le_bytes),
            Self::DecimalInFour => numbers(&pages, |bytes| i128::from(i32::from_le_bytes(bytes))),
            Self::DecimalInEight => numbers(&pages, |bytes| i128::from(i64::from_le_bytes(bytes))),
            Self::Text => return texts(pages),
        }?;
        let mut nulls = NullBufferBuilder::new(0);
        for page in &pages {
            match &page.nulls {
                Some(own) => nulls.append_buffer(own),
                None => nulls.append_n_non_nulls(page.rows),
            }
        }
        let data = ArrayData::builder(data_type.clone())
            .len(nulls.len())
            .add_buffer(numbers)
            .nulls(nulls.finish());
        Ok(make_array(data.build()?))
    }
}

fn numbers<const WIDTH: usize, T: ArrowNativeType>(
    pages: &[Picks],
    read: impl Fn([u8; WIDTH]) -> T,
) -> Result<Buffer> {
    let mut numbers = Vec::with_capacity(pages.iter().map(|page| page.rows).sum());
    for page in pages {
        let (Values::Fixed(bytes), false) = (&page.values, page.is_all_null()) else {
            numbers.resize(numbers.len() + page.rows, T::default());
            continue;
        };
        let values = bytes.as_chunks::<WIDTH>().0;
        page.check_positions(values.len())?;
        match &page.positions {
            Some(positions) => {
                numbers.extend(positions.iter().map(|&at| read(values[at as usize])))
            }
            None => numbers.extend(values.iter().map(|&value| read(value))),
        }
    }
    Ok(Buffer::from_vec(numbers))
}

fn texts(pages: Vec<Picks>) -> Result<ArrayRef> {
    let arrays = pages.into_iter().map(|page| {
        let (Values::Texts(texts), false) = (&page.values, page.is_all_null()) else {
            return Ok(new_null_array(&DataType::Utf8View, page.rows));
        };
        page.check_positions(texts.len())?;
        Result::<ArrayRef>::Ok(match page.positions {
            Some(positions) => take(texts, &UInt32Array::new(positions.into(), page.nulls), None)?,
            None => Arc::new(texts.clone()),
        })
    });
    let arrays: Vec<_> = arrays.try_collect()?;
    Ok(match &arrays[..] {
        [] => new_empty_array(&DataType::Utf8View),
        [only] => only.clone(),
        several => concat(&several.iter().map(AsRef::as_ref).collect_vec())?,
    })
}
