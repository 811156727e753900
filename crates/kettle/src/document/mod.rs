//! A transformation or a job, of either product.

pub(crate) mod surroundings;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf, absolute};

use anabranch_pipeline::Diagnostic;

use crate::xml::{self, Element, Tag};
use surroundings::Surroundings;

const MAX_FILE_BYTES: u64 = 32 << 20;

pub(crate) struct Document {
    root: Element,
    /// From the root.
    pub path: PathBuf,
    /// The way to its folder from that of the pipeline.
    pub way: PathBuf,
    pub surroundings: Surroundings,
}

impl Document {
    pub fn read(path: &Path) -> Result<String, Diagnostic> {
        let mut text = String::new();
        match File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        {
            Ok(bytes) if bytes as u64 > MAX_FILE_BYTES => {
                Err(format!("{} is larger than 32 MiB", path.display()))
            }
            Ok(_) => Ok(text),
            Err(error) => Err(format!("{}: {error}", path.display())),
        }
        .map_err(Diagnostic::new)
    }

    pub fn parse(path: &Path, text: &str, way: PathBuf) -> Result<Self, Diagnostic> {
        let root = xml::parse(text)?;
        let name = root.tag().name();
        let span = root.tag().span;
        match name {
            "transformation" | "pipeline" | "job" | "workflow" => {}
            _ => {
                return Err(Diagnostic::new(format!(
                    "`<{name}>` starts no transformation, pipeline, job or workflow"
                ))
                .at(span));
            }
        }
        let path = absolute(path)
            .map_err(|error| Diagnostic::new(format!("{}: {error}", path.display())))?;
        let surroundings = Surroundings::find(&path, matches!(name, "pipeline" | "workflow"))?;
        Ok(Self {
            root,
            path,
            way,
            surroundings,
        })
    }

    pub fn xml(&self) -> Tag<'_> {
        self.root.tag()
    }

    pub fn is_hop(&self) -> bool {
        matches!(self.xml().name(), "pipeline" | "workflow")
    }

    pub fn is_job(&self) -> bool {
        matches!(self.xml().name(), "job" | "workflow")
    }

    /// The element that has its name and its parameters.
    fn head(&self) -> Tag<'_> {
        match self.is_job() {
            true => self.xml(),
            false => self.xml().get("info"),
        }
    }

    /// The name, the default and the description of each of its parameters.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, &str, Option<&str>)> {
        let parameters = self.head().all("parameters/parameter").into_iter();
        parameters.filter_map(|it| {
            Some((
                it.text("name")?,
                it.text("default_value").unwrap_or_default(),
                it.text("description"),
            ))
        })
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn name(&self) -> &str {
        let stem = self.path.file_stem().and_then(|stem| stem.to_str());
        let given = self
            .head()
            .text("name")
            .filter(|_| !self.head().is("name_sync_with_filename"));
        given.or(stem).unwrap_or("pipeline")
    }

    pub fn description(&self) -> Option<&str> {
        self.head().text("description")
    }

    /// The longer description, and the notes on the canvas.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        let notes = self
            .head()
            .all("extended_description")
            .into_iter()
            .chain(self.xml().all("notepads/notepad/note"));
        notes.filter_map(Tag::value)
    }

    /// The element at `path` that is called `name`: a shared one, or else the file's own.
    pub fn definition(&self, path: &str, name: &str) -> Option<Tag<'_>> {
        let shared = self
            .surroundings
            .shared
            .tag()
            .all(path.rsplit('/').next().unwrap_or(path));
        let mut all = shared.into_iter().chain(self.xml().all(path));
        all.find(|found| {
            found
                .text("name")
                .is_some_and(|own| own.eq_ignore_ascii_case(name))
        })
    }
}
