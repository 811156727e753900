//! A job, which becomes a flow: a workflow whose tasks name those that follow them.
//!
//! Each entry that the start can reach is one task, or a few, and its hops are that task's `then` and `else`. A hop
//! that is taken whatever the result stands in both.

use std::collections::BTreeMap;

use anabranch_pipeline::Diagnostic;
use indexmap::IndexSet;
use itertools::{Itertools, Position};
use serde_json::{Value as Json, json};

use crate::document::Document;
use crate::draft::{Draft, Output, Task};
use crate::entries;
use crate::step::Step;
use crate::step::caller::{Caller, Exits};
use crate::variables::Scope;
use crate::xml::Tag;

const MAX_ENTRIES: usize = 5_000;
/// Options of any entry that have no bearing on what it does, or that are about Kettle's own log.
const HARMLESS: &str = "name description type parallel draw nr xloc yloc attributes attributes_kjc attributes_hac \
    set_logfile logfile logext loglevel set_append_logfile create_parent_folder add_filename_result \
    add_result_filesname addfiletoresult";

/// An enabled hop, between the entries at two positions.
struct Hop {
    from: usize,
    to: usize,
    /// The result after which it is taken, unless it always is.
    result: Option<bool>,
}

struct Graph<'a> {
    entries: Vec<Tag<'a>>,
    hops: Vec<Hop>,
}

/// A job has no rows to show.
pub(crate) fn translate(
    file: &Document,
    scope: &Scope<'_>,
    draft: &mut Draft,
) -> BTreeMap<String, Output> {
    let graph = Graph::of(file);
    let start = graph.entries.iter().position(|it| {
        it.code("type") == "special" && (it.is("start") || file.is_hop() && !it.is("dummy"))
    });
    let Some(start) = start.filter(|_| graph.entries.len() <= MAX_ENTRIES) else {
        let cause = match start {
            Some(_) => format!("there are more than {MAX_ENTRIES} entries"),
            None => "the job has no start entry".to_owned(),
        };
        draft
            .blockers
            .push(Diagnostic::new(cause).at(file.xml().span));
        return BTreeMap::new();
    };
    let order = graph.reached(start, |hop| (hop.from, hop.to));
    let names = graph
        .entries
        .iter()
        .map(|it| it.text("name").unwrap_or("entry"));
    let names = names.zip(0..).map(|(name, at)| {
        if order.contains(&at) {
            draft.reserve(name)
        } else {
            Default::default()
        }
    });
    let names = names.collect_vec();
    let caller = Caller::of_user(|_, _, _, _| Default::default());
    for &position in &order {
        let xml = graph.entries[position];
        let mut step = Step::new(
            file,
            scope,
            draft,
            &caller,
            xml,
            names[position].clone(),
            Exits::default(),
        );
        let above = graph
            .reached(position, |hop| (hop.to, hop.from))
            .into_iter()
            .skip(1);
        let mut results = graph
            .hops
            .iter()
            .filter(|hop| hop.to == position)
            .map(|hop| hop.result)
            .peekable();
        let context = entries::Context {
            above: above
                .filter(|it| order.contains(it))
                .map(|it| graph.entries[it])
                .collect(),
            follows_only_failures: results.peek().is_some() && results.all(|it| it == Some(false)),
        };
        let tasks = entries::translate(&mut step, &context);
        step.refuse_unread_options(HARMLESS);
        let mut comments = std::mem::take(&mut step.differences);
        let mut name = names[position].clone();
        for (place, mut keys) in tasks.into_iter().with_position() {
            add_hops(&mut keys, &graph, position, &names, file.is_hop());
            let own_name = name.clone();
            if matches!(place, Position::First | Position::Middle) {
                name = draft.reserve(&names[position]);
                keys["then"] = name.as_str().into();
            }
            draft.tasks.push(Task {
                name: own_name,
                keys,
                comments: std::mem::take(&mut comments),
                before_stage: 0,
            });
        }
    }
    drop_unreached(&mut draft.tasks);
    // The start needs no task if it has one hop, unless that would leave no `then` to make this a flow.
    if draft.tasks.len() > 1
        && graph
            .hops
            .iter()
            .filter(|hop| hop.from == start || hop.to == start)
            .count()
            == 1
    {
        let is_flow = draft.tasks[1..]
            .iter()
            .any(|it| it.keys.get("then").or(it.keys.get("else")).is_some());
        if is_flow || draft.tasks[1].keys.get("if").is_none() {
            draft.tasks.remove(0);
        }
    }
    BTreeMap::new()
}

/// Leaves out the tasks to which only a hop leads that cannot be taken, as on the failure of a `log`.
fn drop_unreached(tasks: &mut Vec<Task>) {
    let by_name: BTreeMap<_, _> = tasks
        .iter()
        .map(|task| (task.name.as_str(), task))
        .collect();
    let mut reached: IndexSet<_> = tasks.iter().take(1).map(|task| task.name.clone()).collect();
    let mut done = 0;
    while let Some(task) = reached
        .get_index(done)
        .and_then(|name| by_name.get(name.as_str()))
    {
        for next in [&task.keys["then"], &task.keys["else"]] {
            let names = next
                .as_array()
                .map_or(std::slice::from_ref(next), Vec::as_slice);
            reached.extend(names.iter().filter_map(Json::as_str).map(str::to_owned));
        }
        done += 1;
    }
    tasks.retain(|task| reached.contains(&task.name));
}

fn add_hops(keys: &mut Json, graph: &Graph<'_>, position: usize, names: &[String], is_hop: bool) {
    let xml = graph.entries[position];
    let is_special = matches!(xml.code("type").as_str(), "special" | "dummy");
    // An abort ends the job, whatever its hops.
    let hops = graph
        .hops
        .iter()
        .filter(|hop| hop.from == position && keys.get("fail").is_none());
    let hops = hops.collect_vec();
    let mut is_fork = false;
    for (key, result) in [("then", true), ("else", false)] {
        let taken = hops
            .iter()
            .filter(|hop| is_special || hop.result.is_none_or(|it| it == result));
        let can_happen = result || keys.get("log").is_none() && keys["wait"] != "0s";
        match taken
            .map(|hop| &names[hop.to])
            .filter(|_| can_happen)
            .collect_vec()[..]
        {
            [] => {}
            [only] => keys[key] = json!(only),
            ref several => {
                keys[key] = json!(several);
                is_fork = xml.is("parallel");
            }
        }
    }
    if is_fork {
        keys["fork"] = true.into();
    }
    // A workflow of Hop's that ends at a false condition has failed. Kitchen exits with 0 then.
    if is_hop && keys.get("if").is_some() && keys.get("else").is_none() {
        keys["if"]["required"] = true.into();
    }
}

impl<'a> Graph<'a> {
    fn of(file: &'a Document) -> Self {
        let entries = file.xml().all("entries|actions/entry|action");
        // An entry can be on the canvas several times, each with a number.
        let identity = |name: Option<&'a str>, number: Option<i64>| (name, number.unwrap_or(0));
        let positions = entries
            .iter()
            .map(|it| identity(it.text("name"), it.number("nr")))
            .zip(0..);
        let positions: BTreeMap<_, usize> = positions.collect();
        let hops = file.xml().all("hops/hop").into_iter();
        let hops = hops
            .filter(|hop| hop.flag("enabled") != Some(false))
            .filter_map(|hop| {
                let end = |name, number| {
                    positions
                        .get(&identity(hop.text(name), hop.number(number)))
                        .copied()
                };
                Some(Hop {
                    from: end("from", "from_nr")?,
                    to: end("to", "to_nr")?,
                    result: Some(hop.flag("evaluation") != Some(false))
                        .filter(|_| !hop.is("unconditional")),
                })
            });
        Self {
            hops: hops.unique_by(|hop| (hop.from, hop.to)).collect(),
            entries,
        }
    }

    /// `start`, and the entries that hops lead to from there, each branch to its end. `ends` says from where
    /// to where a hop leads.
    fn reached(&self, start: usize, ends: fn(&Hop) -> (usize, usize)) -> IndexSet<usize> {
        let next = self.hops.iter().map(ends).into_group_map();
        let mut reached = IndexSet::new();
        let mut pending = vec![start];
        while let Some(position) = pending.pop() {
            if reached.insert(position) {
                pending.extend(next.get(&position).into_iter().flatten().rev());
            }
        }
        reached
    }
}
