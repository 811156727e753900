//! Makes a random pipeline, and works out each of its steps in the model as it goes.

use std::collections::{HashMap, HashSet};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::model::{Row, Table, nulls_last};
use crate::sandbox::{Sandbox, csv};

pub struct Graph {
    pub text: String,
    /// Each target's path, and the rows that it must get.
    pub sinks: Vec<(String, Table)>,
    random: StdRng,
    /// Each output so far.
    streams: Vec<(String, Table)>,
    read: HashSet<String>,
    steps: usize,
    /// A join that would give more rows is left out.
    most_rows: usize,
}

impl Graph {
    /// Sources have up to `rows` rows, whose text is longer by `padding`.
    pub fn random(seed: u64, rows: usize, padding: usize, sandbox: &Sandbox) -> Self {
        let text = "steps:\n".to_owned();
        let random = StdRng::seed_from_u64(seed);
        let mut graph = Self {
            text,
            random,
            sinks: Vec::new(),
            streams: Vec::new(),
            read: HashSet::new(),
            steps: 0,
            most_rows: 5 * rows,
        };
        for source in 0..graph.random.random_range(1..=3) {
            graph.add_source(source, rows, padding, sandbox);
        }
        for _ in 0..graph.random.random_range(4..14) {
            let (from, input) = graph.pick();
            match graph.random.random_range(0..10) {
                0..3 => graph.add_row_step(&from, &input),
                3..5 => graph.add_group_step(&from, &input),
                5..7 => graph.add_rejoin(&from, &input),
                7 => graph.add_order_step(&from, &input),
                _ => graph.add_exchange(&from, &input),
            }
        }
        graph.add_sinks();
        graph
    }

    fn one_of<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices.choose(&mut self.random).unwrap()
    }

    /// Mostly a recent stream, which makes chains, and at times an old one, which makes forks.
    fn pick(&mut self) -> (String, Table) {
        let recent = if self.random.random_bool(0.6) {
            self.streams.len() - 1
        } else {
            0
        };
        self.streams[self.random.random_range(recent..self.streams.len())].clone()
    }

    /// Adds a step, in copies at times if it `can_copy`, and returns its name.
    fn step(&mut self, from: &[&str], verb: &str, can_copy: bool) -> String {
        self.steps += 1;
        self.read.extend(from.iter().map(|&name| name.to_owned()));
        let name = format!("s{}", self.steps);
        self.text += &format!("  {name}:\n    {verb}\n");
        if !from.is_empty() {
            self.text += &format!("    from: [{}]\n", from.join(", "));
        }
        if can_copy && self.random.random_bool(0.3) {
            self.text += &format!("    copies: {}\n", self.random.random_range(1..=4));
        }
        name
    }

    fn add(&mut self, from: &str, verb: &str, output: Table) {
        let can_copy = !["partition:", "gather", "randomize", "sql"]
            .iter()
            .any(|single| verb.starts_with(single))
            && !verb.contains("over (order");
        let name = self.step(&[from], verb, can_copy);
        self.streams.push((name, output));
    }

    fn add_source(&mut self, source: usize, rows: usize, padding: usize, sandbox: &Sandbox) {
        let mut table = Table {
            rows: Vec::new(),
            is_ordered: true,
        };
        let files = self.random.random_range(1..=3);
        for file in 0..files {
            let count = if padding == 0 && self.random.random_bool(0.15) {
                0
            } else {
                self.random.random_range(rows / 2..=rows) / files
            };
            let first = table.rows.len();
            for _ in 0..count {
                let text = self
                    .one_of(&[
                        "",
                        "a",
                        "b",
                        "é",
                        "a text that is longer than twelve bytes",
                        "NULL",
                    ])
                    .to_owned()
                    + &"x".repeat(padding);
                let k = self.random.random_range(-3..rows as i64 / 3);
                let v = self.random.random_range(0..100);
                table.rows.push(Row {
                    k: self.random.random_bool(0.9).then_some(k),
                    t: self.random.random_bool(0.9).then_some(text),
                    v,
                });
            }
            sandbox.write(
                &format!("in{source}/{file}.csv"),
                csv("k,t,v", count, |row| table.rows[first + row].to_string()),
            );
        }
        let key = self.one_of(&["int", "bigint"]);
        let name = self.step(
            &[],
            &format!("read: {{path: in{source}, columns: {{k: {key}, t: text, v: bigint}}}}"),
            true,
        );
        self.streams.push((name, table));
    }

    fn add_row_step(&mut self, from: &str, input: &Table) {
        let n = self.random.random_range(2..6);
        match self.random.random_range(0..6) {
            0 => self.add(
                from,
                &format!("filter: v % {n} <> 0"),
                input.filter(|row| row.v % n != 0),
            ),
            1 => self.add(
                from,
                &format!("filter: k > {n} and v < 0"),
                input.filter(|_| false),
            ),
            2 => self.add(
                from,
                &format!("derive: {{k: k + v % {n}}}"),
                input.row_wise(|row| {
                    Some(Row {
                        k: row.k.map(|k| k + row.v % n),
                        ..row
                    })
                }),
            ),
            3 => self.add(
                from,
                &format!("select: [k, t, v * {n} % 97 as v]"),
                input.row_wise(|row| {
                    Some(Row {
                        v: row.v * n % 97,
                        ..row
                    })
                }),
            ),
            4 => {
                let name = self.step(
                    &[from],
                    &format!("route: {{low: v < 30, keyed: k % {n} = 0}}"),
                    true,
                );
                let is_keyed = |row: &Row| row.k.is_some_and(|k| k % n == 0);
                self.streams
                    .push((format!("{name}.low"), input.filter(|row| row.v < 30)));
                self.streams.push((
                    format!("{name}.keyed"),
                    input.filter(|row| row.v >= 30 && is_keyed(row)),
                ));
                self.streams.push((
                    format!("{name}.rest"),
                    input.filter(|row| row.v >= 30 && !is_keyed(row)),
                ));
            }
            _ => {
                let name = self.step(
                    &[from],
                    "check: {rules: {keyed: k >= 0}, totals: {any: count(*) >= 0}, on_fail: reject}",
                    true,
                );
                self.add(
                    &format!("{name}.rejected"),
                    "drop: [failed_rules]",
                    input.filter(|row| row.k.is_none_or(|k| k < 0)),
                );
                self.streams
                    .push((name, input.filter(|row| row.k >= Some(0))));
            }
        }
    }

    fn add_group_step(&mut self, from: &str, input: &Table) {
        let by_key = input.groups(|row| row.k);
        let sum = |rows: &[&Row]| rows.iter().map(|row| row.v).sum::<i64>();
        let totals = Table::open(by_key.iter().map(|(k, rows)| Row {
            k: *k,
            t: rows.iter().filter_map(|row| row.t.clone()).max(),
            v: sum(rows) % 101,
        }));
        match self.random.random_range(0..7) {
            0 => self.add(
                from,
                "aggregate: {by: [k], values: {t: max(t), v: sum(v) % 101}}",
                totals,
            ),
            1 => self.add(
                from,
                &format!("sql: select k, max(t) as t, sum(v) % 101 as v from {from} group by k"),
                totals,
            ),
            2 => {
                let groups = input.groups(|row| (row.k.map(|k| k % 4), row.t.clone()));
                let counted = |rows: Vec<&Row>| {
                    rows.iter().map(|row| row.v).collect::<HashSet<_>>().len() as i64
                };
                let counts = Table::open(groups.into_iter().map(|((k, t), rows)| Row {
                    k,
                    t,
                    v: counted(rows),
                }));
                self.add(
                    from,
                    "aggregate: {by: [k % 4 as k, t], values: {v: count(distinct v)}}",
                    counts,
                );
            }
            3 => {
                let k = input.rows.iter().filter_map(|row| row.k).min();
                let t = input.rows.iter().filter_map(|row| row.t.clone()).min();
                let all = Table {
                    rows: vec![Row {
                        k,
                        t,
                        v: input.rows.len() as i64,
                    }],
                    is_ordered: true,
                };
                self.add(
                    from,
                    "aggregate: {values: {k: min(k), t: min(t), v: count(*)}}",
                    all,
                );
            }
            4 => self.add(
                from,
                "distinct: {}",
                Table::open(input.first_of_each(Row::clone).rows),
            ),
            5 => self.add(
                from,
                "distinct: {by: [k], order_by: [v desc, t]}",
                Table::open(input.fully_sorted().first_of_each(|row| row.k).rows),
            ),
            _ => {
                let sums: HashMap<_, _> = by_key.iter().map(|(k, rows)| (*k, sum(rows))).collect();
                self.add(
                    from,
                    "derive: {v: (v + sum(v) over (partition by k)) % 89}",
                    input.row_wise(|row| {
                        Some(Row {
                            v: (row.v + sums[&row.k]) % 89,
                            ..row
                        })
                    }),
                );
            }
        }
    }

    fn add_rejoin(&mut self, from: &str, input: &Table) {
        let (other, right) = self.pick();
        if self.random.random_bool(0.3) || input.matches(&right) > self.most_rows {
            let name = self.step(&[from, &other], "union: {}", true);
            let rows = [&input.rows[..], &right.rows].concat();
            return self.streams.push((
                name,
                Table {
                    rows,
                    is_ordered: input.is_ordered && right.is_ordered,
                },
            ));
        }
        let kind = self.one_of(&["inner", "left", "right", "full", "semi", "anti"]);
        let has_condition = self.random.random_bool(0.3);
        let condition = if has_condition {
            ", where: v <= v_right"
        } else {
            ""
        };
        let name = self.step(
            &[from, &other],
            &format!("join: {{on: [k], type: {kind}{condition}}}"),
            true,
        );
        let output = input.join(&right, kind, |left, right| {
            !has_condition || left.v <= right.v
        });
        match kind {
            "semi" | "anti" => self.streams.push((name, output)),
            _ => self.add(
                &name,
                "select: [k, t, \"coalesce(v, 0) + coalesce(v_right, 0) as v\"]",
                output,
            ),
        }
    }

    /// A step whose rows depend on the order, or a sort where the order is open.
    fn add_order_step(&mut self, from: &str, input: &Table) {
        let mut counts = HashMap::new();
        let mut number = |key: Option<Option<i64>>| {
            *counts
                .entry(key)
                .and_modify(|count| *count += 1)
                .or_insert(1)
        };
        match self.random.random_range(0..7) {
            _ if !input.is_ordered => {
                self.add(from, "sort: [v desc, k, t]", input.fully_sorted());
                let (sorted, input) = self.streams[self.streams.len() - 1].clone();
                self.add_order_step(&sorted, &input);
            }
            0 => self.add(
                from,
                "sort: [k % 3 nulls first]",
                input.sorted_by(|row| row.k.map(|k| k % 3)),
            ),
            1 | 2 => {
                let rows = self.random.random_range(0..=input.rows.len() + 1);
                self.add(
                    from,
                    &format!("limit: {rows}"),
                    Table {
                        rows: input.rows.iter().take(rows).cloned().collect(),
                        is_ordered: true,
                    },
                );
            }
            3 => self.add(
                from,
                "distinct: {by: [t]}",
                Table::open(input.first_of_each(|row| row.t.clone()).rows),
            ),
            4 => self.add(
                from,
                "check: {unique: [k], on_fail: reject}",
                input.first_of_each(|row| row.k),
            ),
            5 => self.add(
                from,
                "derive: {v: row_number() over (partition by k)}",
                input.row_wise(|row| {
                    Some(Row {
                        v: number(Some(row.k)),
                        ..row
                    })
                }),
            ),
            _ => self.add(
                from,
                "derive: {v: row_number() over (order by 1)}",
                input.row_wise(|row| {
                    Some(Row {
                        v: number(None),
                        ..row
                    })
                }),
            ),
        }
    }

    fn add_exchange(&mut self, from: &str, input: &Table) {
        let count = self.random.random_range(1..=4);
        let stage = self.random.random_bool(0.3);
        let open = Table::open(input.rows.clone());
        match self.random.random_range(0..8) {
            0 => self.add(from, &format!("gather: {{stage: {stage}}}"), input.clone()),
            1 if input.is_ordered => self.add(
                from,
                &format!("gather: {{order_by: [t], stage: {stage}}}"),
                input.sorted_by(|row| nulls_last(row.t.clone())),
            ),
            1 => self.add(
                from,
                &format!("gather: {{order_by: [v desc, k, t], stage: {stage}}}"),
                input.fully_sorted(),
            ),
            2 => self.add(
                from,
                &format!("randomize: {{seed: 7, partitions: {count}}}"),
                open,
            ),
            _ => {
                let custom = format!("custom, expression: v % {count}");
                let method = self.one_of(&[
                    "hash, by: [k]",
                    "hash, by: [k]",
                    "hash, by: [t, k]",
                    "mod, by: [k]",
                    "mod, by: [k]",
                    "mod, by: [t]",
                    "range, by: [k]",
                    "range, by: [t, v]",
                    "round_robin",
                    "mirror",
                    &custom,
                ]);
                let order = self.one_of(&["", "", ", order_by: [k]", ", order_by: [v desc, k, t]"]);
                self.add(
                    from,
                    &format!("partition: {{method: {method}, partitions: {count}, stage: {stage}{order}}}"),
                    open,
                );
            }
        }
    }

    fn add_sinks(&mut self) {
        for (index, (from, table)) in self.streams.clone().into_iter().enumerate() {
            if self.read.contains(&from) && self.random.random_bool(0.8) {
                continue;
            }
            // Each part of a mirror's folder has every row.
            let is_folder = !self.text.contains("mirror") && self.random.random_bool(0.3);
            let path = if is_folder {
                format!("out{index}/")
            } else {
                format!("out{index}.csv")
            };
            self.step(
                &[&from],
                &format!("write: {{path: {path}, format: csv}}"),
                is_folder,
            );
            self.sinks.push((
                path,
                Table {
                    is_ordered: table.is_ordered && !is_folder,
                    ..table
                },
            ));
        }
    }
}
