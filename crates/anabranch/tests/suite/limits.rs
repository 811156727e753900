//! Input past the limits that the manual states is refused, in little time and memory.
//! `checks/test_excel.py` has the workbooks that only another program can make.

use std::fs::File;
use std::sync::Arc;

use anabranch::arrow::array::{ArrayRef, Int32Array, RecordBatch, StructArray};
use datafusion::parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};

use crate::sandbox::Sandbox;

/// 1 GiB, of which the stacks of the threads take a third, and a minute of processor time.
const CAP: &str = "ulimit -d 1048576 -t 60";

/// What the program prints about the file `name`, which a shell command has printed, under the cap.
fn read(name: &str, command: &str) -> (Option<i32>, String) {
    let sandbox = Sandbox::new();
    let run = "repeat() { yes \"$1\" | tr -d '\\n' | head -c \"$2\"; }";
    sandbox.printed(&format!("{run}; ({command}) > {name}"));
    sandbox.write(
        "p.yaml",
        format!("steps: {{in: {{read: {name}}}, out: {{write: '-'}}}}"),
    );
    let output = sandbox.shell(&format!("{CAP}; anabranch run p.yaml --threads 1 2>&1"));
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

#[track_caller]
fn refuses(name: &str, command: &str, cause: &str) {
    let (status, printed) = read(name, command);
    assert!(
        matches!(status, Some(1 | 2)) && printed.contains(cause),
        "{status:?}: {printed:.2000}"
    );
}

#[test]
fn a_field_that_never_ends() {
    let gigabytes = "head -c 16M /dev/zero | tr '\\0' x | gzip -1 > more; for _ in $(seq 200); do cat more; done";
    for (name, start) in [
        ("in.csv.gz", "a,b\\n1,\""),
        ("in.jsonl.gz", "{\"a\":\""),
        ("in.json.gz", "[{\"a\":\""),
    ] {
        refuses(
            name,
            &format!("printf '{start}' | gzip; {gigabytes}"),
            "a record is longer than 128 MiB",
        );
    }
}

#[test]
fn too_many_columns() {
    refuses(
        "in.csv",
        "repeat a, 32768; echo a",
        "more than 16,384 columns",
    );
    refuses("in.csv", "repeat , 20M; echo a", "more than 16,384 columns");
    refuses(
        "in.csv",
        "echo a,b; repeat , 20M; echo a",
        "line 2: the row has more than 16,384 fields",
    );
    refuses(
        "in.jsonl",
        "seq -f '{\"k%g\":1}' 16385",
        "more than 16,384 different keys",
    );
    refuses(
        "in.json",
        "echo \"{$(seq -s, -f '\"k%g\":1' 500000)}\"",
        "more than 16,384 different keys",
    );
}

#[test]
fn the_widest_header_may_repeat_one_name() {
    let (status, printed) = read("in.csv", "repeat a, 32766; echo a");
    assert!(
        status == Some(0) && printed.contains(",a_16384\n"),
        "{status:?}: {printed:.2000}"
    );
}

#[test]
fn deep_nesting_stays_text() {
    let (status, printed) = read(
        "in.jsonl",
        "printf '{\"a\":'; repeat [ 100000; repeat ] 100000; echo }",
    );
    assert_eq!((status, printed.matches('[').count()), (Some(0), 100_000));
    refuses("in.json", "repeat [ 1M", "invalid JSON");
}

#[test]
fn parquet_that_is_nested_too_deeply() {
    let sandbox = Sandbox::new();
    let nest = |inner: ArrayRef, _| -> ArrayRef {
        Arc::new(StructArray::try_from(vec![("x", inner)]).unwrap())
    };
    let column = (0..100).fold(Arc::new(Int32Array::from(vec![1])) as ArrayRef, nest);
    let schema = RecordBatch::try_from_iter([("a", column)])
        .unwrap()
        .schema();
    let options = ArrowWriterOptions::new().with_skip_arrow_metadata(true);
    let file = File::create(sandbox.path("deep")).unwrap();
    ArrowWriter::try_new_with_options(file, schema, options)
        .unwrap()
        .close()
        .unwrap();
    refuses(
        "in.parquet",
        &format!("cat {}", sandbox.path("deep").display()),
        "nested more than 100 deep",
    );
}

#[test]
fn more_rows_than_a_sheet_holds() {
    let sandbox = Sandbox::new();
    sandbox.write("out.xlsx", "old");
    let rows = "sql: 'select null::int as n from range(1048576)'";
    sandbox.write(
        "p.yaml",
        format!("steps:\n  in: {{{rows}}}\n  out: {{write: out.xlsx}}"),
    );
    assert!(
        sandbox
            .refused(&format!("{CAP}; anabranch run p.yaml --threads 1"))
            .contains("1,048,576 rows at most")
    );
    assert_eq!(sandbox.read("out.xlsx"), "old");
}
