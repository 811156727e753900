//! A read sees one version of its source.

mod bucket;
mod relay;

use std::fs::File;
use std::io::Write;
use std::process::{Command, Output, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};

use anabranch::arrow::array::ArrayRef;
use anabranch_core::BoxError;
use anabranch_driver::Job;
use anabranch_engine::exchange::Partitioner;
use anabranch_engine::plan::Blueprint;
use anabranch_pipeline::RunIdentity;

use crate::cluster::Rig;
use crate::sandbox::{Sandbox, csv};

const ROWS: usize = 20_000;
/// Far more than a reader takes at once, so that most are still unread when the first reach a step.
const MANY_ROWS: usize = 200_000;
/// The steps that say which versions a source had, and how many rows of each.
const SUMMARY: &str = "
  count: {aggregate: {by: [version], values: {rows: count(*), total: sum(n)}}}
  sorted: {sort: [version]}
  out: {write: summary.csv}";

fn version(name: &str, rows: usize) -> String {
    csv("version,n", rows, |n| format!("{name},{n}"))
}

/// The row of [`SUMMARY`] for the whole of a [`version`].
fn whole(name: &str, rows: usize) -> String {
    format!("{name},{rows},{}", rows * (rows - 1) / 2)
}

/// Runs a shell command when it gets its first rows, on the thread that reads them.
struct Meddler {
    command: String,
    once: Once,
}

impl Partitioner for Meddler {
    fn partition(&self, keys: &[ArrayRef], _: usize) -> Result<Vec<u32>, BoxError> {
        self.once.call_once(|| {
            assert!(
                Command::new("bash")
                    .args(["-ec", &self.command])
                    .status()
                    .unwrap()
                    .success()
            )
        });
        Ok(vec![0; keys[0].len()])
    }
}

/// The summary of `source` or the run's error, if `change` happens when the first rows have been
/// read.
fn changed_under_the_read(
    sandbox: &Sandbox,
    source: &str,
    change: &str,
) -> Result<Vec<String>, String> {
    let pipeline = format!(
        "steps:
  in: {{read: '{source}'}}
  meddle: {{partition: {{method: custom, name: meddler, by: [n], partitions: 2}}}}{SUMMARY}"
    );
    let command = format!("cd '{}'; {change}", sandbox.path("").display());
    let registry = anabranch_verbs::built_in().partitioner(
        "meddler",
        Meddler {
            command,
            once: Once::new(),
        },
    );
    let run = RunIdentity {
        id: "reader".to_owned(),
        start: Default::default(),
        end: Default::default(),
    };
    let mut blueprint = Blueprint::new(pipeline, "read".to_owned(), sandbox.path(""), run);
    blueprint.settings.threads = 1;
    blueprint.settings.batch_rows = 64;
    sandbox.printed("rm -f summary.csv");
    match Job::new(blueprint, registry, Arc::default()).run() {
        Ok(_) => Ok(sandbox.rows("summary.csv")),
        Err(failure) => {
            assert!(!sandbox.path("summary.csv").exists());
            Err(failure.errors[0].message.clone())
        }
    }
}

/// Summarises `source`, with a `change` after the run has listed it and before it reads the rows.
/// `run` is the start of the command line.
fn changed_after_planning(
    sandbox: &Sandbox,
    source: &str,
    run: &str,
    change: impl FnOnce(),
) -> Output {
    // Planning waits at the pipe, once.
    let pipeline = format!(
        "steps:
  in: {{read: '{source}'}}
  pause: {{read: {{path: pause, format: csv}}}}
  rows: {{from: in, select: [version, n]}}{SUMMARY}"
    );
    sandbox.write("reader.yaml", pipeline);
    sandbox.printed("rm -f summary.csv pause; mkfifo pause");
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| sandbox.shell(&format!("{run} reader.yaml")));
        let mut pause = File::create(sandbox.path("pause")).unwrap();
        change();
        pause.write_all(b"n\n1\n").unwrap();
        drop(pause);
        reader.join().unwrap()
    })
}

fn summary_of(sandbox: &Sandbox, run: &Output) -> Vec<String> {
    assert!(
        run.status.success(),
        "{}",
        String::from_utf8_lossy(&run.stderr)
    );
    sandbox.rows("summary.csv")
}

/// A pipeline that writes one version to `folder`, in so many files.
fn writer(folder: &str) -> String {
    format!(
        "params: {{version: old, parts: 3, mode: overwrite}}
steps:
  numbers: {{generate: {{rows: 600, number: n}}}}
  rows: {{select: [$version as version, n - 1 as n, n % 2 as half]}}
  spread: {{partition: {{method: mod, by: [n], partitions: '${{parts}}'}}}}
  out: {{write: {{path: '{folder}', format: csv, partition_by: [half], mode: '${{mode}}'}}}}"
    )
}

#[test]
fn a_file_that_is_written_over_fails_the_run() {
    let sandbox = Sandbox::new();
    sandbox.write("same.csv", version("new", MANY_ROWS));
    sandbox.write("longer.csv", version("newer", 2 * MANY_ROWS));
    let changes = [
        "cp same.csv in.csv",
        "cp longer.csv in.csv",
        "truncate -s 100001 in.csv",
        ": > in.csv",
        "printf new | dd of=in.csv bs=1 seek=98900 conv=notrunc status=none",
    ];
    for change in changes {
        sandbox.write("in.csv", version("old", MANY_ROWS));
        let error = changed_under_the_read(&sandbox, "in.csv", change).unwrap_err();
        assert!(
            error.contains("in.csv changed while it was read"),
            "{change}: {error}"
        );
    }
}

#[test]
fn a_change_that_hides_from_the_size_or_the_time_is_read_again() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", version("old", MANY_ROWS));
    sandbox.write("same.csv", version("new", MANY_ROWS));
    let found = changed_under_the_read(
        &sandbox,
        "in.csv",
        "touch -r in.csv same.csv; cp -p same.csv in.csv",
    );
    assert_eq!(found.unwrap(), [whole("new", MANY_ROWS)]);

    // It looks as if it had only grown.
    let longer = version("new", MANY_ROWS + 5)
        .replace("new,300\n", "new,200\n")
        .replace("new,190000\n", "new,190100\n");
    sandbox.write("longer.csv", longer);
    assert_eq!(
        changed_under_the_read(&sandbox, "in.csv", "cp longer.csv in.csv").unwrap(),
        [whole("new", MANY_ROWS + 5)]
    );
}

#[test]
fn each_format_gives_one_version_or_fails() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(2);
    sandbox.write("old.csv", version("old", ROWS));
    sandbox.write("new.csv", version("new", ROWS + 1));
    for format in [
        "tsv", "csv.gz", "jsonl", "json.zst", "parquet", "arrow", "xlsx",
    ] {
        for name in ["old", "new"] {
            sandbox.run(
                &format!("steps: {{in: {{read: {name}.csv}}, out: {{write: {name}.{format}}}}}"),
                "",
            );
        }
        let source = format!("in.{format}");
        let copy = |name: &str| drop(sandbox.printed(&format!("cp {name}.{format} {source}")));
        let rename = || drop(sandbox.printed(&format!("cp new.{format} next; mv next {source}")));
        // A process that has the file open keeps the old one, and a cluster's workers have not.
        let places = [
            (String::new(), whole("old", ROWS)),
            (rig.flag(), whole("new", ROWS + 1)),
        ];
        for (flag, after_rename) in places {
            let run = format!("anabranch run {flag}");
            copy("old");
            let refused = changed_after_planning(&sandbox, &source, &run, || copy("new"));
            let error = String::from_utf8_lossy(&refused.stderr);
            assert_eq!(refused.status.code(), Some(1), "{format} {flag}: {error}");
            assert!(
                error.contains("changed while it was read")
                    && !sandbox.path("summary.csv").exists(),
                "{error}"
            );

            copy("old");
            let renamed = changed_after_planning(&sandbox, &source, &run, rename);
            assert_eq!(
                summary_of(&sandbox, &renamed),
                [after_rename],
                "{format} {flag}"
            );
        }
        copy("old");
        match changed_under_the_read(&sandbox, &source, &format!("cp new.{format} {source}")) {
            Ok(summary) => assert_eq!(summary, [whole("old", ROWS)], "{format}"),
            Err(error) => assert!(
                error.contains("changed while it was read"),
                "{format}: {error}"
            ),
        }
    }
}

#[test]
fn a_log_that_grows_is_read_up_to_a_whole_line() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(2);
    let grow = format!("printf 'log,{MANY_ROWS}\\nlog,2' >> log.csv");
    sandbox.write("log.csv", version("log", MANY_ROWS));
    assert_eq!(
        changed_under_the_read(&sandbox, "log.csv", &grow).unwrap(),
        [whole("log", MANY_ROWS + 1)]
    );

    // This one never rests, and most of its writes end inside a line.
    for flag in [String::new(), rig.flag()] {
        sandbox.write("log.csv", version("log", ROWS));
        let mut log = File::options()
            .append(true)
            .open(sandbox.path("log.csv"))
            .unwrap();
        let is_read = AtomicBool::new(false);
        let write = || {
            for n in (ROWS..).take_while(|_| !is_read.load(Ordering::SeqCst)) {
                let line = format!("log,{n}\n");
                for part in line.as_bytes().chunks(3) {
                    log.write_all(part).unwrap();
                    std::thread::sleep(std::time::Duration::from_micros(200));
                }
            }
        };
        let run = std::thread::scope(|scope| {
            scope.spawn(write);
            let length = || sandbox.path("log.csv").metadata().unwrap().len();
            let grown = || {
                let listed = length();
                while length() == listed {
                    std::thread::yield_now();
                }
            };
            let run = changed_after_planning(
                &sandbox,
                "log.csv",
                &format!("anabranch run --batch-size 64 {flag}"),
                grown,
            );
            is_read.store(true, Ordering::SeqCst);
            run
        });
        let summary = summary_of(&sandbox, &run);
        let rows: usize = summary[0].split(',').nth(1).unwrap().parse().unwrap();
        assert!(
            rows >= ROWS && summary == [whole("log", rows)],
            "{summary:?}"
        );
    }
}

#[test]
fn a_folder_is_read_as_one_commit() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(2);
    sandbox.write("writer.yaml", writer("lake/out/"));
    let write = |flags: &str| {
        drop(sandbox.printed(&format!("anabranch run -q writer.yaml -p parts=31 {flags}")))
    };
    let runs = [
        ("anabranch run".to_owned(), "old"),
        // It can keep only some of the files open.
        ("ulimit -n 64; anabranch run".to_owned(), "new"),
        (format!("anabranch run {}", rig.flag()), "new"),
    ];
    for (run, seen) in runs {
        for source in ["lake/out/", "lake/*/half=*/*.csv"] {
            write("");
            let overwritten =
                changed_after_planning(&sandbox, source, &run, || write("-p version=new"));
            assert_eq!(
                summary_of(&sandbox, &overwritten),
                [whole(seen, 600)],
                "{run} {source}"
            );
        }
        write("");
        let appended = changed_after_planning(&sandbox, "lake/out/", &run, || {
            write("-p version=new -p mode=append")
        });
        assert_eq!(
            summary_of(&sandbox, &appended),
            [whole("old", 600)],
            "{run}"
        );
    }
}

#[test]
fn two_reads_of_one_folder_see_the_same_commit() {
    let sandbox = Sandbox::new();
    sandbox.write("writer.yaml", writer("out/"));
    sandbox.printed("anabranch run -q writer.yaml; mkfifo pause");
    let query =
        "select distinct version from (select version from a union all select version from b)";
    let tables = [
        "a=out/half=0",
        "pause={path: pause, format: csv}",
        "b=out/half=1",
    ];
    let mut command = sandbox.command(crate::sandbox::PROGRAM);
    command
        .args(["sql", query, "--format", "csv"])
        .args(tables.iter().flat_map(|table| ["--table", table]));
    let reader = command.stdout(Stdio::piped()).spawn().unwrap();
    sandbox.printed("{ anabranch run -q writer.yaml -p version=new; printf 'n\\n1\\n'; } > pause");
    assert_eq!(
        String::from_utf8(reader.wait_with_output().unwrap().stdout).unwrap(),
        "version\nnew\n"
    );
}

/// Reads each of `sources` again and again while other runs overwrite `folder` and append to it.
fn race(sandbox: &Sandbox, folder: &str, sources: &[&str], commits: usize) {
    sandbox.write("writer.yaml", writer(folder));
    sandbox.printed("anabranch run -q writer.yaml -p version=v0");
    let write = || {
        for commit in 1..=commits {
            let mode = if commit % 3 == 0 {
                "append"
            } else {
                "overwrite"
            };
            let parts = 1 + commit % 4 * 2;
            sandbox.printed(&format!(
                "anabranch run -q writer.yaml -p version=v{commit} -p mode={mode} -p parts={parts}"
            ));
        }
    };
    let rows_after = |commit: usize| {
        let first = if commit > 0 && commit.is_multiple_of(3) {
            commit - 1
        } else {
            commit
        };
        (first..=commit)
            .map(|commit| whole(&format!("v{commit}"), 600) + "\n")
            .collect::<String>()
    };
    let query = "select version, count(*), sum(n) from t group by 1 order by length(version), 1";
    std::thread::scope(|scope| {
        let writing = scope.spawn(write);
        for source in sources
            .iter()
            .cycle()
            .take_while(|_| !writing.is_finished())
        {
            let found = sandbox.printed(&format!(
                "anabranch sql '{query}' --table 't={source}' --format csv"
            ));
            let rows = found.split_once('\n').unwrap().1;
            assert!(
                (0..=commits).any(|commit| rows == rows_after(commit)),
                "{source}: {rows}"
            );
        }
    });
}

#[test]
fn readers_and_writers_race_on_a_folder() {
    race(
        &Sandbox::new(),
        "lake/out/",
        &["lake/out", "lake/", "lake/**/*.csv", "lake/out/*/*"],
        40,
    );
}
