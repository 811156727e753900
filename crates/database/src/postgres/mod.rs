//! PostgreSQL. Rows come and go in binary, and are loaded with `COPY`.

mod arrays;
mod binary;
mod catalog;
mod certificate;
mod own_tables;
mod session;
mod tls;
mod types;
mod url;

use std::pin::pin;

use anabranch_core::types::TEXT;
use anabranch_core::{BoxError, Error, Result};
use anabranch_pipeline::{Diagnostic, DiagnosticKind};
use arrow::array::Array;
use bytes::{Bytes, BytesMut};
use futures::{SinkExt, TryStreamExt};
use itertools::Itertools;
use tokio::task::JoinHandle;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Row, SimpleQueryMessage};
use tokio_util::sync::CancellationToken;

use self::url::Server;
use crate::batches::{Batches, Cell};
use crate::column::Column;
use crate::connection::{
    Connection, Dialect, Incoming, Staging, Statement, call, single, table_names,
};
use crate::login::{causes, connection_lost};
use crate::table_name::TableName;

pub(crate) use self::url::login;
pub use self::url::postgres_opener;

/// The most bytes in one message of a `COPY`.
const COPY_MESSAGE: usize = 256 << 10;

struct Postgres {
    server: Server,
    client: Client,
    /// Owns the socket.
    task: JoinHandle<Result<(), tokio_postgres::Error>>,
    stop: CancellationToken,
    /// Whether its read-only transaction is open.
    is_reading: bool,
    /// The id of the server's process, once the session is set up for writing.
    process: Option<String>,
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Otherwise it would read all the rows of a query that has been given up.
        self.task.abort();
    }
}

fn describe(error: &tokio_postgres::Error) -> String {
    let Some(refusal) = error.as_db_error() else {
        return causes(error);
    };
    // The context of an error in a `COPY` ends in its column.
    let column = refusal
        .where_()
        .and_then(|context| context.lines().last()?.split_once(", column "));
    let column = column.map(|(_, column)| format!("in the column `{column}`"));
    let detail = refusal.detail().map(|detail| detail.trim_end_matches('.'));
    [Some(refusal.message()), detail, column.as_deref()]
        .into_iter()
        .flatten()
        .join(": ")
}

/// The index of the value whose type the server could not tell. Only the message names it, as `$1`
/// in every language.
fn untyped_value(error: &tokio_postgres::Error) -> Option<usize> {
    let refusal = error
        .as_db_error()
        .filter(|refusal| *refusal.code() == SqlState::INDETERMINATE_DATATYPE)?;
    let (_, after) = refusal.message().split_once('$')?;
    after
        .split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse::<usize>()
        .ok()?
        .checked_sub(1)
}

impl Postgres {
    fn error(&self, error: tokio_postgres::Error) -> Error {
        match error.as_db_error() {
            Some(refusal) if refusal.parsed_severity() == Some(Severity::Error) => Diagnostic {
                help: refusal.hint().map(str::to_owned),
                kind: match *refusal.code() {
                    SqlState::READ_ONLY_SQL_TRANSACTION => DiagnosticKind::Unreachable,
                    _ => DiagnosticKind::Other,
                },
                ..Diagnostic::new(describe(&error))
            }
            .into(),
            _ => connection_lost(&self.server.address, describe(&error)),
        }
    }

    fn call<T>(&self, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        call(&self.stop, async {
            work.await.map_err(|error| self.error(error))
        })
    }

    /// A text value takes the type that its place calls for. Where that calls for none, as in
    /// `$1 IS NULL`, it is text.
    fn prepare(&mut self, query: &Statement) -> Result<tokio_postgres::Statement> {
        if !self.is_reading || query.values.iter().all(|value| *value.data_type() != TEXT) {
            return self.call(self.client.prepare(&query.text));
        }
        let mut types = vec![Type::UNKNOWN; query.values.len()];
        self.execute("SAVEPOINT before_prepare")?;
        loop {
            match self.call(async { Ok(self.client.prepare_typed(&query.text, &types).await) })? {
                Ok(prepared) => return self.execute("RELEASE before_prepare").map(|()| prepared),
                Err(error) => match untyped_value(&error).and_then(|index| types.get_mut(index)) {
                    Some(kind) if *kind == Type::UNKNOWN => *kind = Type::TEXT,
                    _ => return Err(self.error(error)),
                },
            }
            self.execute("ROLLBACK TO before_prepare")?;
        }
    }
}

impl Connection for Postgres {
    fn heed(&mut self, stop: CancellationToken) {
        self.stop = stop;
    }

    fn query(&mut self, sql: &str, values: &[&str]) -> Result<Vec<Vec<String>>> {
        if values.is_empty() {
            let rows = self
                .call(self.client.simple_query(sql))?
                .into_iter()
                .filter_map(|message| match message {
                    SimpleQueryMessage::Row(row) => Some(
                        (0..row.len())
                            .map(|at| row.get(at).unwrap_or_default().into())
                            .collect(),
                    ),
                    _ => None,
                });
            return Ok(rows.collect());
        }
        let values = values
            .iter()
            .map(|value| (value as &(dyn ToSql + Sync), Type::TEXT))
            .collect_vec();
        let texts = |row: &Row| {
            (0..row.len())
                .map(|at| row.try_get(at).map(Option::<String>::unwrap_or_default))
                .collect()
        };
        self.call(async {
            self.client
                .query_typed(sql, &values)
                .await?
                .iter()
                .map(texts)
                .collect()
        })
    }

    fn locate(&mut self, table: &TableName) -> Result<(TableName, bool)> {
        let exact = if table.schema.is_empty() {
            self.quote(&table.name)
        } else {
            self.table(table)
        };
        // As SQL does, it takes `Orders` for `orders`, unless there is a table of that very name.
        let sql = "SELECT n.nspname::text, c.relname::text
                   FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
                   WHERE c.oid = coalesce(to_regclass($1), to_regclass($2))";
        if let Some(found) =
            table_names(self.query(sql, &[&exact, &exact.to_ascii_lowercase()])?).pop()
        {
            return Ok((found, true));
        }
        let schema = single(self.query(
            "SELECT coalesce(nullif($1, ''), current_schema()::text, 'public')",
            &[&table.schema],
        )?);
        Ok((
            TableName {
                schema: schema.unwrap_or_default(),
                name: table.name.clone(),
            },
            false,
        ))
    }

    fn columns_of(&mut self, table: &TableName) -> Result<Vec<Column>> {
        let mut columns = self.describe(&format!("SELECT * FROM {}", self.table(table)).into())?;
        self.complete(table, &mut columns).map(|()| columns)
    }

    fn estimate_rows(&mut self, table: &TableName) -> Result<Option<u64>> {
        Ok(self
            .about(table, "c.reltuples::bigint")?
            .and_then(|rows| rows.parse().ok()))
    }

    fn describe(&mut self, query: &Statement) -> Result<Vec<Column>> {
        let prepared = self.prepare(query)?;
        let (types, modifiers): (Vec<_>, Vec<_>) = prepared
            .columns()
            .iter()
            .map(|column| (column.type_().oid(), column.type_modifier()))
            .unzip();
        let sql = "SELECT format_type(type, modifier) FROM unnest($1::oid[], $2::int[]) AS given (type, modifier)";
        let names = self.call(self.client.query(sql, &[&types, &modifiers]))?;
        let columns = prepared.columns().iter().zip(names).map(|(column, row)| {
            let declared = row.try_get(0).map_err(|error| self.error(error))?;
            Ok(types::column(
                column.name(),
                column.type_(),
                column.type_modifier(),
                declared,
            ))
        });
        columns.collect()
    }

    fn begin_reading(&mut self, snapshot: Option<&str>) -> Result<Option<String>> {
        self.execute("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")?;
        self.is_reading = true;
        let exported = match snapshot {
            Some(id) => self
                .execute(&format!("SET TRANSACTION SNAPSHOT {}", types::literal(id)))
                .map(|()| None)?,
            None => self.query("SELECT pg_export_snapshot()", &[]).map(single)?,
        };
        self.set_up_transaction().map(|()| exported)
    }

    fn open_transactions(&mut self) -> Result<Option<Vec<String>>> {
        // A standby does not see those of its primary.
        if single(self.query("SELECT pg_is_in_recovery()", &[])?)
            .is_some_and(|answer| answer == "t")
        {
            return Ok(None);
        }
        // Each holds a lock on its own id. A prepared one has no process, and a vacuum has no user.
        let sql = "SELECT coalesce(held.virtualxid, held.transactionid::text)
            FROM pg_locks AS held LEFT JOIN pg_stat_activity AS holder USING (pid)
            WHERE held.locktype IN ('virtualxid', 'transactionid') AND held.granted AND (held.pid IS NULL
                OR held.pid <> pg_backend_pid() AND holder.datname = current_database() AND holder.usesysid IS NOT NULL)";
        Ok(Some(self.query(sql, &[])?.concat()))
    }

    fn fetch(&mut self, query: &Statement, batches: &mut Batches<'_>) -> Result<()> {
        let values = query.values.iter().map(|value| {
            let column = types::new_column("a parameter", value.data_type());
            let mut bytes = Vec::new();
            let value = column.fit(value)?;
            binary::encoder(&column, &value)(0, &mut bytes)
                .ok_or_else(|| column.cannot_hold(&value, 0))?;
            Ok(value.is_valid(0).then_some(Encoded {
                bytes,
                is_text: column.data_type == TEXT,
            }))
        });
        let values: Vec<_> = values.collect::<Result<_>>()?;
        let prepared = self.prepare(query)?;
        call(&self.stop, async {
            let mut rows = pin!(
                self.client
                    .query_raw(&prepared, &values)
                    .await
                    .map_err(|error| self.error(error))?
            );
            while let Some(row) = rows.try_next().await.map_err(|error| self.error(error))? {
                for (index, column) in batches.columns.iter().enumerate() {
                    let raw: Option<Raw<'_>> =
                        row.try_get(index).map_err(|error| self.error(error))?;
                    batches.push(
                        index,
                        raw.map_or(Ok(Cell::Null), |raw| binary::decode(column, raw.0))?,
                    )?;
                }
                batches.end_row()?;
            }
            Ok(())
        })
    }

    fn begin_session(&mut self) -> Result<()> {
        self.process = Some(self.check_session_is_own()?);
        self.set_up_session()
    }

    fn try_lock(&mut self, name: u64) -> Result<bool> {
        // A busy pooler may have passed for a server.
        let sql = "SELECT CASE WHEN pg_backend_pid()::text = $2 THEN pg_try_advisory_lock($1::bigint)::text END";
        let process = self.process.clone().unwrap_or_default();
        let answer = single(self.query(sql, &[&name.cast_signed().to_string(), &process])?);
        answer
            .and_then(|is_taken| is_taken.parse().ok())
            .ok_or_else(|| self.shared_session())
    }

    fn unlock(&mut self, name: u64) -> Result<()> {
        self.query(
            "SELECT pg_advisory_unlock($1::bigint)::text",
            &[&name.cast_signed().to_string()],
        )
        .map(drop)
    }

    fn possible_former_schemas(&mut self, target: &TableName) -> Result<Vec<String>> {
        Ok(self
            .query(own_tables::SCHEMAS_WITH_STATE, &[&target.name])?
            .concat())
    }

    fn locate_state(&mut self, target: &TableName) -> Result<(TableName, bool)> {
        self.find_state(target)
    }

    fn create_state(&mut self, target: &TableName, definition: &str) -> Result<()> {
        self.claim_state(target, definition)
    }

    fn create_staging(&mut self, staging: &Staging<'_>) -> Result<()> {
        self.create_staging_table(staging)
    }

    fn secure_staging(&mut self, staging: &TableName) -> Result<()> {
        self.outlast_crash(staging)
    }

    fn enter(&mut self, _: &str) -> Result<Option<String>> {
        if self.process.is_none() {
            self.set_up_session()?;
        }
        Ok(None)
    }

    fn remove_room(&mut self, _: &str, staging: &[TableName]) -> Result<()> {
        staging
            .iter()
            .try_for_each(|table| self.drop_staging_table(table))
    }

    fn check_shows_all_rows(&mut self, table: &TableName, unless_unique: &[String]) -> Result<()> {
        if !self.has_policies_that_hide(table)? || self.has_unique_index(table, unless_unique)? {
            return Ok(());
        }
        let refusal = Diagnostic::new(format!(
            "row-level security may hide rows of `{table}` that this write must find"
        ));
        let fix = if unless_unique.is_empty() {
            ""
        } else {
            ", or give the key a unique index"
        };
        Err(refusal
            .help(format!(
                "write as a role that may select all of its rows{fix}"
            ))
            .into())
    }

    fn is_plain(&mut self, table: &TableName) -> Result<bool> {
        self.meets(
            table,
            "NOT EXISTS (SELECT FROM family JOIN pg_catalog.pg_class part USING (oid)
                WHERE part.relkind NOT IN ('r', 'p') OR part.relhasrules OR part.relrowsecurity
                OR EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = part.oid AND NOT tgisinternal))",
        )
    }

    fn refers_to_itself(&mut self, table: &TableName) -> Result<bool> {
        self.meets(table, "EXISTS (SELECT FROM pg_catalog.pg_constraint WHERE conrelid = c.oid AND confrelid = c.oid)")
    }

    // `COPY` takes no view, heeds no rule or policy, and does not count the rows that a trigger
    // sends to an heir.
    fn loads_in_place(&mut self, table: &TableName, _: &[Column]) -> Result<bool> {
        let is_copied = "(c.relkind = 'p' OR c.relkind = 'r' AND NOT c.relhassubclass) AND NOT c.relhasrules AND NOT c.relrowsecurity";
        Ok(!self.meets(table, &format!("NOT ({is_copied})"))?)
    }

    fn load(
        &mut self,
        table: &TableName,
        columns: &[Column],
        batches: Incoming<'_>,
    ) -> Result<u64> {
        let names = columns
            .iter()
            .map(|column| self.quote(&column.name))
            .join(", ");
        let sql = format!(
            "COPY {} ({names}) FROM STDIN (FORMAT binary)",
            self.table(table)
        );
        let mut sink = Box::pin(self.call(self.client.copy_in::<_, Bytes>(&sql))?);
        let mut rows = binary::COPY_START.to_vec();
        for batch in batches {
            binary::copy_rows(columns, &batch?, &mut rows)?;
            for message in rows.chunks(COPY_MESSAGE) {
                self.call(sink.feed(Bytes::copy_from_slice(message)))?;
            }
            rows.clear();
        }
        rows.extend(binary::COPY_END);
        self.call(async {
            sink.feed(rows.into())
                .await
                .and(sink.as_mut().finish().await)
        })
    }

    fn change(&mut self, table: &TableName, sql: &str) -> Result<u64> {
        let routed_before = self.routed_rows(table)?;
        let counts = self
            .call(self.client.simple_query(sql))?
            .into_iter()
            .map(|message| match message {
                SimpleQueryMessage::CommandComplete(rows) => rows,
                _ => 0,
            });
        Ok(counts.sum::<u64>() + self.routed_rows(table)?.saturating_sub(routed_before))
    }

    fn parts_of(&mut self, table: &TableName) -> Result<Vec<TableName>> {
        self.family(table)
    }

    fn dependants(&mut self, table: &TableName) -> Result<Vec<TableName>> {
        self.cascades_from(table)
    }

    fn check_constraints(&mut self) -> Result<()> {
        self.execute("SET CONSTRAINTS ALL IMMEDIATE")
    }
}

/// A value as the server sent it.
struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, BoxError> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// A value as the server takes it.
#[derive(Debug)]
struct Encoded {
    bytes: Vec<u8>,
    is_text: bool,
}

impl ToSql for Encoded {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        out.extend_from_slice(&self.bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        if self.is_text {
            Format::Text
        } else {
            Format::Binary
        }
    }

    to_sql_checked!();
}
