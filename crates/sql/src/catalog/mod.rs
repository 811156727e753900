//! Every function that SQL can call. The manual's reference is made from these lists.
//!
//! An entry stands for the function of its name that `functions` or DataFusion has. Or it has a
//! form, which puts a call together from others.

/// Lists entries, each as `usage | other names => what it gives, its form;`.
macro_rules! entries {
    ($($usage:literal $(| $alias:literal)* => $gives:literal $(, $form:expr)?;)*) => {
        &[$(super::Entry {
            usage: $usage,
            aliases: &[$($alias),*],
            gives: $gives,
            form: entries!(@form $($form)?),
        }),*]
    };
    (@form) => { None };
    (@form $form:expr) => { Some($form) };
}

mod aggregates;
mod json;
mod nested;
mod numbers;
mod printing;
mod text;
mod times;
mod values;
mod windows;

use std::collections::HashMap;
use std::sync::LazyLock;

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use crate::functions;
use crate::typing::Typer;
pub(crate) use aggregates::{Clauses, Over};

type ScalarForm = fn(&Typer, Vec<Expr>) -> Result<Expr>;
type GroupForm = fn(&Typer, Clauses, Vec<Expr>) -> Result<Expr>;

pub(crate) struct Entry<Form> {
    /// How it is called, such as `round(number [, places])`.
    usage: &'static str,
    aliases: &'static [&'static str],
    gives: &'static str,
    form: Option<Form>,
}

type Section<Form> = (&'static str, &'static [Entry<Form>]);

const SCALARS: [Section<ScalarForm>; 6] = [
    ("Nulls, choices and types", values::ENTRIES),
    ("Numbers", numbers::ENTRIES),
    ("Text", text::ENTRIES),
    ("Dates and times", times::ENTRIES),
    ("JSON", json::ENTRIES),
    ("Lists, structs and maps", nested::ENTRIES),
];
const AGGREGATES: Section<GroupForm> = ("Aggregates", aggregates::ENTRIES);
const WINDOWS: Section<GroupForm> = ("Window functions", windows::ENTRIES);

type Index<Form> = LazyLock<HashMap<&'static str, &'static Entry<Form>>>;

static SCALAR_INDEX: Index<ScalarForm> = LazyLock::new(|| index(&SCALARS));
static AGGREGATE_INDEX: Index<GroupForm> = LazyLock::new(|| index(&[AGGREGATES]));
static WINDOW_INDEX: Index<GroupForm> = LazyLock::new(|| index(&[WINDOWS]));

fn index<Form>(sections: &[Section<Form>]) -> HashMap<&'static str, &'static Entry<Form>> {
    let entries = || sections.iter().flat_map(|(_, entries)| entries.iter());
    let aliased = entries().flat_map(|entry| entry.other_names().map(move |name| (name, entry)));
    aliased
        .chain(entries().map(|entry| (entry.name(), entry)))
        .collect()
}

pub(crate) fn scalar(name: &str) -> Option<&'static Entry<ScalarForm>> {
    SCALAR_INDEX.get(name).copied()
}

pub(crate) fn aggregate(name: &str) -> Option<&'static Entry<GroupForm>> {
    AGGREGATE_INDEX.get(name).copied()
}

pub(crate) fn window(name: &str) -> Option<&'static Entry<GroupForm>> {
    WINDOW_INDEX.get(name).copied()
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    let groups = AGGREGATE_INDEX.keys().chain(WINDOW_INDEX.keys());
    SCALAR_INDEX.keys().chain(groups).copied().sorted()
}

impl<Form> Entry<Form> {
    pub fn name(&self) -> &'static str {
        self.usage.split('(').next().unwrap_or_default()
    }

    fn other_names(&self) -> impl Iterator<Item = &'static str> + use<Form> {
        let scalar = functions::of_library(self.name()).map(|it| it.aliases());
        let aggregate = || crate::aggregates::aggregate(self.name()).map(|it| it.aliases());
        let inherited = scalar.or_else(aggregate).into_iter().flatten();
        self.aliases
            .iter()
            .copied()
            .chain(inherited.map(String::as_str))
    }

    /// The names of its parameters. One that ends in `=0` may be left out before others.
    pub fn parameters(&self) -> impl Iterator<Item = &'static str> + use<Form> {
        let listed = self.usage.split(['(', ')']).nth(1).unwrap_or_default();
        listed
            .split([',', '[', ']', ' '])
            .filter(|name| !name.is_empty())
    }

    fn check_count(&self, given: usize) -> Result<()> {
        let optional = self.usage.split_once('[').map_or("", |(_, rest)| rest);
        let optional = optional
            .split([',', '[', ']', ' ', ')'])
            .filter(|it| !it.is_empty());
        let most = self.parameters().count();
        let is_open = self.usage.contains("...");
        if given < most - optional.count() || given > most && !is_open {
            return plan_err!("wrong number of arguments; write {}", self.usage);
        }
        Ok(())
    }
}

impl Entry<ScalarForm> {
    pub fn call(&self, typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
        self.check_count(arguments.len())?;
        match self.form {
            Some(form) => form(typer, arguments),
            None => typer.call(self.name(), arguments),
        }
    }
}

impl Entry<GroupForm> {
    pub fn call(&self, typer: &Typer, clauses: Clauses, arguments: Vec<Expr>) -> Result<Expr> {
        self.check_count(arguments.len())?;
        match self.form {
            Some(form) => form(typer, clauses, arguments),
            None => clauses.call(typer, self.name(), arguments),
        }
    }
}

/// Calls a scalar function as SQL would.
pub(crate) fn call(typer: &Typer, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
    match scalar(name) {
        Some(entry) => entry.call(typer, arguments),
        None => plan_err!("there is no function {name}"),
    }
}

/// The first `N` arguments, whose count has been checked.
fn first<const N: usize>(arguments: &[Expr]) -> [Expr; N] {
    std::array::from_fn(|index| arguments.get(index).cloned().unwrap_or_default())
}

fn constant_text(value: &Expr) -> Option<&str> {
    value.as_literal()?.try_as_str()?
}

/// All functions, as the sections of a Markdown page.
pub fn function_reference() -> String {
    fn section<Form>((title, entries): Section<Form>) -> String {
        let rows = entries
            .iter()
            .sorted_by_key(|entry| entry.name())
            .map(|entry| {
                let others = entry
                    .other_names()
                    .sorted()
                    .dedup()
                    .map(|name| format!("`{name}`"));
                let gives = entry.gives.replace('|', "\\|");
                format!(
                    "| `{}` | {gives} | {} |\n",
                    entry.usage,
                    { others }.join(", ")
                )
            });
        format!(
            "## {title}\n\n| Function | Gives | Also called |\n|---|---|---|\n{}",
            { rows }.join("")
        )
    }
    let groups = [AGGREGATES, WINDOWS].map(section);
    SCALARS.map(section).into_iter().chain(groups).join("\n")
}

#[cfg(test)]
mod tests {
    use datafusion::execution::SessionStateDefaults;

    use super::*;

    /// These need a scan of DataFusion's own, a type that the engine lacks, or vary with the batches.
    const LEFT_OUT: [&str; 9] = [
        "approx_percentile_cont_with_weight",
        "arrow_field",
        "arrow_metadata",
        "file_row_index",
        "input_file_name",
        "union_extract",
        "union_tag",
        "version",
        "with_metadata",
    ];

    #[test]
    fn every_function_of_the_library_has_an_entry() {
        let scalars = SessionStateDefaults::default_scalar_functions();
        let aggregates = SessionStateDefaults::default_aggregate_functions();
        let windows = SessionStateDefaults::default_window_functions();
        let all = (scalars.iter().map(|it| it.name()))
            .chain(aggregates.iter().map(|it| it.name()))
            .chain(windows.iter().map(|it| it.name()));
        let missing = all.filter(|name| !names().any(|known| known == *name));
        assert_eq!(missing.sorted().collect_vec(), LEFT_OUT);
    }

    #[test]
    fn every_entry_stands_for_something() {
        let scalars = SCALAR_INDEX.values().filter(|entry| entry.form.is_none());
        for name in scalars.map(|entry| entry.name()) {
            assert!(
                functions::own(name)
                    .or(functions::of_library(name))
                    .is_some(),
                "{name}"
            );
        }
        let groups = AGGREGATE_INDEX.values().chain(WINDOW_INDEX.values());
        for name in groups
            .filter(|entry| entry.form.is_none())
            .map(|entry| entry.name())
        {
            let exists = crate::aggregates::aggregate(name).is_some()
                || crate::aggregates::window(name).is_some();
            assert!(exists, "{name}");
        }
    }
}
