//! Gives each node of an expression its type, from the leaves up.
//!
//! A node is settled once, when its operands are final: they get the casts that it implies, its
//! arithmetic becomes checked, and it becomes a constant if they all are. Nothing changes its type
//! after that. Of DataFusion's optimiser no rule runs.

mod arithmetic;
mod casts;
mod comparisons;
mod constants;
mod conversion;
mod decimals;
mod floats;
mod json;
mod nested;
mod outline;
mod peers;
mod regexps;
mod time_texts;
mod times;

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::columns::{abbreviate, type_name};
use anabranch_core::types::{TEXT, canonical};
use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use chrono::{DateTime, Utc};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRewriter};
use datafusion::common::{DFSchemaRef, Result, internal_err, plan_datafusion_err, plan_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{Case, Expr, Operator, ScalarUDF, binary_expr, lit};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use itertools::Itertools;

use crate::functions;
pub(crate) use casts::keeps_values;
pub(crate) use conversion::unconverted;
pub use conversion::with_one_nan;
pub use floats::with_even_keys;
pub(crate) use json::{as_json, json_column};
pub(crate) use nested::{by_name, has_struct};
use outline::stand_in;
pub(crate) use outline::type_of;

pub(crate) const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub(crate) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
pub(crate) const DURATION: DataType = DataType::Duration(TimeUnit::Microsecond);

pub(crate) fn timestamptz() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// DataFusion's functions that cannot run until they have been spelt out as a `case` or a cast.
const SPELT_OUT: [&str; 7] = [
    "arrow_cast",
    "arrow_try_cast",
    "cast_to_type",
    "coalesce",
    "nvl",
    "nvl2",
    "try_cast_to_type",
];

/// Builds typed expressions over the columns of `schema`.
#[derive(Clone)]
pub(crate) struct Typer {
    pub schema: DFSchemaRef,
    /// What `now()` gives.
    pub now: DateTime<Utc>,
}

impl Typer {
    pub fn type_of(&self, value: &Expr) -> Result<DataType> {
        type_of(value, &self.schema)
    }

    /// The types of `values`, as a message lists them.
    pub fn type_names<'a>(&self, values: impl IntoIterator<Item = &'a Expr>) -> String {
        let types = values.into_iter().filter_map(|it| self.type_of(it).ok());
        types.map(|found| type_name(&canonical(&found))).join(", ")
    }

    /// Settles a node whose operands are settled.
    pub fn settle(&self, node: Expr) -> Result<Expr> {
        if let Expr::Cast(cast) = node {
            return self.cast(*cast.expr, cast.field.data_type());
        }
        let node = regexps::with_plain_digits(self, node)?;
        let node = peers::align(self, node)?;
        let node = self.with_implied_casts(node)?;
        let node = node.map_children(|operand| match operand {
            implied @ Expr::Cast(_) => self.settle(implied).map(Transformed::yes),
            other => Ok(Transformed::no(other)),
        })?;
        let node = arithmetic::checked(self, node.data)?;
        let node = self.spelt_out(nested::with_fitted_keys(self, node)?)?;
        // Some functions look at their arguments only when they are asked for their type.
        self.type_of(&node)?;
        constants::fold(node)
    }

    /// `node`, with the casts that its operands need. DataFusion gets an operator's operands as
    /// placeholders, since it is slow to find the type of a long one.
    fn with_implied_casts(&self, node: Expr) -> Result<Expr> {
        let mut rewriter = TypeCoercionRewriter::new(&self.schema);
        let operator = match &node {
            Expr::BinaryExpr(both) => both.op.to_string().to_lowercase(),
            Expr::Case(_) => "case".to_owned(),
            Expr::InList(_) => "in".to_owned(),
            Expr::Like(_) => "like".to_owned(),
            Expr::Negative(_) => "-".to_owned(),
            _ => return Ok(rewriter.f_up(node)?.data),
        };
        let mut hidden = HashMap::new();
        let mut operands = Vec::new();
        let outline = node.map_children(|operand| {
            let id = hidden.len().to_string();
            let shown = stand_in(&operand, &id, &self.schema)?;
            hidden.insert(id, operand);
            operands.push(shown.clone());
            Ok(Transformed::yes(shown))
        })?;
        let coerced = rewriter
            .f_up(outline.data)
            .map_err(|_| self.cannot_take(&format!("`{operator}`"), &operands))?;
        let whole = coerced.data.transform_up(|part| {
            Ok(match &part {
                Expr::Placeholder(shown) => Transformed::yes(hidden[&shown.id].clone()),
                _ => Transformed::no(part),
            })
        })?;
        Ok(whole.data)
    }

    fn spelt_out(&self, node: Expr) -> Result<Expr> {
        match node {
            Expr::ScalarFunction(call) if SPELT_OUT.contains(&call.name()) => {
                let context = SimplifyContext::builder().with_schema(self.schema.clone());
                match call.func.simplify(call.args, &context.build())? {
                    ExprSimplifyResult::Simplified(plain) => constants::fold_all(plain),
                    ExprSimplifyResult::Original(_) => {
                        plan_err!("{} needs a constant type", call.func.name())
                    }
                }
            }
            other => Ok(other),
        }
    }

    /// Calls our function of this name, or else DataFusion's.
    pub fn call(&self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        match functions::own(name) {
            Some(function) => self.apply(function, arguments),
            None => self.call_library(name, arguments),
        }
    }

    pub fn call_library(&self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let Some(function) = functions::of_library(name) else {
            return internal_err!("there is no function {name}");
        };
        self.apply(function, arguments)
    }

    fn apply(&self, function: &Arc<ScalarUDF>, mut arguments: Vec<Expr>) -> Result<Expr> {
        peers::align_arguments(self, function.name(), &mut arguments)?;
        let field = |it| Ok(Arc::new(Field::new("", self.type_of(it)?, true)));
        let fields = arguments.iter().map(field);
        let fields = fields.collect::<Result<Vec<_>>>()?;
        if functions::own(function.name()) != Some(function) {
            datafusion::logical_expr::type_coercion::functions::fields_with_udf(
                &fields,
                &**function,
            )
            .map_err(|_| self.cannot_take(function.name(), &arguments))?;
        }
        self.settle(function.call(arguments))
    }

    pub fn cannot_take(
        &self,
        name: &str,
        arguments: &[Expr],
    ) -> datafusion::error::DataFusionError {
        plan_datafusion_err!(
            "{name} cannot take ({})",
            abbreviate(&self.type_names(arguments))
        )
    }

    pub fn binary(&self, left: Expr, operator: Operator, right: Expr) -> Result<Expr> {
        match operator {
            Operator::Plus | Operator::Minus | Operator::Multiply | Operator::Divide
                if self.type_of(&left)?.is_temporal() || self.type_of(&right)?.is_temporal() =>
            {
                times::arithmetic(self, left, operator, right)
            }
            Operator::Multiply => arithmetic::product(self, left, right),
            Operator::Divide => arithmetic::quotient(self, left, right),
            Operator::IntegerDivide => arithmetic::whole_quotient(self, left, right),
            Operator::BitwiseAnd
            | Operator::BitwiseOr
            | Operator::BitwiseXor
            | Operator::BitwiseShiftLeft
            | Operator::BitwiseShiftRight => arithmetic::on_bits(self, left, operator, right),
            Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq
                if self.type_of(&left)?.is_nested() && self.type_of(&right)?.is_nested() =>
            {
                let common = self.common_type([&left, &right].into_iter())?;
                let both = vec![self.cast(left, &common)?, self.cast(right, &common)?];
                self.binary(self.call("compare_nested", both)?, operator, lit(0_i64))
            }
            _ => self.settle(binary_expr(left, operator, right)),
        }
    }

    /// The result of the first of `branches` whose condition holds, or else `otherwise`.
    pub fn case(&self, branches: Vec<(Expr, Expr)>, otherwise: Option<Expr>) -> Result<Expr> {
        let branches = branches
            .into_iter()
            .map(|(when, then)| (when.into(), then.into()));
        self.settle(Expr::Case(Case::new(
            None,
            branches.collect(),
            otherwise.map(Box::new),
        )))
    }

    /// `value` as a condition, if it is one.
    pub fn condition(&self, value: Expr) -> Result<Expr> {
        match self.type_of(&value)? {
            DataType::Boolean | DataType::Null => self.cast(value, &DataType::Boolean),
            _ => plan_err!(
                "a condition must be true or false, and `{}` is {}",
                crate::describe::describe(&value),
                self.type_names([&value])
            ),
        }
    }

    pub fn text(&self, value: Expr) -> Result<Expr> {
        match self.type_of(&value)?.is_string() {
            true => Ok(value),
            false => self.cast(value, &TEXT),
        }
    }

    /// What `value` sorts and matches by. That is its length for an interval.
    pub fn key(&self, value: Expr) -> Result<Expr> {
        match self.type_of(&value)? {
            DataType::Interval(_) => self.cast(value, &DURATION),
            _ => Ok(value),
        }
    }

    /// A settled expression in the form in which it runs.
    pub fn finish(&self, value: Expr) -> Result<Expr> {
        let planned = self.type_of(&value)?;
        let plain = comparisons::simplified(self, value)?;
        let finished = constants::fold_all(floats::evened(plain, &self.schema)?.data)?;
        match self.type_of(&finished)? {
            found if found == planned => Ok(finished),
            found => internal_err!("an expression was planned as {planned}, and is {found}"),
        }
    }
}
