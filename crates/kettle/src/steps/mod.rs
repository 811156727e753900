//! Kettle's steps, and the verbs that each becomes. To add one, write its file and list it in its
//! folder's `STEPS`. The table in `docs/kettle.md` is the output of `anabranch import --steps`.

mod data_sets;
mod database;
mod fields;
mod flow;
mod joins;
mod many;
mod parsing;
mod printing;
mod query;
mod row_query;
mod sources;
mod statement;
mod targets;

use itertools::Itertools;

use crate::step::translation::Translation;

pub(crate) use data_sets::stand_in;
pub(crate) use database::sql_task;

const FAMILIES: [(&str, &[Translation]); 7] = [
    ("Sources", sources::STEPS),
    ("Targets", targets::STEPS),
    ("Fields", fields::STEPS),
    ("Flow", flow::STEPS),
    ("Many rows", many::STEPS),
    ("Joins", joins::STEPS),
    ("SQL", database::STEPS),
];

/// What replaces the steps that are not carried over, where something does.
const ADVICE: [(&str, &str); 6] = [
    (
        "Script SuperScript Janino UserDefinedJavaClass",
        "write it as SQL in a `derive`, or as JavaScript in a `script`",
    ),
    ("JavaFilter", "write the condition as SQL in a `filter`"),
    ("DynamicSQLRow", "use a `query` with bound values"),
    ("ReservoirSampling", "use `randomize` and `limit`"),
    ("ExecProcess", "use a workflow's `shell` with `for_each`"),
    (
        "MetaInject",
        "import the transformation that it writes, or use a block with parameters",
    ),
];

pub(crate) fn is_among(names: &str, name: &str) -> bool {
    names
        .split(' ')
        .any(|known| known.eq_ignore_ascii_case(name))
}

pub(crate) fn find(kind: &str) -> Option<&'static Translation> {
    FAMILIES
        .iter()
        .flat_map(|(_, steps)| *steps)
        .find(|step| is_among(step.types, kind))
}

pub(crate) fn advice(kind: &str) -> &'static str {
    let found = ADVICE.iter().find(|(types, _)| is_among(types, kind));
    found.map_or(
        "`anabranch import --steps` lists those that are",
        |(_, advice)| advice,
    )
}

/// The steps that are carried over, as a Markdown table.
pub fn supported_steps() -> String {
    let rows = FAMILIES.iter().flat_map(|(family, steps)| {
        steps
            .iter()
            .zip([*family].into_iter().chain(std::iter::repeat("")))
            .map(|(step, family)| {
                let verbs = step
                    .verbs
                    .split(' ')
                    .map(|verb| format!("`{verb}`"))
                    .join(", ");
                format!(
                    "| {family} | {} | {verbs} |\n",
                    step.types.replace(' ', ", ")
                )
            })
    });
    format!(
        "| Family | Step | Becomes |\n|---|---|---|\n{}",
        rows.format("")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_step_that_is_carried_over_has_advice() {
        let advised = ADVICE.iter().flat_map(|(types, _)| types.split(' '));
        assert_eq!(
            advised.filter(|kind| find(kind).is_some()).collect_vec(),
            [""; 0]
        );
    }
}
