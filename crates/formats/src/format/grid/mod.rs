//! Reads the formats that are rows of cells: delimited and fixed-width text, and workbooks. One
//! source may mix them.
//!
//! A format opens a file as [`Table`]s, of which a workbook may have several. [`Grid`] matches
//! their columns by name, and keeps the types that are inferred from all of them. Each table has
//! its own spelling and order of columns.

mod column;
mod names;

use std::sync::Arc;

use anabranch_core::columns::{self, arrow_type, batch_of, column_type, schema_of};
use anabranch_core::types::{TEXT, field};
use anabranch_core::{Error, Result};
use anabranch_pipeline::{ColumnType, Diagnostic};
use arrow::array::{ArrayRef, RecordBatch, StringViewArray, new_null_array};
use arrow::datatypes::{DataType, SchemaRef};
use itertools::Itertools;

use super::FileFormats;
use crate::files::InputFile;
use crate::files::part::Part;
use crate::files::read_ahead::{Ahead, ReadAhead};
use crate::format::Format;
use crate::format::drift::{Drift, Matched, undiscovered};
use crate::format::options::ReadOptions;
use crate::format::reader::{Inspected, MAX_COLUMNS, Morsels, Reader, Request};
use crate::inference::survey::Survey;
use crate::inference::{Node, Rules, Shape};
use crate::values::spelling::{Mark, Spelling};

pub(crate) use column::ColumnReader;
pub use names::MatchBy;

/// The tables of a file. One that is empty is left out.
pub(crate) type Tables = Box<dyn Iterator<Item = Result<Box<dyn Table>>> + Send>;

/// A file or a sheet, read up to its first row of data.
pub trait Table: Send {
    fn heading(&self) -> &Heading;

    /// Widens `shape` to hold the first rows, which fill no more than the `share` of a sample.
    fn sample(
        self: Box<Self>,
        grid: &Grid,
        slots: Vec<Slot>,
        shape: &mut Shape,
        share: f64,
    ) -> Result<Sample>;

    fn morsels(self: Box<Self>, reading: TableReading, part: &Part) -> Result<Morsels>;
}

#[derive(Default)]
pub struct Heading {
    pub sheet: Option<String>,
    /// The header, or else the first row.
    pub first_row: Vec<String>,
    /// The options of `read` that spell out what was found.
    pub options: Vec<(&'static str, String)>,
    pub warnings: Vec<Diagnostic>,
}

/// What a table has added to the sample.
#[derive(Default)]
pub struct Sample {
    /// How much of a whole sample it was.
    pub share: f64,
    /// About how many rows a byte of its file holds.
    pub rows_per_byte: f64,
    pub options: Vec<(&'static str, String)>,
    pub warnings: Vec<Diagnostic>,
}

/// A column of the source that a table has.
#[derive(Clone, Copy)]
pub struct Slot {
    /// The column's index in the source.
    pub column: usize,
    /// The column's position in the table.
    pub position: usize,
}

/// What a scan wants of one table.
pub struct TableReading {
    pub grid: Arc<Grid>,
    pub request: Request,
    /// The requested columns that the table has.
    pub slots: Vec<Slot>,
    pub sheet: Option<String>,
    /// For its first morsel to give.
    pub warnings: Vec<Diagnostic>,
}

pub struct Grid {
    formats: FileFormats,
    pub options: ReadOptions,
    pub shape: Shape,
    /// For each column, what the user has given.
    declared: Vec<Option<DataType>>,
    marks: Vec<Option<Mark>>,
    /// The first table, whose columns the others must have too.
    first_table: String,
}

pub(crate) fn inspect(
    files: &[Arc<InputFile>],
    options: ReadOptions,
    known: Option<&Shape>,
    formats: FileFormats,
) -> Result<Inspected> {
    let mut grid = Grid {
        options,
        formats,
        shape: Shape::default(),
        declared: Vec::new(),
        marks: Vec::new(),
        first_table: String::new(),
    };
    let mut found = Survey::default();
    let mut rows_per_byte = Vec::new();
    let mut share_left = 1.0;
    let may_drift = grid.options.drift == Drift::Union;
    'files: for file in ReadAhead::new(files.to_vec(), Ahead::Tiny) {
        let file = &file?;
        for table in grid.tables(file)? {
            let table = table?;
            // A column gets its type from the first file that has it.
            if grid.take_columns_of(table.heading(), file)? {
                share_left = 1.0;
            }
            if share_left > 0.0 {
                let slots = grid.slots(table.heading(), file)?.0;
                found.options.extend(table.heading().options.clone());
                found.warnings.extend(table.heading().warnings.clone());
                let mut shape = grid.shape.clone();
                let sample = table.sample(&grid, slots, &mut shape, share_left)?;
                grid.shape = shape;
                share_left -= sample.share;
                rows_per_byte.push(sample.rows_per_byte);
                found.options.extend(sample.options);
                found.warnings.extend(sample.warnings);
            }
            if share_left <= 0.0 && !may_drift {
                break 'files;
            }
        }
    }
    // Each of several tables may be laid out in its own way.
    if files.len() != 1 || rows_per_byte.len() != 1 {
        found.options.clear();
    }
    if grid.shape.columns.is_empty() || may_drift {
        let widths = grid
            .options
            .widths
            .iter()
            .map(|(name, _)| name.clone())
            .filter(|_| grid.shape.columns.is_empty());
        grid.add_columns(widths.collect());
        grid.add_columns(undiscovered(&grid.options, files, grid.names()));
    }
    if let Some(first) = files.first().filter(|_| grid.shape.columns.is_empty()) {
        let empty = Diagnostic::new(format!(
            "{} is empty, so its columns are not known",
            first.name
        ));
        return Err(empty
            .help("list them under `columns` to read it as no rows")
            .into());
    }
    if let Some(known) = known.filter(|known| known.columns.keys().eq(grid.shape.columns.keys())) {
        grid.shape = known.clone();
    }
    let bytes: u64 = files.iter().map(|file| file.unpacked_bytes()).sum();
    let estimated_rows = (bytes as f64 * rows_per_byte.iter().sum::<f64>()
        / rows_per_byte.len().max(1) as f64) as u64;
    let (schema, hints) = grid.describe()?;
    Ok(Inspected {
        reader: Arc::new(grid),
        schema,
        estimated_rows,
        hints,
        found,
        uuids: Vec::new(),
    })
}

impl Heading {
    /// What messages call the table.
    pub fn label(&self, file: &InputFile, options: &ReadOptions) -> String {
        match self.sheet.as_ref().filter(|_| options.has_several_sheets()) {
            Some(sheet) => format!(
                "the sheet `{}` of {}",
                columns::abbreviate(sheet),
                file.name
            ),
            None => file.name.clone(),
        }
    }
}

impl Grid {
    fn format_of(&self, file: &InputFile) -> Format {
        self.options
            .format
            .or((self.formats.by_name)(file.name.as_ref()))
            .unwrap_or(self.formats.fallback)
    }

    fn tables(&self, file: &Arc<InputFile>) -> Result<Tables> {
        let format = self.format_of(file);
        let open = format
            .tables
            .ok_or_else(|| Error::Bug(format!("{} is no grid", format.name())))?;
        open(file, &self.options)
    }

    fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.shape.columns.keys().map(String::as_str)
    }

    pub fn name(&self, column: usize) -> &str {
        self.shape
            .columns
            .get_index(column)
            .map_or("", |(name, _)| name)
    }

    /// Gives the source the columns that a table may add to it, and says whether there were any.
    fn take_columns_of(&mut self, heading: &Heading, file: &InputFile) -> Result<bool> {
        let is_first = self.shape.columns.is_empty();
        if is_first {
            self.first_table = heading.label(file, &self.options);
        } else if self.options.drift == Drift::Fail {
            return Ok(false);
        }
        let theirs = names::of_first_row(&heading.first_row, &self.options);
        let added = Matched::new(
            self.names(),
            &theirs.iter().map(String::as_str).collect_vec(),
        )
        .added;
        self.add_columns(added.iter().map(|&at| theirs[at].clone()).collect());
        if self.shape.columns.len() > MAX_COLUMNS {
            return Err(Error::user(format!(
                "with {}, the files have more than 16,384 columns",
                file.name
            )));
        }
        Ok(!added.is_empty())
    }

    fn add_columns(&mut self, names: Vec<String>) {
        self.shape
            .columns
            .extend(names.iter().map(|name| (name.clone(), Node::default())));
        for name in &names {
            self.declared
                .push(self.options.declared(name, self.names()).cloned());
            self.marks.push(self.options.mark(name, self.names()));
        }
    }

    /// Where a table has the source's columns, and a warning if it lacks some.
    fn slots(
        &self,
        heading: &Heading,
        file: &InputFile,
    ) -> Result<(Vec<Slot>, Option<Diagnostic>)> {
        let label = heading.label(file, &self.options);
        let matched = if self.options.match_by.is_some() {
            let positions = names::matched_positions(&heading.first_row, &self.options);
            Matched {
                positions: positions.map_err(|refusal| about(&label, refusal))?,
                added: Vec::new(),
            }
        } else {
            let theirs = names::of_first_row(&heading.first_row, &self.options);
            let theirs = theirs.iter().map(String::as_str).collect_vec();
            let matched = Matched::new(self.names(), &theirs);
            if self.options.drift == Drift::Fail || !matched.added.is_empty() {
                matched.require_same(self.names(), &self.first_table, &theirs, &label)?;
            }
            matched
        };
        let slots = matched
            .positions
            .iter()
            .enumerate()
            .filter_map(|(column, at)| {
                Some(Slot {
                    column,
                    position: (*at)?,
                })
            });
        Ok((slots.collect(), matched.warning(self.names(), &label)))
    }

    /// `found` is the spelling that the table's own values show.
    pub fn rules(&self, column: usize, found: Spelling, is_past_sample: bool) -> Rules<'_> {
        Rules {
            // A nested value is written as JSON text.
            declared: self.declared[column]
                .as_ref()
                .map(|declared| column_type(declared).unwrap_or(ColumnType::Text)),
            notation: &self.options.notation,
            spelling: Spelling {
                mark: self.marks[column].unwrap_or(found.mark),
                ..found
            },
            keeps_type: is_past_sample && self.options.rejects,
        }
    }

    fn describe(&self) -> Result<(SchemaRef, Vec<crate::inference::hints::Hint>)> {
        let mut fields = Vec::new();
        let mut hints = self.shape.causes();
        for (column, name) in self.names().enumerate() {
            let guess = self.shape.guess(column);
            let rules = self.rules(column, Spelling::PLAIN, false);
            let inferred = arrow_type(guess.reading(&rules).column_type);
            fields.push(field(
                name,
                self.declared[column].as_ref().unwrap_or(&inferred),
            ));
            hints.extend(guess.hint(name, &rules));
        }
        if let Some(name) = &self.options.sheet_name {
            if self.shape.columns.contains_key(name) {
                return Err(Error::user(format!("there is already a column `{name}`")));
            }
            fields.push(field(name, &TEXT));
        }
        Ok((schema_of(fields), hints))
    }
}

/// `refusal`, as one about the file or the sheet that is called `label`.
pub(crate) fn about(label: &str, refusal: Diagnostic) -> Error {
    Diagnostic {
        message: format!("{label}: {}", refusal.message),
        ..refusal
    }
    .into()
}

impl Reader for Grid {
    fn open(
        self: Arc<Self>,
        file: &Arc<InputFile>,
        part: &Part,
        request: &Request,
    ) -> Result<Morsels> {
        if !part.has_start() && !self.format_of(file).is_text() {
            return Ok(Box::new(std::iter::empty()));
        }
        let mut tables = self.tables(file)?;
        let file = file.clone();
        let request = request.clone();
        let morsels_of = move |table: Result<Box<dyn Table>>, part: &Part| {
            let table = table?;
            let (mut slots, lacking) = self.slots(table.heading(), &file)?;
            slots.retain(|slot| {
                request
                    .columns
                    .column_with_name(self.name(slot.column))
                    .is_some()
            });
            let warnings = table
                .heading()
                .warnings
                .iter()
                .cloned()
                .chain(lacking)
                .collect();
            let sheet = table.heading().sheet.clone();
            table.morsels(
                TableReading {
                    grid: self.clone(),
                    request: request.clone(),
                    slots,
                    sheet,
                    warnings,
                },
                part,
            )
        };
        // Only a file of one table is cut between workers, and its guess must be known when this
        // returns.
        let first = tables
            .next()
            .map(|table| morsels_of(table, part))
            .transpose()?;
        let whole = part.without_guess();
        let others = tables
            .map(move |table| morsels_of(table, &whole))
            .flatten_ok()
            .map(|morsel| morsel?);
        Ok(Box::new(first.into_iter().flatten().chain(others)))
    }
}

impl TableReading {
    /// The requested columns, given the values of each slot.
    pub fn batch(&self, of_slots: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        let mut present = self
            .slots
            .iter()
            .map(|slot| self.grid.name(slot.column))
            .zip(of_slots)
            .peekable();
        let columns = self.request.columns.fields().iter().map(|wanted| {
            if let Some((_, values)) = present.next_if(|(name, _)| name == wanted.name()) {
                return values;
            }
            match self
                .sheet
                .as_ref()
                .filter(|_| self.grid.options.sheet_name.as_ref() == Some(wanted.name()))
            {
                Some(sheet) => Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(
                    sheet, rows,
                ))),
                None => new_null_array(wanted.data_type(), rows),
            }
        });
        batch_of(&self.request.columns, columns.collect(), rows)
    }
}
