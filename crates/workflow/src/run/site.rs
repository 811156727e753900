//! Where in a run something happens: in which task of which workflow, and for which row.

use anabranch_core::columns::abbreviate;
use anabranch_pipeline::RunIdentity;
use tokio_util::sync::CancellationToken;
use twox_hash::{XxHash3_64, XxHash3_128};

/// A key is the path itself, unless that is longer than this.
const MAX_READABLE: usize = 100;

#[derive(Clone)]
pub(super) struct Site {
    /// The names of the workflow and the tasks, and the hashes of the rows, with dots between them.
    path: String,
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
    pub fn root(name: &str, token: &CancellationToken) -> Self {
        Self {
            path: name.to_owned(),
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
            path: format!("{}.{name}", self.path),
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
            path: format!(
                "{}.{:016x}",
                self.path,
                XxHash3_64::oneshot(identity.as_bytes())
            ),
            label: format!("{}[{shown}]", self.label),
            width: self.width.saturating_mul(parallel),
            ..self.clone()
        }
    }

    /// That of the task here, when a `branch` of a flow comes to it for the `count`th time.
    // A stored format.
    pub fn visit(self, branch: &str, count: usize) -> Self {
        if branch.is_empty() && count == 1 {
            return self;
        }
        let visit = self.row(&format!("{branch}#{count}"), &count.to_string(), 1);
        Self {
            label: if count == 1 {
                self.label
            } else {
                visit.label.clone()
            },
            ..visit
        }
    }

    /// Its name in the journal.
    // A stored format.
    pub fn key(&self) -> String {
        let is_plain = self
            .path
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        match is_plain && self.path.len() <= MAX_READABLE {
            true => self.path.clone(),
            false => format!("{:032x}", XxHash3_128::oneshot(self.path.as_bytes())),
        }
    }

    /// The identity of what runs here, in the run `whole`.
    pub fn run(&self, whole: &RunIdentity) -> RunIdentity {
        RunIdentity {
            id: format!("{}.{}", whole.id, self.key()),
            ..whole.clone()
        }
    }
}
