//! A file that is being written, and that no reader may see yet.
//!
//! On disk it is in a staging folder. A bucket has no rename, so there it is an upload in parts to
//! its own key, which stays invisible until the commit completes it. What is staged is a note of
//! that upload.
//!
//! Of two uploads to one key, Amazon S3 keeps the one that began last, whichever is completed last.
//! So an upload notes the object that was there before it began, and is of no use once another has
//! taken that object's place.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anabranch_core::threads::network;
use anabranch_core::{AtPath, Error, Result};
use object_store::ObjectMeta;
use object_store::multipart::{MultipartStore, PartId};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

use crate::files::write;
use crate::s3::{Object, side_by_side};
use crate::versioned::{read_versioned, to_json};

const VERSION: u32 = 1;
const NOTE: &str = "upload";
/// Some stores want all parts but the last of one size, and none takes more than 10,000.
const PART_BYTES: usize = 16 << 20;
const MAX_PARTS: usize = 10_000;
const PARTS_AT_ONCE: usize = 2;

pub struct Outgoing(Kind);

enum Kind {
    File(File),
    Object(Box<Uploading>),
}

/// The note of an upload. A stored format.
#[derive(Serialize, Deserialize)]
pub struct Upload {
    version: u32,
    pub destination: PathBuf,
    id: String,
    parts: Vec<String>,
    bytes: u64,
    /// The object that was at the destination before the upload began.
    replaces: Option<String>,
}

struct Uploading {
    note: PathBuf,
    upload: Upload,
    object: Object,
    part: Vec<u8>,
    sending: VecDeque<JoinHandle<object_store::Result<PartId>>>,
}

impl Outgoing {
    /// The file that is staged at `staged`, and that a commit will put at `destination`. Messages
    /// call it `name`.
    pub fn create(staged: &Path, destination: &Path, name: &Path) -> Result<Self> {
        let Some(object) = Object::at(destination)? else {
            return Ok(Self(Kind::File(File::create(staged).at_path(name)?)));
        };
        let replaces = object.head()?.as_ref().map(identity);
        let id = object.call(object.bucket.create_multipart(&object.key))?;
        let destination = destination.to_owned();
        let parts = Vec::new();
        let upload = Upload {
            version: VERSION,
            destination,
            id,
            parts,
            bytes: 0,
            replaces,
        };
        let note = staged.with_added_extension(NOTE);
        // If the run dies, this is how a later one finds the parts to remove.
        write(&note, &to_json(&upload)?)?;
        let (part, sending) = Default::default();
        Ok(Self(Kind::Object(Box::new(Uploading {
            note,
            upload,
            object,
            part,
            sending,
        }))))
    }

    /// Ends the file. One on disk is synced only if `is_durable`.
    pub fn close(&mut self, is_durable: bool) -> io::Result<()> {
        match &mut self.0 {
            Kind::File(file) if is_durable => file.sync_all(),
            Kind::File(_) => Ok(()),
            Kind::Object(uploading) => uploading.close().map_err(io::Error::other),
        }
    }
}

impl Write for Outgoing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let uploading = match &mut self.0 {
            Kind::File(file) => return file.write(bytes),
            Kind::Object(uploading) => uploading,
        };
        if uploading.part.len() == PART_BYTES {
            uploading.send(PARTS_AT_ONCE).map_err(io::Error::other)?;
        }
        uploading
            .part
            .write(&bytes[..bytes.len().min(PART_BYTES - uploading.part.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Uploading {
    /// Sends the part at hand, and waits until no more than `left` are on their way.
    fn send(&mut self, left: usize) -> Result<()> {
        let index = self.upload.parts.len() + self.sending.len();
        let part = std::mem::take(&mut self.part);
        if index == MAX_PARTS {
            return Err(Error::user(format!(
                "an object holds {} GiB at most",
                (MAX_PARTS * PART_BYTES) >> 30
            )));
        }
        self.upload.bytes += part.len() as u64;
        let object = self.object.clone();
        let id = self.upload.id.clone();
        let sent = async move {
            object
                .bucket
                .put_part(&object.key, &id, index, part.into())
                .await
        };
        self.sending.push_back(network()?.spawn(sent));
        while self.sending.len() > left
            && let Some(sent) = self.sending.pop_front()
        {
            self.upload
                .parts
                .push(self.object.call(async { sent.await? })?.content_id);
        }
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.send(0)?;
        write(&self.note, &to_json(&self.upload)?)
    }
}

impl Drop for Uploading {
    fn drop(&mut self) {
        self.sending.iter().for_each(JoinHandle::abort);
    }
}

/// Differs between two uploads even if their bytes do not.
fn identity(object: &ObjectMeta) -> String {
    format!(
        "{} {}",
        object.e_tag.as_deref().unwrap_or_default(),
        object.last_modified.timestamp()
    )
}

/// Stores differ in where they put an ETag in quotes.
fn bare(e_tag: &Option<String>) -> Option<&str> {
    e_tag.as_deref().map(|tag| tag.trim_matches('"'))
}

/// The notes below `staged`, by their paths from there.
fn notes(staged: &Path) -> Result<Vec<PathBuf>> {
    let files = Object::new(staged)?
        .descendants()?
        .into_iter()
        .map(|(path, _)| path);
    Ok(files
        .filter(|path| path.extension().is_some_and(|extension| extension == NOTE))
        .collect())
}

impl Upload {
    /// The uploads whose notes are below `staged`, which is in a bucket.
    pub fn all(staged: &Path) -> Result<Vec<Self>> {
        let uploads = side_by_side(&notes(staged)?, |note| {
            read_versioned(&staged.join(note), VERSION)
        })?;
        Ok(uploads.into_iter().flatten().collect())
    }

    /// Fails with [`anabranch_core::Restart::Conflict`] if a key has been written or deleted since
    /// its upload below `staged` began.
    pub fn check_all_are_latest(staged: &Path) -> Result<()> {
        let check = |upload: &Self| match Object::new(&upload.destination)?
            .head()?
            .as_ref()
            .map(identity)
        {
            found if found == upload.replaces => Ok(()),
            _ => Err(Error::conflict(format!(
                "another writer has changed {}",
                upload.destination.display()
            ))),
        };
        side_by_side(&Self::all(staged)?, check).map(drop)
    }

    /// Makes the objects visible whose notes are below `staged`, and removes the notes.
    pub fn complete_all(staged: &Path) -> Result<()> {
        side_by_side(&Self::all(staged)?, Self::complete)?;
        Object::new(staged)?.delete_below(notes(staged)?.iter())
    }

    /// Does nothing if it has been done. The store does not tell that from an upload that it has
    /// dropped, as MinIO does when the connection breaks in the middle of this call.
    fn complete(&self) -> Result<()> {
        let object = Object::new(&self.destination)?;
        let parts = self
            .parts
            .iter()
            .map(|part| PartId {
                content_id: part.clone(),
            })
            .collect();
        let is_old = |found: &ObjectMeta| Some(identity(found)) == self.replaces;
        let has_landed = match object.find(object.bucket.complete_multipart(
            &object.key,
            &self.id,
            parts,
        ))? {
            Some(_) if self.replaces.is_none() => true,
            // An upload of the old bytes may have overtaken this one, and left an object that looks
            // untouched.
            Some(ours) => !object
                .head()?
                .is_some_and(|found| is_old(&found) && bare(&found.e_tag) != bare(&ours.e_tag)),
            None => object
                .head()?
                .is_some_and(|found| found.size == self.bytes && !is_old(&found)),
        };
        if has_landed {
            Ok(())
        } else {
            Err(Self::dropped(&self.destination))
        }
    }

    pub fn dropped(destination: &Path) -> Error {
        Error::conflict(format!(
            "the store has dropped the upload to {}",
            destination.display()
        ))
    }

    /// Frees its parts, unless it has been completed.
    pub fn abort(&self) -> Result<()> {
        let object = Object::new(&self.destination)?;
        object
            .find(object.bucket.abort_multipart(&object.key, &self.id))
            .map(drop)
    }
}
