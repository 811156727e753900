//! Spells SQL. Whatever comes from the file goes through [`name`] or [`text`].

use itertools::Itertools;

/// The words that the parser takes for something else than a column.
const RESERVED: &str = "all and any array as asc at between by case cast ceil collate connect_by_root convert cross \
    current_catalog current_date current_time current_timestamp current_user default desc distinct div else end escape \
    except exists extract false filter floor for from group having ignore ilike in interval into is join lambda left \
    like limit localtime localtimestamp map match not null nulls offset on or order over overlay overlaps position \
    prior regexp respect right rlike safe_cast select session_user similar some struct substr substring then trim true \
    try_cast union unnest user using when where with within xor";

pub(crate) fn name(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !RESERVED
            .split_whitespace()
            .any(|word| word.eq_ignore_ascii_case(name));
    if is_plain {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}

pub(crate) fn text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A call, without the empty texts at its end, which stand for the defaults.
pub(crate) fn call(function: &str, value: &str, options: &[&str]) -> String {
    let given = options
        .iter()
        .rposition(|option| !option.is_empty())
        .map_or(0, |last| last + 1);
    format!(
        "{function}({value}{})",
        options[..given]
            .iter()
            .map(|option| format!(", {}", text(option)))
            .join("")
    )
}

/// In brackets, unless it is one word, one literal or one call.
pub(crate) fn operand(sql: &str) -> String {
    let mut depth = 0;
    let mut quote = None;
    let is_compound = sql.chars().any(|c| {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some(c),
            (None, '(' | '[') => depth += 1,
            (None, ')' | ']') => depth -= 1,
            (None, _) => return depth == 0 && matches!(c, ' ' | '-'),
        }
        false
    });
    if is_compound {
        format!("({sql})")
    } else {
        sql.to_owned()
    }
}

/// The value of the first branch whose condition holds.
pub(crate) fn case(
    branches: impl IntoIterator<Item = (String, String)>,
    otherwise: Option<&str>,
) -> String {
    let branches = branches
        .into_iter()
        .map(|(condition, value)| format!("when {condition} then {value}"))
        .join(" ");
    match otherwise {
        _ if branches.is_empty() => otherwise.unwrap_or("null").to_owned(),
        Some(value) => format!("case {branches} else {value} end"),
        None => format!("case {branches} end"),
    }
}

/// True where `condition` is false or null.
pub(crate) fn not(condition: &str) -> String {
    format!("{} is not true", operand(condition))
}

/// The window of the rows that agree on `columns`, with a `frame`.
pub(crate) fn over(columns: &[String], frame: &str) -> String {
    let partition = (!columns.is_empty()).then(|| format!("partition by {}", columns.join(", ")));
    format!(
        "over ({})",
        partition
            .iter()
            .map(String::as_str)
            .chain([frame])
            .join(" ")
            .trim_end()
    )
}

/// Kettle's `trim_type`, which removes only spaces.
pub(crate) fn trimmed(sql: &str, trim_type: &str) -> String {
    match trim_type {
        "left" => format!("ltrim({sql})"),
        "right" => format!("rtrim({sql})"),
        "both" => format!("btrim({sql})"),
        _ => sql.to_owned(),
    }
}
