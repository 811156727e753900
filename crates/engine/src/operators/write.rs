//! Writes one copy's rows into a target's staging folder.

use std::path::{Path, PathBuf};

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::Schema;
use arrow::util::display::array_value_to_string;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::fit::Fitting;
use super::keys::KeyChanges;
use super::{StreamOperator, only};
use crate::columns::{self, Conformer, column, is_hidden};
use crate::error::{AtPath, Result};
use crate::formats::files::hive_folder;
use crate::formats::writer::Writing;
use crate::plan::Demand;
use crate::runtime::{Input, Output, Task};
use crate::storage::{Outgoing, is_object};

pub(crate) struct WriteFiles {
    /// The path as the user wrote it.
    pub shown: String,
    pub writing: Writing,
    pub layout: Layout,
    /// The index among the plan's targets.
    pub first_target: usize,
    /// Whether each copy has a target of its own, which follows the one before.
    pub is_per_partition: bool,
    /// The path of each of its targets; empty for a stream.
    pub paths: Vec<PathBuf>,
    /// For each of its targets, what brings the rows to the columns of the files that stay there.
    pub fittings: Vec<Option<Fitting>>,
}

pub(crate) enum Layout {
    File,
    Folder {
        /// The rows come with equal keys together.
        hive_keys: Vec<String>,
        /// False if the copies are the planner's own. No two of them then write to one folder.
        names_parts: bool,
        /// Whether the parts' names must differ from those of every other run, since no commit can rename them.
        are_names_final: bool,
    },
}

#[async_trait]
impl StreamOperator for WriteFiles {
    fn describe(&self) -> String {
        format!("write {} as {}", self.shown, self.writing.extension())
    }

    fn demand(&self, _: &Demand, _: usize, input: &Schema) -> Demand {
        Demand::everything(input)
    }

    fn holds_rows(&self) -> bool {
        true
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let own = if self.is_per_partition { task.copy } else { 0 };
        let Some(staged) = task.staged(self.first_target + own) else { return Ok(()) };
        let (input, name, path) = (only(inputs)?, Path::new(&self.shown), &self.paths[own]);
        let hive_keys = if let Layout::Folder { hive_keys, .. } = &self.layout { &hive_keys[..] } else { &[] };
        let fitting = self.fittings[own].as_ref();
        let hive_keys = fitting.map_or(hive_keys, |fitting| &fitting.keys);
        let given = fitting.map_or(input.schema(), |fitting| &fitting.schema);
        let schema = columns::retain(given, |name| !is_hidden(name) && !hive_keys.iter().any(|key| key == name));
        let mut changes = KeyChanges::new(given, hive_keys)?;
        let mut conformer = Conformer::new(schema.clone());
        let runs = input.batches().map(|batch| {
            let batch = if let Some(fitting) = fitting { fitting.apply(&batch?)? } else { batch? };
            output.count_written(batch.num_rows());
            let runs = changes.stretches(&batch)?.into_iter();
            let runs = runs.map(|run| Ok((folder_of(&run, hive_keys)?, conformer.conform(&run)?)));
            Result::<_>::Ok(stream::iter(runs.collect_vec()))
        });
        let mut runs = Box::pin(runs.try_flatten().peekable());
        let Layout::Folder { names_parts, are_names_final, .. } = self.layout else {
            let file = Outgoing::create(staged, path, name)?;
            return self.writing.write(task, file, name, &schema, runs.map_ok(|(_, batch)| batch).boxed()).await;
        };

        let unique = if are_names_final { format!("_{}", task.attempt()) } else { String::new() };
        let part =
            format!("part-{}{unique}.{}", if names_parts { &task.partition } else { "0" }, self.writing.extension());
        while let Some((folder, first)) = runs.try_next().await? {
            create_below(staged, &folder).at_path(name.join(&folder))?;
            let file = Outgoing::create(&staged.join(&folder).join(&part), &path.join(&folder).join(&part), name)?;
            let rest = stream::unfold((runs.as_mut(), folder), |(mut runs, folder)| async move {
                let next = runs
                    .as_mut()
                    .next_if(|run: &Result<(PathBuf, _)>| !matches!(run, Ok((other, _)) if *other != folder))
                    .await?;
                Some((next.map(|(_, batch)| batch), (runs, folder)))
            });
            self.writing.write(task, file, name, &schema, stream::iter([Ok(first)]).chain(rest).boxed()).await?;
        }
        Ok(())
    }
}

/// Makes `folder` in `staged`, but never `staged` itself: if that has gone, this attempt has been given up on.
fn create_below(staged: &Path, folder: &Path) -> std::io::Result<()> {
    let mut path = staged.to_owned();
    for level in folder.iter().filter(|_| !is_object(staged)) {
        path.push(level);
        std::fs::create_dir(&path).or_else(|error| if path.is_dir() { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

/// The folder of rows that have equal keys.
fn folder_of(run: &RecordBatch, keys: &[String]) -> Result<PathBuf> {
    let level = |key: &String| {
        // Zero has two spellings, and they sort as one.
        let value = super::keys::comparable(&column(run, key)?.slice(0, 1))?;
        let text = (value.logical_null_count() == 0).then(|| array_value_to_string(&value, 0)).transpose()?;
        Ok(hive_folder(key, text.as_deref()))
    };
    keys.iter().map(level).collect()
}
