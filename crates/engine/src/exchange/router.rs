//! The sending end of an exchange: cuts each batch into one part for each receiver.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::{Exchange, KeySample, Routing};
use crate::columns::{Conformer, columns};
use crate::error::{Error, Result};
use crate::operators::take;

pub(crate) struct Router {
    routing: Routing,
    sender: usize,
    receivers: usize,
    /// The receiver whose turn it is.
    turn: usize,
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
            turn: 0,
            conformer: Conformer::new(output),
            sample,
        }
    }

    /// The parts that are not empty, each with its receiver. Rows keep their order.
    pub fn route(&mut self, input: RecordBatch) -> Result<Vec<(usize, RecordBatch)>> {
        let batch = self.conformer.conform(&input)?;
        let (rows, receivers, turn) = (batch.num_rows(), self.receivers, self.turn);
        self.turn = (turn + rows) % receivers;
        match &self.routing {
            Routing::Only(sender) if *sender != self.sender => Ok(Vec::new()),
            Routing::Gather | Routing::Only(_) | Routing::Broadcast => {
                Ok((0..receivers).map(|receiver| (receiver, batch.clone())).collect())
            }
            Routing::Deal => {
                let start = |part: usize| part * (rows / receivers) + part.min(rows % receivers);
                let slice = |part| batch.slice(start(part), start(part + 1) - start(part));
                Ok((0..receivers.min(rows)).map(|part| ((turn + part) % receivers, slice(part))).collect())
            }
            Routing::RoundRobin => {
                let places: Vec<u32> = (0..receivers as u32).cycle().skip(turn).take(rows).collect();
                scatter(&batch, &places, receivers)
            }
            Routing::Keyed { partitioner, inputs, keys, .. } => {
                let places = partitioner.partition(&columns(&input, inputs)?, receivers);
                let places = places.map_err(|error| Error::user(error.to_string()))?;
                if places.len() != rows {
                    return Err(Error::user(format!("the partitioner placed {} rows of {rows}", places.len())));
                }
                if let Some(place) = places.iter().copied().max().filter(|place| *place as usize >= receivers) {
                    return Err(Error::user(out_of_range(place, receivers)));
                }
                if let Some(sample) = self.sample.as_ref().filter(|_| !keys.is_empty()) {
                    sample.lock().observe(&input, keys, &places)?;
                }
                scatter(&batch, &places, receivers)
            }
        }
    }
}

pub(super) fn out_of_range(place: impl Display, partitions: usize) -> String {
    format!("a row's partition is {place}, and must be from 0 to {}", partitions - 1)
}

/// Splits a batch by each row's place, with a counting sort.
pub(crate) fn scatter(batch: &RecordBatch, places: &[u32], receivers: usize) -> Result<Vec<(usize, RecordBatch)>> {
    let mut sizes = vec![0_u32; receivers];
    places.iter().for_each(|&place| sizes[place as usize] += 1);
    if let Some(only) = sizes.iter().position(|&size| size as usize == places.len()) {
        return Ok(vec![(only, batch.clone())]);
    }
    let mut ends: Vec<u32> =
        sizes.iter().scan(0, |start, size| Some(std::mem::replace(start, *start + size))).collect();
    let mut order = vec![0; places.len()];
    for (&place, row) in places.iter().zip(0..) {
        order[ends[place as usize] as usize] = row;
        ends[place as usize] += 1;
    }
    let order = UInt32Array::from(order);
    let filled = (0..receivers).filter(|&receiver| sizes[receiver] > 0);
    let rows_of = |receiver: usize| order.slice((ends[receiver] - sizes[receiver]) as usize, sizes[receiver] as usize);
    filled.map(|receiver| Ok((receiver, take(batch, &rows_of(receiver))?))).collect()
}
