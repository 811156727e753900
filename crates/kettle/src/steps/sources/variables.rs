//! GetVariable.

use crate::sql;
use crate::step::Step;
use crate::value::{Format, Kind, Value};
use crate::variables::Part;

pub(super) fn translate(step: &mut Step<'_>) {
    let fields = step.parsed_fields();
    let is_source = !step.has_input();
    let templates: Vec<_> = fields
        .iter()
        .map(|field| step.template_of_copy(field.tag.get("variable")))
        .collect();
    let is_of_copy = |part: &Part| matches!(part, Part::OfCopy(_));
    let of_copy = if !is_source
        && step.is_partitioned()
        && templates.iter().flat_map(|it| &it.0).any(is_of_copy)
    {
        let streams = step.take_all().into_iter().map(|(_, rows)| rows).collect();
        step.merge(streams);
        Some(step.partition_of_row())
    } else {
        step.begin_or_generate();
        None
    };
    for (field, template) in fields.iter().zip(templates) {
        let variable = field.tag.get("variable");
        let trim = field.tag.code("trim_type");
        let like = Value::new("", field.kind).formatted(Format::of(field.tag));
        let text = match (&template.0[..], &of_copy) {
            ([Part::OfCopy(what)], Some((name, _))) if what == "Partition.ID" => name.clone(),
            ([Part::OfCopy(what)], Some((_, number))) if what == "Partition.Number" => {
                number.clone()
            }
            _ if sql::trimmed("", &trim).is_empty() => {
                let value = step.variable_constant(variable, &like);
                step.add(&field.name, value);
                continue;
            }
            _ => {
                Value::new(sql::trimmed(&step.in_sql(variable), &trim), Kind::Text).perhaps_empty()
            }
        };
        step.add(&field.name, text.formatted(like.format).to(field.kind));
    }
}
