//! The names of `key=value` folders, as Hive spells them.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

/// The name of a Hive folder whose value is null.
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// What Hive escapes in a folder's name.
const HIVE_ESCAPED: &AsciiSet = &CONTROLS
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'\'')
    .add(b'*')
    .add(b'/')
    .add(b':')
    .add(b'=')
    .add(b'?')
    .add(b'\\')
    .add(b'[')
    .add(b']')
    .add(b'^')
    .add(b'{');

pub(crate) fn parse_hive_folder(name: &str) -> Option<(String, Option<String>)> {
    let (key, value) = name.split_once('=')?;
    let decode = |text| {
        percent_decode_str(text)
            .decode_utf8()
            .map_or_else(|_| text.to_owned(), |text| text.into_owned())
    };
    Some((decode(key), (value != HIVE_NULL).then(|| decode(value))))
        .filter(|(key, _)| !key.is_empty() && !anabranch_core::names::is_hidden(key))
}

/// The name of the folder for one value of a key. Whatever they hold, it is one visible path
/// component.
pub fn hive_folder(key: &str, value: Option<&str>) -> String {
    let encode = |text| utf8_percent_encode(text, HIVE_ESCAPED).to_string();
    let value = match value {
        None => HIVE_NULL.to_owned(),
        Some(HIVE_NULL) => HIVE_NULL.replacen('_', "%5F", 1),
        Some(value) => encode(value),
    };
    let key = encode(key);
    format!(
        "{}={value}",
        key.strip_prefix('.')
            .map_or(key.clone(), |rest| format!("%2E{rest}"))
    )
}
