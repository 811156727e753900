//! FuzzyMatch: for each row, the texts of another stream that are most like one of its own.

use serde_json::json;

use super::join;
use crate::sql;
use crate::step::{Field, Step};
use crate::stream::Stream;
use crate::value::{Kind, Value};

/// How alike two texts are, as SQL.
struct Likeness {
    measure: Value,
    /// Whether they match at all.
    condition: String,
    /// What the matches are sorted by, the best first.
    order: String,
}

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("separator|maxMatches|closervalue|minimalValue|maximalValue|caseSensitive");
    let mode = match xml.code("matchMode") {
        mode if !mode.is_empty() => mode,
        _ if xml.is("closervalue") => "closest".to_owned(),
        _ => "all_concat".to_owned(),
    };
    let candidates = step.take(xml.get("from"));
    step.begin();
    let is_hop = step.file.is_hop();
    for tag in xml.all("lookup/value").into_iter().filter(|_| is_hop) {
        if tag.text("rename").is_some()
            && tag
                .text("name")
                .is_some_and(|it| step.rows.spelling(it).is_some())
        {
            let what =
                "renames a value that has the name of a field, where Hop would rename that field";
            step.refuse(tag.get("rename"), what, "rename the value in a step above");
        }
    }
    let row = step.temporary_name("row");
    step.set(&row, Value::new("row_number() over ()", Kind::Integer));
    let mut results = Vec::new();
    let matches = step.branch(|step| {
        results = find_matches(step, candidates, &row, &mode);
        let columns = results
            .iter()
            .map(|(_, value)| (value.sql.clone(), value.clone()));
        let own = step.rows.field(&row).into_iter().chain(columns);
        let own = own.collect();
        step.select(own);
    });
    step.emit_with(
        "join",
        json!({"on": [row], "type": "left", "keep_order": true}),
        &[&matches],
    );
    for (name, value) in results {
        step.discard(&value.sql);
        step.add(&name, value);
    }
}

/// Leaves the best matches of each `row`. Returns the new fields, whose values are columns.
fn find_matches(step: &mut Step<'_>, candidates: Stream, row: &str, mode: &str) -> Vec<Field> {
    let xml = step.xml;
    let (_, sought) = step.field(xml.get("mainstreamfield"));
    let sought = step.temporary("sought", sought.to(Kind::Text));
    step.select(
        [row, &sought.sql]
            .iter()
            .filter_map(|it| step.rows.field(it))
            .collect(),
    );
    let place = step.temporary_name("place");
    let mut results = Vec::new();
    let candidates = step.aside(candidates, |step| {
        results = offered_fields(step, mode != "all_concat");
        let number = step.set(&place, Value::new("row_number() over ()", Kind::Integer));
        let columns = results
            .iter()
            .map(|(_, value)| (value.sql.clone(), value.clone()));
        step.select(columns.chain([(place.clone(), number)]).collect());
    });
    let likeness = likeness(step, &sought.sql, &results[0].1.sql, &place, mode);
    join(
        step,
        &candidates,
        json!({"type": "cross", "where": likeness.condition}),
    );
    let measure = step.temporary("measure", likeness.measure);
    if let Some(name) = xml
        .text("outputvaluefield")
        .filter(|_| mode != "all_concat" || step.file.is_hop())
    {
        results.insert(1, (name.to_owned(), measure));
    }
    let rank = format!(
        "row_number() over (partition by {row} order by {})",
        likeness.order
    );
    let rank = step.temporary("rank", Value::new(rank, Kind::Integer)).sql;
    let most = match mode {
        "closest" => Some(1),
        _ => xml.number("maxMatches").filter(|most| *most > 0),
    };
    most.iter()
        .for_each(|most| step.emit("filter", format!("{rank} <= {most}").into()));
    step.emit("sort", json!([row, rank]));
    if mode == "all_concat" {
        let separator = step.in_sql(xml.get("separator"));
        let lists = results.iter_mut().map(|(_, value)| {
            let list = Value::new(
                format!("string_agg({}, {separator})", value.text()),
                Kind::Text,
            );
            *value = Value::new(&value.sql, Kind::Text);
            (value.sql.clone(), list)
        });
        let lists = lists.collect();
        step.aggregate(
            &[row.to_owned()],
            &Vec::from_iter(step.rows.field(row)),
            lists,
        );
    }
    results
}

/// Copies the candidates' text, and if it `has_values` their other fields that are asked for.
fn offered_fields(step: &mut Step<'_>, has_values: bool) -> Vec<Field> {
    let xml = step.xml;
    let (_, text) = step.field(xml.get("lookupfield"));
    let name = step.field_name(xml.get("outputmatchfield"));
    let mut fields = vec![(name, step.temporary("candidate", text.to(Kind::Text)))];
    xml.skip("lookup");
    for tag in xml.all("lookup/value").into_iter().filter(|_| has_values) {
        let (name, value) = step.field(tag.get("name"));
        let name = tag.text("rename").map_or(name, str::to_owned);
        fields.push((name, step.temporary("offered", value)));
    }
    fields
}

fn likeness(
    step: &mut Step<'_>,
    sought: &str,
    candidate: &str,
    place: &str,
    mode: &str,
) -> Likeness {
    let xml = step.xml;
    let mut bound = |option, otherwise| {
        let text = step.in_sql(xml.get(option));
        format!("coalesce(try_cast({text} as double), {otherwise})")
    };
    let (measure, kind, direction, most) = match xml.code("algorithm").as_str() {
        code @ ("" | "levenshtein" | "dameraulevenshtein") => {
            let function = if code.starts_with('d') {
                "damerau_levenshtein"
            } else {
                "levenshtein"
            };
            let texts = match xml.is("caseSensitive") {
                true => format!("{candidate}, {sought}"),
                false => format!("fold_case({candidate}), fold_case({sought})"),
            };
            (
                format!("as_bigint({function}({texts}))"),
                Kind::Integer,
                "asc",
                5,
            )
        }
        "jaro" => (
            format!("jaro({candidate}, {sought})"),
            Kind::Number,
            "desc",
            1,
        ),
        "jarowinkler" => (
            format!("jaro_winkler({candidate}, {sought})"),
            Kind::Number,
            "desc",
            1,
        ),
        "soundex" => {
            return Likeness {
                measure: Value::new(format!("soundex({candidate})"), Kind::Text),
                condition: format!("soundex({candidate}) = soundex({sought})"),
                // Of texts that sound alike, Kettle takes the last.
                order: format!("{place} {}", if mode == "closest" { "desc" } else { "asc" }),
            };
        }
        _ => {
            step.refuse_code(
                xml.get("algorithm"),
                "use Levenshtein, Damerau, Jaro, Jaro-Winkler or Soundex",
            );
            return Likeness {
                measure: Value::default(),
                condition: String::new(),
                order: String::new(),
            };
        }
    };
    Likeness {
        condition: format!(
            "{measure} between {} and {}",
            bound("minimalValue", 0),
            bound("maximalValue", most)
        ),
        order: format!("{} {direction}, {place}", sql::operand(&measure)),
        measure: Value::new(measure, kind),
    }
}
