//! The state in a file, for the processes of one machine.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, params_from_iter};
use serde_json::{Map, Value};

use super::{Bind, Bound, Session};
use crate::{Error, Result};

/// How long a write waits for its turn.
const PATIENCE: Duration = Duration::from_secs(10);
/// SQLite's own waits grow to 100 ms, in which a busy process takes turn after turn.
const RETRY: Duration = Duration::from_millis(2);
const NOW: &str = "CAST(unixepoch('subsec') * 1000 AS INTEGER)";

pub(super) struct Sqlite {
    connection: Connection,
    name: String,
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        create(path).map_err(|cause| Error::Failed(format!("{name}: {cause}")))?;
        let connection = Connection::open(path).map_err(|cause| error(&name, &cause))?;
        let mut own = Self { connection, name };
        own.when_free(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON",
        )?;
        // Only now is it known to be a database, and not some file that was named by mistake.
        restrict(path).map_err(|cause| {
            let fix = "run this as the state's owner";
            Error::Failed(format!(
                "{} is open to other users, and cannot be closed to them: {cause}; {fix}",
                own.name
            ))
        })?;
        Ok(own)
    }

    fn when_free(&mut self, sql: &str) -> Result<()> {
        let started = Instant::now();
        self.script("PRAGMA busy_timeout = 0")?;
        loop {
            match self.script(sql) {
                Err(Error::Unavailable(_)) if started.elapsed() < PATIENCE => {
                    std::thread::sleep(RETRY)
                }
                result => return result.and_then(|()| self.script("PRAGMA busy_timeout = 5000")),
            }
        }
    }
}

/// Creates the file and its folders for their owner alone, if they are missing. SQLite gives its
/// other files that mode.
fn create(path: &Path) -> io::Result<()> {
    // Closing a file that exists would release the locks of this process's other connections.
    if path.try_exists()? {
        return Ok(());
    }
    path.parent().map_or(Ok(()), |folder| {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)
    })?;
    File::options()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(path)
        .map(drop)
}

/// Takes away the rights that others have to the database and to the files that SQLite keeps beside
/// it.
fn restrict(path: &Path) -> io::Result<()> {
    let path = path.canonicalize()?;
    for suffix in ["", "-wal", "-shm"] {
        let mut file = path.clone().into_os_string();
        file.push(suffix);
        match fs::metadata(&file) {
            Ok(found) if found.is_file() && found.mode() & 0o077 != 0 => {
                fs::set_permissions(&file, Permissions::from_mode(found.mode() & 0o700))?;
            }
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

fn error(name: &str, cause: &rusqlite::Error) -> Error {
    match cause.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy) => {
            Error::Unavailable(format!("{name} is kept locked by another process"))
        }
        _ => Error::Failed(format!("{name}: {cause}")),
    }
}

impl Session for Sqlite {
    fn query(&mut self, sql: &str, values: &[&dyn Bind]) -> Result<Vec<Map<String, Value>>> {
        let values = values.iter().map(|value| match value.bound() {
            Bound::Number(number) => number.map_or(ValueRef::Null, ValueRef::Integer),
            Bound::Text(text) => text.map_or(ValueRef::Null, ValueRef::from),
        });
        let cell = |value: ValueRef<'_>| match value {
            ValueRef::Integer(number) => number.into(),
            ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
            _ => Value::Null,
        };
        let rows = self
            .connection
            .prepare(&sql.replace('$', "?").replace("NOW", NOW))
            .and_then(|mut statement| {
                let names: Vec<_> = statement.column_names().map(str::to_owned).collect();
                let named = |row: &rusqlite::Row<'_>| {
                    names
                        .iter()
                        .enumerate()
                        .map(|(at, name)| Ok((name.clone(), cell(row.get_ref(at)?))))
                        .collect()
                };
                statement
                    .query_map(params_from_iter(values), named)?
                    .collect()
            });
        rows.map_err(|cause| error(&self.name, &cause))
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.connection
            .execute_batch(sql)
            .map_err(|cause| error(&self.name, &cause))
    }

    fn begin(&mut self, writes: bool) -> Result<()> {
        if writes {
            self.when_free("BEGIN IMMEDIATE")
        } else {
            self.script("BEGIN")
        }
    }

    fn has_table(&mut self, name: &str) -> Result<bool> {
        self.query("SELECT 1 FROM sqlite_schema WHERE name = $1", &[&name])
            .map(|rows| !rows.is_empty())
    }

    /// SQLite has no rights to single tables, and the whole file is its owner's alone.
    fn keep_to_owner(&mut self, _: &'static str) -> Result<()> {
        Ok(())
    }
}
