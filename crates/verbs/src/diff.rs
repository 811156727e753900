use std::collections::HashMap;
use std::ops::RangeInclusive;

use anabranch_core::Error;
use anabranch_engine::plan::join::{JoinKind, Pairing, Side, join};
use anabranch_engine::plan::{Edge, Planned, SortKey, StepPlanner, Verb};
use anabranch_pipeline::{Diagnostic, Map, Name, Spanned, Sql, Term};
use anabranch_sql::Expression;
use arrow::compute::SortOptions;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit, when};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::union::{all_columns, conformed};

/// Says what has become of each row: `from: [old, new]`. It gives the new row, or else the old one,
/// in order of key.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Diff {
    /// The columns or expressions that identify a row. The rows of a repeated key are paired in
    /// their order.
    key: Vec<Spanned<Term>>,
    /// The columns or expressions in which a change counts. Default: all columns.
    compare: Option<Vec<Spanned<Term>>>,
    /// The name of the column to add, which says `new`, `deleted`, `changed` or `identical`.
    flag: Name,
    /// More columns to add: `{name: expression over the old row}`.
    #[serde(default)]
    old: Map<Sql>,
    /// Columns to add, as expressions over the new row.
    #[serde(default)]
    new: Map<Sql>,
}

/// The hidden columns of one input.
struct Version {
    values: Vec<String>,
    compared: Vec<String>,
    added: Vec<(String, String)>,
    /// The key, and then the row's number among those of its key, which is never null.
    keys: Vec<String>,
}

impl Verb for Diff {
    const NAME: &str = "diff";
    const INPUTS: RangeInclusive<usize> = 2..=2;

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        if self.key.is_empty() {
            return Err(Diagnostic::new("give at least one `key`"));
        }
        let errors_before = step.errors.len();
        let columns = all_columns(step, inputs);
        let added = self
            .old
            .iter()
            .chain(self.new.iter())
            .map(|(name, _)| name)
            .chain([&self.flag])
            .collect_vec();
        let counts = columns
            .keys()
            .chain(added.iter().map(|name| &name.value))
            .counts();
        if let Some(name) = added.iter().find(|name| counts[&name.value] > 1) {
            return Err(name.error(format!("two columns would be named `{}`", name.value)));
        }
        let [(old_side, old), (new_side, new)] =
            [(0, &self.old), (1, &self.new)].map(|(side, added)| {
                let conformed = conformed(step, &inputs[side], &columns);
                let (edge, version) = self.version(step, &conformed, added);
                (
                    Side {
                        name: format!("`{}`", step.step.inputs[side].local_step()),
                        edge,
                        keys: version.keys.clone(),
                    },
                    version,
                )
            });
        if step.errors.len() > errors_before {
            return Err(step.reported());
        }
        let joined = join(
            step,
            [old_side, new_side],
            Pairing {
                nulls_match: true,
                ..JoinKind::Full.into()
            },
        )?;

        let column = |name: &String| Expression::reference(name);
        let scope = joined.scope();
        let lacks = |version: &Version| column(&version.keys[version.keys.len() - 1]).is_null();
        let typed = |step: &StepPlanner<'_, '_>, value: datafusion::common::Result<Expr>, label| {
            Ok::<_, Error>(step.sql.prepare(value?, &scope)?.labelled(label))
        };
        let either = |step: &StepPlanner<'_, '_>, (ours, theirs)| {
            typed(
                step,
                when(lacks(&new), column(ours)).otherwise(column(theirs)),
                "the new value, or else the old",
            )
        };
        let changes = old.compared.iter().zip(&new.compared);
        let changes = changes.map(|(ours, theirs)| {
            binary_expr(column(ours), Operator::IsDistinctFrom, column(theirs))
        });
        let flag = when(lacks(&old), lit("new"))
            .when(lacks(&new), lit("deleted"))
            .when(
                changes.tree_reduce(Expr::or).unwrap_or(lit(false)),
                lit("changed"),
            )
            .otherwise(lit("identical"));

        let values: Vec<_> = old
            .values
            .iter()
            .zip(&new.values)
            .map(|pair| either(step, pair))
            .try_collect()?;
        let mut outputs = columns.into_keys().zip(values).collect_vec();
        outputs.push((
            self.flag.value.clone(),
            typed(step, flag, "what has become of the row")?,
        ));
        let added = old.added.iter().chain(&new.added);
        outputs.extend(added.map(|(name, hidden)| (name.clone(), joined.column(hidden))));
        let mut keys = Vec::new();
        for pair in old.keys.iter().zip(&new.keys) {
            keys.push(SortKey {
                column: step.hidden(anabranch_core::names::shown(pair.0)),
                options: SortOptions::new(false, true),
            });
            outputs.push((keys[keys.len() - 1].column.clone(), either(step, pair)?));
        }
        let rows = Edge {
            has_ties: false,
            ..step.project(&joined, outputs)
        };
        Ok(Edge {
            open_since: None,
            ..step.sorted(&rows, &keys)
        }
        .into())
    }
}

impl Diff {
    fn version(
        &self,
        step: &mut StepPlanner<'_, '_>,
        input: &Edge,
        added: &Map<Sql>,
    ) -> (Edge, Version) {
        let mut outputs = Vec::new();
        let all = input.visible_columns().collect_vec();
        let compared = self
            .compare
            .as_ref()
            .map_or_else(|| all.clone(), |terms| step.named_terms(terms, input));
        let keys = step.named_terms(&self.key, input);
        let scope = input.scope();
        let more = added
            .iter()
            .map(|(name, sql)| (name.value.clone(), step.row_expression(sql, &scope)))
            .collect_vec();
        let mut hide = |(name, value): (String, Expression)| {
            outputs.push((step.hidden(&name), value));
            outputs[outputs.len() - 1].0.clone()
        };
        // A column that is both given and compared goes through the join once.
        let mut hidden_names = HashMap::new();
        let mut hide_once = |output: (String, Expression)| {
            let Some(column) = output.1.as_column().map(str::to_owned) else {
                return hide(output);
            };
            let known = hidden_names.entry(column);
            known.or_insert_with(|| hide(output)).clone()
        };
        let [values, compared, more] = [all, compared, more]
            .map(|values| values.into_iter().map(&mut hide_once).collect_vec());
        let mut keys = keys.into_iter().map(hide).collect_vec();
        let hidden = step.project(input, outputs);
        let column = step.hidden("repeat");
        let numbered = step.numbered_within(&hidden, &keys, &[], &column);
        let numbered = step
            .recover(numbered.map_err(Diagnostic::from))
            .unwrap_or(hidden);
        let numbered = step.unordered(&numbered);
        keys.push(column);
        let added = added
            .iter()
            .map(|(name, _)| name.value.clone())
            .zip(more)
            .collect();
        (
            numbered,
            Version {
                values,
                compared,
                added,
                keys,
            },
        )
    }
}
