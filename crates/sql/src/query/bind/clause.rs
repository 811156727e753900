//! What a name means inside one clause of a query.

use anabranch_core::{Error, Result};
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{self, Ident};

use super::QueryBinder;
use crate::binding::{Binder, Context, Names, Usage, is_same_name};
use crate::expression::Expression;
use crate::typing::Typer;

/// A name is one of the tables' columns, or else an outer query's, or else an alias.
#[derive(Clone, Copy)]
pub(super) struct Visible<'v> {
    pub names: &'v Names,
    pub aliases: &'v [(String, Expr)],
    /// In a clause that follows the grouping, its keys. Outside an aggregate, an alias then comes
    /// before any other column.
    pub keys: Option<&'v [Expr]>,
    pub windows: &'v [ast::NamedWindowDefinition],
}

impl<'v> Visible<'v> {
    pub fn only(names: &'v Names) -> Self {
        Self {
            names,
            aliases: &[],
            keys: None,
            windows: &[],
        }
    }
}

struct Clause<'q, 'a> {
    query: &'q mut QueryBinder<'a>,
    visible: Visible<'q>,
}

impl QueryBinder<'_> {
    pub(super) fn with_binder<T>(
        &mut self,
        visible: Visible<'_>,
        bind: impl FnOnce(&mut Binder<'_>) -> Result<T>,
    ) -> Result<T> {
        bind(&mut Binder::new(&mut Clause {
            query: self,
            visible,
        }))
    }

    pub(super) fn value(&mut self, visible: Visible<'_>, syntax: &ast::Expr) -> Result<Expr> {
        self.with_binder(visible, |binder| binder.bind(syntax))
    }

    pub(super) fn condition(&mut self, visible: Visible<'_>, syntax: &ast::Expr) -> Result<Expr> {
        self.with_binder(visible, |binder| binder.condition(syntax))
    }

    /// Binds a part of the query that can read `names` as outer columns.
    pub(super) fn inside<T>(
        &mut self,
        names: &Names,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.outer.push(names.clone());
        let bound = bind(self);
        self.outer.pop();
        bound
    }
}

impl Context for Clause<'_, '_> {
    fn typer(&mut self) -> Typer {
        self.query.columns.typer()
    }

    fn column(&mut self, parts: &[&Ident], is_in_aggregate: bool) -> Result<(Expr, usize)> {
        let Visible {
            names,
            aliases,
            keys,
            ..
        } = self.visible;
        let alias = aliases
            .iter()
            .rfind(|(name, _)| parts.len() == 1 && is_same_name(name, &parts[0].value));
        let mut found = Ok(None);
        for names in [names].into_iter().chain(self.query.outer.iter().rev()) {
            found = names.find(parts);
            if !matches!(found, Ok(None)) {
                break;
            }
        }
        let found =
            found.map(|it| it.map(|(named, taken)| (Expression::reference(&named.column), taken)));
        let is_key =
            |keys: &[Expr]| matches!(&found, Ok(Some((column, _))) if keys.contains(column));
        let prefers_alias = !is_in_aggregate && keys.is_some_and(|keys| !is_key(keys));
        match alias.filter(|_| prefers_alias || matches!(found, Ok(None))) {
            Some((name, value)) if value.is_volatile() => Err(Error::user(format!(
                "`{name}` would be drawn anew here; work it out in a subquery"
            ))),
            Some((_, value)) => Ok((value.clone(), 1)),
            None => Ok(found?.ok_or_else(|| names.unknown(parts))?),
        }
    }

    fn subquery(&mut self, query: &ast::Query, usage: Usage) -> Result<Expr> {
        let bound = self
            .query
            .inside(self.visible.names, |binder| binder.query(query))?;
        self.query.stand_in(bound, usage)
    }

    fn windows(&self) -> &[ast::NamedWindowDefinition] {
        self.visible.windows
    }
}
