//! However often an incremental load is killed while rows arrive, each row lands once in each kind
//! of target.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::cluster::Process;
use crate::commit::{DIE_AT, is_killed_at, run_until_step};
use crate::s3::{keys, uploads};
use crate::sandbox::{PROGRAM, Sandbox, csv, sorted};
use crate::servers::{Kind, Server};

/// How many runs to kill at random, which is also the seed.
const KILLS: &str = "TEST_KILLS";
const DEFAULT_KILLS: u64 = 20;
const ROWS_IN_FILE: usize = 5;

/// Both kinds of cursor read one inbox, so each row lands once as it is, and once with its id
/// negated.
const READS: &str = "
steps:
  by_column: {read: {path: inbox/, incremental: {column: at, name: rows}}}
  by_file: {read: {path: inbox/, incremental: {files: once, name: files}}}
  negated: {derive: {id: -id}}
  both: {from: [by_column, negated], union: {}}";

#[derive(Clone, Copy)]
enum Target {
    Folder,
    Table,
    Database,
}

macro_rules! targets {
    ($($name:ident: $target:ident $(with $server:ident)?,)*) => {$(
        mod $name {
            use super::*;

            const SERVER: &[Kind] = &[$(Kind::$server)?];

            #[test]
            fn killed_at_random() {
                with_load(Target::$target, SERVER, kill_at_random);
            }

            #[test]
            fn killed_at_each_step() {
                if let Ok(step) = std::env::var(DIE_AT) {
                    let registry = anabranch_table::register(anabranch_database::register(anabranch_verbs::built_in()));
                    return run_until_step(&fs::read_to_string("load.yaml").unwrap(), registry, step.parse().unwrap());
                }
                let test = concat!("incremental::kills::", stringify!($name), "::killed_at_each_step");
                with_load(Target::$target, SERVER, |load| kill_at_each_step(load, test));
            }
        }
    )*};
}

targets! {
    folder: Folder,
    table: Table,
    folder_on_s3: Folder with S3,
    table_on_s3: Table with S3,
    postgres: Database with Postgres,
    mariadb: Database with MariaDb,
    sqlite: Database with Sqlite,
}

struct Load<'a> {
    sandbox: &'a Sandbox,
    server: Option<&'a Server>,
    target: Target,
    /// Of the folder or the table.
    name: String,
    /// How many rows have arrived.
    rows: usize,
}

fn with_load(target: Target, server: &[Kind], test: impl FnOnce(Load<'_>)) {
    let server = server.first().map(|kind| Server::start(*kind));
    let plain = Sandbox::new();
    let sandbox = server.as_ref().map_or(&plain, |server| &server.sandbox);
    test(Load {
        sandbox,
        server: server.as_ref(),
        target,
        name: "loaded".to_owned(),
        rows: 0,
    });
}

impl Load<'_> {
    fn is_in_bucket(&self) -> bool {
        self.server.is_some() && !matches!(self.target, Target::Database)
    }

    fn place(&self) -> String {
        format!(
            "{}{}",
            if self.is_in_bucket() {
                "s3://lake/"
            } else {
                ""
            },
            self.name
        )
    }

    /// Writes the pipeline, with `other_sink` above its own.
    fn define(&self, pipeline: &str, other_sink: &str) {
        let write = match self.target {
            Target::Folder => format!("path: '{}/', mode: append", self.place()),
            Target::Table => format!("table: '{}'", self.place()),
            Target::Database => format!("database: '${{env.DB}}', table: {}", self.name),
        };
        let text = format!(
            "name: {pipeline}{READS}\n  {other_sink}\n  out: {{from: both, write: {{{write}}}}}"
        );
        self.sandbox.write("load.yaml", text);
    }

    /// Adds a file. Each value of `at` spans several files, and some rows have none.
    fn arrive(&mut self) {
        let row = |offset| match self.rows + offset + 1 {
            id if id % 9 == 0 => format!("{id},"),
            id => format!("{id},{}", id / 12),
        };
        self.sandbox
            .write("inbox/.new", csv("id,at", ROWS_IN_FILE, row));
        fs::rename(
            self.sandbox.path("inbox/.new"),
            self.sandbox.path(&format!("inbox/{:06}.csv", self.rows)),
        )
        .unwrap();
        self.rows += ROWS_IN_FILE;
    }

    /// Does for a dead run's locks what ten seconds would. The tests in `s3` wait for those.
    fn silence_locks(&self) {
        let all = if self.is_in_bucket() {
            keys(self.sandbox, &self.name)
        } else {
            Vec::new()
        };
        for lock in all
            .iter()
            .filter(|key| key.ends_with("/held") || key.ends_with("/.anabranch-lock"))
        {
            self.sandbox
                .printed(&format!("client lake/{lock} -X DELETE"));
        }
    }

    fn run(&self, flags: &str) {
        self.sandbox
            .printed(&format!("anabranch run -q load.yaml {flags}"));
    }

    fn assert_has_each_row_once(&self, when: &str) {
        let ids = match self
            .server
            .filter(|_| matches!(self.target, Target::Database))
        {
            Some(server) => server.query(&format!("select id from {}", self.name)),
            None => {
                let query = format!(
                    "anabranch sql 'select id from t' --format csv --table t={}",
                    self.place()
                );
                self.sandbox.printed(&query).replacen("id\n", "", 1)
            }
        };
        assert_eq!(
            sorted(ids.lines().map(|id| id.parse::<i64>().unwrap()).collect()),
            self.ids(),
            "{when}"
        );
    }

    fn ids(&self) -> Vec<i64> {
        (-(self.rows as i64)..=self.rows as i64)
            .filter(|id| *id != 0)
            .collect()
    }
}

fn kill_at_random(mut load: Load<'_>) {
    let wanted = std::env::var(KILLS).map_or(DEFAULT_KILLS, |kills| kills.parse().unwrap());
    // `span` follows the time that a whole run takes.
    let mut rng = StdRng::seed_from_u64(wanted);
    let mut span = Duration::from_millis(200);
    let mut kills = 0;
    let mut runs = 0;
    let mut run_id = 0;
    load.define("load", "");
    load.arrive();
    while kills < wanted {
        let [arrival, end] =
            [rng.random_range(0.0..0.3), rng.random_range(0.3..1.1)].map(|part| span.mul_f64(part));
        let mut command = load.sandbox.command(PROGRAM);
        let started = Instant::now();
        command
            .args(["run", "-q", "load.yaml", "--run-id", &run_id.to_string()])
            .stdin(Stdio::null());
        let mut run = Process::start(&mut command);
        std::thread::sleep(arrival);
        load.arrive();
        while started.elapsed() < end && !run.has_ended() {
            std::thread::sleep(Duration::from_millis(1));
        }
        run.kill();
        runs += 1;
        let status = run.wait();
        if status.code().is_some() {
            assert!(status.success(), "run {runs} failed");
            (span, run_id) = ((span + started.elapsed()) / 2, run_id + 1);
        } else {
            // Half of the killed runs are retried under their own id.
            (span, kills, run_id) = (
                span.mul_f64(1.15),
                kills + 1,
                run_id + rng.random_range(0..2),
            );
            load.silence_locks();
        }
    }
    println!("{kills} of {runs} runs were killed");
    load.run("");
    load.assert_has_each_row_once("after the kills");
}

/// A folder takes the rows too, so that a kill can leave a commit half done.
fn kill_at_each_step(mut load: Load<'_>, test: &str) {
    for step in 0.. {
        (load.name, load.rows) = (format!("loaded_{step}_"), 0);
        load.sandbox.printed("rm -rf inbox");
        let copy = format!("copy: {{write: {{path: copy_{step}/, format: csv, mode: append}}}}");
        // The first load is retried under its own id. A later one is followed by another run.
        for (pipeline, retry) in [("first", Some("--run-id second")), ("later", None)] {
            load.define(pipeline, &copy);
            load.arrive();
            if !is_killed_at(load.sandbox, test, step) {
                assert!(step > 6, "a commit of two targets has more steps");
                return assert!(!load.is_in_bucket() || uploads(load.sandbox).is_empty());
            }
            load.silence_locks();
            load.arrive();
            if let Some(flags) = retry {
                load.run(flags);
                // The next killed run has that id too, and would do nothing if the cursors still
                // named it.
                load.arrive();
            }
            load.run("");
        }
        load.assert_has_each_row_once(&format!("killed at step {step}"));
        let copied = load.sandbox.rows(&format!("copy_{step}"));
        let copied = copied
            .iter()
            .map(|row| row.split(',').next().unwrap().parse().unwrap());
        assert_eq!(
            sorted(copied.collect::<Vec<i64>>()),
            load.ids(),
            "the copy, killed at step {step}"
        );
    }
}

#[test]
fn loads_at_the_same_time_take_each_row_once() {
    let database = &[Kind::Sqlite][..];
    let store = &[Kind::S3][..];
    let all = [Target::Folder, Target::Table]
        .into_iter()
        .flat_map(|target| [(target, &[][..]), (target, store)]);
    for (target, server) in all.chain([(Target::Database, database)]) {
        with_load(target, server, |mut load| {
            load.define("load", "");
            for _ in 0..2 {
                load.arrive();
                std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| load.run("")))));
            }
            load.assert_has_each_row_once("after runs side by side");
        });
    }
}
