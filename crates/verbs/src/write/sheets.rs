//! Several `write` steps that name one workbook. The last of them writes it, from the rows of all.

use std::collections::HashMap;
use std::path::Path;

use anabranch_core::columns::{ORDINAL, type_name};
use anabranch_core::types::common_type;
use anabranch_engine::operators::union::Union;
use anabranch_engine::plan::{Edge, StepPlanner, Verb};
use anabranch_formats::workbook::SheetPlan;
use anabranch_pipeline::{Diagnostic, Span};
use anabranch_sql::Expression;
use arrow::datatypes::DataType;
use datafusion::logical_expr::lit;
use indexmap::IndexMap;
use itertools::Itertools;
use parking_lot::Mutex;

use super::Write;

/// What one step adds to a workbook.
pub(super) struct Sheet {
    pub plan: SheetPlan,
    pub rows: Edge,
    /// The columns of `file_per`.
    pub keys: Vec<String>,
    pub keeps_on_failure: bool,
    pub span: Span,
}

/// By path, the sheets that wait for a later step.
#[derive(Default)]
struct Waiting(Mutex<HashMap<std::path::PathBuf, Vec<Sheet>>>);

/// The rows of a whole workbook.
pub(super) struct Book {
    pub sheets: Vec<SheetPlan>,
    pub rows: Edge,
    pub keys: Vec<String>,
}

fn key(path: &str) -> std::path::PathBuf {
    Path::new(".").join(path).components().collect()
}

/// Adds this step's `sheet` to the workbook at `path`. `None` if a later step adds another.
pub(super) fn add(
    step: &mut StepPlanner<'_, '_>,
    path: &str,
    mut sheet: Sheet,
) -> Result<Option<Book>, Diagnostic> {
    let waiting = step.memo::<Waiting>();
    let mut sheets = waiting.0.lock().remove(&key(path)).unwrap_or_default();
    let is_last = !has_later_step(step, path);
    if sheets.is_empty() && is_last {
        return Ok(Some(Book {
            sheets: vec![sheet.plan],
            rows: sheet.rows,
            keys: sheet.keys,
        }));
    }
    let refusal = |message: String, help| Err(Diagnostic::new(message).at(sheet.span).help(help));
    if sheets
        .iter()
        .any(|other| other.plan.name.to_lowercase() == sheet.plan.name.to_lowercase())
    {
        return refusal(
            format!(
                "another step writes the sheet `{}` of `{path}`",
                sheet.plan.name
            ),
            "give each its own `sheet`",
        );
    }
    if sheets.first().is_some_and(|first| {
        (first.keys.len(), first.keeps_on_failure) != (sheet.keys.len(), sheet.keeps_on_failure)
    }) {
        return refusal(
            format!("the steps that write `{path}` differ"),
            "give all the same `file_per` and `keep_on_failure`",
        );
    }
    let rows = step.single(&sheet.rows, "`write` makes one workbook");
    sheet.rows = step.pass_through(&rows);
    sheets.push(sheet);
    if is_last {
        return unite(step, sheets).map(Some);
    }
    waiting.0.lock().insert(key(path), sheets);
    Ok(None)
}

fn has_later_step(step: &StepPlanner<'_, '_>, path: &str) -> bool {
    let later = step
        .document
        .steps
        .iter()
        .skip_while(|other| other.name.value != step.step.name.value)
        .skip(1);
    // Each reports its own errors when it is planned.
    let writes = later.filter(|other| other.verb.value == Write::NAME);
    let mut writes =
        writes.filter_map(|other| step.document.decode::<Write>(&other.value, &mut Vec::new()));
    writes.any(|write| key(&write.0.0.path.fill("${partition}")) == key(path))
}

/// One stream, in which each row has the columns of all sheets, and nulls in those of the others.
fn unite(step: &mut StepPlanner<'_, '_>, sheets: Vec<Sheet>) -> Result<Book, Diagnostic> {
    let keys = (0..sheets[0].keys.len())
        .map(|at| format!("key {at}"))
        .collect_vec();
    let mut types = IndexMap::from([(SheetPlan::INDEX.to_owned(), DataType::Int64)]);
    let mut plans = Vec::new();
    let mut own_values = Vec::new();
    for (
        index,
        Sheet {
            plan,
            rows,
            keys: own_keys,
            span,
            ..
        },
    ) in sheets.iter().enumerate()
    {
        let columns = rows
            .visible_names()
            .map(|name| (format!("{index} {name}"), name.to_owned()))
            .collect_vec();
        let mut values = HashMap::from([(
            SheetPlan::INDEX.to_owned(),
            Expression::new(lit(index as i64), &DataType::Int64),
        )]);
        for (stored, own) in keys
            .iter()
            .zip(own_keys)
            .chain(columns.iter().map(|(stored, own)| (stored, own)))
        {
            let known = types.entry(stored.clone()).or_insert(DataType::Null);
            *known = common_type(known, &rows.type_of(own)).ok_or_else(|| {
                let ours = type_name(&rows.type_of(own));
                let theirs = type_name(known);
                Diagnostic::new(format!(
                    "`{own}` is {ours} here, and {theirs} in the workbook's other sheets"
                ))
                .at(*span)
            })?;
            values.insert(stored.clone(), rows.column(own));
        }
        plans.push(SheetPlan {
            columns: Some(columns),
            ..plan.clone()
        });
        own_values.push(values);
    }
    let inputs = sheets.iter().zip(own_values).map(|(sheet, mut values)| {
        let all = types.iter().map(|(name, to)| {
            (
                name.clone(),
                values
                    .remove(name)
                    .unwrap_or_else(Expression::null)
                    .cast(to),
            )
        });
        step.project(&sheet.rows, all.collect())
    });
    let inputs = inputs.collect_vec();
    let output = Edge {
        sorted_by: Vec::new(),
        has_ties: inputs.iter().any(|input| input.has_ties),
        ..inputs[0].with_column(ORDINAL, &DataType::Binary)
    };
    Ok(Book {
        sheets: plans,
        rows: step.stream(Union, &inputs.iter().collect_vec(), output),
        keys,
    })
}
