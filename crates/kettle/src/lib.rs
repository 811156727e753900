//! Translates the files of Kettle and Hop into the text of pipelines and workflows. It runs nothing.
//!
//! Follow one step. [`import`] reads the `xml` into a `document`, whose `graph` is walked from its
//! sources. The step's type picks one of the `steps`, which gets a `Step`: the XML, and a `Stream` that
//! says what is known of its input's fields. It reads its options, builds SQL from each field's `Value`,
//! and adds our verbs to the `Draft`, which `render` turns into YAML.
//!
//! A pipeline's writes land when it ends. So where a step must see what an earlier one has done, the
//! transformation is cut into *stages*, each a pipeline, which a small workflow runs in turn. A `job`
//! becomes a workflow too, with a task for each of its `entries`. The files of a folder share a `project`.
//!
//! Nothing is lost in silence. Each element remembers whether it was read, and an option that is
//! set and was not read is a blocker, as is anything that a step refuses. Translation goes on past
//! a blocker, so that all come at once.

mod document;
mod draft;
mod entries;
mod graph;
mod job;
mod names;
mod project;
mod render;
mod secret;
mod sql;
mod step;
mod steps;
mod stream;
mod unit_test;
mod value;
mod variables;
mod xml;
mod yaml;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anabranch_pipeline::{Diagnostic, parameter_name};
use itertools::Itertools;

use crate::document::Document;
use crate::draft::Draft;
use crate::names::{is_built_in, is_of_user};
use crate::unit_test::UnitTest;
use crate::variables::Scope;

pub use entries::supported_entries;
pub use project::Project;
pub use steps::supported_steps;

/// The parameter with which a small workflow asks its own Kettle file for one stage.
const STAGE: &str = "anabranch_stage";
/// The parameter that has a Hop pipeline run as the unit test of this name.
const UNIT_TEST: &str = "anabranch_unit_test";

/// What a translation depends on, beside the file.
#[derive(Clone, Default)]
pub struct Options<'a> {
    /// Values of variables, which become the defaults of the pipeline's parameters.
    pub variables: BTreeMap<String, String>,
    /// The way from the folder in which the pipeline will be to that of the file. Empty if they are
    /// one.
    pub way_to_file: PathBuf,
    /// What becomes of the translation.
    pub purpose: Purpose<'a>,
}

/// What a translation is for.
#[derive(Clone, Default)]
pub enum Purpose<'a> {
    /// It runs now.
    #[default]
    Run,
    /// It runs now, as a task of a workflow, which gives it all of its variables.
    Task,
    /// The rows of the step of this name are shown.
    Preview(String),
    /// It is printed.
    Print,
    /// It is saved under this name, and so is any other file that it needs.
    Save(String),
    /// It is saved as a part of this project.
    Project(&'a Project),
}

/// What has come of a file. The places of its messages are in `source`.
#[derive(Default)]
pub struct Import {
    /// The file's text, with its passwords masked.
    pub source: String,
    /// The pipeline or the workflow, unless there are blockers.
    pub text: Option<String>,
    /// The names and the texts of the files that belong beside it.
    pub companions: Vec<(String, String)>,
    /// What could not be carried over.
    pub blockers: Vec<Diagnostic>,
    /// The types of the steps that have blockers.
    pub blocking_types: BTreeSet<String>,
    /// Where the pipeline does something else than the file.
    pub differences: Vec<Diagnostic>,
    /// For each of the file's steps, the `step` or `step.output` that has its rows.
    pub steps: BTreeMap<String, String>,
    /// The given variables on which the translation depends.
    pub used: BTreeSet<String>,
    /// Those of them whose values are not in the text, and must be given to the run.
    pub withheld: Vec<String>,
}

/// Whether the file is Kettle's or Hop's, by its name.
pub fn is_importable(path: &Path) -> bool {
    has_extension(path, &["ktr", "hpl"]) || is_job(path)
}

/// Whether the file is a job of Kettle's or a workflow of Hop's, by its name.
pub fn is_job(path: &Path) -> bool {
    has_extension(path, &["kjb", "hwf"])
}

fn has_extension(path: &Path, known: &[&str]) -> bool {
    let extension = path.extension().unwrap_or_default();
    known.iter().any(|it| extension.eq_ignore_ascii_case(it))
}

/// Translates the file at `path`.
pub fn import(path: &Path, options: &Options<'_>) -> Import {
    let mut import = Import::default();
    let file = Document::read(path).and_then(|text| {
        import.source = xml::without_passwords(&text);
        Document::parse(path, &text, options.way_to_file.clone())
    });
    let unit_test = |file: &Document| {
        let name = options.variables.get(UNIT_TEST);
        name.map(|name| UnitTest::find(file, name)).transpose()
    };
    match file.and_then(|file| Ok((unit_test(&file)?, file))) {
        Ok((test, file)) => translate(&file, test.as_ref(), options, import),
        Err(error) => Import {
            blockers: vec![error],
            ..import
        },
    }
}

fn translate(
    file: &Document,
    test: Option<&UnitTest>,
    options: &Options<'_>,
    mut import: Import,
) -> Import {
    let attempt = |wanted_originals| {
        let mut draft = Draft {
            is_workflow: file.is_job(),
            wanted_originals,
            ..Draft::default()
        };
        let scope = Scope::of_file(file, options, test, &mut draft);
        let shown = match file.is_job() {
            true => job::translate(file, &scope, &mut draft),
            false => graph::translate_main(file, &scope, &mut draft),
        };
        (draft, shown)
    };
    let (mut draft, mut shown) = attempt(HashSet::new());
    // A source must keep the original texts that a step below it turns out to write.
    if !draft.wanted_originals.is_empty() {
        (draft, shown) = attempt(draft.wanted_originals);
    }
    account_for_variables(&draft, options, &mut import);
    if draft.blockers.is_empty() {
        let stage = match &options.purpose {
            Purpose::Preview(step) => shown.get(step).map(|rows| draft.nodes[rows.node].stage),
            _ => options.variables.get(STAGE).and_then(|it| it.parse().ok()),
        };
        import.text = Some(render::main_file(&mut draft, file, options, stage));
        import.companions = std::mem::take(&mut draft.companions);
    }
    let references = shown
        .into_iter()
        .map(|(name, rows)| (name, draft.reference(&rows)));
    import.steps = references.collect();
    import.differences.extend(draft.differences);
    Import {
        blockers: draft.blockers.into_iter().sorted().collect(),
        blocking_types: draft.blocking_types,
        ..import
    }
}

/// Says what has become of each given variable.
fn account_for_variables(draft: &Draft, options: &Options<'_>, import: &mut Import) {
    for name in options.variables.keys() {
        let is_used = draft.knows_variable(name) || [STAGE, UNIT_TEST].contains(&name.as_str());
        import.used.extend(is_used.then(|| name.clone()));
        let parameter = draft.parameters.get(&parameter_name(name));
        let is_ours = parameter.is_some_and(|it| !is_of_user(&it.variable));
        let is_withheld =
            secret::is_secret(name) || is_ours && matches!(options.purpose, Purpose::Task);
        let is_passed = matches!(options.purpose, Purpose::Task)
            || draft.is_workflow && matches!(options.purpose, Purpose::Run);
        match &options.purpose {
            _ if is_used && is_withheld && is_passed => import.withheld.push(name.clone()),
            _ if is_used && is_withheld => {
                let kept_out = Diagnostic::new(format!(
                    "`{name}` may be a secret, so the value that was given is not used"
                ));
                let help = format!("set {} in the environment", parameter_name(name));
                import.differences.push(kept_out.help(help));
            }
            Purpose::Task | Purpose::Project(_) => {}
            _ if is_used || is_built_in(name) => {}
            _ => import.differences.push(Diagnostic::new(format!(
                "the parameter `{name}` has no effect on this file"
            ))),
        }
    }
}
