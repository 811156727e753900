//! Finds out from its rows whether a source that has no cursor is one that another cursor follows
//! under another name.

use anabranch_core::Result;
use anabranch_core::columns::column;
use anabranch_pipeline::Diagnostic;
use arrow::array::{ArrayRef, RecordBatch};
use itertools::izip;

use super::hashes::{Unmet, hashes};
use super::values::{are_above, are_below, from_top};
use super::window::Window;
use super::{DEFAULT_ROWS, Followed, Mark};
use crate::start::Rival;

/// For each other cursor, some of the last rows that it has read.
pub(super) struct Witnesses(Vec<Sample>);

struct Sample {
    column: String,
    hashed: Vec<String>,
    /// The least and the greatest value of its rows.
    span: [Option<ArrayRef>; 2],
    unmet: Unmet,
    size: usize,
    met: usize,
    refusal: Diagnostic,
}

impl Witnesses {
    /// Leaves out the cursors that follow or hash other columns than the source's, which are
    /// `columns`.
    pub fn new(rivals: &[Rival], followed: &Followed, columns: &[String]) -> Result<Self> {
        let mut samples = Vec::new();
        for Rival { position, refusal } in rivals {
            let fits = |mark: &Mark| {
                mark.column == followed.name
                    && mark.hashed.iter().all(|name| columns.contains(name))
            };
            let Some(mark) = Mark::at(position)?.filter(fits) else {
                continue;
            };
            // Values of another type are those of another source.
            let Ok(window) = Window::unpack(&mark.window, &followed.data_type) else {
                continue;
            };
            let least = from_top(&window.values, window.valued().clamp(1, DEFAULT_ROWS))?;
            let last = window.at_or_above(least.as_ref())?;
            samples.push(Sample {
                column: mark.column,
                hashed: mark.hashed,
                span: [least, from_top(&last.values, 1)?],
                unmet: Unmet::new(&last.rows),
                size: last.len(),
                met: 0,
                refusal: refusal.clone(),
            });
        }
        Ok(Self(samples))
    }

    pub fn look_at(&mut self, batch: &RecordBatch) -> Result<()> {
        for sample in &mut self.0 {
            let values = column(batch, &sample.column)?;
            let [least, greatest] = &sample.span;
            let outside = izip!(
                are_below(values, least.as_ref())?,
                are_above(values, greatest.as_ref())?
            );
            let is_within: Vec<bool> = outside
                .map(|(is_below, is_above)| !is_below && !is_above)
                .collect();
            sample.met += hashes(batch, &is_within, &sample.hashed)?
                .into_iter()
                .filter(|hash| sample.unmet.meet(*hash))
                .count();
        }
        Ok(())
    }

    /// Fails if the source has had at least half of a sample's rows.
    pub fn refuse_same_source(self) -> Result<()> {
        let same = self
            .0
            .into_iter()
            .filter(|sample| sample.met > 0 && 2 * sample.met >= sample.size);
        same.max_by_key(|sample| sample.met)
            .map_or(Ok(()), |sample| Err(sample.refusal.into()))
    }
}
