//! What a source turns out to be like, for a pipeline that is yet to be written.

use anabranch_pipeline::{Diagnostic, Secrets};

use crate::columns::type_name;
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
        let warnings = plan.warnings.iter().map(|warning| Diagnostic::new(secrets.redact(&warning.to_string())));
        Self { columns: columns.collect(), warnings: warnings.collect(), ..survey }
    }
}
