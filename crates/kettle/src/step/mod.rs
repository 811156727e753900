//! What the translation of one step works with, or that of one entry of a job.
//!
//! It starts from the rows that come in (`inputs`), reads its `options`, changes their `fields`,
//! and ends with the rows that leave by each hop (`outputs`). Many steps also have a `placement`, a
//! `condition`, a `connection` or `groups`. One that reads what another has written needs `stages`.
//!
//! A method that meets a problem notes a blocker, and returns something harmless.

pub(crate) mod caller;
mod condition;
mod connection;
mod fields;
mod groups;
mod inputs;
mod lazy;
mod options;
mod outputs;
mod placement;
mod references;
pub(crate) mod stages;
pub(crate) mod translation;

use std::collections::HashMap;

use anabranch_pipeline::Diagnostic;
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::Value as Json;

use crate::document::Document;
use crate::draft::{Draft, Output};
use crate::stream::Stream;
use crate::variables::Scope;
use crate::xml::Tag;
use caller::{Caller, Exits, Traffic};
use stages::Timing;
use translation::Translation;

pub(crate) use connection::{Connection, Product};
pub(crate) use fields::Field;
pub(crate) use outputs::{Fault, Finished};
pub(crate) use references::relative;

/// Options of any step that have no bearing on the rows, or that only matter through others.
const HARMLESS: &str = "GUI attributes custom_distribution remotesteps target_step_partitioning loadbalance length \
    precision value_length value_precision target_length target_precision buffer_size use_batch \
    lazy_conversion lazy_conversion_active add_to_result_filenames add_filename_result addresultfile isaddresult \
    AddToResult schema_definition create_parent_folder createParentFolder storage_type";

pub(crate) struct Step<'a> {
    pub xml: Tag<'a>,
    pub file: &'a Document,
    pub scope: &'a Scope<'a>,
    pub draft: &'a mut Draft,
    pub caller: &'a Caller,
    /// The step's name in the pipeline.
    pub name: String,
    /// The rows as they are so far.
    pub rows: Stream,
    /// Whether its rows go back to the transformation that calls this one.
    pub returns: bool,
    pub timing: Timing,
    /// By their names, the steps whose rows it counts.
    pub watched: HashMap<&'a str, Traffic>,
    exits: Exits<'a>,
    /// The streams that have not been taken, each with its sender.
    inputs: Vec<(&'a str, Stream)>,
    /// The entries of a `derive` that is yet to be added.
    pending: IndexMap<String, String>,
    /// The columns that must not leave the step.
    temporary: Vec<String>,
    /// The rows for certain targets. If there are any, no other target gets rows.
    sent: Vec<(&'a str, Stream)>,
    rejected: Vec<Stream>,
    first_node: usize,
    /// The node that writes the rows, which then stands for the step.
    pub sink: Option<Output>,
    pub differences: Vec<String>,
    is_blocked: bool,
    /// Whether it needs rows and gets none, so that it is left out.
    is_idle: bool,
}

impl<'a> Step<'a> {
    pub fn new(
        file: &'a Document,
        scope: &'a Scope<'a>,
        draft: &'a mut Draft,
        caller: &'a Caller,
        xml: Tag<'a>,
        name: String,
        exits: Exits<'a>,
    ) -> Self {
        Self {
            first_node: draft.nodes.len(),
            xml,
            file,
            scope,
            draft,
            caller,
            name,
            exits,
            rows: Stream::default(),
            returns: false,
            timing: Timing::default(),
            watched: HashMap::new(),
            inputs: Vec::new(),
            pending: IndexMap::new(),
            temporary: Vec::new(),
            sent: Vec::new(),
            rejected: Vec::new(),
            sink: None,
            differences: Vec::new(),
            is_blocked: false,
            is_idle: false,
        }
    }

    /// `found` is the translation of the step's kind, or else advice. `has_senders` is set even if
    /// none gives rows.
    pub fn translate(
        &mut self,
        found: Result<&Translation, &str>,
        inputs: Vec<(&'a str, Stream)>,
        has_senders: bool,
    ) -> Finished {
        let kind = self.xml.get("type");
        let translation = match found {
            Ok(translation) => translation,
            Err(advice) => {
                let name = kind.value().unwrap_or_default();
                self.refuse(
                    kind,
                    &format!("is a {name} step, which is not carried over"),
                    advice,
                );
                self.rows = Stream::unknown();
                return self.finish();
            }
        };
        // An ExecSQL that runs once does so as the transformation starts, whatever its hops.
        let is_at_start = self.xml.code("type") == "execsql" && !self.xml.is("execute_each_row");
        let takes_rows = translation.extends_rows || self.names_sources_by_rows();
        if inputs.is_empty()
            && (has_senders && takes_rows || translation.needs_rows)
            && !is_at_start
        {
            self.leave_out();
            return self.finish();
        }
        self.inputs = inputs;
        if let Some((handler, _)) = self.exits.errors
            && !translation.takes_error_hop
        {
            self.refuse(
                handler,
                "has an error hop, which is not carried over for this step",
                "test the rows in a `check` with `on_fail: reject` above it",
            );
        }
        (translation.translate)(self);
        // A source that takes no rows only comes after the steps that send some.
        if let Some((sender, _)) = self.inputs.first().filter(|_| translation.needs_rows) {
            self.refuse(
                kind,
                &format!("gets rows from `{sender}`, for which it has no use here"),
                "",
            );
        }
        let finished = self.finish();
        self.xml
            .skip("name|description|distribute|copies|partitioning|cluster_schema");
        self.refuse_unread_options(HARMLESS);
        finished
    }

    /// Whether it is a source whose files, documents or values come from its input.
    fn names_sources_by_rows(&self) -> bool {
        let options = self
            .xml
            .all("accept_filenames|IsInFields|filefield|lookup|execute_each_row");
        let has_file_field =
            self.xml.code("type") == "csvinput" && self.xml.get("filename_field").is_set();
        has_file_field || options.into_iter().any(Tag::is_set)
    }

    /// Gives up a step that needs rows and gets none.
    pub fn leave_out(&mut self) {
        self.is_idle = true;
        self.differs("gets no rows, and is left out");
    }

    /// Refuses each option that is set and has not been read, but for the `harmless` ones.
    pub fn refuse_unread_options(&mut self, harmless: &str) {
        let harmless = harmless.split_whitespace().collect_vec();
        for option in self
            .xml
            .unread(&harmless)
            .into_iter()
            .unique_by(|option| option.name())
        {
            self.refuse_option(option, "");
        }
    }

    /// Notes a blocker. `what` follows the step's name.
    pub fn refuse(&mut self, place: Tag<'_>, what: &str, help: &str) {
        let mut blocker = self.about(what).at(place.span);
        blocker.help = (!help.is_empty()).then(|| help.to_owned());
        if !self.draft.blockers.contains(&blocker) {
            self.draft.blockers.push(blocker);
        }
        self.draft
            .blocking_types
            .insert(self.xml.text("type").unwrap_or_default().to_owned());
        self.is_blocked = true;
    }

    /// Notes a blocker if the option is set.
    pub fn refuse_option(&mut self, option: Tag<'_>, help: &str) {
        if option.is_set() {
            option.value();
            self.refuse(
                option,
                &format!(
                    "has the option `{}`, which is not carried over",
                    option.name()
                ),
                help,
            );
        }
    }

    /// Notes a blocker for a code that is unknown, or that stands for something which is not
    /// carried over.
    pub fn refuse_code(&mut self, option: Tag<'_>, help: &str) {
        let what = format!(
            "has the {} `{}`, which is not carried over",
            option.name(),
            option.value().unwrap_or_default()
        );
        self.refuse(option, &what, help);
    }

    /// Says where the pipeline does something else than Kettle. `what` follows the step's name.
    pub fn differs(&mut self, what: &str) {
        let difference = self.about(what).at(self.xml.get("name").span);
        if !self.differences.contains(&difference.message) {
            self.differences.push(difference.message.clone());
            self.draft.differences.push(difference);
        }
    }

    fn about(&self, what: &str) -> Diagnostic {
        Diagnostic::new(format!(
            "`{}` {what}",
            self.xml.text("name").unwrap_or_default()
        ))
    }

    /// Disowns the verbs so far, which are those of other steps too.
    pub fn start_here(&mut self) {
        self.first_node = self.draft.nodes.len();
    }

    /// Adds a verb that reads the rows, and makes its output the rows.
    pub fn emit(&mut self, verb: &'static str, value: Json) {
        self.emit_with(verb, value, &[]);
    }

    /// Adds a verb to the pipeline, with `others` as further inputs.
    pub fn emit_with(&mut self, verb: &'static str, value: Json, others: &[&Stream]) {
        self.flush();
        let [keeps_own, keeps_others] = lazy::are_kept(verb, &self.rows, others);
        if !keeps_own {
            self.rows = self.without_originals(self.rows.clone());
        }
        let mut inputs = vec![self.rows.clone()];
        for &rows in others {
            inputs.push(match keeps_others {
                true => rows.clone(),
                false => self.without_originals(rows.clone()),
            });
        }
        let from = inputs.into_iter().filter_map(|rows| {
            let has_columns = rows.is_open || !rows.fields.is_empty();
            Some(self.in_this_stage(rows.from?, has_columns))
        });
        let from = from.collect();
        self.rows.from = Some(self.add_node(verb, value, from, self.timing.stage));
        if !matches!(
            verb,
            "derive" | "select" | "drop" | "rename" | "sort" | "log" | "check"
        ) {
            self.rows
                .fields
                .values_mut()
                .for_each(|value| value.files = None);
        }
        self.rows.is_one_row &= matches!(verb, "derive" | "select" | "drop" | "rename");
    }

    /// Does `work` on other `rows`, and returns what has become of them.
    pub fn aside(&mut self, rows: Stream, work: impl FnOnce(&mut Self)) -> Stream {
        self.flush();
        let main = std::mem::replace(&mut self.rows, rows);
        work(self);
        self.flush();
        std::mem::replace(&mut self.rows, main)
    }

    /// Does `work` on a copy of the rows.
    pub fn branch(&mut self, work: impl FnOnce(&mut Self)) -> Stream {
        self.flush();
        self.aside(self.rows.clone(), work)
    }

    /// Writes what `prepare` makes of the rows, to the target that it returns. The rows go on as
    /// they were.
    pub fn write(&mut self, prepare: impl FnOnce(&mut Self) -> Json) {
        let written = self.branch(|step| {
            let target = prepare(step);
            match (target["table"].as_str(), target.get("database")) {
                (Some(table), _) => step.changes_table(table),
                (None, Some(_)) => step.changes(stages::Effect::AnyTable),
                (None, None) => step.changes(stages::Effect::Files),
            }
            if target.get("values").or(target.get("statement")).is_none() {
                step.tidy();
                step.refuse_if_cut();
            }
            step.emit("write", target);
        });
        self.sink = written.from;
    }
}
