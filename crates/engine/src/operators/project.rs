//! Computes columns, and drops rows.

use anabranch_core::columns::{Conformer, assemble};
use anabranch_core::names::{is_hidden, shown};
use anabranch_core::{Error, Result};
use anabranch_sql::Expression;
use arrow::array::AsArray;
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use itertools::Itertools;

use super::{RowOperator, Transform};
use crate::plan::{Demand, Passage};
use crate::runtime::Task;

pub(crate) struct Project {
    pub outputs: Vec<(String, Expression)>,
}

impl RowOperator for Project {
    fn describe(&self) -> String {
        let computed = self
            .outputs
            .iter()
            .filter(|(name, value)| value.as_column() != Some(name));
        let mut computed = computed.map(|(name, value)| match value.to_string() {
            value if value == shown(name) => value,
            value => format!("{} = {value}", shown(name)),
        });
        match computed.join(", ") {
            none if none.is_empty() => {
                format!(
                    "keep {}",
                    self.outputs
                        .iter()
                        .map(|(name, _)| name)
                        .filter(|name| !is_hidden(name))
                        .join(", ")
                )
            }
            computed => format!("compute {computed}"),
        }
    }

    fn demand(&self, wanted: &Demand) -> Demand {
        let used = self
            .outputs
            .iter()
            .filter(|(name, _)| wanted.columns.contains(name));
        Demand {
            rows: wanted.rows,
            ..Demand::of(used.flat_map(|(_, value)| value.columns()))
        }
    }

    fn passage(&self) -> Passage<'_> {
        Passage::Projection(&self.outputs)
    }

    fn start(&self, _: &Task, input: &SchemaRef, output: &SchemaRef) -> Result<Transform> {
        let wanted = Demand::of(anabranch_core::columns::names(output)).columns;
        let used = self
            .outputs
            .iter()
            .filter(|(name, _)| wanted.contains(name))
            .map(|(_, value)| value);
        let values = Expression::bind_all(used, input)?;
        let output = output.clone();
        Ok(Box::new(move |batch| {
            let mut values = values.iter();
            assemble(&output, batch.num_rows(), |_| {
                let value = values
                    .next()
                    .ok_or_else(|| Error::Bug("a projection lacks a column".to_owned()))?;
                Ok(value.evaluate(&batch)?.into_array(batch.num_rows())?)
            })
        }))
    }
}

pub(crate) struct Filter {
    pub predicate: Expression,
}

impl RowOperator for Filter {
    fn describe(&self) -> String {
        format!("filter {}", self.predicate)
    }

    fn demand(&self, wanted: &Demand) -> Demand {
        wanted.and(self.predicate.columns())
    }

    fn passage(&self) -> Passage<'_> {
        Passage::Open
    }

    fn predicate(&self) -> Option<&Expression> {
        Some(&self.predicate)
    }

    fn start(&self, _: &Task, input: &SchemaRef, output: &SchemaRef) -> Result<Transform> {
        let predicate = self.predicate.bind(input)?;
        let mut conformer = Conformer::new(output.clone());
        Ok(Box::new(move |batch| {
            let passes = predicate.evaluate(&batch)?.into_array(batch.num_rows())?;
            Ok(filter_record_batch(
                &conformer.conform(&batch)?,
                passes.as_boolean(),
            )?)
        }))
    }
}
