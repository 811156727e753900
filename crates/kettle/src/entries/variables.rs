//! SET_VARIABLES.

use anabranch_pipeline::parameter_name;
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::{Value as Json, json};

use crate::names::scope_named;
use crate::secret::is_secret;
use crate::step::Step;
use crate::variables::{Part, Template};

/// A `set` has one source and one scope, so an entry with several becomes as many tasks.
pub(super) fn set(step: &mut Step<'_>) -> Json {
    let xml = step.xml;
    let mut tasks = Vec::new();
    let file_scope = scope_named(&xml.code("file_variable_type"));
    if xml.text("filename").is_some() {
        tasks.push((
            json!({"properties": step.path_in(xml.get("filename"))}),
            file_scope,
        ));
    }
    let replaces = xml.is("replacevars");
    let mut values = IndexMap::<&str, (Template, &str)>::new();
    for tag in xml.all("fields/field") {
        let Some(name) = tag.text("variable_name") else {
            continue;
        };
        step.note_variable(name, tag);
        // Kettle looks for variables in a value again wherever that is used, so they count without `replacevars` too.
        let mut value = step.template(tag.get("variable_value")).anywhere();
        if is_secret(name) && value.plain().is_some_and(|it| !it.is_empty()) {
            step.differs(&format!(
                "takes `{name}` from the environment, since it may be a secret"
            ));
            value = Template(vec![Part::Variable(name.to_owned(), None)]);
        }
        let earlier = |part: Part| match &part {
            Part::Variable(other, _) if replaces => values
                .get(other.as_str())
                .map_or(vec![part.clone()], |(it, _)| it.0.clone()),
            _ => vec![part],
        };
        let value = Template(value.0.into_iter().flat_map(earlier).collect());
        values.insert(name, (value, scope_named(&tag.code("variable_type"))));
    }
    for scope in values
        .values()
        .map(|(_, scope)| *scope)
        .unique()
        .collect_vec()
    {
        let own = values.iter().filter(|(_, (_, own))| *own == scope);
        let own: Json = own
            .map(|(name, (value, _))| (parameter_name(name), value.in_yaml(step.draft)))
            .collect();
        tasks.push((json!({"values": own}), scope));
    }
    let tasks = tasks.into_iter().map(|(set, scope)| match scope {
        "workflow" => json!({"set": set}),
        _ => json!({"set": set, "scope": scope}),
    });
    Json::from_iter(tasks)
}
