//! A small sample of the keys that pass through an exchange, to name the heaviest in a warning
//! about skew.

use anabranch_core::Result;
use anabranch_core::columns::describe_row;
use arrow::array::RecordBatch;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::mix;

const CAPACITY: usize = 512;

#[derive(Default, Serialize, Deserialize)]
pub struct KeySample {
    /// Each sampled row's partition and key.
    rows: Vec<(u32, String)>,
    /// About one row in two to this power is sampled. It grows each time the sample fills.
    sparseness: u32,
    /// The rows to pass over before the next one is sampled.
    gap: usize,
    draws: u64,
}

impl KeySample {
    pub fn observe(&mut self, batch: &RecordBatch, keys: &[String], places: &[u32]) -> Result<()> {
        while self.gap < places.len() {
            self.rows
                .push((places[self.gap], describe_row(batch, keys, self.gap)?));
            if self.rows.len() == CAPACITY {
                self.thin_to(self.sparseness + 1);
            }
            // Uneven gaps keep the sample from falling into step with a pattern in the rows.
            self.draws += 1;
            self.gap += 1 + (mix(0, self.draws) % (2 << self.sparseness)) as usize;
        }
        self.gap -= places.len();
        Ok(())
    }

    fn thin_to(&mut self, sparseness: u32) {
        self.rows = std::mem::take(&mut self.rows)
            .into_iter()
            .step_by(1 << (sparseness - self.sparseness))
            .collect();
        self.sparseness = sparseness;
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Adds the sample of another worker.
    pub fn absorb(&mut self, mut other: Self) {
        let sparseness = self.sparseness.max(other.sparseness);
        self.thin_to(sparseness);
        other.thin_to(sparseness);
        self.rows.append(&mut other.rows);
    }

    /// The commonest key in a partition, and its share of that partition's rows.
    pub fn heaviest(&self, partition: usize) -> Option<(&str, f64)> {
        let keys = self
            .rows
            .iter()
            .filter(|(place, _)| *place as usize == partition)
            .map(|(_, key)| key.as_str())
            .counts();
        let total: usize = keys.values().sum();
        keys.into_iter()
            .max_by_key(|(key, count)| (*count, *key))
            .map(|(key, count)| (key, count as f64 / total as f64))
    }
}
