//! What the HTTP API takes and shows. `access` tests its token, and `checks/test_api.py` holds it
//! to its description.

use serde_json::Value;

use super::rig::{CURL, Rig};
use crate::servers::Kind;

/// The status of the answer to `curl` with the token.
fn status(rig: &Rig, url: &str, flags: &str) -> String {
    rig.sandbox().printed(&format!(
        "{CURL} -o answer -w '%{{http_code}}' '{url}' {flags}"
    ))
}

#[test]
fn another_page_cannot_call_it() {
    let rig = Rig::new(Kind::Sqlite);
    rig.job("add j endless.yaml");
    let (_server, url) = rig.serve("--no-worker");
    let pause = |flags: &str| {
        status(
            &rig,
            &format!("{url}/api/jobs/j/pause"),
            &format!("-X POST {flags}"),
        )
    };
    for header in [
        "Origin: http://other.example",
        "Origin: null",
        "Origin: http://127.0.0.1:1",
        "Sec-Fetch-Site: same-site",
    ] {
        assert_eq!(pause(&format!("-H '{header}'")), "403", "{header}");
    }
    assert_eq!(
        status(&rig, &format!("{url}/api/jobs/j/runs"), "-d '{}'"),
        "415"
    );
    assert_eq!(
        rig.query("select paused from jobs; select count(*) from runs"),
        "0\n0"
    );
    assert_eq!(pause(&format!("-H 'Origin: {url}'")), "200");
    rig.sandbox().write("large", vec![b' '; 2 << 20]);
    assert_eq!(
        status(&rig, &format!("{url}/api/jobs"), "--json @large"),
        "413"
    );
}

#[test]
fn no_secret_is_stored_or_shown() {
    let rig = Rig::new(Kind::Postgres);
    let url = rig.sandbox().printed("printf %s \"$DB\"");
    let steps = |url: &str| {
        format!(
            "steps: {{a: {{read: {{database: '{url}', query: select 0 as n}}}}, b: {{select: [1 % n]}}, c: {{write: o.csv}}}}"
        )
    };
    let (_server, api) = rig.serve("");
    for (job, url) in [("plain", url.as_str()), ("env", "${env.DB}")] {
        rig.sandbox().write(&format!("{job}.yaml"), steps(url));
        rig.job(&format!("add {job} {job}.yaml --retries 0"));
        rig.sandbox()
            .refused(&format!("anabranch job run {job} --wait"));
    }
    let shown = rig.sandbox().printed(&format!(
        "exec 2>&1; anabranch job run env -p url=\"$DB\"; anabranch job add hook env.yaml --on-failure \"http${{DB#postgres}}\"
        anabranch worker --help; anabranch job list --state \"${{DB}}_missing\"; {CURL} {api}/metrics; cat .log"
    ));
    let stored = rig.query("select * from jobs; select * from runs; select * from attempts");
    assert!(
        stored.contains("tester:***")
            && shown.contains("holds a password")
            && shown.contains("cannot connect"),
        "{shown}"
    );
    assert!(!(shown + &stored).contains("s3cr"));
}

#[test]
fn it_lists_the_parameters_that_a_pipeline_declares() {
    let mut rig = Rig::new(Kind::Sqlite);
    rig.server
        .sandbox
        .variables
        .push(("KEY", "s3cret".to_owned()));
    let params = "{least: 5, shop: {required: true}, day: '${run_start:%F}', key: '${env.KEY}'}";
    rig.sandbox().write(
        "p.yaml",
        format!("params: {params}\nsteps: {{a: {{read: in.csv}}}}"),
    );
    rig.job("add p p.yaml --no-check");
    let (_server, url) = rig.serve("--no-worker");
    assert_eq!(status(&rig, &format!("{url}/api/jobs/p/params"), ""), "200");
    let listed: Vec<Value> = serde_json::from_str(&rig.sandbox().read("answer")).unwrap();
    let listed: Vec<_> = listed
        .iter()
        .map(|it| (it["name"].as_str().unwrap(), it["default"].as_str()))
        .collect();
    assert_eq!(
        listed,
        [
            ("least", Some("5")),
            ("shop", None),
            ("day", None),
            ("key", Some("${env.KEY}"))
        ]
    );
}
