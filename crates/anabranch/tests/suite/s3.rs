//! What only a real store can show: long listings, uploads in parts, and runs that die or freeze
//! while they hold locks.

use std::net::TcpListener;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anabranch_core::Monitor;
use anabranch_driver::Job;
use anabranch_engine::plan::{Blueprint, Registry};
use anabranch_pipeline::RunIdentity;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpid, kill_process, waitid};

use crate::cluster::{Process, Rig};
use crate::commit::{DIE_AT, is_killed_at, run_until_step};
use crate::sandbox::{NO_STORE, Sandbox, csv};
use crate::servers::{Kind, Server};

/// After this long with no sign of life, a run's uploads are anyone's to remove.
const ABANDONED: Duration = Duration::from_secs(32);
/// The fence is passed once for each of [`load`]'s targets in each of the four phases of a commit.
const STEPS: usize = 12;

/// The text of each element called `name` in the store's answer to `request`.
fn elements(sandbox: &Sandbox, request: &str, name: &str) -> Vec<String> {
    let answer = sandbox.printed(&format!("client '{request}'"));
    answer
        .split(&format!("<{name}>"))
        .skip(1)
        .map(|rest| rest.split('<').next().unwrap().to_owned())
        .collect()
}

/// The first thousand keys that start with `prefix`.
pub fn keys(sandbox: &Sandbox, prefix: &str) -> Vec<String> {
    elements(
        sandbox,
        &format!("lake?list-type=2&prefix={}", prefix.replace('/', "%2F")),
        "Key",
    )
}

/// The key of each upload that is neither completed nor aborted.
pub fn uploads(sandbox: &Sandbox) -> Vec<String> {
    elements(sandbox, "lake?uploads=", "Key")
}

fn assert_tidy(sandbox: &Sandbox) {
    assert_eq!(uploads(sandbox), [""; 0]);
    assert_eq!(
        keys(sandbox, "")
            .iter()
            .find(|key| key.contains(".anabranch-work")),
        None
    );
}

/// Writes a file, a folder and a table below `prefix`.
fn load(prefix: usize) -> String {
    format!(
        "name: load
params: {{batch: new}}
steps:
  rows: {{rows: {{columns: {{day: int, batch: text}}, values: [[1, '${{batch}}'], [2, '${{batch}}']]}}}}
  file: {{write: 's3://lake/{prefix}/file.csv'}}
  folder: {{from: rows, write: {{path: 's3://lake/{prefix}/folder/', partition_by: [day], mode: append}}}}
  table: {{from: rows, write: {{table: 's3://lake/{prefix}/table'}}}}"
    )
}

fn run(sandbox: &Sandbox, prefix: usize, flags: &str) {
    sandbox.write(&format!("{prefix}.yaml"), load(prefix));
    sandbox.printed(&format!("anabranch run -q {prefix}.yaml {flags}"));
}

/// The batches in the file, the folder and the table, each of which must be there with both of its
/// rows.
fn batches(sandbox: &Sandbox, prefix: usize) -> Vec<String> {
    let query = "with all_rows as (select 1 t, batch from a union all select 2, batch from b union all select 3, batch from c), \
        counted as (select t, batch || repeat('?', abs(count(*) - 2)) batch from all_rows group by t, batch) \
        select string_agg(batch, ' ' order by batch) from counted group by t order by t";
    let at = format!("s3://lake/{prefix}");
    let tables = format!("--table a={at}/file.csv --table b={at}/folder/ --table c={at}/table");
    let rows = sandbox.printed(&format!("anabranch sql \"{query}\" {tables} --format csv"));
    rows.lines().skip(1).map(str::to_owned).collect()
}

/// Does `test` for all steps at once, since each mostly waits for a lock to fall silent.
fn at_each_step(test: impl Fn(usize) + Sync) {
    let test = &test;
    std::thread::scope(|scope| (0..STEPS).for_each(|step| drop(scope.spawn(move || test(step)))));
}

fn registry() -> Registry {
    anabranch_table::register(anabranch_verbs::built_in())
}

#[test]
fn a_kill_at_any_step_is_made_good() {
    const TEST: &str = "s3::a_kill_at_any_step_is_made_good";
    if let Ok(step) = std::env::var(DIE_AT).map(|step| step.parse().unwrap()) {
        return run_until_step(&load(step), registry(), step);
    }
    let server = Server::start(Kind::S3);
    let sandbox = &server.sandbox;
    assert!(!is_killed_at(sandbox, TEST, STEPS), "there are more steps");
    at_each_step(|step| {
        run(sandbox, step, "--param batch=old");
        assert!(is_killed_at(sandbox, TEST, step));
        let killed = Instant::now();
        let found = batches(sandbox, step);
        let new = ["new", "new old", "new old"];
        let fresh = (0..3)
            .take_while(|&target| found[target] == new[target])
            .count();
        assert!(
            found[fresh..].iter().all(|batch| batch == "old"),
            "killed at step {step}: {found:?}"
        );

        run(sandbox, step, "--run-id second");
        // What a run has staged before its commit could be a live one's, until its silence has
        // lasted.
        std::thread::sleep(ABANDONED.saturating_sub(killed.elapsed()));
        run(sandbox, step, "--run-id second");
        assert_eq!(batches(sandbox, step), new, "killed at step {step}");
    });
    assert_tidy(sandbox);
}

#[test]
fn a_frozen_run_that_is_taken_for_dead_spoils_nothing() {
    if let Ok(step) = std::env::var(DIE_AT).map(|step| step.parse().unwrap()) {
        let steps = AtomicUsize::new(0);
        let freeze = move || {
            let is_due = steps.fetch_add(1, Ordering::SeqCst) == step;
            Ok(if is_due {
                kill_process(getpid(), Signal::STOP)
            } else {
                Ok(())
            }?)
        };
        let run = RunIdentity {
            id: "second".to_owned(),
            start: Default::default(),
            end: Default::default(),
        };
        let blueprint = Blueprint::new(load(step), String::new(), ".".into(), run);
        return drop(
            Job::new(blueprint, registry(), Arc::new(Monitor::with_fence(freeze)))
                .run()
                .unwrap(),
        );
    }
    let server = Server::start(Kind::S3);
    let sandbox = &server.sandbox;
    at_each_step(|step| {
        let mut command = sandbox.command(std::env::current_exe().unwrap());
        command.args([
            "--exact",
            "s3::a_frozen_run_that_is_taken_for_dead_spoils_nothing",
        ]);
        let mut frozen =
            Process::start(command.env(DIE_AT, step.to_string()).stdout(Stdio::null()));
        let change = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        assert!(
            waitid(WaitId::Pid(Pid::from_child(&frozen.0)), change)
                .unwrap()
                .unwrap()
                .stopped()
        );
        run(sandbox, step, "--param batch=other");
        frozen.signal(Signal::CONT);
        // It may fail, but must not succeed unless it has landed.
        if !frozen.wait().success() {
            run(sandbox, step, "--run-id second");
        }

        // A folder that has lost track of a file would refuse to be overwritten.
        assert_eq!(
            batches(sandbox, step)[1..],
            ["new other"; 2],
            "frozen at step {step}"
        );
        sandbox.write(
            &format!("{step}.yaml"),
            load(step).replace("mode: append", "mode: overwrite"),
        );
        sandbox.printed(&format!("anabranch run -q {step}.yaml"));
    });
    assert_eq!(uploads(sandbox), [""; 0]);
}

#[test]
fn an_upload_that_the_store_has_dropped_is_made_again() {
    const DECIDED: usize = STEPS / 2;
    let abort = "uploadId=ID' -X DELETE";
    let spoil = "partNumber=1&uploadId=ID' -X PUT --data-binary other";
    // Another run can only report the loss.
    let cases = [
        ("file.csv", abort, true),
        ("folder/day=2/", spoil, false),
        ("table/", spoil, false),
    ];
    let test = |(object, damage, is_found_by_another): (&str, &str, bool)| {
        let server = Server::start(Kind::S3);
        let sandbox = &server.sandbox;
        run(sandbox, DECIDED, "--param batch=old");
        assert!(is_killed_at(
            sandbox,
            "s3::a_kill_at_any_step_is_made_good",
            DECIDED
        ));
        let mut ids =
            uploads(sandbox)
                .into_iter()
                .zip(elements(sandbox, "lake?uploads=", "UploadId"));
        let (key, id) = ids
            .find(|(key, _)| key.starts_with(&format!("{DECIDED}/{object}")))
            .unwrap();
        sandbox.printed(&format!(
            "client 'lake/{}?{}",
            key.replace('=', "%3D"),
            damage.replace("ID", &id)
        ));

        if is_found_by_another {
            let error = sandbox.refused(&format!("anabranch run -q {DECIDED}.yaml --run-id third"));
            assert!(
                error.contains("dropped") && error.contains("--run-id second"),
                "{error}"
            );
        }
        run(sandbox, DECIDED, "--run-id second");
        assert_eq!(
            batches(sandbox, DECIDED),
            ["new", "new old", "new old"],
            "{object}"
        );
        assert_tidy(sandbox);
    };
    std::thread::scope(|scope| {
        cases
            .into_iter()
            .for_each(|case| drop(scope.spawn(move || test(case))))
    });
}

#[test]
fn a_listing_goes_past_a_thousand_objects() {
    let server = Server::start(Kind::S3);
    let sandbox = &server.sandbox;
    sandbox.printed("client 'lake/many/[0001-1010].csv' -X PUT --data-binary $'n\\n1\\n'");
    for (path, found) in [("many/", "1010,1010"), ("many/1*.csv", "11,11")] {
        let pipeline = format!(
            "steps: {{a: {{read: {{path: 's3://lake/{path}', file_name: file}}}},
                     b: {{aggregate: {{values: {{rows: sum(n), files: count(distinct file)}}}}}}, c: {{write: out.csv}}}}"
        );
        sandbox.run(&pipeline, "");
        assert_eq!(sandbox.rows("out.csv"), [found]);
    }
}

#[test]
fn a_large_object_goes_in_parts_or_not_at_all() {
    let server = Server::start(Kind::S3);
    let sandbox = &server.sandbox;
    let rig = Rig::near(&server.sandbox, 2);
    sandbox.write(
        "rows.csv",
        csv("n,padding", 40_000, |n| format!("{n},{n:x>1000}")),
    );
    let copy =
        |from: &str, to: &str| format!("steps: {{a: {{read: '{from}'}}, b: {{write: '{to}'}}}}");
    for (object, flags) in [("here.csv", String::new()), ("there.csv", rig.flag())] {
        sandbox.run(&copy("rows.csv", &format!("s3://lake/{object}")), &flags);
        let etag = sandbox.printed(&format!("client lake/{object} -I | grep -i ^etag"));
        assert!(etag.trim_end().ends_with("-3\""), "{etag}");
        sandbox.run(&copy(&format!("s3://lake/{object}"), "back.csv"), &flags);
        sandbox.printed("cmp back.csv rows.csv");

        // The last row fails, when parts have gone.
        let failing = "b: {derive: {n: 1 / (39999 - n) + 1 % (39999 - n)}}, c: {write";
        sandbox.write(
            "bad.yaml",
            copy("rows.csv", &format!("s3://lake/{object}")).replace("b: {write", failing),
        );
        assert!(
            sandbox
                .refused(&format!("anabranch run -q bad.yaml {flags}"))
                .contains("zero")
        );
        sandbox.printed(&format!("client lake/{object} | cmp - rows.csv"));
        rig.wait_until_clear();
        assert_tidy(sandbox);
    }
}

#[test]
fn a_store_that_cannot_be_used_is_a_clear_error() {
    let server = Server::start(Kind::S3);
    let sandbox = &server.sandbox;
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let [(_, _), (_, secret), (_, nowhere)] = NO_STORE;
    let faults = [
        (
            "AWS_SECRET_ACCESS_KEY=wrong-secret".to_owned(),
            "lake",
            ["denied", "SignatureDoesNotMatch"],
        ),
        (
            "AWS_ACCESS_KEY_ID=stranger".to_owned(),
            "lake",
            ["denied", "InvalidAccessKeyId"],
        ),
        (
            "AWS_SESSION_TOKEN=wrong-secret".to_owned(),
            "lake",
            ["denied", "token"],
        ),
        (
            "AWS_SESSION_TOKEN=$'wrong-secret\\n'".to_owned(),
            "lake",
            ["AWS_SESSION_TOKEN holds"; 2],
        ),
        (String::new(), "pond", ["NoSuchBucket"; 2]),
        (
            format!("AWS_ENDPOINT_URL={nowhere}"),
            "lake",
            ["refused"; 2],
        ),
        (
            format!(
                "AWS_ENDPOINT_URL=http://{} AWS_TIMEOUT=1s",
                mute.local_addr().unwrap()
            ),
            "lake",
            ["timed out"; 2],
        ),
        (
            "AWS_ENDPOINT_URL=127.0.0.1:9".to_owned(),
            "lake",
            ["AWS_ENDPOINT_URL must"; 2],
        ),
        (
            "AWS_ENDPOINT_URL=http://me:wrong-secret@127.0.0.1:9".to_owned(),
            "lake",
            ["AWS_ENDPOINT_URL must"; 2],
        ),
        (
            "AWS_ENDPOINT_URL=http://127.0.0.1:99999".to_owned(),
            "lake",
            ["AWS_ENDPOINT_URL must"; 2],
        ),
    ];
    let rows = "rows: {columns: {n: int}, values: [[1]]}";
    let uses = [
        ("read: 'PLACE/a.csv'", "write: '-'"),
        ("read: {table: 'PLACE/t'}", "write: '-'"),
        (rows, "write: 'PLACE/a.csv'"),
        (rows, "write: {table: 'PLACE/t'}"),
    ];
    let try_one =
        |name: String, (variables, bucket, causes): &(String, &str, [&str; 2]), (read, write)| {
            let pipeline = format!("steps: {{a: {{{read}}}, b: {{{write}}}}}")
                .replace("PLACE", &format!("s3://{bucket}"));
            sandbox.write(&name, &pipeline);
            let started = Instant::now();
            let error = sandbox.refused(&format!(
                "{variables} anabranch run {name} --report {name}.json"
            ));
            let said = error + &sandbox.read(&format!("{name}.json"));
            assert!(
                causes.iter().any(|cause| said.contains(cause)),
                "{variables} {pipeline}\n{said}"
            );
            assert!(
                !said.contains(secret) && !said.contains("wrong-secret"),
                "{said}"
            );
            assert!(
                started.elapsed() < Duration::from_secs(60),
                "{variables} {pipeline}"
            );
        };
    std::thread::scope(|scope| {
        for (index, fault) in faults.iter().enumerate() {
            for (other, steps) in uses.into_iter().enumerate() {
                scope.spawn(move || try_one(format!("{index}-{other}.yaml"), fault, steps));
            }
        }
    });
}
