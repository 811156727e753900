//! Times the `hash` and `mod` exchanges beside DataFusion's hash repartition, on the same batches
//! in memory.
//!
//! Ours is timed as a whole run of a pipeline, planning included, between two operators that only
//! supply and count rows.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use anabranch::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringViewArray};
use anabranch::arrow::datatypes::Schema;
use anabranch::{Pipeline, Registry};
use anabranch_core::BoxError;
use anabranch_engine::operators::{Needs, Operator, OperatorCopy};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::physical_expr::expressions::col;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{Partitioning, execute_stream_partitioned};
use futures::TryStreamExt;
use serde::Deserialize;

const BATCH_ROWS: usize = 8192;
const BATCHES: usize = 1000;
const RUNS: usize = 9;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
/// Each thread's batches.
static INPUT: LazyLock<Vec<Vec<RecordBatch>>> = LazyLock::new(|| {
    (0..*THREADS)
        .map(|lane| (lane..BATCHES).step_by(*THREADS).map(batch).collect())
        .collect()
});
static COUNTED: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn batch(index: usize) -> RecordBatch {
    let keys = (index * BATCH_ROWS..(index + 1) * BATCH_ROWS)
        .map(|row| (row as i64 * 2_654_435_761) % 1_000_003);
    let columns: [(&str, ArrayRef); 4] = [
        ("id", Arc::new(Int64Array::from_iter_values(keys.clone()))),
        (
            "code",
            Arc::new(StringViewArray::from_iter_values(
                keys.clone().map(|key| format!("c{key}")),
            )),
        ),
        (
            "price",
            Arc::new(Float64Array::from_iter_values(
                keys.clone().map(|key| key as f64 / 100.0),
            )),
        ),
        (
            "note",
            Arc::new(StringViewArray::from_iter_values(
                keys.map(|key| format!("a note about item number {key}")),
            )),
        ),
    ];
    RecordBatch::try_from_iter(columns).expect("the columns have one length")
}

/// Gives the batches of its copy, or else counts its input and gives nothing.
#[derive(Deserialize)]
struct End {
    supplies: bool,
}

struct EndCopy(Vec<RecordBatch>);

impl Operator for End {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn schema(&self, _: &Schema) -> Result<Schema, BoxError> {
        Ok((*INPUT[0][0].schema()).clone())
    }

    fn start(&self, partition: &str) -> Result<Box<dyn OperatorCopy>, BoxError> {
        let lane = partition.parse().ok().filter(|_| self.supplies);
        Ok(Box::new(EndCopy(
            lane.map(|lane: usize| INPUT[lane].clone())
                .unwrap_or_default(),
        )))
    }
}

impl OperatorCopy for EndCopy {
    fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>, BoxError> {
        COUNTED.fetch_add(batch.num_rows(), Relaxed);
        Ok(Vec::new())
    }

    fn finish(&mut self) -> Result<Vec<RecordBatch>, BoxError> {
        Ok(std::mem::take(&mut self.0))
    }
}

fn ours(method: &str, key: &str, partitions: usize) -> Result<(), BoxError> {
    let text = format!(
        "steps:
           none: {{rows: {{columns: {{x: int}}}}}}
           supply: {{end: {{supplies: true}}, copies: {}}}
           spread: {{partition: {{method: {method}, by: [{key}], partitions: {partitions}}}}}
           count: {{end: {{supplies: false}}}}
           out: {{write: {{path: /dev/null, format: csv}}}}",
        *THREADS
    );
    Pipeline::from_yaml(text)
        .registry(Registry::default().operator::<End>("end"))
        .run()?;
    Ok(())
}

fn datafusion(key: &str, partitions: usize) -> Result<(), BoxError> {
    let schema = INPUT[0][0].schema();
    let by_key = Partitioning::Hash(vec![col(key, &schema)?], partitions);
    let plan = Arc::new(RepartitionExec::try_new(
        MemorySourceConfig::try_new_exec(&INPUT, schema, None)?,
        by_key,
    )?);
    tokio::runtime::Runtime::new()?.block_on(async {
        let streams = execute_stream_partitioned(plan, Arc::default())?.into_iter();
        let count = |batch: RecordBatch| {
            COUNTED.fetch_add(batch.num_rows(), Relaxed);
            std::future::ready(Ok(()))
        };
        let tasks: tokio::task::JoinSet<_> =
            streams.map(|stream| stream.try_for_each(count)).collect();
        Ok(tasks
            .join_all()
            .await
            .into_iter()
            .collect::<Result<(), _>>()?)
    })
}

fn main() -> Result<(), BoxError> {
    println!(
        "{} rows, {} threads; medians of {RUNS} runs in ms",
        INPUT.iter().flatten().count() * BATCH_ROWS,
        *THREADS
    );
    println!("key   partitions  datafusion   hash  ratio    mod  ratio");
    for (key, partitions) in [("id", 4), ("code", 4), ("id", 16), ("code", 16)] {
        let systems: [&dyn Fn() -> Result<(), BoxError>; 3] = [
            &|| datafusion(key, partitions),
            &|| ours("hash", key, partitions),
            &|| ours("mod", key, partitions),
        ];
        let mut times = [[0.0; RUNS]; 3];
        for run in 0..RUNS {
            for (system, times) in systems.iter().zip(&mut times) {
                let started = Instant::now();
                system()?;
                times[run] = started.elapsed().as_secs_f64() * 1000.0;
                assert_eq!(COUNTED.swap(0, Relaxed), BATCHES * BATCH_ROWS);
            }
        }
        let [theirs, hash, modulo] =
            times.map(|mut times| *times.select_nth_unstable_by(RUNS / 2, f64::total_cmp).1);
        println!(
            "{key:5} {partitions:10} {theirs:11.0} {hash:6.0} {:6.2} {modulo:6.0} {:6.2}",
            hash / theirs,
            modulo / theirs
        );
    }
    Ok(())
}
