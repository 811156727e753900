//! Runs the crate's examples, which `cargo test` builds.

use std::path::{Path, PathBuf};

use crate::sandbox::{PROGRAM, Sandbox};

/// An example's program, and its pipeline file.
pub fn example_program(name: &str) -> (PathBuf, PathBuf) {
    let pipeline = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("examples/{name}.yaml"));
    (
        Path::new(PROGRAM).with_file_name("examples").join(name),
        pipeline,
    )
}

/// What an example prints, given `command` and its pipeline file.
fn example(name: &str, command: Option<&str>) -> String {
    let sandbox = Sandbox::new();
    let (program, pipeline) = example_program(name);
    let output = sandbox
        .command(program)
        .args(command)
        .args(command.map(|_| pipeline))
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_registered_partitioner_places_the_rows() {
    assert_eq!(
        example("partitioner", Some("run")),
        "name,half\napple,a-m\npear,n-z\nfig,a-m\nQuince,n-z\n"
    );
}

#[test]
fn a_registered_operator_gets_its_needs_met() {
    assert_eq!(
        example("operator", Some("run")),
        "visitor,visits\na,3\nb,1\nc,1\n"
    );
    let plan = example("operator", Some("explain"));
    assert!(
        plan.contains("exchange: hash by who")
            && plan.contains("`visits` needs its rows sorted by minute"),
        "{plan}"
    );
}

#[test]
fn a_graph_built_in_code_runs() {
    assert_eq!(example("graph", None), "part,total\n0,30\n1,22\n2,26\n");
}
