//! Warns of keys that have more rows than a segment should.

use anabranch_core::Result;
use anabranch_core::columns::describe_row;
use anabranch_core::names::is_hidden;
use anabranch_engine::runtime::Held;
use anabranch_pipeline::Diagnostic;
use arrow::array::RecordBatch;
use itertools::Itertools;

use super::Spec;
use super::recipe::distinct;
use crate::policy::{Cut, Layout};

#[derive(Default)]
pub(super) struct HeavyKeys {
    count: usize,
    /// The rows of the heaviest, and some of them.
    heaviest: Option<(u64, RecordBatch)>,
}

impl HeavyKeys {
    /// Looks at the sorted `rows` of one chunk. Both edges of each long key are among `key_starts`.
    pub fn find(&mut self, key_starts: &[u64], rows: &[Held], layout: &Layout) -> Result<()> {
        let Cut::Rows(target) = layout.cut else {
            return Ok(());
        };
        for (&start, &end) in key_starts
            .iter()
            .tuple_windows()
            .filter(|(start, end)| *end - *start > target)
        {
            self.count += 1;
            if self
                .heaviest
                .as_ref()
                .is_some_and(|(most, _)| *most >= end - start)
            {
                continue;
            }
            let middle = start.midpoint(end);
            let mut first = 0;
            for held in rows {
                let after = first + held.rows() as u64;
                if after > middle {
                    let from = start.max(first);
                    let to = end.min(after);
                    self.heaviest = Some((
                        end - start,
                        held.batch()?
                            .slice((from - first) as usize, (to - from) as usize),
                    ));
                    break;
                }
                first = after;
            }
        }
        Ok(())
    }

    pub fn warning(&self, spec: &Spec) -> Option<Diagnostic> {
        let (Some((rows, sample)), Cut::Rows(target)) = (&self.heaviest, spec.layout.cut) else {
            return None;
        };
        let key = describe_row(sample, &spec.layout.by, 0).ok()?;
        let others = if self.count > 1 {
            format!("; it is the heaviest of {} such keys", self.count)
        } else {
            String::new()
        };
        let message = format!(
            "in one chunk of {}, the key {key} has {rows} rows, and overfills a segment of {target}{others}",
            spec.name
        );
        let example = splitter(sample, rows.div_ceil(target) as usize)
            .map(|name| format!(", such as `{name}`"));
        Some(Diagnostic::new(message).help(format!(
            "add another dimension to `by`{}",
            example.unwrap_or_default()
        )))
    }
}

/// A column that would cut the key's rows into `parts`: a text if there is one, with as few values
/// as will do.
fn splitter(sample: &RecordBatch, parts: usize) -> Option<&String> {
    let columns = sample
        .schema_ref()
        .fields()
        .iter()
        .zip(sample.columns())
        .filter(|(field, _)| !is_hidden(field.name()));
    let counted = columns.filter_map(|(field, values)| {
        let distinct = distinct(std::slice::from_ref(values)).ok()?;
        (distinct > 1).then_some((field, distinct))
    });
    let best = counted.min_by_key(|(field, distinct)| {
        (
            parts.saturating_sub(*distinct),
            !field.data_type().is_string(),
            *distinct,
        )
    });
    best.map(|(field, _)| field.name())
}
