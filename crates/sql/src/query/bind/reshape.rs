//! `pivot` and `unpivot`.

use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator, lit};
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, Ident, PivotValueSource};
use itertools::Itertools;

use super::clause::Visible;
use super::grouping::Grouping;
use super::{Bound, QueryBinder, refuse_calls};
use crate::binding::{Named, compare_rows, unbracketed, unsupported};
use crate::calls::only_where;
use crate::describe::describe;
use crate::expression::Expression;
use crate::query::relation::{Operation, read_by};

fn listed(syntax: &ast::Expr) -> Vec<&ast::Expr> {
    match unbracketed(syntax) {
        ast::Expr::Tuple(parts) => parts.iter().collect(),
        single => vec![single],
    }
}

fn identifiers(syntax: &ast::Expr) -> Result<Vec<&Ident>> {
    let names = listed(syntax).into_iter().map(|part| match part {
        ast::Expr::Identifier(name) => Ok(name),
        other => unsupported(other),
    });
    names.collect()
}

impl QueryBinder<'_> {
    /// The columns that neither the aggregates nor the labels read make the groups.
    pub(super) fn pivot(
        &mut self,
        input: Bound,
        aggregates: &[ExprWithAlias],
        subject: &[ast::Expr],
        labels: &PivotValueSource,
        default: Option<&ast::Expr>,
    ) -> Result<Bound> {
        let PivotValueSource::List(labels) = labels else {
            let refusal = Diagnostic::new("`pivot` needs its labels listed");
            return Err(refusal
                .help("the verb `pivot` can find them in the data")
                .into());
        };
        let Bound {
            mut relation,
            names,
        } = input;
        let visible = Visible::only(&names);
        let subject = self.with_binder(visible, |binder| binder.all(subject))?;
        subject
            .iter()
            .try_for_each(|it| refuse_calls(it, "`for`"))?;
        let totals = self.with_binder(visible, |binder| {
            binder.all(aggregates.iter().map(|it| &it.expr))
        })?;
        let default = default.map(|it| self.value(visible, it)).transpose()?;
        let read = subject
            .iter()
            .chain(&totals)
            .flat_map(read_by)
            .collect_vec();
        let keys = names
            .listed()
            .filter(|it| !read.contains(&it.column.as_str()))
            .collect_vec();
        let mut results = keys
            .iter()
            .map(|it| (it.name.clone(), Expression::reference(&it.column)))
            .collect_vec();
        let grouping = Grouping::by(results.iter().map(|(_, key)| key.clone()));

        for label in labels {
            let values = self.with_binder(visible, |binder| binder.all(listed(&label.expr)))?;
            let typer = self.columns.typer();
            let has_label = compare_rows(&typer, &subject, Operator::IsNotDistinctFrom, &values)?;
            let written = || {
                values
                    .iter()
                    .map(|it| describe(it).trim_matches('\'').to_owned())
                    .join("_")
            };
            let label = label
                .alias
                .as_ref()
                .map_or_else(written, |alias| alias.value.clone());
            for (total, syntax) in totals.iter().zip(aggregates) {
                let name = match &syntax.alias {
                    Some(alias) => format!("{label}_{}", alias.value),
                    None if totals.len() > 1 => format!("{label}_{}", syntax.expr),
                    None => label.clone(),
                };
                let value = [only_where(total.clone(), &has_label)?]
                    .into_iter()
                    .chain(default.clone());
                results.push((name, typer.call("coalesce", value.collect())?));
            }
        }
        let (names, mut values): (Vec<_>, Vec<_>) = results.into_iter().unzip();
        self.group(
            &mut relation,
            grouping,
            &mut values.iter_mut().collect_vec(),
        )?;
        values
            .iter()
            .try_for_each(|it| refuse_calls(it, "`pivot`"))?;
        let columns = self.materialize(&mut relation, values)?;
        Ok(Bound::new(relation, names, &columns))
    }

    /// Unless it `keeps_nulls`, a row whose value is null is left out.
    pub(super) fn unpivot(
        &mut self,
        input: Bound,
        values: &ast::Expr,
        label: &Ident,
        sources: &[ExprWithAlias],
        keeps_nulls: bool,
    ) -> Result<Bound> {
        let Bound {
            mut relation,
            mut names,
        } = input;
        let new_names = [vec![label], identifiers(values)?].concat();
        if new_names.len() > 2 && !keeps_nulls {
            let unclear = Diagnostic::new(
                "databases differ on which rows with nulls an `unpivot` of several values keeps",
            );
            return Err(unclear
                .help("write `unpivot include nulls`, and choose the rows with `where`")
                .into());
        }
        let mut lists: Vec<Vec<Expr>> = vec![Vec::new(); new_names.len()];
        let mut taken = Vec::new();
        for source in sources {
            let columns: Vec<_> = identifiers(&source.expr)?
                .into_iter()
                .map(|it| names.require(it))
                .try_collect()?;
            if columns.len() + 1 != new_names.len() {
                return Err(Error::user(format!(
                    "`{}` does not have a column for each of `{values}`",
                    source.expr
                )));
            }
            let own = || columns.iter().map(|it| &it.name).join("_");
            let label = lit(source
                .alias
                .as_ref()
                .map_or_else(own, |alias| alias.value.clone()));
            let row = [label]
                .into_iter()
                .chain(columns.iter().map(|it| Expression::reference(&it.column)));
            lists
                .iter_mut()
                .zip(row)
                .for_each(|(list, value)| list.push(value));
            taken.extend(columns.iter().map(|it| it.column.clone()));
        }
        let typer = self.columns.typer();
        let mut items = Vec::new();
        let mut made = Vec::new();
        for (name, list) in new_names.iter().zip(lists) {
            let common = typer.common_type(list.iter())?;
            items.push(self.columns.add(&name.value, &common));
            made.push(
                typer.call(
                    "make_array",
                    list.into_iter()
                        .map(|it| typer.cast(it, &common))
                        .try_collect()?,
                )?,
            );
        }
        let lists = items
            .iter()
            .cloned()
            .zip(self.materialize(&mut relation, made)?)
            .collect();
        let position = self.columns.add("ordinality", &DataType::Int64);
        relation.add(Operation::Explode { lists, position });
        if !keeps_nulls {
            let has_value = Expression::reference(&items[1]).is_not_null();
            relation.add(Operation::Filter(vec![has_value]));
        }
        names.0.retain(|it| !taken.contains(&it.column));
        names.0.extend(
            new_names
                .iter()
                .zip(&items)
                .map(|(name, item)| Named::new(&name.value, item)),
        );
        Ok(Bound { relation, names })
    }
}
