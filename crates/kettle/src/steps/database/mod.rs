//! The steps that run SQL in a database, or keep a dimension there.

mod combination;
mod dimension;
mod execute;
mod procedure;
mod technical_key;

use crate::step::translation::Translation;

pub(crate) use execute::sql_task;

pub(super) const STEPS: &[Translation] = &[
    Translation::with_optional_input("ExecSQL", "sql write", execute::script).with_error_hop(),
    Translation::new("ExecSQLRow", "export sql", execute::from_field),
    Translation::with_optional_input("DBProc", "query write", procedure::translate)
        .with_error_hop(),
    Translation::new("TableExists", "query", procedure::table_exists),
    Translation::new(
        "CombinationLookup ConcurrentSafeCombinationLookup",
        "write query",
        combination::translate,
    ),
    Translation::new("DimensionLookup", "write query", dimension::translate),
];
