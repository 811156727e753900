//! Looks at a table from outside a pipeline: its segments, its layout and its history. Also
//! `table vacuum`.

use std::collections::HashSet;
use std::path::Path;

use anabranch_commit::{TABLE_LOG, exclusively};
use anabranch_pipeline::{Diagnostic, Period};
use chrono::{DateTime, TimeDelta, Utc};
use deltalake_core::kernel::Action;
use deltalake_core::operations::vacuum::VacuumMode;
use deltalake_core::table::config::TablePropertiesExt;
use itertools::Itertools;
use serde::Serialize;

use crate::compact::survey::extents;
use crate::log::{Location, Table};
use crate::stats::Stats;

/// One segment.
#[derive(Serialize)]
pub struct SegmentView {
    /// From the table's folder.
    pub path: String,
    /// The segment's chunk, or the first and the last of those that it spans.
    pub chunk: String,
    /// `dynamic`, `hash` or `range`, or `none` if another program wrote it.
    pub scheme: String,
    /// The segment's rows.
    pub rows: u64,
    /// The segment's size.
    pub bytes: u64,
    /// Whether a compaction wrote it.
    pub compacted: bool,
    /// The columns of its key.
    pub by: Vec<String>,
    /// The segment's shard, from 0.
    pub shard: Option<u32>,
    /// The shards that its chunk was written in.
    pub shards: Option<u32>,
    /// The segment's least key, as text that may be cut short.
    pub first_key: Option<Vec<Option<String>>>,
    /// The segment's greatest key.
    pub last_key: Option<Vec<Option<String>>>,
}

/// One commit.
#[derive(Default, Serialize)]
pub struct CommitView {
    /// The version that it made.
    pub version: u64,
    /// When it was made.
    pub time: Option<DateTime<Utc>>,
    /// A write's mode, `compact` or `rollup`, or what another program called it.
    pub operation: Option<String>,
    /// The segments that it added.
    pub segments_added: u64,
    /// The segments that it removed.
    pub segments_removed: u64,
    /// The size of the added segments.
    pub bytes_added: u64,
    /// The size of the removed ones.
    pub bytes_removed: u64,
    /// The rows of the added segments.
    pub rows_written: u64,
    /// The pipeline that made it.
    pub pipeline: Option<String>,
    /// The run that made it.
    pub run_id: Option<String>,
    /// The program that made it.
    pub engine: Option<String>,
}

/// A file that no recent version needs.
#[derive(Serialize)]
pub struct Vacuumed {
    /// From the table's folder.
    pub path: String,
    /// The file's size.
    pub bytes: u64,
}

/// The segments of the latest version, by chunk.
pub fn segments(location: &Location) -> Result<Vec<SegmentView>, Diagnostic> {
    let table = location.table()?;
    let views = extents(&table)?
        .into_iter()
        .zip(&table.segments)
        .map(|(extent, segment)| {
            let tag = segment.tag.as_ref();
            let (shard, shards) = tag.and_then(|tag| tag.shard).unzip();
            let (first_key, last_key) = tag
                .and_then(|tag| tag.keys.clone())
                .map(<(_, _)>::from)
                .unzip();
            SegmentView {
                path: segment.add.path.clone(),
                chunk: extent.label(&table),
                scheme: tag.map_or_else(|| "none".to_owned(), |tag| tag.scheme.to_string()),
                rows: segment.rows,
                bytes: segment.bytes(),
                compacted: segment.compacted().is_some(),
                by: tag
                    .iter()
                    .flat_map(|tag| &tag.by)
                    .map(|name| table.mapping.logical_name(name).unwrap_or(name).to_owned())
                    .collect(),
                shard,
                shards,
                first_key,
                last_key,
            }
        });
    Ok(views.sorted_by(|a, b| a.chunk.cmp(&b.chunk)).collect())
}

/// The layout of the compaction policy that is stored with the table, in words.
pub fn stored_layout(location: &Location) -> Result<Option<String>, Diagnostic> {
    Ok(location
        .table()?
        .settings
        .compaction
        .map(|policy| policy.layout.to_string()))
}

/// The last `limit` commits that the log still has, the newest first.
pub fn history(location: &Location, limit: usize) -> Result<Vec<CommitView>, Diagnostic> {
    let table = location.table()?;
    let mut commits = Vec::new();
    for version in (0..=table.version).rev().take(limit) {
        let Some(actions) = table.actions(version)? else {
            break;
        };
        let mut commit = CommitView {
            version,
            ..CommitView::default()
        };
        for action in actions {
            match action {
                Action::Add(add) => {
                    commit.segments_added += 1;
                    commit.bytes_added += add.size.unsigned_abs();
                    commit.rows_written += Stats::of(&add).rows();
                }
                Action::Remove(remove) => {
                    commit.segments_removed += 1;
                    commit.bytes_removed += remove.size.unwrap_or_default().unsigned_abs();
                }
                Action::CommitInfo(info) => {
                    let ours =
                        |key| Some(info.info.get("anabranch")?.get(key)?.as_str()?.to_owned());
                    (commit.pipeline, commit.run_id) = (ours("pipeline"), ours("run_id"));
                    commit.operation = ours("operation").or(info.operation);
                    (commit.time, commit.engine) = (
                        info.timestamp.and_then(DateTime::from_timestamp_millis),
                        info.engine_info,
                    );
                }
                _ => {}
            }
        }
        commits.push(commit);
    }
    Ok(commits)
}

/// How a vacuum goes about it.
pub struct Vacuum {
    /// How far back versions stay readable. Default: the table's retention.
    pub retain: Option<Period>,
    /// Whether `retain` may be shorter than that.
    pub is_forced: bool,
    /// Whether to delete nothing.
    pub is_dry_run: bool,
}

impl Vacuum {
    /// Refuses a missing table, or a retention that could take files from under a running query.
    pub fn check(&self, location: &Location) -> Result<(), Diagnostic> {
        let table = location.table()?;
        table.check_writable(false)?;
        let safe = table
            .delta
            .snapshot()
            .map_err(|error| location.error(error))?
            .table_config()
            .deleted_file_retention_duration();
        let safe = Period {
            seconds: safe.as_secs().try_into().unwrap_or(u32::MAX),
        };
        match self.retain {
            Some(retain) if retain < safe && !self.is_forced && !self.is_dry_run => {
                let short = Diagnostic::new(format!(
                    "{retain} is less than the table's retention of {safe}"
                ));
                Err(short.help(
                    "add --force if no query or other program is still using an older version",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Deletes the Parquet files that no retained version needs, and returns them.
    pub fn run(&self, location: &Location) -> Result<Vec<Vacuumed>, Diagnostic> {
        let sweep = || {
            let table = location.table()?;
            let mut vacuum = table
                .delta
                .clone()
                .vacuum()
                .with_mode(VacuumMode::Full)
                .with_dry_run(true);
            let mut needed = HashSet::new();
            if let Some(retain) = self
                .retain
                .map(|retain| TimeDelta::seconds(retain.seconds.into()))
            {
                vacuum = vacuum
                    .with_retention_period(retain)
                    .with_enforce_retention_duration(false);
                needed = removed_since(&table, (Utc::now() - retain).timestamp_millis())?;
            }
            // A segment that gets a deletion vector is removed, and added again under the same
            // path.
            needed.extend(
                table
                    .segments
                    .iter()
                    .map(|segment| segment.add.path.clone()),
            );
            let mut vacuumed = Vec::new();
            for path in location
                .wait(vacuum)?
                .1
                .files_deleted
                .into_iter()
                .sorted()
                .dedup()
            {
                let file = location.root.join(&path);
                let Some(bytes) =
                    size_if_segment(&file, &location.root).filter(|_| !needed.contains(&path))
                else {
                    continue;
                };
                if !self.is_dry_run {
                    anabranch_storage::remove(&file)?;
                }
                vacuumed.push(Vacuumed { path, bytes });
            }
            Ok(vacuumed)
        };
        // A commit moves its segments in before the log lists them.
        let registry = crate::register(anabranch_verbs::built_in());
        Ok(if self.is_dry_run {
            sweep()
        } else {
            exclusively(&location.log(), &registry.publishers, sweep)
        }?)
    }
}

/// The segments that commits have removed after `time`. A checkpoint forgets those beyond the
/// table's own retention.
fn removed_since(table: &Table, time: i64) -> Result<HashSet<String>, Diagnostic> {
    let mut paths = HashSet::new();
    for version in (0..=table.version).rev() {
        let Some(actions) = table.actions(version)? else {
            break;
        };
        for action in actions {
            match action {
                Action::Remove(remove) if remove.deletion_timestamp.is_some_and(|at| at > time) => {
                    paths.insert(remove.path);
                }
                Action::CommitInfo(info) if info.timestamp.is_some_and(|at| at <= time) => {
                    return Ok(paths);
                }
                _ => {}
            }
        }
    }
    Ok(paths)
}

/// `None` for a file that is gone, is no Parquet file, lies behind a link, or belongs to a table
/// inside this one.
fn size_if_segment(file: &Path, root: &Path) -> Option<u64> {
    let mut folders = file
        .ancestors()
        .skip(1)
        .take_while(|folder| *folder != root);
    let is_ours = file.extension()? == "parquet"
        && anabranch_storage::real_path(file).ok()? == file
        && !folders
            .any(|folder| anabranch_storage::is_folder(&folder.join(TABLE_LOG)).unwrap_or(true));
    anabranch_storage::stamp(file)
        .ok()?
        .filter(|_| is_ours)
        .map(|found| found.bytes)
}
