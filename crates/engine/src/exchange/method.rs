//! All that the rest of the engine knows of a method that places rows by their keys alone.

use std::sync::Arc;

use anabranch_core::BoxError;
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::{Partitioner, Routing};

/// A placement by keys. It sends equal keys to the same partition in every exchange, so the steps
/// below can rely on where they are.
#[derive(Clone, Copy, Debug)]
pub struct KeyMethod {
    pub name: &'static str,
    /// For the JSON Schema.
    pub description: &'static str,
    pub takes_one_column: bool,
    pub accepts: fn(&DataType) -> bool,
    /// Whether 0.0 and -0.0, which are equal in SQL, go to one partition.
    pub(crate) unites_zeros: bool,
    pub(super) partition: Partition,
}

/// As [`Partitioner::partition`].
type Partition = fn(&[ArrayRef], usize) -> Result<Vec<u32>, BoxError>;

impl KeyMethod {
    pub fn routing(self, keys: &[String]) -> Routing {
        Routing::Keyed {
            method: self.name.to_owned(),
            partitioner: Arc::new(self),
            inputs: keys.to_vec(),
            keys: keys.to_vec(),
        }
    }
}

impl Partitioner for KeyMethod {
    fn partition(&self, keys: &[ArrayRef], partitions: usize) -> Result<Vec<u32>, BoxError> {
        (self.partition)(keys, partitions)
    }
}

impl PartialEq for KeyMethod {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}
