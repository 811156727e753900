//! A project with several reads and targets goes through random changes. After each, every target
//! holds exactly the rows that a plain model gives it, or the run is refused, changes nothing, and
//! names a command that puts things right.

use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use super::settle;
use crate::cluster::Process;
use crate::sandbox::{PROGRAM, Sandbox, sorted};
use crate::servers::{Kind, OpenTransaction, Server};

/// The seeds to try, as `FIRST..END`.
const SEEDS: &str = "EVOLUTION_SEEDS";
const DEFAULT_SEEDS: &str = "0..3";
const STEPS: usize = 30;
const MAX_TARGETS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum SourceKind {
    /// A CSV file that grows, read by a column.
    Log,
    /// A folder whose files are each read once.
    Inbox,
    Postgres,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum TargetKind {
    Folder,
    Table,
    Sqlite,
    Postgres,
}

struct Source {
    kind: SourceKind,
    step: String,
    /// Its file, folder or table.
    name: String,
    /// What its path starts with, which changes only the spelling.
    prefix: &'static str,
    /// The ids that a reader can see.
    ids: BTreeSet<u32>,
    /// Ids that were given out before later ones, and have not arrived yet.
    late: Vec<(u32, Option<OpenTransaction>)>,
}

struct Target {
    kind: TargetKind,
    step: String,
    name: String,
    /// By their indices, the sources that feed it.
    sources: Vec<usize>,
    /// It gets the ids that this divides.
    divisor: u32,
    is_in_pipeline: bool,
}

struct Project<'a> {
    server: &'a Server,
    rng: StdRng,
    seed: u64,
    folder: String,
    file: String,
    host: &'static str,
    sources: Vec<Source>,
    targets: Vec<Target>,
    /// The last number that was used for an id or a name.
    counter: u32,
    /// How long the last whole run took.
    run_time: Duration,
    /// What has been done, for the message of a failure.
    history: Vec<String>,
}

#[test]
fn every_target_keeps_the_models_rows() {
    let seeds = std::env::var(SEEDS).unwrap_or(DEFAULT_SEEDS.to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let server = Server::start(Kind::Postgres);
    server.trust_plain_passwords();
    let mut refusals = 0;
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let mut project = Project::new(&server, seed);
        for _ in 0..STEPS {
            for _ in 0..project.rng.random_range(1..=2) {
                project.change();
            }
            refusals += project.run_and_check();
        }
    }
    assert!(refusals > 0, "no change has needed a command");
}

impl<'a> Project<'a> {
    fn new(server: &'a Server, seed: u64) -> Self {
        let mut project = Self {
            server,
            rng: StdRng::seed_from_u64(seed),
            seed,
            folder: format!("project_{seed}"),
            file: "load.yaml".to_owned(),
            host: "127.0.0.1",
            sources: Vec::new(),
            targets: Vec::new(),
            counter: 0,
            run_time: Duration::from_millis(500),
            history: Vec::new(),
        };
        // A schema of its own keeps the cursors of other seeds out of sight.
        server.query(&format!("create schema s{seed}"));
        for kind in [SourceKind::Log, SourceKind::Inbox, SourceKind::Postgres] {
            let step = project.new_name("read");
            let name = project.new_name("source");
            match kind {
                SourceKind::Log => project
                    .sandbox()
                    .write(&project.path(&format!("{name}.csv")), "id\n"),
                SourceKind::Inbox => {
                    fs::create_dir_all(project.sandbox().path(&project.path(&name))).unwrap()
                }
                SourceKind::Postgres => {
                    drop(server.query(&format!("create table s{seed}.{name} (id bigint)")))
                }
            }
            project.sources.push(Source {
                kind,
                step,
                name,
                prefix: "",
                ids: BTreeSet::new(),
                late: Vec::new(),
            });
            project.add_rows(project.sources.len() - 1);
        }
        project.add_target();
        project.add_target();
        project.run_and_check();
        project
    }

    fn sandbox(&self) -> &'a Sandbox {
        &self.server.sandbox
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder)
    }

    fn new_number(&mut self) -> u32 {
        self.counter += 1;
        self.counter
    }

    fn new_name(&mut self, word: &str) -> String {
        format!("{word}_{}", self.new_number())
    }

    fn rename(&self, old: &str, new: &str) {
        fs::rename(self.sandbox().path(old), self.sandbox().path(new)).unwrap();
    }

    fn change(&mut self) {
        let source = self.rng.random_range(0..self.sources.len());
        let target = self.rng.random_range(0..self.targets.len());
        let done = match self.rng.random_range(0..20) {
            0..4 => self.add_rows(source),
            4..6 => self.hold_a_row_back(source),
            6..8 => self.commit_late_rows(),
            8..10 => self.kill_a_run(source),
            10 => self.rename_steps(source, target),
            11 => self.move_the_project(),
            12 => self.respell(source),
            13 => self.move_source(source),
            14 => self.move_target(target),
            15 => self.add_target(),
            16 => self.take_out_or_put_back(target),
            17 => self.delete_target(target),
            18 => self.empty_target(target),
            _ => self.reorder_targets(),
        };
        self.history.push(done);
    }

    fn deliver(&mut self, index: usize, ids: &[u32]) {
        let lines: String = ids.iter().map(|id| format!("{id}\n")).collect();
        let Source { kind, name, .. } = &self.sources[index];
        match kind {
            SourceKind::Log => {
                let file = self.path(&format!("{name}.csv"));
                self.sandbox()
                    .write(&file, self.sandbox().read(&file) + &lines);
            }
            SourceKind::Inbox => self.sandbox().write(
                &self.path(&format!("{name}/{}.csv", ids[0])),
                format!("id\n{lines}"),
            ),
            SourceKind::Postgres => {
                self.server.query(&format!(
                    "insert into s{}.{name} select unnest(array{ids:?})",
                    self.seed
                ));
            }
        }
        self.sources[index].ids.extend(ids);
    }

    fn add_rows(&mut self, source: usize) -> String {
        let ids: Vec<u32> = (0..self.rng.random_range(1..5))
            .map(|_| self.new_number())
            .collect();
        self.deliver(source, &ids);
        format!("{ids:?} arrive in source {source}")
    }

    fn hold_a_row_back(&mut self, index: usize) -> String {
        let id = self.new_number();
        let source = &mut self.sources[index];
        let insert = format!("insert into s{}.{} values ({id})", self.seed, source.name);
        source.late.push((
            id,
            (source.kind == SourceKind::Postgres).then(|| self.server.begin(&insert)),
        ));
        format!("{id} is late, and {}", self.add_rows(index))
    }

    fn commit_late_rows(&mut self) -> String {
        for index in 0..self.sources.len() {
            for (id, transaction) in std::mem::take(&mut self.sources[index].late) {
                match transaction {
                    Some(transaction) => transaction.commit(),
                    None => self.deliver(index, &[id]),
                }
                self.sources[index].ids.insert(id);
            }
        }
        "the late rows arrive".to_owned()
    }

    /// A commit that the kill leaves half done is finished before anything is renamed.
    fn kill_a_run(&mut self, source: usize) -> String {
        let arrived = self.add_rows(source);
        self.write_pipeline();
        let mut command = self.sandbox().command(PROGRAM);
        command
            .args(["run", "-q", &self.path(&self.file)])
            .stderr(Stdio::null());
        let mut run = Process::start(&mut command);
        std::thread::sleep(self.run_time.mul_f64(self.rng.random_range(0.5..1.0)));
        run.kill();
        self.history.push(format!("{arrived}, and a run is killed"));
        self.add_rows(source);
        self.run_and_check();
        "more arrive, and the next run follows".to_owned()
    }

    fn rename_steps(&mut self, source: usize, target: usize) -> String {
        self.sources[source].step = self.new_name("read");
        self.targets[target].step = self.new_name("write");
        format!("the steps of source {source} and target {target} are renamed")
    }

    fn move_the_project(&mut self) -> String {
        if self.rng.random() {
            self.file = self.new_name("load") + ".yaml";
            return "the pipeline is renamed".to_owned();
        }
        let folder = self.new_name(&format!("project_{}", self.seed));
        self.rename(&self.folder, &folder);
        self.folder = folder;
        "the project moves".to_owned()
    }

    fn respell(&mut self, index: usize) -> String {
        let source = &mut self.sources[index];
        if source.kind == SourceKind::Postgres {
            self.host = if self.host == "localhost" {
                "127.0.0.1"
            } else {
                "localhost"
            };
        } else {
            source.prefix = if source.prefix.is_empty() { "./" } else { "" };
        }
        format!("source {index} is spelt another way")
    }

    fn move_source(&mut self, index: usize) -> String {
        // An open transaction would keep the table from being renamed.
        self.commit_late_rows();
        let new = self.new_name("source");
        let old = std::mem::replace(&mut self.sources[index].name, new.clone());
        match self.sources[index].kind {
            SourceKind::Log => self.rename(
                &self.path(&format!("{old}.csv")),
                &self.path(&format!("{new}.csv")),
            ),
            SourceKind::Inbox => self.rename(&self.path(&old), &self.path(&new)),
            SourceKind::Postgres => drop(
                self.server
                    .query(&format!("alter table s{}.{old} rename to {new}", self.seed)),
            ),
        }
        format!("the late rows arrive, and source {index} is renamed")
    }

    /// Runs `statement` in the database of a target, where `TABLE` stands for that.
    fn query(&self, target: &Target, statement: &str) -> String {
        if target.kind == TargetKind::Postgres {
            return self
                .server
                .query(&statement.replace("TABLE", &format!("s{}.{}", self.seed, target.name)));
        }
        let statement = statement.replace("TABLE", &target.name);
        self.sandbox()
            .printed(&format!("sqlite3 {} \"{statement}\"", self.path("out.db")))
    }

    fn exists(&self, target: &Target) -> bool {
        match target.kind {
            TargetKind::Folder => self.sandbox().path(&self.path(&target.name)).exists(),
            TargetKind::Table => self
                .sandbox()
                .path(&self.path(&format!("{}/_delta_log", target.name)))
                .exists(),
            TargetKind::Sqlite => !self
                .query(target, "select 1 from sqlite_master where name = 'TABLE'")
                .is_empty(),
            TargetKind::Postgres => self.query(target, "select to_regclass('TABLE')") != "NULL",
        }
    }

    fn move_target(&mut self, index: usize) -> String {
        let new = self.new_name("target");
        let target = &self.targets[index];
        match target.kind {
            _ if !self.exists(target) => {}
            TargetKind::Folder | TargetKind::Table => {
                self.rename(&self.path(&target.name), &self.path(&new))
            }
            _ => drop(self.query(target, &format!("alter table TABLE rename to {new}"))),
        }
        self.targets[index].name = new;
        format!("target {index} is renamed")
    }

    fn add_target(&mut self) -> String {
        if self.targets.len() == MAX_TARGETS {
            let index = self.rng.random_range(0..MAX_TARGETS);
            self.delete_target(index);
            self.targets.remove(index);
        }
        let kinds = [
            TargetKind::Folder,
            TargetKind::Table,
            TargetKind::Sqlite,
            TargetKind::Postgres,
        ];
        let count = self.rng.random_range(1..=self.sources.len());
        let target = Target {
            kind: *kinds.choose(&mut self.rng).unwrap(),
            step: self.new_name("write"),
            name: self.new_name("target"),
            sources: rand::seq::index::sample(&mut self.rng, self.sources.len(), count).into_vec(),
            divisor: self.rng.random_range(1..=2),
            is_in_pipeline: true,
        };
        let added = format!(
            "{}, a {:?} of {:?}, is added",
            target.name, target.kind, target.sources
        );
        self.targets.push(target);
        added
    }

    fn take_out_or_put_back(&mut self, index: usize) -> String {
        self.targets[index].is_in_pipeline ^= true;
        format!("target {index} leaves or joins the pipeline")
    }

    fn delete_target(&mut self, index: usize) -> String {
        let target = &self.targets[index];
        match target.kind {
            TargetKind::Folder | TargetKind::Table => self
                .sandbox()
                .printed(&format!("rm -rf {}", self.path(&target.name))),
            _ => self.query(target, "drop table if exists TABLE"),
        };
        format!("target {index} is deleted")
    }

    fn empty_target(&mut self, index: usize) -> String {
        let target = &self.targets[index];
        let path = self.path(&target.name);
        match target.kind {
            _ if !self.exists(target) => {}
            TargetKind::Folder => drop(self.sandbox().printed(&format!("rm -f {path}/part*"))),
            TargetKind::Table => {
                let steps = "none: {rows: {columns: {id: bigint}, values: []}}";
                self.sandbox().run(
                    &format!(
                        "steps: {{{steps}, out: {{write: {{table: {path}, mode: overwrite}}}}}}"
                    ),
                    "",
                );
            }
            _ => drop(self.query(target, "delete from TABLE")),
        }
        format!("target {index} is emptied")
    }

    fn reorder_targets(&mut self) -> String {
        self.targets.shuffle(&mut self.rng);
        format!(
            "the targets are now {:?}",
            self.targets
                .iter()
                .map(|target| &target.name)
                .collect::<Vec<_>>()
        )
    }

    fn write_pipeline(&mut self) {
        if self.targets.iter().all(|target| !target.is_in_pipeline) {
            self.targets[0].is_in_pipeline = true;
        }
        let url = self
            .sandbox()
            .printed("printf %s \"$DB\"")
            .replace("127.0.0.1", self.host);
        let in_postgres = |name: &str| format!("database: '{url}', table: s{}.{name}", self.seed);
        let targets = self.targets.iter().filter(|target| target.is_in_pipeline);
        let mut text = "steps:\n".to_owned();
        for index in targets
            .clone()
            .flat_map(|target| &target.sources)
            .collect::<BTreeSet<_>>()
        {
            let Source {
                kind,
                step,
                name,
                prefix,
                ..
            } = &self.sources[*index];
            let read = match kind {
                SourceKind::Log => format!("path: {prefix}{name}.csv, incremental: {{column: id}}"),
                SourceKind::Inbox => format!("path: {prefix}{name}/, incremental: {{files: once}}"),
                SourceKind::Postgres => {
                    format!("{}, incremental: {{column: id}}", in_postgres(name))
                }
            };
            text += &format!("  {step}: {{read: {{{read}}}}}\n");
        }
        for Target {
            kind,
            step,
            name,
            sources,
            divisor,
            ..
        } in targets
        {
            let from: Vec<_> = sources
                .iter()
                .map(|index| self.sources[*index].step.as_str())
                .collect();
            let gather = if from.len() > 1 {
                "union: {}"
            } else {
                "select: [id]"
            };
            let write = match kind {
                TargetKind::Folder => format!("path: {name}/, format: csv"),
                TargetKind::Table => format!("table: {name}"),
                TargetKind::Sqlite => format!("database: 'sqlite:out.db', table: {name}"),
                TargetKind::Postgres => in_postgres(name),
            };
            text += &format!("  all_{step}: {{from: [{}], {gather}}}\n", from.join(", "));
            text += &format!(
                "  some_{step}: {{filter: id % {divisor} = 0}}\n  {step}: {{write: {{{write}}}}}\n"
            );
        }
        self.sandbox().write(&self.path(&self.file), text);
    }

    fn rows_of(&self, target: &Target) -> Vec<u32> {
        let path = self.path(&target.name);
        let lines = match target.kind {
            _ if !self.exists(target) => String::new(),
            TargetKind::Folder => self.sandbox().rows(&path).join("\n"),
            TargetKind::Table => self
                .sandbox()
                .printed(&format!(
                    "anabranch sql 'select id from t' --table t={path} --format csv"
                ))
                .replace("id\n", ""),
            _ => self.query(target, "select id from TABLE"),
        };
        sorted(lines.lines().map(|id| id.parse().unwrap()).collect())
    }

    fn expected_in(&self, target: &Target) -> Vec<u32> {
        let all = target
            .sources
            .iter()
            .flat_map(|index| &self.sources[*index].ids);
        sorted(all.copied().filter(|id| id % target.divisor == 0).collect())
    }

    /// Returns how often the run was refused first. Every change leaves the load the same one, so
    /// cursors are adopted.
    fn run_and_check(&mut self) -> usize {
        self.write_pipeline();
        let mut refusals = 0;
        let mut before = None;
        loop {
            let started = Instant::now();
            let output = self
                .sandbox()
                .shell(&format!("anabranch run -q {}", self.path(&self.file)));
            if output.status.success() {
                self.run_time = started.elapsed();
                break;
            }
            let refusal = String::from_utf8_lossy(&output.stderr).into_owned();
            self.history.push(format!(
                "refused: {}",
                refusal.lines().next().unwrap_or_default()
            ));
            let rows: Vec<_> = self
                .targets
                .iter()
                .map(|target| self.rows_of(target))
                .collect();
            assert_eq!(
                *before.get_or_insert_with(|| rows.clone()),
                rows,
                "a refused run has written"
            );
            refusals += 1;
            assert!(
                refusals <= MAX_TARGETS * self.sources.len(),
                "the command does not help:\n{refusal}"
            );
            settle(self.sandbox(), &refusal, "adopt");
        }
        self.history.push("a run succeeds".to_owned());
        for target in self.targets.iter().filter(|target| target.is_in_pipeline) {
            assert_eq!(
                self.rows_of(target),
                self.expected_in(target),
                "{}, a {:?}",
                target.name,
                target.kind
            );
        }
        refusals
    }
}

impl Drop for Project<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let pipeline =
                fs::read_to_string(self.sandbox().path(&self.path(&self.file))).unwrap_or_default();
            eprintln!(
                "seed {}:\n{}\n{pipeline}",
                self.seed,
                self.history.join("\n")
            );
        }
    }
}
