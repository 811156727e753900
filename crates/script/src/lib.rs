//! JavaScript for each row of an Anabranch pipeline.
//!
//! While the step is planned (`verb`), QuickJS compiles the `code`, and tells which outside `names`
//! it uses, and so whether it keeps state. Its text tells which columns it needs (`usage`). Its
//! `syntax` tree is used to check its `arithmetic`, or to run a script that was written for `kettle`. The
//! result is a `program`.
//!
//! At run time each copy of the `operator` has a thread of its own (`worker`), on which an
//! `interpreter` calls the script for each row, inside a `sandbox`. The `values` of a row become
//! JavaScript's, and those that the script changes come back exactly or are a `failure`. Every other
//! value is taken from the input.

mod arithmetic;
mod code;
mod failure;
mod idle;
mod interpreter;
mod kettle;
mod names;
mod operator;
mod program;
mod sandbox;
mod sources;
mod syntax;
mod usage;
mod values;
mod verb;
mod worker;

use anabranch_engine::plan::Registry;

/// Adds this crate's verbs.
pub fn register(registry: Registry) -> Registry {
    registry.verb::<verb::Script>(None)
}
