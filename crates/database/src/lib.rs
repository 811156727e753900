//! PostgreSQL, MySQL, SQLite and databases with an ODBC driver as sources and targets.
//!
//! Follow one row from one database to another. A `login` opens a `connection`, which describes
//! each `column` with the type that the pipeline sees. `read` puts the columns and filters that
//! matter into a query, and the driver decodes its rows into `batches`. `write` converts each value
//! to its column's type, or refuses it, and the driver sends it to a staging table. When the run
//! commits, `target` moves the staged rows of all of that database's targets in one
//! transaction, which also notes the run and its cursors in the `state` table.
//!
//! `query` runs a user's `select` for each row. For workflows, a `script` runs statements once, and `listing` finds tables.
//!
//! `postgres`, `mysql`, `sqlite` and `odbc` are the drivers. No other module knows which one it
//! speaks to.

mod batches;
mod bound_sql;
mod column;
mod connection;
mod constants;
mod dialect;
mod drivers;
mod listing;
mod login;
mod mysql;
mod odbc;
mod opening;
mod postgres;
mod query;
mod read;
mod script;
mod select;
mod splicing;
mod sqlite;
mod statements;
mod table_name;
mod target;
mod write;

use anabranch_engine::plan::Registry;

pub use drivers::is_url;
pub use listing::{ListedTable, tables};
pub use odbc::leave_drivers;
pub use postgres::postgres_opener;
pub use script::Script;
pub use statements::Sending;

/// Lets `read` and `write` take a `database`, and adds `query`.
pub fn register(registry: Registry) -> Registry {
    registry
        .verb::<read::ReadDatabase>(Some("database"))
        .verb::<write::WriteDatabase>(Some("database"))
        .verb::<query::QueryRows>(None)
}
