//! The aggregate and window functions. They are DataFusion's, with ours where its results are wrong.

mod adapted;
mod collected;
mod pick;
mod sliding;
mod sum;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, GroupsAccumulator, Signature, Volatility,
    WindowUDF,
};

use collected::Collected;
pub(crate) use collected::ITEMS;
pub(crate) use pick::COUNT;
pub use pick::Pick;
use sliding::Sliding;
pub use sum::{finished_sums, running_sum_type};

pub(crate) fn aggregate(name: &str) -> Option<&'static Arc<AggregateUDF>> {
    static ALL: LazyLock<HashMap<String, Arc<AggregateUDF>>> = LazyLock::new(|| {
        let functions = SessionStateDefaults::default_aggregate_functions().into_iter();
        // Of two with one name, the later stands.
        let all = functions.chain([sum::checked_sum()]);
        all.map(|it| (it.name().to_owned(), Arc::new(Adapted(it).into())))
            .collect()
    });
    ALL.get(name)
}

/// The aggregate whose result is `result`, which is an expression over [`ITEMS`].
pub(crate) fn collected(
    result: Expr,
    result_type: DataType,
    pick: Option<Pick>,
) -> Arc<AggregateUDF> {
    let function = Collected {
        result,
        result_type,
        pick,
        signature: Signature::any(1, Volatility::Immutable),
    };
    Arc::new(Adapted(Arc::new(function.into())).into())
}

pub(crate) fn window(name: &str) -> Option<&'static Arc<WindowUDF>> {
    static ALL: LazyLock<Vec<Arc<WindowUDF>>> =
        LazyLock::new(SessionStateDefaults::default_window_functions);
    ALL.iter().find(|function| function.name() == name)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Adapted(Arc<AggregateUDF>);

impl AggregateUDFImpl for Adapted {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(arguments)
    }

    fn is_nullable(&self) -> bool {
        self.0.is_nullable()
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.0.default_value(data_type)
    }

    fn supports_null_handling_clause(&self) -> bool {
        self.0.supports_null_handling_clause()
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }

    fn state_fields(&self, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(args)
    }

    fn create_sliding_accumulator(
        &self,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn Accumulator>> {
        let is_exact = ["count", "sum", "min", "max"].contains(&self.name())
            && !args.is_distinct
            && !args.return_type().is_floating();
        match is_exact {
            true => self.0.create_sliding_accumulator(args),
            false => Ok(Box::new(Sliding::new(self.0.clone(), &args))),
        }
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs<'_>) -> bool {
        self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        self.0.create_groups_accumulator(args)
    }
}
