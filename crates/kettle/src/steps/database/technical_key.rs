//! The number that a dimension gives each of its rows.

use crate::step::{Connection, Step};
use crate::steps::row_query::{Mode, RowQuery};
use crate::value::{Kind, Value};
use crate::variables::Template;

/// A dimension's table, and how its rows are numbered.
pub(super) struct Dimension {
    pub table: String,
    /// The column of the number. It is empty for a table that only lists combinations.
    pub key: String,
    /// The SQL for a new row's number, unless the database gives one.
    pub next: Option<String>,
}

impl Dimension {
    pub fn of(step: &mut Step<'_>, connection: &Connection) -> Self {
        let xml = step.xml;
        let options = xml.get("fields/return");
        xml.skip("commit|cache_size|preloadCache|preload_cache|useBatch|connectionRead");
        let table = step.table_in_query(xml, connection);
        if options.text("name").is_none() && xml.code("type").ends_with("combinationlookup") {
            options.skip_all();
            return Self {
                table,
                key: String::new(),
                next: None,
            };
        }
        let key = connection.quoted(&step.field_name(options.get("name")));
        let is_automatic = options.is("use_autoinc");
        let sequence = xml.get("sequence");
        let next = match (options.code("creation_method").as_str(), sequence.value()) {
            ("sequence" | "", Some(_)) => {
                let name = step.qualified_name(xml.text("schema"), sequence, connection);
                Some(connection.next_value(&name))
            }
            ("autoinc", _) => None,
            ("", _) if is_automatic => None,
            ("tablemax" | "", _) => {
                Some(format!("(select coalesce(max({key}), 0) + 1 from {table})"))
            }
            _ => {
                step.refuse_code(
                    options.get("creation_method"),
                    "number the rows by a sequence",
                );
                None
            }
        };
        Self { table, key, next }
    }

    /// The column and the value with which a new row gets its number, if it is given one.
    pub fn numbering(&self) -> Vec<(String, String)> {
        Vec::from_iter(self.next.clone().map(|next| (self.key.clone(), next)))
    }

    /// Finds the number and the `columns` of the first row where `condition` holds, which has a `?` for each
    /// of the `arguments`.
    pub fn look_up(
        &self,
        step: &mut Step<'_>,
        connection: Connection,
        columns: &[String],
        (condition, arguments): (String, Vec<Value>),
    ) -> Vec<Value> {
        let wanted = [&self.key].into_iter().chain(columns);
        let (terms, names): (Vec<_>, Vec<_>) = wanted
            .map(|column| {
                let name = step.temporary_name("found");
                (format!("{column} as \"{name}\""), name)
            })
            .unzip();
        let Self { table, key, .. } = self;
        let sql = format!(
            "select {} from {table} where {condition} order by {key}",
            terms.join(", ")
        );
        let query = RowQuery {
            connection,
            sql: Template::of_text(sql),
            arguments,
            limit: None,
            mode: Mode::First,
        };
        query.run(step);
        names
            .into_iter()
            .map(|name| Value::new(name, Kind::Unknown))
            .collect()
    }
}
