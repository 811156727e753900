//! ConcatFields: fields as one text.

use itertools::Itertools;

use crate::sql;
use crate::step::Step;
use crate::steps::printing::{Enclosure, joined};
use crate::value::{Kind, Value};

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    let own = step.xml.get("ConcatFields");
    step.begin();
    let mut enclosure = Enclosure::of(step);
    // Hop encloses nothing unless it is told to.
    enclosure.is_where_needed &= !step.file.is_hop();
    let cells = step.cells();
    // It has the options of TextFileOutput, and writes no file.
    xml.skip("file|format|compression|encoding|fileNameInField|fileNameField");
    own.skip("targetFieldLength");
    let texts = cells
        .iter()
        .map(|(_, cell)| enclosure.around(&cell.sql, cell.kind))
        .collect_vec();
    let text = match xml.is("skip_value_empty") {
        true => format!(
            "concat_ws({}, {})",
            sql::text(&enclosure.separator),
            texts.join(", ")
        ),
        false => joined(texts, &enclosure.separator),
    };
    let name = step.field_name(own.get("targetFieldName"));
    let removed = cells
        .iter()
        .map(|(name, _)| name)
        .filter(|_| own.is("removeSelectedFields"))
        .collect_vec();
    let is_replaced = |removed: &String| removed.eq_ignore_ascii_case(&name);
    let value = Value {
        length: own.number("targetFieldLength").filter(|length| *length > 0),
        ..Value::new(text, Kind::Text)
    };
    match removed.iter().any(|removed| is_replaced(removed)) {
        true => step.set(&name, value.perhaps_empty()),
        false => step.add(&name, value.perhaps_empty()),
    };
    removed
        .into_iter()
        .filter(|removed| !is_replaced(removed))
        .for_each(|removed| step.discard(removed));
}
