//! Kettle's aggregates, by their codes.

use crate::sql;
use crate::step::Step;
use crate::value::{Kind, Value};
use crate::xml::Tag;

/// A sum or a mean has the type of its subject, if that is a number.
fn numeric(subject: &Value) -> Value {
    if subject.kind.is_numeric() || subject.kind == Kind::Unknown {
        subject.clone()
    } else {
        subject.to(Kind::Number)
    }
}

/// The aggregate over the rows that the `filter` clause lets through.
pub(super) fn aggregate(
    step: &mut Step<'_>,
    code: &str,
    subject: &Value,
    argument: Tag<'_>,
    filter: Option<&str>,
) -> Option<Value> {
    let x = subject.or_null();
    let number = numeric(subject);
    let only = |condition: Option<String>| {
        let all: Vec<_> = filter
            .map(str::to_owned)
            .into_iter()
            .chain(condition)
            .collect();
        if all.is_empty() {
            String::new()
        } else {
            format!(" filter (where {})", all.join(" and "))
        }
    };
    let all = only(None);
    let given = only(Some(format!("{} is not null", x.operand())));
    let count = format!("count({}){all}", x.sql);
    let double = x.to(Kind::Number).sql;
    let percentile = |fraction: String, method| {
        format!("array_percentile(array_agg({double}){all}, {fraction}, '{method}')")
    };
    let or_nan = |sql: String| {
        Value::new(
            format!("coalesce({sql}, cast('NaN' as double))"),
            Kind::Number,
        )
    };
    let joined = |separator: String| {
        Value::new(
            format!("string_agg({}, {separator}){all}", x.text()),
            Kind::Text,
        )
    };
    Some(match code {
        "sum" => number.with(summed(&number, format!("sum({}){all}", number.sql))),
        "average" if number.kind == Kind::Integer => {
            number.with(format!("sum({}){all} // {count}", number.sql))
        }
        "average" => {
            if number.kind == Kind::Unknown {
                step.differs(&format!(
                    "keeps the fraction of a mean, which Kettle would cut if {} is an integer in the database",
                    x.sql
                ));
            }
            number.with(summed(&number, format!("avg({}){all}", number.sql)))
        }
        "min" | "max" if x.key() == x.sql => x.with(format!("{code}({}){all}", x.sql)),
        "min" | "max" => x.with(format!(
            "first_value({} order by {}{}){given}",
            x.sql,
            x.key(),
            if code == "max" { " desc" } else { "" }
        )),
        "count_all" => Value::new(count, Kind::Integer),
        "count_any" => Value::new(format!("count(*){all}"), Kind::Integer),
        "count_distinct" => Value::new(format!("count(distinct {}){all}", x.sql), Kind::Integer),
        "first" | "last" => x.with(format!("{code}_value({}){given}", x.sql)),
        "first_incl_null" | "last_incl_null" => subject.with(format!(
            "{}_value({}){all}",
            code.split('_').next()?,
            subject.sql
        )),
        "median" => or_nan(format!("median({double}){all}")),
        "percentile" | "percentile_nearest_rank" => {
            let percent = step
                .variable_constant(argument, &Value::new("", Kind::Number))
                .sql;
            or_nan(percentile(
                format!("{percent} / 100"),
                if code == "percentile" {
                    "exclusive"
                } else {
                    "nearest_rank"
                },
            ))
        }
        "std_dev" => Value::new(format!("stddev_pop({double}){all}"), Kind::Number),
        "std_dev_sample" => {
            let of_one = (format!("{count} = 1"), "cast('NaN' as double)".to_owned());
            Value::new(
                sql::case([of_one], Some(&format!("stddev_samp({double}){all}"))),
                Kind::Number,
            )
        }
        "concat_comma" => joined(sql::text(", ")),
        "concat_string" => joined(step.in_sql(argument)),
        // It is the machine's line break, whatever the code says.
        "concat_string_crlf" => joined("chr(10)".to_owned()),
        "concat_distinct" => {
            let values = format!(
                "array_sort(array_agg(distinct {}){given})",
                if x.kind.is_numeric() {
                    x.sql.clone()
                } else {
                    x.text()
                }
            );
            Value::new(
                format!("array_to_string({values}, {})", step.in_sql(argument)),
                Kind::Text,
            )
        }
        _ => return None,
    })
}

/// A sum of decimals has more digits, and a mean more places.
fn summed(number: &Value, sql: String) -> String {
    if number.kind == Kind::BigNumber {
        format!("as_decimal({sql})")
    } else {
        sql
    }
}

/// One that has a value for each row, from the rows up to it that agree on `columns`.
pub(super) fn running(
    step: &mut Step<'_>,
    code: &str,
    subject: &Value,
    argument: Tag<'_>,
    columns: &[String],
) -> Option<Value> {
    let number = numeric(subject);
    let so_far = Step::over(columns, "rows unbounded preceding");
    let double = number.to(Kind::Number).sql;
    Some(match code {
        "cum_sum" => number.with(summed(&number, format!("sum({}) {so_far}", number.sql))),
        "cum_avg" => Value::new(format!("avg({double}) {so_far}"), Kind::Number),
        "moving_avg" => {
            let rows = step
                .fixed(argument)
                .trim()
                .parse::<u32>()
                .ok()
                .filter(|rows| *rows > 0)?;
            // The nulls are set apart, so that they take no place in the window.
            let apart: Vec<_> = columns
                .iter()
                .map(|column| sql::name(column))
                .chain([format!("{} is null", number.operand())])
                .collect();
            let window = sql::over(&apart, &format!("rows {} preceding", rows - 1));
            Value::new(
                sql::case(
                    [(
                        format!("count({double}) {window} = {rows}"),
                        format!("avg({double}) {window}"),
                    )],
                    None,
                ),
                Kind::Number,
            )
        }
        _ => return None,
    })
}

pub(super) fn is_running(code: &str) -> bool {
    matches!(code, "cum_sum" | "cum_avg" | "moving_avg")
}
