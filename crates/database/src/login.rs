//! A database's URL, taken apart. No message here quotes it, since it may hold a password anywhere.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Error, Result};
use anabranch_engine::plan::StepPlanner;
use anabranch_pipeline::{Diagnostic, DiagnosticKind, Span};
use itertools::Itertools;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio_util::sync::CancellationToken;
use twox_hash::XxHash3_128;
use url::Url;

use crate::connection::Connection;

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection may be silent before the system asks whether its server is still there.
pub(crate) const KEEPALIVE: Duration = Duration::from_secs(30);

/// All that it takes to connect to one database.
pub(crate) trait Login: Send + Sync {
    /// Tells the database from every other, and holds no secret.
    fn address(&self) -> &str;

    fn user(&self) -> Option<&str>;

    /// What its URL has each connection run first.
    fn opening_statements(&self) -> Vec<&str> {
        Vec::new()
    }

    /// For a login that the environment may have had a part in, a URL that makes it on any machine. It
    /// holds the password.
    fn complete_url(&self) -> Option<&str> {
        None
    }

    /// The language of its queries.
    fn grammar(&self) -> Box<dyn datafusion::sql::sqlparser::dialect::Dialect>;

    /// Whether the statement of these `words`, in capitals, cannot be part of a transaction.
    fn stands_alone(&self, words: &[String]) -> bool;

    fn connect(&self, stop: CancellationToken) -> Result<Box<dyn Connection>>;
}

/// The login that `parse` makes of a step's `url`, which is written at `span`. A cluster's workers get the
/// client's, whatever their own variables and password files say.
pub(crate) fn pinned_login(
    step: &mut StepPlanner<'_, '_>,
    url: &str,
    span: Span,
    parse: impl Fn(&str, &Path) -> Result<Arc<dyn Login>, Diagnostic>,
) -> Result<Arc<dyn Login>, Diagnostic> {
    let folder = step.folder_at(span);
    let own = (!step.is_on_worker())
        .then(|| parse(url, &folder))
        .transpose()?;
    let subject = format!("the login {:x}", XxHash3_128::oneshot(url.as_bytes()));
    let complete = own
        .as_ref()
        .and_then(|login| login.complete_url())
        .map(str::to_owned);
    let complete = step
        .pinned(&subject, |_| Ok(complete))
        .map_err(Error::into_diagnostic)?;
    own.map_or_else(|| parse(complete.as_deref().unwrap_or(url), &folder), Ok)
}

/// The URL of a server. Its driver takes the options that it knows, and the rest are refused.
pub(crate) struct ServerUrl {
    options: BTreeMap<String, String>,
    /// Where the options come from that the URL itself lacks.
    origins: BTreeMap<String, String>,
    known: Vec<&'static str>,
    folder: PathBuf,
}

impl ServerUrl {
    /// The parts before the `?` count as the options `user`, `password`, `host`, `port` and
    /// `dbname`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, Diagnostic> {
        let invalid = |cause: &dyn Display| {
            Diagnostic::new(format!("the database's URL is invalid: {cause}"))
                .help("in a password, write `/` as %2F, `?` as %3F, `#` as %23, `&` as %26 and `%` as %25")
        };
        let patched = with_some_host(text);
        let url =
            Url::parse(patched.as_deref().unwrap_or(text)).map_err(|error| invalid(&error))?;
        let host = url.host_str().filter(|_| patched.is_none());
        if url.fragment().is_some()
            || url.path().contains('@')
            || url.query_pairs().any(|(key, _)| key.contains('@'))
        {
            return Err(invalid(&"it has a `#`, or an `@` after the host"));
        }
        let port = url.port().map(|port| port.to_string());
        let parts = [
            ("user", url.username()),
            ("password", url.password().unwrap_or_default()),
            ("host", host.unwrap_or_default().trim_matches(['[', ']'])),
            ("port", port.as_deref().unwrap_or_default()),
            ("dbname", url.path().trim_start_matches('/')),
        ];
        // These URLs are no web forms: `+` stands for itself.
        let given = url
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| !pair.is_empty());
        // What has no value may be the rest of a password, and so is not named.
        let given: Option<Vec<_>> = given.map(|pair| pair.split_once('=')).collect();
        let given = given.ok_or_else(|| invalid(&"an option has no `=`"))?;
        let options = parts
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .chain(given)
            .map(|(key, value)| {
                Ok((
                    key.to_owned(),
                    percent_decode_str(value)
                        .decode_utf8()
                        .map_err(|error| invalid(&error))?
                        .into_owned(),
                ))
            });
        Ok(Self {
            options: options.collect::<Result<_, Diagnostic>>()?,
            origins: BTreeMap::new(),
            known: Vec::new(),
            folder: folder.to_owned(),
        })
    }

    pub fn get(&self, option: &str) -> Option<&str> {
        self.options.get(option).map(String::as_str)
    }

    pub fn set(&mut self, option: &str, value: String) {
        self.options.insert(option.to_owned(), value);
    }

    /// Gives the option a value unless it has one. Messages say that it comes from `origin`.
    pub fn fill(&mut self, option: &str, value: String, origin: String) {
        if self.get(option).is_none() {
            self.set(option, value);
            self.origins.insert(option.to_owned(), origin);
        }
    }

    /// The options that have not been taken, as a URL has them after its `?`.
    pub fn query(&self) -> String {
        let pairs = self.options.iter();
        pairs
            .map(|(option, value)| {
                format!("{option}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))
            })
            .join("&")
    }

    /// Adds to the `fault` of an option where that comes from, unless it is from the URL.
    pub fn blame(&self, option: &str, mut fault: Diagnostic) -> Diagnostic {
        if let Some(origin) = self.origins.get(option) {
            fault.message = format!("{origin}: {}", fault.message);
        }
        fault
    }

    /// Takes the option if it has this value, and says whether it had.
    pub fn take_if(&mut self, option: &'static str, value: &str) -> bool {
        self.options.get(option).is_some_and(|given| given == value) && self.take(option).is_some()
    }

    pub fn take(&mut self, option: &'static str) -> Option<String> {
        self.known.push(option);
        self.options.remove(option)
    }

    pub fn path(&mut self, option: &'static str) -> Option<PathBuf> {
        self.take(option).map(|path| self.folder.join(path))
    }

    /// The one of `choices` that the option names.
    pub fn choice<T: Copy>(
        &mut self,
        option: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, Diagnostic> {
        let choose = |given: String| {
            let found = choices
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(&given))
                .map(|(_, choice)| *choice);
            found.ok_or_else(|| {
                Diagnostic::unknown(option, &given, choices.iter().map(|(name, _)| *name))
            })
        };
        let chosen = self.take(option).map(choose).transpose();
        chosen.map_err(|fault| self.blame(option, fault))
    }

    pub fn number(&mut self, option: &'static str) -> Result<Option<u16>, Diagnostic> {
        let number = self.take(option).map(|number| number.parse()).transpose();
        let origin = self.origins.get(option).map_or("the URL", String::as_str);
        number.map_err(|_| {
            Diagnostic::new(format!("{origin}'s `{option}` is not a number up to 65535"))
        })
    }

    /// An option in seconds, where 0 stands for no limit.
    pub fn timeout(&mut self, option: &'static str) -> Result<Duration, Diagnostic> {
        Ok(match self.number(option)? {
            None => DEFAULT_CONNECT_TIMEOUT,
            Some(0) => Duration::MAX,
            Some(seconds) => Duration::from_secs(seconds.into()),
        })
    }

    pub fn finish(self) -> Result<(), Diagnostic> {
        let unknown = |option: &String| {
            self.blame(
                option,
                Diagnostic::unknown("URL option", option, self.known.iter().copied()),
            )
        };
        self.options.keys().next().map(unknown).map_or(Ok(()), Err)
    }
}

/// `url` with a host, if it has none. The URL parser wants one beside a user or a port.
fn with_some_host(url: &str) -> Option<String> {
    let start = url.find("://")? + "://".len();
    let authority = url[start..].split(['/', '?']).next()?;
    let host = authority.rfind('@').map_or(0, |at| at + 1);
    let is_missing = host == authority.len() || authority[host..].starts_with(':');
    let (before, after) = url.split_at(start + host);
    is_missing.then(|| format!("{before}localhost{after}"))
}

/// An error and all of its causes, each said once.
pub(crate) fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(error.source(), |cause| cause.source()).fold(
        error.to_string(),
        |said, cause| {
            if said.contains(&cause.to_string()) {
                said
            } else {
                format!("{said}: {cause}")
            }
        },
    )
}

/// Waits up to `limit` for a server's answer. The time is counted in ticks, so that a process that
/// was frozen does not blame the server when it wakes.
pub(crate) async fn answer_within<T>(
    limit: Duration,
    address: &str,
    answer: impl Future<Output = T>,
) -> Result<T> {
    const TICK: Duration = Duration::from_millis(250);
    let mut answer = std::pin::pin!(answer);
    for _ in 0..limit.as_millis() / TICK.as_millis() {
        if let Ok(answer) = tokio::time::timeout(TICK, &mut answer).await {
            return Ok(answer);
        }
    }
    Err(cannot_connect(address, "it does not answer"))
}

pub(crate) fn cannot_connect(address: &str, cause: impl Display) -> Error {
    Error::Unreachable(Diagnostic::new(format!(
        "cannot connect to {address}: {cause}"
    )))
}

/// As [`cannot_connect`], where the server has answered with this SQLSTATE.
pub(crate) fn turned_away(address: &str, state: &str, cause: impl Display) -> Error {
    // The classes for a wrong login, an unknown database and a lacking right.
    let is_lasting = ["28", "3D", "42"]
        .iter()
        .any(|class| state.starts_with(class));
    let refusal = cannot_connect(address, cause).into_diagnostic();
    Error::Unreachable(if is_lasting {
        refusal.of_kind(DiagnosticKind::Denied)
    } else {
        refusal
    })
}

pub(crate) fn connection_lost(address: &str, cause: impl Display) -> Error {
    Error::Unreachable(Diagnostic::new(format!(
        "the connection to {address} was lost: {cause}"
    )))
}
