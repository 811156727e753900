//! A `.ktr` or `.hpl` file.

pub(crate) mod surroundings;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf, absolute};

use anabranch_pipeline::Diagnostic;

use crate::xml::{self, Element, Tag};
use surroundings::Surroundings;

const MAX_FILE_BYTES: u64 = 32 << 20;

pub(crate) struct Transformation {
    root: Element,
    /// From the root.
    pub path: PathBuf,
    /// The way to its folder from that of the pipeline.
    pub way: PathBuf,
    pub surroundings: Surroundings,
}

impl Transformation {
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
            "transformation" | "pipeline" => {}
            "job" | "workflow" => {
                let job =
                    Diagnostic::new(format!("this is a {name}, which is not imported")).at(span);
                return Err(job.help(
                    "import what it runs, and chain those with `anabranch job add --after`",
                ));
            }
            _ => {
                return Err(Diagnostic::new(format!(
                    "`<{name}>` starts no transformation or pipeline"
                ))
                .at(span));
            }
        }
        let path = absolute(path)
            .map_err(|error| Diagnostic::new(format!("{}: {error}", path.display())))?;
        let surroundings = Surroundings::find(&path, name == "pipeline")?;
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
        self.xml().name() == "pipeline"
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn name(&self) -> &str {
        let stem = self.path.file_stem().and_then(|stem| stem.to_str());
        let given = self
            .xml()
            .text("info/name")
            .filter(|_| !self.xml().is("info/name_sync_with_filename"));
        given.or(stem).unwrap_or("pipeline")
    }

    pub fn description(&self) -> Option<&str> {
        self.xml().text("info/description")
    }

    /// The longer description, and the notes on the canvas.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        let notes = self
            .xml()
            .all("info/extended_description")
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
