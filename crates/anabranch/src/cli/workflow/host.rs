//! Runs a workflow's pipelines in this process, and prints how it gets on.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::Monitor;
use anabranch_driver::{Job, Report};
use anabranch_engine::plan::Preview;
use anabranch_pipeline::{Diagnostic, Size, is_workflow, read_plain_file};
use anabranch_workflow::{
    Call, Event, Fault, Host, Inspection, Journal, Landing, Launch, Source, TaskStatus,
};
use arrow::array::RecordBatch;
use tokio_util::sync::CancellationToken;

use super::summary::outcome;
use crate::cli::console;
use crate::origin::Origin;
use crate::{Error, Pipeline};

pub(crate) struct LocalHost {
    /// The workflow's file, with the settings and the cluster of its run.
    pub caller: Pipeline,
    /// There is none while the workflow is only checked.
    pub journal: Option<Arc<dyn Journal>>,
    pub is_quiet: bool,
}

impl LocalHost {
    /// The pipeline of a `call`.
    pub fn load(&self, call: &Call) -> Result<Pipeline, Error> {
        let mut pipeline = match &call.source {
            Source::File(path) => Pipeline::load_plain(path)?,
            Source::Generated { text, folder } => {
                let mut pipeline = Pipeline::from_yaml(text);
                pipeline.blueprint.folder.clone_from(folder);
                pipeline.origin = Origin::hidden();
                pipeline.is_resolved = true;
                pipeline
            }
        };
        pipeline = pipeline
            .registry(self.caller.registry.clone())
            .run_id(&call.run.id);
        pipeline.interval = [Some(call.run.start), Some(call.run.end)];
        pipeline.layers.run = self.caller.layers.run;
        let blueprint = &mut pipeline.blueprint;
        blueprint.params.clone_from(&call.params);
        blueprint.includes.profile.clone_from(&call.profile);
        blueprint.includes.is_task = true;
        let mut pipeline = pipeline.resolved()?;
        if call.shares {
            pipeline.keep_declared_parameters();
        }
        Ok(pipeline)
    }

    fn run_pipeline(&self, launch: &Launch<'_>) -> Result<Report, Error> {
        let mut pipeline = self.load(launch.call)?;
        pipeline.blueprint.settings = self.caller.blueprint.settings.clone();
        pipeline.cluster.clone_from(&self.caller.cluster);
        let layers = &mut pipeline.layers;
        layers.workflows = launch.settings;
        match launch.memory {
            Some(own) => {
                let limit = layers.run.memory.map_or(own, |limit| limit.0);
                layers.run.memory = Some(Size(own.min(limit)));
            }
            None => layers.width = launch.width,
        }
        let receipts = self
            .journal
            .clone()
            .map(|journal| Landing::receipts(journal, &launch.call.run.id, launch.key));
        let monitor = Monitor::default()
            .under(launch.token)
            .with_receipts(receipts);
        let origin = pipeline.origin.clone();
        let result = pipeline.with_job(Arc::new(monitor), Job::run);
        let report = result.as_ref().map_or_else(Error::report, Some);
        console::warnings(&origin, report.map_or(&[], |report| &report.warnings));
        result
    }
}

impl Host for LocalHost {
    fn run(&self, launch: &Launch<'_>) -> Result<Option<u64>, Fault> {
        let report = self.run_pipeline(launch)?;
        Ok(Some(report.targets.iter().map(|target| target.rows).sum()))
    }

    fn tidy(&self, call: &Call) {
        // The next run at those targets tidies them too. The pipeline's source may well be gone by now.
        self.load(call)
            .and_then(|it| it.with_job(Arc::default(), Job::tidy))
            .ok();
    }

    fn rows(
        &self,
        call: &Call,
        step: &str,
        limit: usize,
        token: &CancellationToken,
    ) -> Result<Vec<RecordBatch>, Fault> {
        let preview = Preview {
            step: step.to_owned(),
            partition: None,
            limit: Some(limit as u64),
        };
        let monitor = Arc::new(Monitor::default().under(token));
        let rows = self
            .load(call)?
            .with_job(monitor, |job| job.preview_from_start(preview))?;
        Ok(rows
            .collect::<Result<_, Diagnostic>>()
            .map_err(Error::failed_because)?)
    }

    fn inspect(&self, call: &Call, step: Option<&str>) -> Result<Inspection, Fault> {
        let pipeline = self.load(call)?;
        let mut found = Inspection {
            document: pipeline.document(),
            folder: pipeline.blueprint.folder.clone(),
            columns: None,
            errors: Vec::new(),
            warnings: Vec::new(),
        };
        let checked = match step {
            Some(step) => {
                let columns = pipeline.with_job(Arc::default(), |job| job.columns(step));
                columns.map(|columns| found.columns = Some(columns))
            }
            None => pipeline.check().map(|warnings| found.warnings = warnings),
        };
        found
            .errors
            .extend(checked.err().iter().flat_map(Error::diagnostics).cloned());
        Ok(found)
    }

    fn workflow_text(&self, call: &Call) -> Result<Option<String>, Fault> {
        let Source::File(path) = &call.source else {
            return Ok(None);
        };
        if !anabranch_kettle::is_importable(path) {
            return Ok(read_plain_file(path).ok().filter(|text| is_workflow(text)));
        }
        let translation = self.load(call)?;
        Ok(translation
            .is_workflow()
            .then_some(translation.blueprint.text))
    }

    fn outage(&self) -> Duration {
        Duration::ZERO
    }

    fn tell(&self, label: &str, event: Event<'_>) {
        let say = |text: &str| console::note(&format!("{label}: {text}\n"));
        match event {
            Event::Printed(text) => say(text),
            Event::Faulted(fault, pause) => {
                let again =
                    pause.map(|pause| format!(", and is tried again in {} s", pause.as_secs()));
                let error = console::rendered(&fault.clone().into());
                say(format!("failed{}\n{error}", again.unwrap_or_default()).trim_end());
            }
            _ if self.is_quiet => {}
            Event::Started => say("started"),
            Event::Ended(report) if report.status != TaskStatus::Failed => say(&outcome(report)),
            Event::Ended(_) => {}
        }
    }
}
