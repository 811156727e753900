//! MAIL, and the files that earlier entries list for it.

use serde_json::{Value as Json, json};

use super::{Context, message, nothing};
use crate::step::Step;
use crate::variables::Part;

/// ADD_RESULT_FILENAMES. A mail below it attaches its files.
pub(super) fn add_files(step: &mut Step<'_>, _: &Context<'_>) -> Json {
    step.xml.skip("fields|delete_all_before|include_subfolders");
    nothing()
}

pub(super) fn translate(step: &mut Step<'_>, context: &Context<'_>) -> Json {
    let xml = step.xml;
    xml.skip(
        "replytoname|include_date|contact_person|contact_phone|zip_name|encoding|use_Priority|priority|importance|\
        sensitivity|replyToAddresses|check_server_identity",
    );
    let mut mail = json!({"server": server(step)});
    if xml.text("replyto").is_some() {
        mail["from"] = step.in_yaml(xml.get("replyto")).into();
    }
    for (key, option) in [
        ("to", "destination"),
        ("cc", "destinationCc"),
        ("bcc", "destinationBCc"),
    ] {
        // Kettle has spaces between the addresses.
        let mut addresses = step.template(xml.get(option));
        for part in &mut addresses.0 {
            if let Part::Text(text) = part {
                *text = text.replace(' ', ",");
            }
        }
        if !addresses.0.is_empty() {
            mail[key] = addresses.in_yaml(step.draft).into();
        }
    }
    mail["subject"] = message(step, &["subject"]).into();
    let comment = message(step, &["comment"]);
    mail["body"] = match xml.is("only_comment") {
        true => comment,
        false => format!(
            "{comment}\n\nJob: {}\nRun: ${{run_id}}\n${{error}}",
            anabranch_pipeline::quote::literal(step.file.name())
        ),
    }
    .into();
    if xml.is("use_HTML") {
        step.differs("sends its HTML as plain text");
    }
    let types = xml
        .all("filetypes/filetype")
        .into_iter()
        .filter_map(|it| it.value())
        .collect::<Vec<_>>();
    if xml.is("include_files") && !types.is_empty() {
        step.differs(
            "attaches only the files that an ADD_RESULT_FILENAMES of this job names, and no log",
        );
        if types.contains(&"GENERAL") {
            mail["attachments"] = attachments(step, context);
        }
    }
    json!({"mail": mail})
}

fn attachments(step: &mut Step<'_>, context: &Context<'_>) -> Json {
    let entries = context
        .above
        .iter()
        .filter(|it| it.code("type") == "add_result_filenames");
    let files = entries.flat_map(|it| it.all("fields/field")).map(|file| {
        let path = step.path_in(file.get("name"));
        let glob = file.text("filemask").map(|mask| {
            mask.replace(".*", "*")
                .replace(".+", "?*")
                .replace("\\.", ".")
        });
        match glob.as_deref().map(|it| it.trim_matches(['^', '$'])) {
            Some(glob) if glob.contains(['\\', '(', '|', '{', '+']) => {
                step.refuse_code(file.get("filemask"), "use only `.*` as a wildcard");
                path
            }
            Some(glob) => format!("{}/{glob}", path.trim_end_matches('/')),
            None => path,
        }
    });
    files.collect()
}

fn server(step: &mut Step<'_>) -> String {
    let xml = step.xml;
    xml.skip("auth_user|auth_password|use_secure_auth|secureconnectiontype");
    let is_secure = xml.is("use_auth") && xml.is("use_secure_auth");
    let (scheme, options) = match xml.code("secureconnectiontype").starts_with("tls") {
        _ if !is_secure => ("smtp", ""),
        true => ("smtp", "?tls=required"),
        false => ("smtps", ""),
    };
    let login = xml.is("use_auth").then(|| {
        let user = step.template(xml.get("auth_user"));
        let user = step.in_url(user).replace('}', ":url}");
        format!(
            "{user}:{}@",
            step.password(
                xml.text("auth_password").unwrap_or_default(),
                "MAIL_PASSWORD"
            )
        )
    });
    let host = step.in_yaml(xml.get("server"));
    let port = xml
        .text("port")
        .map(|_| format!(":{}", step.in_yaml(xml.get("port"))));
    format!(
        "{scheme}://{}{host}{}{options}",
        login.unwrap_or_default(),
        port.unwrap_or_default()
    )
}
