//! Reads a parameter's text as SQL constants, for `constants($name)` and `in_quotes($name)`.

use anabranch_pipeline::{ColumnType, Diagnostic, Parameters};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

const MAX_DECIMAL_DIGITS: usize = 38;

/// One value to bind. A null has no text.
#[derive(Debug, PartialEq)]
pub(crate) struct Constant {
    pub text: Option<String>,
    pub column_type: ColumnType,
}

/// The constants that the parameter `name` spells.
pub(crate) fn of(parameters: &Parameters, name: &str) -> Result<Vec<Constant>, Diagnostic> {
    let text = parameters.text_of(name)?;
    let constants = parse(&text).ok_or_else(|| {
        Diagnostic::new(format!("the parameter `{name}` is not a list of SQL constants")).help(
            "give numbers, `true`, `false`, `null` or texts in single quotes, with commas between them and no backslash",
        )
    })?;
    // A database's message may quote one constant, and only the whole secret would be masked.
    let is_masked = |text: &str| parameters.redact(text) != text;
    let mut parts = constants.iter().filter_map(|it| it.text.as_deref());
    if is_masked(&text) && !parts.all(is_masked) {
        return Err(Diagnostic::new(format!(
            "`{name}` may be a secret, which `constants` does not take apart"
        ))
        .help(format!("bind it whole, as ${name}")));
    }
    Ok(constants)
}

/// The texts that the parameter `name` spells between single quotes. One that would be no SQL there, or that
/// may be a secret, stays as it is.
pub(crate) fn in_quotes(parameters: &Parameters, name: &str) -> Result<Vec<Constant>, Diagnostic> {
    let text = parameters.text_of(name)?;
    let spelt = parse(&format!("'{text}'")).filter(|_| parameters.redact(&text) == text);
    Ok(spelt.unwrap_or_else(|| {
        vec![Constant {
            text: Some(text),
            column_type: ColumnType::Text,
        }]
    }))
}

fn parse(text: &str) -> Option<Vec<Constant>> {
    // Only some databases take a backslash for an escape.
    if text.contains('\\') {
        return None;
    }
    let mut tokens = Tokenizer::new(&GenericDialect, text).tokenize().ok()?;
    tokens.retain(|token| !token.to_string().trim().is_empty());
    let items = tokens.split(|token| *token == Token::Comma);
    items.map(constant).collect()
}

fn constant(tokens: &[Token]) -> Option<Constant> {
    let (text, column_type) = match tokens {
        [Token::SingleQuotedString(text) | Token::NationalStringLiteral(text)] => {
            (Some(text.clone()), ColumnType::Text)
        }
        [Token::Number(digits, false)] | [Token::Plus, Token::Number(digits, false)] => {
            return number("", digits);
        }
        [Token::Minus, Token::Number(digits, false)] => return number("-", digits),
        [Token::Word(word)] if word.keyword == Keyword::NULL => (None, ColumnType::Text),
        [Token::Word(word)] if matches!(word.keyword, Keyword::TRUE | Keyword::FALSE) => {
            (Some(word.value.to_lowercase()), ColumnType::Boolean)
        }
        _ => return None,
    };
    Some(Constant { text, column_type })
}

/// As in SQL, a number is exact unless it has an exponent.
fn number(sign: &str, digits: &str) -> Option<Constant> {
    let signed = format!("{sign}{digits}");
    let (text, column_type) = if let Ok(integer) = signed.parse::<i64>() {
        (integer.to_string(), ColumnType::BigInt)
    } else if digits.contains(['e', 'E']) {
        (signed, ColumnType::Double)
    } else {
        let places = digits.split_once('.').map_or(0, |(_, after)| after.len());
        let precision = digits.matches(char::is_numeric).count();
        if precision > MAX_DECIMAL_DIGITS {
            return None;
        }
        (signed, ColumnType::Decimal(precision as u8, places as u8))
    };
    Some(Constant {
        text: Some(text),
        column_type,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_constant_has_the_type_that_sql_gives_it() {
        let found = parse("'it''s, ok' , -007,1.50, 2e3, NULL, True, ''").unwrap();
        let expected = [
            (Some("it's, ok"), ColumnType::Text),
            (Some("-7"), ColumnType::BigInt),
            (Some("1.50"), ColumnType::Decimal(3, 2)),
            (Some("2e3"), ColumnType::Double),
            (None, ColumnType::Text),
            (Some("true"), ColumnType::Boolean),
            (Some(""), ColumnType::Text),
        ];
        let found = found.iter().map(|it| (it.text.as_deref(), it.column_type));
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn any_other_sql_is_refused() {
        for text in [
            "",
            "name",
            "1,",
            "1 or true",
            "1 + 1",
            "1 -- x",
            "'a",
            "'a\\'",
            "\"null\"",
            "now()",
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
