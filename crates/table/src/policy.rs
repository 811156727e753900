//! How a table is laid out and compacted. [`Settings`] is a stored format, in the table's
//! properties.

use std::fmt;

use anabranch_core::Error;
use anabranch_core::columns::{names, type_name};
use anabranch_core::wording::listed;
use anabranch_engine::operators::keys::is_sortable;
use anabranch_pipeline::{Diagnostic, Period};
use anabranch_storage::decode_versioned;
use arrow::datatypes::{DataType, Schema};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::chunk::Granularity;

pub(crate) const PROPERTY: &str = "anabranch.settings";
const VERSION: u32 = 1;
const DEFAULT_ROWS: u64 = 5_000_000;
const MAX_SHARDS: u32 = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub time: Option<Time>,
    pub compaction: Option<Policy>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Time {
    pub column: String,
    /// `None` if the table is one chunk.
    pub chunk: Option<Granularity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Policy {
    pub layout: Layout,
    pub skip_recent: Period,
    pub rollup: Option<Rollup>,
}

/// How a chunk is cut into segments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub scheme: Scheme,
    pub by: Vec<String>,
    pub cut: Cut,
}

/// Which rows of a chunk share a segment.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    /// The rows that come together.
    Dynamic,
    /// The rows whose keys hash alike.
    Hash,
    /// The rows whose keys are near each other.
    Range,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Cut {
    /// The rows to aim for in a segment.
    Rows(u64),
    Shards(u32),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rollup {
    pub granularity: Granularity,
    pub by: Vec<String>,
    pub count: Option<String>,
    pub values: IndexMap<String, Metric>,
}

/// How a rollup combines values. Each gives the same result when it is applied to its own results.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Metric {
    Sum,
    Min,
    Max,
}

impl Settings {
    pub fn decode(property: &str) -> Result<Self, Diagnostic> {
        let name = format!("the property `{PROPERTY}`");
        decode_versioned(property.as_bytes(), VERSION, &name).map_err(Error::into_diagnostic)
    }

    pub fn encode(&self) -> String {
        serde_json::json!(Versioned {
            version: VERSION,
            content: self
        })
        .to_string()
    }

    pub fn rollup(&self) -> Option<&Rollup> {
        self.compaction.as_ref()?.rollup.as_ref()
    }

    /// The time column and its unit, if the table has several chunks.
    pub fn chunking(&self) -> Option<(&str, Granularity)> {
        self.time
            .as_ref()
            .and_then(|time| Some((time.column.as_str(), time.chunk?)))
    }
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            scheme: Scheme::Dynamic,
            by: Vec::new(),
            cut: Cut::Rows(DEFAULT_ROWS),
        }
    }
}

impl Layout {
    /// `by` are columns of `schema`. With those and no `scheme`, it is `range`, or `hash` if there
    /// are `shards`.
    pub fn new(
        scheme: Option<Scheme>,
        by: Vec<String>,
        rows: Option<u64>,
        shards: Option<u32>,
        schema: &Schema,
    ) -> Result<Self, Diagnostic> {
        let implied = if by.is_empty() {
            Scheme::Dynamic
        } else {
            Scheme::Range
        };
        let scheme = scheme.unwrap_or(if shards.is_some() {
            Scheme::Hash
        } else {
            implied
        });
        let refuse = |message: String| Err(Diagnostic::new(message));
        match (scheme, by.is_empty()) {
            (Scheme::Dynamic, false) => {
                return refuse("`dynamic` takes no `by`; `hash` and `range` do".into());
            }
            (Scheme::Hash | Scheme::Range, true) => {
                return refuse(format!("`{scheme}` needs `by`"));
            }
            _ => {}
        }
        let is_key = |key: &DataType| {
            if scheme == Scheme::Hash {
                !key.is_nested()
            } else {
                is_sortable(key)
            }
        };
        if let Some(key) = schema
            .fields()
            .iter()
            .find(|field| by.contains(field.name()) && !is_key(field.data_type()))
        {
            let name = key.name();
            let found = type_name(key.data_type());
            return refuse(format!(
                "`{name}` is {found}, which cannot be a key of `{scheme}`"
            ));
        }
        let cut = match (rows, shards) {
            (Some(_), Some(_)) => return refuse("give `rows` or `shards`, not both".into()),
            (_, Some(_)) if scheme != Scheme::Hash => {
                return refuse(format!("`{scheme}` takes `rows`, not `shards`"));
            }
            (_, Some(shards @ 1..=MAX_SHARDS)) => Cut::Shards(shards),
            (_, Some(_)) => return refuse(format!("`shards` must be from 1 to {MAX_SHARDS}")),
            (Some(0), _) => return refuse("`rows` must be at least 1".into()),
            (rows, None) => Cut::Rows(rows.unwrap_or(DEFAULT_ROWS)),
        };
        Ok(Self { scheme, by, cut })
    }

    /// How many segments a chunk of `rows` should have, if its keys allow.
    pub fn segments(&self, rows: u64) -> u64 {
        match self.cut {
            Cut::Shards(shards) => shards.into(),
            Cut::Rows(target) if self.scheme == Scheme::Range => {
                (rows.saturating_add(target / 2) / target).max(1)
            }
            Cut::Rows(target) => rows.div_ceil(target).max(1),
        }
    }
}

impl Policy {
    /// Checks that it can be followed on a table with these columns and this time.
    pub fn check(&self, schema: &Schema, time: Option<&Time>) -> Result<(), Diagnostic> {
        let chunk = time.and_then(|time| time.chunk);
        if self.skip_recent.seconds > 0 && chunk.is_none() {
            return Err(Diagnostic::new("`skip_recent` needs time chunks")
                .help("write the table with `time`"));
        }
        let Some(rollup) = &self.rollup else {
            return Ok(());
        };
        let time = time.ok_or_else(|| Diagnostic::new("`rollup` needs `time`"))?;
        if let Some(chunk) = chunk.filter(|chunk| !rollup.granularity.divides(*chunk)) {
            let across = Diagnostic::new(format!(
                "a {} of the rollup could span two {chunk}s",
                rollup.granularity
            ));
            return Err(across.help("choose a finer `granularity`, or a larger `chunk`"));
        }
        for name in names(schema) {
            let roles = [&time.column]
                .into_iter()
                .chain(&rollup.by)
                .chain(&rollup.count)
                .chain(rollup.values.keys());
            match roles.filter(|named| *named == name).count() {
                0 => {
                    let lost = Diagnostic::new(format!(
                        "the rollup does not name `{name}`, which it would lose"
                    ));
                    return Err(
                        lost.help("add it to `by` or to `values` under `compaction.rollup`")
                    );
                }
                1 => {}
                _ => {
                    return Err(Diagnostic::new(format!(
                        "`{name}` has two parts in the rollup"
                    )));
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}{}",
            self.scheme,
            if self.by.is_empty() { "" } else { " by " },
            listed(&self.by)
        )?;
        match self.cut {
            Cut::Rows(rows) => write!(f, ", rows {rows}"),
            Cut::Shards(shards) => write!(f, ", shards {shards}"),
        }
    }
}
