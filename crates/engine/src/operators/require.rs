//! Fails a run at the first row that a target cannot take.

use anabranch_pipeline::Diagnostic;
use arrow::array::AsArray;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::logical_expr::Expr;

use super::{RowOperator, Transform};
use crate::columns::describe_row;
use crate::error::Result;
use crate::plan::{Demand, Edge, StepPlanner};
use crate::runtime::Task;
use crate::sql::Expression;

struct Require {
    rule: Expression,
    refusal: Diagnostic,
    shown: Vec<String>,
}

/// Passes on the rows of `input` while `rule` is true. The `refusal` of another row gets its `shown` columns added.
pub fn require(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    rule: Expr,
    refusal: Diagnostic,
    shown: &[String],
) -> Edge {
    let rule = Expression::new(rule.is_true(), &DataType::Boolean);
    step.rows(Require { rule, refusal, shown: shown.to_vec() }, input, input.clone())
}

impl RowOperator for Require {
    fn describe(&self) -> String {
        format!("fail if {}", self.refusal.message)
    }

    fn demand(&self, wanted: &Demand) -> Demand {
        wanted.and(self.rule.columns()).and(&self.shown)
    }

    fn start(&self, _: &Task, input: &SchemaRef, _: &SchemaRef) -> Result<Transform> {
        let (rule, refusal, shown) = (self.rule.bind(input)?, self.refusal.clone(), self.shown.clone());
        Ok(Box::new(move |batch| {
            let holds = rule.evaluate(&batch)?.into_array(batch.num_rows())?;
            let Some(row) = (!holds.as_boolean().values()).set_indices().next() else { return Ok(batch) };
            let message = format!("{}: {}", refusal.message, describe_row(&batch, &shown, row)?);
            Err(Diagnostic { message, ..refusal.clone() }.into())
        }))
    }
}
