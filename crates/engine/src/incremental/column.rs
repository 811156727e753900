//! `incremental: {column: c}`.
//!
//! Rows above the cursor's value are new, and those below it are not. Rows that have that very value, or none, may
//! have arrived before the last run or after it. So the cursor holds a hash for each of those that has been read.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_pipeline::{Diagnostic, Name, Period};
use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, DurationMicrosecondArray, RecordBatch, Scalar, StringViewArray,
};
use arrow::compute::kernels::{cmp, numeric};
use arrow::compute::{SortOptions, filter_record_batch, is_null, sort_to_indices};
use arrow::datatypes::{DataType, Schema, TimeUnit};
use arrow::util::display::array_value_to_string;
use async_trait::async_trait;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use futures::TryStreamExt;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Incremental, Position, misfit};
use crate::columns::{self, TEXT, cast, column, type_name};
use crate::error::{Error, Result};
use crate::exchange::hash_rows;
use crate::formats::text_rows::flattened;
use crate::formats::values::parse_literal;
use crate::operators::{StreamOperator, only};
use crate::plan::{Condition, Demand, Edge, StepPlanner, Test};
use crate::runtime::{Input, Output, Task};

/// The most rows that a cursor can tell apart, at its value and at null each.
const MAX_HASHES: usize = 2_000_000;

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
        let (data_type, is_blank) = (input.type_of(&column), step.is_blank(&column));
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
            typed.ok_or_else(|| misfit(&name, &format!("`{column}` is now {}", type_name(&data_type))))
        });
        let value = value.transpose()?;
        let start = self.start.as_ref().map(|start| literal(start, &data_type)).transpose()?;
        let behind = self.lookback.as_ref().filter(|_| !is_blank).map(|far| distance(far, &data_type)).transpose()?;
        let least = match (&value, behind) {
            (Some(value), Some(behind)) => step_back(value, &behind),
            _ => value.clone().or(start),
        };

        let is_own = |name: &&str| added.iter().copied().flatten().all(|added| added.value != *name);
        let hashed = input.visible_names().filter(is_own).map(str::to_owned).sorted().collect();
        let operator = SkipLoaded { name, old, value, least, repeats: self.lookback.is_some(), hashed };
        let input = step.single(input, "a cursor follows one stream");
        let new = step.stream(operator, &[&input], input.clone());
        step.share(&new);
        Ok(step.spread(&new))
    }
}

fn text_array(text: &str) -> ArrayRef {
    Arc::new(StringViewArray::from_iter_values([text]))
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

/// A hash of each row that `chosen` picks. A number goes by its digits, since another day's file may give it another type.
fn hashes(batch: &RecordBatch, chosen: &BooleanArray, names: &[String]) -> Result<Vec<u64>> {
    if chosen.true_count() == 0 {
        return Ok(Vec::new());
    }
    let stable = |values: ArrayRef| -> Result<ArrayRef> {
        Ok(match values.data_type() {
            &TEXT | DataType::Binary | DataType::FixedSizeBinary(_) | DataType::Timestamp(..) => values,
            DataType::Date32 => cast(&values, &DataType::Timestamp(TimeUnit::Microsecond, None))?,
            other if other.is_numeric() => {
                let digits = cast(&values, &TEXT)?;
                Arc::new(digits.as_string_view().iter().map(|text| text.map(shortest)).collect::<StringViewArray>())
            }
            _ => cast(&flattened(&values)?, &TEXT)?,
        })
    };
    let values = columns::columns(&filter_record_batch(batch, chosen)?, names)?;
    Ok(hash_rows(&values.into_iter().map(stable).collect::<Result<Vec<_>>>()?, 0)?)
}

fn shortest(number: &str) -> &str {
    if number.contains('.') && !number.contains('e') {
        number.trim_end_matches('0').trim_end_matches('.')
    } else {
        number
    }
}

/// The rows of one value: those that earlier runs have read and this one has not met, and those that it has met.
#[derive(Default)]
struct Known {
    unmet: HashMap<u64, usize>,
    met: Vec<u64>,
}

impl Known {
    fn new(hashes: &[u64]) -> Self {
        Self { unmet: hashes.iter().copied().counts(), met: Vec::new() }
    }

    /// Clears `is_new` for each `chosen` row that has been read before.
    fn recognise(
        &mut self,
        batch: &RecordBatch,
        chosen: &BooleanArray,
        by: &[String],
        is_new: &mut [bool],
    ) -> Result<()> {
        if self.unmet.is_empty() {
            return Ok(());
        }
        for (row, hash) in chosen.iter().positions(|is| is == Some(true)).zip(hashes(batch, chosen, by)?) {
            if let Some(left @ 1..) = self.unmet.get_mut(&hash) {
                (*left, is_new[row]) = (*left - 1, false);
            }
        }
        Ok(())
    }

    fn meet(&mut self, batch: &RecordBatch, chosen: &BooleanArray, by: &[String]) -> Result<()> {
        // Too many do no harm if a greater value follows.
        if self.met.len() <= MAX_HASHES {
            self.met.extend(hashes(batch, chosen, by)?);
        }
        Ok(())
    }

    /// Those that were not met may be back another day.
    fn into_hashes(self, keeps_unmet: bool, what: &str) -> Result<Vec<u64>> {
        let unmet = self.unmet.into_iter().filter(|_| keeps_unmet);
        let all =
            unmet.flat_map(|(hash, count)| std::iter::repeat_n(hash, count)).chain(self.met).sorted().collect_vec();
        if all.len() > MAX_HASHES {
            let many = Diagnostic::new(format!("more than {MAX_HASHES} rows {what}, which a cursor cannot tell apart"));
            return Err(many.help("follow a column with finer values, such as an id or a timestamp").into());
        }
        Ok(all)
    }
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
        wanted.and(&self.hashed).and(&self.old.hashed).and([&self.old.column])
    }

    // Where the cursor goes must not depend on the filters below.
    fn condition(&self, _: &Condition, _: usize, _: &Schema) -> Condition {
        let least = self.least.as_ref().and_then(|least| ScalarValue::try_from_array(least, 0).ok());
        let tests = least.map(|least| [Test::Compare(None, Operator::GtEq, least), Test::IsNull]);
        let of_column = |test| Condition::Column(self.old.column.clone(), test);
        tests.map_or(Condition::ALWAYS, |tests| Condition::any(tests.map(of_column)))
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let (old, mut batches) = (&self.old, only(inputs)?.batches());
        let (mut greatest, mut at_value, mut at_null) =
            (self.value.clone(), Known::new(&old.at_value), Known::new(&old.at_null));
        while let Some(batch) = batches.try_next().await? {
            let values = column(&batch, &old.column)?;
            let equals = |value: &ArrayRef| cmp::eq(values, &Scalar::new(value));
            let is_in_reach: Vec<bool> = match &self.least {
                Some(least) => cmp::lt(values, &Scalar::new(least))?.iter().map(|is| is != Some(true)).collect(),
                None => vec![true; batch.num_rows()],
            };
            let (mut is_new, nulls) = (is_in_reach.clone(), is_null(values)?);
            at_null.recognise(&batch, &nulls, &old.hashed, &mut is_new)?;
            at_null.meet(&batch, &nulls, &self.hashed)?;
            if let Some(value) = &self.value {
                at_value.recognise(&batch, &equals(value)?, &old.hashed, &mut is_new)?;
            }
            let descending = SortOptions { descending: true, nulls_first: false };
            let top = sort_to_indices(values, Some(descending), Some(1))?.value(0) as usize;
            let candidate = values.slice(top, 1);
            let is_greater = greatest.as_ref().map(|greatest| cmp::gt(&candidate, greatest)).transpose()?;
            if is_in_reach[top] && values.is_valid(top) && is_greater.is_none_or(|is| is.value(0)) {
                (greatest, at_value.met) = (Some(candidate), Vec::new());
            }
            if let Some(greatest) = &greatest {
                at_value.meet(&batch, &equals(greatest)?, &self.hashed)?;
            }
            let passes = if self.repeats { is_in_reach } else { is_new };
            output.push(filter_record_batch(&batch, &passes.into())?).await?;
        }
        task.run.figures.positions.lock().insert(self.name.clone(), self.position(greatest, at_value, at_null)?);
        Ok(())
    }
}

impl SkipLoaded {
    fn position(&self, greatest: Option<ArrayRef>, at_value: Known, at_null: Known) -> Result<Position> {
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
            column: old.column.clone(),
            hashed: self.hashed.clone(),
            value,
            is_text,
        }))
    }
}
