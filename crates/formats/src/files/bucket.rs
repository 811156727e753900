//! Lists objects in a bucket.
//!
//! A commit to a folder changes its objects one by one, and says so in the folder's manifest before
//! it starts. So a listing counts only if the manifest is the same before it and after it. It
//! leaves out the objects that are still arriving, and waits for a commit that replaces or removes
//! any of those that it wants.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_commit::{MANIFEST, Manifest, TABLE_LOG, WORK, await_commit};
use anabranch_core::Result;
use anabranch_storage::{Object, Stamp, is_object, parent};

use super::{
    InputFile, Listing, MAX_LISTINGS, SeenFiles, invalid_glob, is_a_table, is_wanted,
    never_at_rest, refuse_segments, split_glob,
};

/// The objects of `pattern`, whose plain form is `path`.
pub(super) fn list(pattern: &str, path: PathBuf, seen: &SeenFiles) -> Result<Listing> {
    if !pattern.ends_with('/')
        && let Some(stamp) = anabranch_storage::stamp(&path)?
    {
        let files = vec![Arc::new(InputFile::new(path, pattern, stamp))];
        seen.note(pattern, None, &files, [])?;
        return Ok(Listing::of(files));
    }
    let search = Search::new(pattern)?;
    let mut folders = search.folders_above();
    for _ in 0..MAX_LISTINGS {
        let before = manifests(&folders)?;
        let objects = Object::new(search.root)?.descendants()?;
        let mut files = search.files(&objects)?;
        let inside = search.folders_inside(&objects, &files);
        if !inside.is_subset(&folders) {
            folders.extend(inside);
            continue;
        }
        if manifests(&folders)? != before {
            continue;
        }
        let is_disturbed = |(folder, manifest): &(&PathBuf, &Manifest)| {
            manifest
                .disturbed()
                .any(|file| search.wants(&folder.join(file)))
        };
        if let Some((folder, manifest)) = before.iter().find(is_disturbed) {
            await_commit(folder, manifest)?;
            continue;
        }
        for (folder, manifest) in &before {
            files.retain(|file| {
                !file
                    .path
                    .strip_prefix(folder)
                    .is_ok_and(|name| manifest.is_arriving(name))
            });
        }
        let commits = before
            .into_iter()
            .map(|(folder, manifest)| (folder, manifest.commit));
        seen.note(pattern, Some(search.root), &files, commits)?;
        return Ok(Listing::of(files));
    }
    Err(never_at_rest(pattern))
}

/// The manifests of those of the `folders` that have one.
fn manifests(folders: &BTreeSet<PathBuf>) -> Result<BTreeMap<PathBuf, Manifest>> {
    let found = folders
        .iter()
        .map(|folder| Ok(Manifest::for_reader(folder)?.map(|found| (folder.clone(), found))));
    found.filter_map(Result::transpose).collect()
}

struct Search<'a> {
    /// The folders before the first that has a wildcard.
    root: &'a Path,
    /// The rest, which may be empty.
    wild: &'a str,
    glob: glob::Pattern,
}

impl<'a> Search<'a> {
    fn new(pattern: &'a str) -> Result<Self> {
        let (base, wild) = split_glob(pattern);
        let glob = glob::Pattern::new(wild.trim_end_matches('/'))
            .map_err(|error| invalid_glob(pattern, &error))?;
        Ok(Self {
            root: Path::new(base.trim_end_matches('/')),
            wild,
            glob,
        })
    }

    /// Whether the glob matches the object that is `below` the root, or a folder above that object.
    fn matches(&self, below: &Path) -> bool {
        let options = glob::MatchOptions {
            require_literal_separator: true,
            ..glob::MatchOptions::new()
        };
        let is_match = |start: &Path| {
            !start.as_os_str().is_empty() && self.glob.matches_path_with(start, options)
        };
        self.wild.is_empty() || below.ancestors().any(is_match)
    }

    fn wants(&self, object: &Path) -> bool {
        object
            .strip_prefix(self.root)
            .is_ok_and(|below| self.matches(below) && is_wanted(below, self.wild))
    }

    fn files(&self, objects: &[(PathBuf, Stamp)]) -> Result<Vec<Arc<InputFile>>> {
        let mut files = Vec::new();
        for (below, stamp) in objects.iter().filter(|(below, _)| self.matches(below)) {
            if let Some(log) = below.ancestors().find(|folder| folder.ends_with(TABLE_LOG)) {
                return Err(is_a_table(parent(&self.root.join(log))));
            }
            if is_wanted(below, self.wild) {
                files.push(Arc::new(InputFile::below(
                    self.root,
                    self.root,
                    below,
                    stamp.clone(),
                )));
            }
        }
        let logs = objects
            .iter()
            .filter_map(|(below, _)| below.ancestors().find(|folder| folder.ends_with(TABLE_LOG)));
        let tables: BTreeSet<PathBuf> = logs
            .map(|log| parent(&self.root.join(log)).to_owned())
            .collect();
        // Whoever may read here may not be allowed to list further up.
        let is_above = |folder: &Path| folder != self.root && self.folders_above().contains(folder);
        let has_log =
            |folder: &Path| anabranch_storage::is_folder(&folder.join(TABLE_LOG)).unwrap_or(false);
        refuse_segments(&files, |folder| {
            Ok(tables.contains(folder) || is_above(folder) && has_log(folder))
        })?;
        Ok(files)
    }

    /// The root, and each folder that it may be a `key=value` folder of.
    fn folders_above(&self) -> BTreeSet<PathBuf> {
        let is_partition = |folder: &Path| {
            folder
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().contains(&b'='))
        };
        let folders = std::iter::successors(Some(self.root), |folder| {
            folder.parent().filter(|_| is_partition(folder))
        });
        folders
            .filter(|folder| is_object(folder))
            .map(Path::to_owned)
            .collect()
    }

    /// The folders above `files` that a run has written or is writing, by what the listed `objects`
    /// show.
    fn folders_inside(
        &self,
        objects: &[(PathBuf, Stamp)],
        files: &[Arc<InputFile>],
    ) -> BTreeSet<PathBuf> {
        let above: BTreeSet<&Path> = files
            .iter()
            .flat_map(|file| file.path.ancestors())
            .collect();
        let is_ours = |path: &&Path| path.ends_with(MANIFEST) || path.ends_with(WORK);
        let ours = objects
            .iter()
            .filter_map(|(below, _)| below.ancestors().find(is_ours));
        let folders = ours.map(|ours| parent(&self.root.join(ours)).to_owned());
        folders
            .filter(|folder| above.contains(folder.as_path()))
            .collect()
    }
}
