//! Finds the transformation or the job that a step or an entry names.

use std::path::{Path, PathBuf};

use anabranch_pipeline::quote;
use itertools::Itertools;

use super::Step;
use crate::names::is_built_in;
use crate::project::normal;
use crate::variables::{Part, Template};
use crate::xml::Tag;

/// A file that is not where its path says is looked for below so many folders above this one.
const MAX_FOLDERS_UP: usize = 6;

/// A file that is to run.
pub(crate) struct Reference {
    /// As a task names it.
    pub path: String,
    /// Where it is, if that is known now.
    pub file: Option<PathBuf>,
}

impl Step<'_> {
    /// The name of the file: its `filename`, or its place in a repository, with this `extension`.
    pub fn file_name(&mut self, extension: &str) -> Template {
        let xml = self.xml;
        xml.skip("specification_method|trans_object_id|job_object_id");
        let name = xml.text("transname|jobname|trans_name|job_name");
        let folder = xml.text("directory|directory_path").unwrap_or("/");
        match name.filter(|_| {
            xml.text("filename").is_none() || xml.code("specification_method") == "rep_name"
        }) {
            Some(name) => {
                self.resolve(&format!("{folder}/{name}.{extension}"), xml.get("filename"))
            }
            None => {
                let mut name = self.template(xml.get("filename"));
                // In a repository, a file's path needs no extension.
                if let Some(Part::Text(end)) = name.0.last_mut()
                    && !crate::is_importable(Path::new(end))
                    && !end.ends_with('/')
                {
                    *end += &format!(".{extension}");
                }
                name
            }
        }
    }

    /// The file that `name` stands for: the one at that path, or else the nearest whose path ends as it does.
    pub fn find_file(&mut self, name: &Template, place: Tag<'_>) -> Option<PathBuf> {
        let plain = |text: &str| {
            text.replace('\\', "/")
                .trim_start_matches("file://")
                .to_owned()
        };
        let current = name
            .current()
            .map(|path| self.file.folder().join(plain(&path)));
        if let Some(path) = current.ok().filter(|path| path.is_file()) {
            return Some(normal(&path));
        }
        let Some(Part::Text(end)) = name.0.last() else {
            return None;
        };
        let end = plain(end);
        let names = end
            .split('/')
            .filter(|it| !["", ".", ".."].contains(it))
            .collect_vec();
        // The start of a file's own name may be in a variable.
        let is_whole_name = end.contains('/') || name.0.len() == 1;
        let root = self.scope.project().map(|it| it.root());
        let folders = self.file.folder().ancestors().take(MAX_FOLDERS_UP + 1);
        let folders =
            folders.take_while(|folder| root.is_none_or(|root| normal(folder).starts_with(root)));
        let endings = (0..names.len()).map(|skipped| names[skipped..].join("/"));
        let mut candidates = endings
            .cartesian_product(folders.collect_vec())
            .map(|(ending, folder)| folder.join(ending));
        let found = normal(&candidates.find(|path| is_whole_name && path.is_file())?);
        let shown = relative(&found, self.file.folder());
        self.differs(&format!(
            "takes {} for the file that its `{}` names",
            shown.display(),
            place.name()
        ));
        Some(found)
    }

    /// The file that the step runs, which has this `extension` if it is in a repository.
    pub fn reference(&mut self, extension: &str) -> Reference {
        let place = self.xml.get("filename");
        let name = self.file_name(extension);
        let variables = name.variables();
        let is_dynamic = match self.scope.project() {
            Some(project) => {
                variables.iter().any(|it| project.sets(it))
                    && name.0.iter().skip(1).any(is_variable)
            }
            None => variables.iter().any(|it| !is_built_in(it)),
        };
        if is_dynamic {
            let known = name
                .current()
                .ok()
                .map(|path| self.file.folder().join(path));
            return Reference {
                file: known.filter(|path| path.is_file()),
                path: self.path(name, place),
            };
        }
        let Some(file) = self.find_file(&name, place) else {
            if name.0.is_empty() || variables.is_empty() {
                self.differs("names a file that is not there");
            }
            let path = if name.0.is_empty() {
                "unnamed".to_owned()
            } else {
                self.path(name, place)
            };
            return Reference { path, file: None };
        };
        let way = relative(&file, self.file.folder());
        let path = match self.scope.project().and_then(|it| it.target_of(&file)) {
            Some(target) => way.with_file_name(target),
            None => self.file.way.join(way),
        };
        Reference {
            path: quote::literal(&path.to_string_lossy()),
            file: Some(file),
        }
    }
}

fn is_variable(part: &Part) -> bool {
    matches!(part, Part::Variable(..))
}

/// The way to `file` from `folder`. Both start at the root.
pub(crate) fn relative(file: &Path, folder: &Path) -> PathBuf {
    let folder = normal(folder);
    let shared = folder
        .iter()
        .zip(file)
        .take_while(|(ours, theirs)| ours == theirs)
        .count();
    let up = folder.iter().skip(shared).map(|_| "..".as_ref());
    up.chain(file.iter().skip(shared)).collect()
}
