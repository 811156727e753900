//! The verbs. To add one, write a file with its [`Verb`], and list it in [`built_in`]. Its options,
//! their errors and the JSON Schema follow from its type. Most verbs only combine the operators
//! that there are.

#![expect(
    missing_docs,
    reason = "only this workspace uses the crate, which is documented where it needs to be"
)]

pub mod aggregate;
mod check;
mod derive;
mod derive_each;
mod diff;
mod distinct;
mod explode;
mod export;
mod files;
mod filter;
mod flatten;
mod gather;
mod generate;
mod join;
mod join_order;
mod limit;
mod log;
mod lookup;
mod partition;
mod pivot;
mod randomize;
pub mod read;
mod reduce;
mod route;
mod rows;
mod runs;
mod select;
mod sort;
pub mod sql;
pub mod tabular;
#[cfg(test)]
mod tests;
mod union;
mod unpivot;
mod window;
mod write;

use anabranch_commit::{APPEND_PUBLISHER, publish_appended};
use anabranch_engine::plan::Registry;
use anabranch_formats::append::TextAppender;

/// A registry of the verbs that need no connector.
pub fn built_in() -> Registry {
    Registry::default()
        .verb::<read::Read>(None)
        .verb::<rows::Rows>(None)
        .verb::<generate::Generate>(None)
        .verb::<files::Files>(None)
        .verb::<filter::Filter>(None)
        .verb::<derive::Derive>(None)
        .verb::<derive_each::DeriveEach>(None)
        .verb::<select::Select>(None)
        .verb::<select::Drop>(None)
        .verb::<select::Rename>(None)
        .verb::<explode::Explode>(None)
        .verb::<flatten::Flatten>(None)
        .verb::<pivot::Pivot>(None)
        .verb::<unpivot::Unpivot>(None)
        .verb::<runs::Runs>(None)
        .verb::<aggregate::Aggregate>(None)
        .verb::<join::Join>(None)
        .verb::<lookup::Lookup>(None)
        .verb::<diff::Diff>(None)
        .verb::<union::Union>(None)
        .verb::<distinct::Distinct>(None)
        .verb::<sort::Sort>(None)
        .verb::<limit::Limit>(None)
        .verb::<route::Route>(None)
        .verb::<check::Check>(None)
        .verb::<sql::Query>(None)
        .verb::<log::Log>(None)
        .verb::<export::Export>(None)
        .verb::<partition::Partition>(None)
        .verb::<gather::Gather>(None)
        .verb::<randomize::Randomize>(None)
        .verb::<write::Write>(None)
        .publisher(APPEND_PUBLISHER, publish_appended::<TextAppender>)
}
