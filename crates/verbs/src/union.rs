use std::ops::RangeInclusive;

use anabranch_core::columns::{ORDINAL, type_name};
use anabranch_core::names::resolve;
use anabranch_core::types::common_type;
use anabranch_engine::operators::union;
use anabranch_engine::plan::{Distribution, Edge, Planned, StepPlanner, Verb, numbered};
use anabranch_pipeline::Diagnostic;
use anabranch_sql::Expression;
use arrow::datatypes::DataType;
use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

/// Gives the rows of each input in turn, with columns matched by name.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Union {
    #[serde(default)]
    missing: Missing,
}

/// What to do about a column that only some inputs have.
#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Missing {
    /// Refuse the pipeline.
    #[default]
    Fail,
    /// Fill it with nulls.
    Fill,
}

impl Verb for Union {
    const NAME: &str = "union";
    const INPUTS: RangeInclusive<usize> = 2..=u16::MAX as usize;

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        let columns = all_columns(step, inputs);
        for (input, reference) in inputs
            .iter()
            .zip(&step.step.inputs)
            .filter(|_| self.missing == Missing::Fail)
        {
            step.errors.extend(
                columns
                    .keys()
                    .filter(|name| own_name(name, input, &columns).is_none())
                    .map(|name| {
                        let missing = Diagnostic::new(format!(
                            "`{}` lacks the column `{name}`",
                            reference.step
                        ));
                        missing
                            .at(reference.span)
                            .help("add `missing: fill` to fill it with nulls")
                    }),
            );
        }
        let conformed = inputs
            .iter()
            .map(|input| conformed(step, input, &columns))
            .collect_vec();
        Ok(union(step, conformed).into())
    }
}

/// The rows of each input in turn. All must have the same columns.
pub(crate) fn union(step: &mut StepPlanner<'_, '_>, mut conformed: Vec<Edge>) -> Edge {
    let widest = conformed
        .iter()
        .rev()
        .max_by_key(|input| (input.is_placed, input.copies()))
        .unwrap_or(&conformed[0])
        .clone();
    let partitions = step
        .copies()
        .filter(|copies| *copies != widest.copies())
        .map_or(widest.partitions.clone(), numbered);
    for input in &mut conformed {
        if input.copies() != partitions.len()
            || step.copies().is_some_and(|copies| copies > 1) && !input.is_placed
        {
            *input = step.dealt(
                input,
                partitions.clone(),
                &format!("`union` runs in {} copies", partitions.len()),
            );
        }
    }
    let is_hashed_alike = conformed
        .iter()
        .map(|input| &input.distribution)
        .all_equal()
        && matches!(conformed[0].distribution, Distribution::Hashed(..));
    let output = Edge {
        partitions,
        distribution: if is_hashed_alike {
            conformed[0].distribution.clone()
        } else {
            Distribution::Random
        },
        is_placed: conformed.iter().any(|input| input.is_placed),
        sorted_by: Vec::new(),
        uuids: conformed[0]
            .uuids
            .iter()
            .filter(|name| conformed.iter().all(|input| input.uuids.contains(name)))
            .cloned()
            .collect(),
        open_since: conformed.iter().find_map(|input| input.open_since.clone()),
        has_ties: conformed.iter().any(|input| input.has_ties),
        estimated_rows: conformed
            .iter()
            .fold(0, |rows, input| input.estimated_rows.saturating_add(rows)),
        ..conformed[0].with_column(ORDINAL, &DataType::Binary)
    };
    step.stream(union::Union, &conformed.iter().collect_vec(), output)
}

/// Every input's columns, each with a type that holds all of its values.
pub(crate) fn all_columns(
    step: &mut StepPlanner<'_, '_>,
    inputs: &[Edge],
) -> IndexMap<String, DataType> {
    let mut columns: IndexMap<String, DataType> = IndexMap::new();
    for (input, reference) in inputs.iter().zip(&step.step.inputs) {
        for column in input.visible().fields() {
            let known = columns
                .keys()
                .find(|known| own_name(known, input, &columns) == Some(column.name()))
                .cloned();
            let ours = columns
                .entry(known.unwrap_or_else(|| column.name().clone()))
                .or_insert(DataType::Null);
            match common_type(ours, column.data_type()) {
                Some(common) => *ours = common,
                None => {
                    let name = column.name();
                    let theirs = type_name(column.data_type());
                    let message = format!(
                        "`{name}` is {theirs} in `{}`, and {} in the inputs before it",
                        reference.step,
                        type_name(ours)
                    );
                    step.errors.push(
                        Diagnostic::new(message)
                            .of_wrong_type()
                            .at(reference.span)
                            .help("give it one type, under `columns` or with a cast"),
                    );
                }
            }
        }
    }
    columns
}

/// Each row of `input` once, with exactly the `columns` of [`all_columns`]. One that it lacks is
/// null.
pub(crate) fn conformed(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    columns: &IndexMap<String, DataType>,
) -> Edge {
    let input = step.once(input);
    let outputs = columns.iter().map(|(name, data_type)| {
        let own = own_name(name, &input, columns).map(|own| input.column(own));
        (
            name.clone(),
            own.unwrap_or_else(Expression::null).cast(data_type),
        )
    });
    step.project(&input, outputs.collect())
}

/// What `input` calls the output's column `name`.
fn own_name<'a>(name: &str, input: &'a Edge, all: &IndexMap<String, DataType>) -> Option<&'a str> {
    resolve(name, input.visible_names())
        .ok()
        .filter(|own| *own == name || !all.contains_key(*own))
}
