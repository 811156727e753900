//! The functions on numbers.

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator::{
    BitwiseXor, Divide, Eq, GtEq, IntegerDivide, Lt, Minus, Modulo, Multiply, Plus,
};
use datafusion::logical_expr::{Expr, Operator, lit};
use itertools::Itertools;

use super::{Entry, ScalarForm, first};
use crate::typing::Typer;

pub(super) const ENTRIES: &[Entry<ScalarForm>] = entries! {
    "abs(number)" => "the number without its sign";
    "signum(number)" | "sign" => "-1, 0 or 1";
    "round(number [, places])" => "the nearest, and at a tie the one further from zero", |typer, it| rounded(typer, "round", it);
    "trunc(number [, places])" | "truncate" => "the number, cut towards zero", |typer, it| rounded(typer, "trunc", it);
    "round_by(number, places, mode)" => "the number, rounded by a [mode](functions.md#numbers)";
    "ceil(number)" | "ceiling" => "the least whole number that is not less", |typer, it| whole(typer, "ceil", it);
    "floor(number)" => "the greatest whole number that is not greater", |typer, it| whole(typer, "floor", it);
    "mod(dividend, divisor)" => "the remainder, with the sign of `dividend`", |typer, it| between(typer, Modulo, it);
    "div(dividend, divisor)" => "the quotient, cut towards zero", |typer, it| between(typer, IntegerDivide, it);
    "xor(a, b)" => "the bitwise exclusive or of two integers", |typer, it| between(typer, BitwiseXor, it);
    "power(base, exponent)" => "the power, as a `double`", |typer, it| of_doubles(typer, "power", it);
    "log(number [, other])" => "the logarithm to base 10; `log(base, number)` takes another base", |typer, it| of_doubles(typer, "log", it);
    "ln(number)" => "the natural logarithm";
    "log2(number)" => "the logarithm to base 2";
    "log10(number)" => "the logarithm to base 10";
    "exp(number)" => "*e* to that power";
    "sqrt(number)" => "the square root";
    "cbrt(number)" => "the cube root";
    "factorial(integer)" => "the product of 1 to `integer`, as a `bigint`";
    "gcd(a, b)" => "the greatest common divisor";
    "lcm(a, b)" => "the least common multiple";
    "width_bucket(number, low, high, count)" => "which of `count` equal buckets holds the number, from 1; 0 below them, and `count` + 1 above", width_bucket;
    "isnan(number)" => "whether it is NaN";
    "isinf(number)" => "whether it is infinite", |typer, it| magnitude(typer, Eq, it);
    "isfinite(number)" => "whether it is neither infinite nor NaN", |typer, it| magnitude(typer, Lt, it);
    "iszero(number)" => "whether it is 0 or -0";
    "nanvl(number, default)" => "`default` where the number is NaN";
    "random()" => "a `double` from 0 up to 1";
    "pi()" => "π";
    "degrees(radians)" => "the angle in degrees";
    "radians(degrees)" => "the angle in radians";
    "sin(angle)" => "the sine";
    "cos(angle)" => "the cosine";
    "tan(angle)" => "the tangent";
    "cot(angle)" => "the cotangent";
    "asin(number)" => "the angle with that sine";
    "acos(number)" => "the angle with that cosine";
    "atan(number)" => "the angle with that tangent";
    "atan2(y, x)" => "the angle of a point";
    "sinh(number)" => "the hyperbolic sine";
    "cosh(number)" => "the hyperbolic cosine";
    "tanh(number)" => "the hyperbolic tangent";
    "asinh(number)" => "the inverse of `sinh`";
    "acosh(number)" => "the inverse of `cosh`";
    "atanh(number)" => "the inverse of `tanh`";
};

fn between(typer: &Typer, operator: Operator, arguments: Vec<Expr>) -> Result<Expr> {
    let [left, right] = first(&arguments);
    typer.binary(left, operator, right)
}

fn doubles(typer: &Typer, function: &str, arguments: Vec<Expr>) -> Result<Vec<Expr>> {
    for argument in &arguments {
        let found = typer.type_of(argument)?;
        if !found.is_numeric() && !found.is_null() {
            return Err(typer.cannot_take(function, &arguments));
        }
    }
    arguments
        .into_iter()
        .map(|it| typer.cast(it, &DataType::Float64))
        .try_collect()
}

fn of_doubles(typer: &Typer, function: &str, arguments: Vec<Expr>) -> Result<Expr> {
    typer.call(function, doubles(typer, function, arguments)?)
}

fn magnitude(typer: &Typer, operator: Operator, arguments: Vec<Expr>) -> Result<Expr> {
    typer.binary(
        of_doubles(typer, "abs", arguments)?,
        operator,
        lit(f64::INFINITY),
    )
}

/// A decimal with room for one more digit before the point, and with `kept` of its places.
fn roomier(digits: u8, places: i8, kept: i8) -> DataType {
    let digits = i16::from(digits) - i16::from(places) + i16::from(kept) + 1;
    DataType::Decimal128(digits.min(38) as u8, kept)
}

fn whole(typer: &Typer, function: &str, arguments: Vec<Expr>) -> Result<Expr> {
    let [number] = first(&arguments);
    match typer.type_of(&number)? {
        DataType::Decimal128(digits, places) => {
            let roomy = typer.cast(number, &roomier(digits, places, places))?;
            typer.cast(
                typer.call(function, vec![roomy])?,
                &roomier(digits, places, 0),
            )
        }
        _ => typer.call(function, arguments),
    }
}

/// An exact number stays exact. A decimal keeps a constant number of places, and otherwise its own.
fn rounded(typer: &Typer, function: &str, mut arguments: Vec<Expr>) -> Result<Expr> {
    let found = typer.type_of(&arguments[0])?;
    if !found.is_integer() && !matches!(found, DataType::Decimal128(..)) {
        return typer.call(function, arguments);
    }
    arguments.resize(2, lit(0_i64));
    let [number, places] = first(&arguments);
    let constant = places.as_literal().filter(|it| it.data_type().is_integer());
    let constant = match constant
        .map(|it| it.cast_to(&DataType::Int64))
        .transpose()?
    {
        Some(ScalarValue::Int64(count)) => count,
        _ => None,
    };
    let mode = lit(if function == "round" {
        "half_up"
    } else {
        "down"
    });
    let DataType::Decimal128(digits, own) = found else {
        return match constant {
            Some(0..) => Ok(number),
            _ => typer.call("round_by", vec![number, places, mode]),
        };
    };
    let kept = constant.map_or(own, |count| count.clamp(0, own.into()) as i8);
    // A cast rounds as `round` does, and is quicker.
    let exact = match constant {
        Some(0..) if function == "round" => number,
        _ => {
            let roomy = typer.cast(number, &roomier(digits, own, own))?;
            typer.call("round_by", vec![roomy, places, mode])?
        }
    };
    typer.cast(exact, &roomier(digits, own, kept))
}

fn width_bucket(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    let [number, low, high, count] = first(&arguments);
    let above = typer.binary(number, Minus, low.clone())?;
    let scaled = typer.binary(above, Multiply, count.clone())?;
    let place = typer.binary(scaled, Divide, typer.binary(high, Minus, low)?)?;
    let last = typer.cast(count, &DataType::Int64)?;
    let inside = typer.cast(typer.call("floor", vec![place.clone()])?, &DataType::Int64)?;
    let branches = vec![
        (typer.binary(place.clone(), Lt, lit(0.0))?, lit(-1_i64)),
        (typer.binary(place, GtEq, last.clone())?, last),
    ];
    typer.binary(typer.case(branches, Some(inside))?, Plus, lit(1_i64))
}
