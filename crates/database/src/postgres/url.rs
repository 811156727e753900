//! Connects as a `postgres://` URL says.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect};
use tokio::task::JoinHandle;
use tokio_postgres::config::{ChannelBinding, SslMode, TargetSessionAttrs};
use tokio_postgres::{Client, Config};
use tokio_util::sync::CancellationToken;

use super::tls::{Check, Tls};
use super::{Postgres, describe};
use crate::connection::{Connection, call};
use crate::login::{KEEPALIVE, Login, ServerUrl, answer_within, cannot_connect, turned_away};

const MODES: [(&str, (SslMode, Check)); 6] = [
    ("disable", (SslMode::Disable, Check::Nothing)),
    ("allow", (SslMode::Prefer, Check::Nothing)),
    ("prefer", (SslMode::Prefer, Check::Nothing)),
    ("require", (SslMode::Require, Check::Nothing)),
    ("verify-ca", (SslMode::Require, Check::Issuer)),
    ("verify-full", (SslMode::Require, Check::IssuerAndName)),
];
const BINDINGS: [(&str, ChannelBinding); 3] = [
    ("disable", ChannelBinding::Disable),
    ("prefer", ChannelBinding::Prefer),
    ("require", ChannelBinding::Require),
];
const SESSIONS: [(&str, TargetSessionAttrs); 3] = [
    ("any", TargetSessionAttrs::Any),
    ("read-write", TargetSessionAttrs::ReadWrite),
    ("read-only", TargetSessionAttrs::ReadOnly),
];

#[derive(Clone)]
pub(super) struct Server {
    pub address: String,
    config: Config,
    tls: Tls,
    timeout: Duration,
}

pub(crate) fn login(url: &str, folder: &Path) -> Result<Arc<dyn Login>, Diagnostic> {
    Ok(Arc::new(parse(url, folder)?))
}

/// What makes plain connections as `url` says, for other work than a pipeline's. Each ends with its
/// client.
pub fn postgres_opener(
    url: &str,
) -> Result<impl Fn() -> Result<Client, Diagnostic> + use<>, Diagnostic> {
    let server = parse(url, Path::new(""))?;
    Ok(move || {
        server
            .open(&CancellationToken::new())
            .map(|(client, _)| client)
            .map_err(Error::into_diagnostic)
    })
}

fn parse(url: &str, folder: &Path) -> Result<Server, Diagnostic> {
    let mut url = ServerUrl::parse(url, folder)?;
    let mut config = Config::new();
    let host = url.take("host").unwrap_or("localhost".into());
    let port = url.number("port")?.unwrap_or(5432);
    let user = url.take("user");
    let name = url
        .take("dbname")
        .or(user.clone())
        .ok_or_else(|| Diagnostic::new("the URL names no database"))?;
    let (mode, check) = match (
        url.choice("sslmode", &MODES)?,
        url.take_if("sslrootcert", "system"),
    ) {
        (given, false) => given.unwrap_or((SslMode::Prefer, Check::Nothing)),
        // Anyone can get a certificate from a public authority, for a name of their own.
        (None | Some((_, Check::IssuerAndName)), true) => (SslMode::Require, Check::IssuerAndName),
        (Some(_), true) => {
            return Err(Diagnostic::new(
                "`sslrootcert=system` needs the `sslmode` verify-full",
            ));
        }
    };
    config
        .host(&host)
        .port(port)
        .dbname(&name)
        .ssl_mode(mode)
        .keepalives_idle(KEEPALIVE);
    config.application_name(url.take("application_name").unwrap_or("anabranch".into()));
    user.map(|user| config.user(user));
    url.take("password")
        .map(|password| config.password(password));
    url.take("options").map(|options| config.options(options));
    url.choice("channel_binding", &BINDINGS)?
        .map(|binding| config.channel_binding(binding));
    url.choice("target_session_attrs", &SESSIONS)?
        .map(|session| config.target_session_attrs(session));
    let tls = Tls::new(&mut url, check)?;
    let timeout = url.timeout("connect_timeout")?;
    url.finish()?;
    Ok(Server {
        address: format!("postgres://{host}:{port}/{name}"),
        config,
        tls,
        timeout,
    })
}

impl Login for Server {
    fn address(&self) -> &str {
        &self.address
    }

    fn user(&self) -> Option<&str> {
        self.config.get_user()
    }

    fn stands_alone(&self, words: &[String]) -> bool {
        let is_of = |kinds: &[&str]| {
            words
                .get(1)
                .is_some_and(|kind| kinds.contains(&kind.as_str()))
        };
        match words[0].as_str() {
            "VACUUM" => true,
            "ALTER" if is_of(&["SYSTEM"]) => true,
            "CREATE" | "DROP" | "REINDEX" if is_of(&["DATABASE", "SYSTEM", "TABLESPACE"]) => true,
            "ALTER" | "CREATE" | "DROP" | "REINDEX" => {
                words.iter().any(|word| word == "CONCURRENTLY")
            }
            _ => false,
        }
    }

    fn grammar(&self) -> Box<dyn Dialect> {
        Box::new(PostgreSqlDialect {})
    }

    fn connect(&self, stop: CancellationToken) -> Result<Box<dyn Connection>> {
        let (client, task) = self.open(&stop)?;
        Ok(Box::new(Postgres {
            server: self.clone(),
            client,
            task,
            stop,
            is_reading: false,
            process: None,
        }))
    }
}

impl Server {
    pub fn application_name(&self) -> &str {
        self.config.get_application_name().unwrap_or_default()
    }

    /// The task owns the socket.
    fn open(
        &self,
        stop: &CancellationToken,
    ) -> Result<(Client, JoinHandle<Result<(), tokio_postgres::Error>>)> {
        let tls = self
            .tls
            .connector()
            .map_err(|error| cannot_connect(&self.address, error))?;
        let connect = async {
            let (client, connection) = self.config.connect(tls).await?;
            Ok((client, tokio::spawn(connection)))
        };
        call(stop, async {
            let answer = answer_within(self.timeout, &self.address, connect).await?;
            answer.map_err(|error: tokio_postgres::Error| {
                let state = error.code().map_or("", |state| state.code());
                turned_away(&self.address, state, describe(&error))
            })
        })
    }
}
