use serde_json::json;

use super::file_list::apply_limit;
use super::query;
use crate::step::Step;
use crate::value::Value;
use crate::variables::{Part, Template};

pub(super) fn translate(step: &mut Step<'_>) {
    let (xml, connection) = (step.xml, step.connection());
    xml.skip("row-meta|cached_row_meta_active|execute_each_row");
    let written = xml.get("sql");
    let template = match xml.is("variables_active") {
        true => step.template(written),
        false => Template(vec![Part::Text(written.value().unwrap_or_default().to_owned())]),
    };
    let arguments = arguments(step);
    let query = query::bound(step, &template, arguments, connection.product, written);
    let columns = query::columns(&query, connection.product);
    step.source("read", json!({"database": connection.url, "query": query}));
    step.rows.is_open = columns.is_none();
    columns.iter().flatten().for_each(|name| step.rows.put(name, Value::default()));
    apply_limit(step, xml.get("limit"));
    step.empty_is_null();
    step.place_source();
}

/// What stands for each `?`. A query is planned before any row flows, so only constants and parameters can.
fn arguments(step: &mut Step<'_>) -> Vec<String> {
    let sender = step.xml.get("lookup");
    if sender.value().is_none() || !step.has_input() {
        return Vec::new();
    }
    let rows = step.take(sender);
    let values: Option<Vec<_>> = rows.fields.values().map(|value| value.in_query.clone()).collect();
    values.filter(|_| rows.is_one_row && !rows.is_open).unwrap_or_else(|| {
        let help = "use parameters, an incremental read, or a `join` with the whole table";
        step.refuse(
            sender,
            "fills the `?` of its query from rows that are not one row of constants and variables",
            help,
        );
        Vec::new()
    })
}
