use anabranch_core::columns::{ORDINAL, schema_of, type_name};
use anabranch_core::types::field;
use anabranch_engine::operators::explode;
use anabranch_engine::plan::{Edge, Planned, StepPlanner, Verb};
use anabranch_pipeline::{Diagnostic, Name};
use arrow::datatypes::DataType;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

/// Gives a row for each item of a list, which takes the list's place.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Explode {
    /// The lists. Those of one row go side by side, and a shorter one ends in nulls.
    columns: Vec<Name>,
    /// The name of a column to add, which counts the items of a row from 1.
    number: Option<Name>,
    /// Whether a row with no items stays, with nulls. Default: it goes.
    #[serde(default)]
    keep_empty: bool,
}

impl Verb for Explode {
    const NAME: &str = "explode";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        let lists: Vec<String> = self
            .columns
            .iter()
            .map(|name| inputs[0].resolve(name))
            .try_collect()?;
        if lists.is_empty() {
            return Err(Diagnostic::new("name at least one column"));
        }
        let position = self
            .number
            .as_ref()
            .map(|name| inputs[0].unused(name))
            .transpose()?;
        let position = position.unwrap_or_else(|| step.hidden("position"));
        Ok(explode(step, &inputs[0], lists, position, self.keep_empty)?.into())
    }
}

/// A row for each item of `lists`, in their order, with the column `position` counting them.
pub(crate) fn explode(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    lists: Vec<String>,
    position: String,
    keeps_empty: bool,
) -> Result<Edge, Diagnostic> {
    lists
        .iter()
        .try_for_each(|name| match input.type_of(name) {
            DataType::List(_) => Ok(()),
            other => Err(Diagnostic::new(format!(
                "`{name}` is {}, and no list",
                type_name(&other)
            ))
            .of_wrong_type()
            .help("make one in a `derive`, as with split(text, ',')")),
        })?;
    let input = step.in_copies(input);
    let fields = input
        .schema
        .fields()
        .iter()
        .map(|column| match column.data_type() {
            DataType::List(item) if lists.contains(column.name()) => {
                field(column.name(), item.data_type())
            }
            _ => (**column).clone(),
        });
    let kept = |name: &str| (!lists.iter().any(|list| list == name)).then(|| name.to_owned());
    let output = input
        .reshaped(schema_of(fields), kept)
        .with_column(&position, &DataType::Int64);
    let rows = step.stream(
        explode::Explode {
            lists,
            position: position.clone(),
            keeps_empty,
        },
        &[&input],
        output,
    );
    Ok(if rows.has_ordinal() {
        step.renumbered(&rows, &[ORDINAL.to_owned(), position])
    } else {
        rows
    })
}
