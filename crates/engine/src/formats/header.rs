//! Finds the header among the first rows of a grid, and names the columns.

use std::collections::{HashMap, HashSet};

use anabranch_pipeline::{ColumnType, Diagnostic};
use itertools::Itertools;

use super::files::{InputFile, different_columns};
use super::values::{Notation, Reading, Spelling, looks_like_null};
use super::{ReadOptions, Shape};
use crate::columns;

/// The rows that are looked at.
pub(super) const HEAD: usize = 100;
const MAX_TITLE_ROWS: usize = 20;

pub(super) fn filled(row: &[String]) -> usize {
    row.iter().filter(|cell| !cell.is_empty()).count()
}

/// The index of the first of `rows` that is no title.
pub(super) fn find(rows: &[&[String]], options: &ReadOptions) -> usize {
    let looks_for_title = options.skip_rows.is_none() && options.header != Some(false);
    let mut candidates = 1..rows.len().min(MAX_TITLE_ROWS);
    candidates.find(|&row| looks_for_title && is_header_below_title(rows, row, options)).unwrap_or(0)
}

pub(super) fn skipped_title() -> Diagnostic {
    Diagnostic::new("a title above the header was skipped").help("`skip_rows` says how many lines to skip")
}

/// The columns of a grid whose `first` row is given.
pub(super) fn names(first: &[String], options: &ReadOptions) -> Vec<String> {
    if options.header == Some(false) { names_without_header(first.len(), options) } else { unique_names(first) }
}

/// The columns of a source none of whose files has a header.
pub(super) fn of_empty(first: &InputFile, options: &ReadOptions) -> Result<Vec<String>, Diagnostic> {
    if options.columns.is_empty() {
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
    let is_value = |cell: &String| {
        is_typed(cell) || looks_like_null(cell) || !cell.is_empty() && options.null_values.contains(cell)
    };
    let is_header = filled(names) > width / 2 && !names.iter().any(is_value);
    let data = || data.iter().filter(|row| filled(row) > 0);
    let agrees = 2 * data().filter(|row| row.len() == width).count() >= data().count();
    let is_set_off = filled(title[header - 1]) == 0;
    let has_typed_column = || {
        let values = |column: usize| data().filter_map(move |row| row.get(column)).filter(|cell| !cell.is_empty());
        (0..width).any(|column| values(column).next().is_some() && values(column).all(|cell| is_typed(cell)))
    };
    let widest = title.iter().map(|row| filled(row)).max().unwrap_or(0);
    is_header
        && agrees
        && match width {
            1 => header == 2 && is_set_off && title[0].len() == 1 && has_typed_column(),
            _ if is_set_off => widest < filled(names) || filled(names) == width && has_typed_column(),
            _ => widest == 1 && filled(names) > 1 && has_typed_column(),
        }
}

fn is_typed(cell: &str) -> bool {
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
    let mut taken: HashSet<String> = HashSet::new();
    let named = cells.iter().zip(1..).map(|(cell, position)| {
        let name = if cell.is_empty() { format!("column{position}") } else { cell.clone() };
        let numbered = (2..).map(|repeat| format!("{name}_{repeat}")).filter(|numbered| !cells.contains(numbered));
        std::iter::once(name.clone()).chain(numbered).find(|name| taken.insert(name.clone())).unwrap_or_default()
    });
    named.collect()
}
