//! The pipeline that `anabranch sql` runs.

use anabranch_pipeline::{Secrets, as_json};

use super::args::MachineArgs;
use super::source::source;
use crate::origin::Origin;
use crate::{Error, Pipeline, Step};

/// A name that none of `tables` has.
pub(super) fn step(tables: &[(String, String)]) -> String {
    let mut names = (0..).map(|longer| format!("query{}", "_".repeat(longer)));
    names
        .find(|step| tables.iter().all(|(name, _)| name != step))
        .unwrap_or_default()
}

/// A pipeline that reads `tables`, and runs `query` in `step`.
pub(super) fn pipeline(
    step: &str,
    query: &str,
    tables: &[(String, String)],
    machine: &MachineArgs,
) -> Result<Pipeline, Error> {
    let names = || tables.iter().map(|(name, _)| name.as_str());
    if let Some(name) =
        names().find(|name| name.contains('.') || names().filter(|other| other == name).count() > 1)
    {
        return Err(Error::invalid(format!(
            "the table name `{name}` is repeated, or holds a `.`"
        )));
    }
    let reads = tables
        .iter()
        .map(|(name, given)| read(name, given))
        .collect::<Result<Vec<_>, _>>()?;
    let mut pipeline = Pipeline::from_steps(
        reads
            .into_iter()
            .chain([Step::new(step, "sql", query).from(names())]),
    );
    pipeline.origin = Origin::hidden();
    machine.apply(&mut pipeline)?;
    Ok(pipeline)
}

/// `given` is a path, or in braces the options of a `read`.
fn read(name: &str, given: &str) -> Result<Step, Error> {
    let refusal = |error| {
        Error::invalid(
            Secrets::default().redact(&format!("the options of the table `{name}`: {error}")),
        )
    };
    let has_options = given.starts_with('{') && given.ends_with('}');
    let value = if has_options {
        as_json(given).map_err(refusal)?
    } else {
        source(given)
    };
    Ok(Step::new(name, "read", value))
}
