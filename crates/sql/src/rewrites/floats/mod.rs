//! What our SQL promises of floating-point numbers, and DataFusion's does not.
//!
//! Any NaN equals any other, and `-0` equals `0` (`equality`). A NaN is the greatest number, in a
//! group too (`extremes`).

pub mod equality;
pub(crate) mod extremes;

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable};

fn is_float(expr: &Expr, schema: &DFSchema) -> bool {
    expr.get_type(schema).is_ok_and(|found| found.is_floating())
}
