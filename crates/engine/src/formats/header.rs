//! Finds the header among the first rows of a grid, names the columns, and warns of rows that may be no data.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anabranch_pipeline::{ColumnType, Diagnostic};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use super::files::{InputFile, different_columns};
use super::hints::{is_amount, is_totals_label, looks_like_null};
use super::values::{Notation, Reading, Spelling};
use super::{ReadOptions, Shape};
use crate::columns;

/// The rows that are looked at.
pub(super) const HEAD: usize = 100;
const MAX_TITLE_ROWS: usize = 20;

/// Which field of a row is which of `columns`.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MatchBy {
    /// They are its first fields, whatever the header says.
    Position,
    /// Each is the field of its name. Those that the header lacks take its other fields in turn.
    NameOrPosition,
}

/// Under `match_by`, the position of each of `columns` in a grid whose `first` row is given. It may be past the end.
pub(super) fn matched_positions(first: &[String], options: &ReadOptions) -> Option<Vec<usize>> {
    let has_names = options.match_by? == MatchBy::NameOrPosition && options.header != Some(false);
    let by_name: HashMap<_, _> =
        first.iter().enumerate().rev().filter(|_| has_names).map(|(at, name)| (name, at)).collect();
    let named = options.columns.iter().map(|(name, _)| by_name.get(&name.value).copied()).collect_vec();
    let taken: HashSet<usize> = named.iter().flatten().copied().collect();
    let mut others = (0..).filter(|position| !taken.contains(position));
    named.into_iter().map(|position| position.or_else(|| others.next())).collect()
}

pub(super) fn filled(row: &[String]) -> usize {
    row.iter().filter(|cell| !cell.is_empty()).count()
}

/// The index of the first of `rows` that is no title.
pub(super) fn find(rows: &[&[String]], options: &ReadOptions) -> usize {
    let looks_for_title = options.skip_rows.is_none() && options.header != Some(false) && options.match_by.is_none();
    let mut candidates = 1..rows.len().min(MAX_TITLE_ROWS);
    candidates.find(|&row| looks_for_title && is_header_below_title(rows, row, options)).unwrap_or(0)
}

/// What the user should know about the rows around the `header`, unless an option has settled it.
pub(super) fn warnings(rows: &[&[String]], header: usize, options: &ReadOptions) -> Vec<Diagnostic> {
    let title = rows[..header].iter().any(|row| filled(row) > 0).then(|| {
        Diagnostic::new("a title above the header was skipped").help("`skip_rows` says how many lines to skip")
    });
    let is_settled = options.skip_rows.is_some() || options.header.is_some() || options.match_by.is_some();
    title.into_iter().chain(doubt(&rows[header..], options).filter(|_| !is_settled)).collect()
}

/// Why the first of `rows` may not be the whole header, or none at all.
fn doubt(rows: &[&[String]], options: &ReadOptions) -> Option<Diagnostic> {
    let [names, next, data @ ..] = rows else { return None };
    let typed = |rows: &[&[String]]| (0..names.len()).filter(|&column| is_typed_column(rows, column)).collect_vec();
    let below = typed(&rows[1..]);
    if !below.is_empty() && below.iter().all(|&column| is_typed(&names[column])) {
        let data = Diagnostic::new("the first row looks like data, and is read as the header");
        return Some(data.help("say which it is with `header: false` or `header: true`"));
    }
    let names_values = || typed(data).iter().any(|&column| !next[column].is_empty());
    let is_header = names.len() > 1
        && next.len() == names.len()
        && !next.iter().any(|cell| is_value(cell, options) || is_amount(cell))
        && (2 * filled(names) <= filled(next) || names_values());
    is_header.then(|| {
        Diagnostic::new("the row below the header looks like a header too, and is read as data")
            .help("skip the lines above the names with `skip_rows`; or skip both, with `header: false` and `columns`")
    })
}

/// A warning if the last row of a grid, whose first filled cell is given, sums up the others.
pub(super) fn totals(label: &str, options: &ReadOptions) -> Option<Diagnostic> {
    (is_totals_label(label) && options.skip_footer.is_none()).then(|| {
        Diagnostic::new("the last row looks like a row of totals, and is read as data")
            .help("drop it with `skip_footer: 1`, or keep it with `skip_footer: 0`")
    })
}

/// A warning that says what became of `which` empty rows, unless the user has chosen.
pub(super) fn empty_rows(which: &str, are_skipped: bool, options: &ReadOptions) -> Option<Diagnostic> {
    let outcome = if are_skipped { "skipped" } else { "read as nulls" };
    let help = "`skip_empty_rows: true` drops all empty rows, and `false` reads them as nulls";
    options.skip_empty_rows.is_none().then(|| Diagnostic::new(format!("empty rows {which} were {outcome}")).help(help))
}

/// The columns of a grid whose `first` row is given.
pub(super) fn names(first: &[String], options: &ReadOptions) -> Vec<String> {
    match options.header {
        _ if options.match_by.is_some() => options.columns.iter().map(|(name, _)| name.value.clone()).collect(),
        Some(false) => names_without_header(first.len(), options),
        _ => unique_names(first),
    }
}

/// The columns of a source none of whose files has a header.
pub(super) fn of_empty(files: &[Arc<InputFile>], options: &ReadOptions) -> Result<Vec<String>, Diagnostic> {
    if let Some(first) = files.first().filter(|_| options.columns.is_empty()) {
        let empty = Diagnostic::new(format!("{} is empty, so its columns are not known", first.name));
        return Err(empty.help("list them under `columns` to read it as no rows"));
    }
    Ok(options.columns.iter().map(|(name, _)| name.value.clone()).collect())
}

/// Where a `file` with the columns `theirs` has each of the source's, which are those of `first_file`.
pub(super) fn positions(
    shape: &Shape,
    first_file: &str,
    file: &InputFile,
    theirs: &[String],
) -> Result<Vec<usize>, Diagnostic> {
    let (ours, names) = (shape.columns.keys().map(String::as_str), theirs.iter().map(String::as_str));
    let exact: HashMap<&str, usize> = names.clone().zip(0..).collect();
    let position = |name: &str| exact.get(name).or_else(|| exact.get(columns::resolve(name, names.clone()).ok()?));
    let positions: Vec<usize> = ours.clone().filter_map(position).copied().unique().collect();
    if positions.len() != shape.columns.len() || positions.len() != theirs.len() {
        return Err(different_columns(file, names, first_file, ours));
    }
    Ok(positions)
}

/// Whether the rows above `header` are a title. Dropping a row of data would be far worse than an error, so the title
/// must have two of three signs: it is narrower than the table, a blank row sets it off, and the header stands above
/// numbers or dates.
fn is_header_below_title(rows: &[&[String]], header: usize, options: &ReadOptions) -> bool {
    let (title, names, data) = (&rows[..header], rows[header], &rows[header + 1..]);
    let width = names.len();
    let is_header = filled(names) > width / 2 && !names.iter().any(|cell| is_value(cell, options));
    let records = || data.iter().filter(|row| filled(row) > 0);
    let agrees = 2 * records().filter(|row| row.len() == width).count() >= records().count();
    let is_set_off = filled(title[header - 1]) == 0;
    let has_typed_column = || (0..width).any(|column| is_typed_column(data, column));
    let widest = title.iter().map(|row| filled(row)).max().unwrap_or(0);
    is_header
        && agrees
        && match width {
            1 => header == 2 && is_set_off && title[0].len() == 1 && has_typed_column(),
            _ if is_set_off => widest < filled(names) || filled(names) == width && has_typed_column(),
            _ => 2 * widest <= filled(names) && has_typed_column(),
        }
}

fn is_value(cell: &String, options: &ReadOptions) -> bool {
    is_typed(cell) || looks_like_null(cell) || !cell.is_empty() && options.null_values.contains(cell)
}

fn is_typed_column(rows: &[&[String]], column: usize) -> bool {
    let mut values = rows.iter().filter_map(|row| row.get(column)).filter(|cell| !cell.is_empty()).peekable();
    values.peek().is_some() && values.all(|cell| is_typed(cell))
}

/// Whether it spells a number or a time.
pub(super) fn is_typed(cell: &str) -> bool {
    let types = [ColumnType::Double, ColumnType::Timestamp].into_iter();
    let mut readings = types.cartesian_product([Spelling::American, Spelling::European]);
    readings.any(|(column_type, spelling)| {
        Reading { column_type, spelling, is_inferred: false }.accepts(cell, &Notation::default())
    })
}

/// The names under `columns` if it lists them all, unless they are `column1` and so on, which keep their positions.
fn names_without_header(width: usize, options: &ReadOptions) -> Vec<String> {
    let numbered = unique_names(&vec![String::new(); width]);
    let declared = options.columns.iter().map(|(name, _)| name.value.clone()).collect_vec();
    if declared.len() == width && declared.iter().any(|name| !numbered.contains(name)) { declared } else { numbered }
}

/// Names each empty cell by its position, and numbers the repeats.
fn unique_names(cells: &[String]) -> Vec<String> {
    let given: HashSet<&String> = cells.iter().collect();
    let mut repeats = HashMap::new();
    let named = cells.iter().zip(1..).map(|(cell, position)| {
        let name = if cell.is_empty() { format!("column{position}") } else { cell.clone() };
        let mut numbered = repeats.entry(name.clone()).or_insert(1_usize..).map(|repeat| match repeat {
            1 => (name.clone(), true),
            _ => (format!("{name}_{repeat}"), false),
        });
        numbered.find(|(name, is_first)| *is_first || !given.contains(name)).unwrap_or_default().0
    });
    named.collect()
}
