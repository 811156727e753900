//! Cuts rows that do not fit in memory into buckets by key, each of which can then be worked on
//! alone.

use anabranch_core::Result;
use anabranch_core::types::comparable;
use arrow::array::ArrayRef;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use itertools::Itertools;

use crate::exchange::{mix, scale};

pub(super) const BUCKETS: usize = 16;

/// The bucket of each of so many `rows`. Those of one bucket part again at the next number of
/// `cuts`.
///
/// The hash that places rows would not do: it takes all values of some types for one.
pub(super) fn buckets_of(keys: &[ArrayRef], rows: usize, cuts: u64) -> Result<Vec<u32>> {
    let (keys, mut hashes): (Vec<_>, _) =
        (keys.iter().map(comparable).try_collect()?, vec![0; rows]);
    create_hashes(&keys, &RandomState::default(), &mut hashes)?;
    Ok(hashes
        .into_iter()
        .map(|hash| scale(mix(cuts, hash), BUCKETS))
        .collect())
}
