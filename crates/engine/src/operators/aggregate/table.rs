//! The groups that one copy has in memory: their keys, and each call's state.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::{cast, columns};
use anabranch_core::types::comparable;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use itertools::Itertools;

use super::Aggregation;
use super::call::{Arguments, Call};
use super::folds::{Folds, Operand};
use crate::operators::bridge::label;
use crate::operators::groups::Groups;

pub(super) struct Table {
    aggregation: Arc<Aggregation>,
    keys: Groups,
    /// For each call, or `None` where the folds have its state.
    accumulators: Vec<Option<Box<dyn GroupsAccumulator>>>,
    folds: Folds,
    oldest_in_use: usize,
}

impl Table {
    pub fn new(aggregation: &Arc<Aggregation>) -> Result<Self> {
        let has_keys = !aggregation.keys.is_empty();
        let calls = aggregation.calls.iter();
        let mut table = Self {
            aggregation: aggregation.clone(),
            keys: Groups::new(&aggregation.raw, &aggregation.keys)?,
            accumulators: calls
                .clone()
                .map(|call| call.accumulator(has_keys))
                .try_collect()?,
            folds: Folds::new(calls.flat_map(Call::folds)),
            oldest_in_use: 0,
        };
        if !has_keys {
            table.add_states(&RecordBatch::new_empty(aggregation.states.clone()))?;
        }
        Ok(table)
    }

    /// With no keys, there is one group from the start.
    pub fn groups(&self) -> usize {
        self.keys
            .count()
            .max(usize::from(self.aggregation.keys.is_empty()))
    }

    pub fn bytes(&self) -> usize {
        let accumulators = self.accumulators.iter().flatten().map(|it| it.size());
        self.keys.bytes() + self.folds.bytes() + accumulators.sum::<usize>()
    }

    /// How many groups were begun after the oldest one that the latest rows belong to.
    pub fn reach(&self) -> usize {
        self.keys.count() - self.oldest_in_use
    }

    pub fn add_rows(&mut self, rows: &RecordBatch) -> Result<()> {
        let (groups, for_library) = self.number(rows)?;
        self.oldest_in_use = groups.iter().copied().min().unwrap_or(0) as usize;
        let total = self.groups();
        let mut operands = Vec::new();
        for (call, accumulator) in self.aggregation.calls.iter().zip(&mut self.accumulators) {
            let arguments = call.arguments(rows)?;
            let Arguments { values, filter } = &arguments;
            match accumulator {
                Some(it) => it.update_batch(values, &for_library, filter.as_ref(), total)?,
                None => operands.extend(call.operands(&arguments)?),
            }
        }
        self.folds.add(&operands, &groups, total);
        Ok(())
    }

    pub fn add_states(&mut self, states: &RecordBatch) -> Result<()> {
        let (groups, for_library) = self.number(states)?;
        let total = self.groups();
        let mut operands = Vec::new();
        let mut rest = &states.columns()[self.aggregation.keys.len()..];
        for (&width, accumulator) in self.aggregation.widths.iter().zip(&mut self.accumulators) {
            let state;
            (state, rest) = rest.split_at(width);
            match accumulator {
                Some(accumulator) => accumulator.merge_batch(state, &for_library, total)?,
                None => operands.extend(state.iter().map(|column| Operand {
                    values: Some(column.clone()),
                    valid: column.nulls().cloned(),
                })),
            }
        }
        self.folds.add(&operands, &groups, total);
        Ok(())
    }

    /// Each row's group, and the same as the accumulators take it, if there are any.
    fn number(&mut self, rows: &RecordBatch) -> Result<(Vec<u32>, Vec<usize>)> {
        let groups = self.keys.number(rows)?;
        let for_library = match self.accumulators.iter().any(Option::is_some) {
            true => groups.iter().map(|&group| group as usize).collect(),
            false => Vec::new(),
        };
        Ok((groups, for_library))
    }

    /// Each row as the state of a group of its own. The table does not change.
    pub fn states_of(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let keys = columns(rows, &self.aggregation.keys)?;
        let keys = keys
            .iter()
            .map(|key| cast(&comparable(key)?, key.data_type()));
        let mut columns: Vec<_> = keys.try_collect()?;
        for (call, accumulator) in self.aggregation.calls.iter().zip(&self.accumulators) {
            let arguments = call.arguments(rows)?;
            let Arguments { values, filter } = &arguments;
            match accumulator {
                Some(it) => columns.extend(it.convert_to_state(values, filter.as_ref())?),
                None => {
                    let folds = call.folds().iter().zip(call.operands(&arguments)?);
                    columns.extend(folds.map(|(fold, it)| fold.states_of(it, rows.num_rows())));
                }
            }
        }
        label(&columns, &self.aggregation.states, rows.num_rows())
    }

    /// Empties the table.
    pub fn take_states(&mut self) -> Result<RecordBatch> {
        let full = std::mem::replace(self, Self::new(&self.aggregation)?);
        full.into_batch(&self.aggregation.states, |_, accumulator, folded| {
            Ok(accumulator.map_or(Ok(folded), |mut it| it.state(EmitTo::All))?)
        })
    }

    /// The keys, then each call's result.
    pub fn into_results(self, schema: &SchemaRef) -> Result<RecordBatch> {
        self.into_batch(schema, |call, accumulator, folded| {
            Ok(vec![match accumulator {
                Some(mut accumulator) => accumulator.evaluate(EmitTo::All)?,
                None => call.folded_results(&folded)?,
            }])
        })
    }

    /// `emit` gives a call's columns, from its accumulator or else from the states of its folds.
    fn into_batch(
        self,
        schema: &SchemaRef,
        emit: impl Fn(&Call, Option<Box<dyn GroupsAccumulator>>, Vec<ArrayRef>) -> Result<Vec<ArrayRef>>,
    ) -> Result<RecordBatch> {
        let groups = self.groups();
        if groups == 0 {
            return Ok(RecordBatch::new_empty(schema.clone()));
        }
        let mut columns = self.keys.into_keys()?;
        let mut folded = self.folds.into_states().into_iter();
        for (call, accumulator) in self.aggregation.calls.iter().zip(self.accumulators) {
            let folded = folded.by_ref().take(call.folds().len()).collect();
            columns.extend(emit(call, accumulator, folded)?);
        }
        label(&columns, schema, groups)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use arrow::compute::{cast, concat_batches, sort_to_indices, take_record_batch};
    use arrow::datatypes::{DataType, TimeUnit};
    use datafusion::functions_aggregate::expr_fn::{avg, count, max, median, min, sum};
    use datafusion::logical_expr::{ExprFunctionExt, col, lit};
    use datafusion::prelude::SessionContext;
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

    #[tokio::test]
    async fn folds_give_the_results_of_datafusions_accumulators() {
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
            let schema = batches[0].schema_ref();
            let keys = ["key".to_owned()];
            let names = (0..calls.len()).map(|call| call.to_string()).collect_vec();
            let aggregation = Aggregation::new(schema, &keys, &calls).unwrap();
            let output = aggregation.whole(&names).output;
            let [mut first, mut last] = [(); 2].map(|()| Table::new(&aggregation).unwrap());
            assert_eq!(first.accumulators.iter().flatten().count(), 1);
            first.add_rows(&batches[0]).unwrap();
            first.add_rows(&batches[1]).unwrap();
            last.add_states(&first.take_states().unwrap()).unwrap();
            last.add_states(&first.states_of(&batches[2]).unwrap())
                .unwrap();
            let found = last.into_results(&output).unwrap();

            let all = concat_batches(schema, &batches).unwrap();
            let query = SessionContext::new().read_batch(all).unwrap();
            let query = query.aggregate(vec![col("key")], calls.clone()).unwrap();
            let expected = query.collect().await.unwrap();
            let expected = concat_batches(expected[0].schema_ref(), &expected).unwrap();
            let [found, expected] = [found, expected].map(|groups| {
                let order = sort_to_indices(groups.column(0), None, None).unwrap();
                take_record_batch(&groups, &order).unwrap()
            });
            assert_eq!(found.columns(), expected.columns(), "seed {seed}");
        }
    }
}
