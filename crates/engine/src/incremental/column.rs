//! `incremental: {column: c}`.
//!
//! Rows above the cursor's value are new, and those below it are not. Rows that have that very value, or none, may
//! have arrived before the last run or after it. So the cursor holds a hash for each of those that has been read.
//! It does the same for the rows that a source rejects, whose values cannot be trusted.

use std::sync::Arc;

use anabranch_pipeline::{Diagnostic, Name, Period};
use arrow::array::{Array, ArrayRef, DurationMicrosecondArray, Scalar, StringViewArray};
use arrow::compute::kernels::{cmp, numeric};
use arrow::compute::{SortOptions, and_not, filter_record_batch, is_not_null, is_null, nullif, sort_to_indices};
use arrow::datatypes::{DataType, Schema, TimeUnit};
use arrow::util::display::array_value_to_string;
use async_trait::async_trait;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use futures::TryStreamExt;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::known::Known;
use super::{Incremental, Position, misfit};
use crate::columns::{self, TEXT, cast, column, type_name};
use crate::error::{Error, Result};
use crate::formats::scan::FAULT_COLUMNS;
use crate::formats::values::parse_literal;
use crate::operators::{StreamOperator, only};
use crate::plan::{Condition, Demand, Edge, StepPlanner, Test};
use crate::runtime::{Input, Output, Task};

/// How far a column has been read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub column: String,
    /// The greatest that has been read.
    pub value: Option<String>,
    /// Whether the values were compared as text.
    is_text: bool,
    /// The columns that the hashes are made of.
    hashed: Vec<String>,
    /// A hash for each row that has been read with that value, and with none.
    at_value: Vec<u64>,
    at_null: Vec<u64>,
    /// A hash for each row that has been rejected.
    rejected: Vec<u64>,
}

/// Passes on the new rows, and notes where the cursor is to go.
struct SkipLoaded {
    name: String,
    old: Mark,
    /// The old mark's value.
    value: Option<ArrayRef>,
    /// The least value that passes.
    least: Option<ArrayRef>,
    /// Whether rows pass even if they have been read.
    repeats: bool,
    /// Whether the column is text only because its first rows are empty.
    is_blank: bool,
    /// The hidden column with the text of a bad row, if the source passes such rows on.
    raw: Option<String>,
    hashed: Vec<String>,
}

impl Incremental {
    /// The new rows of `input`, which is all of `source`. The `added` columns may differ for one row from run to run.
    pub fn new_rows(
        &self,
        step: &mut StepPlanner<'_, '_>,
        source: &str,
        input: &Edge,
        added: &[&Option<Name>],
    ) -> Result<Edge, Diagnostic> {
        let (name, position) = self.enrol(step, source)?;
        let given = self.column.as_ref().ok_or_else(|| Diagnostic::new("`files: once` needs a `path`"))?;
        let column = input.resolve(given)?;
        let data_type = input.type_of(&column);
        let is_blank = data_type == TEXT && step.is_blank(&column);
        if !matches!(data_type, TEXT | DataType::Date32 | DataType::Timestamp(..)) && !data_type.is_numeric() {
            return Err(given.error(format!("`{column}` is {}, which a cursor cannot follow", type_name(&data_type))));
        }
        if step.has_ambiguous_dates(&column) {
            return Err(given.error(format!("`{column}` is text, and would be followed in the alphabet's order")));
        }
        let old = match position {
            Some(Position::Column(mark)) => mark.clone(),
            Some(Position::Files(_)) => return Err(misfit(&name, "it lists files")),
            None => Mark { column: column.clone(), ..Mark::default() },
        };
        if old.column != column {
            return Err(misfit(&name, &format!("it follows `{}`", old.column)));
        }
        if let Some(lost) = old.hashed.iter().find(|known| input.schema.column_with_name(known).is_none()) {
            return Err(misfit(&name, &format!("it knows rows by `{lost}`, which is gone")));
        }
        let value = old.value.as_deref().map(|text| {
            let typed = cast(&text_array(text), &data_type).ok();
            let typed = typed.filter(|_| is_blank || old.is_text == (data_type == TEXT));
            typed.ok_or_else(|| {
                misfit(&name, &format!("`{column}` is now {}, and was last `{text}`", type_name(&data_type)))
                    .help("give its type under `columns`, or load everything again after `anabranch cursor reset`")
            })
        });
        let value = value.transpose()?;
        let start = self.start.as_ref().map(|start| literal(start, &data_type)).transpose()?;
        let behind = self.lookback.as_ref().filter(|_| !is_blank).map(|far| distance(far, &data_type)).transpose()?;
        let least = match (&value, behind) {
            (Some(value), Some(behind)) => {
                // What `start` has left out stays out.
                let floor = start.filter(|start| !is_below(value, start));
                match (step_back(value, &behind), floor) {
                    (Some(back), Some(floor)) if is_below(&back, &floor) => Some(floor),
                    (back, floor) => back.or(floor),
                }
            }
            _ => value.clone().or(start),
        };

        let is_own = |name: &&str| added.iter().copied().flatten().all(|added| added.value != *name);
        let hashed = input.visible_names().filter(is_own).map(str::to_owned).sorted().collect();
        let [.., (raw, _)] = FAULT_COLUMNS;
        let raw = input.schema.column_with_name(raw).map(|_| raw.to_owned());
        let operator = SkipLoaded { name, old, value, least, repeats: self.lookback.is_some(), is_blank, raw, hashed };
        let input = step.single(input, "a cursor follows one stream");
        let new = step.stream(operator, &[&input], input.clone());
        step.share(&new);
        Ok(step.in_copies(&new))
    }
}

fn text_array(text: &str) -> ArrayRef {
    Arc::new(StringViewArray::from_iter_values([text]))
}

/// Compares two single values of one type.
fn is_below(one: &ArrayRef, other: &ArrayRef) -> bool {
    cmp::lt(one, other).is_ok_and(|is| is.value(0))
}

fn literal(text: &Name, data_type: &DataType) -> Result<ArrayRef, Diagnostic> {
    let parsed = columns::column_type(data_type).map_or(Ok(text_array(text)), |known| parse_literal(Some(text), known));
    let typed = parsed.and_then(|value| Ok(cast(&value, data_type)?));
    typed.map_err(|error| error.at(text.span))
}

/// A `lookback`, as what can be taken from a value of `data_type`.
fn distance(text: &Name, data_type: &DataType) -> Result<ArrayRef, Diagnostic> {
    match data_type {
        &TEXT => Err(text.error("`lookback` needs a column of numbers or times")),
        _ if text.starts_with('-') => Err(text.error("`lookback` cannot be negative")),
        _ if data_type.is_numeric() => literal(text, data_type),
        _ => {
            let period: Period = text.parse().map_err(|error| text.error(error))?;
            Ok(Arc::new(DurationMicrosecondArray::from(vec![i64::from(period.seconds) * 1_000_000])))
        }
    }
}

/// `None` if that is below every value of the type.
fn step_back(value: &ArrayRef, distance: &ArrayRef) -> Option<ArrayRef> {
    let is_time = value.data_type().is_temporal();
    let from =
        if is_time { cast(value, &DataType::Timestamp(TimeUnit::Microsecond, None)).ok()? } else { value.clone() };
    cast(&numeric::sub(&from, distance).ok()?, value.data_type()).ok()
}

#[async_trait]
impl StreamOperator for SkipLoaded {
    fn describe(&self) -> String {
        let least = self.least.as_ref().and_then(|least| array_value_to_string(least, 0).ok());
        format!(
            "keep the new rows by {}{}",
            self.old.column,
            least.map(|at| format!(", from {at}")).unwrap_or_default()
        )
    }

    fn demand(&self, wanted: &Demand, _: usize, _: &Schema) -> Demand {
        wanted.and(&self.hashed).and(&self.old.hashed).and([&self.old.column]).and(&self.raw)
    }

    // Where the cursor goes must not depend on the filters below.
    fn condition(&self, _: &Condition, _: usize, _: &Schema) -> Condition {
        let least = self.least.as_ref().filter(|_| self.raw.is_none());
        let least = least.and_then(|least| ScalarValue::try_from_array(least, 0).ok());
        let tests = least.map(|least| [Test::Compare(None, Operator::GtEq, least), Test::IsNull]);
        let of_column = |test| Condition::Column(self.old.column.clone(), test);
        tests.map_or(Condition::ALWAYS, |tests| Condition::any(tests.map(of_column)))
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let (old, mut batches) = (&self.old, only(inputs)?.batches());
        let (mut greatest, mut at_value, mut at_null) =
            (self.value.clone(), Known::new(&old.at_value), Known::new(&old.at_null));
        // Of a typed file, the text is only that of the bad value.
        let with_raw = |hashed: &[String]| [hashed, self.raw.as_slice()].concat();
        let (mut rejected, old_by, new_by) = (Known::new(&old.rejected), with_raw(&old.hashed), with_raw(&self.hashed));
        while let Some(batch) = batches.try_next().await? {
            let bad = match &self.raw {
                Some(raw) => is_not_null(column(&batch, raw)?)?,
                None => vec![false; batch.num_rows()].into(),
            };
            let values = &nullif(column(&batch, &old.column)?, &bad)?;
            if self.is_blank && values.null_count() < values.len() {
                let untyped = format!("`{}` is empty in the first rows, so its order is not known", old.column);
                return Err(Diagnostic::new(untyped).help("give its type under `columns`").into());
            }
            let equals = |value: &ArrayRef| cmp::eq(values, &Scalar::new(value));
            let is_in_reach: Vec<bool> = match &self.least {
                Some(least) => cmp::lt(values, &Scalar::new(least))?.iter().map(|is| is != Some(true)).collect(),
                None => vec![true; batch.num_rows()],
            };
            let (mut is_new, nulls) = (is_in_reach.clone(), and_not(&is_null(values)?, &bad)?);
            rejected.recognise(&batch, &bad, &old_by, &mut is_new)?;
            rejected.meet(&batch, &bad, &new_by)?;
            at_null.recognise(&batch, &nulls, &old.hashed, &mut is_new)?;
            at_null.meet(&batch, &nulls, &self.hashed)?;
            if let Some(value) = &self.value {
                at_value.recognise(&batch, &equals(value)?, &old.hashed, &mut is_new)?;
            }
            let descending = SortOptions { descending: true, nulls_first: false };
            let top = sort_to_indices(values, Some(descending), Some(1))?.value(0) as usize;
            let candidate = values.slice(top, 1);
            let is_greater = greatest.as_ref().is_none_or(|greatest| is_below(greatest, &candidate));
            if is_in_reach[top] && values.is_valid(top) && is_greater {
                (greatest, at_value.met) = (Some(candidate), Vec::new());
            }
            if let Some(greatest) = &greatest {
                at_value.meet(&batch, &equals(greatest)?, &self.hashed)?;
            }
            let passes =
                (0..batch.num_rows()).map(|row| is_new[row] || self.repeats && is_in_reach[row] && !bad.value(row));
            output.push(filter_record_batch(&batch, &passes.collect_vec().into())?).await?;
        }
        let position = self.position(greatest, [at_value, at_null, rejected])?;
        task.run.figures.positions.lock().insert(self.name.clone(), position);
        Ok(())
    }
}

impl SkipLoaded {
    fn position(&self, greatest: Option<ArrayRef>, [at_value, at_null, rejected]: [Known; 3]) -> Result<Position> {
        let (old, has_moved) = (&self.old, greatest != self.value);
        let (value, is_text) = match greatest.filter(|_| has_moved) {
            Some(value) => (Some(array_value_to_string(&value, 0)?), *value.data_type() == TEXT),
            None => (old.value.clone(), old.is_text),
        };
        if !is_text && matches!(value.as_deref(), Some("NaN" | "inf")) {
            return Err(Error::user(format!("`{}` holds NaN or infinity, which no later value exceeds", old.column)));
        }
        let is_comparable = old.hashed == self.hashed;
        Ok(Position::Column(Mark {
            at_value: at_value.into_hashes(is_comparable && !has_moved, &format!("share the last `{}`", old.column))?,
            at_null: at_null.into_hashes(is_comparable, &format!("have no `{}`", old.column))?,
            rejected: rejected.into_hashes(is_comparable, "have been rejected")?,
            column: old.column.clone(),
            hashed: self.hashed.clone(),
            value,
            is_text,
        }))
    }
}
