//! Finds the loaded file that a seemingly new one was made from, by compressing it or by renaming
//! it after a change.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anabranch_core::Result;
use anabranch_formats::Compression;
use anabranch_formats::files::InputFile;
use itertools::Itertools;

use super::fingerprint::{Fingerprints, Loaded, hash_of_unpacked};
use super::inbox::Inbox;

/// What a file is to the files that have been loaded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lineage {
    /// The file has just the rows of a loaded file.
    Same,
    /// The file may have the rows of a loaded file, and others.
    Changed,
    New,
}

/// The loaded files that have rows.
pub(super) struct Forerunners<'a> {
    by_inode: HashMap<(u64, u64), Vec<&'a Loaded>>,
    /// By their paths without a suffix such as `.gz`.
    by_plain_path: HashMap<PathBuf, Vec<(&'a PathBuf, &'a Loaded)>>,
    by_time: HashMap<&'a str, Vec<&'a Loaded>>,
}

impl<'a> Forerunners<'a> {
    pub fn new(inbox: &'a Inbox) -> Self {
        let files = || {
            inbox
                .files
                .iter()
                .filter(|(_, loaded)| !loaded.has_no_rows())
        };
        Self {
            by_inode: files()
                .filter_map(|(_, loaded)| Some((loaded.inode()?, loaded)))
                .into_group_map(),
            by_plain_path: files().into_group_map_by(|(path, _)| plain_path(path)),
            by_time: files()
                .map(|(_, loaded)| (loaded.stamp.version.as_str(), loaded))
                .into_group_map(),
        }
    }

    /// `file` is at `path`, and `now` is its fingerprint.
    pub fn lineage(
        &self,
        path: &Path,
        file: &InputFile,
        now: &Loaded,
        prints: &Fingerprints,
    ) -> Result<Lineage> {
        let of_inode = now
            .inode()
            .and_then(|inode| self.by_inode.get(&inode))
            .map_or(&[][..], Vec::as_slice);
        let namesakes = self
            .by_plain_path
            .get(&plain_path(path))
            .into_iter()
            .flatten();
        let namesakes = namesakes
            .filter(|(other, _)| other.as_path() != path)
            .map(|(_, old)| *old)
            .collect_vec();
        if of_inode.iter().any(|old| old.has_bytes_of(now))
            || self.is_packed_copy(file, now, &namesakes)?
        {
            return Ok(Lineage::Same);
        }
        for old in of_inode {
            if old.may_have_grown_into(file)? {
                return Ok(Lineage::Changed);
            }
        }
        for old in namesakes {
            if prints.is_changed_version(old, now, file)? {
                return Ok(Lineage::Changed);
            }
        }
        Ok(Lineage::New)
    }

    /// Whether `file` unpacks to a loaded file of its name, or of its time, which `gzip` keeps.
    fn is_packed_copy(
        &self,
        file: &InputFile,
        now: &Loaded,
        namesakes: &[&Loaded],
    ) -> Result<bool> {
        if Compression::of(file.name.as_ref()).is_none() {
            return Ok(false);
        }
        let of_its_time = self
            .by_time
            .get(now.stamp.version.as_str())
            .into_iter()
            .flatten();
        let hashes = namesakes
            .iter()
            .chain(of_its_time)
            .filter_map(|old| old.hash)
            .collect_vec();
        Ok(!hashes.is_empty() && hashes.contains(&hash_of_unpacked(file)?))
    }
}

fn plain_path(path: &Path) -> PathBuf {
    if Compression::of(path).is_some() {
        path.with_extension("")
    } else {
        path.to_owned()
    }
}
