//! Casts that involve a struct, and keys of maps.
//!
//! DataFusion's casts match fields by position where names differ, and drop those that are left.

use anabranch_core::columns::type_name;
use anabranch_core::types::{self, canonical, may_fit, parts};
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::Typer;

pub(crate) fn has_struct(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Struct(_))
        || parts(data_type)
            .iter()
            .any(|part| has_struct(part.data_type()))
}

/// `value` in the type `to`, with the fields of its structs matched by name.
pub(crate) fn by_name(value: Expr, to: &DataType) -> Expr {
    ScalarUDF::new_from_impl(ByName(to.clone(), Signature::any(1, Volatility::Immutable)))
        .call(vec![value])
}

/// As [`by_name`], but refuses a cast that would lose or change a field.
pub(super) fn cast_by_name(value: Expr, from: &DataType, to: &DataType) -> Result<Expr> {
    if may_fit(from, to) {
        return Ok(by_name(value, to));
    }
    let [from, to] = [from, to].map(|data_type| type_name(&canonical(data_type)));
    plan_err!("{from} does not fit {to}; fields are matched by name, and keep their kind")
}

/// Gives the key in `map[key]` the type of the map's keys. DataFusion compares the two as they are.
pub(super) fn with_fitted_keys(typer: &Typer, mut node: Expr) -> Result<Expr> {
    let Expr::ScalarFunction(call) = &mut node else {
        return Ok(node);
    };
    let ("get_field", [base, keys @ ..]) = (call.func.name(), &mut call.args[..]) else {
        return Ok(node);
    };
    let mut outer = typer.type_of(base)?;
    for key in keys {
        let Expr::Literal(key, _) = key else { break };
        let inner = match (&outer, &parts(&outer)[..]) {
            (DataType::Map(..), [keys, values]) => {
                let fitted = key.cast_to(keys.data_type())?;
                if fitted.cast_to(&key.data_type())? != *key {
                    return plan_err!("`{key}` is no key of a {}", type_name(&canonical(&outer)));
                }
                *key = fitted;
                Some(*values)
            }
            (_, fields) => fields
                .iter()
                .copied()
                .find(|field| key.try_as_str() == Some(Some(field.name()))),
        };
        outer = inner.map_or(DataType::Null, |inner| inner.data_type().clone());
    }
    Ok(node)
}

/// The function has no name, so messages and plans show it as a pair of brackets.
#[derive(Debug, PartialEq, Eq, Hash)]
struct ByName(DataType, Signature);

impl ScalarUDFImpl for ByName {
    fn name(&self) -> &str {
        ""
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.0.clone())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = types::cast(&args.args[0].to_array(args.number_rows)?, &self.0);
        values
            .map(ColumnarValue::Array)
            .map_err(|error| exec_datafusion_err!("{error}"))
    }
}
