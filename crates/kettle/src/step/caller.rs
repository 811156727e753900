//! What a transformation's steps are given by the step that calls it, and what they give back.

use crate::draft::{Draft, Output};
use crate::stream::Stream;
use crate::transformation::Transformation;
use crate::variables::Scope;
use crate::xml::Tag;

/// What a sub-transformation is given.
pub(crate) struct Caller {
    /// How many Mapping steps lead here.
    pub depth: usize,
    /// What the names of its steps start with.
    pub prefix: String,
    /// The rows for its MappingInput steps, each with that step's name unless there is only one.
    pub inputs: Vec<(Option<String>, Stream)>,
    /// Translates a transformation that one of its steps calls in turn.
    pub translate: fn(&Transformation, &Scope<'_>, &mut Draft, Self) -> Outcome,
}

#[derive(Default)]
pub(crate) struct Outcome {
    /// The rows to show for each step.
    pub shown: Vec<(String, Output)>,
    /// The rows that reach its MappingOutput steps.
    pub outputs: Vec<(String, Stream)>,
}

/// The enabled hops that leave a step.
pub(crate) struct Exits<'a> {
    pub targets: Vec<&'a str>,
    /// The step's error handling, and the step that this sends rows to.
    pub errors: Option<(Tag<'a>, &'a str)>,
}
