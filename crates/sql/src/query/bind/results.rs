//! The list after `select`.

use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{
    self, ExcludeSelectItem, Ident, RenameSelectItem, SelectItem, SelectItemQualifiedWildcardKind,
    WildcardAdditionalOptions,
};
use itertools::Itertools;

use super::QueryBinder;
use super::clause::Visible;
use crate::binding::{Named, Names, Reach, is_same_name, refuse, unbracketed, unsupported};
use crate::expression::Expression;

#[derive(Default)]
pub(super) struct Results {
    pub names: Vec<String>,
    pub values: Vec<Expr>,
    /// Those that have a name after `as`.
    pub aliases: Vec<(String, Expr)>,
}

impl Results {
    /// The position of the result that a number stands for.
    pub fn numbered(&self, key: &ast::Expr) -> Result<Option<usize>> {
        let ast::Expr::Value(ast::ValueWithSpan {
            value: ast::Value::Number(digits, _),
            ..
        }) = key
        else {
            return Ok(None);
        };
        match digits.parse::<usize>() {
            Ok(number) if (1..=self.values.len()).contains(&number) => Ok(Some(number - 1)),
            _ => Err(Error::user(format!(
                "the query has no column number {digits}"
            ))),
        }
    }

    /// The position of the result that a bare name stands for.
    pub fn named(&self, key: &ast::Expr) -> Result<Option<usize>> {
        let ast::Expr::Identifier(name) = unbracketed(key) else {
            return Ok(None);
        };
        let mut found = self
            .names
            .iter()
            .positions(|it| *it == name.value)
            .collect_vec();
        if found.is_empty() {
            found.extend(
                self.names
                    .iter()
                    .positions(|it| is_same_name(it, &name.value)),
            );
        }
        match found.iter().map(|&at| &self.values[at]).all_equal() {
            true => Ok(found.first().copied()),
            false => Err(
                Diagnostic::new(format!("two columns are named `{}`", name.value))
                    .help("rename one with `as`")
                    .into(),
            ),
        }
    }
}

impl QueryBinder<'_> {
    pub(super) fn results(
        &mut self,
        visible: Visible<'_>,
        items: &[SelectItem],
    ) -> Result<Results> {
        let mut results = Results::default();
        for item in items {
            let visible = Visible {
                aliases: &results.aliases,
                ..visible
            };
            let added = match item {
                SelectItem::UnnamedExpr(syntax) => {
                    vec![(name_of(visible.names, syntax), self.value(visible, syntax)?)]
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    let named = (alias.value.clone(), self.value(visible, expr)?);
                    results.aliases.push(named.clone());
                    vec![named]
                }
                SelectItem::Wildcard(options) => {
                    self.starred(visible, visible.names.listed().collect(), options)?
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                ) => {
                    let table = parts_of(table).map(|part| &part.value).join(".");
                    let mut columns = visible.names.of_table(&table);
                    columns.retain(|it| it.reach != Reach::Unlisted);
                    if columns.is_empty() {
                        let tables = visible
                            .names
                            .0
                            .iter()
                            .filter_map(|it| it.table.as_deref())
                            .unique();
                        return Err(Diagnostic::unknown("table", &table, tables).into());
                    }
                    self.starred(visible, columns, options)?
                }
                other => return unsupported(other),
            };
            for (name, value) in added {
                results.names.push(name);
                results.values.push(value);
            }
        }
        match results.values.is_empty() {
            true => Err(Error::user("the query has no columns")),
            false => Ok(results),
        }
    }

    /// What `*` gives of `columns`.
    fn starred(
        &mut self,
        visible: Visible<'_>,
        columns: Vec<&Named>,
        options: &WildcardAdditionalOptions,
    ) -> Result<Vec<(String, Expr)>> {
        let WildcardAdditionalOptions {
            wildcard_token: _,
            opt_ilike,
            opt_exclude,
            opt_except,
            opt_replace,
            opt_rename,
            opt_alias,
        } = options;
        refuse(&[
            ("* ilike", opt_ilike.is_some()),
            ("* as", opt_alias.is_some()),
        ])?;
        let places = |parts: &[&Ident]| {
            let (name, table) = parts.split_last().unzip();
            let table = table
                .unwrap_or_default()
                .iter()
                .map(|part| &part.value)
                .join(".");
            let name = name.map_or("", |name| name.value.as_str());
            let is_meant = |it: &&Named| {
                is_same_name(&it.name, name)
                    && (table.is_empty() || it.table.iter().any(|own| is_same_name(own, &table)))
            };
            let found =
                Some(columns.iter().positions(is_meant).collect_vec()).filter(|it| !it.is_empty());
            found.ok_or_else(|| {
                Diagnostic::unknown("column", name, columns.iter().map(|it| it.name.as_str()))
            })
        };
        let mut results = columns
            .iter()
            .map(|it| Some((it.name.clone(), Expression::reference(&it.column))))
            .collect_vec();
        for replacement in opt_replace.iter().flat_map(|it| &it.items) {
            let value = self.value(visible, &replacement.expr)?;
            for at in places(&[&replacement.column_name])? {
                results[at] = Some((columns[at].name.clone(), value.clone()));
            }
        }
        let renames = opt_rename.iter().flat_map(|renames| match renames {
            RenameSelectItem::Single(one) => std::slice::from_ref(one),
            RenameSelectItem::Multiple(several) => several,
        });
        for rename in renames {
            for at in places(&[&rename.ident])? {
                results[at] = results[at]
                    .take()
                    .map(|(_, value)| (rename.alias.value.clone(), value));
            }
        }
        let excluded = opt_exclude.iter().flat_map(|excluded| match excluded {
            ExcludeSelectItem::Single(one) => std::slice::from_ref(one),
            ExcludeSelectItem::Multiple(several) => several,
        });
        let excepted = opt_except.iter().flat_map(|it| {
            [&it.first_element]
                .into_iter()
                .chain(&it.additional_elements)
        });
        for parts in excluded
            .map(|name| parts_of(name).collect_vec())
            .chain(excepted.map(|it| vec![it]))
        {
            places(&parts)?
                .into_iter()
                .for_each(|at| results[at] = None);
        }
        Ok(results.into_iter().flatten().collect())
    }
}

pub(super) fn parts_of(name: &ast::ObjectName) -> impl Iterator<Item = &Ident> {
    name.0.iter().filter_map(ast::ObjectNamePart::as_ident)
}

/// A column keeps its name, and any other result is named by its SQL.
fn name_of(names: &Names, syntax: &ast::Expr) -> String {
    let parts = match unbracketed(syntax) {
        ast::Expr::Identifier(name) => vec![name],
        ast::Expr::CompoundIdentifier(parts) => parts.iter().collect(),
        _ => return syntax.to_string().replace('"', ""),
    };
    match names.find(&parts) {
        Ok(Some((named, taken))) if taken == parts.len() => named.name.clone(),
        _ => parts[parts.len() - 1].value.clone(),
    }
}
