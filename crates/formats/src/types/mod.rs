//! The one way from a file's types into the engine's, and out again.
//!
//! A reader brings a file's columns in with [`admit`], and a writer takes them out with `export`.
//! Both either keep each value exactly, or name the rows in which they cannot.

mod exact;
pub(crate) mod from_json;
mod label;
mod stored;

use anabranch_core::types::{canonical, parts, with_parts};
use arrow::datatypes::{DataType, Field};

pub(crate) use exact::convert;
pub use exact::{Misfit, admit, exactly, fit};
pub(crate) use label::Label;
pub(crate) use stored::{Layout, export, stored_field};

/// The engine's type for a file's column.
pub fn of_stored(column: &Field) -> DataType {
    match (Label::of(column), column.data_type()) {
        (Some(label), _) => label.data_type(),
        (None, nested) if !parts(nested).is_empty() => {
            let admitted = parts(nested)
                .into_iter()
                .map(|part| Field::new(part.name(), of_stored(part), true));
            canonical(&with_parts(nested, admitted.collect()))
        }
        (None, other) => canonical(other),
    }
}
