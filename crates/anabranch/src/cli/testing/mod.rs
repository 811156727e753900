//! `anabranch test`: previews each step that a test expects rows of, and compares.

mod difference;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_core::columns::type_name;
use anabranch_core::wording::counted;
use anabranch_core::{Monitor, names};
use anabranch_engine::plan::Preview;
use anabranch_pipeline::{
    DeclaredType, Test, TestChoice, expected_step, has_top_key, read_plain_file,
};
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use clap::Args;
use walkdir::WalkDir;

use super::args::name_and_value;
use super::{console, process};
use crate::{Error, Pipeline, Registry};

#[derive(Args)]
pub(super) struct TestArgs {
    /// Pipeline files, or folders to look for them in
    #[arg(value_name = "FILE|FOLDER", default_value = ".")]
    paths: Vec<PathBuf>,
    /// Give a parameter its value, in each file; repeat for each
    #[arg(long = "param", short, value_name = "NAME=VALUE", value_parser = name_and_value)]
    params: Vec<(String, String)>,
    /// Use this profile of the project [env: ANABRANCH_PROFILE]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
}

#[derive(Default)]
struct Tally {
    passed: u64,
    failed: u64,
    invalid: u64,
}

pub(super) fn execute(arguments: &TestArgs, registry: &Registry) -> Result<(), Error> {
    let monitor = process::prepare()?;
    let mut tally = Tally::default();
    for path in &arguments.paths {
        for file in files_with_tests(path)? {
            let mut pipeline = Pipeline::load(&file)?.registry(registry.clone());
            pipeline.blueprint.params.extend(arguments.params.clone());
            pipeline
                .blueprint
                .includes
                .profile
                .clone_from(&arguments.profile);
            let tests = pipeline.clone().resolved()?.document().tests;
            if tests.is_empty() {
                pipeline.clone().check()?;
            }
            for test in tests {
                let outcome = differences(&pipeline, &test, &monitor);
                monitor.proceed().map_err(Error::failed)?;
                tally.add(&format!("{}: {}", file.display(), test.name.value), outcome)?;
            }
        }
    }
    let Tally {
        passed,
        failed,
        invalid,
    } = tally;
    let all = counted(passed + failed + invalid, "test");
    match (passed, failed, invalid) {
        (0, 0, 0) => Err(Error::invalid(
            "there is no test; a pipeline has them under `tests`",
        )),
        (_, 0, 0) => console::data(|out| writeln!(out, "{all} passed")),
        (_, 0, _) => Err(Error::invalid(format!("{invalid} of {all} could not run"))),
        _ => Err(Error::failed(format!(
            "{} of {all} failed",
            failed + invalid
        ))),
    }
}

impl Tally {
    fn add(&mut self, title: &str, outcome: Result<String, Error>) -> Result<(), Error> {
        let (count, text) = match &outcome {
            Ok(none) if none.is_empty() => (&mut self.passed, "ok\n".to_owned()),
            Ok(differences) => (&mut self.failed, format!("FAILED\n{differences}")),
            Err(error) if error.is_invalid() => (&mut self.invalid, "INVALID\n".to_owned()),
            Err(_) => (&mut self.failed, "FAILED\n".to_owned()),
        };
        *count += 1;
        console::data(|out| write!(out, "{title}: {text}"))?;
        outcome.err().iter().for_each(console::error);
        Ok(())
    }
}

/// `path` itself unless it is a folder. Hidden folders are left out.
fn files_with_tests(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = WalkDir::new(path).sort_by_file_name().into_iter();
    let entries = entries
        .filter_entry(|it| it.depth() == 0 || !it.file_name().as_encoded_bytes().starts_with(b"."));
    let mut files = Vec::new();
    for entry in entries {
        let file = entry.map_err(Error::failed)?.into_path();
        let is_yaml = file
            .extension()
            .is_some_and(|it| it == "yaml" || it == "yml");
        let has_tests = |text: String| has_top_key(&text, "tests") && has_top_key(&text, "steps");
        if is_yaml && read_plain_file(&file).is_ok_and(has_tests) {
            files.push(file.strip_prefix(".").unwrap_or(&file).to_owned());
        }
    }
    Ok(files)
}

/// What differs from the rows that the test expects, or nothing.
fn differences(pipeline: &Pipeline, test: &Test, monitor: &Arc<Monitor>) -> Result<String, Error> {
    let under_test = |expected_types| {
        let mut pipeline = pipeline.clone();
        pipeline.blueprint.includes.test = Some(TestChoice {
            name: test.name.value.clone(),
            expected_types,
        });
        pipeline
    };
    if test.expected.is_empty() {
        under_test(Vec::new()).check()?;
    }
    let mut found = String::new();
    for step in &test.expected {
        let (actual, is_ordered) = rows(under_test(Vec::new()), step, monitor)?;
        // An expected file is read in the step's types, so that `007` and `1.50` mean what they do there.
        let expected_step = expected_step(step);
        let written =
            under_test(Vec::new()).with_job(monitor.clone(), |job| job.columns(&expected_step))?;
        let schema = actual.schema();
        let types = written.fields().iter().filter_map(|field| {
            let name =
                names::resolve(field.name(), anabranch_core::columns::names(&schema)).ok()?;
            let declared = type_name(schema.field_with_name(name).ok()?.data_type());
            declared
                .parse::<DeclaredType>()
                .is_ok()
                .then(|| (field.name().clone(), declared))
        });
        let (expected, _) = rows(under_test(types.collect()), &expected_step, monitor)?;
        let difference =
            difference::between(&expected, &actual, is_ordered).map_err(Error::failed)?;
        found.extend(difference.map(|text| format!("step `{}` {text}\n", step.value)));
    }
    Ok(pipeline
        .clone()
        .resolved()?
        .document()
        .secrets()
        .redact(&found))
}

/// All rows of a `step`, and whether they have an order.
fn rows(
    pipeline: Pipeline,
    step: &str,
    monitor: &Arc<Monitor>,
) -> Result<(RecordBatch, bool), Error> {
    let preview = Preview {
        step: step.to_owned(),
        partition: None,
        limit: None,
    };
    let rows = pipeline.with_job(monitor.clone(), |job| job.preview_from_start(preview))?;
    let schema = rows.schema.clone();
    let is_ordered = rows.is_ordered;
    let batches = rows
        .collect::<Result<Vec<_>, _>>()
        .map_err(Error::failed_because)?;
    Ok((
        concat_batches(&schema, &batches).map_err(Error::failed)?,
        is_ordered,
    ))
}
