//! AnalyticQuery: the values of earlier and later rows.

use crate::step::Step;

pub(super) fn translate(step: &mut Step<'_>) {
    step.begin();
    let keys = step.fields("group/field/name");
    let window = Step::over(&step.runs(&keys), "");
    for tag in step.xml.all("fields/field") {
        let name = step.field_name(tag.get("aggregate"));
        let (_, subject) = step.field(tag.get("subject"));
        let function = tag.code("type");
        let rows = tag.number("valuefield").unwrap_or(0);
        if !["lead", "lag"].contains(&function.as_str()) {
            step.refuse_code(tag.get("type"), "");
        }
        step.add(
            &name,
            subject.with(format!("{function}({}, {rows}) {window}", subject.sql)),
        );
    }
}
