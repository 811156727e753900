//! Runs the examples in the manual, and the scripts in `tests/scripts`, which are written the same way.
//!
//! A fenced block after a line that ends in `` `name`: `` is a file. In a `console` block, each `$` line is a command,
//! and the lines below it are what it prints, followed by `[exit N]` if it fails. There, `...` stands for any text, and
//! on a line of its own for any lines. Each script runs under several settings and on a cluster, none of which may
//! change its output, except that a cluster names its workers.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::cluster::Rig;
use crate::sandbox::{PROGRAM, Sandbox, repository};

const SETTINGS: [&str; 3] = ["", "--threads 1", "--threads 3 --batch-size 2"];

macro_rules! scripts {
    ($($name:ident: $path:literal,)*) => {
        $(
            mod $name {
                use super::*;

                #[test]
                fn locally() {
                    SETTINGS.iter().for_each(|settings| run_script($path, settings, None));
                }

                #[test]
                fn on_a_cluster() {
                    run_script($path, "--batch-size 2", Some(&Rig::new(2)));
                }
            }
        )*

        #[test]
        fn every_script_is_listed() {
            for folder in ["docs", "crates/anabranch/tests/scripts"] {
                for file in fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().path()) {
                    let name = format!("{folder}/{}", file.file_name().unwrap().to_str().unwrap());
                    let has_commands = fs::read_to_string(&file).unwrap().contains("```console");
                    assert_eq!([$($path),*].contains(&name.as_str()), has_commands, "{name}");
                }
            }
        }
    };
}

scripts! {
    readme: "README.md",
    manual_commands: "docs/commands.md",
    manual_files: "docs/files.md",
    manual_partitioning: "docs/partitioning.md",
    manual_pipelines: "docs/pipelines.md",
    manual_tables: "docs/tables.md",
    cluster: "crates/anabranch/tests/scripts/cluster.md",
    csv: "crates/anabranch/tests/scripts/csv.md",
    errors: "crates/anabranch/tests/scripts/errors.md",
    expressions: "crates/anabranch/tests/scripts/expressions.md",
    formats: "crates/anabranch/tests/scripts/formats.md",
    partitions: "crates/anabranch/tests/scripts/partitions.md",
    tables: "crates/anabranch/tests/scripts/tables.md",
    targets: "crates/anabranch/tests/scripts/targets.md",
    verbs: "crates/anabranch/tests/scripts/verbs.md",
}

fn run_script(path: &str, settings: &str, rig: Option<&Rig>) {
    let (script, sandbox) = (fs::read_to_string(repository().join(path)).unwrap(), Sandbox::new());
    let copied = sandbox.command("cp").arg("-r").arg(repository().join("examples")).arg(".").status().unwrap();
    assert!(copied.success());
    install(&sandbox, settings, &rig.map(Rig::flag).unwrap_or_default());
    let (mut lines, mut above, mut failures) = (script.lines(), "", Vec::new());
    while let Some(line) = lines.next() {
        let Some(language) = line.strip_prefix("```") else {
            above = if line.is_empty() { above } else { line };
            continue;
        };
        let block: Vec<&str> = lines.by_ref().take_while(|line| *line != "```").collect();
        if language == "console" {
            let exchanges = block.chunk_by(|_, next| !next.starts_with("$ "));
            failures.extend(exchanges.filter_map(|exchange| check(&sandbox, exchange)));
        } else if let Some((_, name)) = above.strip_suffix("`:").and_then(|rest| rest.rsplit_once('`')) {
            let content = block.join("\n") + "\n";
            if name.starts_with("examples/") {
                assert_eq!(sandbox.read(name), content, "{path} quotes {name}");
            }
            sandbox.write(name, content);
        }
        above = "";
    }
    assert!(failures.is_empty(), "{path} with `{settings}`:\n\n{}", failures.join("\n"));
    rig.into_iter().for_each(Rig::wait_until_clear);
}

/// Puts an `anabranch` in `.bin` that adds flags to the commands which run something.
fn install(sandbox: &Sandbox, settings: &str, cluster: &str) {
    let script = format!(
        r#"#!/bin/bash
case "$*" in *--threads*) settings= ;; *) settings='{settings}' ;; esac
case "$*" in *--help*|*--cluster*) ;; run\ *|preview\ *|sql\ *|table\ compact\ *) set -- "$@" $settings {cluster} ;; esac
exec '{PROGRAM}' "$@"
"#
    );
    sandbox.write(".bin/script", script);
    // A file that this process had open for writing could be busy while another test forks.
    assert!(sandbox.shell("cp .bin/script .bin/anabranch").status.success());
    fs::set_permissions(sandbox.path(".bin/anabranch"), fs::Permissions::from_mode(0o755)).unwrap();
}

/// Runs a command, and says how its output differs from the lines below it.
fn check(sandbox: &Sandbox, exchange: &[&str]) -> Option<String> {
    let (command, expected) = (exchange[0].strip_prefix("$ ").unwrap(), &exchange[1..]);
    let bin = sandbox.path(".bin");
    let output = sandbox
        .shell(&format!("unset -f anabranch; PATH='{}':$PATH; LC_ALL=C; exec 2>&1; {command}", Path::display(&bin)));
    let mut printed = String::from_utf8_lossy(&output.stdout).into_owned();
    for worker in ["w0", "w1"] {
        printed = printed.replace(&format!(" (on worker `{worker}`)"), "").replace(&format!("  on {worker}\n"), "\n");
    }
    if !output.status.success() {
        printed += &format!("[exit {}]\n", output.status.code().unwrap_or(-1));
    }
    let actual: Vec<&str> = printed.lines().map(str::trim_end).collect();
    (!lines_match(expected, &actual))
        .then(|| format!("$ {command}\n--- expected\n{}\n--- printed\n{printed}", expected.join("\n")))
}

fn lines_match(expected: &[&str], actual: &[&str]) -> bool {
    match expected {
        [] => actual.is_empty(),
        // A failure is never among the lines that are passed over.
        ["...", rest @ ..] => (0..=actual.iter().take_while(|line| !line.starts_with("[exit ")).count())
            .any(|skipped| lines_match(rest, &actual[skipped..])),
        [line, rest @ ..] => {
            actual.first().is_some_and(|first| text_matches(line, first)) && lines_match(rest, &actual[1..])
        }
    }
}

fn text_matches(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once("...") else { return pattern == text };
    text.strip_prefix(start)
        .is_some_and(|text| (0..=text.len()).filter_map(|at| text.get(at..)).any(|text| text_matches(rest, text)))
}
