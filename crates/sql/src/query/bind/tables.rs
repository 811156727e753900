//! What `from` names: inputs, subqueries and the functions that give rows.

use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, lit};
use datafusion::sql::sqlparser::ast::{self, TableAlias, TableFactor};
use itertools::Itertools;

use super::clause::Visible;
use super::results::parts_of;
use super::{Bound, QueryBinder, refuse_calls};
use crate::binding::{Named, Names, Reach, is_same_name, plain_arguments, refuse, unsupported};
use crate::catalog;
use crate::expression::Expression;
use crate::query::columns::Origin;
use crate::query::decorrelate::lateral;
use crate::query::relation::{Operation, Relation};

impl QueryBinder<'_> {
    pub(super) fn tables(&mut self, from: &[ast::TableWithJoins]) -> Result<Bound> {
        let Some((first, others)) = from.split_first() else {
            return Ok(Bound::default());
        };
        let mut all = self.with_joins(first, &Names::default())?;
        for other in others {
            let next = self.with_joins(other, &all.names)?;
            all.relation = lateral(self.columns, all.relation, next.relation)?;
            all.names.0.extend(next.names.0);
        }
        Ok(all)
    }

    /// A function, and a subquery that is `lateral`, can read the tables `beside` it.
    pub(super) fn table(&mut self, factor: &TableFactor, beside: &Names) -> Result<Bound> {
        let (bound, alias) = match factor {
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_hints,
            } => {
                let has_hints =
                    !with_hints.is_empty() || !index_hints.is_empty() || !partitions.is_empty();
                refuse(&[
                    ("tablesample", sample.is_some()),
                    (
                        "a table's hints",
                        has_hints || json_path.is_some() || version.is_some(),
                    ),
                    (
                        "settings",
                        args.as_ref().is_some_and(|it| it.settings.is_some()),
                    ),
                    (
                        "with ordinality after a table",
                        *with_ordinality && args.is_none(),
                    ),
                ])?;
                let name = parts_of(name).map(|part| &part.value).join(".");
                let bound = match args {
                    Some(call) => self.function(
                        &name,
                        plain_arguments(&call.args)?,
                        *with_ordinality,
                        alias,
                        beside,
                    )?,
                    None => self.named(&name)?,
                };
                (bound, alias)
            }
            TableFactor::Function {
                lateral: _,
                name,
                args,
                with_ordinality,
                alias,
            } => (
                self.function(
                    &name.to_string(),
                    plain_arguments(args)?,
                    *with_ordinality,
                    alias,
                    beside,
                )?,
                alias,
            ),
            TableFactor::UNNEST {
                alias,
                array_exprs,
                with_offset: false,
                with_offset_alias: None,
                with_ordinality,
            } => (
                self.function(
                    "unnest",
                    array_exprs.iter().collect(),
                    *with_ordinality,
                    alias,
                    beside,
                )?,
                alias,
            ),
            TableFactor::Derived {
                lateral,
                subquery,
                alias,
                sample,
            } => {
                refuse(&[("tablesample", sample.is_some())])?;
                let seen = if *lateral { beside } else { &Names::default() };
                (self.inside(seen, |binder| binder.query(subquery))?, alias)
            }
            TableFactor::NestedJoin {
                table_with_joins,
                alias,
            } => (self.with_joins(table_with_joins, beside)?, alias),
            TableFactor::Pivot {
                table,
                aggregate_functions,
                value_column,
                value_source,
                default_on_null,
                alias,
            } => {
                let input = self.table(table, beside)?;
                (
                    self.pivot(
                        input,
                        aggregate_functions,
                        value_column,
                        value_source,
                        default_on_null.as_ref(),
                    )?,
                    alias,
                )
            }
            TableFactor::Unpivot {
                table,
                value,
                name,
                columns,
                null_inclusion,
                alias,
            } => {
                let input = self.table(table, beside)?;
                let keeps_nulls = *null_inclusion == Some(ast::NullInclusion::IncludeNulls);
                (
                    self.unpivot(input, value, name, columns, keeps_nulls)?,
                    alias,
                )
            }
            other => return unsupported(other),
        };
        match alias {
            Some(alias) => aliased(bound, alias),
            None => Ok(bound),
        }
    }

    /// A table of a `with`, or else an input.
    fn named(&mut self, name: &str) -> Result<Bound> {
        if let Some((_, table)) = self
            .defined
            .iter()
            .rfind(|(known, _)| is_same_name(known, name))
        {
            let Bound {
                relation,
                mut names,
            } = table.clone();
            let renamed = names.0.iter_mut().map(|named| {
                let new = self.columns.add_like(&named.column);
                (new.clone(), std::mem::replace(&mut named.column, new))
            });
            let relation = relation.with(Operation::Rename(renamed.collect()));
            return Ok(Bound { relation, names });
        }
        let known = || self.inputs.iter().map(|input| input.name.as_str());
        let index = known().position(|known| known == name);
        let index = index.or_else(|| known().position(|known| is_same_name(known, name)));
        let defined = self.defined.iter().map(|(name, _)| name.as_str());
        let index =
            index.ok_or_else(|| Diagnostic::unknown("table", name, known().chain(defined)))?;
        let input = &self.inputs[index];
        let origin = Origin::of_table(input.estimated_rows as f64);
        let columns = input.schema.fields().iter().map(|field| {
            (
                self.columns
                    .add_from(field.name(), field.data_type(), origin),
                field.name().clone(),
            )
        });
        let columns = columns.collect_vec();
        let names = columns.iter().map(|(column, name)| Named {
            table: Some(input.name.clone()),
            ..Named::new(name, column)
        });
        Ok(Bound {
            names: Names(names.collect()),
            relation: Operation::Input {
                index,
                columns,
                rows: input.estimated_rows,
            }
            .over([]),
        })
    }

    fn function(
        &mut self,
        name: &str,
        arguments: Vec<&ast::Expr>,
        is_numbered: bool,
        alias: &Option<TableAlias>,
        beside: &Names,
    ) -> Result<Bound> {
        let name = name.to_lowercase();
        let arguments = self.inside(beside, |binder| {
            binder.with_binder(Visible::only(&Names::default()), |binder| {
                binder.all(arguments)
            })
        })?;
        arguments
            .iter()
            .try_for_each(|it| refuse_calls(it, "`from`"))?;
        let (relation, mut columns, own_name) = match name.as_str() {
            "unnest" if !arguments.is_empty() => {
                let (relation, columns) = self.items(arguments)?;
                (relation, columns, "unnest")
            }
            "generate_series" | "range" => {
                let (relation, columns) = self.series(&name, arguments)?;
                (relation, columns, "value")
            }
            _ => {
                let known = ["generate_series", "range", "unnest"];
                let unknown = Diagnostic::unknown("table function", &name, known);
                let entry = catalog::scalar(&name).ok_or_else(|| unknown.clone())?;
                let Expr::Unnest(rows) = entry.call(&self.columns.typer(), arguments)? else {
                    return Err(unknown.into());
                };
                let (relation, columns) = self.items(vec![*rows.expr])?;
                (relation, columns, "value")
            }
        };
        let position = columns.pop().filter(|_| is_numbered);
        let mut names = columns
            .iter()
            .map(|column| Named::new(own_name, column))
            .collect_vec();
        names.extend(position.map(|column| Named::new("ordinality", &column)));
        // Its one column also goes by the function's name, and by the table's.
        let others = [&name]
            .into_iter()
            .chain(alias.iter().map(|it| &it.name.value))
            .filter(|_| columns.len() == 1);
        names.extend(others.map(|other| Named {
            reach: Reach::Unlisted,
            ..Named::new(other, &columns[0])
        }));
        names
            .iter_mut()
            .for_each(|named| named.table = Some(name.clone()));
        Ok(Bound {
            relation,
            names: Names(names),
        })
    }

    /// A row for each item of `lists`. The last of its columns counts them.
    fn items(&mut self, lists: Vec<Expr>) -> Result<(Relation, Vec<String>)> {
        let typer = self.columns.typer();
        let items: Vec<_> = lists
            .iter()
            .map(|it| catalog::call(&typer, "unnest", vec![it.clone()]))
            .try_collect()?;
        let mut columns = self.columns.add_for(&items)?;
        let mut relation = Relation::default();
        let lists = columns
            .iter()
            .cloned()
            .zip(self.materialize(&mut relation, lists)?)
            .collect();
        let position = self.columns.add("ordinality", &DataType::Int64);
        columns.push(position.clone());
        Ok((
            relation.with(Operation::Explode { lists, position }),
            columns,
        ))
    }

    /// Constant integers are counted as they are needed, and any other series is a list.
    fn series(&mut self, function: &str, arguments: Vec<Expr>) -> Result<(Relation, Vec<String>)> {
        let constants = arguments.iter().map(|it| match it.as_literal()? {
            ScalarValue::Int64(number) => number.map(i128::from),
            _ => None,
        });
        let [start, stop, step] = match constants.collect::<Option<Vec<_>>>().as_deref() {
            Some(&[stop]) => [0, stop, 1],
            Some(&[start, stop]) => [start, stop, 1],
            Some(&[_, _, 0]) => return Err(Error::user("a series needs a step that moves")),
            Some(&[start, stop, step]) => [start, stop, step],
            _ => {
                let list = catalog::call(&self.columns.typer(), function, arguments)?;
                return self.items(vec![list]);
            }
        };
        let reach = (stop - start) * step.signum() - i128::from(function == "range");
        let rows = u64::try_from(reach.div_euclid(step.abs()) + 1).unwrap_or(0);
        let position = self.columns.add_from(
            "ordinality",
            &DataType::Int64,
            Origin::of_table(rows as f64),
        );
        let typer = self.columns.typer();
        let steps = typer.binary(
            Expression::reference(&position),
            Operator::Minus,
            lit(1_i64),
        )?;
        let value = typer.binary(steps, Operator::Multiply, lit(step as i64))?;
        let value = typer.binary(value, Operator::Plus, lit(start as i64))?;
        let column =
            self.columns
                .add_from("value", &DataType::Int64, Origin::of_table(rows as f64));
        let counted = Operation::Series {
            column: position.clone(),
            rows,
        }
        .over([]);
        Ok((
            counted.with(Operation::Extend(vec![(column.clone(), value)])),
            vec![column, position],
        ))
    }
}

pub(super) fn aliased(mut bound: Bound, alias: &TableAlias) -> Result<Bound> {
    let TableAlias {
        explicit: _,
        name,
        columns,
        at,
    } = alias;
    let has_types = columns.iter().any(|column| column.data_type.is_some());
    refuse(&[("at", at.is_some()), ("a type in an alias", has_types)])?;
    let count = bound.names.listed().count();
    if columns.len() > count {
        return Err(Error::user(format!(
            "`{}` gets {} names for {count} columns",
            name.value,
            columns.len()
        )));
    }
    let names = &mut bound.names.0;
    names.retain(|it| {
        it.reach == Reach::Anyhow || it.reach == Reach::Unlisted && columns.is_empty()
    });
    names
        .iter_mut()
        .for_each(|named| named.table = Some(name.value.clone()));
    for (named, new) in names.iter_mut().zip(columns) {
        named.name = new.name.value.clone();
    }
    Ok(bound)
}
