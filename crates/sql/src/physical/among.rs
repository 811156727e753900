//! Works out `in` with a few constants by comparing with each. DataFusion would hash every value.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch, Scalar};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::{InListExpr, Literal};

use super::{Method, Node};

const MAX_CONSTANTS: usize = 8;

/// Its operands are the value, and then the constants, none of which is null.
#[derive(Debug)]
struct Among {
    is_negated: bool,
}

pub(super) fn method(expr: &Node, parts: &[Node], input: &Schema) -> Option<Arc<dyn Method>> {
    let among = expr.downcast_ref::<InListExpr>()?;
    let data_type = parts[0].data_type(input).ok()?;
    let is_plain = |item: &Node| {
        let constant = item.downcast_ref::<Literal>().map(Literal::value);
        constant.is_some_and(|it| !it.is_null() && it.data_type() == data_type)
    };
    let is_ours =
        data_type.is_string() && among.len() <= MAX_CONSTANTS && among.list().iter().all(is_plain);
    is_ours.then(|| {
        Arc::new(Among {
            is_negated: among.negated(),
        }) as _
    })
}

impl Method for Among {
    fn evaluate(&self, batch: &RecordBatch, operands: &[Node]) -> Result<ColumnarValue> {
        let values = operands[0].evaluate(batch)?.into_array(batch.num_rows())?;
        let mut is_among = BooleanBuffer::new_unset(values.len());
        for constant in &operands[1..] {
            let constant = Scalar::new(constant.evaluate(batch)?.into_array(1)?);
            is_among = &is_among | cmp::eq(&values, &constant)?.values();
        }
        let holds = if self.is_negated {
            !&is_among
        } else {
            is_among
        };
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(
            holds,
            values.logical_nulls(),
        ))))
    }
}
