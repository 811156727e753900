//! Judges the last rows of a grid, which may be totals or a spreadsheet's padding.

use anabranch_core::columns::abbreviate;
use anabranch_pipeline::Diagnostic;
use itertools::Itertools;

use crate::format::options::ReadOptions;
use crate::values::clues::{is_amount, is_typed};

/// So many notes and other figures may follow a row of totals.
pub(crate) const MAX_NOTES: usize = 5;

/// The words for a total, in lower case.
const TOTALS: [&str; 24] = [
    "total",
    "totals",
    "subtotal",
    "totaal",
    "totale",
    "totales",
    "totali",
    "totalt",
    "totaux",
    "toplam",
    "summe",
    "gesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "insgesamt",
    "razem",
    "celkem",
    "yhteensä",
    "итого",
    "всего",
    "合计",
    "总计",
    "合計",
    "합계",
];
/// The words that are as often the name of something, and so count only at the start of a row.
const SUMS: [&str; 5] = ["sum", "suma", "summa", "somme", "soma"];
/// The words that make a total no less of one.
const QUALIFIERS: [&str; 14] = [
    "grand",
    "sub",
    "overall",
    "net",
    "gross",
    "report",
    "all",
    "of",
    "general",
    "général",
    "geral",
    "amount",
    "rows",
    "records",
];

/// The labels of the other figures that a report gives below its total.
const SUMMARIES: [&str; 22] = [
    "average",
    "avg",
    "mean",
    "median",
    "min",
    "minimum",
    "max",
    "maximum",
    "count",
    "balance",
    "discount",
    "shipping",
    "tax",
    "vat",
    "mwst",
    "ust",
    "tva",
    "iva",
    "btw",
    "durchschnitt",
    "mittelwert",
    "moyenne",
];

fn is_figure(cell: &&str) -> bool {
    is_typed(cell) || is_amount(cell)
}

/// Where a row has its first cell that is no figure, and the words of that cell in lower case.
fn label(cells: &[&str]) -> Option<(usize, Vec<String>)> {
    let at = cells
        .iter()
        .position(|cell| !cell.is_empty() && !is_figure(cell))?;
    let words = cells[at]
        .split('(')
        .next()?
        .split(|character: char| !character.is_alphabetic());
    Some((
        at,
        words
            .filter(|word| !word.is_empty())
            .map(str::to_lowercase)
            .collect(),
    ))
}

/// Whether a row of trimmed cells is labelled as the total of those above it.
pub(crate) fn is_totals(cells: &[&str]) -> bool {
    let Some((at, words)) = label(cells) else {
        return false;
    };
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let is_first = cells[..at].iter().all(|cell| cell.is_empty());
    let is_total = |word: &&str| TOTALS.contains(word) || is_first && SUMS.contains(word);
    let is_label = words.iter().any(is_total)
        && words
            .iter()
            .all(|word| is_total(word) || QUALIFIERS.contains(word));
    // `Total Recall` is a film, and `Total sales` leaves the columns empty that it cannot sum.
    let has_only_figures = cells[at + 1..]
        .iter()
        .all(|cell| cell.is_empty() || is_figure(cell));
    let names_total = is_first
        && has_only_figures
        && (words.first().is_some_and(is_total) || words.last().is_some_and(is_total));
    let has_figure = cells[at + 1..].iter().any(is_figure);
    let is_shaped_so = if is_first {
        has_figure || has_only_figures
    } else {
        has_figure && has_only_figures
    };
    cells.len() > 1 && (is_label && is_shaped_so || names_total && has_figure)
}

/// Whether a row below the totals belongs with them: another total, an average, or a remark such as
/// the figures' source.
pub(crate) fn may_follow_totals(cells: &[&str]) -> bool {
    let is_summary = label(cells)
        .is_some_and(|(_, words)| words.iter().any(|word| SUMMARIES.contains(&word.as_str())));
    cells.iter().filter(|cell| !cell.is_empty()).count() <= 1 || is_summary || is_totals(cells)
}

/// Judges the first of `rows` that is labelled as a total, if other data follow it. One that sums
/// the rows above is refused, unless the user has said what totals are. Another gets a warning.
pub(crate) fn judge_subtotal<'a>(
    rows: impl Iterator<Item = &'a [String]>,
    options: &ReadOptions,
) -> Result<Option<Diagnostic>, Diagnostic> {
    let rows = rows.map(|row| row.iter().map(String::as_str).collect_vec());
    let rows = rows.collect_vec();
    let Some(at) = rows.iter().position(|row| is_totals(row)) else {
        return Ok(None);
    };
    let is_among_data = rows[at..].iter().any(|row| !may_follow_totals(row));
    let Some((column, _)) = label(&rows[at]).filter(|_| is_among_data) else {
        return Ok(None);
    };
    let name = abbreviate(rows[at][column]);
    if options.skip_footer.is_none() && sums(&rows[at], &rows[..at]) {
        let doubled = format!("a row labelled `{name}` sums the rows above it, and others follow");
        return Err(Diagnostic::new(doubled)
            .help("read such rows as data with `skip_footer: 0`, and `filter` them out"));
    }
    let note = format!("a row labelled `{name}` stands among the others, and is read as data");
    Ok(Some(
        Diagnostic::new(note).help("if it sums them, `filter` it out"),
    ))
}

/// Whether a figure of `total` is the sum of its column in the rows `above`, by either decimal mark.
fn sums(total: &[&str], above: &[Vec<&str>]) -> bool {
    let number = |cell: &str, mark: char| {
        let kept = cell
            .chars()
            .filter(|c| c.is_ascii_digit() || ['-', mark].contains(c));
        let digits = kept.collect::<String>().replace(mark, ".");
        digits.parse::<f64>().ok().filter(|_| is_figure(&cell))
    };
    let mut readings = total.iter().enumerate().cartesian_product(['.', ',']);
    readings.any(|((column, cell), mark)| {
        let parts = above
            .iter()
            .filter_map(|row| number(row.get(column)?, mark));
        let sum: f64 = parts.sum();
        number(cell, mark).is_some_and(|figure| figure != 0.0 && (figure - sum).abs() < 0.005)
    })
}

/// What makes bad rows of a last row of totals and the notes below it, unless the user has said
/// what they are.
pub(crate) fn refusal_of_totals(options: &ReadOptions) -> Option<Diagnostic> {
    options.skip_footer.is_none().then(|| {
        Diagnostic::new("the file ends in what looks like a row of totals")
            .help("drop the last rows with `skip_footer: 1` or more, or read them as data with `skip_footer: 0`")
    })
}

/// What the rows of bare delimiters at the end of a CSV file are.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EmptyRows {
    Padding,
    Nulls,
    Unsettled,
}

impl EmptyRows {
    /// A spreadsheet pads its table, where a program writes a row of nulls.
    pub fn judge(count: usize, is_from_spreadsheet: bool) -> Self {
        match count {
            _ if is_from_spreadsheet => Self::Padding,
            0 | 1 => Self::Nulls,
            _ => Self::Unsettled,
        }
    }

    pub fn refusal() -> Diagnostic {
        Diagnostic::new("the file ends in empty rows, which may be padding or rows of nulls")
            .help(SKIP_EMPTY_ROWS)
    }
}

const SKIP_EMPTY_ROWS: &str =
    "`skip_empty_rows: true` drops all empty rows, and `false` reads them as nulls";

/// A warning that says what became of `which` empty rows, unless the user has chosen.
pub(crate) fn note_empty_rows(
    which: &str,
    are_skipped: bool,
    options: &ReadOptions,
) -> Option<Diagnostic> {
    let outcome = if are_skipped {
        "skipped"
    } else {
        "read as nulls"
    };
    let note =
        || Diagnostic::new(format!("empty rows {which} were {outcome}")).help(SKIP_EMPTY_ROWS);
    options.skip_empty_rows.is_none().then(note)
}
