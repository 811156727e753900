//! What a target stores about one source. A stored format.

pub(crate) mod owner;

use std::collections::BTreeMap;

use anabranch_commit::Ledger;
use anabranch_core::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use owner::Owner;

const VERSION: u32 = 2;

/// How far a target holds a source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub version: u32,
    /// `None` in version 1, where one cursor stood for all of a pipeline's targets.
    pub owner: Option<Owner>,
    /// The run that has last moved it, unless it has been reset since.
    pub run_id: Option<String>,
    /// `None` after a reset.
    pub position: Option<Position>,
    /// Rises with each commit that moves it. Of a read's cursors, the one with the greatest is
    /// furthest ahead.
    #[serde(default)]
    pub generation: u64,
    /// Whether the user has accepted what has changed behind it, so that the next run goes on.
    #[serde(default)]
    pub is_accepted: bool,
    /// Whether the user has said that the target has the source's rows, so that the next run only
    /// notes them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_baseline: bool,
    /// Whether a write without this cursor has replaced all rows of the target since the cursor
    /// last moved.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_overwritten: bool,
}

/// A place in a source. Only the kind of read that wrote it knows what it holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position(BTreeMap<String, serde_json::Value>);

/// The position of one kind of read.
pub trait Mark: Serialize + DeserializeOwned {
    /// The key that it is stored under.
    const KIND: &str;
}

/// A cursor as a target's ledger has it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stored {
    pub name: String,
    pub cursor: Cursor,
}

impl Cursor {
    pub fn at_start(owner: Owner) -> Self {
        Self {
            version: VERSION,
            owner: Some(owner),
            run_id: None,
            position: None,
            generation: 0,
            is_accepted: false,
            is_baseline: false,
            is_overwritten: false,
        }
    }

    /// The same position as that of `owner`. The targets' number is kept, since it tells how the
    /// rows were placed.
    pub fn taken_over_by(self, owner: &Owner) -> Self {
        let partitions = self
            .owner
            .as_ref()
            .map_or(owner.partitions, |old| old.partitions);
        Self {
            version: VERSION,
            owner: Some(Owner {
                partitions,
                ..owner.clone()
            }),
            ..self
        }
    }

    pub fn encode(&self) -> Result<String> {
        anabranch_storage::to_json(self)
    }
}

impl Stored {
    pub fn decode(name: &str, text: &str) -> Result<Self> {
        let cursor = anabranch_storage::decode_versioned(
            text.as_bytes(),
            VERSION,
            &format!("the cursor `{name}`"),
        )?;
        Ok(Self {
            name: name.to_owned(),
            cursor,
        })
    }

    pub fn read(ledger: &dyn Ledger, name: &str) -> Result<Option<Self>> {
        ledger
            .cursor(name)?
            .map(|text| Self::decode(name, &text))
            .transpose()
    }

    /// The cursors among `names` that the ledger still has.
    pub fn read_all<'a>(
        ledger: &dyn Ledger,
        names: impl IntoIterator<Item = &'a String>,
    ) -> Result<Vec<Self>> {
        names
            .into_iter()
            .filter_map(|name| Self::read(ledger, name).transpose())
            .collect()
    }

    /// What `cursor adopt --from` calls it.
    pub fn id(&self) -> String {
        format!(
            "{:08x}",
            twox_hash::XxHash3_64::oneshot(self.name.as_bytes()) as u32
        )
    }
}

impl Position {
    pub fn of<M: Mark>(mark: &M) -> Result<Self> {
        let state = serde_json::to_value(mark).map_err(|error| Error::user(error.to_string()))?;
        Ok(Self([(M::KIND.to_owned(), state)].into()))
    }

    /// `None` if another kind of read wrote it.
    pub fn mark<M: Mark>(&self) -> Result<Option<M>> {
        let mark = self.0.get(M::KIND).map(M::deserialize).transpose();
        mark.map_err(|error| Error::user(format!("a cursor cannot be read: {error}")))
    }
}
