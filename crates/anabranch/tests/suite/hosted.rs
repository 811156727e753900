//! Databases as they are really run: behind a pooler, replicated, with old certificates, and shared
//! with other users. `tests/scripts/hosted*.md` have the cases that need only SQL.

use std::os::unix::fs::PermissionsExt;

use crate::cluster::{Process, eventually};
use crate::commit::{DIE_AT, is_killed_at, run_until_step};
use crate::databases::{assert_tidy, has_staged_a_file, start_endless};
use crate::sandbox::csv;
use crate::servers::{Kind, PASSWORD, Server};

/// The database comes after a folder, so its staged rows must outlast a crash.
const FOLDER_THEN_TABLE: &str = "
name: load
steps:
  rows: {rows: {columns: {id: int}, values: [[1], [2]]}}
  folder: {write: {path: out/, format: csv, mode: append}}
  table: {from: rows, write: {database: '${env.DB}', table: numbers}}
";

/// In the process that [`is_killed_at`] starts, runs `pipeline` as the run `second`, and says so.
fn is_run_to_be_killed(pipeline: &str) -> bool {
    let Ok(step) = std::env::var(DIE_AT) else {
        return false;
    };
    run_until_step(
        pipeline,
        anabranch_database::register(anabranch_verbs::built_in()),
        step.parse().unwrap(),
    );
    true
}

#[test]
fn replication_of_all_tables_goes_on_and_a_crash_loses_nothing() {
    if is_run_to_be_killed(FOLDER_THEN_TABLE) {
        return;
    }
    let mut server = Server::start(Kind::Postgres);
    server.query("alter system set wal_level = logical");
    server.restart(|| ());
    let tables = "create table numbers (id int); alter table numbers replica identity full; create table events (id int primary key);
        create table copied (id int primary key);";
    server.query(&format!(
        "{tables} create publication everything for all tables; select pg_create_logical_replication_slot('copy', 'pgoutput')"
    ));
    server.query(&format!(
        "\\c shop1\n{tables} create subscription copy
         connection 'host=127.0.0.1 port={} user=tester password={PASSWORD} dbname=shop' publication everything
         with (create_slot = false, copy_data = false)",
        server.port
    ));

    // The kill in mid-commit is followed by a crash of the server, which empties its unlogged
    // tables.
    let test = "hosted::replication_of_all_tables_goes_on_and_a_crash_loses_nothing";
    let mut has_met_half_a_commit = false;
    for step in 0.. {
        let is_killed = is_killed_at(&server.sandbox, test, step);
        let is_half =
            server.sandbox.path("out").exists() && server.query("select * from numbers").is_empty();
        if is_half {
            has_met_half_a_commit = true;
            assert_eq!(
                server.query(
                    "select count(*) from pg_publication_tables where tablename like 'anabranch%'"
                ),
                "0"
            );
            server.restart(|| ());
        }
        if is_half || !is_killed {
            break;
        }
        // The next run would otherwise finish this commit, with no step of its own to be killed at.
        server.sandbox.printed("rm -rf .anabranch-*");
    }
    assert!(has_met_half_a_commit);
    let copy =
        "steps: {a: {read: {database: '${env.DB}', table: events, incremental: {column: id}}},
        b: {write: {database: '${env.DB}', table: copied}}}";
    for id in 1..=2 {
        server.sandbox.run(FOLDER_THEN_TABLE, "--run-id second");
        server.query(&format!("insert into events values ({id})"));
        server.sandbox.run(copy, "");
    }
    assert_eq!(server.sandbox.rows("out"), ["1", "2"]);
    let sums = "select sum(id) from numbers; select sum(id) from copied";
    assert_eq!(server.query(sums), "3\n3");
    eventually("the subscriber has the rows", || {
        (server.sandbox.printed(&format!("client1 '{sums}'")) == "3\n3\n").then_some(())
    });
    assert_eq!(
        server.query("select relname from pg_class where relname like 'anabranch%'"),
        "anabranch_state"
    );

    // The state is part of a dump.
    let dump = format!(
        "PGPASSWORD='{PASSWORD}' pg_dump -h 127.0.0.1 -p {} -U tester shop",
        server.port
    );
    server.query("create database restored");
    server
        .sandbox
        .printed(&format!("client \"$({dump})\" restored"));
    server.sandbox.write("load.yaml", FOLDER_THEN_TABLE);
    server
        .sandbox
        .printed("DB=${DB%shop}restored anabranch run load.yaml --run-id second");
    assert_eq!(
        server
            .sandbox
            .printed("client 'select sum(id) from numbers' restored"),
        "3\n"
    );
}

/// Starts pgbouncer with a pool called after each mode, and returns its URL, in which `POOL` stands
/// for that name.
fn start_pooler(server: &Server, round_robin: u8) -> (Process, String) {
    let port = server.port;
    let folder = server.folder().display();
    let script = format!(
        r#"echo '"tester" "{PASSWORD}"' >users
        cat >pooler.ini <<END
[databases]
transaction = host=127.0.0.1 port={port} dbname=shop pool_mode=transaction
session = host=127.0.0.1 port={port} dbname=shop pool_mode=session
[pgbouncer]
unix_socket_dir = {folder}
listen_port = 643{round_robin}
auth_type = trust
auth_file = users
server_round_robin = {round_robin}
END
        exec pgbouncer pooler.ini"#
    );
    let mut pooler = Process::start(&mut server.shell(&script));
    eventually("the pooler listens", || {
        assert!(
            !pooler.has_ended(),
            "scripts/test installs pgbouncer\n{}",
            server.log()
        );
        server
            .folder()
            .join(format!(".s.PGSQL.643{round_robin}"))
            .exists()
            .then_some(())
    });
    (
        pooler,
        format!("postgres://tester@localhost:643{round_robin}/POOL?host={folder}"),
    )
}

#[test]
fn a_pooler_in_transaction_mode_serves_reads_and_is_refused_for_writes() {
    let server = Server::start(Kind::Postgres);
    let sandbox = &server.sandbox;
    server.query(
        "create type mood as enum ('glad'); create table source (id int, mood mood, days date[]);
         insert into source values (1, 'glad', '{2026-03-01}'), (2, null, null)",
    );
    let read = "steps: {a: {read: {database: '${env.DB}', table: source, split_by: id}, copies: 2}, b: {sort: [id]}";
    sandbox.write("read.yaml", format!("{read}, c: {{write: '-'}}}}"));
    sandbox.write(
        "write.yaml",
        format!("{read}, c: {{write: {{database: '${{env.DB}}', table: copy, mode: upsert, key: [id]}}}}}}"),
    );
    for round_robin in [0, 1] {
        let (_pooler, url) = start_pooler(&server, round_robin);
        let run = |pool: &str, file: &str| {
            format!("DB='{}' anabranch run -q {file}", url.replace("POOL", pool))
        };
        // Several sessions of the server are idle in the pool.
        let psql = format!("psql -XAt '{}'", url.replace("POOL", "transaction"));
        let fill_pool = format!("for _ in 1 2 3; do {psql} -c 'select pg_sleep(0.3)' & done; wait");
        for _ in 0..2 {
            assert_eq!(
                sandbox.printed(&run("transaction", "read.yaml")),
                "id,mood,days\n1,glad,{2026-03-01}\n2,,\n"
            );
            sandbox.printed(&fill_pool);
            let refusal = sandbox.printed(&format!("! {} 2>&1", run("transaction", "write.yaml")));
            assert!(refusal.contains("pooler in transaction mode"), "{refusal}");
        }
        assert_eq!(
            server.query("select count(*) from pg_locks where locktype = 'advisory'"),
            "0"
        );
        assert_eq!(
            server.query("select count(*) from pg_tables where schemaname = 'public'"),
            "1"
        );
        assert!(
            sandbox
                .printed(&format!(
                    "{psql} -c 'show intervalstyle; show extra_float_digits'"
                ))
                .ends_with("1\n")
        );

        sandbox.printed(&run("session", "write.yaml"));
        assert_eq!(
            server.query("select sum(id) from copy; drop table copy, anabranch_state"),
            "3"
        );
    }
}

/// A root, an authority below it, and certificates of version 1 that have a name only as their
/// common name.
const OLD_CERTIFICATES: &str = r#"
    key='-newkey rsa:2048 -nodes'
    issue() { openssl req -new $key -subj /CN=$2 -keyout $1.key | openssl x509 -req -CA $3.pem -CAkey $3.key -out $1.pem "${@:4}"; }
    issue middle middle ca -extfile <(echo basicConstraints=critical,CA:TRUE)
    issue client tester ca
    issue server localhost $ISSUER
    cat $ISSUER.pem >>server.pem
    chmod 600 server.key client.key
    openssl x509 -in server.pem -text | grep 'Version: 1'"#;

#[test]
fn certificates_of_version_1_are_taken_as_psql_takes_them() {
    let mut server = Server::start(Kind::Postgres);
    let query = "select version || client_dn as tls from pg_stat_ssl where pid = pg_backend_pid()";
    let read = format!(
        "steps: {{a: {{read: {{database: '${{env.DB}}', query: '{query}'}}}}, b: {{write: '-'}}}}"
    );
    server.sandbox.write("tls.yaml", read);
    server.query("alter system set ssl_ca_file = '../ca.pem'");
    // The last issuer is no authority.
    for (issuer, version, is_trusted) in [
        ("ca", "TLSv1.3", true),
        ("middle", "TLSv1.2", true),
        ("client", "TLSv1.3", false),
    ] {
        server.query(&format!(
            "alter system set ssl_max_protocol_version = '{version}'"
        ));
        assert!(
            server
                .shell(OLD_CERTIFICATES)
                .env("ISSUER", issuer)
                .status()
                .unwrap()
                .success(),
            "{}",
            server.log()
        );
        server.restart(|| ());
        let folder = server.folder().display();
        server.sandbox.printed(&format!(
            "install -m 600 {folder}/client.pem {folder}/client.key ."
        ));
        for (host, options, is_accepted) in [
            ("127.0.0.1", "sslmode=prefer", true),
            (
                "127.0.0.1",
                "sslmode=verify-ca&sslrootcert=ca.pem",
                is_trusted,
            ),
            (
                "localhost",
                "sslmode=verify-full&sslrootcert=ca.pem",
                is_trusted,
            ),
            ("127.0.0.1", "sslmode=verify-full&sslrootcert=ca.pem", false),
            (
                "localhost",
                "sslmode=verify-ca&sslrootcert=stranger.pem",
                false,
            ),
        ] {
            let url = format!(
                "export DB=\"${{DB/127.0.0.1/{host}}}?{options}&sslcert=client.pem&sslkey=client.key\""
            );
            let theirs = server
                .sandbox
                .shell(&format!("{url}; psql -X --csv \"$DB\" -c '{query}'"));
            let ours = server
                .sandbox
                .shell(&format!("{url}; anabranch run -q tls.yaml"));
            let expected = if is_accepted {
                format!("tls\n{version}/CN=tester\n")
            } else {
                String::new()
            };
            for output in [theirs, ours] {
                let errors = String::from_utf8_lossy(&output.stderr);
                assert_eq!(
                    String::from_utf8_lossy(&output.stdout),
                    expected,
                    "{issuer} {host} {options}: {errors}"
                );
            }
        }
    }
}

/// Starts an upsert with more rows than a test waits for.
fn start_endless_upsert(server: &Server, under_way: impl Fn() -> bool) -> Process {
    server
        .sandbox
        .write("in.csv", csv("n", 100_000, |n| n.to_string()));
    let steps =
        "in: {read: in.csv}, pairs: {from: [in, in], join: {type: cross}}, one: {select: [n]},
        load: {write: {database: '${env.DB}', table: secrets, mode: upsert, key: [n]}}";
    start_endless(&server.sandbox, steps, under_way)
}

#[test]
fn other_roles_can_read_neither_staged_rows_nor_the_state() {
    let server = Server::start(Kind::Postgres);
    server.query(&format!(
        "create role granted login password '{PASSWORD}'; create role auditor login password '{PASSWORD}' in role pg_read_all_data;
         alter default privileges grant select on tables to granted, public;
         create table secrets (n bigint); alter table secrets enable row level security"
    ));
    let is_copying = || {
        !server
            .query("select 1 from pg_stat_progress_copy where tuples_processed > 0")
            .is_empty()
    };
    let _load = start_endless_upsert(&server, is_copying);
    let ours = server.query("select tablename from pg_tables where tablename like 'anabranch%'");
    assert_eq!(ours.lines().count(), 2);
    for table in ours.lines() {
        server.query(&format!(
            "insert into {table} select {}",
            if table == "anabranch_state" {
                "'', '', '', 0"
            } else {
                "7"
            }
        ));
        let refusal = server
            .sandbox
            .printed(&format!("! LOGIN=granted client 'table {table}' 2>&1"));
        assert!(refusal.contains("permission denied"), "{refusal}");
        assert_eq!(
            server.sandbox.printed(&format!(
                "LOGIN=auditor client 'select count(*) from {table}'"
            )),
            "0\n"
        );
    }
}

#[test]
fn only_its_owner_can_read_a_staging_file() {
    let server = Server::start(Kind::Sqlite);
    server.sandbox.printed("chmod 600 shop");
    let _load = start_endless_upsert(&server, || has_staged_a_file(&server.sandbox));
    let hidden = server
        .sandbox
        .list("")
        .into_iter()
        .filter(|name| name.starts_with(".anabranch"));
    let files = hidden
        .filter_map(|name| server.sandbox.path(&name).metadata().ok())
        .filter(|found| found.is_file());
    assert_eq!(
        files
            .map(|found| found.permissions().mode() & 0o777)
            .collect::<Vec<_>>(),
        [0o600]
    );
}

const THREE_TARGETS: &str = "
name: load
steps:
  rows: {rows: {columns: {id: int}, values: [[1], [2]]}}
  first: {write: {database: '${env.DB}', table: numbers}}
  folder: {from: rows, write: {path: out/, format: csv, mode: append}}
  last: {from: rows, write: {database: '${env.DB}1', table: numbers}}
";

#[test]
fn an_unfinished_commit_is_finished_under_another_address() {
    if is_run_to_be_killed(THREE_TARGETS) {
        return;
    }
    for kind in [Kind::Postgres, Kind::MariaDb] {
        let server = Server::start(kind);
        let sandbox = &server.sandbox;
        sandbox.write("load.yaml", THREE_TARGETS);
        let test = "hosted::an_unfinished_commit_is_finished_under_another_address";
        for step in (0..).take_while(|step| is_killed_at(sandbox, test, *step)) {
            sandbox.printed("DB=${DB/127.0.0.1/localhost} anabranch run load.yaml --run-id second");
            let sums = sandbox.printed(
                "for client in client client1; do $client 'select sum(id) from numbers'; done",
            );
            assert_eq!(sums, "3\n3\n", "killed at step {step}");
            assert_eq!(sandbox.rows("out"), ["1", "2"], "killed at step {step}");
            assert_tidy(&server, kind);
            sandbox.printed("rm -r out; client 'drop table numbers'; client1 'drop table numbers'");
        }
    }
}
