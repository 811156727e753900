//! Reads XML as it streams by. Each repeating element is rewritten as a JSON record, whose keys are
//! the names of its attributes and children, and `json` takes it from there.

mod defaults;
mod element;
mod entities;
mod names;

use std::io::{BufRead, Read, Write};
use std::sync::Arc;

use anabranch_core::columns::abbreviate;
use anabranch_core::{AtPath, Result};
use anabranch_pipeline::Diagnostic;
use encoding_rs::Encoding;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use crate::files::InputFile;
use crate::files::chunks::TextChunks;
use crate::files::lines::{Counted, RecordWriter, TextPosition};
use crate::format::grid::about;
use crate::format::options::ReadOptions;
use crate::format::{Family, Format};
use crate::json::{self, Syntax};
use defaults::Defaults;
use element::Element;
use entities::Entities;
use names::Names;

pub(crate) const XML: Format = Format {
    extensions: &["xml"],
    family: Family::Xml,
    inspect: |files, options, known, _| json::inspect(files, Syntax::Xml(records), options, known),
    write: None,
    ..json::JSON
};
const MAX_DEPTH: usize = 100;
/// Enough for the declaration.
const DECLARATION_BYTES: u64 = 200;

/// The records of `file`, as a series of JSON objects.
pub(crate) fn records(file: &Arc<InputFile>, options: &ReadOptions) -> Result<TextChunks> {
    let encoding = options
        .encoding
        .map_or_else(|| declared_encoding(file), |given| Ok(Some(given)))?;
    let mut chunks = TextChunks::open(file, encoding)?;
    chunks.skip_lines(options.skip_rows.unwrap_or(0))?;
    let name = file.name.clone();
    let path = options.records.clone();
    chunks.rewritten(move |text, line, out| rewrite(&name, path.as_deref(), text, line, out))
}

/// The encoding that the XML declaration of `file` names.
pub fn declared_encoding(file: &InputFile) -> Result<Option<&'static Encoding>> {
    let mut start = Vec::new();
    file.open_unpacked()?
        .take(DECLARATION_BYTES)
        .read_to_end(&mut start)
        .at_path(&file.name)?;
    let start = String::from_utf8_lossy(&start);
    let Ok(Event::Decl(declaration)) = Reader::from_str(&start).read_event() else {
        return Ok(None);
    };
    // A declaration that can be read as ASCII is not in UTF-16, whatever it says.
    Ok(declaration
        .encoder()
        .filter(|encoding| encoding.is_ascii_compatible()))
}

fn rewrite(
    name: &str,
    path: Option<&str>,
    text: &mut dyn BufRead,
    line: u64,
    out: &mut dyn Write,
) -> Result<()> {
    let progress = TextPosition::at(line);
    let mut reader = Reader::from_reader(Counted {
        text,
        progress: &progress,
    });
    reader.config_mut().expand_empty_elements = true;
    let mut document = Document {
        path,
        ..Document::default()
    };
    let mut writer = RecordWriter { out, line };
    let mut buffer = Vec::new();
    loop {
        if document.record.is_empty() {
            progress.start_record();
            document.record_line = progress.line.get();
        }
        buffer.clear();
        let event = reader.read_event_into(&mut buffer).map_err(broken);
        if matches!(event, Ok(Event::Eof)) {
            return document.finish().map_err(|refusal| about(name, refusal));
        }
        let record = event.and_then(|event| document.take(event));
        let record = record
            .map_err(|refusal| about(&format!("{name}, line {}", progress.line.get()), refusal))?;
        record
            .map_or(Ok(()), |record| writer.write(&record, document.record_line))
            .at_path(name)?;
    }
}

fn broken(cause: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(format!("the XML is broken: {cause}"))
}

/// How far a document has been read. Names are without their namespace's prefix.
#[derive(Default)]
struct Document<'a> {
    /// `None` takes the children of the root.
    path: Option<&'a str>,
    entities: Entities,
    defaults: Defaults,
    element_names: Names,
    attribute_names: Names,
    /// The open elements above the records.
    above: Vec<String>,
    /// The open elements of the record that is being read.
    record: Vec<Element>,
    record_line: u64,
    record_name: Option<String>,
    root: Option<String>,
    /// The element outside the records that has ended last, unless one has started since.
    sibling: Option<String>,
    /// The path of the outermost element that repeats and is no record.
    repeating: Option<Vec<String>>,
    /// The first element below the root that holds others and is no record.
    container: Option<String>,
    /// Whether the element that should hold the records has been seen to hold nothing.
    has_empty_parent: bool,
}

impl Document<'_> {
    /// Returns the record that the event ends.
    fn take(&mut self, event: Event<'_>) -> Result<Option<String>, Diagnostic> {
        let text = match event {
            Event::Start(tag) => return self.start(&tag).map(|()| None),
            Event::End(_) => return Ok(self.end()),
            Event::DocType(declarations) => {
                let declarations = declarations.xml10_content();
                self.entities.declare(&declarations)?;
                return self.defaults.declare(&declarations).map(|()| None);
            }
            Event::Text(text) => text.xml10_content().into_owned(),
            Event::CData(text) => text.xml10_content().into_owned(),
            Event::GeneralRef(reference) => match reference.resolve_char_ref().map_err(broken)? {
                Some(character) => character.into(),
                None => self.entities.expand(&reference)?,
            },
            _ => return Ok(None),
        };
        match self.record.last_mut() {
            Some(element) => element.text.push_str(&text),
            None if self.above.is_empty() && !text.trim().is_empty() => {
                return Err(broken("it has text outside its root"));
            }
            None => {}
        }
        Ok(None)
    }

    fn start(&mut self, tag: &BytesStart<'_>) -> Result<(), Diagnostic> {
        if self.above.len() + self.record.len() == MAX_DEPTH {
            return Err(Diagnostic::new(format!(
                "the XML is nested more than {MAX_DEPTH} deep"
            )));
        }
        let name = tag.local_name().as_ref().to_owned();
        self.root.get_or_insert_with(|| name.clone());
        if self.record.is_empty() && !self.is_record(&name)? {
            let repeats = self.sibling.take().as_ref() == Some(&name);
            self.container = self
                .container
                .take()
                .or_else(|| self.above.get(1).map(|_| self.above.join("/")));
            self.above.push(name);
            if repeats
                && self
                    .repeating
                    .as_ref()
                    .is_none_or(|known| self.above.len() < known.len())
            {
                self.repeating = Some(self.above.clone());
            }
            return Ok(());
        }
        let name = match self.record.last() {
            Some(parent) => self.element_names.of(&parent.name, tag.name()),
            None => name,
        };
        let mut element = Element::new(name);
        let attributes: Result<Vec<_>, _> = tag.attributes().collect();
        let mut attributes = attributes.map_err(broken)?;
        self.defaults.complete(tag.name(), &mut attributes);
        for attribute in attributes {
            let key = attribute.key.as_ref();
            if key != "xmlns" && !key.starts_with("xmlns:") && !key.starts_with("xsi:") {
                self.entities.charge_for(&attribute.value)?;
                let value = attribute.normalized_value_with(XmlVersion::Implicit1_0, 1, |name| {
                    self.entities.text(name)
                });
                element.attributes.push((
                    self.attribute_names.of(&element.name, attribute.key),
                    value.map_err(broken)?.into_owned(),
                ));
            }
        }
        self.record.push(element);
        Ok(())
    }

    /// Whether the element `name`, below those that are open, is a record.
    fn is_record(&mut self, name: &str) -> Result<bool, Diagnostic> {
        let is_record = match self.path {
            None => self.above.len() == 1,
            Some(path) => {
                steps(path).last().is_some_and(|last| matches(last, name))
                    && self.is_in_parent(path)
            }
        };
        let first = if is_record {
            self.record_name.get_or_insert_with(|| name.to_owned())
        } else {
            return Ok(false);
        };
        if self.path.is_none() && first != name {
            let mixed = format!(
                "its root holds both `{}` and `{}`",
                abbreviate(first),
                abbreviate(name)
            );
            return Err(
                Diagnostic::new(mixed).help("give the path of the repeating element as `records`")
            );
        }
        Ok(true)
    }

    /// Whether the open elements are those that `path` names above its records.
    fn is_in_parent(&self, path: &str) -> bool {
        let steps = steps(path);
        let Some((_, parents)) = steps.split_last() else {
            return false;
        };
        let is_deep_enough = if is_rooted(path) {
            parents.len() == self.above.len()
        } else {
            parents.len() <= self.above.len()
        };
        is_deep_enough
            && parents
                .iter()
                .rev()
                .zip(self.above.iter().rev())
                .all(|(step, name)| matches(step, name))
    }

    fn end(&mut self) -> Option<String> {
        let Some(element) = self.record.pop() else {
            let is_parent = self
                .path
                .is_some_and(|path| steps(path).len() > 1 && self.is_in_parent(path));
            self.has_empty_parent |= is_parent && self.sibling.is_none();
            self.sibling = self.above.pop();
            return None;
        };
        match self.record.last_mut() {
            Some(parent) => parent.add(element),
            None => return Some(element.into_record()),
        }
        None
    }

    /// Refuses a document that is cut short, or whose records are plainly not where the path says.
    fn finish(self) -> Result<(), Diagnostic> {
        if let Some(open) = self
            .record
            .last()
            .map(|element| &element.name)
            .or(self.above.last())
        {
            return Err(broken(format!("`<{}>` is never closed", abbreviate(open))));
        }
        let Some(path) = self
            .path
            .filter(|_| self.record_name.is_none() && !self.has_empty_parent)
        else {
            return Ok(());
        };
        let is_other_root = |root: &&String| {
            is_rooted(path) && steps(path).first().is_some_and(|step| !matches(step, root))
        };
        let found = match (
            &self.repeating,
            self.root.as_ref().filter(is_other_root),
            &self.container,
        ) {
            (Some(repeating), ..) => format!("`/{}` repeats", abbreviate(&repeating.join("/"))),
            (_, Some(root), _) => format!("its root is `{}`", abbreviate(root)),
            (.., Some(container)) => format!("it has `/{}`", abbreviate(container)),
            _ => return Ok(()),
        };
        Err(Diagnostic::new(format!("it has no element at `{path}`"))
            .help(format!("check `records`: {found}")))
    }
}

fn matches(step: &str, name: &str) -> bool {
    step == "*" || step.eq_ignore_ascii_case(name)
}

fn is_rooted(path: &str) -> bool {
    path.starts_with('/') && !path.starts_with("//")
}

fn steps(path: &str) -> Vec<&str> {
    path.split('/')
        .filter(|step| !step.is_empty())
        .filter_map(|step| step.rsplit(':').next())
        .collect()
}

/// Refuses a path that is more than names and `*`.
pub fn check_path(path: &str) -> Result<(), Diagnostic> {
    let is_name = |step: &&str| {
        *step == "*"
            || step
                .chars()
                .all(|c| c.is_alphanumeric() || "_-.".contains(c))
    };
    if steps(path).is_empty()
        || !steps(path).iter().all(is_name)
        || path.trim_start_matches('/').contains("//")
    {
        return Err(Diagnostic::new("this is no path of an element")
            .help("examples: /orders/order, order, /feed/*/item"));
    }
    Ok(())
}
