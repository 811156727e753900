//! Sets DataFusion up for our SQL: its types, its functions, and the rewrites that every expression
//! goes through.

use std::sync::{Arc, LazyLock};

use anabranch_core::types::field;
use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use chrono::{DateTime, Utc};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::functions_aggregate::median::median_udaf;
use datafusion::functions_aggregate::min_max::min_udaf;
use datafusion::functions_aggregate::percentile_cont::percentile_cont_udaf;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawWindowExpr, TypePlanner};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{AggregateUDF, Expr, LogicalPlan, cast};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::optimizer::{Analyzer, AnalyzerRule};
use datafusion::prelude::SessionConfig;
use datafusion::sql::sqlparser::ast::{self, TimezoneInfo};

use crate::functions;
use crate::rewrites::floats::{equality, extremes};
use crate::rewrites::{arithmetic, coercion, nested, repairs, subqueries, sum, times};

type Rewrite = fn(Expr, &DFSchema) -> Result<Transformed<Expr>>;

/// Types are coerced between each and the next.
pub(crate) const REWRITES: [Rewrite; 3] = [
    |expr, schema| coercion::in_expression(times::split_differences(expr, schema)?.data, schema),
    times::keep_microseconds,
    |expr, schema| {
        arithmetic::check_overflow(expr, schema)?
            .transform_data(|expr| repairs::keep_casts(expr, schema))?
            .transform_data(|expr| nested::cast_by_name(expr, schema))?
            .transform_data(|expr| nested::fit_map_keys(expr, schema))?
            .transform_data(|expr| extremes::in_expression(expr, schema))?
            .transform_data(|expr| equality::in_expression(expr, schema))
    },
];

pub fn config() -> SessionConfig {
    static CONFIG: LazyLock<SessionConfig> = LazyLock::new(|| {
        let mut config = SessionConfig::new();
        let options = config.options_mut();
        options.execution.time_zone = Some("UTC".to_owned());
        options.sql_parser.enable_ident_normalization = false;
        options.sql_parser.parse_float_as_decimal = true;
        options.sql_parser.default_null_ordering = "nulls_last".to_owned();
        config
    });
    CONFIG.clone()
}

pub fn props() -> ExecutionProps {
    let mut props = ExecutionProps::new();
    props.config_options = Some(config().options().clone());
    props
}

pub(crate) fn session(now: DateTime<Utc>) -> SessionState {
    let mut planners: Vec<Arc<dyn ExprPlanner>> = vec![
        Arc::new(arithmetic::Division),
        Arc::new(times::DateArithmetic),
        Arc::new(Types),
    ];
    planners.extend(SessionStateDefaults::default_expr_planners());
    // DataFusion's own rules end with a coercion.
    let at_each_node =
        |rewrite: fn(_) -> _| Arc::new(AtEachNode(rewrite)) as Arc<dyn AnalyzerRule + Send + Sync>;
    let mut rules = vec![
        at_each_node(|node| in_expressions(node, repairs::rename_compared_subquery)),
        at_each_node(|node| {
            in_expressions(coercion::in_node(node)?, REWRITES[0])?.recompute_schema()
        }),
    ];
    rules.extend(Analyzer::new().rules);
    rules.extend([
        at_each_node(|node| in_expressions(node, REWRITES[1])),
        Arc::new(TypeCoercion::new()),
        at_each_node(|node| in_expressions(node, REWRITES[2])),
        at_each_node(|node| in_expressions(equality::in_sort(node), equality::in_query)),
        at_each_node(subqueries::keep_nulls),
    ]);
    let mut state = SessionStateBuilder::new()
        .with_config(config())
        .with_default_features()
        .with_scalar_functions(functions::scalars())
        .with_aggregate_functions(aggregates())
        .with_expr_planners(planners)
        .with_type_planner(Arc::new(Types))
        .with_analyzer_rules(rules)
        .build();
    state.mark_start_execution();
    state.execution_props_mut().query_execution_start_time = Some(now);
    state
}

/// DataFusion's, but for a `sum` that wraps and those whose results vary with the batches.
fn aggregates() -> Vec<Arc<AggregateUDF>> {
    let exact = [
        (min_udaf(), "any_value"),
        (median_udaf(), "approx_median"),
        (percentile_cont_udaf(), "approx_percentile_cont"),
    ];
    let is_inexact = |name: &str| exact.iter().any(|(_, inexact)| name.starts_with(inexact));
    let mut others = SessionStateDefaults::default_aggregate_functions();
    others.retain(|function| !is_inexact(function.name()));
    // Of two functions of one name, the later stands. So a copy with an alias, which cannot slide,
    // keeps only the alias.
    let aliased = exact
        .map(|(function, alias)| Arc::new(Arc::unwrap_or_clone(function).with_aliases([alias])));
    aliased
        .into_iter()
        .chain(others)
        .chain([sum::checked_sum()])
        .collect()
}

/// Rewrites a whole query, from its inputs up.
#[derive(Debug)]
struct AtEachNode(fn(LogicalPlan) -> Result<LogicalPlan>);

impl AnalyzerRule for AtEachNode {
    fn name(&self) -> &str {
        "dialect"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(plan
            .transform_up_with_subqueries(|node| self.0(node).map(Transformed::yes))?
            .data)
    }
}

/// Rewrites the expressions of `node`, which keep their names.
fn in_expressions(node: LogicalPlan, rewrite: Rewrite) -> Result<LogicalPlan> {
    let schema = merge_schema(&node.inputs());
    let names = NamePreserver::new(&node);
    let named = |expr: Expr| {
        let name = names.save(&expr);
        Ok(rewrite(expr, &schema)?.update_data(|expr| name.restore(expr)))
    };
    let rewritten = node.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(named),
        _ => named(expr),
    })?;
    Ok(rewritten.data)
}

/// Keeps SQL to the types that pipelines have.
#[derive(Debug)]
struct Types;

impl ExprPlanner for Types {
    /// DataFusion's ranks are unsigned, which would make `rank() over () - 1` a decimal.
    fn plan_window(&self, call: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        if !["row_number", "rank", "dense_rank", "ntile"].contains(&call.func_def.name()) {
            return Ok(PlannerResult::Original(call));
        }
        let RawWindowExpr {
            func_def,
            args,
            partition_by,
            order_by,
            window_frame,
            filter,
            null_treatment,
            distinct,
        } = call;
        let params = WindowFunctionParams {
            args,
            partition_by,
            order_by,
            window_frame,
            filter,
            null_treatment,
            distinct,
        };
        Ok(PlannerResult::Planned(cast(
            WindowFunction {
                fun: func_def,
                params,
            }
            .into(),
            DataType::Int64,
        )))
    }
}

impl TypePlanner for Types {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        let data_type = match sql_type {
            ast::DataType::Timestamp(None, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
                DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
            }
            ast::DataType::Timestamp(None, _) | ast::DataType::Datetime(None) => {
                DataType::Timestamp(TimeUnit::Microsecond, None)
            }
            ast::DataType::Binary(None) | ast::DataType::Blob(None) => DataType::Binary,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(field("", &data_type))))
    }
}
