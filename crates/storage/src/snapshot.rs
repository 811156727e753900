//! One state of a file on disk. A reader gets the bytes of that state, or an error, and never those
//! of another state.
//!
//! A file that is at rest is checked by its metadata after each read. A log changes its metadata
//! with every line, so the snapshot of a file that has been seen to grow holds a hash of each
//! block, and ends with the last whole line.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use anabranch_core::{AtPath, Error, Result};
use anabranch_pipeline::Diagnostic;
use rustix::buffer::spare_capacity;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::lines::whole_lines;
use crate::path::Stamp;

const BLOCK_BYTES: u64 = 256 << 10;
/// How much of each end of a file must be as it was, for a longer file to count as the same one
/// that has grown.
const END_BYTES: u64 = 1 << 10;
/// Snapshots hold no more files open than this, and no more than this share of what the process may
/// have open.
const MAX_HELD: u64 = 4096;
const HELD_SHARE: u64 = 4;

/// How a file may change with no harm to a reader.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Tolerance {
    None,
    /// The file may gain lines.
    Growth,
    /// The file may gain and lose hard links, as each commit to its folder makes it do.
    Links,
}

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub stamp: Stamp,
    tolerance: Tolerance,
    state: State,
    /// Machines may number one file differently, so a cluster's worker notes this when it first
    /// opens the file.
    #[serde(skip)]
    inode: OnceLock<Inode>,
    /// The hash of the file's first and last bytes, if it may grow.
    #[serde(skip)]
    ends: Option<u64>,
    /// Keeps the bytes within reach when another file takes the name.
    #[serde(skip)]
    held: Option<HeldFile>,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum State {
    AtRest,
    /// With the hash of each block.
    Growing(Vec<u64>),
    /// The file has been written over in place. Nothing shows when its writer is done, so it is not
    /// read again.
    Rewritten,
}

#[derive(Clone, Copy, PartialEq)]
struct Inode {
    /// A file system soon gives a number to another file, which the time of birth tells apart.
    identity: (u64, Option<SystemTime>),
    /// No writer can set this time back, as `cp -p` does with that of the last write.
    changed: (i64, i64),
}

impl From<&Metadata> for Inode {
    fn from(found: &Metadata) -> Self {
        Self {
            identity: (found.ino(), found.created().ok()),
            changed: (found.ctime(), found.ctime_nsec()),
        }
    }
}

struct HeldFile(Arc<File>);

static HELD_FILES: AtomicU64 = AtomicU64::new(0);

impl HeldFile {
    /// `None` if too many are held already.
    fn new(file: File) -> Option<Self> {
        let most = getrlimit(Resource::Nofile)
            .current
            .map_or(MAX_HELD, |limit| MAX_HELD.min(limit / HELD_SHARE));
        let held = Self(Arc::new(file));
        (HELD_FILES.fetch_add(1, Relaxed) < most).then_some(held)
    }
}

impl Drop for HeldFile {
    fn drop(&mut self) {
        HELD_FILES.fetch_sub(1, Relaxed);
    }
}

impl Snapshot {
    /// The state of the regular file at `path`. `earlier` is the last snapshot that this job took
    /// there.
    pub fn take(
        path: &Path,
        tolerance: Tolerance,
        earlier: Option<&Arc<Self>>,
    ) -> io::Result<Arc<Self>> {
        if let Some(earlier) = earlier.filter(|earlier| earlier.is_current(path)) {
            return Ok(earlier.clone());
        }
        // A file that cannot be opened can still be listed.
        let file = File::open(path).ok();
        let found = file
            .as_ref()
            .map_or_else(|| fs::metadata(path), File::metadata)?;
        let inode = Inode::from(&found);
        let mut stamp = Stamp::from(&found);
        let mut tolerance = tolerance;
        let mut state = State::AtRest;
        match earlier.zip(file.as_ref()) {
            // What has taken the name of another file may be a copy that is still under way, and so
            // is no log.
            Some((earlier, _)) if !earlier.is_of(&found) && tolerance == Tolerance::Growth => {
                tolerance = Tolerance::None;
            }
            Some((earlier, file)) if earlier.is_of(&found) && earlier.stamp != stamp => {
                state = State::Rewritten;
                if let Some((bytes, blocks)) = earlier.grown(file, stamp.bytes) {
                    stamp.bytes = bytes;
                    state = State::Growing(blocks);
                }
            }
            _ => {}
        }
        let ends = file
            .as_ref()
            .filter(|_| tolerance == Tolerance::Growth)
            .and_then(|file| ends(file, stamp.bytes));
        let held = file.and_then(HeldFile::new);
        Ok(Arc::new(Self {
            stamp,
            tolerance,
            state,
            inode: inode.into(),
            ends,
            held,
        }))
    }

    /// The length of the whole lines in `file` and the hashes of their blocks, if it has only grown
    /// to `length`.
    fn grown(&self, mut file: &File, length: u64) -> Option<(u64, Vec<u64>)> {
        if length <= self.stamp.bytes || !self.has_ends_in(file) {
            return None;
        }
        let bytes = whole_lines(&mut file, length).ok()?;
        let hash = |index| {
            block(file, index, bytes)
                .ok()
                .map(|block| XxHash3_64::oneshot(&block))
        };
        let blocks = (0..bytes.div_ceil(BLOCK_BYTES))
            .map(hash)
            .collect::<Option<_>>()?;
        self.has_ends_in(file).then_some((bytes, blocks))
    }

    fn has_ends_in(&self, file: &File) -> bool {
        self.ends.is_some() && self.ends == ends(file, self.stamp.bytes)
    }

    fn is_of(&self, found: &Metadata) -> bool {
        let inode = Inode::from(found);
        self.inode.get_or_init(|| inode).identity == inode.identity
    }

    /// Whether a file that has this metadata can be read as this snapshot.
    fn matches(&self, found: &Metadata) -> bool {
        if let State::Growing(_) = self.state {
            return self.is_of(found) && found.len() >= self.stamp.bytes;
        }
        let is_relinked = self.tolerance == Tolerance::Links || found.nlink() == 0;
        self.stamp == Stamp::from(found)
            && self.is_of(found)
            && (is_relinked || self.inode.get() == Some(&Inode::from(found)))
    }

    /// Whether another snapshot of `path` would be of no more use than this one.
    pub fn is_current(&self, path: &Path) -> bool {
        // Opening it makes a network file system ask its server.
        let found = File::open(path).map_or_else(|_| fs::metadata(path), |file| file.metadata());
        self.state == State::Rewritten || found.is_ok_and(|found| self.matches(&found))
    }

    /// Opens the first `length` bytes. Messages call the file `name`.
    pub fn open(self: &Arc<Self>, path: &Path, name: &str, length: u64) -> Result<SnapshotReader> {
        if self.state == State::Rewritten {
            return Err(changed(name));
        }
        let file = match &self.held {
            Some(HeldFile(file)) => file.clone(),
            None => Arc::new(File::open(path).at_path(name)?),
        };
        let reader = SnapshotReader {
            snapshot: self.clone(),
            file,
            name: name.into(),
            length,
            position: 0,
            block: None,
        };
        reader.check().at_path(name)?;
        Ok(reader)
    }
}

/// The pipeline is not at fault, and another run may well succeed.
fn changed(name: &str) -> Error {
    let help = "run again when it is complete; its writer can avoid this by writing another file and renaming that";
    Error::Unreachable(Diagnostic::new(format!("{name} changed while it was read")).help(help))
}

/// The hash of the start and the end of the first `length` bytes.
fn ends(file: &File, length: u64) -> Option<u64> {
    let each = length.min(END_BYTES);
    let mut bytes = vec![0; 2 * each as usize];
    let (first, last) = bytes.split_at_mut(each as usize);
    file.read_exact_at(first, 0)
        .and_then(|()| file.read_exact_at(last, length - each))
        .ok()?;
    Some(XxHash3_64::oneshot(&bytes))
}

/// One block of the first `length` bytes.
fn block(file: &File, index: u64, length: u64) -> io::Result<Vec<u8>> {
    let start = index * BLOCK_BYTES;
    let mut bytes = vec![0; BLOCK_BYTES.min(length - start) as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(bytes)
}

pub struct SnapshotReader {
    snapshot: Arc<Snapshot>,
    file: Arc<File>,
    name: Arc<str>,
    length: u64,
    pub position: u64,
    /// Of a growing file, the block that was read last, with its index.
    block: Option<(u64, Vec<u8>)>,
}

impl SnapshotReader {
    pub fn len(&self) -> u64 {
        self.length
    }

    /// Another reader of the same file.
    pub fn starting_at(&self, position: u64) -> Self {
        let Self {
            snapshot,
            file,
            name,
            length,
            ..
        } = self;
        Self {
            snapshot: snapshot.clone(),
            file: file.clone(),
            name: name.clone(),
            length: *length,
            position,
            block: None,
        }
    }

    /// So many bytes, which the file must have.
    pub fn bytes_at(&self, start: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        // A reader's buffer would have to be filled with zeros first.
        if self.snapshot.state == State::AtRest && length > 0 {
            rustix::io::pread(&self.file, spare_capacity(&mut bytes), start)?;
            self.check()?;
        }
        let done = bytes.len().min(length);
        bytes.resize(length, 0);
        self.starting_at(start + done as u64)
            .read_exact(&mut bytes[done..])?;
        Ok(bytes)
    }

    fn check(&self) -> io::Result<()> {
        if self.snapshot.matches(&self.file.metadata()?) {
            Ok(())
        } else {
            Err(io::Error::other(changed(&self.name)))
        }
    }

    fn read_growing(&mut self, hashes: &[u64], buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.len() {
            return Ok(0);
        }
        let index = self.position / BLOCK_BYTES;
        let bytes = match self.block.take() {
            Some((known, bytes)) if known == index => bytes,
            _ => match block(&self.file, index, self.snapshot.stamp.bytes) {
                Ok(bytes) if hashes.get(index as usize) == Some(&XxHash3_64::oneshot(&bytes)) => {
                    bytes
                }
                Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error),
                _ => return Err(io::Error::other(changed(&self.name))),
            },
        };
        let (_, bytes) = self.block.insert((index, bytes));
        (&bytes[(self.position % BLOCK_BYTES) as usize..]).read(buffer)
    }
}

impl Read for SnapshotReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self
            .length
            .saturating_sub(self.position)
            .min(buffer.len() as u64);
        let buffer = &mut buffer[..wanted as usize];
        let length = if let State::Growing(hashes) = &self.snapshot.clone().state {
            self.read_growing(hashes, buffer)?
        } else {
            // A write changes the metadata before the bytes, so the check must come after the read.
            let length = self.file.read_at(buffer, self.position)?;
            self.check().map(|()| length)?
        };
        self.position += length as u64;
        Ok(length)
    }
}
