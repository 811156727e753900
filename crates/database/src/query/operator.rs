//! Runs a query for a few rows at a time, and joins each row with its result.

use std::sync::Arc;

use anabranch_core::batches::take;
use anabranch_core::columns::{assemble, column, columns, describe_row};
use anabranch_core::wording::counted;
use anabranch_core::{Error, Result};
use anabranch_engine::operators::{ColumnOrigin, StreamOperator, only};
use anabranch_engine::plan::Demand;
use anabranch_engine::runtime::{Input, Output, Task};
use anabranch_pipeline::{Diagnostic, DiagnosticKind};
use arrow::array::{Int64Array, RecordBatch, StringViewArray, UInt32Array};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use async_trait::async_trait;
use futures::TryStreamExt;
use itertools::Itertools;

use super::answers::{Answers, NO_ROW, Place};
use super::{Missing, Pick};
use crate::batches::Batches;
use crate::column::Column;
use crate::connection::{Connection, atomically, prefixed};
use crate::login::Login;
use crate::select::Query;

/// How many rows go to the database together at first. Then their number follows the size of the
/// results.
const FIRST_ROWS: usize = 16;
const MOST_ROWS: usize = 4096;
/// The results of rows that go together are held in memory, and should have about so many rows.
const RESULT_ROWS: usize = 64 << 10;

pub(super) struct RunQuery {
    pub login: Arc<dyn Login>,
    pub query: Arc<Query>,
    /// The input's columns that the query binds.
    pub bound: Vec<String>,
    /// The result's columns.
    pub columns: Vec<Column>,
    /// The hidden column that numbers the rows of each result.
    pub position: String,
    /// If rows can be rejected, the hidden column that says why.
    pub reason: Option<String>,
    pub pick: Pick,
    pub missing: Missing,
    pub caches: bool,
    pub access: Access,
}

/// What the queries may do to the database.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    /// They also draw from a sequence, which a read-only transaction would refuse.
    DrawNumbers,
    Write,
    /// They are not sent, and each gives a row of nulls.
    None,
}

/// A row of the output.
struct Pair {
    row: u32,
    position: i64,
    result: Place,
    failure: Option<String>,
}

#[async_trait]
impl StreamOperator for RunQuery {
    fn describe(&self) -> String {
        let rows = if self.caches { "set of values" } else { "row" };
        format!("query {} for each {rows}", self.login.address())
    }

    fn demand(&self, wanted: &Demand, _: usize, _: &Schema) -> Demand {
        wanted.and(&self.bound)
    }

    fn origin(&self, name: &str) -> ColumnOrigin {
        match self.columns.iter().any(|column| column.name == name) {
            true => ColumnOrigin::Computed(Some("query".to_owned()), self.bound.clone()),
            false => ColumnOrigin::Passed,
        }
    }

    fn holds_rows(&self) -> bool {
        self.caches
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let mut batches = only(inputs)?.batches();
        let Some(first) = batches.try_next().await? else {
            return Ok(());
        };
        let mut connection = self.login.connect(task.run.stop.clone())?;
        self.begin(&mut *connection)?;
        let schema = output.schema().clone();
        let mut answers = Answers::new(&self.columns)?;
        let mut at_once = FIRST_ROWS;
        let mut next = Some(first);
        while let Some(mut batch) = next {
            while batch.num_rows() > 0 {
                let rows = batch.slice(0, at_once.min(batch.num_rows()));
                batch = batch.slice(rows.num_rows(), batch.num_rows() - rows.num_rows());
                if !self.caches || answers.bytes > task.run.working_memory {
                    answers = Answers::new(&self.columns)?;
                }
                let keys = self.keys(&rows)?;
                self.answer(&mut *connection, &rows, &keys, &mut answers)?;
                let pairs = self.pairs(&rows, &keys, &answers)?;
                at_once = (rows.num_rows() * RESULT_ROWS / pairs.len().max(1))
                    .clamp(1, MOST_ROWS.min(2 * at_once));
                for pairs in pairs.chunks(task.run.settings.batch_rows) {
                    output
                        .push(self.joined(&rows, pairs, &answers, &schema)?)
                        .await?;
                }
            }
            next = batches.try_next().await?;
        }
        Ok(())
    }
}

impl RunQuery {
    fn begin(&self, connection: &mut dyn Connection) -> Result<()> {
        match self.access {
            Access::Read => connection.begin_reading(None).map(drop),
            Access::DrawNumbers => connection.begin(),
            Access::Write | Access::None => Ok(()),
        }
    }

    /// Gives each of these `rows` an answer. If some may be rejected and the query fails, each half is
    /// asked on its own.
    fn answer(
        &self,
        connection: &mut dyn Connection,
        rows: &RecordBatch,
        keys: &[Vec<u8>],
        answers: &mut Answers,
    ) -> Result<()> {
        let asked = match self.access {
            Access::Read | Access::DrawNumbers => self.ask(connection, rows, keys, answers),
            Access::Write => atomically(connection, |it| self.ask(it, rows, keys, answers)),
            Access::None => Ok(()),
        };
        let refusal = match asked {
            Err(Error::User(refusal))
                if self.reason.is_some() && refusal.kind == DiagnosticKind::BadRow =>
            {
                refusal
            }
            other => return other,
        };
        if self.access != Access::Write {
            // A reader may have no transaction.
            drop(connection.roll_back());
            self.begin(connection)?;
        }
        if let [key] = keys {
            answers.add_failure(key.clone(), refusal.message);
            return Ok(());
        }
        let (first, second) = keys.split_at(keys.len() / 2);
        self.answer(connection, &rows.slice(0, first.len()), first, answers)?;
        self.answer(
            connection,
            &rows.slice(first.len(), second.len()),
            second,
            answers,
        )
    }

    /// For each row, what is equal where rows can share an answer.
    fn keys(&self, rows: &RecordBatch) -> Result<Vec<Vec<u8>>> {
        if !self.caches {
            return Ok((0..rows.num_rows())
                .map(|row| row.to_le_bytes().to_vec())
                .collect());
        }
        if self.bound.is_empty() {
            return Ok(vec![Vec::new(); rows.num_rows()]);
        }
        let values = columns(rows, &self.bound)?;
        let fields = values
            .iter()
            .map(|it| SortField::new(it.data_type().clone()));
        let encoded = RowConverter::new(fields.collect())?.convert_columns(&values)?;
        Ok(encoded.iter().map(|key| key.as_ref().to_vec()).collect())
    }

    /// Adds the `answers` that are missing for these `rows`.
    fn ask(
        &self,
        connection: &mut dyn Connection,
        rows: &RecordBatch,
        keys: &[Vec<u8>],
        answers: &mut Answers,
    ) -> Result<()> {
        let unknown = keys.iter().zip(0..).filter(|(key, _)| {
            !answers.known.contains_key(*key) && !answers.failures.contains_key(*key)
        });
        let (keys, asked): (Vec<_>, Vec<u32>) = unknown
            .unique_by(|(key, _)| *key)
            .map(|(key, row)| (key.clone(), row))
            .unzip();
        if keys.is_empty() {
            return Ok(());
        }
        let asked = take(rows, &asked.into())?;
        let mut statement = self.query.as_table(connection, Some(&asked))?;
        let values = self
            .columns
            .iter()
            .map(|column| connection.selected(column, &connection.quote(&column.name)))
            .join(", ");
        statement.text = connection.select(&values, &statement.text, &self.columns);

        let mut fetched = Vec::new();
        let mut keep = |batch| {
            fetched.push(batch);
            Ok(())
        };
        let mut results = Batches::new(&self.columns, usize::MAX, &mut keep);
        if let Err(error) = connection.fetch_each(&statement, keys.len(), &mut results) {
            return Err(self.about_row(error, &asked, results.runs.len().min(keys.len() - 1)));
        }
        results.flush()?;
        let counts = std::mem::take(&mut results.runs);
        answers.add(keys, &counts, fetched);
        Ok(())
    }

    fn about_row(&self, error: Error, rows: &RecordBatch, row: usize) -> Error {
        match describe_row(rows, &self.bound, row) {
            Ok(values) if !values.is_empty() => prefixed(error, &format!("for {values}")),
            _ => error,
        }
    }

    fn pairs(&self, rows: &RecordBatch, keys: &[Vec<u8>], answers: &Answers) -> Result<Vec<Pair>> {
        let mut pairs = Vec::new();
        for (key, row) in keys.iter().zip(0..) {
            let answer = answers.known.get(key).cloned().unwrap_or_default();
            let failure = answers.failures.get(key);
            let results = match (&answers.places[answer], self.pick) {
                _ if failure.is_some() => &[NO_ROW],
                ([], _) if self.missing == Missing::Keep || self.access == Access::None => {
                    &[NO_ROW]
                }
                ([first, _, ..], Pick::First) => std::slice::from_ref(first),
                (several @ [_, _, ..], Pick::Only) => {
                    let count = counted(several.len() as u64, "row");
                    let refusal = Diagnostic::new(format!("the query gives {count}"))
                        .help("narrow the query, or choose with ORDER BY and `pick: first`");
                    return Err(self.about_row(refusal.into(), rows, row as usize));
                }
                (all, _) => all,
            };
            let numbered = results.iter().zip(0..);
            pairs.extend(numbered.map(|(&result, position)| Pair {
                row,
                position,
                result,
                failure: failure.cloned(),
            }));
        }
        Ok(pairs)
    }

    fn joined(
        &self,
        rows: &RecordBatch,
        pairs: &[Pair],
        answers: &Answers,
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        let places = pairs.iter().map(|pair| pair.result).collect_vec();
        let indices = UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.row));
        assemble(schema, pairs.len(), |field| {
            let name = field.name();
            match self.columns.iter().position(|column| column.name == *name) {
                Some(column) => answers.values(column, &places),
                None if *name == self.position => Ok(Arc::new(Int64Array::from_iter_values(
                    pairs.iter().map(|pair| pair.position),
                ))),
                None if Some(name) == self.reason.as_ref() => Ok(Arc::new(
                    StringViewArray::from_iter(pairs.iter().map(|pair| pair.failure.as_deref())),
                )),
                None => Ok(arrow::compute::take(column(rows, name)?, &indices, None)?),
            }
        })
    }
}
