//! DimensionLookup: a slowly changing dimension in Kettle's own shape, with a version and a range of dates
//! for each row. Its rows are changed one by one, since each change may depend on the one before.

use itertools::Itertools;
use serde_json::json;

use super::technical_key::Dimension;
use crate::step::{Connection, Product, Step};
use crate::steps::sources::NOW;
use crate::steps::statement::{Binder, insert_if, same, update_where};
use crate::steps::targets::assignment;
use crate::value::{Kind, Value};

/// A column, and the SQL for its value.
type Pair = (String, String);

/// The columns that say when a row is valid.
struct Validity {
    from: String,
    to: String,
    version: String,
}

impl Validity {
    /// The test that a row is valid at `time`.
    fn at(&self, time: &str) -> String {
        format!("{} <= {time} and {time} < {}", self.from, self.to)
    }
}

/// The columns that a change sets, by what it does to each.
#[derive(Default)]
struct Columns {
    /// All that come from fields.
    values: Vec<Pair>,
    /// A change to one of these makes a new version.
    tracked: Vec<Pair>,
    /// These change in every version.
    punched: Vec<Pair>,
    /// The dates and flags that a new version gets, and one that is changed or closed.
    of_new: Vec<Pair>,
    of_changed: Vec<Pair>,
    of_closed: Vec<Pair>,
}

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("start_date_field_name|tkSourceField|ignore_zero_length_validity");
    step.begin();
    let connection = step.connection();
    let dimension = Dimension::of(step, &connection);
    let mut column = |path| connection.quoted(&step.field_name(xml.get(path)));
    let validity = Validity {
        from: column("fields/date/from"),
        to: column("fields/date/to"),
        version: column("fields/return/version"),
    };
    if !xml.is("use_start_date_alternative") {
        xml.skip("start_date_alternative");
    }
    let keys = xml.all("fields/key").into_iter();
    let keys = keys.map(|it| assignment(step, it.get("lookup"), it.get("name"), &connection));
    let keys = keys
        .map(|(column, value)| (connection.quoted(&column), value))
        .collect_vec();
    let time = match xml.text("fields/date/name") {
        Some(_) => step.field(xml.get("fields/date/name")).1.to(Kind::Date),
        None => Value::new(NOW, Kind::Date),
    };

    let mut returned = xml.all("fields/field");
    if xml.is("update") {
        returned.clear();
        step.branch(|step| update(step, &connection, &dimension, &validity, &keys, &time));
        if !step.has_targets() {
            return xml.skip("fields/return/rename");
        }
        step.sink = None;
    }
    xml.skip("min_year|max_year|unknown_row_check_disabled");
    let tests = keys.iter().map(|(column, _)| format!("{column} = ?"));
    let condition = tests.chain([validity.at("?")]).join(" and ");
    let arguments = keys
        .into_iter()
        .map(|(_, value)| value)
        .chain([time.clone(), time])
        .collect();
    let columns = returned
        .iter()
        .map(|it| connection.quoted(&step.field_name(it.get("lookup"))))
        .collect_vec();
    let unknown = unknown_key(&connection, &dimension);
    let found = dimension.look_up(step, connection, &columns, (condition, arguments));
    let name = xml
        .text("fields/return/rename")
        .or(xml.text("fields/return/name"))
        .unwrap_or_default();
    step.add(
        name,
        Value::new(
            format!("coalesce({}, {unknown})", found[0].to(Kind::Integer).sql),
            Kind::Integer,
        ),
    );
    for (tag, value) in returned.into_iter().zip(&found[1..]) {
        tag.skip("update|type");
        let name = tag.text("name").or(tag.text("lookup")).unwrap_or_default();
        step.add(name, value.clone());
    }
}

/// The number of the row that stands for every unknown key.
fn unknown_key(connection: &Connection, dimension: &Dimension) -> u8 {
    u8::from(connection.product == Product::MySql && dimension.next.is_none())
}

fn update(
    step: &mut Step<'_>,
    connection: &Connection,
    dimension: &Dimension,
    validity: &Validity,
    keys: &[(String, Value)],
    time: &Value,
) {
    let xml = step.xml;
    let Dimension { table, key, .. } = dimension;
    let mut binder = Binder::new(connection);
    let keys = keys
        .iter()
        .map(|(column, value)| (column.clone(), binder.bind(step, value)))
        .collect_vec();
    let time = binder.bind(step, time);
    let columns = columns(step, &mut binder, &time);
    let mut moment = |option, default, rest| {
        let text = format!("{}-{rest}", xml.number(option).unwrap_or(default));
        binder.bind(step, &Value::literal(&text, Kind::Date))
    };
    let first = moment("min_year", 1900, "01-01 00:00:00");
    let last = moment("max_year", 2199, "12-31 23:59:59.999");
    if step.has_targets() {
        refuse_rival_changes(step, &keys, &time, &columns.tracked);
    }

    let of_key = keys
        .iter()
        .map(|(column, mark)| format!("{column} = {mark}"))
        .join(" and ");
    let current = [of_key.clone(), validity.at(&time)]
        .into_iter()
        .filter(|it| !it.is_empty())
        .join(" and ");
    let changed = |pairs: &[Pair]| {
        let tests = pairs
            .iter()
            .map(|(column, mark)| is_unchanged(connection, column, mark));
        format!("case when {} then 0 else 1 end = 1", tests.format(" and "))
    };
    let version = |number: String, from: &str| {
        let own = [
            (&validity.version, number),
            (&validity.from, from.to_owned()),
            (&validity.to, last.clone()),
        ];
        let own = own.map(|(column, value)| (column.clone(), value)).to_vec();
        [
            dimension.numbering(),
            own,
            keys.clone(),
            columns.values.clone(),
            columns.of_new.clone(),
        ]
        .concat()
    };
    let mut statements = Vec::new();
    if !columns.tracked.is_empty() {
        let outdated = format!("{current} and {}", changed(&columns.tracked));
        let next = version(format!("{} + 1", validity.version), &time);
        statements.push(insert_if(
            table,
            &next,
            &format!(" from {table}"),
            &outdated,
        ));
        let is_older = format!(
            "{key} < (select newest from (select max({key}) as newest from {table}) found)"
        );
        let closing = [
            vec![(validity.to.clone(), time.clone())],
            columns.of_closed.clone(),
        ]
        .concat();
        statements.push(update_where(
            table,
            &closing,
            &format!("{outdated} and {is_older}"),
        ));
    }
    if columns.values.len() > columns.tracked.len() {
        let values = [columns.values.clone(), columns.of_changed.clone()].concat();
        statements.push(update_where(
            table,
            &values,
            &format!("{current} and {}", changed(&columns.values)),
        ));
    }
    if !columns.punched.is_empty() {
        statements.push(update_where(
            table,
            &columns.punched,
            &format!("{of_key} and {}", changed(&columns.punched)),
        ));
    }
    let from = connection.no_table();
    let is_new = format!("not exists (select 1 from {table} where {current})");
    statements.push(insert_if(
        table,
        &version("1".to_owned(), &first),
        from,
        &is_new,
    ));

    let unknown = unknown_key(connection, dimension);
    let row = [
        (key.clone(), unknown.to_string()),
        (validity.version.clone(), "1".to_owned()),
    ];
    let is_missing = format!("not exists (select 1 from {table} where {key} = {unknown})");
    let before =
        (!xml.is("unknown_row_check_disabled")).then(|| insert_if(table, &row, from, &is_missing));
    binder.write(step, before, &statements, "");
}

/// Kettle compares the values itself, and MySQL's own comparison ignores letter case.
fn is_unchanged(connection: &Connection, column: &str, mark: &str) -> String {
    let is_same = same(column, mark);
    match connection.product {
        Product::MySql => format!(
            "{is_same} and (charset({column}) = 'binary' or binary convert({column} using utf8mb4) <=> binary {mark})"
        ),
        _ => is_same,
    }
}

/// The numbers are looked up after all changes, which is right unless one key has two versions at one time.
fn refuse_rival_changes(step: &mut Step<'_>, keys: &[Pair], time: &str, tracked: &[Pair]) {
    let column = |mark: &str| mark.trim_start_matches('$').to_owned();
    let moment = keys
        .iter()
        .map(|(_, mark)| column(mark))
        .chain([column(time)])
        .unique()
        .collect_vec();
    let all = moment
        .iter()
        .cloned()
        .chain(tracked.iter().map(|(_, mark)| column(mark)))
        .unique()
        .collect_vec();
    step.branch(|step| {
        step.keep_firsts(&all);
        step.emit("check", json!({"unique": moment}));
    });
}

fn columns(step: &mut Step<'_>, binder: &mut Binder<'_>, time: &str) -> Columns {
    let connection = binder.connection;
    let mut columns = Columns::default();
    for tag in step.xml.all("fields/field") {
        tag.skip("name|type");
        let column = connection.quoted(&step.field_name(tag.get("lookup")));
        let with = |value: &str| (column.clone(), value.to_owned());
        let mut flag =
            |is_on: bool| with(&binder.bind(step, &Value::new(is_on.to_string(), Kind::Boolean)));
        match tag.code("update").replace(' ', "").as_str() {
            "lastversion" => {
                columns.of_new.push(flag(true));
                columns.of_closed.push(flag(false));
            }
            "dateinserted" => columns.of_new.push(with(time)),
            kind @ ("dateupdated" | "dateinsertedorupdated") => {
                columns
                    .of_new
                    .extend((kind != "dateupdated").then(|| with(time)));
                columns.of_changed.push(with(time));
                columns.of_closed.push(with(time));
            }
            kind @ ("insert" | "update" | "punchthrough" | "y" | "n" | "") => {
                let (_, value) = step.field(tag.get("name"));
                let pair = with(&binder.bind(step, &value));
                columns
                    .tracked
                    .extend(["insert", "n", ""].contains(&kind).then(|| pair.clone()));
                columns
                    .punched
                    .extend((kind == "punchthrough").then(|| pair.clone()));
                columns.values.push(pair);
            }
            _ => step.refuse_code(tag.get("update"), ""),
        }
    }
    columns
}
