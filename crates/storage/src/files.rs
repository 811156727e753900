//! Reads, writes, lists and removes small files, on disk and in buckets.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_core::{AtPath, Result};
use anabranch_pipeline::Diagnostic;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use tempfile::NamedTempFile;

use crate::access::Access;
use crate::path::{Stamp, is_object, parent};
use crate::s3::{self, Object};

/// The path that the user's `name` means. A relative one starts at `folder`.
pub fn locate(name: &str, folder: &Path) -> Result<PathBuf> {
    match name.split_once("://") {
        _ if is_object(name.as_ref()) => {
            s3::split(name.as_ref()).map(|_| name.trim_end_matches('/').into())
        }
        Some(("file", path)) if path.starts_with('/') => Ok(path.into()),
        Some((scheme, _)) if scheme.chars().all(char::is_alphanumeric) => {
            let unknown = Diagnostic::new(format!("`{scheme}://` is no place for files"));
            Err(unknown
                .help("give a path or an s3:// URL; a database's URL belongs under `database`")
                .into())
        }
        _ => Ok(folder.join(name)),
    }
}

pub(crate) fn unless_missing<T>(result: std::io::Result<T>, path: &Path) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).at_path(path),
    }
}

/// `None` if there is no such file.
pub fn stamp(path: &Path) -> Result<Option<Stamp>> {
    match Object::at(path)? {
        Some(object) => Ok(object.head()?.map(Stamp::from)),
        // Opening it makes a network file system ask its server.
        None => unless_missing(
            File::open(path)
                .and_then(|file| file.metadata())
                .map(|found| Stamp::from(&found)),
            path,
        ),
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
    let entries = unless_missing(fs::read_dir(folder), folder)?
        .into_iter()
        .flatten();
    entries
        .map(|entry| {
            Ok(entry
                .at_path(folder)?
                .file_name()
                .to_string_lossy()
                .into_owned())
        })
        .collect()
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    Object::at(path)?.map_or_else(
        || unless_missing(fs::read(path), path),
        |object| object.get(),
    )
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
        persisted => persisted
            .at_path(path)
            .and_then(|_| sync(parent(path)))
            .map(|()| true),
    }
}

pub(crate) fn draft(path: &Path, text: &str) -> Result<NamedTempFile> {
    let access = Access::at(path)?;
    let permissions = Permissions::from_mode(if access.is_some() { 0o600 } else { 0o666 });
    let mut draft = tempfile::Builder::new()
        .permissions(permissions)
        .tempfile_in(parent(path))
        .at_path(path)?;
    access
        .iter()
        .try_for_each(|access| access.give(draft.as_file(), path))?;
    draft
        .write_all(text.as_bytes())
        .and_then(|()| draft.as_file().sync_all())
        .at_path(path)?;
    Ok(draft)
}

/// Makes a folder and those above it. A bucket has no need of them.
pub fn create_folder(path: &Path) -> Result<()> {
    if is_object(path) {
        Ok(())
    } else {
        fs::create_dir_all(path).at_path(path)
    }
}

/// Removes a file, unless it is gone.
pub fn remove(path: &Path) -> Result<()> {
    Object::at(path)?.map_or_else(
        || unless_missing(fs::remove_file(path), path).map(drop),
        |object| object.delete(),
    )
}

/// Makes a file or a folder durable, which an object is from the start.
pub fn sync(path: &Path) -> Result<()> {
    if is_object(path) {
        Ok(())
    } else {
        File::open(path)
            .and_then(|file| file.sync_all())
            .at_path(path)
    }
}

/// What is below `folder`, for a library that takes a store.
pub fn store(folder: &Path) -> Result<Arc<dyn ObjectStore>> {
    Ok(match Object::at(folder)? {
        Some(object) => object.into_store(),
        None => Arc::new(LocalFileSystem::new_with_prefix(folder).at_path(folder)?),
    })
}
