//! An element of a record, on its way to JSON.

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::json;

use crate::types::from_json::markup::ELEMENT_TEXT;

pub(super) struct Element {
    pub name: String,
    pub attributes: Vec<(String, String)>,
    pub text: String,
    /// By name, the JSON of each.
    children: IndexMap<String, Vec<String>>,
}

impl Element {
    pub fn new(name: String) -> Self {
        Self {
            name,
            attributes: Vec::new(),
            text: String::new(),
            children: IndexMap::new(),
        }
    }

    pub fn add(&mut self, child: Self) {
        let value = if child.is_leaf() {
            child.text_as_json()
        } else {
            child.as_object()
        };
        self.children.entry(child.name).or_default().push(value);
    }

    /// One that holds only a text is a record of one column, which has its name.
    pub fn into_record(self) -> String {
        match self.is_leaf() && !self.text.trim().is_empty() {
            true => format!("{{{}:{}}}", json!(self.name), self.text_as_json()),
            false => self.as_object(),
        }
    }

    fn is_leaf(&self) -> bool {
        self.attributes.is_empty() && self.children.is_empty()
    }

    fn text_as_json(&self) -> String {
        json!(Some(&self.text).filter(|text| !text.trim().is_empty())).to_string()
    }

    /// A key that is taken gets a sign in front: `@` for an attribute, and `#` for the text.
    fn as_object(&self) -> String {
        let has_text = !self.text.trim().is_empty();
        let attributes = self.attributes.iter().map(|(name, value)| {
            let is_taken = self.children.contains_key(name) || has_text && name == ELEMENT_TEXT;
            (
                if is_taken {
                    format!("@{name}")
                } else {
                    name.clone()
                },
                json!(value).to_string(),
            )
        });
        let children = self
            .children
            .iter()
            .map(|(name, values)| match &values[..] {
                [only] => (name.clone(), only.clone()),
                several => (name.clone(), format!("[{}]", several.join(","))),
            });
        let sign = if self.children.contains_key(ELEMENT_TEXT) {
            "#"
        } else {
            ""
        };
        let text = has_text.then(|| (format!("{sign}{ELEMENT_TEXT}"), self.text_as_json()));
        let mut members = attributes
            .chain(children)
            .chain(text)
            .map(|(key, value)| format!("{}:{value}", json!(key)));
        format!("{{{}}}", members.join(","))
    }
}
