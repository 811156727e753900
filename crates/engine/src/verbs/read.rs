use std::ops::RangeInclusive;
use std::sync::Arc;

use anabranch_pipeline::{Cell, ColumnType, Diagnostic, Map, Name, PathOr, Spanned};
use arrow::datatypes::DataType;
use chrono::format::{Item, StrftimeItems};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Planned, Verb};
use crate::columns;
use crate::formats::files::{self, InputFile};
use crate::formats::name_filter::NameFilter;
use crate::formats::parquet::PARQUET;
use crate::formats::scan::{FAULT, FAULT_COLUMNS, FileSource};
use crate::formats::values::{Notation, Spelling};
use crate::formats::{self, CSV, Compression, Family, Format, MatchBy, NO_DELIMITER, ReadOptions};
use crate::incremental::{self, Census, Incremental, LastLines, NewFiles, Origin, Rows, Start, Unsent};
use crate::plan::{Edge, Outputs, StepPlanner};
use crate::runtime::Scratch;
use crate::sql::Expression;
use crate::storage::{self, is_object};

/// Reads a file, a folder or a glob; `-` is standard input.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Read(PathOr<Options>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ReadOptions")]
struct Options {
    /// A file, a folder or a glob, from the pipeline file's folder or at an s3:// URL; `-` is standard input.
    path: Name,
    /// A regular expression that the whole name of a file must match.
    matching: Option<Name>,
    /// One that it must not match.
    excluding: Option<Name>,
    /// Whether a folder's own folders count too. Default: true.
    subfolders: Option<bool>,
    /// Default: by the extension, also under .gz and .zst.
    format: Option<Format>,
    /// Types by column name. The rest are inferred.
    #[serde(default)]
    columns: Map<ColumnType>,
    /// Reads only `columns`, from rows that may have any number of fields. Default: every field, by the header's name.
    match_by: Option<Spanned<MatchBy>>,
    /// Whether the first row names the columns. Default: true.
    header: Option<Spanned<bool>>,
    /// Default: whichever of comma, semicolon, tab and bar fits the file. `none` makes each line one field.
    delimiter: Option<Name>,
    /// Default: the double quote. `none` makes every quote text.
    quote: Option<Name>,
    /// Default: UTF-8, or what a byte order mark says.
    encoding: Option<Name>,
    /// The lines to skip at the top of each file. Default: a title, if there plainly is one.
    skip_rows: Option<Spanned<usize>>,
    /// The lines to skip at the end of each file, such as a row of totals. Empty ones below them do not count.
    skip_footer: Option<Spanned<usize>>,
    /// Whether a row with no value is dropped, or is a row of nulls. Default: by where it stands, with a warning.
    skip_empty_rows: Option<Spanned<bool>>,
    /// The name of a workbook's sheet. Default: the first that is visible.
    sheet: Option<Name>,
    /// Texts that stand for null, beside the empty field.
    null_values: Option<Spanned<Vec<Spanned<Cell>>>>,
    /// `.` or `,`. Default: whichever fits the column.
    decimal_mark: Option<Name>,
    /// A strftime pattern, such as `%d/%m/%Y`.
    date_format: Option<Name>,
    /// A strftime pattern, such as `%d/%m/%Y %H:%M`.
    timestamp_format: Option<Name>,
    /// The name of a column to add, which counts the rows from 1.
    row_number: Option<Name>,
    /// The name of a column to add, with each row's file.
    file_name: Option<Name>,
    #[serde(default)]
    on_error: OnError,
    /// How many rows may be rejected before the run fails. Default: any number.
    max_errors: Option<Spanned<u64>>,
    incremental: Option<Spanned<Incremental>>,
}

/// What a row that cannot be read exactly does.
#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum OnError {
    /// Fails the run.
    #[default]
    Fail,
    /// Goes to `step.rejected`.
    Reject,
}

impl Verb for Read {
    const NAME: &str = "read";
    const INPUTS: RangeInclusive<usize> = 0..=0;

    fn plan(self, step: &mut StepPlanner<'_, '_>, _: &[Edge]) -> Planned {
        let options = self.0.0;
        let at_path = |error: crate::error::Error| error.into_diagnostic().at(options.path.span);
        let read_options = options.for_reader(step);
        let listing = step.pinned("files", |step| files::list(&options.path, &step.blueprint.folder, step.scratch));
        let (matching, excluding) = (options.matching.as_ref(), options.excluding.as_ref());
        let filter = NameFilter { path: &options.path, matching, excluding, subfolders: options.subfolders };
        let mut listing = filter.apply(listing.map_err(at_path)?)?;
        let starts = options.enrol(step)?;
        let by_files = options.incremental.as_ref().filter(|incremental| incremental.is_by_files());
        if let Some(incremental) = by_files {
            if listing.is_stream {
                return Err(incremental.error("a stream has no files to remember"));
            }
            // It is being uploaded, and loads when it has rows.
            listing.files.retain(|file| file.stamp.bytes > 0);
        }
        if step.is_on_worker() {
            let help = listing.is_stream.then(|| Scratch::SHARE_IT.to_owned());
            // Each request for an object names its version, so one shows that the store is the client's.
            let mut suspects =
                listing.files.iter().take(if is_object(options.path.value.as_ref()) { 1 } else { usize::MAX });
            let checked = suspects.try_for_each(|file| file.check_is_unchanged());
            checked.map_err(|error| Diagnostic { help, ..at_path(error) })?;
        }
        let format = options.format(&listing.files)?;
        if let Some(format) = options.format.or((!listing.files.is_empty()).then_some(format)) {
            options.refuse_inapplicable(step, format);
        }
        let Some(mut read_options) = read_options else { return Err(step.reported()) };
        if let Some(file) =
            listing.files.iter().find(|file| !format.is_text() && Compression::of(file.name.as_ref()).is_some())
        {
            let cause = "the format has its own compression; unpack the file first";
            return Err(options.path.error(format!("{} cannot be read as {}: {cause}", file.name, format.name())));
        }

        let has_header = format.is_text().then(|| format.is_delimited() && read_options.header != Some(false));
        let new_files = by_files.map(|_| NewFiles::find(step, &starts, &options.path, &listing.files, has_header));
        let new_files = new_files.transpose().map_err(at_path)?;
        if listing.files.is_empty() {
            options.allow_no_files(step, new_files.as_ref(), &mut read_options)?;
        }
        let by_column = options.incremental.as_ref().filter(|_| by_files.is_none());
        let mut last_lines = vec![LastLines::default(); starts.len()];
        if by_column.is_some() && format.is_delimited() && options.skip_footer.is_none() && !listing.is_stream {
            last_lines = incremental::whole_lines(step, &starts, &mut listing.files).map_err(at_path)?;
        }

        let only = new_files.as_ref().map(|new| Arc::new(new.wanted()));
        let known = step.blueprint.shapes.get(step.step.name.as_str());
        let inspect = |files: &[_]| (format.inspect)(files, read_options.clone(), known);
        let inspected = match &only {
            Some(names) => {
                let new = listing.files.iter().filter(|file| names.contains(&file.name)).cloned().collect_vec();
                incremental::inspect(&new, &listing.files, format, inspect)
            }
            None => inspect(&listing.files),
        };
        let inspected = inspected.map_err(|error| at_path(step.noted(error)))?;
        step.hint(&inspected.hints);
        let rows_per_piece = 4 * step.blueprint.settings.batch_rows as u64;
        let pieces = (inspected.estimated_rows / rows_per_piece) as usize + listing.files.len();
        let max_errors = read_options.rejects.then(|| options.max_errors.map_or(u64::MAX, |most| most.value));
        let mut source = FileSource::new(&options.path, format, listing.files, &inspected, &read_options, max_errors)
            .map_err(at_path)?;
        source.only = only;
        source.cuts_text = !step.blueprint.undivided.contains(step.step.name.as_str());
        options.check_names(step, &source.schema())?;
        let of_files = source.schema();
        let file_columns = options.file_name.as_ref().map(|name| name.as_str()).into_iter();
        file_columns
            .chain(new_files.as_ref().and_then(NewFiles::file_column))
            .for_each(|name| source.add_file_name(name));

        let schema = source.schema();
        let all = step.source(source, schema, pieces, inspected.estimated_rows);
        step.count_input_at(&all);
        if listing.is_stream {
            step.share(&all);
        }
        let outputs = |step: &mut StepPlanner<'_, '_>, edge: Edge| match read_options.rejects {
            true => set_faults_aside(step, &edge),
            false => edge.into(),
        };
        let of_starts = if let Some(new_files) = new_files {
            let finish = |step: &mut StepPlanner<'_, '_>, edge| {
                let numbered = options.numbered(step, edge);
                outputs(step, numbered)
            };
            new_files.rows(step, &all, &of_files, finish).map_err(at_path)?
        } else if let Some(incremental) = by_column {
            let all = options.numbered(step, all);
            let added = options.row_number.iter().chain(&options.file_name).map(|name| name.as_str()).collect();
            // Only Parquet's footers say how many rows there are.
            let unsent = if format == PARQUET { Unsent::RestOf(inspected.estimated_rows) } else { Unsent::Unknown };
            let census = |_: &str, _| Ok(Census { unsent, open_transactions: Vec::new() });
            let new = incremental.new_rows_from(
                step,
                &starts,
                Rows { all: &all, added, last_lines: Some(last_lines) },
                census,
            );
            new.map_err(|error| error.at(incremental.span))?.into_iter().map(|edge| outputs(step, edge)).collect()
        } else {
            let all = options.numbered(step, all);
            vec![outputs(step, all)]
        };
        Ok(step.for_starts(of_starts))
    }
}

fn set_faults_aside(step: &mut StepPlanner<'_, '_>, edge: &Edge) -> Outputs {
    let test = |expr, label| Expression::new(expr, &DataType::Boolean).labelled(label);
    let bad = step.filter(edge, test(Expression::reference(FAULT).is_not_null(), "the row is bad"));
    let rejected = step
        .project(&bad, FAULT_COLUMNS.map(|(hidden, name)| (name.to_owned(), Expression::column(&bad, hidden))).into());
    let good = step.filter(edge, test(Expression::reference(FAULT).is_null(), "the row is good"));
    Outputs { main: Some(step.pass_through(&good)), named: vec![("rejected".to_owned(), rejected)] }
}

impl Options {
    /// The starts of the read, if it is incremental.
    fn enrol(&self, step: &mut StepPlanner<'_, '_>) -> Result<Arc<[Start]>, Diagnostic> {
        let Some(incremental) = &self.incremental else { return Ok(Arc::default()) };
        let origin = Origin::at_path(&self.path, &step.blueprint.folder);
        let mut origin = origin.map_err(|error| error.into_diagnostic().at(self.path.span))?;
        let choices = [("sheet", &self.sheet), ("matching", &self.matching), ("excluding", &self.excluding)];
        let choices = choices.into_iter().filter_map(|(key, choice)| Some((key, choice.as_ref()?))).collect_vec();
        origin.subject = choices.iter().map(|(key, choice)| format!("{key}: {}", choice.value)).join(", ");
        origin.spans.extend(choices.iter().map(|(_, choice)| choice.span));
        incremental.enrol(step, origin).map_err(|error| error.at(incremental.span))
    }

    /// The same rows, with their `row_number` if that is asked for.
    fn numbered(&self, step: &mut StepPlanner<'_, '_>, edge: Edge) -> Edge {
        let Some(name) = &self.row_number else { return edge };
        let numbered = step.with_row_number(&edge, name);
        step.in_copies(&numbered)
    }

    /// Refuses a source that has no files, unless its columns are known: they are given for a folder, or a cursor has
    /// those of the last files. Where only new files are wanted, the refusal is no fault.
    fn allow_no_files(
        &self,
        step: &mut StepPlanner<'_, '_>,
        new_files: Option<&NewFiles>,
        read_options: &mut ReadOptions,
    ) -> Result<(), Diagnostic> {
        let pattern = &self.path.value;
        if let Some(NewFiles { last_columns, .. }) = new_files {
            if last_columns.is_empty() {
                let idleness = self.path.error(format!("`{pattern}` has no files, so the pipeline has nothing to do"));
                return Err(step.idleness.get_or_insert(idleness).clone());
            }
            step.warnings.push(self.path.error(format!("`{pattern}` has no files")));
            let declared = std::mem::take(&mut read_options.columns);
            let named = last_columns
                .iter()
                .map(|(name, column_type)| (Name { value: name.clone(), span: self.path.span }, *column_type));
            read_options.columns = named.collect();
            for (name, column_type) in declared {
                match read_options.columns.iter_mut().find(|(known, _)| known.eq_ignore_ascii_case(&name)) {
                    Some((_, known)) => *known = column_type,
                    None => read_options.columns.push((name, column_type)),
                }
            }
            return Ok(());
        }
        let is_folder = storage::locate(pattern, &step.blueprint.folder).and_then(|path| storage::is_folder(&path));
        let refusal = self.path.error(format!("`{pattern}` has no files"));
        match is_folder {
            Ok(true) if !self.columns.is_empty() => Ok(()),
            Ok(true) => Err(refusal.help("list its columns under `columns` to read it as no rows")),
            _ if is_object(pattern.as_ref()) => Err(refusal),
            _ => Err(refusal.help("a relative path starts at the pipeline file's folder")),
        }
    }

    fn format(&self, files: &[Arc<InputFile>]) -> Result<Format, Diagnostic> {
        // With no files, any format gives the declared columns.
        let Some(first_file) = files.first() else { return Ok(CSV) };
        if let Some(format) = self.format.or((self.path.value == "-").then_some(CSV)) {
            return Ok(format);
        }
        let of = |file: &InputFile| {
            Format::of(file.name.as_ref()).ok_or_else(|| Format::unknown(&file.name).at(self.path.span))
        };
        let first = of(first_file)?;
        match files.iter().find(|file| of(file) != Ok(first)) {
            Some(other) => Err(self
                .path
                .error(format!("{} and {} are of different formats", first_file.name, other.name))
                .help(format!("choose some with a glob, such as `**/*.{}`", first.name()))),
            None => Ok(first),
        }
    }

    /// `None` after an error.
    fn for_reader(&self, step: &mut StepPlanner<'_, '_>) -> Option<ReadOptions> {
        let delimiter = |text: &Name| if text.value == "none" { Ok(NO_DELIMITER) } else { formats::punctuation(text) };
        let delimiter = step.recover(self.delimiter.as_ref().map(delimiter).transpose());
        if let Some(given) = self.match_by.filter(|_| self.columns.is_empty()) {
            return step.recover(Err(given.error("`match_by` needs `columns`")));
        }
        let quote = self
            .quote
            .as_ref()
            .map(|quote| (!matches!(quote.as_str(), "" | "none")).then(|| formats::punctuation(quote)).transpose());
        let quote = step.recover(quote.transpose());
        let encoding = step.recover(self.encoding.as_ref().map(formats::encoding).transpose());
        let numbers = step.recover(self.decimal_mark.as_ref().map(decimal_mark).transpose());
        let date_format = step.recover(self.date_format.as_ref().map(time_format).transpose());
        let timestamp_format = step.recover(self.timestamp_format.as_ref().map(time_format).transpose());
        if let Some(most) = self.max_errors.filter(|_| self.on_error == OnError::Fail) {
            step.errors.push(most.error("`max_errors` needs `on_error: reject`"));
        }
        if let Some(text) =
            self.delimiter.as_ref().filter(|_| delimiter.flatten() == quote.flatten().unwrap_or(Some(b'"')))
        {
            return step.recover(Err(text.error("the delimiter and the quote must differ")));
        }
        // YAML reads a bare NULL as no value, and here it can only mean the word.
        let word = |cell: &Spanned<Cell>| {
            cell.0.clone().unwrap_or_else(|| step.blueprint.text[cell.span.start..cell.span.end].to_owned())
        };
        Some(ReadOptions {
            columns: self.columns.iter().map(|(name, column_type)| (name.clone(), column_type.value)).collect(),
            match_by: self.match_by.map(|given| given.value),
            header: self.header.map(|header| header.value),
            delimiter: delimiter?,
            quote: quote?,
            encoding: encoding?,
            skip_rows: self.skip_rows.map(|rows| rows.value),
            skip_footer: self.skip_footer.map(|lines| lines.value),
            skip_empty_rows: self.skip_empty_rows.map(|skips| skips.value),
            sheet: self.sheet.as_ref().map(|sheet| sheet.value.clone()),
            null_values: self.null_values.iter().flat_map(|cells| cells.iter()).map(word).collect(),
            notation: Notation { numbers: numbers?, date_format: date_format?, timestamp_format: timestamp_format? },
            rejects: self.on_error == OnError::Reject,
        })
    }

    fn refuse_inapplicable(&self, step: &mut StepPlanner<'_, '_>, format: Format) {
        let span = |option: &Option<Name>| option.as_ref().map(|option| option.span);
        let is_by_name = |given: &Spanned<MatchBy>| given.value != MatchBy::Position;
        if let Some(given) = self.match_by.filter(|given| format.family == Family::Workbook && is_by_name(given)) {
            step.errors.push(given.error(format!("for {}, `match_by` can only be `position`", format.name())));
        }
        let parses_text = format.is_inferred() || !self.columns.is_empty();
        step.refuse_options(
            format.name(),
            &[
                ("match_by", self.match_by.map(|given| given.span), format.is_grid()),
                ("header", self.header.map(|header| header.span), format.is_grid()),
                ("delimiter", span(&self.delimiter), format.is_delimited()),
                ("quote", span(&self.quote), format.is_delimited()),
                ("decimal_mark", span(&self.decimal_mark), format.is_grid()),
                ("encoding", span(&self.encoding), format.is_text()),
                ("skip_rows", self.skip_rows.map(|rows| rows.span), format.is_inferred()),
                ("skip_footer", self.skip_footer.map(|lines| lines.span), format.is_grid()),
                ("skip_empty_rows", self.skip_empty_rows.map(|skips| skips.span), format.is_grid()),
                ("sheet", span(&self.sheet), format.family == Family::Workbook),
                ("null_values", self.null_values.as_ref().map(|cells| cells.span), format.is_inferred()),
                ("date_format", span(&self.date_format), parses_text),
                ("timestamp_format", span(&self.timestamp_format), parses_text),
            ],
        );
    }

    /// Checks that the columns which have types exist, and that those to be added do not.
    fn check_names(&self, step: &mut StepPlanner<'_, '_>, schema: &arrow::datatypes::Schema) -> Result<(), Diagnostic> {
        let unknown = self
            .columns
            .iter()
            .filter_map(|(name, _)| Some(columns::resolve(name, columns::names(schema)).err()?.at(name.span)));
        step.errors.extend(unknown);
        let added = self.row_number.iter().chain(&self.file_name).collect_vec();
        let is_taken = |name: &Name| {
            schema.column_with_name(name).is_some()
                || added.iter().filter(|other| other.value == name.value).count() > 1
        };
        match added.iter().find(|name| is_taken(name)) {
            Some(name) => Err(name.error(format!("there is already a column `{}`", name.value))),
            None => Ok(()),
        }
    }
}

fn decimal_mark(mark: &Name) -> Result<Spelling, Diagnostic> {
    match mark.as_str() {
        "." => Ok(Spelling::American),
        "," => Ok(Spelling::European),
        _ => Err(mark.error("the decimal mark is \".\" or \",\"")),
    }
}

fn time_format(format: &Name) -> Result<Arc<[Item<'static>]>, Diagnostic> {
    let items = StrftimeItems::new(format).parse_to_owned().ok().filter(|_| format.contains('%'));
    items.map(Arc::from).ok_or_else(|| {
        format.error(format!("`{}` is not a strftime pattern", format.value)).help("an example: \"%d/%m/%Y %H:%M\"")
    })
}
