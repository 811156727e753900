//! The verbs and partitioners that a pipeline can name.

use std::sync::Arc;

use anabranch_pipeline::{Diagnostic, Name, VerbShape};
use indexmap::IndexMap;
use schemars::{Schema, SchemaGenerator};
use serde::de::DeserializeOwned;

use crate::plan::{Edge, Outputs, StepPlanner};
use crate::verbs::{self, Planned, Verb};
use crate::{Operator, Partitioner, plugin};

/// The verbs and partitioners that pipelines can name: the built-in ones, and a program's own.
#[derive(Clone)]
pub struct Registry {
    verbs: IndexMap<String, Entry>,
    partitioners: IndexMap<String, Arc<dyn Partitioner>>,
}

#[derive(Clone)]
pub(crate) struct Entry {
    shape: VerbShape,
    json_schema: fn(&mut SchemaGenerator) -> Schema,
    plan: Arc<Planner>,
}

/// Decodes a step's value, and plans it unless its inputs have errors of their own.
type Planner = dyn Fn(&mut StepPlanner<'_, '_>, Option<Vec<Edge>>) -> Option<Outputs> + Send + Sync;

impl Entry {
    pub fn of<V: Verb>() -> Self {
        let shape = VerbShape { name: V::NAME.to_owned(), inputs: V::INPUTS, has_main_output: V::HAS_MAIN_OUTPUT };
        Self::new(shape, SchemaGenerator::subschema_for::<V>, V::plan)
    }

    fn new<T: DeserializeOwned + 'static>(
        shape: VerbShape,
        json_schema: fn(&mut SchemaGenerator) -> Schema,
        plan: fn(T, &mut StepPlanner<'_, '_>, &[Edge]) -> Planned,
    ) -> Self {
        let plan = move |step: &mut StepPlanner<'_, '_>, inputs: Option<Vec<Edge>>| {
            let (document, value) = (step.document, &step.step.value);
            let options = document.decode(value, &mut step.errors)?;
            let planned = plan(options, step, &inputs?);
            step.recover(planned)
        };
        Self { shape, json_schema, plan: Arc::new(plan) }
    }
}

impl Default for Registry {
    fn default() -> Self {
        let verbs = verbs::built_in().into_iter().map(|entry| (entry.shape.name.clone(), entry));
        Self { verbs: verbs.collect(), partitioners: IndexMap::new() }
    }
}

impl Registry {
    /// Adds a partitioner, for `partition: {method: custom, name: NAME}`.
    #[must_use]
    pub fn partitioner(mut self, name: &str, partitioner: impl Partitioner + 'static) -> Self {
        self.partitioners.insert(name.to_owned(), Arc::new(partitioner));
        self
    }

    /// Adds a verb called `name`, or replaces it. Its value in the pipeline file is decoded as a `T`.
    #[must_use]
    pub fn operator<T: Operator + DeserializeOwned>(mut self, name: &str) -> Self {
        let shape = VerbShape { name: name.to_owned(), inputs: 1..=1, has_main_output: true };
        self.verbs.insert(name.to_owned(), Entry::new::<T>(shape, |_| true.into(), plugin::plan));
        self
    }

    /// The JSON Schema of a pipeline file that may use these verbs.
    #[doc(hidden)]
    pub fn json_schema(&self) -> String {
        let verbs = |generator: &mut SchemaGenerator| {
            self.verbs.iter().map(|(name, entry)| (name.clone(), (entry.json_schema)(generator))).collect()
        };
        format!("{:#}", anabranch_pipeline::json_schema(verbs))
    }

    pub(crate) fn shapes(&self) -> Vec<VerbShape> {
        self.verbs.values().map(|entry| entry.shape.clone()).collect()
    }

    pub(crate) fn plan(&self, step: &mut StepPlanner<'_, '_>, inputs: Option<Vec<Edge>>) -> Option<Outputs> {
        (self.verbs.get(step.step.verb.as_str())?.plan)(step, inputs)
    }

    pub(crate) fn partitioner_named(&self, name: &Name) -> Result<Arc<dyn Partitioner>, Diagnostic> {
        self.partitioners.get(name.as_str()).cloned().ok_or_else(|| {
            let unknown =
                Diagnostic::unknown("partitioner", name, self.partitioners.keys().map(String::as_str)).at(name.span);
            if self.partitioners.is_empty() {
                unknown.help("this program registers none; use `expression`")
            } else {
                unknown
            }
        })
    }
}
