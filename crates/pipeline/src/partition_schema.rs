//! Named, reusable sets of partitions.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Diagnostic, Name, Span};

/// The most partitions or copies that a step can have.
pub const MAX_PARTITIONS: usize = 1024;

/// A number of partitions or copies, from 1 to 1024.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "u64")]
pub struct PartitionCount(usize);

impl PartitionCount {
    /// The number.
    pub fn get(self) -> usize {
        self.0
    }
}

impl TryFrom<u64> for PartitionCount {
    type Error = String;

    fn try_from(count: u64) -> Result<Self, String> {
        match usize::try_from(count) {
            Ok(count @ 1..=MAX_PARTITIONS) => Ok(Self(count)),
            _ => Err(format!(
                "the number of partitions or copies must be from 1 to {MAX_PARTITIONS}, not {count}"
            )),
        }
    }
}

/// The partitions of an exchange.
#[derive(Clone, Debug)]
pub enum PartitionSchema {
    /// So many, named by their numbers.
    Count(PartitionCount),
    /// One for each name.
    Names(Vec<String>),
    /// So many on each worker, and the key that picks the worker.
    PerWorker(PartitionCount, Vec<Name>),
}

/// A set of partitions. Give one of `partitions`, `names` and `per_worker`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "PartitionSchema")]
pub(crate) struct Definition {
    /// The number of partitions, which are named 0, 1, ...
    partitions: Option<PartitionCount>,
    /// One partition for each name.
    names: Option<Vec<Name>>,
    /// The number of partitions on each worker.
    per_worker: Option<PartitionCount>,
    /// With `per_worker`, the key that picks the worker.
    #[serde(default)]
    spread_by: Vec<Name>,
}

impl Definition {
    pub(crate) fn validate(self, span: Span) -> Result<PartitionSchema, Diagnostic> {
        if let (Some(key), None) = (self.spread_by.first(), self.per_worker) {
            return Err(key.error("`spread_by` picks a worker, so it needs `per_worker`"));
        }
        match (self.partitions, self.names, self.per_worker) {
            (Some(count), None, None) => Ok(PartitionSchema::Count(count)),
            (None, None, Some(count)) => Ok(PartitionSchema::PerWorker(count, self.spread_by)),
            (None, Some(names), None) => {
                PartitionCount::try_from(names.len() as u64)
                    .map_err(|message| Diagnostic::new(message).at(span))?;
                let mut seen = HashSet::new();
                for name in &names {
                    if matches!(name.as_str(), "" | "." | "..") || name.contains(['/', '\\', '\0'])
                    {
                        return Err(name.error("a partition's name must be usable in a file name"));
                    }
                    if !seen.insert(name.to_lowercase()) {
                        return Err(
                            name.error(format!("the partition name `{}` is repeated", name.value))
                        );
                    }
                }
                Ok(PartitionSchema::Names(
                    names.into_iter().map(|name| name.value).collect(),
                ))
            }
            _ => Err(
                Diagnostic::new("give exactly one of `partitions`, `names` and `per_worker`")
                    .at(span),
            ),
        }
    }
}
