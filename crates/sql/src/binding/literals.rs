//! Numbers, texts and intervals as they are written.

use anabranch_core::columns::abbreviate;
use anabranch_core::{Error, Result};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, lit};
use datafusion::sql::sqlparser::ast::{self, Value};
use itertools::Itertools;

use super::{Binder, unsupported};
use crate::typing::INTERVAL;

const MAX_DECIMAL_DIGITS: usize = 38;

pub(super) fn value(written: &Value) -> Result<Expr> {
    match written {
        Value::Null => Ok(lit(ScalarValue::Null)),
        Value::Boolean(truth) => Ok(lit(*truth)),
        Value::Number(digits, _) => number(digits),
        Value::SingleQuotedString(text)
        | Value::EscapedStringLiteral(text)
        | Value::UnicodeStringLiteral(text)
        | Value::NationalStringLiteral(text) => Ok(lit(text)),
        Value::DollarQuotedString(text) => Ok(lit(&text.value)),
        Value::HexStringLiteral(digits) => bytes(digits),
        other => unsupported(other),
    }
}

/// A `bigint` or a decimal. With an exponent, or with too many digits, it is a `double`.
pub(super) fn number(written: &str) -> Result<Expr> {
    let text = written.replace('_', "");
    if let Ok(whole) = text.parse::<i64>() {
        return Ok(lit(whole));
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let count = (whole.trim_start_matches(['-', '0']).len() + fraction.len()).max(1);
    match format!("{whole}{fraction}").parse() {
        Ok(unscaled) if count <= MAX_DECIMAL_DIGITS => Ok(lit(ScalarValue::Decimal128(
            Some(unscaled),
            count as u8,
            fraction.len() as i8,
        ))),
        _ => match text.parse::<f64>() {
            Ok(double) if double.is_finite() => Ok(lit(double)),
            _ => Err(Error::user(format!(
                "`{}` is no number that a double can hold",
                abbreviate(written)
            ))),
        },
    }
}

fn bytes(digits: &str) -> Result<Expr> {
    let padded = "0".repeat(digits.len() % 2) + digits;
    let pairs = padded.chars().map(|digit| digit.to_digit(16)).tuples();
    let bytes: Option<Vec<u8>> = pairs
        .map(|(high, low)| Some((16 * high? + low?) as u8))
        .collect();
    bytes
        .map(lit)
        .ok_or_else(|| Error::user(format!("`{}` is not hexadecimal", abbreviate(digits))))
}

impl Binder<'_> {
    /// `interval '2 days'`, or an amount with its unit, as in `interval (n) day`.
    pub(super) fn interval(&mut self, syntax: &ast::Interval) -> Result<Expr> {
        let ast::Interval {
            value,
            leading_field,
            leading_precision: None,
            last_field: None,
            fractional_seconds_precision: None,
        } = syntax
        else {
            return unsupported(syntax);
        };
        let amount = self.bind(value)?;
        let typer = self.typer();
        let unit = leading_field
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default();
        if typer.type_of(&amount)?.is_string() {
            let text = typer.binary(
                amount,
                Operator::StringConcat,
                lit(format!(" {unit}").trim_end()),
            )?;
            return Ok(typer.cast(text, &INTERVAL)?);
        }
        let one = typer.cast(lit(format!("1 {unit}")), &INTERVAL)?;
        Ok(typer.binary(amount, Operator::Multiply, one)?)
    }
}
