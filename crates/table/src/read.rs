//! `read` with a `table`.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_engine::plan::{Edge, Planned, StepPlanner, Verb};
use anabranch_incremental::{Census, Incremental, Origin, Unsent};
use anabranch_pipeline::{Name, Spanned};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::log::{Location, Opened, Table};
use crate::scan::TableSource;

/// Reads a Delta Lake table, and skips what the filters below rule out.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReadTable {
    /// The table's folder, from the pipeline file's folder, or an s3:// URL.
    table: Name,
    /// A version that `anabranch table history` lists. Default: the latest.
    version: Option<Spanned<u64>>,
    incremental: Option<Spanned<Incremental>>,
}

impl Verb for ReadTable {
    const NAME: &str = "read";
    const INPUTS: RangeInclusive<usize> = 0..=0;

    fn plan(self, step: &mut StepPlanner<'_, '_>, _: &[Edge]) -> Planned {
        let table = self
            .open(step)
            .map_err(|error| error.into_diagnostic().at(self.table.span))?;
        let schema = table.schema.clone();
        let census = Census {
            unsent: Unsent::RestOf(table.rows()),
            open_transactions: Vec::new(),
        };
        let origin = Origin {
            label: self.table.value.clone(),
            location: table.location.path(),
            subject: String::new(),
            spans: vec![self.table.span],
            user: None,
        };
        let all = TableSource { table, only: None }.plan(step, &schema);
        let Some(incremental) = &self.incremental else {
            return Ok(all.into());
        };
        step.count_input_at(&all);
        incremental
            .new_rows(step, origin, &all, |_, _| Ok(census))
            .map_err(|error| error.at(incremental.span))
    }
}

impl ReadTable {
    fn open(&self, step: &mut StepPlanner<'_, '_>) -> Result<Arc<Table>> {
        let location = Location::new(&self.table, &step.folder())?;
        let latest = Opened::latest(step, &location)?
            .0
            .ok_or_else(|| location.missing())?;
        let Some(version) = self
            .version
            .filter(|version| version.value != latest.version)
        else {
            return Ok(latest);
        };
        if version.value > latest.version {
            return Err(version
                .error(format!(
                    "the latest version of {} is {}",
                    location.name, latest.version
                ))
                .into());
        }
        let gone = || {
            version.error(format!(
                "the log of {} no longer has version {}",
                location.name, version.value
            ))
        };
        Ok(Arc::new(
            location.open(Some(version.value))?.ok_or_else(gone)?,
        ))
    }
}
