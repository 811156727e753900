//! Steps that hold rows give the right answer on more rows than the memory limit allows.

use crate::sandbox::{Sandbox, csv, sorted};

const ROWS: usize = 100_000;
const FLAGS: &str = "--memory 16MiB --threads 2 --batch-size 1000";

/// Every key once, in no order.
fn key(row: usize) -> usize {
    row * 7919 % ROWS
}

/// Runs `steps` below a source of 25 MB, and returns the last one's `id` and `key`, and whether it
/// had to spill.
fn run(steps: &str) -> (Vec<String>, bool) {
    let sandbox = Sandbox::new();
    let padding = "p".repeat(240);
    sandbox.write(
        "in.csv",
        csv("id,key,wide", ROWS, |id| {
            format!("{id},{},{id}{padding}", key(id))
        }),
    );
    let checked = "  whole: {filter: \"wide = concat(id, repeat('p', 240))\"}\n  kept: {select: [id, key]}\n  out: {write: out.csv}";
    let report = sandbox.run(
        &format!("steps:\n  in: {{read: in.csv}}\n{steps}\n{checked}"),
        FLAGS,
    );
    (
        sandbox.rows("out.csv"),
        report["spilled_bytes"].as_u64().unwrap() > 0,
    )
}

fn lines(ids: impl Iterator<Item = usize>) -> Vec<String> {
    ids.map(|id| format!("{id},{}", key(id))).collect()
}

#[test]
fn a_sort_is_stable() {
    let mut ids: Vec<usize> = (0..ROWS).collect();
    ids.sort_by_key(|&id| std::cmp::Reverse(key(id) % 100));
    assert_eq!(
        run("  s: {sort: [key % 100 desc]}"),
        (lines(ids.into_iter()), true)
    );
}

#[test]
fn a_join_of_two_large_sides() {
    let (rows, spilled) = run(
        "  other: {select: [wide, key as same]}\n  j: {from: [in, other], join: {on: [wide], where: key = same, type: full}}",
    );
    assert_eq!((sorted(rows), spilled), (sorted(lines(0..ROWS)), true));
}

#[test]
fn a_join_on_a_type_that_no_exchange_tells_apart() {
    let (rows, spilled) = run(
        "  timed: {derive: {at: cast(to_timestamp_millis(id) as time)}}
  other: {select: [at, wide as same]}
  j: {from: [timed, other], join: {on: [at], where: wide = same}}",
    );
    assert_eq!((sorted(rows), spilled), (sorted(lines(0..ROWS)), true));
}

#[test]
fn a_rejoin_with_an_aggregate_of_the_same_source() {
    let (rows, spilled) = run(
        "  most: {aggregate: {values: {most: max(key)}}}\n  j: {from: [in, most], join: {where: key > most - 10}}",
    );
    assert_eq!(
        (sorted(rows), spilled),
        (
            sorted(lines((0..ROWS).filter(|&id| key(id) >= ROWS - 10))),
            true
        )
    );
}

#[test]
fn an_aggregate_with_a_group_for_each_row() {
    let (rows, spilled) = run(
        "  twice: {from: [in, in], union: {}}\n  a: {aggregate: {by: [wide], values: {id: min(id), key: sum(key) // 2}}}",
    );
    assert_eq!((sorted(rows), spilled), (sorted(lines(0..ROWS)), true));
}

#[test]
fn an_aggregate_whose_calls_keep_values() {
    let (rows, spilled) = run("  thrice: {from: [in, in, in], union: {}}
  a: {aggregate: {by: [id], values: {key: median(key) * count(distinct wide), wide: max(wide) filter (where id >= 0)}}}
  d: {derive: {key: key::bigint}}");
    assert_eq!((sorted(rows), spilled), (sorted(lines(0..ROWS)), true));
}

#[test]
fn a_window_keeps_the_order() {
    let steps = "  w: {derive: {rank: rank() over (partition by key // 2 order by key)}}\n  f: {filter: rank = 1}";
    assert_eq!(
        run(steps),
        (
            lines((0..ROWS).filter(|&id| key(id).is_multiple_of(2))),
            true
        )
    );
}

#[test]
fn a_window_over_partitions_larger_than_memory() {
    let steps = "  w: {derive: {rank: row_number() over (partition by key > 10 and key < 90000 order by key)}}
  f: {filter: rank = case when key <= 10 then key + 1 when key < 90000 then key - 10 else key - 89988 end}";
    assert_eq!(run(steps).0, lines(0..ROWS));
}

#[test]
fn a_streamed_window_takes_and_gives_text() {
    let steps = "  w:
    derive:
      before: lag(wide, 1, 'none') over (order by id)
      most: max(concat(lpad(id::text, 6, '0'), wide)) over (order by id rows 2 preceding)
      sevens: count(case when wide like '%7p%' then 1 end) over (order by id)
  f: {filter: \"before = case id when 0 then 'none' else concat(id - 1, repeat('p', 240)) end
    and most = concat(lpad(id::text, 6, '0'), wide) and sevens = (id + 3) // 10\"}";
    assert_eq!(run(steps).0, lines(0..ROWS));
}

#[test]
fn a_streamed_window_that_reads_no_column_or_reads_ahead() {
    let steps = "  w: {derive: {place: row_number() over (), later: 'lead(id, 2500, -1) over ()'}}
  f: {filter: place = id + 1 and later = case when id < 97500 then id + 2500 else -1 end}";
    assert_eq!(run(steps).0, lines(0..ROWS));
}

#[test]
fn percentiles_of_groups_larger_than_memory() {
    let sandbox = Sandbox::new();
    let row = |id| format!("{},{}", u8::from(id < 3), key(id));
    sandbox.write("in.csv", csv("few,key", ROWS, row));
    let values = "{
        middle: median(number), between: 'percentile_cont(number, 0.3)', at: 'percentile_disc(number, 0.07)',
        from_top: percentile_disc(0.07) within group (order by number desc),
        commonest: 'mode(least(number, 299990))', none: median(number) filter (where number < 0), rows: count(*)}";
    let pipeline = format!(
        "steps:
  in: {{read: in.csv}}
  more: {{sql: 'select few, key + 100000 * n as number from \"in\", (values (0), (1), (2)) t(n)'}}
  all: {{aggregate: {{values: {values}}}}}
  all_out: {{write: all.csv}}
  each: {{from: more, aggregate: {{by: [few], values: {values}}}}}
  each_out: {{write: each.csv}}"
    );
    let outcomes = [FLAGS, "--memory 2GB"].map(|flags| {
        let spilled = sandbox.run(&pipeline, flags)["spilled_bytes"].as_u64();
        (
            sandbox.rows("all.csv"),
            sorted(sandbox.rows("each.csv")),
            spilled > Some(0),
        )
    });
    let [(all, each, spilled), in_memory] = outcomes;
    assert_eq!(all, ["149999.5,89999.7,20999,279000,299990,,300000"]);
    assert!(spilled);
    assert_eq!((all, each, false), in_memory);
}

#[test]
fn randomize_loses_no_row() {
    let (rows, spilled) = run("  r: {randomize: {seed: 1, partitions: 3}}");
    assert_ne!(rows, lines(0..ROWS));
    assert_eq!((sorted(rows), spilled), (sorted(lines(0..ROWS)), true));
}

#[test]
fn distinct_keeps_the_first_of_more_keys_than_it_can_remember() {
    let steps = "  half: {derive: {half: \"concat(key // 2, repeat('h', 200))\"}}\n  d: {distinct: {by: [half], keep_order: true}}";
    let mut seen = std::collections::HashSet::new();
    assert_eq!(
        run(steps).0,
        lines((0..ROWS).filter(|&id| seen.insert(key(id) / 2)))
    );
}
