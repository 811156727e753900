//! What an attempt's process says when it ends.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Outcome, WrittenTable};

/// How an attempt has ended.
#[derive(Serialize, Deserialize)]
pub struct Ending {
    /// In a word.
    pub outcome: Outcome,
    /// Why it did not succeed.
    pub error: Option<String>,
    /// What a webhook is told in place of `error`. It never holds a row's values.
    pub outline: Option<String>,
    /// The run's report.
    pub report: Option<Value>,
    /// The tables that the attempt wrote.
    pub tables: Vec<WrittenTable>,
    /// Whether it has failed because a database or a store does not answer.
    pub is_outage: bool,
}

impl Ending {
    /// The ending of an attempt that the worker or the queue has found to be over. `error` is in
    /// their own words.
    pub fn new(outcome: Outcome, error: String) -> Self {
        Self {
            outcome,
            outline: Some(error.clone()),
            error: Some(error),
            report: None,
            tables: Vec::new(),
            is_outage: false,
        }
    }
}
