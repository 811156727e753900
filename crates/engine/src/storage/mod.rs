//! Files, wherever they are. A path here is one on disk, or an `s3://bucket/key` URL, whose keys stand for folders.
//!
//! Every call blocks, and may be made from a run's task.

mod access;
mod beacon;
mod blob;
mod bucket;
mod lines;
mod s3;
mod snapshot;
mod upload;

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anabranch_pipeline::Diagnostic;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

pub(crate) use access::Access;
pub(crate) use beacon::Beacon;
pub use blob::Blob;
pub(crate) use lines::whole_lines;
pub(crate) use s3::Object;
pub(crate) use snapshot::{Snapshot, Tolerance};
pub use upload::{Outgoing, Upload};

use crate::error::{AtPath, Error, Result};

/// One state of a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub bytes: u64,
    /// When a file on disk was last written, or an object's ETag.
    pub version: String,
}

pub fn is_object(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(s3::SCHEME.as_bytes())
}

/// The path that the user's `name` means. A relative one starts at `folder`.
pub fn locate(name: &str, folder: &Path) -> Result<PathBuf> {
    match name.split_once("://") {
        _ if is_object(name.as_ref()) => s3::split(name.as_ref()).map(|_| name.trim_end_matches('/').into()),
        Some((scheme, _)) if scheme.chars().all(char::is_alphanumeric) => {
            let unknown = Diagnostic::new(format!("`{scheme}://` is no place for files"));
            Err(unknown.help("give a path or an s3:// URL; a database's URL belongs under `database`").into())
        }
        _ => Ok(folder.join(name)),
    }
}

/// The canonical form of a path whose last parts may not exist yet.
pub fn real_path(path: &Path) -> std::io::Result<PathBuf> {
    if is_object(path) {
        return Ok(path.to_owned());
    }
    let mut real = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        match component {
            Component::ParentDir => drop(real.pop()),
            other => real.push(other),
        }
        if real.is_symlink() {
            real = real.canonicalize()?;
        }
    }
    Ok(real)
}

pub fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn unless_missing<T>(result: std::io::Result<T>, path: &Path) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).at_path(path),
    }
}

impl From<&fs::Metadata> for Stamp {
    fn from(found: &fs::Metadata) -> Self {
        Self { bytes: found.len(), version: format!("{}.{:09}", found.mtime(), found.mtime_nsec()) }
    }
}

/// `None` if there is no such file.
pub fn stamp(path: &Path) -> Result<Option<Stamp>> {
    match Object::at(path)? {
        Some(object) => Ok(object.head()?.map(Stamp::from)),
        // Opening it makes a network file system ask its server.
        None => {
            unless_missing(File::open(path).and_then(|file| file.metadata()).map(|found| Stamp::from(&found)), path)
        }
    }
}

pub fn is_folder(path: &Path) -> Result<bool> {
    Object::at(path)?.map_or_else(|| Ok(path.is_dir()), |object| object.has_children())
}

/// The names of the files and the folders in `folder`, which may be missing.
pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    if let Some(object) = Object::at(folder)? {
        return object.children();
    }
    let entries = unless_missing(fs::read_dir(folder), folder)?.into_iter().flatten();
    entries.map(|entry| Ok(entry.at_path(folder)?.file_name().to_string_lossy().into_owned())).collect()
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    Object::at(path)?.map_or_else(|| unless_missing(fs::read(path), path), |object| object.get())
}

/// A JSON file that has a `version`, or `None` if there is no file.
pub fn read_versioned<T: DeserializeOwned>(path: &Path, known: u32) -> Result<Option<T>> {
    read(path)?.map(|bytes| decode_versioned(&bytes, known, &path.display().to_string())).transpose()
}

/// JSON that has a `version`. Messages call it `name`.
pub fn decode_versioned<T: DeserializeOwned>(json: &[u8], known: u32, name: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    if serde_json::from_slice::<Versioned>(json).at_path(name)?.version > known {
        return Err(Diagnostic::new(format!("{name} was written by a later release")).help("upgrade Anabranch").into());
    }
    serde_json::from_slice(json).at_path(name)
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::user(error.to_string()))
}

/// Makes or replaces a file, in one step and durably. One that is replaced keeps its access.
pub fn write(path: &Path, text: &str) -> Result<()> {
    if let Some(object) = Object::at(path)? {
        return object.put(text, object_store::PutMode::Overwrite).map(drop);
    }
    draft(path, text)?.persist(path).at_path(path)?;
    sync(parent(path))
}

/// Makes a file, in one step and durably. False if it exists.
pub fn write_new(path: &Path, text: &str) -> Result<bool> {
    if let Some(object) = Object::at(path)? {
        return Ok(object.put(text, object_store::PutMode::Create)?.is_some());
    }
    match draft(path, text)?.persist_noclobber(path) {
        Err(refusal) if refusal.error.kind() == ErrorKind::AlreadyExists => Ok(false),
        persisted => persisted.at_path(path).and_then(|_| sync(parent(path))).map(|()| true),
    }
}

fn draft(path: &Path, text: &str) -> Result<NamedTempFile> {
    let access = Access::at(path)?;
    let permissions = Permissions::from_mode(if access.is_some() { 0o600 } else { 0o666 });
    let mut draft = tempfile::Builder::new().permissions(permissions).tempfile_in(parent(path)).at_path(path)?;
    access.iter().try_for_each(|access| access.give(draft.as_file(), path))?;
    draft.write_all(text.as_bytes()).and_then(|()| draft.as_file().sync_all()).at_path(path)?;
    Ok(draft)
}

/// Makes a folder and those above it. A bucket has no need of them.
pub fn create_folder(path: &Path) -> Result<()> {
    if is_object(path) { Ok(()) } else { fs::create_dir_all(path).at_path(path) }
}

/// Removes a file, unless it is gone.
pub fn remove(path: &Path) -> Result<()> {
    Object::at(path)?.map_or_else(|| unless_missing(fs::remove_file(path), path).map(drop), |object| object.delete())
}

/// Makes a file or a folder durable, which an object is from the start.
pub fn sync(path: &Path) -> Result<()> {
    if is_object(path) { Ok(()) } else { File::open(path).and_then(|file| file.sync_all()).at_path(path) }
}

/// What is below `folder`, for a library that takes a store.
pub fn store(folder: &Path) -> Result<Arc<dyn ObjectStore>> {
    Ok(match Object::at(folder)? {
        Some(object) => object.into_store(),
        None => Arc::new(LocalFileSystem::new_with_prefix(folder).at_path(folder)?),
    })
}
