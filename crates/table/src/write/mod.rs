//! `write` with a `table`.

mod design;
mod upsert;

use std::sync::Arc;

use anabranch_commit::{Destination, Effect, Target};
use anabranch_core::columns::names;
use anabranch_engine::plan::{Edge, Outputs, Planned, StepPlanner, Verb};
use anabranch_formats::values::parse_time;
use anabranch_pipeline::{Diagnostic, Name, PathTemplate, Spanned, Sql};
use anabranch_sql::Expression;
use anabranch_verbs::tabular::NewColumns;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{lit, when};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::chunk::times;
use crate::layout::Spec;
use crate::log::{Change, Location, Opened, Operation, Span, destination};
use crate::options::{self, CompactionOptions, LayoutOptions, TimeOptions};
use crate::scan::TableSource;
use design::Design;

/// How many columns a message shows of a row.
const SHOWN_COLUMNS: usize = 4;

/// Writes to a Delta Lake table in one commit, and creates it if need be.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WriteTable {
    /// The table's folder, or an s3:// URL. With `${partition}`, each partition has a table of its
    /// own.
    table: Spanned<PathTemplate>,
    #[serde(default)]
    mode: Mode,
    /// For `replace`: `[start, end]`. The end is left out.
    between: Option<Spanned<Vec<Name>>>,
    /// For `upsert`: the columns that identify a row.
    key: Option<Spanned<Vec<Name>>>,
    /// For `upsert`: an input row for which this is true deletes the table's row of its key.
    delete_when: Option<Spanned<Sql>>,
    #[serde(default)]
    new_columns: NewColumns,
    /// How the table is cut into chunks. It is stored with the table, and kept when omitted.
    time: Option<TimeOptions>,
    /// How this write cuts each chunk into segments. Default: `dynamic`.
    layout: Option<Spanned<LayoutOptions>>,
    /// What `anabranch table compact` does. It is stored with the table, and kept when omitted.
    compaction: Option<Spanned<CompactionOptions>>,
    /// Whether the rows that reach this sink are published even if the run fails, as for rejects
    /// and logs.
    #[serde(default)]
    keep_on_failure: bool,
}

/// What becomes of the table's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    /// The old rows all stay.
    #[default]
    Append,
    /// The old rows all go.
    Overwrite,
    /// The old rows of the times in `between` go.
    Replace,
    /// The rows whose `key` is in the input take the input's values.
    Upsert,
}

impl Verb for WriteTable {
    const NAME: &str = "write";
    const IS_SINK: bool = true;

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        step.keep_on_failure(self.keep_on_failure);
        let is_upsert = self.mode == Mode::Upsert;
        let options = [
            (
                "between",
                self.between.as_ref().map(|between| between.span),
                self.mode == Mode::Replace,
            ),
            ("key", self.key.as_ref().map(|key| key.span), is_upsert),
            (
                "delete_when",
                self.delete_when.as_ref().map(|sql| sql.span),
                is_upsert,
            ),
        ];
        step.refuse_options(
            &format!("the mode `{:?}`", self.mode).to_lowercase(),
            &options,
        );
        let deletes = self
            .delete_when
            .as_ref()
            .map(|sql| step.predicate(sql, &inputs[0].scope()));
        let is_per_partition = self.table.is_per_partition();
        let input = if is_per_partition {
            step.in_copies(&inputs[0])
        } else {
            step.once(&inputs[0])
        };
        let input = step.pass_through(&input);
        step.count_input_at(&input);
        if is_per_partition && (input.is_placed || step.copies().is_some()) {
            for (copy, partition) in input.partitions.iter().enumerate() {
                let rows = step.only(&input, copy, "each partition has a table of its own");
                self.plan_table(step, &rows, &self.table.fill(partition), deletes.as_ref())?;
            }
        } else {
            self.plan_table(step, &input, &self.table.fill("0"), deletes.as_ref())?;
        }
        Ok(Outputs::default())
    }

    fn name_target(self, step: &mut StepPlanner<'_, '_>) -> Result<(), Diagnostic> {
        if !self.table.is_per_partition() {
            let name = self.table.fill("");
            let location =
                Location::new(&name, &step.folder()).map_err(|error| error.at(self.table.span))?;
            self.add_target(
                step,
                &name,
                destination(location, None, Change::default()),
                0,
            );
        }
        Ok(())
    }
}

impl WriteTable {
    fn plan_table(
        &self,
        step: &mut StepPlanner<'_, '_>,
        input: &Edge,
        name: &str,
        deletes: Option<&Expression>,
    ) -> Result<(), Diagnostic> {
        let at_table = |error: Diagnostic| error.at(self.table.span);
        let location = Location::new(name, &step.folder()).map_err(at_table)?;
        let (table, has_read) =
            Opened::latest(step, &location).map_err(|error| at_table(error.into()))?;
        match &table {
            Some(table) => table
                .check_writable(self.mode != Mode::Append)
                .map_err(at_table)?,
            None => step
                .pinned(name, |_| location.check_is_free())
                .map_err(|error| at_table(error.into()))?,
        }
        let design = Design::new(self, step, input, table.as_deref(), deletes).map_err(at_table)?;
        let spec = Arc::new(Spec {
            name: name.to_owned(),
            root: location.root.clone(),
            target: step.targets.len(),
            layout: options::layout(self.layout.as_ref(), &design.schema)?,
            schema: design.schema.clone(),
            mapping: design.mapping.clone(),
            partition_columns: table
                .iter()
                .flat_map(|table| table.partition_columns())
                .cloned()
                .collect(),
            settings: design.settings.clone(),
            compacted: None,
        });
        let mut rows = design.fit(
            step,
            input,
            deletes.map(|deletes| (upsert::DELETES, deletes)),
        );

        let mut keys = Vec::new();
        let mut rewritten = Vec::new();
        let operation = match self.mode {
            Mode::Append => Operation::Append,
            Mode::Overwrite => Operation::Overwrite,
            Mode::Replace => Operation::Replace(self.span(&design)?),
            Mode::Upsert => {
                let given = self.key.as_ref().filter(|key| !key.is_empty());
                keys = options::columns(
                    given.ok_or_else(|| Diagnostic::new("`upsert` needs `key`"))?,
                    &rows.visible(),
                )?;
                rows = upsert::merge(step, &rows, &keys, table.as_ref(), &spec)?;
                Operation::Upsert
            }
        };
        rows = complete(step, &rows, &design);
        if let Operation::Replace(span) = &operation {
            let time_type = rows.type_of(&span.column);
            let outside = Diagnostic::new("a row is outside `between`")
                .help("filter the rows, or widen the span");
            rows = step.require(
                &rows,
                span.holds(&time_type),
                outside,
                std::slice::from_ref(&span.column),
            );
            if let Some(table) = &table {
                rewritten = span.split(table)?[1]
                    .iter()
                    .map(|segment| segment.add.path.clone())
                    .collect();
                let old = TableSource {
                    table: table.clone(),
                    only: Some(rewritten.clone()),
                }
                .plan(step, &design.schema);
                let kept = Expression::new(span.excludes(&time_type), &DataType::Boolean);
                let kept = step.filter(&old, kept.labelled("the row is outside `between`"));
                spec.write(step, &kept, &[])?;
            }
        }
        let writer = spec.write(step, &rows, &keys)?;

        let (metadata, protocol) = design
            .actions(table.as_deref())
            .map_err(|error| at_table(location.error(error)))?;
        let base = table
            .as_ref()
            .map(|table| (table.version, table.metadata.clone()));
        let change = Change {
            operation,
            has_read,
            base,
            metadata,
            protocol,
            rewritten,
        };
        self.add_target(step, name, destination(location, table, change), writer);
        Ok(())
    }

    fn add_target(
        &self,
        step: &mut StepPlanner<'_, '_>,
        name: &str,
        destination: Destination,
        writer: usize,
    ) {
        let target = Target {
            step: step.step.name.clone(),
            span: self.table.span,
            name: name.to_owned(),
            destination,
            writer,
            effect: match self.mode {
                Mode::Append => Effect::Append,
                Mode::Upsert => Effect::Merge,
                Mode::Overwrite | Mode::Replace => Effect::Replace,
            },
            sources: None,
        };
        step.targets.push(target);
    }

    fn span(&self, design: &Design) -> Result<Span, Diagnostic> {
        let between = self
            .between
            .as_ref()
            .ok_or_else(|| Diagnostic::new("`replace` needs `between: [start, end]`"))?;
        let time = design
            .settings
            .time
            .as_ref()
            .ok_or_else(|| between.error("`replace` needs `time`"))?;
        let parse = |text: &Name| {
            let invalid = || {
                text.error(format!("`{}` is not a time", text.value))
                    .help("write it as 2026-03-01 or 2026-03-01T12:00:00Z")
            };
            let time = times(&parse_time(text).ok_or_else(invalid)?)?.value(0);
            match design.settings.rollup().map(|rollup| rollup.granularity) {
                Some(unit) if unit.around(time).is_none_or(|whole| whole.start != time) => {
                    Err(text.error(format!(
                        "the table is rolled up by the {unit}, so a span cannot end inside one"
                    )))
                }
                _ => Ok(time),
            }
        };
        match between.iter().map(parse).try_collect::<_, Vec<_>, _>()?[..] {
            [start, end] if start < end => Ok(Span { column: time.column.clone(), start, end }),
            [_, _] => Err(between
                .error("this span is empty: the start must be before the end")
                .help("`run_start` and `run_end` are equal unless --run-start and --run-end, a schedule or `job backfill` give them")),
            _ => Err(between.error("`between` takes a start and an end")),
        }
    }
}

/// The rows with all of the table's columns, and with no null where it allows none.
fn complete(step: &mut StepPlanner<'_, '_>, rows: &Edge, design: &Design) -> Edge {
    let count = design
        .settings
        .rollup()
        .and_then(|rollup| rollup.count.as_ref());
    let values = design.schema.fields().iter().map(|field| {
        let mut value = design::value_of(rows, field);
        // Until it is rolled up, a row stands for itself.
        if count == Some(field.name()) {
            let counted =
                when(value.expr.clone().is_null(), lit(1_i64)).otherwise(value.expr.clone());
            value = counted.map_or(value, |counted| {
                Expression::new(counted, &DataType::Int64).labelled("1 for a raw row")
            });
        }
        (field.name().clone(), value)
    });
    let mut rows = step.extend(rows, values.collect());
    let time = design.settings.time.as_ref().map(|time| &time.column);
    for name in time.into_iter().chain(&design.required) {
        let mut rule = Expression::reference(name).is_not_null();
        if rows.schema.column_with_name(upsert::IS_UNCHANGED).is_some() {
            rule = rule.or(Expression::reference(upsert::IS_UNCHANGED));
        }
        let role = if time == Some(name) {
            "the table's time"
        } else {
            "required by the table"
        };
        let refusal = Diagnostic::new(format!("a row has no `{name}`, which is {role}"));
        let shown = names(&design.schema)
            .take(SHOWN_COLUMNS)
            .map(str::to_owned)
            .collect_vec();
        rows = step.require(
            &rows,
            rule,
            refusal.help("fill it in a `derive`, or set such rows aside with `check`"),
            &shown,
        );
    }
    rows
}
