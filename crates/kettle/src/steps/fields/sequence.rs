//! The steps that count rows.

use serde_json::json;

use crate::step::Step;
use crate::value::{Kind, Value};

/// The `max_value` that a new step has, which stands for no end.
const ENDLESS: i128 = 999_999_999;

/// `first`, and then `increment` more for each row of the `window`, starting again after `period`
/// rows.
fn counted(first: &str, increment: i64, window: &str, period: Option<i128>) -> Value {
    let rows_before = period.map_or(format!("(row_number() {window} - 1)"), |period| {
        format!("(row_number() {window} - 1) % {period}")
    });
    let sql = match (first, increment, period) {
        ("1", 1, None) => format!("row_number() {window}"),
        ("0", 1, _) => rows_before,
        (_, 1, _) => format!("{first} + {rows_before}"),
        _ => format!("{first} + {rows_before} * {increment}"),
    };
    Value::new(sql, Kind::Integer)
}

pub(super) fn counter(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    if xml.is("use_database") {
        return from_database(step);
    }
    xml.skip("use_counter|connection|schema|seqname");
    let name = step.field_name(xml.get("valuename"));
    let counter = xml.text("counter_name").unwrap_or(&name);
    if !step
        .draft
        .counters
        .insert(format!("{}{counter}", step.caller.prefix))
    {
        step.differs(&format!(
            "counts its own rows, where Kettle would share the counter `{counter}` with another step"
        ));
    }
    let increment = step.fixed_number("increment_by").unwrap_or(1);
    let most = step.fixed_number("max_value").map(i128::from);
    let (first, period) = match most.filter(|most| *most < ENDLESS || increment < 0) {
        Some(most) => {
            let first = step.fixed_number("start_at").unwrap_or(1);
            let span = most - i128::from(first);
            (
                first.to_string(),
                (span.signum() * i128::from(increment) > 0)
                    .then(|| span / i128::from(increment) + 1),
            )
        }
        None if xml.text("start_at").is_none() => ("1".to_owned(), None),
        None => (
            step.variable_constant(xml.get("start_at"), &Value::new("", Kind::Integer))
                .sql,
            None,
        ),
    };
    step.add(
        &name,
        counted(
            &first,
            increment,
            "over ()",
            period.filter(|period| *period < ENDLESS),
        ),
    );
}

fn from_database(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("use_counter|counter_name|start_at|increment_by|max_value");
    let connection = step.connection();
    let sequence = step.qualified_name(xml.text("schema"), xml.get("seqname"), &connection);
    let column = step.temporary_name("number");
    let next = connection.next_value(&sequence);
    let sql = format!("select {next} as \"{column}\"{}", connection.no_table());
    step.emit(
        "query",
        json!({"database": connection.url, "sql": sql, "writes": true}),
    );
    let number = Value::new(column.clone(), Kind::Unknown);
    step.rows.put(&column, number.clone());
    let name = step.field_name(xml.get("valuename"));
    step.add(&name, number.to(Kind::Integer));
}

pub(super) fn within_runs(step: &mut Step<'_>) {
    step.begin();
    let keys = step.fields_or_all("fields/field/name");
    let name = step.field_name(step.xml.get("resultfieldName"));
    let [first, increment] =
        ["start", "increment"].map(|option| step.fixed_number(option).unwrap_or(1));
    let window = Step::over(&step.runs(&keys), "");
    step.add(&name, counted(&first.to_string(), increment, &window, None));
}
