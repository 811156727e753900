//! How one kind of step is carried over.

use crate::step::Step;

pub(crate) struct Translation {
    /// The step's types in both products, with a space between them.
    pub types: &'static str,
    /// For the manual: the verbs that it mostly becomes.
    pub verbs: &'static str,
    pub needs_rows: bool,
    /// Whether it gives only rows that it gets, if a hop leads to it.
    pub extends_rows: bool,
    /// Whether it can send the rows that fail over an error hop.
    pub takes_error_hop: bool,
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
            extends_rows: true,
            takes_error_hop: false,
            translate,
        }
    }

    /// One that has rows of its own, even if the hops to it bring none.
    pub const fn source(
        types: &'static str,
        verbs: &'static str,
        translate: fn(&mut Step<'_>),
    ) -> Self {
        Self {
            extends_rows: false,
            ..Self::with_optional_input(types, verbs, translate)
        }
    }

    /// One that works on its input, or starts a stream if no hop leads to it.
    pub const fn with_optional_input(
        types: &'static str,
        verbs: &'static str,
        translate: fn(&mut Step<'_>),
    ) -> Self {
        Self {
            needs_rows: false,
            ..Self::new(types, verbs, translate)
        }
    }

    pub const fn with_error_hop(self) -> Self {
        Self {
            takes_error_hop: true,
            ..self
        }
    }
}
