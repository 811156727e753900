//! The values of `method`.

use std::sync::LazyLock;

use anabranch_engine::exchange::{KEY_METHODS, KeyMethod};
use anabranch_engine::operators::keys::is_sortable;
use anabranch_pipeline::choice;
use arrow::datatypes::DataType;
use itertools::Itertools;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};

static ALL: LazyLock<Vec<Method>> = LazyLock::new(|| {
    let others = [
        Method::Range,
        Method::RoundRobin,
        Method::Mirror,
        Method::Custom,
    ];
    KEY_METHODS
        .iter()
        .copied()
        .map(Method::Keyed)
        .chain(others)
        .collect()
});
static NAMES: LazyLock<Vec<&str>> =
    LazyLock::new(|| ALL.iter().map(|method| method.words().0).collect());

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    Keyed(KeyMethod),
    Range,
    RoundRobin,
    Mirror,
    Custom,
}

impl Method {
    /// The method's name and description.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Keyed(method) => (method.name, method.description),
            Self::Range => ("range", "By ordered, balanced ranges of the key."),
            Self::RoundRobin => ("round_robin", "Each partition in turn."),
            Self::Mirror => ("mirror", "Every partition gets every row."),
            Self::Custom => (
                "custom",
                "By `expression`, or by the partitioner called `name`.",
            ),
        }
    }

    pub fn needs_key(self) -> bool {
        matches!(self, Self::Keyed(_) | Self::Range)
    }

    pub fn accepts(self, key: &DataType) -> bool {
        match self {
            Self::Keyed(method) => (method.accepts)(key),
            Self::Range => is_sortable(key),
            Self::RoundRobin | Self::Mirror | Self::Custom => true,
        }
    }
}

impl<'de> Deserialize<'de> for Method {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        choice::among(&NAMES, from).map(|index| ALL[index])
    }
}

impl JsonSchema for Method {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Method".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let one = |(name, description)| json_schema!({"description": description, "type": "string", "const": name});
        let all = ALL.iter().map(|method| one(method.words())).collect_vec();
        json_schema!({"description": "How a row's partition is chosen.", "oneOf": all})
    }
}
