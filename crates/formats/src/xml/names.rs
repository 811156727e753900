//! Names the elements and attributes of records. A name loses its namespace's prefix, unless two
//! would then be the same.

use std::collections::HashMap;

use quick_xml::name::QName;

/// By the parent's name and the name without a prefix, the first spelling that the document had.
#[derive(Default)]
pub(super) struct Names(HashMap<(String, String), String>);

impl Names {
    pub fn of(&mut self, parent: &str, name: QName<'_>) -> String {
        let local = name.local_name().as_ref().to_owned();
        let whole: &str = name.as_ref();
        let first = self
            .0
            .entry((parent.to_owned(), local.clone()))
            .or_insert_with(|| whole.to_owned());
        match name.prefix() {
            _ if first == whole => local,
            Some(_) => whole.to_owned(),
            None => format!(":{local}"),
        }
    }
}
