//! The functions on regular expressions that PostgreSQL and DuckDB have.

use std::sync::Arc;

use anabranch_core::columns::abbreviate;
use anabranch_core::types::TEXT;
use arrow::array::{ArrayRef, ListBuilder, StringViewArray, StringViewBuilder};
use arrow::datatypes::Int64Type;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use itertools::Itertools;
use regex::{Regex, RegexBuilder};

use super::arguments::list_of_text;
use super::{Arguments, Function, Kind};

const SUBJECT: (&str, Kind) = ("text", Kind::Text);
const PATTERN: (&str, Kind) = ("pattern", Kind::Text);
const FLAGS: (&str, Kind) = ("flags", Kind::Text);

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("plain_digits", &[PATTERN], |_| TEXT, plain_digits),
    Function::new(
        "regexp_replace",
        &[SUBJECT, PATTERN, ("replacement", Kind::Text), FLAGS],
        |_| TEXT,
        replace,
    )
    .requiring(3),
    Function::new(
        "regexp_extract",
        &[SUBJECT, PATTERN, ("group", Kind::Integer), FLAGS],
        |_| TEXT,
        extract,
    )
    .requiring(2),
    Function::new(
        "regexp_match",
        &[SUBJECT, PATTERN, FLAGS],
        list_of_text,
        groups,
    )
    .requiring(2),
    Function::new(
        "regexp_split_to_array",
        &[SUBJECT, PATTERN, FLAGS],
        list_of_text,
        split,
    )
    .requiring(2),
];

fn compile([pattern, flags]: [&str; 2]) -> Result<Regex> {
    if let Some(unknown) = flags.chars().find(|flag| !"cgimsxRU".contains(*flag)) {
        return exec_err!("`{unknown}` is no flag of a regular expression; use g, i, m, s or x");
    }
    let compiled = RegexBuilder::new(pattern)
        .case_insensitive(flags.contains('i'))
        .multi_line(flags.contains('m'))
        .dot_matches_new_line(flags.contains('s'))
        .ignore_whitespace(flags.contains('x'))
        .crlf(flags.contains('R'))
        .swap_greed(flags.contains('U'))
        .build();
    compiled.map_err(|why| {
        let why = why.to_string();
        let cause = why.rsplit("error: ").next().unwrap_or_default();
        exec_datafusion_err!(
            "`{}` is no regular expression: {cause}",
            abbreviate(pattern)
        )
    })
}

/// Each pattern, with a class of the digits from 0 to 9 for `\d`, and of all else for `\D`.
fn plain_digits(arguments: &Arguments) -> Result<ArrayRef> {
    arguments.each::<StringViewArray, _>(|row| {
        let parts = arguments.texts(0).value(row).split(r"\\");
        let mut parts = parts.map(|part| part.replace(r"\d", "[0-9]").replace(r"\D", "[^0-9]"));
        Ok(Some(parts.join(r"\\")))
    })
}

/// A replacement as the library writes it. In ours, `\1` is a group, and `$` is plain.
fn in_library_form([replacement]: [&str; 1]) -> Result<String> {
    let mut converted = String::new();
    let mut letters = replacement.chars().peekable();
    while let Some(letter) = letters.next() {
        let is_escaped = |next: &char| letter == '\\' && matches!(next, '0'..='9' | '&' | '\\');
        match (letter, letters.next_if(is_escaped)) {
            (_, Some('&')) => converted += "${0}",
            (_, Some(group @ '0'..='9')) => converted += &format!("${{{group}}}"),
            ('$', _) => converted += "$$",
            _ => converted.push(letter),
        }
    }
    Ok(converted)
}

fn replace(arguments: &Arguments) -> Result<ArrayRef> {
    let mut pattern = arguments.setting([1, 3], compile)?;
    let mut replacement = arguments.setting([2], in_library_form)?;
    arguments.each::<StringViewArray, _>(|row| {
        let [_, flags] = pattern.texts(row);
        // A limit of 0 is none.
        let limit = usize::from(!flags.contains('g'));
        let text = arguments.texts(0).value(row);
        Ok(Some(pattern.at(row)?.replacen(
            text,
            limit,
            replacement.at(row)?,
        )))
    })
}

fn extract(arguments: &Arguments) -> Result<ArrayRef> {
    let mut pattern = arguments.setting([1, 3], compile)?;
    let groups = (arguments.count() > 2).then(|| arguments.primitives::<Int64Type>(2));
    arguments.each::<StringViewArray, _>(|row| {
        let group = groups.map_or(0, |groups| groups.value(row));
        let found = pattern.at(row)?.captures(arguments.texts(0).value(row));
        let found = found.and_then(|found| found.get(group.try_into().ok()?));
        Ok(Some(found.map_or("", |found| found.as_str())))
    })
}

/// A group that takes no part in the match is null. With no groups, the match itself is the item.
fn groups(arguments: &Arguments) -> Result<ArrayRef> {
    let mut pattern =
        arguments.setting([1, 2], |given @ [_, flags]| match flags.contains('g') {
            true => exec_err!("regexp_match gives one match, and takes no `g`"),
            false => compile(given),
        })?;
    let matches = arguments.values(|row| {
        let found = pattern.at(row)?.captures(arguments.texts(0).value(row));
        Ok(found.map(|found| {
            let groups = found.iter().skip(usize::from(found.len() > 1));
            groups.map(|group| Some(group?.as_str())).collect_vec()
        }))
    })?;
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    lists.extend(matches);
    Ok(Arc::new(lists.finish()))
}

/// A match of no length splits nothing at either end.
fn split(arguments: &Arguments) -> Result<ArrayRef> {
    let mut pattern = arguments.setting([1, 2], compile)?;
    arguments.each_list(|row, parts| {
        let text = arguments.texts(0).value(row);
        let mut start = 0;
        for found in pattern.at(row)?.find_iter(text) {
            if !found.is_empty() || start < found.start() && found.end() < text.len() {
                parts.push(Some(&text[start..found.start()]));
                start = found.end();
            }
        }
        parts.push(Some(&text[start..]));
        Ok(())
    })
}
