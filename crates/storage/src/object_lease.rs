//! What a lock on a file is to a disk, for a bucket: an object that its holder keeps rewriting.
//!
//! Each write is on condition that the last was the holder's own, so a holder that was given up on
//! finds out. A silence is measured by the store's clock alone, so the clocks of the machines may
//! differ.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anabranch_core::{Error, Monitor, OrLog, Result, threads};
use chrono::TimeDelta;
use object_store::{ObjectMeta, PutMode, UpdateVersion};
use parking_lot::Mutex;

use crate::s3::Object;

const BEAT: Duration = Duration::from_secs(2);
/// Whoever waits for a lease takes it over after this long with no beat.
const SILENCE: TimeDelta = TimeDelta::seconds(10);
/// Whoever merely comes across one is more patient, since it may stand for hours of work.
const ABANDONED: TimeDelta = TimeDelta::seconds(30);
const POLL: Duration = Duration::from_millis(250);

pub struct ObjectLease {
    held: Arc<Held>,
    /// The beats end with it.
    _beating: mpsc::Sender<()>,
}

struct Held {
    object: Object,
    /// `None` once it has been lost, or let go.
    version: Mutex<Option<UpdateVersion>>,
}

impl ObjectLease {
    /// Takes it, unless its holder may be alive.
    pub fn take(path: &Path) -> Result<Option<Self>> {
        Self::take_after(path, ABANDONED)
    }

    /// Takes it once its holder has let go, or has fallen silent.
    pub fn wait_for(path: &Path, monitor: &Monitor) -> Result<Self> {
        monitor.wait_for(POLL, || Self::take_after(path, SILENCE))
    }

    fn take_after(path: &Path, silence: TimeDelta) -> Result<Option<Self>> {
        let object = Object::new(path)?;
        let mode = match object.head()? {
            None => PutMode::Create,
            Some(found) if age(path, &found)? <= silence => return Ok(None),
            Some(found) => PutMode::Update(version(found)),
        };
        let Some(version) = signal(&object, mode)? else {
            return Ok(None);
        };
        let held = Arc::new(Held {
            object,
            version: Mutex::new(Some(version)),
        });
        let (beating, stopped) = mpsc::channel();
        let beaten = held.clone();
        let beat = move || {
            while stopped.recv_timeout(BEAT) == Err(mpsc::RecvTimeoutError::Timeout) {
                // The next may get through.
                beaten.beat().or_log("renew a lease");
            }
        };
        std::thread::Builder::new()
            .spawn(beat)
            .map_err(threads::thread_refused)?;
        Ok(Some(Self {
            held,
            _beating: beating,
        }))
    }

    /// Fails if another has taken it over.
    pub fn check(&self) -> Result<()> {
        let lost = || Error::conflict("another run has taken this one for dead");
        self.held.beat()?.then_some(()).ok_or_else(lost)
    }
}

/// How much later than the lease at `path` an object is dated that is written now. Zero if another
/// has removed that.
fn age(path: &Path, found: &ObjectMeta) -> Result<TimeDelta> {
    let clock = Object::new(&path.with_added_extension("clock"))?;
    clock.put("now", PutMode::Overwrite)?;
    let now = clock.head()?;
    clock.delete()?;
    Ok(now
        .map(|now| now.last_modified - found.last_modified)
        .unwrap_or_default())
}

/// Writes a content that has not been there before, and so has an ETag of its own.
fn signal(object: &Object, mode: PutMode) -> Result<Option<UpdateVersion>> {
    let content = uuid::Uuid::new_v4().to_string();
    if let Some(written) = object.put(&content, mode)? {
        return Ok(Some(written.into()));
    }
    // If the answer was lost, the request was repeated, and its condition has failed on our own
    // write.
    let found = object.head()?.map(version);
    let is_ours = object.get()?.is_some_and(|text| text == content.as_bytes());
    Ok(found.filter(|_| is_ours))
}

fn version(object: ObjectMeta) -> UpdateVersion {
    UpdateVersion {
        e_tag: object.e_tag,
        version: object.version,
    }
}

impl Held {
    fn beat(&self) -> Result<bool> {
        let mut version = self.version.lock();
        if let Some(last) = version.clone() {
            // MinIO takes any condition to be met by an object that is gone.
            *version = if self.is_at(&last)? {
                signal(&self.object, PutMode::Update(last))?
            } else {
                None
            };
        }
        Ok(version.is_some())
    }

    fn is_at(&self, version: &UpdateVersion) -> Result<bool> {
        Ok(self
            .object
            .head()?
            .is_some_and(|found| found.e_tag == version.e_tag))
    }
}

impl Drop for ObjectLease {
    fn drop(&mut self) {
        let last = self.held.version.lock().take();
        // If it stays, it falls silent.
        if last.is_some_and(|last| self.held.is_at(&last).unwrap_or(false)) {
            self.held.object.delete().or_log("give up a lease");
        }
    }
}
