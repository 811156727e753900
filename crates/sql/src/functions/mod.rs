//! The scalar functions that we work out ourselves. Each file lists a family's [`Function`]s. SQL can
//! call those that the `catalog` lists.
//!
//! A function says what it takes, and gets its [`Arguments`] already checked and cast.

mod arguments;
mod calendar;
mod case;
mod checksums;
mod convert;
mod fixed_times;
mod groups;
mod html;
mod intervals;
mod json;
mod json_access;
mod nested;
mod numbers;
mod patterns;
mod plain_text;
mod regexps;
mod series;
mod split;
mod templates;
mod text;
mod value;
mod xpath;
mod zones;

pub(crate) use numbers::interpolated;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use anabranch_core::columns::type_name;
use anabranch_core::types::canonical;
use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, internal_err, plan_datafusion_err, plan_err};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use itertools::Itertools;

use arguments::{Arguments, Kind};
pub(crate) use arguments::{cast, is_relabelling};
pub(crate) use calendar::{DAY, are_everyday};
pub(crate) use plain_text::has_own_text;

const FAMILIES: [&[Function]; 19] = [
    calendar::FUNCTIONS,
    case::FUNCTIONS,
    checksums::FUNCTIONS,
    convert::FUNCTIONS,
    groups::FUNCTIONS,
    intervals::FUNCTIONS,
    json::FUNCTIONS,
    json_access::FUNCTIONS,
    nested::FUNCTIONS,
    numbers::FUNCTIONS,
    patterns::FUNCTIONS,
    plain_text::FUNCTIONS,
    regexps::FUNCTIONS,
    series::FUNCTIONS,
    split::FUNCTIONS,
    templates::FUNCTIONS,
    text::FUNCTIONS,
    xpath::FUNCTIONS,
    zones::FUNCTIONS,
];

type ByName = LazyLock<HashMap<String, Arc<ScalarUDF>>>;

pub(crate) fn own(name: &str) -> Option<&'static Arc<ScalarUDF>> {
    static OWN: ByName = LazyLock::new(|| {
        let functions = FAMILIES.into_iter().flatten().map(|function| Registered {
            function,
            signature: Signature::variadic_any(Volatility::Immutable),
        });
        functions
            .map(|it| (it.name().to_owned(), Arc::new(it.into())))
            .collect()
    });
    OWN.get(name)
}

/// DataFusion's function of this name.
pub(crate) fn of_library(name: &str) -> Option<&'static Arc<ScalarUDF>> {
    static LIBRARY: ByName = LazyLock::new(|| {
        let functions = SessionStateDefaults::default_scalar_functions().into_iter();
        functions.map(|it| (it.name().to_owned(), it)).collect()
    });
    LIBRARY.get(name)
}

#[derive(Debug)]
struct Function {
    name: &'static str,
    parameters: &'static [(&'static str, Kind)],
    /// How many of the parameters must be given.
    required: usize,
    /// From the types of the arguments as they were given. The body's result is cast to it.
    result: fn(&[DataType]) -> DataType,
    body: fn(&Arguments) -> Result<ArrayRef>,
}

impl Function {
    const fn new(
        name: &'static str,
        parameters: &'static [(&'static str, Kind)],
        result: fn(&[DataType]) -> DataType,
        body: fn(&Arguments) -> Result<ArrayRef>,
    ) -> Self {
        Self {
            name,
            parameters,
            required: parameters.len(),
            result,
            body,
        }
    }

    const fn requiring(self, required: usize) -> Self {
        Self { required, ..self }
    }

    /// The types in which the body gets arguments of the `given` types.
    fn accept(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        if !(self.required..=self.parameters.len()).contains(&given.len()) {
            let (required, optional) = self.parameters.split_at(self.required);
            let required = required.iter().map(|(name, _)| name).join(", ");
            let optional = optional.iter().rfold(String::new(), |later, (name, _)| {
                format!(" [, {name}{later}]")
            });
            return plan_err!(
                "wrong number of arguments; write {}({required}{optional})",
                self.name
            );
        }
        let accepted = self
            .parameters
            .iter()
            .zip(given)
            .map(|((name, kind), given)| {
                kind.accept(given).ok_or_else(|| {
                    plan_datafusion_err!(
                        "the `{name}` of {} must be {kind}, and is {}",
                        self.name,
                        type_name(given)
                    )
                })
            });
        accepted.collect()
    }

    fn call(&self, values: &[ColumnarValue], rows: usize) -> Result<ArrayRef> {
        let given = values
            .iter()
            .map(|value| canonical(&value.data_type()))
            .collect_vec();
        let result = (self.body)(&Arguments::new(values, &self.accept(&given)?, rows)?)?;
        match (self.result)(&given) {
            DataType::Null => Ok(new_null_array(&DataType::Null, rows)),
            declared => cast(&result, &declared),
        }
    }
}

#[derive(Debug)]
struct Registered {
    function: &'static Function,
    signature: Signature,
}

impl PartialEq for Registered {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Registered {}

impl Hash for Registered {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl ScalarUDFImpl for Registered {
    fn name(&self) -> &str {
        self.function.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!(
            "the type of {} is asked for with its constants",
            self.name()
        )
    }

    /// A call on no rows gives the type, and finds a faulty mask or pattern before anything runs.
    fn return_field_from_args(&self, call: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let values =
            call.arg_fields.iter().zip(call.scalar_arguments).map(
                |(field, constant)| match constant {
                    Some(constant) => ColumnarValue::Scalar(ScalarValue::clone(constant)),
                    None => ColumnarValue::Array(new_null_array(field.data_type(), 0)),
                },
            );
        let empty = self.function.call(&values.collect_vec(), 0)?;
        Ok(Arc::new(Field::new(
            self.name(),
            empty.data_type().clone(),
            true,
        )))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.function
            .call(&call.args, call.number_rows)
            .map(ColumnarValue::Array)
    }
}
