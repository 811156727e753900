//! Lets a name differ from its column's in letter case. DataFusion takes names exactly, and says
//! which it cannot find.

use anabranch_core::Error;
use anabranch_core::names::resolve;
use anabranch_pipeline::Diagnostic;
use datafusion::common::{Column, SchemaError};
use datafusion::error::DataFusionError;
use itertools::Itertools;

use crate::tokens::Tokens;

/// No column has this name.
const PROBE: &str = "\0";

/// Runs `attempt` until each name in the tokens has the letter case of the column that it means. A
/// word is renamed wherever it stands, unless it is the exact name of another input's column.
/// `inputs` has the names of a query's.
pub(crate) fn matching_case<T>(
    mut tokens: Tokens,
    inputs: &[&str],
    attempt: impl Fn(&Tokens) -> Result<T, DataFusionError>,
) -> Result<T, Diagnostic> {
    loop {
        let error = match attempt(&tokens) {
            Ok(compiled) => return Ok(compiled),
            Err(error) => error,
        };
        let Some((missing, scope)) = missing_column(&error) else {
            return Err(Error::from(error).into_diagnostic());
        };
        let meant = meant(missing, scope, inputs, &tokens)?;
        let mut places = tokens.places_of(&missing.name);
        if inputs.contains(&missing.name.as_str()) {
            let qualifier = missing.relation.as_ref().map(|relation| relation.table());
            places.retain(|&place| tokens.qualifier_at(place) == qualifier);
            // The place at fault fails alike by any name.
            let probe = Column::new_unqualified(PROBE);
            let is_at_fault = |&place: &usize| {
                let failure = attempt(&tokens.clone().renamed(&[place], PROBE)).err();
                failure.as_ref().and_then(missing_column) == Some((&probe, scope))
            };
            if qualifier.is_none() {
                let rest = places
                    .iter()
                    .copied()
                    .find(is_at_fault)
                    .map(|place| tokens.rest_of_select(place));
                places.retain(|place| rest.as_ref().is_some_and(|rest| rest.contains(place)));
            }
        }
        // `order by` prefers an alias. So such a place is renamed only when no other can be at
        // fault.
        let (sort_keys, others): (Vec<_>, Vec<_>) = places
            .into_iter()
            .partition(|&place| tokens.may_sort_by_alias(place));
        let places = if others.is_empty() {
            sort_keys.into_iter().take(1).collect()
        } else {
            others
        };
        if meant == missing.name || places.is_empty() {
            return Err(Error::from(error).into_diagnostic());
        }
        tokens = tokens.renamed(&places, meant);
    }
}

/// The column that was not found, and those that there are in its place.
fn missing_column(error: &DataFusionError) -> Option<(&Column, &[Column])> {
    let DataFusionError::SchemaError(cause, _) = error.find_root() else {
        return None;
    };
    if let SchemaError::FieldNotFound {
        field,
        valid_fields,
    } = &**cause
    {
        Some((field, valid_fields))
    } else {
        None
    }
}

fn meant<'a>(
    missing: &Column,
    scope: &'a [Column],
    inputs: &[&'a str],
    tokens: &Tokens,
) -> Result<&'a str, Diagnostic> {
    let reachable = scope
        .iter()
        .filter(|known| missing.relation.is_none() || known.relation == missing.relation);
    let known = reachable
        .map(|known| known.name.as_str())
        .unique()
        .collect_vec();
    if known.is_empty() && missing.relation.is_some() {
        // The tables of an outer query are not among them.
        let others = inputs
            .iter()
            .copied()
            .filter(|name| *name != missing.name)
            .unique();
        let outer = resolve(&missing.name, others)
            .ok()
            .filter(|_| !tokens.places_of(&missing.name).is_empty());
        return outer.ok_or_else(|| Diagnostic::new(format!("unknown column `{missing}`")));
    }
    resolve(&missing.name, known.into_iter()).map_err(|error| {
        let help = error
            .help
            .iter()
            .map(String::as_str)
            .chain(["for a text, use single quotes"])
            .join("\n");
        if tokens.is_quoted(&missing.name) {
            error.help(help)
        } else {
            error
        }
    })
}
