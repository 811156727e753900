//! The part of an explanation that says what runs where on a cluster.

use std::collections::BTreeMap;
use std::fmt;

use anabranch_core::wording::counted;
use anabranch_core::wording::mermaid_text;
use itertools::Itertools;
use serde::Serialize;

use super::Explanation;
use crate::plan::{Plan, TaskId};

#[derive(Debug, Serialize)]
pub(super) struct ClusterView {
    workers: Vec<String>,
    /// What the client does.
    client: Vec<String>,
    stages: Vec<StageView>,
    links: Vec<Link>,
}

#[derive(Debug, Serialize)]
struct StageView {
    stage: usize,
    streams_in: usize,
    streams_out: usize,
    tasks: Vec<TaskView>,
}

#[derive(Debug, Serialize)]
struct TaskView {
    worker: String,
    streams_in: usize,
    streams_out: usize,
    nodes: Vec<Placed>,
    #[serde(skip)]
    id: TaskId,
}

/// The copies of a node that a task runs.
#[derive(Debug, Serialize)]
struct Placed {
    id: usize,
    partitions: Vec<String>,
}

/// The streams from one task to another. A stream joins one copy to one copy.
#[derive(Debug, Serialize)]
struct Link {
    from: TaskId,
    to: TaskId,
    streams: usize,
}

impl ClusterView {
    pub fn new(
        plan: &Plan,
        local: &Explanation,
        targets: Vec<String>,
        workers: Vec<String>,
    ) -> Self {
        let links = links(plan);
        let streams_in = links
            .iter()
            .map(|link| (link.to, link.streams))
            .into_grouping_map()
            .sum();
        let streams_out = links
            .iter()
            .map(|link| (link.from, link.streams))
            .into_grouping_map()
            .sum();
        let task = |id: TaskId| {
            let running = plan
                .instances
                .iter()
                .enumerate()
                .map(|(index, run)| (run.node, plan.copies_in(index, id)));
            let running = running
                .filter(|(_, copies)| !copies.is_empty())
                .sorted_by_key(|(node, _)| *node);
            let placed = |(id, copies)| Placed {
                id,
                partitions: Vec::from(&local.node(id).edge.partitions[copies]),
            };
            TaskView {
                worker: workers[id.worker].clone(),
                streams_in: streams_in.get(&id).copied().unwrap_or_default(),
                streams_out: streams_out.get(&id).copied().unwrap_or_default(),
                nodes: running.map(placed).collect(),
                id,
            }
        };
        let stage = |ids: &[TaskId]| {
            let tasks = ids.iter().copied().map(task).collect_vec();
            StageView {
                stage: ids[0].stage,
                streams_in: tasks.iter().map(|task| task.streams_in).sum(),
                streams_out: tasks.iter().map(|task| task.streams_out).sum(),
                tasks,
            }
        };
        let stages = plan
            .tasks()
            .chunk_by(|a, b| a.stage == b.stage)
            .map(stage)
            .collect();
        let commits = targets.into_iter().map(|target| format!("commit {target}"));
        let client = ["list and sample the sources, and plan".to_owned()]
            .into_iter()
            .chain(commits)
            .collect();
        Self {
            workers,
            client,
            stages,
            links,
        }
    }

    pub fn write_text(&self, f: &mut fmt::Formatter<'_>, plan: &Explanation) -> fmt::Result {
        writeln!(f, "\non the client")?;
        self.client
            .iter()
            .try_for_each(|duty| writeln!(f, "  {duty}"))?;
        for StageView {
            stage,
            streams_in,
            streams_out,
            tasks,
        } in &self.stages
        {
            writeln!(
                f,
                "\nstage {stage}: {}",
                describe_streams(*streams_in, *streams_out)
            )?;
            for task in tasks {
                writeln!(
                    f,
                    "  on {}: {}",
                    task.worker,
                    describe_streams(task.streams_in, task.streams_out)
                )?;
                task.nodes
                    .iter()
                    .try_for_each(|node| writeln!(f, "    #{} {}", node.id, node.describe(plan)))?;
            }
        }
        Ok(())
    }

    pub fn mermaid(&self, plan: &Explanation) -> String {
        let name = |TaskId { stage, worker }| format!("s{stage}w{worker}");
        let duties = self
            .client
            .iter()
            .map(|duty| mermaid_text(duty))
            .join("<br/>");
        let mut lines = vec![
            "flowchart TD".to_owned(),
            format!("  client([\"client<br/>{duties}\"])"),
        ];
        for StageView {
            stage,
            streams_in,
            streams_out,
            tasks,
        } in &self.stages
        {
            let streams = describe_streams(*streams_in, *streams_out);
            lines.push(format!(
                "  subgraph stage{stage} [\"stage {stage}: {streams}\"]"
            ));
            for task in tasks {
                let nodes = task
                    .nodes
                    .iter()
                    .map(|node| mermaid_text(&node.describe(plan)))
                    .join("<br/>");
                lines.push(format!(
                    "    {}[\"on {}<br/>{nodes}\"]",
                    name(task.id),
                    mermaid_text(&task.worker)
                ));
            }
            lines.push("  end".to_owned());
        }
        lines.extend(
            self.stages
                .first()
                .map(|first| format!("  client -.-> stage{}", first.stage)),
        );
        for Link { from, to, streams } in &self.links {
            lines.push(format!(
                "  {} -->|\"{}\"| {}",
                name(*from),
                counted(*streams as u64, "stream"),
                name(*to)
            ));
        }
        lines.join("\n") + "\n"
    }
}

impl Placed {
    fn describe(&self, plan: &Explanation) -> String {
        let node = plan.node(self.id);
        match self.partitions.as_slice() {
            [_] if node.edge.partitions.len() == 1 => format!("{}: {}", node.step, node.does),
            [only] => format!("{}: {} (partition {only})", node.step, node.does),
            several => format!(
                "{}: {} (partitions {})",
                node.step,
                node.does,
                several.join(", ")
            ),
        }
    }
}

fn describe_streams(streams_in: usize, streams_out: usize) -> String {
    format!(
        "{} in, {streams_out} out",
        counted(streams_in as u64, "stream")
    )
}

fn links(plan: &Plan) -> Vec<Link> {
    let mut links = BTreeMap::new();
    for cut in &plan.stages.cuts {
        for to in plan.tasks_of(cut.to) {
            for sender in plan
                .copies_in(cut.to, to)
                .flat_map(|receiver| plan.senders(cut, receiver))
            {
                *links
                    .entry((plan.task_of(cut.from, sender), to))
                    .or_default() += 1;
            }
        }
    }
    links
        .into_iter()
        .map(|((from, to), streams)| Link { from, to, streams })
        .collect()
}
