//! The groups that one copy has in memory: their keys, and each call's state.

use std::sync::Arc;

use anabranch_core::Result;
use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr};
use itertools::Itertools;

use super::Aggregation;
use super::folds::Folds;
use crate::operators::bridge::label;
use crate::operators::groups::Groups;

pub(super) struct Table {
    aggregation: Arc<Aggregation>,
    /// The keys, then the columns of each call's state.
    states: SchemaRef,
    keys: Groups,
    calls: Vec<Call>,
    folds: Folds,
}

struct Call {
    accumulator: Box<dyn GroupsAccumulator>,
    /// The columns of its state.
    width: usize,
    /// Whether the folds have its states, so that its accumulator is empty.
    is_folded: bool,
}

impl Table {
    pub fn new(aggregation: &Arc<Aggregation>, states: &SchemaRef) -> Result<Self> {
        let mut folds = Folds::default();
        let calls = aggregation.calls.iter().map(|call| {
            Ok(Call {
                accumulator: accumulator(call)?,
                width: call.state_fields()?.len(),
                is_folded: folds.adopt(call)?,
            })
        });
        let calls = calls.collect::<Result<_>>()?;
        let keys = Groups::new(states, &aggregation.keys)?;
        Ok(Self {
            aggregation: aggregation.clone(),
            states: states.clone(),
            keys,
            calls,
            folds,
        })
    }

    pub fn groups(&self) -> usize {
        self.keys.count()
    }

    pub fn bytes(&self) -> usize {
        self.keys.bytes()
            + self.folds.bytes()
            + self
                .calls
                .iter()
                .map(|call| call.accumulator.size())
                .sum::<usize>()
    }

    pub fn add_rows(&mut self, rows: &RecordBatch) -> Result<()> {
        let groups = self.keys.number(rows)?;
        let mut folded = Vec::new();
        for (index, call) in self.calls.iter_mut().enumerate() {
            let (values, filter) = arguments(&self.aggregation, index, rows)?;
            if call.is_folded {
                folded.extend(
                    call.accumulator
                        .convert_to_state(&values, filter.as_ref())?,
                );
            } else {
                call.accumulator.update_batch(
                    &values,
                    &groups,
                    filter.as_ref(),
                    self.keys.count(),
                )?;
            }
        }
        self.folds.add(&folded, &groups, self.keys.count())
    }

    pub fn add_states(&mut self, states: &RecordBatch) -> Result<()> {
        let groups = self.keys.number(states)?;
        let mut folded = Vec::new();
        let mut columns = states.columns()[self.aggregation.keys.len()..]
            .iter()
            .cloned();
        for call in &mut self.calls {
            let state = columns.by_ref().take(call.width).collect_vec();
            if call.is_folded {
                folded.extend(state);
            } else {
                call.accumulator
                    .merge_batch(&state, &groups, self.keys.count())?;
            }
        }
        self.folds.add(&folded, &groups, self.keys.count())
    }

    /// Each row as the state of a group of its own. The table does not change.
    pub fn states_of(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = self.keys.keys_of(rows)?;
        for (index, call) in self.calls.iter().enumerate() {
            let (values, filter) = arguments(&self.aggregation, index, rows)?;
            columns.extend(
                call.accumulator
                    .convert_to_state(&values, filter.as_ref())?,
            );
        }
        label(&columns, &self.states, rows.num_rows())
    }

    /// Empties the table.
    pub fn take_states(&mut self) -> Result<RecordBatch> {
        let full = std::mem::replace(self, Self::new(&self.aggregation, &self.states)?);
        full.into_batch(&self.states, |accumulator| {
            Ok(accumulator.state(EmitTo::All)?)
        })
    }

    /// The keys, then each call's result.
    pub fn into_results(self, schema: &SchemaRef) -> Result<RecordBatch> {
        self.into_batch(schema, |accumulator| {
            Ok(vec![accumulator.evaluate(EmitTo::All)?])
        })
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
        let mut folded = self.folds.into_states()?.into_iter();
        let each_group = (0..groups).collect_vec();
        for Call {
            mut accumulator,
            width,
            is_folded,
        } in self.calls
        {
            if is_folded {
                accumulator.merge_batch(
                    &folded.by_ref().take(width).collect_vec(),
                    &each_group,
                    groups,
                )?;
            }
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
    Ok(Box::new(GroupsAccumulatorAdapter::new(move || {
        call.create_accumulator()
    })))
}

/// The values that a call takes from `rows`, and which rows its `filter` lets through.
fn arguments(
    aggregation: &Aggregation,
    call: usize,
    rows: &RecordBatch,
) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
    let evaluate =
        |expression: &Arc<dyn PhysicalExpr>| expression.evaluate(rows)?.into_array(rows.num_rows());
    let filter = aggregation.filters[call]
        .as_ref()
        .map(evaluate)
        .transpose()?;
    let values = aggregation.calls[call]
        .expressions()
        .iter()
        .map(evaluate)
        .try_collect()?;
    Ok((values, filter.map(|filter| filter.as_boolean().clone())))
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use arrow::compute::cast;
    use arrow::datatypes::{DataType, TimeUnit};
    use datafusion::functions_aggregate::expr_fn::{avg, count, max, median, min, sum};
    use datafusion::logical_expr::{ExprFunctionExt, col, lit};
    use datafusion::physical_plan::aggregates::AggregateMode;
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn batch(random: &mut StdRng) -> RecordBatch {
        let rows = random.random_range(1..700);
        let present = *[1.0, 1.0, 0.3].choose(random).unwrap();
        let mut column = |data_type| {
            let values = (0..rows).map(|_| {
                Some(random.random_range(-150..150)).filter(|_| random.random_bool(present))
            });
            cast(&values.collect::<Int64Array>(), &data_type).unwrap()
        };
        let types = [
            ("key", DataType::Int32),
            ("whole", DataType::Int64),
            ("double", DataType::Float64),
            ("decimal", DataType::Decimal128(30, 20)),
            (
                "time",
                DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            ),
        ];
        RecordBatch::try_from_iter_with_nullable(
            types.map(|(name, data_type)| (name, column(data_type), true)),
        )
        .unwrap()
    }

    #[test]
    fn folds_give_the_results_of_datafusions_accumulators() {
        let mut calls = vec![
            median(col("double")),
            sum(col("whole"))
                .filter(col("double").gt(lit(0.0)))
                .build()
                .unwrap(),
        ];
        calls.extend(
            ["whole", "double", "decimal", "time"]
                .iter()
                .flat_map(|name| [count, min, max].map(|call| call(col(*name)))),
        );
        calls.extend([sum(col("double")), sum(col("decimal")), avg(col("double"))]);
        for seed in 0..30 {
            let random = &mut StdRng::seed_from_u64(seed);
            let batches = [(); 3].map(|()| batch(random));
            let aggregation =
                Aggregation::new(batches[0].schema_ref(), &["key".to_owned()], &calls).unwrap();
            let states = aggregation.fed_schema(AggregateMode::Final).unwrap();
            let [mut first, mut last, mut plain] =
                [(); 3].map(|()| Table::new(&aggregation, &states).unwrap());
            assert_eq!(first.calls.iter().filter(|call| !call.is_folded).count(), 3);
            plain.folds = Folds::default();
            plain
                .calls
                .iter_mut()
                .for_each(|call| call.is_folded = false);
            for batch in &batches {
                plain.add_rows(batch).unwrap();
                first.add_rows(batch).unwrap();
                last.add_states(&first.take_states().unwrap()).unwrap();
            }
            let output = aggregation
                .whole(&(0..calls.len()).map(|call| call.to_string()).collect_vec())
                .unwrap()
                .output;
            assert_eq!(
                last.into_results(&output).unwrap(),
                plain.into_results(&output).unwrap(),
                "seed {seed}"
            );
        }
    }
}
