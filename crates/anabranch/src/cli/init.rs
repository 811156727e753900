//! `anabranch init`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_core::Monitor;
use anabranch_driver::Job;
use anabranch_formats::Survey;
use anabranch_pipeline::quote::{is_unprintable, literal, scalar};
use anabranch_pipeline::{ColumnType, Diagnostic, DiagnosticKind, Secrets};
use anabranch_storage::is_object;
use clap::Args;
use serde_json::{Value, json};

use super::source::source;
use super::{console, process};
use crate::origin::Origin;
use crate::{Error, Pipeline, Step};

/// What stands in the pipeline for a URL with a password.
const URL_VARIABLE: &str = "DATABASE_URL";

#[derive(Args)]
pub(super) struct InitArgs {
    /// A file, a folder, a glob, a table or a database's URL
    source: String,
    /// The table in the database
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// The sheet of the workbook [default: the first]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// The file's encoding, such as windows-1252 [default: UTF-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// The file's decimal mark, where its numbers do not show it
    #[arg(long, value_name = "MARK")]
    decimal_mark: Option<String>,
    /// The lines above the header, where the file does not show them
    #[arg(long, value_name = "N")]
    skip_rows: Option<String>,
    /// Where the records are in JSON or XML
    #[arg(long, value_name = "PATH")]
    records: Option<String>,
    /// `union` for files whose columns differ
    #[arg(long, value_name = "HOW")]
    drift: Option<String>,
    /// Write the pipeline to this new file [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub(super) fn execute(arguments: &InitArgs) -> Result<(), Error> {
    let mut read = arguments.read()?;
    let monitor = process::prepare()?;
    let survey = survey(&read, &monitor).or_else(|error| {
        // If setting rows aside gets past it, the starter does that. A stray quote would take good
        // rows along.
        read["on_error"] = "reject".into();
        let has_broken_quote = error
            .diagnostics()
            .iter()
            .any(|cause| cause.kind == DiagnosticKind::BrokenQuote);
        let retried = (!has_broken_quote).then(|| survey(&read, &monitor));
        let Some(Ok(mut survey)) = retried else {
            return Err(error);
        };
        let causes = error.diagnostics().iter().map(|cause| {
            Diagnostic::new(format!(
                "bad rows are set aside; the first fault: {}",
                cause.message
            ))
        });
        survey.warnings.extend(causes);
        console::note(&format!(
            "some rows are bad, so the pipeline sets them aside:\n{}\n",
            error.causes()
        ));
        Ok(survey)
    })?;

    if Secrets::default().redact(&arguments.source) != arguments.source {
        read["database"] = format!("${{env.{URL_VARIABLE}}}").into();
        console::note(&format!(
            "the URL holds a password, so the pipeline takes it from {URL_VARIABLE}\n"
        ));
    }
    let text = starter(&arguments.name(), &read, &survey);
    let Some(path) = &arguments.output else {
        return console::data(|out| out.write_all(text.as_bytes()));
    };
    let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| Error::failed(format!("{}: {error}", path.display())))?;
    console::note(&format!(
        "to try it: anabranch preview {} --step source\n",
        path.display()
    ));
    Ok(())
}

fn survey(read: &Value, monitor: &Arc<Monitor>) -> Result<Survey, Error> {
    // Every value is parsed, and none is kept.
    let none = Step::new("none", "filter", "false");
    let discard = Step::new(
        "discard",
        "write",
        json!({"path": "/dev/null", "format": "arrow"}),
    );
    let mut pipeline =
        Pipeline::from_steps([Step::new("source", "read", read.clone()), none, discard]);
    pipeline.origin = Origin::hidden();
    pipeline.with_job(monitor.clone(), Job::survey)
}

impl InitArgs {
    /// The value of the `read`, as a map.
    fn read(&self) -> Result<Value, Error> {
        let mut read = match (&self.table, anabranch_database::is_url(&self.source)) {
            (None, true) => {
                return Err(Error::invalid(
                    "name one of the database's tables with --table",
                ));
            }
            (Some(_), false) => return Err(Error::invalid("--table goes with a database's URL")),
            (Some(table), true) => {
                let file = self
                    .source
                    .strip_prefix("sqlite:")
                    .map(|file| file.strip_prefix("//").unwrap_or(file));
                let url = file.map_or(self.source.clone(), |file| {
                    format!("sqlite:{}", self.seen_from_output(file))
                });
                json!({"database": literal(&url), "table": literal(table)})
            }
            (None, false) if self.source == "-" => {
                return Err(Error::invalid("`init` takes a file, and no stream"));
            }
            (None, false) => match source(&self.seen_from_output(&self.source)) {
                Value::String(path) => json!({"path": path}),
                table => table,
            },
        };
        for (key, value) in [
            ("sheet", &self.sheet),
            ("encoding", &self.encoding),
            ("decimal_mark", &self.decimal_mark),
            ("skip_rows", &self.skip_rows),
            ("records", &self.records),
            ("drift", &self.drift),
        ] {
            value
                .iter()
                .for_each(|value| read[key] = literal(value).into());
        }
        Ok(read)
    }

    /// A pipeline's paths start at its own folder.
    fn seen_from_output(&self, path: &str) -> String {
        let folder = self
            .output
            .as_deref()
            .and_then(Path::parent)
            .unwrap_or(Path::new(""));
        let is_elsewhere =
            folder.components().any(|part| part.as_os_str() != ".") && !is_object(Path::new(path));
        let absolute = std::path::absolute(path).ok().filter(|_| is_elsewhere);
        absolute.map_or(path.to_owned(), |path| path.to_string_lossy().into_owned())
    }

    fn name(&self) -> String {
        let file = || {
            Path::new(&self.source)
                .file_prefix()
                .map(|name| name.to_string_lossy().into_owned())
        };
        let name = self.table.clone().or_else(file).unwrap_or_default();
        let words: Vec<_> = name
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        if words.is_empty() {
            "rows".to_owned()
        } else {
            words.join("_").to_lowercase()
        }
    }
}

fn starter(name: &str, read: &Value, survey: &Survey) -> String {
    let mut lines = vec![
        "# A starter pipeline. Each step reads the one above it, unless it says `from`.".to_owned(),
        format!("name: {}", scalar(name, false)),
        "steps:\n  source:\n    read:".to_owned(),
    ];
    let given = read
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.as_str(), value.as_str().unwrap_or_default()));
    lines.extend(given.map(|(key, value)| format!("      {key}: {}", scalar(value, false))));
    let found = survey
        .options
        .iter()
        .filter(|(key, _)| read.get(key).is_none());
    lines.extend(
        found.map(|(key, value)| format!("      {key}: {}", scalar(&literal(value), false))),
    );
    lines.extend(
        survey
            .warnings
            .iter()
            .map(|warning| format!("      # {}", one_line(&warning.message))),
    );

    let is_declared = |kind: &str| survey.is_inferred && kind.parse::<ColumnType>().is_ok();
    let rejects = read.get("on_error").is_some();
    lines.push(match survey.columns.iter().any(|(_, kind)| is_declared(kind)) {
        true if rejects => "      # A row that does not fit these types is set aside.\n      columns:".to_owned(),
        true => "      # These types hold every row today. A later row that does not fit is an error.\n      columns:"
            .to_owned(),
        false => "      # The source gives these types:".to_owned(),
    });
    for (column, kind) in &survey.columns {
        let doubt = survey.doubts.iter().find(|(about, _)| about == column);
        lines.extend(doubt.map(|(_, doubt)| format!("        # {}", one_line(doubt))));
        let remark = if doubt.is_some() {
            "  # to follow that advice, change this type"
        } else {
            ""
        };
        lines.push(match is_declared(kind) {
            true => format!(
                "        {}: {kind}{remark}",
                scalar(&literal(column), false)
            ),
            false => format!("        # {}: {}", one_line(column), one_line(kind)),
        });
    }

    let first = survey
        .columns
        .first()
        .map_or("id", |(column, _)| column)
        .replace('"', "\"\"");
    let rule = format!("\"{}\" is not null", one_line(&first)).replace('\'', "''");
    lines.push(format!(
        "\n  # Steps such as filter, derive, join and aggregate go here:\n  # known:\n  #   filter: '{rule}'\n"
    ));
    lines.push(format!(
        "  copy:\n    write: out/{name}_copy.parquet  # or .csv, .jsonl, .xlsx, a table or a database\n"
    ));
    if rejects {
        lines.push(format!(
            "  rejected:\n    from: source.rejected\n    write: out/{name}_rejected.csv\n"
        ));
    }
    lines.join("\n")
}

fn one_line(text: &str) -> String {
    text.replace(is_unprintable, " ")
}
