//! The state's database. SQLite and PostgreSQL take the same SQL, in which `$1` is a value and
//! `NOW` the database's time.

mod migrations;
mod postgres;
mod sqlite;
mod token;

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::{Error, Result, Time};

pub use self::postgres::PostgresOpener;

const IDLE_CONNECTIONS: usize = 4;

/// A value for a statement.
#[derive(Clone, Copy)]
pub(crate) enum Bound<'a> {
    Number(Option<i64>),
    Text(Option<&'a str>),
}

pub(crate) trait Bind {
    fn bound(&self) -> Bound<'_>;
}

/// One connection.
trait Session: Send {
    /// Each row by its columns' names.
    fn query(&mut self, sql: &str, values: &[&dyn Bind]) -> Result<Vec<Map<String, Value>>>;

    /// Runs statements that have no values.
    fn script(&mut self, sql: &str) -> Result<()>;

    /// One that writes waits until no other does.
    fn begin(&mut self, writes: bool) -> Result<()>;

    fn has_table(&mut self, name: &str) -> Result<bool>;

    /// Takes away the rights that others have to one of our tables.
    fn keep_to_owner(&mut self, table: &'static str) -> Result<()>;
}

type Opener = dyn Fn() -> Result<Box<dyn Session>> + Send + Sync;

/// The database that holds the jobs and their runs.
#[derive(Clone)]
pub struct Store {
    open: Arc<Opener>,
    idle: Arc<Mutex<Vec<Box<dyn Session>>>>,
}

/// A transaction. It sees one state of the database.
pub(crate) struct Tx<'a> {
    session: &'a mut dyn Session,
    /// When it began, by the database's clock.
    pub now: Time,
}

impl Store {
    /// Opens a SQLite file, creating or upgrading it if need be. Only its owner can read it
    /// afterwards.
    pub fn sqlite(path: PathBuf) -> Result<Self> {
        Self::new(Arc::new(move || Ok(Box::new(sqlite::Sqlite::open(&path)?))))
    }

    /// Opens the schema `anabranch` of a PostgreSQL database, creating or upgrading it if need be.
    pub fn postgres(open: PostgresOpener) -> Result<Self> {
        Self::new(Arc::new(move || {
            Ok(Box::new(postgres::Postgres::open(&open)?))
        }))
    }

    fn new(open: Arc<Opener>) -> Result<Self> {
        let store = Self {
            open,
            idle: Arc::default(),
        };
        migrations::migrate(&store).map(|()| store)
    }

    pub(crate) fn read<T>(&self, work: impl FnOnce(&mut Tx<'_>) -> Result<T>) -> Result<T> {
        self.transaction(false, work)
    }

    /// Writes take turns, so what `work` has read still holds when it commits.
    pub(crate) fn write<T>(&self, work: impl FnOnce(&mut Tx<'_>) -> Result<T>) -> Result<T> {
        self.transaction(true, work)
    }

    fn transaction<T>(
        &self,
        writes: bool,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T>,
    ) -> Result<T> {
        let idle = self.idle.lock().pop();
        // One that has lain idle may have lost its server.
        let mut session =
            match idle.and_then(|mut session| session.begin(writes).ok().map(|()| session)) {
                Some(session) => session,
                None => {
                    (self.open)().and_then(|mut session| session.begin(writes).map(|()| session))?
                }
            };
        let mut tx = Tx {
            session: &mut *session,
            now: Time::default(),
        };
        let result = tx.value("SELECT NOW", &[]).and_then(|now| {
            tx.now = now.unwrap_or_default();
            work(&mut tx)
        });
        match result {
            // Closing the connection takes the transaction back.
            Err(Error::Unavailable(_)) => return result,
            Err(_) => session.script("ROLLBACK")?,
            Ok(_) => session.script("COMMIT")?,
        }
        let mut idle = self.idle.lock();
        if idle.len() < IDLE_CONNECTIONS {
            idle.push(session);
        }
        result
    }
}

impl Tx<'_> {
    pub fn execute(&mut self, sql: &str, values: &[&dyn Bind]) -> Result<()> {
        self.session.query(sql, values).map(drop)
    }

    /// Each row as a struct with its columns' names.
    pub fn all<T: DeserializeOwned>(&mut self, sql: &str, values: &[&dyn Bind]) -> Result<Vec<T>> {
        self.session
            .query(sql, values)?
            .into_iter()
            .map(|row| Ok(serde_json::from_value(row.into())?))
            .collect()
    }

    pub fn one<T: DeserializeOwned>(
        &mut self,
        sql: &str,
        values: &[&dyn Bind],
    ) -> Result<Option<T>> {
        self.all(sql, values).map(|mut rows| rows.pop())
    }

    /// The values of a query of one column.
    pub fn values<T: DeserializeOwned>(
        &mut self,
        sql: &str,
        values: &[&dyn Bind],
    ) -> Result<Vec<T>> {
        let cells = self
            .session
            .query(sql, values)?
            .into_iter()
            .flat_map(Map::into_values);
        cells
            .map(|cell| Ok(serde_json::from_value(cell)?))
            .collect()
    }

    pub fn value<T: DeserializeOwned>(
        &mut self,
        sql: &str,
        values: &[&dyn Bind],
    ) -> Result<Option<T>> {
        self.values(sql, values).map(|mut cells| cells.pop())
    }
}

/// Reads a column that holds JSON.
pub(crate) fn embedded<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    from: D,
) -> Result<T, D::Error> {
    serde_json::from_str(
        Option::<String>::deserialize(from)?
            .as_deref()
            .unwrap_or("null"),
    )
    .map_err(D::Error::custom)
}

/// Reads a column that holds 0 or 1.
pub(crate) fn flag<'de, D: Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
    i64::deserialize(from).map(|number| number != 0)
}

macro_rules! bind {
    ($($kind:ty: $variant:ident, $value:ident => $bound:expr;)*) => {$(
        impl Bind for $kind {
            fn bound(&self) -> Bound<'_> {
                let $value = self;
                Bound::$variant(Some($bound))
            }
        }

        impl Bind for Option<$kind> {
            fn bound(&self) -> Bound<'_> {
                Bound::$variant(self.as_ref().map(|$value| $bound))
            }
        }
    )*};
}

bind! {
    &str: Text, text => *text;
    String: Text, text => text.as_str();
    bool: Number, flag => i64::from(*flag);
    u32: Number, number => i64::from(*number);
    u64: Number, number => i64::try_from(*number).unwrap_or(i64::MAX);
    Time: Number, time => time.0;
}
