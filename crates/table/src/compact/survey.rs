//! Which segments make up each chunk of a table.

use std::ops::Range;

use anabranch_core::Result;
use anabranch_core::columns::cast;
use anabranch_core::types::TEXT;
use anabranch_formats::files::hive_folder;
use arrow::array::AsArray;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::log::Table;
use crate::log::prune::{bounds, time_ranges};
use crate::segment::Segment;

/// A Delta partition, and a stretch of time in it that starts and ends with a chunk.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Extent {
    partition: Vec<Option<String>>,
    /// `None` where there is no time.
    pub span: Option<Range<i64>>,
}

/// What is compacted as one: a chunk, or several if another program has written a segment that
/// spans them.
pub(crate) struct CompactionUnit<'a> {
    pub extent: Extent,
    pub segments: Vec<&'a Segment>,
}

impl Extent {
    pub fn overlaps(&self, other: &Self) -> bool {
        let meet = match (&self.span, &other.span) {
            (Some(ours), Some(theirs)) => ours.start < theirs.end && theirs.start < ours.end,
            (ours, theirs) => ours == theirs,
        };
        meet && self.partition == other.partition
    }

    pub fn label(&self, table: &Table) -> String {
        let partition = table.partition_columns().iter().zip(&self.partition);
        let partition = partition.map(|(column, value)| hive_folder(column, value.as_deref()));
        let time = table.settings.chunking().map(|(_, unit)| match &self.span {
            Some(span) => match [unit.label(span.start), unit.label(span.end - 1)] {
                [first, last] if first == last && !first.is_empty() => first,
                ends => ends.join(".."),
            },
            None => "null".to_owned(),
        });
        Some(partition.chain(time).join("/"))
            .filter(|label| !label.is_empty())
            .unwrap_or_else(|| "all".to_owned())
    }
}

/// The extent of each segment.
pub(crate) fn extents(table: &Table) -> Result<Vec<Extent>> {
    let mut spans = vec![None; table.segments.len()];
    if let Some((column, unit)) = table.settings.chunking() {
        for ((span, segment), times) in spans
            .iter_mut()
            .zip(&table.segments)
            .zip(time_ranges(table, column)?)
        {
            // Statistics do not reach to the far years, and a tag may be of an earlier chunking.
            let tagged = segment
                .tag
                .as_ref()
                .and_then(|tag| tag.chunk.as_ref())
                .filter(|chunk| chunk.column == table.mapping.physical_name(column));
            let tagged = tagged
                .and_then(|chunk| chunk.unit.around(chunk.start?))
                .unwrap_or(i64::MIN..i64::MAX);
            *span = times.map(|times| {
                let [first, last] = [times.start.max(tagged.start), times.end.min(tagged.end) - 1]
                    .map(|time| unit.around(time));
                first.map_or(i64::MIN, |first| first.start)..last.map_or(i64::MAX, |last| last.end)
            });
        }
    }
    let mut extents = spans
        .into_iter()
        .map(|span| Extent {
            partition: Vec::new(),
            span,
        })
        .collect_vec();
    for column in table.partition_columns() {
        // Writers spell one value in several ways.
        let values = bounds(table, table.schema.field_with_name(column)?)?.min;
        for (extent, value) in extents
            .iter_mut()
            .zip(cast(&values, &TEXT)?.as_string_view())
        {
            extent.partition.push(value.map(str::to_owned));
        }
    }
    Ok(extents)
}

/// In the order of their partitions and times.
pub(crate) fn chunks(table: &Table) -> Result<Vec<CompactionUnit<'_>>> {
    let start = |extent: &Extent| extent.span.as_ref().map(|span| span.start);
    let placed = extents(table)?.into_iter().zip(&table.segments);
    let mut chunks: Vec<CompactionUnit<'_>> = Vec::new();
    for (extent, segment) in
        placed.sorted_by_key(|(extent, _)| (extent.partition.clone(), start(extent)))
    {
        let Some(chunk) = chunks
            .last_mut()
            .filter(|chunk| chunk.extent.overlaps(&extent))
        else {
            chunks.push(CompactionUnit {
                extent,
                segments: vec![segment],
            });
            continue;
        };
        if let Some((ours, theirs)) = chunk.extent.span.as_mut().zip(extent.span) {
            ours.end = ours.end.max(theirs.end);
        }
        chunk.segments.push(segment);
    }
    Ok(chunks)
}

impl CompactionUnit<'_> {
    /// Whether one compaction with this fingerprint made all that it holds.
    pub fn is_finished(&self, fingerprint: &str) -> bool {
        let made_by = self
            .segments
            .iter()
            .map(|segment| segment.compacted())
            .all_equal_value();
        matches!(made_by, Ok(Some(compacted)) if compacted.fingerprint == fingerprint)
    }
}
