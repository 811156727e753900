//! Tells a table from a file, for the commands that take either.

use std::path::Path;

use anabranch_pipeline::quote::literal;
use anabranch_table::Location;

/// The value of a `read` of `path`, which may be a table, or with `@v3` after it a version of one.
pub(crate) fn source(path: &str) -> serde_json::Value {
    let is_table = |path| {
        Location::new(path, Path::new("")).is_ok_and(|location| location.has_log().unwrap_or(false))
    };
    match path.rsplit_once("@v") {
        _ if is_table(path) => serde_json::json!({"table": literal(path)}),
        Some((table, version)) if is_table(table) => {
            serde_json::json!({"table": literal(table), "version": literal(version)})
        }
        _ => literal(path).into(),
    }
}
