//! An aggregate that collects a group's values in a list, in any order, and then works its result
//! out from that.

use std::sync::Arc;

use anabranch_core::columns::schema_of;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Expr, GroupsAccumulator, Signature};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use super::Pick;
use super::adapted::{Adapted, Adapter};
use crate::settings::props;

/// What the expression that gives the result calls the list.
pub(crate) const ITEMS: &str = "items";

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Collected {
    pub result: Expr,
    pub result_type: DataType,
    /// Set if only some of the sorted values matter.
    pub pick: Option<Pick>,
    pub signature: Signature,
}

/// Works the result out from each list.
#[derive(Debug)]
struct Finishing(Arc<dyn PhysicalExpr>);

impl Collected {
    fn finishing<A>(
        &self,
        args: AccumulatorArgs<'_>,
        lists: impl FnOnce(AccumulatorArgs<'_>) -> Result<A>,
    ) -> Result<Box<Adapted<A, Finishing>>> {
        let list = DataType::new_list(args.expr_fields[0].data_type().clone(), true);
        let schema = DFSchema::try_from(schema_of([Field::new(ITEMS, list, true)]))?;
        let context = PhysicalPlanningContext::default();
        let result = create_physical_expr(&self.result, &schema, &props(), &context)?;
        Ok(Box::new(Adapted {
            inner: lists(args)?,
            adapter: Finishing(result),
        }))
    }
}

impl Adapter for Finishing {
    fn results(&self, lists: ArrayRef) -> Result<ArrayRef> {
        let batch = RecordBatch::try_from_iter([(ITEMS, lists)])?;
        self.0.evaluate(&batch)?.into_array(batch.num_rows())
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
