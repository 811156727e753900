//! Notes the values that a pipeline hands to its workflow.

use anabranch_core::Result;
use anabranch_core::columns::{Conformer, retain};
use anabranch_core::exports::{Export, Reach, RowSet};
use anabranch_core::names::is_hidden;
use anabranch_pipeline::{ColumnType, Diagnostic};
use arrow::datatypes::Schema;
use async_trait::async_trait;

use super::{StreamOperator, collect, only};
use crate::plan::Demand;
use crate::runtime::{Input, Output, Task};

pub const MAX_ROWS: usize = 100_000;
const MAX_BYTES: usize = 8 << 20;

/// Its input has at most one row more than it can take.
pub struct ExportRows {
    /// The position of its step.
    pub step: usize,
    pub form: Form,
    pub reach: Reach,
}

pub enum Form {
    /// Each column of the one row is a parameter. Without a row, these `defaults` are.
    Values { defaults: Vec<(String, String)> },
    /// All rows are the parameter of this name.
    Rows(String),
}

impl ExportRows {
    fn exports(&self, rows: RowSet) -> Result<Vec<Export>, Diagnostic> {
        let export = |name: &String, column_type: String, text: Option<String>| Export {
            name: name.clone(),
            column_type,
            text,
            reach: self.reach,
            is_rows: matches!(self.form, Form::Rows(_)),
        };
        let text = |name, text| export(name, ColumnType::Text.to_string(), Some(text));
        Ok(match (&self.form, &rows.values[..]) {
            (Form::Rows(name), _) => vec![text(name, rows.to_text())],
            (Form::Values { defaults }, []) => defaults
                .iter()
                .map(|(name, value)| text(name, value.clone()))
                .collect(),
            (Form::Values { .. }, [row]) => rows
                .columns
                .iter()
                .zip(row)
                .map(|((name, kind), value)| export(name, kind.clone(), value.clone()))
                .collect(),
            (Form::Values { .. }, _) => {
                return Err(Diagnostic::new("`values` needs one row, and gets several")
                    .help("to hand over all rows, use `rows: NAME`"));
            }
        })
    }
}

#[async_trait]
impl StreamOperator for ExportRows {
    fn describe(&self) -> String {
        "hand the values to the workflow".to_owned()
    }

    fn demand(&self, _: &Demand, _: usize, input: &Schema) -> Demand {
        Demand::everything(input)
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, _: &mut Output) -> Result<()> {
        let rows = collect(only(inputs)?).await?;
        let schema = retain(rows.schema_ref(), |name| !is_hidden(name));
        let exports = self.exports(RowSet::of(&Conformer::new(schema).conform(&rows)?)?)?;
        let texts = exports.iter().filter_map(|it| it.text.as_ref());
        if rows.num_rows() > MAX_ROWS || texts.map(String::len).sum::<usize>() > MAX_BYTES {
            let large = Diagnostic::new(format!(
                "an `export` may have {MAX_ROWS} rows and {} MiB at most",
                MAX_BYTES >> 20
            ));
            return Err(large.help("pass more through a file or a table").into());
        }
        task.run.metrics.exports.lock().insert(self.step, exports);
        Ok(())
    }
}
