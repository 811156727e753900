//! The pipeline file format.
//!
//! A file's text becomes a tree of YAML nodes that remember their place (`yaml`).
//! [`Document::parse`] reads the parts that all pipelines share from that tree: parameters,
//! partition schemas, and each step's name, inputs and copies. A verb's value stays a tree until
//! the engine, which owns the verbs, asks for it with [`Document::decode`]. That is when `${name}`
//! is substituted, so a parameter can never change the shape of the file.
//!
//! Nothing here stops at the first mistake: each one becomes a [`Diagnostic`], and parsing goes on.

pub mod choice;
mod declarations;
mod declared_type;
mod decode;
mod diagnostic;
mod document;
mod json_schema;
mod moment;
mod params;
mod partition_schema;
mod period;
pub mod quote;
mod reserved;
mod secrets;
mod types;
mod values;
mod yaml;

pub use declared_type::DeclaredType;
pub use diagnostic::{Diagnostic, DiagnosticKind, Span};
pub use document::{Document, Input, Step, VerbShape, decode_settings};
pub use json_schema::json_schema;
pub use moment::moment;
pub use params::{Parameter, Parameters, RunIdentity};
pub use partition_schema::{MAX_PARTITIONS, PartitionCount, PartitionSchema};
pub use period::Period;
pub use secrets::{ABBREVIATED_LENGTH, MASK, MaskedSource, Secrets, masked_parameter};
pub use types::ColumnType;
pub use values::{Cell, ListOrMap, Map, Name, PathOr, PathTemplate, Spanned, Sql, Term};
pub use yaml::{MAX_FILE_BYTES, Node, as_json};
