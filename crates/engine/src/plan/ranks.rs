//! Tells a window that a filter below it keeps only the first ranks of each partition. The filter
//! itself still runs.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::early_filters::running_readers;
use super::{Node, NodeId, Passage, Work};

pub(super) fn limit_ranks(nodes: &mut [Node]) {
    let readers = running_readers(nodes);
    for filter in (0..nodes.len()).filter(|&id| readers[id] > 0) {
        let Some(predicate) = nodes[filter].work.predicate().cloned() else {
            continue;
        };
        let conditions = split_conjunction(&predicate.expr).into_iter();
        for (column, most) in conditions.filter_map(upper_bound) {
            if let Some((id, column)) = origin(nodes, &readers, nodes[filter].inputs[0], column)
                && let Work::Stream(operator) = &mut nodes[id].work
                && let Some(limited) = operator.up_to(&column, most)
            {
                *operator = limited;
            }
        }
    }
}

/// The integer column that `condition` tests, and the greatest value that it lets pass.
fn upper_bound(condition: &Expr) -> Option<(&str, i64)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else {
        return None;
    };
    let &ScalarValue::Int64(Some(bound)) = right.as_literal()? else {
        return None;
    };
    let most = match op {
        Operator::Eq | Operator::LtEq => bound,
        Operator::Lt => bound.checked_sub(1)?,
        _ => return None,
    };
    Some((column_in(left)?, most))
}

/// A rank is stored unsigned, and cast to `bigint` where it is used.
fn column_in(value: &Expr) -> Option<&str> {
    match value {
        Expr::Cast(cast) if *cast.field.data_type() == DataType::Int64 => column_in(&cast.expr),
        other => Some(other.try_as_col()?.name()),
    }
}

/// The node that makes the `column` of node `id`, and its name there. `None` past a fork.
fn origin<'a>(
    nodes: &'a [Node],
    readers: &[usize],
    mut id: NodeId,
    mut column: &'a str,
) -> Option<(NodeId, String)> {
    while readers[id] == 1 {
        let node = &nodes[id];
        let mut above = node
            .inputs
            .iter()
            .enumerate()
            .filter_map(|(position, &input)| {
                let source = match node.work.passage(position) {
                    Passage::Projection(outputs) => {
                        let (_, value) = outputs.iter().find(|(name, _)| name == column)?;
                        column_in(&value.expr)
                    }
                    other => other.source(column, &nodes[input].edge.schema),
                };
                Some((input, source?))
            });
        let Some(next) = above.next() else {
            return Some((id, column.to_owned()));
        };
        (id, column) = next;
    }
    None
}
