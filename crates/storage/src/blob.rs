//! A file that is open for reading. An object is read in ranges, several at a time, and must not
//! change meanwhile.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use anabranch_core::threads::network;
use anabranch_core::{AtPath, Result};
use bytes::{Buf, Bytes};
use object_store::{GetOptions, ObjectStore};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use tokio::task::JoinHandle;

use crate::path::Stamp;
use crate::s3::Object;
use crate::snapshot::SnapshotReader;

/// A reader may want no more than a header, so its ranges start small, and double.
const FIRST_RANGE: u64 = 512 << 10;
const LARGEST_RANGE: u64 = 8 << 20;
const RANGES_AHEAD: usize = 4;

pub struct Blob(Kind);

enum Kind {
    /// One that nobody changes, such as a table's segment.
    File(File),
    Snapshot(SnapshotReader),
    Object(Box<Download>),
}

type Fetch = JoinHandle<object_store::Result<Bytes>>;

struct Download {
    object: Object,
    stamp: Stamp,
    position: u64,
    /// What follows the position: the bytes at hand, and then those on their way, which end at
    /// `requested`.
    ready: Bytes,
    coming: VecDeque<Fetch>,
    requested: u64,
    range_bytes: u64,
    /// The bytes that were fetched ahead, each with where it starts.
    prefetched: Vec<(u64, Bytes)>,
}

/// Bytes of an object that are asked for before it is opened.
pub struct Prefetch {
    start: u64,
    /// `None` if the request has failed. A reader then asks again, and gets the error.
    bytes: LazyLock<Option<Bytes>, Box<dyn FnOnce() -> Option<Bytes> + Send>>,
}

impl Prefetch {
    /// `None` unless `path` is an object's.
    pub fn start(path: &Path, stamp: &Stamp, range: Range<u64>) -> Result<Option<Self>> {
        let Some(object) = Object::at(path)? else {
            return Ok(None);
        };
        let start = range.start;
        let mut download = Download::new(object, stamp.clone(), start);
        download.coming.push_back(download.start(range)?);
        let wait = move || {
            let fetch = download.coming.pop_front()?;
            download.finish(fetch).ok()
        };
        Ok(Some(Self {
            start,
            bytes: LazyLock::new(Box::new(wait)),
        }))
    }
}

impl Blob {
    /// Messages call it `name`. An object's `stamp`, if it is known, saves a request.
    pub fn open(path: &Path, name: &str, stamp: Option<&Stamp>) -> Result<Self> {
        let Some(object) = Object::at(path)? else {
            return Ok(Self(Kind::File(File::open(path).at_path(name)?)));
        };
        let stamp = match stamp {
            Some(known) => known.clone(),
            None => object
                .head()?
                .ok_or(io::ErrorKind::NotFound)
                .at_path(name)?
                .into(),
        };
        Ok(Self(Kind::Object(Box::new(Download::new(
            object, stamp, 0,
        )))))
    }

    /// Waits for the bytes of `prefetch`, and reads those in place of asking for them.
    pub fn with(mut self, prefetch: &Prefetch) -> Self {
        if let (Kind::Object(download), Some(bytes)) = (&mut self.0, &*prefetch.bytes) {
            download.prefetched.push((prefetch.start, bytes.clone()));
        }
        self
    }

    /// Gets `ranges` of an object now and side by side, which Parquet's reader would ask for a page
    /// at a time.
    pub fn prefetch(&mut self, ranges: impl Iterator<Item = Range<u64>>) -> Result<()> {
        let Kind::Object(download) = &mut self.0 else {
            return Ok(());
        };
        let is_missing = |range: &Range<u64>| {
            let known = download.prefetched_from(range.start);
            known.is_none_or(|bytes| (bytes.len() as u64) < range.end - range.start)
        };
        let fetches = ranges
            .filter(is_missing)
            .map(|range| Ok((range.start, download.start(range)?)))
            .collect::<Result<Vec<_>>>()?;
        let fetched = fetches
            .into_iter()
            .map(|(start, fetch)| Ok((start, download.finish(fetch)?)));
        let fetched = fetched.collect::<Result<Vec<_>>>()?;
        download.prefetched.splice(..0, fetched);
        Ok(())
    }
}

impl From<SnapshotReader> for Blob {
    fn from(reader: SnapshotReader) -> Self {
        Self(Kind::Snapshot(reader))
    }
}

impl Download {
    fn new(object: Object, stamp: Stamp, position: u64) -> Self {
        let (ready, coming, prefetched) = Default::default();
        Self {
            object,
            stamp,
            position,
            ready,
            coming,
            requested: position,
            range_bytes: FIRST_RANGE,
            prefetched,
        }
    }

    fn start(&self, range: Range<u64>) -> Result<Fetch> {
        let object = self.object.clone();
        let version = Some(&self.stamp.version).filter(|tag| !tag.is_empty());
        let options = GetOptions::new()
            .with_range(Some(range))
            .with_if_match(version);
        Ok(network()?.spawn(async move {
            object
                .bucket
                .get_opts(&object.key, options)
                .await?
                .bytes()
                .await
        }))
    }

    fn finish(&self, fetch: Fetch) -> Result<Bytes> {
        self.object.call(async { fetch.await? })
    }

    fn refill(&mut self) -> Result<()> {
        if let Some(bytes) = self.prefetched_from(self.requested)
            && self.coming.is_empty()
        {
            self.requested += bytes.len() as u64;
            self.ready = bytes;
            return Ok(());
        }
        let ahead = if self.range_bytes == FIRST_RANGE {
            1
        } else {
            RANGES_AHEAD
        };
        while self.coming.len() < ahead && self.requested < self.stamp.bytes {
            let end = (self.requested + self.range_bytes).min(self.stamp.bytes);
            self.coming.push_back(self.start(self.requested..end)?);
            (self.requested, self.range_bytes) = (end, (2 * self.range_bytes).min(LARGEST_RANGE));
        }
        self.ready = self
            .coming
            .pop_front()
            .map(|fetch| self.finish(fetch))
            .transpose()?
            .unwrap_or_default();
        Ok(())
    }

    fn prefetched_from(&self, at: u64) -> Option<Bytes> {
        let rest = |(start, bytes): &(u64, Bytes)| {
            Some(
                bytes.slice(
                    at.checked_sub(*start)
                        .filter(|skipped| *skipped < bytes.len() as u64)?
                        as usize..,
                ),
            )
        };
        self.prefetched.iter().find_map(rest)
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.coming.iter().for_each(Fetch::abort);
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ready.is_empty() {
            self.refill().map_err(io::Error::other)?;
        }
        let length = buffer.len().min(self.ready.len());
        self.ready.copy_to_slice(&mut buffer[..length]);
        self.position += length as u64;
        Ok(length)
    }
}

impl Read for Blob {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.0 {
            Kind::File(file) => file.read(buffer),
            Kind::Snapshot(reader) => reader.read(buffer),
            Kind::Object(download) => download.read(buffer),
        }
    }
}

impl Seek for Blob {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let resolve = |position: u64, length: u64| {
            let position = match to {
                SeekFrom::Start(position) => Some(position),
                SeekFrom::End(offset) => length.checked_add_signed(offset),
                SeekFrom::Current(offset) => position.checked_add_signed(offset),
            };
            position.ok_or(io::ErrorKind::InvalidInput)
        };
        let download = match &mut self.0 {
            Kind::File(file) => return file.seek(to),
            Kind::Snapshot(reader) => {
                reader.position = resolve(reader.position, reader.len())?;
                return Ok(reader.position);
            }
            Kind::Object(download) => download,
        };
        let position = resolve(download.position, download.stamp.bytes)?;
        match position
            .checked_sub(download.position)
            .filter(|skipped| *skipped <= download.ready.len() as u64)
        {
            Some(skipped) => download.ready.advance(skipped as usize),
            None => {
                let prefetched = std::mem::take(&mut download.prefetched);
                **download =
                    Download::new(download.object.clone(), download.stamp.clone(), position);
                download.prefetched = prefetched;
            }
        }
        download.position = position;
        Ok(position)
    }
}

impl Length for Blob {
    fn len(&self) -> u64 {
        match &self.0 {
            Kind::File(file) => file.len(),
            Kind::Snapshot(reader) => reader.len(),
            Kind::Object(download) => download.stamp.bytes,
        }
    }
}

impl ChunkReader for Blob {
    type T = Box<dyn Read + Send>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(match &self.0 {
            Kind::File(file) => Box::new(file.get_read(start)?),
            Kind::Snapshot(reader) => Box::new(BufReader::new(reader.starting_at(start))),
            Kind::Object(download) => match download.prefetched_from(start) {
                Some(bytes) => Box::new(bytes.reader()),
                None => Box::new(Download::new(
                    download.object.clone(),
                    download.stamp.clone(),
                    start,
                )),
            },
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        match &self.0 {
            Kind::File(file) => file.get_bytes(start, length),
            Kind::Snapshot(reader) if start.saturating_add(length as u64) > reader.len() => Err(
                ParquetError::EOF(format!("the file has no {length} bytes at {start}")),
            ),
            Kind::Snapshot(reader) => Ok(reader.bytes_at(start, length)?.into()),
            Kind::Object(download) => match download
                .prefetched_from(start)
                .filter(|bytes| bytes.len() >= length)
            {
                Some(bytes) => Ok(bytes.slice(..length)),
                None => download
                    .start(start..start + length as u64)
                    .and_then(|fetch| download.finish(fetch))
                    .map_err(|error| ParquetError::External(Box::new(error))),
            },
        }
    }
}
