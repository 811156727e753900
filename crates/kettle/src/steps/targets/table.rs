//! The steps that change a database's table. Kettle takes the rows one by one, so of several with
//! one key the last counts.

use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::row_by_row;
use crate::step::{Connection, Field, Product, Step};
use crate::value::Value;
use crate::xml::Tag;

/// The options of the programs that the bulk loaders start.
const LOADER_OPTIONS: &str = "PsqlPath|enclosure|delimiter|stop_on_error|bind_size|read_size|errors|load_method|sqlldr|\
    control_file|data_file|log_file|bad_file|discard_file|direct_path|erase_files|encoding|character_set|\
    fail_on_warning|fail_on_error|parallel|alt_rec_term|fifo_file_name|escape_char|local|bulk_size";

/// The column that `column` names, with the value of the field that `field` names.
pub(crate) fn assignment(
    step: &mut Step<'_>,
    column: Tag<'_>,
    field: Tag<'_>,
    connection: &Connection,
) -> Field {
    let (_, value) = step.field(if field.value().is_some() {
        field
    } else {
        column
    });
    (step.field_name(column), connection.stored(&value))
}

fn target(step: &mut Step<'_>, place: Tag<'_>) -> (Connection, Json) {
    step.xml.skip("commit");
    step.begin();
    let connection = step.connection();
    let options = json!({"database": connection.url, "table": step.table(place, &connection)});
    (connection, options)
}

pub(super) fn output(step: &mut Step<'_>) {
    let xml = step.xml;
    let (connection, mut options) = target(step, xml);
    for option in ["tablename_in_field", "partitioning_enabled"] {
        step.refuse_option(
            xml.get(option),
            "use a `partition` step, and `${partition}` in the table's name",
        );
    }
    step.refuse_option(
        xml.get("return_keys"),
        "number the rows in a `derive`, or read the table in a later pipeline",
    );
    xml.skip(
        "tablename_field|tablename_in_table|partitioning_field|partitioning_daily|partitioning_monthly|return_field|auto_update_table_structure",
    );
    if xml.is("truncate") {
        options["mode"] = "overwrite".into();
    } else {
        xml.skip("only_when_have_rows");
    }
    let columns = match xml.is("specify_fields") {
        true => xml.all("fields/field"),
        false => Vec::new(),
    };
    xml.skip("fields");
    let columns = columns.into_iter();
    let columns = columns.map(|it| {
        assignment(
            step,
            it.get("column_name"),
            it.get("stream_name"),
            &connection,
        )
    });
    let columns = columns.collect();
    let ignores_errors = xml.is("ignore_errors");
    insert(step, &connection, options, columns, ignores_errors);
}

/// PGBulkLoader, OraBulkLoader and MySQLBulkLoader. Every `write` loads in bulk.
pub(super) fn bulk_load(step: &mut Step<'_>) {
    let xml = step.xml;
    let (connection, mut options) = target(step, xml);
    xml.skip(LOADER_OPTIONS);
    match xml.code("load_action").as_str() {
        "truncate" | "replace" => options["mode"] = "overwrite".into(),
        "insert" if connection.product == Product::Oracle => {
            step.differs("loads a table that is not empty too")
        }
        _ => {}
    }
    // These steps have the column under `stream_name`.
    let columns = xml.all("mapping").into_iter().map(|it| {
        it.skip("date_mask|field_format_ok");
        let (column, value) = assignment(
            step,
            it.get("stream_name"),
            it.get("field_name"),
            &connection,
        );
        match it.code("date_mask").as_str() {
            "date" if value.kind.is_time() => (
                column,
                value.with(format!("date_trunc('day', {})", value.sql)),
            ),
            _ => (column, value),
        }
    });
    let columns = columns.collect();
    insert(step, &connection, options, columns, false);
}

/// Writes these `columns`, or all fields if there are none.
fn insert(
    step: &mut Step<'_>,
    connection: &Connection,
    mut options: Json,
    mut columns: Vec<Field>,
    ignores_errors: bool,
) {
    let rejects = step.has_error_hop() || ignores_errors;
    let is_changed = |value: &Value| connection.stored(value).sql != value.sql;
    if columns.is_empty() && !step.rows.is_open && step.rows.fields.values().any(is_changed) {
        columns = step.all_fields();
        columns
            .iter_mut()
            .for_each(|(_, value)| *value = connection.stored(value));
    }
    if let Some(name) = columns.iter().map(|(name, _)| name).duplicates().next() {
        step.refuse(
            step.xml.get("type"),
            &format!("writes the column `{name}` twice"),
            "",
        );
    }
    if !columns.is_empty() {
        options["values"] = columns
            .iter()
            .map(|(name, value)| (name.clone(), value.sql.clone()))
            .collect();
    }
    if rejects {
        options["on_error"] = "reject".into();
    }
    step.write(|step| {
        for (name, value) in step
            .rows
            .fields
            .clone()
            .into_iter()
            .filter(|_| columns.is_empty())
        {
            step.set(&name, connection.stored(&value));
        }
        options
    });
    if rejects {
        step.take_outputs_of_write("TOP001");
    }
}

/// The columns of the key, which must each equal a field.
fn keys(step: &mut Step<'_>, connection: &Connection) -> Vec<Field> {
    let tags = step.xml.all("lookup/key");
    if tags.is_empty() {
        step.refuse(step.xml.get("lookup"), "has no key", "");
    }
    let keys = tags.into_iter().map(|key| {
        key.skip("name2|condition");
        assignment(step, key.get("field"), key.get("name"), connection)
    });
    keys.collect()
}

/// Leaves one row for each key, with each of `values` from its last row, or from its first if it is
/// not updated.
fn one_row_for_each_key(step: &mut Step<'_>, keys: &[Field], values: Vec<(Field, bool)>) {
    let is_key = |name: &str| keys.iter().any(|(key, _)| key.eq_ignore_ascii_case(name));
    let others = values
        .into_iter()
        .filter(|((name, _), _)| !is_key(name))
        .collect_vec();
    step.select(
        keys.iter()
            .cloned()
            .chain(others.iter().map(|(field, _)| field.clone()))
            .collect(),
    );
    let values = others.iter().filter_map(|((name, _), is_updated)| {
        let (name, value) = step.rows.field(name)?;
        Some((
            name,
            value.with(format!(
                "{}({})",
                if *is_updated {
                    "last_value"
                } else {
                    "first_value"
                },
                value.sql
            )),
        ))
    });
    let values = values.collect();
    let by = keys.iter().map(|(name, _)| name.clone()).collect_vec();
    step.aggregate(
        &by,
        &by.iter()
            .filter_map(|name| step.rows.field(name))
            .collect_vec(),
        values,
    );
}

pub(super) fn values(
    step: &mut Step<'_>,
    connection: &Connection,
    updates: bool,
) -> Vec<(Field, bool)> {
    let tags = step.xml.all("lookup/value");
    let value = |tag: Tag<'_>| {
        (
            assignment(step, tag.get("name"), tag.get("rename"), connection),
            tag.flag("update") != Some(false) && updates,
        )
    };
    tags.into_iter().map(value).collect()
}

/// A null key finds no row.
fn drop_null_keys(step: &mut Step<'_>, keys: &[Field]) {
    step.emit(
        "filter",
        keys.iter()
            .map(|(_, key)| format!("{} is not null", key.operand()))
            .join(" and ")
            .into(),
    );
}

pub(super) fn insert_update(step: &mut Step<'_>) {
    let (connection, mut options) = target(step, step.xml.get("lookup"));
    let values = values(step, &connection, !step.xml.is("update_bypassed"));
    if !is_by_key(step) {
        return row_by_row::insert_update(step, &connection, &values);
    }
    let keys = keys(step, &connection);
    if keys.iter().any(|(key, _)| {
        !values
            .iter()
            .any(|((name, _), _)| name.eq_ignore_ascii_case(key))
    }) {
        step.differs(
            "gives a new row its key too, which is not among the fields that Kettle would insert",
        );
    }
    let is_key = |name: &String| keys.iter().any(|(key, _)| key.eq_ignore_ascii_case(name));
    let kept = values
        .iter()
        .filter(|((name, _), is_updated)| !is_updated && !is_key(name))
        .map(|((name, _), _)| name)
        .collect_vec();
    (options["mode"], options["key"]) = (
        "upsert".into(),
        keys.iter().map(|(name, _)| name.clone()).collect(),
    );
    if !kept.is_empty() {
        options["insert_only"] = json!(kept);
    }
    step.write(|step| {
        one_row_for_each_key(step, &keys, values);
        options
    });
}

/// Whether the step finds its rows by equal values, and changes none of those. With an error hop, each row
/// must be tried on its own.
fn is_by_key(step: &Step<'_>) -> bool {
    if step.has_error_hop() {
        return false;
    }
    let values = step.xml.all("lookup/value");
    step.xml.all("lookup/key").into_iter().all(|key| {
        let is_changed = |value: &Tag<'_>| {
            let field = value
                .text("rename")
                .or(value.text("name"))
                .unwrap_or_default();
            value.code("name") == key.code("field")
                && !field.eq_ignore_ascii_case(key.text("name").unwrap_or(field))
        };
        ["", "="].contains(&key.code("condition").as_str()) && !values.iter().any(is_changed)
    })
}

pub(super) fn update(step: &mut Step<'_>) {
    let xml = step.xml;
    let (connection, mut options) = target(step, xml.get("lookup"));
    let values = values(step, &connection, true);
    let ignores_missing = xml.is("skip_lookup") | xml.is("error_ignored");
    if xml.text_if("error_ignored", "ignore_flag_field").is_some() {
        step.refuse_option(
            xml.get("ignore_flag_field"),
            "look the key up in the table with DBLookup",
        );
    }
    if !is_by_key(step) {
        return row_by_row::update(step, &connection, &values, ignores_missing);
    }
    let keys = keys(step, &connection);
    options["mode"] = "update".into();
    options["key"] = keys.iter().map(|(name, _)| name.clone()).collect();
    if ignores_missing {
        options["missing"] = "ignore".into();
    }
    step.write(|step| {
        if ignores_missing {
            drop_null_keys(step, &keys);
        }
        one_row_for_each_key(step, &keys, values);
        options
    });
}

pub(super) fn delete(step: &mut Step<'_>) {
    let (connection, mut options) = target(step, step.xml.get("lookup"));
    if !is_by_key(step) {
        return row_by_row::delete(step, &connection);
    }
    let keys = keys(step, &connection);
    options["mode"] = "update".into();
    options["key"] = keys.iter().map(|(name, _)| name.clone()).collect();
    options["delete_when"] = "true".into();
    options["missing"] = "ignore".into();
    step.write(|step| {
        drop_null_keys(step, &keys);
        one_row_for_each_key(step, &keys, Vec::new());
        options
    });
}
