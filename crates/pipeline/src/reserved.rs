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

/// Visits the project's connection that the scalar names, or else the scalar.
pub(crate) const CONNECTION: &str = "$connection";

/// Visits null where the scalar is `${name}` of a parameter that is null.
pub(crate) const ARGUMENT: &str = "$argument";

/// Visits text whose values are percent-encoded after the host.
pub(crate) const URL: &str = "$url";

/// Visits `[path]`, or `[path, glob]`.
pub(crate) const FILE_PATTERN: &str = "$file_pattern";
