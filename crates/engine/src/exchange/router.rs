//! The sending end of an exchange: cuts each batch into one part for each receiver.

use std::fmt::Display;
use std::sync::Arc;

use anabranch_core::batches::take;
use anabranch_core::columns::{Conformer, columns};
use anabranch_core::{Error, Result};
use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::{Exchange, KeySample, Routing, Spread, hash};

pub(crate) struct Router {
    routing: Routing,
    spread: Option<Spread>,
    sender: usize,
    receivers: usize,
    /// The receiver whose turn it is, in each worker that the rows are spread over.
    turns: Vec<usize>,
    /// Drops the columns that only the routing needed.
    conformer: Conformer,
    sample: Option<Arc<Mutex<KeySample>>>,
}

impl Router {
    pub fn new(
        exchange: &Exchange,
        sender: usize,
        receivers: usize,
        output: SchemaRef,
        sample: Option<Arc<Mutex<KeySample>>>,
    ) -> Self {
        Self {
            routing: exchange.routing.clone(),
            sender,
            receivers,
            spread: exchange.spread.clone(),
            turns: vec![0; exchange.spread.as_ref().map_or(1, |spread| spread.workers)],
            conformer: Conformer::new(output),
            sample,
        }
    }

    pub fn splits_batches(&self) -> bool {
        !matches!(
            self.routing,
            Routing::Gather | Routing::Only(_) | Routing::Broadcast
        )
    }

    /// The parts that are not empty, each with its receiver. Rows keep their order.
    pub fn route(&mut self, input: RecordBatch) -> Result<Vec<(usize, RecordBatch)>> {
        let batch = self.conformer.conform(&input)?;
        let rows = batch.num_rows();
        let receivers = self.receivers;
        let each = receivers / self.turns.len();
        let workers = self.spread.as_ref().map(|spread| {
            Result::<_>::Ok(hash::workers_of(
                &columns(&input, &spread.keys)?,
                spread.workers,
            )?)
        });
        let workers = workers.transpose()?;
        match &self.routing {
            Routing::Only(sender) if *sender != self.sender => Ok(Vec::new()),
            Routing::Gather | Routing::Only(_) | Routing::Broadcast => Ok((0..receivers)
                .map(|receiver| (receiver, batch.clone()))
                .collect()),
            Routing::Deal => {
                let turn = self.turns[0];
                self.turns[0] = (turn + rows) % receivers;
                let start = |part: usize| part * (rows / receivers) + part.min(rows % receivers);
                let slice = |part| batch.slice(start(part), start(part + 1) - start(part));
                Ok((0..receivers.min(rows))
                    .map(|part| ((turn + part) % receivers, slice(part)))
                    .collect())
            }
            Routing::RoundRobin => {
                let mut places = workers.unwrap_or_else(|| vec![0; rows]);
                for place in &mut places {
                    let turn = &mut self.turns[*place as usize];
                    *place = (*place as usize * each + *turn) as u32;
                    *turn = if *turn + 1 == each { 0 } else { *turn + 1 };
                }
                scatter(&batch, &places, receivers)
            }
            Routing::Keyed {
                partitioner,
                inputs,
                keys,
                ..
            } => {
                let places = partitioner.partition(&columns(&input, inputs)?, each);
                let mut places = places.map_err(|error| Error::user(error.to_string()))?;
                if places.len() != rows {
                    return Err(Error::user(format!(
                        "the partitioner placed {} rows of {rows}",
                        places.len()
                    )));
                }
                if let Some(place) = places
                    .iter()
                    .copied()
                    .max()
                    .filter(|place| *place as usize >= each)
                {
                    return Err(Error::user(out_of_range(place, each)));
                }
                places
                    .iter_mut()
                    .zip(workers.unwrap_or_default())
                    .for_each(|(place, worker)| *place += worker * each as u32);
                if let Some(sample) = self.sample.as_ref().filter(|_| !keys.is_empty()) {
                    sample.lock().observe(&input, keys, &places)?;
                }
                scatter(&batch, &places, receivers)
            }
        }
    }
}

pub(super) fn out_of_range(place: impl Display, partitions: usize) -> String {
    format!(
        "a row's partition is {place}, and must be from 0 to {}",
        partitions - 1
    )
}

/// Splits a batch by each row's place, with a counting sort.
pub(crate) fn scatter(
    batch: &RecordBatch,
    places: &[u32],
    receivers: usize,
) -> Result<Vec<(usize, RecordBatch)>> {
    let mut sizes = vec![0_u32; receivers];
    places.iter().for_each(|&place| sizes[place as usize] += 1);
    if let Some(only) = sizes.iter().position(|&size| size as usize == places.len()) {
        return Ok(vec![(only, batch.clone())]);
    }
    let mut ends: Vec<u32> = sizes
        .iter()
        .scan(0, |start, size| {
            Some(std::mem::replace(start, *start + size))
        })
        .collect();
    let mut order = vec![0; places.len()];
    for (&place, row) in places.iter().zip(0..) {
        order[ends[place as usize] as usize] = row;
        ends[place as usize] += 1;
    }
    let order = UInt32Array::from(order);
    let filled = (0..receivers).filter(|&receiver| sizes[receiver] > 0);
    let rows_of = |receiver: usize| {
        order.slice(
            (ends[receiver] - sizes[receiver]) as usize,
            sizes[receiver] as usize,
        )
    };
    filled
        .map(|receiver| Ok((receiver, take(batch, &rows_of(receiver))?)))
        .collect()
}
