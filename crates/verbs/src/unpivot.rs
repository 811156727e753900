use anabranch_core::columns::type_name;
use anabranch_core::types::common_type;
use anabranch_engine::plan::{Edge, Planned, StepPlanner, Verb};
use anabranch_pipeline::{Diagnostic, Map, Name};
use anabranch_sql::Expression;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_nested::expr_fn::make_array;
use datafusion::logical_expr::lit;
use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::explode::explode;

/// Turns columns into rows. The columns that it names go, and the others are repeated.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Unpivot {
    /// The name of the column to add, with each new row's label.
    label: Name,
    /// The rows that each row becomes: `{label: {new_column: old_column}}`.
    rows: Map<Map<String>>,
}

impl Verb for Unpivot {
    const NAME: &str = "unpivot";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        let input = &inputs[0];
        if self.rows.is_empty() {
            return Err(Diagnostic::new("give at least one label under `rows`"));
        }
        // For each new column, where it is first named, its type, and its source in each row.
        let mut made: IndexMap<&str, (&Name, DataType, Vec<Option<String>>)> = IndexMap::new();
        for (row, (_, sources)) in self.rows.iter().enumerate() {
            for (new, old) in sources.iter() {
                let (_, data_type, columns) = made
                    .entry(new)
                    .or_insert_with(|| (new, DataType::Null, vec![None; self.rows.len()]));
                let column = input.resolve(old)?;
                let own = input.type_of(&column);
                *data_type = common_type(data_type, &own).ok_or_else(|| {
                    let own = type_name(&own);
                    let others = type_name(data_type);
                    old.error(format!(
                        "`{column}` is {own}, and the other sources of `{}` are {others}",
                        new.value
                    ))
                    .of_wrong_type()
                })?;
                columns[row] = Some(column);
            }
        }
        let is_source = |name: &String| {
            made.values()
                .any(|(.., columns)| columns.iter().flatten().contains(name))
        };
        let mut outputs = input
            .visible_columns()
            .filter(|(name, _)| !is_source(name))
            .collect_vec();
        let labels = self
            .rows
            .iter()
            .map(|(label, _)| lit(ScalarValue::Utf8View(Some(label.value.clone()))))
            .collect_vec();
        let values = made.values().map(|(name, data_type, columns)| {
            let value = |column: &Option<String>| match column {
                Some(column) => input.column(column).cast(data_type).expr,
                None => Expression::null().cast(data_type).expr,
            };
            (*name, columns.iter().map(value).collect())
        });
        let mut lists = Vec::new();
        for (name, items) in [(&self.label, labels)].into_iter().chain(values) {
            if outputs.iter().any(|(taken, _)| *taken == name.value) {
                return Err(name.error(format!("two columns would be named `{}`", name.value)));
            }
            let list = step.sql.prepare(make_array(items), &input.scope())?;
            outputs.push((name.value.clone(), list.labelled("a list of the values")));
            lists.push(name.value.clone());
        }
        let listed = step.project(input, outputs);
        let position = step.hidden("position");
        Ok(explode(step, &listed, lists, position, false)?.into())
    }
}
