//! HTTP and Rest: a call to a web server for each row.

use itertools::Itertools;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value as Json, json};

use crate::step::Step;
use crate::steps::row_query::{rename_clashing_fields, restore_field_names};
use crate::value::{Kind, Value};
use crate::variables::{Need, Part, declare};
use crate::xml::Tag;

const MEDIA_TYPES: [(&str, &str); 9] = [
    ("text plain", "text/plain"),
    ("xml", "application/xml"),
    ("json", "application/json"),
    ("octet stream", "application/octet-stream"),
    ("xhtml", "application/xhtml+xml"),
    ("form urlencoded", "application/x-www-form-urlencoded"),
    ("atom xml", "application/atom+xml"),
    ("svg xml", "application/svg+xml"),
    ("text xml", "text/xml"),
];

pub(super) fn get(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    let pairs = |path| {
        xml.all(path)
            .into_iter()
            .map(|it| (it.get("parameter"), it.get("name")))
            .collect_vec()
    };
    let mut options = json!({"url": url(step, &pairs("lookup/arg"))});
    add_headers(step, &mut options, &pairs("lookup/header"));
    call(step, options);
}

pub(super) fn rest(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    xml.skip("methodFieldName|trustStorePassword|preemptive|non_preemptive_basic_auth");
    let pairs = |path| {
        xml.all(path)
            .into_iter()
            .map(|it| (it.get("name"), it.get("field")))
            .collect_vec()
    };
    let method = xml.code("method").to_uppercase();
    let mut options = json!({"url": url(step, &pairs("parameters/parameter")), "method": method});
    let media_type = MEDIA_TYPES
        .iter()
        .find(|(name, _)| *name == xml.code("applicationType"));
    if xml.text("bodyField").is_some() && ["POST", "PUT", "PATCH"].contains(&method.as_str()) {
        options["body"] = reference(step, xml.get("bodyField")).into();
        options["headers"]["Content-Type"] =
            media_type.map_or("text/plain", |(_, name)| name).into();
    }
    add_headers(step, &mut options, &pairs("headers/header"));
    call(step, options);
}

/// `${...}` for the text of a `field`, which is empty for a null.
fn reference(step: &mut Step<'_>, field: Tag<'_>) -> String {
    let (_, value) = step.field(field);
    let column = step.temporary_name("sent");
    step.set(
        &column,
        Value::new(format!("coalesce({}, '')", value.text()), Kind::Text),
    );
    format!("${{{column}}}")
}

/// The step's URL, with each of the `arguments`, which are a name and a field.
fn url(step: &mut Step<'_>, arguments: &[(Tag<'_>, Tag<'_>)]) -> String {
    let xml = step.xml;
    xml.skip("url|urlField");
    let mut url = if xml.is("urlInField") {
        if !arguments.is_empty() {
            step.refuse(
                xml.get("urlInField"),
                "adds arguments to a URL from a field",
                "put them in that field",
            );
        }
        reference(step, xml.get("urlField"))
    } else {
        let template = step.template(xml.get("url"));
        // After the host, a parameter's value would be percent-encoded.
        match template
            .0
            .iter()
            .skip(1)
            .any(|part| matches!(part, Part::Variable(..)))
        {
            true => format!(
                "${{{}}}",
                declare(
                    &format!("url of {}", step.name),
                    Some(&template),
                    Need::Required,
                    step.draft
                )
            ),
            false => template.in_yaml(step.draft),
        }
    };
    let mut separator = if xml.text("url").is_some_and(|url| url.contains('?')) {
        '&'
    } else {
        '?'
    };
    for (name, field) in arguments {
        let name = utf8_percent_encode(
            name.value().unwrap_or_default(),
            const { &NON_ALPHANUMERIC.remove(b'_').remove(b'-') },
        );
        url += &format!("{separator}{name}={}", reference(step, *field));
        separator = '&';
    }
    url
}

fn add_headers(step: &mut Step<'_>, options: &mut Json, headers: &[(Tag<'_>, Tag<'_>)]) {
    for (name, field) in headers {
        let name = step.fixed(*name);
        let name = if name.eq_ignore_ascii_case("content-type") {
            "Content-Type".to_owned()
        } else {
            name
        };
        options["headers"][name] = reference(step, *field).into();
    }
}

fn call(step: &mut Step<'_>, options: Json) {
    let xml = step.xml;
    xml.skip(
        "encoding|socketTimeout|connectionTimeout|readTimeout|closeIdleConnectionsTime|proxyPort",
    );
    if xml.text("proxyHost").is_some() {
        step.differs("takes its proxy from the environment variables HTTP_PROXY and HTTPS_PROXY");
    }
    let results = [
        ("response", "result/name", Kind::Text),
        ("status", "result/code", Kind::Integer),
    ];
    let displaced = rename_clashing_fields(step, &results.map(|(column, ..)| column.to_owned()));
    step.emit("request", options);
    let columns = results.map(|(column, option, kind)| {
        step.rows.put(column, Value::new("", kind));
        (
            step.rows.field(column).unwrap_or_default(),
            step.temporary_name(column),
            option,
            kind,
        )
    });
    step.rename(
        columns
            .iter()
            .map(|(field, name, ..)| (field.clone(), name.clone()))
            .collect(),
    );
    restore_field_names(step, displaced);
    for (_, column, option, kind) in columns {
        if xml.text(option).is_some() {
            let name = step.fixed(xml.get(option));
            step.add(
                &name,
                Value::new(column, Kind::Unknown).to(kind).perhaps_empty(),
            );
        }
    }
}
