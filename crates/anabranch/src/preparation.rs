//! Takes a pipeline from its text to a job: its translation, its project and its blocks, its run's
//! identity, and its settings.

use std::sync::Arc;

use anabranch_core::Monitor;
use anabranch_driver::{Failure, Job};
use anabranch_kettle::{Options, Purpose};
use anabranch_pipeline::{Diagnostic, Document, Includes, Parameters, is_workflow, parameter_name};
use anabranch_workflow::Workflow;

use crate::identity::{end_of, sent_requests, start_of};
use crate::origin::Origin;
use crate::{Error, Pipeline};

impl Pipeline {
    pub(crate) fn is_workflow(&self) -> bool {
        is_workflow(&self.blueprint.text)
    }

    /// Reads the files that it needs, with the parameters so far. A second call changes nothing.
    pub(crate) fn resolved(mut self) -> Result<Self, Error> {
        if std::mem::replace(&mut self.is_resolved, true) {
            return Ok(self);
        }
        let is_translation = self.foreign.is_some();
        self.translate()?;
        let given = std::mem::take(&mut self.blueprint.includes);
        let mut includes = Includes::near(&self.blueprint.folder, given.profile)
            .map_err(Error::invalid_because)?;
        includes.test = given.test;
        includes.is_task = given.is_task;
        self.blueprint.includes = includes;
        if is_translation {
            self.keep_declared_parameters();
        }
        let mut document = self.document();
        while self.blueprint.includes.add_blocks(
            &self.blueprint.folder,
            std::mem::take(&mut document.missing_blocks),
        ) {
            document = self.document();
        }
        self.layers.file = document.settings;
        self.layers.project = document.project_settings;
        if is_translation {
            document
                .files
                .rename_first(format!("{} as YAML", self.blueprint.file));
        }
        if !self.origin.is_hidden() {
            self.origin = Origin::of(document.files);
        }
        Ok(self)
    }

    /// As much of it as can be parsed. Planning reports the mistakes.
    pub(crate) fn document(&self) -> Document {
        Document::parse(
            &self.blueprint.invocation(None),
            &self.registry.0.shapes(),
            &mut Vec::new(),
        )
    }

    /// Translates a file of Kettle's or Hop's, with the parameters so far as its variables.
    fn translate(&mut self) -> Result<(), Error> {
        let Some(path) = self.foreign.take() else {
            return Ok(());
        };
        let is_task = self.blueprint.includes.is_task;
        let given = std::mem::take(&mut self.blueprint.params);
        let mut variables = given.clone();
        for value in variables.values_mut().filter(|_| is_task) {
            *value = Parameters::default()
                .filled(value)
                .map_err(Error::invalid_because)?;
        }
        let purpose = match self.previewed.clone() {
            Some(step) => Purpose::Preview(step),
            None if is_task => Purpose::Task,
            None => Purpose::Run,
        };
        let options = Options {
            variables,
            purpose,
            ..Options::default()
        };
        let import = anabranch_kettle::import(&path, &options);
        let Some(text) = import.text else {
            return Err(Error::blocked(&path, &import));
        };
        self.differences = import
            .differences
            .into_iter()
            .map(|it| Diagnostic { span: None, ..it })
            .collect();
        self.blueprint.text = text;
        self.step_names = import.steps;
        self.variables = given;
        self.variables.retain(|name, _| import.used.contains(name));
        for name in import.withheld {
            let value = self.variables.get(&name).cloned().unwrap_or_default();
            self.blueprint.params.insert(parameter_name(&name), value);
        }
        Ok(())
    }

    /// Drops the given parameters that it does not declare.
    pub(crate) fn keep_declared_parameters(&mut self) {
        let declared = self.blueprint.invocation(None).open(&mut Vec::new()).params;
        self.blueprint
            .params
            .retain(|name, _| declared.get(name).is_ok());
    }

    /// Fixes the run's start for all later attempts.
    pub(crate) fn started(self) -> Result<Self, Error> {
        self.identified(true)
    }

    /// With its run's start and end, of which one that `is_real` leaves a note.
    fn identified(mut self, is_real: bool) -> Result<Self, Error> {
        self = self.resolved()?;
        let start = self.interval[0].map_or_else(|| start_of(&self.blueprint, is_real), Ok)?;
        self.interval[0] = Some(start);
        self.blueprint.run.start = start;
        self.blueprint.run.end = self.interval[1]
            .or_else(|| end_of(&self.blueprint))
            .unwrap_or(start);
        Ok(self)
    }

    /// The workflow that its file holds in the place of steps.
    pub(crate) fn workflow(&self) -> Result<Workflow, Error> {
        let mut blueprint = self.clone().identified(false)?.blueprint;
        let workflow = Workflow::open(
            &blueprint.invocation(None),
            &blueprint.name,
            &blueprint.folder,
        )?;
        self.layers.apply(&mut blueprint.settings)?;
        blueprint
            .settings
            .validate()
            .map_err(Error::invalid_because)?;
        Ok(workflow)
    }

    pub(crate) fn with_job<T>(
        mut self,
        monitor: Arc<Monitor>,
        work: impl FnOnce(Job) -> Result<T, Failure>,
    ) -> Result<T, Error> {
        self = self.identified(false)?;
        self.layers.apply(&mut self.blueprint.settings)?;
        self.blueprint.sent_requests = sent_requests(&self.blueprint);
        let job = Job::new(self.blueprint, self.registry.0, monitor)
            .on(self.cluster)
            .warning_of(self.differences);
        work(job).map_err(|failure| Error::new(failure, self.origin))
    }
}
