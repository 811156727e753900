//! Matches a write's columns to those of the files that stay in its folder, by the rules of a
//! table.
//!
//! The folder's manifest records its columns. Where it does not, the files are asked. Text files
//! and the names of `key=value` folders hold no types, so there the first write sets each type,
//! unless the old values rule it out.

use std::path::Path;
use std::sync::Arc;

use anabranch_commit::{Folder, FolderColumn, FolderSchema};
use anabranch_core::Result;
use anabranch_core::columns::{names, schema_of, type_name};
use anabranch_core::names::resolve;
use anabranch_core::types::{TEXT, field, may_fit};
use anabranch_engine::operators::fit::{Fitting, Origin};
use anabranch_engine::plan::StepPlanner;
use anabranch_formats::catalog::{self, format_of, may_be_text};
use anabranch_formats::files::{self, InputFile};
use anabranch_formats::format::writer::Writing;
use anabranch_formats::{HintKind, Mark, ReadOptions, partition_values};
use anabranch_pipeline::{Diagnostic, Span};
use arrow::datatypes::{DataType, Schema};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

const OR_OVERWRITE: &str = "only `mode: overwrite` changes a folder's columns";

/// A write to a folder.
pub(super) struct FolderWrite<'a> {
    /// The folder's path as the user wrote it, and the place of that.
    pub name: &'a str,
    pub span: Span,
    pub writing: &'a Writing,
    pub input: &'a Schema,
    pub keys: &'a [String],
}

/// The columns of the files that a folder has.
#[derive(Serialize, Deserialize)]
struct Existing {
    schema: FolderSchema,
    /// False if they were read from the files.
    is_recorded: bool,
}

/// What becomes of one of the folder's columns.
struct Matched {
    /// As the manifest is to record it.
    column: FolderColumn,
    /// The type in which its values are written.
    written: DataType,
    origin: Option<Origin>,
}

impl FolderWrite<'_> {
    /// Tells `folder` which columns it gets, and returns what brings the input to those, if it has
    /// files that stay.
    pub fn plan(
        &self,
        step: &mut StepPlanner<'_, '_>,
        folder: &mut Folder,
    ) -> Result<Option<Fitting>, Diagnostic> {
        let own = self.own_schema();
        let existing = step.pinned(&format!("the columns of {}", self.name), |step| {
            self.existing(folder, step)
        })?;
        let recorded = existing
            .as_ref()
            .filter(|found| found.is_recorded)
            .map(|found| found.schema.clone());
        // The commit refuses to put another format or other keys beside files that stay.
        let key_names = |schema: &FolderSchema| {
            schema
                .keys
                .iter()
                .map(|key| key.name.to_lowercase())
                .collect_vec()
        };
        let is_alike = |found: &Existing| {
            found.schema.format == own.format && key_names(&found.schema) == key_names(&own)
        };
        let Some(existing) = existing.filter(is_alike) else {
            self.warn_of_blanks(step, folder);
            folder.expect(own, recorded);
            return Ok(None);
        };
        if (existing.schema.header, &existing.schema.encoding) != (own.header, &own.encoding) {
            let FolderSchema {
                header, encoding, ..
            } = &existing.schema;
            let other = format!(
                "the files of {} have `header: {header}` and `encoding: {encoding}`",
                self.name
            );
            return Err(Diagnostic::new(other).help("keep those, or use `mode: overwrite`"));
        }
        let matched = self.match_all(step, &existing)?;
        let (keys, columns) = matched.split_at(existing.schema.keys.len());
        let recorded_as =
            |matched: &[Matched]| matched.iter().map(|one| one.column.clone()).collect();
        folder.expect(
            FolderSchema {
                keys: recorded_as(keys),
                columns: recorded_as(columns),
                ..own
            },
            recorded,
        );
        Ok(Some(Fitting {
            folder: self.name.to_owned(),
            keys: keys.iter().map(|key| key.column.name.clone()).collect(),
            schema: schema_of(
                matched
                    .iter()
                    .map(|one| field(&one.column.name, &one.written)),
            ),
            origins: matched.into_iter().map(|one| one.origin).collect(),
        }))
    }

    /// The schema of a folder which has only this write's files.
    fn own_schema(&self) -> FolderSchema {
        let column = |name: &str| FolderColumn {
            name: name.to_owned(),
            data_type: self.type_of(name).clone(),
        };
        FolderSchema {
            format: self.writing.format.name().to_owned(),
            header: self.writing.header,
            encoding: self.writing.encoding.name().to_owned(),
            keys: self.keys.iter().map(|key| column(key)).collect(),
            columns: names(self.input)
                .filter(|name| !self.keys.iter().any(|key| key == name))
                .map(column)
                .collect(),
        }
    }

    fn type_of(&self, name: &str) -> &DataType {
        self.input
            .field_with_name(name)
            .map_or(&DataType::Null, |column| column.data_type())
    }

    fn is_blank(&self, step: &StepPlanner<'_, '_>, name: &str) -> bool {
        *self.type_of(name) == TEXT && step.is_blank(name)
    }

    fn warn_of_blanks(&self, step: &mut StepPlanner<'_, '_>, folder: &Folder) {
        for name in names(self.input)
            .filter(|name| folder.keeps_files() && self.is_blank(step, name))
            .collect_vec()
        {
            let blank = Diagnostic::new(format!(
                "`{name}` has no values yet, so it is text in the folder for good"
            ));
            step.warnings.push(
                blank
                    .help("give its type under `columns` in the `read`")
                    .at(self.span),
            );
        }
    }

    /// `None` if the folder has no files that stay.
    fn existing(&self, folder: &Folder, step: &StepPlanner<'_, '_>) -> Result<Option<Existing>> {
        if !folder.keeps_files() || !anabranch_storage::is_folder(folder.path())? {
            return Ok(None);
        }
        if let Some(schema) = folder.recorded_schema()? {
            return Ok(Some(Existing {
                schema,
                is_recorded: true,
            }));
        }
        // With no quotes, the files may not be readable at all.
        if !self.writing.csv.has_quotes {
            return Ok(None);
        }
        let mut files = files::list(
            &format!("{}/", folder.path().display()),
            Path::new(""),
            step.scratch,
            step.seen_files,
            may_be_text,
        )?
        .files;
        files.retain(|file| {
            file.stamp.bytes > 0 && format_of(&file.path) == Some(self.writing.format)
        });
        let schema = (!files.is_empty())
            .then(|| self.schema_of(&files))
            .transpose()?;
        Ok(schema.map(|schema| Existing {
            schema,
            is_recorded: false,
        }))
    }

    /// What `files` show, if they were written with this write's options.
    fn schema_of(&self, files: &[Arc<InputFile>]) -> Result<FolderSchema> {
        let Writing {
            format,
            header,
            csv,
            encoding,
            ..
        } = self.writing;
        let options = ReadOptions {
            header: Some(*header),
            delimiter: Some(csv.delimiter),
            encoding: Some(encoding),
            skip_rows: Some(0),
            skip_footer: Some(0),
            decimal_mark: Some(Mark::Plain),
            ..ReadOptions::default()
        };
        let inspected = catalog::inspect(*format, files, options.clone(), None)?;
        let column = |name: &str, data_type: &DataType, is_blank: bool| FolderColumn {
            name: name.to_owned(),
            data_type: if is_blank {
                DataType::Null
            } else {
                data_type.clone()
            },
        };
        let is_blank = |name: &str| {
            inspected
                .hints
                .iter()
                .any(|hint| hint.column == name && hint.kind == HintKind::Blank)
        };
        let found = inspected.schema.fields().iter();
        let mut columns = found
            .map(|one| column(one.name(), one.data_type(), is_blank(one.name())))
            .collect_vec();
        let own = self.own_schema();
        if !header && columns.len() == own.columns.len() {
            columns
                .iter_mut()
                .zip(&own.columns)
                .for_each(|(unnamed, named)| unnamed.name.clone_from(&named.name));
        }
        let keys = files
            .iter()
            .flat_map(|file| &file.partition_values)
            .map(|(key, _)| key)
            .unique()
            .map(|key| {
                let values = partition_values(files, key, &options, None)?;
                Ok(column(
                    key,
                    values.data_type(),
                    values.null_count() == values.len(),
                ))
            });
        Ok(FolderSchema {
            keys: keys.collect::<Result<_>>()?,
            columns,
            ..own
        })
    }

    /// The folder's keys, and then its other columns.
    fn match_all(
        &self,
        step: &mut StepPlanner<'_, '_>,
        existing: &Existing,
    ) -> Result<Vec<Matched>, Diagnostic> {
        let FolderSchema { keys, columns, .. } = &existing.schema;
        let known = keys
            .iter()
            .chain(columns)
            .map(|column| column.name.as_str());
        let mut sources: Vec<(&str, &str)> = Vec::new();
        for name in names(self.input) {
            let to = resolve(name, known.clone()).map_err(|unknown| {
                let help = unknown
                    .help
                    .into_iter()
                    .chain([format!("drop it with `select`; {OR_OVERWRITE}")])
                    .join("\n");
                Diagnostic::new(format!("the folder {} has no column `{name}`", self.name))
                    .help(help)
            })?;
            if let Some((other, _)) = sources.iter().find(|(_, taken)| *taken == to) {
                let clash = Diagnostic::new(format!(
                    "to the folder {}, `{other}` and `{name}` are the same name",
                    self.name
                ));
                return Err(clash.help("rename or drop one"));
            }
            sources.push((name, to));
        }
        let source_of = |to: &str| {
            sources
                .iter()
                .find(|(_, taken)| *taken == to)
                .map(|(name, _)| *name)
        };
        let missing = known.filter(|name| source_of(name).is_none()).join("`, `");
        if !missing.is_empty() {
            let nulls = Diagnostic::new(format!(
                "the input lacks `{missing}`, so the new rows of the folder have nulls there"
            ));
            step.warnings.push(
                nulls
                    .help("to say that this is meant, add each as null in a `derive`")
                    .at(self.span),
            );
        }
        let matched = keys
            .iter()
            .chain(columns)
            .enumerate()
            .map(|(index, column)| {
                let is_key = index < keys.len();
                let is_guess =
                    !existing.is_recorded && (is_key || self.writing.format.is_inferred());
                let source = source_of(&column.name);
                let is_blank = source.is_some_and(|name| self.is_blank(step, name));
                let given = source.map_or(&DataType::Null, |name| self.type_of(name));
                let stored = &column.data_type;
                let (recorded, written) = match (stored, is_guess, is_blank) {
                    (DataType::Null, _, true) | (_, true, true) => (&DataType::Null, given),
                    (DataType::Null, ..) => (given, given),
                    (_, true, _) if may_have_been(stored, given) => (given, given),
                    // Two texts that stand for one value would be two groups of rows for one
                    // folder.
                    (_, false, true) if is_key => (stored, given),
                    (_, false, _) if is_blank || may_fit(given, stored) => (stored, stored),
                    _ => return Err(self.mismatch(column, given)),
                };
                let must_fit = if *given == TEXT && !stored.is_null() {
                    stored
                } else {
                    written
                };
                Ok(Matched {
                    column: FolderColumn {
                        name: column.name.clone(),
                        data_type: recorded.clone(),
                    },
                    written: written.clone(),
                    origin: source.map(|name| Origin {
                        name: name.to_owned(),
                        must_fit: must_fit.clone(),
                    }),
                })
            });
        matched.collect()
    }

    fn mismatch(&self, column: &FolderColumn, given: &DataType) -> Diagnostic {
        let name = &column.name;
        let theirs = type_name(&column.data_type);
        let ours = type_name(given);
        let mismatch = Diagnostic::new(format!(
            "`{name}` is {theirs} in the folder {}, and {ours} in the input",
            self.name
        ));
        mismatch.help(format!(
            "give it the folder's type, under `columns` in the `read` or with a cast in a `derive`; {OR_OVERWRITE}"
        ))
    }
}

/// Whether text that looks like values of the type `guessed` can have been written from a column of
/// the type `given`.
fn may_have_been(guessed: &DataType, given: &DataType) -> bool {
    match (guessed, given) {
        (&TEXT, DataType::Boolean | DataType::Date32 | DataType::Int32 | DataType::Int64) => false,
        (&TEXT, _) => true,
        (_, &TEXT | DataType::Binary) => !guessed.is_nested(),
        _ => may_fit(given, guessed) || guessed.is_nested() && given.is_nested(),
    }
}
