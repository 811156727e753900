//! RandomValue.

use crate::step::Step;
use crate::value::{Kind, Value};

pub(super) fn translate(step: &mut Step<'_>) {
    step.begin_or_generate();
    for tag in step.xml.all("fields/field") {
        let (sql, kind) = match tag.code("type").as_str() {
            "random number" => ("random()", Kind::Number),
            "random integer" => (
                "cast(floor(random() * 4294967296) as bigint) - 2147483648",
                Kind::Integer,
            ),
            "random string" => ("substr(md5(uuid()), 1, 13)", Kind::Text),
            "random uuid" | "random uuid4" => ("uuid()", Kind::Text),
            "random machmacmd5" => ("md5(uuid())", Kind::Text),
            "random machmacsha1" => ("encode(sha1(uuid()), 'hex')", Kind::Text),
            _ => {
                step.refuse_code(tag.get("type"), "");
                ("", Kind::Unknown)
            }
        };
        let name = step.field_name(tag.get("name"));
        step.add(&name, Value::new(sql, kind));
    }
}
