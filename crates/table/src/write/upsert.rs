//! Merges changes into a table. Only the segments that hold one of their keys are written anew.
//!
//! ```text
//!  changes ─ unique ─┬─ FindKeys ─┐
//!                    ├────────────┴─ semi join ─ ReadMatched ─┐
//!                    └────────────────────────────────────────┴─ full join ─ merge ─▶
//! ```

use std::collections::BTreeSet;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::{self, column, schema_of};
use anabranch_core::condition::{Condition, Test};
use anabranch_core::names::is_hidden;
use anabranch_core::wording::listed;
use anabranch_engine::operators::keys::is_sortable;
use anabranch_engine::operators::{StreamOperator, only};
use anabranch_engine::plan::join::{JoinKind, Side, join};
use anabranch_engine::plan::{Demand, Distribution, Edge, StepPlanner, numbered};
use anabranch_engine::runtime::{Input, Output, Task};
use anabranch_pipeline::Diagnostic;
use anabranch_sql::Expression;
use anabranch_verbs::tabular::{repeated_key, with_whole_keys};
use arrow::array::AsArray;
use arrow::datatypes::{DataType, Schema, SchemaRef, UInt32Type};
use async_trait::async_trait;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{Accumulator, Case, Expr, Operator};
use futures::{TryStreamExt, stream};
use itertools::Itertools;

use super::design::value_of;
use crate::layout::Spec;
use crate::log::{Receipt, Table, prune};
use crate::scan::{SEGMENT, Scan, segment_field};

/// The hidden column that holds the value of `delete_when`.
pub(super) const DELETES: &str = "\0delete_when";
/// The hidden column that is true for a row which is written again only because its segment is.
pub(super) const IS_UNCHANGED: &str = "\0unchanged";
const IS_FIRST: &str = "\0first";

/// What a column of the changes is called beside the table's.
fn changed(column: &str) -> String {
    format!("\0new\0{column}")
}

/// The rows that are to stand for those of the matched segments. `changes` has some of the table's
/// columns.
pub(super) fn merge(
    step: &mut StepPlanner<'_, '_>,
    changes: &Edge,
    keys: &[String],
    table: Option<&Arc<Table>>,
    spec: &Spec,
) -> Result<Edge, Diagnostic> {
    let changes = with_unique(step, changes, keys)?;
    let merged = match table.filter(|table| !table.segments.is_empty()) {
        Some(table) => merge_with(step, &changes, keys, table, spec)?,
        None => changes,
    };
    if merged.schema.column_with_name(DELETES).is_none() {
        return Ok(merged);
    }
    let stays = Expression::new(
        Expression::reference(DELETES).is_not_true(),
        &DataType::Boolean,
    );
    Ok(step.filter(&merged, stays.labelled("the row is not deleted")))
}

/// The same rows, unless a key is null or repeated.
fn with_unique(
    step: &mut StepPlanner<'_, '_>,
    changes: &Edge,
    keys: &[String],
) -> Result<Edge, Diagnostic> {
    if let Some(key) = keys.iter().find(|key| !is_sortable(&changes.type_of(key))) {
        return Err(Diagnostic::new(format!(
            "`{key}` is {}, which cannot be a key",
            columns::type_name(&changes.type_of(key))
        ))
        .of_wrong_type());
    }
    let rows = with_whole_keys(step, changes, keys);
    let rows = step.grouped(&rows, keys);
    // No two rows may tie, so nothing need break ties.
    let rows = step.clustered(
        &Edge {
            has_ties: false,
            ..rows
        },
        keys,
        &[],
    );
    let rows = step.mark_first(&rows, keys, IS_FIRST);
    let rows = step.require(&rows, Expression::reference(IS_FIRST), repeated_key(), keys);
    Ok(step.unordered(&rows))
}

fn merge_with(
    step: &mut StepPlanner<'_, '_>,
    changes: &Edge,
    keys: &[String],
    table: &Arc<Table>,
    spec: &Spec,
) -> Result<Edge, Diagnostic> {
    let renamed = changes.all_columns().map(|(name, value)| {
        (
            if is_hidden(&name) {
                name
            } else {
                changed(&name)
            },
            value,
        )
    });
    let changes = step.project(changes, renamed.collect());
    let new = Side {
        name: "the input".to_owned(),
        edge: changes.clone(),
        keys: keys.iter().map(|key| changed(key)).collect(),
    };
    let old = |edge| Side {
        name: "the table".to_owned(),
        edge,
        keys: keys.to_vec(),
    };

    let key_fields = keys
        .iter()
        .filter_map(|key| spec.schema.field_with_name(key).ok().cloned());
    let finder = FindKeys {
        table: table.clone(),
        keys: keys.to_vec(),
        lanes: lanes(step, table),
    };
    let candidates = read(
        step,
        finder,
        &changes,
        schema_of(key_fields.chain([segment_field()])),
        table,
    );
    let matches = join(step, [old(candidates), new.clone()], JoinKind::Semi.into())?;
    let reader = ReadMatched {
        table: table.clone(),
        target: spec.target,
        lanes: lanes(step, table),
    };
    let matched = read(step, reader, &matches, spec.schema.clone(), table);
    let both = join(step, [old(matched), new], JoinKind::Full.into())?;

    let is_unchanged = Expression::reference(&changed(&keys[0])).is_null();
    let values = spec.schema.fields().iter().map(|field| {
        let name = field.name();
        let old = value_of(&both, field);
        if both.schema.column_with_name(&changed(name)).is_none() {
            return (name.clone(), old);
        }
        let new = Box::new(Expression::reference(&changed(name)));
        let either = Expr::Case(Case::new(
            None,
            vec![(Box::new(is_unchanged.clone()), Box::new(old.expr))],
            Some(new),
        ));
        (
            name.clone(),
            Expression::new(either, field.data_type())
                .labelled("the input's value, or else the table's"),
        )
    });
    let flag = (
        IS_UNCHANGED.to_owned(),
        Expression::new(is_unchanged.clone(), &DataType::Boolean),
    );
    let values = values.chain([flag]).collect();
    Ok(step.extend(&both, values))
}

fn lanes(step: &StepPlanner<'_, '_>, table: &Table) -> usize {
    step.blueprint.settings.copies().min(table.segments.len())
}

/// Adds a `reader` of the table, each of whose copies sees all of `input` and then reads a share of
/// the segments.
fn read(
    step: &mut StepPlanner<'_, '_>,
    reader: impl StreamOperator + 'static,
    input: &Edge,
    schema: SchemaRef,
    table: &Table,
) -> Edge {
    let copies = numbered(lanes(step, table));
    let input = step.mirrored(
        input,
        copies.clone(),
        "each copy reads some segments, and must know what to look for",
    );
    let rows = Edge {
        partitions: copies,
        distribution: Distribution::Random,
        ..Edge::single(schema, table.rows())
    };
    step.stream(reader, &[&input], step.unordered(&rows))
}

async fn scan(
    task: &Task,
    table: &Arc<Table>,
    segments: Vec<usize>,
    condition: Condition,
    output: &mut Output,
) -> Result<()> {
    let columns = output.schema().clone();
    let batch_rows = task.run.settings.batch_rows;
    let scan = Scan {
        table: table.clone(),
        columns,
        condition: Arc::new(condition),
        batch_rows,
    };
    output.push_all(stream::iter(scan.read(segments))).await
}

/// Gives the table's keys, each with its segment, but for those beyond the least and the greatest
/// key of its input.
struct FindKeys {
    table: Arc<Table>,
    keys: Vec<String>,
    lanes: usize,
}

#[async_trait]
impl StreamOperator for FindKeys {
    fn describe(&self) -> String {
        format!(
            "read {} from the segments of {} that may match",
            listed(&self.keys),
            self.table.location.name
        )
    }

    fn demand(&self, _: &Demand, _: usize, _: &Schema) -> Demand {
        Demand::of(self.keys.iter().map(|key| changed(key)))
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let input = only(inputs)?;
        let mut ends = Vec::<(_, _, Box<dyn Accumulator>)>::new();
        for key in &self.keys {
            let data_type = input.schema().field_with_name(&changed(key))?.data_type();
            if !data_type.is_floating() && !data_type.is_nested() {
                ends.push((
                    key,
                    Operator::GtEq,
                    Box::new(MinAccumulator::try_new(data_type)?),
                ));
                ends.push((
                    key,
                    Operator::LtEq,
                    Box::new(MaxAccumulator::try_new(data_type)?),
                ));
            }
        }
        let mut batches = input.batches();
        let mut has_rows = false;
        while let Some(batch) = batches.try_next().await? {
            has_rows = true;
            for (key, _, end) in &mut ends {
                end.update_batch(std::slice::from_ref(column(&batch, &changed(key))?))?;
            }
        }
        let within = ends.into_iter().map(|(key, op, mut end)| {
            Ok(Condition::Column(
                key.clone(),
                Test::Compare(None, op, end.evaluate()?),
            ))
        });
        let within = Condition::all(within.collect::<Result<Vec<_>>>()?);
        let segments = if has_rows {
            prune::segments(&self.table, &within)?
        } else {
            Vec::new()
        };
        scan(
            task,
            &self.table,
            segments
                .into_iter()
                .skip(task.copy)
                .step_by(self.lanes)
                .collect(),
            within,
            output,
        )
        .await
    }
}

/// Gives all rows of the segments that its input lists, and has the commit remove those.
struct ReadMatched {
    table: Arc<Table>,
    target: usize,
    lanes: usize,
}

#[async_trait]
impl StreamOperator for ReadMatched {
    fn describe(&self) -> String {
        format!(
            "read the segments of {} that match",
            self.table.location.name
        )
    }

    fn demand(&self, _: &Demand, _: usize, _: &Schema) -> Demand {
        Demand::of([SEGMENT])
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let Some(staged) = task.staged(self.target) else {
            return Ok(());
        };
        let mut batches = only(inputs)?.batches();
        let mut matched = BTreeSet::new();
        while let Some(batch) = batches.try_next().await? {
            let segments = column(&batch, SEGMENT)?
                .as_primitive::<UInt32Type>()
                .values();
            matched.extend(segments.iter().dedup().map(|segment| *segment as usize));
        }
        let segments = matched
            .into_iter()
            .skip(task.copy)
            .step_by(self.lanes)
            .collect_vec();
        let rewritten = segments
            .iter()
            .map(|segment| self.table.segments[*segment].add.path.clone())
            .collect();
        Receipt {
            rewritten,
            ..Receipt::default()
        }
        .leave(staged)?;
        scan(task, &self.table, segments, Condition::ALWAYS, output).await
    }
}
