//! CombinationLookup: a dimension that has a numbered row for each combination of some fields.

use itertools::Itertools;

use super::technical_key::Dimension;
use crate::step::Step;
use crate::steps::statement::{Binder, insert_if, same};
use crate::steps::targets::assignment;
use crate::value::Kind;

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("crcfield");
    step.begin();
    let connection = step.connection();
    let dimension = Dimension::of(step, &connection);
    let tags = xml.all("fields/key");
    let keys = tags
        .iter()
        .map(|it| assignment(step, it.get("lookup"), it.get("name"), &connection));
    let keys = keys
        .map(|(column, value)| (connection.quoted(&column), value))
        .collect_vec();
    if keys.is_empty() {
        return step.refuse(xml.get("fields"), "has no key", "");
    }

    step.branch(|step| {
        let mut binder = Binder::new(&connection);
        let pairs = keys
            .iter()
            .map(|(column, value)| (column.clone(), binder.bind(step, value)))
            .collect_vec();
        let bound = pairs
            .iter()
            .map(|(_, mark)| mark.trim_start_matches('$').to_owned());
        step.keep_firsts(&bound.unique().collect_vec());
        let matches = pairs
            .iter()
            .map(|(column, mark)| same(column, mark))
            .join(" and ");
        let is_new = format!(
            "not exists (select 1 from {} where {matches})",
            dimension.table
        );
        let updated = xml
            .text("last_update_field")
            .or(xml.text("fields/return/last_update_field"));
        let updated =
            updated.map(|column| (connection.quoted(column), "current_timestamp".to_owned()));
        let row = dimension
            .numbering()
            .into_iter()
            .chain(pairs)
            .chain(updated)
            .collect_vec();
        let statement = insert_if(&dimension.table, &row, connection.no_table(), &is_new);
        binder.write(step, None, &[statement], "");
    });
    let replaces = xml.is("replace");
    if !step.has_targets() || dimension.key.is_empty() {
        return;
    }
    step.sink = None;
    let condition = keys
        .iter()
        .map(|(column, _)| same(column, "?"))
        .join(" and ");
    let arguments = keys
        .iter()
        .flat_map(|(_, value)| [value.clone(), value.clone()])
        .collect();
    let found = dimension.look_up(step, connection, &[], (condition, arguments));
    if replaces {
        let sources = tags
            .iter()
            .map(|it| step.field(it.get("name")).0)
            .unique()
            .collect_vec();
        step.remove(&sources);
    }
    let name = step.field_name(xml.get("fields/return/name"));
    step.add(&name, found[0].to(Kind::Integer));
}
