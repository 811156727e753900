//! The steps that bring the fields of several streams together.

mod database;
mod diff;
mod fuzzy;
mod http;
mod join;
mod lookup;

use crate::step::translation::Translation;

pub(super) use join::join;

pub(super) const STEPS: &[Translation] = &[
    Translation::new("MergeJoin", "join", join::merge),
    Translation::new("MultiwayMergeJoin", "join", join::multiway),
    Translation::new("JoinRows", "join", join::cross),
    Translation::new("MergeRows", "diff", diff::translate),
    Translation::new("StreamLookup", "lookup", lookup::in_stream),
    Translation::new("FuzzyMatch", "join filter lookup", fuzzy::translate),
    Translation::new("DBLookup", "read lookup", lookup::in_table).with_error_hop(),
    Translation::new("DBJoin", "query", database::translate).with_error_hop(),
    Translation::new("HTTP", "request", http::get),
    Translation::new("Rest", "request", http::rest),
];
