//! Adds, subtracts and multiplies decimals whose digits fit in 64 bits, as nearly all do. The result
//! then has 38 digits at most, and needs no check.

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type};
use datafusion::logical_expr::Operator;

/// One side: a value for each row, or one for all.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pub values: &'a ArrayRef,
    pub is_constant: bool,
}

/// `None` unless both operands are such decimals, and one varies.
pub(super) fn of_small(
    operator: Operator,
    operands: [Operand<'_>; 2],
    result: &DataType,
) -> Option<Decimal128Array> {
    let &DataType::Decimal128(_, places) = result else {
        return None;
    };
    let [left, right] = operands.map(|it| it.values.as_primitive_opt::<Decimal128Type>());
    let [left, right] = [left?, right?];
    let factor =
        |side: &Decimal128Array| 10_i64.checked_pow(u32::try_from(places - side.scale()).ok()?);
    let wide = |one: i64, other: i64| i128::from(one) * i128::from(other);
    let sum = |ours: i64, theirs: i64| match (ours, theirs) {
        (1, 1) => combined(operands, |a, b| i128::from(a) + i128::from(b)),
        (1, -1) => combined(operands, |a, b| i128::from(a) - i128::from(b)),
        _ => combined(operands, |a, b| wide(a, ours) + wide(b, theirs)),
    };
    let values = match operator {
        Operator::Multiply if left.scale().checked_add(right.scale()) == Some(places) => {
            combined(operands, wide)
        }
        Operator::Plus => sum(factor(left)?, factor(right)?),
        Operator::Minus => sum(factor(left)?, -factor(right)?),
        _ => None,
    }?;
    let [of_left, of_right] = operands.map(|it| it.values.nulls().filter(|_| !it.is_constant));
    let nulls = NullBuffer::union(of_left, of_right);
    Some(Decimal128Array::new(values.into(), nulls).with_data_type(result.clone()))
}

#[inline(always)]
fn combined(operands: [Operand<'_>; 2], combine: impl Fn(i64, i64) -> i128) -> Option<Vec<i128>> {
    if operands
        .iter()
        .any(|it| it.is_constant && it.values.is_null(0))
    {
        return None;
    }
    let [left, right] = operands.map(|it| &it.values.as_primitive::<Decimal128Type>().values()[..]);
    let mut excess = 0;
    let mut each = |left: i128, right: i128| {
        excess |= high_bits(left) | high_bits(right);
        combine(left as i64, right as i64)
    };
    let values: Vec<_> = match operands.map(|it| it.is_constant) {
        [false, false] => left.iter().zip(right).map(|(&a, &b)| each(a, b)).collect(),
        [false, true] => {
            let constant = right[0];
            left.iter().map(|&a| each(a, constant)).collect()
        }
        [true, false] => {
            let constant = left[0];
            right.iter().map(|&b| each(constant, b)).collect()
        }
        [true, true] => return None,
    };
    (excess == 0).then_some(values)
}

/// Zero if `value` fits in 64 bits.
#[inline(always)]
fn high_bits(value: i128) -> i64 {
    (value >> 64) as i64 ^ (value as i64) >> 63
}
