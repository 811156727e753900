//! Moves rows between the copies of two nodes.
//!
//! To add a method to `partition`, write a file with its [`KeyMethod`], and list it in
//! [`KEY_METHODS`].

mod hash;
mod method;
mod modulo;
pub mod range;
mod router;
mod skew;

use std::fmt;
use std::sync::Arc;

use anabranch_core::BoxError;
use anabranch_core::wording::listed;
use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;

use crate::plan::{Demand, Passage};

pub(crate) use hash::{HASH, mix};
pub use hash::{hash_rows, scale};
pub use method::KeyMethod;
pub(crate) use router::{Router, scatter};
pub(crate) use skew::KeySample;

pub const KEY_METHODS: &[KeyMethod] = &[HASH, modulo::MOD];

/// Decides which partition each row goes to.
pub trait Partitioner: Send + Sync {
    /// Gives each row a number below `partitions`. `keys` holds the columns that the step lists
    /// under `by`, with text as `Utf8View`.
    ///
    /// Batches come from several threads, cut at any row, so a row's number should depend on its
    /// keys alone.
    fn partition(&self, keys: &[ArrayRef], partitions: usize) -> Result<Vec<u32>, BoxError>;
}

#[derive(Clone)]
pub struct Exchange {
    pub routing: Routing,
    /// Whether all rows reach disk before any is read.
    pub is_staged: bool,
    pub spread: Option<Spread>,
}

/// Picks each row's worker by a hash of `keys`. The routing then picks one of that worker's
/// receivers.
#[derive(Clone)]
pub struct Spread {
    pub keys: Vec<String>,
    pub workers: usize,
}

#[derive(Clone)]
pub enum Routing {
    /// Everything to the one receiver.
    Gather,
    /// One sender's rows to the one receiver.
    Only(usize),
    /// A slice of each batch to each receiver.
    Deal,
    /// Each row to the next receiver.
    RoundRobin,
    /// Everything to every receiver.
    Broadcast,
    Keyed {
        method: String,
        partitioner: Arc<dyn Partitioner>,
        /// The columns that the partitioner gets.
        inputs: Vec<String>,
        /// The columns that the user thinks of as the key.
        keys: Vec<String>,
    },
}

impl Routing {
    /// Whether each row goes to one receiver, without regard to the other rows, and none is refused.
    pub(crate) fn is_plain(&self) -> bool {
        match self {
            Self::Gather | Self::Deal => true,
            Self::Keyed { method, .. } => method == HASH.name,
            Self::Only(_) | Self::RoundRobin | Self::Broadcast => false,
        }
    }

    /// To the partition whose number is in the `bigint` column `number`, which was worked out from
    /// `keys`.
    pub fn by_number(method: &str, number: String, keys: Vec<String>) -> Self {
        Self::Keyed {
            method: method.to_owned(),
            partitioner: Arc::new(Numbered),
            inputs: vec![number],
            keys,
        }
    }
}

struct Numbered;

impl Partitioner for Numbered {
    fn partition(&self, keys: &[ArrayRef], partitions: usize) -> Result<Vec<u32>, BoxError> {
        let numbers = keys[0].as_primitive::<Int64Type>().iter();
        let checked = numbers.map(|number| match number {
            Some(number) => {
                u32::try_from(number).map_err(|_| router::out_of_range(number, partitions))
            }
            None => Err(router::out_of_range("null", partitions)),
        });
        Ok(checked.collect::<Result<_, _>>()?)
    }
}

impl From<Routing> for Exchange {
    fn from(routing: Routing) -> Self {
        Self {
            routing,
            is_staged: false,
            spread: None,
        }
    }
}

impl Exchange {
    pub fn demand(&self, wanted: &Demand) -> Demand {
        let wanted = &self
            .spread
            .as_ref()
            .map_or_else(|| wanted.clone(), |spread| wanted.and(&spread.keys));
        match &self.routing {
            Routing::Gather if !self.is_staged => wanted.clone(),
            Routing::Keyed { inputs, keys, .. } => wanted.and(inputs.iter().chain(keys)),
            Routing::RoundRobin => Demand {
                rows: None,
                ..wanted.clone().ordered()
            },
            _ => Demand {
                rows: None,
                ..wanted.clone()
            },
        }
    }

    pub fn passage(&self) -> Passage<'_> {
        if matches!(self.routing, Routing::RoundRobin) {
            Passage::Closed
        } else {
            Passage::Open
        }
    }
}

impl fmt::Display for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.routing {
            Routing::Gather => write!(f, "gather"),
            Routing::Only(_) => write!(f, "take one partition"),
            Routing::Deal => write!(f, "deal"),
            Routing::RoundRobin => write!(f, "round_robin"),
            Routing::Broadcast => write!(f, "mirror"),
            Routing::Keyed { method, keys, .. } if keys.is_empty() => write!(f, "{method}"),
            Routing::Keyed { method, keys, .. } => write!(f, "{method} by {}", listed(keys)),
        }?;
        self.spread
            .iter()
            .try_for_each(|spread| write!(f, ", inside the worker of {}", listed(&spread.keys)))?;
        f.write_str(if self.is_staged {
            ", staged on disk"
        } else {
            ""
        })
    }
}
