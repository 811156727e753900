//! Requests in and answers out. Every refusal is `{"error": "..."}`.

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use utoipa::ToSchema;

use crate::{Error, Result};

pub(super) type Reply<T> = Result<T, Refusal>;

/// Why a request was not carried out.
#[derive(Serialize, ToSchema)]
pub(super) struct Refusal {
    #[serde(skip)]
    status: StatusCode,
    /// The cause, for a person to read.
    error: String,
}

impl Refusal {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self {
            status,
            error: error.into(),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Error::Missing(_) => StatusCode::NOT_FOUND,
            Error::Conflict(_) => StatusCode::CONFLICT,
            Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

/// Does `work` on a thread that may wait.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Reply<Json<T>> {
    Ok(Json(
        tokio::task::spawn_blocking(work)
            .await
            .map_err(Error::failed)??,
    ))
}

pub(super) struct Body<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Reply<Self> {
        let body = Json::<serde_json::Map<_, _>>::from_request(request, state).await;
        let Json(object) =
            body.map_err(|refusal| Refusal::new(refusal.status(), refusal.body_text()))?;
        Ok(Self(
            serde_json::from_value(object.into())
                .map_err(|error| Error::Invalid(error.to_string()))?,
        ))
    }
}

macro_rules! from_parts {
    ($($name:ident),*) => {$(
        pub(super) struct $name<T>(pub T);

        impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for $name<T> {
            type Rejection = Refusal;

            async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
                let found = axum::extract::$name::from_request_parts(parts, state).await;
                found.map(|found| Self(found.0)).map_err(|refusal| Refusal::new(refusal.status(), refusal.body_text()))
            }
        }
    )*};
}

from_parts!(Path, Query);
