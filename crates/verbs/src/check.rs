use std::sync::Arc;

use anabranch_core::columns::{batch_of, schema_of};
use anabranch_core::names::is_hidden;
use anabranch_core::types::TEXT;
use anabranch_engine::operators::observe::Audit;
use anabranch_engine::plan::{Edge, Outputs, Planned, StepPlanner, Terminal, Verb};
use anabranch_pipeline::{Diagnostic, Map, Name, Spanned, Sql};
use anabranch_sql::Expression;
use arrow::array::AsArray;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions::string::expr_fn::concat_ws;
use datafusion::logical_expr::{Case, Expr, lit};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::aggregate::aggregate;

const FAILED_RULES: &str = "failed_rules";
const UNIQUE: &str = "unique";

/// Tests the rows, even if the step feeds no sink.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Check {
    /// Conditions that each row must meet: `{name: condition}`. Null fails.
    #[serde(default)]
    rules: Map<Sql>,
    /// A key that no two rows may share. Each row after the first of its key fails the rule
    /// `unique`.
    #[serde(default)]
    unique: Vec<Name>,
    /// Conditions on aggregates of all rows: `{enough: count(*) > 1000}`.
    #[serde(default)]
    totals: Map<Sql>,
    #[serde(default)]
    on_fail: OnFail,
}

/// What a failed rule does.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum OnFail {
    /// Fails the run.
    #[default]
    Fail,
    /// Sends the row to `step.rejected`. A failed total fails the run.
    Reject,
    /// Warns, and passes the row on.
    Warn,
}

impl Verb for Check {
    const NAME: &str = "check";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        if self.rules.is_empty() && self.unique.is_empty() && self.totals.is_empty() {
            return Err(Diagnostic::new("give `rules`, `unique` or `totals`"));
        }
        if let Some((name, _)) = self
            .rules
            .iter()
            .chain(self.totals.iter())
            .find(|(name, _)| name.contains(','))
        {
            return Err(name.error(
                "a rule's name cannot hold a comma, which separates the names in `failed_rules`",
            ));
        }
        if let Some((name, _)) = self
            .rules
            .iter()
            .find(|(name, _)| name.value == UNIQUE && !self.unique.is_empty())
        {
            return Err(name
                .error("`unique` is the rule that a repeated key fails")
                .help("choose another name"));
        }
        let scope = inputs[0].scope();
        let mut rules = self
            .rules
            .iter()
            .map(|(name, sql)| (name.value.clone(), step.predicate(sql, &scope)))
            .collect_vec();
        let keys = step.columns(&self.unique, &inputs[0]);
        let involved = |name: &&str| {
            keys.iter().any(|key| key == name)
                || rules.iter().any(|(_, rule)| rule.columns().contains(name))
        };
        let first = inputs[0].visible_names().take(1);
        let shown = first
            .chain(inputs[0].visible_names().filter(involved))
            .unique()
            .map(str::to_owned)
            .collect();

        let input = if keys.is_empty() {
            step.in_copies(&inputs[0])
        } else {
            if self.on_fail == OnFail::Reject {
                step.depends_on_order(&inputs[0], "which row of a repeated key is kept");
            }
            let (numbered, is_first) = step.with_firsts(&inputs[0], &keys, &[])?;
            rules.push((UNIQUE.to_owned(), is_first));
            numbered
        };
        let verdicts = Verdicts::new(step, &input, rules);
        step.count_input_at(&verdicts.edge);
        self.check_totals(step, &input)?;

        let mut outputs = Outputs::default();
        if self.on_fail == OnFail::Reject {
            let failing = verdicts.failing(step);
            let kept = failing
                .visible_columns()
                .filter(|(name, _)| name != FAILED_RULES);
            let columns = kept
                .chain([(FAILED_RULES.to_owned(), verdicts.failed_rules())])
                .collect();
            outputs
                .named
                .push(("rejected".to_owned(), step.project(&failing, columns)));
        } else {
            verdicts.audit(step, shown, self.on_fail == OnFail::Fail, "a row");
        }
        // A row that fails the run goes no further, so that the error is the check's and not that
        // of a later step.
        outputs.main = Some(match self.on_fail {
            OnFail::Warn => step.pass_through(&verdicts.edge),
            _ => step.filter(&verdicts.edge, verdicts.passes()),
        });
        Ok(outputs)
    }

    fn name_target(self, step: &mut StepPlanner<'_, '_>) -> Result<(), Diagnostic> {
        let fatal = self.totals.iter().filter(|_| self.on_fail != OnFail::Warn);
        if let Some((name, _)) = fatal
            .into_iter()
            .find(|(_, sql)| !holds_for_no_rows(step, sql))
        {
            let unmet = name.error(format!(
                "the source has no files, so the total `{}` fails",
                name.value
            ));
            step.unmet_total.get_or_insert(unmet);
        }
        Ok(())
    }
}

/// Whether a total is true of no rows. The columns are not known, so one that names any is not.
fn holds_for_no_rows(step: &mut StepPlanner<'_, '_>, sql: &Spanned<Sql>) -> bool {
    let no_columns = schema_of([]);
    let evaluate = || {
        let total = step
            .sql
            .expression(
                &sql.0,
                sql.span,
                &Edge::single(no_columns.clone(), 0).scope(),
            )
            .ok()?;
        let of_no_rows = total.expr.transform(|part| {
            Ok(match part {
                Expr::AggregateFunction(call) if call.func.name() == "count" => {
                    Transformed::yes(lit(0_i64))
                }
                other => Transformed::no(other),
            })
        });
        let condition = Expression::new(of_no_rows.ok()?.data, &DataType::Boolean)
            .bind(&no_columns)
            .ok()?;
        let verdict = condition
            .evaluate(&batch_of(&no_columns, Vec::new(), 1).ok()?)
            .ok()?
            .into_array(1)
            .ok()?;
        verdict.as_boolean_opt()?.iter().next()?
    };
    evaluate() == Some(true)
}

impl Check {
    fn check_totals(&self, step: &mut StepPlanner<'_, '_>, input: &Edge) -> Result<(), Diagnostic> {
        let scope = input.scope();
        let mut values = Vec::new();
        let mut rules = Vec::new();
        for (name, sql) in self.totals.iter() {
            let condition = step
                .expression(sql, &scope)
                .into_predicate()
                .map_err(|error| error.at(sql.span))?;
            let column = step.hidden(name);
            // Each aggregate is a column too, so that a message can show its value.
            for call in condition.calls(|part| matches!(part, Expr::AggregateFunction(_))) {
                let label = anabranch_sql::describe(&call);
                if !values.iter().any(|(known, _)| *known == label) {
                    values.push((
                        label,
                        Spanned {
                            value: scope.typed(call)?,
                            span: sql.span,
                        },
                    ));
                }
            }
            values.push((
                column.clone(),
                Spanned {
                    value: condition,
                    span: sql.span,
                },
            ));
            rules.push((
                name.value.clone(),
                Expression::new(Expression::reference(&column), &DataType::Boolean),
            ));
        }
        let shown = values
            .iter()
            .map(|(name, _)| name.clone())
            .filter(|name| !is_hidden(name))
            .collect_vec();
        match self.totals.first() {
            None => return Ok(()),
            Some((_, sql)) if shown.is_empty() => {
                return Err(sql.error("a total needs an aggregate, such as count(*)"));
            }
            Some(_) => {}
        }
        let totals = aggregate(step, input, Vec::new(), values)?;
        Verdicts::new(step, &totals, rules).audit(
            step,
            shown,
            self.on_fail != OnFail::Warn,
            "the totals",
        );
        Ok(())
    }
}

/// Rows with a hidden column for each rule, which is true or false.
struct Verdicts {
    edge: Edge,
    /// Each rule's name and column.
    rules: Vec<(String, String)>,
}

impl Verdicts {
    fn new(step: &mut StepPlanner<'_, '_>, input: &Edge, rules: Vec<(String, Expression)>) -> Self {
        let mut columns = input.all_columns().collect_vec();
        let mut verdicts = Vec::new();
        for (name, rule) in rules {
            let column = step.hidden(&name);
            let label = rule.to_string();
            columns.push((
                column.clone(),
                Expression::new(rule.expr.is_true(), &DataType::Boolean).labelled(&label),
            ));
            verdicts.push((name, column));
        }
        Self {
            edge: step.project(input, columns),
            rules: verdicts,
        }
    }

    fn passes(&self) -> Expression {
        let all = self
            .rules
            .iter()
            .map(|(_, column)| Expression::reference(column))
            .tree_reduce(Expr::and);
        Expression::new(all.unwrap_or(lit(true)), &DataType::Boolean).labelled("every rule holds")
    }

    fn failing(&self, step: &mut StepPlanner<'_, '_>) -> Edge {
        step.filter(
            &self.edge,
            Expression::new(!self.passes().expr, &DataType::Boolean).labelled("a rule fails"),
        )
    }

    fn failed_rules(&self) -> Expression {
        let text = |text: &str| lit(ScalarValue::Utf8View(Some(text.to_owned())));
        let name_if_failed = |(name, column): &(String, String)| {
            Expr::Case(Case::new(
                None,
                vec![(
                    Box::new(!Expression::reference(column)),
                    Box::new(text(name)),
                )],
                None,
            ))
        };
        let names = self
            .rules
            .iter()
            .map(name_if_failed)
            .chain(self.rules.is_empty().then(|| text("")));
        Expression::new(concat_ws(text(","), names.collect()), &TEXT)
            .labelled("the names of the rules that fail")
    }

    fn audit(
        &self,
        step: &mut StepPlanner<'_, '_>,
        shown: Vec<String>,
        is_fatal: bool,
        subject: &'static str,
    ) {
        let failing = self.failing(step);
        let failed = step.hidden(FAILED_RULES);
        let failing = step.extend(&failing, vec![(failed.clone(), self.failed_rules())]);
        let failing = step.single(&failing, "failures are reported in order");
        step.terminal(
            Arc::new(Audit {
                failed,
                shown,
                is_fatal,
                subject,
            }),
            &failing,
            Terminal::Observer,
        );
    }
}
