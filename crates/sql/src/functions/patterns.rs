//! Regular expressions as Java writes them.

use anabranch_core::columns::abbreviate;
use anabranch_core::types::TEXT;
use anabranch_masks::Pattern;
use arrow::array::{ArrayRef, BooleanArray, StringViewArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err};

use super::arguments::list_of_text;
use super::{Arguments, Function, Kind};

const BOTH: [(&str, Kind); 2] = [("text", Kind::Text), ("pattern", Kind::Text)];

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("matches", &BOTH, |_| DataType::Boolean, matches),
    Function::new("match_groups", &BOTH, list_of_text, match_groups),
    Function::new("regexp_split", &BOTH, list_of_text, regexp_split),
    Function::new(
        "replace_all",
        &[BOTH[0], BOTH[1], ("replacement", Kind::Text)],
        |_| TEXT,
        replace_all,
    ),
];

fn compile([pattern]: [&str; 1]) -> Result<Pattern> {
    Pattern::new(pattern).map_err(|why| {
        exec_datafusion_err!("`{}` is no regular expression: {why}", abbreviate(pattern))
    })
}

fn matches(arguments: &Arguments) -> Result<ArrayRef> {
    let texts = arguments.texts(0);
    let mut pattern = arguments.setting([1], compile)?;
    arguments.each::<BooleanArray, _>(|row| Ok(Some(pattern.at(row)?.matches(texts.value(row)))))
}

fn match_groups(arguments: &Arguments) -> Result<ArrayRef> {
    let texts = arguments.texts(0);
    let mut pattern = arguments.setting([1], compile)?;
    arguments.each_list(|row, groups| {
        pattern
            .at(row)
            .map(|it| groups.extend(it.captures(texts.value(row)).unwrap_or_default()))
    })
}

fn regexp_split(arguments: &Arguments) -> Result<ArrayRef> {
    let texts = arguments.texts(0);
    let mut pattern = arguments.setting([1], compile)?;
    arguments.each_list(|row, parts| {
        pattern
            .at(row)
            .map(|it| parts.extend(it.split(texts.value(row)).into_iter().map(Some)))
    })
}

fn replace_all(arguments: &Arguments) -> Result<ArrayRef> {
    let texts = arguments.texts(0);
    let mut pattern = arguments.setting([1], compile)?;
    arguments.each::<StringViewArray, _>(|row| {
        let replacement = arguments.texts(2).value(row);
        let replaced = pattern.at(row)?.replace_all(texts.value(row), replacement);
        replaced.map(Some).map_err(|why| {
            exec_datafusion_err!("in the replacement `{}`, {why}", abbreviate(replacement))
        })
    })
}
