//! The `hash` method. Users' data is placed by it, so it is a stored format: version 1, as
//! `docs/partitioning.md` gives it. Any change of result needs a new method name.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, Int32Type, Int64Type, TimeUnit, UInt64Type,
};
use arrow::error::ArrowError;
use twox_hash::XxHash3_64;

use super::KeyMethod;

const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
const NULL: u64 = 0x6E75_6C6C_6E75_6C6C;

/// Where the hash that picks a worker starts. That of the partitions starts at 0, so the two are
/// independent.
const WORKER_SEED: u64 = 1;

pub(crate) const HASH: KeyMethod = KeyMethod {
    name: "hash",
    description: "By a hash of the key, which is the same on every run, machine and release.",
    takes_one_column: false,
    accepts: |_| true,
    unites_zeros: true,
    partition: |keys, partitions| Ok(places(keys, 0, partitions)?),
};

pub(super) fn workers_of(keys: &[ArrayRef], workers: usize) -> Result<Vec<u32>, ArrowError> {
    places(keys, WORKER_SEED, workers)
}

fn places(keys: &[ArrayRef], seed: u64, count: usize) -> Result<Vec<u32>, ArrowError> {
    Ok(hash_rows(keys, seed)?
        .into_iter()
        .map(|hash| scale(hash, count))
        .collect())
}

/// One step of SplitMix64: folds `word` into `hash`.
pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    let mixed = hash.wrapping_add(GOLDEN_RATIO).wrapping_add(word);
    let mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    mixed ^ (mixed >> 31)
}

/// Maps a hash evenly to `0..count`.
pub fn scale(hash: u64, count: usize) -> u32 {
    ((u128::from(hash) * count as u128) >> 64) as u32
}

pub fn hash_rows(keys: &[ArrayRef], seed: u64) -> Result<Vec<u64>, ArrowError> {
    let mut hashes = vec![seed; keys.first().map_or(0, |key| key.len())];
    for key in keys {
        fold_column(&mut hashes, key)?;
    }
    Ok(hashes)
}

fn fold_column(hashes: &mut [u64], key: &dyn Array) -> Result<(), ArrowError> {
    match key.data_type() {
        DataType::Int64 => fold(
            hashes,
            key,
            key.as_primitive::<Int64Type>()
                .values()
                .iter()
                .map(|&value| value as u64),
        ),
        DataType::Int32 => fold(
            hashes,
            key,
            key.as_primitive::<Int32Type>()
                .values()
                .iter()
                .map(|&value| value as u64),
        ),
        DataType::UInt64 => fold(
            hashes,
            key,
            key.as_primitive::<UInt64Type>().values().iter().copied(),
        ),
        DataType::Float64 => {
            // Adding zero turns -0.0 into 0.0.
            let bits = |value: &f64| {
                if value.is_nan() {
                    0x7FF8 << 48
                } else {
                    (value + 0.0).to_bits()
                }
            };
            fold(
                hashes,
                key,
                key.as_primitive::<Float64Type>().values().iter().map(bits),
            );
        }
        DataType::Decimal128(..) => {
            let unscaled = key.as_primitive::<Decimal128Type>().values().iter();
            fold(
                hashes,
                key,
                unscaled.map(|value| XxHash3_64::oneshot(&value.to_le_bytes())),
            );
        }
        DataType::Utf8View => fold(
            hashes,
            key,
            key.as_string_view().bytes_iter().map(XxHash3_64::oneshot),
        ),
        DataType::Binary => {
            fold(
                hashes,
                key,
                key.as_binary::<i32>()
                    .iter()
                    .map(|value| XxHash3_64::oneshot(value.unwrap_or_default())),
            );
        }
        DataType::Timestamp(unit, zone) if *unit != TimeUnit::Microsecond => {
            return fold_column(
                hashes,
                &cast(
                    key,
                    &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
                )?,
            );
        }
        DataType::Date32 => return fold_column(hashes, &cast(key, &DataType::Int32)?),
        DataType::FixedSizeBinary(_) => return fold_column(hashes, &cast(key, &DataType::Binary)?),
        DataType::Float16 | DataType::Float32 => {
            return fold_column(hashes, &cast(key, &DataType::Float64)?);
        }
        other
            if other.is_integer()
                || matches!(other, DataType::Boolean | DataType::Timestamp(..)) =>
        {
            return fold_column(hashes, &cast(key, &DataType::Int64)?);
        }
        // Equal values still meet, which is all that the answer depends on.
        _ => fold(hashes, key, std::iter::repeat(NULL)),
    }
    Ok(())
}

fn fold(hashes: &mut [u64], key: &dyn Array, words: impl Iterator<Item = u64>) {
    let rows = hashes.iter_mut().zip(words);
    match key.nulls().filter(|nulls| nulls.null_count() > 0) {
        None => rows.for_each(|(hash, word)| *hash = mix(*hash, word)),
        Some(nulls) => rows.zip(nulls).for_each(|((hash, word), is_valid)| {
            *hash = mix(*hash, if is_valid { word } else { NULL })
        }),
    }
}
