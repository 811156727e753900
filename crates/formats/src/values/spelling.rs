//! Finds out how each column of a file writes its numbers and dates.
//!
//! `0.5` and `1.234,5` show which mark is the decimal one, and `25/12/2026` that the day comes
//! first. `1.234` and `03/04/2026` show nothing, and so need another value of their column that
//! does.

use std::borrow::Cow;

use crate::values::clues::looks_like_null;
use crate::values::{numbers, times};

/// A column is taken to be text once it has so many values that are neither numbers nor dates.
const MAX_OTHER_VALUES: usize = 10;
/// So many values are looked at even if the first has settled the spelling, to see whether the
/// column holds numbers.
const MIN_VALUES: usize = 100;

/// How one column of one file is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spelling {
    pub mark: Mark,
    /// `None` takes only the dates that can be read in one way.
    pub order: Option<DayOrder>,
}

/// What is known of the decimal mark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    /// A point, and digits are never grouped, as in a parameter's value.
    Plain,
    /// As `Plain`, in a format that tells numbers from texts, so that no number is taken for a
    /// code.
    Json,
    /// `1,234.5`.
    Point,
    /// `1.234,5`.
    Comma,
    /// The column shows none, and the file suggests a point. `1,234` is no number.
    LikelyPoint,
    /// The column shows none, and the file suggests a comma. `1.234` is ambiguous, as coordinates
    /// often have points.
    LikelyComma,
    /// Nothing shows it. `1,234` is no number, and `1.234` is ambiguous.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DayOrder {
    DayFirst,
    MonthFirst,
}

/// What the way in which a file's fields are set apart says about its numbers.
#[derive(Clone, Copy, PartialEq)]
pub enum Separation {
    /// A comma inside a field may well be that of a list.
    Commas,
    /// Spreadsheets choose these where the comma is the decimal mark.
    Semicolons,
    /// Tabs, bars or widths, which every country uses, or nothing in a file of one column.
    Neutral,
    /// Tags or keys, as programs write them.
    Markup,
}

/// What the values of one column show.
#[derive(Clone, Copy, Default)]
pub struct Evidence {
    mark: Option<Mark>,
    order: Option<DayOrder>,
    /// The values that are neither numbers nor dates.
    others: usize,
}

impl Spelling {
    pub const PLAIN: Self = Self {
        mark: Mark::Plain,
        order: None,
    };

    /// The spelling of each column of a file.
    pub fn of_columns(columns: &[Evidence], separation: Separation) -> Vec<Self> {
        let shows = |mark| {
            columns
                .iter()
                .any(|column| column.mark == Some(mark) && column.others == 0)
        };
        let likely = match (separation, shows(Mark::Point), shows(Mark::Comma)) {
            (Separation::Commas, _, true) | (_, true, true) => Mark::Unknown,
            (_, false, true) => Mark::LikelyComma,
            (Separation::Commas | Separation::Markup, ..) | (Separation::Neutral, true, _) => {
                Mark::LikelyPoint
            }
            (Separation::Semicolons | Separation::Neutral, ..) => Mark::Unknown,
        };
        let spelling = |column: &Evidence| {
            let mark = match column.mark {
                Some(Mark::Comma) if separation == Separation::Commas => Mark::LikelyPoint,
                own => own.unwrap_or(likely),
            };
            Self {
                mark,
                order: column.order,
            }
        };
        columns.iter().map(spelling).collect()
    }
}

impl Evidence {
    pub fn of<'a>(cells: impl IntoIterator<Item = &'a str>) -> Self {
        let mut evidence = Self::default();
        for (seen, cell) in cells.into_iter().map(str::trim).enumerate() {
            let is_settled = evidence.mark.is_some() || evidence.order.is_some();
            if is_settled && seen >= MIN_VALUES || evidence.others > MAX_OTHER_VALUES {
                break;
            }
            evidence.note(cell);
        }
        evidence
    }

    pub fn order(self) -> Option<DayOrder> {
        self.order
    }

    fn note(&mut self, cell: &str) {
        let is_integer = cell
            .strip_prefix('-')
            .unwrap_or(cell)
            .bytes()
            .all(|byte| byte.is_ascii_digit());
        if is_integer
            || cell
                .as_bytes()
                .get(..10)
                .and_then(times::iso_date)
                .is_some()
        {
            return;
        }
        match readings(cell) {
            [Some(_), Some(_)] => {}
            [Some(_), None] => self.mark = self.mark.or(Some(Mark::Point)),
            // `192.168.100` is as likely to be an address.
            [None, Some(_)] if !cell.contains(',') && cell.contains('.') => self.others += 1,
            [None, Some(_)] => self.mark = self.mark.or(Some(Mark::Comma)),
            [None, None] => {
                match [DayOrder::DayFirst, DayOrder::MonthFirst]
                    .map(|order| times::moment(cell, Some(order)))
                {
                    [Some(_), Some(_)] => {}
                    [Some(_), None] => self.order = self.order.or(Some(DayOrder::DayFirst)),
                    [None, Some(_)] => self.order = self.order.or(Some(DayOrder::MonthFirst)),
                    [None, None] => self.others += usize::from(!looks_like_null(cell)),
                }
            }
        }
    }
}

/// The number that `text` is, in plain spelling, with a decimal point and with a decimal comma.
pub(crate) fn readings(text: &str) -> [Option<String>; 2] {
    [
        numbers::respell(text, '.', &[',']),
        numbers::respell(text, ',', &['.', '\u{a0}', '\u{202f}']),
    ]
}

impl Mark {
    /// `text` in plain spelling, unless it is no number under this mark, or an ambiguous one.
    pub fn respell(self, text: &str) -> Option<Cow<'_, str>> {
        let takes_points = matches!(self, Self::Point | Self::LikelyPoint);
        let is_plain = text
            .bytes()
            .all(|byte| byte.is_ascii() && byte != b',' && (takes_points || byte != b'.'));
        if is_plain || matches!(self, Self::Plain | Self::Json) {
            return Some(text.into());
        }
        let [point, comma] = readings(text);
        let number = match self {
            Self::Point => point,
            Self::Comma => comma,
            Self::LikelyPoint => point.filter(|_| comma.is_none()),
            Self::LikelyComma if text.contains(',') => comma.or(point),
            _ => point.xor(comma),
        };
        number.map(Cow::Owned)
    }

    /// Whether `text` would pass for a fraction, where it may as well be a number of thousands.
    pub fn leaves_open(self, text: &str) -> bool {
        matches!(self, Self::LikelyComma | Self::Unknown)
            && text.contains('.')
            && readings(text).iter().all(Option::is_some)
    }
}
