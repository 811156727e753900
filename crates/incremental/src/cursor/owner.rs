//! Tells whether a cursor that a target has is a read's own. Names and addresses change, so the
//! evidence is weighed, and where it does not settle the question the user is asked.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use anabranch_core::{AtPath, Result};
use anabranch_formats::files::split_glob;
use anabranch_pipeline::{Name, Span};
use serde::{Deserialize, Serialize};

use crate::cursor::Stored;

/// The source of an incremental read, as its verb describes it.
#[derive(Clone)]
pub struct Origin {
    /// What the cursor's name calls it.
    pub label: String,
    /// An absolute path or glob without links, an `s3://` URL, or the address of a server's
    /// database.
    pub location: String,
    /// Which of the rows there are meant, such as a table or a sheet. Empty if all are.
    pub subject: String,
    /// Where the pipeline file names it.
    pub spans: Vec<Span>,
    /// The database user, who may see other rows than another does, and the place of the URL that
    /// names that user.
    pub user: Option<(String, Span)>,
}

impl Origin {
    /// The files, or the table, that `path` names from `folder`.
    pub fn at_path(path: &Name, folder: &Path) -> Result<Self> {
        let located = anabranch_storage::locate(path, folder)?;
        // A link such as `latest.csv` is one source, whichever file it leads to today.
        let real = match located
            .parent()
            .zip(located.file_name())
            .filter(|_| !located.is_dir())
        {
            Some((above, name)) => {
                anabranch_storage::real_path(&above.join(".")).map(|above| above.join(name))
            }
            None => anabranch_storage::real_path(&located),
        };
        let real = if anabranch_storage::is_object(&located) {
            located
        } else {
            real.at_path(path.as_str())?
        };
        let location = if path.value == "-" {
            "-".into()
        } else {
            real.to_string_lossy().into_owned()
        };
        Ok(Self {
            label: path.value.clone(),
            location,
            subject: String::new(),
            spans: vec![path.span],
            user: None,
        })
    }
}

/// The read that a cursor is for, and the way that its rows take to the target. Part of a stored
/// format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Owner {
    /// Whether the user has named the cursor.
    pub is_named: bool,
    pub location: String,
    pub subject: String,
    /// The way from the target to the source, if both are on disk. It stays when a project moves as
    /// a whole.
    pub from_target: Option<PathBuf>,
    /// The pipeline file's folder, from the root.
    pub folder: PathBuf,
    pub pipeline: String,
    pub step: String,
    /// A hash of the source as the file spells it, before parameters are substituted.
    pub spelling: u64,
    pub has_parameters: bool,
    /// A hash of the read and of the steps between it and the target, without their names.
    pub steps: u64,
    /// A hash of the parameters' values that can decide which rows reach the target.
    pub arguments: u64,
    /// How many targets the sink has, which is one for each partition.
    pub partitions: usize,
}

/// What another cursor in the target is to a read that has none under its own name. The closest
/// comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Relation {
    /// The read's own, under the name that it had before a renaming or a move.
    Own,
    /// Either its own or another's.
    Doubtful,
    /// The cursor of another source, unless the rows show that both are one.
    OtherSource,
    /// The cursor of another read of the same source.
    OtherRead,
}

impl Owner {
    /// `label` is the source's part in this read's own name. `is_familiar` says that the target
    /// already has a cursor of this very read with other parameters, so that one more source is to
    /// be expected.
    pub fn relation(&self, label: &str, other: &Stored, is_familiar: bool) -> Relation {
        let Some(theirs) = &other.cursor.owner else {
            return self.relation_to_version_1(label, &other.name);
        };
        if !self.has_source_of(theirs) {
            let is_doubtful = self.is_on_another_server(theirs)
                || !is_familiar && self.may_have_replaced_source_of(theirs);
            return if is_doubtful {
                Relation::Doubtful
            } else {
                Relation::OtherSource
            };
        }
        let has_same_arguments = self.arguments == theirs.arguments;
        if self.is_named && theirs.is_named {
            return if has_same_arguments {
                Relation::Doubtful
            } else {
                Relation::OtherRead
            };
        }
        let has_moved = self.folder == theirs.folder
            || self.location != theirs.location
            || !theirs.folder.exists();
        let is_same_step =
            self.pipeline == theirs.pipeline && self.step == theirs.step && has_moved;
        if has_same_arguments && (self.steps == theirs.steps || is_same_step) {
            Relation::Own
        } else {
            Relation::Doubtful
        }
    }

    /// Version 1 stored no owner, only a name: by default the pipeline, the step and the source,
    /// with `/` between them.
    fn relation_to_version_1(&self, label: &str, name: &str) -> Relation {
        let [pipeline, step, source] = name.splitn(3, '/').collect::<Vec<_>>()[..] else {
            return Relation::OtherSource;
        };
        let is_same_step = pipeline == self.pipeline && step == self.step;
        let plain = |path: &str| {
            Path::new(path)
                .components()
                .filter(|part| *part != Component::CurDir)
                .collect::<PathBuf>()
        };
        let is_alike = plain(source) == plain(label)
            || on_server(source).is_some_and(|it| Some(it) == on_server(label));
        if is_alike || is_same_step && !self.has_parameters {
            Relation::Doubtful
        } else {
            Relation::OtherSource
        }
    }

    /// Whether a cursor of the same `name` is that of another pipeline with another source.
    pub fn clashes_with(&self, theirs: &Self) -> bool {
        let is_same_pipeline = self.folder == theirs.folder && self.pipeline == theirs.pipeline;
        !is_same_pipeline && !self.has_source_of(theirs) && !theirs.is_source_gone()
    }

    /// Whether it is the same step of the same file, and only parameters can have made its source
    /// another.
    pub fn is_same_read_as(&self, theirs: &Self) -> bool {
        self.folder == theirs.folder
            && self.pipeline == theirs.pipeline
            && self.spelling == theirs.spelling
    }

    pub fn has_source_of(&self, theirs: &Self) -> bool {
        let has_moved_along = self.from_target.is_some() && self.from_target == theirs.from_target;
        self.subject == theirs.subject && (self.location == theirs.location || has_moved_along)
    }

    fn is_on_another_server(&self, theirs: &Self) -> bool {
        let database = on_server(&self.location);
        self.subject == theirs.subject
            && database.is_some()
            && database == on_server(&theirs.location)
    }

    /// Whether the step has been pointed at another source, or the old source has vanished as a
    /// moved one does.
    fn may_have_replaced_source_of(&self, theirs: &Self) -> bool {
        let is_same_step = self.pipeline == theirs.pipeline && self.step == theirs.step;
        let has_same_name =
            Path::new(&self.location).file_name() == Path::new(&theirs.location).file_name();
        is_same_step && self.folder == theirs.folder
            || (is_same_step || has_same_name) && theirs.is_source_gone()
    }

    fn is_source_gone(&self) -> bool {
        let path = Path::new(split_glob(&self.location).0.trim_end_matches('/'));
        if anabranch_storage::is_object(path) {
            matches!(anabranch_storage::is_folder(path), Ok(false))
                && matches!(anabranch_storage::stamp(path), Ok(None))
        } else {
            path.is_absolute() && !path.exists()
        }
    }
}

/// What follows the host and the port in a database's address.
fn on_server(address: &str) -> Option<&str> {
    let (_, rest) = address
        .split_once("://")
        .filter(|_| !anabranch_storage::is_object(address.as_ref()))?;
    // The host may be the path of a socket.
    let after_port = rest.rsplit_once(':').map_or(rest, |(_, after)| after);
    Some(after_port.split_once('/')?.1)
}

/// The relative path that leads from `target` to `source`, if both are on disk.
pub(crate) fn path_between(target: &Path, source: &Path) -> Option<PathBuf> {
    let shared = target
        .ancestors()
        .find(|above| above.is_absolute() && source.starts_with(above))?;
    let up = target
        .strip_prefix(shared)
        .ok()?
        .components()
        .map(|_| Component::ParentDir);
    Some(
        up.chain(source.strip_prefix(shared).ok()?.components())
            .collect(),
    )
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            step,
            pipeline,
            folder,
            location,
            subject,
            ..
        } = self;
        let subject = if subject.is_empty() {
            String::new()
        } else {
            format!(" ({subject})")
        };
        write!(
            f,
            "`{step}` of `{pipeline}` in {}, which read {location}{subject}",
            folder.display()
        )
    }
}
