//! A table's log, which deltalake-core replays: one version of it is a [`Table`], and a [`Change`]
//! makes the next.

mod change;
mod cursors;
mod deletions;
mod features;
pub(crate) mod prune;
mod publish;

use std::collections::HashMap;
use std::fmt::Display;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anabranch_commit::TABLE_LOG;
use anabranch_core::columns::{cast, column};
use anabranch_core::threads::wait;
use anabranch_core::types::TEXT;
use anabranch_core::{AtPath, Error, Result};
use anabranch_engine::plan::StepPlanner;
use anabranch_formats::parquet::parquet_footer;
use anabranch_pipeline::Diagnostic;
use anabranch_storage::Blob;
use arrow::array::AsArray;
use arrow::datatypes::SchemaRef;
use deltalake_core::kernel::{Action, EagerSnapshot, Metadata, Protocol, StructType};
use deltalake_core::logstore::get_actions;
use deltalake_core::{DeltaResult, DeltaTable, DeltaTableBuilder, DeltaTableError};
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::file::metadata::PageIndexPolicy;
use percent_encoding::percent_decode_str;

use crate::mapping::Mapping;
use crate::policy::{self, Settings};
use crate::schema::engine_schema;
use crate::segment::Segment;

pub(crate) use change::{Change, Operation, Receipt, Span};
pub(crate) use features::protocol_for;
pub(crate) use publish::{PUBLISHER, destination, publish};

/// Where a table is, or is to be.
#[derive(Clone, Debug)]
pub struct Location {
    /// As the user wrote it.
    pub(crate) name: String,
    pub(crate) root: PathBuf,
}

/// One version of a table.
pub(crate) struct Table {
    pub location: Location,
    pub delta: DeltaTable,
    pub version: u64,
    pub metadata: Metadata,
    pub protocol: Protocol,
    pub stored_schema: Arc<StructType>,
    pub schema: SchemaRef,
    pub mapping: Mapping,
    pub settings: Settings,
    /// In the order of their paths, which for ours is by chunk and then as they were written.
    pub segments: Vec<Segment>,
    /// The transactions that have been looked up, since each look replays the log.
    transactions: Mutex<HashMap<String, Option<i64>>>,
}

/// The tables that a plan has opened. All of its steps see one version of each.
#[derive(Default)]
pub(crate) struct Opened(Mutex<HashMap<PathBuf, Option<Arc<Table>>>>);

impl Opened {
    /// The latest version, if there is a table, and whether an earlier step has opened it.
    pub fn latest(
        step: &mut StepPlanner<'_, '_>,
        location: &Location,
    ) -> Result<(Option<Arc<Table>>, bool)> {
        let opened = step.memo::<Self>();
        let mut tables = opened.0.lock();
        if let Some(table) = tables.get(&location.root) {
            return Ok((table.clone(), true));
        }
        let mut table = None;
        let version = step.pinned(&format!("the version of {}", location.name), |_| {
            table = location.open(None)?;
            Ok(table.as_ref().map(|table| table.version))
        })?;
        if table.is_none() && version.is_some() {
            table = Some(location.open(version)?.ok_or_else(|| location.missing())?);
        }
        let table = table.map(Arc::new);
        tables.insert(location.root.clone(), table.clone());
        Ok((table, false))
    }
}

impl Location {
    /// A relative `name` starts at `folder`.
    pub fn new(name: &str, folder: &Path) -> Result<Self, Diagnostic> {
        if name.is_empty() {
            return Err(Diagnostic::new("the table's path is empty"));
        }
        let root = anabranch_storage::real_path(&anabranch_storage::locate(name, folder)?)
            .at_path(name)?;
        // A commit's journal holds it as text.
        root.to_str()
            .ok_or_else(|| Diagnostic::new(format!("the path of {name} is not UTF-8")))?;
        Ok(Self {
            name: name.to_owned(),
            root,
        })
    }

    /// Absolute and without links, or an `s3://` URL.
    pub fn path(&self) -> String {
        self.root.to_string_lossy().into_owned()
    }

    /// Whether the folder has a Delta log.
    pub fn has_log(&self) -> Result<bool> {
        anabranch_storage::is_folder(&self.log())
    }

    pub(crate) fn log(&self) -> PathBuf {
        self.root.join(TABLE_LOG)
    }

    /// The file of a version's commit.
    fn entry(&self, version: u64) -> PathBuf {
        self.log().join(format!("{version:020}.json"))
    }

    pub(crate) fn error(&self, cause: impl Display) -> Diagnostic {
        Diagnostic::new(format!("table {}: {cause}", self.name))
    }

    /// Waits for a call of deltalake-core's.
    pub(crate) fn wait<T>(&self, call: impl IntoFuture<Output = DeltaResult<T>>) -> Result<T> {
        Ok(wait(async { call.await })?.map_err(|error| self.error(error))?)
    }

    /// The table, which must exist.
    pub(crate) fn table(&self) -> Result<Table> {
        self.open(None)?.ok_or_else(|| self.missing())
    }

    pub(crate) fn missing(&self) -> Error {
        Error::user(format!("there is no table at {}", self.name))
    }

    /// The table at `version`, or at its latest. `None` if nothing has been committed.
    pub(crate) fn open(&self, version: Option<u64>) -> Result<Option<Table>> {
        if !self.has_log()? {
            return Ok(None);
        }
        // The library decodes a table's URL twice, which turns `a%20b` into `a b`. So the folder is
        // the store's root.
        let url = url::Url::parse("file:///").map_err(|error| self.error(error))?;
        let store = anabranch_storage::store(&self.root)?;
        let loaded = self.wait(async {
            let mut delta = DeltaTableBuilder::from_url(url.clone())?
                .with_storage_backend(store, url)
                .build()?;
            match delta.update_incremental(version).await {
                Err(DeltaTableError::NotATable(_)) => Ok(None),
                loaded => loaded.map(|()| Some(delta)),
            }
        });
        loaded?
            .map(|delta| Table::new(self.clone(), delta))
            .transpose()
    }

    /// Refuses a folder that holds other files, which a vacuum would delete.
    pub(crate) fn check_is_free(&self) -> Result<()> {
        // A first commit makes the log before it moves anything in. In a bucket, an empty log is
        // not to be seen.
        let is_ours = |name: &str| {
            anabranch_storage::is_object(&self.root)
                && (is_segment_name(name) || name == cursors::FOLDER)
        };
        let other = anabranch_storage::names_in(&self.root)?
            .into_iter()
            .find(|name| !name.starts_with('.') && !is_ours(name));
        let is_begun = self.has_log()?;
        match other.filter(|_| !is_begun) {
            Some(name) => Err(Diagnostic::new(format!(
                "{} is no table, and holds `{name}`",
                self.name
            ))
            .help("a new table needs an empty folder")
            .into()),
            None => Ok(()),
        }
    }

    /// The footer of the segment at `path`.
    pub(crate) fn footer(&self, path: &str, pages: PageIndexPolicy) -> Result<ArrowReaderMetadata> {
        parquet_footer(&self.file(path)?, pages).map_err(|error| self.unreadable(path, error))
    }

    pub(crate) fn file(&self, path: &str) -> Result<Blob> {
        Blob::open(&self.root.join(path), path, None).map_err(|error| match error {
            Error::File { source, .. } if source.kind() == std::io::ErrorKind::NotFound => self
                .error(format!("{path} is missing"))
                .help("a vacuum removes the files of old versions")
                .into(),
            Error::File { source, .. } => self.unreadable(path, source),
            other => other,
        })
    }

    pub(crate) fn unreadable(&self, path: &str, cause: impl Display) -> Error {
        self.error(format!("{path} cannot be read: {cause}")).into()
    }
}

impl Table {
    fn new(location: Location, delta: DeltaTable) -> Result<Self> {
        let snapshot = delta
            .snapshot()
            .map_err(|error| location.error(error))?
            .snapshot()
            .clone();
        let metadata = snapshot.metadata().clone();
        let protocol = snapshot.protocol().clone();
        let stored_schema = snapshot.schema();
        features::check_readable(&protocol, &stored_schema)
            .map_err(|error| location.error(error))?;
        let settings = metadata
            .configuration()
            .get(policy::PROPERTY)
            .map(|property| Settings::decode(property));
        let mut segments = segments(&location, &snapshot)?;
        // The hashes and bounds that a tag vouches for are those of the narrower type.
        if features::has_widened_columns(&stored_schema) {
            segments.iter_mut().for_each(|segment| segment.tag = None);
        }
        Ok(Self {
            mapping: Mapping::new(&stored_schema, features::mapping_mode(&protocol, &metadata))?,
            version: snapshot.version(),
            schema: engine_schema(&stored_schema)?,
            settings: settings
                .transpose()
                .map_err(|error| location.error(error))?
                .unwrap_or_default(),
            segments,
            transactions: Mutex::default(),
            location,
            delta,
            metadata,
            protocol,
            stored_schema,
        })
    }

    pub fn partition_columns(&self) -> &[String] {
        self.metadata.partition_columns()
    }

    pub fn rows(&self) -> u64 {
        self.segments.iter().map(|segment| segment.rows).sum()
    }

    /// Refuses a table whose rules we would not keep. `removes_rows` is for a change that is more
    /// than an addition.
    pub fn check_writable(&self, removes_rows: bool) -> Result<(), Diagnostic> {
        features::check_writable(self, removes_rows).map_err(|error| self.location.error(error))
    }

    /// What the commit of `version` did, unless the log no longer has it.
    pub fn actions(&self, version: u64) -> Result<Option<Vec<Action>>> {
        self.location.wait(async {
            let entry = self.delta.log_store().read_commit_entry(version).await?;
            entry.map(|bytes| get_actions(version, &bytes)).transpose()
        })
    }

    /// How the log spells the path of each segment. A removal counts only if it repeats that letter
    /// for letter, and writers differ in what they escape.
    fn spelt_paths(&self) -> Result<HashMap<String, String>> {
        let batches = self
            .delta
            .snapshot()
            .and_then(|state| state.add_actions_batches(false));
        let mut paths = HashMap::new();
        for batch in batches.map_err(|error| self.location.error(error))? {
            for spelt in cast(column(&batch, "path")?, &TEXT)?
                .as_string_view()
                .iter()
                .flatten()
            {
                paths.insert(
                    percent_decode_str(spelt).decode_utf8_lossy().into_owned(),
                    spelt.to_owned(),
                );
            }
        }
        Ok(paths)
    }

    /// Whether nothing has been committed since.
    fn is_latest(&self) -> Result<bool> {
        Ok(anabranch_storage::stamp(&self.location.entry(self.version + 1))?.is_none())
    }

    /// The version that the log records for the transaction `id`.
    fn transaction(&self, id: &str) -> Result<Option<i64>> {
        if let Some(known) = self.transactions.lock().get(id) {
            return Ok(*known);
        }
        let log = self.delta.log_store();
        let version = self
            .location
            .wait(async { self.delta.snapshot()?.transaction_version(&*log, id).await })?;
        self.transactions.lock().insert(id.to_owned(), version);
        Ok(version)
    }
}

/// Whether it is the name of a segment of ours: its chunk, the id of its write and a number.
fn is_segment_name(name: &str) -> bool {
    name.rsplit('-')
        .nth(1)
        .is_some_and(|id| uuid::Uuid::try_parse(id).is_ok_and(|id| id.get_version_num() == 7))
}

fn segments(location: &Location, snapshot: &EagerSnapshot) -> Result<Vec<Segment>> {
    let files = snapshot
        .try_log_data()
        .map_err(|error| location.error(error))?;
    let segments = files.into_iter().map(|file| {
        #[expect(deprecated, reason = "nothing else gives a file's tags")]
        let add = file.add_action();
        if add.path.contains(":/")
            || Path::new(&add.path)
                .components()
                .any(|part| !matches!(part, Component::Normal(_)))
        {
            return Err(location
                .error(format!(
                    "it lists {}, and a path must lead into its own folder",
                    add.path
                ))
                .into());
        }
        let stored_rows = match file.num_records() {
            Some(rows) => rows as u64,
            None => location
                .footer(&add.path, PageIndexPolicy::Skip)?
                .metadata()
                .file_metadata()
                .num_rows()
                .unsigned_abs(),
        };
        let deleted_rows = add
            .deletion_vector
            .as_ref()
            .map_or(0, |vector| vector.cardinality.unsigned_abs());
        Ok(Segment::new(add, stored_rows.saturating_sub(deleted_rows)))
    });
    let mut segments = segments.collect::<Result<Vec<_>>>()?;
    segments.sort_by(|a, b| a.add.path.cmp(&b.add.path));
    Ok(segments)
}
