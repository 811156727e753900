//! The values that a task can use, and the keys that are decoded with them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anabranch_pipeline::{
    Argument, ColumnType, Diagnostic, Includes, Invocation, Map, Node, Parameter, Parameters,
    RunIdentity, Span, Spanned, Sql,
};
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::definition::{Task, Workflow};
use crate::fault::{Fault, FaultKind};
use crate::host::{Call, Host, Source};
use crate::report::{TaskReport, TaskStatus};
use crate::row::Row;
use crate::time::Length;

const MAX_PARALLEL: usize = 64;
const MAX_RETRIES: u32 = 100;
const LARGE_TEXT: usize = 1 << 10;
/// The last step of a generated pipeline.
pub(crate) const RESULT: &str = "result";
/// The parameters of a task that follows a failure.
pub(crate) const ERROR: &str = "error";
const FAILED_TASKS: &str = "failed_tasks";

/// A workflow, with the parameters of one task or of one row of its loop.
#[derive(Clone)]
pub(crate) struct Scope<'a> {
    pub workflow: &'a Workflow,
    pub params: Parameters,
}

/// How often and for how long a task's action is tried.
#[derive(Default)]
pub(crate) struct Patience {
    pub retries: u32,
    pub timeout: Option<Length>,
}

/// A task's `when`.
pub(crate) struct Condition(pub Spanned<Sql>);

impl<'a> Scope<'a> {
    pub fn of(workflow: &'a Workflow) -> Self {
        Self {
            workflow,
            params: workflow.params.clone(),
        }
    }

    /// With these parameters too.
    pub fn with<'v>(
        &self,
        values: impl IntoIterator<Item = (&'v str, Parameter)>,
    ) -> Result<Self, Diagnostic> {
        let mut scope = self.clone();
        for (name, value) in values {
            scope.params.insert(name, value)?;
        }
        Ok(scope)
    }

    /// One that keeps the secrets that it meets to itself, so that those of a loop's rows do not pile up.
    pub fn with_own_secrets(&self) -> Self {
        Self {
            workflow: self.workflow,
            params: self.params.with_own_secrets(),
        }
    }

    /// With the `row` that the key at `span` has given.
    pub fn with_row(&self, row: &Row, span: Span) -> Result<Self, Fault> {
        let scope = row
            .parameters(&self.params, span)
            .and_then(|values| self.with(values));
        scope.map_err(|error| self.invalid(error.at(span)))
    }

    pub fn fault(&self, kind: FaultKind, errors: Vec<Diagnostic>) -> Fault {
        let secrets = self.params.secrets();
        Fault {
            kind,
            files: self.workflow.files.clone(),
            errors: errors
                .into_iter()
                .map(|it| secrets.redact_diagnostic(it))
                .collect(),
        }
    }

    pub fn invalid(&self, error: Diagnostic) -> Fault {
        self.fault(FaultKind::Invalid, vec![error])
    }

    /// Puts the `error` at `span` if it has no place.
    pub fn failed(&self, error: impl Into<Diagnostic>, span: Span) -> Fault {
        self.fault(FaultKind::Failed, vec![error.into().at(span)])
    }

    /// `fault` at `span` of the workflow, unless it is in a file that the user has written.
    pub fn placed(&self, fault: Fault, span: Span) -> Fault {
        if !fault.files.files().is_empty() {
            return fault;
        }
        let errors = fault.errors.into_iter().map(|error| Diagnostic {
            span: Some(span),
            ..error
        });
        self.fault(fault.kind, errors.collect())
    }

    pub fn decode<T: DeserializeOwned>(&self, node: &Node) -> Result<T, Fault> {
        let mut errors = Vec::new();
        let value = self.params.decode(node, &mut errors);
        value.ok_or_else(|| self.fault(FaultKind::Invalid, errors))
    }

    fn key<T: DeserializeOwned>(
        &self,
        task: &Task,
        key: &str,
    ) -> Result<Option<Spanned<T>>, Fault> {
        task.node.get(key).map(|node| self.decode(node)).transpose()
    }

    pub fn condition(&self, task: &Task) -> Result<Option<Condition>, Fault> {
        Ok(self.key(task, "when")?.map(Condition))
    }

    pub fn parallel(&self, task: &Task) -> Result<usize, Fault> {
        match self.key::<usize>(task, "parallel")? {
            Some(count) if !(1..=MAX_PARALLEL).contains(&*count) => {
                Err(self
                    .invalid(count.error(format!("`parallel` must be from 1 to {MAX_PARALLEL}"))))
            }
            count => Ok(count.map_or(1, |it| it.value)),
        }
    }

    pub fn patience(&self, task: &Task) -> Result<Patience, Fault> {
        let retries = self.key::<u32>(task, "retries")?;
        if let Some(retries) = retries.filter(|it| it.value > MAX_RETRIES) {
            return Err(
                self.invalid(retries.error(format!("`retries` must be {MAX_RETRIES} at most")))
            );
        }
        let timeout = self.key::<Length>(task, "timeout")?;
        if let Some(timeout) = timeout.filter(|it| it.0 == Duration::ZERO) {
            return Err(self.invalid(timeout.error("`timeout` must be longer than 0")));
        }
        Ok(Patience {
            retries: retries.map_or(0, |it| it.value),
            timeout: timeout.map(|it| it.value),
        })
    }

    /// Where a relative path at `span` starts.
    pub fn folder_at(&self, span: Span) -> PathBuf {
        self.workflow.files.folder_at(span, &self.workflow.folder)
    }

    /// The call of the file at `path`, which also gets what the run has given to its project's parameters.
    pub fn call(&self, path: &str, arguments: &Map<Argument>, run: RunIdentity) -> Call {
        let path = self.workflow.folder.join(path);
        let includes = Includes::near(path.parent().unwrap_or(&path), None).unwrap_or_default();
        let profile = self
            .workflow
            .profile
            .clone()
            .filter(|_| includes.has_project());
        let mut params = self.workflow.project_values.clone();
        if !params.is_empty() {
            let invocation = Invocation {
                file: "",
                text: "",
                given: &BTreeMap::new(),
                run: &run,
                includes: &includes.with_profile(profile.clone()),
                environment: None,
            };
            let known = invocation.open(&mut Vec::new()).project_params;
            params.retain(|name, _| known.get(name).is_ok());
        }
        params.extend(arguments.iter().filter_map(|(name, value)| {
            Some((
                name.value.clone(),
                self.params.template_of(value.0.as_ref()?),
            ))
        }));
        Call {
            source: Source::File(path),
            params,
            shares: false,
            profile,
            run,
        }
    }

    /// The call of a pipeline of these `steps`, which has the parameters that they may name.
    pub fn generated(&self, steps: &Value, folder: &Path) -> Call {
        let is_named = |name: &str| name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let written = steps.to_string();
        // Rows can be large.
        let is_wanted = |name: &str, parameter: &Parameter| {
            written.contains(name)
                || parameter
                    .text
                    .as_ref()
                    .is_none_or(|it| it.len() < LARGE_TEXT)
        };
        let declared = self
            .params
            .iter()
            .filter(|(name, it)| it.span.is_some() && is_named(name) && is_wanted(name, it));
        let params = declared.map(|(name, parameter)| {
            let default = parameter
                .text
                .as_ref()
                .map(|text| self.params.template_of(text));
            (
                name,
                json!({"type": parameter.column_type.to_string(), "default": default}),
            )
        });
        let file = json!({"params": Value::from_iter(params), "steps": steps});
        Call {
            source: Source::Generated {
                text: anabranch_pipeline::quote::json(&file),
                folder: folder.to_owned(),
            },
            params: BTreeMap::new(),
            shares: false,
            profile: None,
            run: self.workflow.run.clone(),
        }
    }
}

pub(crate) fn is_of_failure(parameter: &str) -> bool {
    [ERROR, FAILED_TASKS].contains(&parameter)
}

/// What a `task` that may follow a failure is told of the tasks that have `failed`. The workflow's own
/// parameters keep their names.
pub(crate) fn failure_parameters(
    workflow: &Workflow,
    task: &Task,
    failed: &[&TaskReport],
) -> Vec<(&'static str, Parameter)> {
    let mut awaited = task.dependencies().map(|it| it.awaited);
    let may_follow = workflow.is_flow || awaited.any(|it| it.is_met_by(TaskStatus::Failed));
    let texts = [
        (FAILED_TASKS, failed.iter().map(|it| &it.task).join(", ")),
        (
            ERROR,
            failed.iter().filter_map(|it| it.error.as_ref()).join("\n"),
        ),
    ];
    let free = texts
        .into_iter()
        .filter(|(name, _)| may_follow && workflow.params.get(name).is_err());
    let parameter = |text| Parameter {
        text: Some(text),
        column_type: ColumnType::Text,
        span: Some(task.name.span),
        may_be_data: true,
    };
    free.map(|(name, text)| (name, parameter(text))).collect()
}

impl Condition {
    /// What may be the parameters in it.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let after_marks = self.0.value.0.split('$').skip(1);
        after_marks.filter_map(|rest| {
            rest.split(|c: char| !c.is_alphanumeric() && c != '_')
                .next()
        })
    }

    pub fn holds(
        &self,
        scope: &Scope<'_>,
        host: &dyn Host,
        token: &CancellationToken,
    ) -> Result<bool, Fault> {
        let batches = host.rows(&self.call(scope), RESULT, 1, token);
        let batches = batches.map_err(|fault| self.explain(fault, scope))?;
        Ok(batches.iter().any(|batch| batch.num_rows() > 0))
    }

    /// Puts a `fault` of its pipeline at the condition.
    pub fn explain(&self, fault: Fault, scope: &Scope<'_>) -> Fault {
        let mut fault = scope.placed(fault, self.0.span);
        for error in fault
            .errors
            .iter_mut()
            .filter(|_| self.names().next().is_none())
        {
            error.help = Some("a condition has no columns; write $name for a parameter".to_owned());
        }
        fault
    }

    /// A pipeline whose [`RESULT`] has a row if the condition holds.
    pub fn call(&self, scope: &Scope<'_>) -> Call {
        let steps = json!({
            "one": {"rows": {"columns": {"row": "int"}, "values": [[1]]}},
            RESULT: {"filter": self.0.value.0},
        });
        scope.generated(&steps, &scope.workflow.folder)
    }
}
