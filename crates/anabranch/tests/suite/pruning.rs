//! Pruning changes no row. Each random filter reads a table, a Parquet file or `key=value` folders,
//! and also an Arrow file of the same rows, which is never pruned.

use std::fs::File;

use datafusion::arrow::ipc::reader::FileReader;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Map, Value, json};

use crate::sandbox::{Sandbox, sorted};

const ROWS: usize = 120;
const FILTERS: usize = 50;

struct Column {
    name: &'static str,
    sql_type: &'static str,
    values: Vec<String>,
}

fn columns() -> Vec<Column> {
    let column = |name, sql_type, values: &[&str]| Column {
        name,
        sql_type,
        values: values.iter().map(|value| (*value).to_owned()).collect(),
    };
    let long = |end: &str| format!("{}{}{end}", "e".repeat(50), "é".repeat(20));
    let times = [
        "00:00:00",
        "00:00:00.000001",
        "00:00:00.000999",
        "00:00:00.001",
        "23:59:59.999",
        "23:59:59.999999",
    ];
    let times: Vec<_> = ["1969-12-31", "2026-01-01", "2026-01-02"]
        .iter()
        .flat_map(|day| times.map(|time| format!("{day} {time}")))
        .collect();
    let times: Vec<_> = times.iter().map(String::as_str).collect();
    vec![
        column("at", "timestamptz", &times),
        column("seen", "timestamp", &times),
        column(
            "day",
            "date",
            &[
                "0001-01-01",
                "1969-12-31",
                "2026-01-01",
                "2026-01-02",
                "9999-12-31",
            ],
        ),
        column("small", "int", &["-1", "0", "2", "9", "10", "100"]),
        column(
            "large",
            "bigint",
            &[
                "-9223372036854775808",
                "0",
                "9007199254740992",
                "9007199254740993",
            ],
        ),
        column(
            "real",
            "double",
            &[
                "NaN", "-NaN", "-inf", "-1.5", "-0.0", "0.0", "1", "5", "1e300", "inf",
            ],
        ),
        column(
            "exact",
            "decimal(30,10)",
            &[
                "-1.5",
                "0.1",
                "12345678901234567890.0000000001",
                "12345678901234567890.0000000002",
            ],
        ),
        column(
            "word",
            "text",
            &[
                "",
                "a",
                "ab",
                "b",
                "z",
                "é",
                "\u{10FFFF}",
                &long(""),
                &long("a"),
                &long("b"),
            ],
        ),
        column("flag", "boolean", &["true", "false"]),
        column("bytes", "binary", &["", "a", "é", &long("a")]),
    ]
}

impl Column {
    fn literal(&self, rng: &mut StdRng) -> String {
        format!(
            "cast('{}' as {})",
            self.values.choose(rng).unwrap(),
            self.sql_type
        )
    }

    fn test(&self, rng: &mut StdRng) -> String {
        let name = self.name;
        let op = ["=", "=", "<>", "<", "<=", ">", ">="].choose(rng).unwrap();
        let one = self.literal(rng);
        let other = self.literal(rng);
        match (rng.random_range(0..10), self.sql_type) {
            (0, _) => format!("{name} is null"),
            (1, _) => format!(
                "{name} in ({one}, {other}, {}, {})",
                self.literal(rng),
                self.literal(rng)
            ),
            (2, _) => format!("{name} between {one} and {other}"),
            (3, "text") => format!("{name} like '{}%'", self.values.choose(rng).unwrap()),
            (3, "timestamp" | "timestamptz") => {
                format!("cast({name} as date) {op} date '2026-01-01'")
            }
            (4, "timestamp" | "timestamptz") => format!("date_trunc('hour', {name}) {op} {one}"),
            (3, "int") => format!("{name} {op} 9.5"),
            (4, "int") => format!("cast({name} as text) {op} '2'"),
            (5, "int") => format!("cast({name} as boolean) {op} false"),
            (3, "boolean") => name.to_owned(),
            (6, _) => format!("{one} {op} {name}"),
            _ => format!("{name} {op} {one}"),
        }
    }
}

/// It favours the columns of `key`, and sometimes fixes them all.
fn filter(rng: &mut StdRng, all: &[Column], key: &[&Column], depth: usize) -> String {
    let part = |rng: &mut StdRng| filter(rng, all, key, depth + 1);
    match rng.random_range(if depth < 2 { 0..8 } else { 3..8 }) {
        0 => format!("({} and {})", part(rng), part(rng)),
        1 => format!("({} or {})", part(rng), part(rng)),
        2 => format!("not ({})", part(rng)),
        3 => format!(
            "({})",
            key.iter()
                .map(|column| format!("{} = {}", column.name, column.literal(rng)))
                .collect::<Vec<_>>()
                .join(" and ")
        ),
        4 | 5 => key.choose(rng).unwrap().test(rng),
        _ => all.choose(rng).unwrap().test(rng),
    }
}

#[derive(Clone, Copy, Debug)]
enum Store {
    Table { scheme: &'static str },
    RowGroups,
    Folders,
}

impl Store {
    /// Copies `plain.arrow`, arranged by `key`. Returns the `read` of the copy.
    fn fill(self, sandbox: &Sandbox, key: &[&Column], compacts: bool) -> Value {
        let by: Vec<_> = key.iter().map(|column| column.name).collect();
        let write = |target: Value| {
            let steps = json!({"in": {"read": "plain.arrow"}, "sorted": {"sort": by}, "out": {"write": target}});
            sandbox.run(&json!({"steps": steps}).to_string(), "");
        };
        match self {
            Self::Table { scheme } => {
                let layout = json!({"scheme": scheme, "by": if scheme == "dynamic" { &[] } else { &by[..] }, "rows": 5});
                let time = json!({"column": "at", "chunk": "day"});
                write(
                    json!({"table": "t", "time": time, "layout": layout, "compaction": {"layout": layout}}),
                );
                assert!(!compacts || sandbox.shell("anabranch table compact t").status.success());
                json!({"table": "t"})
            }
            Self::RowGroups => {
                write(json!("sorted.arrow"));
                let batches =
                    FileReader::try_new(File::open(sandbox.path("sorted.arrow")).unwrap(), None)
                        .unwrap();
                let small = WriterProperties::builder()
                    .set_max_row_group_row_count(Some(5))
                    .build();
                let file = File::create(sandbox.path("t.parquet")).unwrap();
                let mut writer = ArrowWriter::try_new(file, batches.schema(), Some(small)).unwrap();
                batches.for_each(|batch| writer.write(&batch.unwrap()).unwrap());
                writer.close().unwrap();
                json!("t.parquet")
            }
            Self::Folders => {
                write(json!({"path": "t/", "format": "arrow", "partition_by": by}));
                let types: Map<_, _> = key
                    .iter()
                    .map(|column| (column.name.into(), json!(column.sql_type)))
                    .collect();
                json!({"path": "t/", "columns": types})
            }
        }
    }
}

fn check(seed: usize, store: Store) {
    let rng = &mut StdRng::seed_from_u64(seed as u64);
    let all = columns();
    let sandbox = Sandbox::new();
    let key = [&all[seed % all.len()], &all[(seed + 3) % all.len()]];
    let key = &key[..rng.random_range(1..=2)];
    let mut cell = |column: &Column| {
        json!(
            column
                .values
                .choose(rng)
                .filter(|_| column.name == "at" || rng.random_ratio(7, 8))
        )
    };
    let values: Vec<Vec<_>> = (0..ROWS)
        .map(|id| {
            [json!(id)]
                .into_iter()
                .chain(all.iter().map(&mut cell))
                .collect()
        })
        .collect();
    let texts: Map<_, _> = ["id"]
        .into_iter()
        .chain(all.iter().map(|column| column.name))
        .map(|name| (name.to_owned(), json!("text")))
        .collect();
    let casts: Map<_, _> = all
        .iter()
        .map(|Column { name, sql_type, .. }| {
            (
                (*name).to_owned(),
                json!(format!("cast({name} as {sql_type})")),
            )
        })
        .collect();
    let steps = json!({"steps": {
        "texts": {"rows": {"columns": texts, "values": values}},
        "typed": {"derive": casts},
        "plain": {"write": "plain.arrow"},
    }});
    sandbox.run(&steps.to_string(), "");
    let source = store.fill(&sandbox, key, seed % 2 == 1);

    let filters: Vec<_> = (0..FILTERS).map(|_| filter(rng, &all, key, 0)).collect();
    let found = |source: Value| {
        let mut steps = Map::new();
        for (index, filter) in filters.iter().enumerate() {
            steps.insert(format!("read{index}"), json!({"read": source}));
            steps.insert(format!("filter{index}"), json!({"filter": filter}));
            steps.insert(
                format!("ids{index}"),
                json!({"select": [format!("{index} as filter"), "id"]}),
            );
        }
        steps.insert(
            "all".to_owned(),
            json!({"union": {}, "from": (0..FILTERS).map(|index| format!("ids{index}")).collect::<Vec<_>>()}),
        );
        steps.insert("out".to_owned(), json!({"write": "found.csv"}));
        let report = sandbox.run(&json!({"steps": steps}).to_string(), "");
        (sorted(sandbox.rows("found.csv")), report)
    };
    let (expected, _) = found(json!("plain.arrow"));
    let (pruned, report) = found(source);
    for (index, filter) in filters.iter().enumerate() {
        let of = |rows: &[String]| {
            rows.iter()
                .filter(|row| row.starts_with(&format!("{index},")))
                .cloned()
                .collect::<Vec<_>>()
        };
        assert_eq!(
            of(&pruned),
            of(&expected),
            "seed {seed}, {store:?}: {filter}"
        );
    }
    let total = |key: &str| {
        report["sources"]
            .as_array()
            .unwrap()
            .iter()
            .map(|source| source[key].as_u64().unwrap())
            .sum::<u64>()
    };
    assert!(!expected.is_empty());
    let (read, all) = match store {
        Store::RowGroups if key[0].sql_type == "double" => return,
        Store::RowGroups => (total("rows"), (FILTERS * ROWS) as u64),
        _ => (total("files_read"), total("files")),
    };
    assert!(read * 10 < all * 9, "seed {seed}: too little was skipped");
}

/// Each column leads the key once. `TABLES=200` tries more.
fn check_all(store: Store) {
    (0..std::env::var("TABLES").map_or(columns().len(), |count| count.parse().unwrap()))
        .for_each(|seed| check(seed, store));
}

#[test]
fn dynamic() {
    (0..2).for_each(|seed| check(seed, Store::Table { scheme: "dynamic" }));
}

#[test]
fn hash() {
    check_all(Store::Table { scheme: "hash" });
}

#[test]
fn range() {
    check_all(Store::Table { scheme: "range" });
}

#[test]
fn row_groups() {
    check_all(Store::RowGroups);
}

#[test]
fn folders() {
    check_all(Store::Folders);
}
