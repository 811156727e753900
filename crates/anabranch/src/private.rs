//! Files and folders that only their owner may read.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use anabranch_pipeline::Diagnostic;
use rustix::process::geteuid;

use crate::Error;

/// The bits of a mode that let in a file's group, or those named in its ACL.
const GROUP: u32 = 0o070;
const GROUP_WRITE: u32 = 0o020;
const OTHERS: u32 = 0o007;

/// Creates a folder, and those above it that are missing, for their owner alone.
pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Takes away the rights of everyone but the owner of a file or a folder. Returns whether anyone
/// had some.
pub(crate) fn restrict(path: &Path) -> io::Result<bool> {
    let mode = fs::metadata(path)?.mode();
    let is_open = mode & (GROUP | OTHERS) != 0;
    if is_open {
        fs::set_permissions(path, Permissions::from_mode(mode & !(GROUP | OTHERS)))?;
    }
    Ok(is_open)
}

/// Creates a file of mode 600, which appears whole. If another process is quicker, its file stands.
pub(crate) fn create_secret(path: &Path, secret: &[u8]) -> io::Result<()> {
    let folder = std::path::absolute(path)?.with_file_name("");
    create_folder(&folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(secret)?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}

/// Reads a key, unless another user could know it or could have put it there.
///
/// A file of root's may be readable by a group, which is how containers and packages hand a key to
/// a service.
pub(crate) fn read_secret(path: &Path) -> Result<Vec<u8>, Error> {
    let name = path.display();
    let unreadable = |error| Error::failed(format!("the key {name} cannot be read: {error}"));
    let refused = |cause, help| Error::failed_because(Diagnostic::new(cause).help(help));
    let mut file = File::open(path).map_err(unreadable)?;
    let metadata = file.metadata().map_err(unreadable)?;
    if metadata.is_dir() {
        return Err(unreadable(ErrorKind::IsADirectory.into()));
    }
    let forbidden = match metadata.uid() {
        owner if owner == geteuid().as_raw() => GROUP | OTHERS,
        0 => GROUP_WRITE | OTHERS,
        _ => {
            let help = "run this as that user, or use a copy of your own".to_owned();
            return Err(refused(
                format!("the key {name} belongs to another user"),
                help,
            ));
        }
    };
    if metadata.mode() & forbidden != 0 {
        let help =
            format!("run `chmod 600 {name}`, or replace the key if someone may have read it");
        return Err(refused(
            format!("the key {name} is open to other users"),
            help,
        ));
    }
    let mut secret = Vec::new();
    file.read_to_end(&mut secret).map_err(unreadable)?;
    Ok(secret)
}
