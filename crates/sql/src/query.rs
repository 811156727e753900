//! Compiles the query of a `sql` step.

use std::sync::Arc;

use anabranch_core::Error;
use anabranch_core::columns::schema_of;
use anabranch_core::condition::Condition;
use anabranch_core::types::{field, parts};
use anabranch_pipeline::Diagnostic;
use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, MemoryCatalogProvider, MemorySchemaProvider, Session, TableProvider,
};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result as DataFusionResult, internal_err, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;

use crate::calls::{depends_on_order, lacks_order};
use crate::compiler::{Compiler, MAX_DEPTH};
use crate::condition::condition_of;
use crate::letter_case::matching_case;
use crate::rewrites::{repairs, values};
use crate::tokens::Tokens;

/// The guess at a value's size, for choosing a kind of join.
const VALUE_BYTES: u64 = 32;

pub struct CompiledQuery {
    pub text: String,
    pub state: SessionState,
    /// Optimised.
    pub plan: LogicalPlan,
    pub schema: SchemaRef,
    /// The plan's scans of inputs, from the top down.
    pub scans: Vec<Scan>,
    /// A guess at the size of all that the scans read.
    pub input_bytes: u64,
    /// Whether the rows could differ with the order of the inputs, so that the query must run as
    /// one stream.
    pub sees_order: bool,
    /// Whether it ends with `order by`.
    pub is_sorted: bool,
    /// What in it needs an order, and has no `order by`.
    pub lacks_order: Option<String>,
}

pub struct Scan {
    pub input: usize,
    pub columns: SchemaRef,
    /// The condition of the filter directly above it.
    pub condition: Condition,
}

/// Stands for one of the step's inputs until the query runs.
#[derive(Debug)]
struct InputTable {
    input: usize,
    schema: SchemaRef,
}

#[async_trait]
impl TableProvider for InputTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        internal_err!("an input was not connected")
    }
}

/// The position of the input that `scan` reads, unless it reads something else, such as
/// `generate_series`.
pub fn scanned_input(scan: &TableScan) -> Option<usize> {
    source_as_provider(&scan.source)
        .ok()?
        .downcast_ref::<InputTable>()
        .map(|table| table.input)
}

/// A table that a query can name.
pub struct QueryInput {
    pub name: String,
    pub schema: SchemaRef,
    pub estimated_rows: u64,
}

impl Compiler {
    pub fn query(&self, text: &str, inputs: &[QueryInput]) -> Result<CompiledQuery, Diagnostic> {
        let names = inputs
            .iter()
            .flat_map(|input| anabranch_core::columns::names(&input.schema))
            .collect_vec();
        let plan = matching_case(Tokens::new(text, &self.params)?, &names, |tokens| {
            let statements = DFParserBuilder::new(tokens.to_vec())
                .with_recursion_limit(MAX_DEPTH)
                .build()?
                .parse_statements()?;
            let Ok(Statement::Statement(mut sql)) = statements.into_iter().exactly_one() else {
                return not_a_query();
            };
            let ast::Statement::Query(query) = &mut *sql else {
                return not_a_query();
            };
            repairs::repair(query)?;
            values::keep_floats(query, &self.state);
            let statement = Statement::Statement(sql);
            self.register_inputs(&statement, inputs)?;
            futures::executor::block_on(self.state.statement_to_plan(statement))
        });
        let plan = plan.map_err(|error| {
            match error
                .message
                .strip_prefix("table 'datafusion.")
                .and_then(|rest| rest.strip_suffix("' not found"))
            {
                Some(name) => Diagnostic::unknown(
                    "table",
                    name.trim_start_matches("public."),
                    inputs.iter().map(|input| input.name.as_str()),
                ),
                None => error,
            }
        })?;
        if matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Dml(_)) {
            return Err(Diagnostic::new("a query cannot create or change a table")
                .help("add a `write` step"));
        }
        let optimized = repairs::refuse_outer_using(&plan)
            .and_then(|()| self.state.optimize(&plan))
            .map_err(Error::from)?;
        repairs::refuse_remaining_subquery(&optimized).map_err(Error::from)?;
        let fields = plan
            .schema()
            .fields()
            .iter()
            .zip(optimized.schema().fields());
        let mut columns = inputs.iter().flat_map(|input| input.schema.fields());
        let has_unsigned = columns.any(|column| holds_unsigned(column.data_type()));
        let fields = fields.map(|(named, typed)| match typed.data_type() {
            // Only a file brings in unsigned numbers. Any other is a count.
            DataType::UInt64 if !has_unsigned => field(named.name(), &DataType::Int64),
            other => field(named.name(), other),
        });
        let schema = schema_of(fields);
        if let Some(name) = anabranch_core::columns::names(&schema).duplicates().next() {
            return Err(Diagnostic::new(format!("two columns are named `{name}`"))
                .help("rename one with `as`"));
        }
        let mut query = CompiledQuery {
            text: text.split_whitespace().join(" "),
            state: self.state.clone(),
            is_sorted: is_sorted(&plan),
            plan: optimized,
            schema,
            scans: Vec::new(),
            input_bytes: 0,
            sees_order: false,
            lacks_order: None,
        };
        query.survey(&plan, inputs).map_err(Error::from)?;
        Ok(query)
    }

    /// Makes each input that the statement names, in any letter case, a table. `step.output` is
    /// `schema.table`.
    fn register_inputs(
        &self,
        statement: &Statement,
        inputs: &[QueryInput],
    ) -> DataFusionResult<()> {
        let defaults = &self.state.config_options().catalog;
        let catalog = Arc::new(MemoryCatalogProvider::new());
        for reference in self.state.resolve_table_references(statement)? {
            let name = reference.to_string();
            let position = |is_meant: &dyn Fn(&str) -> bool| {
                inputs.iter().position(|input| is_meant(&input.name))
            };
            let Some(input) = position(&|known| known == name)
                .or_else(|| position(&|known| known.eq_ignore_ascii_case(&name)))
            else {
                continue;
            };
            let namespace = reference.schema().unwrap_or(&defaults.default_schema);
            let tables = catalog
                .schema(namespace)
                .unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
            tables.register_table(
                reference.table().to_owned(),
                Arc::new(InputTable {
                    input,
                    schema: inputs[input].schema.clone(),
                }),
            )?;
            catalog.register_schema(namespace, tables)?;
        }
        self.state
            .catalog_list()
            .register_catalog(defaults.default_catalog.clone(), catalog);
        Ok(())
    }
}

fn holds_unsigned(data_type: &DataType) -> bool {
    *data_type == DataType::UInt64
        || parts(data_type)
            .iter()
            .any(|part| holds_unsigned(part.data_type()))
}

impl CompiledQuery {
    fn survey(&mut self, written: &LogicalPlan, inputs: &[QueryInput]) -> DataFusionResult<()> {
        let mut filters = Vec::new();
        self.plan.apply_with_subqueries(|node| {
            if let LogicalPlan::Filter(filter) = node
                && matches!(*filter.input, LogicalPlan::TableScan(_))
            {
                filters.push(filter.clone());
            }
            if let LogicalPlan::TableScan(scan) = node
                && let Some(input) = scanned_input(scan)
            {
                let columns = Arc::clone(scan.projected_schema.inner());
                let bytes = inputs[input]
                    .estimated_rows
                    .saturating_mul(VALUE_BYTES * columns.fields().len() as u64);
                self.input_bytes = self.input_bytes.saturating_add(bytes);
                // One scan can stand in several places, and then the filter that was passed last is
                // its own.
                let filter = filters.pop_if(|filter| std::ptr::eq(&*filter.input, node));
                let condition =
                    filter.map_or(Condition::ALWAYS, |filter| condition_of(&filter.predicate));
                self.scans.push(Scan {
                    input,
                    columns,
                    condition,
                });
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        written.apply_with_subqueries(|node| {
            self.sees_order |= matches!(
                node,
                LogicalPlan::Limit(_)
                    | LogicalPlan::Window(_)
                    | LogicalPlan::Sort(_)
                    | LogicalPlan::Distinct(Distinct::On(_))
            );
            let mut unordered =
                matches!(node, LogicalPlan::Limit(limit) if !is_sorted(&limit.input))
                    .then(|| "limit".to_owned());
            node.apply_expressions(|expr| {
                expr.apply(|part| {
                    self.sees_order |= depends_on_order(part);
                    match part {
                        Expr::WindowFunction(call) if lacks_order(call) => {
                            unordered = Some(call.fun.name().to_owned())
                        }
                        Expr::AggregateFunction(call)
                            if depends_on_order(part) && call.params.order_by.is_empty() =>
                        {
                            unordered = Some(call.func.name().to_owned());
                        }
                        _ => {}
                    }
                    Ok(TreeNodeRecursion::Continue)
                })
            })?;
            self.lacks_order = self.lacks_order.take().or(unordered);
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(())
    }
}

fn not_a_query<T>() -> DataFusionResult<T> {
    plan_err!("expected one query, starting with `select` or `with`")
}

fn is_sorted(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Sort(_) => true,
        LogicalPlan::Projection(_) | LogicalPlan::Limit(_) => {
            plan.inputs().into_iter().all(is_sorted)
        }
        _ => false,
    }
}
