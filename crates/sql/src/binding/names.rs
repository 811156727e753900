//! The columns that an expression can name. A name matches exactly, or else in any letter case.

use anabranch_pipeline::Diagnostic;
use datafusion::sql::sqlparser::ast::Ident;
use itertools::Itertools;

#[derive(Clone, Default)]
pub(crate) struct Names(pub Vec<Named>);

#[derive(Clone)]
pub(crate) struct Named {
    /// The step or the alias that can stand before it.
    pub table: Option<String>,
    pub name: String,
    /// The column that has its values.
    pub column: String,
    pub reach: Reach,
}

/// How a column can be named.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    Anyhow,
    /// Only with its table, as is a key of `using` on one side.
    Qualified,
    /// By a second name, which `*` leaves out.
    Unlisted,
}

pub(crate) fn is_same_name(one: &str, other: &str) -> bool {
    one == other || one.to_lowercase() == other.to_lowercase()
}

impl Named {
    pub fn new(name: &str, column: &str) -> Self {
        Self {
            table: None,
            name: name.to_owned(),
            column: column.to_owned(),
            reach: Reach::Anyhow,
        }
    }

    /// The output of a step can also go by its own name alone.
    fn is_in(&self, table: &str, is_meant: impl Fn(&str, &str) -> bool) -> bool {
        self.table.as_deref().is_some_and(|own| {
            is_meant(own, table)
                || own
                    .split_once('.')
                    .is_some_and(|(_, output)| is_meant(output, table))
        })
    }

    fn in_full(&self) -> String {
        self.table.iter().chain([&self.name]).join(".")
    }
}

impl Names {
    /// What `*` stands for.
    pub fn listed(&self) -> impl Iterator<Item = &Named> + Clone {
        self.0.iter().filter(|named| named.reach == Reach::Anyhow)
    }

    pub fn of_table(&self, table: &str) -> Vec<&Named> {
        let all = |is_meant: fn(&str, &str) -> bool| {
            self.0
                .iter()
                .filter(|named| named.is_in(table, is_meant))
                .collect_vec()
        };
        Some(all(str::eq))
            .filter(|exact| !exact.is_empty())
            .unwrap_or_else(|| all(is_same_name))
    }

    /// The column that the first of `parts` name, and how many of them that takes.
    pub fn find(&self, parts: &[&Ident]) -> Result<Option<(&Named, usize)>, Diagnostic> {
        let mut refusal = None;
        for length in (1..parts.len().min(3)).rev() {
            let table = parts[..length].iter().map(|part| &part.value).join(".");
            let of_table = self.of_table(&table);
            match one_of(of_table.iter().copied(), &parts[length].value)? {
                Some(named) => return Ok(Some((named, length + 1))),
                None if of_table.is_empty() => {}
                None => refusal = Some(unknown(of_table.into_iter(), parts[length])),
            }
        }
        match (one_of(self.unqualified(), &parts[0].value)?, refusal) {
            (None, Some(refusal)) => Err(refusal),
            (found, _) => Ok(found.map(|named| (named, 1))),
        }
    }

    /// As [`Self::find`], for one name that must be there.
    pub fn require(&self, name: &Ident) -> Result<&Named, Diagnostic> {
        let found = one_of(self.unqualified(), &name.value)?;
        found.ok_or_else(|| self.unknown(&[name]))
    }

    pub fn unknown(&self, parts: &[&Ident]) -> Diagnostic {
        match parts {
            [name] => unknown(self.unqualified(), name),
            _ => {
                let name = parts.iter().map(|part| &part.value).join(".");
                Diagnostic::new(format!("unknown column `{name}`"))
            }
        }
    }

    fn unqualified(&self) -> impl Iterator<Item = &Named> + Clone {
        self.0
            .iter()
            .filter(|named| named.reach != Reach::Qualified)
    }
}

fn one_of<'a>(
    known: impl Iterator<Item = &'a Named> + Clone,
    name: &str,
) -> Result<Option<&'a Named>, Diagnostic> {
    let mut found = known
        .clone()
        .filter(|named| named.name == name)
        .collect_vec();
    if found.is_empty() {
        found.extend(known.filter(|named| is_same_name(&named.name, name)));
    }
    if found.iter().any(|named| named.reach != Reach::Unlisted) {
        found.retain(|named| named.reach != Reach::Unlisted);
    }
    if found.iter().map(|named| &named.column).all_equal() {
        return Ok(found.first().copied());
    }
    Err(match found.iter().map(|named| &named.table).all_equal() {
        true if found[0].name != found[1].name => {
            let spellings = found.iter().map(|named| &named.name).join("` or `");
            Diagnostic::new(format!("`{name}` could mean `{spellings}`"))
                .help("write it in the column's own letter case")
        }
        true if found[0].reach == Reach::Qualified => {
            Diagnostic::new(format!("`{}` could mean either side", found[0].in_full())).help(
                format!("write `{name}` for the left, and `{name}_right` for the right"),
            )
        }
        true => {
            Diagnostic::new(format!("two columns are named `{name}`")).help("rename one with `as`")
        }
        false => {
            let meanings = found.iter().map(|named| named.in_full()).join("` or `");
            Diagnostic::new(format!("`{name}` could mean `{meanings}`"))
        }
    })
}

fn unknown<'a>(known: impl Iterator<Item = &'a Named>, name: &Ident) -> Diagnostic {
    let known = known.map(|named| named.name.as_str()).unique();
    let unknown = Diagnostic::unknown("column", &name.value, known);
    if name.quote_style != Some('"') || !name.value.chars().all(char::is_alphanumeric) {
        return unknown;
    }
    let help = unknown.help.iter().map(String::as_str);
    let help = help.chain(["for a text, use single quotes"]).join("\n");
    unknown.help(help)
}
