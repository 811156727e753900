//! The aggregates whose results depend on the order of their rows.
//!
//! Each keeps its values with their sort keys, and sorts them only at the end. So the rows can come
//! in any order, each call can have an order of its own, and a state can wait on disk.

use std::sync::Arc;

use anabranch_core::batches::{concat, take, true_rows};
use anabranch_core::columns::{self, batch_of, schema_of};
use anabranch_core::memory::{bytes_kept_by, compact};
use anabranch_core::texts::TextBuilder;
use anabranch_core::types::{TEXT, field};
use anabranch_core::{Error, Result};
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, RecordBatch};
use arrow::array::{StructArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, filter_record_batch};
use arrow::datatypes::{DataType, Fields, SchemaRef, UInt32Type};
use datafusion::common::{Result as LibraryResult, ScalarValue};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use itertools::Itertools;

use crate::operators::bridge::label;
use crate::operators::groups::Members;
use crate::operators::keys::KeyEncoder;
use crate::plan::SortKey;

/// The columns of the rows that are kept. The sort keys follow.
const GROUP: usize = 0;
const VALUE: usize = 1;
/// A call that needs one row of each group drops the others when it has so many more than groups.
const SURPLUS_ROWS: usize = 1 << 14;

pub(super) struct OrderedCall {
    outcome: Outcome,
    skips_nulls: bool,
    schema: SchemaRef,
    /// By group, and then by the call's order.
    encoder: KeyEncoder,
}

enum Outcome {
    List,
    /// With this between two texts.
    Joined(String),
    /// From 1, or from -1 for the last.
    Nth(i64),
}

struct Kept {
    call: Arc<OrderedCall>,
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
    groups: usize,
}

impl OrderedCall {
    /// `types` are those of the value, and of each key of the order.
    pub fn new(call: &AggregateFunction, types: Vec<DataType>) -> Result<Self> {
        let constant = call.params.args.get(1).and_then(|it| it.as_literal());
        let outcome = match (call.func.name(), constant) {
            ("array_agg", _) => Outcome::List,
            ("first_value", _) => Outcome::Nth(1),
            ("last_value", _) => Outcome::Nth(-1),
            ("string_agg", Some(text)) => {
                Outcome::Joined(text.try_as_str().flatten().unwrap_or_default().to_owned())
            }
            ("string_agg", None) => return Err(Error::user("a separator must be a constant")),
            (_, Some(ScalarValue::Int64(Some(place)))) if *place != 0 => Outcome::Nth(*place),
            _ => {
                return Err(Error::user(
                    "the `n` of nth_value must be a constant integer, and not 0",
                ));
            }
        };
        let types = [DataType::UInt32].into_iter().chain(types).enumerate();
        let schema = schema_of(types.map(|(at, data_type)| field(at.to_string(), &data_type)));
        let own = call.params.order_by.iter().zip(VALUE + 1..);
        let own = own.map(|(key, at)| SortKey {
            column: at.to_string(),
            options: SortOptions::new(!key.asc, key.nulls_first),
        });
        let keys = [SortKey::ascending(GROUP.to_string())]
            .into_iter()
            .chain(own);
        Ok(Self {
            skips_nulls: matches!(outcome, Outcome::Joined(_))
                || call.params.null_treatment == Some(NullTreatment::IgnoreNulls),
            outcome,
            encoder: KeyEncoder::new(&schema, &keys.collect_vec())?,
            schema,
        })
    }

    /// A list of a group's values, each with its keys.
    pub fn state(&self) -> DataType {
        DataType::new_list(DataType::Struct(self.entry()), true)
    }

    pub fn accumulator(self: Arc<Self>) -> Box<dyn GroupsAccumulator> {
        Box::new(Kept {
            call: self,
            batches: Vec::new(),
            rows: 0,
            bytes: 0,
            groups: 0,
        })
    }

    fn entry(&self) -> Fields {
        self.schema.fields()[VALUE..].into()
    }

    /// The rows that count, with their groups.
    fn counted(
        &self,
        values: &[ArrayRef],
        groups: UInt32Array,
        filter: Option<&BooleanArray>,
    ) -> Result<RecordBatch> {
        let rows = groups.len();
        let columns = [&[Arc::new(groups) as ArrayRef], values].concat();
        let batch = label(&columns, &self.schema, rows)?;
        let passing = filter.map(|filter| NullBuffer::new(true_rows(filter)));
        let present = values[0].logical_nulls().filter(|_| self.skips_nulls);
        Ok(
            match NullBuffer::union(passing.as_ref(), present.as_ref()) {
                Some(kept) => {
                    filter_record_batch(&batch, &BooleanArray::new(kept.into_inner(), None))?
                }
                None => batch,
            },
        )
    }

    /// The state of each of so many `groups`.
    fn states(&self, rows: &RecordBatch, groups: usize) -> Result<ArrayRef> {
        let Members {
            rows: order,
            starts,
        } = Members::new(groups_of(rows), groups);
        let entries = take(rows, &order.into())?.columns()[VALUE..].to_vec();
        let entries = StructArray::try_new(self.entry(), entries, None)?;
        lists(&starts, Arc::new(entries), None)
    }

    /// Of each group, only the row that comes first or last.
    fn extremes(&self, rows: &RecordBatch, groups: usize, is_first: bool) -> Result<RecordBatch> {
        let keys = self.encoder.encode(rows)?;
        let mut best = vec![None; groups];
        for (&group, row) in groups_of(rows).iter().zip(0_u32..) {
            let beats =
                |other: u32| (keys.row(row as usize) < keys.row(other as usize)) == is_first;
            if best[group as usize].is_none_or(beats) {
                best[group as usize] = Some(row);
            }
        }
        take(
            rows,
            &UInt32Array::from_iter_values(best.into_iter().flatten()),
        )
    }

    fn results(&self, rows: &RecordBatch, groups: usize) -> Result<ArrayRef> {
        let order = self.encoder.order(std::slice::from_ref(rows))?;
        let values = arrow::compute::take(rows.column(VALUE), &UInt32Array::from(order), None)?;
        let starts = Members::starts(groups_of(rows), groups);
        let spans = starts
            .iter()
            .tuple_windows()
            .map(|(&start, &end)| start..end);
        Ok(match &self.outcome {
            Outcome::List => {
                let is_filled: BooleanBuffer = spans.map(|span| !span.is_empty()).collect();
                lists(&starts, values, Some(is_filled.into()))?
            }
            Outcome::Nth(place) => {
                let skipped = place.unsigned_abs() as usize - 1;
                let rows = spans.map(|mut span| match *place > 0 {
                    true => span.nth(skipped),
                    false => span.nth_back(skipped),
                });
                arrow::compute::take(&values, &rows.collect::<UInt32Array>(), None)?
            }
            Outcome::Joined(separator) => {
                let values = columns::cast(&values, &TEXT)?;
                let mut texts = TextBuilder::with_capacity(groups);
                let mut text = String::new();
                for span in spans {
                    let parts = span
                        .clone()
                        .map(|row| values.as_string_view().value(row as usize));
                    text.clear();
                    text.extend(Itertools::intersperse(parts, separator));
                    if u32::try_from(text.len()).is_err() {
                        return Err(Error::user("string_agg gives a text of more than 4 GiB"));
                    }
                    texts.push((!span.is_empty()).then_some(&text));
                }
                Arc::new(texts.into_array())
            }
        })
    }
}

fn groups_of(rows: &RecordBatch) -> &[u32] {
    rows.column(GROUP).as_primitive::<UInt32Type>().values()
}

fn lists(starts: &[u32], items: ArrayRef, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let too_many = |_| Error::user("one copy's lists have more than two billion items");
    let offsets = starts.iter().map(|&start| i32::try_from(start));
    let offsets = OffsetBuffer::new(offsets.try_collect().map_err(too_many)?);
    let item = Arc::new(field("item", items.data_type()));
    Ok(Arc::new(ListArray::try_new(item, offsets, items, nulls)?))
}

fn for_library(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

impl Kept {
    fn add(&mut self, rows: &RecordBatch, groups: usize) -> Result<()> {
        self.groups = groups;
        self.keep(rows)?;
        if self.rows > 2 * groups + SURPLUS_ROWS && self.end().is_some() {
            let few = self.take_rows()?;
            self.keep(&few)?;
        }
        Ok(())
    }

    fn keep(&mut self, rows: &RecordBatch) -> Result<()> {
        let rows = compact(rows, 2)?;
        self.rows += rows.num_rows();
        self.bytes += bytes_kept_by(&rows);
        self.batches.push(rows);
        Ok(())
    }

    /// If it needs only the row at one end of each group, whether that is the first.
    fn end(&self) -> Option<bool> {
        match self.call.outcome {
            Outcome::Nth(place @ (1 | -1)) => Some(place > 0),
            _ => None,
        }
    }

    /// The rows that can matter.
    fn take_rows(&mut self) -> Result<RecordBatch> {
        let rows = concat(&self.call.schema, &std::mem::take(&mut self.batches))?;
        self.rows = 0;
        self.bytes = 0;
        match self.end() {
            Some(is_first) => self.call.extremes(&rows, self.groups, is_first),
            None => Ok(rows),
        }
    }
}

/// A table gives out all of its groups at once.
impl GroupsAccumulator for Kept {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> LibraryResult<()> {
        let groups = UInt32Array::from_iter_values(groups.iter().map(|&group| group as u32));
        let rows = self.call.counted(values, groups, filter);
        rows.and_then(|rows| self.add(&rows, total))
            .map_err(for_library)
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        total: usize,
    ) -> LibraryResult<()> {
        let lists = states[0].as_list::<i32>();
        let repeated = lists.offsets().lengths().zip(groups);
        let repeated =
            repeated.flat_map(|(length, &group)| std::iter::repeat_n(group as u32, length));
        let groups: ArrayRef = Arc::new(UInt32Array::from(repeated.collect_vec()));
        let count = groups.len();
        let entries = lists.values().slice(lists.offsets()[0] as usize, count);
        let columns = [&[groups], entries.as_struct().columns()].concat();
        let rows = batch_of(&self.call.schema, columns, count);
        rows.and_then(|rows| self.add(&rows, total))
            .map_err(for_library)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> LibraryResult<Vec<ArrayRef>> {
        let count = values[0].len();
        let rows = self
            .call
            .counted(values, (0..count as u32).collect(), filter);
        let states = rows.and_then(|rows| self.call.states(&rows, count));
        Ok(vec![states.map_err(for_library)?])
    }

    fn state(&mut self, _: EmitTo) -> LibraryResult<Vec<ArrayRef>> {
        let states = self
            .take_rows()
            .and_then(|rows| self.call.states(&rows, self.groups));
        Ok(vec![states.map_err(for_library)?])
    }

    fn evaluate(&mut self, _: EmitTo) -> LibraryResult<ArrayRef> {
        let rows = self.take_rows();
        rows.and_then(|rows| self.call.results(&rows, self.groups))
            .map_err(for_library)
    }

    fn size(&self) -> usize {
        self.bytes
    }
}
