//! Finds the header among the first rows of a grid.

use anabranch_pipeline::Diagnostic;
use itertools::Itertools;

use super::filled;
use crate::format::options::ReadOptions;
use crate::values::clues::{is_amount, is_typed, looks_like_null};
use crate::values::spelling::DayOrder;
use crate::values::times;

/// The rows that are looked at.
pub(crate) const HEAD: usize = 100;
const MAX_TITLE_ROWS: usize = 20;
const YEARS: std::ops::RangeInclusive<i32> = 1800..=2200;
/// Columns that are named for years lie so far apart at most.
const MAX_YEARS_APART: i32 = 10;

/// The trimmed cells of each row.
type Rows<'a> = &'a [&'a [String]];

/// Where the header is taken to be.
pub(crate) struct Header {
    /// The rows above it are a title.
    pub row: usize,
    /// Set if the file does not settle that.
    pub doubt: Option<Diagnostic>,
}

pub(crate) fn find(rows: Rows<'_>, options: &ReadOptions) -> Header {
    if rows.is_empty()
        || options.skip_rows.is_some()
        || options.header == Some(false)
        || options.match_by.is_some()
    {
        return Header {
            row: 0,
            doubt: None,
        };
    }
    let mut candidates = 1..rows.len().min(MAX_TITLE_ROWS + 1);
    let row = candidates
        .find(|&row| is_below_title(rows, row, options))
        .unwrap_or(0);
    // A title has one line at most that is as wide as the table. More are data, or another table.
    if rows[..row]
        .iter()
        .filter(|above| filled(above) >= filled(rows[row]))
        .count()
        > 1
    {
        let doubt = Diagnostic::new("the rows above an empty one may be a title, or data")
            .help("give the number of lines above the header as `skip_rows`, which may be 0");
        return Header {
            row: 0,
            doubt: options.header.is_none().then_some(doubt),
        };
    }
    Header {
        row,
        doubt: options
            .header
            .is_none()
            .then(|| doubt(&rows[row..], options))
            .flatten(),
    }
}

/// Why the first row of a file that is taken to have no header may be one.
pub(crate) fn unexpected(rows: Rows<'_>, options: &ReadOptions) -> Option<Diagnostic> {
    (options.header.is_none() && !rows.is_empty() && heads_values(rows, 0, options)).then(|| {
        Diagnostic::new("the first row looks like a header")
            .help("say which it is with `header: true` or `header: false`")
    })
}

/// Whether the rows above `header` are a title. It must have two of three signs: it is narrower
/// than the table, a blank row sets it off, and the header stands above numbers or dates.
fn is_below_title(rows: Rows<'_>, header: usize, options: &ReadOptions) -> bool {
    let title = &rows[..header];
    let names = rows[header];
    let data = &rows[header + 1..];
    let width = names.len();
    let records = || data.iter().filter(|row| filled(row) > 0);
    let fits =
        |row: &[String]| row.len() == width || row.len() == width + 1 && row[width].is_empty();
    let agrees = 2 * records().filter(|row| fits(row)).count() >= records().count();
    if !agrees || filled(names) <= width / 2 || !is_names(names, data, options) {
        return false;
    }
    let is_set_off = filled(title[header - 1]) == 0;
    let has_typed_column = (0..width).any(|column| typed_values(data, column, options) > 0);
    let widest = title.iter().map(|row| filled(row)).max().unwrap_or(0);
    let is_narrower = 2 * widest <= filled(names) || widest < filled(names) && header > 1;
    match width {
        1 => {
            is_set_off && title.iter().all(|row| row.len() == 1) && has_typed_column && header == 2
        }
        _ if is_set_off => widest < filled(names) || filled(names) == width && has_typed_column,
        _ => is_narrower && has_typed_column,
    }
}

/// Why the first of `rows` may not be the header, or not all of it.
fn doubt(rows: Rows<'_>, options: &ReadOptions) -> Option<Diagnostic> {
    let (names, data) = rows.split_first()?;
    let near = &rows[..rows.len().min(MAX_TITLE_ROWS + 1)];
    let used = (0..names.len())
        .filter(|&column| data.iter().any(|row| cell(row, column).is_some()))
        .collect_vec();
    // The first column of a data frame has no name.
    let unnamed = used
        .iter()
        .filter(|&&column| column > 0 && names[column].is_empty())
        .count();
    let is_labelled = names
        .iter()
        .any(|name| name.ends_with(':') || is_typed(name));
    let is_above_header = |row: usize| {
        let is_set_off = filled(near[row - 1]) == 0
            && filled(near[row]) > 1
            && is_names(near[row], &[], options);
        // A row of units has none for some columns.
        let is_wide_enough = row == 1 || filled(near[row]) >= filled(names);
        is_set_off && is_labelled || is_wide_enough && heads_values(rows, row, options)
    };
    if unnamed > 0 && 2 * unnamed >= used.len() || (1..near.len()).any(is_above_header) {
        let help = "give the number of lines above the header as `skip_rows`, which may be 0; for a row of units, \
                    skip the header too, with `header: false` and `columns`";
        return Some(
            Diagnostic::new("the first row may be a title, or the header may have several rows")
                .help(help),
        );
    }
    let typed = (0..names.len())
        .filter(|&column| data.is_empty() || typed_values(data, column, options) > 0);
    let above_values = typed.map(|column| &names[column]).collect_vec();
    let is_data = above_values.iter().any(|name| is_typed(name))
        && (data.is_empty()
            || above_values
                .iter()
                .all(|name| name.is_empty() || is_value(name, options)));
    (is_data && !is_names(names, data, options)).then(|| {
        Diagnostic::new("the first row looks like data, and not like a header")
            .help("say which it is with `header: false` or `header: true`")
    })
}

/// Whether `row` holds nothing but words, one of which stands above a column of numbers or dates.
fn heads_values(rows: Rows<'_>, row: usize, options: &ReadOptions) -> bool {
    let names = rows[row];
    let least = if names.len() == 1 { 3 } else { 2 };
    let is_word = |name: &String| {
        !name.is_empty() && !name.contains(|character: char| character.is_ascii_digit())
    };
    // A declared type makes a bad row of it in any case.
    let is_declared = |column: usize| {
        row > 0
            && cell(rows[0], column).is_some_and(|name| {
                options
                    .declared(name, [name.as_str()].into_iter())
                    .is_some()
            })
    };
    let is_typed_above = |column: usize| {
        rows[..row]
            .iter()
            .skip(1)
            .any(|row| cell(row, column).is_some_and(|cell| is_typed(cell)))
    };
    let heads = |column: usize| {
        is_word(&names[column])
            && !is_null(&names[column], options)
            && typed_values(&rows[row + 1..], column, options) >= least
            && !is_declared(column)
            && (names.len() > 1 || !is_typed_above(column))
    };
    // A header that is repeated is a bad row.
    (row == 0 || names != rows[0])
        && !names.iter().any(|name| is_typed(name) || is_amount(name))
        && (0..names.len()).any(heads)
}

/// Whether `row` can name the columns of `data`. Its only values may be a series of years or dates,
/// as in a report.
fn is_names(row: &[String], data: Rows<'_>, options: &ReadOptions) -> bool {
    let values = row
        .iter()
        .positions(|cell| is_value(cell, options))
        .collect_vec();
    let year = |text: &str| text.parse::<i32>().ok().filter(|year| YEARS.contains(year));
    let day = |text: &str| {
        [DayOrder::DayFirst, DayOrder::MonthFirst]
            .into_iter()
            .find_map(|order| Some(times::moment(text, Some(order))?.days))
    };
    let is_series = |period: &dyn Fn(&str) -> Option<i32>, most_apart: i32| {
        let periods: Option<Vec<i32>> = values.iter().map(|&column| period(&row[column])).collect();
        let steps = periods
            .iter()
            .flatten()
            .tuple_windows()
            .map(|(one, next)| next - one)
            .collect_vec();
        let is_period =
            |row: &&[String], column| cell(row, column).is_some_and(|cell| period(cell).is_some());
        !steps.is_empty()
            && steps
                .iter()
                .all(|step| (1..=most_apart).contains(&step.abs()))
            && !data
                .iter()
                .all(|row| values.iter().all(|&column| is_period(row, column)))
    };
    values.is_empty() || is_series(&year, MAX_YEARS_APART) || is_series(&day, i32::MAX)
}

fn cell(row: &[String], column: usize) -> Option<&String> {
    row.get(column).filter(|cell| !cell.is_empty())
}

fn is_null(cell: &String, options: &ReadOptions) -> bool {
    looks_like_null(cell) || !cell.is_empty() && options.null_values.contains(cell)
}

fn is_value(cell: &String, options: &ReadOptions) -> bool {
    is_typed(cell) || is_null(cell, options)
}

/// How many numbers and dates a column has, unless it has anything else.
fn typed_values(rows: Rows<'_>, column: usize, options: &ReadOptions) -> usize {
    let mut values = rows
        .iter()
        .filter_map(|row| cell(row, column))
        .filter(|cell| !is_null(cell, options));
    values
        .try_fold(0, |count, cell| is_typed(cell).then_some(count + 1))
        .unwrap_or(0)
}
