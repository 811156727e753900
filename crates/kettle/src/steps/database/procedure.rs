//! DBProc, and TableExists.

use itertools::Itertools;
use serde_json::json;

use super::sql_task;
use crate::step::{Connection, Product, Step};
use crate::steps::row_query::{Mode, RowQuery};
use crate::steps::statement::Binder;
use crate::value::{Kind, Value};
use crate::variables::Template;

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("auto_commit");
    step.begin_or_generate();
    let connection = step.connection();
    let name = step.template(xml.get("procedure")).in_statement(step.draft);
    let name = name.trim().trim_end_matches("()");
    let mut inputs = Vec::new();
    // Each field that the call gives, its type, and whether it replaces one.
    let mut outputs = Vec::new();
    let result_kind = Kind::named(xml.text("result/type").unwrap_or_default());
    outputs.extend(
        xml.text("result/name")
            .map(|name| (name.to_owned(), result_kind, false)),
    );
    let has_result = !outputs.is_empty();
    for tag in xml.all("lookup/arg") {
        let kind = Kind::named(tag.text("type").unwrap_or_default());
        let direction = tag.code("direction");
        if direction != "out" {
            inputs.push(step.field(tag.get("name")).1);
        }
        if direction.ends_with("out") {
            outputs.push((step.field_name(tag.get("name")), kind, direction == "inout"));
        }
    }
    if outputs.is_empty() {
        return call(step, &connection, name, &inputs);
    }
    if outputs.len() > usize::from(has_result) && connection.product != Product::Postgres {
        let help = "make it a function that returns the value";
        return step.refuse(
            xml.get("lookup"),
            "has an OUT argument, which only PostgreSQL can give here",
            help,
        );
    }
    if step.has_error_hop() {
        step.refuse(xml.get("result"), "has both a result and an error hop", "");
    }
    let columns = outputs
        .iter()
        .map(|_| step.temporary_name("result"))
        .collect_vec();
    let marks = inputs.iter().map(|_| "?").join(", ");
    let list = columns.iter().map(|it| connection.quoted(it)).join(", ");
    let sql = match connection.product {
        Product::Postgres => format!("select {list} from {name}({marks}) as called({list})"),
        Product::Oracle => format!("select {name}({marks}) as \"{list}\" from dual"),
        _ => format!("select {name}({marks}) as {list}"),
    };
    let query = RowQuery {
        connection,
        sql: Template::of_text(sql),
        arguments: inputs,
        limit: None,
        mode: Mode::Call,
    };
    query.run(step);
    for ((name, kind, replaces), column) in outputs.into_iter().zip(columns) {
        let value = Value::new(column, Kind::Unknown).to(kind.unwrap_or_default());
        match replaces {
            true => step.set(&name, value),
            false => step.add(&name, value),
        };
    }
}

/// Calls a procedure that gives nothing back. One of MySQL's or Oracle's may commit, so it runs in a task.
fn call(step: &mut Step<'_>, connection: &Connection, name: &str, inputs: &[Value]) {
    let statement = |marks: Vec<String>| match connection.product {
        Product::Postgres | Product::Sqlite => format!("select {name}({})", marks.join(", ")),
        Product::SqlServer => format!("exec {name} {}", marks.join(", ")),
        _ => format!("call {name}({})", marks.join(", ")),
    };
    if step.has_error_hop() || !matches!(connection.product, Product::MySql | Product::Oracle) {
        let mut binder = Binder::new(connection);
        let marks = inputs
            .iter()
            .map(|value| binder.bind(step, value))
            .collect();
        return binder.write(step, None, &[statement(marks)], "DBP001");
    }
    let columns = inputs
        .iter()
        .map(|value| (step.temporary_name("argument"), connection.stored(value)))
        .collect_vec();
    let marks = columns
        .iter()
        .map(|(column, _)| format!("${column}"))
        .collect();
    let task = sql_task(connection, &statement(marks), false);
    let rows = format!("rows of {}", step.name);
    step.run_for_each_row(&rows, columns, json!({"sql": task}));
}

pub(super) fn table_exists(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    let connection = step.connection();
    let (_, table) = step.field(xml.get("tablenamefield"));
    let mut arguments = vec![table.to(Kind::Text)];
    let schema = xml.text("schemaname").map(|_| {
        arguments.push(Value::new(step.in_sql(xml.get("schemaname")), Kind::Text));
        "?"
    });
    let count = step.temporary_name("tables");
    let Some(catalog) = connection.catalog_of_tables("?", schema) else {
        return step.refuse(
            xml.get("connection"),
            "asks a database whose list of tables is not known",
            "",
        );
    };
    step.reads_any_table();
    let sql = format!("select count(*) as \"{count}\" from {catalog}");
    let query = RowQuery {
        connection,
        sql: Template::of_text(sql),
        arguments,
        limit: None,
        mode: Mode::OuterJoin,
    };
    query.run(step);
    let name = step.field_name(xml.get("resultfieldname"));
    step.add(
        &name,
        Value::new(format!("as_bigint({count}) > 0"), Kind::Boolean),
    );
}
