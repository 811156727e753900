//! A workflow's graph, as text, JSON or Mermaid. It shows what is written, and no parameter's value.

use std::fmt;

use anabranch_core::columns::abbreviate;
use anabranch_core::wording::mermaid_text;
use anabranch_pipeline::{MaskedSource, Node};
use itertools::Itertools;
use serde::Serialize;

use crate::definition::{Awaited, Task, Workflow};
use crate::report::Edge;

/// The keys that say what an action or a loop works on, in the order in which they are looked for.
const SUBJECTS: [&str; 16] = [
    "condition",
    "exists",
    "parameter",
    "properties",
    "path",
    "tables",
    "files",
    "file",
    "query",
    "statements",
    "from",
    "subject",
    "command",
    "message",
    "time",
    "values",
];

#[derive(Serialize)]
pub struct Explanation {
    workflow: String,
    /// Each after those that it waits for.
    tasks: Vec<TaskView>,
    edges: Vec<Edge>,
}

#[derive(Serialize)]
struct TaskView {
    task: String,
    action: &'static str,
    subject: String,
    /// One more than that of the last task that it waits for.
    level: usize,
    when: Option<String>,
    for_each: Option<String>,
    parallel: Option<String>,
    retries: Option<String>,
    timeout: Option<String>,
    may_fail: bool,
}

impl Explanation {
    pub fn new(workflow: &Workflow) -> Self {
        let source = MaskedSource::new(&workflow.files.files()[0].text);
        let written = |node: &Node| abbreviate(&as_written(node, source.text()));
        let subject = |node: &Node| match node.is_map() {
            true => SUBJECTS
                .iter()
                .find_map(|key| node.get(key))
                .map(written)
                .unwrap_or_default(),
            false => written(node),
        };
        let mut levels = vec![0_usize; workflow.tasks.len()];
        let tasks = workflow.order.iter().map(|&position| {
            let task: &Task = &workflow.tasks[position];
            let awaited = task.dependencies().map(|it| levels[it.task] + 1);
            levels[position] = awaited.fold(levels[position].max(1), usize::max);
            for next in task.hops.all() {
                if levels[next] == 0 {
                    levels[next] = levels[position] + 1;
                }
            }
            let key = |key| task.node.get(key).map(written);
            TaskView {
                task: task.name.value.clone(),
                action: task.action,
                // A webhook's URL may be its key.
                subject: if task.action == "http" {
                    String::new()
                } else {
                    subject(task.value())
                },
                level: levels[position],
                when: key("when"),
                for_each: task.node.get("for_each").map(subject),
                parallel: key("parallel"),
                retries: key("retries"),
                timeout: key("timeout"),
                may_fail: task.may_fail,
            }
        });
        Self {
            workflow: workflow.name.clone(),
            tasks: tasks.sorted_by_key(|task| task.level).collect(),
            edges: workflow.edges(),
        }
    }

    pub fn mermaid(&self) -> String {
        let positions: std::collections::HashMap<_, _> =
            self.tasks.iter().map(|it| &it.task).zip(0..).collect();
        let boxes = self.tasks.iter().enumerate().map(|(at, task)| {
            let lines = [task.task.clone(), task.heading()]
                .into_iter()
                .chain(task.remarks());
            format!(
                "  t{at}[\"{}\"]\n",
                lines.map(|line| mermaid_text(&line)).join("<br/>")
            )
        });
        let arrows = self.edges.iter().map(|edge| {
            let line = if edge.any { "-.->" } else { "-->" };
            let label = outcome(edge)
                .map(|it| format!("|{it}|"))
                .unwrap_or_default();
            format!(
                "  t{} {line}{label} t{}\n",
                positions[&edge.from], positions[&edge.to]
            )
        });
        format!("flowchart TD\n{}", boxes.chain(arrows).join(""))
    }
}

/// A `node` of the file `text`, on one line.
fn as_written(node: &Node, text: &str) -> String {
    if let Some(items) = node.items() {
        return format!(
            "[{}]",
            items.iter().map(|item| as_written(item, text)).join(", ")
        );
    }
    if node.is_map() {
        let mut entries = node
            .entries()
            .map(|(key, value)| format!("{key}: {}", as_written(value, text)));
        return format!("{{{}}}", entries.join(", "));
    }
    let own = text.get(node.span.start..node.span.end).unwrap_or_default();
    own.split_whitespace().join(" ")
}

/// What the edge waits for, unless that is a success.
fn outcome(edge: &Edge) -> Option<&str> {
    Some(edge.outcome).filter(|it| *it != Awaited::Success.name())
}

impl TaskView {
    fn heading(&self) -> String {
        format!("{} {}", self.action, self.subject)
            .trim_end()
            .to_owned()
    }

    fn remarks(&self) -> impl Iterator<Item = String> {
        let keys = [
            ("when", &self.when),
            ("for each of", &self.for_each),
            ("parallel", &self.parallel),
            ("retries", &self.retries),
            ("timeout", &self.timeout),
        ];
        let remarks = keys
            .into_iter()
            .filter_map(|(key, value)| Some(format!("{key} {}", value.as_ref()?)));
        remarks.chain(self.may_fail.then(|| "may fail".to_owned()))
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "workflow {}", self.workflow)?;
        let incoming = self
            .edges
            .iter()
            .into_group_map_by(|edge| (&edge.to, edge.any));
        for tasks in self.tasks.chunk_by(|one, next| one.level == next.level) {
            writeln!(f, "\nlevel {}", tasks[0].level)?;
            for task in tasks {
                writeln!(f, "  {}: {}", task.task, task.heading())?;
                for (any, lead) in [(false, "after"), (true, "after any of")] {
                    let Some(edges) = incoming.get(&(&task.task, any)) else {
                        continue;
                    };
                    let reference =
                        |edge: &&Edge| [&*edge.from].into_iter().chain(outcome(edge)).join(".");
                    writeln!(
                        f,
                        "    <- {lead} {}",
                        edges.iter().map(reference).join(", ")
                    )?;
                }
                task.remarks()
                    .try_for_each(|remark| writeln!(f, "    {remark}"))?;
            }
        }
        Ok(())
    }
}
