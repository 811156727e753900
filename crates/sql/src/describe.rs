//! A typed expression in words close to SQL, for plans and messages.

use anabranch_core::columns::abbreviate;
use anabranch_core::names::shown;
use arrow::util::display::array_value_to_string;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

/// The casts and conversions that typing has added are left out, and so are those that were written.
pub fn describe(value: &Expr) -> String {
    let listed = |values: &[Expr]| values.iter().map(describe).join(", ");
    let not = |is_negated: bool| if is_negated { "not " } else { "" };
    match value {
        Expr::Column(column) => shown(&column.name).to_owned(),
        Expr::Literal(constant, _) => literal(constant),
        Expr::Cast(cast) => describe(&cast.expr),
        Expr::TryCast(cast) => format!("try_cast({})", describe(&cast.expr)),
        Expr::BinaryExpr(both) => {
            let operator = both.op.to_string().to_lowercase();
            format!(
                "{} {operator} {}",
                operand(&both.left),
                operand(&both.right)
            )
        }
        Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
            ("", [converted]) => describe(converted),
            (operator @ ("+" | "-" | "*" | "/"), [left, right]) => {
                format!("{} {operator} {}", operand(left), operand(right))
            }
            (name, arguments) => format!("{name}({})", listed(arguments)),
        },
        Expr::AggregateFunction(call) => match (call.func.name(), &call.params.args[..]) {
            ("count", [Expr::Literal(constant, _)]) if !constant.is_null() => "count(*)".to_owned(),
            (name, arguments) if call.params.distinct => {
                format!("{name}(distinct {})", listed(arguments))
            }
            (name, arguments) => format!("{name}({})", listed(arguments)),
        },
        Expr::WindowFunction(call) => {
            format!(
                "{}({}) over (...)",
                call.fun.name(),
                listed(&call.params.args)
            )
        }
        Expr::Not(inner) => format!("not {}", operand(inner)),
        Expr::Negative(inner) => format!("-{}", operand(inner)),
        Expr::IsNull(inner) | Expr::IsUnknown(inner) => format!("{} is null", operand(inner)),
        Expr::IsNotNull(inner) | Expr::IsNotUnknown(inner) => {
            format!("{} is not null", operand(inner))
        }
        Expr::IsTrue(inner) => format!("{} is true", operand(inner)),
        Expr::IsNotTrue(inner) => format!("{} is not true", operand(inner)),
        Expr::IsFalse(inner) => format!("{} is false", operand(inner)),
        Expr::IsNotFalse(inner) => format!("{} is not false", operand(inner)),
        Expr::InList(among) => {
            let list = abbreviate(&listed(&among.list));
            format!("{} {}in ({list})", operand(&among.expr), not(among.negated))
        }
        Expr::Like(like) => {
            let pattern = operand(&like.pattern);
            format!(
                "{} {}like {pattern}",
                operand(&like.expr),
                not(like.negated)
            )
        }
        Expr::Case(_) => "case ... end".to_owned(),
        Expr::Unnest(list) => format!("unnest({})", describe(&list.expr)),
        _ => "...".to_owned(),
    }
}

/// A `description` up to its first quoted constant, which may have been worked out from a secret.
pub fn without_texts(description: &str) -> String {
    match description.split_once('\'') {
        Some((start, _)) => format!("{start}..."),
        None => description.to_owned(),
    }
}

fn operand(value: &Expr) -> String {
    let binds_loosely = match value {
        Expr::Cast(cast) => return operand(&cast.expr),
        Expr::BinaryExpr(both) => both.op.is_logic_operator() || both.op.is_numerical_operators(),
        Expr::ScalarFunction(call) => ["+", "-"].contains(&call.name()),
        _ => false,
    };
    match binds_loosely {
        true => format!("({})", describe(value)),
        false => describe(value),
    }
}

fn literal(constant: &ScalarValue) -> String {
    let text = constant.to_array().ok();
    let text = text.and_then(|values| array_value_to_string(&values, 0).ok());
    match (text, constant.data_type()) {
        (Some(text), found)
            if !constant.is_null()
                && (found.is_string() || found.is_binary() || found.is_temporal()) =>
        {
            format!("'{text}'")
        }
        (Some(text), _) if !constant.is_null() => text,
        _ => "null".to_owned(),
    }
}
