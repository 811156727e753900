//! Compiles the SQL of a pipeline.
//!
//! Text becomes tokens, in which parameters are bound (`tokens`). DataFusion parses and types them,
//! under our rules (`dialect`). The result is an [`Expression`] over named columns, or a
//! [`CompiledQuery`].

#![expect(
    missing_docs,
    reason = "only this workspace uses the crate, which is documented where it needs to be"
)]

mod calls;
mod compiler;
mod condition;
mod dialect;
mod expression;
mod functions;
mod letter_case;
mod query;
pub mod rewrites;
mod tokens;

pub use calls::{depends_on_order, describe_call, lacks_order, varies};
pub use compiler::{Compiler, Scope};
pub use condition::condition_of;
pub use dialect::{config, props};
pub use expression::Expression;
pub use query::{CompiledQuery, QueryInput, scanned_input};
pub use rewrites::conversion::with_one_nan;
pub use rewrites::guard::guard;
