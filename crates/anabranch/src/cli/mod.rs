//! The command line. Data goes to standard output, and everything else to standard error.

mod advise;
mod args;
mod cluster;
mod command;
mod console;
mod cursor;
mod explain;
mod follow;
mod import;
mod init;
mod jobs;
mod listing;
mod logs;
mod process;
mod query;
mod rows;
mod source;
mod summary;
mod table;
mod testing;
mod watch;
mod workflow;

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anabranch_driver::distributed::Cluster;
use anabranch_driver::{Failure, Job, Previewed};
use anabranch_engine::plan::{Preview, Settings};
use anabranch_pipeline::{Diagnostic, Preferences, Size, json_schema};
use clap::{CommandFactory, Parser};

use crate::origin::Origin;
use crate::{Error, Pipeline, Registry};
use args::{FileArgs, MachineArgs, PipelineArgs, RowFormat};
use command::{Cli, Command};
use watch::watch;

/// Runs the whole command line, with the verbs and partitioners of `registry`. It is all that a
/// program's own `main` needs:
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     anabranch::main(anabranch::Registry::default())
/// }
/// ```
pub fn main(registry: Registry) -> ExitCode {
    let outcome = execute(Cli::parse().command, registry);
    anabranch_database::leave_drivers();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            console::error(&error);
            ExitCode::from(if error.is_invalid() { 2 } else { 1 })
        }
    }
}

fn execute(command: Command, registry: Registry) -> Result<(), Error> {
    logs::start(matches!(
        command,
        Command::Cluster(_) | Command::Serve(_) | Command::Worker(_)
    ))?;
    match command {
        Command::Run {
            pipeline,
            follow,
            report,
            quiet,
        } => {
            if let Some(every) = follow.every() {
                return follow::run(pipeline.load(registry), every, report.as_deref(), quiet);
            }
            let pipeline = match pipeline.load(registry) {
                Ok(file) if file.is_workflow() => {
                    return workflow::run(file, report.as_deref(), quiet);
                }
                other => other.and_then(Pipeline::started),
            };
            let report = watch(pipeline, report.as_deref(), !quiet, Job::run, |report| {
                report
            })?;
            if !quiet {
                console::note(&summary::summary(&report));
            }
            Ok(())
        }
        Command::Check { pipeline } => {
            let name = pipeline.file.path.clone();
            check(pipeline.load(registry)?)?
                .iter()
                .for_each(|(origin, warnings)| console::warnings(origin, warnings));
            console::note(&format!("{} is valid\n", name.display()));
            Ok(())
        }
        Command::Explain {
            pipeline,
            column,
            format,
        } => explain::execute(pipeline.load(registry)?, column.as_deref(), format),
        Command::Test(arguments) => testing::execute(&arguments, &registry),
        Command::Preview {
            pipeline,
            step,
            limit,
            all,
            partition,
            ignore_cursor,
            format,
        } => {
            let pipeline = pipeline.load_to_show(registry, Some(&step))?;
            let step = pipeline.step_names.get(&step).cloned().unwrap_or(step);
            let run = if ignore_cursor {
                Job::preview_from_start
            } else {
                Job::preview
            };
            show(
                Ok(pipeline),
                run,
                Preview {
                    step,
                    partition,
                    limit: (!all).then_some(limit),
                },
                format,
                None,
            )
        }
        Command::Sql {
            query,
            tables,
            format,
            report,
            machine,
        } => {
            let step = query::step(&tables);
            let pipeline = query::pipeline(&step, &query, &tables, &machine);
            show(
                pipeline,
                Job::preview,
                Preview {
                    step,
                    partition: None,
                    limit: None,
                },
                format,
                report.as_deref(),
            )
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
        Command::Schema => {
            let schema = json_schema(
                |generator| registry.0.json_schemas(generator),
                anabranch_workflow::task_schema,
            );
            console::data(|out| writeln!(out, "{schema:#}"))
        }
        Command::Functions => {
            console::data(|out| write!(out, "{}", anabranch_sql::function_reference()))
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "anabranch", &mut script);
            console::data(|out| out.write_all(&script))
        }
    }
}

impl FileArgs {
    fn load(self, registry: Registry) -> Result<Pipeline, Error> {
        self.load_to_show(registry, None)
    }

    fn load_to_show(self, registry: Registry, step: Option<&str>) -> Result<Pipeline, Error> {
        let mut pipeline = Pipeline::load(&self.path)?.registry(registry);
        pipeline.previewed = step.map(str::to_owned);
        pipeline.blueprint.params.extend(self.params);
        pipeline.blueprint.includes.profile = self.profile;
        pipeline.resolved()
    }
}

impl PipelineArgs {
    fn load(self, registry: Registry) -> Result<Pipeline, Error> {
        self.load_to_show(registry, None)
    }

    fn load_to_show(self, registry: Registry, step: Option<&str>) -> Result<Pipeline, Error> {
        let mut pipeline = self.file.load_to_show(registry, step)?;
        if let Some(id) = self.run_id {
            pipeline = pipeline.run_id(id);
        }
        pipeline.interval = [self.interval.run_start, self.interval.run_end];
        self.machine.apply(&mut pipeline)?;
        pipeline.layers.run.consolidate =
            (self.consolidate || self.no_consolidate).then_some(self.consolidate);
        Ok(pipeline)
    }
}

impl MachineArgs {
    /// Makes these the run's own choices.
    fn apply(&self, pipeline: &mut Pipeline) -> Result<(), Error> {
        (pipeline.blueprint.settings, pipeline.cluster) = self.resolve()?;
        pipeline.layers.run = Preferences {
            consolidate: None,
            memory: self.memory.map(|size| Size(size.as_u64())),
            threads: self.threads,
            batch_size: self.batch_size,
            remember_for: None,
        };
        Ok(())
    }

    /// The settings, and the cluster if there is one. What is not given is as the machine or the
    /// executors have it.
    fn resolve(&self) -> Result<(Settings, Option<Arc<dyn Cluster>>), Error> {
        let scheduler = self
            .cluster
            .as_deref()
            .filter(|scheduler| !scheduler.is_empty());
        let cluster = scheduler.map(cluster::connect).transpose()?;
        let mut settings = cluster
            .as_ref()
            .map_or_else(Settings::default, |cluster| cluster.settings());
        settings.threads = self.threads.unwrap_or(settings.threads);
        settings.memory = self
            .memory
            .map_or(settings.memory, |size| size.as_u64() as usize);
        settings.batch_rows = self.batch_size.unwrap_or(settings.batch_rows);
        Ok((settings, cluster.map(|cluster| cluster as _)))
    }
}

/// Checks a pipeline or a workflow, and returns the warnings with the files that they are about.
fn check(file: Pipeline) -> Result<Vec<(Origin, Vec<Diagnostic>)>, Error> {
    if file.is_workflow() {
        return workflow::check(file);
    }
    Ok(vec![(file.origin.clone(), file.check()?)])
}

fn show(
    pipeline: Result<Pipeline, Error>,
    run: fn(Job, Preview) -> Result<Previewed, Failure>,
    preview: Preview,
    format: RowFormat,
    report: Option<&Path>,
) -> Result<(), Error> {
    let limit = preview.limit;
    let rows = rows::print(
        watch(
            pipeline,
            report,
            true,
            |job| run(job, preview),
            |rows| &rows.report,
        )?,
        format,
    )?;
    if format == RowFormat::Table && Some(rows) == limit {
        console::note(&format!(
            "these are the first {rows} rows; --all shows any more\n"
        ));
    }
    Ok(())
}
