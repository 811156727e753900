//! `${name:sql}`, which puts a parameter's text into SQL, for the places where no value can be bound.
//!
//! The text may be any piece of a statement. It may not end the quotes that it stands in, start a
//! comment, or start another statement, unless it is all of the SQL.

use anabranch_pipeline::{Diagnostic, Parameters};
use datafusion::sql::sqlparser::dialect::Dialect as Grammar;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer, Whitespace};

const END: &str = ":sql}";
/// Stands for a value while the tokens around it are found.
const STAND_IN: &str = "anabranch_spliced_value";

/// `sql` with the text of each such parameter in its place.
pub(crate) fn splice(
    sql: &str,
    grammar: &dyn Grammar,
    parameters: &Parameters,
) -> Result<String, Diagnostic> {
    let (texts, names) = cut_at_references(sql);
    if names.is_empty() {
        return Ok(sql.to_owned());
    }
    if let [name] = names[..]
        && texts.iter().all(|text| text.trim().is_empty())
    {
        return parameters.text_of(name);
    }
    let outline = texts.join(STAND_IN);
    let tokens = Tokenizer::new(grammar, &outline).tokenize();
    let tokens = tokens.map_err(|error| Diagnostic::new(format!("invalid SQL: {error}")))?;
    let places = tokens
        .iter()
        .flat_map(|token| std::iter::repeat_n(token, token.to_string().matches(STAND_IN).count()));
    let mut result = texts[0].to_owned();
    for ((name, place), after) in names.iter().zip(places).zip(&texts[1..]) {
        let is_code = matches!(place, Token::Word(word) if word.quote_style.is_none());
        // In a comment, a parameter needs no value.
        if !matches!(place, Token::Whitespace(_)) {
            let value = parameters.text_of(name)?;
            if !stays_in_place(&value, place, grammar) {
                let cause = format!("the value of `{name}` would change the SQL around it");
                return Err(Diagnostic::new(cause).help(
                    "it cannot hold a lone quote or bracket, a comment or a `;`; to give any value, bind it as $name",
                ));
            }
            append(&mut result, &value, is_code);
        }
        append(&mut result, after, is_code);
    }
    Ok(result)
}

/// Adds `more` to `sql`. Outside quotes, the two must not meet to start a comment.
fn append(sql: &mut String, more: &str, is_code: bool) {
    let meeting = sql.chars().next_back().zip(more.chars().next());
    if is_code && matches!(meeting, Some(('-', '-') | ('/', '*'))) {
        sql.push(' ');
    }
    *sql += more;
}

/// The texts around each `${name:sql}`, and the names.
fn cut_at_references(sql: &str) -> (Vec<&str>, Vec<&str>) {
    let is_in_name = |character: char| character.is_alphanumeric() || character == '_';
    let mut texts = Vec::new();
    let mut names = Vec::new();
    let mut done = 0;
    for (end, _) in sql.match_indices(END) {
        let Some(before) = sql[done..end]
            .trim_end_matches(is_in_name)
            .strip_suffix("${")
        else {
            continue;
        };
        texts.push(before);
        names.push(&sql[done + before.len() + "${".len()..end]);
        done = end + END.len();
    }
    texts.push(&sql[done..]);
    (texts, names)
}

/// Whether `value` leaves the SQL around the token at its `place` as it is.
fn stays_in_place(value: &str, place: &Token, grammar: &dyn Grammar) -> bool {
    let keeps_quotes = |quote: char| {
        let unescaped = value.replace(&quote.to_string().repeat(2), "");
        !unescaped.contains(quote)
            && !unescaped.ends_with('\\')
            && !value.contains(&format!("\\{quote}"))
    };
    match place {
        Token::Word(word) => match word.quote_style {
            None => is_fragment(value, grammar),
            Some('[') => keeps_quotes(']'),
            Some(quote) => keeps_quotes(quote),
        },
        Token::DoubleQuotedString(_) => keeps_quotes('"'),
        Token::DollarQuotedString(_) => !value.contains('$') && is_fragment(value, grammar),
        Token::Number(..) | Token::Placeholder(_) => is_fragment(value, grammar),
        _ => keeps_quotes('\''),
    }
}

/// Whether `value` is whole tokens, with its brackets in pairs, and with no comment, `;` or parameter.
fn is_fragment(value: &str, grammar: &dyn Grammar) -> bool {
    let Ok(tokens) = Tokenizer::new(grammar, value).tokenize() else {
        return false;
    };
    let depth = tokens.iter().try_fold(0_usize, |depth, token| match token {
        Token::LParen => Some(depth + 1),
        Token::RParen => depth.checked_sub(1),
        Token::SemiColon
        | Token::Placeholder(_)
        | Token::Whitespace(
            Whitespace::SingleLineComment { .. } | Whitespace::MultiLineComment(_),
        ) => None,
        Token::Word(word) if word.value.starts_with('$') => None,
        _ => Some(depth),
    });
    depth == Some(0)
}

#[cfg(test)]
mod tests {
    use anabranch_pipeline::{ColumnType, Parameter};
    use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;

    use super::*;

    fn spliced(sql: &str, value: &str) -> Option<String> {
        let mut parameters = Parameters::default();
        let parameter = Parameter {
            text: Some(value.to_owned()),
            column_type: ColumnType::Text,
            span: None,
            may_be_data: true,
        };
        parameters.insert("x", parameter).unwrap();
        splice(sql, &PostgreSqlDialect {}, &parameters).ok()
    }

    #[test]
    fn a_piece_of_a_statement_goes_where_it_is_named() {
        for (sql, value, expected) in [
            ("from t_${x:sql}.a", "b", "from t_b.a"),
            (
                "where ${x:sql} -- ${y:sql}",
                "f(a) = ';'",
                "where f(a) = ';' -- ",
            ),
            ("date '${x:sql}'", "it''s", "date 'it''s'"),
            ("\"${x:sql}\"", "it's", "\"it's\""),
            (" ${x:sql}", "a; b", "a; b"),
        ] {
            assert_eq!(spliced(sql, value).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_value_cannot_leave_its_place() {
        for (sql, value) in [
            ("a = '${x:sql}'", "a' or '1' = '1"),
            ("a = '${x:sql}'", "a\\"),
            ("\"${x:sql}\"", "a\".\"b"),
            ("a = ${x:sql} and b", "1 --"),
            ("a = ${x:sql}", "1; drop table t"),
            ("(a = ${x:sql})", "1) or (true"),
            ("a = ${x:sql}", "'open"),
            ("a = ${x:sql}", "$password"),
        ] {
            assert_eq!(spliced(sql, value), None, "{value}");
        }
    }
}
