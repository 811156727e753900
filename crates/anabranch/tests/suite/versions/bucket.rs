//! The same in a bucket, on MinIO. Amazon's rule for uploads that overlap is a mock in front of
//! MinIO.

use std::process::Stdio;

use super::relay::{Relay, Winner};
use super::{changed_after_planning, race, summary_of, whole, writer};
use crate::cluster::{Process, Rig, eventually};
use crate::s3::keys;
use crate::sandbox::{PROGRAM, Sandbox};
use crate::servers::{Kind, Server};

const FOLDER: &str = "s3://lake/out/";
/// The completion of one of a commit's several uploads.
const COMPLETION: [&str; 3] = ["POST", "1/part-1", "uploadId="];

fn behind_relay(winner: Winner) -> (Server, Relay) {
    let mut server = Server::start(Kind::S3);
    let relay = Relay::new(server.port, winner);
    server.sandbox.variables.push((
        "AWS_ENDPOINT_URL",
        format!("http://127.0.0.1:{}", relay.port),
    ));
    server.sandbox.write("writer.yaml", writer(FOLDER));
    (server, relay)
}

fn write(sandbox: &Sandbox, flags: &str) {
    sandbox.printed(&format!("anabranch run -q writer.yaml {flags}"));
}

fn start_writing(sandbox: &Sandbox, flags: &str) -> Process {
    let mut command = sandbox.command(PROGRAM);
    Process::start(
        command
            .args(["run", "-q", "writer.yaml"])
            .args(flags.split(' '))
            .stdout(Stdio::null()),
    )
}

fn reading(source: &str) -> String {
    let query = "select version, count(*), sum(n) from t group by 1 order by 1";
    format!("anabranch sql '{query}' --table 't={source}' --format csv")
}

fn read(sandbox: &Sandbox, source: &str) -> Vec<String> {
    sandbox
        .printed(&reading(source))
        .lines()
        .skip(1)
        .map(str::to_owned)
        .collect()
}

#[test]
fn objects_that_change_after_planning_are_read_again() {
    let server = Server::start(Kind::S3);
    let sandbox = &server.sandbox;
    let rig = Rig::near(&server.sandbox, 2);
    for (target, flag) in [
        (FOLDER, String::new()),
        (FOLDER, rig.flag()),
        ("s3://lake/one.csv", rig.flag()),
    ] {
        let pipeline = writer(target);
        let to_file = pipeline.replace(", partition_by: [half]", "");
        sandbox.write(
            "writer.yaml",
            if target == FOLDER { pipeline } else { to_file },
        );
        write(sandbox, "");
        let overwrite = || write(sandbox, "-p version=new -p parts=1");
        let run =
            changed_after_planning(sandbox, target, &format!("anabranch run {flag}"), overwrite);
        assert_eq!(
            summary_of(sandbox, &run),
            [whole("new", 600)],
            "{target} {flag}"
        );
    }
}

#[test]
fn readers_and_writers_race_on_a_folder() {
    race(
        &Server::start(Kind::S3).sandbox,
        FOLDER,
        &[FOLDER, "s3://lake/", "s3://lake/o*/half=*/*.csv"],
        9,
    );
}

#[test]
fn a_reader_never_sees_half_of_a_commit() {
    let (server, relay) = behind_relay(Winner::CompletedLast);
    let sandbox = &server.sandbox;
    let has_object = |text: &str| {
        sandbox
            .shell(&format!(
                "client lake/out/half%3D0/part-0.csv | grep {text}"
            ))
            .status
            .success()
    };
    write(sandbox, "");

    // It passes over the objects of an append.
    let gate = relay.hold(&COMPLETION);
    let mut appending = start_writing(sandbox, "-p version=more -p mode=append");
    let held = gate.recv().unwrap();
    eventually("objects arrive", || {
        (keys(sandbox, "out/half").len() > 6).then_some(())
    });
    assert_eq!(read(sandbox, FOLDER), [whole("old", 600)]);
    held.release();
    assert!(appending.wait().success());
    assert_eq!(
        read(sandbox, FOLDER),
        [whole("more", 600), whole("old", 600)]
    );

    // It waits for an overwrite.
    let gate = relay.hold(&COMPLETION);
    let mut overwriting = start_writing(sandbox, "-p version=new");
    let held = gate.recv().unwrap();
    eventually("an object is replaced", || has_object("new").then_some(()));
    let looks = || relay.count(&["GET", ".anabranch-lock "]);
    std::thread::scope(|scope| {
        let before = looks();
        let reader = scope.spawn(|| read(sandbox, "s3://lake/out/half=1/"));
        eventually("the reader waits", || {
            (looks() > before || reader.is_finished()).then_some(())
        });
        held.release();
        assert_eq!(reader.join().unwrap(), ["new,300,89700"]);
    });
    assert!(overwriting.wait().success());

    // It finishes the overwrite of a run that has died.
    let gate = relay.hold(&COMPLETION);
    let mut dying = start_writing(sandbox, "-p version=last");
    let held = gate.recv().unwrap();
    eventually("an object is replaced", || has_object("last").then_some(()));
    dying.kill();
    drop(held);
    assert_eq!(read(sandbox, FOLDER), [whole("last", 600)]);
    write(sandbox, "-p version=more -p mode=append");
    assert_eq!(
        read(sandbox, FOLDER),
        [whole("last", 600), whole("more", 600)]
    );
}

#[test]
fn a_folder_that_is_left_half_replaced_is_refused_until_it_is_overwritten() {
    let (server, relay) = behind_relay(Winner::CompletedLast);
    let sandbox = &server.sandbox;
    write(sandbox, "");
    let gate = relay.hold(&COMPLETION);
    let mut dying = start_writing(sandbox, "-p version=new --run-id second");
    let held = gate.recv().unwrap();
    eventually("one upload is left", || {
        (crate::s3::uploads(sandbox).len() == 1).then_some(())
    });
    dying.kill();
    drop(held);
    let id = "$(client 'lake?uploads=' | grep -o '<UploadId>[^<]*' | cut -c11-)";
    sandbox.printed(&format!(
        "client \"lake/out/half%3D1/part-1.csv?uploadId={id}\" -X DELETE"
    ));

    assert!(
        sandbox
            .refused(&reading(FOLDER))
            .contains("holds parts of two commits")
    );
    write(sandbox, "-p version=new --run-id second");
    assert_eq!(read(sandbox, FOLDER), [whole("new", 600)]);
}

/// The run that began its uploads first commits last, and so its rows are those that must stay.
fn overtake(winner: Winner) {
    let (server, relay) = behind_relay(winner);
    let sandbox = &server.sandbox;
    let overtaken = |slow: &str, quick: &[&str]| {
        let gate = relay.hold(&["PUT", "partNumber="]);
        let mut slow = start_writing(sandbox, slow);
        let held = gate.recv().unwrap();
        quick.iter().for_each(|flags| write(sandbox, flags));
        held.release();
        assert!(slow.wait().success());
    };
    overtaken("-p version=slow -p parts=5", &["-p version=quick"]);
    assert_eq!(read(sandbox, FOLDER), [whole("slow", 600)]);
    overtaken(
        "-p version=slower -p mode=replace",
        &["-p version=quick -p parts=1"],
    );
    assert_eq!(read(sandbox, FOLDER), [whole("slower", 600)]);

    // The keys come and go, and so look untouched.
    sandbox.write(
        "writer.yaml",
        writer("s3://lake/other/").replace("n % 2 as half", "$parts as half"),
    );
    overtaken(
        "-p version=slow",
        &["-p version=quick", "-p version=quick -p parts=1"],
    );
    assert_eq!(read(sandbox, "s3://lake/other/"), [whole("slow", 600)]);

    sandbox.write(
        "writer.yaml",
        writer("s3://lake/one.csv").replace(", partition_by: [half]", ""),
    );
    for slow in ["first", "second"] {
        overtaken(&format!("-p version={slow}"), &["-p version=quick"]);
        assert_eq!(read(sandbox, "s3://lake/one.csv"), [whole(slow, 600)]);
    }
}

#[test]
fn of_two_overwrites_the_last_to_commit_stays_on_minio() {
    overtake(Winner::CompletedLast);
}

#[test]
fn of_two_overwrites_the_last_to_commit_stays_on_a_mock_of_amazons_rule() {
    overtake(Winner::BegunLast);
}
