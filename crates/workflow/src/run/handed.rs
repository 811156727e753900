//! The parameters that a task hands to later ones, and to the workflows above.

use anabranch_core::exports::{Export, Reach};
use anabranch_pipeline::{Diagnostic, Parameter, Parameters, Span};
use indexmap::IndexMap;

use super::Execution;
use super::site::Site;
use crate::definition::Task;
use crate::fault::Fault;
use crate::journal::{Entry, exports_key};
use crate::scope::Scope;

#[derive(Clone)]
pub(super) struct Handed {
    pub name: String,
    pub parameter: Parameter,
    pub reach: Reach,
    /// In a flow, rows go only to the tasks that follow by hops.
    pub is_rows: bool,
}

impl Handed {
    fn of(export: Export, params: &Parameters, span: Span) -> Result<Self, Diagnostic> {
        let parameter = Parameter {
            text: export.text.map(|it| params.filled(&it)).transpose()?,
            column_type: export.column_type.parse()?,
            span: Some(span),
            may_be_data: true,
        };
        Ok(Self {
            name: export.name,
            parameter,
            reach: export.reach,
            is_rows: export.is_rows,
        })
    }

    /// What the workflow above gets of it.
    fn exported(&self, params: &Parameters) -> Option<Export> {
        Some(Export {
            name: self.name.clone(),
            column_type: self.parameter.column_type.to_string(),
            text: self
                .parameter
                .text
                .as_ref()
                .map(|it| params.template_of(it)),
            reach: self.reach.above()?,
            is_rows: self.is_rows,
        })
    }
}

/// Values in the order in which they were handed on, without those that a later one hides everywhere.
#[derive(Clone, Default)]
pub(super) struct Latest(IndexMap<(String, u8), Handed>);

impl Latest {
    pub fn add(&mut self, values: impl IntoIterator<Item = Handed>) {
        for value in values {
            let key = (value.name.clone(), value.reach as u8);
            self.0.shift_remove(&key);
            self.0.insert(key, value);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Handed> {
        self.0.values()
    }

    pub fn parameters(&self) -> impl Iterator<Item = (&str, Parameter)> {
        self.iter()
            .map(|it| (it.name.as_str(), it.parameter.clone()))
    }
}

impl Execution<'_> {
    /// What the file that `task` has run at `site` hands on.
    pub(super) fn exports_of(
        &self,
        task: &Task,
        scope: &Scope<'_>,
        site: &Site,
    ) -> Result<Vec<Handed>, Fault> {
        if !task.shares() {
            return Ok(Vec::new());
        }
        let entry = self.journal.get(&exports_key(&site.key()));
        let Some(Entry::Exports(exports)) = entry.map_err(|it| self.lost_journal(it.into()))?
        else {
            return Ok(Vec::new());
        };
        let span = task.value().span;
        let handed = exports.into_iter().map(|export| {
            let handed = Handed::of(export, &scope.params, span)?;
            // A later task could not take a parameter with a reserved name.
            Parameters::default().insert(&handed.name, handed.parameter.clone())?;
            Ok(handed)
        });
        let handed: Result<_, Diagnostic> = handed.collect();
        handed.map_err(|error| scope.failed(error, span))
    }

    /// Notes what the nested workflow at `site` hands to the one that runs it.
    pub(super) fn export(
        &self,
        values: &Latest,
        params: &Parameters,
        site: &Site,
    ) -> Result<(), Fault> {
        let exports: Vec<_> = values.iter().filter_map(|it| it.exported(params)).collect();
        if exports.is_empty() {
            return Ok(());
        }
        self.journal
            .put(&exports_key(&site.key()), &Entry::Exports(exports))
            .map_err(|error| self.lost_journal(error.into()))
    }
}
