//! Finds values in an XML text by XPath 1.0.

use anabranch_core::columns::abbreviate;
use arrow::array::ArrayRef;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use sxd_document::dom::Document;
use sxd_xpath::nodeset::Node;
use sxd_xpath::{Context, Factory, Value, XPath};

use super::arguments::list_of_text;
use super::{Arguments, Function, Kind};

pub(super) const FUNCTIONS: &[Function] = &[Function::new(
    "xpath_values",
    &[
        ("xml", Kind::Text),
        ("path", Kind::Text),
        ("inner", Kind::Text),
    ],
    list_of_text,
    xpath_values,
)
.requiring(2)];

/// The library recurses at each bracket of a path, and at each level of a document.
const MAX_PATH_BYTES: usize = 1000;
const MAX_BRACKETS: usize = 32;
const MAX_DEPTH: usize = 100;

fn xpath_values(arguments: &Arguments) -> Result<ArrayRef> {
    let mut paths = arguments.setting([1, 2], |[path, inner]| {
        Ok((
            compile(path)?,
            compile(if inner.is_empty() { "." } else { inner })?,
        ))
    })?;
    arguments.each_list(|row, values| {
        let text = arguments.texts(0).value(row);
        let package = sxd_document::parser::parse(text)
            .map_err(|why| exec_datafusion_err!("`{}` is not XML: {why}", abbreviate(text)))?;
        let document = package.as_document();
        check_depth(document)?;
        let context = Context::new();
        let (path, inner) = paths.at(row)?;
        let failed = |why| exec_datafusion_err!("the XPath cannot be worked out: {why}");
        let nodes = match path.evaluate(&context, document.root()).map_err(failed)? {
            Value::Nodeset(nodes) => nodes.document_order(),
            other => {
                values.push(Some(&other.string()));
                return Ok(());
            }
        };
        for node in nodes {
            match inner.evaluate(&context, node).map_err(failed)? {
                Value::Nodeset(none) if none.size() == 0 => values.push(None),
                found => values.push(Some(&found.string())),
            }
        }
        Ok(())
    })
}

fn compile(path: &str) -> Result<XPath> {
    let refused = |why: &str| exec_datafusion_err!("`{}` is no XPath: {why}", abbreviate(path));
    if path.len() > MAX_PATH_BYTES || path.matches(['(', '[']).count() > MAX_BRACKETS {
        return Err(refused("it is too long"));
    }
    // The library panics at a prefix that it does not know.
    let outside_quotes = path.split(['\'', '"']).step_by(2);
    if outside_quotes
        .map(|part| part.replace("::", ""))
        .any(|part| part.contains(':'))
    {
        return Err(refused(
            "it has a namespace's prefix; write *[local-name() = 'name']",
        ));
    }
    let built = Factory::new().build(path);
    let built = built.map_err(|why| refused(&why.to_string()))?;
    built.ok_or_else(|| refused("it is empty"))
}

fn check_depth(document: Document<'_>) -> Result<()> {
    let mut level = vec![Node::Root(document.root())];
    for _ in 0..=MAX_DEPTH + 1 {
        level = level.iter().flat_map(Node::children).collect();
    }
    match level.is_empty() {
        true => Ok(()),
        false => exec_err!("the XML nests more than {MAX_DEPTH} deep"),
    }
}
