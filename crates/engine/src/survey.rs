//! What a source turns out to be like, for a pipeline that is yet to be written.

use anabranch_pipeline::{Diagnostic, Secrets};
use itertools::Itertools;

use crate::columns::type_name;
use crate::formats::{HintKind, SECOND_PASS};
use crate::plan::{Plan, Work};

#[derive(Clone, Default)]
pub struct Survey {
    /// Each column's name and type.
    pub columns: Vec<(String, String)>,
    /// Whether the types come from the values, and not from the source itself.
    pub is_inferred: bool,
    /// The options of `read` that say what was found out.
    pub options: Vec<(&'static str, String)>,
    pub warnings: Vec<Diagnostic>,
    /// Columns that are text where another type may be meant, each with the cause and the advice.
    pub doubts: Vec<(String, String)>,
}

impl Survey {
    /// That of the plan's first source.
    pub(crate) fn new(plan: &Plan, secrets: &Secrets) -> Self {
        let mut sources = plan.nodes.iter().filter_map(|node| match &node.work {
            Work::Source(source) => Some((source.survey(), node.edge.visible())),
            _ => None,
        });
        let Some((survey, schema)) = sources.next() else { return Self::default() };
        let columns = schema.fields().iter().map(|field| (field.name().clone(), type_name(field.data_type())));
        // The pipeline will give every type, and so need no second pass.
        let doubts = plan.hints.all().iter().filter(|hint| hint.help != SECOND_PASS && hint.kind != HintKind::Blank);
        let doubts = doubts.map(|hint| (hint.column.clone(), secrets.redact(&hint.diagnostic().to_string()))).collect();
        let is_hint = |warning: &&Diagnostic| plan.hints.all().iter().any(|hint| hint.message == warning.message);
        let warnings = survey.warnings.iter().chain(&plan.warnings).filter(|warning| !is_hint(warning));
        let warnings = warnings.map(|warning| Diagnostic::new(secrets.redact(&warning.to_string()))).unique().collect();
        Self { columns: columns.collect(), warnings, doubts, ..survey }
    }
}
