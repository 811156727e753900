//! What a row must meet to matter downstream, in a form that a source can test against its statistics.
//!
//! A condition is never stricter than the filters that it came from, which still run. So whatever cannot be expressed
//! becomes [`Condition::ALWAYS`], and a source is free to skip nothing.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator};

use super::{Instance, Node, Work};
use crate::columns::{batch_of, field, schema_of};
use crate::sql::{Expression, unconverted};

/// Each fork that joins again doubles a condition, so one with more tests than this is given up.
const MAX_TESTS: usize = 10_000;
/// What a [`Rising`] function calls its argument.
const ARGUMENT: &str = "value";

#[derive(Clone, Debug)]
pub enum Condition {
    All(Vec<Self>),
    Any(Vec<Self>),
    /// A test of the column of this name.
    Column(String, Test),
}

#[derive(Clone, Debug)]
pub enum Test {
    IsNull,
    IsNotNull,
    /// Compares the column, or a function of it, with a value that is not null.
    Compare(Option<Rising>, Operator, ScalarValue),
}

/// A function that never falls as its argument rises, so that it maps bounds to bounds.
#[derive(Clone, Debug)]
pub struct Rising(Expr);

impl Condition {
    pub const ALWAYS: Self = Self::All(Vec::new());
    const NEVER: Self = Self::Any(Vec::new());

    /// What follows from `predicate` being true. It must have been coerced and simplified.
    pub fn of(predicate: &Expr) -> Self {
        let test = |operand: &Expr, test| operand.try_as_col().map(|column| Self::Column(column.name.clone(), test));
        let found = match predicate {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::And => Some(Self::all([Self::of(left), Self::of(right)])),
                Operator::Or => Some(Self::any([Self::of(left), Self::of(right)])),
                _ => Self::comparison(left, *op, right).or_else(|| Self::comparison(right, op.swap()?, left)),
            },
            Expr::InList(among) if !among.negated => {
                let each = among.list.iter().map(|value| Self::comparison(&among.expr, Operator::Eq, value));
                each.collect::<Option<Vec<_>>>().map(Self::any)
            }
            Expr::Like(like) => Self::prefix(like),
            Expr::IsNull(operand) => test(operand, Test::IsNull),
            Expr::IsNotNull(operand) => test(operand, Test::IsNotNull),
            Expr::IsTrue(operand) => Some(Self::of(operand)),
            Expr::Column(_) => test(predicate, Test::Compare(None, Operator::Eq, true.into())),
            Expr::Not(operand) => test(operand, Test::Compare(None, Operator::Eq, false.into())),
            Expr::Literal(value, _) => (*value != true.into()).then_some(Self::NEVER),
            _ => None,
        };
        found.unwrap_or(Self::ALWAYS)
    }

    fn comparison(operand: &Expr, op: Operator, value: &Expr) -> Option<Self> {
        use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        let value = value.as_literal().filter(|_| [Eq, NotEq, Lt, LtEq, Gt, GtEq].contains(&op))?;
        let (column, function) = rising(operand)?;
        let function = function.try_as_col().is_none().then_some(Rising(function));
        Some(if value.is_null() {
            Self::NEVER
        } else {
            Self::Column(column, Test::Compare(function, op, value.clone()))
        })
    }

    /// The texts that start as a pattern does.
    fn prefix(like: &Like) -> Option<Self> {
        let is_plain = !like.negated && !like.case_insensitive && like.escape_char.is_none();
        let column = &like.expr.try_as_col().filter(|_| is_plain)?.name;
        let start = like.pattern.as_literal()?.try_as_str()??.split(['%', '_', '\\']).next()?;
        let mut end = start.to_owned();
        let last = end.pop()?;
        end.push((last..=char::MAX).nth(1)?);
        let bound = |op, text: &str| Self::Column(column.clone(), Test::Compare(None, op, text.into()));
        Some(Self::all([bound(Operator::GtEq, start), bound(Operator::Lt, &end)]))
    }

    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::All(
            parts.into_iter().flat_map(|part| if let Self::All(inner) = part { inner } else { vec![part] }).collect(),
        )
    }

    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        let parts: Vec<Self> = parts.into_iter().collect();
        if parts.iter().any(Self::is_always) { Self::ALWAYS } else { Self::Any(parts) }
    }

    pub fn is_always(&self) -> bool {
        matches!(self, Self::All(parts) if parts.is_empty())
    }

    /// The same over other rows, in which `name_of` gives the name of each column that they have.
    pub fn over<'a>(&'a self, name_of: &impl Fn(&'a str) -> Option<&'a str>) -> Self {
        match self {
            Self::All(parts) => Self::all(parts.iter().map(|part| part.over(name_of))),
            Self::Any(parts) => Self::any(parts.iter().map(|part| part.over(name_of))),
            Self::Column(column, test) => {
                name_of(column).map_or(Self::ALWAYS, |name| Self::Column(name.to_owned(), test.clone()))
            }
        }
    }

    /// The column of each test.
    pub fn columns(&self) -> Vec<&str> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::columns).collect(),
            Self::Column(column, _) => vec![column],
        }
    }
}

/// The column that `operand` rises with, and `operand` as a function of [`ARGUMENT`].
fn rising(operand: &Expr) -> Option<(String, Expr)> {
    if let Some(inner) = unconverted(operand) {
        return rising(inner);
    }
    let mut function = operand.clone();
    let argument = match &mut function {
        Expr::Column(column) => return Some((column.name.clone(), Expression::reference(ARGUMENT))),
        Expr::Cast(cast) => &mut *cast.expr,
        Expr::ScalarFunction(call) if call.name() == "date_trunc" && call.args[0].as_literal().is_some() => {
            &mut call.args[1]
        }
        _ => return None,
    };
    let column;
    (column, *argument) = rising(argument)?;
    Some((column, function))
}

impl Rising {
    /// Its results, unless it fails on one of `values` or casts them to a type with another order.
    pub fn apply(&self, values: &ArrayRef) -> Option<ArrayRef> {
        let kind = |data_type: &DataType| match data_type {
            DataType::Date32 | DataType::Timestamp(_, None) => Some("time"),
            // The clocks of other zones go back.
            DataType::Timestamp(_, Some(zone)) => matches!(&**zone, "UTC" | "+00:00").then_some("time"),
            DataType::Utf8 | DataType::Utf8View => Some("text"),
            other => other.is_numeric().then_some("number"),
        };
        let mut part = &self.0;
        loop {
            part = match part {
                Expr::Cast(cast) if kind(cast.field.data_type())? == kind(values.data_type())? => &cast.expr,
                Expr::ScalarFunction(call) => &call.args[1],
                Expr::Column(_) => break,
                _ => return None,
            };
        }
        let schema = schema_of([field(ARGUMENT, values.data_type())]);
        let function = Expression::new(self.0.clone(), &DataType::Null).bind(&schema).ok()?;
        let batch = batch_of(&schema, vec![values.clone()], values.len()).ok()?;
        function.evaluate(&batch).and_then(|results| results.into_array(values.len())).ok()
    }
}

/// For each node, what one of its rows must meet to matter to any of its readers.
///
/// The graph is taken as consolidated even if it is not run so. Otherwise a source could skip, for one branch, a bad
/// value that it meets when it serves both.
pub(super) fn conditions(nodes: &[Node], instances: &[Instance]) -> Vec<Condition> {
    let mut is_running = vec![false; nodes.len()];
    instances.iter().for_each(|instance| is_running[instance.node] = true);
    let mut conditions = vec![Condition::NEVER; nodes.len()];
    for (id, node) in nodes.iter().enumerate().rev().filter(|(id, _)| is_running[*id]) {
        if conditions[id].columns().len() > MAX_TESTS {
            conditions[id] = Condition::ALWAYS;
        }
        for (position, &input) in node.inputs.iter().enumerate() {
            let needed = match &node.work {
                Work::Source(_) => Condition::ALWAYS,
                Work::Rows(operator) => operator.condition(&conditions[id]),
                Work::Stream(operator) => operator.condition(&conditions[id], position, &nodes[input].edge.schema),
                Work::Exchange(exchange) => exchange.condition(&conditions[id]),
            };
            conditions[input] = match std::mem::replace(&mut conditions[input], Condition::NEVER) {
                Condition::Any(none) if none.is_empty() => needed,
                others => Condition::any([others, needed]),
            };
        }
    }
    conditions
}
