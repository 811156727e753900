//! The columns of one query, each with a name that no other has.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::columns::{abbreviate, schema_of};
use anabranch_core::types::{canonical, field};
use anabranch_core::{Error, Result};
use arrow::datatypes::DataType;
use chrono::{DateTime, Utc};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::logical_expr::Expr;
use indexmap::IndexMap;

use super::relation::read_by;
use crate::describe::{describe, without_texts};
use crate::expression::Expression;
use crate::typing::{Typer, json_column};

/// Each level of correlated subqueries can multiply a query's size.
const MAX_COLUMNS: usize = 100_000;

pub(super) struct Columns {
    all: IndexMap<String, Column>,
    /// How often each name has been asked for.
    asked: HashMap<String, usize>,
    /// The schema of all columns, unless some have been added since.
    schema: Option<DFSchemaRef>,
    now: DateTime<Utc>,
}

#[derive(Clone)]
struct Column {
    data_type: DataType,
    origin: Origin,
}

/// What is known of where a column's values come from.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub rows: f64,
    /// A guess at how many different values there are.
    pub values: f64,
    pub holds_json: bool,
}

impl Origin {
    const UNKNOWN: Self = Self::of_table(f64::INFINITY);

    pub const fn of_table(rows: f64) -> Self {
        Self {
            rows,
            values: rows,
            holds_json: false,
        }
    }
}

impl Columns {
    pub fn new(now: DateTime<Utc>) -> Self {
        Self {
            all: IndexMap::new(),
            asked: HashMap::new(),
            schema: None,
            now,
        }
    }

    pub fn typer(&mut self) -> Typer {
        let schema = self.schema.get_or_insert_with(|| {
            let fields = self
                .all
                .iter()
                .map(|(name, it)| match it.origin.holds_json {
                    true => json_column(field(name, &it.data_type)),
                    false => field(name, &it.data_type),
                });
            // A schema is refused only for a repeated name.
            Arc::new(DFSchema::try_from(schema_of(fields)).unwrap_or_else(|_| DFSchema::empty()))
        });
        Typer {
            schema: schema.clone(),
            now: self.now,
        }
    }

    pub fn check_count(&self) -> Result<()> {
        match self.all.len() {
            ..=MAX_COLUMNS => Ok(()),
            _ => Err(Error::user(
                "the query is too large to plan; split it into several steps",
            )),
        }
    }

    /// A new column, which is called `wanted` if no other is.
    pub fn add(&mut self, wanted: &str, data_type: &DataType) -> String {
        self.add_from(wanted, data_type, Origin::UNKNOWN)
    }

    pub fn add_from(&mut self, wanted: &str, data_type: &DataType, origin: Origin) -> String {
        let mut name = wanted.to_owned();
        while self.all.contains_key(&name) {
            let asked = self.asked.entry(wanted.to_owned()).or_insert(1);
            *asked += 1;
            name = format!("{wanted}#{asked}");
        }
        let data_type = canonical(data_type);
        self.all.insert(name.clone(), Column { data_type, origin });
        self.schema = None;
        name
    }

    /// A new column for the values of `column`.
    pub fn add_like(&mut self, column: &str) -> String {
        let Column { data_type, origin } = self.all[column].clone();
        let stem = column.rsplit_once('#').map_or(column, |(stem, _)| stem);
        self.add_from(stem, &data_type, origin)
    }

    /// A new column for each of `values`.
    pub fn add_for<'a>(
        &mut self,
        values: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<Vec<String>> {
        let typer = self.typer();
        let added = values.into_iter().map(|value| {
            let stored = Expression::new(value.clone(), &typer.type_of(value)?).data_type;
            let origin = Origin {
                holds_json: typer.holds_json(value),
                ..self.origin(value)
            };
            let name = abbreviate(&without_texts(&describe(value)));
            Ok(self.add_from(&name, &stored, origin))
        });
        added.collect()
    }

    pub fn type_of(&self, column: &str) -> &DataType {
        &self.all[column].data_type
    }

    pub fn origin(&self, value: &Expr) -> Origin {
        let origins = read_by(value).filter_map(|column| Some(self.all.get(column)?.origin));
        let widest = origins.reduce(|one, other| Origin {
            rows: one.rows.max(other.rows),
            values: one.values.max(other.values),
            holds_json: false,
        });
        widest.unwrap_or(Origin::of_table(1.0))
    }

    /// Notes that `column` has no more than so many different `values`, and whether that is news.
    pub fn limit_values(&mut self, column: &str, values: f64) -> bool {
        let origin = &mut self.all[column].origin;
        let is_fewer = values < origin.values;
        origin.values = origin.values.min(values);
        is_fewer
    }
}
