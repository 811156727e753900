//! Random pipelines give the rows of a plain, single-threaded model, whatever the settings.

mod generate;
mod model;

use generate::Graph;

use crate::cluster::Rig;
use crate::sandbox::{Sandbox, sorted};

/// Runs the graph of `seed` under each of `settings`, and returns the bytes that were spilled.
fn check(seed: u64, source_rows: usize, padding: usize, settings: &[&str]) -> u64 {
    let sandbox = Sandbox::new();
    let graph = Graph::random(seed, source_rows, padding, &sandbox);
    let mut spilled = 0;
    for flags in settings {
        let report = sandbox.run(&graph.text, flags);
        spilled += report["spilled_bytes"].as_u64().unwrap();
        for (path, table) in &graph.sinks {
            let mut actual = sandbox.rows(path);
            let mut expected = table.rows.iter().map(ToString::to_string).collect();
            if !table.is_ordered {
                (actual, expected) = (sorted(actual), sorted(expected));
            }
            let difference = (0..actual.len().max(expected.len()))
                .find(|&row| actual.get(row) != expected.get(row));
            let difference = difference.map(|row| (row, actual.get(row), expected.get(row)));
            assert_eq!(
                difference, None,
                "(row, actual, expected) in {path}; seed {seed}, {flags}\n{}",
                graph.text
            );
        }
        let scans = report["sources"]
            .as_array()
            .unwrap()
            .iter()
            .map(|source| source["scans"].as_u64().unwrap());
        assert!(
            flags.contains("--no-consolidate") || scans.max() <= Some(1),
            "seed {seed}, {flags}\n{}",
            graph.text
        );
    }
    spilled
}

/// `GRAPHS=1000` tries more.
fn graphs() -> u64 {
    std::env::var("GRAPHS").map_or(60, |count| count.parse().unwrap())
}

fn small_graphs(part: u64) {
    let settings = [
        "--threads 1",
        "--threads 2 --batch-size 1 --no-consolidate",
        "--threads 3 --batch-size 7 --memory 16MiB",
        "--threads 5 --batch-size 32 --no-consolidate --memory 1GB",
    ];
    for seed in (part..graphs()).step_by(2) {
        check(seed, 120, 0, &settings);
    }
}

#[test]
fn small_graphs_of_even_seeds() {
    small_graphs(0);
}

#[test]
fn small_graphs_of_odd_seeds() {
    small_graphs(1);
}

#[test]
fn graphs_on_a_cluster() {
    let rig = Rig::new(2);
    let on_rig = |flags: &str| format!("{flags} {}", rig.flag());
    let tiny = on_rig("--batch-size 3 --memory 16MiB");
    let apart = on_rig("--threads 1 --batch-size 8 --no-consolidate");
    for seed in 0..graphs() / 2 {
        check(seed, 120, 0, &[&tiny, &apart]);
    }
    for seed in 1000..1000 + graphs() / 30 {
        check(
            seed,
            12_000,
            1000,
            &[&on_rig("--batch-size 500 --memory 16MiB")],
        );
    }
    rig.wait_until_clear();
}

#[test]
fn graphs_larger_than_memory() {
    let settings = [
        "--threads 3 --batch-size 500 --memory 16MiB",
        "--threads 2 --batch-size 100 --memory 24MiB --no-consolidate",
    ];
    let spilled: Vec<u64> = (1000..1000 + graphs() / 10)
        .map(|seed| check(seed, 12_000, 1000, &settings))
        .collect();
    assert!(
        spilled.iter().filter(|bytes| **bytes > 8 << 20).count() >= 3,
        "{spilled:?}"
    );
}
