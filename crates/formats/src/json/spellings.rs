//! The spelling of each key's values in one file, by that file's first records.

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

use itertools::Itertools;
use regex::Regex;

use super::parse;
use super::records::Framing;
use crate::types::from_json::markup::Markup;
use crate::values::spelling::{Evidence, Mark, Separation, Spelling};

/// What only some spellings take: a date with the year last, or a comma among digits.
static NOT_PLAIN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"\d[/-]\d\d?[/-]\d{4}|"-?[\d.]*\d,\d"#).ok());

pub(super) struct Spellings {
    markup: Markup,
    framing: Framing,
    head: String,
    by_key: OnceLock<HashMap<String, Spelling>>,
}

impl Spellings {
    pub fn new(markup: Markup, framing: Framing, head: String) -> Self {
        Self {
            markup,
            framing,
            head,
            by_key: OnceLock::new(),
        }
    }

    /// The spelling of all texts below `key`, at any depth.
    pub fn of(&self, key: &str) -> Spelling {
        let found = self.by_key.get_or_init(|| self.find()).get(key).copied();
        match self.markup {
            Markup::Json => Spelling {
                mark: Mark::Json,
                order: found.and_then(|found| found.order),
            },
            Markup::Xml => found.unwrap_or(Spelling {
                mark: Mark::LikelyPoint,
                order: None,
            }),
        }
    }

    fn find(&self) -> HashMap<String, Spelling> {
        if !NOT_PLAIN
            .as_ref()
            .is_some_and(|pattern| pattern.is_match(&self.head))
        {
            return HashMap::new();
        }
        let records = self
            .framing
            .split(&self.head)
            .into_iter()
            .filter_map(|record| parse(&self.head[record]).ok());
        let by_key = records.flat_map(|members| members.0).into_group_map();
        let (keys, evidence): (Vec<_>, Vec<_>) = by_key
            .into_iter()
            .map(|(key, values)| {
                let texts = values
                    .into_iter()
                    .flat_map(|raw| raw.split('"').skip(1).step_by(2));
                (
                    key.into_owned(),
                    Evidence::of(texts.filter(|text| text.contains(|c: char| c.is_ascii_digit()))),
                )
            })
            .unzip();
        keys.into_iter()
            .zip(Spelling::of_columns(&evidence, Separation::Markup))
            .collect()
    }
}
