//! `http`. No message quotes the URL, since that may be the secret.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anabranch_core::columns::abbreviate;
use anabranch_core::{AtPath, Error, Result};
use anabranch_pipeline::{
    ColumnType, Diagnostic, FilePattern, Map, Name, Node, Parameters, Spanned, Url,
};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, Method};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::files::Draft;
use super::{Action, Context, Effect, Options};
use crate::fault::{Fault, FaultKind};
use crate::paths::{LocalFiles, Resource};
use crate::scope::Scope;
use crate::time::unless_cancelled;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// For so long a server may send nothing.
const READ_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_REDIRECTS: usize = 10;
const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// Sends a request. It fails unless the status is from 200 to 299.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Http {
    /// In its path and its query, a parameter's value is percent-encoded.
    url: Spanned<Url>,
    /// Default: POST with a `body`, and otherwise GET.
    method: Option<Name>,
    #[serde(default)]
    headers: Map<String>,
    /// A text, or a map or a list that is sent as JSON.
    #[schemars(with = "Option<Value>")]
    body: Option<IgnoredAny>,
    /// The file that gets the answer.
    output: Option<Spanned<FilePattern>>,
}

struct Request {
    url: url::Url,
    method: Method,
    headers: HeaderMap,
    body: Option<String>,
    output: Option<PathBuf>,
}

impl Options for Http {
    const NAME: &str = "http";
    const SHORT_FOR: Option<&str> = Some("url");

    fn into_action(self, scope: &Scope<'_>, node: &Node) -> Result<Action, Fault> {
        let mut headers = HeaderMap::new();
        let mut errors = Vec::new();
        let body = match node.get("body").filter(|_| self.body.is_some()) {
            Some(text) if text.text().is_some() => Some(scope.decode(text)?),
            Some(structure) => {
                headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
                Some(as_json(structure, &scope.params, &mut errors).to_string())
            }
            None => None,
        };
        if !errors.is_empty() {
            return Err(scope.fault(FaultKind::Invalid, errors));
        }
        Action::effect(self.request(scope, headers, body), scope, node)
    }
}

impl Http {
    fn request(
        self,
        scope: &Scope<'_>,
        mut headers: HeaderMap,
        body: Option<String>,
    ) -> Result<Request, Diagnostic> {
        let url = url::Url::parse(&self.url.value.0)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let method = match self.method {
            Some(name) => name
                .to_uppercase()
                .parse()
                .map_err(|_| name.error("this is no HTTP method"))?,
            None if body.is_some() => Method::POST,
            None => Method::GET,
        };
        for (name, value) in self.headers.iter() {
            let key = HeaderName::try_from(&name.value)
                .map_err(|_| name.error("this is no header's name"))?;
            let unfit =
                |_| value.error("a header cannot hold a line break or another control code");
            headers.insert(key, HeaderValue::try_from(&value.value).map_err(unfit)?);
        }
        let output = self
            .output
            .map(|it| LocalFiles::new(&it, &scope.workflow.folder));
        Ok(Request {
            url: url.ok_or_else(|| self.url.error("this is no http or https URL"))?,
            method,
            headers,
            body,
            output: output.transpose()?.map(|files| files.path),
        })
    }
}

/// A number or a boolean that is written without quotes is one in JSON too. So is `"${name}"` of one.
fn as_json(node: &Node, params: &Parameters, errors: &mut Vec<Diagnostic>) -> Value {
    if let Some(items) = node.items() {
        return items
            .iter()
            .map(|item| as_json(item, params, errors))
            .collect();
    }
    if node.is_map() {
        return node
            .entries()
            .map(|(key, value)| (key, as_json(value, params, errors)))
            .collect();
    }
    let name = node
        .text()
        .and_then(|it| it.strip_prefix("${")?.strip_suffix('}'));
    let value = name.and_then(|name| params.get(name).ok().cloned());
    let value = value
        .or_else(|| params.literal(node, errors))
        .and_then(|it| Some((it.text?, it.column_type)));
    match value {
        Some((text, ColumnType::Text)) => text.into(),
        Some((text, _)) => text.parse().unwrap_or(text.into()),
        None => Value::Null,
    }
}

impl Effect for Request {
    fn perform(&self, context: &Context<'_>) -> Result<()> {
        unless_cancelled(context.token, self.send(context))?
    }

    fn lands_once(&self) -> bool {
        false
    }

    fn makes(&self) -> Option<Resource> {
        Some(Resource::Anything)
    }
}

impl Request {
    async fn send(&self, context: &Context<'_>) -> Result<()> {
        // The headers may hold a key, which no other server must get.
        let origin = self.url.origin();
        let redirects = Policy::custom(move |attempt| {
            match attempt.url().origin() == origin && attempt.previous().len() <= MAX_REDIRECTS {
                true => attempt.follow(),
                false => attempt.stop(),
            }
        });
        let client = Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT);
        let client = client.redirect(redirects).build().map_err(failure)?;
        let mut request = client
            .request(self.method.clone(), self.url.clone())
            .headers(self.headers.clone());
        if !self.method.is_safe() && !self.headers.contains_key(IDEMPOTENCY_KEY) {
            request = request.header(IDEMPOTENCY_KEY, context.fingerprint());
        }
        if let Some(body) = &self.body {
            request = request.body(body.clone());
        }
        let mut answer = request.send().await.map_err(failure)?;
        let status = answer.status();
        if status.is_redirection() {
            let elsewhere = Diagnostic::new(format!("the server answers {status}"));
            return Err(elsewhere
                .help("a redirect is followed only within the same server")
                .into());
        }
        if !status.is_success() {
            let start = answer.chunk().await.ok().flatten().unwrap_or_default();
            let said = abbreviate(
                &context
                    .scope
                    .params
                    .redact(String::from_utf8_lossy(&start).trim()),
            );
            let colon = if said.is_empty() { "" } else { ": " };
            return Err(Error::user(format!(
                "the server answers {status}{colon}{said}"
            )));
        }
        if let Some(path) = &self.output {
            let mut draft = Draft::of(path)?;
            while let Some(bytes) = answer.chunk().await.map_err(failure)? {
                draft.file().write_all(&bytes).at_path(path)?;
            }
            draft.publish()?;
        }
        Ok(())
    }
}

fn failure(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    Error::user(format!("the request has failed: {cause}"))
}
