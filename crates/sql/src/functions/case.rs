//! Letter case. SQL changes each character on its own. Unicode's full rules, which Java follows, also
//! look at the neighbours, and may give several characters for one.

use std::sync::Arc;

use anabranch_core::texts::TextBuilder;
use anabranch_core::types::TEXT;
use arrow::array::ArrayRef;
use datafusion::common::Result;

use super::{Arguments, Function, Kind};

const ONE: &[(&str, Kind)] = &[("text", Kind::Text)];

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "lower",
        ONE,
        |_| TEXT,
        |texts| changed(texts, str::make_ascii_lowercase, lower),
    ),
    Function::new(
        "upper",
        ONE,
        |_| TEXT,
        |texts| changed(texts, str::make_ascii_uppercase, upper),
    ),
    Function::new(
        "full_upper",
        ONE,
        |_| TEXT,
        |texts| changed(texts, str::make_ascii_uppercase, str::to_uppercase),
    ),
    Function::new(
        "fold_case",
        &[("value", Kind::Anything)],
        |given| given[0].clone(),
        fold_case,
    ),
];

fn fold_case(arguments: &Arguments) -> Result<ArrayRef> {
    match *arguments.array(0).data_type() == TEXT {
        true => changed(arguments, str::make_ascii_lowercase, str::to_lowercase),
        false => arguments.unchanged(),
    }
}

fn changed(
    arguments: &Arguments,
    of_ascii: impl Fn(&mut str),
    of_other: fn(&str) -> String,
) -> Result<ArrayRef> {
    let texts = arguments.texts(0);
    let mut results = TextBuilder::with_capacity(texts.views().len());
    let mut result = String::new();
    for text in texts {
        match text {
            Some(text) if text.is_ascii() => {
                text.clone_into(&mut result);
                of_ascii(&mut result);
            }
            Some(text) => result = of_other(text),
            None => {}
        }
        results.push(text.map(|_| &*result));
    }
    Ok(Arc::new(results.into_array()))
}

fn lower(text: &str) -> String {
    text.chars()
        .flat_map(|letter| letter.to_lowercase().next())
        .collect()
}

/// `ß` becomes `SS`, as in German print.
fn upper(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    for letter in text.chars() {
        match (letter, letter.to_uppercase()) {
            (_, full) if full.len() == 1 || letter == 'ß' => result.extend(full),
            // The Greek vowels with an iota below have capitals of their own.
            ('ᾀ'..='ᾇ' | 'ᾐ'..='ᾗ' | 'ᾠ'..='ᾧ', _) => {
                result.extend(char::from_u32(u32::from(letter) + 8))
            }
            ('ᾳ' | 'ῃ' | 'ῳ', _) => result.extend(char::from_u32(u32::from(letter) + 9)),
            _ => result.push(letter),
        }
    }
    result
}
