//! `on_error: reject`: stages the rows, and passes each on with the reason for which the database
//! refuses it.

use std::sync::Arc;

use anabranch_commit::Stage;
use anabranch_core::columns::{Conformer, retain, with_column};
use anabranch_core::types::TEXT;
use anabranch_core::{Error, Result};
use anabranch_engine::operators::{StreamOperator, only};
use anabranch_engine::plan::{Demand, Edge, NodeId, Outputs, StepPlanner, Terminal};
use anabranch_engine::runtime::{Input, Output, Task};
use anabranch_sql::Expression;
use arrow::array::StringViewArray;
use arrow::datatypes::{DataType, Schema};
use async_trait::async_trait;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;
use futures::TryStreamExt;
use itertools::Itertools;

use super::convert::Numbered;
use super::send::SendRows;
use crate::target::{Refusals, Sending};

/// The column of a rejected row that says why.
const ERROR: &str = "error";
/// Its name where the input has an [`ERROR`] of its own.
const SECOND_ERROR: &str = "write_error";

/// The rows of a sink that rejects some.
pub(super) struct Tried {
    rows: Edge,
    /// The hidden column that says why the database refuses a row, or is null.
    reason: String,
}

/// Adds the nodes of a sink that rejects rows. It waits for the `earlier` sinks of its database.
/// Returns the node that counts the written rows, and all rows.
pub(super) fn plan(
    step: &mut StepPlanner<'_, '_>,
    rows: &Edge,
    sender: SendRows,
    earlier: &[Edge],
    max_errors: Option<u64>,
) -> (NodeId, Tried) {
    let ends = earlier.iter().map(|sink| {
        step.share(sink);
        step.single(sink, "the rows are tried after those of the sinks above")
    });
    let ends = ends.collect_vec();
    let reason = step.hidden(ERROR);
    let description = sender.describe();
    let operator = TryRows {
        sender,
        reason: reason.clone(),
        max_errors,
    };
    let inputs = std::iter::once(rows).chain(&ends).collect_vec();
    let tried = step.stream(operator, &inputs, rows.with_column(&reason, &TEXT));
    step.share(&tried);

    let tried = Tried {
        rows: tried,
        reason,
    };
    let taken = tried.taken(step);
    let writer = step.terminal(Arc::new(CountWritten(description)), &taken, Terminal::Sink);
    (writer, tried)
}

/// The rows in a plan that does not write the sink's target.
pub(super) fn none(step: &mut StepPlanner<'_, '_>, input: &Edge) -> Tried {
    let name = &step.step.name;
    let warning = name.error(format!(
        "`{}` writes nothing now, so it rejects no row",
        name.value
    ));
    step.warnings.push(warning);
    let reason = step.hidden(ERROR);
    let no_reason = Expression::new(lit(ScalarValue::Utf8View(None)), &TEXT);
    Tried {
        rows: step.extend(input, vec![(reason.clone(), no_reason)]),
        reason,
    }
}

/// The rows that land, and the rejected ones. Each of `originals` is one of their columns, and the
/// column of the `tried` rows that has its values.
pub(super) fn outputs(
    step: &mut StepPlanner<'_, '_>,
    tried: Option<Tried>,
    originals: &[(String, String)],
) -> Outputs {
    let Some(tried) = tried else {
        return Outputs::default();
    };
    let restored = |rows: &Edge| {
        let columns = originals.iter();
        columns
            .map(|(name, copy)| (name.clone(), rows.column(copy)))
            .collect_vec()
    };
    let is_refused = Expression::reference(&tried.reason).is_not_null();
    let is_refused = Expression::new(is_refused, &DataType::Boolean);
    let refused = step.filter(
        &tried.rows,
        is_refused.labelled("the database refuses the row"),
    );
    let has_error = originals.iter().any(|(name, _)| name == ERROR);
    let error = if has_error { SECOND_ERROR } else { ERROR };
    let mut columns = restored(&refused);
    columns.retain(|(name, _)| name != error);
    columns.push((error.to_owned(), refused.column(&tried.reason)));
    let rejected = step.project(&refused, columns);
    let taken = tried.taken(step);
    Outputs {
        main: Some(step.project(&taken, restored(&taken))),
        named: vec![("rejected".to_owned(), rejected)],
    }
}

impl Tried {
    fn taken(&self, step: &mut StepPlanner<'_, '_>) -> Edge {
        let is_taken = Expression::reference(&self.reason).is_null();
        let is_taken = Expression::new(is_taken, &DataType::Boolean);
        step.filter(&self.rows, is_taken.labelled("the database takes the row"))
    }
}

/// Its first input has the rows. The others have none, and end when an earlier sink has staged its own.
struct TryRows {
    sender: SendRows,
    /// The column for the reason.
    reason: String,
    max_errors: Option<u64>,
}

#[async_trait]
impl StreamOperator for TryRows {
    fn describe(&self) -> String {
        format!("find the rows that {} refuses", self.sender.name)
    }

    fn demand(&self, wanted: &Demand, position: usize, input: &Schema) -> Demand {
        match position {
            0 => self.sender.demand(wanted, 0, input).and(&wanted.columns),
            _ => Demand::default(),
        }
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let SendRows {
            name,
            database,
            converter,
            moment,
        } = &self.sender;
        if task.has_landed(converter.load.number, name) {
            return Ok(());
        }
        let mut inputs = inputs.into_iter().map(Input::batches);
        let mut batches = inputs
            .next()
            .ok_or_else(|| Error::Bug("a sink has no input".to_owned()))?;
        let mut sending = Sending::open(
            &*database.login,
            &converter.load,
            task.attempt(),
            &task.run.stop,
        )?;
        moment
            .iter()
            .try_for_each(|moment| sending.send_moment(moment))?;

        let schema = output.schema().clone();
        let mut passed_on = Conformer::new(retain(&schema, |name| name != self.reason));
        let mut refusals = Refusals::new(self.max_errors);
        let mut held = Vec::new();
        let mut count = 0;
        while let Some(batch) = batches.try_next().await? {
            let first = count;
            count += batch.num_rows() as u64;
            let numbered = Numbered {
                converter,
                batch: &batch,
                first,
            };
            sending.stage_what_fits(first..count, &numbered, &mut refusals)?;
            held.push((
                first..count,
                task.run.store.hold(passed_on.conform(&batch)?)?,
            ));
        }
        for mut end in inputs {
            while end.try_next().await?.is_some() {}
        }
        let loads = database.loads();
        let staging = task.run.staging.get();
        let is_due = |number: usize| staging.is_some_and(|it| it.stages[number] != Stage::Landed);
        let loads = loads
            .iter()
            .map(Arc::as_ref)
            .filter(|load| is_due(load.number));
        sending.try_out(&loads.collect_vec(), count, &mut refusals)?;
        drop(sending);

        for (numbers, rows) in held {
            let reasons = numbers.map(|number| refusals.reasons.get(&number));
            let reasons = Arc::new(reasons.collect::<StringViewArray>());
            output
                .push(with_column(
                    &rows.into_batch()?,
                    &schema,
                    &self.reason,
                    reasons,
                )?)
                .await?;
        }
        Ok(())
    }
}

struct CountWritten(String);

#[async_trait]
impl StreamOperator for CountWritten {
    fn describe(&self) -> String {
        self.0.clone()
    }

    fn demand(&self, _: &Demand, _: usize, _: &Schema) -> Demand {
        Demand::default()
    }

    async fn run(&self, _: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let mut batches = only(inputs)?.batches();
        while let Some(batch) = batches.try_next().await? {
            output.count_written(batch.num_rows());
        }
        Ok(())
    }
}
