//! What the steps that read files share: which files, and the fields that say where a row is from.

use serde_json::{Value as Json, json};

use crate::step::Step;
use crate::steps::parsing::Parsed;
use crate::stream::Stream;
use crate::value::{Kind, Value};
use crate::xml::Tag;

/// The options that choose the files which the step's rows name in this `field`. Those rows are used up.
pub(super) fn choices_from_rows(step: &mut Step<'_>, field: Tag<'_>) -> Vec<Json> {
    step.xml.skip("file|files");
    step.begin();
    let (name, value) = step.field(field);
    match &value.files {
        Some(choices) => choices.to_vec(),
        None => vec![json!({"path": step.one_file_name(&name, &value)})],
    }
}

/// Those of [`choices`], or of [`choices_from_rows`] if the step accepts file names from a step.
pub(super) fn accepted_choices(step: &mut Step<'_>) -> Vec<Json> {
    let xml = step.xml;
    xml.skip("accept_field|accept_stepname|accept_transform_name");
    if !xml.is("accept_filenames") || !step.has_input() {
        xml.skip("passing_through_fields");
        return choices(step);
    }
    choices_from_rows(step, xml.get("accept_field"))
}

/// A `choice` of files, and these further `options`.
pub(super) fn with_options(mut choice: Json, options: &Json) -> Json {
    for (key, value) in options.as_object().into_iter().flatten() {
        choice[key] = value.clone();
    }
    choice
}

/// Starts from rows that each have a document, and returns its SQL and the column of its file's name, if the
/// step `wants_file`. The documents are files in this `encoding`, or are in the `field` of the step's input.
pub(super) fn documents(
    step: &mut Step<'_>,
    field: Tag<'_>,
    encoding: Option<String>,
    wants_file: bool,
) -> (String, Option<String>) {
    let xml = step.xml;
    let is_in_field = xml.is("IsInFields");
    let is_file = xml.is("IsAFile") || xml.code("type") == "loadfileinput";
    let mut file = file_column(step, wants_file);
    if !is_in_field {
        field.value();
        xml.skip("removeSourceField|readurl");
        let choices = choices(step);
        let document = contents(step, choices, encoding, file.as_deref());
        if xml.is("IsIgnoreEmptyFile") {
            step.emit("filter", format!("{document} <> ''").into());
        }
        return (document, file);
    }
    xml.skip("file|files|IsIgnoreEmptyFile");
    step.begin();
    let (name, value) = step.field(field);
    if xml.is("removeSourceField") {
        step.discard(&name);
    }
    if !is_file {
        return (value.or_null().text(), None);
    }
    let path = file
        .get_or_insert_with(|| step.temporary_name("file"))
        .clone();
    let (choices, mut options) = match &value.files {
        Some(choices) => {
            let plain = format!("regexp_replace({}, '^file://', '')", value.sql);
            let key = step.temporary("path", Value::new(plain, Kind::Text)).sql;
            (choices.to_vec(), json!({"on": {key: path}}))
        }
        None => (
            vec![json!({"path": step.one_file_name(&name, &value)})],
            json!({"where": "true"}),
        ),
    };
    let mut document = String::new();
    let files = step.aside(Stream::default(), |step| {
        document = contents(step, choices, encoding, Some(&path))
    });
    options["values"] = json!({&document: document, &path: path});
    options["pick"] = "first".into();
    step.emit_with("lookup", options, &[&files]);
    for column in [&document, &path] {
        step.rows.put(column, Value::new("", Kind::Text));
    }
    (document, file)
}

/// Starts from a row for each file, and returns the column of its text.
fn contents(
    step: &mut Step<'_>,
    choices: Vec<Json>,
    encoding: Option<String>,
    file: Option<&str>,
) -> String {
    let document = step.temporary_name("document");
    read_each(step, choices, |step, mut choice| {
        choice["content"] = true.into();
        encoding
            .iter()
            .for_each(|it| choice["encoding"] = it.as_str().into());
        step.source("files", choice);
        step.rows.is_open = true;
        let columns = [(Some(document.as_str()), "content"), (file, "path")].into_iter();
        let columns = columns
            .filter_map(|(name, column)| Some((name?.to_owned(), Value::new(column, Kind::Text))));
        step.select(columns.collect());
    });
    document
}

/// For each entry of the step's list of files, the options of a `read` or a `files` that choose its
/// files.
pub(super) fn choices(step: &mut Step<'_>) -> Vec<Json> {
    // Kettle lists all entries side by side in one element, and Hop has come to give each its own.
    let lists = [step.xml.all("file"), step.xml.all("files/file")].concat();
    let mut choices = Vec::new();
    for list in lists {
        list.skip("file_required|filemask|exclude_filemask|include_subfolders");
        if list.code("type_filter") != "only_folders" {
            list.skip("type_filter");
        }
        let named = list
            .all("name")
            .into_iter()
            .enumerate()
            .filter(|(_, name)| name.value().is_some());
        choices.extend(named.map(|(index, name)| {
            choice(step, name, |option| list.all(option).get(index).copied())
        }));
    }
    if choices.is_empty() && step.draft.blockers.is_empty() {
        step.refuse(step.xml.get("file"), "names no file", "");
    }
    choices
}

fn choice<'a>(
    step: &mut Step<'_>,
    name: Tag<'_>,
    beside: impl Fn(&str) -> Option<Tag<'a>>,
) -> Json {
    let template = step.template(name);
    let path = step.path(template, name);
    let is_file = path
        .rsplit('/')
        .next()
        .is_some_and(|name| name.trim_matches('.').contains('.'));
    let mut choice = json!({"path": path});
    for (option, mask) in [("matching", "filemask"), ("excluding", "exclude_filemask")] {
        let Some(tag) = beside(mask).filter(|tag| tag.value().is_some()) else {
            continue;
        };
        let pattern = step.template(tag);
        step.pattern_groups(&pattern, tag);
        choice[option] = pattern.in_yaml(step.draft).into();
    }
    if !beside("include_subfolders").is_some_and(Tag::is_set)
        && (!is_file || choice.get("matching").is_some())
    {
        choice["subfolders"] = false.into();
    }
    choice
}

/// Passes over the options that count only while errors are ignored.
pub(super) fn skip_idle_options(xml: Tag<'_>) {
    xml.skip("bad_line_files_extension|error_line_files_extension|line_number_files_extension");
    if !xml.get("error_ignored").is_set() {
        for log in ["bad_line_files", "error_line_files", "line_number_files"] {
            xml.skip(&format!("{log}_destination_directory"));
        }
    }
}

/// Starts from what `read` makes of each choice, one after the other.
pub(super) fn read_each(
    step: &mut Step<'_>,
    choices: Vec<Json>,
    mut read: impl FnMut(&mut Step<'_>, Json),
) {
    let streams: Vec<_> = choices
        .into_iter()
        .map(|choice| step.aside(Stream::default(), |step| read(step, choice)))
        .collect();
    if streams.is_empty() {
        step.rows = Stream::unknown();
    } else {
        step.merge(streams);
    }
}

/// Starts from a `read` that gives each of `fields` as text, and the file's name if there is a
/// column for that.
pub(super) fn read_texts(
    step: &mut Step<'_>,
    mut options: Json,
    fields: &[String],
    file: Option<&str>,
) {
    options["columns"] = fields.iter().map(|name| (name.clone(), "text")).collect();
    // Kettle reads a last row of totals as any other.
    if options.get("skip_footer").is_none() && fields.len() > 1 {
        options["skip_footer"] = 0.into();
    }
    file.iter()
        .for_each(|column| options["file_name"] = (*column).into());
    step.source("read", options);
    fields
        .iter()
        .map(String::as_str)
        .chain(file)
        .for_each(|name| step.rows.put(name, Value::new("", Kind::Text)));
}

pub(super) fn names(step: &mut Step<'_>, fields: &[Parsed<'_>]) -> Vec<String> {
    if fields.is_empty() {
        step.refuse(step.xml.get("fields"), "has no fields", "");
    }
    fields.iter().map(|field| field.name.clone()).collect()
}

/// The options that name the fields which describe a row's file, in their order, with each one's
/// SQL over the path.
const DESCRIPTIONS: [(&str, &str); 3] = [
    ("shortFileFieldName", "regexp_replace({}, '.*/', '')"),
    (
        "extensionFieldName",
        "regexp_replace({}, '.*/[^/]*[.]|^[^/]*[.]|.*', '')",
    ),
    ("pathFieldName", "regexp_replace({}, '/?[^/]*$', '')"),
];

/// A column for the name of each row's file, if the step `wants` it or describes the file.
pub(super) fn file_column(step: &mut Step<'_>, wants: bool) -> Option<String> {
    (wants
        || DESCRIPTIONS
            .iter()
            .any(|(option, _)| step.xml.text(option).is_some()))
    .then(|| step.temporary_name("file"))
}

pub(super) fn describe_file(step: &mut Step<'_>, column: Option<&str>) {
    for (option, value) in DESCRIPTIONS {
        step.add_if_named(
            step.xml.text(option),
            &value.replace("{}", column.unwrap_or_default()),
            Kind::Text,
        );
    }
}
