//! Who can read staged rows, and what a commit keeps of the file that it replaces.
//!
//! `getfacl` is the witness. `checks/test_staged_rows.py` tries the same as a second user.

use std::io::Read;
use std::process::Stdio;

use crate::cluster::Rig;
use crate::sandbox::{PROGRAM, Sandbox};

const PIPELINE: &str = "
params: {parts: 1, days: 2, mode: overwrite}
steps:
  numbers: {generate: {rows: 12, number: n}}
  rows: {derive: {day: n // 2 % $days}}
  file: {write: out/file.csv}
  table: {from: rows, write: {table: out/table}}
  spread: {from: rows, partition: {method: mod, by: [n], partitions: '${parts}'}}
  folder: {write: {path: out/folder/, format: csv, partition_by: [day], mode: '${mode}'}}
";

fn with_pipeline() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("pipeline.yaml", PIPELINE);
    sandbox
}

/// The owner, the group, the flags and the ACLs.
fn access(sandbox: &Sandbox, path: &str) -> String {
    sandbox.printed(&format!(
        "set -o pipefail; getfacl -n {path} | grep -v '^# file'"
    ))
}

/// The command that gives `paths` away as far as this user may: root to anyone, and others to their
/// last group.
fn give_away(paths: &str) -> String {
    format!(
        "if [ $EUID = 0 ]; then chown 4321:8765 {paths}; else chgrp $(id -G | awk '{{print $NF}}') {paths}; fi"
    )
}

#[test]
fn what_is_replaced_keeps_its_access() {
    let rig = Rig::new(2);
    let paths = "out/file.csv out/folder out/folder/.anabranch out/folder/day=0 out/folder/day=1 \
                 out/folder/day=0/part-0.csv out/folder/day=1/part-0.csv";
    for flags in [
        "-p mode=overwrite".to_owned(),
        "-p mode=replace".to_owned(),
        "-p mode=append".to_owned(),
        rig.flag(),
    ] {
        let sandbox = with_pipeline();
        sandbox.printed(&format!(
            "set -e; anabranch run -q pipeline.yaml; {}; cd out
            setfacl -m u:1001:---,g:1002:rw-,$(seq -s, -f u:%g:r-- 2000 2050) file.csv; chmod 750 folder/.anabranch
            chmod 2770 folder; setfacl -m u:1003:r-x,d:u:1004:r-- folder
            chmod 700 folder/day=0; setfacl -m d:g:1005:--- folder/day=1
            chmod 400 folder/day=0/part-0.csv; setfacl -m u:1006:--- folder/day=1/part-0.csv
            setfacl -m d:u:1007:rwx .",
            give_away(paths)
        ));
        let before = access(&sandbox, paths);
        sandbox.printed(&format!("umask 0; anabranch run -q pipeline.yaml {flags}"));
        assert_eq!(access(&sandbox, paths), before, "{flags}");
    }
}

#[test]
fn a_new_name_gets_the_access_of_the_files_whose_rows_it_takes() {
    let sandbox = with_pipeline();
    sandbox.printed(
        "anabranch run -q pipeline.yaml; setfacl -m u:1001:--- out/folder/day=1/*; chmod 600 out/folder/day=0/*",
    );
    let before = [0, 1].map(|day| access(&sandbox, &format!("out/folder/day={day}/part-0.csv")));
    sandbox.printed("anabranch run -q pipeline.yaml -p parts=2");
    assert_eq!(
        [0, 1].map(|day| access(&sandbox, &format!("out/folder/day={day}/part-1.csv"))),
        before
    );

    // Where those differ, nobody may gain.
    sandbox.printed("chmod 640 out/folder/day=0/part-0.csv; chmod 604 out/folder/day=0/part-1.csv");
    sandbox.printed("anabranch run -q pipeline.yaml -p parts=3");
    assert_eq!(
        sandbox.printed("stat -c %a out/folder/day=0/*"),
        "640\n604\n600\n"
    );
}

#[test]
fn what_is_new_gets_the_access_of_what_is_made_in_its_place() {
    let sandbox = with_pipeline();
    let hand_down = |folder: &str, user: u32| {
        sandbox.printed(&format!(
            "set -e; {}; chmod g+s {folder}; setfacl -m d:u:{user}:r-x,d:o::--- {folder}",
            give_away(folder)
        ))
    };
    let assert_is_native = |path: &str, make: &str| {
        let sample = format!("$(dirname {path})/sample");
        sandbox.printed(&format!("{make} {sample}"));
        assert_eq!(access(&sandbox, path), access(&sandbox, &sample), "{path}");
        sandbox.printed(&format!("rm -r {sample}"));
    };
    sandbox.printed("mkdir -p out/table");
    hand_down("out", 1001);
    hand_down("out/table", 1002);
    sandbox.printed("anabranch run -q pipeline.yaml");
    for file in [
        "out/file.csv",
        "out/folder/day=0/part-0.csv",
        "out/table/*.parquet",
        "out/table/_delta_log/*.json",
    ] {
        assert_is_native(file, "touch");
    }
    assert_is_native("out/folder", "mkdir");

    hand_down("out/folder", 1003);
    hand_down("out/folder/day=0", 1004);
    sandbox.printed("anabranch run -q pipeline.yaml -p mode=append -p days=3");
    assert_is_native("out/folder/day=0/part-0_*.csv", "touch");
    assert_is_native("out/folder/day=2", "mkdir");
    assert_is_native("out/folder/day=2/part-0.csv", "touch");
}

#[test]
fn staged_rows_are_open_to_their_owner_alone() {
    let sandbox = Sandbox::new();
    // Standard output gets its rows when all are staged, and before any is published.
    let pipeline = "
steps:
  numbers: {generate: {rows: 50000, number: n}}
  rows: {select: [\"'confidential' as note\", n]}
  file: {write: out/file.csv}
  folder: {from: rows, write: {path: out/folder/, format: csv}}
  table: {from: rows, write: {table: out/table}}
  shown: {from: rows, write: '-'}";
    sandbox.write("pipeline.yaml", pipeline);
    sandbox.printed("mkdir out; setfacl -m d:u:1001:rwx,d:o::rwx out");
    let mut run = sandbox
        .command(PROGRAM)
        .args(["run", "-q", "pipeline.yaml"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    run.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let holders = |open: &str| {
        sandbox.printed(&format!(
            "find out $TMPDIR/* {open} -type f -exec grep -l confidential {{}} + || true"
        ))
    };
    assert!(holders("").lines().count() >= 4, "{}", holders(""));
    // With an ACL, the group's bits are the most that it grants.
    assert_eq!(holders("! -perm /077 -prune -o"), "");
    assert!(run.wait_with_output().unwrap().status.success());
}
