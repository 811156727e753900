//! A tree of XML elements that know their place, and whether they have been read.

use std::cell::Cell;

use anabranch_pipeline::{Diagnostic, Span};
use quick_xml::Reader;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, Event};

use crate::secret::is_secret;

const MAX_DEPTH: usize = 200;
/// The texts with which an option is off. The last is an empty password.
const UNSET: [&str; 10] = [
    "",
    "n",
    "no",
    "none",
    "false",
    "0",
    "-1",
    "-2",
    "-",
    "encrypted",
];

#[derive(Default)]
pub(crate) struct Element {
    name: String,
    text: String,
    children: Vec<Self>,
    span: Span,
    is_read: Cell<bool>,
}

/// An element, or the place where one is missing.
///
/// A path is names joined by `/`, in any letter case, and `a|b` is whichever of the two there is.
#[derive(Clone, Copy)]
pub(crate) struct Tag<'a> {
    element: Option<&'a Element>,
    pub span: Span,
}

/// The root element. No entity is defined but XML's own five, so none can read a file or grow.
pub(crate) fn parse(text: &str) -> Result<Element, Diagnostic> {
    // The reader's positions start after a byte order mark.
    let body = text.trim_start_matches('\u{feff}');
    let mut reader = Reader::from_str(body);
    let mut open = vec![Element::default()];
    let place = |start: u64, end: u64| {
        let [start, end] =
            [start, end].map(|at| text.floor_char_boundary(at as usize + text.len() - body.len()));
        Span { start, end }
    };
    reader.config_mut().expand_empty_elements = true;
    loop {
        let start = reader.buffer_position();
        let event = reader.read_event();
        let span = place(start, reader.buffer_position());
        let broken =
            |cause: String| Diagnostic::new(format!("the XML is broken: {cause}")).at(span);
        let addition = match event.map_err(|error| broken(error.to_string()))? {
            Event::Start(_) if open.len() > MAX_DEPTH => {
                return Err(broken(format!("it nests over {MAX_DEPTH} deep")));
            }
            Event::Start(tag) => {
                open.push(Element {
                    name: tag.name().as_ref().to_owned(),
                    span,
                    ..Element::default()
                });
                continue;
            }
            Event::End(_) => {
                let ended = open.pop();
                open.last_mut()
                    .into_iter()
                    .zip(ended)
                    .for_each(|(parent, ended)| parent.children.push(ended));
                continue;
            }
            Event::Text(text) => text.xml10_content().into_owned(),
            Event::CData(text) => text.xml10_content().into_owned(),
            Event::GeneralRef(name) => {
                entity(&name).ok_or_else(|| broken(format!("`&{};` is not defined", &*name)))?
            }
            Event::DocType(_) => {
                return Err(Diagnostic::new("the XML has a DOCTYPE, which is not read").at(span));
            }
            Event::Eof => break,
            _ => continue,
        };
        open.last_mut()
            .into_iter()
            .for_each(|element| element.text.push_str(&addition));
    }
    match open.pop() {
        Some(last) if !open.is_empty() => Err(Diagnostic::new(format!(
            "the XML is broken: `<{}>` is never closed",
            last.name
        ))
        .at(last.span)),
        last => last
            .and_then(|all| all.children.into_iter().next())
            .ok_or_else(|| Diagnostic::new("this is no XML")),
    }
}

fn entity(name: &BytesRef<'_>) -> Option<String> {
    match name.resolve_char_ref().ok()? {
        Some(character) => Some(character.into()),
        None => resolve_xml_entity(name).map(str::to_owned),
    }
}

/// The same text, of the same length, with stars for each password. The XML need not be whole.
pub(crate) fn without_passwords(text: &str) -> String {
    let stars = |secret: &str| {
        secret
            .bytes()
            .map(|byte| if byte == b'\n' { '\n' } else { '*' })
            .collect::<String>()
    };
    // A parameter's default and a connection's attribute are secret by the name that comes before
    // them.
    let mut is_in_secret = false;
    let mut is_named_secret = false;
    let pieces = text.split('<').map(|piece| {
        let (tag, content) = piece.split_once('>').unwrap_or((piece, ""));
        if is_in_secret && !tag.starts_with('/') {
            return stars(piece);
        }
        is_in_secret = match tag {
            "default_value" | "attribute" => std::mem::take(&mut is_named_secret),
            _ => !tag.starts_with('/') && tag.to_lowercase().ends_with("password"),
        };
        if matches!(tag, "name" | "code") {
            is_named_secret = is_secret(content) || content == "CUSTOM_URL";
        }
        if is_in_secret && piece != tag {
            format!("{tag}>{}", stars(content))
        } else {
            piece.to_owned()
        }
    });
    pieces.collect::<Vec<_>>().join("<")
}

impl Element {
    pub fn tag(&self) -> Tag<'_> {
        Tag {
            element: Some(self),
            span: self.span,
        }
    }
}

impl<'a> Tag<'a> {
    pub fn name(self) -> &'a str {
        self.element.map_or("", |element| &element.name)
    }

    pub fn all(self, path: &str) -> Vec<Self> {
        let below = |found: Vec<&'a Element>, names: &str| {
            let is_named = |child: &&Element| {
                names
                    .split('|')
                    .any(|name| name.eq_ignore_ascii_case(&child.name))
            };
            found
                .into_iter()
                .flat_map(|element| &element.children)
                .filter(is_named)
                .collect()
        };
        path.split('/')
            .fold(Vec::from_iter(self.element), below)
            .into_iter()
            .map(Element::tag)
            .collect()
    }

    pub fn get(self, path: &str) -> Self {
        self.all(path).first().copied().unwrap_or(Self {
            element: None,
            ..self
        })
    }

    /// The tag's own text, unless that is empty.
    pub fn value(self) -> Option<&'a str> {
        let element = self.element.filter(|element| element.children.is_empty())?;
        element.is_read.set(true);
        Some(element.text.as_str()).filter(|text| !text.is_empty())
    }

    pub fn text(self, path: &str) -> Option<&'a str> {
        self.get(path).value()
    }

    /// A code, in lower case.
    pub fn code(self, path: &str) -> String {
        self.text(path).unwrap_or_default().trim().to_lowercase()
    }

    /// A flag, unless it is absent.
    pub fn flag(self, path: &str) -> Option<bool> {
        self.text(path)
            .map(|_| matches!(self.code(path).as_str(), "y" | "yes" | "true"))
    }

    pub fn is(self, path: &str) -> bool {
        self.flag(path) == Some(true)
    }

    pub fn number(self, path: &str) -> Option<i64> {
        self.text(path)?.trim().parse().ok()
    }

    /// The text of an option that has a flag of its own, if that is on.
    pub fn text_if(self, flag: &str, path: &str) -> Option<&'a str> {
        let is_on = self.is(flag);
        self.text(path).filter(|_| is_on)
    }

    /// Passes over options that have no bearing on the rows.
    pub fn skip(self, path: &str) {
        self.all(path)
            .into_iter()
            .filter_map(|tag| tag.element)
            .for_each(|element| element.is_read.set(true));
    }

    /// Passes over all of its options.
    pub fn skip_all(self) {
        let children = self
            .element
            .into_iter()
            .flat_map(|element| &element.children);
        children.for_each(|child| child.is_read.set(true));
    }

    /// Whether it says anything but "off".
    pub fn is_set(self) -> bool {
        self.element
            .is_some_and(|element| !UNSET.contains(&element.text.trim().to_lowercase().as_str()))
    }

    /// The options below it that are set and have not been read, but for those with a `harmless`
    /// name.
    pub fn unread(self, harmless: &[&str]) -> Vec<Self> {
        let is_harmless = |name: &str| {
            harmless
                .iter()
                .any(|known| known.eq_ignore_ascii_case(name))
        };
        let children = self
            .element
            .into_iter()
            .flat_map(|element| &element.children);
        let children = children.filter(|child| !child.is_read.get() && !is_harmless(&child.name));
        let below = |child: &'a Element| match child.children.is_empty() {
            true => Vec::from_iter(Some(child.tag()).filter(|tag| tag.is_set())),
            false => child.tag().unread(harmless),
        };
        children.flat_map(below).collect()
    }
}
