//! The entries that work on a database.

use serde_json::{Value as Json, json};

use super::conditions::sign_of;
use crate::sql;
use crate::step::{Connection, Product, Step};
use crate::steps::sql_task;
use crate::variables::{Part, Template};
use crate::xml::Tag;

/// Kettle spells these two flags `T` and `F`.
fn is_on(xml: Tag<'_>, option: &str) -> bool {
    xml.code(option) == "t" || xml.is(option)
}

/// The SQL in `place`, with its variables if it `has_variables`.
fn statement(step: &mut Step<'_>, place: Tag<'_>, has_variables: bool) -> String {
    let template = match has_variables {
        true => step.template(place),
        false => Template::of_text(place.value().unwrap_or_default()),
    };
    template.in_statement(step.draft)
}

pub(super) fn script(step: &mut Step<'_>) -> Json {
    let xml = step.xml;
    let connection = step.connection();
    let has_variables = is_on(xml, "useVariableSubstitution");
    let is_single = is_on(xml, "sendOneStatement");
    xml.skip("sql|sqlfilename");
    if !is_on(xml, "sqlfromfile") {
        let sql = statement(step, xml.get("sql"), has_variables);
        return match sql.trim().is_empty() {
            true => json!([]),
            false => json!({"sql": sql_task(&connection, &sql, is_single)}),
        };
    }
    let name = step.template(xml.get("sqlfilename"));
    let mut task = json!({"database": connection.url, "file": step.path(name.clone(), xml.get("sqlfilename"))});
    match connection.product {
        Product::Oracle | Product::SqlServer | Product::Generic if is_single => {
            task["split"] = false.into()
        }
        _ => task["transaction"] = false.into(),
    }
    if has_variables {
        task["substitute"] = true.into();
        let path = name.current().map(|path| step.file.folder().join(path));
        let text = path
            .ok()
            .and_then(|path| crate::document::Document::read(&path).ok());
        for part in step.scope.resolve(&text.unwrap_or_default()).0 {
            if let Part::Variable(variable, _) = part {
                step.scope.declare(&variable, step.draft);
            }
        }
    }
    json!({"sql": task})
}

pub(super) fn truncate(step: &mut Step<'_>) -> Json {
    let connection = step.connection();
    let verb = if connection.product == Product::Sqlite {
        "delete from"
    } else {
        "truncate table"
    };
    let statements = step.xml.all("fields/field").into_iter().map(|it| {
        format!(
            "{verb} {}",
            step.qualified_name(it.text("schemaname"), it.get("name"), &connection)
        )
    });
    let statements: Vec<_> = statements.collect();
    match statements.is_empty() {
        true => json!([]),
        false => json!({"sql": {"database": connection.url, "statements": statements}}),
    }
}

pub(super) fn check_connections(step: &mut Step<'_>) -> Json {
    let tasks = step
        .xml
        .all("connections/connection")
        .into_iter()
        .map(|tag| {
            tag.skip("waitfor|waittime");
            let connection = step.connection_at(tag.get("name"));
            let query = format!("select 1 as one{}", connection.no_table());
            json!({"wait": {"database": connection.url, "query": query}})
        });
    tasks.collect()
}

/// The query that gives a row if the entry's table or SQL has as many rows as its `limit` asks.
fn counting(step: &mut Step<'_>, connection: &Connection, limit: &str) -> String {
    let xml = step.xml;
    xml.skip("clear_result_rows|schemaname|tablename|custom_sql");
    let has_variables = xml.is("is_usevars");
    let rows = match xml.is("is_custom_sql") {
        true => format!(
            "(\n{}\n) found",
            statement(step, xml.get("custom_sql"), has_variables)
                .trim()
                .trim_end_matches(';')
        ),
        false => step.qualified_name(xml.text("schemaname"), xml.get("tablename"), connection),
    };
    let sign = sign_of(&xml.code("success_condition")).unwrap_or_else(|| {
        step.refuse_code(xml.get("success_condition"), "");
        "="
    });
    let limit = statement(step, xml.get(limit), true);
    let limit = if limit.trim().is_empty() {
        "0"
    } else {
        limit.trim()
    };
    format!("select case when count(*) {sign} {limit} then 1 else 0 end as holds from {rows}")
}

pub(super) fn count_rows(step: &mut Step<'_>) -> Json {
    let connection = step.connection();
    json!({"if": {"rows": {"database": connection.url, "query": counting(step, &connection, "limit")}}})
}

pub(super) fn wait_for_rows(step: &mut Step<'_>) -> Json {
    let connection = step.connection();
    let query = counting(step, &connection, "rows_count_value");
    super::files::waiting(step, json!({"database": connection.url, "query": query}))
}

pub(super) fn table_exists(step: &mut Step<'_>) -> Json {
    let xml = step.xml;
    let connection = step.connection();
    let [table, schema] = ["tablename", "schemaname"]
        .map(|option| sql::text(&statement(step, xml.get(option), true)));
    let schema = Some(schema.as_str()).filter(|_| xml.text("schemaname").is_some());
    let catalog = connection
        .catalog_of_tables(&table, schema)
        .unwrap_or_else(|| {
            step.refuse(
                xml.get("connection"),
                "asks a database whose list of tables is not known",
                "",
            );
            String::new()
        });
    json!({"if": {"rows": {"database": connection.url, "query": format!("select count(*) as tables from {catalog}")}}})
}
