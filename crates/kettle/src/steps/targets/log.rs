//! WriteToLog.

use serde_json::json;

use crate::step::Step;
use crate::value::{Kind, Value};

/// As many as `log` takes.
const MOST_ROWS: i64 = 100_000;

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    xml.skip("displayHeader");
    let limit = xml
        .number("limitRowsNumber")
        .filter(|_| xml.is("limitRows"))
        .unwrap_or(MOST_ROWS);
    let mut fields = step.fields("fields/field/name");
    let level = xml.code("loglevel");
    xml.skip("limitRows|logmessage");
    // Kettle shows none of these at its usual level.
    if ["nothing", "detailed", "debug", "rowlevel"]
        .iter()
        .any(|quiet| level.ends_with(quiet))
    {
        return;
    }
    let message = xml
        .text("logmessage")
        .map(|_| Value::new(step.in_sql(xml.get("logmessage")), Kind::Text));
    let options = json!({"rows": limit.clamp(0, MOST_ROWS)});
    if fields.is_empty() && message.is_none() {
        return step.emit("log", options);
    }
    step.branch(|step| {
        let name = step.rows.free("message");
        if fields.is_empty() {
            message
                .into_iter()
                .for_each(|message| drop(step.set(&name, message)));
        } else {
            fields.splice(..0, message.map(|message| (name, message)));
            step.select(
                itertools::Itertools::unique_by(fields.into_iter(), |(name, _)| name.clone())
                    .collect(),
            );
        }
        step.emit("log", options);
    });
}
