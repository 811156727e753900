//! The verbs that choose and name columns.

use std::collections::HashMap;

use anabranch_engine::plan::{Edge, Planned, StepPlanner, Verb};
use anabranch_pipeline::{Diagnostic, Map, Name, Spanned, Term};
use anabranch_sql::Expression;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

/// Keeps these columns, in this order. An entry is a column, or `expression as name`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Select(Vec<Spanned<Term>>);

/// Removes these columns.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Drop(Vec<Name>);

/// Renames columns: `{old: new}`. `"#1"` stands for the first column, unless one has that name.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Rename(Map<String>);

fn keep(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    outputs: Vec<(String, Expression)>,
) -> Planned {
    let input = step.in_copies(input);
    Ok(step.project(&input, outputs).into())
}

impl Verb for Select {
    const NAME: &str = "select";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        let outputs = step.named_terms(&self.0, &inputs[0]);
        keep(step, &inputs[0], outputs)
    }
}

impl Verb for Drop {
    const NAME: &str = "drop";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        let dropped = step.columns(&self.0, &inputs[0]);
        let kept = inputs[0]
            .visible_columns()
            .filter(|(name, _)| !dropped.contains(name));
        let kept = kept.collect_vec();
        if kept.is_empty() {
            return Err(Diagnostic::new("no column would be left")
                .help("write `select: []` if only the rows count"));
        }
        keep(step, &inputs[0], kept)
    }
}

impl Verb for Rename {
    const NAME: &str = "rename";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        let mut renames = HashMap::new();
        for (old, new) in self.0.iter() {
            let number = old
                .strip_prefix('#')
                .and_then(|it| it.parse::<usize>().ok());
            let at_place =
                number.and_then(|number| inputs[0].visible_names().nth(number.checked_sub(1)?));
            let column = inputs[0]
                .resolve(old)
                .or_else(|unknown| at_place.map(str::to_owned).ok_or(unknown));
            if step
                .recover(column)
                .is_some_and(|column| renames.insert(column, new).is_some())
            {
                return Err(old.error(format!("the column `{}` is renamed twice", old.value)));
            }
        }
        let renamed = |(name, value): (String, Expression)| {
            (
                renames.get(&name).map_or(name, |new| new.value.clone()),
                value,
            )
        };
        let outputs = inputs[0].visible_columns().map(renamed).collect_vec();
        let counts = outputs.iter().map(|(name, _)| name).counts();
        match self
            .0
            .iter()
            .find(|(_, new)| counts.get(&new.value).is_some_and(|count| *count > 1))
        {
            Some((_, new)) => Err(new.error(format!("two columns would be named `{}`", new.value))),
            None => keep(step, &inputs[0], outputs),
        }
    }
}
