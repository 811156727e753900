//! Where one column comes from: the columns whose values it is worked out from, step by step, back to
//! the sources. A column that only chooses or orders rows, as a filter's or a join's key does, is not
//! among them.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use anabranch_core::columns::{self, ORDINAL};
use anabranch_core::names::{is_hidden, resolve, shown};
use anabranch_core::wording::mermaid_text;
use anabranch_pipeline::{Diagnostic, Secrets};
use anabranch_sql::without_texts;
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use serde::Serialize;

use crate::operators::ColumnOrigin;
use crate::plan::{Demand, NodeId, Passage, Plan, Work};

/// Deeper levels are indented no further.
const MAX_INDENT: usize = 40;

/// The lineage of a column. It displays as a tree, and serialises as JSON.
#[derive(Debug, Serialize)]
pub struct Lineage {
    /// As `step.column`, like all below.
    column: String,
    /// The columns of the sources that it comes from.
    sources: Vec<String>,
    /// The column itself, and each one on the way.
    columns: IndexMap<String, Link>,
}

/// One column that leaves a step.
#[derive(Debug, Serialize)]
struct Link {
    step: String,
    column: String,
    verb: String,
    /// What the step works out for it, the last thing first. For a source, what that reads.
    does: Vec<String>,
    from: Vec<String>,
}

type Place = (NodeId, String);

impl Lineage {
    /// For a `column` of the rows that a preview's `plan` shows.
    pub fn new(plan: &Plan, column: &str, secrets: &Secrets) -> Result<Self, Diagnostic> {
        let last = &plan.nodes[plan.nodes.len() - 1];
        let visible = last.edge.visible();
        let column = resolve(column, columns::names(&visible))?;
        let start = (last.inputs[0], column.to_owned());
        let mut lineage = Self {
            column: label(plan, &start, secrets),
            sources: Vec::new(),
            columns: IndexMap::new(),
        };
        let mut seen = HashSet::new();
        let mut pending = vec![start];
        while let Some(place) = pending.pop() {
            if !seen.insert(place.clone()) {
                continue;
            }
            let step = &plan.steps[plan.nodes[place.0].step];
            let (does, from) = across_step(plan, &place);
            let shown_work = does.iter().map(|work| match secrets.redact(work) {
                work if step.binds_secret => without_texts(&work),
                work => work,
            });
            let name = label(plan, &place, secrets);
            let is_source = plan.nodes.iter().any(|node| {
                node.step == plan.nodes[place.0].step && matches!(node.work, Work::Source(_))
            });
            if is_source && from.is_empty() && !lineage.sources.contains(&name) {
                lineage.sources.push(name.clone());
            }
            let link = lineage.columns.entry(name).or_insert_with(|| Link {
                step: step.name.value.clone(),
                column: secrets.redact(shown(&place.1)),
                verb: step.verb.clone(),
                does: shown_work.collect(),
                from: Vec::new(),
            });
            let known = std::mem::take(&mut link.from).into_iter();
            let found = from.iter().map(|place| label(plan, place, secrets));
            link.from = known.chain(found).unique().collect();
            pending.extend(from.into_iter().rev());
        }
        Ok(lineage)
    }

    /// The lineage as a Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        let mut lines = vec!["flowchart TD".to_owned()];
        for (id, (name, link)) in self.columns.iter().enumerate() {
            let label = [name]
                .into_iter()
                .chain(&link.does)
                .map(|it| mermaid_text(it));
            lines.push(format!("  c{id}[\"{}\"]", label.format("<br/>")));
            let inputs = link
                .from
                .iter()
                .filter_map(|it| self.columns.get_index_of(it));
            lines.extend(inputs.map(|input| format!("  c{input} --> c{id}")));
        }
        lines.join("\n") + "\n"
    }
}

fn label(plan: &Plan, (node, column): &Place, secrets: &Secrets) -> String {
    let step = &plan.steps[plan.nodes[*node].step].name.value;
    secrets.redact(&format!("{step}.{}", shown(column)))
}

/// What a step does for one of its columns, and the columns of earlier steps that it does it with.
fn across_step(plan: &Plan, start: &Place) -> (IndexSet<String>, IndexSet<Place>) {
    let step = plan.nodes[start.0].step;
    let mut does = IndexSet::new();
    let mut from = IndexSet::new();
    let mut seen = HashSet::new();
    let mut pending = vec![start.clone()];
    while let Some(place) = pending.pop() {
        if plan.nodes[place.0].step != step {
            from.insert(place);
        } else if seen.insert(place.clone()) {
            let (work, inputs) = across_node(plan, &place);
            does.extend(work);
            pending.extend(inputs.into_iter().sorted().rev());
        }
    }
    (does, from)
}

fn across_node(plan: &Plan, (id, column): &Place) -> (Option<String>, Vec<Place>) {
    let node = &plan.nodes[*id];
    let in_inputs = |names: &[String]| {
        let places = names
            .iter()
            .filter(|name| *name != ORDINAL)
            .flat_map(|name| {
                let has_it = |input: &&NodeId| {
                    plan.nodes[**input]
                        .edge
                        .schema
                        .column_with_name(name)
                        .is_some()
                };
                node.inputs
                    .iter()
                    .filter(has_it)
                    .map(|input| (*input, name.clone()))
            });
        places.collect_vec()
    };
    let origin = match (&node.work, node.work.passage(0)) {
        (Work::Source(source), _) => return (Some(source.describe()), Vec::new()),
        (_, Passage::Projection(outputs)) => {
            let Some((_, value)) = outputs.iter().find(|(name, _)| name == column) else {
                return (None, Vec::new());
            };
            let read = value.columns().map(str::to_owned).collect_vec();
            let work = value.as_column().is_none().then(|| value.to_string());
            return (work, in_inputs(&read));
        }
        (Work::Stream(operator), _) => operator.origin(column),
        _ => ColumnOrigin::Passed,
    };
    let passed = in_inputs(std::slice::from_ref(column));
    match origin {
        ColumnOrigin::Computed(work, read) => (work, in_inputs(&read)),
        ColumnOrigin::Passed if !passed.is_empty() => (None, passed),
        _ => {
            let wanted = Demand::of([column]);
            let demands =
                node.inputs
                    .iter()
                    .enumerate()
                    .map(|(position, &input)| match &node.work {
                        Work::Stream(operator) => {
                            operator.demand(&wanted, position, &plan.nodes[input].edge.schema)
                        }
                        Work::Rows(operator) => operator.demand(&wanted),
                        _ => wanted.clone(),
                    });
            let read: BTreeSet<_> = demands.flat_map(|demand| demand.columns).collect();
            let work = Some(node.work.describe()).filter(|_| !is_hidden(column) || read.len() <= 1);
            (work, in_inputs(&read.into_iter().collect_vec()))
        }
    }
}

impl fmt::Display for Lineage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = HashSet::new();
        let mut pending = vec![(&self.column, 0)];
        while let Some((name, depth)) = pending.pop() {
            let link = &self.columns[name];
            write!(
                f,
                "{}{name} ({})",
                "  ".repeat(depth.min(MAX_INDENT)),
                link.verb
            )?;
            if !shown.insert(name) {
                writeln!(f, ", as above")?;
                continue;
            }
            match link.does.is_empty() {
                true => writeln!(f)?,
                false => writeln!(f, ": {}", link.does.join("; "))?,
            }
            pending.extend(link.from.iter().rev().map(|input| (input, depth + 1)));
        }
        Ok(())
    }
}
