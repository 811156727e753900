//! A `sum` that fails on overflow, where DataFusion's wraps. It runs DataFusion's own in a type too
//! wide to overflow, and narrows the result with a check.

use std::sync::Arc;

use anabranch_core::columns::{self, type_name};
use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, DecimalType, Field, FieldRef, Int64Type,
};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature,
};

use super::adapted::{Adapted, Adapter};

pub(super) fn checked_sum() -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::new_from_impl(CheckedSum(Sum::new())))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedSum(Sum);

/// Has an accumulator add in `wide`.
#[derive(Debug)]
struct Widening {
    /// `None` where the values' own type has room for ten billion of them.
    wide: Option<DataType>,
    result: DataType,
}

fn wide_type(result: &DataType) -> Option<DataType> {
    match result {
        DataType::Int64 | DataType::UInt64 => Some(DataType::Decimal128(38, 0)),
        DataType::Decimal128(38, scale) => Some(DataType::Decimal256(76, *scale)),
        _ => None,
    }
}

/// The type in which a sum is added up, so that only its `result` can overflow.
pub fn running_sum_type(result: &DataType) -> DataType {
    wide_type(result).unwrap_or_else(|| result.clone())
}

/// Brings `sums` from their [`running_sum_type`] to that of their `result`.
pub fn finished_sums(sums: &ArrayRef, result: &DataType) -> Result<ArrayRef> {
    // Arrow's cast would work out a power of ten for each value.
    let finished = match (sums.data_type(), result) {
        (DataType::Decimal128(_, 0), DataType::Int64) => {
            let sums = sums.as_primitive::<Decimal128Type>();
            let whole = sums.try_unary::<_, Int64Type, _>(i64::try_from);
            whole.ok().map(|whole| Arc::new(whole) as _)
        }
        (DataType::Decimal256(..), DataType::Decimal128(digits, _)) => {
            let fits = |sum: &i128| Decimal128Type::is_valid_decimal_precision(*sum, *digits);
            let sums = sums.as_primitive::<Decimal256Type>();
            let narrow =
                sums.try_unary::<_, Decimal128Type, _>(|sum| sum.to_i128().filter(fits).ok_or(()));
            narrow
                .ok()
                .map(|narrow| Arc::new(narrow.with_data_type(result.clone())) as _)
        }
        _ => columns::cast(sums, result).ok(),
    };
    finished.ok_or_else(|| {
        exec_datafusion_err!(
            "overflow: a sum does not fit in {}; cast the values to a wider decimal, or to double",
            type_name(result)
        )
    })
}

fn wide_field(result: &FieldRef) -> FieldRef {
    wide_type(result.data_type()).map_or_else(
        || result.clone(),
        |wide| Arc::new(Field::new(result.name(), wide, true)),
    )
}

fn widened<A>(
    args: AccumulatorArgs<'_>,
    make: impl FnOnce(AccumulatorArgs<'_>) -> Result<A>,
) -> Result<Box<Adapted<A, Widening>>> {
    let result = args.return_field.data_type().clone();
    let inner = make(AccumulatorArgs {
        return_field: wide_field(&args.return_field),
        ..args
    })?;
    let wide = wide_type(&result);
    let adapter = Widening { wide, result };
    Ok(Box::new(Adapted { inner, adapter }))
}

impl Adapter for Widening {
    fn values(&self, values: &ArrayRef) -> Result<ArrayRef> {
        Ok(match (&self.wide, values.as_primitive_opt::<Int64Type>()) {
            (None, _) => values.clone(),
            // Arrow's cast would check each value, though all fit.
            (Some(wide), Some(whole)) => Arc::new(
                whole
                    .unary::<_, Decimal128Type>(i128::from)
                    .with_data_type(wide.clone()),
            ),
            (Some(wide), None) => cast(values, wide)?,
        })
    }

    fn results(&self, sums: ArrayRef) -> Result<ArrayRef> {
        finished_sums(&sums, &self.result)
    }
}

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn state_fields(&self, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        self.0.state_fields(StateFieldsArgs {
            return_field: wide_field(&args.return_field),
            ..args
        })
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(widened(args, |args| self.0.accumulator(args))?)
    }

    fn create_sliding_accumulator(
        &self,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn Accumulator>> {
        Ok(widened(args, |args| {
            self.0.create_sliding_accumulator(args)
        })?)
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs<'_>) -> bool {
        self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(widened(args, |args| {
            self.0.create_groups_accumulator(args)
        })?)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}
