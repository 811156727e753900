//! The separator and the enclosure of a text file.

use serde_json::Value as Json;

use crate::step::Step;

/// Whether `read` can split a line at `separator`, minding `enclosure`.
pub(super) fn is_plain_dialect(separator: &str, enclosure: &str) -> bool {
    let is_mark = |text: &str| text.len() == 1 && !text.contains(['\n', '\r', '\0']);
    is_mark(separator) && (enclosure.is_empty() || is_mark(enclosure)) && separator != enclosure
}

/// Sets the options for such a dialect, or for whole lines.
pub(super) fn set_dialect(step: &mut Step<'_>, options: &mut Json, dialect: Option<(&str, &str)>) {
    let (separator, enclosure) = dialect.unwrap_or(("none", ""));
    options["format"] = "csv".into();
    options["delimiter"] = if separator == "\t" { "tab" } else { separator }.into();
    if enclosure != "\"" {
        options["quote"] = if enclosure.is_empty() {
            "none"
        } else {
            enclosure
        }
        .into();
    }
    step.set_encoding(options);
}
