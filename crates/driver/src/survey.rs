//! Completes the survey of a source with what its plan shows.

use anabranch_core::columns::type_name;
use anabranch_engine::plan::{Plan, Work};
use anabranch_formats::{HintKind, Survey};
use anabranch_pipeline::{Diagnostic, Secrets};
use itertools::Itertools;

pub(crate) fn of_first_source(plan: &Plan, secrets: &Secrets) -> Survey {
    let mut sources = plan.nodes.iter().filter_map(|node| match &node.work {
        Work::Source(source) => Some((source.survey(), node.edge.visible())),
        _ => None,
    });
    let Some((survey, schema)) = sources.next() else {
        return Survey::default();
    };
    let columns = schema
        .fields()
        .iter()
        .map(|field| (field.name().clone(), type_name(field.data_type())));
    // The pipeline will give every type, and so need no second pass.
    let doubts = plan
        .hints
        .all()
        .iter()
        .filter(|hint| !matches!(hint.kind, HintKind::Widened | HintKind::Blank));
    let doubts = doubts
        .map(|hint| {
            (
                hint.column.clone(),
                secrets.redact(&hint.diagnostic().to_string()),
            )
        })
        .collect();
    let is_hint = |warning: &&Diagnostic| {
        plan.hints
            .all()
            .iter()
            .any(|hint| hint.message == warning.message)
    };
    let warnings = survey
        .warnings
        .iter()
        .chain(&plan.warnings)
        .filter(|warning| !is_hint(warning));
    let warnings = warnings
        .map(|warning| Diagnostic::new(secrets.redact(&warning.to_string())))
        .unique()
        .collect();
    Survey {
        columns: columns.collect(),
        warnings,
        doubts,
        ..survey
    }
}
