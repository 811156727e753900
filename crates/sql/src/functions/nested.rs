//! The order of lists and structs, in which Arrow would put a null first.

use arrow::array::{ArrayRef, Int64Array, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::Result;

use super::{Arguments, Function, Kind};

pub(super) const FUNCTIONS: &[Function] = &[Function::new(
    "compare_nested",
    &[("left", Kind::Nested), ("right", Kind::Nested)],
    |_| DataType::Int64,
    compare,
)];

/// -1, 0 or 1. A null inside a value is greater than anything else.
fn compare(arguments: &Arguments) -> Result<ArrayRef> {
    let nulls_last = SortOptions::new(false, false);
    let order = make_comparator(arguments.array(0), arguments.array(1), nulls_last)?;
    arguments.each::<Int64Array, _>(|row| Ok(Some(order(row, row) as i64)))
}
