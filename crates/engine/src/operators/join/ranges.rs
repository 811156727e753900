//! Runs a join that has an inequality between its sides, with one side in a [`SortedTable`].

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::batches::concat;
use anabranch_core::columns::{self, assemble, schema_of};
use arrow::array::{AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use datafusion::common::JoinType;
use datafusion::physical_expr::PhysicalExpr;
use futures::TryStreamExt;
use itertools::Itertools;

use super::Join;
use super::sorted::{Encoded, SortedTable};
use crate::runtime::{Batches, Output, Task};

/// A row of the batch that is being matched, and one of the table.
type Pair = (u32, u32);

pub(super) struct RangeJoin<'a> {
    join: &'a Join,
    /// The side that is in the table.
    held: usize,
    rows: RecordBatch,
    table: SortedTable,
    is_matched: Vec<bool>,
    /// The rest of the condition, and the columns that it reads.
    condition: Option<(Arc<dyn PhysicalExpr>, SchemaRef)>,
    batch_rows: usize,
}

impl<'a> RangeJoin<'a> {
    pub async fn new(
        join: &'a Join,
        task: &Task,
        schemas: &[SchemaRef; 2],
        held: usize,
        rows: Batches,
    ) -> Result<Self> {
        let rows = concat(&schemas[held], &rows.try_collect::<Vec<_>>().await?)?;
        let both = schema_of(
            schemas
                .iter()
                .flat_map(|it| it.fields())
                .map(|field| (**field).clone()),
        );
        let condition = join.condition.as_ref().map(|condition| {
            let read = columns::retain(&both, |name| condition.columns().contains(&name));
            Result::<_>::Ok((condition.bind(&read)?, read))
        });
        Ok(Self {
            join,
            held,
            table: SortedTable::new(join, held, &rows)?,
            is_matched: vec![false; rows.num_rows()],
            condition: condition.transpose()?,
            batch_rows: task.run.settings.batch_rows,
            rows,
        })
    }

    pub async fn run(mut self, mut others: Batches, output: &mut Output) -> Result<()> {
        while let Some(batch) = others.try_next().await? {
            let is_matched = self.push_pairs(&batch, output).await?;
            self.push_singles(1 - self.held, &batch, &is_matched, output)
                .await?;
        }
        self.push_singles(self.held, &self.rows, &self.is_matched, output)
            .await
    }

    fn gives_pairs(&self) -> bool {
        !matches!(self.join.kind, JoinType::LeftSemi | JoinType::LeftAnti)
    }

    /// Gives whether each row of `batch` has a match.
    async fn push_pairs(&mut self, batch: &RecordBatch, output: &mut Output) -> Result<Vec<bool>> {
        let encoded = Encoded::new(self.join, 1 - self.held, batch)?;
        let is_exact = self.condition.is_none();
        let needs_one = is_exact && !self.gives_pairs() && self.held == 1;
        let mut is_matched = vec![false; batch.num_rows()];
        let mut pairs = Vec::new();
        let mut found = Vec::new();
        for row in 0..batch.num_rows() {
            match self.join.is_as_of && is_exact && self.table.tests_one_column() {
                true => self.table.find_nearest(&encoded, row, &mut found),
                false => self.table.find(
                    &encoded,
                    row,
                    if needs_one { 1 } else { usize::MAX },
                    &mut found,
                ),
            }
            pairs.extend(found.drain(..).map(|held| (row as u32, held)));
            if pairs.len() < self.batch_rows && row + 1 < batch.num_rows() {
                continue;
            }
            let matches = self.matches(batch, std::mem::take(&mut pairs))?;
            for &(row, held) in &matches {
                is_matched[row as usize] = true;
                self.is_matched[held as usize] = true;
            }
            for some in matches
                .chunks(self.batch_rows)
                .filter(|_| self.gives_pairs())
            {
                output
                    .push(self.paired(batch, some, output.schema())?)
                    .await?;
            }
        }
        Ok(is_matched)
    }

    /// The `pairs` that meet the rest of the condition, and in an as-of join are their row's nearest.
    fn matches(&self, batch: &RecordBatch, mut pairs: Vec<Pair>) -> Result<Vec<Pair>> {
        if let Some((condition, read)) = &self.condition {
            let mut passing = Vec::new();
            for some in pairs.chunks(self.batch_rows) {
                let passes = condition
                    .evaluate(&self.paired(batch, some, read)?)?
                    .into_array(some.len())?;
                let tested = some.iter().zip(passes.as_boolean());
                passing.extend(
                    tested
                        .filter(|(_, passes)| *passes == Some(true))
                        .map(|(pair, _)| *pair),
                );
            }
            pairs = passing;
        }
        if !self.join.is_as_of {
            return Ok(pairs);
        }
        let of_rows = pairs.chunk_by(|one, other| one.0 == other.0);
        let nearest = of_rows.flat_map(|own| {
            own.iter()
                .copied()
                .max_set_by(|one, other| self.table.nearness(one.1, other.1))
        });
        Ok(nearest.collect())
    }

    fn paired(
        &self,
        batch: &RecordBatch,
        pairs: &[Pair],
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        let rows = UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.0));
        let held = UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.1));
        assemble(schema, pairs.len(), |field| {
            Ok(match batch.column_by_name(field.name()) {
                Some(values) => take(values, &rows, None)?,
                None => take(columns::column(&self.rows, field.name())?, &held, None)?,
            })
        })
    }

    /// Pushes the rows of one `side` that go on without a partner.
    async fn push_singles(
        &self,
        side: usize,
        batch: &RecordBatch,
        is_matched: &[bool],
        output: &mut Output,
    ) -> Result<()> {
        let wanted = match (self.join.kind, side) {
            (JoinType::LeftSemi, 0) => true,
            (JoinType::Full, _)
            | (JoinType::Left | JoinType::LeftAnti, 0)
            | (JoinType::Right, 1) => false,
            _ => return Ok(()),
        };
        let rows = is_matched
            .iter()
            .positions(|it| *it == wanted)
            .collect_vec();
        for some in rows.chunks(self.batch_rows) {
            let rows = UInt32Array::from_iter_values(some.iter().map(|&row| row as u32));
            let singles = assemble(output.schema(), some.len(), |field| {
                Ok(match batch.column_by_name(field.name()) {
                    Some(values) => take(values, &rows, None)?,
                    None => new_null_array(field.data_type(), some.len()),
                })
            });
            output.push(singles?).await?;
        }
        Ok(())
    }
}
