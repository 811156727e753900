//! Matches the rows of one side with a [`Table`] of the other, and gives them out in their order.

use std::ops::Range;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::batches::true_rows;
use anabranch_core::columns::{self, assemble, schema_of};
use arrow::array::{AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use datafusion::common::JoinType;
use datafusion::physical_expr::PhysicalExpr;
use futures::TryStreamExt;
use itertools::Itertools;

use super::table::{Index, Pairs, Table, Wanted};
use super::{Join, Schemas};
use crate::runtime::{Batches, Output, Task};

/// Stands in a pair where a row goes on without a partner.
const NO_PARTNER: u32 = u32::MAX;

pub(super) struct Probe<'a> {
    join: &'a Join,
    table: &'a Table,
    /// For each of the table's rows, if some of those go on without a partner.
    is_matched: Option<Vec<bool>>,
    /// The rest of the condition, and the columns that it reads.
    condition: Option<(Arc<dyn PhysicalExpr>, SchemaRef)>,
    batch_rows: usize,
}

impl<'a> Probe<'a> {
    pub fn new(join: &'a Join, task: &Task, schemas: &Schemas, table: &'a Table) -> Result<Self> {
        let both = schemas.inputs.iter().flat_map(|schema| schema.fields());
        let both = schema_of(both.map(|field| (**field).clone()));
        let condition = join.condition.as_ref().map(|condition| {
            let read = columns::retain(&both, |name| condition.columns().contains(&name));
            Result::<_>::Ok((condition.bind(&read)?, read))
        });
        let has_singles = join.singles_of(table.side).is_some();
        Ok(Self {
            join,
            table,
            is_matched: has_singles.then(|| vec![false; table.rows.num_rows()]),
            condition: condition.transpose()?,
            batch_rows: task.run.settings.batch_rows,
        })
    }

    pub async fn run(mut self, mut others: Batches, output: &mut Output) -> Result<()> {
        let mut recent = Vec::new();
        while let Some(batch) = others.try_next().await? {
            let search = self.table.search(self.join, &batch, &mut recent)?;
            let mut start = 0;
            while start < batch.num_rows() {
                let rest = start..batch.num_rows();
                let (pairs, end) = search.candidates(rest, self.batch_rows, self.wanted());
                let matches = self.matches(&batch, pairs)?;
                if let Some(is_matched) = &mut self.is_matched {
                    matches
                        .held
                        .iter()
                        .for_each(|&held| is_matched[held as usize] = true);
                }
                let results = self.results(matches, start..end);
                for (rows, held) in self.chunks(&results) {
                    output
                        .push(self.paired(&batch, rows, held, output.schema())?)
                        .await?;
                }
                start = end;
            }
        }
        self.push_held_singles(output).await
    }

    fn gives_pairs(&self) -> bool {
        !matches!(self.join.kind, JoinType::LeftSemi | JoinType::LeftAnti)
    }

    fn wanted(&self) -> Wanted<'_> {
        match &self.is_matched {
            _ if self.condition.is_some() => Wanted::All,
            _ if self.join.is_as_of => Wanted::Nearest,
            _ if self.gives_pairs() => Wanted::All,
            Some(is_matched) => Wanted::Unmatched(is_matched),
            None => Wanted::One,
        }
    }

    fn chunks<'p>(
        &self,
        pairs: &'p Pairs,
    ) -> impl Iterator<Item = (&'p [u32], &'p [u32])> + use<'p> {
        pairs
            .rows
            .chunks(self.batch_rows)
            .zip(pairs.held.chunks(self.batch_rows))
    }

    /// The `pairs` that meet the rest of the condition, and in an as-of join are their row's nearest.
    fn matches(&self, batch: &RecordBatch, mut pairs: Pairs) -> Result<Pairs> {
        if let Some((condition, read)) = &self.condition {
            let mut passing = Pairs::default();
            for (rows, held) in self.chunks(&pairs) {
                let passes = condition.evaluate(&self.paired(batch, rows, held, read)?)?;
                let passes = true_rows(passes.into_array(rows.len())?.as_boolean());
                passes
                    .set_indices()
                    .for_each(|at| passing.push(rows[at], held[at]));
            }
            pairs = passing;
        }
        let (Index::Sorted(table), true) = (&self.table.index, self.join.is_as_of) else {
            return Ok(pairs);
        };
        let mut nearest = Pairs::default();
        for (row, own) in &pairs.iter().chunk_by(|(row, _)| *row) {
            let best = own.max_set_by(|one, other| table.nearness(one.1, other.1));
            best.into_iter()
                .for_each(|(_, held)| nearest.push(row, held));
        }
        Ok(nearest)
    }

    /// What these `rows` of a batch give, which have these `matches`.
    fn results(&self, matches: Pairs, rows: Range<usize>) -> Pairs {
        let Some(singles_have_match) = self.join.singles_of(1 - self.table.side) else {
            return if self.gives_pairs() {
                matches
            } else {
                Pairs::default()
            };
        };
        if self.gives_pairs() && matches.rows.is_sorted_by(|row, next| row < next) {
            let mut held = vec![NO_PARTNER; rows.len()];
            matches
                .iter()
                .for_each(|(row, own)| held[row as usize - rows.start] = own);
            let rows = (rows.start as u32..rows.end as u32).collect();
            return Pairs { rows, held };
        }
        let mut results = Pairs::default();
        let mut matches = matches.iter().peekable();
        for row in rows.start as u32..rows.end as u32 {
            let mut has_match = false;
            while let Some((_, held)) = matches.next_if(|(own, _)| *own == row) {
                has_match = true;
                if self.gives_pairs() {
                    results.push(row, held);
                }
            }
            if has_match == singles_have_match {
                results.push(row, NO_PARTNER);
            }
        }
        results
    }

    fn paired(
        &self,
        batch: &RecordBatch,
        rows: &[u32],
        held: &[u32],
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        // Where each row has one partner, the batch's own columns need no copy.
        let own_rows = (!is_run(rows)).then(|| UInt32Array::from(rows.to_vec()));
        let has_partner = held.contains(&NO_PARTNER).then(|| {
            NullBuffer::new(BooleanBuffer::collect_bool(held.len(), |at| {
                held[at] != NO_PARTNER
            }))
        });
        let held = held
            .iter()
            .map(|&row| if row == NO_PARTNER { 0 } else { row });
        let held = UInt32Array::new(held.collect_vec().into(), has_partner);
        assemble(schema, rows.len(), |field| {
            Ok(match (batch.column_by_name(field.name()), &own_rows) {
                (Some(values), Some(rows)) => take(values, rows, None)?,
                (Some(values), None) => values.slice(rows[0] as usize, rows.len()),
                _ if self.table.rows.num_rows() == 0 => {
                    new_null_array(field.data_type(), rows.len())
                }
                _ => take(
                    columns::column(&self.table.rows, field.name())?,
                    &held,
                    None,
                )?,
            })
        })
    }

    /// Pushes the table's rows that go on without a partner.
    async fn push_held_singles(&self, output: &mut Output) -> Result<()> {
        let wanted = self.join.singles_of(self.table.side);
        let flags = self.is_matched.iter().flatten();
        let rows = flags
            .positions(|is_matched| Some(*is_matched) == wanted)
            .collect_vec();
        for some in rows.chunks(self.batch_rows) {
            let rows = UInt32Array::from_iter_values(some.iter().map(|&row| row as u32));
            let singles = assemble(output.schema(), some.len(), |field| {
                Ok(match self.table.rows.column_by_name(field.name()) {
                    Some(values) => take(values, &rows, None)?,
                    None => new_null_array(field.data_type(), some.len()),
                })
            });
            output.push(singles?).await?;
        }
        Ok(())
    }
}

/// Whether each of `rows` is the one after the row before.
fn is_run(rows: &[u32]) -> bool {
    let pairs = rows.iter().zip(rows.get(1..).unwrap_or_default());
    // Without an early exit, this is vectorised.
    pairs.fold(true, |is_run, (row, next)| is_run & (row + 1 == *next))
}
