//! `request`: an HTTP call for each row.
//!
//! All calls are made by one copy, which is how the `rate` and the order of the rows hold. That copy
//! has several calls under way at once.

mod journal;
mod old_rows;
mod operator;
mod rows;
mod sending;

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use anabranch_core::names::resolve;
use anabranch_core::types::TEXT;
use anabranch_engine::operators::observe::Drain;
use anabranch_engine::plan::{Edge, Planned, Purpose, StepPlanner, Terminal, Verb};
use anabranch_pipeline::{Diagnostic, Node, Spanned, Step};
use arrow::datatypes::DataType;
use itertools::Itertools;
use reqwest::Method;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer};
use twox_hash::XxHash3_128;

use self::operator::{Calls, Mode, RESPONSE, STATUS};
use self::sending::{OnNoAnswer, Policy};
use crate::call::label;
use crate::options::{
    self, LimitOptions, Properties, Undecoded, check_keys, decode_part, properties_of,
};
use crate::template::CallTemplate;

const DEFAULT_RETRIES: u32 = 3;
const MAX_ANSWER_BYTES: u64 = 16 << 20;
const DEFAULT_GETS_AT_ONCE: usize = 4;
const MAX_CONCURRENCY: usize = 256;

pub(crate) struct Request;

#[derive(Deserialize, JsonSchema)]
struct OwnOptions {
    /// How many calls are under way at once. Default: the step's `copies`, or else 4 for GET and 1
    /// for another method.
    concurrency: Option<Spanned<usize>>,
    /// Whether the server takes a repeated call for the same one, so that it is retried as a GET
    /// is. Default: false.
    idempotent: Option<Spanned<bool>>,
    #[serde(default)]
    on_no_answer: OnNoAnswer,
}

impl Verb for Request {
    const NAME: &str = "request";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        let value = &step.step.value;
        let node = &if value.text().is_some() {
            value.under("url")
        } else {
            value.clone()
        };
        check_keys(step, node, &properties(&mut SchemaGenerator::default()))?;
        let limits: Result<LimitOptions, _> = decode_part(step, node);
        let own: OwnOptions = decode_part(step, node)?;
        let columns = inputs[0].visible_names().map(str::to_owned).collect_vec();
        let template = CallTemplate::new(node, &step.names().params, Some(&columns))?;
        refuse_taken_names(&inputs[0])?;

        let is_get = template.method == Method::GET;
        let idempotent = own.idempotent.map(|given| given.span);
        step.refuse_options("GET", &[("idempotent", idempotent, !is_get)]);
        let policy = Policy {
            limits: limits?.or(DEFAULT_RETRIES, MAX_ANSWER_BYTES)?,
            concurrency: concurrency(step, own.concurrency, is_get)?,
            is_repeatable: is_get || own.idempotent.is_some_and(|given| given.value),
            on_no_answer: own.on_no_answer,
        };
        let url = node.get("url").and_then(Node::text).unwrap_or_default();
        let calls = Calls {
            title: format!(
                "{} {}",
                template.method,
                label(url, &step.document.secrets())
            ),
            mode: if is_get {
                Mode::Get
            } else {
                mode_of_changes(step, &template.method)?
            },
            template,
            policy,
        };

        let input = step.single(&inputs[0], "one copy makes all calls");
        let output = input
            .with_column(STATUS, &DataType::Int32)
            .with_column(RESPONSE, &TEXT);
        let waits = matches!(calls.mode, Mode::Send(..));
        let ends = if waits {
            step.ends_of_observers()
        } else {
            Vec::new()
        };
        let inputs = std::iter::once(&input).chain(&ends).collect_vec();
        let output = step.stream(calls, &inputs, output);
        step.share(&output);
        step.count_input_at(&output);
        if !is_get && !step.is_preview {
            step.terminal(Arc::new(Drain), &output, Terminal::Observer);
        }
        Ok(step.in_copies(&output).into())
    }
}

fn refuse_taken_names(input: &Edge) -> Result<(), Diagnostic> {
    let mut taken = [STATUS, RESPONSE]
        .into_iter()
        .filter_map(|name| resolve(name, input.visible_names()).ok());
    taken.next().map_or(Ok(()), |name| {
        let clash = Diagnostic::new(format!("there is already a column `{name}`"));
        Err(clash
            .help("`request` adds `status` and `response`; `rename` or `drop` the column first"))
    })
}

fn concurrency(
    step: &StepPlanner<'_, '_>,
    given: Option<Spanned<usize>>,
    is_get: bool,
) -> Result<usize, Diagnostic> {
    match given {
        Some(given) if (1..=MAX_CONCURRENCY).contains(&given.value) => Ok(given.value),
        Some(given) => {
            Err(given.error(format!("`concurrency` must be from 1 to {MAX_CONCURRENCY}")))
        }
        None => {
            let default = if is_get { DEFAULT_GETS_AT_ONCE } else { 1 };
            Ok(step.copies().unwrap_or(default).min(MAX_CONCURRENCY))
        }
    }
}

/// What this plan does with calls of a `method` that may change something.
fn mode_of_changes(step: &mut StepPlanner<'_, '_>, method: &Method) -> Result<Mode, Diagnostic> {
    let blueprint = step.blueprint;
    old_rows::refuse(step, method)?;
    match blueprint.purpose {
        Purpose::Run if step.is_salvage() => Ok(Mode::Replay(journal_path(step, step.step)?)),
        Purpose::Run => {
            let steps = step.document.steps.iter();
            let requests = steps.filter(|it| it.verb.value == Request::NAME);
            let all = requests.map(|it| journal_path(step, it)).try_collect()?;
            Ok(Mode::Send(journal_path(step, step.step)?, all))
        }
        // A workflow would go on with the nulls as if they were the answers.
        Purpose::Preview if blueprint.includes.is_task => {
            let unsent =
                Diagnostic::new(format!("a {method} is sent only when its pipeline is run"));
            Err(unsent
                .help("`run` the pipeline in a task of its own, and read what it has written"))
        }
        Purpose::Preview | Purpose::Inspect => Ok(Mode::Skip),
    }
}

/// The stem stands for the run's id, which differs between the parts of a run, and the extension for
/// the `owner`.
fn journal_path(step: &StepPlanner<'_, '_>, owner: &Step) -> Result<PathBuf, Diagnostic> {
    let folder = step.blueprint.sent_requests.as_ref().ok_or_else(|| {
        Diagnostic::new("there is no folder in which to note the requests that are sent")
            .help("set XDG_STATE_HOME to a folder that you may write to")
    })?;
    let run = XxHash3_128::oneshot(step.blueprint.run.id.as_bytes());
    let owner = XxHash3_128::oneshot(owner.name.as_bytes());
    Ok(folder.join(format!("{run:032x}.{owner:032x}")))
}

fn properties(generator: &mut SchemaGenerator) -> Properties {
    options::with_shared(properties_of::<OwnOptions>(generator), generator)
}

impl<'de> Deserialize<'de> for Request {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Undecoded::deserialize(from).map(|_| Self)
    }
}

impl JsonSchema for Request {
    fn schema_name() -> Cow<'static, str> {
        "Request".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let description = "Makes an HTTP call for each row, with ${column} filled in, and adds `status` and `response`.";
        let whole = options::schema(description, &properties(generator));
        schemars::json_schema!({"anyOf": [{"type": "string"}, whole]})
    }
}
