//! What a source turns out to be like, for a pipeline that is yet to be written.

use anabranch_pipeline::Diagnostic;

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
