//! A plan as the user sees it: text, JSON or a Mermaid diagram.

mod cluster;
mod lineage;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anabranch_core::columns::type_name;
use anabranch_core::names::shown;
use anabranch_core::wording::mermaid_text;
use anabranch_pipeline::Secrets;
use anabranch_sql::without_texts;
use itertools::Itertools;
use serde::Serialize;

use super::{Edge, Plan, Terminal, Work};
use cluster::ClusterView;
pub use lineage::Lineage;

/// The plan of a pipeline. It displays as text, and serialises as JSON.
#[derive(Debug, Serialize)]
pub struct Explanation {
    pipeline: String,
    consolidate: bool,
    passes: Vec<Pass>,
    phases: usize,
    nodes: Vec<NodeView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<ClusterView>,
}

/// One reading of a source.
#[derive(Debug, Serialize)]
struct Pass {
    source: String,
    sinks: Vec<String>,
}

#[derive(Debug, Serialize)]
struct NodeView {
    id: usize,
    step: String,
    verb: String,
    /// `source`, `operator`, `exchange` or `sink`.
    kind: &'static str,
    does: String,
    /// Why the planner added the node.
    reason: Option<String>,
    phase: usize,
    inputs: Vec<usize>,
    /// The step's output that this node is: `step` or `step.output`.
    output: Option<String>,
    edge: EdgeView,
}

#[derive(Debug, Serialize)]
struct EdgeView {
    columns: Vec<ColumnView>,
    distribution: &'static str,
    keys: Vec<String>,
    partitions: Vec<String>,
    order: String,
    #[serde(skip)]
    summary: String,
}

#[derive(Debug, PartialEq, Serialize)]
struct ColumnView {
    name: String,
    #[serde(rename = "type")]
    type_name: String,
}

impl Explanation {
    /// `workers` are those of the cluster, if the plan is for one.
    pub fn new(plan: &Plan, secrets: &Secrets, workers: Option<Vec<String>>) -> Self {
        let running: BTreeSet<usize> = plan
            .instances
            .iter()
            .map(|instance| instance.node)
            .collect();
        let mut nodes: BTreeMap<usize, NodeView> = BTreeMap::new();
        for id in running {
            let node = &plan.nodes[id];
            let step = &plan.steps[node.step];
            let is_staged = |input: usize| matches!(&plan.nodes[input].work, Work::Exchange(exchange) if exchange.is_staged);
            let output = step.outputs.iter().find(|(_, output)| *output == id);
            let does = match secrets.redact(&node.work.describe()) {
                does if step.binds_secret => without_texts(&does),
                does => does,
            };
            let view = NodeView {
                id,
                step: step.name.value.clone(),
                verb: step.verb.clone(),
                kind: match node.work {
                    Work::Source(_) => "source",
                    Work::Exchange(_) => "exchange",
                    _ if node.terminal.is_some() => "sink",
                    _ => "operator",
                },
                does,
                reason: node.reason.as_deref().map(|reason| secrets.redact(reason)),
                phase: node
                    .inputs
                    .iter()
                    .map(|input| nodes[input].phase + usize::from(is_staged(*input)))
                    .max()
                    .unwrap_or(1),
                inputs: node.inputs.clone(),
                output: output
                    .map(|(name, _)| [&step.name.value].into_iter().chain(name).join(".")),
                edge: EdgeView::new(&node.edge, secrets),
            };
            nodes.insert(id, view);
        }
        let local = Self {
            pipeline: secrets.redact_stored_name(&plan.name),
            consolidate: plan.is_consolidated,
            passes: passes(plan),
            phases: nodes
                .values()
                .map(|node| node.phase)
                .max()
                .unwrap_or_default(),
            nodes: nodes.into_values().collect(),
            cluster: None,
        };
        let targets = || {
            plan.targets
                .iter()
                .map(|target| secrets.redact(&target.name))
                .collect()
        };
        Self {
            cluster: workers.map(|workers| ClusterView::new(plan, &local, targets(), workers)),
            ..local
        }
    }

    /// The plan as a Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        if let Some(cluster) = &self.cluster {
            return cluster.mermaid(self);
        }
        let mut lines = vec!["flowchart TD".to_owned()];
        for phase in 1..=self.phases {
            lines.push(format!("  subgraph phase{phase} [\"phase {phase}\"]"));
            for node in self.nodes.iter().filter(|node| node.phase == phase) {
                let label = [&node.step, &node.does]
                    .into_iter()
                    .chain(&node.reason)
                    .map(|line| mermaid_text(line))
                    .join("<br/>");
                let (open, close) = if node.kind == "exchange" {
                    ("{{", "}}")
                } else {
                    ("[", "]")
                };
                lines.push(format!("    n{}{open}\"{label}\"{close}", node.id));
            }
            lines.push("  end".to_owned());
        }
        for node in &self.nodes {
            for input in &node.inputs {
                let edge = &self.node(*input).edge;
                let label = format!(
                    "{}<br/>{}",
                    mermaid_text(&edge.summary),
                    mermaid_text(&edge.list_columns())
                );
                lines.push(format!("  n{input} -->|\"{label}\"| n{}", node.id));
            }
        }
        lines.join("\n") + "\n"
    }

    fn node(&self, id: usize) -> &NodeView {
        &self.nodes[self.nodes.partition_point(|node| node.id < id)]
    }
}

/// Each instance of a source, with the sinks that it feeds.
fn passes(plan: &Plan) -> Vec<Pass> {
    let mut sinks = vec![BTreeSet::new(); plan.instances.len()];
    let mut passes = Vec::new();
    for (index, instance) in plan.instances.iter().enumerate().rev() {
        let node = &plan.nodes[instance.node];
        let mut fed = std::mem::take(&mut sinks[index]);
        if node.terminal == Some(Terminal::Sink) {
            fed.insert(node.step);
        }
        instance
            .inputs
            .iter()
            .for_each(|(input, _)| sinks[*input].extend(&fed));
        if matches!(node.work, Work::Source(_)) {
            let name = |step: usize| plan.steps[step].name.value.clone();
            passes.push(Pass {
                source: name(node.step),
                sinks: fed.into_iter().map(name).collect(),
            });
        }
    }
    passes.reverse();
    passes
}

impl EdgeView {
    fn new(edge: &Edge, secrets: &Secrets) -> Self {
        let column = |name: &str, data_type| ColumnView {
            name: secrets.redact(name),
            type_name: type_name(data_type),
        };
        let copies = if edge.copies() > 1 {
            format!(" x{}", edge.copies())
        } else {
            String::new()
        };
        Self {
            columns: edge
                .visible()
                .fields()
                .iter()
                .map(|field| column(field.name(), field.data_type()))
                .collect(),
            distribution: edge.distribution.kind(),
            keys: edge
                .distribution
                .keys()
                .iter()
                .map(|key| secrets.redact(shown(key)))
                .collect(),
            partitions: edge
                .partitions
                .iter()
                .map(|name| secrets.redact(name))
                .collect(),
            order: secrets.redact(&edge.describe_order()),
            summary: secrets.redact(&format!(
                "{}{copies}; order: {}",
                edge.distribution,
                edge.describe_order()
            )),
        }
    }

    fn list_columns(&self) -> String {
        self.columns
            .iter()
            .map(|column| format!("{} {}", column.name, column.type_name))
            .join(", ")
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "pipeline {} (consolidation {})",
            self.pipeline,
            if self.consolidate { "on" } else { "off" }
        )?;
        for Pass { source, sinks } in &self.passes {
            writeln!(
                f,
                "  one pass over {source} feeds {}",
                if sinks.is_empty() {
                    "no sink".to_owned()
                } else {
                    sinks.join(", ")
                }
            )?;
        }
        for phase in 1..=self.phases {
            writeln!(f, "\nphase {phase}")?;
            for (step, nodes) in &self
                .nodes
                .iter()
                .filter(|node| node.phase == phase)
                .chunk_by(|node| &node.step)
            {
                writeln!(f, "  {step}")?;
                for node in nodes {
                    let from = node
                        .inputs
                        .iter()
                        .map(|input| format!(" #{input}"))
                        .join(",");
                    writeln!(
                        f,
                        "    #{} {}{}{from}",
                        node.id,
                        node.does,
                        if from.is_empty() { "" } else { " <-" }
                    )?;
                    node.reason
                        .iter()
                        .try_for_each(|reason| writeln!(f, "       added because {reason}"))?;
                    if node.kind == "sink" {
                        continue;
                    }
                    let named = node
                        .output
                        .iter()
                        .filter(|output| *output != step)
                        .map(|output| format!("{output}: "));
                    writeln!(f, "       {}{}", named.format(""), node.edge.summary)?;
                    if node
                        .inputs
                        .first()
                        .is_none_or(|input| self.node(*input).edge.columns != node.edge.columns)
                    {
                        writeln!(f, "       columns: {}", node.edge.list_columns())?;
                    }
                }
            }
        }
        self.cluster
            .iter()
            .try_for_each(|cluster| cluster.write_text(f, self))
    }
}
