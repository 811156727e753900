//! The tables of `with`. Each is worked out once, however often it is read.

use anabranch_core::columns::type_name;
use anabranch_core::types::{canonical, common_type};
use anabranch_core::{Error, Result};
use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};
use itertools::Itertools;

use super::sets::{keeps_repeats, same_width};
use super::tables::aliased;
use super::{Bound, QueryBinder};
use crate::binding::refuse;
use crate::query::relation::Operation;

impl QueryBinder<'_> {
    pub(super) fn define(&mut self, with: &ast::With) -> Result<()> {
        for table in &with.cte_tables {
            refuse(&[("from after a table of with", table.from.is_some())])?;
            let recursive = if with.recursive {
                self.recursive(table)?
            } else {
                None
            };
            let bound = recursive.map_or_else(|| self.query(&table.query), Ok)?;
            let Bound { relation, names } = aliased(bound, &table.alias)?;
            let relation = relation
                .with_only(names.0.iter().map(|it| &it.column))
                .shared();
            self.defined
                .push((table.alias.name.value.clone(), Bound { relation, names }));
        }
        Ok(())
    }

    /// `None` unless it is a plain union, whose second part alone can read the table itself. The
    /// first part gives the columns their types.
    fn recursive(&mut self, table: &ast::Cte) -> Result<Option<Bound>> {
        let query = &table.query;
        let is_plain =
            query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none();
        let is_plain = is_plain
            && query.fetch.is_none()
            && query.locks.is_empty()
            && query.for_clause.is_none();
        let SetExpr::SetOperation {
            left,
            op: SetOperator::Union,
            set_quantifier:
                quantifier @ (SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None),
            right,
        } = &*query.body
        else {
            return Ok(None);
        };
        if !is_plain {
            return Ok(None);
        }
        let first = self.body(left)?;
        let names = first.names.listed().map(|it| it.name.clone()).collect_vec();
        let columns = first.names.listed().map(|it| {
            self.columns
                .add(&it.name, &self.columns.type_of(&it.column).clone())
        });
        let columns = columns.collect_vec();
        let latest = Bound::new(
            Operation::Latest(columns.clone()).over([]),
            names.clone(),
            &columns,
        );
        self.defined.push((
            table.alias.name.value.clone(),
            aliased(latest, &table.alias)?,
        ));
        let next = self.body(right);
        self.defined.pop();
        let next = next?;
        if !next.relation.reads_latest(&columns) {
            return self
                .combined(vec![first, next], SetOperator::Union, *quantifier)
                .map(Some);
        }

        let mut parts = [first, next]
            .map(|part| (part.listed_values(), part.relation))
            .map(|(values, it)| (it, values));
        same_width(&parts)?;
        let typer = self.columns.typer();
        for ((value, column), name) in parts[1].1.iter_mut().zip(&columns).zip(&names) {
            let data_type = self.columns.type_of(column);
            if data_type.is_null() {
                return Err(Error::user(format!(
                    "`{name}` has no type in the first part of a recursion; cast it"
                )));
            }
            let later = typer.type_of(value)?;
            if !loses_nothing(&later, data_type) {
                return Err(Error::user(format!(
                    "`{name}` is {} in the first part of a recursion, and {} in the next; cast one to the other",
                    type_name(&canonical(data_type)),
                    type_name(&canonical(&later)),
                )));
            }
            *value = typer.cast(std::mem::take(value), data_type)?;
        }
        let inputs: Vec<_> = parts
            .into_iter()
            .map(|part| self.renamed(part, &columns))
            .try_collect()?;
        let is_distinct = !keeps_repeats(*quantifier);
        let recursion = Operation::Recursion {
            columns: columns.clone(),
            is_distinct,
        };
        Ok(Some(Bound::new(recursion.over(inputs), names, &columns)))
    }
}

/// Whether a cast keeps each value that it does not refuse.
fn loses_nothing(from: &DataType, to: &DataType) -> bool {
    match (canonical(from), canonical(to)) {
        (DataType::Decimal128(_, places), DataType::Decimal128(_, kept)) => places <= kept,
        (from, to) if from.is_integer() && to.is_numeric() => true,
        (from, to) => common_type(&from, &to) == Some(to),
    }
}
