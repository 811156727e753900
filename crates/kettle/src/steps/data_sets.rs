//! Hop's data sets: as a source, and in a unit test in place of a step.

use anabranch_pipeline::quote;
use itertools::Itertools;
use serde_json::{Value as Json, json};

use crate::project::normal;
use crate::sql;
use crate::step::translation::Translation;
use crate::step::{Field, Step, relative};
use crate::stream::Stream;
use crate::unit_test::{UnitTest, items, text};
use crate::value::{Format, Kind, Value};

/// Hop takes two numbers for equal if they differ by no more.
const TOLERANCE: &str = "0.000001";
const ROW: &str = "row_";
const INPUT: Translation = Translation::source("", "", inject);
const GOLDEN: Translation = Translation::with_optional_input("", "", compare);

/// What takes the place of the `step` of this name, if the `test` has a data set for it.
pub(crate) fn stand_in(test: &UnitTest, step: &str) -> Option<&'static Translation> {
    let input = test.location("input_data_sets", step).map(|_| &INPUT);
    input.or_else(|| test.location("golden_data_sets", step).map(|_| &GOLDEN))
}

/// The place of a data set in a test.
struct Location {
    data_set: String,
    /// Each field of the step, and that of the data set.
    pairs: Vec<(String, String)>,
    /// The data set's fields by which the rows are sorted.
    order: Vec<String>,
}

impl Location {
    /// That of `step`, whose own options no longer count.
    fn of(step: &Step<'_>, list: &str) -> Self {
        step.xml.skip_all();
        let name = step.xml.text("name").unwrap_or_default();
        let location = step
            .scope
            .test
            .and_then(|test| test.location(list, name))
            .unwrap_or(&Json::Null);
        let pair = |it: &Json| {
            (
                text(&it["transform_field"]).to_owned(),
                text(&it["data_set_field"]).to_owned(),
            )
        };
        let order = items(&location["field_order"])
            .iter()
            .map(text)
            .filter(|it| !it.is_empty());
        Self {
            data_set: text(&location["data_set_name"]).to_owned(),
            pairs: items(&location["field_mappings"])
                .iter()
                .map(pair)
                .collect(),
            order: order.map(str::to_owned).collect(),
        }
    }

    /// Starts from the data set's sorted rows, and returns the value for each of the step's fields.
    fn read(&self, step: &mut Step<'_>) -> Vec<Field> {
        let place = step.xml.get("name");
        read_data_set(step, &self.data_set);
        let keys = self
            .order
            .iter()
            .map(|name| step.field_called(name, place).1)
            .collect_vec();
        sort(step, &keys);
        let fields = self
            .pairs
            .iter()
            .map(|(own, theirs)| (own.clone(), step.field_called(theirs, place).1));
        fields.collect()
    }
}

fn sort(step: &mut Step<'_>, keys: &[Value]) {
    if !keys.is_empty() {
        step.emit(
            "sort",
            keys.iter()
                .map(|key| format!("{} nulls first", key.or_null().sql))
                .collect(),
        );
    }
}

pub(super) fn data_set_input(step: &mut Step<'_>) {
    let name = step.fixed(step.xml.get("dataSetName"));
    read_data_set(step, &name);
}

fn read_data_set(step: &mut Step<'_>, name: &str) {
    let surroundings = &step.file.surroundings;
    let set = surroundings
        .all_metadata("dataset")
        .into_iter()
        .find(|set| set["name"] == name);
    let Some((set, (home, _))) = set.zip(surroundings.project.as_ref()) else {
        step.rows = Stream::unknown();
        return step.refuse(
            step.xml.get("name"),
            &format!("needs the data set `{name}`, which is not defined"),
            "",
        );
    };
    let file = normal(&home.join("datasets").join(text(&set["base_filename"])));
    let path = step.file.way.join(relative(&file, step.file.folder()));
    let fields = items(&set["dataset_fields"]);
    let columns: Json = fields
        .iter()
        .map(|it| (text(&it["field_name"]), "text"))
        .collect();
    let path = quote::literal(&path.to_string_lossy());
    let options = json!({
        "path": path, "format": "csv", "delimiter": ",", "quote": "\"", "header": false, "skip_rows": 1,
        "skip_footer": 0, "skip_empty_rows": false, "match_by": "position", "columns": columns,
    });
    step.source("read", options);
    for field in fields {
        let name = text(&field["field_name"]);
        let kind = Kind::named(&field["field_type"].to_string()).unwrap_or(Kind::Text);
        let mask = match (text(&field["field_format"]), kind) {
            ("", Kind::Date) => "yyyyMMdd-HHmmss.SSS",
            (mask, _) => mask,
        };
        let format = Format {
            mask: mask.to_owned(),
            ..Format::default()
        };
        let spelt = Value::new(sql::name(name), Kind::Text)
            .perhaps_empty()
            .formatted(format);
        step.rows.put(name, spelt.clone());
        step.set(name, spelt.or_null().to(kind));
    }
}

fn inject(step: &mut Step<'_>) {
    let fields = Location::of(step, "input_data_sets").read(step);
    step.select(fields);
}

/// Fails the run unless the rows are those of the golden data set, and passes them on.
fn compare(step: &mut Step<'_>) {
    let location = Location::of(step, "golden_data_sets");
    if !step.has_input() {
        return step.refuse(
            step.xml.get("name"),
            "has a golden data set, and gets no rows",
            "",
        );
    }
    step.begin();
    let place = step.xml.get("name");
    let own = location
        .pairs
        .iter()
        .map(|(name, _)| step.field_called(name, place).1)
        .collect_vec();
    let numbered = |step: &mut Step<'_>, prefix: &str, values: Vec<Value>| {
        let number = step.set(ROW, Value::new("row_number() over ()", Kind::Integer));
        let values = values
            .into_iter()
            .zip(1..)
            .map(|(value, at)| (format!("{prefix}_{at}"), value.or_null()));
        step.select(
            [(ROW.to_owned(), number)]
                .into_iter()
                .chain(values)
                .collect(),
        );
    };
    let golden = step.aside(Stream::default(), |step| {
        let fields = location.read(step).into_iter().zip(&own);
        let values = fields
            .map(|((_, golden), own)| golden.to(own.kind))
            .collect();
        numbered(step, "golden", values);
    });
    step.branch(|step| {
        let position = |name: &String| location.pairs.iter().position(|(_, theirs)| theirs == name);
        sort(
            step,
            &location
                .order
                .iter()
                .filter_map(position)
                .map(|at| own[at].clone())
                .collect_vec(),
        );
        numbered(step, "found", own.clone());
        step.set("is_found", Value::new("true", Kind::Boolean));
        let golden = step.aside(golden, |step| {
            drop(step.set("is_golden", Value::new("true", Kind::Boolean)))
        });
        step.emit_with("join", json!({"on": [ROW], "type": "full"}), &[&golden]);
        let mut rules =
            json!({"there are as many rows as in the golden data set": "is_found and is_golden"});
        for (((name, _), value), at) in location.pairs.iter().zip(&own).zip(1..) {
            let mut is_equal = format!("found_{at} is not distinct from golden_{at}");
            if value.kind == Kind::Number {
                is_equal += &format!(" or abs(found_{at} - golden_{at}) <= {TOLERANCE}");
            }
            let name = quote::literal(&name.replace(',', " "));
            rules[format!("{name} is as in the golden data set")] = is_equal.into();
        }
        step.emit("check", json!({"rules": rules}));
    });
}
