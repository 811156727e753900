//! What a table remembers of the runs that have written to it.

use std::sync::Arc;

use anabranch_engine::connector::{Ledger, Result, Write};

use super::attempt::landed_id;
use super::state::{Kind, State};
use super::{Database, Load};

/// A table that is missing remembers nothing, whatever is noted of an earlier one of its name.
pub(crate) struct TableLedger {
    pub site: Arc<Database>,
    pub load: Arc<Load>,
}

impl TableLedger {
    fn get(&self, kind: Kind, id: &str) -> Result<Option<String>> {
        if self.load.is_new {
            Ok(None)
        } else {
            self.site.with(|connection| State::of(connection, &self.load.table).get(kind, id))
        }
    }
}

impl Ledger for TableLedger {
    fn has_landed(&self, write: &Write) -> Result<bool> {
        Ok(self.get(Kind::Landed, &landed_id(write))?.is_some())
    }

    fn cursor(&self, name: &str) -> Result<Option<String>> {
        self.get(Kind::Cursor, name)
    }

    fn forget(&self, name: &str) -> Result<()> {
        self.site.with(|connection| State::of(connection, &self.load.table).delete(Kind::Cursor, name))
    }
}
