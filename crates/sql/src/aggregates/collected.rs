//! An aggregate that collects a group's values in a list, in any order, and then works its result
//! out from that.

use std::sync::Arc;

use anabranch_core::columns::schema_of;
use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, Expr, GroupsAccumulator, Signature,
};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use crate::settings::props;

/// What the expression that gives the result calls the list.
pub(crate) const ITEMS: &str = "items";

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Collected {
    pub result: Expr,
    pub result_type: DataType,
    pub signature: Signature,
}

#[derive(Debug)]
struct Finishing<A> {
    lists: A,
    result: Arc<dyn PhysicalExpr>,
}

impl Collected {
    fn finishing<A>(
        &self,
        args: AccumulatorArgs<'_>,
        lists: impl FnOnce(AccumulatorArgs<'_>) -> Result<A>,
    ) -> Result<Box<Finishing<A>>> {
        let list = DataType::new_list(args.expr_fields[0].data_type().clone(), true);
        let schema = DFSchema::try_from(schema_of([Field::new(ITEMS, list, true)]))?;
        let context = PhysicalPlanningContext::default();
        Ok(Box::new(Finishing {
            result: create_physical_expr(&self.result, &schema, &props(), &context)?,
            lists: lists(args)?,
        }))
    }
}

impl<A> Finishing<A> {
    fn results(&self, lists: ArrayRef) -> Result<ArrayRef> {
        let batch = RecordBatch::try_from_iter([(ITEMS, lists)])?;
        self.result.evaluate(&batch)?.into_array(batch.num_rows())
    }
}

impl AggregateUDFImpl for Collected {
    fn name(&self) -> &str {
        "collect"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result_type.clone())
    }

    fn state_fields(&self, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        array_agg_udaf().state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(self.finishing(args, |args| array_agg_udaf().accumulator(args))?)
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs<'_>) -> bool {
        array_agg_udaf().groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(self.finishing(args, |args| {
            array_agg_udaf().create_groups_accumulator(args)
        })?)
    }
}

impl Accumulator for Finishing<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.lists.update_batch(values)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let list = self.lists.evaluate()?.to_array()?;
        ScalarValue::try_from_array(&self.results(list)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.lists.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.lists.merge_batch(states)
    }

    fn size(&self) -> usize {
        self.lists.size()
    }
}

impl GroupsAccumulator for Finishing<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.lists.update_batch(values, groups, filter, total)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        self.lists.convert_to_state(values, filter)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let lists = self.lists.evaluate(emit_to)?;
        self.results(lists)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.lists.state(emit_to)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.lists.merge_batch(states, groups, total)
    }

    fn size(&self) -> usize {
        self.lists.size()
    }
}
