//! CheckSum: a digest of some fields.

use itertools::Itertools;

use crate::sql;
use crate::step::Step;
use crate::value::{Kind, Value};

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    xml.skip("oldChecksumBehaviour");
    let bytes = hashed_text(step);
    let method = xml.code("checksumtype");
    let digest = match method.as_str() {
        "md5" => format!("decode(md5({bytes}), 'hex')"),
        "crc32" | "adler32" | "sha-1" | "sha-256" | "sha-384" | "sha-512" => {
            format!("{}({bytes})", method.replace('-', ""))
        }
        _ => return step.refuse_code(xml.get("checksumtype"), ""),
    };
    let is_old = !step.file.is_hop() && xml.flag("compatibilityMode") != Some(false);
    let value = match xml.code("resultType").as_str() {
        _ if method.ends_with("32") => Value::new(digest, Kind::Integer),
        "binary" => Value::new(digest, Kind::Binary),
        "hexadecimal" if is_old => {
            let what =
                "spells its digest in the old way, which depends on the machine's character set";
            return step.refuse(
                xml.get("compatibilityMode"),
                what,
                "switch the compatibility mode off",
            );
        }
        "hexadecimal" if method == "md5" => Value::new(format!("md5({bytes})"), Kind::Text),
        "hexadecimal" => Value::new(format!("encode({digest}, 'hex')"), Kind::Text),
        _ => Value::new(
            format!("array_to_string(byte_values({digest}), '-')"),
            Kind::Text,
        ),
    };
    let name = step.field_name(xml.get("resultfieldName"));
    step.add(&name, value);
}

fn hashed_text(step: &mut Step<'_>) -> String {
    let xml = step.xml;
    let fields = step.fields_or_all("fields/field/name");
    let method = xml.code("evaluationMethod");
    let texts = fields
        .iter()
        .map(|(name, value)| match (method.as_str(), value.kind) {
            ("pentaho_strings", _) => value.text(),
            (_, Kind::Boolean) => format!("cast({} as text)", value.sql),
            (_, Kind::Date) => sql::call("as_text", &value.sql, &["EEE MMM dd HH:mm:ss zzz yyyy"]),
            (_, Kind::Timestamp | Kind::BigNumber | Kind::Unknown) => {
                step.differs(&format!(
                "hashes `{name}` as it prints it, which is Java's way only for a text or an integer"
            ));
                value.plain_text()
            }
            _ => value.plain_text(),
        });
    let texts = texts.collect_vec();
    let [before, between, after] = ["prefix", "fieldSeparatorString|separator", "suffix"]
        .map(|it| sql::text(&step.fixed(xml.get(it))));
    let all = match &texts[..] {
        _ if method.ends_with("strings") => {
            format!(
                "concat_ws({between}, {})",
                texts
                    .iter()
                    .map(|text| format!("coalesce({text}, 'null')"))
                    .join(", ")
            )
        }
        [only] => only.clone(),
        // Nulls are passed over, and a row of nothing else has no checksum.
        _ => {
            let all = texts.join(", ");
            sql::case(
                [(
                    format!("coalesce({all}) is not null"),
                    format!("concat_ws({between}, {all})"),
                )],
                None,
            )
        }
    };
    [before, sql::operand(&all), after]
        .iter()
        .filter(|part| *part != "''")
        .join(" || ")
}
