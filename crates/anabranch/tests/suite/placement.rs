//! Where `range` and `randomize` put rows, over more rows than a script can show.

use crate::sandbox::{Sandbox, csv, sorted};

/// The first column of each partition's file, after `step` has placed `input`.
fn place(input: &str, step: &str, flags: &str) -> Vec<Vec<String>> {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", input);
    sandbox.run(
        &format!(
            "steps: {{a: {{read: in.csv}}, b: {{{step}}}, c: {{write: 'out/${{partition}}.csv'}}}}"
        ),
        flags,
    );
    let first_column = |file: &String| {
        sandbox
            .rows(&format!("out/{file}"))
            .iter()
            .map(|row| row.split(',').next().unwrap().to_owned())
            .collect()
    };
    sandbox.list("out").iter().map(first_column).collect()
}

#[test]
fn ranges_are_ordered_and_balanced() {
    const ROWS: usize = 60_000;
    let shuffled = |row: usize| row * 7919 % ROWS;
    let keys: [&dyn Fn(usize) -> Option<usize>; 4] = [
        &|row| Some(shuffled(row) / 7),
        &|row| Some(row / 7),
        &|row| Some(ROWS - row),
        &|row| Some(shuffled(row).isqrt()).filter(|_| row % 10 != 0),
    ];
    for key in keys {
        let input = csv("key,one", ROWS, |row| {
            format!(
                "{},1",
                key(row).map_or(String::new(), |key| key.to_string())
            )
        });
        let step = "partition: {method: range, by: [key], partitions: 4}";
        let partitions = place(&input, step, "--threads 3 --batch-size 500");
        assert_eq!(partitions, place(&input, step, "--threads 1"));
        assert_eq!(partitions.iter().map(Vec::len).sum::<usize>(), ROWS);
        assert!(
            partitions
                .iter()
                .all(|keys| keys.len() < ROWS / 4 * 11 / 10)
        );
        // Nulls come last.
        let ranges: Vec<_> = partitions
            .iter()
            .map(|keys| {
                sorted(
                    keys.iter()
                        .map(|key| key.parse().unwrap_or(usize::MAX))
                        .collect(),
                )
            })
            .collect();
        assert!(ranges.is_sorted_by(|below, above| below.last() < above.first()));
    }
}

/// Pearson's statistic, for counts that should all be equal.
fn chi_squared(counts: &[usize]) -> f64 {
    let expected = counts.iter().sum::<usize>() as f64 / counts.len() as f64;
    counts
        .iter()
        .map(|&count| (count as f64 - expected).powi(2) / expected)
        .sum()
}

#[test]
fn randomize_is_repeatable_and_uniform() {
    const ROWS: usize = 40_000;
    let input = csv("id", ROWS, |id| id.to_string());
    let mut earlier = Vec::new();
    for seed in [0, 1, 123_456_789] {
        let step = format!("randomize: {{seed: {seed}, partitions: 4}}");
        let partitions = place(&input, &step, "--threads 1");
        assert_eq!(
            partitions,
            place(&input, &step, "--threads 5 --batch-size 300")
        );
        assert_ne!(partitions, earlier);

        // Each tenth of the input against each partition, and against each tenth of the place in a
        // partition.
        let mut placement = [0; 40];
        let mut position = [0; 100];
        let mut neighbours = [0; 16];
        let mut partition_of = vec![0; ROWS];
        for (partition, ids) in partitions.iter().enumerate() {
            for (place, id) in ids
                .iter()
                .map(|id| id.parse::<usize>().unwrap())
                .enumerate()
            {
                placement[id * 10 / ROWS * 4 + partition] += 1;
                position[id * 10 / ROWS * 10 + place * 10 / ids.len()] += 1;
                partition_of[id] = partition;
            }
        }
        partition_of
            .chunks(2)
            .for_each(|pair| neighbours[pair[0] * 4 + pair[1]] += 1);
        // The 0.1% and 99.9% points for 30, 81 and 15 degrees of freedom. Too even is not random
        // either.
        assert!(
            (11.6..59.7).contains(&chi_squared(&placement)),
            "{placement:?}"
        );
        assert!(
            (47.3..126.1).contains(&chi_squared(&position)),
            "{position:?}"
        );
        assert!(
            (3.5..37.7).contains(&chi_squared(&neighbours)),
            "{neighbours:?}"
        );
        earlier = partitions;
    }
}

#[test]
fn randomize_repeats_after_a_step_that_leaves_the_order_open() {
    let input = csv("id", 20_000, |id| (id % 9000).to_string());
    let step = "distinct: {}}, r: {randomize: {seed: 5, partitions: 3}";
    assert_eq!(
        place(&input, step, "--threads 1"),
        place(&input, step, "--threads 5 --batch-size 100")
    );
}
