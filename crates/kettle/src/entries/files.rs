//! The entries that look for files, or copy, move, pack or delete them.

use serde_json::{Value as Json, json};

use crate::step::Step;
use crate::variables::Part;
use crate::xml::Tag;

/// The path in `tag`, without the mark that Kettle's dialog puts before it.
fn path(step: &mut Step<'_>, tag: Tag<'_>) -> String {
    let mut template = step.template(tag);
    if let Some(Part::Text(start)) = template
        .0
        .first_mut()
        .filter(|_| tag.value().is_some_and(|it| it.starts_with("EMPTY_")))
    {
        *start = start.splitn(3, '-').last().unwrap_or_default().to_owned();
    }
    step.path(template, tag)
}

/// The regular expression in `tag`. An empty one matches every name.
fn matching(step: &mut Step<'_>, tag: Tag<'_>) -> String {
    let pattern = step.template(tag);
    // Kettle compiles it only for a folder, so a file may come with a `*`.
    if pattern.0.is_empty() || tag.value() == Some("*") {
        return ".*".to_owned();
    }
    step.pattern_groups(&pattern, tag);
    pattern.in_yaml(step.draft)
}

/// For each of the entry's files or folders, which are in this `option`: its path under `key`, and its mask.
pub(super) fn selections(step: &mut Step<'_>, key: &str, option: &str) -> Vec<Json> {
    let tags = step
        .xml
        .all("fields/field")
        .into_iter()
        .filter(|tag| tag.text(option).is_some());
    let selection = |tag: Tag<'_>| json!({key: path(step, tag.get(option)), "matching": matching(step, tag.get("wildcard|filemask"))});
    tags.map(selection).collect()
}

pub(super) fn exist(step: &mut Step<'_>) -> Json {
    let xml = step.xml;
    let names = match xml.code("type").as_str() {
        "file_exists" => vec![xml.get("filename")],
        _ => xml.all("fields/field/name"),
    };
    xml.skip("filename");
    json!({"if": {"exists": names.into_iter().map(|name| path(step, name)).collect::<Json>()}})
}

pub(super) fn is_empty(step: &mut Step<'_>) -> Json {
    let xml = step.xml;
    let folder = path(step, xml.get("foldername"));
    let mask = xml
        .text_if("specify_wildcard", "wildcard")
        .map(|_| matching(step, xml.get("wildcard")));
    let files = json!({"files": folder, "matching": mask.as_deref().unwrap_or(".*"), "subfolders": xml.is("include_subfolders")});
    json!({"if": {"exists": [folder], "rows": files, "condition": "$rows = 0"}})
}

pub(super) fn wait(step: &mut Step<'_>) -> Json {
    let file = path(step, step.xml.get("filename"));
    waiting(step, json!({"file": file}))
}

/// The task that waits `until` something, with the entry's pause and its timeout.
pub(super) fn waiting(step: &mut Step<'_>, mut until: Json) -> Json {
    let xml = step.xml;
    let [pause, timeout] = ["check_cycle_time", "maximum_timeout"]
        .map(|option| step.in_yaml(xml.get(option)).trim().to_owned());
    // A file is looked for often enough by default.
    if until.get("query").is_some() && !["", "0"].contains(&pause.as_str()) {
        until["every"] = format!("{pause}s").into();
    }
    let mut task = json!({"wait": until});
    if !["", "0"].contains(&timeout.as_str()) {
        task["timeout"] = format!("{timeout}s").into();
    }
    task
}

pub(super) fn delete(step: &mut Step<'_>) -> Json {
    let xml = step.xml;
    match xml.code("type").as_str() {
        "delete_file" => {
            let file = path(step, xml.get("filename"));
            let check = xml
                .is("fail_if_file_not_exists")
                .then(|| json!({"if": {"exists": [file], "required": true}}));
            check.into_iter().chain([json!({"delete": file})]).collect()
        }
        "delete_folders" => {
            xml.skip("success_condition|limit_folders");
            let folders: Json = xml
                .all("fields/field/name")
                .into_iter()
                .map(|name| path(step, name))
                .collect();
            json!({"delete": {"path": folders, "recursive": true}})
        }
        _ => {
            let has_subfolders = xml.is("include_subfolders");
            let tasks = selections(step, "path", "name")
                .into_iter()
                .map(|mut files| {
                    if has_subfolders {
                        files["subfolders"] = true.into();
                    }
                    json!({"delete": files})
                });
            tasks.collect()
        }
    }
}

/// `action` is `copy` or `move`.
pub(super) fn transfer(step: &mut Step<'_>, action: &str) -> Json {
    let xml = step.xml;
    xml.skip("copy_empty_folders|move_empty_folders|create_destination_folder|nr_errors_less_than|AddDateBeforeExtension");
    xml.skip("date_time_format|ifmovedfileexists|moved_date_time_format|destinationFolder|DoNotKeepFolderStructure");
    xml.skip("fields/field/source_configuration_name|destination_configuration_name");
    if !["", "success_if_no_errors"].contains(&xml.code("success_condition").as_str()) {
        step.refuse_code(xml.get("success_condition"), "");
    }
    let action = if xml.is("remove_source_files") {
        "move"
    } else {
        action
    };
    let existing = match xml.code("iffileexists").as_str() {
        _ if xml.is("overwrite_files") => Some("overwrite"),
        "overwrite_file" => Some("overwrite"),
        "" | "do_nothing" => Some("skip_existing"),
        "fail" => None,
        _ => {
            step.refuse_code(xml.get("iffileexists"), "");
            None
        }
    };
    let slash = if xml.is("destination_is_a_file") {
        ""
    } else {
        "/"
    };
    let targets = xml
        .all("fields/field")
        .into_iter()
        .filter(|tag| tag.text("source_filefolder").is_some());
    let tasks = selections(step, "from", "source_filefolder")
        .into_iter()
        .zip(targets)
        .map(|(mut options, tag)| {
            let target = path(step, tag.get("destination_filefolder"));
            options["to"] = format!("{}{slash}", target.trim_end_matches('/')).into();
            existing
                .into_iter()
                .for_each(|key| options[key] = true.into());
            json!({action: options})
        });
    tasks.collect()
}

pub(super) fn zip(step: &mut Step<'_>) -> Json {
    let xml = step.xml;
    xml.skip(
        "compressionrate|createparentfolder|date_time_format|movetodirectory|createMoveToDirectory",
    );
    if xml.code("stored_source_path_depth").starts_with('1') {
        xml.skip("stored_source_path_depth");
    }
    let from = path(step, xml.get("sourcedirectory"));
    let mask = matching(step, xml.get("wildcard"));
    let mut options =
        json!({"from": from, "matching": mask, "to": path(step, xml.get("zipfilename"))});
    match xml.number("ifzipfileexists") {
        Some(2) => options["skip_existing"] = true.into(),
        Some(0) => step.differs(
            "replaces an archive that is there, where Kettle would make one with another name",
        ),
        _ => step.refuse_code(xml.get("ifzipfileexists"), ""),
    }
    match xml.number("afterzip") {
        Some(1) => options["delete"] = true.into(),
        Some(2) => step.refuse_code(xml.get("afterzip"), "move the files in an entry of its own"),
        _ => {}
    }
    json!({"zip": options})
}

pub(super) fn unzip(step: &mut Step<'_>) -> Json {
    let xml = step.xml;
    xml.skip("createfolder|nr_limit|date_time_format|movetodirectory|create_move_to_directory");
    if !["", "success_if_no_errors"].contains(&xml.code("success_condition").as_str()) {
        step.refuse_code(xml.get("success_condition"), "");
    }
    let archives = json!({"path": path(step, xml.get("zipfilename")), "matching": matching(step, xml.get("wildcardSource"))});
    let mut options = json!({
        "from": archives["path"],
        "matching": archives["matching"],
        "to": path(step, xml.get("targetdirectory")),
    });
    if xml.text("wildcard").is_some() {
        // Kettle matches the whole URL of each file.
        options["only"] = format!("(?:.*/)?(?:{})", matching(step, xml.get("wildcard"))).into();
    }
    match xml.code("iffileexists").as_str() {
        "" | "0" | "skip" => options["skip_existing"] = true.into(),
        "1" | "overwrite" => {}
        _ => step.refuse_code(xml.get("iffileexists"), ""),
    }
    let after = match xml.number("afterunzip") {
        Some(1) => Some(json!({"delete": archives})),
        Some(2) => {
            let folder = path(step, xml.get("movetodirectory"));
            let to = format!("{}/", folder.trim_end_matches('/'));
            Some(
                json!({"move": {"from": archives["path"], "matching": archives["matching"], "to": to, "overwrite": true}}),
            )
        }
        _ => None,
    };
    [json!({"unzip": options})]
        .into_iter()
        .chain(after)
        .collect()
}
