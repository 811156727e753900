//! What is counted while a plan runs.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use anabranch_core::exports::Export;
use anabranch_pipeline::Diagnostic;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::exchange::KeySample;
use crate::plan::{NodeId, Plan};

/// The metrics of every node. All instances of a node add to the same ones.
pub struct Metrics {
    nodes: Vec<NodeMetrics>,
    pub warnings: Mutex<Vec<Diagnostic>>,
    /// What `log` steps have to print, each with its title.
    pub logs: Mutex<Vec<(String, String)>>,
    /// How far each start of each read by a column has come.
    pub advances: Mutex<BTreeMap<String, serde_json::Value>>,
    /// What each `export` hands to the workflow, by the step's position.
    pub exports: Mutex<BTreeMap<usize, Vec<Export>>>,
    /// What workers have spilled, and what they have written for later stages.
    pub spilled_elsewhere: AtomicU64,
    pub shuffled: AtomicU64,
}

struct NodeMetrics {
    copies: Vec<Arc<Counter>>,
    keys: Arc<Mutex<KeySample>>,
}

/// The metrics of one copy.
#[derive(Default, Serialize, Deserialize)]
pub struct Counter {
    rows_in: AtomicU64,
    rows_out: AtomicU64,
    /// The metrics of a source. A worker's share is counted at its first copy.
    pub source: Arc<SourceMetrics>,
    /// Set once a worker of a cluster has reported on it.
    #[serde(skip)]
    pub worker: OnceLock<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SourceMetrics {
    pub scans: AtomicU64,
    pub files_read: AtomicU64,
    pub rejected: AtomicU64,
}

/// The metrics of one task, on their way to the client.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    copies: Vec<(NodeId, usize, Arc<Counter>)>,
    keys: Vec<(NodeId, KeySample)>,
    warnings: Vec<Diagnostic>,
    logs: Vec<(String, String)>,
    advances: BTreeMap<String, serde_json::Value>,
    exports: BTreeMap<usize, Vec<Export>>,
    pub spilled: u64,
    pub shuffled: u64,
}

impl Metrics {
    pub fn new(plan: &Plan) -> Self {
        let nodes = plan.nodes.iter().map(|node| NodeMetrics {
            copies: (0..node.edge.copies()).map(|_| Arc::default()).collect(),
            keys: Arc::default(),
        });
        let (warnings, logs, advances, spilled_elsewhere, shuffled) = Default::default();
        Self {
            nodes: nodes.collect(),
            warnings,
            logs,
            advances,
            exports: Mutex::default(),
            spilled_elsewhere,
            shuffled,
        }
    }

    pub fn counters(&self, node: NodeId) -> &[Arc<Counter>] {
        &self.nodes[node].copies
    }

    pub fn counter(&self, node: NodeId, copy: usize) -> Arc<Counter> {
        self.counters(node)[copy].clone()
    }

    pub fn key_sample(&self, node: NodeId) -> Arc<Mutex<KeySample>> {
        self.nodes[node].keys.clone()
    }

    pub fn rows_in(&self, node: NodeId) -> Vec<u64> {
        self.counters(node)
            .iter()
            .map(|counter| counter.rows_in.load(Relaxed))
            .collect()
    }

    pub fn rows_out(&self, node: NodeId) -> Vec<u64> {
        self.counters(node)
            .iter()
            .map(|counter| counter.rows_out.load(Relaxed))
            .collect()
    }

    /// Takes what has been counted by a task that ran `copies`.
    pub fn tally(&self, copies: impl Iterator<Item = (NodeId, usize)>) -> Tally {
        let keys = self
            .nodes
            .iter()
            .map(|node| std::mem::take(&mut *node.keys.lock()))
            .enumerate();
        Tally {
            copies: copies
                .map(|(node, copy)| (node, copy, self.counter(node, copy)))
                .collect(),
            keys: keys.filter(|(_, sample)| !sample.is_empty()).collect(),
            warnings: std::mem::take(&mut self.warnings.lock()),
            logs: std::mem::take(&mut self.logs.lock()),
            advances: std::mem::take(&mut self.advances.lock()),
            exports: std::mem::take(&mut self.exports.lock()),
            ..Tally::default()
        }
    }

    /// Adds the metrics of a task of the same plan.
    pub fn add(&self, tally: Tally, worker: &str) {
        for (node, copy, theirs) in tally.copies {
            let ours = &self.nodes[node].copies[copy];
            ours.worker.get_or_init(|| worker.to_owned());
            ours.rows_in
                .fetch_add(theirs.rows_in.load(Relaxed), Relaxed);
            ours.rows_out
                .fetch_add(theirs.rows_out.load(Relaxed), Relaxed);
            ours.source
                .scans
                .fetch_add(theirs.source.scans.load(Relaxed), Relaxed);
            ours.source
                .files_read
                .fetch_max(theirs.source.files_read.load(Relaxed), Relaxed);
            ours.source
                .rejected
                .fetch_max(theirs.source.rejected.load(Relaxed), Relaxed);
        }
        tally
            .keys
            .into_iter()
            .for_each(|(node, sample)| self.nodes[node].keys.lock().absorb(sample));
        self.warnings.lock().extend(tally.warnings);
        self.logs.lock().extend(
            tally
                .logs
                .into_iter()
                .map(|(title, rows)| (on_worker(&title, worker), rows)),
        );
        self.advances.lock().extend(tally.advances);
        self.exports.lock().extend(tally.exports);
        self.spilled_elsewhere.fetch_add(tally.spilled, Relaxed);
        self.shuffled.fetch_add(tally.shuffled, Relaxed);
    }
}

/// `text`, with the worker that it comes from.
pub fn on_worker(text: &str, worker: &str) -> String {
    format!("{text} (on worker `{worker}`)")
}

impl Counter {
    pub fn count_in(&self, rows: usize) {
        self.rows_in.fetch_add(rows as u64, Relaxed);
    }

    pub fn count_out(&self, rows: usize) {
        self.rows_out.fetch_add(rows as u64, Relaxed);
    }
}
