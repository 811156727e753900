use anabranch_core::columns::{column_type, schema_of};
use anabranch_core::types::field;
use anabranch_engine::plan::{Edge, Planned, StepPlanner, Verb};
use anabranch_pipeline::{Diagnostic, Map, Sql};
use anabranch_sql::Scope;
use schemars::JsonSchema;
use serde::Deserialize;

const OTHER: &str = "other";
const TYPES: [&str; 11] = [
    "boolean",
    "int",
    "bigint",
    "double",
    "decimal",
    "text",
    "date",
    "timestamp",
    "timestamptz",
    "binary",
    OTHER,
];

/// Replaces every column of a type: `{text: trim(value)}`. The key `other` stands for the types
/// that are not named.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct DeriveEach(Map<Sql>);

impl Verb for DeriveEach {
    const NAME: &str = "derive_each";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        if let Some((name, _)) = self
            .0
            .iter()
            .find(|(name, _)| !TYPES.contains(&name.as_str()))
        {
            return Err(Diagnostic::unknown("type", name, TYPES).at(name.span));
        }
        self.0
            .iter()
            .try_for_each(|(_, sql)| step.sql.check_syntax(&sql.0, sql.span))?;
        let entry = |wanted: &str| self.0.iter().find(|(name, _)| name.value == wanted);
        let mut replaced = Vec::new();
        for column in inputs[0].visible().fields() {
            let kind = column_type(column.data_type())
                .map(|kind| kind.to_string())
                .unwrap_or_default();
            let Some((_, sql)) = entry(kind.split('(').next().unwrap_or_default()).or(entry(OTHER))
            else {
                continue;
            };
            let scope = Scope::new(&schema_of([field("value", column.data_type())]), Vec::new());
            let value = step.row_expression(sql, &scope);
            replaced.push((
                column.name().clone(),
                value.extract(|part| part.try_as_col().map(|_| column.name().clone()))?,
            ));
        }
        let input = step.in_copies(&inputs[0]);
        Ok(step.extend(&input, replaced).into())
    }
}
