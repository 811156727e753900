//! The cursors that a table keeps. A stored format.
//!
//! Each state of a cursor is a file in `_anabranch`, named for a number. The log says which number
//! holds, as the version of a transaction, so that it changes with the rows and outlasts
//! checkpoints. The number 0 stands for no cursor. A log's transactions cannot be listed, so each
//! cursor also has a file that holds its name.

use std::path::PathBuf;

use anabranch_commit::{Content, CursorChanges};
use anabranch_core::{AtPath, Result};
use deltalake_core::kernel::{Action, Transaction};
use itertools::Itertools;
use twox_hash::XxHash3_64;

use super::{Location, Table};

/// A vacuum passes over names that start with `_`.
pub(super) const FOLDER: &str = "_anabranch";
/// The transaction whose version is 1 if the table had rows when its cursors last moved.
const HAD_ROWS: &str = "anabranch-had-rows";
const TRANSACTION_PREFIX: &str = "anabranch-cursor:";
const NAME_SUFFIX: &str = ".name";

fn transaction_id(name: &str) -> String {
    format!("{TRANSACTION_PREFIX}{name}")
}

fn prefix(name: &str) -> String {
    format!("cursor-{:016x}-", XxHash3_64::oneshot(name.as_bytes()))
}

fn path(location: &Location, name: &str, number: i64) -> PathBuf {
    location
        .root
        .join(FOLDER)
        .join(format!("{}{number}.json", prefix(name)))
}

fn number(table: Option<&Table>, name: &str) -> Result<i64> {
    Ok(table
        .map_or(Ok(None), |table| table.transaction(&transaction_id(name)))?
        .unwrap_or(0))
}

pub(super) fn read(table: &Table, name: &str) -> Result<Option<String>> {
    let number @ 1.. = number(Some(table), name)? else {
        return Ok(None);
    };
    let path = path(&table.location, name, number);
    let lost = || {
        table.location.error(format!(
            "{} is missing, and holds the cursor `{name}`",
            path.display()
        ))
    };
    String::from_utf8(anabranch_storage::read(&path)?.ok_or_else(lost)?)
        .map(Some)
        .map_err(std::io::Error::other)
        .at_path(&path)
}

pub(super) fn content(table: &Table) -> Result<Content> {
    Ok(if table.rows() > 0 {
        Content::Rows
    } else if table.transaction(HAD_ROWS)? == Some(1) {
        Content::Emptied
    } else {
        Content::Empty
    })
}

/// The action that notes whether the table has rows after a commit that moves its cursors.
pub(super) fn note_rows(has_rows: bool) -> Transaction {
    Transaction {
        app_id: HAD_ROWS.to_owned(),
        version: has_rows.into(),
        last_updated: None,
    }
}

/// The names of the cursors that are in force.
pub(super) fn names(table: &Table) -> Result<Vec<String>> {
    let folder = table.location.root.join(FOLDER);
    let files = anabranch_storage::names_in(&folder)?;
    let mut names = Vec::new();
    for file in files.iter().filter(|file| file.ends_with(NAME_SUFFIX)) {
        names.extend(
            anabranch_storage::read(&folder.join(file))?
                .and_then(|name| String::from_utf8(name).ok()),
        );
    }
    let named = names.iter().map(|name| prefix(name)).collect_vec();
    for file in files
        .iter()
        .filter(|file| !named.iter().any(|prefix| file.starts_with(prefix)))
    {
        names.extend(names_in_commit_of(table, file)?);
    }
    let in_force = names
        .into_iter()
        .unique()
        .map(|name| Ok((number(Some(table), &name)? > 0).then_some(name)));
    in_force.filter_map(Result::transpose).collect()
}

/// Version 1 kept no file of a cursor's name. The commit that put its `file` in force has the name.
fn names_in_commit_of(table: &Table, file: &str) -> Result<Vec<String>> {
    let number = file
        .strip_suffix(".json")
        .and_then(|stem| stem.rsplit('-').next()?.parse::<u64>().ok());
    let Some(number @ 1..) = number else {
        return Ok(Vec::new());
    };
    let names =
        table
            .actions(number - 1)?
            .into_iter()
            .flatten()
            .filter_map(|action| match action {
                Action::Txn(transaction) => transaction
                    .app_id
                    .strip_prefix(TRANSACTION_PREFIX)
                    .map(str::to_owned),
                _ => None,
            });
    Ok(names.collect())
}

/// Writes the files of the commit that follows `current`, and returns the actions that put them in
/// force.
pub(super) fn write(
    location: &Location,
    current: Option<&Table>,
    changes: &CursorChanges,
) -> Result<Vec<Transaction>> {
    let folder = location.root.join(FOLDER);
    let next = current.map_or(0, |table| table.version + 1) as i64 + 1;
    let change = |(name, cursor): (&String, &Option<String>)| {
        anabranch_storage::create_folder(&folder)?;
        let in_force = path(location, name, number(current, name)?);
        let files = anabranch_storage::names_in(&folder)?;
        let name_file = format!("{}{NAME_SUFFIX}", prefix(name).trim_end_matches('-'));
        if !files.contains(&name_file) {
            anabranch_storage::write(&folder.join(name_file), name)?;
        }
        let old = files
            .into_iter()
            .filter(|file| file.starts_with(&prefix(name)));
        old.map(|file| folder.join(file))
            .filter(|file| *file != in_force)
            .try_for_each(|file| anabranch_storage::remove(&file))?;
        cursor
            .iter()
            .try_for_each(|cursor| anabranch_storage::write(&path(location, name, next), cursor))?;
        anabranch_storage::sync(&location.root)?;
        // With no time, it never expires.
        Ok(Transaction {
            app_id: transaction_id(name),
            version: if cursor.is_some() { next } else { 0 },
            last_updated: None,
        })
    };
    changes.iter().map(change).collect()
}
