//! Changes how an expression runs, where DataFusion's way is slow, or fails for some batch sizes and
//! not for others. No value changes.

mod among;
mod casts;
mod choice;
mod lists;
mod logic;
mod repeats;
mod shifts;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::{CastExpr, Column, LikeExpr, TryCastExpr};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use itertools::Itertools;

use self::logic::is_logic;

type Node = Arc<dyn PhysicalExpr>;

/// A way of our own to work out a node from its operands.
trait Method: fmt::Debug + Send + Sync {
    fn evaluate(&self, batch: &RecordBatch, operands: &[Node]) -> Result<ColumnarValue>;
}

#[derive(Clone, Debug)]
struct Own {
    method: Arc<dyn Method>,
    operands: Vec<Node>,
    data_type: DataType,
}

/// A part of an expression whose own parts have been tuned.
struct Tuned {
    node: Node,
    /// Whether working it out for all rows costs less than picking some for it first.
    is_cheap: bool,
    reads: Reads,
}

#[derive(Clone, PartialEq)]
enum Reads {
    Nothing,
    /// Its value follows from this column's.
    One(Column),
    More,
}

pub(crate) fn tuned(expr: Node, input: &Schema) -> Result<Node> {
    repeats::once_for_each_value(tune(expr, input)?, input)
}

fn tune(expr: Node, input: &Schema) -> Result<Tuned> {
    let parts = expr.children().into_iter();
    let parts: Vec<_> = parts.map(|part| tune(part.clone(), input)).try_collect()?;
    let own_reads = match expr.downcast_ref::<Column>() {
        Some(column) => Reads::One(column.clone()),
        None if expr.is_volatile_node() => Reads::More,
        None => Reads::Nothing,
    };
    let reads = parts
        .iter()
        .fold(own_reads, |all, part| match (all, &part.reads) {
            (Reads::Nothing, reads) => reads.clone(),
            (all, reads) if *reads == Reads::Nothing || all == *reads => all,
            _ => Reads::More,
        });
    let are_cheap = parts.iter().map(|part| part.is_cheap).collect_vec();
    let parts = parts.into_iter().map(|part| match reads {
        Reads::More => repeats::once_for_each_value(part, input),
        _ => Ok(part.node),
    });
    let parts: Vec<_> = parts.try_collect()?;
    let is_cheap = !are_cheap.contains(&false) && !is_costly(&expr, &parts, input);
    let method = logic::method(&expr, &are_cheap)
        .or_else(|| choice::method(&expr, &are_cheap))
        .or_else(|| among::method(&expr, &parts, input))
        .or_else(|| lists::method(&expr, &parts, input))
        .or_else(|| shifts::method(&expr, &parts, input))
        .or_else(|| casts::method(&expr, &parts, input));
    let node = match method {
        // DataFusion would find the type of a long `and` by a walk over all of it.
        Some(method) if is_logic(&expr) => Own::node(method, parts, DataType::Boolean),
        Some(method) => Own::node(method, parts, expr.data_type(input)?),
        None if parts.is_empty() => expr,
        None => expr.with_new_children(parts)?,
    };
    Ok(Tuned {
        node,
        is_cheap,
        reads,
    })
}

/// Whether `expr` takes more than a few instructions for each row, beside what its `parts` take.
fn is_costly(expr: &Node, parts: &[Node], input: &Schema) -> bool {
    let is_number = |part: &Node| part.data_type(input).is_ok_and(|it| it.is_numeric());
    let is_of_numbers = || is_number(expr) && parts.iter().all(is_number);
    match expr.downcast_ref::<ScalarFunctionExpr>() {
        Some(call) => !(["", "+", "-", "*", "/"].contains(&call.name()) && is_of_numbers()),
        None if expr.is::<CastExpr>() || expr.is::<TryCastExpr>() => !is_of_numbers(),
        None => expr.is::<LikeExpr>(),
    }
}

impl Own {
    fn node(method: Arc<dyn Method>, operands: Vec<Node>, data_type: DataType) -> Node {
        Arc::new(Self {
            method,
            operands,
            data_type,
        })
    }
}

impl PhysicalExpr for Own {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.method.evaluate(batch, &self.operands)
    }

    fn children(&self) -> Vec<&Node> {
        self.operands.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, operands: Vec<Node>) -> Result<Node> {
        Ok(Self::node(
            self.method.clone(),
            operands,
            self.data_type.clone(),
        ))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Own {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({})", self.operands.iter().format(", "))
    }
}

impl PartialEq for Own {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.method, &other.method) && self.operands == other.operands
    }
}

impl Eq for Own {}

impl Hash for Own {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.operands.hash(state);
    }
}
