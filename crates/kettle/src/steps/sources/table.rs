//! TableInput: the rows of a query.

use serde_json::json;

use super::query;
use crate::step::Step;
use crate::value::Value;
use crate::variables::{Part, Template};

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    let connection = step.connection();
    xml.skip("row-meta|cached_row_meta_active|execute_each_row");
    let written = xml.get("sql");
    if !xml.is("specify_fields") {
        xml.skip("fields|validate_specified_fields");
    }
    // Its names in braces stand for the fields of an input.
    if !step.has_input()
        || written
            .value()
            .is_some_and(|sql| !sql.replace("${", "").contains('{'))
    {
        xml.skip("use_named_parameters");
    }
    let template = match xml.is("variables_active") {
        true => step.template(written),
        false => Template(vec![Part::Text(
            written.value().unwrap_or_default().to_owned(),
        )]),
    };
    let arguments = arguments(step);
    let query = query::bound(step, &template, arguments, connection.product, written);
    let columns = query::columns(&query, connection.product);
    step.source("read", json!({"database": connection.url, "query": query}));
    step.rows.is_open = columns.is_none();
    columns
        .iter()
        .flatten()
        .for_each(|name| step.rows.put(name, Value::default()));
    step.apply_limit(xml.get("limit"));
    step.empty_is_null();
    step.place_source();
}

/// What stands for each `?`. A query is planned before any row flows, so only constants and
/// parameters can.
fn arguments(step: &mut Step<'_>) -> Vec<String> {
    let sender = step.xml.get("lookup");
    // Any other hop only holds the query back.
    let is_used =
        sender.value().is_some() || step.xml.text("sql").is_some_and(|sql| sql.contains('?'));
    let mut inputs = Some(step.take_all())
        .filter(|_| is_used)
        .unwrap_or_default();
    let Some((_, rows)) = inputs.pop() else {
        return Vec::new();
    };
    let values: Option<Vec<_>> = rows
        .fields
        .values()
        .map(|value| value.in_query.clone())
        .collect();
    values
        .filter(|_| inputs.is_empty() && rows.is_one_row && !rows.is_open)
        .unwrap_or_else(|| {
            let help = "use parameters, an incremental read, or a `join` with the whole table";
            step.refuse(
            sender,
            "fills the `?` of its query from rows that are not one row of constants and variables",
            help,
        );
            Vec::new()
        })
}
