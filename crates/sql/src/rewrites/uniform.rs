//! The functions whose arguments get one type, which is also that of the result.
//!
//! A query's columns are typed as it is read, before any rewrite, so these must choose as
//! `coercion` will.

use std::sync::Arc;

use anabranch_core::columns::type_name;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use itertools::Itertools;

pub(crate) const NAMES: [&str; 5] = ["coalesce", "greatest", "least", "nullif", "nvl"];

/// `function`, with our choice of a type if it is one of these.
pub(crate) fn adapted(function: Arc<ScalarUDF>) -> Arc<ScalarUDF> {
    if !NAMES.contains(&function.name()) {
        return function;
    }
    Arc::new(ScalarUDF::new_from_impl(Uniform(
        function,
        Signature::user_defined(Volatility::Immutable),
    )))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Uniform(Arc<ScalarUDF>, Signature);

impl ScalarUDFImpl for Uniform {
    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let float = widest_float(given);
        let time = common_time(given);
        let fields = given.iter().map(|given| {
            let chosen = match given {
                number if number.is_numeric() => float,
                text if text.is_string() => time.as_ref(),
                _ => None,
            };
            Arc::new(Field::new("", chosen.unwrap_or(given).clone(), true))
        });
        let accepted = fields_with_udf(&fields.collect_vec(), &*self.0).map_err(|_| {
            plan_datafusion_err!(
                "{} cannot take ({})",
                self.name(),
                given.iter().map(type_name).join(", ")
            )
        })?;
        Ok(accepted
            .iter()
            .map(|field| field.data_type().clone())
            .collect())
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        self.0.return_field_from_args(call)
    }

    fn simplify(
        &self,
        arguments: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        self.0.simplify(arguments, context)
    }

    fn short_circuits(&self) -> bool {
        self.0.short_circuits()
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(call)
    }
}

/// The type that holds each of the dates and timestamps among `types`. DataFusion's union would
/// take nanoseconds.
pub(crate) fn common_time(types: &[DataType]) -> Option<DataType> {
    let timestamps = types.iter().filter_map(|found| match found {
        DataType::Timestamp(unit, zone) => Some((*unit, zone.clone())),
        _ => None,
    });
    match timestamps.reduce(|one, other| (one.0.max(other.0), one.1.or(other.1))) {
        Some((unit, zone)) => Some(DataType::Timestamp(unit, zone)),
        None => types
            .contains(&DataType::Date32)
            .then_some(DataType::Date32),
    }
}

pub(crate) fn widest_float(types: &[DataType]) -> Option<&DataType> {
    types
        .iter()
        .filter(|found| found.is_floating())
        .max_by_key(|found| found.primitive_width())
}
