//! SQL that changes a database, and runs for each row.

use itertools::Itertools;
use serde_json::json;

use crate::step::{Connection, Step};
use crate::value::Value;

/// Binds the values of a row in statements.
pub(super) struct Binder<'a> {
    pub connection: &'a Connection,
    /// Each value's SQL, and the column that has it.
    bound: Vec<(String, String)>,
}

impl<'a> Binder<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self {
            connection,
            bound: Vec::new(),
        }
    }

    /// What stands for `value` in a statement. It gets a column of its own, because a field's name may
    /// hold spaces or be that of a parameter.
    pub fn bind(&mut self, step: &mut Step<'_>, value: &Value) -> String {
        if let Some((_, column)) = self.bound.iter().find(|(sql, _)| *sql == value.sql) {
            return format!("${column}");
        }
        let hint = value.sql.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let is_telling = hint == value.sql && hint.starts_with(char::is_alphabetic);
        let column = step.temporary_name(if is_telling { &hint } else { "value" });
        step.set(&column, self.connection.stored(value));
        self.bound.push((value.sql.clone(), column.clone()));
        format!("${column}")
    }

    /// The condition of the keys under `lookup/key`, each with its comparison.
    pub fn condition(&mut self, step: &mut Step<'_>) -> String {
        let keys = step.xml.all("lookup/key");
        if keys.is_empty() {
            step.refuse(step.xml.get("lookup"), "has no key", "");
        }
        let tests = keys.into_iter().map(|key| {
            let column = self.connection.quoted(&step.field_name(key.get("field")));
            let sign = key.code("condition");
            key.skip("name|name2");
            let mut value = |option| {
                let (_, value) = step.field(key.get(option));
                self.bind(step, &value)
            };
            match sign.as_str() {
                "" => format!("{column} = {}", value("name")),
                "=" | "<>" | "<" | "<=" | ">" | ">=" | "like" => {
                    format!("{column} {sign} {}", value("name"))
                }
                "= ~null" => same(&column, &value("name")),
                "is null" | "is not null" => format!("{column} {sign}"),
                "between" => format!("{column} between {} and {}", value("name"), value("name2")),
                _ => {
                    step.refuse_code(key.get("condition"), "");
                    String::new()
                }
            }
        });
        tests.collect_vec().join(" and ")
    }

    /// Runs `statements` for each row. A row that the database refuses takes the error hop, with this `code`.
    pub fn write(
        self,
        step: &mut Step<'_>,
        before: Option<String>,
        statements: &[String],
        code: &str,
    ) {
        let mut options =
            json!({"database": self.connection.url, "statement": statements.join(";\n")});
        before
            .into_iter()
            .for_each(|sql| options["before"] = json!([sql]));
        if step.has_error_hop() {
            options["on_error"] = "reject".into();
        }
        step.write(|_| options);
        if step.has_error_hop() {
            step.take_outputs_of_write(code);
        }
    }
}

/// The test that `column` has this `value`, in which null equals null.
pub(super) fn same(column: &str, value: &str) -> String {
    format!("({column} = {value} or {column} is null and {value} is null)")
}

/// The statement that gives `table` a row of these columns and values, where `condition` holds.
pub(super) fn insert_if(
    table: &str,
    pairs: &[(String, String)],
    from: &str,
    condition: &str,
) -> String {
    let columns = pairs.iter().map(|(column, _)| column).join(", ");
    let values = pairs.iter().map(|(_, value)| value).join(", ");
    format!("insert into {table} ({columns}) select {values}{from} where {condition}")
}

/// The statement that gives these columns these values, where `condition` holds.
pub(super) fn update_where(table: &str, pairs: &[(String, String)], condition: &str) -> String {
    let changes = pairs
        .iter()
        .map(|(column, value)| format!("{column} = {value}"));
    format!(
        "update {table} set {} where {condition}",
        changes.format(", ")
    )
}
