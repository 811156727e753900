//! Lists a database's tables, for a workflow's loop.

use std::path::Path;

use anabranch_core::{Monitor, Result};
use anabranch_pipeline::Diagnostic;
use arrow::datatypes::DataType;
use itertools::Itertools;

use crate::column::Column;
use crate::drivers;
use crate::table_name::TableName;

/// What the names of our own tables start with.
const OURS: &str = "anabranch_";

/// The usual names for the time at which a row last changed.
const STAMPS: [&str; 2] = ["updated_at", "modified_at"];

/// A table that a pattern matches.
pub struct ListedTable {
    /// The name that a `read` takes. It has the schema only if that is not the default one.
    pub table: String,
    /// The table's schema.
    pub schema: String,
    /// The table's own name.
    pub name: String,
    /// The column of its primary key, if that has just one.
    pub key: Option<String>,
    /// If it has such a key, a column that an incremental read can follow.
    pub cursor: Option<String>,
}

/// The tables that match `pattern`, which is a glob for `name` or `schema.name`, in their order.
pub fn tables(
    url: &str,
    folder: &Path,
    pattern: &str,
    monitor: &Monitor,
) -> Result<Vec<ListedTable>> {
    let connection = &mut *drivers::parse(url, folder)?.connect(monitor.token())?;
    let default_schema = connection.locate(&TableName::plain(OURS))?.0.schema;
    let wanted = TableName::parse(pattern)?;
    let schemas = match wanted.schema.is_empty() {
        true => glob::Pattern::escape(&default_schema),
        false => wanted.schema,
    };
    let [schemas, names] = [schemas, wanted.name].map(|part| {
        let invalid = |error: glob::PatternError| {
            Diagnostic::new(format!("`{pattern}` is no glob: {}", error.msg))
        };
        glob::Pattern::new(&part).map_err(invalid)
    });
    let (schemas, names) = (schemas?, names?);
    let all = connection.query(connection.tables_query(), &[])?;
    let all = all.into_iter().flatten().tuples().sorted();
    let matching = all.filter(|(schema, name, _): &(String, String, String)| {
        schemas.matches(schema) && names.matches(name) && !name.starts_with(OURS)
    });
    let listed = matching.map(|(schema, name, key)| {
        let full = TableName { schema, name };
        let key = Some(key).filter(|key| !key.is_empty());
        // A table that cannot be read must fail alone, when its own turn comes.
        let columns = key.as_ref().and_then(|_| connection.columns_of(&full).ok());
        let mut short = full.clone();
        if short.schema == default_schema {
            short.schema.clear();
        }
        ListedTable {
            table: short.to_string(),
            cursor: columns
                .zip(key.as_ref())
                .and_then(|(columns, key)| cursor_among(&columns, key)),
            schema: full.schema,
            name: full.name,
            key,
        }
    });
    Ok(listed.collect())
}

fn cursor_among(columns: &[Column], key: &str) -> Option<String> {
    let is_stamp = |column: &&Column| {
        matches!(column.data_type, DataType::Timestamp(..))
            && STAMPS
                .iter()
                .any(|it| it.eq_ignore_ascii_case(&column.name))
    };
    let counter = || {
        columns
            .iter()
            .find(|column| column.name == key && column.data_type.is_integer())
    };
    columns
        .iter()
        .find(is_stamp)
        .or_else(counter)
        .map(|column| column.name.clone())
}
