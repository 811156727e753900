mod method;
mod range;

use std::sync::Arc;

use anabranch_core::columns::type_name;
use anabranch_core::types::TEXT;
use anabranch_core::wording::counted;
use anabranch_engine::exchange::{Exchange, Routing, Spread};
use anabranch_engine::operators::sequence::NamePartition;
use anabranch_engine::plan::{Distribution, Edge, Planned, StepPlanner, Verb, numbered};
use anabranch_pipeline::{
    Diagnostic, MAX_PARTITIONS, Name, PartitionCount, PartitionSchema, Spanned, Sql, Term,
};
use arrow::datatypes::DataType;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use self::method::Method;
use self::range::{Bound, locate};

/// Places each row in a partition. The steps below run one copy for each.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Partition {
    method: Spanned<Method>,
    /// The key, for `hash`, `mod`, `range` and a registered partitioner.
    by: Option<Spanned<Vec<Name>>>,
    /// The number of partitions. Default: the run's parallelism.
    partitions: Option<Spanned<PartitionCount>>,
    /// A name from `partition_schemas`.
    schema: Option<Name>,
    /// With a `per_worker` schema, the key that picks the worker.
    spread_by: Option<Spanned<Vec<Name>>>,
    /// For `range`: the least key of each partition but the first. Default: chosen from a sample.
    bounds: Option<Spanned<Vec<Bound>>>,
    /// For `custom`: SQL that gives a partition's number, from 0.
    expression: Option<Spanned<Sql>>,
    /// For `custom`: a partitioner that was registered through the Rust API.
    name: Option<Name>,
    /// Sorts each partition.
    #[serde(default)]
    order_by: Vec<Spanned<Term>>,
    /// Whether all rows reach disk before the next step starts.
    #[serde(default)]
    stage: bool,
    /// The name of a column to add, with the partition's name.
    column: Option<Name>,
}

impl Verb for Partition {
    const NAME: &str = "partition";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        self.check_options(step);
        let keys = self.keys(step, &inputs[0]);
        let spread = self.spread(step, &inputs[0]);
        let workers = spread.as_ref().map_or(1, |spread| spread.workers);
        let partitions = self.partitions(step, workers);
        let (Some(keys), Some(partitions)) = (keys, step.recover(partitions)) else {
            return Err(step.reported());
        };

        let input = step.once(&inputs[0]);
        let (input, routing, distribution) = match *self.method {
            Method::Keyed(method) => (
                input,
                method.routing(&keys),
                Distribution::Hashed(method, keys),
            ),
            Method::RoundRobin => (
                step.single(&input, "rows take their turns in one stream"),
                Routing::RoundRobin,
                Distribution::Even,
            ),
            Method::Mirror => (input, Routing::Broadcast, Distribution::Full),
            Method::Range => {
                let (located, number) = locate(
                    step,
                    &input,
                    &keys,
                    self.bounds.as_ref(),
                    partitions.len() / workers,
                )?;
                (
                    located,
                    Routing::by_number("range", number, keys.clone()),
                    Distribution::Ranged(keys),
                )
            }
            Method::Custom => {
                let (input, routing) = self.custom(step, &input, keys)?;
                (input, routing, Distribution::Random)
            }
        };
        let distribution = match (&spread, distribution.keys()) {
            (None, _) => distribution,
            (Some(_), []) => Distribution::Random,
            (Some(spread), keys) => {
                Distribution::Spread(spread.keys.iter().chain(keys).unique().cloned().collect())
            }
        };
        let input = step.left_open(input);
        let exchange = Exchange {
            routing,
            is_staged: self.stage,
            spread,
        };
        let mut edge = step.place(&input, exchange, partitions, distribution);
        if let Some(column) = &self.column {
            edge = step.rows(
                NamePartition {
                    column: edge.unused(column)?,
                },
                &edge,
                edge.with_column(column, &TEXT),
            );
        }
        let (edge, order) = step.sort_keys(&self.order_by, &edge);
        Ok(step.sorted(&edge, &order).into())
    }
}

/// The partitions that a step asks for, by a count, a schema or its `copies`.
pub(crate) fn partitions(
    step: &StepPlanner<'_, '_>,
    count: Option<Spanned<PartitionCount>>,
    schema: Option<&Name>,
) -> Result<Arc<[String]>, Diagnostic> {
    let settings = &step.blueprint.settings;
    let partitions = match (count, schema) {
        (Some(count), Some(_)) => {
            return Err(count.error("give `partitions` or `schema`, not both"));
        }
        (Some(count), None) => numbered(count.get()),
        (None, None) => numbered(
            step.copies()
                .unwrap_or(MAX_PARTITIONS.min(settings.threads * settings.workers())),
        ),
        (None, Some(name)) => match find_schema(step, name)? {
            PartitionSchema::Count(count) => numbered(count.get()),
            PartitionSchema::PerWorker(each, _) => {
                let count = PartitionCount::try_from((each.get() * settings.workers()) as u64);
                numbered(
                    count
                        .map_err(|message| {
                            name.error(format!("with {} workers, {message}", settings.workers()))
                        })?
                        .get(),
                )
            }
            PartitionSchema::Names(names) => names.as_slice().into(),
        },
    };
    match step.step.copies {
        Some(copies) if copies.get() != partitions.len() => {
            let message = format!(
                "this step runs one copy for each of its {}",
                counted(partitions.len() as u64, "partition")
            );
            Err(copies.error(message).help("remove `copies`"))
        }
        _ => Ok(partitions),
    }
}

/// The `spread_by` of a step's schema.
pub(crate) fn spread_of<'a>(
    step: &StepPlanner<'_, 'a>,
    schema: Option<&Name>,
) -> Option<&'a [Name]> {
    if let Ok(PartitionSchema::PerWorker(_, keys)) = find_schema(step, schema?) {
        Some(keys)
    } else {
        None
    }
}

fn find_schema<'a>(
    step: &StepPlanner<'_, 'a>,
    name: &Name,
) -> Result<&'a PartitionSchema, Diagnostic> {
    let schemas = &step.names().partition_schemas;
    let unknown = || {
        Diagnostic::unknown("partition schema", name, schemas.keys().map(String::as_str))
            .at(name.span)
    };
    schemas
        .get(name.as_str())
        .ok_or_else(unknown)?
        .as_ref()
        .ok_or_else(|| step.reported())
}

impl Partition {
    fn check_options(&self, step: &mut StepPlanner<'_, '_>) {
        let method = *self.method;
        let options = [
            (
                "by",
                self.by.as_ref().map(|by| by.span),
                method.needs_key() || method == Method::Custom && self.expression.is_none(),
            ),
            (
                "bounds",
                self.bounds.as_ref().map(|bounds| bounds.span),
                method == Method::Range,
            ),
            (
                "expression",
                self.expression.as_ref().map(|sql| sql.span),
                method == Method::Custom,
            ),
            (
                "name",
                self.name.as_ref().map(|name| name.span),
                method == Method::Custom,
            ),
        ];
        step.refuse_options("this method", &options);
    }

    /// `None` unless there is a `spread_by`, and there are several workers to pick from.
    fn spread(&self, step: &mut StepPlanner<'_, '_>, input: &Edge) -> Option<Spread> {
        let names = match (spread_of(step, self.schema.as_ref()), &self.spread_by) {
            (Some(of_schema), own) => own.as_deref().map_or(of_schema, |own| own),
            (None, own) => {
                let needs = "`spread_by` picks a worker, so it needs a `schema` with `per_worker`";
                return step.recover(Err(own.as_ref()?.error(needs)));
            }
        };
        if *self.method == Method::Mirror && !names.is_empty() {
            return step.recover(Err(self.method.error(
                "a mirror has every row on every worker, so it takes no `spread_by`",
            )));
        }
        let keys = step.columns(names, input);
        let workers = step.blueprint.settings.workers();
        (workers > 1 && !keys.is_empty()).then_some(Spread { keys, workers })
    }

    /// `None` after an error.
    fn keys(&self, step: &mut StepPlanner<'_, '_>, input: &Edge) -> Option<Vec<String>> {
        let method = *self.method;
        let by = self.by.as_ref().map_or(&[][..], |by| by);
        if by.is_empty() && method.needs_key() {
            return step.recover(Err(self
                .method
                .error("this method needs a key")
                .help("add `by: [column]`")));
        }
        if let (Method::Keyed(method), [_, second, ..]) = (method, by)
            && method.takes_one_column
        {
            let several = second.error(format!("`{}` takes one column", method.name));
            return step.recover(Err(several.help("use `hash` for several")));
        }
        let keys = by.iter().map(|name| {
            let key = step.recover(input.resolve(name))?;
            let found = input.type_of(&key);
            step.recover(method.accepts(&found).then_some(key).ok_or_else(|| {
                name.error(format!("this method cannot place by {}", type_name(&found)))
                    .of_wrong_type()
            }))
        });
        keys.collect_vec().into_iter().collect()
    }

    /// Each of the `workers` that `spread_by` picks from has all the ranges.
    fn partitions(
        &self,
        step: &StepPlanner<'_, '_>,
        workers: usize,
    ) -> Result<Arc<[String]>, Diagnostic> {
        let Some(bounds) = &self.bounds else {
            return partitions(step, self.partitions, self.schema.as_ref());
        };
        let implied = PartitionCount::try_from(bounds.len() as u64 + 1)
            .map_err(|message| bounds.error(message))?;
        let count = self.partitions.or(self.schema.is_none().then_some(Spanned {
            value: implied,
            span: bounds.span,
        }));
        let partitions = partitions(step, count, self.schema.as_ref())?;
        let ranges = partitions.len() / workers;
        if ranges != implied.get() {
            let needed = counted(ranges as u64 - 1, "bound");
            let given = bounds.len();
            return Err(bounds.error(format!("{ranges} partitions need {needed}, not {given}")));
        }
        Ok(partitions)
    }

    fn custom(
        &self,
        step: &mut StepPlanner<'_, '_>,
        input: &Edge,
        keys: Vec<String>,
    ) -> Result<(Edge, Routing), Diagnostic> {
        match (&self.expression, &self.name) {
            (Some(sql), None) => {
                let number = step.row_expression(sql, &input.scope());
                if !number.data_type.is_integer() && !number.data_type.is_null() {
                    let error = sql
                        .error(format!(
                            "a partition's number must be an integer, and this is {}",
                            type_name(&number.data_type)
                        ))
                        .of_wrong_type();
                    return Err(error.help("divide with `//`, or cast it to bigint"));
                }
                let keys = number.columns().sorted().map(str::to_owned).collect();
                let column = step.hidden("partition");
                let numbered =
                    step.extend(input, vec![(column.clone(), number.cast(&DataType::Int64))]);
                Ok((numbered, Routing::by_number("custom", column, keys)))
            }
            (None, Some(name)) => {
                let partitioner = step.registry.partitioner_named(name)?;
                let inputs = if keys.is_empty() {
                    input.visible_names().map(str::to_owned).collect()
                } else {
                    keys.clone()
                };
                Ok((
                    input.clone(),
                    Routing::Keyed {
                        method: name.value.clone(),
                        partitioner,
                        inputs,
                        keys,
                    },
                ))
            }
            _ => Err(self
                .method
                .error("`custom` needs one of `expression` and `name`")),
        }
    }
}
