//! A QuickJS with limits, which holds the language and nothing that reaches outside it. The files in
//! `javascript` add what scripts get beside that.

use std::time::{Duration, Instant};

use anabranch_pipeline::Diagnostic;
use itertools::Itertools;
use rquickjs::context::EvalOptions;
use rquickjs::{Context, Ctx, FromJs, Function, Object, Runtime};

use crate::failure::unknown_column;
use crate::program::Program;

/// The stack that a script's calls may take.
pub(crate) const STACK_BYTES: usize = 8 << 20;
const PLANNING_MEMORY: usize = 256 << 20;
/// Planning only compiles, unless a script closes its own function and goes on outside it.
const PLANNING_TIME: Duration = Duration::from_secs(30);

/// Does `work` in a new QuickJS, on this thread. A script is interrupted once it `is_halted`.
pub(crate) fn enter<T>(
    memory: usize,
    is_halted: impl Fn() -> bool + 'static,
    work: impl FnOnce(&Ctx<'_>) -> T,
) -> Result<T, Diagnostic> {
    let refused = |error| Diagnostic::new(format!("cannot start JavaScript: {error}"));
    let runtime = Runtime::new().map_err(refused)?;
    let context = Context::full(&runtime).map_err(refused)?;
    runtime.set_memory_limit(memory);
    runtime.set_max_stack_size(STACK_BYTES);
    runtime.set_interrupt_handler(Some(Box::new(is_halted)));
    Ok(context.with(|ctx| work(&ctx)))
}

pub(crate) fn for_planning<T>(work: impl FnOnce(&Ctx<'_>) -> T) -> Result<T, Diagnostic> {
    let start = Instant::now();
    enter(
        PLANNING_MEMORY,
        move || start.elapsed() > PLANNING_TIME,
        work,
    )
}

/// The function that has `body`, on the same lines. An assignment to `row` itself would be lost, so
/// it is a constant.
pub(crate) fn function_source(body: &str) -> String {
    format!("($row) => {{ const row = $row; {body}\n}}")
}

/// Runs `source` as global code, which stack traces call `file`.
pub(crate) fn evaluate<'js, T: FromJs<'js>>(
    ctx: &Ctx<'js>,
    file: &str,
    source: &str,
    is_strict: bool,
) -> rquickjs::Result<T> {
    let mut options = EvalOptions::default();
    options.strict = is_strict;
    options.filename = Some(file.to_owned());
    ctx.eval_with_options(source, options)
}

/// Adds the global names that scripts have, and returns the functions that Rust calls. Each file is
/// a function that takes from this object what it needs, and adds what it offers.
pub(crate) fn install<'js>(ctx: &Ctx<'js>, program: &Program) -> rquickjs::Result<Object<'js>> {
    let columns = program
        .columns
        .iter()
        .map(|it| it.name.clone())
        .collect_vec();
    let params = program
        .params
        .iter()
        .map(|(name, _)| name.clone())
        .collect_vec();
    let host = Object::new(ctx.clone())?;
    host.set("columns", columns.clone())?;
    host.set("keepsState", program.keeps_state)?;
    host.set("hasDecimals", program.has_decimals())?;
    host.set("checksArithmetic", program.checks_arithmetic())?;
    let no_column = move |name: String, is_assigned: bool| {
        message_and_help(unknown_column(
            &name,
            columns.iter().map(String::as_str),
            is_assigned,
        ))
    };
    host.set("unknownColumn", Function::new(ctx.clone(), no_column)?)?;
    let no_parameter = move |name: String| {
        message_and_help(Diagnostic::unknown(
            "parameter",
            &name,
            params.iter().map(String::as_str),
        ))
    };
    host.set(
        "unknownParameter",
        Function::new(ctx.clone(), no_parameter)?,
    )?;
    for source in [
        include_str!("javascript/decimals.js"),
        include_str!("javascript/fractions.js"),
        include_str!("javascript/arithmetic.js"),
        include_str!("javascript/dates.js"),
        include_str!("javascript/values.js"),
        include_str!("javascript/rows.js"),
        include_str!("javascript/globals.js"),
    ] {
        evaluate::<Function<'js>>(ctx, "built-in", source, true)?.call::<_, ()>((host.clone(),))?;
    }
    Ok(host)
}

fn message_and_help(error: Diagnostic) -> Vec<String> {
    [error.message].into_iter().chain(error.help).collect()
}
