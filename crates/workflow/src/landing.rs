//! Ties the commit of a task's pipeline to the workflow's journal.
//!
//! A commit that its process left unfinished is finished by whichever pipeline next comes to one of its
//! targets. That may be another task, so each notes the landing of any run of the workflow.

use std::sync::Arc;

use anabranch_core::exports::Export;
use anabranch_core::{Receipts, Result};

use crate::journal::{Entry, Journal, exports_key};

/// The receipts for the pipeline of one task.
pub struct Landing {
    journal: Arc<dyn Journal>,
    /// What the run ids of the workflow's tasks start with. Their keys follow.
    prefix: String,
    key: String,
}

impl Landing {
    pub fn receipts(journal: Arc<dyn Journal>, run_id: &str, key: &str) -> Arc<dyn Receipts> {
        Arc::new(Self {
            journal,
            prefix: run_id.strip_suffix(key).unwrap_or(run_id).to_owned(),
            key: key.to_owned(),
        })
    }
}

impl Receipts for Landing {
    fn note(&self, run_id: &str) -> Result<()> {
        let key = run_id.strip_prefix(&self.prefix);
        key.map_or(Ok(()), |key| self.journal.put(key, &Entry::Landed))
    }

    fn keep(&self, exports: Vec<Export>) -> Result<()> {
        self.journal
            .put(&exports_key(&self.key), &Entry::Exports(exports))
    }

    fn has_landed(&self) -> Result<bool> {
        Ok(matches!(
            self.journal.get(&self.key)?,
            Some(Entry::Landed | Entry::Done)
        ))
    }
}
