//! Infers the types of text.
//!
//! A [`Guess`] is the set of readings that hold every value seen so far. Each value can only remove readings, so the
//! order of the values does not matter, and a pass can go on from where the sample ended.

use anabranch_pipeline::ColumnType;
use arrow::datatypes::SchemaRef;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::hints::{Hint, HintKind};
use super::values::{Notation, Reading, Spelling};
use crate::columns::{abbreviate, arrow_type, field, schema_of};
use crate::error::Error;

/// Narrowest first.
const TYPES: [ColumnType; 6] = [
    ColumnType::Boolean,
    ColumnType::BigInt,
    ColumnType::Double,
    ColumnType::Date,
    ColumnType::Timestamp,
    ColumnType::TimestampTz,
];
const SPELLINGS: [Spelling; 3] = [Spelling::Plain, Spelling::American, Spelling::European];

/// The advice on a value that made a pass start again.
pub(crate) const SECOND_PASS: &str = "to save a second pass, give its type under `columns`";

/// What is known of a source's columns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub(super) columns: IndexMap<String, Node>,
    /// The values past the sample that made a pass start again.
    causes: Vec<Hint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Node {
    Value(Guess),
    List(Box<Node>),
    Object(IndexMap<String, Node>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Guess {
    /// A bit for each type and spelling that some value has ruled out.
    ruled_out: u32,
    /// The last value that ruled something out, and left something.
    pub example: Option<String>,
    /// The first value that fitted no reading. While it is the only one it rules nothing out, so that a hint can tell
    /// what the column would be without it.
    pub odd: Option<String>,
}

/// What, beside its values, decides how a column is read.
#[derive(Clone, Copy)]
pub(super) struct Rules<'a> {
    pub declared: Option<ColumnType>,
    pub notation: &'a Notation,
    pub decimal_comma: DecimalComma,
    /// Whether a value that would turn the column into text is a bad value instead.
    pub keeps_type: bool,
}

/// What a file says about numbers such as `1.234,5`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DecimalComma {
    /// Commas separate its fields, so `1,5` may as well be a list.
    Doubtful,
    Possible,
    /// One of its columns has it, so `1.234` in another is over a thousand.
    Seen,
}

impl Default for Node {
    fn default() -> Self {
        Self::Value(Guess::default())
    }
}

impl Shape {
    /// The error that starts the pass again with this shape, because of a value at `place`.
    pub(super) fn widened(mut self, column: &str, wider: Node, place: &str, cause: &str) -> Error {
        self.columns.insert(column.to_owned(), wider);
        self.causes.push(Hint {
            column: column.to_owned(),
            message: format!("{place}, column `{column}`: {cause}"),
            help: SECOND_PASS.to_owned(),
            kind: HintKind::Warning,
        });
        Error::Widen { step: String::new(), shape: Box::new(self) }
    }

    /// If `error` starts the pass again, has `observe` widen its shape further, which saves a start for each column.
    pub(super) fn widen_further(mut error: Error, observe: impl FnOnce(&mut Self) -> Result<(), Error>) -> Error {
        let Error::Widen { shape, .. } = &mut error else { return error };
        observe(shape).err().unwrap_or(error)
    }

    /// That of a column that is not nested.
    pub(super) fn guess(&self, column: usize) -> Guess {
        if let Node::Value(guess) = &self.columns[column] { guess.clone() } else { Guess::text() }
    }

    /// Starts the pass again if another `reading` of the column holds `cell` too, as a type that it `may_be`.
    pub(super) fn widen_for(
        &self,
        cell: &str,
        column: usize,
        reading: Reading,
        rules: &Rules<'_>,
        may_be: impl Fn(ColumnType) -> bool,
        place: impl FnOnce() -> String,
    ) -> Result<(), Error> {
        let mut wider = self.guess(column);
        wider.observe(cell, rules, may_be);
        let widened = wider.reading(rules);
        let is_bad = !widened.accepts(cell.trim(), rules.notation)
            || rules.keeps_type && reading.is_inferred && !widened.is_inferred;
        let Some((name, _)) = self.columns.get_index(column).filter(|_| widened != reading && !is_bad) else {
            return Ok(());
        };
        let change = match widened.column_type {
            same if same == reading.column_type => "in another spelling".to_owned(),
            wider => format!("as {wider}"),
        };
        let cause = format!("`{}` does not fit the rows above it, so the column is read {change}", abbreviate(cell));
        Err(self.clone().widened(name, Node::Value(wider), &place(), &cause))
    }

    /// The columns of a grid, which has `rules` for each, and what there is to say about them.
    pub(super) fn describe<'a>(&self, rules: impl Fn(usize) -> Rules<'a>) -> (SchemaRef, Vec<Hint>) {
        let (mut fields, mut hints) = (Vec::new(), self.causes());
        for (index, name) in self.columns.keys().enumerate() {
            let (guess, rules) = (self.guess(index), rules(index));
            fields.push(field(name, &arrow_type(guess.reading(&rules).column_type)));
            hints.extend(guess.hint(name, &rules));
        }
        (schema_of(fields), hints)
    }

    pub(super) fn causes(&self) -> Vec<Hint> {
        self.causes.clone()
    }
}

/// Puts the keys that were not `sampled` in order of name, at every depth. Which was met first depends on the threads.
pub(super) fn order_late_keys(keys: &mut IndexMap<String, Node>, sampled: Option<&IndexMap<String, Node>>) {
    let rank = |name: &String| sampled.and_then(|sampled| sampled.get_index_of(name)).unwrap_or(usize::MAX);
    keys.sort_by(|a, _, b, _| (rank(a), a).cmp(&(rank(b), b)));
    for (name, node) in keys {
        node.order_late_keys(sampled.and_then(|sampled| sampled.get(name)));
    }
}

impl Node {
    fn order_late_keys(&mut self, sampled: Option<&Self>) {
        match (self, sampled) {
            (Self::Value(_), _) => {}
            (Self::List(item), Some(Self::List(sampled))) => item.order_late_keys(Some(sampled)),
            (Self::List(item), _) => item.order_late_keys(None),
            (Self::Object(keys), Some(Self::Object(sampled))) => order_late_keys(keys, Some(sampled)),
            (Self::Object(keys), _) => order_late_keys(keys, None),
        }
    }
}

pub(super) fn is_number(column_type: ColumnType) -> bool {
    matches!(column_type, ColumnType::Int | ColumnType::BigInt | ColumnType::Double | ColumnType::Decimal(..))
}

pub(super) fn has_decimal_comma(reading: &Reading) -> bool {
    is_number(reading.column_type) && reading.spelling == Spelling::European
}

impl Rules<'_> {
    /// The readings to choose from, each with its bit.
    fn readings(&self) -> impl Iterator<Item = (u32, Reading)> {
        let types = self.declared.as_ref().map_or(&TYPES[..], std::slice::from_ref);
        let all = types.iter().flat_map(|&column_type| {
            SPELLINGS.map(|spelling| Reading { column_type, spelling, is_inferred: self.declared.is_none() })
        });
        (0..).map(|bit| 1 << bit).zip(all).filter(|(_, reading)| {
            match (is_number(reading.column_type), self.notation.numbers) {
                (true, Some(Spelling::European)) => reading.spelling == Spelling::European,
                (true, Some(_)) => reading.spelling != Spelling::European,
                (true, None) => true,
                (false, _) => {
                    reading.spelling == Spelling::Plain
                        || self.notation.date_format.is_none() && self.notation.timestamp_format.is_none()
                }
            }
        })
    }
}

impl Guess {
    /// For a column that is text whatever its other values are.
    pub fn text() -> Self {
        Self { ruled_out: u32::MAX, ..Self::default() }
    }

    pub fn has_values(&self) -> bool {
        *self != Self::default()
    }

    /// Takes account of a value, which can only be of the types that `may_be` allows.
    pub fn observe(&mut self, text: &str, rules: &Rules<'_>, may_be: impl Fn(ColumnType) -> bool) {
        let text = text.trim();
        if text.is_empty() || self.ruled_out == u32::MAX {
            return;
        }
        let fits = self
            .remaining(rules)
            .filter(|(_, reading)| may_be(reading.column_type) && reading.accepts(text, rules.notation));
        let ruled_out = !fits.fold(0, |bits, (bit, _)| bits | bit);
        if ruled_out != u32::MAX {
            if ruled_out != self.ruled_out {
                (self.ruled_out, self.example) = (ruled_out, Some(abbreviate(text)));
            }
        } else if rules.declared.is_none()
            && !(rules.keeps_type && self.has_values())
            && *self.odd.get_or_insert_with(|| abbreviate(text)) != text
        {
            *self = Self { odd: self.odd.take(), ..Self::text() };
        }
    }

    fn remaining(&self, rules: &Rules<'_>) -> impl Iterator<Item = (u32, Reading)> {
        rules.readings().filter(|(bit, _)| self.ruled_out & bit == 0)
    }

    /// The narrowest reading, unless another spelling could give the same text another meaning.
    pub fn narrowest(&self, rules: &Rules<'_>) -> Result<Reading, Option<ColumnType>> {
        let remaining: Vec<Reading> = self.remaining(rules).map(|(_, reading)| reading).collect();
        let first_where = |is_meant: &dyn Fn(&Reading) -> bool| remaining.iter().copied().find(is_meant);
        let has_comma = rules.decimal_comma == DecimalComma::Seen;
        // `20260301` is a number, unless the user has given that as the spelling of dates.
        let preferred = first_where(&|reading| rules.notation.has_calendar_format(reading.column_type))
            .or_else(|| first_where(&|reading| has_comma && has_decimal_comma(reading)))
            .or_else(|| first_where(&|reading| reading.spelling == Spelling::Plain));
        if let Some(preferred) = preferred {
            return Ok(preferred);
        }
        let first = *remaining.first().ok_or(None)?;
        let is_doubtful = match has_decimal_comma(&first) {
            true => rules.decimal_comma == DecimalComma::Doubtful && rules.notation.numbers.is_none(),
            false => has_comma && is_number(first.column_type),
        };
        if is_doubtful || remaining.iter().any(|other| other.spelling != first.spelling) {
            Err(Some(first.column_type))
        } else {
            Ok(first)
        }
    }

    pub fn reading(&self, rules: &Rules<'_>) -> Reading {
        let found = self.narrowest(rules).ok();
        match rules.declared {
            Some(declared) => found.unwrap_or(Reading::declared(declared)),
            None => found
                .filter(|_| self.example.is_some() && self.odd.is_none())
                .unwrap_or(Reading::declared(ColumnType::Text)),
        }
    }
}
