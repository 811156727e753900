//! A workflow's file. Its graph is read at once, and each task's other keys when the task starts.

mod flow;
mod task;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anabranch_pipeline::{
    ColumnType, Diagnostic, Includes, Invocation, Node, Parameter, Parameters, Preferences, Root,
    RunIdentity, Size, SourceMap, in_order,
};

pub(crate) use self::task::{Awaited, Dependency, Hops, Task};
use crate::fault::{Fault, FaultKind};
use crate::host::{Call, Host, Source};
use crate::report::Edge;

const MAX_TASKS: usize = 10_000;
/// So many workflows may be inside each other.
const MAX_DEPTH: usize = 16;
const TOP_KEYS: [&str; 5] = ["name", "description", "params", "settings", "tasks"];

/// A workflow whose parameters have their values.
pub struct Workflow {
    pub name: String,
    pub files: SourceMap,
    pub params: Parameters,
    /// Those of its own file.
    pub settings: Preferences,
    /// Those of its profile and its project.
    pub project_settings: Preferences,
    pub run: RunIdentity,
    pub(crate) folder: PathBuf,
    pub(crate) profile: Option<String>,
    /// As templates, the values that the run has given to the project's parameters.
    pub(crate) project_values: BTreeMap<String, String>,
    /// In the file's order.
    pub(crate) tasks: Vec<Task>,
    /// Whether its tasks have `then` and `else` in place of `after`.
    pub(crate) is_flow: bool,
    /// The positions of the tasks, each after those that it waits for. In a flow, each comes after one
    /// that leads to it.
    pub(crate) order: Vec<usize>,
    /// How many workflows it is inside.
    pub(crate) depth: usize,
}

impl Workflow {
    /// `name` is its name unless the file gives one. Its relative paths start at `folder`.
    pub fn open(invocation: &Invocation<'_>, name: &str, folder: &Path) -> Result<Self, Fault> {
        let mut errors = Vec::new();
        let Root {
            node,
            files,
            params,
            project_params,
            settings: project_settings,
        } = invocation.open(&mut errors);
        let key = |key| node.as_ref()?.get(key);
        let own_name = key("name").and_then(|it| params.decode(it, &mut errors));
        let settings = key("settings").and_then(|it| params.decode(it, &mut errors));
        let tasks = node
            .as_ref()
            .map_or_else(Vec::new, |root| read_tasks(root, &mut errors));
        let awaited = tasks
            .iter()
            .map(|task| task.dependencies().map(|it| it.task).collect());
        let (order, on_cycle) = in_order(&awaited.collect::<Vec<_>>());
        let is_flow = tasks.iter().any(|task| Hops::are_in(&task.node));
        let order = match is_flow {
            true => flow::order(&tasks, &mut errors),
            false => order,
        };
        errors.extend(on_cycle.map(|position| {
            let name = &tasks[position].name;
            let cycle = name.error(format!(
                "`{}` is part of a cycle: it comes after itself",
                name.value
            ));
            cycle.help(
                "a task with no `after` follows the task above it; `after: []` starts one at once",
            )
        }));
        if !errors.is_empty() {
            let secrets = params.secrets();
            errors.sort();
            return Err(Fault {
                kind: FaultKind::Invalid,
                files,
                errors: errors
                    .into_iter()
                    .map(|it| secrets.redact_diagnostic(it))
                    .collect(),
            });
        }
        let project_values = invocation.given.keys().filter_map(|name| {
            let value = project_params.text_of(name).ok()?;
            Some((name.clone(), params.template_of(&value)))
        });
        Ok(Self {
            name: own_name.unwrap_or_else(|| name.to_owned()),
            files,
            project_values: project_values.collect(),
            params,
            settings: settings.unwrap_or_default(),
            project_settings,
            run: invocation.run.clone(),
            folder: folder.to_owned(),
            profile: invocation.includes.profile.clone(),
            tasks,
            is_flow,
            order,
            depth: 0,
        })
    }

    /// The workflow that one of its tasks calls, or `None` if that file is anything else. The task's
    /// `memory` is for each of its pipelines.
    pub(crate) fn nested(
        &self,
        call: &Call,
        memory: Option<Size>,
        host: &dyn Host,
    ) -> Result<Option<Self>, Fault> {
        let Source::File(path) = &call.source else {
            return Ok(None);
        };
        let Some(text) = host.workflow_text(call)? else {
            return Ok(None);
        };
        let refusal = |cause: String| Fault {
            kind: FaultKind::Invalid,
            ..Fault::failed(cause)
        };
        if self.is_innermost() {
            let file = path.file_name().unwrap_or_default().display();
            return Err(refusal(format!(
                "workflows may be nested {MAX_DEPTH} deep at most; does {file} run itself?"
            )));
        }
        let folder = path.parent().unwrap_or(path);
        let includes = Includes::near(folder, call.profile.clone());
        let includes = includes
            .map_err(|error| refusal(error.to_string()))?
            .for_task();
        let invocation = Invocation {
            file: &self.params.redact(&path.to_string_lossy()),
            text: &text,
            given: &call.params,
            run: &call.run,
            includes: &includes,
            environment: None,
        };
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let nested = match call.shares {
            true => Self::open_sharing(&invocation, &name, folder)?,
            false => Self::open(&invocation, &name, folder)?,
        };
        Ok(Some(Self {
            depth: self.depth + 1,
            settings: Preferences {
                memory,
                ..Preferences::default()
            }
            .or(nested.settings)
            .or(self.settings),
            ..nested
        }))
    }

    /// As [`Self::open`], and it also has the given parameters that it does not declare, as text.
    fn open_sharing(invocation: &Invocation<'_>, name: &str, folder: &Path) -> Result<Self, Fault> {
        let declared = invocation.open(&mut Vec::new()).params;
        let all = invocation.given.clone().into_iter();
        let (given, others): (BTreeMap<_, _>, _) =
            all.partition(|(name, _)| declared.get(name).is_ok());
        let invocation = Invocation {
            given: &given,
            ..*invocation
        };
        let mut workflow = Self::open(&invocation, name, folder)?;
        for (name, template) in others {
            let added = workflow.params.filled(&template).and_then(|text| {
                let parameter = Parameter {
                    text: Some(text),
                    column_type: ColumnType::Text,
                    span: workflow.tasks.first().map(|task| task.name.span),
                    may_be_data: true,
                };
                workflow.params.insert(&name, parameter)
            });
            added.map_err(|error| Fault::failed(error.to_string()))?;
        }
        Ok(workflow)
    }

    /// Whether it is nested as deep as a workflow may be.
    pub(crate) fn is_innermost(&self) -> bool {
        self.depth + 1 == MAX_DEPTH
    }

    pub(crate) fn edges(&self) -> Vec<Edge> {
        if self.is_flow {
            return flow::edges(&self.tasks);
        }
        let edges = self.tasks.iter().flat_map(|task| {
            let all = task.after.iter().map(|it| (it, false));
            let any = task.after_any.iter().map(|it| (it, true));
            all.chain(any).map(|(dependency, any)| Edge {
                from: self.tasks[dependency.task].name.value.clone(),
                to: task.name.value.clone(),
                outcome: dependency.awaited.name(),
                any,
            })
        });
        edges.collect()
    }

    /// No more than so many of its `run` tasks can be under way at once.
    pub(crate) fn width(&self) -> usize {
        if self.is_flow {
            return flow::width(&self.tasks);
        }
        // A task continues the lane of one that must end before it, if no other task does.
        let mut lanes: Vec<_> = (0..self.tasks.len()).collect();
        let mut continued = HashSet::new();
        for &position in &self.order {
            let mut earlier = self.tasks[position].after.iter().map(|it| it.task);
            if let Some(earlier) = earlier.find(|task| continued.insert(*task)) {
                lanes[position] = lanes[earlier];
            }
        }
        let running = self
            .tasks
            .iter()
            .zip(lanes)
            .filter(|(task, _)| task.action == "run");
        running
            .map(|(_, lane)| lane)
            .collect::<HashSet<_>>()
            .len()
            .max(1)
    }
}

fn read_tasks(root: &Node, errors: &mut Vec<Diagnostic>) -> Vec<Task> {
    root.check_keys("a workflow", &TOP_KEYS, errors);
    let entries = root.map_under("tasks", errors);
    if entries.is_empty() && errors.is_empty() {
        let empty = Diagnostic::new("the workflow has no tasks").at(root.span);
        errors.push(empty.help("add one, such as `load: {run: load.yaml}`"));
    }
    if let Some((key, _)) = entries.get(MAX_TASKS) {
        errors.push(
            key.name()
                .error(format!("a workflow may have {MAX_TASKS} tasks at most")),
        );
        return Vec::new();
    }
    let names = entries
        .iter()
        .map(|(key, _)| key.text().unwrap_or_default());
    let positions: HashMap<_, _> = names.zip(0..).collect();
    let is_flow = entries.iter().any(|(_, node)| Hops::are_in(node));
    let mut tasks: Vec<Task> = Vec::new();
    for (key, node) in entries {
        let above = tasks.last().filter(|_| !is_flow).map(|task| Dependency {
            task: tasks.len() - 1,
            awaited: if task.may_fail {
                Awaited::End
            } else {
                Awaited::Success
            },
        });
        tasks.push(Task::read(key.name(), node, above, &positions, errors));
    }
    tasks
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(tasks: &str) -> Workflow {
        let invocation = Invocation {
            file: "w.yaml",
            text: &format!("tasks: {{{tasks}}}"),
            given: &BTreeMap::new(),
            run: &RunIdentity {
                id: "1".to_owned(),
                start: chrono::Utc::now(),
                end: chrono::Utc::now(),
            },
            includes: &Includes::default(),
            environment: None,
        };
        Workflow::open(&invocation, "w", Path::new("")).unwrap()
    }

    #[test]
    fn the_width_counts_the_pipelines_that_can_run_at_once() {
        assert_eq!(
            open("a: {run: p}, b: {run: p}, c: {log: x, after: a.failed}").width(),
            1
        );
        assert_eq!(
            open("a: {log: x}, b: {run: p}, c: {run: p, after: a}, d: {run: p, after: [b, c]}")
                .width(),
            2
        );
        assert_eq!(
            open("a: {run: p}, b: {run: p, after: []}, c: {run: p, after_any: [a, b]}").width(),
            3
        );
    }
}
