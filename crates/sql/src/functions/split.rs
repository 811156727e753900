//! Cuts a text into parts.

use std::sync::Arc;

use anabranch_core::texts::TextBuilder;
use anabranch_core::types;
use arrow::array::ArrayRef;
use arrow::datatypes::Int64Type;
use datafusion::common::{Result, exec_err};

use super::arguments::list_of_text;
use super::{Arguments, Function, Kind};

const TEXT: (&str, Kind) = ("text", Kind::Text);
const DELIMITER: (&str, Kind) = ("delimiter", Kind::Text);

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "split",
        &[
            TEXT,
            DELIMITER,
            ("quote", Kind::Text),
            ("escape", Kind::Text),
        ],
        list_of_text,
        split,
    )
    .requiring(2),
    Function::new(
        "split_part",
        &[TEXT, DELIMITER, ("position", Kind::Integer)],
        |_| types::TEXT,
        split_part,
    ),
];

/// The quote and the escape are empty where there is none.
struct Marks<'a> {
    delimiter: &'a str,
    quote: &'a str,
    escape: &'a str,
}

/// What follows `mark`, if there is such a mark and `text` starts with it.
fn after<'a>(text: &'a str, mark: &str) -> Option<&'a str> {
    text.strip_prefix(mark).filter(|_| !mark.is_empty())
}

impl<'a> Marks<'a> {
    fn new([delimiter, quote, escape]: [&'a str; 3]) -> Result<Self> {
        if delimiter.is_empty() || delimiter == quote || delimiter == escape {
            return exec_err!(
                "the delimiter of split must not be empty, and must differ from its quote and escape"
            );
        }
        // A quote that escapes itself is the doubled quote.
        Ok(Self {
            delimiter,
            quote,
            escape: if escape == quote { "" } else { escape },
        })
    }

    fn split(&self, text: &str, parts: &mut TextBuilder) {
        if self.quote.is_empty() && self.escape.is_empty() {
            return split_plainly(text, self.delimiter, parts);
        }
        let mut rest = Some(text);
        let mut part = String::new();
        while let Some(text) = rest {
            part.clear();
            rest = self.read_part(text, &mut part);
            parts.push(Some(&part));
        }
    }

    /// Gives what follows the part's delimiter, unless the text ends first.
    fn read_part<'t>(&self, text: &'t str, part: &mut String) -> Option<&'t str> {
        let (mut rest, mut in_quotes) =
            after(text, self.quote).map_or((text, false), |rest| (rest, true));
        loop {
            let escaped = after(rest, self.escape).and_then(|rest| {
                [self.delimiter, self.quote, self.escape]
                    .into_iter()
                    .find_map(|mark| Some((mark, after(rest, mark)?)))
            });
            let closed = after(rest, self.quote).filter(|_| in_quotes);
            let doubled = closed.and_then(|rest| Some((self.quote, after(rest, self.quote)?)));
            if let Some((mark, later)) = escaped.or(doubled) {
                part.push_str(mark);
                rest = later;
            } else if let Some(later) = closed {
                (rest, in_quotes) = (later, false);
            } else if let Some(later) = after(rest, self.delimiter).filter(|_| !in_quotes) {
                return Some(later);
            } else {
                let mut characters = rest.chars();
                part.push(characters.next()?);
                rest = characters.as_str();
            }
        }
    }
}

fn split_plainly(text: &str, delimiter: &str, parts: &mut TextBuilder) {
    // The general search takes longer to set up than a short text takes.
    let [delimiter] = delimiter.as_bytes() else {
        return text
            .split(delimiter)
            .for_each(|part| parts.push(Some(part)));
    };
    let mut start = 0;
    for (end, _) in text
        .bytes()
        .enumerate()
        .filter(|(_, byte)| byte == delimiter)
    {
        parts.push(Some(&text[start..end]));
        start = end + 1;
    }
    parts.push(Some(&text[start..]));
}

fn split(arguments: &Arguments) -> Result<ArrayRef> {
    let texts = arguments.texts(0);
    let mut marks = arguments.setting([1, 2, 3], Marks::new)?;
    arguments.each_list(|row, parts| {
        marks
            .at(row)
            .map(|marks| marks.split(texts.value(row), parts))
    })
}

fn split_part(arguments: &Arguments) -> Result<ArrayRef> {
    let [texts, delimiters] = [0, 1].map(|index| arguments.texts(index));
    let positions = arguments.primitives::<Int64Type>(2);
    let found = arguments.values(|row| match positions.value(row) {
        0 => exec_err!("the position of split_part must not be 0"),
        position => {
            let part = part_at(texts.value(row), delimiters.value(row), position);
            Ok(Some(part.unwrap_or_default()))
        }
    })?;
    let mut parts = TextBuilder::with_capacity(found.len());
    found.into_iter().for_each(|part| parts.push(part));
    Ok(Arc::new(parts.into_array()))
}

fn part_at<'a>(text: &'a str, delimiter: &str, position: i64) -> Option<&'a str> {
    let skipped = position.unsigned_abs() as usize - 1;
    match delimiter.as_bytes() {
        [] => (skipped == 0).then_some(text),
        &[byte] if position > 0 => text.split(char::from(byte)).nth(skipped),
        &[byte] => text.rsplit(char::from(byte)).nth(skipped),
        _ if position > 0 => text.split(delimiter).nth(skipped),
        // A search from the right would cut `a|||b` elsewhere by `||`.
        _ => {
            let place = text.matches(delimiter).count().checked_sub(skipped)?;
            text.split(delimiter).nth(place)
        }
    }
}
