//! The operators that stand before one operand, or between two.

use anabranch_core::Result;
use anabranch_pipeline::Diagnostic;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, UnaryOperator, Value};

use super::{Binder, literals, unsupported};
use crate::syntax::POWER;

pub(super) fn comparison(written: &BinaryOperator) -> Option<Operator> {
    Some(match written {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::Spaceship => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

fn is_power(written: &BinaryOperator) -> bool {
    matches!(written, BinaryOperator::Custom(name) if name == POWER)
}

impl Binder<'_> {
    pub(super) fn unary(&mut self, operator: &UnaryOperator, operand: &ast::Expr) -> Result<Expr> {
        let node = match (operator, operand) {
            (UnaryOperator::Minus, ast::Expr::Value(value))
                if let Value::Number(digits, _) = &value.value =>
            {
                return literals::number(&format!("-{digits}"));
            }
            (UnaryOperator::Minus, ast::Expr::BinaryOp { op, .. }) if is_power(op) => {
                let unclear = Diagnostic::new("it is unclear whether `-` or `**` comes first");
                return Err(unclear.help("add brackets").into());
            }
            (UnaryOperator::Minus, _) => Expr::Negative(Box::new(self.bind(operand)?)),
            (UnaryOperator::Not, _) => Expr::Not(Box::new(self.condition(operand)?)),
            (UnaryOperator::Plus, _) => return self.bind(operand),
            (UnaryOperator::BitwiseNot, _) => {
                let bits = self.bind(operand)?;
                return self.call("xor", vec![bits, lit(-1_i64)]);
            }
            (other, _) => return unsupported(other),
        };
        Ok(self.typer().settle(node)?)
    }

    pub(super) fn binary(
        &mut self,
        left: &ast::Expr,
        written: &BinaryOperator,
        right: &ast::Expr,
    ) -> Result<Expr> {
        use BinaryOperator as Written;
        if let Some(operator) = comparison(written) {
            return self.compare(left, operator, right);
        }
        let [left, right] = match written {
            Written::Overlaps => return self.overlaps(left, right),
            Written::And | Written::Or => [self.condition(left)?, self.condition(right)?],
            _ => [self.bind(left)?, self.bind(right)?],
        };
        let operator = match written {
            Written::And => Operator::And,
            Written::Or => Operator::Or,
            Written::Plus => Operator::Plus,
            Written::Minus => Operator::Minus,
            Written::Multiply => Operator::Multiply,
            Written::Divide => Operator::Divide,
            Written::DuckIntegerDivide => Operator::IntegerDivide,
            Written::Modulo => Operator::Modulo,
            Written::BitwiseAnd => Operator::BitwiseAnd,
            Written::BitwiseOr => Operator::BitwiseOr,
            Written::PGBitwiseShiftLeft => Operator::BitwiseShiftLeft,
            Written::PGBitwiseShiftRight => Operator::BitwiseShiftRight,
            Written::PGRegexMatch => Operator::RegexMatch,
            Written::PGRegexIMatch => Operator::RegexIMatch,
            Written::PGRegexNotMatch => Operator::RegexNotMatch,
            Written::PGRegexNotIMatch => Operator::RegexNotIMatch,
            Written::PGLikeMatch => Operator::LikeMatch,
            Written::PGILikeMatch => Operator::ILikeMatch,
            Written::PGNotLikeMatch => Operator::NotLikeMatch,
            Written::PGNotILikeMatch => Operator::NotILikeMatch,
            Written::StringConcat => return self.joined(left, right),
            Written::Arrow => return self.call("json_extract", vec![left, right]),
            Written::LongArrow => return self.call("json_extract_string", vec![left, right]),
            Written::AtArrow => return self.call("array_has_all", vec![left, right]),
            Written::ArrowAt => return self.call("array_has_all", vec![right, left]),
            Written::PGOverlap => return self.call("array_has_any", vec![left, right]),
            power if is_power(power) => return self.call("power", vec![left, right]),
            Written::BitwiseXor => {
                let unclear =
                    Diagnostic::new("`^` is a power to some, and an exclusive or to others");
                return Err(unclear.help("write power(a, b) or xor(a, b)").into());
            }
            other => return unsupported(other),
        };
        Ok(self.typer().binary(left, operator, right)?)
    }

    /// `||`, which also joins lists.
    fn joined(&mut self, left: Expr, right: Expr) -> Result<Expr> {
        let typer = self.typer();
        let function = match [typer.type_of(&left)?, typer.type_of(&right)?] {
            [DataType::List(one), DataType::List(other)] => {
                match [one, other].map(|item| matches!(item.data_type(), DataType::List(_))) {
                    [true, false] => "array_append",
                    [false, true] => "array_prepend",
                    _ => "array_concat",
                }
            }
            [DataType::List(_), _] => "array_append",
            [_, DataType::List(_)] => "array_prepend",
            [DataType::Binary, DataType::Binary] => {
                return Ok(typer.binary(left, Operator::StringConcat, right)?);
            }
            _ => {
                return Ok(typer.binary(
                    typer.text(left)?,
                    Operator::StringConcat,
                    typer.text(right)?,
                )?);
            }
        };
        self.call(function, vec![left, right])
    }
}
