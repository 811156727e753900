//! Cuts rows into buckets by key, each of which can then be worked on alone.

use anabranch_core::Result;
use anabranch_core::types::comparable;
use arrow::array::ArrayRef;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use itertools::Itertools;

use crate::exchange::{mix, scale};

/// How many buckets are made of rows whose size is not known yet.
pub(super) const BUCKETS: usize = 16;

/// The hash that places rows would not do: it takes all values of some types for one.
pub(super) fn hashes_of(keys: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let keys: Vec<_> = keys.iter().map(comparable).try_collect()?;
    let mut hashes = vec![0; rows];
    create_hashes(&keys, &RandomState::default(), &mut hashes)?;
    Ok(hashes)
}

/// For each of so many `rows`, one of `count` buckets. The rows of one bucket part again at the next
/// number of `cuts`.
pub(super) fn buckets_of(
    keys: &[ArrayRef],
    rows: usize,
    cuts: u64,
    count: usize,
) -> Result<Vec<u32>> {
    let hashes = hashes_of(keys, rows)?.into_iter();
    Ok(hashes.map(|hash| scale(mix(cuts, hash), count)).collect())
}
