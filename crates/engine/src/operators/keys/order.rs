//! Finds the order of some rows, a few keys at a time.
//!
//! The first keys are `packed` into one integer where they can be, and otherwise one is `encoded` as
//! bytes. Only the rows that tie on those are looked at again, by the next keys. So a long list of
//! keys, most of which only break ties, costs little.

use anabranch_core::Result;
use anabranch_core::columns::column;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::interleave;
use itertools::Itertools;

use super::encoded;
use super::packed::{Codes, Packing};
use crate::plan::SortKey;

/// What sorting by some keys has given.
pub(super) struct Level {
    pub order: Vec<u32>,
    /// For each place in that order but the last, whether the next row ties. Empty if nobody asks.
    pub ties: Vec<bool>,
}

/// The rows whose order is still open.
struct Tied {
    /// Their places in the order so far.
    places: Vec<u32>,
    /// For each, the number of the stretch of rows that it ties with.
    runs: Vec<u64>,
}

/// The batch of each row, and its place there.
pub(super) fn places_in(batches: &[RecordBatch]) -> Vec<(u32, u32)> {
    let mut places = Vec::with_capacity(batches.iter().map(RecordBatch::num_rows).sum());
    for (index, batch) in (0_u32..).zip(batches) {
        places.extend((0..batch.num_rows() as u32).map(|row| (index, row)));
    }
    places
}

/// The numbers of the rows of `batches`, in the order of their keys. Ties keep their order.
pub(super) fn order_of(mut keys: &[SortKey], batches: &[RecordBatch]) -> Result<Vec<u32>> {
    let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
    if rows < 2 || keys.is_empty() {
        return Ok((0..rows as u32).collect());
    }
    let arrays_of = |key: &SortKey| -> Result<Vec<ArrayRef>> {
        batches
            .iter()
            .map(|batch| column(batch, &key.column).cloned())
            .collect()
    };
    let Level { mut order, ties } = next_level(&mut keys, None, rows, arrays_of)?;
    let mut tied = Tied::among(0..rows as u32, &ties);
    let places = if tied.places.is_empty() {
        Vec::new()
    } else {
        places_in(batches)
    };
    while !tied.places.is_empty() {
        let rows = tied
            .places
            .iter()
            .map(|&place| order[place as usize])
            .collect_vec();
        let picks = rows.iter().map(|&row| places[row as usize]);
        let picks = picks
            .map(|(batch, row)| (batch as usize, row as usize))
            .collect_vec();
        let picked = |key: &SortKey| {
            let arrays = arrays_of(key)?;
            Ok(vec![interleave(
                &arrays.iter().map(AsRef::as_ref).collect_vec(),
                &picks,
            )?])
        };
        let level = next_level(&mut keys, Some(tied.runs), rows.len(), picked)?;
        for (&place, &at) in tied.places.iter().zip(&level.order) {
            order[place as usize] = rows[at as usize];
        }
        tied = Tied::among(tied.places.into_iter(), &level.ties);
    }
    Ok(order)
}

/// Sorts so many `rows` by their `runs` and by at least one of the `keys`, which it takes.
fn next_level(
    keys: &mut &[SortKey],
    runs: Option<Vec<u64>>,
    rows: usize,
    arrays_of: impl Fn(&SortKey) -> Result<Vec<ArrayRef>>,
) -> Result<Level> {
    let mut packing = Packing::new(rows, runs.clone().map(Codes::ascending));
    let before = keys.len();
    while let Some((key, rest)) = keys
        .split_first()
        .filter(|_| keys.len() == before || packing.wants_more())
    {
        let arrays = arrays_of(key)?;
        match Codes::of(&arrays, key.options, rows)?
            .filter(|codes| packing.takes(codes, keys.len() == before))
        {
            Some(codes) => packing.add(codes),
            None if keys.len() < before => break,
            None => {
                *keys = rest;
                return encoded::level(runs, &arrays, key.options, !rest.is_empty());
            }
        }
        *keys = rest;
    }
    Ok(packing.into_level(!keys.is_empty()))
}

impl Tied {
    /// Those of `places` that tie with a neighbour.
    fn among(places: impl Iterator<Item = u32>, ties: &[bool]) -> Self {
        let mut tied = Self {
            places: Vec::new(),
            runs: Vec::new(),
        };
        let mut run = 0;
        let mut ties_before = false;
        for (place, &ties_next) in places.zip(ties.iter().chain([&false])) {
            if ties_before || ties_next {
                tied.places.push(place);
                tied.runs.push(run);
                run += u64::from(!ties_next);
            }
            ties_before = ties_next;
        }
        tied
    }
}

#[cfg(test)]
mod tests {
    use anabranch_core::batches::slices;
    use arrow::array::Int64Array;
    use arrow::compute::{SortOptions, cast};
    use arrow::datatypes::{DataType, TimeUnit};
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::super::KeyEncoder;
    use super::*;

    #[test]
    fn the_order_is_that_of_arrows_rows() {
        use DataType::*;
        let types = [
            Boolean,
            Int8,
            Int64,
            UInt64,
            Float32,
            Float64,
            Date32,
            Timestamp(TimeUnit::Microsecond, None),
            Decimal128(38, 2),
            Utf8View,
            DataType::new_list(Int64, true),
        ];
        for seed in 0..300 {
            let random = &mut StdRng::seed_from_u64(seed);
            let most_rows = *[600, 600, 5000].choose(random).unwrap();
            let rows = random.random_range(1..most_rows);
            let names = &["a", "b", "c", "d"][..random.random_range(1..=4)];
            let columns = names.iter().map(|name| {
                let range = *[1, 4, 5000].choose(random).unwrap();
                let shift = *[0, 0, 30, 61].choose(random).unwrap();
                let values = (0..rows).map(|_| random.random_range(-range..range) << shift);
                let values = values.collect_vec();
                let present = *[1.0, 0.8].choose(random).unwrap();
                let nulls = (0..rows).map(|_| random.random_bool(present)).collect();
                let numbers = Int64Array::new(values.into(), Some(nulls));
                (name, cast(&numbers, types.choose(random).unwrap()).unwrap())
            });
            let batch = RecordBatch::try_from_iter(columns).unwrap();
            let keys = names.iter().map(|name| SortKey {
                column: (*name).to_owned(),
                options: SortOptions::new(random.random(), random.random()),
            });
            let keys = keys.collect_vec();
            let found = order_of(&keys, &slices(batch.clone(), 97).collect_vec()).unwrap();
            let encoder = KeyEncoder::new(batch.schema_ref(), &keys).unwrap();
            let encoded = encoder.encode(&batch).unwrap();
            let expected = (0..rows as u32).sorted_by_key(|&row| encoded.row(row as usize));
            assert_eq!(found, expected.collect_vec(), "seed {seed}");
        }
    }
}
