//! The files that one document is made of. Each has a range of offsets of its own, so a [`Span`] tells
//! its file too.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Span;

/// The files of a document. The first is the pipeline's or the workflow's own.
#[derive(Clone, Debug, Default)]
pub struct SourceMap(Vec<SourceFile>);

/// One file. A block that is used twice is two.
#[derive(Clone, Debug)]
pub struct SourceFile {
    /// What messages call it.
    pub name: String,
    /// The file's text.
    pub text: Arc<str>,
    /// The offset of its first byte.
    pub start: usize,
    /// The way to its folder from that of the first file.
    pub folder: PathBuf,
    /// For a block, the step that uses it.
    pub used_at: Option<Span>,
}

impl SourceMap {
    /// A document of one file.
    pub fn of(name: &str, text: &str) -> Self {
        let mut map = Self::default();
        map.add(name.to_owned(), text, PathBuf::new(), None);
        map
    }

    /// Returns the offset of the file's first byte.
    pub(crate) fn add(
        &mut self,
        name: String,
        text: &str,
        folder: PathBuf,
        used_at: Option<Span>,
    ) -> usize {
        let start = self.end();
        self.0.push(SourceFile {
            name,
            text: text.into(),
            start,
            folder,
            used_at,
        });
        start
    }

    /// The first offset that belongs to no file. An error can point just past a file's last byte.
    pub(crate) fn end(&self) -> usize {
        self.0.last().map_or(0, |it| it.start + it.text.len() + 1)
    }

    /// Has messages call the first file by this `name`.
    pub fn rename_first(&mut self, name: String) {
        if let Some(first) = self.0.first_mut() {
            first.name = name;
        }
    }

    /// Every file.
    pub fn files(&self) -> &[SourceFile] {
        &self.0
    }

    /// The position of the file that holds `span`.
    pub fn position(&self, span: Span) -> usize {
        let later = self.0.partition_point(|file| file.start <= span.start);
        later.saturating_sub(1)
    }

    /// What is written at `span`.
    pub fn text_at(&self, span: Span) -> &str {
        let text = self.0.get(self.position(span));
        text.and_then(|it| it.text.get(span.start - it.start..span.end - it.start))
            .unwrap_or_default()
    }

    /// Where a relative path at `span` starts, if the first file is in `folder`.
    pub fn folder_at(&self, span: Span, folder: &Path) -> PathBuf {
        match self.0.get(self.position(span)) {
            Some(file) if !file.folder.as_os_str().is_empty() => folder.join(&file.folder),
            _ => folder.to_owned(),
        }
    }
}
