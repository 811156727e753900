//! `min` and `max` of floats in groups. DataFusion's start afresh at each NaN, and never give an
//! infinity.

use std::cmp::Ordering;

use arrow::array::ArrowPrimitiveType;
use arrow::datatypes::{ArrowNativeTypeOp, DataType, Float32Type, Float64Type};
use datafusion::logical_expr::GroupsAccumulator;
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

/// `None` for any other function or type.
pub(super) fn of_floats(function: &str, result: &DataType) -> Option<Box<dyn GroupsAccumulator>> {
    match result {
        DataType::Float32 => of_groups::<Float32Type>(function),
        DataType::Float64 => of_groups::<Float64Type>(function),
        _ => None,
    }
}

fn of_groups<T: ArrowPrimitiveType + Send>(function: &str) -> Option<Box<dyn GroupsAccumulator>> {
    let (better, worst) = match function {
        "min" => (Ordering::Less, T::Native::MAX_TOTAL_ORDER),
        "max" => (Ordering::Greater, T::Native::MIN_TOTAL_ORDER),
        _ => return None,
    };
    let keep = move |best: &mut T::Native, value: T::Native| {
        if value.compare(*best) == better {
            *best = value;
        }
    };
    Some(Box::new(
        PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, keep).with_starting_value(worst),
    ))
}
