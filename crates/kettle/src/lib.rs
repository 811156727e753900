//! Translates a Kettle transformation or a Hop pipeline into the text of a pipeline file. It runs
//! nothing.
//!
//! Follow one step. [`import`] reads the `xml` into a `transformation`, whose `graph` is walked
//! from its sources. The step's type picks one of the `steps`, which gets a `Step`: the XML, and a
//! `Stream` that says what is known of its input's fields. It reads its options, builds SQL from
//! each field's `Value`, and adds our verbs to the `Draft`, which at last becomes `yaml`.
//!
//! Nothing is lost in silence. Each element remembers whether it was read, and an option that is
//! set and was not read is a blocker, as is anything that a step refuses. Translation goes on past
//! a blocker, so that all come at once.

mod draft;
mod graph;
mod secret;
mod sql;
mod step;
mod steps;
mod stream;
mod transformation;
mod value;
mod variables;
mod xml;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anabranch_pipeline::Diagnostic;

use crate::draft::Draft;
use crate::transformation::Transformation;
use crate::variables::Scope;

pub use steps::supported_steps;

/// What a translation depends on, beside the file.
#[derive(Clone, Default)]
pub struct Options {
    /// Values of variables, which become the defaults of the pipeline's parameters.
    pub variables: BTreeMap<String, String>,
    /// The way from the folder in which the pipeline will be to that of the file. Empty if they are
    /// one.
    pub way_to_file: PathBuf,
}

/// What has come of a file. The places of its messages are in `source`.
#[derive(Default)]
pub struct Import {
    /// The file's text, with its passwords masked.
    pub source: String,
    /// The pipeline, unless there are blockers.
    pub pipeline: Option<String>,
    /// What could not be carried over.
    pub blockers: Vec<Diagnostic>,
    /// The types of the steps that have blockers.
    pub blocking_types: BTreeSet<String>,
    /// Where the pipeline does something else than the file.
    pub differences: Vec<Diagnostic>,
    /// For each of the file's steps, the `step` or `step.output` that has its rows.
    pub steps: BTreeMap<String, String>,
}

/// Whether the file is Kettle's or Hop's, by its name.
pub fn is_importable(path: &Path) -> bool {
    path.extension().is_some_and(|extension| {
        ["ktr", "hpl"]
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
    })
}

/// Translates the file at `path`.
pub fn import(path: &Path, options: &Options) -> Import {
    let mut import = Import::default();
    let file = Transformation::read(path).and_then(|text| {
        import.source = xml::without_passwords(&text);
        Transformation::parse(path, &text, options.way_to_file.clone())
    });
    let file = match file {
        Ok(file) => file,
        Err(error) => {
            return Import {
                blockers: vec![error],
                ..import
            };
        }
    };
    let mut draft = Draft::default();
    let scope = Scope::of_file(&file, &options.variables, &mut draft);
    let outcome = graph::translate_main(&file, &scope, &mut draft);
    for name in options
        .variables
        .keys()
        .filter(|name| !draft.knows_variable(name) && !variables::is_built_in(name))
    {
        import.differences.push(Diagnostic::new(format!(
            "the parameter `{name}` has no effect on this file"
        )));
    }
    for name in options
        .variables
        .keys()
        .filter(|name| draft.knows_variable(name) && secret::is_secret(name))
    {
        let kept_out = Diagnostic::new(format!(
            "`{name}` may be a secret, so the value that was given is not used"
        ));
        import.differences.push(kept_out.help(format!(
            "set {} in the environment",
            variables::identifier(name)
        )));
    }
    if draft.is_empty() && draft.blockers.is_empty() {
        draft
            .blockers
            .push(Diagnostic::new("the file has no step that runs"));
    }
    import.steps = outcome
        .shown
        .into_iter()
        .map(|(name, rows)| (name, draft.reference(&rows)))
        .collect();
    import.pipeline = draft.blockers.is_empty().then(|| draft.render(&file));
    import.differences.extend(draft.differences);
    draft.blockers.sort();
    Import {
        blockers: draft.blockers,
        blocking_types: draft.blocking_types,
        ..import
    }
}
