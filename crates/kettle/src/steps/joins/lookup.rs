//! The steps that add the values of one matching row.

use itertools::Itertools;
use serde_json::{Value as Json, json};

use crate::sql;
use crate::step::{Fault, Product, Step};
use crate::stream::Stream;
use crate::value::{Kind, Value};

pub(super) fn in_stream(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("input_sorted|preserve_memory|sorted_list|integer_pair");
    let table = step.take(xml.get("from"));
    step.begin();
    let mut options = json!({"on": {}, "nulls_match": true});
    let keys = xml.all("lookup/key");
    let mut theirs = Vec::new();
    let table = step.aside(table, |step| {
        theirs = keys
            .iter()
            .map(|key| step.field(key.get("field")))
            .collect()
    });
    for (key, (column, like)) in keys.iter().zip(theirs) {
        let field = step.field(key.get("name"));
        let sought = if field.1.kind == Kind::Unknown {
            field.1.clone()
        } else {
            field.1.to(like.kind)
        };
        options["on"][step.column_for(&field, sought.sql)] = column.into();
    }
    if keys.is_empty() {
        step.refuse(xml.get("lookup"), "has no key", "");
    }
    options["pick"] = "last".into();
    look_up(step, &table, options);
}

/// Adds the `lookup`, with the values under `lookup/value`.
fn look_up(step: &mut Step<'_>, table: &Stream, mut options: Json) {
    let mut names = step.rows.clone();
    for tag in step.xml.all("lookup/value") {
        let mut found = Default::default();
        step.aside(table.clone(), |step| found = step.field(tag.get("name")));
        let ((column, value), declared): (crate::step::Field, _) =
            (found, step.kind(tag.get("type")));
        let name = names.free(
            &tag.text("rename")
                .map_or(column, |_| step.field_name(tag.get("rename"))),
        );
        let value = if value.kind == Kind::Unknown {
            value.to(declared.unwrap_or_default()).perhaps_empty()
        } else {
            value
        };
        let value = if value.kind == Kind::Unknown {
            Value {
                may_be_empty: false,
                ..value
            }
        } else {
            value
        };
        let value = value.with(sql::trimmed(
            &value.sql,
            &Some(tag.code("trim_type"))
                .filter(|_| value.kind == Kind::Text)
                .unwrap_or_default(),
        ));
        options["values"][&name] = value.sql.clone().into();
        if tag.text("default").is_some() && options.get("missing").is_none() {
            let default = step.variable_constant(
                tag.get("default"),
                &Value::new("", declared.unwrap_or(value.kind)),
            );
            options["defaults"][&name] = default.to(value.kind).sql.into();
        }
        names.put(&name, value);
    }
    step.emit_with("lookup", options, &[table]);
    step.rows.fields = names.fields;
}

pub(super) fn in_table(step: &mut Step<'_>) {
    let xml = step.xml;
    let lookup = step.xml.get("lookup");
    xml.skip("cache|cache_load_all|cache_size");
    step.begin();
    let connection = step.connection();
    let name = step.table(lookup, &connection);
    let source = match lookup.text("orderby") {
        None => json!({"database": connection.url, "table": name}),
        Some(_) => {
            let table = step.table_in_query(lookup, &connection);
            let order = step
                .template(lookup.get("orderby"))
                .in_statement(step.draft);
            json!({"database": connection.url, "query": format!("select * from {table} order by {order}")})
        }
    };
    step.reads_tables(&name.replace("${", "${_:sql}"));
    let table = step.aside(Stream::default(), |step| {
        step.source("read", source);
        step.rows.is_open = true;
    });
    if matches!(connection.product, Product::MySql | Product::SqlServer) {
        step.differs(
            "compares texts exactly, where the database's collation may ignore letter case",
        );
    }

    let mut options = json!({});
    let mut conditions = Vec::new();
    let table_name = sql::name(
        &table
            .from
            .as_ref()
            .map(|from| step.draft.reference(from))
            .unwrap_or_default(),
    );
    for key in lookup.all("key") {
        let column = step.field_name(key.get("field"));
        let sign = key.code("condition");
        let qualified = format!("{table_name}.{}", sql::name(&column));
        key.skip("name|name2");
        let mut value = |option| step.field(key.get(option)).1.or_null().operand();
        match sign.as_str() {
            "" | "=" => {
                let field = step.field(key.get("name"));
                options["on"][step.column_for(&field, field.1.or_null().sql)] = column.into();
            }
            "is null" | "is not null" => conditions.push(format!("{qualified} {sign}")),
            "<>" | "<" | "<=" | ">" | ">=" | "like" => {
                conditions.push(format!("{qualified} {sign} {}", value("name")))
            }
            "between" => conditions.push(format!(
                "{qualified} between {} and {}",
                value("name"),
                value("name2")
            )),
            _ => step.refuse_code(key.get("condition"), ""),
        }
    }
    if !conditions.is_empty() || options.get("on").is_none() {
        options["where"] = conditions
            .iter()
            .map(String::as_str)
            .pad_using(1, |_| "true")
            .join(" and ")
            .into();
    }
    options["pick"] = if lookup.is("fail_on_multiple") {
        "only"
    } else {
        "first"
    }
    .into();
    let eats = lookup.is("eat_row_on_failure");
    if eats {
        options["missing"] = "drop".into();
    }
    let found = step.has_error_hop().then(|| step.temporary_name("found"));
    found
        .iter()
        .for_each(|found| options["values"][found] = "true".into());
    let before = step.rows.fields.len();
    look_up(step, &table, options);
    let Some(found) = found else { return };
    let added = step.rows.names().skip(before).cloned().collect_vec();
    step.rows.put(&found, Value::new("", Kind::Boolean));
    step.reject_with(format!("{found} is null"), |step| {
        step.remove(&added);
        Fault::new(
            "no row of the table matches",
            Value::null(Kind::Text).sql,
            "DBL001",
        )
    });
}
