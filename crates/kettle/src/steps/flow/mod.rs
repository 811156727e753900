//! The steps that steer rows.

mod block;
mod branching;
mod cloning;
mod mapping;
mod merging;
mod metrics;
mod position;
mod results;
mod validator;

use crate::step::translation::Translation;

pub(super) const STEPS: &[Translation] = &[
    Translation::new("Dummy", "filter union", |step| step.begin()),
    Translation::new("FilterRows", "filter route", branching::filter),
    Translation::new("SwitchCase", "route", branching::switch),
    Translation::new("Validator", "check route", validator::translate).with_error_hop(),
    Translation::new("Abort", "check", branching::abort),
    Translation::new("Append", "union", merging::append),
    Translation::new(
        "BlockingStep BlockingTransform",
        "filter",
        merging::blocking,
    ),
    Translation::new(
        "BlockUntilStepsFinish BlockUntilTransformsFinish",
        "run",
        merging::until_finished,
    ),
    Translation::source(
        "StepsMetrics TransformsMetrics",
        "aggregate join",
        metrics::translate,
    ),
    Translation::new("Delay", "union", merging::delay),
    Translation::new(
        "DetectEmptyStream",
        "aggregate filter",
        position::detect_empty,
    ),
    Translation::new("DetectLastRow", "derive", position::detect_last),
    Translation::new("SampleRows", "filter", position::sample),
    Translation::new("RepeatFields", "derive", position::repeat),
    Translation::new("SetVariable", "export", results::set_variables),
    Translation::new("RowsToResult", "export", results::to_result),
    Translation::source("RowsFromResult", "rows", results::from_result),
    Translation::new(
        "TransExecutor PipelineExecutor JobExecutor WorkflowExecutor",
        "export run",
        results::execute,
    ),
    Translation::new(
        "ProcessFiles",
        "export copy move delete",
        results::process_files,
    ),
    Translation::new("CloneRow", "explode", cloning::translate),
    Translation::new(
        "StreamSchema StreamSchemaStep",
        "union",
        merging::stream_schema,
    ),
    Translation::with_optional_input("Mapping SimpleMapping", "use", mapping::call),
    Translation::with_optional_input("MappingInput", "select", mapping::input),
    Translation::new("MappingOutput", "union", mapping::output),
];
