//! Compiles the SQL of a pipeline.
//!
//! `syntax` parses a text, with each parameter as a value. `binding` gives the tree its meaning:
//! it finds each name, and each function in the `catalog`, and `typing` adds the casts. The result is
//! an [`Expression`] over named columns, which DataFusion's kernels and our `functions` work out.
//!
//! A `query` is bound in the same way, to a tree of [`Relation`]s. Its subqueries become joins, its
//! filters move down and its joins are ordered. The verb `sql` then plans each relation with the
//! nodes that the other verbs use.

#![expect(
    missing_docs,
    reason = "only this workspace uses the crate, which is documented where it needs to be"
)]

mod aggregates;
mod binding;
mod calls;
mod catalog;
mod compiler;
mod condition;
mod describe;
mod expression;
mod functions;
mod physical;
mod query;
mod settings;
mod syntax;
mod typing;

pub use aggregates::{Pick, finished_sums, running_sum_type};
pub use calls::{bare, depends_on_order, keeps_every_value, lacks_order, only_where, varies};
pub use catalog::function_reference;
pub use compiler::{Compiler, Scope};
pub use condition::condition_of;
pub use describe::{describe, without_texts};
pub use expression::Expression;
pub use query::{
    CompiledQuery, JoinKind, Key, Matching, Operation, QueryInput, Relation, selectivity,
};
pub use settings::{config, props};
pub use typing::{with_even_keys, with_one_nan};
