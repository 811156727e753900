//! Who may ask. Whoever can add a job can run any pipeline as the workers' user.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::Shared;
use super::reply::Refusal;

const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// Wraps every route.
pub(super) async fn everywhere(State(app): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    // A page can point a name of its own at this machine, and is then of one origin with the server.
    let is_loopback = |host: Authority| {
        let address = host.host().trim_matches(['[', ']']).parse::<IpAddr>();
        host.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
    };
    let host = text(request.headers(), "host").and_then(|host| host.parse().ok());
    let mut response = match app.token.is_some() || host.is_some_and(is_loopback) {
        true => next.run(request).await,
        false => {
            Refusal::new(StatusCode::FORBIDDEN, "without a token, the server answers only to localhost").into_response()
        }
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Wraps the routes that show or change the state.
pub(super) async fn private(State(app): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let header = |name| text(headers, name);
    // Behind a proxy, `Host` may differ from what the browser sees, so its own word comes first.
    let is_foreign = match (header("sec-fetch-site"), header("origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) != header("host"),
        (None, None) => false,
    };
    if is_foreign {
        return Refusal::new(StatusCode::FORBIDDEN, "another site's page may not call this API").into_response();
    }
    let given = header("authorization").and_then(|value| value.split_once(' '));
    let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token);
    if app.token.as_ref().is_some_and(|token| token.as_bytes().ct_ne(given.as_bytes()).into()) {
        let refusal =
            Refusal::new(StatusCode::UNAUTHORIZED, "send the server's token, as `Authorization: Bearer TOKEN`");
        return ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response();
    }
    next.run(request).await
}
