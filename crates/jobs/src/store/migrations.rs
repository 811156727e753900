//! Brings the state up to this release's version.

use super::{Store, Tx};
use crate::{Error, Result};

/// Each makes the version of its position, from 1. One that has been released never changes.
const MIGRATIONS: [&str; 2] = [include_str!("1.sql"), include_str!("2.sql")];

pub(super) fn migrate(store: &Store) -> Result<()> {
    if store.read(version)? == MIGRATIONS.len() {
        return Ok(());
    }
    store.write(|tx| {
        let done = version(tx)?;
        if done == 0 {
            tx.session.script(
                "CREATE TABLE migrations (version BIGINT PRIMARY KEY, applied BIGINT NOT NULL)",
            )?;
        }
        (1_u32..)
            .zip(MIGRATIONS)
            .skip(done)
            .try_for_each(|(version, script)| {
                tx.session.script(script)?;
                tx.execute("INSERT INTO migrations VALUES ($1, NOW)", &[&version])
            })
    })
}

fn version(tx: &mut Tx<'_>) -> Result<usize> {
    let found = if tx.session.has_table("migrations")? {
        tx.value("SELECT max(version) FROM migrations", &[])?
    } else {
        None
    };
    match found.unwrap_or(0) {
        newer if newer > MIGRATIONS.len() => Err(Error::Failed(format!(
            "the state has version {newer}, and this release knows only up to {}; upgrade Anabranch",
            MIGRATIONS.len()
        ))),
        known => Ok(known),
    }
}
