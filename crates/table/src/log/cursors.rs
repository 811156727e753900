//! The cursors that a table keeps. A stored format.
//!
//! Each state of a cursor is a file in `_anabranch`, named for a number. The log says which number holds, as the version of
//! a transaction, so that it changes with the rows and outlasts checkpoints. The number 0 stands for no cursor.

use std::path::PathBuf;

use anabranch_engine::connector::{AtPath, CursorChanges, Result};
use anabranch_engine::storage;
use deltalake_core::kernel::Transaction;
use twox_hash::XxHash3_64;

use super::{Location, Table};

/// A vacuum passes over names that start with `_`.
pub(super) const FOLDER: &str = "_anabranch";

fn transaction_id(name: &str) -> String {
    format!("anabranch-cursor:{name}")
}

fn prefix(name: &str) -> String {
    format!("cursor-{:016x}-", XxHash3_64::oneshot(name.as_bytes()))
}

fn path(location: &Location, name: &str, number: i64) -> PathBuf {
    location.root.join(FOLDER).join(format!("{}{number}.json", prefix(name)))
}

fn number(table: Option<&Table>, name: &str) -> Result<i64> {
    Ok(table.map_or(Ok(None), |table| table.transaction(&transaction_id(name)))?.unwrap_or(0))
}

pub(super) fn read(table: &Table, name: &str) -> Result<Option<String>> {
    let number @ 1.. = number(Some(table), name)? else { return Ok(None) };
    let path = path(&table.location, name, number);
    let lost = || table.location.error(format!("{} is missing, and holds the cursor `{name}`", path.display()));
    String::from_utf8(storage::read(&path)?.ok_or_else(lost)?).map(Some).map_err(std::io::Error::other).at_path(&path)
}

/// Writes the files of the commit that follows `current`, and returns the actions that put them in force.
pub(super) fn write(location: &Location, current: Option<&Table>, changes: &CursorChanges) -> Result<Vec<Transaction>> {
    let (folder, next) = (location.root.join(FOLDER), current.map_or(0, |table| table.version + 1) as i64 + 1);
    let change = |(name, cursor): (&String, &Option<String>)| {
        storage::create_folder(&folder)?;
        let in_force = path(location, name, number(current, name)?);
        let old = storage::names_in(&folder)?.into_iter().filter(|file| file.starts_with(&prefix(name)));
        old.map(|file| folder.join(file))
            .filter(|file| *file != in_force)
            .try_for_each(|file| storage::remove(&file))?;
        cursor.iter().try_for_each(|cursor| storage::write(&path(location, name, next), cursor))?;
        storage::sync(&location.root)?;
        // With no time, it never expires.
        Ok(Transaction {
            app_id: transaction_id(name),
            version: if cursor.is_some() { next } else { 0 },
            last_updated: None,
        })
    };
    changes.iter().map(change).collect()
}
