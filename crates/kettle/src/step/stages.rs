//! Cuts a transformation into stages, where a step must see what an earlier one has done.
//!
//! A pipeline's writes land when it ends. Each step knows which writes above it have yet to land. If it
//! reads what one of them changes, it moves to the next stage, and its rows follow it through a file.

use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::Step;
use crate::draft::{Fallback, Node, Output, Parameter, Task};
use crate::names::{CARRIED_FOLDER, CARRIED_ROWS};
use crate::sql;
use crate::value::{Kind, Value};
use crate::variables::{Need, declare};

/// A file needs a column, and a stream need not have one.
const ONLY_COLUMN: &str = "row_";

/// What a step changes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Effect {
    /// The table of this name, in lower case and without its schema.
    Table(String),
    AnyTable,
    Files,
}

/// When a step runs.
#[derive(Clone, Default)]
pub(crate) struct Timing {
    pub stage: usize,
    /// What the steps before it have changed in this stage.
    effects: Vec<Effect>,
}

impl Timing {
    /// That of a step which comes after all of these.
    pub fn after<'a>(earlier: impl IntoIterator<Item = &'a Self>) -> Self {
        let last = earlier.into_iter().max_set_by_key(|it| it.stage);
        Self {
            stage: last.first().map_or(0, |it| it.stage),
            effects: last
                .iter()
                .flat_map(|it| it.effects.clone())
                .unique()
                .collect(),
        }
    }

    /// The same, for the steps of a block.
    pub fn in_first_stage(&self) -> Self {
        Self {
            stage: 0,
            ..self.clone()
        }
    }
}

impl Step<'_> {
    pub fn changes(&mut self, effect: Effect) {
        self.timing.effects.push(effect);
    }

    /// Notes that the step writes the `table` of a verb.
    pub fn changes_table(&mut self, table: &str) {
        self.changes(match table.rsplit('.').next() {
            Some(name) if !name.contains('$') => Effect::Table(name.to_lowercase()),
            _ => Effect::AnyTable,
        });
    }

    /// Notes that the step holds its rows back until those above it have ended. A later step may then
    /// count on their writes, also through a view or a function.
    pub fn waits_for_ends(&mut self) {
        if self.timing.effects.iter().any(|it| *it != Effect::Files) {
            self.changes(Effect::AnyTable);
        }
    }

    /// Has the step see the changes above it to the tables that this `sql` may read.
    pub fn reads_tables(&mut self, sql: &str) {
        let sql = sql.to_lowercase();
        let is_named = |table: &str| {
            let mut words = sql.split(|c: char| !c.is_alphanumeric() && c != '_');
            sql.contains(table) && (table.contains([' ', '-']) || words.any(|word| word == table))
        };
        self.start_stage_after(|effect| match effect {
            Effect::Table(table) => is_named(table) || sql.contains(":sql}"),
            Effect::AnyTable => true,
            Effect::Files => false,
        });
    }

    pub fn reads_any_table(&mut self) {
        self.start_stage_after(|effect| *effect != Effect::Files);
    }

    pub fn reads_files(&mut self) {
        self.start_stage_after(|effect| *effect == Effect::Files);
    }

    fn start_stage_after(&mut self, matters: impl Fn(&Effect) -> bool) {
        if self.timing.effects.iter().any(matters) {
            self.start_stage();
        }
    }

    /// Moves on to the next stage.
    pub fn start_stage(&mut self) {
        self.flush();
        self.timing = Timing {
            stage: self.timing.stage + 1,
            effects: Vec::new(),
        };
    }

    /// Adds a task that runs before any row flows.
    pub fn run_first(&mut self, keys: Json) {
        self.add_task(keys, 0);
    }

    /// Adds a task that runs once for each row, when this stage has ended. The task has the parameter
    /// `rows`, and these `columns`.
    pub fn run_for_each_row(&mut self, rows: &str, columns: Vec<(String, Value)>, mut keys: Json) {
        let rows = declare(rows, None, Need::Optional, self.draft);
        let sources = columns
            .iter()
            .map(|(name, _)| (name.clone(), Json::from(sql::name(name))));
        keys["for_each"] = json!({"parameter": rows, "columns": sources.collect::<Json>()});
        keys["stop_on_failure"] = true.into();
        self.branch(|step| {
            for (name, value) in columns {
                step.set(&name, value);
            }
            step.emit("export", json!({"rows": rows}));
        });
        self.start_stage();
        self.add_task(keys, self.timing.stage);
    }

    /// `${...}` for the file that the field `name` has in all rows. Its value is known from the next stage on.
    pub fn one_file_name(&mut self, name: &str, value: &Value) -> String {
        let variable = format!("file of {}", self.name);
        let parameter = declare(&variable, None, Need::Optional, self.draft);
        let is_one_row = self.rows.is_one_row;
        self.branch(|step| {
            if !is_one_row {
                step.differs(
                    "takes one file from its rows, and fails if they name several or none",
                );
                step.keep_firsts(&[name.to_owned()]);
            }
            step.emit("export", json!({"values": {&parameter: value.text()}}));
        });
        self.start_stage();
        format!("${{{parameter}}}")
    }

    fn add_task(&mut self, keys: Json, before_stage: usize) {
        let name = self.draft.reserve(&format!("{} (task)", self.name));
        self.draft.tasks.push(Task {
            name,
            keys,
            comments: std::mem::take(&mut self.differences),
            before_stage,
        });
    }

    /// The same rows in this step's stage. `has_columns` is whether they have any.
    pub(super) fn in_this_stage(&mut self, rows: Output, has_columns: bool) -> Output {
        let stage = self.timing.stage;
        let earlier = self.draft.nodes[rows.node].stage;
        if earlier == stage {
            return rows;
        }
        let path = match self.draft.carried.get(&rows) {
            Some(path) => path.clone(),
            None => self.write_for_later(rows, has_columns, earlier),
        };
        let read = self.add_node("read", path.into(), Vec::new(), stage);
        match has_columns {
            true => read,
            false => self.add_node("select", json!([]), vec![read], stage),
        }
    }

    fn write_for_later(&mut self, rows: Output, has_columns: bool, stage: usize) -> String {
        self.draft
            .parameters
            .entry(CARRIED_ROWS.to_owned())
            .or_insert(Parameter {
                variable: CARRIED_ROWS.to_owned(),
                default: Fallback::Text(CARRIED_FOLDER.to_owned()),
                description: Some(
                    "The folder through which rows pass from one stage to the next.".to_owned(),
                ),
            });
        let path = format!(
            "${{{CARRIED_ROWS}}}/{}.parquet",
            self.draft.carried.len() + 1
        );
        self.draft.carried.insert(rows.clone(), path.clone());
        let one = Value::literal("1", Kind::Integer).sql;
        let rows = match has_columns {
            true => rows,
            false => self.add_node("derive", json!({ONLY_COLUMN: one}), vec![rows], stage),
        };
        self.add_node("write", path.as_str().into(), vec![rows], stage);
        path
    }

    pub(super) fn add_node(
        &mut self,
        verb: &'static str,
        value: Json,
        from: Vec<Output>,
        stage: usize,
    ) -> Output {
        let name = self.draft.reserve(&format!("{} ({verb})", self.name));
        self.draft.add(Node {
            name,
            from,
            verb,
            value,
            stage,
            ..Node::default()
        })
    }
}
