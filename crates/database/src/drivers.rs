//! Chooses the driver for a database's URL.

use std::path::Path;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_pipeline::Diagnostic;

use crate::login::Login;
use crate::{mysql, odbc, opening, postgres, sqlite};

pub(crate) type Parser = fn(url: &str, folder: &Path) -> Result<Arc<dyn Login>, Diagnostic>;

pub(crate) const SCHEMES: [(&str, Parser); 6] = [
    ("postgres://", postgres::login),
    ("postgresql://", postgres::login),
    ("mysql://", mysql::login),
    ("mariadb://", mysql::login),
    ("sqlite:", sqlite::login),
    (odbc::SCHEME, odbc::login),
];

/// Whether `text` is meant as a database's URL.
pub fn is_url(text: &str) -> bool {
    SCHEMES.iter().any(|(scheme, _)| text.starts_with(scheme))
}

/// The files that `url` names are found from `folder`.
pub(crate) fn parse(url: &str, folder: &Path) -> Result<Arc<dyn Login>, Diagnostic> {
    if let Some((url, statement)) = url.rsplit_once(opening::MARK) {
        return opening::with_statement(parse(url, folder)?, statement);
    }
    let (_, parse) = SCHEMES.iter().find(|(scheme, _)| url.starts_with(scheme)).ok_or_else(|| {
        Diagnostic::new("this is not a database's URL")
            .help("write postgres://user:password@host/name, mysql://user:password@host/name, sqlite:file or odbc:DSN=name")
    })?;
    parse(url, folder)
}
