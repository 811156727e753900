//! `anabranch explain`.

use std::fmt::Display;
use std::sync::Arc;

use anabranch_driver::Job;
use anabranch_engine::plan::{Explanation, Lineage};
use serde::Serialize;

use super::args::PlanFormat;
use super::{console, workflow};
use crate::{Error, Pipeline};

pub(super) fn execute(
    pipeline: Pipeline,
    column: Option<&str>,
    format: PlanFormat,
) -> Result<(), Error> {
    if let Some(column) = column {
        return format.print(&lineage(pipeline, column)?, Lineage::mermaid);
    }
    if pipeline.is_workflow() {
        return workflow::explain(&pipeline, format);
    }
    let origin = pipeline.origin.clone();
    let (plan, warnings) = pipeline.with_job(Arc::default(), Job::explain)?;
    console::warnings(&origin, &warnings);
    format.print(&plan, Explanation::mermaid)
}

/// A step of a block and a column may both have dots in their names, so each dot is tried.
fn lineage(pipeline: Pipeline, wanted: &str) -> Result<Lineage, Error> {
    let mut refusal = None;
    for (dot, _) in wanted.rmatch_indices('.') {
        let (step, column) = (&wanted[..dot], &wanted[dot + 1..]);
        let step = pipeline.step_names.get(step).map_or(step, String::as_str);
        match pipeline
            .clone()
            .with_job(Arc::default(), |job| job.lineage(step, column))
        {
            Ok(lineage) => return Ok(lineage),
            Err(error) => refusal = refusal.or(Some(error)),
        }
    }
    Err(refusal
        .unwrap_or_else(|| Error::invalid("--column takes STEP.COLUMN, such as totals.amount")))
}

impl PlanFormat {
    pub(super) fn print<T: Display + Serialize>(
        self,
        graph: &T,
        mermaid: fn(&T) -> String,
    ) -> Result<(), Error> {
        console::data(|out| match self {
            Self::Text => write!(out, "{graph}"),
            Self::Json => writeln!(out, "{:#}", serde_json::json!(graph)),
            Self::Mermaid => write!(out, "{}", mermaid(graph)),
        })
    }
}
