//! The names by which a value's type asks the decoder for more than serde can say.

/// Visits `[start, end, value]`.
pub(crate) const SPANNED: &str = "$spanned";

/// Visits SQL text, in which nothing is substituted.
pub(crate) const SQL: &str = "$sql";

/// Visits `["sql", text]`, or `["name", text]` where a parameter supplied the text.
pub(crate) const TERM: &str = "$term";

/// Visits text in which `${partition}` has become a NUL.
pub(crate) const TEMPLATE: &str = "$template";

/// Reads a scalar as `{path: scalar}`.
pub(crate) const PATH_OR: &str = "$path_or";

/// Visits a list or a map, whichever was written.
pub(crate) const LIST_OR_MAP: &str = "$list_or_map";
