//! A batch ETL engine: pipelines in YAML, expressions in SQL.
//!
//! Load a [`Pipeline`] or build one from [`Step`]s, run it, and read the [`Report`]:
//!
//! ```
//! use anabranch::Pipeline;
//!
//! let folder = tempfile::tempdir()?;
//! std::fs::write(folder.path().join("sales.csv"), "fruit,quantity\napples,3\npears,4\napples,5\n")?;
//! std::fs::write(
//!     folder.path().join("totals.yaml"),
//!     "
//! params: {least: 0}
//! steps:
//!   sales: {read: sales.csv}
//!   totals: {aggregate: {by: [fruit], values: {quantity: sum(quantity)}}}
//!   large: {filter: quantity > $least}
//!   out: {write: totals.csv}
//! ",
//! )?;
//!
//! let report = Pipeline::load(folder.path().join("totals.yaml"))?.param("least", "5").run()?;
//!
//! assert_eq!(report.sources[0].rows, 3);
//! assert_eq!(std::fs::read_to_string(folder.path().join("totals.csv"))?, "fruit,quantity\napples,8\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Registry`] adds a program's own [`Partitioner`]s and [`Operator`]s, and [`main`] gives that
//! program the whole command line. The crate's `examples` folder has one of each.

mod cli;
mod error;
mod identity;
mod layers;
mod origin;
mod pipeline;
mod preparation;
mod private;
mod registry;
mod state_folder;
mod step;

pub use anabranch_core::BoxError;
pub use anabranch_driver::{
    ExchangeReport, PartitionReport, Report, SourceReport, Status, StepReport, TargetReport,
};
pub use anabranch_engine::exchange::Partitioner;
pub use anabranch_engine::operators::{Needs, Operator, OperatorCopy};
pub use anabranch_pipeline::{Diagnostic, Span};
pub use cli::main;
pub use error::Error;
pub use pipeline::Pipeline;
pub use registry::Registry;
pub use step::Step;
pub use {arrow, serde_json};
