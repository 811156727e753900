//! Puts the errors of DataFusion and Arrow in the manual's words.

use std::sync::LazyLock;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use regex::{Captures, Regex};

/// Where the noise after a cause starts. A wrong call gets a line for each signature that was
/// tried, and a misspelt one gets the nearest name, however far.
const NOISE: [&str; 5] = [
    "\nThis issue was likely caused",
    ",Error during planning",
    " No function matches",
    "\nDid you mean",
    " (DataType: ",
];

/// The dump of a syntax tree, which starts with the name of its top node.
static SYNTAX_TREE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?s)\b([A-Z]\w+)(?:\(\w+)* \{ \w+: .*").ok());

/// The dump of a regular expression's fault, with the pattern and the cause.
static BAD_PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"(?s).*regex parse error:\n    ([^\n]*)\n.*\nerror: ([^\n]*).*").ok()
});

/// A user's text in quotes, or else Arrow's name for a type with its unit or its digits.
static TYPE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let quoted = r#"'[^']*'|`[^`]*`|"[^"]*""#;
    let names = "Boolean|U?Int\\d+|Float\\d+|Decimal\\d*|(?:Large)?(?:Utf8|Binary|List)(?:View)?|String\
        |Date\\d+|Time\\d+|Timestamp|Duration|Interval|Struct|Map|Numeric";
    let details = r#"\((\d+, -?\d+|[mµun]?s(?:, "[^"]*")?|YearMonth|DayTime|MonthDayNano)\)"#;
    Regex::new(&format!(r"{quoted}|\b({names})(?:Array)?\b(?:{details})?")).ok()
});

/// Whether an expression could not be typed, or a value not be converted.
pub(crate) fn is_type_error(error: &DataFusionError) -> bool {
    match error.find_root() {
        DataFusionError::ArrowError(cause, _) => {
            matches!(
                **cause,
                ArrowError::CastError(_) | ArrowError::ParseError(_)
            )
        }
        root => matches!(root, DataFusionError::Plan(_)),
    }
}

/// The cause alone, without the layers that it passed through.
pub(crate) fn describe(error: &DataFusionError) -> String {
    let message = match error.find_root() {
        DataFusionError::ArrowError(cause, _) => cause.to_string(),
        DataFusionError::SQL(cause, _) => {
            return cause
                .to_string()
                .replace("sql parser error", "invalid SQL")
                .replace('\0', "");
        }
        root => root.message().into_owned(),
    };
    let cause = NOISE.iter().fold(message.as_str(), |cause, noise| {
        cause.split(noise).next().unwrap_or(cause)
    });
    let cause = cause
        .rsplit("Error during planning: ")
        .next()
        .unwrap_or(cause);
    let cause = cause
        .replace('\0', "")
        .replace("Compute error: Execution error: ", "")
        .replace("Cast error: Cannot", "Cannot")
        // Arrow names this type whichever decimal was asked for.
        .replace("Decimal128(38, 10) type", "decimal type")
        .replace("ast node in sqltorel:", "SQL:")
        .replace("ast node", "SQL:");
    let (Some(tree), Some(pattern), Some(types)) = (&*SYNTAX_TREE, &*BAD_PATTERN, &*TYPE) else {
        return cause;
    };
    let cause = pattern.replace(&cause, "`$1` is no regular expression: $2");
    types
        .replace_all(&tree.replace(&cause, "$1"), type_in_our_words)
        .into_owned()
}

fn type_in_our_words(found: &Captures<'_>) -> String {
    let Some(name) = found.get(1).map(|name| name.as_str()) else {
        return found[0].to_owned();
    };
    let details = found.get(2).map(|details| details.as_str());
    let ours = match name.trim_start_matches("Large").trim_end_matches("View") {
        "Int8" => "tinyint",
        "Int16" => "smallint",
        "Int32" => "int",
        "Int64" => "bigint",
        "Float32" => "real",
        "Float64" => "double",
        "Utf8" | "String" => "text",
        "Numeric" => "a number",
        "Date32" | "Date64" => "date",
        "Time32" | "Time64" => "time",
        "Timestamp" if details.is_some_and(|unit| unit.contains(',')) => "timestamptz",
        decimal if decimal.starts_with("Decimal") => {
            let digits = details.map(|digits| format!("({})", digits.replace(' ', "")));
            return format!("decimal{}", digits.unwrap_or_default());
        }
        other => return other.to_lowercase(),
    };
    ours.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(message: &str) -> String {
        describe(&DataFusionError::Plan(message.to_owned()))
    }

    #[test]
    fn types_get_their_names_and_quoted_text_stays() {
        assert_eq!(
            described(r#"Cannot cast 'Int64' from List(Timestamp(µs, "UTC")) to Decimal128(5, 2)"#),
            "Cannot cast 'Int64' from list(timestamptz) to decimal(5,2)"
        );
    }

    #[test]
    fn a_syntax_tree_is_cut_down_to_its_top() {
        let dump = r#"Unsupported ast node Pivot { table: Table { name: ObjectName([]) } }"#;
        assert_eq!(described(dump), "Unsupported SQL: Pivot");
    }
}
