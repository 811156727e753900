//! One pass over partitions that do not fit in memory: sorts their rows on disk, streams them through
//! the calls, and sorts the results back into the rows' order.

use std::sync::Arc;

use anabranch_core::batches::{concat, take};
use anabranch_core::columns::{batch_of, schema_of};
use anabranch_core::memory::compact;
use anabranch_core::types::field;
use anabranch_core::{Error, Result};
use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Bound, PARTITION, PEERS, PLACE, carried, library};
use crate::operators::RowOperator;
use crate::operators::bridge::label;
use crate::operators::sequence::{Number, NumberRuns};
use crate::plan::SortKey;
use crate::runtime::{Batches, Held, HeldRows, Task};

/// How some calls are streamed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Pass {
    pub is_backward: bool,
    /// Whether they are `carried`, and not worked out by the `library`.
    pub is_carried: bool,
    /// Whether each row gets the results of its last peer.
    pub ends_with_peers: bool,
}

/// The results for `rows`, in batches of these `lengths`.
pub(super) async fn results(
    bound: &Arc<Bound>,
    pass: Pass,
    task: &Task,
    rows: HeldRows,
    lengths: &[usize],
) -> Result<Vec<Held>> {
    let placed = bound.with_field(PLACE, &DataType::Int64);
    let mut number = Number {
        column: PLACE.to_owned(),
    }
    .start(task, &bound.read, &placed)?;
    let rows = rows.into_batches(&bound.read);
    let rows = rows.map(move |batch| number(batch?)).boxed();
    let window = &bound.window;
    let keys = window.groups.iter().map(SortKey::ascending);
    let rows = sorted(
        task,
        rows,
        &placed,
        keys.chain(window.order().cloned()).collect(),
    )
    .await?;

    let (rows, numbered) = with_runs(task, rows, &placed, window.groups.clone(), PARTITION)?;
    let peers = window
        .within
        .iter()
        .map(|key| key.column.clone())
        .filter(|_| pass.ends_with_peers);
    let peers = [PARTITION.to_owned()].into_iter().chain(peers).collect();
    let (rows, numbered) = with_runs(task, rows, &numbered, peers, PEERS)?;

    let results = bound.results.fields().iter().map(|it| (**it).clone());
    let with_place = schema_of(
        [PEERS, PLACE]
            .map(|name| field(name, &DataType::Int64))
            .into_iter()
            .chain(results),
    );
    let mut results = match pass.is_carried {
        true => carried::evaluated(bound, rows, &numbered, &with_place),
        false => library::evaluated(bound, task, rows, &with_place)?,
    };
    if pass.ends_with_peers {
        let held = results.map(|batch| task.run.store.hold(batch?));
        results = of_last_peers(held.try_collect().await?);
    }
    let mut results = sorted(task, results, &with_place, vec![SortKey::ascending(PLACE)]).await?;

    let mut held = Vec::new();
    let mut rest = RecordBatch::new_empty(with_place.clone());
    for &length in lengths {
        while rest.num_rows() < length {
            let next = results.try_next().await?;
            let next = next.ok_or_else(|| Error::Bug("a window has too few results".to_owned()))?;
            rest = concat(&with_place, &[rest, next])?;
        }
        let own = rest.slice(0, length);
        held.push(
            task.run
                .store
                .hold(label(&own.columns()[2..], &bound.results, length)?)?,
        );
        rest = compact(&rest.slice(length, rest.num_rows() - length), 2)?;
    }
    Ok(held)
}

async fn sorted(
    task: &Task,
    rows: Batches,
    schema: &SchemaRef,
    keys: Vec<SortKey>,
) -> Result<Batches> {
    let rows = HeldRows::of(task, rows).await?;
    Ok(rows.sorted(task, schema, keys).await?.into_batches(schema))
}

/// Adds a `column` that numbers the runs of `keys`.
fn with_runs(
    task: &Task,
    rows: Batches,
    schema: &SchemaRef,
    keys: Vec<String>,
    column: &str,
) -> Result<(Batches, SchemaRef)> {
    let fields = schema.fields().iter().map(|it| (**it).clone());
    let numbered = schema_of(fields.chain([field(column, &DataType::Int64)]));
    let runs = NumberRuns {
        keys,
        column: column.to_owned(),
    };
    let mut number = runs.start(task, schema, &numbered)?;
    Ok((rows.map(move |batch| number(batch?)).boxed(), numbered))
}

/// Gives each row the results of its last peer. The batches come out from the last to the first.
fn of_last_peers(results: Vec<Held>) -> Batches {
    // The first row of the batch that follows.
    let mut next: Option<RecordBatch> = None;
    let batches = results
        .into_iter()
        .rev()
        .filter(|held| held.rows() > 0)
        .map(move |held| {
            let own = held.into_batch()?;
            let rows = own.num_rows();
            let both = concat(
                own.schema_ref(),
                &Vec::from_iter([own.clone()].into_iter().chain(next.take())),
            )?;
            let peers = both.column(0).as_primitive::<Int64Type>().values();
            let mut lasts: Vec<u32> = (0..peers.len() as u32).collect();
            for row in (1..peers.len())
                .rev()
                .filter(|&row| peers[row - 1] == peers[row])
            {
                lasts[row - 1] = lasts[row];
            }
            let found = take(&both, &UInt32Array::from(lasts).slice(0, rows))?;
            next = Some(compact(&found.slice(0, 1), 1)?);
            let columns = [&own.columns()[..2], &found.columns()[2..]].concat();
            batch_of(own.schema_ref(), columns, rows)
        });
    stream::iter(batches).boxed()
}
