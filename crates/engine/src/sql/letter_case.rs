//! Lets a name differ from its column's in letter case. DataFusion takes names exactly, and says which it cannot find.

use anabranch_pipeline::Diagnostic;
use datafusion::common::{Column, SchemaError};
use datafusion::error::DataFusionError;
use itertools::Itertools;

use super::tokens::Tokens;
use crate::columns;
use crate::error::Error;

/// No column has this name.
const PROBE: &str = "\0";

/// Runs `attempt` until each name in the tokens has the letter case of the column that it means.
pub(super) fn matching_case<T>(
    mut tokens: Tokens,
    attempt: impl Fn(&Tokens) -> Result<T, DataFusionError>,
) -> Result<T, Diagnostic> {
    loop {
        let error = match attempt(&tokens) {
            Ok(compiled) => return Ok(compiled),
            Err(error) => error,
        };
        let Some((missing, scope)) = missing_column(&error) else { return Err(Error::from(error).into_diagnostic()) };
        let (meant, mut places) = (meant(missing, scope, &tokens)?, tokens.places_of(&missing.name));
        // In another scope of a query, the same word may be another column. The place at fault fails alike by any name.
        if tokens.is_query() {
            let probe = Column::new(missing.relation.clone(), PROBE);
            let is_at_fault = |&place: &usize| {
                let failure = attempt(&tokens.clone().renamed(&[place], PROBE)).err();
                failure.as_ref().and_then(missing_column) == Some((&probe, scope))
            };
            places = places.into_iter().find(is_at_fault).into_iter().collect();
        }
        if meant == missing.name || places.is_empty() {
            return Err(Error::from(error).into_diagnostic());
        }
        tokens = tokens.renamed(&places, meant);
    }
}

/// The column that was not found, and those that there are in its place.
fn missing_column(error: &DataFusionError) -> Option<(&Column, &[Column])> {
    let DataFusionError::SchemaError(cause, _) = error.find_root() else { return None };
    if let SchemaError::FieldNotFound { field, valid_fields } = &**cause { Some((field, valid_fields)) } else { None }
}

fn meant<'a>(missing: &Column, scope: &'a [Column], tokens: &Tokens) -> Result<&'a str, Diagnostic> {
    let reachable = scope.iter().filter(|known| missing.relation.is_none() || known.relation == missing.relation);
    let known = reachable.map(|known| known.name.as_str()).unique().collect_vec();
    if known.is_empty() && missing.relation.is_some() {
        return Err(Diagnostic::new(format!("unknown column `{missing}`")));
    }
    columns::resolve(&missing.name, known.into_iter()).map_err(|error| {
        let help = error.help.iter().map(String::as_str).chain(["for a text, use single quotes"]).join("\n");
        if tokens.is_quoted(&missing.name) { error.help(help) } else { error }
    })
}
