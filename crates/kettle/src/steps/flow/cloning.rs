//! CloneRow.

use crate::step::Step;
use crate::value::{Kind, Value};

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    xml.skip("nrclones|nrclonefield");
    let clones = match xml.is("nrcloneinfield") {
        true => step.field(xml.get("nrclonefield")).1.to(Kind::Integer),
        false => step.variable_constant(xml.get("nrclones"), &Value::new("", Kind::Integer)),
    };
    let column = step.temporary_name("clone");
    let number = step.set(
        &column,
        Value::new(
            format!("range(greatest({}, 0) + 1)", clones.sql),
            Kind::Integer,
        ),
    );
    step.explode(&[column], None, false);
    let fields = [
        (
            "addcloneflag",
            "cloneflagfield",
            Value::new(format!("{} > 0", number.sql), Kind::Boolean),
        ),
        ("addclonenum", "clonenumfield", number),
    ];
    for (_, option, value) in fields
        .into_iter()
        .filter(|(flag, option, _)| xml.text_if(flag, option).is_some())
    {
        let name = step.fixed(xml.get(option));
        step.add(&name, value);
    }
}
