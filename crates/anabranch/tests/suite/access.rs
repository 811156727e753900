//! Who can reach a server or a cluster, and read what they keep. `checks/test_access.py` tries as a
//! second system user.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::cluster::{Process, Rig, eventually, files_below};
use crate::sandbox::{PROGRAM, Sandbox, csv};
use crate::servers::{Kind, Server};

const GIVEN_TOKEN: &str = "correct-horse-battery";
const SECRET: &str = "hunter2-hunter2";
/// Its one row holds the value of `$SECRET`.
const TELLS_SECRET: &str =
    "steps: {a: {rows: {columns: {s: text}, values: [['${env.SECRET}']]}}, b: {write: out.csv}}";

/// Starts a server, and returns its URL and what it says of signing in. Its standard output is the
/// file `printed`.
fn serve(sandbox: &Sandbox, flags: &str) -> (Process, String, String) {
    let mut command = sandbox.command(PROGRAM);
    command
        .arg("serve")
        .args(flags.split_whitespace())
        .stderr(Stdio::null());
    let printed = File::create(sandbox.path("printed")).unwrap();
    printed
        .set_permissions(fs::Permissions::from_mode(0o644))
        .unwrap();
    let mut server = Process::start(command.stdout(printed));
    let printed = eventually("the server starts", || {
        assert!(!server.has_ended());
        Some(sandbox.read("printed")).filter(|printed| printed.matches('\n').count() == 2)
    });
    let (address, sign_in) = printed.trim_end().split_once('\n').unwrap();
    (
        server,
        address
            .strip_prefix("the web UI is at ")
            .unwrap()
            .to_owned(),
        sign_in.to_owned(),
    )
}

/// The status of the answer to `curl`, which is `000` if there is none.
fn status(sandbox: &Sandbox, url: &str, flags: &str) -> String {
    let output = sandbox.shell(&format!(
        "curl -gs --noproxy '*' -o answer -w '%{{http_code}}' '{url}' {flags}"
    ));
    String::from_utf8(output.stdout).unwrap()
}

fn bearer(token: &str) -> String {
    format!("-H 'Authorization: Bearer {token}'")
}

fn token(sandbox: &Sandbox, flags: &str) -> String {
    sandbox
        .printed(&format!("anabranch job token {flags}"))
        .trim_end()
        .to_owned()
}

fn modes(sandbox: &Sandbox, paths: &str) -> String {
    sandbox
        .printed(&format!("stat -c %a {paths} | xargs"))
        .trim_end()
        .to_owned()
}

#[test]
fn every_route_of_the_state_needs_the_token_that_the_server_has_made() {
    let sandbox = Sandbox::new();
    let (_server, url, sign_in) = serve(&sandbox, "--listen 127.0.0.1:0 --no-worker");
    let token = token(&sandbox, "");
    assert_eq!(sign_in, format!("to sign in, open {url}/#token={token}"));
    assert_eq!(modes(&sandbox, "printed"), "600");

    assert_eq!(
        status(&sandbox, &format!("{url}/api/openapi.json"), ""),
        "200"
    );
    let description: Value = serde_json::from_str(&sandbox.read("answer")).unwrap();
    let mut open = Vec::new();
    for (path, methods) in description["paths"].as_object().unwrap() {
        for method in methods
            .as_object()
            .unwrap()
            .keys()
            .map(|method| method.to_uppercase())
        {
            let call = |flags: &str| {
                status(
                    &sandbox,
                    &format!("{url}{path}"),
                    &format!("-X {method} {flags}"),
                )
            };
            assert_ne!(call(&bearer(&token)), "401", "{method} {path}");
            if [call(""), call(&bearer("")), call(&bearer(&token[1..]))] != ["401"; 3] {
                open.push(path);
            }
        }
    }
    assert_eq!(open, ["/health"]);
    assert_eq!(
        status(&sandbox, &format!("{url}/metrics"), &bearer(&token)),
        "200"
    );
    assert_ne!(token, self::token(&sandbox, "--state other.db"));
}

#[test]
fn the_servers_of_one_state_share_its_token_until_it_is_renewed() {
    for kind in [Kind::Sqlite, Kind::Postgres] {
        let mut database = Server::start(kind);
        let state = database.sandbox.printed("printf %s \"$DB\"");
        database.sandbox.variables.push(("ANABRANCH_STATE", state));
        let sandbox = &database.sandbox;
        let raced = sandbox
            .printed("for _ in 1 2 3 4; do anabranch job token & done | sort | uniq -c | xargs");
        let old = token(sandbox, "");
        assert_eq!(raced, format!("4 {old}\n"));

        let servers = [(); 2].map(|()| serve(sandbox, "--listen 127.0.0.1:0 --no-worker"));
        let answers = |token: &str| {
            servers
                .each_ref()
                .map(|(_, url, _)| status(sandbox, &format!("{url}/api/jobs"), &bearer(token)))
        };
        assert_eq!(answers(&old), ["200"; 2]);
        let new = token(sandbox, "--renew");
        eventually("the servers take the new token", || {
            (answers(&new) == ["200"; 2]).then_some(())
        });
        assert_eq!(answers(&old), ["401"; 2]);
    }
}

#[test]
fn a_role_that_may_read_the_state_cannot_read_the_token() {
    let database = Server::start(Kind::Postgres);
    database.query(
        r#"create role "Reader; one";
        alter default privileges grant select on tables to "Reader; one", public"#,
    );
    token(&database.sandbox, "--state \"$DB\"");
    let may_read =
        |table| format!("has_table_privilege('Reader; one', 'anabranch.{table}', 'select')::int");
    assert_eq!(
        database.query(&format!(
            "select {}, {}",
            may_read("jobs"),
            may_read("api_token")
        )),
        "1|0"
    );
}

#[test]
fn a_token_from_the_environment_takes_the_place_of_the_states() {
    let mut sandbox = Sandbox::new();
    let stored = token(&sandbox, "");
    sandbox
        .variables
        .push(("ANABRANCH_TOKEN", GIVEN_TOKEN.to_owned()));
    let (_server, url, sign_in) = serve(&sandbox, "--listen 127.0.0.1:0 --no-worker");
    assert_eq!(sign_in, "to sign in, enter the value of ANABRANCH_TOKEN");
    assert_eq!(token(&sandbox, ""), GIVEN_TOKEN);
    let answers = [GIVEN_TOKEN, &stored]
        .map(|token| status(&sandbox, &format!("{url}/api/jobs"), &bearer(token)));
    assert_eq!(answers, ["200", "401"]);
    for refused in [
        "anabranch job token --renew",
        "ANABRANCH_TOKEN= anabranch serve --listen 127.0.0.1:0",
    ] {
        assert_eq!(sandbox.shell(refused).status.code(), Some(2), "{refused}");
    }
}

#[test]
fn it_serves_tls_beside_callers_that_never_shake_hands() {
    let sandbox = Sandbox::new();
    sandbox.printed(
        "for name in server other; do
            openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost \
                -addext subjectAltName=DNS:localhost -keyout $name.key -out $name.pem
        done; chmod 600 *.key; install -m 644 server.key open.key",
    );
    let (_server, url, _) = serve(
        &sandbox,
        "--listen localhost:0 --no-worker --tls-cert server.pem --tls-key server.key",
    );
    let address = url.strip_prefix("https://").unwrap();
    // One after the other, these would outlast the shell's patience.
    let _silent = [(); 40].map(|()| TcpStream::connect(address).unwrap());
    let signed = bearer(&token(&sandbox, ""));
    assert_eq!(
        status(
            &sandbox,
            &format!("{url}/api/jobs"),
            &format!("--cacert server.pem {signed}")
        ),
        "200"
    );
    assert_eq!(
        status(&sandbox, &format!("{url}/api/jobs"), "--cacert server.pem"),
        "401"
    );
    assert_eq!(
        status(&sandbox, &format!("http://{address}/api/jobs"), &signed),
        "000"
    );

    for (files, cause) in [
        (
            "--tls-cert server.pem --tls-key open.key",
            "chmod 600 open.key",
        ),
        (
            "--tls-cert server.pem --tls-key other.key",
            "cannot be used together",
        ),
        (
            "--tls-cert server.key --tls-key server.key",
            "holds no certificate",
        ),
        ("--tls-cert server.pem", "--tls-key"),
    ] {
        let output = sandbox.shell(&format!("anabranch serve --listen 127.0.0.1:0 {files}"));
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(cause), "{error}");
    }
}

#[test]
fn the_state_is_its_owners_alone_and_an_open_one_is_mended() {
    let sandbox = Sandbox::new();
    let files = ".state/anabranch .state/anabranch/state.db{,-wal,-shm}";
    sandbox.printed("umask 0; anabranch job list; anabranch job list --state deep/own.db");
    assert_eq!(modes(&sandbox, "deep deep/own.db"), "700 600");
    let _server = serve(&sandbox, "--listen 127.0.0.1:0");
    assert_eq!(modes(&sandbox, files), "700 600 600 600");
    sandbox.printed(&format!("chmod go+rX {files}; anabranch job list"));
    assert_eq!(modes(&sandbox, files), "700 600 600 600");

    sandbox.write("notes.txt", "not a database\n".repeat(100));
    sandbox.refused("chmod 644 notes.txt; anabranch job list --state notes.txt");
    assert_eq!(modes(&sandbox, "notes.txt"), "644");
}

#[test]
fn the_owners_processes_and_jobs_find_the_key_that_the_cluster_has_made() {
    let mut sandbox = Sandbox::new();
    sandbox.variables.push((
        "XDG_CONFIG_HOME",
        sandbox.path("config").display().to_string(),
    ));
    sandbox.variables.push(("SECRET", SECRET.to_owned()));
    let mut command = sandbox.command(PROGRAM);
    command
        .args(["cluster", "local", "--listen", "127.0.0.1:0"])
        .stderr(Stdio::null());
    let (_cluster, address) = Process::listening(&mut command);
    assert_eq!(
        modes(&sandbox, "config/anabranch \"$(anabranch cluster key)\""),
        "700 600"
    );

    let _server = serve(&sandbox, "--listen 127.0.0.1:0");
    // A `log` step names the worker that it ran on.
    sandbox.write(
        "p.yaml",
        TELLS_SECRET.replace("b: {write", "shown: {log: {}}, b: {write"),
    );
    sandbox.printed(&format!(
        "anabranch job add p p.yaml --cluster {address} && anabranch job run p --wait"
    ));
    assert_eq!(sandbox.rows("out.csv"), [SECRET]);
    let log = sandbox.printed("anabranch job logs p");
    assert!(
        log.contains("on worker `local-") && !log.contains(SECRET),
        "{log}"
    );
}

#[test]
fn a_key_that_is_missing_wrong_or_open_is_refused_before_anything_is_sent() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(1);
    sandbox.write("p.yaml", TELLS_SECRET);
    sandbox.printed(
        "anabranch cluster key other.key; install -m 600 p.yaml junk.key
        right=$(anabranch cluster key); install -m 640 \"$right\" open.key; install -m 600 \"$right\" copy.key",
    );
    let with = |key: &str, command: &str| {
        format!(
            "SECRET={SECRET} ANABRANCH_CLUSTER_KEY={key} anabranch {command} {}",
            rig.address
        )
    };
    for (key, cause) in [
        ("none.key", "there is no cluster key at none.key"),
        (
            "other.key",
            "what listens there does not have the cluster key other.key",
        ),
        ("junk.key", "junk.key is not a cluster key"),
        ("open.key", "the key open.key is open to other users"),
    ] {
        for command in [
            "run p.yaml --cluster",
            "cluster status --scheduler",
            "cluster executor --scheduler",
        ] {
            let error = sandbox.refused(&with(key, command));
            assert!(error.contains(cause), "{command}: {error}");
        }
    }
    assert!(!rig.log().contains("starts an attempt") && !sandbox.path("out.csv").exists());
    sandbox.printed(&with("copy.key", "run p.yaml --cluster"));
    assert_eq!(sandbox.rows("out.csv"), [SECRET]);
}

#[test]
fn each_port_of_a_cluster_answers_only_a_caller_who_has_the_key() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(1);
    sandbox.printed("anabranch cluster key other.key");
    let executor = rig.status()[0]["address"].as_str().unwrap().to_owned();
    for (process, address) in [
        (&rig.scheduler, &rig.address),
        (&rig.executors[0], &executor),
    ] {
        assert_eq!(listening_sockets(process), 1);
        let call =
            |scheme: &str, flags: &str| status(&sandbox, &format!("{scheme}://{address}/"), flags);
        assert_eq!(
            call("https", "--insecure --cert \"$(anabranch cluster key)\""),
            "200"
        );
        assert_eq!(call("https", "--insecure --cert other.key"), "000");
        assert_eq!(call("https", "--insecure"), "000");
        assert_eq!(call("http", "--http2-prior-knowledge"), "000");
    }
}

fn listening_sockets(process: &Process) -> usize {
    let pid = process.0.id();
    let files = fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
    let open: Vec<_> = files
        .filter_map(|file| fs::read_link(file.ok()?.path()).ok())
        .collect();
    let tables = ["tcp", "tcp6"]
        .map(|table| fs::read_to_string(format!("/proc/{pid}/net/{table}")).unwrap_or_default());
    let sockets = tables
        .iter()
        .flat_map(|table| table.lines())
        .map(|line| Vec::from_iter(line.split_whitespace()));
    // The fourth field is the state, where 0A is LISTEN, and the tenth is the inode.
    sockets
        .filter(|fields| {
            fields[3] == "0A" && open.contains(&format!("socket:[{}]", fields[9]).into())
        })
        .count()
}

/// Listens on loopback and has `answer` deal with each caller. Returns its address.
fn listen(answer: impl Fn(TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || listener.incoming().flatten().for_each(answer));
    address
}

/// Passes bytes on in the background, and adds them to `seen`.
fn relay(from: &TcpStream, to: &TcpStream, seen: Arc<Mutex<Vec<u8>>>) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            seen.lock().unwrap().extend(&buffer[..count]);
            to.write_all(&buffer[..count]).ok();
        }
        to.shutdown(Shutdown::Write).ok();
    });
}

#[test]
fn a_secret_cannot_be_read_on_its_way_to_the_scheduler() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(1);
    let seen = Arc::<Mutex<Vec<u8>>>::default();
    let scheduler = rig.address.clone();
    let kept = seen.clone();
    let address = listen(move |client| {
        let scheduler = TcpStream::connect(&scheduler).unwrap();
        relay(&client, &scheduler, kept.clone());
        relay(&scheduler, &client, kept.clone());
    });
    sandbox.write("p.yaml", TELLS_SECRET);
    sandbox.printed(&format!(
        "SECRET={SECRET} anabranch run p.yaml --cluster {address}"
    ));
    assert_eq!(sandbox.rows("out.csv"), [SECRET]);
    let seen = String::from_utf8_lossy(&seen.lock().unwrap()).into_owned();
    assert!(seen.len() > TELLS_SECRET.len() && !seen.contains(SECRET) && !seen.contains("out.csv"));
}

#[test]
fn a_client_does_not_fall_back_to_plain_text() {
    let sandbox = Sandbox::new();
    let address = listen(|mut client| {
        // An empty SETTINGS frame, with which a server of plain HTTP/2 begins.
        client.write_all(&[0, 0, 0, 4, 0, 0, 0, 0, 0]).unwrap();
        std::io::copy(&mut client, &mut std::io::sink()).ok();
    });
    let error = sandbox.refused(&format!(
        "anabranch cluster key; anabranch sql 'select 1' --cluster {address}"
    ));
    assert!(
        error.contains("what listens there is not an Anabranch scheduler of this version"),
        "{error}"
    );
}

#[test]
fn shuffled_rows_are_the_executors_alone() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(2);
    sandbox.write("in.csv", csv("id", 2000, |id| id.to_string()));
    let endless = "
steps:
  in: {read: in.csv}
  spread: {partition: {method: mod, by: [id], partitions: 2}}
  slow: {filter: 'levenshtein(repeat(id::text, 100000), ''abcdefgh'') > 0'}
  out: {write: out.csv}";
    sandbox.write("p.yaml", endless);
    let mut command = sandbox.command(PROGRAM);
    let _client = Process::start(command.args([
        "run",
        "p.yaml",
        "--batch-size",
        "4",
        "--cluster",
        &rig.address,
    ]));
    let block = eventually("rows are shuffled", || files_below(&rig.work_dir(0)).pop());
    assert_eq!(
        modes(
            &sandbox,
            &format!("'{}'/* '{}'", rig.work_dir(0).display(), block.display())
        ),
        "700 600"
    );
}
