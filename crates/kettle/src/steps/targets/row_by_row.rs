//! The changes to a table that are no write by key, as statements for each row.

use serde_json::json;

use super::table::values;
use crate::sql;
use crate::step::{Connection, Fault, Field, Step};
use crate::steps::statement::{Binder, insert_if, update_where};
use crate::value::{Kind, Value};

/// A column, its value, and whether an update sets it.
type Assignment = (Field, bool);

/// The columns with their bound values: all of them, and those that an update sets.
fn bind_all(
    step: &mut Step<'_>,
    binder: &mut Binder<'_>,
    values: &[Assignment],
) -> [Vec<(String, String)>; 2] {
    let mut all = Vec::new();
    let mut updated = Vec::new();
    for ((column, value), is_updated) in values {
        let pair = (binder.connection.quoted(column), binder.bind(step, value));
        updated.extend(is_updated.then(|| pair.clone()));
        all.push(pair);
    }
    [all, updated]
}

pub(super) fn insert_update(step: &mut Step<'_>, connection: &Connection, values: &[Assignment]) {
    let mut binder = Binder::new(connection);
    let table = step.table_in_query(step.xml.get("lookup"), connection);
    let condition = binder.condition(step);
    let [all, updated] = bind_all(step, &mut binder, values);
    let is_new = format!("not exists (select 1 from {table} where {condition})");
    // An update that came first could change the row so that it no longer matches.
    let mut statements = vec![insert_if(&table, &all, connection.no_table(), &is_new)];
    statements.extend((!updated.is_empty()).then(|| update_where(&table, &updated, &condition)));
    binder.write(step, None, &statements, "ISU001");
}

pub(super) fn update(
    step: &mut Step<'_>,
    connection: &Connection,
    values: &[Assignment],
    ignores_missing: bool,
) {
    let mut binder = Binder::new(connection);
    let table = step.table_in_query(step.xml.get("lookup"), connection);
    let condition = binder.condition(step);
    if !ignores_missing {
        let count = step.temporary_name("matches");
        let query = format!("select count(*) as {count} from {table} where {condition}");
        step.reads_tables(&query);
        step.emit(
            "query",
            json!({"database": connection.url, "sql": query, "columns": {&count: "bigint"}}),
        );
        step.rows.put(&count, Value::new("", Kind::Integer));
        let rule = "the table has a row to update";
        match step.has_error_hop() {
            true => step.reject(
                format!("{count} = 0"),
                Fault::new("no row matches", Value::null(Kind::Text).sql, "UPD001"),
            ),
            false => step.emit("check", json!({"rules": {rule: format!("{count} > 0")}})),
        }
    }
    let [all, _] = bind_all(step, &mut binder, values);
    binder.write(
        step,
        None,
        &[update_where(&table, &all, &condition)],
        "UPD001",
    );
}

pub(super) fn delete(step: &mut Step<'_>, connection: &Connection) {
    let mut binder = Binder::new(connection);
    let table = step.table_in_query(step.xml.get("lookup"), connection);
    let statement = format!("delete from {table} where {}", binder.condition(step));
    binder.write(step, None, &[statement], "DEL001");
}

/// SynchronizeAfterMerge inserts, updates or deletes, as a field of each row says.
pub(super) fn synchronize(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("commit|tablename_field");
    step.begin();
    let connection = step.connection();
    let mut binder = Binder::new(&connection);
    let table = step.table_in_query(xml.get("lookup"), &connection);
    let condition = binder.condition(step);
    let values = values(step, &connection, true);
    let [all, updated] = bind_all(step, &mut binder, &values);
    let (_, flag) = step.field(xml.get("operation_order_field"));
    let [inserts, updates, deletes] =
        ["order_insert", "order_update", "order_delete"].map(|option| {
            let order = step.in_sql(xml.get(option));
            let is_ordered = sql::case(
                [(format!("{} = {order}", flag.text()), "1".to_owned())],
                Some("0"),
            );
            format!(
                "{} = 1",
                binder.bind(step, &Value::new(is_ordered, Kind::Integer))
            )
        });
    let mut statements = vec![insert_if(&table, &all, connection.no_table(), &inserts)];
    statements.extend(
        (!updated.is_empty())
            .then(|| update_where(&table, &updated, &format!("{updates} and {condition}"))),
    );
    statements.push(format!(
        "delete from {table} where {deletes} and {condition}"
    ));
    binder.write(step, None, &statements, "SYNC001");
}
