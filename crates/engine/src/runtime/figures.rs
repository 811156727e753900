//! What is counted while a plan runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anabranch_pipeline::Diagnostic;
use parking_lot::Mutex;

use crate::exchange::KeySample;
use crate::plan::{NodeId, Plan};

/// The figures of every node. All instances of a node add to the same ones.
pub(crate) struct Figures {
    nodes: Vec<NodeFigures>,
    pub warnings: Mutex<Vec<Diagnostic>>,
    /// What `log` steps have to print.
    pub logs: Mutex<Vec<String>>,
}

struct NodeFigures {
    copies: Vec<Arc<Counter>>,
    source: Arc<SourceFigures>,
    keys: Arc<Mutex<KeySample>>,
}

/// The rows into and out of one copy.
#[derive(Default)]
pub(crate) struct Counter {
    rows_in: AtomicU64,
    rows_out: AtomicU64,
}

#[derive(Default)]
pub struct SourceFigures {
    pub scans: AtomicU64,
    pub files_read: AtomicU64,
    pub rejected: AtomicU64,
}

impl Figures {
    pub fn new(plan: &Plan) -> Self {
        let nodes = plan.nodes.iter().map(|node| NodeFigures {
            copies: (0..node.edge.copies()).map(|_| Arc::default()).collect(),
            source: Arc::default(),
            keys: Arc::default(),
        });
        Self { nodes: nodes.collect(), warnings: Mutex::default(), logs: Mutex::default() }
    }

    pub fn counter(&self, node: NodeId, copy: usize) -> Arc<Counter> {
        self.nodes[node].copies[copy].clone()
    }

    pub fn source(&self, node: NodeId) -> Arc<SourceFigures> {
        self.nodes[node].source.clone()
    }

    pub fn key_sample(&self, node: NodeId) -> Arc<Mutex<KeySample>> {
        self.nodes[node].keys.clone()
    }

    pub fn rows_in(&self, node: NodeId) -> Vec<u64> {
        self.nodes[node].copies.iter().map(|counter| counter.rows_in.load(Relaxed)).collect()
    }

    pub fn rows_out(&self, node: NodeId) -> Vec<u64> {
        self.nodes[node].copies.iter().map(|counter| counter.rows_out.load(Relaxed)).collect()
    }
}

impl Counter {
    pub fn count_in(&self, rows: usize) {
        self.rows_in.fetch_add(rows as u64, Relaxed);
    }

    pub fn count_out(&self, rows: usize) {
        self.rows_out.fetch_add(rows as u64, Relaxed);
    }
}

impl SourceFigures {
    pub fn start_scan(&self) {
        self.scans.fetch_add(1, Relaxed);
    }
}
