//! The HTTP API, and the files of the web UI.

mod guard;
mod metrics;
mod reply;
mod routes;
mod server;
mod tls;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use parking_lot::RwLock;
use serde::Serialize;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa::{OpenApi, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::{Engine, Error, Queue};
use reply::{Refusal, Reply, blocking};

pub use server::Server;

const MAX_BODY_BYTES: usize = 1 << 20;
const REFUSALS: [(&str, &str); 2] = [
    (
        "4XX",
        "400 or 422: the request is wrong. 401: it lacks the token. 403: it comes from another site's page. \
             404: there is no such job, run or table. 409: it does not fit how things stand. 413: it is over 1 MiB",
    ),
    ("503", "The state's database does not answer"),
];

/// The jobs, runs, workers and tables of one installation.
#[derive(OpenApi)]
#[openapi(info(title = "Anabranch"), components(schemas(Refusal)), security(("token" = [])))]
struct Description;

#[derive(rust_embed::Embed)]
#[folder = "ui"]
struct Ui;

struct Shared {
    queue: Queue,
    engine: Box<dyn Engine>,
    /// What callers must send.
    token: RwLock<String>,
}

fn router(shared: Arc<Shared>) -> Router {
    let private = routes::router()
        .routes(routes!(get_metrics))
        .route_layer(from_fn_with_state(shared.clone(), guard::private));
    let all = OpenApiRouter::with_openapi(Description::openapi())
        .merge(private)
        .routes(routes!(get_health));
    let (router, mut description) = all.split_for_parts();
    description
        .components
        .get_or_insert_default()
        .add_security_scheme(
            "token",
            SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)),
        );
    for path in description.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.delete]
            .into_iter()
            .flatten()
        {
            operation
                .responses
                .responses
                .extend(REFUSALS.map(|(status, meaning)| {
                    let content = Content::new(Some(Ref::from_schema_name(Refusal::name())));
                    (
                        status.to_owned(),
                        ResponseBuilder::new()
                            .description(meaning)
                            .content("application/json", content)
                            .into(),
                    )
                }));
        }
    }
    router
        .route("/api/openapi.json", get(async || Json(description)))
        .fallback(file)
        .method_not_allowed_fallback(async || {
            Refusal::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "this path takes another method",
            )
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(map_response(guard::add_headers))
        .with_state(shared)
}

async fn file(method: Method, uri: Uri) -> Reply<impl IntoResponse> {
    let wanted = if uri.path() == "/" {
        "index.html"
    } else {
        uri.path().trim_start_matches('/')
    };
    let name =
        Ui::iter().find(|name| name == wanted && matches!(method, Method::GET | Method::HEAD));
    let file = name
        .and_then(|name| Ui::get(&name))
        .ok_or_else(|| Error::Missing("there is nothing at this path".to_owned()))?;
    Ok((
        [(CONTENT_TYPE, file.metadata.mimetype().to_owned())],
        file.data,
    ))
}

/// The server can reach its state.
#[derive(Serialize, ToSchema)]
struct Health {
    /// Always `ok`.
    status: &'static str,
    /// Of the program.
    version: &'static str,
}

/// Says whether the server can reach its state. It needs no token.
#[utoipa::path(get, path = "/health", security(()), responses((status = OK, description = "It can", body = Health)))]
async fn get_health(State(app): State<Arc<Shared>>) -> Reply<Json<Health>> {
    // The cause would tell anybody where the database is.
    let hidden = |_| Error::Unavailable("the state's database does not answer".to_owned());
    blocking(move || {
        app.queue.ping().map_err(hidden).map(|()| Health {
            status: "ok",
            version: env!("CARGO_PKG_VERSION"),
        })
    })
    .await
}

/// Gives the figures for Prometheus.
#[utoipa::path(get, path = "/metrics", responses((status = OK, description = "OpenMetrics text", body = String, content_type = "application/openmetrics-text")))]
async fn get_metrics(State(app): State<Arc<Shared>>) -> Reply<impl IntoResponse> {
    let Json(text) = blocking(move || metrics::render(&app.queue)).await?;
    Ok(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], text))
}
