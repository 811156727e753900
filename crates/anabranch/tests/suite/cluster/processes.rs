//! Starting, configuring and stopping a cluster, and what it refuses before any work.

use std::path::Path;

use rustix::process::Signal;
use serde_json::json;

use super::Rig;
use super::rig::{Process, eventually, status};
use crate::plugins::example_program;
use crate::sandbox::{PROGRAM, Sandbox};

const ONE_ROW: &str =
    "steps: {a: {rows: {columns: {n: int}, values: [[7]]}}, shown: {log: {}}, b: {write: out.csv}}";

#[test]
fn a_local_cluster_stops_with_the_command_that_started_it() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let sandbox = Sandbox::new();
        let mut command = sandbox.command(PROGRAM);
        command.args([
            "cluster",
            "local",
            "--executors",
            "3",
            "--listen",
            "127.0.0.1:0",
        ]);
        let (mut local, address) = Process::listening(command.stderr(std::process::Stdio::null()));
        let executors = status(sandbox.command(PROGRAM).args([
            "cluster",
            "status",
            "--json",
            "--scheduler",
            &address,
        ]));
        assert_eq!(
            Vec::from_iter(executors.iter().map(|one| &one["name"])),
            ["local-1", "local-2", "local-3"]
        );

        sandbox.write("pipeline.yaml", ONE_ROW);
        let logged = sandbox.printed(&format!(
            "ANABRANCH_CLUSTER={address} anabranch run -q pipeline.yaml 2>&1"
        ));
        assert!(
            logged.starts_with("shown (on worker `local-1`):\n") && logged.contains("| 7 |"),
            "{logged}"
        );

        local.signal(signal);
        assert_eq!(local.wait().success(), signal != Signal::KILL);
        // An orphan that has ended may wait long to be reaped, but it has no program any more.
        let runs = |executor: &serde_json::Value| {
            Path::new(&format!("/proc/{}/exe", executor["pid"])).exists()
        };
        eventually("the executors end", || {
            (!executors.iter().any(runs)).then_some(())
        });
        eventually("the scheduler ends", || {
            std::net::TcpStream::connect(&address).err()
        });
        assert_eq!(std::fs::read_dir(&sandbox.scratch).unwrap().count(), 0);
    }
}

#[test]
fn a_flag_overrides_the_environment_which_overrides_the_file() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(0);
    let config = "executor: {scheduler: ADDRESS, name: filed, threads: 5, slots: 5, memory: 1GB, work_dir: work}";
    sandbox.write(
        "etc/cluster.yaml",
        config.replace("ADDRESS", &format!("'{}'", rig.address)),
    );
    let mut command = sandbox.command(PROGRAM);
    command
        .args(["cluster", "executor", "--slots", "3"])
        .env("ANABRANCH_CLUSTER_CONFIG", "etc/cluster.yaml");
    command
        .env("ANABRANCH_EXECUTOR_SLOTS", "4")
        .env("ANABRANCH_EXECUTOR_THREADS", "4");
    let _executor = Process::start(command.stderr(std::process::Stdio::null()));
    rig.wait_until_ready(1);
    let found = eventually("it has told its memory", || {
        rig.status().pop().filter(|found| found["memory_used"] != 0)
    });
    let settings = ["name", "threads", "slots", "memory_limit"].map(|key| found[key].clone());
    assert_eq!(json!(settings), json!(["filed", 4, 3, 1_000_000_000]));
    assert_eq!(sandbox.list("etc/work").len(), 1);
    let table = sandbox.printed(&format!(
        "anabranch cluster status --scheduler {}",
        rig.address
    ));
    assert!(
        ["filed", "ready", "0 of 3", "of 1.0 GB"]
            .iter()
            .all(|cell| table.contains(cell)),
        "{table}"
    );
}

#[test]
fn an_executor_must_see_the_sources() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(1);
    sandbox.write("in.csv", "n\n1\n");
    // That is another folder for each process.
    sandbox.write(
        "pipeline.yaml",
        "steps: {a: {read: /proc/self/cwd/in.csv}, b: {write: out.csv}}",
    );
    let error = sandbox.refused(&format!("anabranch run pipeline.yaml {}", rig.flag()));
    assert!(
        [
            "in.csv cannot be read",
            "(on worker `w0`)",
            "the same paths"
        ]
        .iter()
        .all(|part| error.contains(part)),
        "{error}"
    );
    assert_eq!(sandbox.list(""), ["in.csv", "pipeline.yaml"]);
}

#[test]
fn another_version_is_refused() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(1);
    let version = env!("CARGO_PKG_VERSION");
    let other = version.replace(|c: char| c.is_ascii_digit(), "9");
    sandbox.printed(&format!(
        "LC_ALL=C sed 's/anabranch {version}/anabranch {other}/g' '{PROGRAM}' > other; chmod +x other"
    ));
    sandbox.write("pipeline.yaml", ONE_ROW);
    for command in [
        "run pipeline.yaml --cluster",
        "cluster executor --scheduler",
    ] {
        let error = sandbox.refused(&format!("./other {command} {}", rig.address));
        assert!(
            error.contains(&format!(
                "the scheduler is anabranch {version}, and this is anabranch {other}"
            )),
            "{error}"
        );
    }
}

#[test]
fn plug_ins_run_on_executors_that_have_them() {
    let sandbox = Sandbox::new();
    let examples = [
        ("operator", "visitor,visits\na,3\nb,1\nc,1\n", "`visits`"),
        (
            "partitioner",
            "name,half\napple,a-m\npear,n-z\nfig,a-m\nQuince,n-z\n",
            "`initial`",
        ),
    ];
    for (name, expected, missing) in examples {
        let (program, pipeline) = example_program(name);
        let with = Rig::of(&program, 2);
        let without = Rig::new(1);
        let run = |rig: &Rig| {
            format!(
                "'{}' run '{}' {}",
                program.display(),
                pipeline.display(),
                rig.flag()
            )
        };
        assert_eq!(sandbox.printed(&run(&with)), expected);
        let error = sandbox.refused(&run(&without));
        assert!(
            error.contains(missing) && error.contains("needs the client's program"),
            "{error}"
        );
    }
}
