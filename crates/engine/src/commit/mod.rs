//! Publishes all of a run's targets, or none.
//!
//! Each target's next content is written to a hidden staging folder beside it. When every sink has succeeded:
//!
//! 1. The content is completed and synced.
//! 2. A journal goes into each staging folder, the first target's last. That last write decides the commit.
//! 3. Each target is replaced by a rename, or changed by its connector (`sink`), in the file's order.
//! 4. The staging folders are removed, the first target's last.
//!
//! A run begins with the `recovery` of what dead runs have left.

mod disk;
mod folder;
mod journal;
mod lock;
mod recovery;
mod sink;
mod target;

use std::fs::{self, File};
use std::io::{ErrorKind, Write as _};
use std::path::{Path, PathBuf};

use anabranch_pipeline::Diagnostic;
use twox_hash::XxHash3_64;

pub use disk::{read_versioned, sync};
pub use recovery::exclusively;
pub(crate) use recovery::{Recovered, recover};
pub use sink::{Publisher, Sink, Write};
pub use target::{Destination, Target, real_path};
pub(crate) use target::{Mode, conflicts};

use crate::error::{AtPath, Error, Result};
use crate::lease::Lease;
use crate::plan::Plan;
use crate::runtime::Scratch;
use crate::{Monitor, Registry};
use folder::Manifest;
use journal::{DATA, Entry, Journal};
use lock::Lock;

const REMOVAL_TRIES: usize = 10;

/// The staging folders of one attempt. Dropping it before the commit is decided leaves no trace.
pub(crate) struct Transaction<'a> {
    plan: &'a Plan,
    run_id: &'a str,
    /// For each target.
    stages: Vec<Stage>,
    /// The folders that were made to hold the targets.
    created: Vec<PathBuf>,
}

enum Stage {
    Beside(Lease),
    /// A file in the scratch folder, to be copied to a stream.
    Spooled(PathBuf),
    /// An earlier attempt has appended this run's rows.
    Landed,
}

/// How the staging folders of `target` are named. A hash keeps that short.
fn prefix(target: &Path) -> String {
    format!(".anabranch-{:016x}-", XxHash3_64::oneshot(target.file_name().unwrap_or_default().as_encoded_bytes()))
}

fn lock(plan: &Plan) -> Result<Vec<Lock>> {
    Lock::all(plan.targets.iter().filter_map(|target| target.destination.path()).map(disk::parent))
}

impl<'a> Transaction<'a> {
    pub fn begin(plan: &'a Plan, run_id: &'a str, scratch: &Scratch) -> Result<Self> {
        let mut transaction = Self { plan, run_id, stages: Vec::new(), created: Vec::new() };
        for target in &plan.targets {
            let stage = transaction.stage(target, scratch).map_err(|error| error.in_step(&target.step))?;
            transaction.stages.push(stage);
        }
        Ok(transaction)
    }

    fn write(&self, target: &Target) -> Write {
        Write { run_id: self.run_id.to_owned(), pipeline: self.plan.name.clone(), step: target.step.value.clone() }
    }

    fn has_landed(&self, target: &Target) -> Result<bool> {
        match &target.destination {
            Destination::Folder(path, Mode::Append) => Ok(Manifest::of(path)?.has_appended(&self.write(target))),
            Destination::Managed(_, sink) => sink.has_landed(&self.write(target)),
            _ => Ok(false),
        }
    }

    fn stage(&mut self, target: &Target, scratch: &Scratch) -> Result<Stage> {
        let Some(path) = target.destination.path() else {
            // A worker of an earlier attempt may still be writing to that one's file.
            return Ok(Stage::Spooled(scratch.path()?.join(format!("output-{}", uuid::Uuid::new_v4().simple()))));
        };
        if self.has_landed(target)? {
            return Ok(Stage::Landed);
        }
        let parent = disk::parent(path);
        let missing: Vec<PathBuf> =
            parent.ancestors().take_while(|folder| !folder.exists()).map(Path::to_owned).collect();
        self.created.extend(missing.into_iter().rev());
        fs::create_dir_all(parent).at_path(parent)?;
        let lease = Lease::create(parent, &prefix(path))?;
        let prepared = match target.destination {
            Destination::Folder(_, mode) => Manifest::of(path)
                .and_then(|manifest| folder::check(path, &manifest, mode))
                .and_then(|()| prepare_folder(lease.path(), path)),
            Destination::Managed(..) => fs::create_dir(lease.path().join(DATA)).at_path(&target.name),
            _ => Ok(()),
        };
        prepared.inspect_err(|_| drop(lease.remove()))?;
        Ok(Stage::Beside(lease))
    }

    /// Where each target's content is to be written, unless it has landed already.
    pub fn staged(&self) -> Vec<Option<PathBuf>> {
        let path = |stage: &Stage| match stage {
            Stage::Beside(lease) => Some(lease.path().join(DATA)),
            Stage::Spooled(path) => Some(path.clone()),
            Stage::Landed => None,
        };
        self.stages.iter().map(path).collect()
    }

    pub fn commit(self, monitor: &Monitor, registry: &Registry) -> Result<()> {
        // A stream cannot be taken back, but if it fails now, every other target is still the old one.
        for (target, stage) in self.plan.targets.iter().zip(&self.stages) {
            if let (Stage::Spooled(spooled), Destination::Stream(stream)) = (stage, &target.destination) {
                monitor.proceed()?;
                pour(spooled, stream.as_deref()).at_path(&target.name).map_err(|error| error.in_step(&target.step))?;
            }
        }
        let has_poured = self.stages.iter().any(|stage| matches!(stage, Stage::Spooled(_)));
        self.publish(monitor, registry).map_err(|error| match error {
            // Another start would repeat the stream.
            Error::Stale(cause) if has_poured => Error::user(cause),
            other => other,
        })
    }

    fn publish(mut self, monitor: &Monitor, registry: &Registry) -> Result<()> {
        let _locks = lock(self.plan)?;
        recovery::recover_locked(self.plan, self.run_id, registry)?;
        let mut entries = Vec::new();
        for (target, stage) in self.plan.targets.iter().zip(&self.stages) {
            if let (Stage::Beside(lease), Some(path), false) =
                (stage, target.destination.path(), self.has_landed(target)?)
            {
                monitor.proceed()?;
                entries.push(self.complete(target, lease.path(), path).map_err(|error| error.in_step(&target.step))?);
            }
        }
        self.created.iter().try_for_each(|folder| disk::sync(disk::parent(folder)))?;
        let journal = Journal::new(self.run_id, &self.plan.name, entries);
        for entry in journal.entries.iter().rev() {
            monitor.proceed()?;
            journal.write(&entry.staging)?;
        }

        // From here on, a failure must leave the staging folders for the run that finishes the commit.
        let stages = std::mem::take(&mut self.stages);
        self.created.clear();
        let unfinished = |error: Error| {
            Error::from(
                error.into_diagnostic().help("the commit is decided, and the next run on these targets finishes it"),
            )
        };
        let stale = journal.publish(registry, || monitor.check_fence()).map_err(unfinished)?;
        for stage in stages.iter().rev() {
            if let Stage::Beside(lease) = stage {
                monitor.check_fence().and_then(|()| lease.remove()).map_err(unfinished)?;
            }
        }
        match stale {
            None => Ok(()),
            Some(cause) if journal.entries.len() == 1 => Err(Error::Stale(cause)),
            // Another start would read what this one has published.
            Some(cause) => Err(Diagnostic::new(format!("one target was left as it is, because {cause}"))
                .help(format!("the others have landed; to complete the run, repeat it with --run-id {}", self.run_id))
                .into()),
        }
    }

    /// Makes the staged content the whole of what the target is to be, and durable.
    fn complete(&self, target: &Target, staging: &Path, path: &Path) -> Result<Entry> {
        let data = staging.join(DATA);
        disk::sync(disk::parent(path))?;
        match &target.destination {
            Destination::Managed(_, sink) => {
                sink.prepare(&data, &self.write(target))?;
                return Ok(Entry::calling(sink.publisher(), staging, path));
            }
            Destination::Folder(_, mode) => folder::assemble(path, &data, *mode, self.write(target))?,
            _ => disk::sync(&data)?,
        }
        if let Ok(old) = fs::metadata(path) {
            if old.is_dir() != data.is_dir() {
                return Err(Error::user(format!(
                    "`{}` has changed between a file and a folder during the run",
                    target.name
                )));
            }
            fs::set_permissions(&data, old.permissions()).at_path(path)?;
        }
        Entry::renaming(staging, path)
    }
}

/// Makes the folder for the new content, and finds out now whether the file system will be able to publish it.
fn prepare_folder(staging: &Path, target: &Path) -> Result<()> {
    let (data, probe) = (staging.join(DATA), staging.join("probe"));
    fs::create_dir(&data).and_then(|()| fs::create_dir(&probe)).at_path(target)?;
    disk::exchange(&data, &probe).or_else(|error| match target.exists() {
        true => Err(Error::user(format!(
            "{} cannot be replaced in one step on this file system: {error}",
            target.display()
        ))),
        false => Ok(()),
    })
}

fn pour(spooled: &Path, stream: Option<&Path>) -> std::io::Result<()> {
    let mut rows = File::open(spooled)?;
    let copied = match stream {
        Some(path) => std::io::copy(&mut rows, &mut File::options().append(true).open(path)?).map(drop),
        None => std::io::copy(&mut rows, &mut std::io::stdout().lock()).and_then(|_| std::io::stdout().flush()),
    };
    // A reader such as `head` has all that it wants.
    copied.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        // What cannot be removed now, a later run removes. The first folder goes first, which undecides the commit.
        for stage in &self.stages {
            if let Stage::Beside(lease) = stage {
                // A cluster's tasks may still be adding files.
                (0..REMOVAL_TRIES).find(|_| lease.remove().is_ok());
            }
        }
        self.created.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
    }
}
