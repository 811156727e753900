use std::ops::RangeInclusive;

use anabranch_core::Error;
use anabranch_core::columns::{ORDINAL, type_name};
use anabranch_core::types::common_type;
use anabranch_engine::plan::join::{JoinKind, PairOrder, Pairing, Side, join};
use anabranch_engine::plan::{Edge, Planned, SortKey, StepPlanner, Verb};
use anabranch_pipeline::{Diagnostic, ListOrMap, Map, Period, Spanned, Sql};
use anabranch_sql::{Expression, Scope};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{cast, lit, when};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::join::{key_pairs, named_sides};

/// Adds to each row the values of one matching row: `from: [rows, table]`. The rows keep their
/// order.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Lookup {
    /// The keys that must be equal: `[key]`, or `{row_key: table_key}`.
    #[serde(default)]
    on: ListOrMap,
    /// A further condition for a match. It names a column of the table as `step.column`.
    #[serde(rename = "where")]
    condition: Option<Spanned<Sql>>,
    /// `{row_time: table_time}`: of the table's matches, only the latest that is not later counts.
    #[serde(default)]
    as_of: ListOrMap,
    /// With `as_of`, how much earlier that match may be, such as `1h`.
    within: Option<Spanned<String>>,
    /// Whether a null key matches a null key.
    #[serde(default)]
    nulls_match: bool,
    /// The columns to add: `{name: expression over the table}`.
    #[serde(default)]
    values: Map<Sql>,
    /// Their values where nothing matches: `{name: expression over the row}`. Default: null.
    #[serde(default)]
    defaults: Map<Sql>,
    #[serde(default)]
    pick: Pick,
    #[serde(default)]
    missing: Missing,
}

/// Which of several matches counts.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Pick {
    /// Several fail the run.
    #[default]
    Only,
    /// The first in the table's order.
    First,
    /// The last.
    Last,
}

/// What becomes of a row that nothing matches.
#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Unmatched")]
enum Missing {
    /// The row gets the defaults.
    #[default]
    Keep,
    /// The row goes.
    Drop,
}

impl Verb for Lookup {
    const NAME: &str = "lookup";
    const INPUTS: RangeInclusive<usize> = 2..=2;

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        self.validate(&inputs[0])?;
        let Some(pairs) = key_pairs(&self.on, step, inputs) else {
            return Err(step.reported());
        };
        let Some(times) = key_pairs(&self.as_of, step, inputs) else {
            return Err(step.reported());
        };
        let hidden = inputs[1]
            .visible_names()
            .map(|name| step.hidden(name))
            .collect_vec();
        let renamed = |column: &str| {
            Some(hidden[inputs[1].visible_names().position(|name| name == column)?].clone())
        };
        let values = self.values.iter().map(|(_, sql)| {
            let value = step.row_expression(sql, &inputs[1].scope());
            value.extract(|part| renamed(&part.try_as_col()?.name))
        });
        let values: Vec<_> = values.try_collect()?;
        let names = [
            inputs[0].visible_names().map(str::to_owned).collect(),
            hidden.clone(),
        ];
        let ([mut rows, mut table], scope) = named_sides(step, inputs, &names, &pairs);
        let condition = self
            .condition
            .as_ref()
            .map(|sql| step.predicate(sql, &scope));
        let time = times
            .first()
            .map(|[row, table]| [row.clone(), renamed(table).unwrap_or_default()]);
        let as_of = time.as_ref().map(|[row, table]| {
            step.sql.prepare(
                Expression::reference(row).gt_eq(Expression::reference(table)),
                &scope,
            )
        });
        let as_of = as_of.transpose()?;

        if self.pick != Pick::Only {
            step.depends_on_order(&table.edge, "which of several matches counts");
        }
        let found = step.hidden("a row matches");
        table.edge = step.extend(
            &table.edge,
            vec![(
                found.clone(),
                Expression::new(lit(true), &DataType::Boolean),
            )],
        );
        let preference = self.preference(step, &mut table);
        // With equal keys alone, the matches are the same for every row, and are ranked once. Else
        // each row ranks its own.
        let row = condition.is_some().then(|| step.hidden("row"));
        let is_first = step.hidden("the first match");
        match &row {
            Some(row) => rows.edge = step.with_row_number(&rows.edge, row),
            None => {
                let groups = table.keys.iter().chain(time.iter().map(|[_, table]| table));
                let groups = groups.unique().cloned().collect_vec();
                table.edge = self.ranked(step, &table.edge, &groups, &preference, &is_first)?
            }
        }
        let keys = rows
            .keys
            .iter()
            .chain(time.iter().map(|[row, _]| row))
            .cloned()
            .collect_vec();
        let kind = if self.missing == Missing::Drop && as_of.is_none() {
            JoinKind::Inner
        } else {
            JoinKind::Left
        };
        let pairing = Pairing {
            kind,
            condition: self.and_within(step, condition, time.as_ref(), &scope)?,
            as_of,
            nulls_match: self.nulls_match,
            order: PairOrder::Left,
        };
        let mut joined = join(step, [rows, table], pairing)?;
        if self.missing == Missing::Drop && kind == JoinKind::Left {
            joined = step.filter(&joined, joined.column(&found));
        }
        if let Some(row) = row {
            joined = self.ranked(step, &joined, &[row], &preference, &is_first)?;
        }
        if self.pick == Pick::Only {
            let several = Diagnostic::new("a row has several matches")
                .help("choose one with `pick: first` or `pick: last`");
            joined = step.require(
                &joined,
                Expression::reference(&is_first).is_not_false(),
                several,
                &keys,
            );
        }

        let mut outputs = joined.visible_columns().collect_vec();
        for ((name, _), value) in self.values.iter().zip(values) {
            let default = self
                .defaults
                .iter()
                .find(|(other, _)| other.value == name.value);
            let default = default.map_or_else(Expression::null, |(_, sql)| {
                step.row_expression(sql, &inputs[0].scope())
            });
            let data_type = common_type(&value.data_type, &default.data_type).ok_or_else(|| {
                let ours = type_name(&value.data_type);
                let theirs = type_name(&default.data_type);
                name.error(format!(
                    "`{}` is {ours}, and its default is {theirs}",
                    name.value
                ))
                .of_wrong_type()
            })?;
            let label = value.to_string();
            // A column of the table is null by itself where nothing matches.
            let is_plain = value.as_column().is_some() && default.data_type.is_null();
            let value = value.cast(&data_type).expr;
            let either = match is_plain {
                true => Ok(value),
                false => when(Expression::reference(&found), value)
                    .otherwise(default.cast(&data_type).expr),
            };
            outputs.push((
                name.value.clone(),
                Expression::new(either.map_err(Error::from)?, &data_type).labelled(&label),
            ));
        }
        Ok(step.project(&joined, outputs).into())
    }
}

impl Lookup {
    fn validate(&self, rows: &Edge) -> Result<(), Diagnostic> {
        if self.on.0.is_empty() && self.condition.is_none() && self.as_of.0.is_empty() {
            return Err(Diagnostic::new("give `on`, `where` or `as_of`"));
        }
        match (&self.as_of.0[..], &self.within) {
            ([_, (second, _), ..], _) => {
                return Err(second.error("`as_of` takes one pair of columns"));
            }
            ([], Some(within)) => return Err(within.error("`within` needs `as_of`")),
            _ => {}
        }
        self.values
            .iter()
            .try_for_each(|(name, _)| rows.unused(name).map(drop))?;
        let added = || self.values.iter().map(|(name, _)| name.as_str());
        self.defaults
            .iter()
            .try_for_each(|(name, _)| match self.missing {
                Missing::Drop => Err(name.error("with `missing: drop`, no row gets a default")),
                _ if !added().contains(&name.as_str()) => {
                    Err(Diagnostic::unknown("value", name, added()).at(name.span))
                }
                _ => Ok(()),
            })
    }

    /// `condition`, and that the table's `time` is no earlier than `within` allows.
    fn and_within(
        &self,
        step: &StepPlanner<'_, '_>,
        condition: Option<Expression>,
        time: Option<&[String; 2]>,
        scope: &Scope,
    ) -> Result<Option<Expression>, Diagnostic> {
        let (Some(within), Some([row, table])) = (&self.within, time) else {
            return Ok(condition);
        };
        let start = match scope.typed(Expression::reference(row))?.data_type {
            DataType::Date32 => DataType::Timestamp(TimeUnit::Microsecond, None),
            timestamp @ DataType::Timestamp(..) => timestamp,
            other => {
                return Err(within
                    .error(format!(
                        "`within` needs times, and `{row}` is {}",
                        type_name(&other)
                    ))
                    .of_wrong_type());
            }
        };
        let period: Period = within.parse().map_err(|why: String| within.error(why))?;
        let length = ScalarValue::DurationMicrosecond(Some(i64::from(period.seconds) * 1_000_000));
        let earliest = cast(Expression::reference(row), start) - lit(length);
        let is_recent = step
            .sql
            .prepare(Expression::reference(table).gt_eq(earliest), scope)?;
        let label = [format!("within {}", within.value)]
            .into_iter()
            .chain(condition.iter().map(Expression::to_string))
            .join(" and ");
        let both = condition
            .into_iter()
            .fold(is_recent.expr, |recent, own| recent.and(own.expr));
        Ok(Some(
            Expression::new(both, &DataType::Boolean).labelled(&label),
        ))
    }

    /// Marks the first row of each group as `is_first`. Where one of several may be picked, it
    /// keeps only that.
    fn ranked(
        &self,
        step: &mut StepPlanner<'_, '_>,
        input: &Edge,
        groups: &[String],
        within: &[SortKey],
        is_first: &str,
    ) -> Result<Edge, Error> {
        let (numbered, condition) = step.with_firsts(input, groups, within)?;
        let kept = match self.pick {
            Pick::Only => numbered,
            _ => step.filter(&numbered, condition.clone()),
        };
        Ok(step.extend(&kept, vec![(is_first.to_owned(), condition)]))
    }

    /// The keys by which the match that counts sorts first.
    fn preference(&self, step: &mut StepPlanner<'_, '_>, table: &mut Side) -> Vec<SortKey> {
        if self.pick == Pick::Only || !table.edge.has_ordinal() {
            return Vec::new();
        }
        let column = step.hidden("the table's order");
        table.edge = step.extend(
            &table.edge,
            vec![(column.clone(), table.edge.column(ORDINAL))],
        );
        vec![SortKey {
            column,
            options: SortOptions::new(self.pick == Pick::Last, false),
        }]
    }
}
