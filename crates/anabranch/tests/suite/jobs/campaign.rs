//! Appending runs go through three workers that are killed and frozen at random.
//!
//! `JOB_RUNS` makes it longer, and `JOB_SEED` gives another.

use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rustix::process::Signal;

use super::rig::Rig;
use crate::sandbox::sorted;

const THRESHOLD: u64 = 1_000_000_000;
/// If no run ends for so long, the queue hangs.
const HUNG: Duration = Duration::from_secs(180);
const PIPELINE: &str = "
params: {n: 0}
steps:
  rows: {rows: {columns: {n: int}, values: [['${n}']]}}
  folder: {write: {path: 'folder/', format: csv, mode: append}}
  database: {from: rows, write: {database: '${env.DB}1', table: landed}}
";

pub fn every_row_lands_once(rig: Rig) {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let runs = setting("JOB_RUNS", 40);
    let mut random = StdRng::seed_from_u64(setting("JOB_SEED", 0));
    rig.sandbox().write("load.yaml", PIPELINE);
    for megabytes in [200, 400, 900] {
        rig.job(&format!(
            "add {megabytes} load.yaml --memory {megabytes}MB --retries 0"
        ));
    }
    for n in 0..runs {
        rig.job(&format!(
            "run {} -p n={n}",
            [200, 200, 400, 900][random.random_range(0..4)]
        ));
    }

    let start = |index: usize| rig.start(&format!("worker --name w{index} --memory {THRESHOLD}"));
    let mut workers = [0, 1, 2].map(|index| (start(index), None));
    let mut kills = 0;
    let mut freezes = 0;
    let mut progress = (runs, Instant::now());
    while progress.0 > 0 {
        std::thread::sleep(Duration::from_millis(random.random_range(100..1500)));
        let index = random.random_range(0..3);
        match (&mut workers[index], random.random_range(0..4)) {
            ((_, Some(_)), _) => {}
            ((worker, _), 0) => {
                *worker = start(index);
                kills += 1;
            }
            // Half of the freezes outlast the lease, and half take the attempts' processes with
            // them.
            ((worker, frozen), 1) => {
                worker.signal(Signal::STOP);
                let children = if random.random() {
                    rig.children(worker)
                } else {
                    String::new()
                };
                rig.sandbox().shell(&format!("kill -STOP {children}"));
                *frozen = Some((
                    Instant::now() + Duration::from_secs(if random.random() { 13 } else { 1 }),
                    children,
                ));
                freezes += 1;
            }
            _ => {}
        }
        for (worker, frozen) in &mut workers {
            if let Some((_, children)) = frozen.take_if(|(until, _)| *until < Instant::now()) {
                rig.sandbox().shell(&format!("kill -CONT {children}"));
                worker.signal(Signal::CONT);
            }
        }
        let open = rig
            .query("select count(*) from runs where ended is null")
            .parse()
            .unwrap();
        progress = if open < progress.0 {
            (open, Instant::now())
        } else {
            progress
        };
        assert!(progress.1.elapsed() < HUNG, "{}", rig.job("runs"));
    }
    for (_, children) in workers.iter().flat_map(|(_, frozen)| frozen) {
        rig.sandbox().shell(&format!("kill -KILL {children}"));
    }

    assert_eq!(
        rig.query("select status, count(*) from runs group by status"),
        format!("succeeded|{runs}"),
        "{}",
        rig.job("runs --status failed")
    );
    let expected = sorted(Vec::from_iter((0..runs).map(|n| n.to_string())));
    assert_eq!(sorted(rig.sandbox().rows("folder")), expected);
    assert_eq!(
        sorted(
            rig.sandbox()
                .printed("client1 'select n from landed'")
                .lines()
                .collect()
        ),
        expected
    );
    let most: u64 = rig
        .query(
            "select max(held) from (select sum(b.memory) as held from attempts a join attempts b
             on b.worker = a.worker and b.started <= a.started and b.ended > a.started group by a.run, a.number) as loads",
        )
        .parse()
        .unwrap();
    assert!(most <= THRESHOLD, "{most}");
    let lost = rig.query("select count(*) from attempts where outcome = 'lost'");
    println!(
        "{runs} runs, {kills} kills, {freezes} freezes, {lost} attempts lost, at most {most} bytes reserved on a worker"
    );
}
