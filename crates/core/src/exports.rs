//! The values that a pipeline hands to the workflow that runs it.

use anabranch_pipeline::{ColumnType, Diagnostic};
use arrow::array::{AsArray, RecordBatch};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::columns::column_type;
use crate::types::{TEXT, cast};

/// Which workflows get a value.
// A stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "ExportScope")]
pub enum Reach {
    /// The workflow of the task.
    #[default]
    Workflow,
    /// That workflow, and the one that runs it.
    Parent,
    /// Those two, and the one above them.
    Grandparent,
    /// That workflow, and all above it.
    Root,
}

impl Reach {
    /// What it is for the workflow above, if the value gets there.
    pub fn above(self) -> Option<Self> {
        match self {
            Self::Workflow => None,
            Self::Parent => Some(Self::Workflow),
            Self::Grandparent => Some(Self::Parent),
            Self::Root => Some(Self::Root),
        }
    }
}

/// A parameter for later tasks.
// A stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Export {
    pub name: String,
    pub column_type: String,
    pub text: Option<String>,
    pub reach: Reach,
    /// Whether the text is that of a [`RowSet`].
    pub is_rows: bool,
}

/// Rows as the value of one parameter, which is their JSON.
// A stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RowSet {
    /// The name and the type of each.
    pub columns: Vec<(String, String)>,
    pub values: Vec<Vec<Option<String>>>,
}

impl RowSet {
    pub fn of(batch: &RecordBatch) -> Result<Self> {
        let mut rows = Self {
            columns: Vec::new(),
            values: vec![Vec::new(); batch.num_rows()],
        };
        for (field, array) in batch.schema().fields().iter().zip(batch.columns()) {
            let kind = column_type(field.data_type()).unwrap_or(ColumnType::Text);
            rows.columns.push((field.name().clone(), kind.to_string()));
            let texts = cast(array, &TEXT)?;
            for (row, text) in rows.values.iter_mut().zip(texts.as_string_view()) {
                row.push(text.map(str::to_owned));
            }
        }
        Ok(rows)
    }

    /// The rows in the `text` of the parameter `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self, Diagnostic> {
        let rows = serde_json::from_str::<Self>(text).ok();
        let is_whole = |rows: &Self| rows.values.iter().all(|it| it.len() == rows.columns.len());
        rows.filter(is_whole).ok_or_else(|| {
            Diagnostic::new(format!("the parameter `{name}` holds no rows"))
                .help("it gets them from a step such as `export: {rows: NAME}`")
        })
    }

    pub fn to_text(&self) -> String {
        serde_json::json!(self).to_string()
    }
}
