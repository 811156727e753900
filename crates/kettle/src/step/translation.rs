//! How one kind of step is carried over.

use crate::step::Step;

pub(crate) struct Translation {
    /// The step's types in both products, with a space between them.
    pub types: &'static str,
    /// For the manual: the verbs that it mostly becomes.
    pub verbs: &'static str,
    pub needs_rows: bool,
    pub translate: fn(&mut Step<'_>),
}

impl Translation {
    pub const fn new(
        types: &'static str,
        verbs: &'static str,
        translate: fn(&mut Step<'_>),
    ) -> Self {
        Self {
            types,
            verbs,
            needs_rows: true,
            translate,
        }
    }

    /// One that can run with no hop leading to it.
    pub const fn source(
        types: &'static str,
        verbs: &'static str,
        translate: fn(&mut Step<'_>),
    ) -> Self {
        Self {
            needs_rows: false,
            ..Self::new(types, verbs, translate)
        }
    }
}
