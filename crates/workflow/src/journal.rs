//! What the attempts of one run have done so far.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anabranch_core::exports::Export;
use anabranch_core::{AtPath, Monitor, Result};
use anabranch_storage::{sync, to_json};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::row::Row;

const LOCK_RETRY: Duration = Duration::from_millis(100);

/// The last that is known of a task, or of one row of its loop.
// A stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Entry {
    /// An action that cannot promise to land once has begun.
    Started,
    /// The rows of a `set` or a `for_each`.
    Rows(Vec<Row>),
    /// A pipeline's commit has landed, and may not have cleared up after itself.
    Landed,
    Done,
    /// A task with `may_fail` has failed for this reason, and later tasks may have acted on that.
    Failed(String),
    /// Under the key of [`exports_key`]: what a pipeline or a workflow hands to later tasks, as templates.
    Exports(Vec<Export>),
    /// A task of a flow was skipped, and the flow has gone on from there.
    Skipped,
    /// What the run was given: its start and its end in microseconds, and a hash of each parameter.
    Run {
        interval: [i64; 2],
        params: BTreeMap<String, u64>,
    },
}

/// The key of what the task of this `key` hands on.
// A stored format.
pub(crate) fn exports_key(key: &str) -> String {
    format!("{key}#exports")
}

/// Keeps an entry for each key, durably.
pub trait Journal: Send + Sync {
    fn get(&self, key: &str) -> Result<Option<Entry>>;

    fn put(&self, key: &str, entry: &Entry) -> Result<()>;
}

/// A journal in a file, which has a line of JSON for each change. One process at a time has it open.
pub struct FileJournal {
    path: PathBuf,
    open: Mutex<OpenJournal>,
}

struct OpenJournal {
    file: File,
    /// The end of the last whole line.
    length: u64,
    entries: HashMap<String, Entry>,
}

impl FileJournal {
    /// Opens or creates it. If another process has it, calls `on_wait` and waits for that process.
    pub fn open(path: PathBuf, monitor: &Monitor, on_wait: impl FnOnce()) -> Result<Self> {
        let mut options = File::options();
        let file = options
            .read(true)
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&path);
        let file = file.at_path(&path)?;
        let mut on_wait = Some(on_wait);
        monitor.wait_for(LOCK_RETRY, || match file.try_lock() {
            Err(std::fs::TryLockError::WouldBlock) => {
                on_wait.take().into_iter().for_each(|tell| tell());
                Ok(None)
            }
            locked => locked.map(Some).at_path(&path),
        })?;
        sync(path.parent().unwrap_or(Path::new(".")))?;

        let mut entries = HashMap::new();
        let mut length = 0;
        let mut reader = BufReader::new(&file);
        let mut line = Vec::new();
        // A process that was killed may have left the start of a line.
        while reader.read_until(b'\n', &mut line).at_path(&path)? > 0 && line.ends_with(b"\n") {
            let (key, entry) = serde_json::from_slice(&line).at_path(&path)?;
            entries.insert(key, entry);
            length += line.len() as u64;
            line.clear();
        }
        file.set_len(length).at_path(&path)?;
        let open = Mutex::new(OpenJournal {
            file,
            length,
            entries,
        });
        Ok(Self { path, open })
    }
}

impl Journal for FileJournal {
    fn get(&self, key: &str) -> Result<Option<Entry>> {
        Ok(self.open.lock().entries.get(key).cloned())
    }

    fn put(&self, key: &str, entry: &Entry) -> Result<()> {
        let line = to_json(&(key, entry))? + "\n";
        let open = &mut *self.open.lock();
        let written = open
            .file
            .write_all(line.as_bytes())
            .and_then(|()| open.file.sync_data());
        if let Err(error) = written {
            return open
                .file
                .set_len(open.length)
                .and(Err(error))
                .at_path(&self.path);
        }
        open.length += line.len() as u64;
        open.entries.insert(key.to_owned(), entry.clone());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_line_is_dropped_and_later_lines_stay_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let open = || FileJournal::open(path.clone(), &Monitor::default(), || ()).unwrap();
        std::fs::write(&path, "[\"a\",\"started\"]\n[\"a\",\"done\"]\n[\"b\",\"do").unwrap();
        open().put("c", &Entry::Failed("why".to_owned())).unwrap();

        let found = ["a", "b", "c"].map(|key| open().get(key).unwrap());
        assert_eq!(
            found,
            [
                Some(Entry::Done),
                None,
                Some(Entry::Failed("why".to_owned()))
            ]
        );
    }
}
