//! An aggregate over a frame whose start moves. DataFusion takes the rows that leave back out of
//! its state, which leaves rounding errors and NaNs behind, and which many aggregates cannot do.
//! This keeps the frame's rows, and works the result out from them.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF};
use itertools::Itertools;

const BLOCK_ROWS: usize = 512;

/// The arguments of some consecutive rows, or no arrays for no rows.
type Rows = Vec<ArrayRef>;

pub(super) struct Sliding {
    fresh: Box<dyn Fn() -> Result<Box<dyn Accumulator>> + Send + Sync>,
    /// The frame is these three, in this order.
    head: Rows,
    blocks: VecDeque<Rows>,
    tail: Rows,
    /// The state of all `blocks`, which changes only once in so many rows.
    summary: Option<Rows>,
}

fn count(rows: &[ArrayRef]) -> usize {
    rows.first().map_or(0, |values| values.len())
}

/// Cuts up to `most` rows off the start of `rows`, and gives them.
fn cut(rows: &mut Rows, most: usize) -> Rows {
    let length = most.min(count(rows));
    let first = rows.iter().map(|values| values.slice(0, length)).collect();
    for values in rows {
        *values = values.slice(length, values.len() - length);
    }
    first
}

impl Sliding {
    pub fn new(function: Arc<AggregateUDF>, args: &AccumulatorArgs<'_>) -> Self {
        let return_field = args.return_field.clone();
        let schema = args.schema.clone();
        let name = args.name.to_owned();
        let exprs = args.exprs.to_vec();
        let expr_fields = args.expr_fields.to_vec();
        let ignore_nulls = args.ignore_nulls;
        let is_distinct = args.is_distinct;
        let fresh = move || {
            function.accumulator(AccumulatorArgs {
                return_field: return_field.clone(),
                schema: &schema,
                ignore_nulls,
                order_bys: &[],
                is_reversed: false,
                name: &name,
                is_distinct,
                exprs: &exprs,
                expr_fields: &expr_fields,
            })
        };
        Self {
            fresh: Box::new(fresh),
            head: Rows::new(),
            blocks: VecDeque::new(),
            tail: Rows::new(),
            summary: None,
        }
    }

    fn summarise(&self) -> Result<Rows> {
        let mut all = (self.fresh)()?;
        self.blocks
            .iter()
            .try_for_each(|rows| all.update_batch(rows))?;
        all.state()?.iter().map(ScalarValue::to_array).collect()
    }
}

impl Accumulator for Sliding {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.tail = match count(&self.tail) {
            0 => values.to_vec(),
            _ => (self.tail.iter().zip(values))
                .map(|(old, new)| concat(&[old, new]))
                .try_collect()?,
        };
        while count(&self.tail) >= BLOCK_ROWS {
            self.blocks.push_back(cut(&mut self.tail, BLOCK_ROWS));
            self.summary = None;
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let mut left = count(values);
        left -= count(&cut(&mut self.head, left));
        while let Some(block) = self.blocks.pop_front_if(|_| left > 0) {
            self.head = block;
            self.summary = None;
            left -= count(&cut(&mut self.head, left));
        }
        cut(&mut self.tail, left);
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        if self.summary.is_none() && !self.blocks.is_empty() {
            self.summary = Some(self.summarise()?);
        }
        let mut frame = (self.fresh)()?;
        if count(&self.head) > 0 {
            frame.update_batch(&self.head)?;
        }
        if let Some(summary) = &self.summary {
            frame.merge_batch(summary)?;
        }
        if count(&self.tail) > 0 {
            frame.update_batch(&self.tail)?;
        }
        frame.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's frame has no state to hand on")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window's frame takes no states")
    }

    fn size(&self) -> usize {
        let all = self.blocks.iter().chain([&self.head, &self.tail]).flatten();
        all.filter_map(|values| values.to_data().get_slice_memory_size().ok())
            .sum()
    }
}

impl fmt::Debug for Sliding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sliding")
    }
}
