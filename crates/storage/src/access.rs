//! Who may use a file or a folder on disk: its owner, group, mode and POSIX ACLs.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use anabranch_core::{AtPath, Result};
use anabranch_pipeline::Diagnostic;
use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr, getxattr};
use rustix::io::Errno;

const ACL: &str = "system.posix_acl_access";
const DEFAULT_ACL: &str = "system.posix_acl_default";
const USUAL_ACL_BYTES: usize = 256;
/// The kernel's limit for any extended attribute.
const MAX_ACL_BYTES: usize = 64 << 10;
const SETUID: u32 = 0o4000;
const SETGID: u32 = 0o2000;

#[derive(Clone, PartialEq)]
pub struct Access {
    owner: u32,
    group: u32,
    mode: u32,
    /// As the kernel encodes it.
    acl: Option<Vec<u8>>,
    /// What a folder hands down to all that is made in it.
    default_acl: Option<Vec<u8>>,
}

impl Access {
    /// `None` if nothing is at `path`.
    pub fn at(path: &Path) -> Result<Option<Self>> {
        let found = path
            .metadata()
            .and_then(|found| Self::new(&found, |name, value| getxattr(path, name, value)));
        match found {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => other.map(Some).at_path(path),
        }
    }

    pub fn of(file: &File) -> io::Result<Self> {
        Self::new(&file.metadata()?, |name, value| {
            fgetxattr(file, name, value)
        })
    }

    fn new(
        found: &Metadata,
        get: impl Fn(&str, &mut [u8]) -> Result<usize, Errno>,
    ) -> io::Result<Self> {
        let attribute = |name| {
            let read = |capacity| {
                let mut value = vec![0; capacity];
                get(name, &mut value).map(|length| value[..length].to_vec())
            };
            match read(USUAL_ACL_BYTES).or_else(|error| {
                if error == Errno::RANGE {
                    read(MAX_ACL_BYTES)
                } else {
                    Err(error)
                }
            }) {
                Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
                value => value.map(Some),
            }
        };
        Ok(Self {
            owner: found.uid(),
            group: found.gid(),
            mode: found.mode() & 0o7777,
            acl: attribute(ACL)?,
            default_acl: if found.is_dir() {
                attribute(DEFAULT_ACL)?
            } else {
                None
            },
        })
    }

    /// Lets in nobody whom either keeps out.
    pub fn narrowed(self, other: &Self) -> Self {
        if self == *other {
            return self;
        }
        let has_same_classes =
            self.group == other.group && self.acl.is_none() && other.acl.is_none();
        let mode = self.mode & other.mode & if has_same_classes { 0o7777 } else { 0o7700 };
        Self {
            mode,
            acl: None,
            ..self
        }
    }

    /// Hands down what this folder does, and lets in only the owner of the `other` folder.
    pub fn handed_down_by(&self, other: &Self) -> Self {
        let group = if self.mode & SETGID == 0 {
            other.group
        } else {
            self.group
        };
        let mode = self.mode & SETGID | 0o700;
        Self {
            owner: other.owner,
            group,
            mode,
            acl: None,
            default_acl: self.default_acl.clone(),
        }
    }

    /// Gives this access to `file`, which is to be at `place`. Only root can give a file away, so
    /// for anyone else it stays their own. Fails if the rest cannot be kept, and someone might gain
    /// by that.
    pub fn give(&self, file: &File, place: &Path) -> Result<()> {
        let before = Self::of(file).at_path(place)?;
        if before == *self {
            return Ok(());
        }
        let has_owner = before.owner == self.owner || fchown(file, Some(self.owner), None).is_ok();
        let has_group = before.group == self.group || fchown(file, None, Some(self.group)).is_ok();
        let mode = if has_owner {
            self.mode
        } else {
            self.mode & !SETUID
        };
        // The mode comes last, since it would put in force an ACL that the file has inherited.
        set(file, DEFAULT_ACL, &before.default_acl, &self.default_acl)
            .and_then(|()| set(file, ACL, &before.acl, &self.acl))
            .and_then(|()| file.set_permissions(Permissions::from_mode(mode)))
            .at_path(place)?;
        // The kernel drops setgid in silence for a user who is not in the group.
        let has_mode = file.metadata().at_path(place)?.mode() & 0o7777 == mode;
        if has_mode && (has_group || !self.depends_on_group()) {
            return Ok(());
        }
        let place = place.display();
        let group = self.group;
        let refusal = Diagnostic::new(format!(
            "{place} cannot keep its group {group} and its mode {mode:o}"
        ));
        Err(refusal
            .help(
                "run as a member of that group, or give the target one of your groups with `chgrp`",
            )
            .into())
    }

    /// Whether it matters who is in the group.
    fn depends_on_group(&self) -> bool {
        self.mode >> 3 & 0o7 != self.mode & 0o7
            || self.mode & SETGID != 0
            || self.acl.is_some()
            || self.default_acl.is_some()
    }
}

fn set(file: &File, name: &str, old: &Option<Vec<u8>>, new: &Option<Vec<u8>>) -> io::Result<()> {
    match new {
        _ if old == new => Ok(()),
        Some(value) => Ok(fsetxattr(file, name, value, XattrFlags::empty())?),
        None => Ok(fremovexattr(file, name)?),
    }
}
