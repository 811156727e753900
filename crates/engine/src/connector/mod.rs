//! What the crate of a source or a target builds on.
//!
//! It adds a [`Verb`] to the [`crate::Registry`]. That plans with a [`StepPlanner`], as the built-in verbs do, and may add
//! a [`Source`], operators of its own, and a [`Target`] whose [`Sink`] or [`Site`] takes part in the run's commit.

mod tabular;

pub use tabular::{NewColumns, repeated_key, with_whole_keys};

pub use crate::commit::{
    Content, CursorChanges, Destination, Effect, FolderLock, LOCK_RETRY, Landing, Ledger, NeighbouringCursor,
    Publisher, Role, Sink, Site, Target, Trace, Write, exclusively,
};
pub use crate::error::{AtPath, Error, Result};
pub use crate::exchange::{hash_rows, scale};
pub use crate::formats::files::{TABLE_LOG, hive_folder};
pub use crate::formats::parquet::{encode, parquet_footer, row_group, rows_to_read};
pub use crate::formats::values::{parse_literal, parse_time};
pub use crate::guarded::guarded;
pub use crate::incremental::{Census, Incremental, Origin, Unsent};
pub use crate::operators::keys::{KeyChanges, KeyEncoder, is_sortable};
pub use crate::operators::{Lane, RowOperator, Source, StreamOperator, Transform, blocks, concat, in_parallel, only};
pub use crate::plan::join::{Kind as JoinKind, Side, join};
pub use crate::plan::{
    Bounds, Condition, Demand, Distribution, Edge, NodeId, Outputs, SortKey, StepPlanner, Terminal, Test, numbered,
};
pub use crate::runtime::{Held, Input, Output, Share, SourceFigures, Task};
pub use crate::sql::{Expression, Scope};
pub use crate::threads::{network, refused as thread_refused, wait};
pub use crate::types::{exactly, may_convert, may_fit};
pub use crate::verbs::aggregate::aggregate;
pub use crate::verbs::{Planned, Verb};
pub use crate::words::counted;
pub use crate::words::listed;
