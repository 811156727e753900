//! Runs the examples in the manual, and the scripts in `tests/scripts`, which are written the same way.
//!
//! A fenced block after a line that ends in `` `name`: `` is a file. In a `console` block, each `$` line is a command,
//! and the lines below it are what it prints, followed by `[exit N]` if it fails. There, `...` stands for any text, and
//! on a line of its own for any lines. Each script runs under several settings and on a cluster, none of which may
//! change its output, except that a cluster names its workers. A script that is listed with a server has what [`Server`]
//! provides.

use std::fs;

use crate::cluster::Rig;
use crate::sandbox::{PROGRAM, Sandbox, repository};
use crate::servers::{Kind, Server};

/// A script that needs a server runs under the first alone, since starting that takes long.
const SETTINGS: [&str; 2] = ["--threads 3 --batch-size 2", "--threads 1"];

macro_rules! scripts {
    ($($name:ident: $path:literal $(with $server:ident)?,)*) => {
        $(
            mod $name {
                use super::*;

                const SERVER: &[Kind] = &[$(Kind::$server)?];

                #[test]
                fn locally() {
                    SETTINGS[..SETTINGS.len() - SERVER.len()].iter().for_each(|settings| in_sandbox(SERVER, |sandbox| run_script(sandbox, $path, settings, None)));
                }

                #[test]
                fn on_a_cluster() {
                    in_sandbox(SERVER, |sandbox| run_script(sandbox, $path, "--batch-size 2", Some(&Rig::near(sandbox, 2))));
                }
            }
        )*

        #[test]
        fn every_script_is_listed() {
            for folder in ["docs", "crates/anabranch/tests/scripts"] {
                for file in fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().path()) {
                    let name = format!("{folder}/{}", file.file_name().unwrap().to_str().unwrap());
                    let has_commands = name.ends_with(".md") && fs::read_to_string(&file).unwrap().contains("```console");
                    assert_eq!([$($path),*].contains(&name.as_str()), has_commands, "{name}");
                }
            }
        }
    };
}

scripts! {
    readme: "README.md",
    manual_commands: "docs/commands.md",
    manual_databases: "docs/databases.md" with Sqlite,
    manual_excel: "docs/excel.md",
    manual_files: "docs/files.md",
    manual_functions: "docs/functions.md",
    manual_incremental: "docs/incremental.md",
    manual_jobs: "docs/jobs.md",
    manual_kettle: "docs/kettle.md",
    manual_partitioning: "docs/partitioning.md",
    manual_pipelines: "docs/pipelines.md",
    manual_s3: "docs/s3.md" with S3,
    manual_start: "docs/start.md",
    manual_tables: "docs/tables.md",
    cluster: "crates/anabranch/tests/scripts/cluster.md",
    csv: "crates/anabranch/tests/scripts/csv.md",
    database_postgres: "crates/anabranch/tests/scripts/databases.md" with Postgres,
    database_mariadb: "crates/anabranch/tests/scripts/databases.md" with MariaDb,
    database_sqlite: "crates/anabranch/tests/scripts/databases.md" with Sqlite,
    errors: "crates/anabranch/tests/scripts/errors.md",
    excel: "crates/anabranch/tests/scripts/excel.md",
    expressions: "crates/anabranch/tests/scripts/expressions.md",
    formats: "crates/anabranch/tests/scripts/formats.md",
    incremental: "crates/anabranch/tests/scripts/incremental.md",
    init: "crates/anabranch/tests/scripts/init.md",
    inputs: "crates/anabranch/tests/scripts/inputs.md",
    jobs_postgres: "crates/anabranch/tests/scripts/jobs.md" with Postgres,
    jobs_sqlite: "crates/anabranch/tests/scripts/jobs.md" with Sqlite,
    kettle: "crates/anabranch/tests/scripts/kettle.md",
    kettle_postgres: "crates/anabranch/tests/scripts/kettle_databases.md" with Postgres,
    kettle_mariadb: "crates/anabranch/tests/scripts/kettle_databases.md" with MariaDb,
    kettle_sqlite: "crates/anabranch/tests/scripts/kettle_databases.md" with Sqlite,
    mariadb: "crates/anabranch/tests/scripts/mariadb.md" with MariaDb,
    partitions: "crates/anabranch/tests/scripts/partitions.md",
    postgres: "crates/anabranch/tests/scripts/postgres.md" with Postgres,
    reshaping: "crates/anabranch/tests/scripts/reshaping.md",
    s3: "crates/anabranch/tests/scripts/s3.md" with S3,
    sqlite: "crates/anabranch/tests/scripts/sqlite.md" with Sqlite,
    tables: "crates/anabranch/tests/scripts/tables.md",
    targets: "crates/anabranch/tests/scripts/targets.md",
    verbs: "crates/anabranch/tests/scripts/verbs.md",
}

fn in_sandbox(server: &[Kind], test: impl FnOnce(&Sandbox)) {
    match server.first() {
        Some(kind) => test(&Server::start(*kind).sandbox),
        None => test(&Sandbox::new()),
    }
}

fn run_script(sandbox: &Sandbox, path: &str, settings: &str, rig: Option<&Rig>) {
    let script = fs::read_to_string(repository().join(path)).unwrap();
    let copied = sandbox.command("cp").arg("-r").arg(repository().join("examples")).arg(".").status().unwrap();
    assert!(copied.success());
    install(sandbox, settings, &rig.map(Rig::flag).unwrap_or_default());
    let (mut lines, mut above, mut failures) = (script.lines(), "", Vec::new());
    while let Some(line) = lines.next() {
        let Some(language) = line.strip_prefix("```") else {
            above = if line.is_empty() { above } else { line };
            continue;
        };
        let block: Vec<&str> = lines.by_ref().take_while(|line| *line != "```").collect();
        if language == "console" {
            let exchanges = block.chunk_by(|_, next| !next.starts_with("$ "));
            failures.extend(exchanges.filter_map(|exchange| check(sandbox, exchange)));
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
    let (command, expected) = (exchange[0].strip_prefix("$ ").unwrap(), &exchange[1..]);
    let output = sandbox.shell(&format!("unset -f anabranch; LC_ALL=C; exec 2>&1; {command}"));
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
