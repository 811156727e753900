//! Times each kernel that we wrote in the place of a library's, beside the library's, on one thread.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use anabranch::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringViewArray};
use anabranch::arrow::compute::{SortColumn, concat_batches, lexsort_to_indices};
use anabranch::arrow::row::{RowConverter, SortField};
use anabranch_core::BoxError;
use anabranch_core::columns::{columns, retain};
use anabranch_engine::operators::groups::Groups;
use anabranch_engine::operators::keys::KeyEncoder;
use anabranch_engine::plan::SortKey;
use anabranch_formats::parquet::encode;
use datafusion::parquet::basic::Compression;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const BATCH_ROWS: usize = 8192;
const BATCHES: usize = 128;
const BATCHES_PER_ROW_GROUP: usize = 16;
const RUNS: usize = 7;
const KEYS: [&[&str]; 4] = [&["id"], &["shop"], &["note"], &["shop", "id"]];

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Outcome = Result<(), BoxError>;

fn batch(random: &mut StdRng) -> Result<RecordBatch, BoxError> {
    let mut draw = |most: i64| {
        (0..BATCH_ROWS)
            .map(|_| random.random_range(0..most))
            .collect_vec()
    };
    let prices = draw(1_000_000).into_iter().map(|it| it as f64 / 100.0);
    let shops = draw(100).into_iter().map(|it| format!("shop {it}"));
    let notes = draw(100_000).into_iter();
    let notes = notes.map(|it| format!("a note about item number {it}"));
    let columns: [(&str, ArrayRef); 4] = [
        ("id", Arc::new(Int64Array::from(draw(250_000)))),
        ("price", Arc::new(Float64Array::from_iter_values(prices))),
        ("shop", Arc::new(StringViewArray::from_iter_values(shops))),
        ("note", Arc::new(StringViewArray::from_iter_values(notes))),
    ];
    let columns = columns.map(|(name, values)| (name, values, true));
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

/// The median time of `work`, in milliseconds.
fn timed(work: impl Fn() -> Outcome) -> Result<f64, BoxError> {
    let mut times = [0.0; RUNS];
    for time in &mut times {
        let started = Instant::now();
        work()?;
        *time = started.elapsed().as_secs_f64() * 1000.0;
    }
    Ok(*times.select_nth_unstable_by(RUNS / 2, f64::total_cmp).1)
}

/// Ours, and the quicker of Arrow's two ways.
fn sort(batches: &[RecordBatch], keys: &[String]) -> Result<[f64; 2], BoxError> {
    let schema = batches[0].schema();
    let encoder = KeyEncoder::new(&schema, &keys.iter().map(SortKey::ascending).collect_vec())?;
    let ours = timed(|| {
        black_box(encoder.order(batches)?);
        Ok(())
    })?;
    let arrays = columns(&concat_batches(&schema, batches)?, keys)?;
    let by_columns = timed(|| {
        let keys = arrays.iter().map(|values| SortColumn {
            values: values.clone(),
            options: None,
        });
        black_box(lexsort_to_indices(&keys.collect_vec(), None)?);
        Ok(())
    })?;
    let by_rows = timed(|| {
        let fields = arrays
            .iter()
            .map(|it| SortField::new(it.data_type().clone()));
        let rows = RowConverter::new(fields.collect())?.convert_columns(&arrays)?;
        black_box(rows.iter().zip(0_u32..).sorted_unstable().collect_vec());
        Ok(())
    })?;
    Ok([ours, by_columns.min(by_rows)])
}

fn group(batches: &[RecordBatch], keys: &[String]) -> Result<[f64; 2], BoxError> {
    let schema = retain(batches[0].schema_ref(), |name| {
        keys.iter().any(|it| it == name)
    });
    let names = schema
        .fields()
        .iter()
        .map(|it| it.name().clone())
        .collect_vec();
    let ours = timed(|| {
        let mut groups = Groups::new(&schema, &names)?;
        for batch in batches {
            black_box(groups.number(batch)?);
        }
        Ok(())
    })?;
    let theirs = timed(|| {
        let mut groups = new_group_values(schema.clone(), &GroupOrdering::None)?;
        let mut numbers = Vec::new();
        for batch in batches {
            groups.intern(&columns(batch, &names)?, black_box(&mut numbers))?;
        }
        Ok(())
    })?;
    Ok([ours, theirs])
}

fn encode(batches: &[RecordBatch], names: &[String]) -> Result<[f64; 2], BoxError> {
    let schema = batches[0].schema();
    let positions: Vec<_> = names.iter().map(|it| schema.index_of(it)).try_collect()?;
    let batches: Vec<_> = batches
        .iter()
        .map(|it| it.project(&positions))
        .try_collect()?;
    let ours = timed(|| {
        for group in batches.chunks(BATCHES_PER_ROW_GROUP) {
            black_box(encode::encode_row_group(group, Compression::SNAPPY)?);
        }
        Ok(())
    })?;
    let theirs = timed(|| {
        let groups = batches.chunks(BATCHES_PER_ROW_GROUP);
        for (group, column) in groups.cartesian_product(0..names.len()) {
            let properties = encode::properties(Compression::SNAPPY).build();
            black_box(encode::column_with(group, column, properties)?);
        }
        Ok(())
    })?;
    Ok([ours, theirs])
}

fn main() -> Outcome {
    let random = &mut StdRng::seed_from_u64(1);
    let batches: Vec<_> = (0..BATCHES).map(|_| batch(random)).try_collect()?;
    println!(
        "{} rows; medians of {RUNS} runs in ms, as ours / the library's",
        BATCHES * BATCH_ROWS
    );
    println!("| Columns | Sort | Groups | Parquet encoder |\n|---|---|---|---|");
    for keys in KEYS {
        let keys = keys.iter().map(ToString::to_string).collect_vec();
        let times = [
            sort(&batches, &keys)?,
            group(&batches, &keys)?,
            encode(&batches, &keys)?,
        ];
        let cells = times.map(|[ours, theirs]| format!("{ours:.0} / {theirs:.0}"));
        println!("| {} | {} |", keys.join(", "), cells.join(" | "));
    }
    Ok(())
}
