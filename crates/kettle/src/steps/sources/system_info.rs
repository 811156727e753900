//! SystemInfo: facts about the run.

use crate::sql;
use crate::step::Step;
use crate::value::{Kind, Value};

pub(crate) const NOW: &str = "date_trunc('millisecond', as_timestamp(now()))";

pub(super) fn translate(step: &mut Step<'_>) {
    step.begin_or_generate();
    for field in step.xml.all("fields/field") {
        let name = step.field_name(field.get("name"));
        let code = field.code("type");
        let text = |text: &str| Some(Value::new(sql::text(text), Kind::Text));
        let value = match code
            .strip_prefix("type_system_info_")
            .unwrap_or(&code)
            .replace('_', " ")
            .as_str()
        {
            "system date (variable)" | "system date" => {
                step.differs("gives the run's start as the time of every row");
                Some(Value::new(NOW, Kind::Date))
            }
            "system date (fixed)" | "system start" => Some(Value::new(NOW, Kind::Date)),
            "transformation name" | "pipeline name" => text(step.file.name()),
            "transformation file name" | "pipeline file name" | "filename" => {
                text(&step.file.path.to_string_lossy())
            }
            "user modified" => text(step.file.xml().text("info/modified_user").unwrap_or("-")),
            "copy of step" | "copy of transform" | "copynr" if !step.is_parallel() => {
                Some(Value::new("0", Kind::Integer))
            }
            argument if argument.starts_with("command line argument") => {
                let number = argument.rsplit(' ').next().unwrap_or_default();
                step.differs(&format!(
                    "takes its argument {number} from the parameter ARGUMENT_{number}"
                ));
                let parameter = step
                    .scope
                    .declare(&format!("ARGUMENT_{number}"), step.draft);
                Some(Value::new(format!("${parameter}"), Kind::Text).perhaps_empty())
            }
            period => boundary(period).map(|time| Value::new(time, Kind::Date)),
        };
        match value {
            Some(value) => drop(step.add(&name, value)),
            None => step.refuse_code(
                field.get("type"),
                "pass it with --param; `$run_id`, `$run_start` and `$run_end` are built in",
            ),
        }
    }
}

/// The first or the last millisecond of a period, such as `last month end`. A week starts on
/// Monday, unless it is `us`.
fn boundary(code: &str) -> Option<String> {
    let words: Vec<&str> = code.split(' ').collect();
    let (offset, unit, edge) = match words[..] {
        ["yesterday", ref edge @ ..] => (-1, "day", edge),
        ["today", ref edge @ ..] => (0, "day", edge),
        ["tomorrow", ref edge @ ..] => (1, "day", edge),
        ["last" | "prev", unit, ref edge @ ..] => (-1, unit, edge),
        ["this", unit, ref edge @ ..] => (0, unit, edge),
        ["next", unit, ref edge @ ..] => (1, unit, edge),
        _ => return None,
    };
    let start = match (unit, edge) {
        ("week", [_, "us"]) => {
            format!("date_add('day', -1, date_trunc('week', date_add('day', 1, {NOW})))")
        }
        ("day" | "week" | "month" | "quarter" | "year", [_]) => {
            format!("date_trunc('{unit}', {NOW})")
        }
        _ => return None,
    };
    let shifted = |periods: i32| {
        if periods == 0 {
            start.clone()
        } else {
            format!("date_add('{unit}', {periods}, {start})")
        }
    };
    match edge[0] {
        "start" => Some(shifted(offset)),
        "end" => Some(format!(
            "date_add('millisecond', -1, {})",
            shifted(offset + 1)
        )),
        _ => None,
    }
}
