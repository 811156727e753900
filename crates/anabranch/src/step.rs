//! Steps that are built in code.

use anabranch_pipeline::quote;
use serde_json::{Map, Value};

/// A step for [`Pipeline::from_steps`](crate::Pipeline::from_steps). It says what the same step of
/// a file would.
#[derive(Clone, Debug)]
pub struct Step {
    name: String,
    keys: Map<String, Value>,
}

impl Step {
    /// A step that reads the one before it. `value` is the verb's: text, or any shape through
    /// `serde_json::json!`.
    pub fn new(name: &str, verb: &str, value: impl Into<Value>) -> Self {
        Self {
            name: name.to_owned(),
            keys: Map::from_iter([(verb.to_owned(), value.into())]),
        }
    }

    /// Reads these steps, or `step.output`s, instead.
    #[must_use]
    pub fn from(mut self, inputs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.keys.insert(
            "from".to_owned(),
            inputs.into_iter().map(Into::<String>::into).collect(),
        );
        self
    }

    /// Runs in so many copies.
    #[must_use]
    pub fn copies(mut self, copies: usize) -> Self {
        self.keys.insert("copies".to_owned(), copies.into());
        self
    }

    /// The step as a line of a pipeline file.
    pub(crate) fn into_line(self) -> String {
        format!(
            "  {}: {}\n",
            quote::json(&self.name.into()),
            quote::json(&self.keys.into())
        )
    }
}
