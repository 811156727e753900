//! Runs one script: writes its files, runs its commands, and compares what they print. The parent
//! module describes the format.

use std::fs;
use std::path::Path;

use crate::cluster::Rig;
use crate::sandbox::{PROGRAM, Sandbox, repository};

/// Runs the script at `path` in this repository.
pub fn run_script(sandbox: &Sandbox, path: &str, settings: &str, rig: Option<&Rig>) {
    run_script_of(&repository(), sandbox, path, settings, rig);
}

/// Runs the script at `path` below `root`, with a copy of the `examples` folder that `root` holds.
pub fn run_script_of(
    root: &Path,
    sandbox: &Sandbox,
    path: &str,
    settings: &str,
    rig: Option<&Rig>,
) {
    let script = fs::read_to_string(root.join(path)).unwrap();
    let copied = sandbox
        .command("cp")
        .arg("-r")
        .arg(root.join("examples"))
        .arg(".")
        .status()
        .unwrap();
    assert!(copied.success());
    install(sandbox, settings, &rig.map(Rig::flag).unwrap_or_default());
    let mut lines = script.lines();
    let mut above = "";
    let mut failures = Vec::new();
    while let Some(line) = lines.next() {
        let Some(language) = line.strip_prefix("```") else {
            above = if line.is_empty() { above } else { line };
            continue;
        };
        let block: Vec<&str> = lines.by_ref().take_while(|line| *line != "```").collect();
        if language == "console" {
            let exchanges = block.chunk_by(|_, next| !next.starts_with("$ "));
            failures.extend(exchanges.filter_map(|exchange| check(sandbox, exchange)));
        } else if let Some((_, name)) = above
            .strip_suffix("`:")
            .and_then(|rest| rest.rsplit_once('`'))
        {
            let content = block.join("\n") + "\n";
            if name.starts_with("examples/") {
                assert_eq!(sandbox.read(name), content, "{path} quotes {name}");
            }
            sandbox.write(name, content);
        }
        above = "";
    }
    assert!(
        failures.is_empty(),
        "{path} with `{settings}`:\n\n{}",
        failures.join("\n")
    );
    rig.into_iter().for_each(Rig::wait_until_clear);
}

/// Puts an `anabranch` in the sandbox that adds flags to the commands which run something.
fn install(sandbox: &Sandbox, settings: &str, cluster: &str) {
    let script = format!(
        r#"case "$*" in *--threads*) settings= ;; *) settings='{settings}' ;; esac
case "$*" in *--help*|*--cluster*) ;; run\ *|preview\ *|sql\ *|table\ compact\ *) set -- "$@" $settings {cluster} ;; esac
exec '{PROGRAM}' "$@"
"#
    );
    sandbox.install("anabranch", &script);
}

/// Runs a command, and says how its output differs from the lines below it.
fn check(sandbox: &Sandbox, exchange: &[&str]) -> Option<String> {
    let command = exchange[0].strip_prefix("$ ").unwrap();
    let expected = &exchange[1..];
    let output = sandbox.shell(&format!(
        "unset -f anabranch; LC_ALL=C; exec 2>&1; {command}"
    ));
    let mut printed = String::from_utf8_lossy(&output.stdout).into_owned();
    for worker in ["w0", "w1"] {
        printed = printed
            .replace(&format!(" (on worker `{worker}`)"), "")
            .replace(&format!("  on {worker}\n"), "\n");
    }
    if !output.status.success() {
        printed += &format!("[exit {}]\n", output.status.code().unwrap_or(-1));
    }
    let actual: Vec<&str> = printed.lines().map(str::trim_end).collect();
    (!lines_match(expected, &actual)).then(|| {
        format!(
            "$ {command}\n--- expected\n{}\n--- printed\n{printed}",
            expected.join("\n")
        )
    })
}

fn lines_match(expected: &[&str], actual: &[&str]) -> bool {
    match expected {
        [] => actual.is_empty(),
        // A failure is never among the lines that are passed over.
        ["...", rest @ ..] => (0..=actual
            .iter()
            .take_while(|line| !line.starts_with("[exit "))
            .count())
            .any(|skipped| lines_match(rest, &actual[skipped..])),
        [line, rest @ ..] => {
            actual
                .first()
                .is_some_and(|first| text_matches(line, first))
                && lines_match(rest, &actual[1..])
        }
    }
}

fn text_matches(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once("...") else {
        return pattern == text;
    };
    text.strip_prefix(start).is_some_and(|text| {
        (0..=text.len())
            .filter_map(|at| text.get(at..))
            .any(|text| text_matches(rest, text))
    })
}
