//! What a lock on a file is to a disk, for a bucket: an object that its holder keeps rewriting.
//!
//! Each write is on condition that the last was the holder's own, so a holder that was given up on finds out.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};
use object_store::{ObjectMeta, PutMode, UpdateVersion};
use parking_lot::Mutex;

use super::Object;
use crate::error::{Error, Result};
use crate::threads;

const BEAT: Duration = Duration::from_secs(2);
/// Whoever watches a beacon for this long, and sees no beat, takes it over.
const SILENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);
/// One that is this old need not be watched. It allows for clocks that differ.
const ABANDONED: TimeDelta = TimeDelta::hours(1);

pub(crate) struct Beacon {
    held: Arc<Held>,
    /// The beats end with it.
    _beating: mpsc::Sender<()>,
}

struct Held {
    object: Object,
    /// `None` once it has been lost, or let go.
    version: Mutex<Option<UpdateVersion>>,
}

impl Beacon {
    /// Takes it, unless its holder may be alive.
    pub fn take(path: &Path) -> Result<Option<Self>> {
        Self::take_if(&Object::new(path)?, |_| false)
    }

    /// Takes it once its holder has let go, or has fallen silent.
    pub fn wait_for(path: &Path) -> Result<Self> {
        let (object, mut seen, mut since) = (Object::new(path)?, None, Instant::now());
        loop {
            let is_silent = |found: &ObjectMeta| {
                if seen != found.e_tag {
                    (seen, since) = (found.e_tag.clone(), Instant::now());
                }
                since.elapsed() > SILENCE
            };
            if let Some(beacon) = Self::take_if(&object, is_silent)? {
                return Ok(beacon);
            }
            std::thread::sleep(POLL);
        }
    }

    fn take_if(object: &Object, is_silent: impl FnOnce(&ObjectMeta) -> bool) -> Result<Option<Self>> {
        let mode = match object.head()? {
            None => PutMode::Create,
            Some(found) if Utc::now() - found.last_modified <= ABANDONED && !is_silent(&found) => return Ok(None),
            Some(found) => PutMode::Update(UpdateVersion { e_tag: found.e_tag, version: found.version }),
        };
        let Some(version) = signal(object, mode)? else { return Ok(None) };
        let held = Arc::new(Held { object: object.clone(), version: Mutex::new(Some(version)) });
        let ((beating, stopped), beaten) = (mpsc::channel(), held.clone());
        let beat = move || {
            while stopped.recv_timeout(BEAT) == Err(mpsc::RecvTimeoutError::Timeout) {
                // The next may get through.
                beaten.beat().ok();
            }
        };
        std::thread::Builder::new().spawn(beat).map_err(threads::refused)?;
        Ok(Some(Self { held, _beating: beating }))
    }

    /// Fails if another has taken it over.
    pub fn check(&self) -> Result<()> {
        let lost = || Error::Stale("another run has taken this one for dead".to_owned());
        self.held.beat()?.then_some(()).ok_or_else(lost)
    }
}

/// Writes a content that has not been there before, and so has an ETag of its own.
fn signal(object: &Object, mode: PutMode) -> Result<Option<UpdateVersion>> {
    Ok(object.put(&uuid::Uuid::new_v4().to_string(), mode)?.map(UpdateVersion::from))
}

impl Held {
    fn beat(&self) -> Result<bool> {
        let mut version = self.version.lock();
        if let Some(last) = version.clone() {
            *version = signal(&self.object, PutMode::Update(last))?;
        }
        Ok(version.is_some())
    }
}

impl Drop for Beacon {
    fn drop(&mut self) {
        let (object, last) = (&self.held.object, self.held.version.lock().take());
        let is_ours = |found: ObjectMeta| last.is_some_and(|last| last.e_tag == found.e_tag);
        // If it stays, it falls silent.
        if object.head().ok().flatten().is_some_and(is_ours) {
            object.delete().ok();
        }
    }
}
