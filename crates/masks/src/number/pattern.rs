//! Compiles a number mask.

use crate::Mark::{self, Bare, Quoted};

#[derive(Clone, Debug)]
pub(super) struct Pattern {
    pub positive: Affixes,
    pub negative: Affixes,
    /// The power of ten by which a number is shown larger: 2 for a percentage.
    pub shift: i64,
    pub least_whole: i64,
    pub least_places: i64,
    pub most_places: i64,
    /// The digits in a group.
    pub group: Option<i64>,
    pub always_has_point: bool,
    pub exponent: Option<Exponent>,
}

/// The text on either side of the digits.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Affixes {
    pub prefix: String,
    pub suffix: String,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Exponent {
    pub least_digits: usize,
    /// The most digits before the point.
    pub most_whole: i64,
}

/// One side of the `;`.
#[derive(Default)]
struct Part {
    affixes: Affixes,
    shift: i64,
    /// The part's `#`, `0`, `,` and `.`, even those that stand in the suffix.
    body: String,
    exponent_digits: Option<usize>,
}

impl Part {
    fn new(marks: &[Mark], currency: &str) -> Result<Self, String> {
        let mut part = Self::default();
        let mut follows_body = false;
        let mut rest = marks.iter().copied().peekable();
        while let Some(mark) = rest.next() {
            let affix = if part.body.is_empty() {
                &mut part.affixes.prefix
            } else {
                &mut part.affixes.suffix
            };
            match mark {
                Bare(symbol @ ('#' | '0' | ',' | '.')) => part.body.push(symbol),
                Bare('E') if follows_body => {
                    let zeros = std::iter::from_fn(|| rest.next_if_eq(&Bare('0'))).count();
                    if part.exponent_digits.replace(zeros).is_some() {
                        return Err("it has two exponents".to_owned());
                    }
                }
                Bare('¤') => affix.push_str(if rest.next_if_eq(&mark).is_some() {
                    "USD"
                } else {
                    currency
                }),
                Bare('%' | '‰') if part.shift != 0 => {
                    return Err("it has more than one `%` or `‰`".to_owned());
                }
                Bare(symbol @ ('%' | '‰')) => {
                    part.shift = if symbol == '%' { 2 } else { 3 };
                    affix.push(symbol);
                }
                Bare(other) | Quoted(other) => affix.push(other),
            }
            follows_body = matches!(mark, Bare('#' | '0' | ',' | '.'));
        }
        Ok(part)
    }
}

impl Pattern {
    pub fn new(pattern: &str, currency: &str) -> Result<Self, String> {
        let marks = crate::marks(pattern)?;
        let mut parts = marks.split(|mark| *mark == Bare(';'));
        let Part {
            affixes: positive,
            shift,
            body,
            exponent_digits,
        } = Part::new(parts.next().unwrap_or_default(), currency)?;
        // Of the negative part, only the affixes count.
        let negative = parts
            .next()
            .filter(|marks| !marks.is_empty())
            .map(|marks| Part::new(marks, currency));
        let negative = negative
            .transpose()?
            .map(|part| part.affixes)
            .filter(|negative| *negative != positive);
        let negative = negative.unwrap_or_else(|| Affixes {
            prefix: format!("-{}", positive.prefix),
            ..positive.clone()
        });

        let (whole, fraction) = body.split_once('.').unwrap_or((&body, ""));
        let group = whole.rsplit_once(',').map(|(_, last)| last.len() as i64);
        let faults = [
            (parts.next().is_some(), "it has more than one `;`"),
            (!body.contains(['#', '0']), "it has no `0` or `#`"),
            (fraction.contains('.'), "it has more than one `.`"),
            (
                group == Some(0) || fraction.contains(','),
                "a `,` must stand before a digit of the whole part",
            ),
            (
                whole.trim_start_matches(['#', ',']).contains('#'),
                "before the point, a `#` cannot follow a `0`",
            ),
            (
                fraction.trim_start_matches('0').contains('0'),
                "after the point, a `0` cannot follow a `#`",
            ),
            (exponent_digits == Some(0), "an `E` needs a `0` after it"),
        ];
        if let Some((_, fault)) = faults.iter().find(|(applies, _)| *applies) {
            return Err((*fault).to_owned());
        }

        let count = |text: &str, symbol: char| text.matches(symbol).count() as i64;
        let mut least_whole = count(whole, '0');
        let mut least_places = count(fraction, '0');
        let most_whole = least_whole + count(whole, '#');
        if body.contains('.') && !body.contains('0') {
            // Java reads `#.#` as `0.#`, and `.#` as `.0`.
            *(if most_whole > 0 {
                &mut least_whole
            } else {
                &mut least_places
            }) = 1;
        }
        Ok(Self {
            positive,
            negative,
            shift,
            least_whole,
            least_places,
            most_places: fraction.len() as i64,
            group,
            always_has_point: body.contains('.') && (most_whole == 0 || fraction.is_empty()),
            exponent: exponent_digits.map(|least_digits| Exponent {
                least_digits,
                most_whole,
            }),
        })
    }

    pub fn affixes(&self, is_negative: bool) -> &Affixes {
        if is_negative {
            &self.negative
        } else {
            &self.positive
        }
    }
}
