//! Rules out the stretches of rows in which none can meet a [`Condition`]: files, segments, row
//! groups or pages.
//!
//! Whatever is unknown rules nothing out.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Scalar, UInt64Array};
use arrow::compute::kernels::cmp;
use arrow::compute::{and_kleene, cast, or_kleene};
use arrow::datatypes::{DataType, Field, Float64Type, Schema};
use arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use itertools::Itertools;
use parquet::arrow::arrow_reader::{RowSelection, RowSelector};

use super::{Condition, Test};
use crate::error::Result;

/// Trying more tests than this on each file takes longer than the reading that they would save.
const MAX_TESTS_FOR_A_FILE: usize = 256;

/// What is known of one column in each of some stretches that follow one another.
pub struct Bounds {
    /// The units, rows or files, that each stretch counts for.
    pub lengths: Vec<usize>,
    /// Null where unknown, as are the next two.
    pub min: ArrayRef,
    pub max: ArrayRef,
    pub nulls: UInt64Array,
    pub rows: Vec<u64>,
}

impl Condition {
    /// Whether each of so many `files` may hold a row that meets it.
    pub fn may_match(
        &self,
        schema: &Schema,
        files: usize,
        bounds_of: impl Fn(&Field) -> Result<Option<Bounds>>,
    ) -> Result<Vec<bool>> {
        let selection = self.select(schema, files, bounds_of)?;
        Ok(selection
            .iter()
            .flat_map(|run| std::iter::repeat_n(!run.skip, run.row_count))
            .collect())
    }

    /// As much of it as is worth trying inside each file.
    pub fn for_each_file(&self) -> &Self {
        if self.columns().len() > MAX_TESTS_FOR_A_FILE {
            const { &Self::ALWAYS }
        } else {
            self
        }
    }

    /// Which of `total` units may hold a row that meets the condition.
    pub fn select(
        &self,
        schema: &Schema,
        total: usize,
        bounds_of: impl Fn(&Field) -> Result<Option<Bounds>>,
    ) -> Result<RowSelection> {
        let mut bounds = HashMap::new();
        for name in self.columns().into_iter().unique() {
            if let Some((_, column)) = schema
                .column_with_name(name)
                .filter(|(_, column)| !column.data_type().is_nested())
            {
                bounds.extend(bounds_of(column)?.map(|found| (name, found)));
            }
        }
        Ok(evaluate(self, &bounds, total))
    }
}

fn evaluate(condition: &Condition, bounds: &HashMap<&str, Bounds>, total: usize) -> RowSelection {
    let whole = |run: fn(usize) -> RowSelector| RowSelection::from(vec![run(total)]);
    let each = |part| evaluate(part, bounds, total);
    match condition {
        Condition::All(parts) => parts
            .iter()
            .map(each)
            .fold(whole(RowSelector::select), |a, b| a.intersection(&b)),
        Condition::Any(parts) => parts
            .iter()
            .map(each)
            .fold(whole(RowSelector::skip), |a, b| a.union(&b)),
        Condition::Column(name, test) => bounds
            .get(name.as_str())
            .map_or_else(|| whole(RowSelector::select), |known| known.select(test)),
    }
}

impl Bounds {
    /// Of files in each of which the column has one of `values` throughout.
    pub fn constant(values: &ArrayRef) -> Self {
        let files = values.len();
        let nulls = (0..values.len())
            .map(|file| u64::from(values.is_null(file)))
            .collect();
        Self {
            lengths: vec![1; files],
            min: values.clone(),
            max: values.clone(),
            nulls,
            rows: vec![1; files],
        }
    }

    /// Whether all values of a stretch are null.
    pub fn is_empty(&self, at: usize) -> bool {
        self.nulls.is_valid(at) && self.nulls.value(at) == self.rows[at]
    }

    fn select(&self, test: &Test) -> RowSelection {
        let compared = match test {
            Test::Compare(None, op, value) => may_compare(&self.min, &self.max, *op, value).ok(),
            Test::Compare(Some(function), op, value) => {
                let ends = function.apply(&self.min).zip(function.apply(&self.max));
                ends.and_then(|(min, max)| may_compare(&min, &max, *op, value).ok())
            }
            Test::IsNull | Test::IsNotNull => None,
        };
        let may_pass = |at: usize| match test {
            Test::IsNull => self.nulls.is_null(at) || self.nulls.value(at) > 0,
            _ => {
                !self.is_empty(at)
                    && compared
                        .as_ref()
                        .is_none_or(|may| may.is_null(at) || may.value(at))
            }
        };
        let runs = self.lengths.iter().enumerate();
        runs.map(|(at, &row_count)| RowSelector {
            row_count,
            skip: !may_pass(at),
        })
        .collect()
    }
}

/// Whether something from `min` to `max` may compare so with `value`.
fn may_compare(
    min: &ArrayRef,
    max: &ArrayRef,
    op: Operator,
    value: &ScalarValue,
) -> Result<BooleanArray, ArrowError> {
    // Bounds do not tell the two zeros apart, and Arrow's comparisons do.
    let widened = |bound: &ArrayRef, zero: f64| -> Result<ArrayRef, ArrowError> {
        if !bound.data_type().is_floating() {
            return Ok(bound.clone());
        }
        let doubles = cast(bound, &DataType::Float64)?;
        Ok(Arc::new(
            doubles
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|x| if x == 0.0 { zero } else { x }),
        ))
    };
    let min = widened(min, -0.0)?;
    let max = widened(max, 0.0)?;
    let value = Scalar::new(cast(&value.to_array()?, min.data_type())?);
    match op {
        Operator::Eq => and_kleene(&cmp::lt_eq(&min, &value)?, &cmp::gt_eq(&max, &value)?),
        Operator::Lt => cmp::lt(&min, &value),
        Operator::LtEq => cmp::lt_eq(&min, &value),
        Operator::Gt => cmp::gt(&max, &value),
        Operator::GtEq => cmp::gt_eq(&max, &value),
        _ => or_kleene(&cmp::neq(&min, &value)?, &cmp::neq(&max, &value)?),
    }
}
