//! The entities that a document declares. None is read from a file, and all expand within bounds.

use std::collections::HashMap;
use std::sync::LazyLock;

use anabranch_core::columns::abbreviate;
use anabranch_pipeline::Diagnostic;
use quick_xml::escape::{resolve_xml_entity, unescape_with};
use regex::Regex;

/// What the declared entities of one document may expand to, in all.
const MAX_BYTES: usize = 64 << 20;
const MAX_ENTITY_BYTES: usize = 64 << 10;
const MAX_ENTITIES: usize = 10_000;

/// A comment, or an entity's name with its text in either kind of quotes.
static DECLARATION: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"(?s)<!--.*?-->|<!ENTITY\s+([^\s%]+)\s+(?:"([^"]*)"|'([^']*)'|\w)"#).ok()
});

#[derive(Default)]
pub(super) struct Entities {
    /// Each one's whole text, or why it has none.
    declared: HashMap<String, Result<String, String>>,
    expanded_bytes: usize,
}

impl Entities {
    /// Takes in the declarations of a DOCTYPE. An entity can use those above it.
    pub fn declare(&mut self, doctype: &str) -> Result<(), Diagnostic> {
        for declaration in DECLARATION
            .iter()
            .flat_map(|pattern| pattern.captures_iter(doctype))
        {
            let Some(name) = declaration.get(1).map(|name| name.as_str()) else {
                continue;
            };
            if self.declared.len() == MAX_ENTITIES {
                return Err(Diagnostic::new(
                    "the XML declares more than 10,000 entities",
                ));
            }
            let text = match declaration
                .get(2)
                .or(declaration.get(3))
                .map(|text| text.as_str())
            {
                None => Err("is in another file, which is never read".to_owned()),
                Some(text) if text.contains('<') => Err("holds elements".to_owned()),
                Some(text) if text.len() + self.size_of_references(text) > MAX_ENTITY_BYTES => Err(
                    format!("expands to more than {} KiB", MAX_ENTITY_BYTES >> 10),
                ),
                Some(text) => {
                    self.charge(self.size_of_references(text))?;
                    let expanded = unescape_with(text, |name| self.text(name));
                    expanded.map(String::from).map_err(|_| {
                        "uses one that is too large, or is not declared above it".to_owned()
                    })
                }
            };
            self.declared.entry(name.to_owned()).or_insert(text);
        }
        Ok(())
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        resolve_xml_entity(name).or_else(|| self.declared.get(name)?.as_deref().ok())
    }

    /// The text of the entity `name`.
    pub fn expand(&mut self, name: &str) -> Result<String, Diagnostic> {
        self.charge_for(&format!("&{name};"))?;
        self.text(name)
            .map(str::to_owned)
            .ok_or_else(|| refusal(name, "is not declared"))
    }

    /// Counts what the references in `raw` expand to.
    pub fn charge_for(&mut self, raw: &str) -> Result<(), Diagnostic> {
        let unusable = references(raw)
            .find_map(|name| Some(refusal(name, self.declared.get(name)?.as_ref().err()?)));
        unusable.map_or_else(|| self.charge(self.size_of_references(raw)), Err)
    }

    fn charge(&mut self, bytes: usize) -> Result<(), Diagnostic> {
        self.expanded_bytes += bytes;
        match self.expanded_bytes > MAX_BYTES {
            true => Err(Diagnostic::new(format!(
                "the XML's entities expand to more than {} MiB",
                MAX_BYTES >> 20
            ))),
            false => Ok(()),
        }
    }

    fn size_of_references(&self, raw: &str) -> usize {
        references(raw)
            .filter_map(|name| self.declared.get(name)?.as_ref().ok())
            .map(String::len)
            .sum()
    }
}

fn references(raw: &str) -> impl Iterator<Item = &str> {
    raw.split('&')
        .skip(1)
        .filter_map(|rest| Some(rest.split_once(';')?.0))
}

fn refusal(name: &str, cause: &str) -> Diagnostic {
    Diagnostic::new(format!("the entity `&{};` {cause}", abbreviate(name)))
}
