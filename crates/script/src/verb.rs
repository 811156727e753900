//! The verb `script`: its options, and the nodes that it adds.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::columns::{ORDINAL, arrow_type, cast, declared_type, schema_of};
use anabranch_core::names::resolve;
use anabranch_core::types::{TEXT, field};
use anabranch_engine::plan::{Edge, Outputs, Planned, StepPlanner, Verb};
use anabranch_pipeline::{DeclaredType, Diagnostic, Length, Map, Size, Spanned};
use anabranch_sql::Expression;
use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::DataType;
use indexmap::IndexMap;
use itertools::Itertools;
use rquickjs::Ctx;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::code::Code;
use crate::failure::unknown_column;
use crate::idle::refuse_uncalled;
use crate::names::{check_syntax, first_in_code, free_names, lasting_name};
use crate::operator::RunScript;
use crate::program::{Column, Kettle, Program};
use crate::sandbox;
use crate::usage::Usage;

const DEFAULT_TIMEOUT: Length = Length(Duration::from_secs(10));
const DEFAULT_MEMORY: u64 = 256_000_000;
/// The built-in objects take a part of this.
const MIN_MEMORY: u64 = 1_000_000;

/// Runs JavaScript for each row, which can change the row, drop it, or give several.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Script {
    /// The body of a function that gets `row`. It may `return null` to drop the row, or return or
    /// `emit` other rows.
    #[serde(rename = "javascript")]
    #[schemars(with = "String")]
    _javascript: IgnoredAny,
    /// The columns that the script adds or gives another type: `{name: type}`.
    #[serde(default)]
    columns: Map<DeclaredType>,
    /// JavaScript that runs before the first row. Its variables last, so the step runs in one copy.
    #[schemars(with = "Option<String>")]
    setup: Option<IgnoredAny>,
    /// JavaScript that runs after the last row, and may `emit` more. The step runs in one copy.
    #[schemars(with = "Option<String>")]
    finish: Option<IgnoredAny>,
    #[serde(default)]
    on_error: OnError,
    /// The longest that the script may take for one row. Default: 10s.
    timeout: Option<Spanned<Length>>,
    /// The most memory that each copy of the script may hold. Default: 256MB.
    memory: Option<Spanned<Size>>,
    /// For a script that was written for the JavaScript step of Kettle or Hop.
    dialect: Option<Dialect>,
    /// With `dialect`: for each of the `columns` whose variable has another name, that name.
    #[serde(default)]
    variables: Map<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ScriptDialect")]
enum Dialect {
    /// The columns are variables, and Kettle's functions are there.
    Kettle,
    /// The same in the step's compatibility mode, where a column has methods such as `getString`.
    KettleCompatible,
}

/// What a row on which the script fails does.
#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum OnError {
    /// Fails the run.
    #[default]
    Fail,
    /// Goes to `step.rejected`.
    Reject,
}

impl Verb for Script {
    const NAME: &str = "script";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        let program = sandbox::for_planning(|ctx| self.compile(ctx, step, &inputs[0]))??;
        let program = Arc::new(program);
        let input = if program.keeps_state {
            step.depends_on_order(&inputs[0], "a script that keeps state");
            step.single(&inputs[0], "the script keeps state between rows")
        } else {
            step.in_copies(&inputs[0])
        };
        Ok(match program.rejects {
            true => run_and_reject(step, &input, program),
            false => run(step, &input, program, None).into(),
        })
    }
}

impl Script {
    fn compile(
        &self,
        ctx: &Ctx<'_>,
        step: &mut StepPlanner<'_, '_>,
        input: &Edge,
    ) -> Result<Program, Diagnostic> {
        let read = |key: &'static str| {
            let node = step.step.value.get(key).unwrap_or(&step.step.value);
            let code = Code::read(key, node, &step.document.files)?;
            // Such a script may well declare a `row` of its own.
            match self.dialect {
                Some(_) => Ok(code),
                None => check_syntax(ctx, &code, false).map(|()| code),
            }
        };
        let each_row = read("javascript")?;
        let setup = self.setup.map(|_| read("setup")).transpose()?;
        let finish = self.finish.map(|_| read("finish")).transpose()?;

        if let Some(dialect) = self.dialect {
            return self.compile_for_kettle(step, input, dialect, each_row, [setup, finish]);
        }
        if let Some((name, _)) = self.variables.first() {
            return Err(name.error("`variables` needs a `dialect`"));
        }
        refuse_uncalled(ctx, &each_row)?;

        let mut free = free_names(ctx, &each_row)?;
        let state = match (&setup, &finish) {
            (Some(code), _) | (_, Some(code)) => Some(format!("it has `{}`", code.key)),
            _ => lasting_name(ctx, &free).map(|name| format!("it uses the global `{name}`")),
        };
        match &state {
            Some(cause) => step.refuse_copies(
                &format!("the script keeps state between rows, since {cause}"),
                "remove `copies`, or keep every value in a variable of the script's own",
            )?,
            None => check_syntax(ctx, &each_row, true)?,
        }
        if let Some(setup) = &setup {
            free.extend(free_names(ctx, setup)?);
        }
        let uses_emit = free.contains("emit");
        if let Some(finish) = &finish {
            free.extend(free_names(ctx, finish)?);
        }

        let usage = Usage::of(&each_row);
        let may_make_rows = uses_emit || usage.may_return_rows || finish.is_some();
        let mut columns = self.all_columns(input, &each_row, &usage)?;
        let has_only_columns = check_accesses(ctx, &each_row, &usage, &columns)?;
        if has_only_columns && !may_make_rows {
            keep_named(&mut columns, &usage);
            self.warn_of_unset(step, &columns);
        }
        warn_of_substitution(step, &each_row);
        let uses_params = free.contains("params") || free.contains("globalThis");
        Program {
            each_row,
            setup,
            finish,
            kettle: None,
            columns,
            params: parameters(step, uses_params)?,
            secrets: step.document.secrets(),
            keeps_state: state.is_some(),
            uses_emit,
            may_make_rows,
            rejects: self.on_error == OnError::Reject,
            timeout: self.timeout()?,
            memory: self.memory()?,
        }
        .with_sources()
    }

    /// As in Kettle, the script sees the columns whose names stand anywhere in its text.
    fn compile_for_kettle(
        &self,
        step: &mut StepPlanner<'_, '_>,
        input: &Edge,
        dialect: Dialect,
        each_row: Code,
        [setup, finish]: [Option<Code>; 2],
    ) -> Result<Program, Diagnostic> {
        step.refuse_copies(
            "the variables of a script for Kettle last from row to row",
            "remove `copies`",
        )?;
        let declared = || self.columns.iter().map(|(name, _)| name.as_str());
        for (column, _) in self.variables.iter() {
            resolve(column, declared()).map_err(|error| error.at(column.span))?;
        }
        let outputs = declared().map(|name| {
            let renamed = self
                .variables
                .iter()
                .find(|(column, _)| column.value == name);
            let column = resolve(name, input.visible_names()).unwrap_or(name);
            let variable = renamed.map_or(name, |(_, variable)| variable);
            (column.to_owned(), variable.to_owned())
        });
        let kettle = Kettle {
            has_value_objects: dialect == Dialect::KettleCompatible,
            outputs: outputs.collect(),
        };
        let scripts = || [&each_row].into_iter().chain(&setup).chain(&finish);
        let has_word = |word: &str| scripts().any(|code| !code.lines_with(word).is_empty());
        let may_make_rows = has_word("putRow");
        let sees_all = may_make_rows
            || ["row", "rowMeta", "getInputRowMeta"]
                .into_iter()
                .any(has_word);
        let mut columns = self.all_columns(input, &each_row, &Usage::of(&each_row))?;
        columns.retain_mut(|column| {
            let is_output = kettle.outputs.iter().any(|(name, _)| *name == column.name);
            column.may_change = is_output || may_make_rows || kettle.has_value_objects;
            is_output || sees_all || each_row.text.contains(&column.name)
        });
        let uses_params = has_word("getVariable") || has_word("getEnvironmentVar");
        Program {
            each_row,
            setup,
            finish,
            kettle: Some(kettle),
            columns,
            params: parameters(step, uses_params)?,
            secrets: step.document.secrets(),
            keeps_state: true,
            uses_emit: false,
            may_make_rows,
            rejects: self.on_error == OnError::Reject,
            timeout: self.timeout()?,
            memory: self.memory()?,
        }
        .with_sources()
    }

    /// The input's columns and then the new ones, as if the script could change each.
    fn all_columns(
        &self,
        input: &Edge,
        code: &Code,
        usage: &Usage<'_>,
    ) -> Result<Vec<Column>, Diagnostic> {
        let mut declared = IndexMap::new();
        for (name, data_type) in self.columns.iter() {
            let known = resolve(name, input.visible_names()).unwrap_or(name);
            if declared.insert(known, declared_type(data_type)).is_some() {
                return Err(name.error(format!("the column `{known}` is repeated")));
            }
        }
        let names = input.visible_names().chain(declared.keys().copied());
        let column = |name: &str| {
            let input_type = input
                .schema
                .column_with_name(name)
                .map(|_| input.type_of(name));
            let accesses = usage.accesses.iter();
            let assignments = accesses.filter(|it| it.column == name && it.may_assign);
            let lines = code.lines_at(assignments.map(|it| it.row.start));
            Column {
                name: name.to_owned(),
                input_type,
                output_type: declared.get(name).cloned().unwrap_or(input.type_of(name)),
                may_change: true,
                lines: match lines.is_empty() {
                    true => code.lines_with(name),
                    false => lines,
                },
            }
        };
        Ok(names.unique().map(column).collect())
    }

    fn warn_of_unset(&self, step: &mut StepPlanner<'_, '_>, columns: &[Column]) {
        let is_unset = |name: &str| {
            let mut new = columns.iter().filter(|it| it.input_type.is_none());
            new.any(|it| it.name == name && !it.may_change)
        };
        for (name, _) in self.columns.iter().filter(|(name, _)| is_unset(name)) {
            let unset = format!("the script never sets `{}`, so it is null", name.value);
            let help = format!("assign to row.{}", name.value);
            step.warnings.push(name.error(unset).help(help));
        }
    }

    fn timeout(&self) -> Result<Length, Diagnostic> {
        match &self.timeout {
            Some(given) if given.0.is_zero() => Err(given.error("`timeout` must be more than 0")),
            Some(given) => Ok(given.value),
            None => Ok(DEFAULT_TIMEOUT),
        }
    }

    fn memory(&self) -> Result<usize, Diagnostic> {
        let bytes = match &self.memory {
            Some(size) if size.0 < MIN_MEMORY => {
                return Err(size.error("`memory` must be at least 1MB"));
            }
            Some(size) => size.0,
            None => DEFAULT_MEMORY,
        };
        Ok(usize::try_from(bytes).unwrap_or(usize::MAX))
    }
}

/// Refuses a `row.name` that is sure to mean no column. Returns whether the script uses `row` only to
/// name its columns.
fn check_accesses(
    ctx: &Ctx<'_>,
    code: &Code,
    usage: &Usage<'_>,
    columns: &[Column],
) -> Result<bool, Diagnostic> {
    // A `row` that stands alone may declare another variable of that name.
    if usage.has_bare_row {
        return Ok(false);
    }
    let names = || columns.iter().map(|it| it.name.as_str());
    let others = usage
        .accesses
        .iter()
        .filter(|it| !names().contains(&it.column));
    // The global object inherits what every object does, such as `hasOwnProperty`.
    let inherited = ctx.globals().get_prototype();
    let is_method = |name: &str| {
        inherited
            .iter()
            .any(|it| it.contains_key(name).unwrap_or(false))
    };
    let (methods, unknown): (Vec<_>, Vec<_>) = others.partition(|it| is_method(it.column));
    let first = first_in_code(ctx, code, unknown.iter().map(|it| it.row).collect());
    let is_first = |start: usize| first.is_some_and(|word| word.start == start);
    let Some(access) = unknown.iter().find(|it| is_first(it.row.start)) else {
        return Ok(methods.is_empty());
    };
    let unknown = unknown_column(access.column, names(), access.may_assign);
    Err(Diagnostic {
        help: unknown.help,
        ..code.error(&[code.line_at(access.row.start)], &unknown.message)
    })
}

/// Leaves the columns that the script names or that are declared, and notes which it only reads.
fn keep_named(columns: &mut Vec<Column>, usage: &Usage<'_>) {
    columns.retain_mut(|column| {
        let accesses = usage.accesses.iter().filter(|it| it.column == column.name);
        let accesses = accesses.collect_vec();
        let data_type = &column.output_type;
        let is_primitive = data_type.is_numeric() || [TEXT, DataType::Boolean].contains(data_type);
        column.may_change = accesses.iter().any(|it| it.may_assign)
            || column.input_type.is_some() && !(column.keeps_type() && is_primitive);
        !accesses.is_empty() || !column.keeps_type()
    });
}

fn warn_of_substitution(step: &mut StepPlanner<'_, '_>, code: &Code) {
    let mut names = step.names().params.iter().map(|(name, _)| name);
    let found = names.find_map(|name| Some((name, code.text.find(&format!("${{{name}}}"))?)));
    if let Some((name, offset)) = found.filter(|_| !code.text.contains('`')) {
        let cause = format!("in a script, the parameter `{name}` is not substituted");
        let warning = code.error(&[code.line_at(offset)], &cause);
        step.warnings
            .push(warning.help(format!("write params.{name}")));
    }
}

/// The value of each parameter, if the scripts use any.
fn parameters(
    step: &StepPlanner<'_, '_>,
    are_used: bool,
) -> Result<Vec<(String, ArrayRef)>, Diagnostic> {
    if !are_used {
        return Ok(Vec::new());
    }
    let values = step.names().params.iter().map(|(name, parameter)| {
        let text: ArrayRef = Arc::new(StringViewArray::from(vec![parameter.text.as_deref()]));
        let value = cast(&text, &arrow_type(parameter.column_type))?;
        Ok((name.to_owned(), value))
    });
    values.collect()
}

/// Adds the script's node. If it rejects rows, the column `error` has the cause for each.
fn run(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    program: Arc<Program>,
    error: Option<String>,
) -> Edge {
    let fields = input.schema.fields().iter();
    let mut types: IndexMap<_, _> = fields.map(|it| (it.name(), it.data_type())).collect();
    types.extend(program.columns.iter().map(|it| (&it.name, &it.output_type)));
    types.extend(error.iter().map(|name| (name, &TEXT)));
    let schema = schema_of(
        types
            .iter()
            .map(|(name, data_type)| field(*name, data_type)),
    );
    let is_kept = |name: &str| !program.changed().any(|it| it.name == name);
    let mut output = input.reshaped(schema, |name| is_kept(name).then(|| name.to_owned()));

    // One copy can count its rows, and those of `finish` too. Several number the rows that each
    // input row gives.
    let has_new_order = input.has_ordinal() && program.may_make_rows;
    let counts_rows = has_new_order && input.copies() == 1;
    let position = (has_new_order && !counts_rows).then(|| step.hidden("position"));
    let counter = position.clone().or(counts_rows.then(|| ORDINAL.to_owned()));
    if let Some(counter) = &counter {
        output = output.with_column(counter, &DataType::UInt64);
    }
    let operator = RunScript {
        program,
        first_column: input.visible_names().next().map(str::to_owned),
        counter,
        error,
    };
    let rows = step.stream(operator, &[input], output);
    // Nothing shows for sure whether a script reads the clock or draws random numbers.
    step.share(&rows);
    step.count_input_at(&rows);
    match position {
        Some(position) => step.renumbered(&rows, &[ORDINAL.to_owned(), position]),
        None => rows,
    }
}

/// Adds the script's node, and sets aside each row on which it fails, as that row came in.
fn run_and_reject(step: &mut StepPlanner<'_, '_>, input: &Edge, program: Arc<Program>) -> Outputs {
    let originals = input.visible_names().map(|name| (name, step.hidden(name)));
    let originals = originals.collect_vec();
    let copies = originals
        .iter()
        .map(|(name, copy)| (copy.clone(), input.column(name)));
    let with_originals = step.extend(input, copies.collect());
    let error = step.hidden("error");
    let rows = run(step, &with_originals, program, Some(error.clone()));

    let test = |expr, label| Expression::new(expr, &DataType::Boolean).labelled(label);
    let cause = Expression::reference(&error);
    let bad = step.filter(&rows, test(cause.clone().is_not_null(), "the script fails"));
    let mut error_name = "error".to_owned();
    while resolve(&error_name, input.visible_names()).is_ok() {
        error_name.insert_str(0, "script_");
    }
    let restored = originals
        .iter()
        .map(|(name, copy)| ((*name).to_owned(), bad.column(copy)));
    let columns = restored.chain([(error_name, bad.column(&error))]).collect();
    let rejected = step.project(&bad, columns);
    let good = step.filter(&rows, test(cause.is_null(), "the script succeeds"));
    Outputs {
        main: Some(step.pass_through(&good)),
        named: vec![("rejected".to_owned(), rejected)],
    }
}
