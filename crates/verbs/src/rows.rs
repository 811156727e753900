use std::ops::RangeInclusive;
use std::sync::Arc;

use anabranch_core::batches::slices;
use anabranch_core::columns::{ORDINAL, arrow_type, batch_of, schema_of, with_column};
use anabranch_core::exports::RowSet;
use anabranch_core::types::field;
use anabranch_core::wording::counted;
use anabranch_engine::operators::{Lane, Source};
use anabranch_engine::plan::{Edge, Planned, StepPlanner, Verb};
use anabranch_engine::runtime::{Share, SourceMetrics, Task};
use anabranch_formats::values::{Notation, Reading};
use anabranch_pipeline::{Cell, ColumnType, Diagnostic, Map, Name, Spanned};
use arrow::array::{RecordBatch, UInt64Array};
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

/// Rows that are written in the pipeline file, or that a parameter holds.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rows {
    /// Each column's name and type.
    #[serde(default)]
    columns: Map<ColumnType>,
    /// The rows, each a list with a value for each column.
    #[serde(default)]
    values: Vec<Spanned<Vec<Spanned<Cell>>>>,
    /// A parameter that has got rows from an `export`. Unless it is null, they stand in for the others.
    parameter: Option<Name>,
}

impl Verb for Rows {
    const NAME: &str = "rows";
    const INPUTS: RangeInclusive<usize> = 0..=0;

    fn plan(self, step: &mut StepPlanner<'_, '_>, _: &[Edge]) -> Planned {
        if let Some(name) = &self.parameter {
            let given = exported_rows(step, name).map_err(|error| error.at(name.span))?;
            if let Some(batch) = given {
                return Ok(source_of(step, batch).into());
            }
        } else if self.columns.is_empty() {
            return Err(Diagnostic::new("give at least one column"));
        }
        let columns = self
            .columns
            .iter()
            .map(|(name, column_type)| (name.value.clone(), column_type.value))
            .collect_vec();
        let batch = literal_rows(step, &columns, &self.values)?;
        Ok(source_of(step, batch).into())
    }
}

/// The rows in the parameter `name`, unless it is null.
fn exported_rows(
    step: &mut StepPlanner<'_, '_>,
    name: &Name,
) -> Result<Option<RecordBatch>, Diagnostic> {
    let Some(text) = &step.names().params.get(name)?.text else {
        return Ok(None);
    };
    let RowSet { columns, values } = RowSet::parse(name, text)?;
    let columns = columns
        .into_iter()
        .map(|(name, kind)| kind.parse().map(|kind| (name, kind)));
    let columns: Vec<(String, ColumnType)> = columns.try_collect()?;
    let span = name.span;
    let rows = values.into_iter().map(|row| {
        let cells = row.into_iter().map(Cell);
        let value = cells.map(|value| Spanned { value, span }).collect();
        Spanned { value, span }
    });
    literal_rows(step, &columns, &rows.collect_vec()).map(Some)
}

pub(crate) fn source_of(step: &mut StepPlanner<'_, '_>, batch: RecordBatch) -> Edge {
    let schema = batch.schema();
    let rows = batch.num_rows() as u64;
    step.source(Literal(batch), schema, 1, rows)
}

/// Rows from the pipeline file as a batch. A faulty value is reported, and stands as null.
pub(crate) fn literal_rows(
    step: &mut StepPlanner<'_, '_>,
    columns: &[(String, ColumnType)],
    rows: &[Spanned<Vec<Spanned<Cell>>>],
) -> Result<RecordBatch, Diagnostic> {
    for row in rows.iter().filter(|row| row.len() != columns.len()) {
        let error = row.error(format!(
            "this has {}, for {}",
            counted(row.len() as u64, "value"),
            counted(columns.len() as u64, "column")
        ));
        step.errors.push(if row.len() > columns.len() {
            error.help("put a value that has a comma in double quotes")
        } else {
            error
        });
    }
    let arrays = columns.iter().enumerate().map(|(index, (_, column_type))| {
        let cells = rows
            .iter()
            .map(|row| row.get(index)?.0.as_deref())
            .collect_vec();
        let reading = Reading::declared(*column_type);
        let (values, misfits) = reading.parse(&cells, &Notation::default());
        step.errors.extend(misfits.into_iter().map(|row| {
            rows[row][index].error(reading.refusal(cells[row].unwrap_or_default()).message)
        }));
        values
    });
    let schema = schema_of(
        columns
            .iter()
            .map(|(name, column_type)| field(name, &arrow_type(*column_type))),
    );
    Ok(batch_of(&schema, arrays.collect(), rows.len())?)
}

struct Literal(RecordBatch);

impl Source for Literal {
    fn describe(&self) -> String {
        format!(
            "{} from the pipeline file",
            counted(self.0.num_rows() as u64, "row")
        )
    }

    fn scan(
        &self,
        task: &Task,
        columns: &SchemaRef,
        share: &Share,
        _: Arc<SourceMetrics>,
    ) -> Vec<Lane> {
        let rows = self.0.num_rows();
        let lane = |lane: usize| -> Lane {
            let start = rows * lane / share.of;
            let end = rows * (lane + 1) / share.of;
            let ordinals = Arc::new(UInt64Array::from_iter_values(start as u64..end as u64));
            let own = with_column(
                &self.0.slice(start, end - start),
                columns,
                ORDINAL,
                ordinals,
            );
            let batch_rows = task.run.settings.batch_rows;
            Box::new(std::iter::once(own.map(|own| slices(own, batch_rows))).flatten_ok())
        };
        share.copies.clone().map(lane).collect()
    }
}
