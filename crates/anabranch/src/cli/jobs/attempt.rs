//! The process in which a worker has one attempt made.

use std::path::Path;
use std::sync::Arc;

use anabranch_core::Monitor;
use anabranch_driver::{Job, Report, Status};
use anabranch_jobs::{
    AttemptOrder, Channel, Ending, JobKind, Outcome, Purpose, TickId, WrittenTable, patiently,
};
use anabranch_pipeline::RunIdentity;
use anabranch_table::Location;
use serde_json::json;

use super::{engine, opener, refusal};
use crate::cli::args::MachineArgs;
use crate::cli::listing::Listing;
use crate::cli::{console, process, summary, table};
use crate::{Error, Registry};

pub(crate) fn attempt(registry: Registry) -> Result<(), Error> {
    let (channel, order) = Channel::open().map_err(refusal)?;
    let channel = Arc::new(channel);
    let result = watched(&channel, &order)
        .and_then(|monitor| carry_out(&channel, &order, registry, monitor));
    let report = result.as_ref().map_or_else(Error::report, Option::as_ref);
    let outcome = match &result {
        Ok(_) => Outcome::Succeeded,
        Err(error) if error.is_invalid() => Outcome::Invalid,
        Err(_) if report.is_some_and(|report| report.status == Status::Cancelled) => {
            Outcome::Cancelled
        }
        Err(_) => Outcome::Failed,
    };
    let tables = result
        .as_ref()
        .map(|_| tables(&order, report))
        .unwrap_or_default();
    let error = result.as_ref().err().map(Error::causes);
    let outline = result.as_ref().err().and_then(Error::outline);
    channel.end(Ending {
        outcome,
        error,
        outline,
        report: report.map(|report| json!(report)),
        tables,
    });
    result.map(drop)
}

/// A monitor that stops with the worker, and asks the queue before it commits.
fn watched(channel: &Arc<Channel>, order: &AttemptOrder) -> Result<Arc<Monitor>, Error> {
    let queue = patiently(opener(&order.state)?).map_err(refusal)?;
    let fence = order.fence(queue.clone());
    let monitor = process::prepare_with(Monitor::with_fence(move || Ok(fence()?)))?;
    let stopped = monitor.clone();
    channel
        .watch(order, queue, move || stopped.cancel())
        .map_err(refusal)
        .map(|()| monitor)
}

fn carry_out(
    channel: &Arc<Channel>,
    order: &AttemptOrder,
    registry: Registry,
    monitor: Arc<Monitor>,
) -> Result<Option<Report>, Error> {
    let job = order.job();
    let machine = || {
        let cluster = job.cluster.clone();
        let memory = Some(bytesize::ByteSize(job.memory));
        MachineArgs {
            cluster,
            memory,
            ..MachineArgs::default()
        }
        .resolve()
    };
    if job.kind == JobKind::Compaction {
        let compaction = engine::compaction(job)?;
        let (settings, cluster) = machine()?;
        return table::compact(
            &Listing { json: false },
            &compaction,
            false,
            &settings,
            cluster,
            &monitor,
        )
        .map(|()| None);
    }
    let mut pipeline = engine::pipeline(job, registry)?.run_id(order.run_id());
    pipeline.interval = order.interval().map(|time| Some(time.utc()));
    if order.purpose == Purpose::Tidy {
        return pipeline.with_job(monitor, Job::tidy).map(|()| None);
    }
    let origin = pipeline.origin.clone();
    channel.text(origin.text().to_owned());
    (pipeline.blueprint.settings, pipeline.cluster) = machine()?;
    let shown = channel.clone();
    let run = |job: Job| {
        let job = job.watched_by(move |progress| shown.graph(json!(progress)));
        if order.may_span_ticks() {
            job.run_remainder(ticks_to_land)
        } else {
            job.run()
        }
    };
    let result = pipeline.with_job(monitor, run);
    console::warnings(
        &origin,
        result
            .as_ref()
            .map_or_else(Error::report, Some)
            .map_or(&[], |report| &report.warnings),
    );
    result
        .inspect(|report| console::note(&summary::summary(report)))
        .map(Some)
}

/// The runs that stand for the ticks of `run` which are not among the `landed`.
fn ticks_to_land(run: &RunIdentity, landed: &[String]) -> Vec<RunIdentity> {
    let parts = TickId::parse(&run.id)
        .into_iter()
        .flat_map(|id| id.remainder(landed));
    let identity = |part: TickId| {
        let [start, end] = part.interval().map(|time| time.utc());
        RunIdentity {
            id: part.to_string(),
            start,
            end,
        }
    };
    parts.map(identity).collect()
}

/// The tables among the targets. The report shows no value of the environment, so a path that holds
/// one is not found.
fn tables(order: &AttemptOrder, report: Option<&Report>) -> Vec<WrittenTable> {
    let source = order.job().pipeline.as_str();
    let folder = Path::new(source).parent().unwrap_or(Path::new(""));
    let paths = report.map_or(vec![source], |report| {
        report
            .targets
            .iter()
            .map(|target| target.path.as_str())
            .collect()
    });
    let tables = paths.into_iter().filter_map(|path| {
        let location = Location::new(path, folder).ok()?;
        Some(WrittenTable {
            has_policy: anabranch_table::stored_layout(&location).ok()?.is_some(),
            path: location.path(),
        })
    });
    tables.collect()
}
