//! The values that a document's own DTD gives to attributes which an element leaves out.

use std::collections::HashMap;
use std::sync::LazyLock;

use anabranch_pipeline::Diagnostic;
use quick_xml::events::attributes::Attribute;
use quick_xml::name::QName;
use regex::Regex;

/// What the defaults of one kind of element may add to each of them.
const MAX_BYTES: usize = 4 << 10;

/// A comment, or an element's name and the definitions of its attributes.
static LIST: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"(?s)<!--.*?-->|<!ATTLIST\s+([^\s>]+)((?:"[^"]*"|'[^']*'|[^"'>])*)>"#).ok()
});

/// An attribute's name and its type, and then a default in either kind of quotes, or none.
static DEFINITION: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let name_and_type = r"(\S+)\s+(?:(?:NOTATION\s+)?\([^)]*\)|\w+)";
    let default = r#"#REQUIRED|#IMPLIED|(?:#FIXED\s+)?(?:"([^"]*)"|'([^']*)')"#;
    Regex::new(&format!(r"{name_and_type}\s+(?:{default})")).ok()
});

/// For each element's name, the names of its attributes, each with its default as written.
#[derive(Default)]
pub(super) struct Defaults(HashMap<String, Vec<(String, String)>>);

impl Defaults {
    /// Takes in the declarations of a DOCTYPE. Of two for one attribute, the first stands.
    pub fn declare(&mut self, doctype: &str) -> Result<(), Diagnostic> {
        let lists = LIST.iter().flat_map(|list| list.captures_iter(doctype));
        for (element, definitions) in lists.filter_map(|list| list.get(1).zip(list.get(2))) {
            let known = self.0.entry(element.as_str().to_owned()).or_default();
            let definitions = DEFINITION
                .iter()
                .flat_map(|definition| definition.captures_iter(definitions.as_str()));
            for definition in definitions {
                let is_new = known.iter().all(|(name, _)| *name != definition[1]);
                let default = definition.get(2).or(definition.get(3)).filter(|_| is_new);
                known.extend(default.map(|it| (definition[1].to_owned(), it.as_str().to_owned())));
                let sizes = known.iter().map(|(name, value)| name.len() + value.len());
                if sizes.sum::<usize>() > MAX_BYTES {
                    return Err(Diagnostic::new(
                        "the DTD gives one element more than 4 KiB of default attributes",
                    ));
                }
            }
        }
        Ok(())
    }

    /// Adds the defaults of `element` to the attributes that it has.
    pub fn complete<'a>(&'a self, element: QName<'_>, attributes: &mut Vec<Attribute<'a>>) {
        for (name, value) in self.0.get(element.as_ref()).into_iter().flatten() {
            let key = QName(name);
            if attributes.iter().all(|given| given.key != key) {
                let value = value.as_str().into();
                attributes.push(Attribute { key, value });
            }
        }
    }
}
