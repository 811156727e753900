//! Which of a group's sorted values decide a median, a percentile or a mode.

use std::ops::Range;
use std::sync::Arc;

use anabranch_core::Result;
use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::logical_expr::{AggregateUDF, Expr};

use super::Adapted;
use super::collected::Collected;
use crate::Expression;
use crate::functions::interpolated;

/// What the expression of a position calls the number of values.
pub(crate) const COUNT: &str = "count";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Pick {
    Median,
    /// A double over [`COUNT`], which counts from 1. Among doubles it may lie between two.
    Position(Expr),
    Commonest,
}

impl Pick {
    /// `None` unless the state of `function` is a list, from which it picks.
    pub fn of(function: &AggregateUDF) -> Option<Self> {
        if function.name() == "median" {
            return Some(Self::Median);
        }
        let Adapted(inner) = function.inner().downcast_ref()?;
        inner.inner().downcast_ref::<Collected>()?.pick.clone()
    }

    /// The places, from 0, of those among so many values that matter. `None` if that depends on the
    /// values.
    pub fn places(&self, count: usize) -> Result<Option<Range<usize>>> {
        Ok(match self {
            _ if count == 0 => Some(0..0),
            Self::Median => Some((count - 1) / 2..count / 2 + 1),
            Self::Position(position) => {
                let position = position_among(position, count)?;
                Some(position as usize - 1..position.ceil() as usize)
            }
            Self::Commonest => None,
        })
    }

    /// Values that give the same result as all `count` do, from the ones `found` at those places.
    pub fn condensed(&self, found: &ArrayRef, count: usize) -> Result<ArrayRef> {
        let (Self::Position(position), 2) = (self, found.len()) else {
            return Ok(found.clone());
        };
        let between = 1.0 + position_among(position, count)?.fract();
        let value = interpolated(found.as_primitive::<Float64Type>().values(), between);
        Ok(Arc::new(Float64Array::from(vec![value])))
    }
}

fn position_among(position: &Expr, count: usize) -> Result<f64> {
    let count: ArrayRef = Arc::new(Int64Array::from(vec![count as i64]));
    let batch = RecordBatch::try_from_iter([(COUNT, count)])?;
    let position =
        Expression::new(position.clone(), &DataType::Float64).bind(batch.schema_ref())?;
    let position = position.evaluate(&batch)?.into_array(1)?;
    Ok(position.as_primitive::<Float64Type>().value(0))
}
