//! Fails a run at the first row that breaks a rule.

use anabranch_core::Result;
use anabranch_core::columns::describe_row;
use anabranch_pipeline::Diagnostic;
use anabranch_sql::Expression;
use arrow::array::AsArray;
use arrow::datatypes::SchemaRef;

use super::{RowOperator, Transform};
use crate::plan::Demand;
use crate::runtime::Task;

pub(crate) struct Require {
    pub rule: Expression,
    pub refusal: Diagnostic,
    pub shown: Vec<String>,
}

impl RowOperator for Require {
    fn describe(&self) -> String {
        format!("fail if {}", self.refusal.message)
    }

    fn demand(&self, wanted: &Demand) -> Demand {
        wanted.and(self.rule.columns()).and(&self.shown)
    }

    fn start(&self, _: &Task, input: &SchemaRef, _: &SchemaRef) -> Result<Transform> {
        let rule = self.rule.bind(input)?;
        let refusal = self.refusal.clone();
        let shown = self.shown.clone();
        Ok(Box::new(move |batch| {
            let holds = rule.evaluate(&batch)?.into_array(batch.num_rows())?;
            let Some(row) = (!holds.as_boolean().values()).set_indices().next() else {
                return Ok(batch);
            };
            let message = format!(
                "{}: {}",
                refusal.message,
                describe_row(&batch, &shown, row)?
            );
            Err(Diagnostic {
                message,
                ..refusal.clone()
            }
            .into())
        }))
    }
}
