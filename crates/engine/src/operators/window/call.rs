//! Works out one window function for many whole partitions at once.
//!
//! Ranks, shifts and the commonest aggregates are ours, a column at a time. DataFusion works out the
//! others, a partition and a value at a time.

use std::ops::Range;
use std::sync::Arc;

use anabranch_core::batches::true_rows;
use anabranch_core::columns::cast;
use anabranch_core::{Error, Result};
use anabranch_sql::{Expression, with_even_keys};
use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, RecordBatch, UInt32Array, UInt64Array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_planner::create_window_expr;
use itertools::Itertools;

use super::frames::Partitions;
use super::sliding::Sliding;

/// Stands for the row that a call wants, where there is none.
const NO_ROW: u32 = u32::MAX;

pub(super) struct Call {
    pub written: WindowFunction,
    pub library: Arc<dyn WindowExpr>,
    value: Option<Arc<dyn PhysicalExpr>>,
    filter: Option<Arc<dyn PhysicalExpr>>,
    pub result: DataType,
}

/// The rows that a call counts when it looks for one: all, or those whose value is not null.
enum Counted {
    All,
    /// With how many come before each row and the end, and which they are.
    Valid {
        before: Vec<u32>,
        rows: Vec<u32>,
    },
}

impl Call {
    pub fn new(call: &Expr, input: &SchemaRef) -> Result<Self> {
        let Expr::WindowFunction(written) = call else {
            return Err(Error::Bug("a window has no call".to_owned()));
        };
        let schema = DFSchema::try_from(input.clone())?;
        let props = anabranch_sql::props();
        let context = PhysicalPlanningContext::default();
        let evened = with_even_keys(call.clone(), &schema);
        let library = create_window_expr(&evened, &schema, &props, &context)?;
        let bind = |value: &Expr| Expression::new(value.clone(), &DataType::Null).bind(input);
        Ok(Self {
            value: written.params.args.first().map(bind).transpose()?,
            filter: written.params.filter.as_deref().map(bind).transpose()?,
            result: anabranch_core::types::canonical(library.field()?.data_type()),
            written: (**written).clone(),
            library,
        })
    }

    pub fn results(&self, partitions: &Partitions<'_>) -> Result<ArrayRef> {
        if let Some(results) = self.own_results(partitions)? {
            return cast(&results, &self.result);
        }
        let each = partitions.spans().map(|span| {
            self.library
                .evaluate(&partitions.rows.slice(span.start as usize, span.len()))
        });
        let each: Vec<_> = each.try_collect()?;
        cast(
            &concat(&each.iter().map(AsRef::as_ref).collect_vec())?,
            &self.result,
        )
    }

    fn own_results(&self, partitions: &Partitions<'_>) -> Result<Option<ArrayRef>> {
        let function = self.written.fun.name();
        let Some(value) = self.value.as_ref().filter(|_| function != "ntile") else {
            return self.ranks(partitions);
        };
        let rows = &partitions.rows;
        let evaluate = |it: &Arc<dyn PhysicalExpr>| it.evaluate(rows)?.into_array(rows.num_rows());
        let values = evaluate(value)?;
        match (function, count_of(&self.written)) {
            ("lag", Some(count)) => {
                return self.shifted(partitions, &values, count.saturating_neg());
            }
            ("lead", Some(count)) => return self.shifted(partitions, &values, count),
            _ => {}
        }
        let frames = partitions.frames(&self.written.params.window_frame)?;
        let Some(frames) = frames.filter(|_| !self.written.params.distinct) else {
            return Ok(None);
        };
        let place = match (function, count_of(&self.written)) {
            ("first_value", _) => 1,
            ("last_value", _) => -1,
            ("nth_value", Some(place)) => place,
            _ => {
                let filter = self.filter.as_ref().map(evaluate).transpose()?;
                let passing = filter.map(|it| NullBuffer::new(true_rows(it.as_boolean())));
                let valid = NullBuffer::union(values.logical_nulls().as_ref(), passing.as_ref());
                let sliding = Sliding {
                    frames: &frames,
                    values: &values,
                    valid,
                };
                return sliding.results(function, &self.result);
            }
        };
        let counted = self.counted(&values);
        let rows = frames
            .iter()
            .map(|it| counted.nth(it.start as u32..it.end as u32, place));
        Ok(Some(take(&values, &nullable(rows.collect()), None)?))
    }

    /// Which of `rows` count, if it skips nulls and there are some.
    pub fn skipped_rows(&self, rows: &RecordBatch) -> Result<Option<NullBuffer>> {
        let values = self
            .value
            .as_ref()
            .map(|it| it.evaluate(rows)?.into_array(rows.num_rows()));
        Ok(values.transpose()?.and_then(|values| self.skipped(&values)))
    }

    fn skipped(&self, values: &ArrayRef) -> Option<NullBuffer> {
        let skips_nulls = self.written.params.null_treatment == Some(NullTreatment::IgnoreNulls);
        values.logical_nulls().filter(|_| skips_nulls)
    }

    fn counted(&self, values: &ArrayRef) -> Counted {
        let Some(nulls) = self.skipped(values) else {
            return Counted::All;
        };
        let counts = nulls.iter().scan(0, |count, is_valid| {
            *count += u32::from(is_valid);
            Some(*count)
        });
        Counted::Valid {
            before: std::iter::once(0).chain(counts).collect(),
            rows: nulls.inner().set_indices_u32().collect(),
        }
    }

    fn ranks(&self, partitions: &Partitions<'_>) -> Result<Option<ArrayRef>> {
        let whole = |ranks: Vec<u64>| Arc::new(UInt64Array::from(ranks)) as ArrayRef;
        let shares = |shares: Vec<f64>| Arc::new(Float64Array::from(shares)) as ArrayRef;
        Ok(Some(
            match (self.written.fun.name(), count_of(&self.written)) {
                ("row_number", _) => {
                    whole(partitions.map(|row, span| u64::from(row - span.start) + 1))
                }
                ("rank", _) => whole(
                    partitions
                        .map_peers(|peers, span, _| u64::from(peers.start - span.start) + 1)?,
                ),
                ("dense_rank", _) => {
                    whole(partitions.map_peers(|_, _, before| u64::from(before) + 1)?)
                }
                ("percent_rank", _) => shares(partitions.map_peers(|peers, span, _| {
                    f64::from(peers.start - span.start) / (span.len() - 1).max(1) as f64
                })?),
                ("cume_dist", _) => shares(partitions.map_peers(|peers, span, _| {
                    f64::from(peers.end - span.start) / span.len() as f64
                })?),
                ("ntile", Some(tiles @ 1..)) => whole(partitions.map(|row, span| {
                    tile(
                        (row - span.start).into(),
                        span.len() as u64,
                        tiles.unsigned_abs(),
                    )
                })),
                _ => return Ok(None),
            },
        ))
    }

    /// The value so many `rows` later, or else the call's default.
    fn shifted(
        &self,
        partitions: &Partitions<'_>,
        values: &ArrayRef,
        rows: i64,
    ) -> Result<Option<ArrayRef>> {
        let counted = self.counted(values);
        let wanted = nullable(partitions.map(|row, span| match rows {
            0 => row,
            1.. => counted.nth(row + 1..span.end, rows),
            _ => counted.nth(span.start..row, rows),
        }));
        let found = take(values, &wanted, None)?;
        let default = self.written.params.args.get(2).and_then(Expr::as_literal);
        let Some((default, has_row)) = default.filter(|it| !it.is_null()).zip(wanted.nulls())
        else {
            return Ok(Some(found));
        };
        let default = default.cast_to(found.data_type())?.to_scalar()?;
        let has_row = BooleanArray::new(has_row.inner().clone(), None);
        Ok(Some(zip(&has_row, &found, &default)?))
    }
}

impl Counted {
    /// The one at this `place` among `rows`, from 1, or from -1 for the last.
    #[inline]
    fn nth(&self, rows: Range<u32>, place: i64) -> u32 {
        let pick = |among: Range<u32>| {
            let at = match place {
                1.. => i64::from(among.start).saturating_add(place - 1),
                _ => i64::from(among.end).saturating_add(place),
            };
            u32::try_from(at).ok().filter(|at| among.contains(at))
        };
        let found = match self {
            Self::All => pick(rows),
            Self::Valid {
                before,
                rows: valid,
            } => pick(before[rows.start as usize]..before[rows.end as usize])
                .map(|at| valid[at as usize]),
        };
        found.unwrap_or(NO_ROW)
    }
}

/// A call's last constant count, which is the first argument of `ntile` and otherwise the second.
pub(super) fn count_of(call: &WindowFunction) -> Option<i64> {
    let arguments = &call.params.args;
    match arguments.get(1).or(arguments.first())?.as_literal()? {
        ScalarValue::Int64(count) => *count,
        _ => None,
    }
}

fn nullable(mut rows: Vec<u32>) -> UInt32Array {
    let exists = BooleanBuffer::collect_bool(rows.len(), |at| rows[at] != NO_ROW);
    rows.iter_mut()
        .for_each(|row| *row = if *row == NO_ROW { 0 } else { *row });
    UInt32Array::new(rows.into(), Some(exists.into()))
}

/// The part, from 1, of the row at this `place` among so many `rows`. The larger parts come first.
pub(super) fn tile(place: u64, rows: u64, tiles: u64) -> u64 {
    let size = rows / tiles;
    let in_larger = rows % tiles * (size + 1);
    match place.checked_sub(in_larger) {
        None => place / (size + 1) + 1,
        Some(later) => rows % tiles + later / size + 1,
    }
}
