//! The Calculator. The type of A rules each calculation, and the result is then converted to the
//! type that is asked for.

use super::strings;
use crate::sql;
use crate::step::Step;
use crate::value::{Format, Kind, Value};
use crate::xml::Tag;

/// Java's rounding modes by their numbers, from -1.
const MODES: [&str; 8] = [
    "half_ceiling",
    "up",
    "down",
    "ceiling",
    "floor",
    "half_up",
    "half_down",
    "half_even",
];

/// Calculations on times: the code, the SQL, and the result's type.
const OF_TIMES: [(&str, &str, Kind); 24] = [
    ("ADD_DAYS", "date_add('day', {n}, {a})", Kind::Date),
    ("ADD_MONTHS", "date_add('month', {n}, {a})", Kind::Date),
    ("ADD_HOURS", "date_add('hour', {n}, {a})", Kind::Date),
    ("ADD_MINUTES", "date_add('minute', {n}, {a})", Kind::Date),
    ("ADD_SECONDS", "date_add('second', {n}, {a})", Kind::Date),
    (
        "REMOVE_TIME_FROM_DATE",
        "as_timestamp(cast({a} as date))",
        Kind::Date,
    ),
    (
        "FIRST_DAY_OF_MONTH",
        "date_add('day', 1 - day({a}), {a})",
        Kind::Date,
    ),
    (
        "LAST_DAY_OF_MONTH",
        "date_add('day', -1, date_add('month', 1, date_add('day', 1 - day({a}), {a})))",
        Kind::Date,
    ),
    ("YEAR_OF_DATE", "year({a})", Kind::Integer),
    ("QUARTER_OF_DATE", "(month({a}) + 2) // 3", Kind::Integer),
    ("MONTH_OF_DATE", "month({a})", Kind::Integer),
    ("DAY_OF_MONTH", "day({a})", Kind::Integer),
    (
        "DAY_OF_YEAR",
        "as_bigint(date_part('doy', {a}))",
        Kind::Integer,
    ),
    (
        "DAY_OF_WEEK",
        "as_bigint(date_part('dow', {a})) + 1",
        Kind::Integer,
    ),
    (
        "WEEK_OF_YEAR",
        "as_bigint(as_text({a}, 'w'))",
        Kind::Integer,
    ),
    (
        "WEEK_OF_YEAR_ISO8601",
        "as_bigint(date_part('week', {a}))",
        Kind::Integer,
    ),
    (
        "YEAR_OF_DATE_ISO8601",
        "as_bigint(date_part('isoyear', {a}))",
        Kind::Integer,
    ),
    (
        "HOUR_OF_DAY",
        "as_bigint(date_part('hour', {a}))",
        Kind::Integer,
    ),
    (
        "MINUTE_OF_HOUR",
        "as_bigint(date_part('minute', {a}))",
        Kind::Integer,
    ),
    (
        "SECOND_OF_MINUTE",
        "as_bigint(as_text({a}, 's'))",
        Kind::Integer,
    ),
    ("DATE_DIFF", "date_diff('day', {t}, {a})", Kind::Integer),
    ("DATE_DIFF_HR", "date_diff('hour', {t}, {a})", Kind::Integer),
    (
        "DATE_DIFF_MN",
        "date_diff('minute', {t}, {a})",
        Kind::Integer,
    ),
    (
        "DATE_DIFF_SEC",
        "date_diff('second', {t}, {a})",
        Kind::Integer,
    ),
];

/// Calculations on texts, beside those that StringOperations has too.
const OF_TEXTS: [(&str, &str, Kind); 13] = [
    (
        "STRING_LEN",
        "as_bigint(coalesce(length({a}), 0))",
        Kind::Integer,
    ),
    (
        "LEVENSHTEIN_DISTANCE",
        "as_bigint(levenshtein({a}, {b}))",
        Kind::Integer,
    ),
    (
        "DAMERAU_LEVENSHTEIN",
        "damerau_levenshtein({a}, {b})",
        Kind::Integer,
    ),
    ("JARO", "jaro({a}, {b})", Kind::Number),
    ("JARO_WINKLER", "jaro_winkler({a}, {b})", Kind::Number),
    ("SOUNDEX", "soundex({a})", Kind::Text),
    ("UPPER_CASE", "full_upper({a})", Kind::Text),
    ("LOWER_CASE", "fold_case({a})", Kind::Text),
    (
        "BYTE_TO_HEX_ENCODE",
        "upper(encode(as_binary({a}), 'hex'))",
        Kind::Text,
    ),
    (
        "HEX_TO_BYTE_DECODE",
        "as_text(decode(lower({a}), 'hex'))",
        Kind::Text,
    ),
    (
        "BASE64_ENCODE",
        "encode(as_binary({a}), 'base64')",
        Kind::Text,
    ),
    (
        "BASE64_ENCODE_PADDED",
        "encode(as_binary({a}), 'base64') || repeat('=', (3 - octet_length({a}) % 3) % 3)",
        Kind::Text,
    ),
    (
        "BASE64_DECODE",
        "as_text(decode(rtrim({a}, '='), 'base64'))",
        Kind::Text,
    ),
];

struct Calculation<'s, 'a> {
    step: &'s mut Step<'a>,
    tag: Tag<'a>,
    wanted: Option<Kind>,
}

pub(super) fn translate(step: &mut Step<'_>) {
    step.begin();
    step.xml.skip("failIfNoFile");
    for tag in step.xml.all("calculation") {
        let name = step.field_name(tag.get("field_name"));
        let wanted = step.kind(tag.get("value_type"));
        let code = tag.code("calc_type").to_uppercase();
        let result = Calculation { step, tag, wanted }.result(&code);
        tag.skip("field_a|field_b|field_c");
        let (value, usual) = result.unwrap_or_else(|| {
            step.refuse_code(tag.get("calc_type"), "write it as SQL in a `derive`");
            Default::default()
        });
        let name = step.rows.free(&name);
        let length = tag.number("value_length").filter(|length| *length >= 0);
        step.set(
            &name,
            Value {
                length,
                ..value.formatted(Format::of(tag)).to(wanted.unwrap_or(usual))
            },
        );
        if tag.is("remove") {
            step.discard(&name);
        }
    }
}

impl Calculation<'_, '_> {
    fn operand(&mut self, letter: char) -> Value {
        self.step.field(self.tag.get(&format!("field_{letter}"))).1
    }

    /// The value, and the type that it gets if none is asked for.
    fn result(&mut self, code: &str) -> Option<(Value, Kind)> {
        if code == "CONSTANT" {
            let like =
                Value::new("", self.wanted.unwrap_or(Kind::Text)).formatted(Format::of(self.tag));
            return Some((
                self.step.constant(self.tag.get("field_a"), &like),
                like.kind,
            ));
        }
        let a = self.operand('a');
        let by_table = |table: &[(&str, &'static str, Kind)]| {
            table.iter().find(|it| it.0 == code).map(|it| (it.1, it.2))
        };
        let value = if let Some((pattern, kind)) = by_table(&OF_TIMES) {
            Value::new(self.filled(pattern, a.to(Kind::Date).sql), kind)
        } else if let Some((pattern, kind)) = by_table(&OF_TEXTS) {
            Value::new(self.filled(pattern, a.plain_text()), kind)
        } else if let Some(text) =
            strings::operation(code, &a.plain_text(), self.step.file.is_hop())
        {
            Value::new(text, Kind::Text).perhaps_empty()
        } else {
            return self
                .other(code, &a)
                .or_else(|| self.rounding(code, &a))
                .or_else(|| self.arithmetic(code, &a));
        };
        Some((value.clone(), value.kind))
    }

    /// Fills in A, and B as a number, a time or a text. A name that holds braces stays as it is.
    fn filled(&mut self, pattern: &str, a: String) -> String {
        let pieces = pattern
            .split(['{', '}'])
            .enumerate()
            .map(|(index, piece)| match piece {
                _ if index % 2 == 0 => piece.to_owned(),
                "a" => a.clone(),
                "n" => self.operand('b').to(Kind::Integer).sql,
                "t" => self.operand('b').to(Kind::Date).sql,
                _ => self.operand('b').plain_text(),
            });
        pieces.collect()
    }

    fn other(&mut self, code: &str, a: &Value) -> Option<(Value, Kind)> {
        let b =
            (code != "COPY_FIELD" && self.tag.text("field_b").is_some()).then(|| self.operand('b'));
        // A database's column that is added up into a String is taken for one.
        let is_text =
            a.kind == Kind::Text || a.kind == Kind::Unknown && self.wanted == Some(Kind::Text);
        let value = match (code, b) {
            ("COPY_FIELD" | "COPY_OF_FIELD", _) => a.with(&a.sql),
            ("NVL", Some(b)) => Value {
                may_be_empty: a.may_be_empty || b.may_be_empty,
                ..a.with(format!("coalesce({}, {})", a.sql, b.to(a.kind).sql))
            },
            ("ADD" | "ADD3", Some(b)) if is_text => {
                let all = [a.clone(), b]
                    .into_iter()
                    .chain((code == "ADD3").then(|| self.operand('c')));
                let texts: Vec<_> = all.map(|value| value.to(Kind::Text).operand()).collect();
                Value {
                    may_be_empty: a.may_be_empty,
                    ..Value::new(texts.join(" || "), Kind::Text)
                }
            }
            ("ADD", Some(b)) if a.kind == Kind::Boolean => {
                let [a, b] = [a, &b].map(|value| value.to(Kind::Boolean).to(Kind::Integer).sql);
                Value::new(format!("{a} + {b} > 0"), Kind::Boolean)
            }
            ("MULTIPLY", Some(b)) if a.kind == Kind::Text || b.kind == Kind::Text => {
                let (text, times) = if a.kind == Kind::Text {
                    (a, &b)
                } else {
                    (&b, a)
                };
                Value::new(
                    format!("repeat({}, {})", text.sql, times.to(Kind::Integer).sql),
                    Kind::Text,
                )
                .perhaps_empty()
            }
            ("DATE_DIFF_MSEC", Some(b)) => self.milliseconds(a, &b),
            ("SUBTRACT", Some(b)) if a.kind.is_time() => self.milliseconds(a, &b),
            ("ADD_TIME_TO_DATE", Some(b)) => {
                let mask = self
                    .tag
                    .text("field_c")
                    .map_or(sql::text("HH:mm:ss"), |_| self.operand('c').text());
                let time = format!(
                    "coalesce(as_bigint(java_as_timestamp({}, {mask})) % 86400000, 0)",
                    b.text()
                );
                Value::new(
                    format!("date_add('millisecond', {time}, {})", a.to(Kind::Date).sql),
                    Kind::Date,
                )
            }
            _ => return None,
        };
        Some((value.clone(), value.kind))
    }

    fn milliseconds(&self, a: &Value, b: &Value) -> Value {
        Value::new(
            format!(
                "date_diff('millisecond', {}, {})",
                b.to(Kind::Date).sql,
                a.to(Kind::Date).sql
            ),
            Kind::Integer,
        )
    }

    fn rounding(&mut self, code: &str, a: &Value) -> Option<(Value, Kind)> {
        let modes = MODES.map(sql::text).join(", ");
        let mut whole = |letter| self.operand(letter).to(Kind::Integer).operand();
        let (places, mode, usual) = match code {
            "ROUND_1" => ("0".to_owned(), sql::text("half_ceiling"), Kind::Integer),
            "ROUND_2" => (whole('b'), sql::text("half_ceiling"), Kind::Number),
            "ROUND_STD_1" => ("0".to_owned(), sql::text("half_up"), Kind::Integer),
            "ROUND_STD_2" => (whole('b'), sql::text("half_up"), Kind::Number),
            "ROUND_CUSTOM_1" => (
                "0".to_owned(),
                format!("[{modes}][{} + 2]", whole('b')),
                Kind::Number,
            ),
            "ROUND_CUSTOM_2" => (
                whole('b'),
                format!("[{modes}][{} + 2]", whole('c')),
                Kind::Number,
            ),
            "CEIL" => ("0".to_owned(), sql::text("ceiling"), Kind::Integer),
            "FLOOR" => ("0".to_owned(), sql::text("floor"), Kind::Integer),
            _ => return None,
        };
        Some((
            Value::new(format!("round_by({}, {places}, {mode})", a.sql), a.kind),
            usual,
        ))
    }

    fn arithmetic(&mut self, code: &str, a: &Value) -> Option<(Value, Kind)> {
        let kind = if code == "REMAINDER" {
            self.wanted.unwrap_or(a.kind)
        } else {
            a.kind
        };
        if !kind.is_numeric() && kind != Kind::Unknown {
            return None;
        }
        let divides = ["DIVIDE", "PERCENT_1", "PERCENT_2", "PERCENT_3"].contains(&code);
        let is_whole =
            kind == Kind::Integer || kind == Kind::Unknown && self.wanted == Some(Kind::Integer);
        if divides && kind == Kind::Unknown {
            let how = if is_whole {
                "cuts the quotient, which Kettle would round unless"
            } else {
                "keeps the fraction, which Kettle would cut if"
            };
            self.step
                .differs(&format!("{how} {} is an integer in the database", a.sql));
        }
        let a = a.to(kind).operand();
        let by = if is_whole { "//" } else { "/" };
        let mut next = |letter| self.operand(letter).to(kind).operand();
        let (sql, is_double) = match code {
            "ADD" => (format!("{a} + {}", next('b')), false),
            "ADD3" => (format!("{a} + {} + {}", next('b'), next('c')), false),
            "SUBTRACT" => (format!("{a} - {}", next('b')), false),
            "MULTIPLY" => (format!("{a} * {}", next('b')), false),
            "REMAINDER" => (format!("{a} % {}", next('b')), false),
            "SQUARE" => (format!("{a} * {a}"), false),
            "ABS" => (format!("abs({a})"), false),
            "COMBINATION_1" => (format!("{a} + {} * {}", next('b'), next('c')), false),
            "DIVIDE" => (format!("{a} {by} {}", next('b')), !is_whole),
            "PERCENT_1" => (format!("100 * {a} {by} {}", next('b')), !is_whole),
            "PERCENT_2" => (format!("{a} - {a} * {} {by} 100", next('b')), !is_whole),
            "PERCENT_3" => (format!("{a} + {a} * {} {by} 100", next('b')), !is_whole),
            "SQUARE_ROOT" => (format!("sqrt({a})"), true),
            "COMBINATION_2" => (format!("sqrt({a} * {a} + {0} * {0})", next('b')), true),
            _ => return None,
        };
        let value = match kind {
            _ if is_double => Value::new(sql, Kind::Number).to(kind),
            // A sum or a product of decimals has another scale.
            Kind::BigNumber => Value::new(sql, Kind::Unknown).to(kind),
            _ => Value::new(sql, kind),
        };
        Some((
            value,
            if code == "ABS" {
                Kind::Integer
            } else {
                Kind::Number
            },
        ))
    }
}
