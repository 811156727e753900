//! The state in PostgreSQL, for the processes of several machines.

use std::time::Duration;

use serde_json::{Map, Value};
use tokio_postgres::error::Severity;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::{Bind, Bound, Session};
use crate::{Error, Result, runtime};

/// A server that takes longer over one statement counts as gone.
const PATIENCE: Duration = Duration::from_secs(30);
const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";
/// A reader that freezes holds up nothing but the vacuum.
const SETTINGS: &str =
    "SET search_path = anabranch; SET idle_in_transaction_session_timeout = '60s'; SET jit = off";
/// A process that freezes in its turn loses that, long before the others' leases end. The number is
/// "anabranc" in ASCII.
const BEGIN_WRITING: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '2s';
                             SELECT pg_advisory_xact_lock(7020655966258491491)";

/// Makes a connection, or says without any secret why it cannot.
pub type PostgresOpener = Box<dyn Fn() -> Result<Client, String> + Send + Sync>;

pub(super) struct Postgres(Client);

impl Postgres {
    pub fn open(open: &PostgresOpener) -> Result<Self> {
        let mut own = Self(open().map_err(Error::Unavailable)?);
        own.script(SETTINGS)?;
        // Making it takes a right that using it does not.
        if own
            .query(
                "SELECT 1::bigint FROM pg_namespace WHERE nspname = 'anabranch'",
                &[],
            )?
            .is_empty()
        {
            own.script(&format!(
                "{BEGIN_WRITING}; CREATE SCHEMA IF NOT EXISTS anabranch; COMMIT"
            ))?;
        }
        Ok(own)
    }
}

fn call<T>(work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
    let lost = |cause: &str| {
        Error::Unavailable(format!(
            "the connection to the state's database was lost: {cause}"
        ))
    };
    let answer = runtime()?.block_on(async { tokio::time::timeout(PATIENCE, work).await });
    answer
        .map_err(|_| lost("it does not answer"))?
        .map_err(|error| match error.as_db_error() {
            Some(refusal) if refusal.parsed_severity() == Some(Severity::Error) => {
                Error::Failed(format!("the state's database: {}", refusal.message()))
            }
            Some(refusal) => lost(refusal.message()),
            None => lost(&error.to_string()),
        })
}

fn named(row: &Row) -> Result<Map<String, Value>, tokio_postgres::Error> {
    let cells = row.columns().iter().enumerate().map(|(at, column)| {
        let cell = match *column.type_() {
            Type::INT8 => row.try_get::<_, Option<i64>>(at)?.into(),
            _ => row.try_get::<_, Option<String>>(at)?.into(),
        };
        Ok((column.name().to_owned(), cell))
    });
    cells.collect()
}

impl Session for Postgres {
    fn query(&mut self, sql: &str, values: &[&dyn Bind]) -> Result<Vec<Map<String, Value>>> {
        let values = values.iter().map(|value| -> (Box<dyn ToSql + Sync>, _) {
            match value.bound() {
                Bound::Number(number) => (Box::new(number), Type::INT8),
                // A log may hold the one character that a text cannot.
                Bound::Text(text) => (
                    Box::new(text.map(|text| text.replace('\0', "\u{fffd}"))),
                    Type::TEXT,
                ),
            }
        });
        let owned: Vec<_> = values.collect();
        let values: Vec<_> = owned
            .iter()
            .map(|(value, kind)| (&**value as &(dyn ToSql + Sync), kind.clone()))
            .collect();
        call(async {
            self.0
                .query_typed(&sql.replace("NOW", NOW), &values)
                .await?
                .iter()
                .map(named)
                .collect()
        })
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        call(self.0.batch_execute(sql))
    }

    fn begin(&mut self, writes: bool) -> Result<()> {
        self.script(if writes {
            BEGIN_WRITING
        } else {
            "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"
        })
    }

    fn has_table(&mut self, name: &str) -> Result<bool> {
        let sql =
            "SELECT 1::bigint FROM pg_tables WHERE schemaname = 'anabranch' AND tablename = $1";
        self.query(sql, &[&name]).map(|rows| !rows.is_empty())
    }

    /// Default privileges can give a role that only reads the state a right to each new table.
    fn keep_to_owner(&mut self, table: &'static str) -> Result<()> {
        let sql = "SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS quoted
                   FROM pg_class, aclexplode(relacl) WHERE pg_class.oid = $1::regclass AND grantee <> relowner";
        let roles = self.query(sql, &[&table])?;
        let mut roles = roles.iter().filter_map(|row| row.get("quoted")?.as_str());
        roles
            .try_for_each(|role| self.script(&format!("REVOKE ALL ON {table} FROM {role} CASCADE")))
    }
}
