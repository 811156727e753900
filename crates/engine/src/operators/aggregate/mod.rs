//! Groups rows, in one stage or in two with an exchange between them.
//!
//! The calls are DataFusion's accumulators. Its operator runs them where there is no key, or where
//! a call wants its rows in order. Otherwise our own `table` does, which is quicker and spills to
//! the store.

mod bounded;
mod folds;
mod table;

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::{self, Conformer, schema_of};
use anabranch_core::types::field;
use anabranch_core::wording::listed;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::aggregate::{AggregateFunctionExpr, LoweredAggregateBuilder};
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::StreamExt;
use itertools::Itertools;

use self::bounded::Bounded;
use super::bridge::{self, Feed, relabel};
use super::{StreamOperator, only};
use crate::plan::Demand;
use crate::runtime::{Input, Output, Task};

/// What the stages of one aggregation share.
pub struct Aggregation {
    keys: Vec<String>,
    /// The columns that the keys and the calls read.
    raw: SchemaRef,
    calls: Vec<Arc<AggregateFunctionExpr>>,
    filters: Vec<Option<Arc<dyn PhysicalExpr>>>,
}

/// One stage. Its input and output are laid out as DataFusion's are: the keys, then each call's
/// state or result.
pub struct Aggregate {
    aggregation: Arc<Aggregation>,
    mode: AggregateMode,
    input: SchemaRef,
    pub output: SchemaRef,
}

impl Aggregation {
    pub fn new(input: &Schema, keys: &[String], calls: &[Expr]) -> Result<Arc<Self>> {
        let read = Demand::of(keys).and(
            calls
                .iter()
                .flat_map(Expr::column_refs)
                .map(|column| &column.name),
        );
        let raw = columns::retain(input, |name| read.columns.contains(name));
        let logical = DFSchema::try_from(raw.clone())?;
        let props = anabranch_sql::props();
        let context = PhysicalPlanningContext::default();
        let lowered = calls.iter().map(|call| {
            LoweredAggregateBuilder::new(call, &logical, &raw, &props, &context).build()
        });
        let (calls, filters) = lowered
            .map_ok(|lowered| (lowered.aggregate, lowered.filter))
            .try_collect()?;
        Ok(Arc::new(Self {
            keys: keys.to_vec(),
            raw,
            calls,
            filters,
        }))
    }

    /// The only stage. `names` are those of the calls' results.
    pub fn whole(self: &Arc<Self>, names: &[String]) -> Result<Aggregate> {
        self.stage(AggregateMode::Single, self.raw.clone(), |call| {
            names[call].clone()
        })
    }

    /// A stage that reduces each copy's rows to states, and one that combines the states of equal
    /// keys.
    pub fn halves(
        self: &Arc<Self>,
        names: &[String],
        mut state_name: impl FnMut() -> String,
    ) -> Result<[Aggregate; 2]> {
        let partial = self.stage(AggregateMode::Partial, self.raw.clone(), |_| state_name())?;
        let last = self.stage(AggregateMode::Final, partial.output.clone(), |call| {
            names[call].clone()
        })?;
        Ok([partial, last])
    }

    fn stage(
        self: &Arc<Self>,
        mode: AggregateMode,
        input: SchemaRef,
        mut name: impl FnMut(usize) -> String,
    ) -> Result<Aggregate> {
        let schema = self
            .plan(mode, Arc::new(EmptyExec::new(self.fed_schema(mode)?)))?
            .schema();
        let fields = schema.fields().iter().enumerate().map(|(index, column)| {
            field(
                self.keys
                    .get(index)
                    .cloned()
                    .unwrap_or_else(|| name(index - self.keys.len())),
                column.data_type(),
            )
        });
        Ok(Aggregate {
            aggregation: self.clone(),
            mode,
            input,
            output: schema_of(fields),
        })
    }

    /// DataFusion's names and types for the input of a stage.
    fn fed_schema(&self, mode: AggregateMode) -> Result<SchemaRef> {
        match mode {
            AggregateMode::Final => Ok(self
                .plan(
                    AggregateMode::Partial,
                    Arc::new(EmptyExec::new(self.raw.clone())),
                )?
                .schema()),
            _ => Ok(self.raw.clone()),
        }
    }

    fn plan(
        &self,
        mode: AggregateMode,
        input: Arc<dyn ExecutionPlan>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let keys = self
            .keys
            .iter()
            .map(|key| Ok((col(key, &input.schema())?, key.clone())));
        let keys = PhysicalGroupBy::new_single(keys.collect::<Result<_>>()?);
        let filters = if mode == AggregateMode::Final {
            vec![None; self.calls.len()]
        } else {
            self.filters.clone()
        };
        let over = |input| {
            AggregateExec::try_new(
                mode,
                keys.clone(),
                self.calls.clone(),
                filters.clone(),
                input,
                self.raw.clone(),
            )
        };
        let plan = over(input.clone())?;
        // A call such as `string_agg(x order by y)` may need the rows sorted.
        Ok(Arc::new(
            match plan.required_input_ordering().into_iter().flatten().next() {
                Some(order) => over(Arc::new(SortExec::new(
                    LexOrdering::from(order.into_single()),
                    input,
                )))?,
                None => plan,
            },
        ))
    }
}

#[async_trait]
impl StreamOperator for Aggregate {
    fn describe(&self) -> String {
        let stage = match self.mode {
            AggregateMode::Partial => "aggregate within each copy",
            AggregateMode::Final => "combine the copies' aggregates",
            _ => "aggregate",
        };
        let keys = &self.aggregation.keys;
        if keys.is_empty() {
            stage.to_owned()
        } else {
            format!("{stage} by {}", listed(keys))
        }
    }

    fn demand(&self, _: &Demand, _: usize, _: &Schema) -> Demand {
        Demand::of(columns::names(&self.input))
    }

    fn holds_rows(&self) -> bool {
        true
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let fed = self.aggregation.fed_schema(self.mode)?;
        let mut conformer = Conformer::new(self.input.clone());
        let schema = fed.clone();
        let batches = only(inputs)?
            .batches()
            .map(move |batch| relabel(&conformer.conform(&batch?)?, &schema));
        if !self.aggregation.keys.is_empty()
            && self
                .aggregation
                .calls
                .iter()
                .all(|call| call.order_bys().is_empty())
        {
            return Bounded::new(self, task)?.run(batches.boxed(), output).await;
        }
        let plan = self
            .aggregation
            .plan(self.mode, Feed::once(&fed, batches.boxed()).into_plan()?)?;
        let results = bridge::execute(task, plan, Some(task.run.working_memory))?;
        output
            .push_all(results.map(|batch| relabel(&batch?, &self.output)))
            .await
    }
}
