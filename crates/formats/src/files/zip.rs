//! The files inside a zip. A path may go on into one, as in `orders.zip/2026/*.csv`.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use anabranch_core::{AtPath, Error, Result};
use anabranch_pipeline::Diagnostic;
use anabranch_storage::{Blob, Scratch, Stamp};
use parking_lot::Mutex;
use zip::ZipArchive;

use super::{InputFile, invalid_glob, is_wanted};
use crate::files::pipe::piped;

const MAX_MEMBERS: usize = 100_000;
/// A file that must be unpacked to disk may be so many times its packed size, and so many bytes
/// more.
const MAX_RATIO: u64 = 200;
const FREE_BYTES: u64 = 16 << 20;

/// What is known of a file from a zip.
#[derive(Clone)]
pub(super) struct Member {
    /// What the user calls the zip.
    pub zip_name: String,
    pub bytes: u64,
    /// The zip and its place there, unless it has been unpacked to a file of its own.
    pub packed: Option<(Arc<Mutex<Archive>>, usize)>,
}

/// A zip whose directory has been read. Each clone has a position of its own in it.
pub(super) type Archive = ZipArchive<Reopened>;

/// A file that is opened when it is first read, so that a clone costs nothing.
pub(super) struct Reopened {
    file: Arc<InputFile>,
    bytes: Option<BufReader<Blob>>,
}

impl Reopened {
    fn bytes(&mut self) -> io::Result<&mut BufReader<Blob>> {
        let bytes = self
            .bytes
            .take()
            .map_or_else(|| self.file.open().map(BufReader::new), Ok);
        Ok(self.bytes.insert(bytes.map_err(io::Error::other)?))
    }
}

impl Clone for Reopened {
    fn clone(&self) -> Self {
        Self {
            file: self.file.clone(),
            bytes: None,
        }
    }
}

impl Read for Reopened {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes()?.read(buffer)
    }
}

impl Seek for Reopened {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.bytes()?.seek(to)
    }
}

pub fn is_zip(name: &str) -> bool {
    name.to_lowercase().ends_with(".zip")
}

/// The part of `pattern` that names files, and the part that goes on inside them if they are zips.
pub fn split<'a>(pattern: &'a str, folder: &Path) -> (&'a str, &'a str) {
    let is_inside = |(slash, _): &(usize, &str)| {
        is_zip(&pattern[..*slash]) && !folder.join(&pattern[..*slash]).is_dir()
    };
    pattern
        .match_indices('/')
        .find(is_inside)
        .map_or((pattern, ""), |(slash, _)| {
            (&pattern[..slash], &pattern[slash + 1..])
        })
}

/// The `files`, with those of its members that the glob `inner` matches in the place of each zip.
pub fn expand(
    files: &[Arc<InputFile>],
    inner: &str,
    is_text: impl Fn(&Path) -> bool,
    scratch: &Scratch,
) -> Result<Vec<Arc<InputFile>>> {
    let glob = glob::Pattern::new(inner.trim_end_matches('/'))
        .map_err(|error| invalid_glob(inner, &error))?;
    let options = glob::MatchOptions {
        require_literal_separator: true,
        ..glob::MatchOptions::new()
    };
    let is_chosen = |path: &Path| {
        is_wanted(path, inner)
            && (inner.is_empty()
                || path
                    .ancestors()
                    .any(|start| glob.matches_path_with(start, options)))
    };
    let mut expanded = Vec::new();
    for file in files {
        if !is_zip(&file.name) {
            expanded.push(file.clone());
            continue;
        }
        let mut members = members(file, &is_chosen)?;
        if members.is_empty() {
            let what = if inner.is_empty() {
                "no files".to_owned()
            } else {
                format!("no file `{inner}`")
            };
            return Err(Error::user(format!("{} holds {what}", file.name)));
        }
        members.sort_by(|(a, _), (b, _)| a.name.cmp(&b.name));
        for (member, packed_bytes) in members {
            let is_streamed = is_text(member.name.as_ref());
            expanded.push(Arc::new(if is_streamed {
                member
            } else {
                unpacked(member, packed_bytes, scratch)?
            }));
        }
    }
    Ok(expanded)
}

fn unreadable(name: &str, cause: impl std::fmt::Display) -> Error {
    Error::user(format!("{name} cannot be read as a zip: {cause}"))
}

/// The chosen files of `zip`, each with its packed size.
fn members(
    zip: &Arc<InputFile>,
    is_chosen: &dyn Fn(&Path) -> bool,
) -> Result<Vec<(InputFile, u64)>> {
    let mut archive = ZipArchive::new(Reopened {
        file: zip.clone(),
        bytes: None,
    })
    .map_err(|error| unreadable(&zip.name, error))?;
    if archive.len() > MAX_MEMBERS {
        return Err(unreadable(&zip.name, "it holds more than 100,000 files"));
    }
    // Of several files with one name, the library keeps only the last.
    if count_entries(zip.open()?, archive.central_directory_start()).at_path(&zip.name)?
        > archive.len()
    {
        return Err(unreadable(&zip.name, "two of its files have the same name"));
    }
    let shared = Arc::new(Mutex::new(archive.clone()));
    let mut members = Vec::new();
    let mut packed_bytes = 0_u64;
    for at in 0..archive.len() {
        let entry = archive
            .by_index_raw(at)
            .map_err(|error| unreadable(&zip.name, error))?;
        packed_bytes = packed_bytes.saturating_add(entry.compressed_size());
        if packed_bytes > zip.stamp.bytes {
            return Err(unreadable(&zip.name, "its files overlap"));
        }
        let path = entry
            .name()
            .map_err(|error| unreadable(&zip.name, error))?
            .replace('\\', "/");
        let path = path.trim_start_matches("./").trim_start_matches('/');
        if entry.is_file() && is_chosen(path.as_ref()) {
            let inside = InputFile::below(
                zip.name.as_ref(),
                "".as_ref(),
                path.as_ref(),
                zip.stamp.clone(),
            );
            let member = InputFile {
                name: inside.name,
                partition_values: [zip.partition_values.clone(), inside.partition_values].concat(),
                member: Some(Member {
                    zip_name: zip.name.clone(),
                    bytes: entry.size(),
                    packed: Some((shared.clone(), at)),
                }),
                ..InputFile::clone(zip)
            };
            members.push((member, entry.compressed_size()));
        }
    }
    Ok(members)
}

/// How many entries the zip's directory at `start` has.
fn count_entries(zip: Blob, start: u64) -> io::Result<usize> {
    const SIGNATURE: &[u8; 4] = b"PK\x01\x02";
    let mut zip = BufReader::new(zip);
    zip.seek(SeekFrom::Start(start))?;
    let mut count = 0;
    loop {
        let mut header = [0; 46];
        zip.read_exact(&mut header[..SIGNATURE.len()])?;
        if !header.starts_with(SIGNATURE) {
            return Ok(count);
        }
        zip.read_exact(&mut header[SIGNATURE.len()..])?;
        // The name, the extra field and the comment follow, and these are their lengths.
        let lengths =
            [28, 30, 32].map(|at| i64::from(u16::from_le_bytes([header[at], header[at + 1]])));
        zip.seek_relative(lengths.iter().sum())?;
        count += 1;
    }
}

/// A copy of `file` in which a reader can seek.
fn unpacked(file: InputFile, packed_bytes: u64, scratch: &Scratch) -> Result<InputFile> {
    if file.bytes() > FREE_BYTES + MAX_RATIO * packed_bytes {
        let large = Diagnostic::new(format!(
            "{} unpacks to more than {MAX_RATIO} times its size",
            file.name
        ));
        return Err(large.help("if it is sound, unpack it first").into());
    }
    let key = format!(
        "{}\0{}\0{}",
        file.path.display(),
        file.stamp.version,
        file.name
    );
    let path = scratch.spool(key.as_ref(), || {
        file.open_stream().map_err(io::Error::other)
    })?;
    let stamp = Stamp::from(&std::fs::metadata(&path).at_path(&file.name)?);
    let member = file.member.map(|member| Member {
        packed: None,
        ..member
    });
    Ok(InputFile {
        path,
        stamp,
        member,
        snapshot: None,
        ..file
    })
}

/// The bytes of the member at `position`, whose checksum is tested at their end.
pub(super) fn read(
    archive: &Mutex<Archive>,
    position: usize,
    name: &str,
) -> Result<Box<dyn Read + Send>> {
    let mut archive = archive.lock().clone();
    let own_name = name.to_owned();
    piped(name, move |out| {
        let mut member = archive
            .by_index(position)
            .map_err(|error| unreadable(&own_name, error))?;
        io::copy(&mut member, out).map(drop).at_path(&own_name)
    })
}
