//! TableInput: the rows of a query.

use serde_json::json;

use crate::step::{Field, Step};
use crate::steps::query;
use crate::steps::row_query::{Mode, RowQuery};
use crate::stream::Stream;
use crate::value::Value;

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("row-meta|cached_row_meta_active|execute_each_row");
    let sql = xml.text("sql").unwrap_or_default();
    if !xml.is("specify_fields") {
        xml.skip("fields|validate_specified_fields");
    }
    // With this option, `{name}` in the query stands for a field of the input.
    if !step.has_input() || !sql.replace("${", "").contains('{') {
        xml.skip("use_named_parameters");
    }
    let mut inputs = step.take_all();
    let sender = xml.text("lookup");
    let marks = query::count_marks(sql);
    // Only the step in `lookup` gives values, or any step if none is named and the query has a `?`.
    // Other hops just make the query wait.
    inputs.retain(|(name, _)| sender.map_or(marks > 0, |it| it.eq_ignore_ascii_case(name)));
    if marks == 0 && !xml.is("execute_each_row") {
        inputs.clear();
    }
    // Kettle reads all of those rows before it runs the query.
    step.waits_for_ends();
    let inputs: Vec<Stream> = inputs.into_iter().map(|(_, rows)| rows).collect();
    match known_arguments(&inputs) {
        Some(arguments) => read(step, arguments),
        None => query_by_rows(step, inputs, marks),
    }
}

/// What stands for each `?`, if that is known before any row flows.
fn known_arguments(inputs: &[Stream]) -> Option<Vec<String>> {
    match inputs {
        [] => Some(Vec::new()),
        [rows] if rows.is_one_row && !rows.is_open => {
            let values = rows.fields.values();
            values.map(|value| value.in_query.clone()).collect()
        }
        _ => None,
    }
}

fn read(step: &mut Step<'_>, arguments: Vec<String>) {
    let xml = step.xml;
    let connection = step.connection();
    let sql = query::template(step, "variables_active");
    let query = query::bound(step, &sql, arguments, connection.product, xml.get("sql"));
    let columns = query::columns(&query, connection.product);
    step.reads_tables(&query);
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

fn query_by_rows(step: &mut Step<'_>, inputs: Vec<Stream>, marks: usize) {
    let xml = step.xml;
    step.begin_with(inputs);
    // Kettle would fail with no row, and with several it would have more values than `?`.
    if !xml.is("execute_each_row") && !step.rows.is_one_row {
        let totals = json!({"one_row_for_the_query": "count(*) = 1"});
        step.emit("check", json!({"totals": totals}));
    }
    let arguments = match marks {
        0 => Vec::new(),
        _ if step.rows.is_open && !step.rows.lists_its_fields => first_fields(step, marks),
        _ => step.all_fields(),
    };
    RowQuery {
        connection: step.connection(),
        sql: query::template(step, "variables_active"),
        arguments: arguments.into_iter().map(|(_, value)| value).collect(),
        limit: step.limit(xml.get("limit")),
        mode: Mode::Results,
    }
    .run(step);
}

/// The first `count` fields of rows whose fields are not known by name.
fn first_fields(step: &mut Step<'_>, count: usize) -> Vec<Field> {
    let names: Vec<_> = (1..=count)
        .map(|place| step.temporary_name(&format!("field {place}")))
        .collect();
    let renames = names
        .iter()
        .zip(1..)
        .map(|(name, place)| (format!("#{place}"), name.clone()));
    step.emit("rename", renames.collect());
    names
        .iter()
        .filter_map(|name| step.rows.field(name))
        .collect()
}
