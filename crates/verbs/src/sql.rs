use std::ops::RangeInclusive;

use anabranch_core::columns::ORDINAL;
use anabranch_engine::operators::query;
use anabranch_engine::plan::{Edge, Planned, StepPlanner, Verb};
use anabranch_pipeline::{Spanned, Sql};
use anabranch_sql::QueryInput;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNodeRecursion;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

/// A SQL query over the steps in `from`, which it calls by their names.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Query(Spanned<Sql>);

impl Verb for Query {
    const NAME: &str = "sql";
    const INPUTS: RangeInclusive<usize> = 0..=usize::MAX;

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        step.refuse_copies(
            "a query may need all rows at once, and chooses its own parallelism",
            "use `aggregate`, `join` or `derive` in copies",
        )?;
        let names = step
            .step
            .inputs
            .iter()
            .map(|input| [&input.step].into_iter().chain(&input.output).join("."));
        let table = |(name, input): (String, &Edge)| QueryInput {
            name,
            schema: input.visible(),
            estimated_rows: input.estimated_rows,
        };
        let tables = names.zip(inputs).map(table).collect_vec();
        let query = step
            .sql
            .query(&self.0.0, &tables)
            .map_err(|error| error.at(self.0.span))?;
        let scanned = query
            .scans
            .iter()
            .map(|scan| &inputs[scan.input])
            .collect_vec();
        step.lint(&self.0.0, self.0.span);
        if let Some(what) = &query.lacks_order {
            scanned.iter().for_each(|input| {
                step.depends_on_order(input, &format!("`{what}` with no `order by`"))
            });
        }
        let streams = scanned
            .iter()
            .map(|input| step.single(input, "`sql` reads each table as one stream"))
            .collect_vec();

        let rows = Edge::single(
            query.schema.clone(),
            scanned
                .iter()
                .map(|input| input.estimated_rows)
                .max()
                .unwrap_or(1),
        );
        let output = match query.is_sorted {
            true => rows.with_column(ORDINAL, &DataType::UInt64),
            false => step.unordered(&rows),
        };
        let mut is_volatile = false;
        let _ = query.plan.apply_with_subqueries(|node| {
            is_volatile |= node.expressions().iter().any(|expr| expr.is_volatile());
            Ok(TreeNodeRecursion::Continue)
        });
        let output = step.stream(query::Query(query), &streams.iter().collect_vec(), output);
        Ok(step.share_if(is_volatile, output).into())
    }
}
