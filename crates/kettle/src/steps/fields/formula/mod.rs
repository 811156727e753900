//! Formula. Kettle works a formula out with LibFormula, and Hop with Apache POI. Here it becomes SQL as it
//! is parsed (`parser`), by its `operators` and `functions`.
//!
//! Both products have the value "not available", which is null here. In Kettle a null field is that too. In
//! Hop it is a blank cell, which counts as 0 or as an empty text.

mod functions;
mod operators;
mod parser;
mod term;

use crate::step::Step;
use crate::value::{Kind, Value};
use parser::Parser;
use term::Term;

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    // A formula that replaces a field is known to later ones by its own name too.
    let mut aliases = Vec::new();
    for tag in [xml.all("formula"), xml.all("formulas/formula")].concat() {
        let place = tag.get("formula_string|formula");
        let text = step.fixed(place);
        let kind = step.kind(tag.get("value_type")).unwrap_or_default();
        let is_hop = step.file.is_hop();
        let has_blanks = is_hop && !tag.is("set_na");
        let field = |name: &str| {
            let replaced = aliases.iter().rev().find(|(alias, _)| *alias == name);
            let (_, value) = step
                .rows
                .field(replaced.map_or(name, |(_, field): &(&str, String)| field))?;
            Some(Term::of_field(&value, has_blanks))
        };
        let term = Parser::new(&text, is_hop, kind, &field).formula();
        let value = match term.map(|term| term.into_result(kind, is_hop)) {
            Ok(value) => value,
            Err(cause) => {
                step.refuse(
                    place,
                    &format!("has a formula that is not carried over: {cause}"),
                    "write it as SQL in a `derive`",
                );
                Value::null(Kind::Unknown)
            }
        };
        let value = Value {
            length: tag.number("value_length").filter(|length| *length >= 0),
            ..value
        };
        let name = tag.text("field_name").unwrap_or_default();
        if tag.text("replace_field").is_some() {
            let (replaced, _) = step.field(tag.get("replace_field"));
            step.set(&replaced, value);
            aliases.push((name, replaced));
        } else {
            step.add(name, value);
        }
    }
}
