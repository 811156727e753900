//! The command line. Data goes to standard output, and everything else to standard error.

mod args;
mod cluster;
mod console;
mod cursor;
mod import;
mod init;
mod jobs;
mod listing;
mod process;
mod rows;
mod summary;
mod table;

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anabranch_engine::distributed::Cluster;
use anabranch_engine::{Failure, Job, Preview, Settings};
use anabranch_table::Location;
use clap::{CommandFactory, Parser};

use crate::error::Origin;
use crate::{Error, Pipeline, Registry, Report, Step};
use args::{Cli, Command, FileArgs, MachineArgs, PipelineArgs, PlanFormat, RowFormat};

/// Runs the whole command line, with the verbs and partitioners of `registry`. It is all that a program's own `main`
/// needs:
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     anabranch::main(anabranch::Registry::default())
/// }
/// ```
pub fn main(registry: Registry) -> ExitCode {
    match execute(Cli::parse().command, registry) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            console::error(&error);
            ExitCode::from(if error.is_invalid() { 2 } else { 1 })
        }
    }
}

fn execute(command: Command, registry: Registry) -> Result<(), Error> {
    match command {
        Command::Run { pipeline, report, quiet } => {
            let report =
                watch(pipeline.load(registry)?.started()?, report.as_deref(), !quiet, Job::run, |report| report)?;
            if !quiet {
                console::note(&summary::summary(&report));
            }
            Ok(())
        }
        Command::Check { pipeline } => {
            let (name, pipeline) = (pipeline.file.path.clone(), pipeline.load(registry)?);
            console::warnings(&pipeline.origin.clone(), &pipeline.check()?);
            console::note(&format!("{} is valid\n", name.display()));
            Ok(())
        }
        Command::Explain { pipeline, format } => explain(pipeline.load(registry)?, format),
        Command::Preview { pipeline, step, limit, all, partition, format } => {
            let pipeline = pipeline.load(registry)?;
            let step = pipeline.step_names.get(&step).cloned().unwrap_or(step);
            show(pipeline, Preview { step, partition, limit: (!all).then_some(limit) }, format, None)
        }
        Command::Sql { query, tables, format, report, machine } => {
            let (mut pipeline, step) = query_pipeline(&query, &tables)?;
            (pipeline.blueprint.settings, pipeline.cluster) = machine.resolve()?;
            show(pipeline, Preview { step, partition: None, limit: None }, format, report.as_deref())
        }
        Command::Init(arguments) => init::execute(&arguments),
        Command::Import(arguments) => import::execute(&arguments),
        Command::Cursor(command) => cursor::execute(command, registry),
        Command::Table(command) => table::execute(command),
        Command::Cluster(command) => cluster::execute(command, registry),
        Command::Serve(arguments) => jobs::serve(arguments, registry),
        Command::Worker(arguments) => jobs::work(arguments),
        Command::Job(arguments) => jobs::execute(arguments, registry),
        Command::Attempt => jobs::attempt(registry),
        Command::Schema => console::data(|out| writeln!(out, "{}", registry.0.json_schema())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "anabranch", &mut script);
            console::data(|out| out.write_all(&script))
        }
    }
}

impl FileArgs {
    fn load(self, registry: Registry) -> Result<Pipeline, Error> {
        let mut pipeline = Pipeline::load(&self.path)?.registry(registry);
        pipeline.blueprint.params.extend(self.params);
        pipeline.translated()
    }
}

impl PipelineArgs {
    fn load(self, registry: Registry) -> Result<Pipeline, Error> {
        let mut pipeline = self.file.load(registry)?;
        if let Some(id) = self.run_id {
            pipeline = pipeline.run_id(id);
        }
        pipeline.interval = [self.run_start, self.run_end];
        let blueprint = &mut pipeline.blueprint;
        (blueprint.settings, pipeline.cluster) = self.machine.resolve()?;
        blueprint.settings.consolidate = (self.consolidate || self.no_consolidate).then_some(self.consolidate);
        Ok(pipeline)
    }
}

impl MachineArgs {
    /// The settings, and the cluster if there is one. What is not given is as the machine or the executors have it.
    fn resolve(&self) -> Result<(Settings, Option<Arc<dyn Cluster>>), Error> {
        let scheduler = self.cluster.as_deref().filter(|scheduler| !scheduler.is_empty());
        let cluster = scheduler.map(cluster::connect).transpose()?;
        let mut settings = cluster.as_ref().map_or_else(Settings::default, |cluster| cluster.settings());
        settings.threads = self.threads.unwrap_or(settings.threads);
        settings.memory = self.memory.map_or(settings.memory, |size| size.as_u64() as usize);
        settings.batch_rows = self.batch_size.unwrap_or(settings.batch_rows);
        Ok((settings, cluster.map(|cluster| cluster as _)))
    }
}

/// Does `work` with signals and progress seen to, and then delivers its warnings and its report.
fn watch<T>(
    pipeline: Pipeline,
    report_path: Option<&Path>,
    shows_progress: bool,
    work: impl FnOnce(Job) -> Result<T, Failure>,
    report_of: impl Fn(&T) -> &Report,
) -> Result<T, Error> {
    // A report that cannot be written is found out before the run, and not after its commit.
    report_path
        .map_or(Ok(()), |path| probe(path).map_err(|error| Error::invalid(format!("{}: {error}", path.display()))))?;
    let (origin, monitor) = (pipeline.origin.clone(), process::prepare()?);
    let result = console::with_progress(&monitor, shows_progress, || pipeline.with_job(monitor.clone(), work));

    let report = result.as_ref().map_or_else(Error::report, |done| Some(report_of(done)));
    console::warnings(&origin, report.map_or(&[], |report| &report.warnings));
    if let Some(path) = report_path {
        let invalid = || {
            let errors = result.as_ref().err().into_iter().flat_map(Error::diagnostics).map(ToString::to_string);
            let error = errors.collect::<Vec<_>>().join("\n");
            serde_json::json!({"status": "failed", "error": error, "seconds": 0, "sources": [], "steps": []})
        };
        let json = report.map_or_else(invalid, |report| serde_json::json!(report));
        fs::write(path, format!("{json:#}\n"))
            .map_err(|error| Error::failed(format!("the report was not written: {error}")))?;
    }
    result
}

/// Finds out whether a file can be written, and leaves its content alone: the run may still read it.
fn probe(path: &Path) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(found) if found.is_file() || found.is_dir() => File::options().write(true).open(path).map(drop),
        Ok(_pipe) => Ok(()),
        Err(_) => {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            File::create(path).and_then(|_| fs::remove_file(path))
        }
    }
}

fn explain(pipeline: Pipeline, format: PlanFormat) -> Result<(), Error> {
    let origin = pipeline.origin.clone();
    let (plan, warnings) = pipeline.with_job(Default::default(), Job::explain)?;
    console::warnings(&origin, &warnings);
    console::data(|out| match format {
        PlanFormat::Text => write!(out, "{plan}"),
        PlanFormat::Json => writeln!(out, "{:#}", serde_json::json!(plan)),
        PlanFormat::Mermaid => write!(out, "{}", plan.mermaid()),
    })
}

fn show(pipeline: Pipeline, preview: Preview, format: RowFormat, report: Option<&Path>) -> Result<(), Error> {
    let limit = preview.limit;
    let rows = rows::print(watch(pipeline, report, true, |job| job.preview(preview), |rows| &rows.report)?, format)?;
    if format == RowFormat::Table && Some(rows) == limit {
        console::note(&format!("these are the first {rows} rows; --all shows any more\n"));
    }
    Ok(())
}

/// A pipeline that reads `tables` and runs `query` in the step whose name comes with it.
fn query_pipeline(query: &str, tables: &[(String, String)]) -> Result<(Pipeline, String), Error> {
    let names = || tables.iter().map(|(name, _)| name.as_str());
    if let Some(name) = names().find(|name| name.contains('.') || names().filter(|other| other == name).count() > 1) {
        return Err(Error::invalid(format!("the table name `{name}` is repeated, or holds a `.`")));
    }
    let step = (0..)
        .map(|longer| format!("query{}", "_".repeat(longer)))
        .find(|step| names().all(|name| name != step))
        .unwrap_or_default();
    let reads = tables.iter().map(|(name, path)| Step::new(name, "read", source(path)));
    let mut pipeline = Pipeline::from_steps(reads.chain([Step::new(&step, "sql", query).from(names())]));
    pipeline.origin = Origin::hidden();
    Ok((pipeline, step))
}

/// The value of a `read` of `path`, which may be a table, or with `@v3` after it a version of one.
fn source(path: &str) -> serde_json::Value {
    let is_table = |path| Location::new(path, Path::new("")).is_ok_and(|location| location.has_log().unwrap_or(false));
    match path.rsplit_once("@v") {
        _ if is_table(path) => serde_json::json!({"table": literal(path)}),
        Some((table, version)) if is_table(table) => {
            serde_json::json!({"table": literal(table), "version": literal(version)})
        }
        _ => literal(path).into(),
    }
}

/// `text` as a pipeline's value in which nothing is substituted.
fn literal(text: &str) -> String {
    text.replace("${", "$${")
}
