//! Keeps the environment's values and passwords out of all output.
//!
//! A secret is recognised in two ways. `passwords` finds one by its place in a URL or a connection
//! string, in any text. [`Secrets`] remembers the values that a pipeline has substituted, and
//! `spelling` finds those again however a message has escaped them. `source` masks a pipeline file,
//! and `stored_names` holds the older rule for names that targets store.

mod passwords;
mod source;
mod spelling;
mod stored_names;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::{Diagnostic, quote};

pub(crate) use self::passwords::is_password_name;
pub use self::source::MaskedSource;

/// The characters of a long value that a message shows, before `...`.
pub const ABBREVIATED_LENGTH: usize = 60;
/// What a message shows in place of a password.
pub const MASK: &str = "***";
/// A shorter value, such as a count, is no secret, and would match all over a message.
const MIN_LENGTH: usize = 4;
/// A value of this length is not part of another word by chance.
const DISTINCTIVE_LENGTH: usize = 12;
/// What `${partition}` has become in a value.
const PARTITION: char = '\0';

/// The values of a pipeline that must appear in no output.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Secrets {
    /// The environment's values, by variable.
    variables: BTreeMap<String, String>,
    /// By value. Every process that plans the pipeline finds them again.
    #[serde(skip)]
    hidden: BTreeMap<String, Hidden>,
}

/// How one secret value is hidden.
#[derive(Clone, Debug)]
struct Hidden {
    replacement: String,
    /// One for each word that the pipeline has made of the value.
    affixes: BTreeSet<Affixes>,
}

/// The letters before and after a value in a word. `None` stands for a partition's name, which may
/// be anything.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Affixes {
    prefix: Option<String>,
    suffix: Option<String>,
}

/// Where a `${...}` has put its value.
pub(crate) struct Substitution {
    pub range: Range<usize>,
    /// What to show instead, if the value is a secret.
    pub replacement: Option<String>,
}

impl Secrets {
    pub(crate) fn get(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned()
    }

    pub(crate) fn insert(&mut self, name: &str, value: &str) {
        self.variables.insert(name.to_owned(), value.to_owned());
    }

    /// Remembers the secrets in `value`, which is a value of the pipeline after its
    /// `substitutions`.
    pub(crate) fn learn(&mut self, value: &str, substitutions: &[Substitution]) {
        let passwords = passwords::in_value(value);
        for Substitution { range, replacement } in substitutions {
            let inserted = &value[range.clone()];
            let is_password = passwords
                .iter()
                .any(|found| found.start <= range.start && range.end <= found.end);
            match replacement {
                Some(replacement) if is_password => self.hide_password(inserted, replacement),
                Some(replacement) => self.hide(inserted, replacement),
                None => {}
            }
            self.learn_affixes(value, range);
        }
        for password in passwords {
            self.hide_password(&value[password], MASK);
        }
    }

    /// A password that is an ordinary word is masked by its place alone. To mask `postgres` in
    /// `postgres://host` would tell the reader what the password is.
    pub(crate) fn hide_password(&mut self, password: &str, replacement: &str) {
        if is_distinctive(password) || !password.chars().all(char::is_alphanumeric) {
            self.hide(password, replacement);
        }
    }

    fn hide(&mut self, value: &str, replacement: &str) {
        let value = value.trim();
        let decoded = percent_decode_str(value).decode_utf8_lossy();
        // A program's output is redacted a line at a time.
        let lines = value
            .lines()
            .map(str::trim)
            .filter(|line| is_distinctive(line));
        for value in [value, &decoded]
            .into_iter()
            .chain(lines)
            .filter(|value| value.len() >= MIN_LENGTH)
        {
            let hidden = || Hidden {
                replacement: replacement.to_owned(),
                affixes: BTreeSet::new(),
            };
            self.hidden.entry(value.to_owned()).or_insert_with(hidden);
        }
    }

    /// Notes the longer words that the secrets in the `inserted` part of `value` have become part
    /// of.
    fn learn_affixes(&mut self, value: &str, inserted: &Range<usize>) {
        for (secret, hidden) in &mut self.hidden {
            for found in hidden.places(secret, &value[inserted.clone()]) {
                let place = inserted.start + found.start..inserted.start + found.end;
                let (prefix, suffix) = affixes(value, &place);
                hidden.affixes.insert(Affixes {
                    prefix: (!value[..place.start].ends_with(PARTITION)).then(|| prefix.to_owned()),
                    suffix: (!value[place.end..].starts_with(PARTITION)).then(|| suffix.to_owned()),
                });
            }
        }
    }

    /// `text` with each value of the environment replaced by the reference to it, and with every
    /// password masked.
    pub fn redact(&self, text: &str) -> String {
        let values = self.hidden.iter().flat_map(|(secret, hidden)| {
            hidden
                .places(secret, text)
                .into_iter()
                .map(|place| (place, hidden.replacement.as_str()))
        });
        let passwords = passwords::in_text(text)
            .into_iter()
            .map(|place| (place, MASK));
        replace(text, values.chain(passwords).collect())
    }

    /// `text` as what gives it when substituted, with a reference for each value of the environment.
    pub fn template_of(&self, text: &str) -> String {
        let secret = self
            .variables
            .iter()
            .filter(|(_, value)| value.len() >= MIN_LENGTH);
        let places = secret.flat_map(|(name, value)| {
            let starts = text.match_indices(value).map(|(start, _)| start);
            starts.map(move |start| (start, Reverse(start + value.len()), name))
        });
        let mut template = String::new();
        let mut done = 0;
        for (start, Reverse(end), name) in places.collect::<BTreeSet<_>>() {
            // A `$` before the reference would escape it.
            if start >= done && !text[done..start].ends_with('$') {
                template += &format!("{}${{env.{name}}}", quote::literal(&text[done..start]));
                done = end;
            }
        }
        template + &quote::literal(&text[done..])
    }

    /// `diagnostic` with its message and its help redacted.
    pub fn redact_diagnostic(&self, diagnostic: Diagnostic) -> Diagnostic {
        let message = self.redact(&diagnostic.message);
        let help = diagnostic.help.map(|help| self.redact(&help));
        Diagnostic {
            message,
            help,
            ..diagnostic
        }
    }
}

impl Hidden {
    /// Where `secret` is in `text`, except where it is part of another word by chance, as `prod` is
    /// of `products`.
    fn places(&self, secret: &str, text: &str) -> Vec<Range<usize>> {
        if is_distinctive(secret) {
            return spelling::find_in_any_case(secret, text);
        }
        let mut places = spelling::find(secret, text);
        places.retain(|place| {
            let (prefix, suffix) = affixes(text, place);
            // A partition's name may lengthen a known affix.
            let is_alike = |found: &str, known: &str| {
                found.contains(known) && found.is_empty() == known.is_empty()
            };
            let fits = |known: &Affixes| {
                known
                    .prefix
                    .as_ref()
                    .is_none_or(|known| is_alike(prefix, known))
                    && known
                        .suffix
                        .as_ref()
                        .is_none_or(|known| is_alike(suffix, known))
            };
            prefix.is_empty() && suffix.is_empty() || self.affixes.iter().any(fits)
        });
        places
    }
}

/// The value of the parameter `name`, with any password in it masked. `None` if it holds no
/// password.
pub fn masked_parameter(name: &str, value: &str) -> Option<String> {
    if is_password_name(name) && !value.is_empty() {
        return Some(MASK.to_owned());
    }
    let places: Vec<_> = passwords::in_value(value)
        .into_iter()
        .map(|place| (place, MASK))
        .collect();
    (!places.is_empty()).then(|| replace(value, places))
}

/// Whether the `template` for the parameter `name` holds a password itself, and not a reference to one.
pub fn holds_password(name: &str, template: &str) -> bool {
    let is_literal = |text: &str| !text.is_empty() && !passwords::is_reference(text);
    is_password_name(name) && is_literal(template)
        || passwords::in_value(template)
            .into_iter()
            .any(|place| is_literal(&template[place]))
}

/// Whether `value` is unlike any word or number that a message could hold by chance.
fn is_distinctive(value: &str) -> bool {
    value.len() >= DISTINCTIVE_LENGTH
        || value.contains(char::is_alphabetic) && value.contains(char::is_numeric)
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The rest of the word that `place` starts in, and of the word that it ends in.
fn affixes<'a>(text: &'a str, place: &Range<usize>) -> (&'a str, &'a str) {
    let inside = &text[place.clone()];
    let before = &text[..place.start];
    let after = &text[place.end..];
    let (earlier, prefix) = before.split_at(before.trim_end_matches(is_word_character).len());
    let suffix = &after[..after.len() - after.trim_start_matches(is_word_character).len()];
    // The end of `%2F` or `\n` is no part of a word.
    let is_escape =
        earlier.ends_with('%') && prefix.len() == 2 || earlier.ends_with('\\') && prefix.len() == 1;
    (
        if inside.starts_with(is_word_character) && !is_escape {
            prefix
        } else {
            ""
        },
        if inside.ends_with(is_word_character) {
            suffix
        } else {
            ""
        },
    )
}

/// Puts each replacement in its place. One whose place lies within another's is left out.
fn replace(text: &str, mut replacements: Vec<(Range<usize>, &str)>) -> String {
    replacements.sort_by_key(|(place, _)| (place.start, Reverse(place.end)));
    let mut result = String::new();
    let mut done = 0;
    for (place, replacement) in replacements {
        if place.end > done {
            result.push_str(&text[done..place.start.max(done)]);
            result.push_str(replacement);
            done = place.end;
        }
    }
    result + &text[done..]
}

#[cfg(test)]
mod tests;
