//! The groups that one copy has in memory: their keys, and each call's state.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr};
use itertools::Itertools;

use super::Aggregation;
use crate::error::Result;
use crate::operators::bridge::label;
use crate::operators::groups::Groups;

pub(super) struct Table {
    aggregation: Arc<Aggregation>,
    /// The keys, then the columns of each call's state.
    states: SchemaRef,
    keys: Groups,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
}

impl Table {
    pub fn new(aggregation: &Arc<Aggregation>, states: &SchemaRef) -> Result<Self> {
        Ok(Self {
            aggregation: aggregation.clone(),
            states: states.clone(),
            keys: Groups::new(states, &aggregation.keys)?,
            accumulators: aggregation.calls.iter().map(accumulator).try_collect()?,
        })
    }

    pub fn groups(&self) -> usize {
        self.keys.count()
    }

    pub fn bytes(&self) -> usize {
        self.keys.bytes() + self.accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>()
    }

    pub fn add_rows(&mut self, rows: &RecordBatch) -> Result<()> {
        let groups = self.keys.number(rows)?;
        for (call, accumulator) in self.accumulators.iter_mut().enumerate() {
            let (values, filter) = arguments(&self.aggregation, call, rows)?;
            accumulator.update_batch(&values, &groups, filter.as_ref(), self.keys.count())?;
        }
        Ok(())
    }

    pub fn add_states(&mut self, states: &RecordBatch) -> Result<()> {
        let groups = self.keys.number(states)?;
        let mut rest = &states.columns()[self.aggregation.keys.len()..];
        for (call, accumulator) in self.aggregation.calls.iter().zip(&mut self.accumulators) {
            let state;
            (state, rest) = rest.split_at(call.state_fields()?.len());
            accumulator.merge_batch(state, &groups, self.keys.count())?;
        }
        Ok(())
    }

    /// Each row as the state of a group of its own. The table does not change.
    pub fn states_of(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = self.keys.keys_of(rows)?;
        for (call, accumulator) in self.accumulators.iter().enumerate() {
            let (values, filter) = arguments(&self.aggregation, call, rows)?;
            columns.extend(accumulator.convert_to_state(&values, filter.as_ref())?);
        }
        label(&columns, &self.states, rows.num_rows())
    }

    /// Empties the table.
    pub fn take_states(&mut self) -> Result<RecordBatch> {
        let full = std::mem::replace(self, Self::new(&self.aggregation, &self.states)?);
        full.into_batch(&self.states, |accumulator| Ok(accumulator.state(EmitTo::All)?))
    }

    /// The keys, then each call's result.
    pub fn into_results(self, schema: &SchemaRef) -> Result<RecordBatch> {
        self.into_batch(schema, |accumulator| Ok(vec![accumulator.evaluate(EmitTo::All)?]))
    }

    fn into_batch(
        self,
        schema: &SchemaRef,
        emit: impl Fn(&mut dyn GroupsAccumulator) -> Result<Vec<ArrayRef>>,
    ) -> Result<RecordBatch> {
        let groups = self.groups();
        if groups == 0 {
            return Ok(RecordBatch::new_empty(schema.clone()));
        }
        let mut columns = self.keys.into_keys()?;
        for mut accumulator in self.accumulators {
            columns.extend(emit(accumulator.as_mut())?);
        }
        label(&columns, schema, groups)
    }
}

fn accumulator(call: &Arc<AggregateFunctionExpr>) -> Result<Box<dyn GroupsAccumulator>> {
    if call.groups_accumulator_supported() {
        return Ok(call.create_groups_accumulator()?);
    }
    let call = call.clone();
    Ok(Box::new(GroupsAccumulatorAdapter::new(move || call.create_accumulator())))
}

/// The values that a call takes from `rows`, and which rows its `filter` lets through.
fn arguments(
    aggregation: &Aggregation,
    call: usize,
    rows: &RecordBatch,
) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
    let evaluate = |expression: &Arc<dyn PhysicalExpr>| expression.evaluate(rows)?.into_array(rows.num_rows());
    let filter = aggregation.filters[call].as_ref().map(evaluate).transpose()?;
    let values = aggregation.calls[call].expressions().iter().map(evaluate).try_collect()?;
    Ok((values, filter.map(|filter| filter.as_boolean().clone())))
}
