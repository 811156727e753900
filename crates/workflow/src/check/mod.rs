//! Finds what is wrong with a workflow without running it.
//!
//! The tasks are visited in their order, as in a run. A value that only the run will know gets a
//! stand-in of its type, and an error that the stand-in may have caused is dropped. So is one about a
//! source that an earlier task makes (`pipelines`).

mod pipelines;

use std::collections::{BTreeMap, HashSet};

use anabranch_pipeline::{ColumnType, Diagnostic, DiagnosticKind, Parameter, SourceMap, Span};
use itertools::Itertools;

use crate::actions::{Action, Run};
use crate::definition::{Task, Workflow};
use crate::fault::{Fault, FaultKind};
use crate::host::{Call, Host, Source};
use crate::paths::{Resource, UNKNOWN_TEXT};
use crate::row::Row;
use crate::row_source::{RowKind, RowSource};
use crate::scope::{RESULT, Scope, failure_parameters, is_of_failure};

/// A loop over written rows is checked with so many of them.
const CHECKED_ROWS: usize = 20;
/// Tasks that make more than this are taken to make anything.
const MAX_RESOURCES: usize = 200;

#[derive(Default)]
pub struct Findings {
    pub errors: Vec<Fault>,
    pub warnings: Vec<Fault>,
}

/// What is known when a task starts.
#[derive(Clone, Default)]
struct Knowledge {
    /// The parameters that earlier tasks give.
    values: BTreeMap<String, Parameter>,
    /// The parameters whose values are stand-ins.
    guessed: HashSet<String>,
    /// Whether earlier tasks give parameters whose names are not known.
    is_incomplete: bool,
    /// Whether a `when` may keep the task from running.
    is_conditional: bool,
    /// Whether an earlier task shares the parameters, and so may give any of them another value.
    may_have_exports: bool,
    made: Vec<Resource>,
}

struct Checker<'a> {
    host: &'a dyn Host,
    /// Whether it also looks at the files that tasks name, and at their sources.
    is_deep: bool,
    findings: Findings,
    /// The nested workflows that have been checked, each with its parameters.
    visited: HashSet<String>,
}

/// Checks the workflow, and all that it runs.
pub fn check(workflow: &Workflow, host: &dyn Host) -> Findings {
    let mut checker = Checker::new(host, true);
    checker.workflow(workflow, &Knowledge::default());
    checker.findings
}

/// Checks the workflow's own file.
pub(crate) fn validate(workflow: &Workflow, host: &dyn Host) -> Result<(), Fault> {
    let mut checker = Checker::new(host, false);
    checker.workflow(workflow, &Knowledge::default());
    let errors = checker
        .findings
        .errors
        .into_iter()
        .flat_map(|fault| fault.errors);
    match errors.sorted().collect_vec() {
        none if none.is_empty() => Ok(()),
        errors => Err(Scope::of(workflow).fault(FaultKind::Invalid, errors)),
    }
}

impl Knowledge {
    fn merge(&mut self, other: &Self) {
        self.values.extend(other.values.clone());
        self.guessed.extend(other.guessed.clone());
        self.is_incomplete |= other.is_incomplete;
        self.is_conditional |= other.is_conditional;
        self.may_have_exports |= other.may_have_exports;
        self.make(other.made.iter().cloned());
    }

    fn make(&mut self, resources: impl IntoIterator<Item = Resource>) {
        self.made = self.made.drain(..).chain(resources).unique().collect();
        if self.made.len() > MAX_RESOURCES || self.made.contains(&Resource::Anything) {
            self.made = vec![Resource::Anything];
        }
    }

    /// Adds a parameter, with a stand-in unless it `is_known`.
    fn give(&mut self, name: &str, mut parameter: Parameter, is_known: bool) {
        if !is_known {
            parameter.text = Some(stand_in(parameter.column_type).to_owned());
            self.guessed.insert(name.to_owned());
        }
        self.values.insert(name.to_owned(), parameter);
    }

    /// Whether the file of a `call` may get parameters in the run that it does not get now.
    fn may_give_more(&self, call: &Call) -> bool {
        let mut guessed = self.guessed.iter().filter(|name| !is_of_failure(name));
        call.shares && (self.may_have_exports || self.is_incomplete || guessed.next().is_some())
    }

    /// Whether a stand-in may be a part of what `text` gives.
    fn is_guessed_in(&self, text: &str) -> bool {
        let is_named = |name: &String| {
            text.contains(&format!("${{{name}")) || text.contains(&format!("${name}"))
        };
        self.is_incomplete && text.contains('$') || self.guessed.iter().any(is_named)
    }

    fn scope<'w>(&self, workflow: &'w Workflow) -> Result<Scope<'w>, Diagnostic> {
        let values = self
            .values
            .iter()
            .map(|(name, value)| (name.as_str(), value.clone()));
        let mut scope = Scope::of(workflow).with(values)?;
        scope.params.is_incomplete = self.is_incomplete;
        Ok(scope)
    }
}

fn stand_in(column_type: ColumnType) -> &'static str {
    match column_type {
        ColumnType::Text | ColumnType::Binary => UNKNOWN_TEXT,
        ColumnType::Boolean => "true",
        ColumnType::Int | ColumnType::BigInt | ColumnType::Double => "1",
        ColumnType::Decimal(..) => "0",
        ColumnType::Date => "2000-01-01",
        ColumnType::Timestamp => "2000-01-01T00:00:00",
        ColumnType::TimestampTz => "2000-01-01T00:00:00Z",
    }
}

impl<'a> Checker<'a> {
    fn new(host: &'a dyn Host, is_deep: bool) -> Self {
        Self {
            host,
            is_deep,
            findings: Findings::default(),
            visited: HashSet::new(),
        }
    }

    /// Returns what its tasks make.
    fn workflow(&mut self, workflow: &Workflow, start: &Knowledge) -> Vec<Resource> {
        let mut after = vec![Knowledge::default(); workflow.tasks.len()];
        let mut followers = workflow
            .tasks
            .iter()
            .flat_map(Task::dependencies)
            .map(|it| it.task)
            .counts();
        let mut whole = Knowledge::default();
        for &position in &workflow.order {
            let task = &workflow.tasks[position];
            let mut known = start.clone();
            for earlier in task.dependencies().map(|it| it.task) {
                known.merge(&after[earlier]);
                if *followers
                    .entry(earlier)
                    .and_modify(|left| *left -= 1)
                    .or_default()
                    == 0
                {
                    after[earlier] = Knowledge::default();
                }
            }
            // Any task of a flow may have run before this one, and the outcomes decide which do.
            if workflow.is_flow {
                known.merge(&whole);
            }
            known.is_conditional |= workflow.is_flow || task.node.has_key("when");
            for (name, value) in failure_parameters(workflow, task, &[]) {
                known.give(name, value, false);
            }
            for (name, value) in workflow.params.iter().filter(|(_, it)| it.text.is_none()) {
                if (known.is_conditional || known.may_have_exports)
                    && !known.values.contains_key(name)
                {
                    known.give(name, value.clone(), false);
                }
            }
            let mut known = self.task(workflow, task, known);
            known.may_have_exports |= task.shares();
            match followers.contains_key(&position) {
                true => after[position] = known,
                false => whole.merge(&known),
            }
        }
        whole.made
    }

    /// Returns what is known after it.
    fn task(&mut self, workflow: &Workflow, task: &Task, mut known: Knowledge) -> Knowledge {
        let Some(node) = task.node.get("for_each") else {
            return self.action(workflow, task, known);
        };
        let Ok(scope) = known.scope(workflow) else {
            return known;
        };
        self.kept(scope.parallel(task), &scope, &known);
        let source = self.kept(RowSource::decode(&scope, node), &scope, &known);
        for with_row in self.with_rows(source.as_ref(), &scope, &known) {
            let made = self.action(workflow, task, with_row).made;
            known.make(made);
        }
        known
    }

    fn action(&mut self, workflow: &Workflow, task: &Task, mut known: Knowledge) -> Knowledge {
        let Ok(scope) = known.scope(workflow) else {
            return known;
        };
        self.kept(scope.patience(task), &scope, &known);
        if let Some(Some(condition)) = self.kept(scope.condition(task), &scope, &known)
            && !known.is_incomplete
        {
            let found = self.host.inspect(&condition.call(&scope), Some(RESULT));
            let errors = found.map_or_else(|fault| fault.errors, |found| found.errors);
            let fault = Fault {
                kind: FaultKind::Invalid,
                files: SourceMap::default(),
                errors,
            };
            // A stand-in is no value to cast or to divide by.
            if !known.is_guessed_in(&condition.0.value.0)
                || self.is_deep
                    && fault
                        .errors
                        .iter()
                        .any(|it| it.kind == DiagnosticKind::WrongType)
            {
                self.report(condition.explain(fault, &scope));
            }
        }
        match self.kept(Action::decode(&scope, task), &scope, &known) {
            Some(Action::Set(source)) => {
                return self
                    .with_rows(Some(&source), &scope, &known)
                    .pop()
                    .unwrap_or(known);
            }
            Some(Action::Run(run)) if self.is_deep => {
                let made = self.run(&run, &scope, task.value().span, &known);
                known.make(made);
            }
            Some(Action::Run(_) | Action::If(_)) => {}
            Some(Action::Effect(effect)) => known.make(effect.makes()),
            None if task.action == "set" => known.is_incomplete = true,
            None => known.make([Resource::Anything]),
        }
        known
    }

    /// Returns what the file makes.
    fn run(
        &mut self,
        run: &Run,
        scope: &Scope<'_>,
        span: Span,
        known: &Knowledge,
    ) -> Vec<Resource> {
        let mut call = run.call(scope, scope.workflow.run.clone());
        // The file's own defaults make better stand-ins.
        call.params
            .retain(|name, _| !(call.shares && known.guessed.contains(name)));
        let workflow = match scope.workflow.nested(&call, run.memory, self.host) {
            Ok(None) => return self.pipeline(&call, None, scope, span, known).made,
            Ok(Some(workflow)) => workflow,
            // A workflow may run itself until a condition ends that.
            Err(_) if known.is_conditional && scope.workflow.is_innermost() => return Vec::new(),
            Err(_) if known.may_give_more(&call) => return vec![Resource::Anything],
            Err(fault) => {
                self.report(scope.placed(fault, span));
                return vec![Resource::Anything];
            }
        };
        let Source::File(path) = &call.source else {
            return Vec::new();
        };
        if !self
            .visited
            .insert(format!("{path:?} {:?} {}", call.params, workflow.depth))
        {
            return vec![Resource::Anything];
        }
        let is_guessed = known.is_guessed_in(scope.workflow.files.text_at(span));
        let start = Knowledge {
            guessed: call.params.keys().filter(|_| is_guessed).cloned().collect(),
            is_conditional: known.is_conditional,
            may_have_exports: known.may_give_more(&call),
            made: known.made.clone(),
            ..Knowledge::default()
        };
        self.workflow(&workflow, &start)
    }

    /// What is known with each row of `source` that is worth checking.
    fn with_rows(
        &mut self,
        source: Option<&RowSource>,
        scope: &Scope<'_>,
        known: &Knowledge,
    ) -> Vec<Knowledge> {
        let incomplete = || {
            vec![Knowledge {
                is_incomplete: true,
                ..known.clone()
            }]
        };
        let Some(source) = source else {
            return incomplete();
        };
        let is_guessed = known.is_guessed_in(scope.workflow.files.text_at(source.span));
        let (rows, are_known) = match &source.kind {
            RowKind::Values(rows) => (
                rows.iter().take(CHECKED_ROWS).cloned().collect(),
                !is_guessed,
            ),
            RowKind::Step { call, step } if self.is_deep && !known.is_incomplete => {
                let columns = self
                    .pipeline(call, Some(step), scope, source.span, known)
                    .columns;
                (Vec::from_iter(columns.map(|it| Row::of_schema(&it))), false)
            }
            _ => (Vec::from_iter(source.fixed_columns(&scope.params)), false),
        };
        let with_row = |row: &Row| {
            let params = self
                .kept(
                    scope.with_row(row, source.span),
                    scope,
                    &Knowledge::default(),
                )?
                .params;
            let mut known = known.clone();
            for (name, value) in params.iter().filter(|(name, _)| row.has(name)) {
                let is_known = are_known && (value.text.is_some() || !known.is_conditional);
                known.give(name, value.clone(), is_known);
            }
            Some(known)
        };
        let all = rows.iter().filter_map(with_row).collect_vec();
        if all.is_empty() { incomplete() } else { all }
    }

    /// Reports the errors of `result` that the run would have too.
    fn kept<T>(
        &mut self,
        result: Result<T, Fault>,
        scope: &Scope<'_>,
        known: &Knowledge,
    ) -> Option<T> {
        let is_certain = |error: &Diagnostic| {
            let written = error.span.map(|span| scope.workflow.files.text_at(span));
            let is_guessed =
                written.is_some_and(|text| text.contains("${") && known.is_guessed_in(text));
            match error.kind {
                DiagnosticKind::NotYetKnown => false,
                DiagnosticKind::UnknownName => true,
                _ => !is_guessed,
            }
        };
        let reported = result.map_err(|mut fault| {
            fault.errors.retain(is_certain);
            self.report(fault);
        });
        reported.ok()
    }

    fn report(&mut self, fault: Fault) {
        add(&mut self.findings.errors, fault);
    }
}

/// Adds what is new in `fault`. Each row of a loop may have the same errors.
fn add(faults: &mut Vec<Fault>, mut fault: Fault) {
    let name = |fault: &Fault| fault.files.files().first().map(|file| file.name.clone());
    let of_file = faults.iter().filter(|other| name(other) == name(&fault));
    let known: HashSet<_> = of_file.flat_map(|other| other.errors.clone()).collect();
    fault.errors.retain(|error| !known.contains(error));
    faults.extend((!fault.errors.is_empty()).then_some(fault));
}
