//! Operators that a program adds through the Rust API.

use anabranch_core::columns::{self, Conformer, schema_of};
use anabranch_core::names::is_hidden;
use anabranch_core::types::field;
use anabranch_core::{BoxError, Error, Result};
use anabranch_pipeline::{Diagnostic, Spanned, Term};
use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use futures::TryStreamExt;
use itertools::Itertools;

use crate::operators::{StreamOperator, only};
use crate::plan::{Demand, Edge, Planned, SortKey, StepPlanner};
use crate::runtime::{Input, Output, Task};

/// A verb of a program's own. It says how it needs its input, and the planner sees to that.
///
/// It gets text as `Utf8View`. Its output's order is open, like an aggregate's.
pub trait Operator: Send + Sync + 'static {
    /// How the input must be placed and sorted.
    fn needs(&self) -> Needs;

    /// The columns of the output. An error here makes the pipeline invalid.
    fn schema(&self, input: &Schema) -> Result<Schema, BoxError>;

    /// Starts the copy that gets the partition of this name.
    fn start(&self, partition: &str) -> Result<Box<dyn OperatorCopy>, BoxError>;
}

/// One running copy of an [`Operator`].
pub trait OperatorCopy: Send {
    /// Takes the next rows, and gives any that are ready. A batch can end anywhere, also within a
    /// key.
    fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>, BoxError>;

    /// Gives the rows that are left, once the input has ended.
    fn finish(&mut self) -> Result<Vec<RecordBatch>, BoxError> {
        Ok(Vec::new())
    }
}

/// What an [`Operator`] needs of its input. By default, any copy may get any row.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    together: Option<Vec<String>>,
    order: Vec<String>,
}

impl Needs {
    /// Rows that agree on these columns go to the same copy. With no columns, all rows do.
    #[must_use]
    pub fn hashed_by(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            together: Some(columns.into_iter().map(Into::into).collect()),
            ..self
        }
    }

    /// Each copy gets its rows in this order. A key is written as in `sort`, such as `"at desc"`.
    #[must_use]
    pub fn sorted_by(self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            order: keys.into_iter().map(Into::into).collect(),
            ..self
        }
    }
}

pub(crate) fn plan(
    operator: impl Operator,
    step: &mut StepPlanner<'_, '_>,
    inputs: &[Edge],
) -> Planned {
    let Needs { together, order } = operator.needs();
    let verb = step.step.verb.clone();
    let visible = inputs[0].visible();
    let schema = operator
        .schema(&visible)
        .map_err(|error| Diagnostic::new(error.to_string()))?;
    if let Some(name) = columns::names(&schema)
        .duplicates()
        .chain(columns::names(&schema).filter(|name| is_hidden(name)))
        .next()
    {
        return Err(Diagnostic::new(format!(
            "the operator's column `{name}` is repeated, or starts with a NUL"
        )));
    }
    let input = step.once(&inputs[0]);
    let input = match together {
        Some(columns) => {
            if columns.is_empty() {
                step.refuse_copies("the operator needs all rows in one copy", "remove `copies`")?;
            }
            let columns = columns
                .into_iter()
                .map(|value| {
                    input.resolve(&Spanned {
                        value,
                        span: verb.span,
                    })
                })
                .collect::<Result<Vec<_>, _>>()?;
            step.grouped(&input, &columns)
        }
        None => step.in_copies(&input),
    };
    let terms = order
        .into_iter()
        .map(|text| Spanned {
            value: Term { text, is_sql: true },
            span: verb.span,
        })
        .collect_vec();
    let (input, keys): (_, Vec<SortKey>) = step.sort_keys(&terms, &input);
    let sorted = step.sorted(&input, &keys);
    if sorted.node != input.node {
        step.give_reason(
            &sorted,
            &format!(
                "`{}` needs its rows sorted by {}",
                verb.value,
                keys.iter().join(", ")
            ),
        );
    }
    // Nothing says that a column of the output holds what the input's column of that name did.
    let schema = schema_of(
        schema
            .fields()
            .iter()
            .map(|column| field(column.name(), column.data_type())),
    );
    let output = step.unordered(&sorted.reshaped(schema, |_| None));
    let output = step.stream(
        Plugin {
            verb: verb.value,
            operator,
            visible,
        },
        &[&sorted],
        output,
    );
    step.share(&output);
    Ok(output.into())
}

struct Plugin<T> {
    verb: String,
    operator: T,
    visible: SchemaRef,
}

#[async_trait]
impl<T: Operator> StreamOperator for Plugin<T> {
    fn describe(&self) -> String {
        self.verb.clone()
    }

    fn demand(&self, _: &Demand, _: usize, input: &Schema) -> Demand {
        Demand::everything(input)
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let failed = |error: BoxError| Error::user(error.to_string());
        let mut copy = self.operator.start(&task.partition).map_err(failed)?;
        let mut conformer = Conformer::new(self.visible.clone());
        let mut batches = only(inputs)?.batches();
        loop {
            let next = batches.try_next().await?;
            let results = match &next {
                Some(batch) => copy.push(conformer.conform(batch)?),
                None => copy.finish(),
            };
            for batch in results.map_err(failed)? {
                if let Some(name) = columns::names(output.schema())
                    .find(|name| batch.column_by_name(name).is_none())
                {
                    return Err(Error::user(format!(
                        "the operator gave rows without the column `{name}`"
                    )));
                }
                output.push(batch).await?;
            }
            if next.is_none() {
                return Ok(());
            }
        }
    }
}
