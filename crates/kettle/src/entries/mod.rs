//! A job's entries, and the tasks that they become. To add one, write its function and list it in `ENTRIES`.

mod conditions;
mod files;
mod mail;
mod running;
mod shell;
mod sql;
mod variables;

use itertools::Itertools;
use serde_json::{Value as Json, json};

use crate::step::Step;
use crate::steps::is_among;
use crate::xml::Tag;

/// Where an entry stands in its job.
pub(crate) struct Context<'a> {
    /// The entries that can run before it.
    pub above: Vec<Tag<'a>>,
    pub follows_only_failures: bool,
}

/// Gives the keys of the entry's task, or a list of those for several.
type Translate = fn(&mut Step<'_>, &Context<'_>) -> Json;

/// The types of an entry in both products, the action that it mostly becomes, and how.
const ENTRIES: &[(&str, &str, Translate)] = &[
    ("SPECIAL DUMMY", "wait", special),
    ("SUCCESS", "wait", |_, _| nothing()),
    ("ABORT", "fail", abort),
    ("TRANS PIPELINE", "run", |step, _| running::run(step, "ktr")),
    ("JOB WORKFLOW", "run", |step, _| running::run(step, "kjb")),
    ("RunPipelineTests", "run", |step, _| {
        running::unit_tests(step)
    }),
    ("SET_VARIABLES", "set", |step, _| variables::set(step)),
    ("WRITE_TO_LOG", "log", log),
    ("MSGBOX_INFO", "log", log),
    ("DELAY", "wait", delay),
    ("MAIL", "mail", mail::translate),
    ("SHELL", "shell", |step, _| shell::translate(step)),
    ("SQL", "sql", |step, _| sql::script(step)),
    ("TRUNCATE_TABLES", "sql", |step, _| sql::truncate(step)),
    ("CHECK_DB_CONNECTIONS", "wait", |step, _| {
        sql::check_connections(step)
    }),
    ("EVAL_TABLE_CONTENT", "if", |step, _| sql::count_rows(step)),
    ("WAIT_FOR_SQL", "wait", |step, _| sql::wait_for_rows(step)),
    ("TABLE_EXISTS", "if", |step, _| sql::table_exists(step)),
    ("SIMPLE_EVAL", "if", |step, _| conditions::evaluate(step)),
    ("FILE_EXISTS FILES_EXIST", "if", |step, _| {
        files::exist(step)
    }),
    ("FOLDER_IS_EMPTY", "if", |step, _| files::is_empty(step)),
    ("EVAL_FILES_METRICS", "if", |step, _| {
        conditions::count_files(step)
    }),
    ("WAIT_FOR_FILE", "wait", |step, _| files::wait(step)),
    (
        "DELETE_FILE DELETE_FILES DELETE_FOLDERS",
        "delete",
        |step, _| files::delete(step),
    ),
    ("COPY_FILES", "copy", |step, _| {
        files::transfer(step, "copy")
    }),
    ("MOVE_FILES", "move", |step, _| {
        files::transfer(step, "move")
    }),
    ("ZIP_FILE", "zip", |step, _| files::zip(step)),
    ("UNZIP", "unzip", |step, _| files::unzip(step)),
    ("ADD_RESULT_FILENAMES", "wait", mail::add_files),
    ("CREATE_FOLDER", "shell", |step, _| {
        shell::create_folder(step)
    }),
    ("CREATE_FILE WRITE_TO_FILE", "shell", |step, _| {
        shell::write_file(step)
    }),
    ("FILE_COMPARE", "shell", |step, _| {
        shell::compare_files(step)
    }),
];

/// The keys of each of the entry's tasks, which run one after the other.
pub(crate) fn translate(step: &mut Step<'_>, context: &Context<'_>) -> Vec<Json> {
    let kind = step.xml.get("type");
    let name = kind.value().unwrap_or_default();
    if let Some((.., translate)) = ENTRIES.iter().find(|(types, ..)| is_among(types, name)) {
        return match translate(step, context) {
            Json::Array(none) if none.is_empty() => vec![nothing()],
            Json::Array(several) => several,
            one => vec![one],
        };
    }
    step.xml.skip_all();
    let help = "`anabranch import --steps` lists those that are";
    step.refuse(
        kind,
        &format!("is a {name} entry, which is not carried over"),
        help,
    );
    vec![nothing()]
}

/// The entries that are carried over, as a Markdown table.
pub fn supported_entries() -> String {
    let rows = ENTRIES
        .iter()
        .map(|(types, action, _)| format!("| {} | `{action}` |\n", types.replace(' ', ", ")));
    format!("| Entry | Becomes |\n|---|---|\n{}", rows.format(""))
}

/// A task that only succeeds.
fn nothing() -> Json {
    json!({"wait": "0s"})
}

/// The start, or a dummy, which hands on the result before it.
fn special(step: &mut Step<'_>, context: &Context<'_>) -> Json {
    let xml = step.xml;
    xml.skip("start|dummy|intervalSeconds|intervalMinutes|hour|minutes|weekDay|DayOfMonth|doNotWaitOnFirstExecution");
    if xml.is("repeat") | xml.number("schedulerType").is_some_and(|it| it != 0) {
        step.differs("starts the job at once and only once; give it a schedule with `anabranch job add --schedule`");
    }
    match context.follows_only_failures {
        true => json!({"if": {"condition": "false"}}),
        false => nothing(),
    }
}

fn message(step: &mut Step<'_>, options: &[&str]) -> String {
    let texts = options
        .iter()
        .map(|option| step.template(step.xml.get(option)).in_message(step.draft));
    let texts = texts.filter(|text| !text.trim().is_empty()).collect_vec();
    texts.join(": ").trim().replace("\r\n", "\n")
}

fn abort(step: &mut Step<'_>, _: &Context<'_>) -> Json {
    step.xml.skip("always_log_rows");
    let text = message(step, &["message|messageAbort"]);
    json!({"fail": if text.is_empty() { "the job is aborted" } else { &text }})
}

fn log(step: &mut Step<'_>, _: &Context<'_>) -> Json {
    let text = message(step, &["logsubject|titremessage", "logmessage|bodymessage"]);
    let is_quiet =
        ["nothing", "detailed", "debug", "rowlevel"].contains(&step.xml.code("loglevel").as_str());
    match is_quiet || text.is_empty() {
        true => nothing(),
        false => json!({"log": text}),
    }
}

fn delay(step: &mut Step<'_>, _: &Context<'_>) -> Json {
    let unit = match step.xml.number("scaletime") {
        Some(1) => "m",
        Some(2) => "h",
        _ => "s",
    };
    json!({"wait": format!("{}{unit}", step.in_yaml(step.xml.get("maximumTimeout")).trim())})
}
