//! Works out a `case` whose branches are cheap for all rows, and then picks. DataFusion would copy
//! each branch's rows out of the batch, and merge the results back.

use std::sync::Arc;

use anabranch_core::batches::true_rows;
use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, PrimitiveArray, RecordBatch};
use arrow::array::{downcast_primitive_array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::interleave;
use arrow::datatypes::ToByteSlice;
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::CaseExpr;
use itertools::Itertools;

use super::{Method, Node};

/// Its operands are each condition with its result, and then perhaps that of `else`.
#[derive(Debug)]
struct Choice;

/// The rows that take their values from one result.
struct Branch {
    rows: BooleanBuffer,
    /// For all rows, or one for all.
    values: ArrayRef,
    is_constant: bool,
}

pub(super) fn method(expr: &Node, are_cheap: &[bool]) -> Option<Arc<dyn Method>> {
    let has_no_subject = expr.downcast_ref::<CaseExpr>()?.expr().is_none();
    // The first condition is worked out for all rows anyway.
    (has_no_subject && !are_cheap[1..].contains(&false)).then(|| Arc::new(Choice) as _)
}

impl Method for Choice {
    fn evaluate(&self, batch: &RecordBatch, operands: &[Node]) -> Result<ColumnarValue> {
        let (pairs, otherwise) = operands.as_chunks::<2>();
        // A failure may be that of a row which never reaches the branch.
        picked(batch, pairs, otherwise.first())
            .map(ColumnarValue::Array)
            .or_else(|_| {
                let pairs = pairs.iter().cloned().map(Into::into).collect();
                CaseExpr::try_new(None, pairs, otherwise.first().cloned())?.evaluate(batch)
            })
    }
}

fn picked(batch: &RecordBatch, pairs: &[[Node; 2]], otherwise: Option<&Node>) -> Result<ArrayRef> {
    let rows = batch.num_rows();
    let data_type = pairs[0][1].data_type(batch.schema_ref())?;
    let branch = |rows: BooleanBuffer, result: &Node| {
        let result = result.evaluate(batch)?;
        let is_constant = matches!(result, ColumnarValue::Scalar(_));
        let values = result.into_array(1)?;
        Result::<_>::Ok(Branch {
            rows,
            values,
            is_constant,
        })
    };
    let mut open = BooleanBuffer::new_set(rows);
    let mut branches = Vec::new();
    for [condition, result] in pairs {
        let holds = condition.evaluate(batch)?.into_array(rows)?;
        let holds = holds
            .as_boolean_opt()
            .map_or_else(|| BooleanBuffer::new_unset(rows), true_rows);
        branches.push(branch(&holds & &open, result)?);
        open = &open & &!&holds;
    }
    branches.push(match otherwise {
        Some(result) => branch(open, result)?,
        None => Branch {
            rows: open,
            values: new_null_array(&data_type, 1),
            is_constant: true,
        },
    });
    if branches
        .iter()
        .any(|branch| *branch.values.data_type() != data_type)
    {
        return internal_err!("the results of a `case` differ in type");
    }
    if let Some(only) = branches
        .iter()
        .find(|it| !it.is_constant && it.rows.count_set_bits() == rows)
    {
        return Ok(only.values.clone());
    }
    let first = branches[0].values.as_ref();
    Ok(downcast_primitive_array!(
        first => Arc::new(picked_numbers(first, &branches, rows)),
        _ => {
            let mut places = vec![(0, 0); rows];
            for (index, branch) in branches.iter().enumerate() {
                let step = usize::from(!branch.is_constant);
                branch.rows.set_indices().for_each(|row| places[row] = (index, row * step));
            }
            interleave(&branches.iter().map(|it| it.values.as_ref()).collect_vec(), &places)?
        }
    ))
}

/// The result has the type of `like`.
fn picked_numbers<T: ArrowPrimitiveType>(
    like: &PrimitiveArray<T>,
    branches: &[Branch],
    rows: usize,
) -> PrimitiveArray<T> {
    let mut picked = vec![T::Native::default(); rows];
    let mut valid = BooleanBuffer::new_unset(rows);
    for branch in branches {
        let values = branch.values.as_primitive::<T>().values();
        let step = usize::from(!branch.is_constant);
        let own = match branch.values.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(_) if branch.is_constant => continue,
            Some(nulls) => &branch.rows & nulls.inner(),
            None => branch.rows.clone(),
        };
        if !branch.is_constant || values[0].to_byte_slice().iter().any(|byte| *byte != 0) {
            own.set_indices()
                .for_each(|row| picked[row] = values[row * step]);
        }
        valid = &valid | &own;
    }
    let nulls = Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0);
    PrimitiveArray::new(picked.into(), nulls).with_data_type(like.data_type().clone())
}
