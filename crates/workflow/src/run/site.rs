//! Where in a run something happens: in which task of which workflow, and for which row.

use anabranch_core::columns::abbreviate;
use anabranch_pipeline::RunIdentity;
use tokio_util::sync::CancellationToken;
use twox_hash::{XxHash3_64, XxHash3_128};

use crate::definition::Workflow;

/// A task's id shows its key unless it would be longer than this.
const MAX_READABLE: usize = 100;

#[derive(Clone)]
pub(super) struct Site {
    /// The names of the workflow and the tasks, and the hashes of the rows, with dots between them.
    // A stored format, as are the ids that are made from it.
    pub key: String,
    /// The same for people, such as `copy[orders]/load`.
    pub label: String,
    /// The position of the outermost workflow's task that it is in.
    pub outermost: Option<usize>,
    /// Whether it is in another workflow than that.
    pub is_nested: bool,
    /// How many pipelines may run beside one here, with that one.
    pub width: usize,
    pub token: CancellationToken,
}

impl Site {
    pub fn root(workflow: &Workflow, token: &CancellationToken) -> Self {
        Self {
            key: workflow.name.clone(),
            label: String::new(),
            outermost: None,
            is_nested: false,
            width: 1,
            token: token.clone(),
        }
    }

    /// That of a task of the workflow here, which has this `width`.
    pub fn task(&self, name: &str, position: usize, width: usize) -> Self {
        let slash = if self.label.is_empty() { "" } else { "/" };
        Self {
            key: format!("{}.{name}", self.key),
            label: format!("{}{slash}{name}", self.label),
            outermost: self.outermost.or(Some(position)),
            is_nested: self.outermost.is_some(),
            width: self.width.saturating_mul(width),
            token: self.token.clone(),
        }
    }

    /// That of a row of the loop here. No other row has the same `identity`.
    pub fn row(&self, identity: &str, shown: &str, parallel: usize) -> Self {
        let shown = abbreviate(&shown.replace(char::is_control, " "));
        Self {
            key: format!(
                "{}.{:016x}",
                self.key,
                XxHash3_64::oneshot(identity.as_bytes())
            ),
            label: format!("{}[{shown}]", self.label),
            width: self.width.saturating_mul(parallel),
            ..self.clone()
        }
    }

    /// The identity of what runs here, in the run `whole`.
    pub fn run(&self, whole: &RunIdentity) -> RunIdentity {
        let is_plain = self
            .key
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let id = match is_plain && self.key.len() <= MAX_READABLE {
            true => format!("{}.{}", whole.id, self.key),
            false => format!(
                "{}.{:032x}",
                whole.id,
                XxHash3_128::oneshot(self.key.as_bytes())
            ),
        };
        RunIdentity {
            id,
            ..whole.clone()
        }
    }
}
