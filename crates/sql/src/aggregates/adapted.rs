//! An accumulator of DataFusion's, with a change to the values that go in or the results that come
//! out.

use std::fmt::Debug;

use arrow::array::{ArrayRef, BooleanArray};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

pub(super) trait Adapter: Debug + Send + Sync + 'static {
    /// What the accumulator gets for `values`.
    fn values(&self, values: &ArrayRef) -> Result<ArrayRef> {
        Ok(values.clone())
    }

    /// The results, from those of the accumulator.
    fn results(&self, inner: ArrayRef) -> Result<ArrayRef>;
}

/// The accumulator takes one argument.
#[derive(Debug)]
pub(super) struct Adapted<A, T> {
    pub inner: A,
    pub adapter: T,
}

impl<T: Adapter> Accumulator for Adapted<Box<dyn Accumulator>, T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.update_batch(&[self.adapter.values(&values[0])?])
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner
            .retract_batch(&[self.adapter.values(&values[0])?])
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let inner = self.inner.evaluate()?.to_array()?;
        ScalarValue::try_from_array(&self.adapter.results(inner)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}

impl<T: Adapter> GroupsAccumulator for Adapted<Box<dyn GroupsAccumulator>, T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        let values = self.adapter.values(&values[0])?;
        self.inner.update_batch(&[values], groups, filter, total)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let values = self.adapter.values(&values[0])?;
        self.inner.convert_to_state(&[values], filter)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        self.adapter.results(self.inner.evaluate(emit_to)?)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.inner.state(emit_to)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.inner.merge_batch(states, groups, total)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}
