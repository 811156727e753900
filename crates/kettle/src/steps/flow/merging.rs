//! The steps that put streams one after the other, or hold one back.

use crate::step::Step;
use crate::value::{Kind, Value};

pub(super) fn append(step: &mut Step<'_>) {
    let streams = ["head_name", "tail_name"].map(|option| step.take(step.xml.get(option)));
    step.begin_with(streams.into());
}

pub(super) fn stream_schema(step: &mut Step<'_>) {
    step.merge_all_by_name("transforms|steps/transform|step/name");
    step.place();
}

/// The graph has put it after the steps that it waits for.
pub(super) fn until_finished(step: &mut Step<'_>) {
    step.xml.skip("steps|transforms");
    step.begin();
    step.waits_for_ends();
}

pub(super) fn delay(step: &mut Step<'_>) {
    step.xml
        .skip("timeout|scaletime|timeout_field|scaletime_field|scaletime_from_field");
    step.begin();
    step.differs("passes its rows on with no delay; a `request` has `rate`");
}

pub(super) fn blocking(step: &mut Step<'_>) {
    step.begin();
    step.waits_for_ends();
    step.xml.skip("directory|prefix|cache_size|compress");
    if !step.xml.is("pass_all_rows") {
        let number = step.temporary("row", Value::new("row_number() over ()", Kind::Integer));
        let next = step.temporary(
            "next row",
            Value::new(format!("lead({}) over ()", number.sql), Kind::Integer),
        );
        step.emit("filter", format!("{} is null", next.sql).into());
    }
}
