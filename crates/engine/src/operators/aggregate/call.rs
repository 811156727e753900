//! One call of an aggregate function: what it reads, and how it is worked out.

use std::sync::Arc;

use anabranch_core::batches::true_rows;
use anabranch_core::columns::cast;
use anabranch_core::{Error, Result};
use anabranch_sql::{Expression, Pick};
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::binary;
use arrow::datatypes::{DataType, Float64Type, Int64Type, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, GroupsAccumulator};
use datafusion::physical_expr::aggregate::{AggregateFunctionExpr, LoweredAggregateBuilder};
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr};
use itertools::Itertools;

use super::folds::{Fold, Operand, Operation};
use super::ordered::OrderedCall;

pub(super) struct Call {
    pub written: Expr,
    arguments: Vec<Arc<dyn PhysicalExpr>>,
    filter: Option<Arc<dyn PhysicalExpr>>,
    pub method: Method,
    pub pick: Option<Pick>,
    pub result: DataType,
}

pub(super) enum Method {
    /// One fold, or for an average a sum and a count.
    Folded(Vec<Fold>),
    Ordered(Arc<OrderedCall>),
    Library(Arc<AggregateFunctionExpr>),
}

/// What a call takes from a batch.
pub(super) struct Arguments {
    pub values: Vec<ArrayRef>,
    pub filter: Option<BooleanArray>,
}

impl Call {
    pub fn new(call: &Expr, input: &SchemaRef) -> Result<Self> {
        let Expr::AggregateFunction(written) = call else {
            return Err(Error::Bug("an aggregate has no call".to_owned()));
        };
        let logical = DFSchema::try_from(input.clone())?;
        let props = anabranch_sql::props();
        let context = PhysicalPlanningContext::default();
        let lowered = LoweredAggregateBuilder::new(call, &logical, input, &props, &context);
        let function = lowered.build()?.aggregate;
        let result = function.field().data_type().clone();
        let bind = |value: &Expr| Expression::new(value.clone(), &DataType::Null).bind(input);

        let params = &written.params;
        let mut arguments: Vec<_> = params.args.iter().map(bind).try_collect()?;
        let method = if anabranch_sql::depends_on_order(call) {
            arguments.truncate(1);
            for key in &params.order_by {
                arguments.push(bind(&key.expr)?);
            }
            let types = arguments.iter().map(|value| value.data_type(input));
            Method::Ordered(Arc::new(OrderedCall::new(written, types.try_collect()?)?))
        } else {
            folds_of(written.func.name(), &result).map_or(Method::Library(function), Method::Folded)
        };
        Ok(Self {
            written: call.clone(),
            arguments,
            filter: params.filter.as_deref().map(bind).transpose()?,
            method,
            pick: Pick::of(&written.func),
            result,
        })
    }

    /// The types of the columns of its state.
    pub fn states(&self) -> Result<Vec<DataType>> {
        Ok(match &self.method {
            Method::Folded(folds) => folds.iter().map(|fold| fold.state.clone()).collect(),
            Method::Ordered(call) => vec![call.state()],
            Method::Library(function) => {
                let fields = function.state_fields()?.into_iter();
                fields.map(|field| field.data_type().clone()).collect()
            }
        })
    }

    pub fn folds(&self) -> &[Fold] {
        match &self.method {
            Method::Folded(folds) => folds,
            _ => &[],
        }
    }

    /// `None` if it is folded. With no keys, there is one group even if there are no rows, which
    /// DataFusion's accumulators for many groups do not expect.
    pub fn accumulator(&self, has_keys: bool) -> Result<Option<Box<dyn GroupsAccumulator>>> {
        Ok(match &self.method {
            Method::Folded(_) => None,
            Method::Ordered(call) => Some(call.clone().accumulator()),
            Method::Library(function) if has_keys && function.groups_accumulator_supported() => {
                Some(function.create_groups_accumulator()?)
            }
            Method::Library(function) => {
                let function = function.clone();
                let each = GroupsAccumulatorAdapter::new(move || function.create_accumulator());
                Some(Box::new(each))
            }
        })
    }

    pub fn arguments(&self, rows: &RecordBatch) -> Result<Arguments> {
        let evaluate =
            |value: &Arc<dyn PhysicalExpr>| value.evaluate(rows)?.into_array(rows.num_rows());
        let filter = self.filter.as_ref().map(evaluate).transpose()?;
        Ok(Arguments {
            values: self.arguments.iter().map(evaluate).try_collect()?,
            filter: filter.map(|filter| filter.as_boolean().clone()),
        })
    }

    /// What each of its folds gets of `arguments`.
    pub fn operands(&self, Arguments { values, filter }: &Arguments) -> Result<Vec<Operand>> {
        let passing = filter
            .as_ref()
            .map(|filter| NullBuffer::new(true_rows(filter)));
        let valid = NullBuffer::union(values[0].logical_nulls().as_ref(), passing.as_ref());
        let folds = self.folds().iter();
        folds
            .map(|fold| fold.operand(&values[0], valid.clone()))
            .collect()
    }

    /// Its results, from the `states` of its folds.
    pub fn folded_results(&self, states: &[ArrayRef]) -> Result<ArrayRef> {
        match states {
            [sums, counts] => {
                let sums = sums.as_primitive::<Float64Type>();
                let counts = counts.as_primitive::<Int64Type>();
                let means: Float64Array = binary(sums, counts, |sum, count| sum / count as f64)?;
                Ok(Arc::new(means))
            }
            _ if states[0].data_type().is_decimal() => {
                Ok(anabranch_sql::finished_sums(&states[0], &self.result)?)
            }
            _ => cast(&states[0], &self.result),
        }
    }
}

fn folds_of(function: &str, result: &DataType) -> Option<Vec<Fold>> {
    let operations: &[_] = match function {
        "count" => &[Operation::Count],
        "sum" => &[Operation::Sum],
        "min" => &[Operation::Min],
        "max" => &[Operation::Max],
        "avg" if *result == DataType::Float64 => &[Operation::Sum, Operation::Count],
        _ => return None,
    };
    operations.iter().map(|it| Fold::new(*it, result)).collect()
}
