//! What a transformation's steps are given by the step that calls it, and what they give back.

use super::stages::Timing;
use crate::document::Document;
use crate::draft::{Draft, Output};
use crate::stream::Stream;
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
    /// That of the step that calls it.
    pub timing: Timing,
    /// Translates a transformation that one of its steps calls in turn.
    pub translate: fn(&Document, &Scope<'_>, &mut Draft, Self) -> Outcome,
}

impl Caller {
    /// What the file that the user has named is given.
    pub fn of_user(translate: fn(&Document, &Scope<'_>, &mut Draft, Self) -> Outcome) -> Self {
        Self {
            depth: 0,
            prefix: String::new(),
            inputs: Vec::new(),
            timing: Timing::default(),
            translate,
        }
    }
}

#[derive(Default)]
pub(crate) struct Outcome {
    /// The rows to show for each step.
    pub shown: Vec<(String, Output)>,
    /// The rows that reach its MappingOutput steps.
    pub outputs: Vec<(String, Stream)>,
    /// That of a step which comes after all of its steps.
    pub timing: Timing,
}

/// The enabled hops that leave a step.
#[derive(Default)]
pub(crate) struct Exits<'a> {
    pub targets: Vec<&'a str>,
    /// The step's error handling, and the step that this sends rows to.
    pub errors: Option<(Tag<'a>, &'a str)>,
}

/// The rows that a step of this `kind` has taken and given.
#[derive(Clone)]
pub(crate) struct Traffic {
    pub kind: String,
    pub read: Vec<Stream>,
    pub written: Vec<Stream>,
}
