//! The API's routes. Each is one call to the queue, and its description comes from the same place.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Shared;
use super::reply::{Body, Path, Query, Reply, blocking};
use crate::table::KnownTable;
use crate::{
    AttemptDetail, Job, JobSpec, NewRun, Parameter, Run, RunFilter, TableDetail, WorkerView,
};

type App = State<Arc<Shared>>;
type Created<T> = Reply<(StatusCode, Json<T>)>;

pub(super) fn router() -> OpenApiRouter<Arc<Shared>> {
    OpenApiRouter::new()
        .routes(routes!(list_jobs, add_job))
        .routes(routes!(get_job, remove_job))
        .routes(routes!(list_params))
        .routes(routes!(pause_job))
        .routes(routes!(resume_job))
        .routes(routes!(run_job))
        .routes(routes!(backfill_job))
        .routes(routes!(list_queue))
        .routes(routes!(list_runs))
        .routes(routes!(get_run))
        .routes(routes!(get_attempt))
        .routes(routes!(cancel_run))
        .routes(routes!(retry_run))
        .routes(routes!(list_workers))
        .routes(routes!(list_tables))
        .routes(routes!(get_table))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Adding {
    /// Whether it may replace a job of its name. Default: false.
    replace: Option<bool>,
    /// Whether to check the pipeline against its sources. Default: true.
    check: Option<bool>,
}

/// The scheduled intervals that start in a span of time.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Backfill {
    /// The interval's start, in RFC 3339, or as a date or a time in the job's zone.
    #[schema(example = "2026-03-01")]
    from: String,
    /// The interval's end, which is not part of it.
    #[schema(example = "2026-03-08")]
    to: String,
}

/// Lists the jobs, by name.
#[utoipa::path(get, path = "/api/jobs", responses((status = OK, description = "The jobs", body = Vec<Job>)))]
async fn list_jobs(State(app): App) -> Reply<Json<Vec<Job>>> {
    blocking(move || app.queue.jobs()).await
}

/// Adds a job.
#[utoipa::path(post, path = "/api/jobs", params(Adding), request_body = JobSpec, responses((status = CREATED, description = "The job", body = Job)))]
async fn add_job(
    State(app): App,
    Query(adding): Query<Adding>,
    Body(spec): Body<JobSpec>,
) -> Created<Job> {
    let added = blocking(move || {
        spec.validate()?;
        if adding.check != Some(false) {
            app.engine.check(&spec)?;
        }
        app.queue.add_job(&spec, adding.replace == Some(true))?;
        app.queue.job(&spec.name)
    });
    Ok((StatusCode::CREATED, added.await?))
}

/// Gives one job.
#[utoipa::path(get, path = "/api/jobs/{name}", params(("name" = String, Path)), responses((status = OK, description = "The job", body = Job)))]
async fn get_job(State(app): App, Path(name): Path<String>) -> Reply<Json<Job>> {
    blocking(move || app.queue.job(&name)).await
}

/// Removes a job with all of its runs, unless one is running or another job comes after it.
#[utoipa::path(delete, path = "/api/jobs/{name}", params(("name" = String, Path)), responses((status = NO_CONTENT, description = "It is gone")))]
async fn remove_job(State(app): App, Path(name): Path<String>) -> Reply<StatusCode> {
    blocking(move || app.queue.remove_job(&name))
        .await
        .map(|_| StatusCode::NO_CONTENT)
}

/// Lists the parameters that a job's pipeline declares, as the server reads its file now.
#[utoipa::path(get, path = "/api/jobs/{name}/params", params(("name" = String, Path)), responses((status = OK, description = "The parameters", body = Vec<Parameter>)))]
async fn list_params(State(app): App, Path(name): Path<String>) -> Reply<Json<Vec<Parameter>>> {
    blocking(move || app.engine.parameters(&app.queue.job(&name)?.spec)).await
}

/// Keeps a job's ticks from firing and its runs from starting.
#[utoipa::path(post, path = "/api/jobs/{name}/pause", params(("name" = String, Path)), responses((status = OK, description = "The job", body = Job)))]
async fn pause_job(State(app): App, Path(name): Path<String>) -> Reply<Json<Job>> {
    blocking(move || {
        app.queue
            .pause_job(&name, true)
            .and_then(|()| app.queue.job(&name))
    })
    .await
}

/// Ends a pause.
#[utoipa::path(post, path = "/api/jobs/{name}/resume", params(("name" = String, Path)), responses((status = OK, description = "The job", body = Job)))]
async fn resume_job(State(app): App, Path(name): Path<String>) -> Reply<Json<Job>> {
    blocking(move || {
        app.queue
            .pause_job(&name, false)
            .and_then(|()| app.queue.job(&name))
    })
    .await
}

/// Queues a run.
#[utoipa::path(post, path = "/api/jobs/{name}/runs", params(("name" = String, Path)), request_body = NewRun, responses((status = CREATED, description = "The run", body = Run)))]
async fn run_job(
    State(app): App,
    Path(name): Path<String>,
    Body(new): Body<NewRun>,
) -> Created<Run> {
    Ok((
        StatusCode::CREATED,
        blocking(move || app.queue.run(&app.queue.submit(&name, &new)?)).await?,
    ))
}

/// Queues one run for each scheduled interval.
#[utoipa::path(post, path = "/api/jobs/{name}/backfill", params(("name" = String, Path)), request_body = Backfill, responses((status = CREATED, description = "The runs' ids", body = Vec<String>)))]
async fn backfill_job(
    State(app): App,
    Path(name): Path<String>,
    Body(span): Body<Backfill>,
) -> Created<Vec<String>> {
    Ok((
        StatusCode::CREATED,
        blocking(move || app.queue.backfill(&name, &span.from, &span.to)).await?,
    ))
}

/// Lists the first 200 waiting runs, in their order, each with its reason.
#[utoipa::path(get, path = "/api/queue", responses((status = OK, description = "The runs", body = Vec<Run>)))]
async fn list_queue(State(app): App) -> Reply<Json<Vec<Run>>> {
    blocking(move || app.queue.waiting()).await
}

/// Lists runs, the newest first.
#[utoipa::path(get, path = "/api/runs", params(RunFilter), responses((status = OK, description = "The runs", body = Vec<Run>)))]
async fn list_runs(State(app): App, Query(filter): Query<RunFilter>) -> Reply<Json<Vec<Run>>> {
    blocking(move || app.queue.runs(&filter)).await
}

/// Gives one run.
#[utoipa::path(get, path = "/api/runs/{id}", params(("id" = String, Path)), responses((status = OK, description = "The run", body = Run)))]
async fn get_run(State(app): App, Path(id): Path<String>) -> Reply<Json<Run>> {
    blocking(move || app.queue.run(&id)).await
}

/// Gives an attempt's text, log, figures and report.
#[utoipa::path(get, path = "/api/runs/{id}/attempts/{number}", params(("id" = String, Path), ("number" = u32, Path)), responses((status = OK, description = "What it has left", body = AttemptDetail)))]
async fn get_attempt(
    State(app): App,
    Path((id, number)): Path<(String, u32)>,
) -> Reply<Json<AttemptDetail>> {
    blocking(move || app.queue.attempt(&id, number)).await
}

/// Takes a run out of the queue, or asks its worker to stop it.
#[utoipa::path(post, path = "/api/runs/{id}/cancel", params(("id" = String, Path)), responses((status = OK, description = "The run", body = Run)))]
async fn cancel_run(State(app): App, Path(id): Path<String>) -> Reply<Json<Run>> {
    blocking(move || app.queue.cancel(&id).and_then(|()| app.queue.run(&id))).await
}

/// Queues a failed or cancelled run again, with the same id and its retries renewed. A workflow goes on
/// from its failed tasks.
#[utoipa::path(post, path = "/api/runs/{id}/retry", params(("id" = String, Path)), responses((status = OK, description = "The run", body = Run)))]
async fn retry_run(State(app): App, Path(id): Path<String>) -> Reply<Json<Run>> {
    blocking(move || app.queue.retry(&id).and_then(|()| app.queue.run(&id))).await
}

/// Lists the workers, by name.
#[utoipa::path(get, path = "/api/workers", responses((status = OK, description = "The workers", body = Vec<WorkerView>)))]
async fn list_workers(State(app): App) -> Reply<Json<Vec<WorkerView>>> {
    blocking(move || app.queue.workers()).await
}

/// Lists the tables that jobs have written or compacted.
#[utoipa::path(get, path = "/api/tables", responses((status = OK, description = "The tables", body = Vec<KnownTable>)))]
async fn list_tables(State(app): App) -> Reply<Json<Vec<KnownTable>>> {
    blocking(move || app.queue.tables()).await
}

/// Gives a table's chunks and segments, and what compaction has saved.
#[utoipa::path(get, path = "/api/tables/{id}", params(("id" = String, Path)), responses((status = OK, description = "The table", body = TableDetail)))]
async fn get_table(State(app): App, Path(id): Path<String>) -> Reply<Json<TableDetail>> {
    blocking(move || app.engine.table(&app.queue.table(&id)?.path)).await
}
