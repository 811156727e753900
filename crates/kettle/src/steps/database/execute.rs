//! ExecSQL and ExecSQLRow.

use itertools::Itertools;
use serde_json::{Value as Json, json};

use crate::sql;
use crate::step::{Connection, Product, Step};
use crate::steps::query;
use crate::steps::statement::Binder;
use crate::value::{Kind, Value};

/// The first words of the statements that can be part of a load's transaction in every database.
const PLAIN_CHANGES: [&str; 7] = [
    "delete", "insert", "merge", "replace", "select", "update", "with",
];
/// The first words of the statements that may commit.
const COMMITTING: [&str; 5] = ["call", "commit", "do", "exec", "execute"];
const BEGINNINGS: [&str; 4] = [
    "begin",
    "begin transaction",
    "begin work",
    "start transaction",
];

/// The first word of each statement, in lower case.
fn first_words(sql: &str) -> Vec<String> {
    let without_comments = sql
        .lines()
        .map(|line| line.split("--").next().unwrap_or_default())
        .join("\n");
    let outside_texts = without_comments.split('\'').step_by(2).join(" ");
    let statements = outside_texts.split(';').filter_map(|it| {
        it.split(|c: char| !c.is_alphabetic())
            .find(|word| !word.is_empty())
    });
    statements.map(str::to_lowercase).collect()
}

/// The value of a `sql` task. Kettle sends `sql` whole if it `is_single`, and commits after each statement.
pub(crate) fn sql_task(connection: &Connection, sql: &str, is_single: bool) -> Json {
    if let Some(inner) = inside_transaction(sql) {
        return json!({"database": connection.url, "statements": [inner]});
    }
    let words = first_words(sql);
    let mut task = json!({"database": connection.url, "statements": [sql.trim()]});
    let has_blocks = matches!(
        connection.product,
        Product::Oracle | Product::SqlServer | Product::Generic
    );
    if is_single && (has_blocks || words.first().is_some_and(|word| word == "begin")) {
        task["split"] = false.into();
    } else if words.len() > 1 && !is_single
        || words.iter().any(|word| COMMITTING.contains(&word.as_str()))
    {
        task["transaction"] = false.into();
    }
    task
}

/// The statements of a script that begins a transaction, and ends by committing it.
fn inside_transaction(sql: &str) -> Option<&str> {
    let (first, rest) = sql.split_once(';')?;
    let (inner, last) = rest.trim_end().trim_end_matches(';').rsplit_once(';')?;
    let begins = BEGINNINGS
        .iter()
        .any(|it| first.trim().eq_ignore_ascii_case(it));
    (begins && last.trim().eq_ignore_ascii_case("commit")).then(|| inner.trim())
}

pub(super) fn script(step: &mut Step<'_>) {
    let xml = step.xml;
    let connection = step.connection();
    let sql = query::template(step, "replace_variables").in_statement(step.draft);
    let is_single = xml.is("single_statement");
    if !xml.is("execute_each_row") {
        xml.skip("arguments|set_params|quoteString");
        step.take_all();
        if !first_words(&sql).is_empty() {
            step.run_first(json!({"sql": sql_task(&connection, &sql, is_single)}));
        }
        if step.has_targets() || step.has_error_hop() {
            step.begin_or_generate();
        }
        return step.count_nothing();
    }
    if !step.has_input() {
        xml.skip("arguments|set_params|quoteString");
        return step.leave_out();
    }
    step.begin();
    step.count_nothing();
    let arguments = step.fields("arguments/argument/name").into_iter();
    let arguments = arguments.map(|(_, value)| value).collect_vec();
    let pieces = sql.split('?').collect_vec();
    if pieces.len() - 1 > arguments.len() {
        return step.refuse(xml.get("sql"), "has more `?` than arguments", "");
    }
    let marks = Marks {
        pieces,
        arguments,
        are_bound: xml.is("set_params"),
        quotes_texts: xml.is("quoteString"),
    };
    let is_plain = first_words(&sql)
        .iter()
        .all(|word| PLAIN_CHANGES.contains(&word.as_str()));
    let mut binder = Binder::new(&connection);
    if (is_plain || step.has_error_hop()) && marks.are_values() {
        let statement = marks.bound(step, &mut binder);
        return binder.write(step, None, &[statement], "ExecSQL001");
    }
    if step.has_error_hop() {
        step.refuse(
            xml.get("sql"),
            "has an error hop, and a `?` that stands for no whole value",
            "",
        );
    }
    let (statement, columns) = marks.spliced(step, &connection);
    let task = sql_task(&connection, &statement, is_single);
    if marks.are_bound && task.get("split").is_some() && !columns.is_empty() {
        step.refuse(
            xml.get("set_params"),
            "binds values in a block of statements",
            "call a procedure",
        );
    }
    let rows = format!("rows of {}", step.name);
    step.run_for_each_row(&rows, columns, json!({"sql": task}));
}

/// A statement that is cut at each `?`, and the values for those.
struct Marks<'a> {
    pieces: Vec<&'a str>,
    arguments: Vec<Value>,
    /// Whether Kettle binds the values. If not, it puts their texts into the statement.
    are_bound: bool,
    quotes_texts: bool,
}

/// Where a `?` stands.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Value,
    /// Where a database's column stands without quotes, as only a number can.
    Number,
    /// Alone between quotes.
    WholeText,
    /// Anywhere that only text can go.
    Other,
}

impl Marks<'_> {
    fn places(&self) -> Vec<Place> {
        let mut quotes = 0;
        let places = self.pieces.iter().tuple_windows().zip(&self.arguments).map(
            |((before, after), value)| {
                quotes += before.matches('\'').count();
                let is_alone = before.ends_with('\'')
                    && !before.ends_with("''")
                    && after.starts_with('\'')
                    && !after.starts_with("''");
                let follows_operator = before.trim_end().ends_with(['=', '<', '>', ',', '(']);
                let starts_list = before.to_lowercase().replace(' ', "").ends_with("in(");
                let is_constant =
                    value.kind.is_numeric() || value.kind.may_be_text() && self.quotes_texts;
                match quotes % 2 {
                    _ if self.are_bound => Place::Value,
                    1 if is_alone && !self.quotes_texts => Place::WholeText,
                    0 if follows_operator && is_constant => Place::Value,
                    0 if follows_operator
                        && value.kind == Kind::Unknown
                        && !self.quotes_texts
                        && !starts_list =>
                    {
                        Place::Number
                    }
                    _ => Place::Other,
                }
            },
        );
        places.collect()
    }

    fn are_values(&self) -> bool {
        !self.places().contains(&Place::Other)
    }

    /// The statement with a bound value for each `?`.
    fn bound(&self, step: &mut Step<'_>, binder: &mut Binder<'_>) -> String {
        let mut statement = self.pieces[0].to_owned();
        for ((place, value), after) in self
            .places()
            .into_iter()
            .zip(&self.arguments)
            .zip(&self.pieces[1..])
        {
            if place == Place::Number {
                let is_number = format!(
                    "{0} is null or try_cast(as_text({0}) as double) is not null",
                    value.sql
                );
                step.emit(
                    "check",
                    json!({"rules": {"a value without quotes is a number": is_number}}),
                );
            }
            if place != Place::WholeText {
                // Kettle puts quotes around nothing for a null text.
                let value = match value.kind.may_be_text() && self.quotes_texts && !self.are_bound {
                    true => Value::new(
                        format!("coalesce({0}, as_type_of({0}, ''))", value.sql),
                        value.kind,
                    ),
                    false => value.clone(),
                };
                statement.extend([&binder.bind(step, &value), *after]);
                continue;
            }
            // The database would take two quotes in the text for one.
            let text = format!("replace(coalesce({}, ''), '''''', '''')", value.text());
            statement.pop();
            statement.extend([
                &binder.bind(step, &Value::new(text, Kind::Text)),
                &after[1..],
            ]);
        }
        statement.trim().to_owned()
    }

    /// The statement for a task of a loop, and that loop's columns.
    fn spliced(
        &self,
        step: &mut Step<'_>,
        connection: &Connection,
    ) -> (String, Vec<(String, Value)>) {
        let mut statement = self.pieces[0].to_owned();
        let mut columns = Vec::new();
        for (value, after) in self.arguments.iter().zip(&self.pieces[1..]) {
            let column = step.temporary_name(&anabranch_pipeline::parameter_name(
                value.sql.trim_matches('"'),
            ));
            let text = format!("coalesce({}, '')", value.text());
            let (mark, value) = match self.are_bound {
                true => (format!("${column}"), connection.stored(value)),
                false if self.quotes_texts && value.kind.may_be_text() => {
                    let quoted = format!(
                        "concat(chr(39), replace({text}, chr(39), repeat(chr(39), 2)), chr(39))"
                    );
                    let is_text = format!("typeof({}) = 'text'", value.sql);
                    let spelt = sql::case([(is_text, quoted)], Some(&text));
                    (format!("${{{column}:sql}}"), Value::new(spelt, Kind::Text))
                }
                false => (format!("${{{column}:sql}}"), Value::new(text, Kind::Text)),
            };
            statement.extend([&mark, *after]);
            columns.push((column, value));
        }
        (statement, columns)
    }
}

/// ExecSQLRow runs the SQL that each row has, or that of the file which it names.
pub(super) fn from_field(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("commit");
    step.begin();
    let connection = step.connection();
    let (_, source) = step.field(xml.get("sql_field"));
    let column = step.temporary_name("statement");
    let is_single = xml.flag("sendOneStatement") != Some(false);
    let mut task = json!({"database": connection.url});
    match xml.is("sqlFromfile") {
        true => task["file"] = format!("${{{column}}}").into(),
        false => task["statements"] = json!([format!("${{{column}:sql}}")]),
    }
    match connection.product {
        Product::Oracle | Product::SqlServer | Product::Generic if is_single => {
            task["split"] = false.into()
        }
        _ => task["transaction"] = false.into(),
    }
    step.count_nothing();
    let rows = format!("rows of {}", step.name);
    step.run_for_each_row(
        &rows,
        vec![(column, source.to(Kind::Text))],
        json!({"sql": task}),
    );
}

impl Step<'_> {
    /// Passes over the fields for the numbers of changed rows. A step below that reads one is refused.
    fn count_nothing(&mut self) {
        let counts = self
            .xml
            .all("insert_field|update_field|delete_field|read_field");
        if counts.into_iter().filter_map(|it| it.value()).count() > 0 && self.has_targets() {
            self.rows.is_cut = true;
        }
    }
}
