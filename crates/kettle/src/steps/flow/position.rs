//! The steps that go by where a row is in its stream.

use itertools::Itertools;
use serde_json::json;

use crate::sql;
use crate::step::Step;
use crate::value::{Kind, Value};

const ROW_NUMBER: &str = "row_number() over ()";

/// DetectEmptyStream gives one row of nulls if it gets no row, and else none.
pub(super) fn detect_empty(step: &mut Step<'_>) {
    step.begin();
    let fields = step.all_fields();
    let count = step.temporary_name("rows");
    // Over no rows, each aggregate is a null of its field's type.
    let nulls = fields
        .iter()
        .map(|(name, value)| (name.clone(), json!(format!("min({})", value.sql))));
    let values: serde_json::Value = nulls.chain([(count.clone(), json!("count(*)"))]).collect();
    step.emit("limit", 1.into());
    step.emit("aggregate", json!({"values": values}));
    step.replace_fields(fields);
    step.rows.put(&count, Value::new("", Kind::Integer));
    step.emit("filter", format!("{count} = 0").into());
}

pub(super) fn detect_last(step: &mut Step<'_>) {
    step.begin();
    let name = step.field_name(step.xml.get("resultfieldname"));
    step.add(
        &name,
        Value::new(format!("{ROW_NUMBER} = count(*) over ()"), Kind::Boolean),
    );
}

/// SampleRows keeps the rows whose numbers are in a list such as `1..5,9`.
pub(super) fn sample(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    let number = Value::new(ROW_NUMBER, Kind::Integer);
    let number = match xml.text("linenumfield") {
        Some(name) => step.add(name, number),
        None => step.temporary("row", number),
    };
    let list = step.fixed(xml.get("linesrange"));
    let tests = list.split(',').map(|range| {
        let (first, last) = range.split_once("..").unwrap_or((range, range));
        let [first, last] = [first, last].map(|end| end.trim().parse::<u64>().ok());
        Some(format!("{} between {} and {}", number.sql, first?, last?))
    });
    match tests.collect::<Option<Vec<_>>>() {
        Some(tests) => step.emit("filter", tests.join(" or ").into()),
        None => step.refuse_code(
            xml.get("linesrange"),
            "write numbers and ranges, such as 1..5,9",
        ),
    }
}

/// RepeatFields carries a value down the rows of a group, until a row has a new one.
pub(super) fn repeat(step: &mut Step<'_>) {
    step.begin();
    let keys = step.fields("group_fields/group_field");
    let group = if keys.is_empty() {
        Vec::new()
    } else {
        step.runs(&keys)
    };
    for tag in step.xml.all("repeats/field") {
        let (_, source) = step.field(tag.get("source_field"));
        let is_new = match tag.code("type").as_str() {
            "previous" => "false".to_owned(),
            "previous_when_null" => format!("{} is not null", source.or_null().sql),
            "current_when_indicated" => {
                let (_, indicator) = step.field(tag.get("indicator_field_name"));
                let sought = sql::text(tag.text("indicator_value").unwrap_or_default());
                format!("{} = {sought}", indicator.text())
            }
            _ => return step.refuse_code(tag.get("type"), ""),
        };
        let so_far = Step::over(&group, "rows unbounded preceding");
        let changes = format!("count(case when {is_new} then 1 end) {so_far}");
        let changes = step.temporary("changes", Value::new(changes, Kind::Integer));
        let since_change = group
            .iter()
            .map(|it| sql::name(it))
            .chain([changes.sql])
            .collect_vec();
        let value = source.with(format!(
            "first_value({}) {}",
            source.sql,
            sql::over(&since_change, "")
        ));
        let name = step.field_name(tag.get("target_field"));
        step.add(&name, value);
    }
}
