use anabranch_engine::plan::{Edge, Outputs, Planned, StepPlanner, Verb};
use anabranch_pipeline::{Diagnostic, Map, Sql};
use anabranch_sql::Expression;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{Case, Expr, lit};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

const REST: &str = "rest";

/// Sends each row to the first output whose condition is true: `{output: condition}`. The others go
/// to `step.rest`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Route(Map<Sql>);

impl Verb for Route {
    const NAME: &str = "route";
    const HAS_MAIN_OUTPUT: bool = false;

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        if let Some((name, _)) = self.0.iter().find(|(name, _)| name.value == REST) {
            return Err(name
                .error("`rest` is the output of the rows that match no condition")
                .help("choose another name"));
        }
        if self.0.is_empty() {
            return Err(Diagnostic::new(
                "give at least one output and its condition",
            ));
        }
        let input = step.in_copies(&inputs[0]);
        let scope = inputs[0].scope();
        let conditions = self
            .0
            .iter()
            .map(|(_, sql)| step.predicate(sql, &scope))
            .collect_vec();
        let label = format!("the first true of: {}", conditions.iter().join("; "));
        let branches = conditions
            .into_iter()
            .zip(0_i32..)
            .map(|(condition, index)| (Box::new(condition.expr), Box::new(lit(index))));
        let choice = Expr::Case(Case::new(
            None,
            branches.collect(),
            Some(Box::new(lit(self.0.len() as i32))),
        ));
        let column = step.hidden("output");
        let chosen = step.extend(
            &input,
            vec![(
                column.clone(),
                Expression::new(choice, &DataType::Int32).labelled(&label),
            )],
        );
        step.count_input_at(&chosen);

        let names = self.0.iter().map(|(name, _)| name.as_str()).chain([REST]);
        let named = names.zip(0_i32..).map(|(name, index)| {
            let is_chosen = Expression::new(
                Expression::reference(&column).eq(lit(index)),
                &DataType::Boolean,
            );
            (
                name.to_owned(),
                step.filter(&chosen, is_chosen.labelled(&format!("output is {name}"))),
            )
        });
        Ok(Outputs {
            main: None,
            named: named.collect(),
        })
    }
}
