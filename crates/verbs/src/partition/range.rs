//! Plans the `range` method, whose bounds are given or come from a sample.

use anabranch_core::columns::{self, Conformer, column_type, type_name};
use anabranch_engine::exchange::range::{ChooseBounds, Locate, Sample, TICKET};
use anabranch_engine::exchange::{Exchange, Routing};
use anabranch_engine::operators::keys::KeyEncoder;
use anabranch_engine::plan::{Distribution, Edge, SortKey, StepPlanner};
use anabranch_pipeline::{Cell, Diagnostic, Spanned};
use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use itertools::Itertools;

use crate::rows::literal_rows;

/// A value for each column of the key.
pub(super) type Bound = Spanned<Vec<Spanned<Cell>>>;

/// Adds a hidden column with the number of each row's range, and returns its name.
pub(super) fn locate(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    keys: &[String],
    bounds: Option<&Spanned<Vec<Bound>>>,
    partitions: usize,
) -> Result<(Edge, String), Diagnostic> {
    let order = keys.iter().map(SortKey::ascending).collect_vec();
    let column = step.hidden("range");
    let output = input.with_column(&column, &DataType::Int64);
    if let Some(bounds) = bounds {
        let given_bounds = Some(given_bounds(step, input, &order, bounds)?);
        return Ok((
            step.stream(
                Locate {
                    keys: order,
                    given_bounds,
                    column: column.clone(),
                },
                &[input],
                output,
            ),
            column,
        ));
    }
    let only_keys = step.project(
        input,
        keys.iter()
            .unique()
            .map(|key| (key.clone(), input.column(key)))
            .collect(),
    );
    let rank = step.hidden("rank");
    let key_rows = step.unordered(&only_keys);
    let ranked = step.with_row_number(&only_keys, &rank);
    let one_stream = Edge::single(key_rows.schema, 0);
    let sample = step.stream(
        Sample { rank, partitions },
        &[&ranked],
        one_stream.with_column(TICKET, &DataType::UInt64),
    );
    let bounds = step.stream(
        ChooseBounds {
            keys: order.clone(),
            partitions,
        },
        &[&sample],
        one_stream,
    );
    let bounds = step.place(
        &bounds,
        Exchange {
            is_staged: true,
            ..Routing::Broadcast.into()
        },
        input.partitions.clone(),
        Distribution::Full,
    );
    step.give_reason(
        &bounds,
        "no row can be placed until the sample has given the bounds",
    );
    Ok((
        step.stream(
            Locate {
                keys: order,
                given_bounds: None,
                column: column.clone(),
            },
            &[input, &bounds],
            output,
        ),
        column,
    ))
}

fn given_bounds(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    keys: &[SortKey],
    bounds: &Spanned<Vec<Bound>>,
) -> Result<RecordBatch, Diagnostic> {
    let typed = keys.iter().map(|SortKey { column, .. }| {
        let unnamed = || {
            bounds
                .error(format!(
                    "bounds cannot be written for {}",
                    type_name(&input.type_of(column))
                ))
                .of_wrong_type()
        };
        Ok::<_, Diagnostic>((
            column.clone(),
            column_type(&input.type_of(column)).ok_or_else(unnamed)?,
        ))
    });
    let errors_before = step.errors.len();
    let written = literal_rows(step, &typed.collect::<Result<Vec<_>, _>>()?, bounds)?;
    let batch = Conformer::new(columns::retain(&input.schema, |name| {
        keys.iter().any(|key| key.column == name)
    }))
    .conform(&written)?;
    let encoded = KeyEncoder::new(batch.schema_ref(), keys)?.encode(&batch)?;
    match (1..bounds.len()).find(|&bound| encoded.row(bound - 1) >= encoded.row(bound)) {
        Some(bound) if step.errors.len() == errors_before => {
            Err(bounds[bound]
                .error("`bounds` must ascend, and this one is not above the one before"))
        }
        _ => Ok(batch),
    }
}
