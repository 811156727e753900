//! The HTTP API's token. It is kept in the state, so that all servers of one state share it with no
//! set-up, and so that it is shown only to someone who could add a job anyway.

use uuid::Uuid;

use super::{Store, Tx};
use crate::Result;

impl Store {
    /// The token. The first call makes it.
    pub fn token(&self) -> Result<String> {
        match self.read(stored)? {
            Some(token) => Ok(token),
            None => self.write(|tx| stored(tx)?.map_or_else(|| replace(tx), Ok)),
        }
    }

    /// Replaces the token, and returns the new one.
    pub fn renew_token(&self) -> Result<String> {
        self.write(replace)
    }
}

fn stored(tx: &mut Tx<'_>) -> Result<Option<String>> {
    tx.value("SELECT token FROM api_token", &[])
}

fn replace(tx: &mut Tx<'_>) -> Result<String> {
    // Each has 122 bits from the system's source of randomness.
    let token = format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
    tx.session.keep_to_owner("api_token")?;
    tx.execute("DELETE FROM api_token", &[])?;
    tx.execute("INSERT INTO api_token VALUES ($1)", &[&token])?;
    Ok(token)
}
