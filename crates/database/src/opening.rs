//! `#on_connect=SQL` at the end of a URL: a statement that each new connection runs first.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_pipeline::Diagnostic;
use datafusion::sql::sqlparser::dialect::Dialect;
use percent_encoding::percent_decode_str;
use tokio_util::sync::CancellationToken;

use crate::connection::{Connection, prefixed};
use crate::login::Login;

pub(crate) const MARK: &str = "#on_connect=";

struct WithStatement {
    login: Arc<dyn Login>,
    statement: String,
    complete_url: Option<String>,
}

/// The `login`, whose connections run the `encoded` statement.
pub(crate) fn with_statement(
    login: Arc<dyn Login>,
    encoded: &str,
) -> Result<Arc<dyn Login>, Diagnostic> {
    let statement = percent_decode_str(encoded).decode_utf8();
    let statement =
        statement.map_err(|_| Diagnostic::new("the URL's `on_connect` is not UTF-8"))?;
    Ok(Arc::new(WithStatement {
        complete_url: login
            .complete_url()
            .map(|url| format!("{url}{MARK}{encoded}")),
        statement: statement.into_owned(),
        login,
    }))
}

impl Login for WithStatement {
    fn address(&self) -> &str {
        self.login.address()
    }

    fn user(&self) -> Option<&str> {
        self.login.user()
    }

    fn opening_statements(&self) -> Vec<&str> {
        [self.login.opening_statements(), vec![&self.statement]].concat()
    }

    fn complete_url(&self) -> Option<&str> {
        self.complete_url.as_deref()
    }

    fn grammar(&self) -> Box<dyn Dialect> {
        self.login.grammar()
    }

    fn stands_alone(&self, words: &[String]) -> bool {
        self.login.stands_alone(words)
    }

    fn connect(&self, stop: CancellationToken) -> Result<Box<dyn Connection>> {
        let mut connection = self.login.connect(stop)?;
        connection
            .execute(&self.statement)
            .map_err(|error| prefixed(error, "in `on_connect`"))?;
        Ok(connection)
    }
}
