//! Makes a list of a few plain values in each row, as `unpivot` does. DataFusion would copy one value
//! at a time.

use std::sync::Arc;

use arrow::array::{ListArray, RecordBatch, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::ScalarFunctionExpr;
use itertools::Itertools;

use super::{Method, Node};

/// Its operands are the items.
#[derive(Debug)]
struct Listing(FieldRef);

pub(super) fn method(expr: &Node, parts: &[Node], input: &Schema) -> Option<Arc<dyn Method>> {
    let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
    let ("make_array", DataType::List(item)) = (call.name(), call.return_type()) else {
        return None;
    };
    let is_item = |part: &Node| {
        part.data_type(input)
            .is_ok_and(|it| it == *item.data_type())
    };
    let is_plain = item.data_type().is_primitive() || item.data_type().is_string();
    (is_plain && !parts.is_empty() && parts.iter().all(is_item))
        .then(|| Arc::new(Listing(item.clone())) as _)
}

impl Method for Listing {
    fn evaluate(&self, batch: &RecordBatch, operands: &[Node]) -> Result<ColumnarValue> {
        let rows = batch.num_rows();
        i32::try_from(rows * operands.len()).map_err(|_| {
            exec_datafusion_err!("a batch's lists have more than two billion items")
        })?;
        let mut columns = Vec::new();
        let mut places = vec![0; rows * operands.len()];
        let mut start = 0;
        for (index, operand) in operands.iter().enumerate() {
            let values = operand.evaluate(batch)?;
            let step = u32::from(matches!(values, ColumnarValue::Array(_)));
            let own = places.iter_mut().skip(index).step_by(operands.len());
            own.zip(0..)
                .for_each(|(place, row)| *place = start + row * step);
            columns.push(values.into_array(1)?);
            start += columns[index].len() as u32;
        }
        let all = concat(&columns.iter().map(AsRef::as_ref).collect_vec())?;
        let items = take(&all, &UInt32Array::from(places), None)?;
        let offsets = OffsetBuffer::from_repeated_length(operands.len(), rows);
        Ok(ColumnarValue::Array(Arc::new(ListArray::try_new(
            self.0.clone(),
            offsets,
            items,
            None,
        )?)))
    }
}
